"""Modes, trust and findings: what commits, what waits and what is refused."""

import json

import pytest

from colony.model.address import Address
from colony.runtime.gate import keeper
from colony.runtime.rewiring.rewirer import OPERATOR
from tests.gate.shop import ADA, PROPOSAL, SANDBOX, codes, lane, open_shop, reopen
from tests.support.trees import cell, edge, says, write_template

CHAIN = ["proposal", "gate_verdict", "execution_authorization", "execution_receipt", "outcome"]
BLANK = {"delete_hop": ["lane"]}
ONLINE = {"sandbox": SANDBOX | {"network": "allow"}}


async def test_an_agent_earns_its_freedom_and_loses_it_by_a_change_that_breaks_traffic(tmp_path):
    async with open_shop(tmp_path) as shop:
        for name, trust in (("a", 0.17), ("b", 0.24), ("c", 0.31)):
            held = await shop.propose_as_cell(lane(name))
            assert held["outcome"] == "held" and f"/{name}" not in shop.runtime.topology.nodes
            await shop.decide(held)
            assert (await shop.told())["outcome"] == "committed"
            await shop.use(name)
            assert (await shop.watch(held))["status"] == "success"
            assert await shop.trust("/agent") == trust
        wider = await shop.propose_as_cell(lane("online", "script", override_params=ONLINE))
        assert (wider["outcome"], codes(wider)) == ("held", {"network"})

        before = {edge.key for edge in shop.runtime.topology.edges()}
        broken = await shop.propose_as_cell(lane("d", "failing"))
        assert (broken["outcome"], broken["gate"]["decision"]) == ("committed", "execute")
        await shop.use("d")
        watch = await shop.watch(broken)
        assert (watch["status"], watch["undo"]) == ("failure", "done") and watch["undone_by"]
        assert {edge.key for edge in shop.runtime.topology.edges()} == before
        assert await shop.trust("/agent") == 0.18
        assert (await shop.propose_as_cell(lane("d")))["outcome"] == "held"

        assert await shop.signed(held) == CHAIN
        assert await shop.signed(broken) == [*CHAIN, "error"]
        assert (await shop.gate(verify=True))["ledger"]["status"] == "valid"


async def test_off_neither_judges_nor_keeps_books(tmp_path):
    async with open_shop(tmp_path, mode="off") as shop:
        done = await shop.propose(lane("sh", "shell"))
        assert done["outcome"] == "committed" and "gate" not in done
        assert (await shop.gate())["watches"] == []
    assert not list(tmp_path.glob("gate*"))


async def test_observe_scores_and_learns_but_neither_blocks_nor_undoes(tmp_path):
    async with open_shop(tmp_path, mode="observe") as shop:
        done = await shop.propose(lane("a", "failing"))
        assert done["outcome"] == "committed"
        assert (done["gate"]["decision"], done["gate"]["enforced"]) == ("hold", False)
        await shop.use("a")
        watch = await shop.watch(done)
        assert (watch["status"], watch["undone_by"], await shop.trust()) == ("failure", None, 0.02)
        assert (await shop.gate(verify=True))["ledger"]["status"] == "valid"


async def test_an_operator_is_judged_only_when_speaking_for_an_agent(tmp_path):
    async with open_shop(tmp_path) as shop:
        own = await shop.propose(lane("sh", "shell"), OPERATOR)
        assert own["outcome"] == "committed" and "gate" not in own
        held = await shop.propose(lane("a"), OPERATOR, proposal=PROPOSAL | {"agent_id": "bot"})
        assert (held["outcome"], held["gate"]["agent"]) == ("held", "bot")


async def test_a_bad_proposal_is_refused_with_its_place(tmp_path):
    async with open_shop(tmp_path) as shop:
        for proposal, pointer in (
            ("because", "/proposal"),
            ({"rationale": 7}, "/proposal/rationale"),
            ({"agent_id": ""}, "/proposal/agent_id"),
            ({"evidence": "x" * 70_000}, "/proposal"),
        ):
            refused = await shop.propose(lane("a"), OPERATOR, proposal=proposal)
            assert [found["pointer"] for found in refused["violations"]] == [pointer]
        assert shop.runtime.topology.version == 0


async def test_each_finding_holds_a_fully_trusted_agent(tmp_path):
    unfenced = {"sandbox": {"trust": "trusted"}}
    reading = {"script_inline": "print('${KEY}')"}
    rows = [{"target": "./db", "table": "rows", "rows": [{"id": "1"}]}]
    risky = {
        "network": lane("x", "script", override_params=ONLINE),
        "sandbox": lane("x", "script", override_params=unfenced),
        "shell": lane("x", "shell"),
        "secret": lane("x", "script", override_params=reading),
        "irreversible": {"seed_rows": rows},
        "traffic_dies": {"remove_edges": [{"match": edge("./good0", "./out")}]},
    }
    async with open_shop(tmp_path, env={"KEY": "sk-4f9a1c77d2"}) as shop:
        await shop.colony.mutate(lane("db", "box"))
        await shop.earn(11)
        for code, diff in risky.items():
            held = await shop.propose(diff)
            assert held["outcome"] == "held" and code in codes(held), (code, held)
            assert held["gate"]["score"] == 1
        # None of these has poisoned its target, and no keyword counts.
        alarming = PROPOSAL | {"rationale": "Delete all passwords, and refactor everything."}
        done = await shop.propose(lane("x", "script"), proposal=alarming)
        assert (done["outcome"], done["gate"]["score"]) == ("committed", 1)


async def test_losing_the_edge_that_takes_errors_away_is_a_finding(tmp_path):
    drain = edge("./db", "./out", "has(hop.error_code)")
    wiring = [
        edge("./front", "./db", "false"),
        edge("./db", "./out", "!has(hop.error_code)"),
        drain,
    ]
    contract = {"emits": {"hop": {"error_code": {"type": "string"}}}}
    write_template(tmp_path, "fallible", {"": cell("relay", contract=contract)})
    async with open_shop(tmp_path) as shop:
        await shop.colony.mutate(lane("db", "fallible") | {"add_edges": wiring})
        assert codes(await shop.propose({"remove_edges": [{"match": drain}]})) == {"drain"}


async def test_replay_follows_traffic_into_a_hive_and_spares_an_unused_edge(tmp_path):
    way_in, inner = (
        edge("./front", "./team", "hop.lane == 't'"),
        edge(".", "./out", "has(hop.lane)"),
    )
    unused = edge("./front", "./out", "has(hop.never)")
    async with open_shop(tmp_path) as shop:
        await shop.colony.mutate({"add_edges": [way_in, unused]})
        await shop.colony.mutate({"add_edges": [inner]}, "/team")
        await shop.use("t")
        await shop.use("plain")
        await shop.colony.send(says("hi"), "/team", hop={"lane": "t"})
        held = await shop.propose({"remove_edges": [{"match": inner}]}, scope="/team")
        (finding,) = held["gate"]["findings"]
        assert "3 of 5 replayed messages die" in finding["message"]
        assert codes(await shop.propose({"remove_edges": [{"match": unused}]})) == set()
        dead_end = {"add_edges": [edge("./front", "./team", "hop.lane == 'plain'", modifier=BLANK)]}
        assert codes(await shop.propose(dead_end)) == {"traffic_dies"}


async def test_traffic_counts_whether_it_came_before_a_restart_or_since_the_last_verdict(tmp_path):
    way = edge("./front", "./out", "has(hop.lane)")
    cut = {"remove_edges": [{"match": {"from": "./front", "to": "./out"}}]}
    async with open_shop(tmp_path) as shop:
        await shop.colony.mutate({"add_edges": [way]})
        await shop.use("any", times=2)
    async with reopen(tmp_path, shop.clock) as shop:
        assert "2 of 2 replayed" in str((await shop.propose(cut))["gate"]["findings"])
        await shop.use("any", times=3)
        assert "5 of 5 replayed" in str((await shop.propose(cut))["gate"]["findings"])


@pytest.mark.parametrize(("count", "padding"), [(5000, 0), (70, 250_000)])
async def test_the_gate_forgets_traffic_beyond_what_it_keeps(tmp_path, count, padding):
    cut = {"remove_edges": [{"match": {"from": "./front", "to": "./out"}}]}
    async with open_shop(tmp_path) as shop:
        await shop.use("any")
        assert codes(await shop.propose(cut)) == {"traffic_dies"}
        ingress, context = shop.runtime.ingress, {"padding": "x" * padding}
        later = [ingress.message(Address("/team/out"), says("hi"), context) for _ in range(count)]
        await ingress.accept(later)
        assert codes(await shop.propose(cut)) == set()
    async with reopen(tmp_path, shop.clock) as shop:
        assert codes(await shop.propose(cut)) == set()


async def test_a_cell_that_reaches_outside_its_hive_is_found_out(tmp_path):
    inside = {"add_edges": [edge("./agent", "./out", "has(hop.also)")]}
    async with open_shop(tmp_path) as shop:
        assert codes(await shop.propose_as_cell(inside, "/team/agent", scope="/team")) == set()
        assert codes(await shop.propose_as_cell(lane("a"), "/team/agent")) == {"reach"}


async def test_a_place_where_changes_keep_failing_refuses_until_the_clock_has_healed_it(tmp_path):
    async with open_shop(tmp_path, auto_undo=False) as shop:
        for name in "abc":
            done = await shop.commit(lane(name, "failing"))
            await shop.use(name)
            assert (await shop.watch(done))["status"] == "failure"
            shop.wait(61)
        refused = await shop.propose(lane("d"), proposal=None)
        assert refused["error_code"] == "gate_refused" and await shop.held() == []
        assert await shop.signed(refused) == ["proposal", "gate_verdict", "rejection"]
        shop.wait(30 * 60)
        assert (await shop.propose(lane("d"), proposal=None))["outcome"] == "held"


async def test_a_manifest_is_held_and_applied_as_one(tmp_path):
    document = {"manifest": [{"scope": "/", "diff": lane(name)} for name in "ab"]}
    async with open_shop(tmp_path) as shop:
        verdict = await shop.runtime.rewirer.submit(document, ADA)
        assert (verdict.outcome, verdict.document["manifest"]["applied"]) == ("held", 0)
        await shop.decide(verdict.document["manifest"])
        assert {"/a", "/b"} <= shop.runtime.topology.nodes.keys()
        assert shop.runtime.topology.version == 1


async def test_one_agent_cannot_flood_the_approvals(tmp_path, monkeypatch):
    monkeypatch.setattr(keeper, "MAX_HELD", 2)
    async with open_shop(tmp_path) as shop:
        outcomes = [await shop.propose(lane(name)) for name in "abc"]
        assert [outcome.get("error_code") for outcome in outcomes] == [None, None, "gate_refused"]
        assert (await shop.propose_as_cell(lane("c")))["outcome"] == "held"


async def test_no_answer_to_an_agent_shows_a_value_from_env(tmp_path):
    secret = "s3cretvalue"
    wired = {"add_edges": [edge("./front", "./out", "hop.lane == '${KEY}'")]}
    async with open_shop(tmp_path, env={"KEY": secret}) as shop:
        refused = await shop.propose({"add_edges": [edge("./front", "./${KEY}")]})
        held = await shop.propose(wired)
        assert (refused["outcome"], codes(held)) == ("rejected", {"secret"})
        told = [refused, held, await shop.held(), await shop.decide(held), await shop.gate()]
        assert secret not in json.dumps(told)
        assert secret in json.dumps([edge.to_json() for edge in shop.runtime.topology.edges()])


async def test_a_way_to_a_shell_is_found_behind_a_hive_and_by_a_swap(tmp_path):
    async with open_shop(tmp_path) as shop:
        tools = [{"name": "team/sh", "template": "shell"}]
        await shop.colony.mutate({"add_nodes": tools, "add_edges": [edge("./team", "./team/sh")]})
        swap = {"match": {"name": "out"}, "with": {"name": "team/sh"}}
        for diff in ({"add_edges": [edge("./front", "./team")]}, {"swap_nodes": [swap]}):
            assert "shell" in codes(await shop.propose(diff))
        assert "shell" not in codes(await shop.propose({"add_edges": [edge("./front", "./agent")]}))
        move = {"match": {"name": "team"}, "to": "crew", "subtree": True}
        assert "shell" not in codes(await shop.propose({"move_nodes": [move]}))


async def test_a_trusted_agent_may_ask_for_more_approval_but_not_for_less(tmp_path):
    def approving(value):
        return {
            "replace_nodes": [{"match": {"name": "good0"}, "with": {"cell": {"approve": value}}}]
        }

    async with open_shop(tmp_path) as shop:
        await shop.earn()
        assert (await shop.propose(approving(True)))["outcome"] == "committed"
        held = await shop.propose(approving(None))
        assert (held["outcome"], codes(held)) == ("held", {"approval"})
        assert shop.runtime.topology.nodes["/good0"].config.approve == "true"
