"""One delivery, from the mailbox to the commit of its end.

In order: restore a secret, load the body, expand pointers, answer `transfer`, check `consumes`,
apply the replay rule, call the cell. However it ends, its end and emissions commit together.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import trio

from colony.cell import Cell, Delivery, Emission, Lifetime, Replay
from colony.model.ids import new_id
from colony.model.message import Cause, DeadLetter
from colony.routing import error_reply
from colony.runtime.core.services import Services
from colony.runtime.delivery.bodies import BlobFault, expand, load_body
from colony.runtime.delivery.dispatcher import Dispatcher
from colony.runtime.delivery.states import QueuedDelivery
from colony.runtime.delivery.transaction import Transaction
from colony.runtime.supervision.cell_context import Context
from colony.runtime.transfer.slot import answer_transfer
from colony.storage import mail

MAX_REPLAYS = 3


class _Refused(Exception):
    def __init__(self, cause: Cause, detail: str, *, answer: bool = False) -> None:
        self.cause = cause
        self.detail = detail
        self.answer = answer  # a sender is told instead of a dead letter being made


class Handler:
    def __init__(
        self, services: Services, dispatcher: Dispatcher, cell: Cell[Any], context: Context
    ) -> None:
        self.cell = cell
        self.context = context
        self.mailbox = dispatcher.mailboxes[context.id]
        self._services = services
        self._dispatcher = dispatcher
        limit = context.node.config.message_timeout_ms
        if limit is None:
            limit = services.settings.message_timeout_default_ms
        unlimited = limit <= 0 or cell.lifetime is Lifetime.LONG_RUNNING
        self.timeout = float("inf") if unlimited else limit / 1000

    async def deliver(self, item: QueuedDelivery) -> bool:
        """Finish or park the item. Returns False if the cell was cut off and needs replacing.

        If this raises, it has done neither.
        """
        if item.message.target != self.context.address:
            item.message = item.message._replace(target=self.context.address)
        try:
            delivery = item.opened or await self._open(item)
            with trio.move_on_after(self.timeout) as backstop:
                if self.context.open_db is not None and "transfer" in delivery.body:
                    emission = await answer_transfer(self.cell, delivery)
                    self._end(item, delivery, [emission], direct=bool(item.message.reply_to))
                    return True
                if item.opened is None:
                    self._check_consumes(delivery)
                    rule = self.cell.replay_for(delivery)
                    if rule is Replay.ASK or (item.may_have_crashed and rule is Replay.REPEAT):
                        await self._mark_start(item, rule)
                self._end(item, delivery, await self.cell.handle(delivery))
            if backstop.cancelled_caught:
                detail = f"no answer within {self.timeout * 1000:.0f} ms"
                raise _Refused(Cause.MESSAGE_TIMEOUT, detail, answer=True)
        except BlobFault as fault:
            self.fail(item, fault.cause, str(fault))
        except _Refused as refusal:
            self.fail(item, refusal.cause, refusal.detail, answer=refusal.answer)
            return refusal.cause is not Cause.MESSAGE_TIMEOUT
        return True

    def fail(
        self, item: QueuedDelivery, cause: Cause, detail: str, *, answer: bool = False
    ) -> None:
        transaction, message = self._dispatcher.begin(), item.message
        if answer and message.reply_to:
            reply = error_reply(message, cause, detail, new_id())
            self._dispatcher.reply(transaction, self.context.id, reply)
        else:
            dead = DeadLetter(cause, self.context.address, message, detail)
            transaction.dead_letter(dead, redacted=item.redacted)
        self._finish(transaction, item)

    async def _open(self, item: QueuedDelivery) -> Delivery:
        services, secrets, message = self._services, self._dispatcher.secrets, item.message
        body = message.body
        if item.redacted:
            if item.seq not in secrets:
                detail = "its secret was held in memory only, and the colony restarted"
                raise _Refused(Cause.INTERRUPTED, detail)
            body = secrets[item.seq]
        elif body.value is None:
            body = await load_body(services.blobs, body)
        value = body.value or {}
        if body.may_hold_pointers:
            value = await expand(services.blobs, value, services.settings.blob_max_recursion_depth)
        if body is not message.body:
            message = message._replace(body=body)
        return Delivery(message, value, item.repeated)

    def _check_consumes(self, delivery: Delivery) -> None:
        message, contract = delivery.message, self.context.contract
        if fault := contract.check_consumes(delivery.body, message.context, message.hop):
            raise _Refused(Cause.CONSUMES_VIOLATION, fault, answer=True)

    async def _mark_start(self, item: QueuedDelivery, rule: Replay) -> None:
        # A first run that is safe to repeat goes unmarked, which saves a commit on every hop.
        if item.starts and rule is Replay.ASK:
            detail = "it had started, and may or may not have taken effect; redrive to run it again"
            raise _Refused(Cause.INTERRUPTED, detail)
        if item.starts >= MAX_REPLAYS:
            raise _Refused(Cause.REPLAY_EXHAUSTED, f"{MAX_REPLAYS} replays did not finish")
        await self._services.journal.write(partial(mail.mark_started, seq=item.seq))
        item.starts += 1

    def _end(
        self,
        item: QueuedDelivery,
        delivery: Delivery,
        emissions: Sequence[Emission],
        *,
        direct: bool = False,
    ) -> None:
        transaction, context = self._dispatcher.begin(), self.context
        for emission in list(map(Emission._make, emissions)):
            context.route(transaction, emission, item.message, direct=direct)
        if delivery not in context.parking:
            self._finish(transaction, item)
            return
        transaction.submit()
        context.parking.remove(delivery)
        item.advance("park")
        item.opened, context.parked[delivery] = delivery, item
        if delivery in context.resumed_early:
            context.resumed_early.remove(delivery)
            context.resume(delivery)

    def _finish(self, transaction: Transaction, item: QueuedDelivery) -> None:
        transaction.finish(self.mailbox, item)
        if (db := self.context.open_db) is not None:
            transaction.afterwards(lambda _: db.release(item.message.id))
        transaction.submit()
