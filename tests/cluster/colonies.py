"""The two ends of a link over NATS, each in the test's own loop or as a process."""

from contextlib import asynccontextmanager

import pytest
import trio

from colony.cell import Cell, Emission, Replay
from colony.jetstream import Server
from colony.surface.nats import NatsEndpoint, serve_nats
from tests.support import nats_server
from tests.support.bridges import eventually
from tests.support.colony import NoParams, boot, boot_cell
from tests.support.trees import cell, edge, hive, says, write_tree

REQUESTS, REPLIES = "COLONY_REQUESTS", "COLONY_REPLIES"

needs_server = pytest.mark.skipif(nats_server.PROGRAM is None, reason=nats_server.ABSENT)


def worker_tree(root, config, env=None):
    edges = (
        edge(".", "./work", "!has(hop.done) && !has(context.lost)"),
        edge(".", "./pit", "has(context.lost)"),
        edge("./work", ".", modifier={"set_hop": {"done": "true"}}),
    )
    return write_tree(root, {"/": hive(*edges), "/work": config, "/pit": hive()}, env=env)


class Work:
    """What a worker's one cell has been given. It answers only while `open` is set."""

    def __init__(self, *, held=False):
        self.messages = []
        self.open = trio.Event()
        if not held:
            self.open.set()

    @property
    def texts(self):
        return [message.body.value["messages"][-1]["text"] for message in self.messages]

    def cell_type(work):
        class Worker(Cell):
            params_class = NoParams
            replay = Replay.REPEAT

            async def handle(self, delivery):
                work.messages.append(delivery.message)
                await work.open.wait()
                text = delivery.body["messages"][-1]["text"]
                special = {"twice": ["one", "two"], "large": ["x" * 10_000], "silent": []}
                return [Emission({}, says(t, "assistant")) for t in special.get(text, [text])]

        return Worker


@asynccontextmanager
async def worker(root, url, name="pool", *, work=None, concurrency=16, **access):
    work = work or Work()
    types = {"work": work.cell_type()}
    async with boot(worker_tree(root, cell("work")), types, bridged=True) as work.colony:
        post = NatsEndpoint(Server(url=url, **access), name, concurrency)
        assert await post.fault() is None
        async with serve_nats(work.colony.runtime, post):
            yield work
            await work.colony.runtime.drain()


def link(url, name="pool", **params):
    return cell("subcolony", {"transport": "nats", "url": url, "name": name, **params})


def sender(root, url, name="pool", env=None, **params):
    return boot_cell(root, link(url, name, **params), env=env)


async def post_numbers(colony, numbers):
    return [await colony.post(says(str(n)), context={"n": n, "chat": n % 10}) for n in numbers]


async def each_answered_once(colony, traces):
    for trace_id in traces:
        await colony.settle(trace_id)
    answers = sorted((heard.context.get("n", -1), heard.text) for heard in colony.heard)
    assert answers == [(n, str(n)) for n in range(len(traces))]


async def emptied(server):
    await eventually(lambda: server.stored(REQUESTS) == server.stored(REPLIES) == 0)


def code(heard):
    return heard.hop["error_code"]
