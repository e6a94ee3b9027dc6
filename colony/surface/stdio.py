"""The bridge over stdin and stdout, in lines of text or of JSON frames.

Both are used from threads and stay blocking: they may be files, or a terminal shared with a shell.
"""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import structlog
import trio

from colony.cell.bodies import last_assistant_text, text_turn
from colony.model.json import JsonObject
from colony.model.message import Message
from colony.model.offers import Offers
from colony.process.json_lines import JsonLines, LineTooLong
from colony.runtime.colony import Colony
from colony.runtime.delivery.ingress import IngressRefused
from colony.surface import frames
from colony.surface.bridge import Bridge, follow_offers, open_bridge

log = structlog.get_logger("bridge")


class _Stdin(trio.abc.ReceiveStream):
    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while True:
            try:
                size = max_bytes or 65536
                return await trio.to_thread.run_sync(os.read, 0, size, abandon_on_cancel=True)
            except BlockingIOError:
                await trio.lowlevel.wait_readable(0)
            except OSError:
                return b""

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()


class _Text:
    def __init__(self, stop: Callable[[], None]) -> None:
        self._stop = stop
        self._writing = trio.StrictFIFOLock()

    async def greet(self) -> None:
        return

    def parse(self, line: bytes) -> frames.Request:
        try:
            text = line.decode("utf-8-sig").removesuffix("\r")
        except UnicodeDecodeError as error:
            raise frames.InvalidFrame(f"byte {error.start + 1} of a line is not UTF-8") from None
        return frames.Request({"messages": [text_turn("user", text)]}, {}, {})

    async def output(self, message: Message, body: JsonObject) -> None:
        if (text := last_assistant_text(body)) is None:
            log.warning(
                "output_dropped", trace_id=message.trace_id, cause="it has no assistant text"
            )
        else:
            await self._write(text.encode())

    async def failure(
        self, code: str, detail: str, trace_id: str | None, context: JsonObject
    ) -> None:
        log.warning("no_answer", error_code=code, detail=detail, trace_id=trace_id)

    async def _write(self, line: bytes) -> None:
        rest = line + b"\n"
        async with self._writing:
            while rest:
                try:
                    sent = await trio.to_thread.run_sync(os.write, 1, rest, abandon_on_cancel=True)
                    rest = rest[sent:]
                except BlockingIOError:
                    await trio.lowlevel.wait_writable(1)
                except OSError as error:
                    # Nobody is left to read it, now or after a restart.
                    log.warning("output_dropped", cause=f"stdout: {error.strerror}")
                    self._stop()
                    return


class _Json(_Text):
    async def greet(self) -> None:
        await self._write(frames.ready())

    def parse(self, line: bytes) -> frames.Request:
        return frames.parse(line, may_ask=True)

    async def output(self, message: Message, body: JsonObject) -> None:
        await self._write(frames.output(message, message.context, body))

    async def offers(self, offered: Offers) -> None:
        await self._write(frames.offers(offered))

    async def failure(
        self, code: str, detail: str, trace_id: str | None, context: JsonObject
    ) -> None:
        await self._write(frames.error(code, detail, trace_id, context.get("turn_id")))


@asynccontextmanager
async def serve_stdio(
    colony: Colony, stop: Callable[[], None], *, as_json: bool
) -> AsyncIterator[None]:
    """Calls `stop` at the end of stdin or when stdout closes. Drain the colony inside the block."""
    peer = _Json(stop) if as_json else _Text(stop)
    await peer.greet()
    async with open_bridge(colony, peer) as bridge, trio.open_nursery() as reading:
        asked = trio.Event()
        reading.start_soon(_read, bridge, peer, stop, asked)
        if isinstance(peer, _Json):
            reading.start_soon(_tell_offers, colony, peer, asked)
        yield
        reading.cancel_scope.cancel()


async def _tell_offers(colony: Colony, peer: _Json, asked: trio.Event) -> None:
    await asked.wait()
    await follow_offers(colony, peer.offers)


async def _read(bridge: Bridge, peer: _Text, stop: Callable[[], None], asked: trio.Event) -> None:
    lines = JsonLines(_Stdin())
    while True:
        try:
            if (line := await lines.line()) is None:
                break
            if line.removeprefix(b"\xef\xbb\xbf").strip():
                await _submit(bridge, peer, peer.parse(line))
        except frames.OffersWanted:
            asked.set()
        except LineTooLong as error:
            await peer.failure("invalid_frame", str(error), None, {})
        except frames.InvalidFrame as error:
            await peer.failure(
                "invalid_frame", str(error), error.trace_id, {"turn_id": error.turn_id}
            )
    stop()


async def _submit(bridge: Bridge, peer: _Text, request: frames.Request) -> None:
    try:
        await bridge.submit(request)
    except IngressRefused as error:
        await peer.failure(error.code, str(error), request.trace_id, request.context)
