"""Turning what the router decides into log rows and deliveries.

The dispatcher owns the router, the sequence numbers and the mailboxes. Nothing here awaits, so each
message is routed wholly by one topology.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import structlog
import trio

from colony.model.address import Address
from colony.model.message import EXTERNAL, Cause, DeadLetter, Message
from colony.model.node import HIVE
from colony.model.settings import Settings
from colony.model.topology import Topology
from colony.routing import Routed, Router
from colony.runtime.delivery.mailbox import Mailbox, Mailboxes
from colony.runtime.delivery.redacting import take_secret
from colony.runtime.delivery.states import QueuedDelivery
from colony.runtime.delivery.transaction import Outputs, Transaction
from colony.runtime.delivery.waiting import RequestQueues, SlotQueues, WaitingRows
from colony.storage import mail
from colony.storage.journal import Journal, JournalUnavailable

# The owner of the mailbox for what leaves a bridged colony.
OUTLET = "@outlet"

log = structlog.get_logger("routing")


class Dispatcher:
    def __init__(self, router: Router, journal: Journal, settings: Settings, last_seq: int) -> None:
        self.router = router
        self.boot_seq = self.last_seq = last_seq
        self.mailboxes = Mailboxes(journal, settings, last_seq)
        self._outputs = outputs = Outputs(journal, settings.blob_inline_max_bytes)
        self.traces, self.secrets = outputs.traces, outputs.secrets
        self.traffic, self.finished = outputs.traffic, outputs.finished
        self._waiting = WaitingRows(self.traces)
        self.requests = RequestQueues(self._waiting)
        self._slots = SlotQueues(self._waiting, settings.slot_park_max)

    @property
    def topology(self) -> Topology:
        return self.router.topology

    def begin(self, *, refusable: bool = False) -> Transaction:
        """`refusable`: someone awaits `commit`, and would rather hear of a full disk than wait."""
        return Transaction(self._outputs, refusable)

    def emit(self, transaction: Transaction, cell_id: str, emission: Message) -> None:
        """Route a cell's emission over its out-edges, after any that it emitted before."""
        if not self.requests.hold(transaction, cell_id, "emission", emission):
            self.record(transaction, self.router.emit(emission), cell_id)

    def reply(self, transaction: Transaction, cell_id: str, message: Message) -> None:
        """Like `emit`, but straight to the message's target."""
        if not self.requests.hold(transaction, cell_id, "reply", message):
            self.record(transaction, self.router.send(message), cell_id)

    def send(self, transaction: Transaction, message: Message) -> None:
        """Route a message of the colony's own straight to its target."""
        message = message._replace(body=transaction.stored(message.body))
        self.record(transaction, self.router.send(message))

    def record(self, transaction: Transaction, routed: Routed, cell_id: str = EXTERNAL) -> None:
        """Add the result of routing something that `cell_id` emitted."""
        mailboxes = self.mailboxes
        secret = take_secret(transaction, routed, self.router.topology, mailboxes)
        own = _own_headers(routed)
        context = hop = None
        for arrival in tuple(routed.hops):
            message, node = arrival
            if message.hop is not hop or message.context is not context:
                context, hop, encoded = message.context, message.hop, mail.headers_json(message)
            mailbox = None
            if node.config.type != HIVE:
                mailbox = mailboxes[node.id]
                if refusal := mailbox.refusal():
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
                transaction.post(mailbox, item, secret if mailbox.redact else None)
        for request in routed.requests:
            self.requests.add(transaction, cell_id, request)
        for message in routed.for_slots:
            if not self._slots.add(transaction, message):
                routed.dead.append(DeadLetter(Cause.SLOT_PARK_OVERFLOW, message.sender, message))
        for edge, error in routed.faults:
            log.warning("edge_skipped", source=edge.source, target=edge.target, cause=str(error))
        transaction.report(routed, redacted=secret is not None)

    def route_by(self, topology: Topology) -> None:
        """From this instant. `topology` must be committed, and in place on disk."""
        self.router = self.router.after(topology)

    def hand_over(
        self,
        transaction: Transaction,
        forward: Mapping[str, str],
        moves: Sequence[tuple[Address, Address]],
    ) -> None:
        """Let the mail follow a mutation. Hold the cells in `forward` until this is committed.

        `forward` maps the ids of stopped cells to the cells that take over their mail. `moves` are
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

    def restore(self, recovered: mail.RecoveredState) -> None:
        """Pick up what the last run left unfinished."""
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
                transaction.finish(mailbox, item)
            await transaction.commit()
            try:
                if mailbox.needs_refill:
                    await mailbox.refill()
            except JournalUnavailable:
                await trio.sleep(1)

    def _release_slots(self, transaction: Transaction) -> None:
        for message in self._slots.release(transaction, self.topology):
            self.record(transaction, self.router.send(message))


def _own_headers(routed: Routed) -> str | None:
    emitted = routed.emitted
    if emitted is None or not routed.hops:
        return None
    first = routed.hops[0][0]
    if first.hop is emitted.hop and first.context is emitted.context:
        return ""
    return mail.headers_json(emitted)
