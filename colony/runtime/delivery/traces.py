"""Which traces still have a message that is queued, running, or waiting for a delay or a retry."""

from contextlib import suppress
from functools import partial

import trio

from colony.storage import deferred
from colony.storage.journal import Journal, JournalUnavailable


class Traces:
    def __init__(self, journal: Journal) -> None:
        # Messages that wait for a time are on disk alone, so only their number is known here.
        self.scheduled = 0
        self._journal = journal
        self._open: dict[str, int] = {}
        self._awaited: dict[str, trio.Event] = {}

    def opened(self, trace_id: str, count: int = 1) -> None:
        self._open[trace_id] = self._open.get(trace_id, 0) + count

    def closed(self, trace_id: str) -> None:
        if (left := self._open.pop(trace_id) - 1) > 0:
            self._open[trace_id] = left
        elif (event := self._awaited.pop(trace_id, None)) is not None:
            event.set()

    def is_open(self, trace_id: str) -> bool:
        """Whether one of its messages is queued or running."""
        return trace_id in self._open

    def all_open(self) -> list[str]:
        return list(self._open)

    async def settled(self, trace_id: str) -> None:
        """Return once all of the trace is finished and committed."""
        while trace_id in self._open or self.scheduled:
            closed = self._awaited.setdefault(trace_id, trio.Event())
            if trace_id not in self._open:
                scheduled = False
                with suppress(JournalUnavailable):  # As a write, it sees all that is decided.
                    look = partial(deferred.is_scheduled, trace_id=trace_id)
                    scheduled = await self._journal.write(look)
                if not (scheduled or closed.is_set() or trace_id in self._open):
                    self._awaited.pop(trace_id).set()
                    return
            await closed.wait()
