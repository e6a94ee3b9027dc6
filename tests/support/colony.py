"""The real runtime, booted from a tree inside the test's own Trio loop.

    async with boot_cell(tmp_path, cell("store", {"schema": ...})) as colony:
        reply = await colony.call(tool_call({"operation": "select", ...}))
        assert reply.hop["rows_affected"] == 0

A `sink` cell, known to tests only, records what reaches it.
"""

import json
import math
from contextlib import asynccontextmanager

import trio
from attrs import frozen

from colony.cell import Cell, Replay
from colony.model.address import ROOT
from colony.model.message import Role
from colony.runtime.colony import open_colony
from colony.runtime.core.options import Options
from tests.support.trees import cell, edge, hive, write_tree

PATIENCE = 60


@frozen
class NoParams:
    pass


@frozen
class Heard:
    message: object
    body: dict

    @property
    def hop(self):
        return self.message.hop

    @property
    def context(self):
        return self.message.context

    @property
    def text(self):
        return self.body["messages"][-1]["text"]

    @property
    def json(self):
        return json.loads(self.text)


class Running:
    """`runtime` is the `Colony` itself; `heard` lists all that any sink has received."""

    def __init__(self):
        self.runtime = None
        self.heard = []
        self._record, self._unread = trio.open_memory_channel(math.inf)

    def sink_type(running):
        class Sink(Cell):
            params_class = NoParams
            replay = Replay.REPEAT
            powers = classmethod(lambda cls, params: [])

            async def handle(self, delivery):
                heard = Heard(delivery.message, delivery.body)
                running.heard.append(heard)
                running._record.send_nowait(heard)
                return []

        return Sink

    async def post(self, body, to="/cell", *, context=None, hop=None, ttl=None, role=Role.OPERATOR):
        """Commit one message from outside and return its id, which is also its trace's."""
        ingress = self.runtime.ingress
        message = ingress.message(ROOT.resolve(to), body, context, hop, ttl=ttl, role=role)
        await ingress.accept([message])
        return message.id

    async def settle(self, trace_id):
        with trio.fail_after(PATIENCE):
            await self.runtime.traces.settled(trace_id)

    async def send(self, body, to="/cell", **keys):
        """Post, wait until the trace has settled, and return what sinks heard in it."""
        trace_id = await self.post(body, to, **keys)
        await self.settle(trace_id)
        return [heard for heard in self.heard if heard.message.trace_id == trace_id]

    async def call(self, body, to="/cell", **keys):
        """`send`, where exactly one answer is due."""
        answers = await self.send(body, to, **keys)
        assert len(answers) == 1, (answers, await self.dead_letters())
        return answers[0]

    async def next(self, wanted=lambda heard: True, patience=PATIENCE):
        """The oldest wanted message at a sink that `next` has not yet passed."""
        with trio.fail_after(patience):
            while not wanted(heard := await self._unread.receive()):
                pass
            return heard

    async def mutate(self, diff, scope="/", **keys):
        """The document that `POST /colony/mutations` would answer with."""
        verdict = await self.runtime.rewirer.submit({"scope": scope, "diff": diff, **keys})
        return verdict.document

    async def rows(self, sql, *bindings):
        """Rows of `colony.db` as dicts, once all that is under way has been committed."""

        def fetch(connection):
            cursor = connection.execute(sql, bindings)
            return [
                dict(zip((c[0] for c in cursor.get_description()), row, strict=True))
                for row in cursor
            ]

        return await self.runtime.journal.write(fetch)

    async def dead_letters(self):
        return await self.rows("SELECT * FROM dead_letters ORDER BY id")

    async def trace(self, trace_id):
        return await self.rows(
            "SELECT * FROM message_log WHERE trace_id = ? ORDER BY seq", trace_id
        )


@asynccontextmanager
async def boot(root, cell_types=None, **options):
    """Boot the tree under `root`, and drain on the way out. Enter it again for a restart."""
    running = Running()
    types = {"sink": running.sink_type(), **(cell_types or {})}
    async with open_colony(Options(root, cell_types=types, **options)) as running.runtime:
        yield running


def boot_cell(root, config, settings=None, env=None, **options):
    """A colony of `config` at `/cell`, all of whose emissions go to a sink."""
    nodes = {"/": hive(edge("./cell", "./sink")), "/cell": config, "/sink": cell("sink")}
    return boot(write_tree(root, nodes, settings, env), **options)
