"""The tasks that carry mail to one instance of a cell, as many at once as its type allows."""

from __future__ import annotations

import time
from typing import Protocol

import trio

from colony.cell import Lifetime
from colony.model.message import Cause
from colony.runtime.core import faults
from colony.runtime.delivery.mailbox import Mailbox
from colony.runtime.delivery.states import QueuedDelivery
from colony.runtime.supervision.handling import Handler
from colony.storage.journal import Journal, JournalUnavailable

# A handler need not reach a checkpoint, and a full mailbox must not starve the other cells.
_SECONDS_PER_TURN = 0.002


class Owner(Protocol):
    """What workers ask of their cell's supervisor."""

    @property
    def may_take_mail(self) -> bool: ...

    def describe(self, error: BaseException) -> str: ...

    def report_crash(self, error: BaseException, reason: str) -> None: ...


class Workers:
    def __init__(
        self,
        owner: Owner,
        handler: Handler,
        mailbox: Mailbox,
        journal: Journal,
        nursery: trio.Nursery,
    ) -> None:
        self.in_hand = 0
        self.context = handler.context
        self._owner = owner
        self._mailbox = mailbox
        self._journal = journal
        self._handler = handler
        self._nursery = nursery
        self.cell = cell = handler.cell
        # Its messages do not depend on each other, so one that fails need not end the instance.
        self.independent = cell.lifetime is Lifetime.STATELESS or cell.concurrency > 1
        self.fault: Exception | None = None  # which the instance is ending for
        self._count = 0
        self._waiting = trio.lowlevel.ParkingLot()
        self._quiet = trio.lowlevel.ParkingLot()
        self._last_busy = trio.current_time()
        self.leaving = False  # end this instance as soon as nothing is in hand

    @property
    def parked(self) -> int:
        return len(self._handler.context.parked)

    @property
    def may_sleep(self) -> bool:
        return not self.parked and self._handler.cell.may_sleep

    @property
    def idle(self) -> bool:
        return not self.in_hand and not (self._mailbox.has_mail and self._owner.may_take_mail)

    @property
    def _may_start(self) -> bool:
        """Messages that an earlier instance is finishing count towards the limit."""
        mailbox = self._mailbox
        if self.leaving or not mailbox.has_mail:
            return False
        return mailbox.running < self.cell.concurrency and self._owner.may_take_mail

    def notify(self) -> None:
        if not self._may_start:
            return
        if self._waiting:
            self._waiting.unpark()
        elif self._count < self._handler.cell.concurrency:
            self._count += 1
            self._nursery.start_soon(self._work)

    def leave(self) -> None:
        """Take no more mail, and end the instance once the messages in hand are done."""
        self.leaving = True
        if not self.in_hand:
            self._nursery.cancel_scope.cancel()

    async def quiet(self) -> None:
        while self.in_hand:
            await self._quiet.park()

    async def sleep_when_idle(self, seconds: float) -> None:
        """Runs in the instance's nursery, and ends by cancelling it."""
        try:
            while True:
                if seconds:
                    await trio.sleep_until(self._last_busy + seconds)
                else:
                    await self._quiet.park()
                if not (self.idle and self.may_sleep):
                    self._last_busy = trio.current_time()
                elif trio.current_time() >= self._last_busy + seconds:
                    return
        finally:
            self.leaving = True
            self._nursery.cancel_scope.cancel()

    async def _work(self) -> None:
        mailbox, journal = self._mailbox, self._journal
        turn_ends = time.perf_counter() + _SECONDS_PER_TURN
        while True:
            if not self._may_start:
                await self._waiting.park()
                turn_ends = time.perf_counter() + _SECONDS_PER_TURN
            elif item := mailbox.take():
                self.notify()
                await self._carry(item)
                if journal.crowded:
                    await journal.room()
                elif time.perf_counter() > turn_ends:
                    await trio.lowlevel.checkpoint()
                    turn_ends = time.perf_counter() + _SECONDS_PER_TURN
            elif mailbox.needs_refill:
                try:
                    await mailbox.refill()
                except JournalUnavailable as error:
                    self.fault = error
                    self.leave()
                if not self.in_hand:
                    self._quiet.unpark_all()

    async def _carry(self, item: QueuedDelivery) -> None:
        self.in_hand += 1
        try:
            if not await self._handler.deliver(item) and not self.independent:
                self.leaving = True
        except Exception as error:
            if faults.is_outage(error):
                item.may_have_crashed = False  # The tries that wait it out are not replays.
                self._handler.mailbox_of(item).requeue(item)
                self.fault, self.leaving = error, True
                return
            reason = type(error).__name__ if item.redacted else self._owner.describe(error)
            self._handler.fail(item, Cause.CELL_CRASHED, reason)
            if self.independent:
                self._owner.report_crash(error, reason)
            else:
                self.fault, self.leaving = error, True
        except BaseException:
            item.may_have_crashed = True
            self._handler.mailbox_of(item).requeue(item)
            raise
        finally:
            self.in_hand -= 1
            if self.leaving:
                self._handler.mailbox_of(item).on_mail()
            if not self.in_hand:
                self._last_busy = trio.current_time()
                self._quiet.unpark_all()
                if self.leaving:
                    self._nursery.cancel_scope.cancel()
