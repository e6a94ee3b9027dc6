"""What a watch makes of the traffic after a change, and what earns nothing."""

import trio
from attrs import evolve

from colony.model.message import Role
from colony.runtime.rewiring.rewirer import OPERATOR
from tests.gate.shop import ADA, PROPOSAL, WATCH_SECONDS, codes, lane, open_shop, reopen
from tests.runtime.probe import state_reached
from tests.support.trees import edge, says


async def earns_nothing(shop, done, reason, agent="ada"):
    watch = await shop.watch(done)
    assert watch["status"] == "inconclusive" and reason in watch["reason"], watch
    assert await shop.trust(agent) == 0.1


async def test_too_few_messages_earn_nothing(tmp_path):
    async with open_shop(tmp_path) as shop:
        await earns_nothing(shop, await shop.commit(lane("a")), "0 messages passed")
        done = await shop.commit(lane("b"))
        await shop.use("b", times=1)
        await earns_nothing(shop, done, "1 messages passed")


async def test_idle_changes_beside_busy_traffic_earn_nothing(tmp_path):
    never = {"add_edges": [edge("./front", "./out", "has(hop.never)")]}
    same_way = {"add_edges": [edge("./front", "./out", "hop.lane == 'plain'")]}
    async with open_shop(tmp_path) as shop:
        for diff in (lane("unused"), never, same_way):
            done = await shop.commit(diff)
            await shop.use("plain", times=3)
            await earns_nothing(shop, done, "0 clean messages of others")


async def test_traffic_sent_with_an_agent_token_earns_a_token_nothing(tmp_path):
    async with open_shop(tmp_path) as shop:
        done = await shop.commit(lane("a"))
        await shop.use("a", role=Role.AGENT)
        await earns_nothing(shop, done, "0 clean messages of others")


async def test_a_cell_earns_nothing_by_the_traffic_that_it_makes_itself(tmp_path):
    async with open_shop(tmp_path) as shop:
        done = await shop.decide(await shop.propose_as_cell(lane("a")))
        sending = {"messages": [], "emit": [[{"lane": "a"}, says("mine")]] * 5}
        assert len(await shop.colony.send(sending, "/agent")) == 5
        await earns_nothing(shop, done, "it takes 2", "/agent")


async def test_naming_a_trusted_agent_borrows_none_of_its_trust(tmp_path):
    as_ada = PROPOSAL | {"agent_id": "ada"}
    async with open_shop(tmp_path) as shop:
        await shop.earn()
        by_cell = await shop.propose_as_cell(lane("a"), proposal=as_ada, reply_to="ada")
        by_token = await shop.propose(lane("a"), evolve(ADA, agent="eve"), proposal=as_ada)
        assert [(o["outcome"], o["gate"]["agent"]) for o in (by_cell, by_token)] == [
            ("held", "/agent"),
            ("held", "eve"),
        ]


async def test_taking_the_address_of_another_agent_is_held(tmp_path):
    moves = [
        {"scope": "/", "diff": {"move_nodes": [{"match": {"name": old}, "to": new}]}}
        for old, new in (("agent", "./aside"), ("good0", "./agent"))
    ]
    async with open_shop(tmp_path) as shop:
        await shop.propose_as_cell(lane("a"))
        await shop.earn()
        verdict = await shop.runtime.rewirer.submit({"manifest": moves}, ADA)
        assert verdict.outcome == "held", verdict
        assert "impersonation" in codes(verdict.document["manifest"])


async def test_an_overlapping_mutation_ends_the_watch_and_one_elsewhere_does_not(tmp_path):
    async with open_shop(tmp_path) as shop:
        done = await shop.commit(lane("a"))
        await shop.use("a")
        await shop.colony.mutate({"add_edges": [edge("./agent", "./out", "false")]}, "/team")
        assert (await shop.watched(done))["status"] == "running"
        other = await shop.propose(lane("b"), OPERATOR)
        await earns_nothing(shop, done, f"{other['id']} overlapped")
        unused = await shop.commit(lane("c"))
        other = await shop.propose(lane("d"), OPERATOR)
        await earns_nothing(shop, unused, f"{other['id']} overlapped")


async def test_a_second_change_does_not_wipe_out_a_failure(tmp_path):
    async with open_shop(tmp_path) as shop:
        done = await shop.commit(lane("a", "failing"))
        await shop.use("a")
        await shop.commit(lane("b"))
        watch = await shop.watch(done)
        assert (watch["status"], watch["undo"], await shop.trust()) == ("failure", None, 0.02)


async def test_a_restart_makes_the_watch_inconclusive(tmp_path):
    async with open_shop(tmp_path) as shop:
        done = await shop.commit(lane("a"))
        await shop.use("a")
    async with reopen(tmp_path, shop.clock) as shop:
        watch = await shop.watched(done)
        assert (watch["status"], watch["reason"]) == ("inconclusive", "the colony restarted")
        assert await shop.trust() == 0.1


async def test_dead_letters_and_crashes_are_failures(tmp_path):
    dead_end = lane("a")
    del dead_end["add_edges"][1]
    async with open_shop(tmp_path) as shop:
        for name, diff in (("a", dead_end), ("b", lane("b", "crashing"))):
            done = await shop.commit(diff)
            for _ in range(2):
                async with trio.open_nursery() as nursery:
                    if name == "b":  # A crash is announced later than its trace settles.
                        nursery.start_soon(state_reached, shop.colony, "crashed", "/b")
                    await shop.use(name, times=1)
            watch = await shop.watch(done)
            assert (watch["status"], watch["during"]["failed"]) == ("failure", 2)
            assert f"/{name}" not in shop.runtime.topology.nodes
        assert watch["during"]["crashes"] == 2


async def test_errors_at_the_rate_of_the_time_before_are_not_held_against_a_change(tmp_path):
    async with open_shop(tmp_path) as shop:
        await shop.use("plain")
        await shop.use("plain", fail=True)
        done = await shop.commit(lane("a"))
        await shop.use("a")
        await shop.use("plain", fail=True)
        watch = await shop.watch(done)
        assert (watch["status"], watch["before"]) == ("success", {"messages": 4, "failed": 2})


async def test_the_failures_of_an_undone_change_do_not_excuse_its_repeat(tmp_path):
    async with open_shop(tmp_path) as shop:
        await shop.use("plain", times=3)
        for name in "abc":
            done = await shop.commit(lane(name, "failing"))
            await shop.use(name)
            watch = await shop.watch(done)
            assert (watch["status"], watch["undo"]) == ("failure", "done")
            assert watch["before"] == {"messages": 3, "failed": 0}


async def test_an_agent_cannot_drown_the_failures_of_others_in_its_own_traffic(tmp_path):
    async with open_shop(tmp_path) as shop:
        await shop.use("plain", times=3, role=Role.AGENT, fail=True)
        done = await shop.commit(lane("a", "failing"))
        await shop.use("a")
        await shop.use("plain", times=6, role=Role.AGENT)
        assert (await shop.watch(done))["status"] == "failure"


async def test_a_failure_lays_a_trace_at_its_places_which_fades(tmp_path):
    query = {"location": "/front", "signal_type": "failure"}
    async with open_shop(tmp_path) as shop:
        done = await shop.commit(lane("a", "failing"))
        await shop.use("a")
        await shop.watch(done)
        for strengths in ([3.0], [1.5], []):
            consult = shop.runtime.ledger_sync.consult
            traces = await consult("colony_pheromone_query", query, Role.READER, None)
            assert [round(trace["strength"], 6) for trace in traces] == strengths
            shop.wait(5 * WATCH_SECONDS + 1)


async def test_an_undo_that_cannot_be_planned_does_not_end_the_colony(tmp_path):
    async with open_shop(tmp_path) as shop:
        done = await shop.commit(lane("a", "failing"))
        await shop.colony.rows("UPDATE mutation_log SET inverse_json = '{'")
        await shop.use("a")
        watch = await shop.watch(done)
        assert (watch["status"], watch["undo"]) == ("failure", "failed")


async def test_answers_count_as_routed_in_a_watch_and_in_the_replay(tmp_path):
    called, tap = edge(".", "./a", "has(hop.lane)", call=True), edge("./a", "./out")
    async with open_shop(tmp_path) as shop:
        done = await shop.commit(lane("a") | {"add_edges": [called, tap]})
        for _ in range(2):
            await shop.colony.send(says("hi"), "/", hop={"lane": "a"})
        assert (await shop.watch(done))["status"] == "success"
        untapped = await shop.propose({"remove_edges": [{"match": tap}]})
        assert codes(untapped) == set()
