"""The gate's state across restarts, kills, backups and damage."""

import signal
import sys
from pathlib import Path

import pytest
import trio

from colony.storage.archive import restore
from tests.gate.shop import lane, open_shop, reopen
from tests.support.daemon import serve
from tests.support.databases import opened


def sql(path, statement):
    with opened(path) as connection:
        return connection.execute(statement).fetchall()


async def test_trust_holds_and_the_ledger_outlive_a_restart_and_are_in_a_backup(tmp_path):
    async with open_shop(tmp_path / "live") as shop:
        await shop.earn()
        held = await shop.propose_as_cell(lane("a"))
        before = await shop.gate(verify=True)
        await shop.runtime.backups.write(tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "copy")
    for root in ("live", "copy"):
        async with reopen(tmp_path / root, shop.clock) as shop:
            assert await shop.gate(verify=True) == before and before["ledger"]["valid"]
            await shop.decide(held)
            assert (await shop.told())["outcome"] == "committed"
            assert (await shop.propose(lane("b")))["outcome"] == "committed"


@pytest.mark.parametrize(("step", "applied"), [("committing", 0), ("committed", 1)])
async def test_an_approval_applies_once_across_kill_9(tmp_path, step, applied):
    async with open_shop(tmp_path) as shop:
        held = await shop.propose(lane("a", "box"))
    command = [sys.executable, "-m", "tests.gate.approval_crasher", str(tmp_path), step]
    killed = await trio.run_process(command, check=False, cwd=Path(__file__).parents[2])
    assert killed.returncode == -signal.SIGKILL
    async with reopen(tmp_path, shop.clock) as shop:
        assert (shop.runtime.topology.version, len(await shop.held())) == (applied, 1 - applied)
        for _ in range(2):
            verdict = await shop.decide(held)
            assert (verdict["outcome"], verdict["graph_version"]) == ("committed", 1)
        assert shop.runtime.topology.version == 1 and (tmp_path / "main/a/config.json").exists()
        assert (await shop.signed(held)).count("execution_receipt") == 1
        assert (await shop.gate(verify=True))["ledger"]["valid"]


async def test_steps_that_a_crash_left_unsigned_are_signed_once(tmp_path):
    async with open_shop(tmp_path) as shop:
        await shop.earn(2)
        before = await shop.gate(verify=True)
    for lost in ((), ("gate.db", "gate.head.db")):
        sql(tmp_path / "colony.db", "UPDATE gate_cases SET unsigned = 1")
        for name in lost:
            (tmp_path / name).unlink()
        async with reopen(tmp_path, shop.clock) as shop:
            after = await shop.gate(verify=True)
        assert (after["agents"], after["ledger"]["event_count"]) == (before["agents"], 10)


async def test_an_undo_that_was_due_at_a_crash_is_made_at_the_next_start(tmp_path):
    async with open_shop(tmp_path, auto_undo=False) as shop:
        done = await shop.commit(lane("a", "failing"))
        await shop.use("a")
        await shop.watch(done)
    due = "UPDATE gate_cases SET pending = 1, case_json = json_set(case_json, '$.undo', 'due')"
    for _ in range(2):
        sql(tmp_path / "colony.db", due)
        async with reopen(tmp_path, shop.clock) as shop:
            await shop.step(done, "undone")
            assert shop.runtime.topology.version == 2 and "/a" not in shop.runtime.topology.nodes


@pytest.mark.parametrize(
    ("damage", "status"),
    [
        ("UPDATE kernel_events SET event = replace(event, 'olga', 'mallory')", "bad_hash"),
        ("DELETE FROM kernel_events WHERE sequence = 5", "truncated"),
    ],
)
async def test_an_edited_or_cut_ledger_is_reported(tmp_path, damage, status):
    async with open_shop(tmp_path) as shop:
        await shop.earn(1)
    sql(tmp_path / "gate.db", damage)
    async with reopen(tmp_path, shop.clock) as shop:
        assert (await shop.gate(verify=True))["ledger"]["status"] == status


@pytest.mark.parametrize(("mode", "status"), [("observe", 200), ("enforce", 422)])
async def test_unreadable_books_stop_an_agent_only_under_enforce(tmp_path, mode, status):
    (tmp_path / "gate.db").write_text("not a database" * 100)
    async with open_shop(tmp_path, mode=mode) as shop, serve(shop.colony) as http:
        document = {"scope": "/", "diff": lane("a"), "proposal": {"agent_id": "ada"}}
        response = await http.post("/colony/mutations", json=document)
        assert response.status_code == status
        assert ("gate.db" in response.text) == (mode == "enforce")
        looking = await http.get("/colony/gate")
        assert looking.status_code == 503 and "gate.db" in looking.text
        assert (await shop.colony.mutate(lane("b")))["mutation"]["outcome"] == "committed"
