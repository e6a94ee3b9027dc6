"""The kernel as a library: it advises on proposals and learns from reported outcomes.

Each call is one transaction, so a call that raises has changed nothing.
"""

import os
import secrets
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from attrs import evolve, field, frozen
from attrs.validators import optional

from colony.kernel.actuation import ActuationGate
from colony.kernel.attestation import Attestor
from colony.kernel.budget import ResourceBudget, configured_budget
from colony.kernel.database import MEMORY, Database, StrPath
from colony.kernel.events import Event, LedgerError
from colony.kernel.falsification import FalsificationWorker
from colony.kernel.field import PheromoneConfig
from colony.kernel.ledger import AttestationLedger
from colony.kernel.memory import RoleAdapter
from colony.kernel.pruning import PruningDaemon, Registry
from colony.kernel.rules import at_least, feedback_score
from colony.kernel.signing import HmacSigner, Signer
from colony.kernel.state import State
from colony.kernel.values import (
    ActionProposal,
    AgentTrustProfile,
    Clock,
    ConsequenceRecord,
    DecayRate,
    FalsificationFinding,
    FalsificationSeverity,
    GateDecision,
    GateResult,
    PruningCandidate,
    SignalType,
    expect,
    of_kind,
)
from colony.model.json import JsonObject

_PATH = of_kind(str, os.PathLike)
_ATTESTATION_MODES = ("disabled", "optional", "required")
_FINDING_TRACES = {
    FalsificationSeverity.MEDIUM: (SignalType.RISK, 1.0),
    FalsificationSeverity.HIGH: (SignalType.FAILURE, 3.0),
    FalsificationSeverity.CRITICAL: (SignalType.FAILURE, 4.0),
}


@frozen
class ColonyKernelConfig:
    db_path: StrPath = field(default=MEMORY, validator=_PATH)
    repo_root: StrPath = field(default=".", validator=_PATH)
    budget: ResourceBudget | None = field(default=None, validator=optional(of_kind(ResourceBudget)))
    pheromone_config: PheromoneConfig = field(
        factory=PheromoneConfig, validator=of_kind(PheromoneConfig)
    )
    attestation_mode: str = "disabled"
    attestation_db_path: StrPath = field(default=MEMORY, validator=_PATH)
    attestation_secret_key: bytes | str | None = field(
        default=None, repr=False, validator=optional(of_kind(bytes, str))
    )
    attestation_signer: Signer | None = None
    attestation_head_path: StrPath | None = field(default=None, validator=optional(_PATH))

    def __attrs_post_init__(self) -> None:
        if self.attestation_mode not in _ATTESTATION_MODES:
            raise ValueError(f"attestation_mode: expected one of {', '.join(_ATTESTATION_MODES)}")


def _signer(config: ColonyKernelConfig) -> Signer:
    key = config.attestation_secret_key
    if config.attestation_signer is not None:
        return config.attestation_signer
    if key is None:
        return HmacSigner(secrets.token_bytes(32), "ephemeral")
    return HmacSigner(key.encode() if isinstance(key, str) else key)


class ColonyKernel:
    """Safe to share between threads. `clock` gives Unix seconds."""

    def __init__(
        self, config: ColonyKernelConfig | None = None, *, clock: Clock = time.time
    ) -> None:
        self.config = config = config or ColonyKernelConfig()
        expect("config", config, ColonyKernelConfig)
        self.clock = clock
        budget, signer = config.budget or configured_budget(), _signer(config)
        self._db = self._ledger_db = Database(config.db_path)
        self._state = State(self._db, budget, config.pheromone_config, clock)
        self.pheromone_store = self._state.field
        self.resource_ledger = self._state.resources
        self.consequence_memory = self._state.memory
        self.actuation_gate = ActuationGate(
            self.pheromone_store, self.resource_ledger, self.consequence_memory
        )
        self.role_adapter = RoleAdapter()
        self.falsification_worker = FalsificationWorker()
        self.pruning_daemon = PruningDaemon(self.pheromone_store, config.repo_root, clock=clock)
        self.run_id = f"kernel-{uuid.uuid4().hex}"
        self.attestation_ledger: AttestationLedger | None = None
        if config.attestation_mode != "disabled":
            if os.path.realpath(config.attestation_db_path) != os.path.realpath(config.db_path):
                self._ledger_db = Database(config.attestation_db_path)
            self.attestation_ledger = AttestationLedger(
                self._ledger_db, signer=signer, head_path=config.attestation_head_path, clock=clock
            )

    def propose_action(self, proposal: ActionProposal) -> GateResult:
        """Judge a proposal. Its findings and its verdict leave traces at its target."""
        findings = self.falsification_worker.analyze(proposal)
        with self._transaction():
            for finding in at_least(FalsificationSeverity.MEDIUM, findings):
                signal_type, strength = _FINDING_TRACES[finding.severity]
                evidence = {"attack_vector": finding.attack_vector, "claim": finding.claim}
                self._state.lay(proposal.target, signal_type, strength, DecayRate.FAST, evidence)
            profile = self.consequence_memory.count_proposal(proposal.agent_id)
            profile = evolve(profile, role=self.role_adapter.infer_role(profile))
            result = self.actuation_gate.evaluate(proposal, profile, findings)
            if self.attestation_ledger:
                self._attestor().verdict(proposal, result)
            self._lay_verdict(proposal, profile.trust_score, findings, result)
        return result

    def record_outcome(
        self,
        proposal: ActionProposal,
        outcome: JsonObject,
        tests_passed: bool,
        human_feedback: str | float | None = None,
    ) -> ConsequenceRecord:
        """Take the caller's word for an outcome. No earlier proposal is needed."""
        expect("proposal", proposal, ActionProposal)
        expect("outcome", outcome, Mapping)
        if self.config.attestation_mode == "required":
            raise LedgerError("attestation is required: use record_attested_outcome")
        with self._transaction():
            feedback = feedback_score(human_feedback)
            return self._state.learn(proposal, outcome, tests_passed, feedback)

    def authorize_execution(self, proposal_id: str, actor_id: str) -> Event:
        """Use up the proposal's latest verdict, which must be `execute`."""
        expect("proposal_id", proposal_id, str)
        expect("actor_id", actor_id, str)
        with self._transaction():
            return self._attestor().authorize(proposal_id, actor_id)

    def record_execution_receipt(
        self, proposal_id: str, receipt: JsonObject, actor_id: str = "executor"
    ) -> Event:
        """Use up the proposal's authorization."""
        expect("proposal_id", proposal_id, str)
        expect("receipt", receipt, dict)
        expect("actor_id", actor_id, str)
        with self._transaction():
            return self._attestor().receipt(proposal_id, receipt, actor_id)

    def record_attested_outcome(
        self,
        proposal: ActionProposal,
        outcome: JsonObject,
        tests_passed: bool,
        human_feedback: str | float | None = None,
        actor_id: str = "observer",
    ) -> ConsequenceRecord:
        """Use up the proposal's receipt, sign the outcome, and learn from it."""
        expect("proposal", proposal, ActionProposal)
        expect("outcome", outcome, dict)
        expect("tests_passed", tests_passed, bool)
        expect("actor_id", actor_id, str)
        feedback = feedback_score(human_feedback)
        with self._transaction():
            self._attestor().outcome(proposal, outcome, tests_passed, feedback, actor_id)
            return self._state.learn(proposal, outcome, tests_passed, feedback)

    def attestation_status(self, run_id: str | None = None) -> JsonObject | None:
        expect("run_id", run_id or "", str)
        ledger = self.attestation_ledger
        return ledger.validate(run_id or self.run_id) if ledger else None

    def agent_profile(self, agent_id: str) -> AgentTrustProfile:
        expect("agent_id", agent_id, str)
        with self._transaction():
            return self.consequence_memory.get_profile(agent_id)

    def colony_status(self) -> JsonObject:
        with self._transaction():
            return self._state.status()

    def pruning_report(self, module_registry: Registry | None = None) -> list[PruningCandidate]:
        with self._transaction():
            candidates = self.pruning_daemon.scan(module_registry)
            self._db.put("pruning_candidates_count", len(candidates))
        return candidates

    def tick(self) -> None:
        with self._transaction():
            self._state.tick()

    def calm_down(self, reason: str = "emergency_brake") -> JsonObject:
        """Empty the field and restart the budget and the tick count. Trust and records stay."""
        with self._transaction():
            before = {
                "reset_reason": reason,
                "tick_count_before": self.pheromone_store.tick_count,
                "signals_cleared": self.pheromone_store.count(),
            }
            self.pheromone_store.clear()
            self.resource_ledger.reset_period()
        return before

    def close(self) -> None:
        if self.attestation_ledger:
            self.attestation_ledger.close()
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        # A ledger in a file of its own commits first: a crash may lose trust, but never grants
        # any that the ledger does not back.
        with self._db.transaction(), self._ledger_db.transaction():
            yield

    def _attestor(self) -> Attestor:
        if self.attestation_ledger is None:
            raise LedgerError("attestation is off: set attestation_mode to optional or required")
        return Attestor(self.attestation_ledger, self.run_id)

    def _lay_verdict(
        self,
        proposal: ActionProposal,
        trust: float,
        findings: list[FalsificationFinding],
        result: GateResult,
    ) -> None:
        target, severity = proposal.target, result.falsification_severity
        evidence: JsonObject = {"proposal_id": proposal.proposal_id}
        if result.decision is GateDecision.REFUSE:
            evidence["reason"] = result.reason
            kind, strength, rate = SignalType.FAILURE, 1 + 3 * severity, DecayRate.NORMAL
        elif count := len(at_least(FalsificationSeverity.MEDIUM, findings)):
            evidence |= {"finding_count": count, "max_severity": severity}
            kind, strength, rate = SignalType.RISK, min(3.0, 0.8 * count), DecayRate.FAST
        else:
            return
        self._state.lay(target, kind, strength, rate, evidence, trust=trust)
