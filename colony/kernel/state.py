"""The field, the budget and the memory in one database, and what an outcome does to them."""

from collections.abc import Sequence

from attrs import evolve

from colony.kernel.actuation import situation_of
from colony.kernel.budget import ResourceBudget, ResourceLedger
from colony.kernel.database import Database
from colony.kernel.field import PheromoneConfig, PheromoneStore
from colony.kernel.gate import Situation
from colony.kernel.memory import ConsequenceMemory
from colony.kernel.rules import TRUST
from colony.kernel.values import (
    ActionProposal,
    Clock,
    ColonySignal,
    ConsequenceRecord,
    DecayRate,
    FalsificationFinding,
    ResourceCost,
    SignalSource,
    SignalType,
)
from colony.model.json import JsonObject

STATUS_ROWS = 10


class State:
    """Callers hold a transaction of `db` around each method."""

    def __init__(
        self, db: Database, budget: ResourceBudget, pheromones: PheromoneConfig, clock: Clock
    ) -> None:
        self.db = db
        self.clock = clock
        self.field = PheromoneStore(pheromones, db_path=db, clock=clock)
        self.resources = ResourceLedger(budget, db_path=db, clock=clock)
        self.memory = ConsequenceMemory(db, clock=clock)

    def admit(
        self, proposal: ActionProposal, findings: Sequence[FalsificationFinding]
    ) -> Situation:
        """Count a proposal, and gather what the gate needs to judge it."""
        profile = self.memory.count_proposal(proposal.agent_id)
        profile = evolve(profile, role=TRUST.role(profile.trust_score, profile.total_proposals))
        return situation_of(proposal, profile, findings, self.field, self.resources, self.memory)

    def lay(
        self,
        target: str,
        signal_type: SignalType,
        strength: float,
        rate: DecayRate,
        evidence: JsonObject,
        source: SignalSource = SignalSource.AGENT,
        trust: float = 1.0,
    ) -> None:
        signal = ColonySignal(target, signal_type, strength, rate, source, evidence, self.clock())
        self.field.deposit(signal, trust)

    def learn(
        self, proposal: ActionProposal, outcome: JsonObject, tests_passed: bool, feedback: float
    ) -> ConsequenceRecord:
        repair_needed = bool(outcome.get("repair_needed"))
        record = ConsequenceRecord(
            proposal,
            action_taken=str(outcome.get("action_taken", proposal.action_type)),
            actual_outcome=str(outcome.get("summary", outcome)),
            tests_passed=tests_passed,
            human_feedback=feedback,
            repair_needed=repair_needed,
            recorded_at=self.clock(),
        )
        record = self.memory.record(record)
        self.resources.consume(_reported_cost(outcome) or proposal.budget_estimate)
        target, cause = proposal.target, {"proposal_id": proposal.proposal_id}
        if tests_passed:
            self.field.reinforce(target, SignalType.SUCCESS)
        else:
            what = {"action_type": proposal.action_type, "actual_outcome": record.actual_outcome}
            self.lay(
                target, SignalType.FAILURE, 2.0, DecayRate.FAST, cause | what, SignalSource.TEST
            )
        if record.clean:
            self.lay(target, SignalType.SUCCESS, 1.5, DecayRate.SLOW, cause, SignalSource.TEST)
        user = {"agent_id": proposal.agent_id}
        self.lay(target, SignalType.DEPENDENCY, 0.5, DecayRate.SLOW, user, SignalSource.RUNTIME)
        return record

    def tick(self, ticks: int = 1) -> None:
        self.field.tick(ticks)
        self.resources.usage()

    def tick_to_clock(self, seconds_per_tick: float) -> int:
        """Make the ticks that have come due since the last call, downtime included."""
        last = self.db.setdefault("ticked_at", self.clock())
        due = max(0, int((self.clock() - last) // seconds_per_tick))
        if due:
            self.tick(due)
            self.db.put("ticked_at", last + due * seconds_per_tick)
        return due

    def status(self) -> JsonObject:
        return {
            "tick_count": self.field.tick_count,
            "pheromone_summary": {
                "total_signals": self.field.count(),
                "top_signals": [
                    {
                        "key": f"{trace.location}:{trace.signal_type}",
                        "location": trace.location,
                        "signal_type": trace.signal_type.value,
                        "strength": trace.strength,
                        "updated_at": trace.last_reinforced,
                    }
                    for trace in self.field.top_signals(STATUS_ROWS)
                ],
            },
            "budget_usage": self.resources.usage_summary(),
            "role_distribution": self.memory.role_distribution(),
            "recent_consequences": self.memory.recent_consequences(STATUS_ROWS),
            "pruning_candidates_count": self.db.get("pruning_candidates_count", 0),
        }


def _reported_cost(outcome: JsonObject) -> ResourceCost | None:
    try:
        return ResourceCost(**outcome["cost"]) if outcome.get("cost") else None
    except (TypeError, ValueError):
        return None
