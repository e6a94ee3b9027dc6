"""Calls to a `voice` cell, each on a topic `voice:<session>` of a page's socket."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from cells.web.frames import Frame, Refused
from cells.web.outbox import Outbox
from colony.cell import CellContext, Json, JsonObject
from colony.toolkit.asgi import HungUp
from colony.toolkit.voice_calls import CallRefused, Calls, Line

PREFIX = "voice:"
MAX_CALLS = 4

_BACKLOG = 64
_OPTIONS = ("mode", "sample_rate", "encoding")


def calls_at(context: CellContext, name: Json) -> Calls | None:
    mount = context.mounted(name) if isinstance(name, str) else None
    return mount.service if mount and isinstance(mount.service, Calls) else None


class _Line:
    def __init__(self, join: Frame, outbox: Outbox) -> None:
        self._join, self._outbox = join, outbox
        self._speak, self._listen = trio.open_memory_channel[Json | bytes](_BACKLOG)
        self.open = True
        self.life = trio.CancelScope()

    async def receive(self) -> Json | bytes:
        try:
            return await self._listen.receive()
        except trio.ClosedResourceError:
            raise HungUp from None

    async def send(self, frame: JsonObject | bytes) -> None:
        await self._outbox.room()
        if not self.open:
            raise HungUp
        if isinstance(frame, bytes):
            self._outbox.add(self._join.push_bytes("audio", frame))
        else:
            self._outbox.add(self._join.push("frame", frame))

    async def close(self, code: int = 1000, reason: str = "") -> None:
        if self.open:
            self._outbox.add(self._join.push("close", {"code": code, "reason": reason}))
            self._outbox.add(self._join.closed())
            self.open = False
            self._listen.close()

    async def hear(self, frame: Json | bytes) -> None:
        with suppress(trio.BrokenResourceError):
            await self._speak.send(frame)

    def abandon(self) -> None:
        self.open = False
        self._listen.close()
        self.life.cancel()


class Switchboard:
    """The calls of one socket."""

    def __init__(self, context: CellContext, outbox: Outbox, nursery: trio.Nursery) -> None:
        self._context, self._outbox, self._nursery = context, outbox, nursery
        self._lines: dict[str, _Line] = {}

    async def take(self, frame: Frame) -> None:
        """Raises `Refused`."""
        line = self._lines.get(frame.topic)
        if isinstance(frame.payload, bytes):
            if line and frame.event == "audio":
                await line.hear(frame.payload)
            return
        if frame.event == "phx_join":
            self._dial(frame)
        elif frame.event == "phx_leave":
            self._hang_up(frame.topic)
        elif frame.event == "frame" and not (line and line.open):
            raise Refused("this call has not been joined, or is over")
        self._outbox.add(frame.ok())
        if frame.event == "frame" and line:
            await line.hear(frame.payload)

    def _dial(self, join: Frame) -> None:
        others = sum(line.open for topic, line in self._lines.items() if topic != join.topic)
        if others >= MAX_CALLS:
            raise Refused(f"a socket carries at most {MAX_CALLS} calls")
        name = join.members.get("mount") or "voice"
        if (calls := calls_at(self._context, name)) is None:
            raise Refused("no voice cell has this mount")
        options = {key: join.members[key] for key in _OPTIONS if join.members.get(key) is not None}
        try:
            call = calls.dial(join.topic.removeprefix(PREFIX), options)
        except CallRefused as refusal:
            raise Refused(str(refusal)) from None
        self._hang_up(join.topic)
        line = self._lines[join.topic] = _Line(join, self._outbox)
        self._nursery.start_soon(self._carry, call, line, join.topic)

    def _hang_up(self, topic: str) -> None:
        if line := self._lines.pop(topic, None):
            line.abandon()

    async def _carry(
        self, call: Callable[[Line], Awaitable[None]], line: _Line, topic: str
    ) -> None:
        with line.life:
            try:
                await call(line)
            except* HungUp:
                pass
            except* Exception as group:
                self._context.log.error("a call failed", cause=type(group.exceptions[0]).__name__)
                await line.close(1011, "the call failed")
        await line.close()
        if self._lines.get(topic) is line:
            del self._lines[topic]
