"""A cell's unfinished deliveries, in log order.

The journal holds all of them; memory holds a window onto its front. When the window is full the
mailbox *spills*: it only notes that there is more, and reads on from the journal once the window
is empty. So a sender never waits, and a cycle cannot deadlock.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter

from colony.model.json import JsonObject
from colony.model.message import Cause
from colony.model.settings import Settings
from colony.runtime.delivery.states import QueuedDelivery
from colony.storage import mail
from colony.storage.journal import Journal

Redact = Callable[[JsonObject], JsonObject | None]


def _nobody() -> None:
    return


class Mailbox:
    def __init__(self, owner: str, journal: Journal, settings: Settings, boot_seq: int) -> None:
        self.owner = owner
        self.on_mail: Callable[[], None] = _nobody
        self.capacity = settings.mailbox_default_capacity
        self.capacity_bytes = max(1, settings.mailbox_overflow_spill_bytes)
        self.closed = False  # its cell has failed
        self.redact: Redact | None = None  # takes a secret out of a body before it is logged
        # All that is unfinished: in memory, spilled, in hand, or on its way to its commit.
        self.depth = 0
        self.bytes = 0
        self._journal = journal
        self._settings = settings
        self._boot_seq = boot_seq
        self._window: deque[QueuedDelivery] = deque()
        self._window_bytes = 0
        self._resumed = 0  # how many at the front of the window are back from parking
        self._taken: set[int] = set()  # left the window; its finish is not committed
        self._spilled = False
        self._seen = 0  # every committed delivery up to this seq has entered the window
        self._newest = 0
        self._reading: object | None = None

    @property
    def has_mail(self) -> bool:
        return bool(self._window) or (self._spilled and self._reading is None)

    @property
    def needs_refill(self) -> bool:
        return not self._window and self.has_mail

    @property
    def settled(self) -> bool:
        """Nothing is unfinished, and every finish is committed."""
        return not self.depth and not self._taken

    def refusal(self) -> Cause | None:
        """Why a new message cannot be queued, if it cannot."""
        if self.closed:
            return Cause.CELL_INACTIVE
        overflow, settings = self.depth - self.capacity, self._settings
        if overflow >= 0 and (
            overflow >= settings.mailbox_overflow_cap_messages
            or self.bytes >= settings.mailbox_overflow_cap_bytes
        ):
            return Cause.MAILBOX_FULL
        return None

    def count(self, deliveries: int, size: int) -> None:
        """Add to what is unfinished, or with negative numbers take from it."""
        self.depth += deliveries
        self.bytes += size

    def put(self, item: QueuedDelivery) -> None:
        """Call in log order, once the item is committed."""
        item.advance("commit")
        self._newest = item.seq
        if len(self._window) >= self.capacity or self._window_bytes >= self.capacity_bytes:
            self._spilled = True
        if not self._spilled:
            self._window.append(item)
            self._window_bytes += item.size
            self._seen = item.seq
        self.on_mail()

    def take(self) -> QueuedDelivery | None:
        if not self._window:
            return None
        item = self._window.popleft()
        item.advance("take")
        self._window_bytes -= item.size
        if self._resumed:
            self._resumed -= 1
        self._taken.add(item.seq)
        return item

    def resume(self, item: QueuedDelivery) -> None:
        """Put a taken item ahead of all but those resumed before it."""
        item.advance("resume")
        self._window.insert(self._resumed, item)
        self._resumed += 1
        self._window_bytes += item.size
        self._taken.discard(item.seq)
        self.on_mail()

    def requeue(self, item: QueuedDelivery) -> None:
        """Return a taken item to its place in the order."""
        item.advance("requeue")
        item.repeated, item.opened = True, None
        self._window = deque(sorted((item, *self._window), key=attrgetter("seq")))
        self._window_bytes += item.size
        self._resumed = 0
        self._taken.discard(item.seq)

    def finished(self, item: QueuedDelivery) -> None:
        """Its finish is committed."""
        item.advance("commit")
        self._taken.discard(item.seq)

    def reload(self, upto: int) -> None:
        """Forget the window, and read all deliveries up to `upto` from the journal again."""
        self._window.clear()
        self._window_bytes = self._resumed = self._seen = 0
        self._newest = max(self._newest, upto)
        self._spilled = self.depth > 0  # A cell without mail must not wake to look for it.
        self._reading = None

    async def refill(self) -> None:
        """Read on from the journal. Raises `JournalUnavailable`, and can then be tried again."""
        self._reading = reading = object()
        taken = set(self._taken)
        read = partial(
            mail.unfinished,
            cell_id=self.owner,
            after=self._seen,
            upto=self._newest,
            rows=min(self.capacity, 1000),
            size=self.capacity_bytes,
        )
        try:
            rows, covered = await self._journal.read(read)
        finally:
            if current := self._reading is reading:
                self._reading = None
        if not current:
            return
        taken.update(self._taken, (item.seq for item in self._window))
        for row in rows:
            if row.seq not in taken:
                old = row.seq <= self._boot_seq
                self._window.append(
                    QueuedDelivery(*row, "queued", repeated=True, may_have_crashed=old)
                )
                self._window_bytes += row.size
        self._seen = covered
        self._spilled = covered < self._newest


class Mailboxes(dict[str, Mailbox]):
    """Every mailbox, by the id of its owner. One is made when it is first asked for."""

    def __init__(self, journal: Journal, settings: Settings, boot_seq: int) -> None:
        self._arguments = (journal, settings, boot_seq)

    def __missing__(self, owner: str) -> Mailbox:
        self[owner] = mailbox = Mailbox(owner, *self._arguments)
        return mailbox

    def hand_over(self, forward: Mapping[str, str]) -> None:
        """Move the count of unfinished mail from each key to its value."""
        moving = [(self[old], self[new]) for old, new in forward.items()]
        for old, new, depth, size in [(old, new, old.depth, old.bytes) for old, new in moving]:
            old.count(-depth, -size)
            new.count(depth, size)
