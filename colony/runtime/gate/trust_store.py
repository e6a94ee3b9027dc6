"""The gate's kernel: trust, traces, spending and the signed ledger, in `gate.db`.

Every method blocks but `rule`, which goes by a copy in memory of the trust and the traces.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from colony.kernel.durable import DurableKernel, SpendCap, decide
from colony.kernel.gate import Situation
from colony.kernel.rules import TRUST
from colony.kernel.values import (
    ActionProposal,
    AgentTrustProfile,
    DecayRate,
    FalsificationFinding,
    FalsificationSeverity,
    GateDecision,
    GateResult,
    SignalSource,
    SignalType,
)
from colony.model.json import JsonObject
from colony.model.settings import BudgetSettings, Settings
from colony.runtime.gate.cases import Case, Ruling, converter
from colony.runtime.gate.findings import Finding
from colony.runtime.rewiring.verdicts import Proposal

TICK_SECONDS = 60
_FINDINGS_TOLD = 20
_TRACES_LAID = 100
# The kernel wants a text here, and scores a blank one as missing.
_UNSTATED = " "


class TrustRecord(NamedTuple):
    profile: AgentTrustProfile
    recent_failures: int = 0
    failures: int = 0


class TrustStore:
    def __init__(self, path: Path, settings: Settings, clock: Callable[[], float]) -> None:
        cap = settings.budget or BudgetSettings()
        self.kernel = DurableKernel(
            path,
            cap=SpendCap(cap.max_llm_calls, cap.max_cost, cap.period_seconds),
            clock=clock,
            full_sync=settings.durability == "full",
            head_path=path.with_suffix(".head.db"),
        )
        self.agents: dict[str, TrustRecord] = {}
        self.next_tick = 0.0
        self._pressure: dict[str, float] = {}
        self.refresh(self.kernel.state.memory.agents())

    def refresh(self, agents: Iterable[str] = ()) -> None:
        """Make the ticks that are due, and read the traces and these agents again."""
        kernel, memory = self.kernel, self.kernel.state.memory
        with kernel.db.transaction():
            kernel.tick_to_clock(TICK_SECONDS)
            self.next_tick = kernel.db.get("ticked_at") + TICK_SECONDS
            self._pressure = kernel.state.field.strengths(SignalType.FAILURE)
            self.agents = self.agents | {
                name: TrustRecord(
                    memory.standing(name), memory.recent_failures(name), memory.failures(name)
                )
                for name in agents
            }

    def sorest(self, places: Collection[str]) -> str | None:
        """The place where changes have failed the most lately, which is then the target."""
        return max(sorted(places), key=lambda place: self._pressure.get(place, 0), default=None)

    def rule(
        self, agent: str, target: str, said: Proposal, findings: Sequence[Finding], enforced: bool
    ) -> Ruling:
        profile, recent_failures, _ = self.agents.get(agent) or TrustRecord(
            AgentTrustProfile(agent)
        )
        trust, told = profile.trust_score, tuple(findings[:_FINDINGS_TOLD])
        if more := len(findings) - len(told):
            told += (Finding("more", None, f"has {more} more findings"),)
        situation = Situation(
            _proposal("unsigned", 0, agent, target, said),
            role=TRUST.role(trust, profile.total_proposals + 1),
            trust=trust,
            recent_failures=recent_failures,
            pressure=self._pressure.get(target, 0.0),
            findings=[
                FalsificationFinding(found.message, found.code, FalsificationSeverity.HIGH)
                for found in told
            ],
        )
        result = decide(situation)
        return Ruling(
            round(trust, 4),
            situation.role.value,
            result.decision.value,
            round(result.gate_score, 4),
            result.reason,
            tuple(result.required_evidence),
            told,
            enforced,
        )

    def enter(self, cases: Sequence[Case]) -> None:
        """Sign the steps of each case that the ledger lacks, and learn from the outcomes."""
        with self.kernel.db.transaction():
            self.kernel.tick_to_clock(TICK_SECONDS)
            for case in cases:
                self._enter(case)
        self.refresh({case.agent for case in cases})

    def _enter(self, case: Case) -> None:
        kernel, ruling, watch = self.kernel, case.ruling, case.watch
        signed, actor = kernel.steps(case.id), case.decided_by or "runtime"
        if not signed:
            kernel.judged(
                _proposal(case.id, case.created_at, case.agent, case.target, case.proposal),
                GateResult(
                    GateDecision(ruling.decision),
                    ruling.score,
                    ruling.reason,
                    list(ruling.required_evidence),
                ),
            )
        if case.status == "declined" and "rejection" not in signed:
            kernel.reject(case.id, actor, case.reason or "")
        if watch is None:
            return
        if "execution_receipt" not in signed:
            override = "approved" if case.decision else "" if ruling.enforced else "observe"
            kernel.authorize(case.id, actor, override)
            receipt = {"execution_id": case.id, "graph_version": watch.graph_version}
            kernel.executed(case.id, receipt)
        if case.status != "running" and "outcome" not in signed:
            self._learn(case, watch.paths, converter.unstructure(watch.evidence))
        if case.undo in ("done", "failed") and "error" not in signed:
            kernel.note(case.id, "runtime", {"undo": case.undo})

    def _learn(self, case: Case, paths: Sequence[str], evidence: JsonObject | None) -> None:
        success = None if case.status == "inconclusive" else case.status == "success"
        outcome = {"summary": case.reason, "repair_needed": bool(case.undo), "evidence": evidence}
        # A person's approval is feedback, but counts only once the change has proved itself.
        self.kernel.observed(case.id, outcome, success, float(bool(success and case.decision)))
        if success is False:
            cause = {"proposal_id": case.id}
            for path in [path for path in paths if path != case.target][:_TRACES_LAID]:
                self.kernel.state.lay(
                    path, SignalType.FAILURE, 2.0, DecayRate.FAST, cause, SignalSource.TEST
                )


def _proposal(case_id: str, at: int, agent: str, target: str, said: Proposal) -> ActionProposal:
    return ActionProposal(
        agent_id=agent,
        agent_type="cell" if agent.startswith("/") else "caller",
        action_type="mutation",
        target=target,
        rationale=said.rationale or _UNSTATED,
        expected_outcome=said.expected_outcome or _UNSTATED,
        rollback_plan="Apply the computed inverse.",
        evidence={"stated": said.evidence} if said.evidence else {},
        proposal_id=case_id,
        created_at=at,
    )
