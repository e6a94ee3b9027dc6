"""Output of the other colony that answers no open request."""

from collections.abc import Awaitable, Callable

import trio

from cells.subcolony import frames
from colony.cell import CellContext, Emission, JsonObject

Then = Callable[[], Awaitable[None]]


class Strays:
    """Emits in a task of its own: `emit` blocks in a drain, when answers must still pass."""

    def __init__(self, context: CellContext, emit_to: str | None) -> None:
        self._context = context
        self._emit_to = emit_to
        self._in, self._out = trio.open_memory_channel[tuple[Emission, str | None, Then]](64)
        self._warned = False

    async def put(
        self, frame: JsonObject, key: str | None = None, then: Then = trio.lowlevel.checkpoint
    ) -> None:
        """`then` runs once the frame is committed or dropped."""
        if self._emit_to:
            await self._in.send((frames.unsolicited(frame, self._emit_to), key, then))
            return
        if not self._warned:
            self._warned = True
            self._context.log.warning("unsolicited output is dropped: set emit_to to receive it")
        await then()

    async def run(self) -> None:
        async for emission, key, then in self._out:
            await self._context.emit(emission, key=key)
            await then()
