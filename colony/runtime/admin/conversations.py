"""Finding and reading conversations, and keeping the index for that current."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import apsw
import orjson
import trio
from attrs import field, frozen

from colony.model.json import JsonObject
from colony.runtime.core.services import Services
from colony.storage import reading, scores, turn_search, turns
from colony.storage.journal import JournalUnavailable
from colony.storage.turn_search import Search
from colony.storage.turns import Turn

T = TypeVar("T")

INDEX_SECONDS = 5
# The journal commits nothing else during a batch.
_BATCH = 200
_EXCERPT = 500


@frozen
class Conversations:
    _services: Services
    # Mailboxes read the journal too, and must find a reader free.
    _readers: trio.CapacityLimiter = field(factory=lambda: trio.CapacityLimiter(1), init=False)

    async def keep_index(self) -> None:
        journal, seen = self._services.journal, -1
        while True:
            await trio.sleep(INDEX_SECONDS)
            if seen != (submitted := journal.submitted):
                with suppress(JournalUnavailable):
                    await self._catch_up()
                    seen = submitted

    async def search(self, wanted: Search, limit: int, before: int | None = None) -> JsonObject:
        """It sees every turn that has been answered. Long texts are cut."""

        def read(connection: apsw.Connection) -> JsonObject:
            page = turn_search.search(connection, wanted, limit, before)
            return {
                "turns": _scored(connection, [*map(_excerpt, page.turns)]),
                "total": page.total,
                "total_capped": page.capped,
                "next": page.next,
            }

        await self._catch_up()
        return await self._read(read)

    async def read(self, wanted: Search, limit: int, before: int | None = None) -> JsonObject:
        """The last turns in full, oldest first. `next` leads to earlier ones."""

        def read(connection: apsw.Connection) -> JsonObject:
            page = turn_search.search(connection, wanted, limit, before)
            shown, room = _scored(connection, page.turns), reading.MAX_PAGE_BYTES
            for count, (turn, entry) in enumerate(zip(page.turns, shown, strict=True)):
                if room <= 0:
                    return {"turns": shown[:count][::-1], "next": page.turns[count - 1].id}
                calls = turns.calls(connection, self._services.blobs, turn)
                entry["calls"] = [call._asdict() for call in calls]
                room -= len(orjson.dumps(entry))
            return {"turns": shown[::-1], "next": page.next}

        await self._catch_up()
        return await self._read(read)

    async def _catch_up(self) -> None:
        journal = self._services.journal
        if await journal.read(turn_search.is_behind):
            while await journal.write(partial(turn_search.index_more, limit=_BATCH)):
                pass

    async def _read(self, work: Callable[[apsw.Connection], T]) -> T:
        def run(connection: apsw.Connection) -> T:
            with reading.bounded(connection):
                return work(connection)

        async with self._readers:
            return await self._services.journal.read(run)


def _scored(connection: apsw.Connection, page: list[Turn]) -> list[JsonObject]:
    found = scores.of_turns(connection, [turn.id for turn in page])
    return [turn._asdict() | {"scores": found.get(turn.id, {})} for turn in page]


def _excerpt(turn: Turn) -> Turn:
    def cut(text: str) -> str:
        return text if len(text) <= _EXCERPT else text[: _EXCERPT - 1] + "…"

    return turn._replace(text=cut(turn.text), answer=cut(turn.answer))
