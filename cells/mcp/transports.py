"""The two ways to a server, as the pair of streams that the SDK's session reads and writes."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar

import anyio
import httpx2
import trio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from attrs import define
from mcp.client._transport import TransportStreams
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCMessage, jsonrpc_message_adapter
from pydantic import ValidationError

from cells.mcp.params import Params
from cells.mcp.unanswered import Unanswered
from colony.cell import CellContext, redact
from colony.process import Child, Frames, LastWords, SandboxError, start_failure
from colony.toolkit.backoff import Outage
from colony.toolkit.http import MAX_REPLY_BYTES, retry_after, ssl_context

_GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError, trio.BrokenResourceError)


@define
class Exchange:
    """What HTTP said to one request. The SDK does not pass statuses on."""

    trouble: Outage | None = None
    refused_in_session: bool = False


# The SDK sends each request in the context of the task that asked, so calls do not mix.
EXCHANGE = ContextVar[Exchange]("exchange")


@define
class Wire:
    streams: TransportStreams
    secrets: list[str]
    ending: Outage | None = None

    def quote(self, said: str) -> str:
        """The server's own words, fit to show."""
        return redact(said, self.secrets)[:2000]


@asynccontextmanager
async def stdio_wire(
    params: Params, context: CellContext, ended: Callable[[], None]
) -> AsyncIterator[Wire]:
    program = str(params.command)
    try:
        child = await context.children.start(
            [program, *params.args],
            env=context.children.environment(params.sandbox) | params.env,
            cwd=params.cwd,
            sandbox=params.sandbox,
            kill_grace=params.kill_grace_ms / 1000,
        )
    except (OSError, SandboxError) as error:
        raise Outage(start_failure(program, error)) from None
    heard, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, unsent = anyio.create_memory_object_stream[SessionMessage]()
    wire = Wire((incoming, outgoing), params.secrets + context.secrets.in_errors)
    last_words = LastWords(wire.secrets)
    unanswered = Unanswered()

    async def listen() -> None:
        with heard:
            await _read(child, context, heard, unanswered)
            await child.stop()
            wire.ending = Outage(await last_words.explain("the server", child.returncode))
            ended()

    async def sweep() -> None:
        await child.wait()
        await child.stop()  # What it started may be holding its stdout open.

    try:
        with incoming, outgoing, unsent:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(listen)
                nursery.start_soon(sweep)
                nursery.start_soon(_write, child, unsent, unanswered)
                nursery.start_soon(last_words.drain, child.stderr)
                yield wire
                nursery.cancel_scope.cancel()
    finally:
        await child.aclose()


async def _read(
    child: Child,
    context: CellContext,
    heard: ObjectSendStream[SessionMessage | Exception],
    unanswered: Unanswered,
) -> None:
    async def hear(*messages: JSONRPCMessage) -> None:
        for message in messages:
            await heard.send(SessionMessage(message))

    frames = Frames(child.stdout, context.log, on_too_long=lambda: hear(*unanswered.lost_one()))
    with suppress(*_GONE):
        async for frame in frames:
            try:
                message = jsonrpc_message_adapter.validate_python(frame, by_name=False)
            except ValidationError:
                frames.skip("it is no JSON-RPC message")
            else:
                await hear(message, *unanswered.heard(message))


async def _write(
    child: Child, unsent: ObjectReceiveStream[SessionMessage], unanswered: Unanswered
) -> None:
    async for item in unsent:
        unanswered.sent(item.message)
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        # If the child is gone, the reader says why and fails the request.
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await child.stdin.send_all(line.encode() + b"\n")


@asynccontextmanager
async def http_wire(params: Params, context: CellContext) -> AsyncIterator[Wire]:
    async def inspect(response: httpx2.Response) -> None:
        exchange = EXCHANGE.get(Exchange())
        if response.headers.get("content-encoding", "identity") != "identity":
            exchange.trouble = Outage("the server compressed its answer without being asked")
            raise httpx2.DecodingError("unasked content encoding")
        if response.request.method != "POST":
            return
        in_session = "mcp-session-id" in response.request.headers
        exchange.refused_in_session = in_session and response.status_code == 400
        if outage := _status_trouble(response, context.now()):
            exchange.trouble = outage
        if isinstance(response.stream, httpx2.AsyncByteStream):
            response.stream = _Bounded(response.stream, exchange)

    headers = {"accept-encoding": "identity", "user-agent": "colony"}
    if params.auth and params.auth.bearer:
        headers["authorization"] = f"Bearer {params.auth.bearer}"
    async with (
        httpx2.AsyncClient(
            headers=headers,
            timeout=None,
            verify=await ssl_context(),
            event_hooks={"response": [inspect]},
        ) as client,
        streamable_http_client(
            params.endpoint,
            http_client=client,
            max_sse_event_size=MAX_REPLY_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield Wire(streams, params.secrets + context.secrets.in_errors)


def _status_trouble(response: httpx2.Response, now: float) -> Outage | None:
    status = response.status_code
    if status in (401, 403):
        return Outage(f"the server answered {status} (check auth.bearer)", permanent=True)
    if status == 429 or status >= 500:
        wait = retry_after(response.headers, now) or 0
        asked = f" and asks for a pause of {wait:.0f} s" if wait else ""
        return Outage(f"the server answered {status}{asked}", retry_after=wait)
    return None


class _Bounded(httpx2.AsyncByteStream):
    """The SDK would read a JSON answer of any size into memory."""

    def __init__(self, stream: httpx2.AsyncByteStream, exchange: Exchange) -> None:
        self._stream = stream
        self._exchange = exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                self._exchange.trouble = Outage(
                    f"the answer is larger than {MAX_REPLY_BYTES} bytes"
                )
                raise httpx2.ReadError("too large")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
