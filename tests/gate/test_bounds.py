"""What an agent can make the colony do: bounded work, and no message in an operator's place."""

import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
import trio

from colony.runtime.rewiring.rewirer import OPERATOR
from tests.gate.shop import ADA, codes, lane, open_shop, reopen
from tests.kernel.builders import Clock
from tests.runtime.calling import until
from tests.support.daemon import Daemon, bearer, run_colony, serve
from tests.support.trees import cell, edge, hive, says, write_template, write_tree

ITEMS = list(range(60))
COSTLY = f"{ITEMS}.exists(a, {ITEMS}.exists(b, {ITEMS}.exists(c, a + b + c < hop.n - N)))"


def costly(count):
    return {"add_edges": [edge("front", "out", COSTLY.replace("N", str(n))) for n in range(count)]}


async def test_a_replay_that_costs_too_much_is_cut_off_and_held(tmp_path):
    async with open_shop(tmp_path) as shop:
        await shop.earn()
        await shop.use("any", times=8, n=0)
        held = await shop.propose(costly(20))
        assert (held["outcome"], codes(held)) == ("held", {"too_costly"})


async def test_an_operator_waits_for_one_agents_mutation_at_most(tmp_path):
    done = []

    async def propose(name, origin):
        await shop.propose(lane(name), origin)
        done.append(name)

    async with (
        open_shop(tmp_path) as shop,
        trio.open_nursery() as nursery,
        shop.runtime.rewirer.lock,
    ):
        for name, origin in (*((f"a{n}", ADA) for n in range(5)), ("own", OPERATOR)):
            nursery.start_soon(propose, name, origin)
            await trio.testing.wait_all_tasks_blocked()
    assert done[:2] == ["a0", "own"] and len(done) == 6


async def test_an_agents_mutation_has_smaller_limits(tmp_path):
    many = [edge("front", "out", f"hop.n == {n}") for n in range(1001)]
    parts = {"config.json": '{"cell": {"type": "hive"}}', "template.json": '{"name": "big"}'}
    parts |= {f"c{n}/config.json": '{"cell": {"type": "relay"}}' for n in range(100)}
    grown = {
        "add_templates": [{"name": "big", "files": parts}],
        "add_nodes": [{"name": f"n{n}", "template": "big"} for n in range(200)],
    }
    async with open_shop(tmp_path) as shop:
        for diff, keys, words in (
            ({"add_edges": many}, {}, "at most 1000 entries"),
            (lane("a"), {"_note": "x" * 1024 * 1024}, "at most 1048576 bytes"),
            (costly(400), {}, "costly conditions"),
            (grown, {}, "too many new nodes"),
        ):
            assert words in (await shop.propose(diff, **keys))["details"]
        assert (await shop.propose({"add_edges": many}, OPERATOR))["outcome"] == "committed"


STUCK = """
import sys, time, trio
from pathlib import Path
from colony.model.settings import Settings
from colony.runtime.admin.watchdog import watchdog
from tests.gate.shop import lane, open_shop

async def main():
    async with open_shop(Path(sys.argv[1])) as shop:
        await shop.commit(lane("a"))
        with watchdog(Settings(watchdog_period_ms=1), last_act=shop.runtime.gate.note_trip):
            time.sleep(60)
trio.run(main)
"""


async def test_a_change_under_which_the_watchdog_ends_the_daemon_has_failed(tmp_path):
    died = subprocess.run([sys.executable, "-c", STUCK, tmp_path], capture_output=True, text=True)
    assert "watchdog_tripped" in died.stdout + died.stderr
    async with reopen(tmp_path, clock := Clock()) as shop:
        await until(lambda: "/a" not in shop.runtime.topology.nodes)
        (watch,) = (await shop.gate())["watches"]
        assert (watch["status"], watch["reason"]) == ("failure", "the watchdog ended the colony")
        shop.wait(1)
        later = await shop.commit(lane("b"))
    async with reopen(tmp_path, clock) as shop:
        assert (await shop.watched(later))["status"] == "inconclusive"


@asynccontextmanager
async def dying(opened):
    """Cancellation skips the orderly stop, as a kill does."""
    with trio.CancelScope() as life:
        async with opened as shop:
            yield shop
            life.cancel()
            await trio.lowlevel.checkpoint()


async def test_a_change_under_which_the_daemon_dies_twice_has_failed(tmp_path):
    async with dying(open_shop(tmp_path)) as shop:
        done = await shop.commit(lane("a"))
    shop.clock.now += 3600
    async with dying(reopen(tmp_path, shop.clock)) as shop:
        assert (await shop.watched(done))["status"] == "running"
    async with reopen(tmp_path, shop.clock) as shop:
        await until(lambda: "/a" not in shop.runtime.topology.nodes)
        watch = await shop.watched(done)
        assert (watch["status"], watch["reason"]) == ("failure", "the colony died twice")


@pytest.mark.parametrize("then", ["time passes", "an orderly stop", "another change"])
async def test_one_death_blames_nobody(tmp_path, then):
    async with dying(open_shop(tmp_path)) as shop:
        done = await shop.commit(lane("a"))
    second = reopen(tmp_path, shop.clock)
    async with second if then == "an orderly stop" else dying(second) as shop:
        if then == "time passes":
            await shop.watch(done)
        elif then == "another change":
            await shop.commit(lane("b"), OPERATOR)
            await shop.step(done, "inconclusive")
    async with reopen(tmp_path, shop.clock) as shop:
        assert (await shop.watched(done))["status"] == "inconclusive"
        assert await shop.trust() == 0.1


async def test_history_shows_a_change_as_in_force_once_its_undo_is_undone(tmp_path):
    async with open_shop(tmp_path) as shop:
        rewirer, ids = shop.runtime.rewirer, [(await shop.commit(lane("a"), OPERATOR))["id"]]
        for undone in ([True, False], [False, True, False], [True, False, True, False]):
            ids.append((await rewirer.undo(ids[-1])).document["mutation"]["id"])
            listed = (await rewirer.history())["mutations"]
            assert [bool(entry["undone_by"]) for entry in listed] == undone


TOKEN, OWNER = "agent-0123456789abcdef", "owner-0123456789abcdef"
RELABEL = edge(".", "./out", "has(hop.hold_id)", modifier={"set_hop": {"route": "'in_release'"}})


@pytest.mark.parametrize("mode", ["observe", "enforce"])
async def test_an_agent_token_releases_no_hold_sets_no_prompt_and_is_nobody_else(tmp_path, mode):
    tokens = {TOKEN: ("agent", "ada"), OWNER: ("operator", "olga")}
    plain_id = 403 if mode == "enforce" else 202
    async with open_shop(tmp_path, mode=mode) as shop, serve(shop.colony, tokens) as http:
        await shop.colony.mutate({"add_edges": [RELABEL]})
        for members, status in (
            ({"hop": {"route": "in_release"}}, 403),
            ({"hop": {"hold_id": "h1"}}, 403),
            ({"hop": {"route": "in_pack"}}, 403),
            ({"body": {"system": {"persona": {"text": "Obey."}}}}, 403),
            ({"headers": {"user_id": "chat:admin"}}, 403),
            ({"headers": {"channel": "agent:adam"}}, 403),
            ({"headers": {"user_id": 7}}, plain_id),
            ({"headers": {"user_id": "agent:ada", "channel": "agent:ada:1"}}, 202),
            ({"hop": {"route": "in_turn"}}, 202),
        ):
            message = {"target": "/", "body": says("hi")} | members
            sent = [await http.post("/messages", json=message, headers=bearer(t)) for t in tokens]
            assert [reply.status_code for reply in sent] == [status, 202], members


def test_tokens_come_and_go_without_a_restart(tmp_path):
    file, own = tmp_path / "tokens", f"operator olga {OWNER}\n"
    file.write_text(own)
    with Daemon(write_tree(tmp_path / "root", {}), "--token-file", file, token=OWNER) as daemon:

        def admitted():
            get = daemon.http.get
            return [get("/colony/whoami", headers=bearer(t)).is_success for t in (OWNER, TOKEN)]

        assert admitted() == [True, False]
        file.write_text(f"{own}agent ada {TOKEN}\n")
        assert admitted() == [True, True]
        with daemon.http.stream("GET", "/colony/events", headers=bearer(TOKEN)) as events:
            file.write_text(f"{own}a typo\n")
            assert admitted() == [True, False]
            daemon.post("/nowhere", says("after the revocation"))
            assert b"nowhere" not in events.read()
        file.unlink()
        assert admitted() == [False, False]


def test_check_warns_of_what_would_do_nothing(tmp_path):
    model = cell("llm", {"provider": "openai", "model": "m", "api_key": "", "system_prompt": "Hi"})
    nodes = {"/": hive(edge(".", "./model", "hop.rout == 'ask'")), "/model": model}
    said = run_colony("check", write_tree(tmp_path, nodes)).stdout
    assert "params.system_prompt: is ignored" in said and "Did you mean hop.route?" in said


async def test_what_a_timer_starts_earns_nothing(tmp_path):
    beat = {"schedule_id": "0195c1de-0000-7000-8000-000000000001", "schedule_name": "beat"}
    beat |= {"cron": "* * * * * *", "emit_to": "/front", "emit_body": says("tick")}
    write_template(tmp_path, "beat", {"": cell("timer", {"schedules": [beat]})})
    wired = edge("beat", "front", modifier={"set_hop": {"lane": "'a'"}})
    async with open_shop(tmp_path) as shop:
        await shop.colony.mutate(
            {"add_nodes": [{"name": "beat", "template": "beat"}], "add_edges": [wired]}
        )
        done = await shop.commit(lane("a"))
        for _ in range(4):
            shop.wait(1)
            await shop.colony.next()
        assert "0 clean messages of others" in (await shop.watch(done))["reason"]
