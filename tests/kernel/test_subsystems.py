"""The seven subsystems work alone, and are the ones that a kernel decides with."""

import pytest

from colony.kernel import (
    ActuationGate,
    AgentRole,
    AgentTrustProfile,
    ColonyKernel,
    ColonySignal,
    ConsequenceMemory,
    ConsequenceRecord,
    FalsificationFinding,
    FalsificationWorker,
    PheromoneStore,
    PruningDaemon,
    ResourceBudget,
    ResourceCost,
    ResourceLedger,
    RoleAdapter,
)
from tests.kernel.builders import earn_trust, proposal

TRUSTED = AgentTrustProfile("ada", "guard_ant", 0.9, total_proposals=9)


def test_a_ledger_checks_without_spending():
    ledger = ResourceLedger(ResourceBudget(max_llm_calls=5))
    ledger.consume(ResourceCost(llm_calls=4))
    assert ledger.check_budget(ResourceCost(llm_calls=1)) == (True, "within budget")
    assert ledger.check_budget(ResourceCost(llm_calls=2)) == (False, "over budget: llm_calls")
    assert ledger.usage_summary()["llm_calls"] == {"used": 4, "max": 5}
    ledger.reset_period()
    assert ledger.usage_summary()["llm_calls"]["used"] == 0


def test_a_field_counts_the_traces_that_vanish():
    field = PheromoneStore()
    field.deposit(ColonySignal("a", "risk", 0.05))
    field.deposit(ColonySignal("b", "risk", 5))
    assert (len(field), field.tick(), field.tick(), len(field)) == (2, 1, 0, 1)


def test_a_memory_moves_trust_and_keeps_it_in_its_file(tmp_path):
    record = ConsequenceRecord(proposal(), "patched", "fine", tests_passed=True)
    assert ConsequenceMemory(tmp_path / "db").record(record).trust_delta == 0.04
    memory = ConsequenceMemory(tmp_path / "db")
    assert memory.get_profile("ada").trust_score == pytest.approx(0.14)
    assert [row["target"] for row in memory.recent_consequences()] == ["shop.cart"]


def test_a_gate_and_a_daemon_read_the_field_that_they_were_given_empty():
    field = PheromoneStore()
    gate, daemon = ActuationGate(field), PruningDaemon(field)
    assert gate.evaluate(proposal(), TRUSTED).decision == "execute"
    assert gate.evaluate(proposal(), TRUSTED, [], budget_approved=False).decision == "hold"
    assert len(daemon.scan({"shop.cart": {}})) == 1
    field.deposit(ColonySignal("shop.cart", "failure", 6))
    field.deposit(ColonySignal("shop.cart", "human_priority", 1))
    assert gate.evaluate(proposal(), TRUSTED).decision == "hold"
    assert daemon.scan({"shop.cart": {}}) == []


def test_a_worker_and_an_adapter_need_no_state():
    found = FalsificationWorker().analyze(proposal(rollback_plan=""))
    assert "no_rollback" in [finding.attack_vector for finding in found]
    assert FalsificationWorker().evaluate_plan({}).verdict == "FAIL"
    assert RoleAdapter().infer_role(AgentTrustProfile("a", "sandbox", 0.5, 3)) == "dispatcher"


class Alarmed(FalsificationWorker):
    def analyze(self, proposal):
        return [FalsificationFinding("It burns.", "fire", "critical")]


class Wary(RoleAdapter):
    def infer_role(self, profile):
        return AgentRole.SANDBOX


FAILED = ConsequenceRecord(proposal(), "patched", "broke", False, trust_delta=-0.5)
BROKE = ResourceLedger(ResourceBudget(max_llm_calls=0))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda k: k.resource_ledger.consume(ResourceCost(llm_calls=500)), "budget for llm_calls"),
        (lambda k: k.consequence_memory.record(FAILED), "sandbox"),
        (lambda k: k.pheromone_store.deposit(ColonySignal("shop.cart", "risk", 9)), "0.00 for the"),
        (lambda k: setattr(k, "falsification_worker", Alarmed()), "It burns."),
        (lambda k: setattr(k, "role_adapter", Wary()), "sandbox"),
        (lambda k: setattr(k, "actuation_gate", ActuationGate(None, BROKE)), "budget"),
    ],
)
def test_a_kernel_decides_with_its_attributes(change, reason):
    kernel, cost = earn_trust(ColonyKernel()), ResourceCost(llm_calls=1)
    assert kernel.propose_action(proposal("other", budget_estimate=cost)).decision == "execute"
    change(kernel)
    result = kernel.propose_action(proposal(budget_estimate=cost))
    assert result.decision != "execute" and reason in result.reason
