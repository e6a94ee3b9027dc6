"""A `tool_call` in, the server's result out."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import apsw
import trio

from cells.mcp import results, tools
from cells.mcp.failures import CallRefused, Silent
from cells.mcp.link import Link
from cells.mcp.params import Params
from colony.cell import (
    Address,
    Cell,
    CellContext,
    CellError,
    Delivery,
    Emission,
    JsonObject,
    Lifetime,
    Message,
    Offers,
    Power,
    Replay,
    Stopwatch,
    arguments,
    dumps,
    redact,
    result_turn,
    structure,
    turns,
)
from colony.process import process_powers
from colony.toolkit.backoff import Outage
from colony.toolkit.bridge import apply_update, named_call

LIST_TOOLS = "__list_tools__"
CALLS_AT_ONCE = 16


class McpCell(Cell[Params]):
    params_class = Params
    lifetime = Lifetime.LONG_RUNNING
    replay = Replay.ASK
    harmless_start = True
    harmless_params = (
        "tool_format",
        "max_concurrency",
        "external_timeout_ms",
        "query_timeout_ms",
        "kill_grace_ms",
    )

    def __init__(self, params: Params, context: CellContext) -> None:
        super().__init__(params, context)
        self._link = Link(lambda: self.params, context)

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        tools = Power("tool", "calls the tools of an MCP server")
        if params.command:
            return [tools, *process_powers(params.sandbox)]
        return [tools, Power("network", "reaches the network")] if params.has_server else []

    @classmethod
    def parse(cls, raw: JsonObject) -> Params:
        return structure(Params, raw, lenient=True)

    @classmethod
    def open_db(cls, connection: apsw.Connection, params: Params) -> None:
        connection.execute(tools.SCHEMA)

    @classmethod
    def offers(cls, params: Params, address: Address) -> Offers:
        return Offers(known=not params.has_server)

    @property
    def concurrency(self) -> int:
        return self.params.max_concurrency or CALLS_AT_ONCE

    def order_key(self, message: Message) -> str | None:
        """A sender that does not wait for each result may rely on the order of its messages."""
        return None if message.calls or self.params.max_concurrency else "plain"

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        task_status.started()
        if self.params.has_server:
            await self._link.run()

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        stopwatch, name, failure = Stopwatch(), "<unknown>", {}
        last = next(iter(turns(delivery.body)[-1:]), {})
        call_id = last.get("id", "") if last.get("type") == "tool_call" else ""
        try:
            if isinstance(update := delivery.body.get("params"), dict):
                name = "__params__"
                await apply_update(self, update)
                return []
            call = _read_call(last, delivery)
            name = call.name
            body = await self._answer(call, call_id)
        except CellError as error:
            failure = {"error_code": error.code}
            body = {"messages": [result_turn(error.text, call_id)]}
        return [Emission({"mcp_tool": name, "duration_ms": stopwatch.ms, **failure}, body)]

    async def _answer(self, call: "_Call", call_id: str) -> JsonObject:
        if not self.params.has_server:
            raise CellError("endpoint_unset", "this cell has no server: set endpoint or command")
        try:
            if call.name == LIST_TOOLS:
                form = call.arguments.get("format", self.params.tool_format)
                if form not in (forms := get_args(tools.ToolFormat)):
                    raise CallRefused(f"format must be one of {', '.join(forms)}")
                return (await self._link.catalogue()).body(self.context.address, form)
            result = await self._link.call(call.name, call.arguments)
            attachments = await results.detach(result, self.context.attach)
        except Silent as silence:
            raise CellError("provider_timeout", silence.reason) from None
        except (Outage, CallRefused) as error:
            raise CellError("mcp_error", str(error)) from None
        said = results.readable(result) if call.named_by_hop else dumps(result)
        text = redact(said, self._link.secrets)
        if call.named_by_hop and result.get("isError") is True:
            raise CellError("tool_error", text)
        body: JsonObject = {"messages": [result_turn(text, call_id)]}
        return body | {"attachments": attachments} if attachments else body


class _Call(NamedTuple):
    name: str
    arguments: JsonObject
    named_by_hop: bool  # as an agent or a dispatcher sends it, so a model reads the result


def _read_call(turn: JsonObject, delivery: Delivery) -> _Call:
    if turn.get("type") != "tool_call":
        raise CellError("mcp_error", "the last turn must be a tool_call")
    try:
        given, name = arguments(turn), delivery.message.hop.get("tool_name")
        if isinstance(name, str) and (delivery.is_call or not _names_a_tool(given, name)):
            return _Call(name, given, True)
        return _Call(*named_call(turn), False)
    except CellError as error:
        raise CellError("mcp_error", error.text) from None


def _names_a_tool(given: JsonObject, in_hop: str) -> bool:
    """Whether this is `{name, arguments}`, and not the arguments of a tool that takes a `name`."""
    return "name" in given and ("arguments" in given or given["name"] in (in_hop, LIST_TOOLS))
