"""One delivery, from the mailbox to the commit of its end.

In order: drop it if its call was cancelled, restore a secret, load the body, expand pointers, hold
it for a person, answer `transfer`, check `consumes`, apply the replay rule, call the cell. However
it ends, its end and its emissions commit together.
"""

import random
from collections.abc import Sequence
from functools import partial
from typing import Any

import trio

from colony.cel import StepBudget
from colony.cell import Cell, Delivery, Emission, Lifetime, Replay, pending, text_turn
from colony.model.contract import check_consumes
from colony.model.ids import new_id
from colony.model.json import JsonObject
from colony.model.message import Body, Cause, DeadLetter
from colony.model.retry import is_retried, retry_wait_ms
from colony.routing import error_reply
from colony.runtime.core.services import Services
from colony.runtime.delivery.bodies import BlobFault, expand, load_body
from colony.runtime.delivery.dispatcher import NOT_STORED, Dispatcher, Failure
from colony.runtime.delivery.mailbox import Mailbox
from colony.runtime.delivery.states import QueuedDelivery
from colony.runtime.delivery.transaction import Transaction
from colony.runtime.supervision.cell_context import Context
from colony.runtime.supervision.policies import Policies
from colony.runtime.supervision.turn_rows import turn_row
from colony.runtime.transfer.slot import answer_transfer
from colony.storage import mail
from colony.storage.deferred import Deferred, Kind
from colony.storage.mail import Progress

MAX_REPLAYS = 3
# In CEL steps, for routing all the emissions of one delivery.
MAX_DELIVERY_COST = 4_000_000
MAX_DELIVERY_STEPS = 50_000
MAX_EMISSIONS = 20_000

_TOO_WIDE = (
    Cause.FAN_OUT_EXCEEDED,
    f"the emissions for one message may take {MAX_DELIVERY_STEPS} routing steps together",
)

AWAITS_APPROVAL = pending(
    "approval", "This call waits for a person's approval. Its result will follow."
)
# After these, nobody knows how far the cell had got.
_CUT_OFF = (Cause.INTERRUPTED, Cause.MESSAGE_TIMEOUT)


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
        self.policies = Policies(cell, context.node.config)
        self._services = services
        self._dispatcher = dispatcher
        limit = context.node.config.message_timeout_ms
        if limit is None:
            limit = services.settings.message_timeout_default_ms if cell.times_out else 0
        unlimited = limit <= 0 or cell.lifetime is Lifetime.LONG_RUNNING
        self.timeout = float("inf") if unlimited else limit / 1000

    def mailbox_of(self, item: QueuedDelivery) -> Mailbox:
        return self._dispatcher.mailboxes[item.owner]

    async def deliver(self, item: QueuedDelivery) -> bool:
        """Finish or park the item. Returns False if the cell was cut off and needs replacing.

        If this raises, it has done neither.
        """
        if item.message.target != self.context.address:
            item.message = item.message._replace(target=self.context.address)
        try:
            delivery = item.opened or await self._open(item)
            if item.opened is None:
                held = self._must_wait(item, delivery)
                if held and (refusal := await self.cell.screen(delivery)):
                    self._end(item, delivery, refusal)
                    return True
                if not self._admit(item, held=held):
                    return True
            with trio.move_on_after(self.timeout) as backstop:
                if self.context.open_db is not None and "transfer" in delivery.body:
                    emission = await answer_transfer(self.cell, delivery)
                    direct = bool(item.message.reply_to) and not item.message.calls
                    self._end(item, delivery, [emission], direct=direct)
                    return True
                if item.opened is None:
                    self._check_consumes(delivery)
                    rule = self.cell.replay_for(delivery)
                    item.opened, item.started = delivery, self.context.now()
                    item.graph_version = self._dispatcher.topology.version
                    if rule is Replay.ASK or (item.may_have_crashed and rule is Replay.REPEAT):
                        await self._mark_start(item, rule)
                    if rule is Replay.REPEAT and self.cell.concurrency > 1:
                        item.interruptible = backstop
                self._end(item, delivery, await self.cell.handle(delivery))
            if backstop.cancelled_caught and item.cancelled:
                self._cancel(item)
            elif backstop.cancelled_caught:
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
        message, delivery = item.message, item.opened
        unknown = cause in _CUT_OFF
        self.context.ended(failed=True)
        if delivery is not None:
            self.context.deferring.pop(delivery, None)
            tried = cause in (*_CUT_OFF, Cause.CELL_CRASHED)
            if tried and self._retry(item, delivery, {"error_code": cause.value}):
                return
            unknown |= tried and self.cell.replay_for(delivery) is Replay.ASK
        transaction = self._dispatcher.begin()
        if not (answer and (message.reply_to or message.calls)):
            dead = DeadLetter(cause, self.context.address, message, detail)
            transaction.dead_letter(dead, redacted=item.redacted)
        elif not message.calls:
            reply = error_reply(message, cause, detail, new_id())
            self._dispatcher.reply(transaction, self.context.id, reply)
        if delivery is not None:
            error = {"messages": [text_turn("assistant", detail)]}
            self._index(transaction, item, [Emission({"error_code": cause.value}, error)])
        self._finish(
            transaction, item, Failure(Cause.OUTCOME_UNKNOWN if unknown else cause, detail)
        )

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
        first_id, attempt, _, _, deferred = item.progress
        return Delivery(message, value, item.repeated, False, attempt, deferred, first_id)

    def _must_wait(self, item: QueuedDelivery, delivery: Delivery) -> bool:
        """For a person. One that has started is not asked about again: it may have taken effect."""
        policies = self.policies
        asks = not (item.starts or item.progress.deferred) and policies.needs_approval(delivery)
        return asks and item.progress.approved != policies.version

    def _admit(self, item: QueuedDelivery, *, held: bool) -> bool:
        """Whether the message may start. If not, its delivery has ended."""
        message, calls = item.message, self._dispatcher.calls
        if calls.cancelling and calls.is_being_cancelled(message):
            self._cancel(item)
            return False
        if message.calls and calls.is_cancelled(message):
            failure = Failure(Cause.CANCELLED, "the caller had stopped waiting")
            self._finish(self._dispatcher.begin(), item, failure)
            return False
        if held:
            self._hold(item)
            return False
        if message.calls:
            calls.mark_started(message)
        return True

    def _cancel(self, item: QueuedDelivery) -> None:
        transaction = self._dispatcher.begin()
        self._dispatcher.cancel(transaction, item)
        transaction.submit()

    def _hold(self, item: QueuedDelivery) -> None:
        if item.redacted:
            raise _Refused(Cause.SECRET_NOT_STORED, NOT_STORED)
        transaction, message = self._dispatcher.begin(), item.message
        if message.calls:
            notice = message._replace(
                parent_id=message.id,
                sender=message.target,
                reply_to=message.target,
                hop=AWAITS_APPROVAL.hop,
                body=Body.of(AWAITS_APPROVAL.body),
            )
            self._dispatcher.give_back(transaction, notice)
        progress = item.progress._replace(key=None, approved=self.policies.version)
        self._defer(transaction, item, "approval", None, progress)

    def _check_consumes(self, delivery: Delivery) -> None:
        message, contract = delivery.message, self.context.contract
        if message.answers is not None:
            return  # The contract describes requests.
        if fault := check_consumes(contract, delivery.body, message.context, message.hop):
            raise _Refused(Cause.CONSUMES_VIOLATION, fault, answer=True)

    async def _mark_start(self, item: QueuedDelivery, rule: Replay) -> None:
        # A first run that is safe to repeat goes unmarked, which saves a commit on every hop.
        if item.starts and rule is Replay.ASK:
            detail = "it had started, and may or may not have taken effect"
            advice = "" if item.message.calls else "; redrive to run it again"
            raise _Refused(Cause.INTERRUPTED, detail + advice)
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
        context, said = self.context, list(map(Emission._make, emissions))
        parking = delivery in context.parking
        errors = [hop for hop, _, _ in said if isinstance(hop, dict) and hop.get("error_code")]
        context.ended(failed=any(hop["error_code"] != Cause.CANCELLED.value for hop in errors))
        for hop in () if parking else errors:
            if self._retry(item, delivery, hop):
                return
        transaction = self._dispatcher.begin()
        self._route(transaction, item, said, direct=direct)
        if delivery in context.deferring and not item.redacted:
            progress = item.progress._replace(key=None, deferred=True)
            self._defer(transaction, item, "defer", context.deferring.pop(delivery), progress)
        elif not parking:
            self._index(transaction, item, said)
            self._finish(transaction, item)
        else:
            transaction.submit()
            context.parking.remove(delivery)
            item.advance("park")
            self.mailbox_of(item).stop(item)
            item.opened, context.parked[delivery] = delivery, item
            if delivery in context.resumed_early:
                context.resumed_early.remove(delivery)
                context.resume(delivery)

    def _route(
        self, transaction: Transaction, item: QueuedDelivery, said: list[Emission], *, direct: bool
    ) -> None:
        """All are routed at one instant, so their number and their steps are bounded."""
        route, router = self.context.route, self._dispatcher.router
        if len(said) == 1:  # The router's own limits are the tighter ones.
            route(transaction, said[0], item.message, direct=direct)
            return
        if len(said) > MAX_EMISSIONS:
            detail = f"one message may cause {MAX_EMISSIONS} emissions; all {len(said)} are dropped"
            route(transaction, said[0], item.message, fault=(Cause.FAN_OUT_EXCEEDED, detail))
            return
        most = router.steps + MAX_DELIVERY_STEPS
        with StepBudget(MAX_DELIVERY_COST):
            for emission in said:
                fault = _TOO_WIDE if router.steps > most else None
                route(transaction, emission, item.message, direct=direct, fault=fault)

    def _index(
        self, transaction: Transaction, item: QueuedDelivery, said: Sequence[Emission]
    ) -> None:
        if item.opened is None or item.message.context.get("channel") in (None, ""):
            return
        if (text := self.cell.question(item.opened)) is not None:
            now, version = self.context.now(), item.graph_version
            row = turn_row(
                item.message, text, said, started=item.started, now=now, graph_version=version
            )
            transaction.index_turn(row)

    def _retry(self, item: QueuedDelivery, delivery: Delivery, error: JsonObject) -> bool:
        """Have the message tried again in place of this error, if the cell's policy says so."""
        policy = self.context.node.config.retry or self.cell.retry_for(delivery)
        if policy is None or item.redacted or delivery.is_answer:
            return False
        repeatable = self.cell.replay_for(delivery) is Replay.REPEAT
        if not is_retried(policy, error, delivery.attempt, repeatable=repeatable):
            return False
        wait_ms = retry_wait_ms(policy, error, delivery.attempt, random.random())
        progress = item.progress._replace(attempt=delivery.attempt + 1, key=item.key)
        code, trace_id = error["error_code"], item.message.trace_id
        data = {"error_code": code, "attempt": progress.attempt, "wait_ms": round(wait_ms)}
        self.context.publish("retry", data, trace_id=trace_id)
        due = self._services.clock.now() + wait_ms / 1000
        self._defer(self._dispatcher.begin(), item, "retry", due, progress)
        return True

    def _defer(
        self,
        transaction: Transaction,
        item: QueuedDelivery,
        kind: Kind,
        due: float | None,
        progress: Progress,
    ) -> None:
        progress = progress._replace(first_id=progress.first_id or item.message.id)
        row = Deferred(new_id(), kind, item.owner, due, item.message, progress)
        self._dispatcher.defer(transaction, row)
        if kind == "approval":
            data, trace_id = {"step": "held", "id": row.id}, item.message.trace_id
            transaction.afterwards(
                lambda _: self.context.publish("approval", data, trace_id=trace_id)
            )
        self._finish(transaction, item, hold_key=progress.key is not None)

    def _finish(
        self,
        transaction: Transaction,
        item: QueuedDelivery,
        failure: Failure | None = None,
        *,
        hold_key: bool = False,
    ) -> None:
        self._dispatcher.finish(transaction, item, failure, hold_key=hold_key)
        if (db := self.context.open_db) is not None:
            transaction.afterwards(lambda _: db.release(item.message.id))
        transaction.submit()
