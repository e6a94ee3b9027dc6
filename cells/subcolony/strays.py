"""Output of the other colony that is not the first for an open request."""

from collections.abc import Awaitable, Callable
from functools import partial

import trio

from cells.subcolony import frames, ways_back
from colony.cell import CellContext, JsonObject

Then = Callable[[], Awaitable[object]]


class Strays:
    """Emits in a task of its own: `emit` blocks in a drain, when answers must still pass."""

    def __init__(self, context: CellContext, emit_to: str | None) -> None:
        self._context = context
        self._emit_to = emit_to
        self._in, self._out = trio.open_memory_channel[tuple[Then, Then]](64)
        self._awaited: dict[str, trio.Event] = {}
        self._warned = False

    async def put(
        self, frame: JsonObject, key: str | None = None, then: Then = trio.lowlevel.checkpoint
    ) -> None:
        """`then` runs once the frame is committed or dropped."""
        emit, way_back = partial(self._context.emit, key=key), await self._hear(frame)
        if isinstance(way_back, str):
            await self._in.send((partial(emit, frames.reply(frame), way_back=way_back), then))
        elif way_back:
            await then()
        elif self._emit_to:
            await self._in.send((partial(emit, frames.unsolicited(frame, self._emit_to)), then))
        else:
            if not self._warned:
                self._warned = True
                self._context.log.warning(
                    "unsolicited output is dropped: set emit_to to receive it"
                )
            await then()

    async def final_answer(self, turn_id: str) -> None:
        """Return once `ways_back` holds it."""
        try:
            while True:
                self._awaited[turn_id] = heard = trio.Event()
                if await self._context.db.read(partial(ways_back.has_final, turn_id=turn_id)):
                    return
                await heard.wait()
        finally:
            del self._awaited[turn_id]

    async def run(self) -> None:
        async for emit, then in self._out:
            await emit()
            await then()

    async def _hear(self, frame: JsonObject) -> str | bool:
        if (turn_id := frames.turn_of(frame)) is None:
            return False
        hear = partial(ways_back.hear, turn_id=turn_id, answer=frames.reply(frame))
        way_back = await self._context.db.write(hear)
        if turn_id in self._awaited:
            self._awaited[turn_id].set()
        return way_back
