import subprocess
import sys
from pathlib import Path

import pytest

from colony.kernel import FalsificationFinding, LedgerError
from colony.kernel.actuation import pressure_at
from colony.kernel.durable import DurableKernel, SpendCap, decide
from tests.kernel.builders import Clock, proposal


def judge(kernel, proposed, findings):
    with kernel.db.transaction():
        kernel.judged(proposed, result := decide(kernel.state.admit(proposed, findings)))
    return result


def run_change(kernel, success=True):
    proposed = proposal()
    decision = judge(kernel, proposed, []).decision
    kernel.authorize(proposed.proposal_id, "operator", "" if decision == "execute" else "approved")
    kernel.executed(proposed.proposal_id, {})
    kernel.observed(proposed.proposal_id, {"summary": "watched"}, success)
    return decision


def finding(severity):
    return FalsificationFinding("It widens a sandbox.", "security_risk", severity)


@pytest.fixture
def kernel(tmp_path):
    kernel = DurableKernel(tmp_path / "gate.db")
    yield kernel
    kernel.close()


def test_a_new_agent_is_held_until_good_changes_earn_it_trust(kernel):
    decisions = [run_change(kernel) for _ in range(7)]
    assert (decisions[:5], decisions[6]) == (["hold"] * 5, "execute")
    assert judge(kernel, proposal(), [finding("high")]).decision == "hold"
    assert judge(kernel, proposal(), [finding("medium")]).decision == "execute"
    assert pressure_at(kernel.state.field, "shop.cart") == 0
    run_change(kernel, success=False)
    assert pressure_at(kernel.state.field, "shop.cart") == 3
    assert kernel.attestation_status()["valid"]


def test_a_refusal_for_more_than_trust_stays_a_refusal(kernel):
    assert "needs 0.30" in judge(kernel, proposal(), []).reason
    assert judge(kernel, proposal(), [finding("critical")]).decision == "refuse"
    for _ in range(3):
        run_change(kernel, success=False)
    assert judge(kernel, proposal(evidence={}), []).decision == "refuse"


def test_an_inconclusive_watch_earns_nothing(kernel):
    run_change(kernel, success=None)
    assert kernel.state.memory.standing("ada").trust_score == 0.1
    assert kernel.attestation_status()["event_count"] == 5


def test_a_hold_is_settled_once_across_a_restart(tmp_path):
    approved, rejected = proposal(), proposal()
    kernel = DurableKernel(tmp_path / "gate.db")
    judge(kernel, approved, [])
    judge(kernel, rejected, [])
    kernel.close()
    kernel = DurableKernel(tmp_path / "gate.db")
    assert kernel.proposal(approved.proposal_id) == approved
    kernel.authorize(approved.proposal_id, "operator", "approved")
    kernel.reject(rejected.proposal_id, "operator", "not now")
    kernel.note(approved.proposal_id, "runtime", {"code": "stale_graph_version"})
    for settled in (approved, rejected):
        with pytest.raises(LedgerError, match="used up"):
            kernel.authorize(settled.proposal_id, "operator", "approved")
    assert kernel.steps(rejected.proposal_id) == ["proposal", "gate_verdict", "rejection"]
    assert kernel.attestation_status()["valid"]


def test_a_rolled_back_transaction_leaves_ledger_and_head_in_step(kernel):
    run_change(kernel)
    before = kernel.attestation_status()
    with pytest.raises(KeyError), kernel.db.transaction():
        run_change(kernel)
        raise KeyError
    assert kernel.attestation_status() == before


def test_the_cap_and_the_ticks_follow_the_clock(tmp_path):
    kernel = DurableKernel(tmp_path / "gate.db", cap=SpendCap(3, 1.0, 60), clock=(clock := Clock()))
    kernel.tick_to_clock(25)
    kernel.charge(2, 0.5)
    assert kernel.cap_reached() is None
    kernel.charge(0, 0.5)
    assert "max_cost" in kernel.cap_reached()
    clock.now += 60
    assert (kernel.cap_reached(), kernel.tick_to_clock(25)) == (None, 2)
    kernel.charge(3)
    assert "max_llm_calls" in kernel.cap_reached()
    clock.now += 15
    assert (kernel.tick_to_clock(25), kernel.state.field.tick_count) == (1, 3)


WRITER = """
import sys
from colony.kernel.actuation import pressure_at
from colony.kernel.durable import DurableKernel
from tests.kernel.test_durable import run_change
kernel = DurableKernel(sys.argv[1])
while True:
    print(run_change(kernel), flush=True)
"""


def test_kill_9_leaves_trust_and_ledger_in_agreement(tmp_path):
    path, confirmed = tmp_path / "gate.db", 0
    for changes in (3, 11):
        argv = [sys.executable, "-c", WRITER, path]
        with subprocess.Popen(argv, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as child:
            confirmed += sum(bool(child.stdout.readline()) for _ in range(changes))
            child.kill()
    kernel = DurableKernel(path)
    outcomes = [e for e in kernel.ledger.events(kernel.run_id) if e.event_type == "outcome"]
    assert (
        kernel.state.memory.standing("ada").accepted_proposals == len(outcomes) >= confirmed == 14
    )
    assert kernel.attestation_status()["valid"]
