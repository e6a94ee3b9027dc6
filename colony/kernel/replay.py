"""A fixed experiment, run twice: a failure holds its own target, no other, and only for a while."""

from colony.kernel.actuation import pressure_at
from colony.kernel.budget import ResourceBudget
from colony.kernel.database import Database
from colony.kernel.field import PheromoneConfig
from colony.kernel.gate import Situation, assess
from colony.kernel.rules import TRUST
from colony.kernel.signing import digest
from colony.kernel.state import State
from colony.kernel.values import ActionProposal, AgentRole, to_json
from colony.model.json import JsonObject

TARGET = "replay.target"
UNRELATED = "replay.unrelated"
PATTERN = {
    "before_failure": "execute",
    "after_failure_same_target": "hold",
    "after_failure_unrelated_target": "execute",
    "after_recovery": "execute",
}


def replay(agent_trust: float = 0.5, recovery_ticks: int = 20, seed: int = 0) -> JsonObject:
    """The record of both runs. Nothing is random; `seed` is only written down."""
    if not 0 <= agent_trust <= 1 or TRUST.role(agent_trust, TRUST.probation) is AgentRole.SANDBOX:
        raise ValueError(f"agent_trust: {agent_trust} is not between {TRUST.ladder[-1][0]} and 1")
    if not 0 <= recovery_ticks <= 10**9:
        raise ValueError(f"recovery_ticks: {recovery_ticks} is not between 0 and 1000000000")
    first, repeat = _run(agent_trust, recovery_ticks), _run(agent_trust, recovery_ticks)
    record = {
        "schema_version": "1.0",
        "seed": seed,
        "inputs": {"agent_trust": agent_trust, "recovery_ticks": recovery_ticks},
        "runs": {"first": first, "repeat": repeat},
        "assertions": {
            "runs_are_equal": first == repeat,
            **{
                f"{step}_is_{decision}": first["results"][step]["decision"] == decision
                for step, decision in PATTERN.items()
            },
        },
        "semantic_digest": digest(first),
    }
    return record | {"record_sha256": digest(record)}


def _proposal(agent_id: str, target: str) -> ActionProposal:
    return ActionProposal(
        agent_id,
        agent_type="replay",
        action_type="patch_file",
        target=target,
        rationale="repair the parser",
        expected_outcome="the parser's tests pass",
        rollback_plan="revert the commit and rerun the tests",
        evidence={"tests": ["test_parser"]},
    )


def _run(trust: float, recovery_ticks: int) -> JsonObject:
    state = State(Database(), ResourceBudget(), PheromoneConfig(), clock=lambda: 0.0)
    role = TRUST.role(trust, TRUST.probation)

    def ask(target: str) -> JsonObject:
        pressure = pressure_at(state.field, target)
        situation = Situation(_proposal("proposer", target), role, trust, pressure=pressure)
        return to_json(assess(situation).result) | {"target": target, "pressure": pressure}

    results = {"before_failure": ask(TARGET)}
    state.learn(_proposal("reporter", TARGET), {"summary": "the tests failed"}, False, 0.0)
    results["after_failure_same_target"] = ask(TARGET)
    results["after_failure_unrelated_target"] = ask(UNRELATED)
    state.tick(recovery_ticks)
    results["after_recovery"] = ask(TARGET)
    state.db.close()
    return {"results": results}
