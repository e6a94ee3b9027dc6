"""What a call tells the colony. Emissions queue here, so they keep their order and outlive it."""

import math
from contextlib import suppress

import trio

from colony.cell import CellContext, Emission, Json, JsonObject, conversation, text_turn

_LAST_WORDS_SECONDS = 1


def _ids(session: str | None) -> JsonObject:
    return {} if session is None else {"session_id": session, "call_id": session}


def failure(code: str, detail: str, session: str | None, **hop: Json) -> Emission:
    keys = {"route": "error", "msg_type": "voice_error", "error_code": code}
    return Emission(keys | _ids(session) | hop, {"messages": [], "meta": {"detail": detail}}, ".")


def news(route: str, session: str, text: str | None = None, **hop: Json) -> Emission:
    turns = [] if text is None else [text_turn("user", text)]
    keys = {"route": route, "platform": "voice"}
    return Emission(keys | _ids(session) | hop, {"messages": turns}, ".")


class Lanes:
    def __init__(self, context: CellContext) -> None:
        self._context = context
        self._put, self._queue = trio.open_memory_channel[Emission](math.inf)
        self._life = trio.CancelScope(shield=True)

    def emit(self, emission: Emission) -> None:
        with suppress(trio.ClosedResourceError):
            self._put.send_nowait(emission)

    async def run(self) -> None:
        """Not cancelled with the cell: it ends with `close`."""
        with self._life:
            async for emission in self._queue:
                await self._send(emission)

    async def _send(self, emission: Emission) -> None:
        """Only a whole turn asks for an answer. A session is all that names its speaker."""
        if emission.hop["route"] == "turn":
            session = emission.hop["call_id"]
            ids = conversation(self._context.address, session, session)
            await self._context.emit(emission, context=ids | {"call_id": session})
        else:
            await self._context.emit(emission, plain_only=True)

    def close(self) -> None:
        self._put.close()
        self._life.deadline = trio.current_time() + _LAST_WORDS_SECONDS
