"""The `workshop` cell, called by a cell that does as it is told."""

import json
from contextlib import asynccontextmanager

from colony.cell import tool_request
from tests.gate.shop import HANDLERS, Shop, codes, lane, write_shop
from tests.kernel.builders import Clock
from tests.runtime.probe import probe_type
from tests.support.colony import boot
from tests.support.trees import cell, edge, says, write_template

CASE = {"rationale": "A new lane.", "expected_outcome": "It is used.", "evidence": "None yet."}
FROM_ENV, LITERAL, IN_A_URL = "env-secret-1234", "literal-secret-5678", "url-secret-9012"


@asynccontextmanager
async def open_workshop(root, **gate):
    """Yields the shop, and a function that calls a tool from the cell `/team/mind`."""
    write_shop(root, {"SHOP_KEY": FROM_ENV}, **gate)
    search = {"endpoint": f"http://127.0.0.1:9/?key={IN_A_URL}", "api_key": LITERAL}
    for kind, params in (("mind", {}), ("workshop", {"autonomous": False}), ("web_search", search)):
        write_template(root, kind, {"": cell(kind, params)})
    answers, clock = [], Clock()

    async def mind(self, delivery):
        request = tool_request(*delivery.body["call"], "c1")
        answers.append(await self.context.call(delivery, "use", request))
        return []

    types = {kind: probe_type(handle) for kind, handle in (HANDLERS | {"mind": mind}).items()}
    async with boot(root, types, clock=clock) as colony:
        nodes = [{"name": name, "template": name} for name in ("mind", "workshop", "web_search")]
        edges = [edge("./mind", "./workshop", call=True)]
        await colony.mutate({"add_nodes": nodes, "add_edges": edges}, "/team")

        async def use(tool, **arguments):
            await colony.send(
                {"messages": [], "call": [f"workshop_{tool}", arguments]}, "/team/mind"
            )
            answer = answers.pop()
            text = answer.body["messages"][-1]["text"]
            return text if "error_code" in answer.message.hop else json.loads(text)

        shop = Shop(colony, clock)
        with colony.runtime.events.watched(shop.notice):
            yield shop, use


def retune(name, **params):
    return {"replace_nodes": [{"match": {"name": name}, "with": {"params": params}}]}


async def test_a_proposal_is_held_at_any_trust_until_an_operator_says_otherwise(tmp_path):
    async with open_workshop(tmp_path, mode="off") as (shop, use):
        for name in "abcd":
            held = await use("propose", diff=lane(name), **CASE)
            assert (held["outcome"], codes(held)) == ("held", {"workshop"})
            await shop.decide(held)
            await shop.use(name)
            assert (await shop.watch(held))["status"] == "success"
        assert (held["gate"]["agent"], held["gate"]["trust"]) == ("/team/mind", 0.31)

        free = retune("team/workshop", autonomous=True)
        assert codes(await use("propose", diff=free, **CASE)) > {"workshop"}
        await shop.colony.mutate(free)
        assert (await use("propose", diff=lane("e"), **CASE))["outcome"] == "committed"
        assert "shell" in codes(await use("propose", diff=lane("f", "shell"), **CASE))


async def test_no_result_holds_a_secret(tmp_path):
    async with open_workshop(tmp_path) as (shop, use):
        await shop.colony.mutate(
            {"add_edges": [edge("./front", "./out", "hop.k == '${SHOP_KEY}'")]}
        )
        (tmp_path / "main/front/tool.py").write_text(f"KEY = '{FROM_ENV}'  # or {LITERAL}")
        (tmp_path / "main/front/notes.txt").write_text("A customer's notes.")
        await shop.colony.send(says("x" * 1995 + FROM_ENV), f"/nowhere-{LITERAL}")
        peek = {"add_edges": [edge("./front", "./${SHOP_KEY}")]}
        results = [
            await use("graph"),
            await use("source", path="/front"),
            await use("source", path="/team/web_search"),
            await use("dead_letters"),
            await use("plan", diff=peek),
            await use("propose", diff=peek, **CASE),
        ]
        graph, front, search, dead, plan, _ = results
        assert "hop.k == '${SHOP_KEY}'" in json.dumps(graph)
        assert front["files"] == {"tool.py": "KEY = '${SHOP_KEY}'  # or [redacted]"}
        assert set(search["config"]["params"].values()) == {"[redacted]"}
        assert (len(dead["dead_letters"]), plan["outcome"]) == (1, "rejected")
        assert "-secret" not in json.dumps(results)


async def test_bad_calls_are_answered_and_change_nothing(tmp_path):
    async with open_workshop(tmp_path) as (shop, use):
        assert "Did you mean '/front'?" in await use("source", path="/frnot")
        assert "limit" in await use("failed_turns", limit=0)
        assert "rationale" in await use("propose", diff=lane("a"))
        assert (await use("plan", diff=lane("a")))["nodes_added"] == ["/a"]
        assert (await use("rehearse", diff={"add_edgs": []}))["outcome"] == "rejected"
        assert "/a" not in shop.runtime.topology.nodes and await shop.held() == []
