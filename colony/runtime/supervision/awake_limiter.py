"""Keeping the number of awake cells within what the limit on descriptors allows.

A cell with mail is first *admitted*, which gives it a task, and then waits to be awake. A task
costs far more memory than a sleeping cell, so no more are admitted at once than may be awake.
"""

from __future__ import annotations

import resource
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

import trio

from colony.process.heap import trim_heap
from colony.runtime.supervision.workers import Workers

# An open cell.db takes three descriptors; child processes and connections need theirs too.
_DESCRIPTORS_PER_CELL = 8
_PATIENCE = 1.0
_CELLS_WORTH_A_TRIM = 16


class Sleeper(Protocol):
    """A cell that sleeps when it has nothing to do."""

    @property
    def workers(self) -> Workers | None: ...

    def notify(self) -> None: ...


class AwakeLimiter:
    def __init__(self) -> None:
        self._count = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _DESCRIPTORS_PER_CELL
        self._awake: dict[object, Sleeper] = {}  # awake, and able to sleep; oldest first
        self._admitted: set[Sleeper] = set()
        self._queued: OrderedDict[Sleeper, None] = OrderedDict()
        self._line = trio.StrictFIFOLock()
        self._freed = trio.lowlevel.ParkingLot()
        self._peak = 0  # since the last trim

    def admit(self, cell: Sleeper) -> bool:
        """Whether it may have a task now. If not, it is notified when its turn has come."""
        if len(self._admitted) >= self._count:
            self._queued[cell] = None
            return False
        self._admitted.add(cell)
        return True

    def admit_next(self, cell: Sleeper) -> None:
        """`cell` is awake, or no longer needs to be."""
        self._admitted.discard(cell)
        while self._queued and len(self._admitted) < self._count:
            self._queued.popitem(last=False)[0].notify()

    @asynccontextmanager
    async def awake(self, cell: Sleeper) -> AsyncIterator[None]:
        if len(self._awake) >= self._count or self._line.locked():
            # Only the first in line makes room, or thousands would turn each other out.
            async with self._line:
                while len(self._awake) >= self._count and self._evict_one():
                    with trio.move_on_after(_PATIENCE):
                        await self._freed.park()
        self._awake[instance := object()] = cell
        self.admit_next(cell)
        self._peak = max(self._peak, len(self._awake))
        try:
            yield
        finally:
            del self._awake[instance]
            self._freed.unpark()
            self._trim()

    def _evict_one(self) -> bool:
        """Ask an idle cell to sleep, or else a busy one. False if none ever will."""
        serving = [cell.workers for cell in self._awake.values() if cell.workers]
        willing = [workers for workers in serving if workers.may_sleep and not workers.leaving]
        if willing:
            next((workers for workers in willing if workers.idle), willing[0]).leave()
        return len(serving) < len(self._awake) or any(workers.may_sleep for workers in serving)

    def _trim(self) -> None:
        """glibc keeps what closed databases have freed, about 400 KB each, unless it is asked."""
        if self._peak >= max(_CELLS_WORTH_A_TRIM, 4 * len(self._awake)):
            self._peak = len(self._awake)
            trim_heap()
