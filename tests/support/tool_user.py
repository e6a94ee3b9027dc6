"""A caller that stands where an agent would, with a call edge to each of the given cells."""

import json
import math
from contextlib import asynccontextmanager
from itertools import count

import jsonschema
import trio

from colony.cell import Cell, Lifetime, Replay, tool_request
from tests.support.colony import PATIENCE, Heard, NoParams, boot
from tests.support.trees import cell, edge, hive, write_tree


class ToolUser:
    def __init__(self):
        self.colony = self.context = None
        self._started = trio.Event()
        self._record, self._answers = trio.open_memory_channel(math.inf)
        self._ids = (f"call-{number}" for number in count(1))

    def cell_type(user):
        class User(Cell):
            params_class = NoParams
            lifetime = Lifetime.LONG_RUNNING
            replay = Replay.REPEAT

            async def run(self, *, task_status):
                user.context = self.context
                task_status.started()
                user._started.set()

            async def handle(self, delivery):
                user._record.send_nowait(Heard(delivery.message, delivery.body))
                return []

        return User

    async def tools(self):
        tools = (await self.context.available({})).tools
        for tool in tools.values():
            jsonschema.Draft202012Validator.check_schema(tool.parameters)
        return tools

    async def ask(self, name, arguments, context=None):
        """Send a call, whatever its arguments, and return its id."""
        call_id = next(self._ids)
        await self.context.emit(tool_request(name, arguments, call_id), context=context or {})
        return call_id

    async def answer(self):
        with trio.fail_after(PATIENCE):
            return await self._answers.receive()

    async def call(self, name, /, **arguments):
        """The answer to a call that fits the offered schema."""
        jsonschema.validate(arguments, (await self.tools())[name].parameters)
        return await self.call_as_written(name, **arguments)

    async def call_as_written(self, name, /, **arguments):
        call_id = await self.ask(name, arguments)
        answer = await self.answer()
        assert answer.body["messages"][-1].get("id") == call_id, json.dumps(answer.body)
        return answer


@asynccontextmanager
async def tool_user(root, cells=None, env=None, **options):
    """`cells` maps names to configs. Without them, the tree under `root` boots again."""
    if cells:
        edges = [edge("./user", f"./{name}", call=True) for name in cells]
        nodes = {f"/{name}": config for name, config in cells.items()}
        write_tree(root, {"/": hive(*edges), "/user": cell("user"), **nodes}, env=env)
    user = ToolUser()
    async with boot(root, {"user": user.cell_type()}, **options) as user.colony:
        with trio.fail_after(PATIENCE):
            await user._started.wait()
        yield user
