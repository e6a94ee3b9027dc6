"""Ending all that some conversations have under way.

Their messages may be anywhere, and ending one can start another, so this sweeps until none is left.

| a message that | is |
|---|---|
| waits for a time or a person, is queued, or is parked | ended, and its caller told |
| arrives meanwhile | ended before it starts |
| is in hand, and awaits calls | given `cancelled` for each, and ends by itself |
| is in hand, and safe to repeat | interrupted |
| is in hand, and may have an effect | left to finish |
| is an answer | delivered, so that nobody waits for ever, unless its cell is paused |
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import apsw
import trio
from attrs import frozen

from colony.cell import Erasure
from colony.model.ids import new_id
from colony.model.message import Cause
from colony.routing import error_reply
from colony.runtime.delivery.calls import is_cancellable
from colony.runtime.delivery.deferrals import Deferrals
from colony.runtime.delivery.dispatcher import CANCELLED, Dispatcher
from colony.runtime.delivery.states import QueuedDelivery
from colony.runtime.delivery.transaction import Transaction
from colony.runtime.supervision.supervisors import Supervisors
from colony.storage import deferred, erasing, mail
from colony.storage.deferred import Deferred
from colony.storage.erasing import Subject
from colony.storage.mail import StoredDelivery

PATIENCE_SECONDS = 5.0
_PAUSE_SECONDS = 0.05


@frozen
class Outcome:
    cancelled: int
    busy: list[str]  # the cells that still have a message of these conversations


@frozen
class Canceller:
    _dispatcher: Dispatcher
    _deferrals: Deferrals
    _supervisors: Supervisors

    @contextmanager
    def closed(self, erasure: Erasure) -> Iterator[None]:
        """Inside the block, no request of these conversations starts."""
        self._dispatcher.calls.cancelling.append(erasure)
        try:
            yield
        finally:
            self._dispatcher.calls.cancelling.remove(erasure)

    async def cancel(self, erasure: Erasure) -> Outcome:
        """Call it inside `closed`."""
        deadline, ended = trio.current_time() + PATIENCE_SECONDS, set[str]()
        subject = Subject(erasure.channels, erasure.user_id)

        def left(connection: apsw.Connection) -> tuple[set[str], list[str]]:
            owners = {owner for _, owner in erasing.unfinished(connection, subject)}
            return owners, erasing.deferred_ids(connection, subject)

        while True:
            await self._end_deferred(subject, ended)
            await self._end_deliveries(subject, ended)
            await trio.sleep(_PAUSE_SECONDS)
            owners, waiting = await self._deferrals.read(left)
            if not waiting and (not owners or trio.current_time() > deadline):
                cells = self._supervisors.by_id
                busy = sorted(cells[o].node.address if o in cells else o for o in owners)
                return Outcome(len(ended), busy)

    async def _end_deferred(self, subject: Subject, ended: set[str]) -> None:
        def look(connection: apsw.Connection) -> list[Deferred]:
            ids = erasing.deferred_ids(connection, subject)
            return [row for id_ in ids if (row := deferred.find(connection, id_))]

        async with self._deferrals.lock:
            if rows := await self._deferrals.read(look):
                transaction = self._dispatcher.begin()
                for row in rows:
                    self._deferrals.fail(transaction, row, CANCELLED)
                    ended.add(row.message.id)
                await transaction.commit()

    async def _end_deliveries(self, subject: Subject, ended: set[str]) -> None:
        def look(connection: apsw.Connection) -> tuple[dict[int, str], list[StoredDelivery]]:
            owners = dict(erasing.unfinished(connection, subject))
            return owners, mail.deliveries_at(connection, [*owners])

        dispatcher, cells = self._dispatcher, self._supervisors.by_id
        # No cell takes mail meanwhile, so what is not in hand now is still queued after the read.
        with self._supervisors.held([*cells]):
            in_hand = {seq for mailbox in dispatcher.mailboxes.values() for seq in mailbox.taken}
            owners, rows = await self._deferrals.read(look)
            transaction = dispatcher.begin()
            for row in rows:
                cell = cells.get(owners[row.seq])
                if cell is None or not (is_cancellable(row.message) or cell.paused):
                    continue
                if row.seq in cell.mailbox.taken:
                    cell.unpark(row.seq)  # The next sweep finds it queued.
                    if self._interrupt(transaction, cell.mailbox.taken.get(row.seq)):
                        ended.add(row.message.id)
                elif row.seq not in in_hand:
                    dispatcher.cancel(transaction, cell.mailbox.withdraw(row))
                    cell.mailbox.reload(0)
                    if row.message.answers is None:
                        ended.add(row.message.id)
            transaction.submit()

    def _interrupt(self, transaction: Transaction, item: QueuedDelivery | None) -> bool:
        if item is None or item.state != "running":
            return False
        calls, message = self._dispatcher.calls, item.message
        waiters = calls.awaited_by(message.id)
        for waiter in waiters:
            detail = CANCELLED.detail + ("; the call may have run" if waiter.started else "")
            error = error_reply(message, Cause.CANCELLED, detail, new_id())
            error = error._replace(calls=(*message.calls, waiter.call))
            self._dispatcher.give_back(transaction, error)
            calls.close(transaction, waiter.call, cancelled=True)
        if item.interruptible:
            item.cancelled = True
            item.interruptible.cancel()
        return bool(waiters or item.interruptible)
