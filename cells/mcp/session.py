"""One connection to an MCP server, through the official SDK. None of its errors gets past here."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any, TypeVar

import mcp_types as types
import trio
from mcp.client.session import ClientSession
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import RootModel, ValidationError

from cells.mcp.failures import CallRefused, SessionLost
from cells.mcp.params import Params
from cells.mcp.transports import EXCHANGE, Exchange, Wire, http_wire, stdio_wire
from colony.cell import CellContext, JsonObject
from colony.toolkit.backoff import Outage

T = TypeVar("T")

MOST_TOOLS = 10_000
MOST_PAGES = 1000

# They log URLs and whatever a server sent, and either may hold a secret.
for _name in ("mcp.client", "mcp.shared", "client"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)

_CLIENT = types.Implementation(name="colony", version=version("colony"))
_FAULTS_OF_THE_CALL = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
_AsSent = RootModel[dict[str, Any]]


class Session:
    """Its methods raise `CallRefused` if the server said no, and `Outage` if it is unusable."""

    def __init__(self, client: ClientSession, wire: Wire) -> None:
        self._client = client
        self._wire = wire

    @property
    def ending(self) -> Outage | None:
        """Why the connection has ended for good, if it has."""
        return self._wire.ending

    async def greet(self) -> None:
        # The handshake comes first: older servers ignore `server/discover`, or die of it.
        try:
            await self._ask(self._client.initialize)
        except CallRefused as refusal:
            try:
                await self._ask(self._client.discover)
            except CallRefused:
                raise refusal from None

    async def tools(self) -> list[JsonObject]:
        offered = self._client.server_capabilities
        found: list[JsonObject] = []
        cursors: set[str] = set()
        cursor = None
        while len(cursors) < MOST_PAGES and len(found) <= MOST_TOOLS:
            try:
                page = await self._page(cursor)
            except CallRefused:
                if offered and offered.tools is None:
                    return []
                raise
            found += [
                t.model_dump(by_alias=True, mode="json", exclude_unset=True) for t in page.tools
            ]
            if (cursor := page.next_cursor) is None or cursor in cursors:
                return found
            cursors.add(cursor)
        raise Outage(f"the tool list runs past {MOST_TOOLS} tools or {MOST_PAGES} pages")

    async def _page(self, cursor: str | None) -> types.ListToolsResult:
        params = None if cursor is None else types.PaginatedRequestParams(cursor=cursor)
        return await self._ask(lambda: self._client.list_tools(params=params))

    async def call(self, name: str, arguments: JsonObject) -> JsonObject:
        params = types.CallToolRequestParams(name=name, arguments=arguments)
        request = types.CallToolRequest(params=params)
        result = (await self._ask(lambda: self._client.send_request(request, _AsSent))).root
        if result.get("resultType") == "input_required":
            raise CallRefused("the tool asks for more input, which this cell cannot give")
        return result

    async def _ask(self, request: Callable[[], Awaitable[T]]) -> T:
        EXCHANGE.set(exchange := Exchange())
        try:
            return await request()
        except SessionNotFoundError:
            raise SessionLost("the server has forgotten the session") from None
        except ConnectionClosedError as error:
            raise self.ending or exchange.trouble or self._broken(error) from None
        except MCPError as error:
            if exchange.trouble:
                raise exchange.trouble from None
            # The protocol wants 404 for an unknown session, but many servers answer 400.
            if exchange.refused_in_session and error.code not in _FAULTS_OF_THE_CALL:
                raise SessionLost("the server answered 400 to its own session id") from None
            if error.code == types.PARSE_ERROR:
                raise Outage("the server's answer is not JSON-RPC") from None
            raise CallRefused(f"{self._wire.quote(error.message)} (code {error.code})") from None
        except ValidationError as error:
            first = error.errors()[0]
            place = self._wire.quote(".".join(map(str, first["loc"])))
            raise CallRefused(f"the server's answer is not MCP: {place}: {first['msg']}") from None
        except (RuntimeError, ValueError) as error:  # No shared version, or no valid header.
            raise CallRefused(self._wire.quote(str(error))) from None

    def _broken(self, error: ConnectionClosedError) -> Outage:
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper.exceptions[0] if isinstance(deeper, BaseExceptionGroup) else deeper
        # Only the system's own words are sure to quote no header.
        detail = (isinstance(cause, OSError) and cause.strerror) or error.message
        return Outage(f"the connection to the server failed: {self._wire.quote(detail)}")


@asynccontextmanager
async def connect(
    params: Params, context: CellContext, changed: Callable[[], None]
) -> AsyncIterator[Session]:
    """`changed` is called when the server has other tools, or is gone."""

    async def notified(message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            changed()
        await trio.lowlevel.checkpoint()

    opening = (
        stdio_wire(params, context, changed) if params.uses_stdio else http_wire(params, context)
    )
    async with (
        opening as wire,
        ClientSession(*wire.streams, client_info=_CLIENT, message_handler=notified) as client,
    ):
        yield Session(client, wire)
