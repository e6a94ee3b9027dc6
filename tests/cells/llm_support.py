"""An `llm` cell at `/cell` beside a loopback provider."""

import json
from contextlib import asynccontextmanager

from colony.cell import Cell, Emission
from colony.runtime.core.clock import WallClock
from tests.cells.agent_support import Shop, call_edge, tree
from tests.support.colony import NoParams, boot, boot_cell
from tests.support.databases import opened
from tests.support.openai_server import openai_server
from tests.support.trees import cell, edge, hive, write_tree

KEY = "sk-test-4f9a1c77d2"


@asynccontextmanager
async def llm(root, *script, server=openai_server, contract=None, settings=None, **params):
    """Yields the colony and the provider, which says "ok" once the script has run out."""
    async with server(*script, default="ok") as model:
        config = cell("llm", model.params(api_key="${KEY}") | params, contract)
        async with boot_cell(
            root, config, settings, {"KEY": KEY}, clock_type=HurriedClock
        ) as colony:
            yield colony, model


class HurriedClock(WallClock):
    """Skips each wait of a few seconds."""

    def __init__(self, now):
        self.skipped = 0
        super().__init__(lambda: now() + self.skipped)

    async def sleep_until(self, moment):
        if 0 < (remaining := moment - self.now()) < 5:
            self.skipped += remaining
            self.stepped()
        await super().sleep_until(moment)


class Caller:
    """Makes requests from a cell at `/caller`, as an agent does."""

    def __init__(self):
        self.colony = None
        self._asked = []

    def cell_type(caller):
        class Asking(Cell):
            params_class = NoParams
            concurrency = 100

            async def handle(self, delivery):
                request, keys = caller._asked[delivery.body["number"]]
                answer = await self.context.call(delivery, "ask", request, **keys)
                return [Emission(answer.message.hop, answer.body)]

        return Asking

    def _note(self, body, hop, keys):
        self._asked.append((Emission({"route": "model"} | (hop or {}), body), keys))
        return {"messages": [], "number": len(self._asked) - 1}

    async def ask(self, body, hop=None, **keys):
        return await self.colony.call(self._note(body, hop, keys), "/caller")

    async def post(self, body, hop=None, **keys):
        """The answer comes to `colony.next`."""
        await self.colony.post(self._note(body, hop, keys), "/caller")


@asynccontextmanager
async def calling(root, cells, settings=None, **options):
    """Yields a `Caller` with a call edge to each of `cells`, which maps names to configs."""
    edges = [edge("./caller", f"./{name}", call=True) for name in cells]
    edges += [edge(f"./{name}", "./sink", "!has(context.called)") for name in cells]
    edges.append(edge("./caller", "./sink", "has(hop.finish_reason)"))
    for call in edges[: len(cells)]:
        call["modifier"] = {"set_context": {"called": "true"}}
    nodes = {f"/{name}": config for name, config in cells.items()}
    nodes |= {"/": hive(*edges), "/caller": cell("caller"), "/sink": cell("sink")}
    caller, options = Caller(), {"clock_type": HurriedClock} | options
    write_tree(root, nodes, settings, {"KEY": KEY})
    async with boot(root, {"caller": caller.cell_type()}, **options) as caller.colony:
        yield caller


@asynccontextmanager
async def called_llm(root, *script, server=openai_server, settings=None, **params):
    """As `llm`, but yields a `Caller` in place of the colony."""
    async with server(*script, default="ok") as model:
        config = cell("llm", model.params(api_key="${KEY}") | params)
        async with calling(root, {"cell": config}, settings) as caller:
            yield caller, model


@asynccontextmanager
async def agent_on(root, model, spare=None, *, params=None, **tools):
    """Yields a `Shop` whose agent asks an llm with the params `model`, or else `spare`."""
    nodes, edges, params = {"/model": cell("llm", model)}, [], params or {}
    if spare:
        nodes["/spare"], edges = cell("llm", spare), [call_edge("agent", "spare")]
        params |= {"fallback": "./spare"}
    tree(root, params, tools, nodes, edges)
    async with Shop(**tools).open(root, clock_type=HurriedClock) as shop:
        yield shop


def called(call_id, name="add", arguments="{}"):
    text = json.dumps({"arguments": arguments, "name": name}, separators=(",", ":"))
    return {"origin": "assistant", "type": "tool_call", "id": call_id, "text": text}


def failure(reply):
    """The code and `meta.error`."""
    assert reply.hop["finish_reason"] == "error", reply
    return reply.hop["error_code"], reply.body["meta"]["error"]


def stored(root, sql):
    with opened(root / "main/cell/cell.db") as connection:
        return connection.execute(sql).fetchall()
