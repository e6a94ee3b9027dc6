"""What leaves a bridged colony: messages that reached `/` and fired no edge there.

They wait in the journal like any other mail, until the bridge says that they have left.
"""

from __future__ import annotations

import trio

from colony.model.message import DeadLetter
from colony.runtime.delivery.dispatcher import OUTLET, Dispatcher
from colony.runtime.delivery.states import QueuedDelivery
from colony.storage.journal import JournalUnavailable


class Outlet:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self.trouble: str | None = None  # of the bridge, for `/health`
        self._waiting = trio.lowlevel.ParkingLot()
        self.mailbox = dispatcher.mailboxes[OUTLET]
        self.mailbox.on_mail = self._notify

    async def receive(self) -> QueuedDelivery:
        """The next item, for one reader. Its body may be a blob that is not loaded."""
        await trio.lowlevel.checkpoint()
        while (item := self.mailbox.take()) is None:
            try:
                await (self.mailbox.refill() if self.mailbox.has_mail else self._waiting.park())
            except JournalUnavailable:
                await trio.sleep(1)
        return item

    def finish(self, item: QueuedDelivery, dead: DeadLetter | None = None) -> None:
        """`dead`: it could not leave."""
        transaction = self._dispatcher.begin()
        if dead:
            transaction.dead_letter(dead)
        self._dispatcher.finish(transaction, item)
        transaction.submit()

    def _notify(self) -> None:
        self._waiting.unpark()
