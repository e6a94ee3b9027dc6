"""The tasks that carry mail to one instance of a cell, as many at once as its type allows."""

from __future__ import annotations

from typing import Protocol

import trio

from colony.cell import Lifetime
from colony.model.message import Cause
from colony.runtime.core import faults
from colony.runtime.delivery.states import QueuedDelivery
from colony.runtime.supervision.handling import Handler
from colony.storage.journal import Journal

# A handler need not reach a checkpoint, and a full mailbox must not starve the other cells.
_MESSAGES_PER_TURN = 32


class Owner(Protocol):
    """What workers ask of their cell's supervisor."""

    @property
    def may_take_mail(self) -> bool: ...

    def describe(self, error: BaseException) -> str: ...

    def report_crash(self, error: BaseException, reason: str) -> None: ...


class Workers:
    def __init__(
        self, owner: Owner, handler: Handler, journal: Journal, nursery: trio.Nursery
    ) -> None:
        self.in_hand = 0
        self._owner = owner
        self._mailbox = handler.mailbox
        self._journal = journal
        self._handler = handler
        self._nursery = nursery
        self._stateless = handler.cell.lifetime is Lifetime.STATELESS
        self._count = 0
        self._waiting = trio.lowlevel.ParkingLot()
        self._quiet = trio.lowlevel.ParkingLot()
        self._handled = 0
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

    def notify(self) -> None:
        if not self._mailbox.has_mail or self._nursery.cancel_scope.cancel_called:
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
        owner, mailbox, journal = self._owner, self._mailbox, self._journal
        while True:
            if self.leaving or not mailbox.has_mail or not owner.may_take_mail:
                await self._waiting.park()
            elif (item := mailbox.take()) is None:
                await mailbox.refill()
                if not self.in_hand:
                    self._quiet.unpark_all()
            else:
                self.notify()
                await self._carry(item)
                if journal.crowded:
                    await journal.room()
                elif not self._handled % _MESSAGES_PER_TURN:
                    await trio.lowlevel.checkpoint()

    async def _carry(self, item: QueuedDelivery) -> None:
        self.in_hand += 1
        try:
            if not await self._handler.deliver(item) and not self._stateless:
                self.leaving = True
        except Exception as error:
            if faults.is_outage(error):
                item.may_have_crashed = False  # The tries that wait it out are not replays.
                self._mailbox.requeue(item)
                raise
            reason = type(error).__name__ if item.redacted else self._owner.describe(error)
            self._handler.fail(item, Cause.CELL_CRASHED, reason)
            if not self._stateless:
                raise
            self._owner.report_crash(error, reason)
        except BaseException:
            item.may_have_crashed = True
            self._mailbox.requeue(item)
            raise
        finally:
            self.in_hand -= 1
            self._handled += 1
            if not self.in_hand:
                self._last_busy = trio.current_time()
                self._quiet.unpark_all()
                if self.leaving:
                    self._nursery.cancel_scope.cancel()
