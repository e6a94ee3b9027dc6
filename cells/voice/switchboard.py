"""The calls of one cell, by session. It is the `Calls` service of the mount."""

from collections.abc import Awaitable, Callable, Iterator
from functools import lru_cache, partial
from itertools import count

from cells.voice.call import Call, Surroundings
from cells.voice.wire import Close, Terms, check_session
from colony.cell import JsonObject
from colony.toolkit.voice_calls import Line

_SESSIONS_REMEMBERED = 4096


class Switchboard:
    def __init__(self, cell: Surroundings) -> None:
        self._cell = cell
        self._calls: dict[str, Call] = {}
        self._open = True
        # A client that reconnects goes on counting, so that no `turn_id` comes twice.
        self._numbers: Callable[[str], Iterator[int]]
        self._numbers = lru_cache(_SESSIONS_REMEMBERED)(lambda session: count(1))

    def dial(self, session: str, options: JsonObject) -> Callable[[Line], Awaitable[None]]:
        check_session(session)
        return partial(self._answer, session, Terms.agree(self._cell.params(), options))

    def find(self, session: str) -> Call | None:
        call = self._calls.get(session)
        return None if call is None or call.over else call

    def info(self) -> JsonObject:
        params, frame_ms = self._cell.params(), self._cell.at_start.audio_out_frame_ms
        return Terms.agree(params, {}).declare(params, frame_ms) | {
            "audio_in_rates": params.listener.rates,
            "audio_out_rates": params.speaker and params.speaker.rates,
        }

    def close(self) -> None:
        self._open = False
        for call in self._calls.values():
            call.end(Close.CELL_STOPS, "the cell stops")

    async def _answer(self, session: str, terms: Terms, line: Line) -> None:
        if older := self._calls.get(session):
            older.end(Close.REPLACED, "a newer connection took the session")
        call = self._calls[session] = Call(self._cell, line, session, terms, self._numbers(session))
        if not self._open:
            self.close()
        try:
            await call.run()
        finally:
            if self._calls.get(session) is call:
                del self._calls[session]
