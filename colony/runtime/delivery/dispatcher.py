"""Turning what the router decides into log rows and deliveries.

The dispatcher owns the router, the sequence numbers and the mailboxes. Nothing here awaits, so each
message is routed wholly by one topology.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import structlog
import trio

from colony.model.address import ROOT, Address
from colony.model.ids import new_id
from colony.model.message import EXTERNAL, Cause, DeadLetter, Message, kept_open
from colony.model.node import HIVE
from colony.model.topology import Topology
from colony.routing import Routed, Router, error_reply
from colony.routing.answers import is_notice
from colony.runtime.core.feed import Feed
from colony.runtime.core.services import Services
from colony.runtime.delivery.calls import Calls
from colony.runtime.delivery.mailbox import Mailbox, Mailboxes
from colony.runtime.delivery.redacting import take_secret
from colony.runtime.delivery.sizes import encoded_headers, too_large
from colony.runtime.delivery.states import QueuedDelivery
from colony.runtime.delivery.traces import Traces
from colony.runtime.delivery.transaction import Outputs, Transaction
from colony.runtime.delivery.waiting import RequestQueues, SlotQueues, WaitingRows
from colony.storage import deferred, mail, usage
from colony.storage.deferred import Deferred
from colony.storage.journal import JournalUnavailable
from colony.storage.mail import FRESH, Progress
from colony.storage.recovery import RecoveredState

# The owner of the mailbox for what leaves a bridged colony.
OUTLET = "@outlet"

log = structlog.get_logger("routing")


class Failure(NamedTuple):
    cause: Cause
    detail: str


_NO_ANSWER = Failure(Cause.NO_ANSWER, "the callee finished without an answer")
CANCELLED = Failure(Cause.CANCELLED, "an operator cancelled the conversation")
NOT_STORED = "it holds a secret, which is never written to disk, so it cannot wait"


class Dispatcher:
    def __init__(self, services: Services, router: Router, last_seq: int) -> None:
        journal, settings = services.journal, services.settings
        self.router = router
        self.boot_seq = self.last_seq = last_seq
        self.mailboxes = Mailboxes(journal, settings, last_seq)
        self.traces, self.calls = Traces(journal), Calls()
        self.deferrals: Feed[Deferred] = Feed()  # each one that is committed
        self._outputs = outputs = Outputs(journal, settings.blob_inline_max_bytes, self.traces)
        self.secrets, self.traffic, self.finished = (
            outputs.secrets,
            outputs.traffic,
            outputs.finished,
        )
        self._waiting = WaitingRows(self.traces, self.calls)
        self.requests = RequestQueues(self._waiting)
        self._slots = SlotQueues(self._waiting, settings.slot_park_max)
        self._clock = services.clock
        self._bridged = services.options.bridged

    @property
    def topology(self) -> Topology:
        return self.router.topology

    def begin(self, *, refusable: bool = False) -> Transaction:
        """`refusable`: someone awaits `commit`, and would rather hear of a full disk than wait."""
        return Transaction(self._outputs, refusable)

    def emit(
        self,
        transaction: Transaction,
        cell_id: str,
        emission: Message,
        passed: Message | None = None,
    ) -> None:
        """Route a cell's emission over its out-edges, after any that it emitted before.

        `passed` is the answer that it passes on. The receivers see its usage, and the ledger, which
        has counted that already, does not.
        """
        if not self.requests.hold(transaction, cell_id, "emission", emission):
            routed = self.router.emit(emission)
            if passed and (own := routed.emitted):
                routed.emitted = own._replace(hop=usage.without_repeats(own.hop, passed.hop))
            self.record(transaction, routed, cell_id)

    def reply(self, transaction: Transaction, cell_id: str, message: Message) -> None:
        """Like `emit`, but straight to the message's target."""
        if not self.requests.hold(transaction, cell_id, "reply", message):
            self.record(transaction, self.router.send(message), cell_id)

    def send(self, transaction: Transaction, message: Message) -> None:
        """Route a message of the colony's own straight to its target."""
        message = message._replace(body=transaction.stored(message.body))
        self.record(transaction, self.router.send(message))

    def record(
        self,
        transaction: Transaction,
        routed: Routed,
        cell_id: str = EXTERNAL,
        progress: Progress = FRESH,
    ) -> None:
        """Add the result of routing something that `cell_id` emitted."""
        mailboxes = self.mailboxes
        secret = take_secret(transaction, routed, self.router.topology, mailboxes)
        if (headers := encoded_headers(routed)) is None:
            routed, headers = too_large(routed), []
        own, emitted = _own_headers(routed), None
        if routed.answers and not routed.hops:
            # The return is the first row that comes of the emission.
            emitted, routed.emitted = routed.emitted, None
        for arrival, encoded in zip(tuple(routed.hops), headers, strict=False):
            message, node = arrival
            mailbox = None
            if node.config.type != HIVE:
                mailbox = mailboxes[node.id]
                if refusal := mailbox.refusal(message):
                    routed.hops.remove(arrival)
                    routed.dead.append(DeadLetter(refusal, message.sender, message))
                    continue
            elif routed.outputs and any(message is output for output in routed.outputs):
                mailbox = mailboxes[OUTLET]
            self.last_seq = seq = self.last_seq + 1
            transaction.log(seq, message, encoded, own)
            own = None
            if mailbox is not None:
                item = QueuedDelivery(seq, message, message.body.size + len(encoded))
                item.progress = progress
                transaction.post(mailbox, item, secret if mailbox.redact else None)
                if message.calls:
                    self.calls.hold(message)
        for message, delay_ms in routed.delayed:
            self._delay(transaction, routed, message, delay_ms, redacted=secret is not None)
        for request in routed.requests:
            self.requests.add(transaction, cell_id, request)
        for message in routed.for_slots:
            if not self._slots.add(transaction, message):
                routed.dead.append(DeadLetter(Cause.SLOT_PARK_OVERFLOW, message.sender, message))
        for edge, error in routed.faults:
            log.warning("edge_skipped", source=edge.source, target=edge.target, cause=str(error))
        if routed.emitted and not routed.hops:
            _keep_usage(transaction, routed.emitted, routed.dead)
        transaction.report(routed, redacted=secret is not None)
        for answer in routed.answers:
            self.give_back(transaction, answer, emitted)
        for request in reversed(routed.calls):
            self._drop(transaction, request, len(request.calls) - 1, None)

    def finish(
        self,
        transaction: Transaction,
        item: QueuedDelivery,
        failure: Failure | None = None,
        *,
        hold_key: bool = False,
    ) -> None:
        """End a delivery, after its emissions. `failure` is for a caller who got no answer."""
        transaction.finish(self.mailboxes[item.owner], item, hold=hold_key)
        self.calls.abandon(transaction, item.message.id)
        if item.message.calls:
            self.release(transaction, item.message, failure)

    def cancel(self, transaction: Transaction, item: QueuedDelivery) -> None:
        """End a delivery of a cancelled conversation. With no caller, it is a dead letter."""
        message = item.message
        if not (message.calls or message.answers):
            dead = DeadLetter(Cause.CANCELLED, message.target, message, CANCELLED.detail)
            transaction.dead_letter(dead, redacted=item.redacted)
        self.finish(transaction, item, CANCELLED)

    def release(
        self, transaction: Transaction, message: Message, failure: Failure | None = None
    ) -> None:
        """The message has left the place that held it. A call that this ends gets an error."""
        for depth in kept_open(message.calls):
            self._drop(transaction, message, depth, failure)

    def give_back(
        self, transaction: Transaction, answer: Message, emitted: Message | None = None
    ) -> None:
        """Return an answer or a notice over its innermost call, if that is still open."""
        calls, notice = self.calls, is_notice(answer)
        while notice and len(answer.calls) > 1 and self._passes(answer):
            answer = answer._replace(calls=answer.calls[:-1])
        call = answer.calls[-1]
        if not call.late and calls.is_closed(call):
            if not notice:
                routed = Routed(emitted)
                routed.dead.append(DeadLetter(Cause.ALREADY_ANSWERED, answer.sender, answer))
                self.record(transaction, routed)
            return
        if not (notice or call.late):
            calls.close(transaction, call)
        waiter = calls.waiter(call.id) if call.awaited and not call.late else None
        if waiter and waiter.answer is None:
            calls.resolve(transaction, waiter, self._log_return(transaction, answer, emitted))
        elif call.caller == EXTERNAL and self._bridged:
            routed, output = Routed(emitted), self.router.returned(answer, ROOT, late=False)
            routed.hops.append((output, self.topology.nodes[ROOT]))
            routed.outputs.append(output)
            self.record(transaction, routed)
        elif call.caller == EXTERNAL:
            self._log_return(transaction, answer, emitted)
        elif not (notice and call.awaited):
            routed = self.router.give_back(answer, late=call.late or call.awaited)
            routed.emitted = emitted
            self.record(transaction, routed)

    def defer(self, transaction: Transaction, row: Deferred) -> None:
        """Put a message on disk until its time has come, or a person has decided."""
        scheduled = row.kind in deferred.SCHEDULED
        self.calls.hold(row.message)
        self.traces.scheduled += scheduled
        transaction.write(partial(deferred.insert, row=row))

        def settle(committed: bool) -> None:
            if committed:
                self.deferrals.publish(row)
            else:
                self.traces.scheduled -= scheduled

        transaction.afterwards(settle)

    def route_by(self, topology: Topology, forward: Mapping[str, str] | None = None) -> None:
        """From this instant. `topology` must be committed, and in place on disk."""
        self.router = self.router.after(topology, forward)

    def hand_over(
        self,
        transaction: Transaction,
        forward: Mapping[str, str],
        moves: Sequence[tuple[Address, Address]],
    ) -> None:
        """Let the mail follow a mutation. Hold the cells in `forward` until this is committed.

        `forward` maps the ids of cells to the cells that take over their mail. `moves` are
        the renames of nodes, which the mail for their empty slots follows.
        """
        upto = self.last_seq

        def reload(_: bool) -> None:
            for cell_id in {*forward, *forward.values()}:
                self.mailboxes[cell_id].reload(upto)

        self.mailboxes.hand_over(forward)
        transaction.write(partial(mail.forward_mail, forward=forward, upto=upto))
        transaction.afterwards(reload)
        self._slots.move(transaction, moves)
        self._release_slots(transaction)

    def restore(self, recovered: RecoveredState) -> None:
        """Pick up what the last run left unfinished."""
        self.calls.restore(recovered.shared_calls, recovered.closed_calls, recovered.awaited)
        self.traces.scheduled = recovered.scheduled
        for owner, keys in recovered.held_keys.items():
            self.mailboxes[owner].hold_keys(keys)
        for trace_id, count in recovered.traces:
            self.traces.opened(trace_id, count)
        for owner, depth, size in recovered.backlogs:
            self.mailboxes[owner].count(depth, size)
            self.mailboxes[owner].reload(self.boot_seq)
        for id_, kind, queue, message in recovered.waiting:
            waiting = self._waiting.restore(id_, kind, message)
            if kind == "parked":
                self._slots.restore(waiting)
            else:
                self.requests.restore(queue, waiting)
        transaction = self.begin()
        self._release_slots(transaction)
        transaction.submit()

    async def reject_all(
        self, mailbox: Mailbox, cause: Cause, go_on: Callable[[], bool] = lambda: True
    ) -> None:
        """Turn all the mail that waits for a cell which will not run into dead letters."""
        while mailbox.has_mail and go_on():
            transaction = self.begin()
            while item := mailbox.take():
                dead = DeadLetter(cause, item.message.reply_to or item.message.sender, item.message)
                transaction.dead_letter(dead, redacted=item.redacted)
                self.finish(transaction, item)
            await transaction.commit()
            try:
                if mailbox.needs_refill:
                    await mailbox.refill()
            except JournalUnavailable:
                await trio.sleep(1)

    def _release_slots(self, transaction: Transaction) -> None:
        for message in self._slots.release(transaction, self.topology):
            self.record(transaction, self.router.send(message))
            self.release(transaction, message)

    def _delay(
        self, transaction: Transaction, routed: Routed, message: Message, ms: int, *, redacted: bool
    ) -> None:
        if redacted:
            dead = DeadLetter(Cause.SECRET_NOT_STORED, message.sender, message, NOT_STORED)
            routed.dead.append(dead)
            return
        node, due = self.topology.nodes.get(message.target), self._clock.now() + ms / 1000
        row = Deferred(message.id, "delay", node.id if node else "", due, message, FRESH)
        self.defer(transaction, row)

    def _drop(
        self, transaction: Transaction, message: Message, depth: int, failure: Failure | None
    ) -> None:
        call = message.calls[depth]
        if not self.calls.drop(call):
            return
        if not self.calls.is_closed(call):
            why = failure or transaction.death(message) or _NO_ANSWER
            cause, detail = why.cause, why.detail
            detail = detail or f"the call ended as the dead letter {cause.value}"
            error = error_reply(message, cause, detail, new_id())
            self.give_back(transaction, error._replace(calls=message.calls[: depth + 1]))
        self.calls.forget(transaction, call)

    def _passes(self, answer: Message) -> bool:
        caller = self.router.locate(answer.calls[-1].caller, answer.calls[-1].address)
        return caller is not None and self.router.offers_of(caller).passes

    def _log_return(
        self, transaction: Transaction, answer: Message, emitted: Message | None
    ) -> Message:
        """Log an answer that no mailbox gets, because its caller is already waiting for it."""
        call, routed = answer.calls[-1], Routed(emitted)
        node = self.router.locate(call.caller, call.address) or self.topology.nodes[ROOT]
        message = self.router.returned(answer, node.address, late=False)
        routed.hops.append((message, node))
        self.last_seq += 1
        transaction.log(self.last_seq, message, mail.headers_json(message), _own_headers(routed))
        transaction.report(routed)
        return message


def _keep_usage(transaction: Transaction, emitted: Message, dead: Sequence[DeadLetter]) -> None:
    """For an emission that got no row in the log. The ledger reads a `no_route` letter itself."""
    if usage.is_call(emitted.hop) and all(d.cause is not Cause.NO_ROUTE for d in dead):
        transaction.write(partial(usage.insert_unlogged, emission=emitted))


def _own_headers(routed: Routed) -> str | None:
    emitted = routed.emitted
    if emitted is None or not routed.hops:
        return None
    first = routed.hops[0][0]
    if first.hop is emitted.hop and first.context is emitted.context:
        return ""
    return mail.headers_json(emitted)
