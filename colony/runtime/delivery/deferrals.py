"""Bringing back the messages that wait on disk: each when it is due, or when a person decides.

Only the time of the next one is in memory, so any number of them can wait at no cost.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import apsw
import trio

from colony.model.ids import new_id
from colony.model.message import Cause, DeadLetter
from colony.routing import Routed, error_reply
from colony.runtime.core.services import Services
from colony.runtime.delivery.dispatcher import Dispatcher, Failure
from colony.runtime.delivery.transaction import Transaction
from colony.storage import deferred
from colony.storage.deferred import Deferred
from colony.storage.journal import JournalUnavailable
from colony.storage.mail import FRESH

T = TypeVar("T")

_BATCH = 256


class Deferrals:
    def __init__(self, services: Services, dispatcher: Dispatcher) -> None:
        # Hold it from reading a row to submitting its end, so that no row ends twice.
        self.lock = trio.Lock()
        self._services = services
        self._dispatcher = dispatcher
        self._next = -math.inf
        self._sleep = trio.CancelScope()
        dispatcher.deferrals.watch(self._notice)

    @property
    def overdue(self) -> bool:
        return self._next <= self._services.clock.now() and not self._services.tasks.draining

    async def run(self) -> None:
        while not self._services.tasks.draining:
            try:
                await self._release_due()
            except JournalUnavailable:
                await trio.sleep(1)
            with trio.CancelScope() as self._sleep:
                if self._next == math.inf:
                    await trio.sleep_forever()
                await self._services.clock.sleep_until(self._next)

    async def read(self, work: Callable[[apsw.Connection], T]) -> T:
        """Rows as they are now: after all that is submitted, and with no swap since."""
        while True:
            topology = self._dispatcher.topology
            found = await self._services.journal.write(work)
            if self._dispatcher.topology is topology:
                return found

    def resume(self, transaction: Transaction, row: Deferred) -> None:
        """Send the message to its receiver, wherever that stands by now."""
        dispatcher, message = self._dispatcher, row.message
        node = dispatcher.router.locate(row.node_id, message.target) if row.node_id else None
        target = node.address if node else message.target
        message = message._replace(target=target, created_at=int(self._services.clock.now()))
        if row.kind != "delay":  # It has arrived once, and that step is paid for.
            message = message._replace(id=new_id(), parent_id=message.id, ttl=message.ttl + 1)
        if row.node_id and node is None:
            routed = Routed()
            routed.dead.append(DeadLetter(Cause.CELL_INACTIVE, message.sender, message))
        else:
            routed = dispatcher.router.send(message)
        dispatcher.record(
            transaction, routed, progress=FRESH if row.kind == "delay" else row.progress
        )
        self._end(transaction, row, None, returning=bool(routed.hops))

    def fail(self, transaction: Transaction, row: Deferred, failure: Failure) -> None:
        """End the wait without running the message. Its caller or sender is told why."""
        message = row.message
        if message.reply_to and not message.calls:
            self._dispatcher.send(transaction, error_reply(message, *failure, new_id()))
        elif not message.calls:
            dead = DeadLetter(failure.cause, message.target, message, failure.detail)
            transaction.dead_letter(dead)
        self._end(transaction, row, failure, returning=False)

    def _end(
        self, transaction: Transaction, row: Deferred, failure: Failure | None, *, returning: bool
    ) -> None:
        dispatcher, trace_id = self._dispatcher, row.message.trace_id
        if row.progress.key is not None and not returning:
            dispatcher.mailboxes[row.node_id].release_key(row.progress.key)
        dispatcher.release(transaction, row.message, failure)
        transaction.write(partial(deferred.delete, id_=row.id))
        dispatcher.traces.opened(trace_id)
        dispatcher.traces.scheduled -= row.kind in deferred.SCHEDULED
        transaction.afterwards(lambda _: dispatcher.traces.closed(trace_id))

    def _notice(self, row: Deferred) -> None:
        if row.due is not None and row.due < self._next:
            self._next = row.due
            self._sleep.cancel()

    async def _release_due(self) -> None:
        noticed = list[Deferred]()
        async with self.lock:
            with self._dispatcher.deferrals.watched(noticed.append):
                now = self._services.clock.now()
                rows, following = await self.read(partial(deferred.due, now=now, limit=_BATCH))
                if rows:
                    transaction = self._dispatcher.begin()
                    for row in rows:
                        self.resume(transaction, row)
                    await transaction.commit()
        times = (following, now if len(rows) == _BATCH else None, *(row.due for row in noticed))
        self._next = min((time for time in times if time is not None), default=math.inf)
