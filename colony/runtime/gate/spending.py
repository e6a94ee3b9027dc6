"""The cap on model calls. A call is counted on disk before it is made, so no crash forgets one."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import structlog
import trio
from trio.to_thread import run_sync

from colony.runtime.core.feed import Event, Feed
from colony.runtime.gate.ledger_sync import LedgerSync

if TYPE_CHECKING:
    from colony.kernel.durable import DurableKernel

log = structlog.get_logger("gate")


class NoCap:
    async def reserve(self) -> str | None:
        return None

    async def charge(self, cost: float) -> None:
        return


class Cap:
    def __init__(self, ledger_sync: LedgerSync, events: Feed[Event]) -> None:
        self._ledger_sync = ledger_sync
        self._events = events
        self._announced_for: float | None = None  # the start of a period

    async def reserve(self) -> str | None:
        refusal, period = await run_sync(_count_call, (await self._ledger_sync.store()).kernel)
        if refusal and period != self._announced_for:
            self._announced_for = period
            log.warning("budget_exceeded", cause=refusal)
            self._events.publish(Event("gate", {"step": "budget_exceeded", "reason": refusal}))
        return refusal

    async def charge(self, cost: float) -> None:
        """The money is spent, so a cancelled caller is charged too."""
        if 0 < cost < math.inf:
            with trio.CancelScope(shield=True):
                await run_sync((await self._ledger_sync.store()).kernel.charge, 0, cost)


def _count_call(kernel: DurableKernel) -> tuple[str | None, float]:
    """Why the call may not be made, if so, and when the period began."""
    with kernel.db.transaction():
        if (refusal := kernel.cap_reached()) is None:
            kernel.charge(1)
        return refusal, kernel.state.resources.usage()["period_start"]
