"""The caps on model calls. A call is counted on disk before it is made, so no crash forgets one."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import apsw
import structlog
import trio
from trio.to_thread import run_sync

from colony.cel import CelError, compile_expression
from colony.cell import Budget
from colony.model.json import dumps_sorted
from colony.model.message import Message
from colony.model.settings import PerBudget
from colony.runtime.core.feed import Event, Feed
from colony.runtime.core.services import Services
from colony.runtime.gate.ledger_sync import LedgerSync
from colony.storage import spending
from colony.storage.journal import JournalEntry

if TYPE_CHECKING:
    from colony.kernel.durable import DurableKernel

log = structlog.get_logger("gate")


class NoCap:
    async def reserve(self, message: Message | None = None) -> str | None:
        return None

    async def charge(self, cost: float, message: Message | None = None) -> None:
        return


class Cap:
    def __init__(self, ledger_sync: LedgerSync, events: Feed[Event]) -> None:
        self._ledger_sync = ledger_sync
        self._events = events
        self._announced_for: float | None = None  # the start of a period

    async def reserve(self, message: Message | None = None) -> str | None:
        refusal, period = await run_sync(_count_call, (await self._ledger_sync.store()).kernel)
        if refusal and period != self._announced_for:
            self._announced_for = period
            log.warning("budget_exceeded", cause=refusal)
            self._events.publish(Event("gate", {"step": "budget_exceeded", "reason": refusal}))
        return refusal

    async def charge(self, cost: float, message: Message | None = None) -> None:
        """The money is spent, so a cancelled caller is charged too."""
        if 0 < cost < math.inf:
            with trio.CancelScope(shield=True):
                await run_sync((await self._ledger_sync.store()).kernel.charge, 0, cost)


class PerCap:
    """`budget.per`, in front of the colony's cap, of which a call that it refuses uses nothing.

    The counts are in `colony.db` alone. Its one writer checks and counts in one step, so calls
    that race cannot share the last place, and memory holds nothing for anyone.
    """

    def __init__(self, services: Services, per: PerBudget, period_seconds: float, cap: Cap) -> None:
        self._journal = services.journal
        self._now = services.clock.now
        self._per = per
        self._period_seconds = period_seconds
        self._cap = cap
        self._by = compile_expression(per.by)
        self._warned = False

    async def reserve(self, message: Message | None = None) -> str | None:
        if (key := self._key(message)) is None:
            return await self._cap.reserve()
        count = partial(spending.count_call, key=key, cap=self._per, **self._period())
        if refusal := await self._journal.write(count, refusable=False):
            return refusal
        if refusal := await self._cap.reserve():
            self._submit(partial(spending.uncount_call, key=key))
        return refusal

    async def charge(self, cost: float, message: Message | None = None) -> None:
        if 0 < cost < math.inf and (key := self._key(message)) is not None:
            self._submit(partial(spending.charge, key=key, more=cost, **self._period()))
        await self._cap.charge(cost)

    def _period(self) -> dict[str, Any]:
        return {"now": self._now(), "period_seconds": self._period_seconds}

    def _submit(self, step: Callable[[apsw.Connection], None]) -> None:
        """Nobody need wait: it commits before the answer does, and before any later count."""
        entry = JournalEntry(lambda _: None)
        entry.steps.append(step)
        self._journal.submit(entry)

    def _key(self, message: Message | None) -> bytes | None:
        if message is None:
            return None
        try:
            if (value := self._by.value(message.context, message.hop)) is None:
                return None
            text = value if isinstance(value, str) else dumps_sorted(value)
        except (CelError, TypeError):
            text = ""  # They share one cap, so leaving a key out is no way around it.
            if not self._warned:
                self._warned = True
                log.warning("budget_per_has_no_value", by=self._per.by, cell=str(message.target))
        return blake2b(text.encode(), digest_size=16).digest()


def budget_of(services: Services, ledger_sync: LedgerSync) -> Budget:
    if (settings := services.settings.budget) is None:
        return NoCap()
    cap = Cap(ledger_sync, services.events)
    return PerCap(services, settings.per, settings.period_seconds, cap) if settings.per else cap


def _count_call(kernel: DurableKernel) -> tuple[str | None, float]:
    """Why the call may not be made, if so, and when the period began."""
    with kernel.db.transaction():
        if (refusal := kernel.cap_reached()) is None:
            kernel.charge(1)
        return refusal, kernel.state.resources.usage()["period_start"]
