"""The frames on their way to one client, in order. A client that falls behind is given up."""

import math
from collections.abc import Callable

import trio

from colony.cell import JsonObject
from colony.toolkit.voice_calls import Line

CAPACITY = 64
_CATCH_UP_SECONDS = 0.05

Frame = JsonObject | bytes


class Outbox:
    def __init__(self, line: Line, patience: float, too_slow: Callable[[str], None]) -> None:
        self._line, self._patience, self._too_slow = line, patience, too_slow
        self._put, self._queue = trio.open_memory_channel[tuple[Frame, trio.Event]](CAPACITY)
        self._last = trio.Event()
        self._last.set()
        self._blocked = trio.CancelScope()

    def post(self, frame: Frame) -> None:
        self._last = trio.Event()
        try:
            self._put.send_nowait((frame, self._last))
        except trio.WouldBlock:
            self._too_slow(f"{CAPACITY} frames are waiting for the client")

    async def deliver(self, frame: Frame) -> None:
        """Post, and wait until the client has taken the frame. Cancelling does not recall it."""
        self.post(frame)
        await self.drained()

    async def drained(self) -> None:
        await self._last.wait()

    async def catch_up(self) -> None:
        """Slow a burst down a little, so that only a client that has stopped reading overflows."""
        if self._put.statistics().current_buffer_used > CAPACITY // 2:
            with trio.move_on_after(_CATCH_UP_SECONDS):
                await self.drained()

    async def write(self) -> None:
        """Raises `HungUp`."""
        async for frame, taken in self._queue:
            self._blocked.deadline = trio.current_time() + self._patience
            await self._line.send(frame)
            self._blocked.deadline = math.inf
            taken.set()

    async def watch(self) -> None:
        """A task of its own, because the server cannot cancel a write that has begun."""
        with self._blocked:
            await trio.sleep_forever()
        self._too_slow(f"the client took no frame for {self._patience * 1000:.0f} ms")
