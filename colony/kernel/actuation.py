"""The gate with its inputs: it reads the field, the budget and the memory, and writes nothing."""

from collections.abc import Sequence

from attrs import evolve

from colony.kernel.budget import ResourceLedger
from colony.kernel.field import PheromoneStore
from colony.kernel.gate import Situation, assess
from colony.kernel.memory import ConsequenceMemory
from colony.kernel.values import (
    ActionProposal,
    AgentTrustProfile,
    FalsificationFinding,
    GateResult,
    SignalType,
    expect,
)


class ActuationGate:
    """A subsystem that is not given is a new, empty one."""

    def __init__(
        self,
        pheromone_store: PheromoneStore | None = None,
        resource_ledger: ResourceLedger | None = None,
        consequence_memory: ConsequenceMemory | None = None,
    ) -> None:
        self._field = PheromoneStore() if pheromone_store is None else pheromone_store
        self._resources = resource_ledger or ResourceLedger()
        self._memory = consequence_memory or ConsequenceMemory()

    def evaluate(
        self,
        proposal: ActionProposal,
        profile: AgentTrustProfile,
        findings: Sequence[FalsificationFinding] = (),
        budget_approved: bool | None = None,
    ) -> GateResult:
        """`budget_approved`, if given, stands in for the ledger's answer."""
        expect("proposal", proposal, ActionProposal)
        expect("profile", profile, AgentTrustProfile)
        situation = situation_of(
            proposal, profile, findings, self._field, self._resources, self._memory
        )
        if budget_approved is not None:
            over = () if budget_approved else situation.over_budget or ["this action"]
            situation = evolve(situation, over_budget=over)
        return assess(situation).result


def situation_of(
    proposal: ActionProposal,
    profile: AgentTrustProfile,
    findings: Sequence[FalsificationFinding],
    field: PheromoneStore,
    resources: ResourceLedger,
    memory: ConsequenceMemory,
) -> Situation:
    return Situation(
        proposal,
        role=profile.role,
        trust=profile.trust_score,
        recent_failures=memory.recent_failures(proposal.agent_id),
        pressure=pressure_at(field, proposal.target),
        findings=findings,
        over_budget=resources.exceeded_by(proposal.budget_estimate),
    )


def pressure_at(field: PheromoneStore, target: str) -> float:
    return max(field.sense(target, kind) for kind in (SignalType.RISK, SignalType.FAILURE))
