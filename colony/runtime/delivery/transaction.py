"""One atomic step of the colony's traffic: what finished, and what that set in motion.

Everything is decided at once, against one topology, and counted as pending. Mailboxes, the bridge
and watchers learn of it only after the commit, so a cell receives only committed messages.
"""

from collections.abc import Callable
from functools import partial

import apsw
import trio
from attrs import field, frozen

from colony.model.ids import new_id
from colony.model.message import Body, DeadLetter, Message
from colony.routing import Routed
from colony.runtime.core.feed import Feed
from colony.runtime.delivery.mailbox import Mailbox
from colony.runtime.delivery.states import QueuedDelivery
from colony.runtime.delivery.traces import Traces
from colony.storage import mail
from colony.storage.journal import Journal, JournalEntry


@frozen
class Outputs:
    """Where transactions go, and who hears of their commits."""

    journal: Journal
    inline_max_bytes: int
    traces: Traces
    traffic: Feed[Routed] = field(factory=Feed)
    finished: Feed[Message] = field(factory=Feed)  # deliveries whose end is committed
    secrets: dict[int, Body] = field(factory=dict)  # the bodies of redacted deliveries, by seq


class Transaction:
    """Build it and `submit` or `commit` it with no `await` in between."""

    __slots__ = ("_after", "_before", "_entry", "_finished", "_mail", "_outputs", "_routed")

    def __init__(self, outputs: Outputs, refusable: bool) -> None:
        self._outputs = outputs
        self._entry = JournalEntry(self._done, refusable=refusable)
        self._mail: list[tuple[Mailbox, QueuedDelivery]] = []
        self._finished: list[tuple[Mailbox, QueuedDelivery]] = []
        self._routed: list[Routed] = []
        self._before: tuple[Callable[[], None], ...] = ()
        self._after: list[Callable[[bool], None]] = []

    def stored(self, body: Body) -> Body:
        """The body as it is to be routed: a large one becomes a blob, written once."""
        if body.blob_id:
            return body
        if body.size < self._outputs.inline_max_bytes:  # All its rows in the log share one str.
            return body if isinstance(body.encoded, str) else body._replace(encoded=body.text)
        blob_id = new_id()
        self._entry.blobs[blob_id] = body.encoded
        return body._replace(blob_id=blob_id)

    def unstore(self, body: Body) -> Body:
        self._entry.blobs.pop(body.blob_id or "", None)
        return body._replace(blob_id=None)

    def log(self, seq: int, message: Message, headers: str, emitted: str | None) -> None:
        self._entry.logged += mail.log_row(seq, message, headers, emitted)

    def index_turn(self, row: tuple[object, ...]) -> None:
        self._entry.turns += row

    def post(self, mailbox: Mailbox, item: QueuedDelivery, secret: Body | None = None) -> None:
        if secret is not None:
            item.redacted, self._outputs.secrets[item.seq] = True, secret
        extra = mail.extra_json(item.message, item.progress)
        self._entry.deliveries += (item.seq, mailbox.owner, item.size, item.redacted, extra)
        self._mail.append((mailbox, item))
        mailbox.count(1, item.size)
        self._outputs.traces.opened(item.message.trace_id)

    def report(self, routed: Routed, *, redacted: bool = False) -> None:
        """Store the dead letters of `routed`, and show it to watchers after the commit."""
        for dead in routed.dead:
            self.write(partial(mail.insert_dead_letter, dead=dead, redacted=redacted))
        self._routed.append(routed)

    def dead_letter(self, dead: DeadLetter, *, redacted: bool = False) -> None:
        routed = Routed()
        routed.dead.append(dead)
        self.report(routed, redacted=redacted)

    def death(self, message: Message) -> DeadLetter | None:
        """A dead letter of this transaction that is part of the same call as `message`."""
        letters = (dead for routed in self._routed for dead in routed.dead)
        return next((dead for dead in letters if message.calls[-1] in dead.message.calls), None)

    def finish(self, mailbox: Mailbox, item: QueuedDelivery, *, hold: bool = False) -> None:
        item.advance("end")
        mailbox.stop(item, hold=hold)
        self._entry.finished.append(item.seq)
        self._finished.append((mailbox, item))
        self._forget(mailbox, item)

    def write(self, step: Callable[[apsw.Connection], object]) -> None:
        self._entry.steps.append(step)

    def afterwards(self, callback: Callable[[bool], None]) -> None:
        """`callback` is told whether the transaction was committed. It must not raise."""
        self._after.append(callback)

    def before_submit(self, callback: Callable[[], None]) -> None:
        self._before += (callback,)

    def submit(self) -> None:
        for callback in self._before:
            callback()
        self._outputs.journal.submit(self._entry)

    async def commit(self) -> None:
        """Submit, and wait for the outcome. Only a refusable one ignores cancellation."""
        done = trio.Event()
        self.afterwards(lambda _: done.set())
        self.submit()
        with trio.CancelScope(shield=self._entry.refusable):
            await done.wait()
        if self._entry.error:
            raise self._entry.error

    def _forget(self, mailbox: Mailbox, item: QueuedDelivery) -> None:
        mailbox.count(-1, -item.size)
        if item.redacted:
            self._outputs.secrets.pop(item.seq, None)

    def _done(self, entry: JournalEntry) -> None:
        outputs, committed = self._outputs, entry.error is None
        for mailbox, item in self._mail:
            if committed:
                mailbox.put(item)
            else:
                item.advance("refuse")
                self._forget(mailbox, item)
                outputs.traces.closed(item.message.trace_id)
        if committed:
            for routed in self._routed:
                outputs.traffic.publish(routed)
        for mailbox, item in self._finished:
            mailbox.finished(item)
            outputs.finished.publish(item.message)
            outputs.traces.closed(item.message.trace_id)
        for callback in self._after:
            callback(committed)
        # The entry refers back to this object; without the cycle both are freed at once.
        entry.done = _nothing


def _nothing(_: JournalEntry) -> None:
    return
