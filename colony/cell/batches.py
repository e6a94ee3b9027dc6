"""Calls to a `cell.db` that wait at the same time share one trip to its thread, and one commit.

The first caller of a batch runs it for all. If that fails or is cancelled, all of it is rolled
back, and each of the others runs its own work alone. So nobody gets another's error.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import apsw
import trio
from attrs import define, field

Work: TypeAlias = Callable[[apsw.Connection], Any]


@define(eq=False)
class _Batch:
    works: dict[object, Work] = field(factory=dict)  # by a ticket of each caller
    results: dict[object, Any] | None = None
    ended: trio.Event = field(factory=trio.Event)

    def run(self, connection: apsw.Connection) -> dict[object, Any]:
        return {ticket: work(connection) for ticket, work in self.works.items()}


class Batcher:
    def __init__(self, run: Callable[[Work], Awaitable[Any]]) -> None:
        self._run = run
        self._gathering: _Batch | None = None
        self._running = trio.Lock()

    async def submit(self, work: Work) -> Any:
        """A caller that is cancelled has written nothing. One that returns has committed."""
        ticket, leads = object(), self._gathering is None
        batch = self._gathering = self._gathering or _Batch()
        batch.works[ticket] = work
        await (self._lead(batch) if leads else self._follow(batch, ticket))
        return await self._run(work) if batch.results is None else batch.results[ticket]

    async def _lead(self, batch: _Batch) -> None:
        try:
            async with self._running:
                self._gathering = None
                batch.results = await self._run(batch.run)
        except Exception:
            if len(batch.works) == 1:
                raise
        finally:
            if self._gathering is batch:
                self._gathering = None
            batch.ended.set()

    async def _follow(self, batch: _Batch, ticket: object) -> None:
        try:
            await batch.ended.wait()
        except trio.Cancelled:
            if self._gathering is batch:
                del batch.works[ticket]
                raise
            with trio.CancelScope(shield=True):
                await batch.ended.wait()
            if batch.results is None:
                raise
