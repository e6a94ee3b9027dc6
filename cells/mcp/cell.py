"""A `tool_call` in, the server's result out."""

from collections.abc import Sequence
from typing import get_args

import apsw
import trio

from cells.mcp import tools
from cells.mcp.failures import CallRefused, Silent
from cells.mcp.link import Link
from cells.mcp.params import Params
from colony.cell import (
    Cell,
    CellContext,
    CellError,
    Delivery,
    Emission,
    JsonObject,
    Lifetime,
    Replay,
    Stopwatch,
    dumps,
    redact,
    result_turn,
    structure,
    turns,
)
from colony.toolkit.backoff import Outage
from colony.toolkit.bridge import apply_update, named_call

LIST_TOOLS = "__list_tools__"


class McpCell(Cell[Params]):
    params_class = Params
    lifetime = Lifetime.LONG_RUNNING
    replay = Replay.ASK

    def __init__(self, params: Params, context: CellContext) -> None:
        super().__init__(params, context)
        self._link = Link(lambda: self.params, context)

    @classmethod
    def parse(cls, raw: JsonObject) -> Params:
        return structure(Params, raw, lenient=True)

    @classmethod
    def open_db(cls, connection: apsw.Connection, params: Params) -> None:
        connection.execute(tools.SCHEMA)

    @property
    def _has_server(self) -> bool:
        return self.params.uses_stdio or bool(self.params.endpoint)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        task_status.started()
        if self._has_server:
            await self._link.run()

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        stopwatch, name, call_id = Stopwatch(), "<unknown>", ""
        failure = {}
        try:
            if isinstance(update := delivery.body.get("params"), dict):
                name = "__params__"
                await apply_update(self, update)
                return []
            name, arguments, call_id = _read_call(delivery.body)
            body = await self._answer(name, arguments, call_id)
        except CellError as error:
            failure = {"error_code": error.code}
            body = {"messages": [result_turn(error.text, call_id)]}
        return [Emission({"mcp_tool": name, "duration_ms": stopwatch.ms, **failure}, body)]

    async def _answer(self, name: str, arguments: JsonObject, call_id: str) -> JsonObject:
        if not self._has_server:
            raise CellError("endpoint_unset", "this cell has no server: set endpoint or command")
        try:
            if name == LIST_TOOLS:
                form = arguments.get("format", self.params.tool_format)
                if form not in (forms := get_args(tools.ToolFormat)):
                    raise CallRefused(f"format must be one of {', '.join(forms)}")
                return (await self._link.catalogue()).body(self.context.address, form)
            result = await self._link.call(name, arguments)
        except Silent as silence:
            raise CellError("provider_timeout", silence.reason) from None
        except (Outage, CallRefused) as error:
            raise CellError("mcp_error", str(error)) from None
        return {"messages": [result_turn(redact(dumps(result), self.params.secrets), call_id)]}


def _read_call(body: JsonObject) -> tuple[str, JsonObject, str]:
    last = turns(body)[-1:]
    if not last or last[0].get("type") != "tool_call":
        raise CellError("mcp_error", "the last turn must be a tool_call")
    try:
        return *named_call(last[0]), last[0]["id"]
    except CellError as error:
        raise CellError("mcp_error", error.text) from None
