"""The newest emissions, in memory, so that judging a mutation waits for no search of the log.

The log is read once, at the first question. A colony where nobody asks pays nothing.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from heapq import merge
from itertools import count, islice
from typing import NamedTuple

import apsw

from colony.mutation.replay import Logged
from colony.routing import Routed
from colony.runtime.core.feed import Feed
from colony.storage import mail
from colony.storage.journal import Journal

KEPT = 5000
KEPT_CHARACTERS = 16 * 1024 * 1024


class _Emission(NamedTuple):
    message_id: str
    sender: str | None  # None if from outside
    target: str
    headers: str


_Place = tuple[bool, str]  # whether from outside, and the target if so, else the sender


class Recent:
    def __init__(self, journal: Journal, traffic: Feed[Routed]) -> None:
        self._journal = journal
        self._traffic = traffic
        self._order: deque[_Place] = deque()
        self._kept: dict[_Place, deque[tuple[int, _Emission]]] = {}
        self._numbers = count()
        self._characters = 0
        self._loaded = False

    async def of(self, senders: Iterable[str], entries: Iterable[str], most: int) -> list[Logged]:
        """Newest first: what `senders` emitted, and what came from outside to `entries`."""
        if not self._loaded:
            await self._load()
        places = [(False, sender) for sender in senders] + [(True, entry) for entry in entries]
        queues = [reversed(self._kept[place]) for place in places if place in self._kept]
        newest = islice(merge(*queues, reverse=True), most)
        return [Logged.stored(*emission) for _, emission in newest]

    async def _load(self) -> None:
        traffic, meanwhile = self._traffic, list[Routed]()
        # Read in the journal's own order: the feed has then told of every row that is found.
        with traffic.watched(meanwhile.append):
            stored = await self._journal.write(_newest)
        for emission in reversed(stored):
            self._keep(emission)
        known = {emission.message_id for emission in stored}
        for routed in meanwhile:
            if routed.hops and routed.hops[0][0].id not in known:
                self._notice(routed)
        traffic.watch(self._notice)
        self._loaded = True

    def _notice(self, routed: Routed) -> None:
        if routed.emitted is not None and routed.hops:
            first, headers = routed.hops[0][0], mail.headers_json(routed.emitted)
            self._keep(_Emission(first.id, first.reply_to, first.target, headers))

    def _keep(self, emission: _Emission) -> None:
        place = (emission.sender is None, emission.sender or emission.target)
        self._order.append(place)
        self._kept.setdefault(place, deque()).append((next(self._numbers), emission))
        self._characters += len(emission.headers)
        while len(self._order) > KEPT or self._characters > KEPT_CHARACTERS:
            oldest = self._order.popleft()
            self._characters -= len(self._kept[oldest].popleft()[1].headers)
            if not self._kept[oldest]:
                del self._kept[oldest]


def _newest(connection: apsw.Connection) -> list[_Emission]:
    rows = mail.emissions(connection, KEPT)
    found, room = [], KEPT_CHARACTERS
    for emission in map(_Emission._make, rows):
        if (room := room - len(emission.headers)) < 0:
            break
        found.append(emission)
    rows.close()
    return found
