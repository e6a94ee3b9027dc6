"""A `knowledge` cell at `/cell`, perhaps with a call edge to an `llm` and its loopback provider."""

from contextlib import asynccontextmanager

import trio

from tests.support.colony import PATIENCE, boot
from tests.support.trees import cell, edge, hive, tool_call, write_tree


class Knowledge:
    def __init__(self, colony):
        self.colony = colony

    async def ask(self, operation, user=None, channel=None, **arguments):
        context = {k: v for k, v in (("user_id", user), ("channel", channel)) if v is not None}
        return await self.colony.call(
            tool_call({"operation": operation, **arguments}), context=context
        )

    async def remember(self, *texts, **keys):
        return (await self.ask("remember", texts=texts, **keys)).json["ids"]

    async def search(self, query, **keys):
        return (await self.ask("search", query=query, **keys)).json

    async def texts(self, query, **keys):
        return [hit["text"] for hit in await self.search(query, **keys)]

    async def sources(self, query):
        return [hit["source"] for hit in await self.search(query)]

    def trouble(self):
        return " ".join(entry["cause"] for entry in self.colony.runtime.status.health()["trouble"])

    def progress(self):
        return " ".join(entry["text"] for entry in self.colony.runtime.status.health()["progress"])

    async def embedded(self, **keys):
        """Return once a search has the meaning of every entry."""

        async def whole():
            return "degraded" not in (await self.ask("search", query="probe", **keys)).hop

        await until(whole)


async def until(check, patience=PATIENCE):
    """Poll what a cell does in the background, of which it gives no other sign."""
    with trio.fail_after(patience):
        while not (await found if hasattr(found := check(), "__await__") else found):
            await trio.sleep(0.02)


def write(root, model=None, embedding="e1", **params):
    nodes = {"/cell": cell("knowledge", params), "/sink": cell("sink")}
    edges = [edge("./cell", "./sink", "has(hop.operation)")]
    if model:
        once = {"attempts": 1}
        nodes["/llm"] = cell("llm", model.params(embedding_model=embedding), retry=once)
        edges.append(edge("./cell", "./llm", call=True))
    return write_tree(root, {"/": hive(*edges), **nodes})


@asynccontextmanager
async def knowledge(root, model=None, **params):
    if not (root / "main").exists() or model or params:
        write(root, model, **params)
    async with boot(root) as colony:
        yield Knowledge(colony)
