"""A cell's unfinished deliveries.

The journal holds all of them; memory holds a window onto its front. When the window is full the
mailbox *spills*: it only notes that there is more, and reads on from the journal once the window
is empty. So a sender never waits, and a cycle cannot deadlock.

A cell without keys takes its mail straight from the window. For a cell with keys, the window is
emptied into a `Scheduler`. Of the messages that must wait there, as many as fit the window stay in
memory; the others are only a number each, and are read again when their turn comes.
"""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from operator import attrgetter
from typing import TypeAlias

from colony.model.json import JsonObject
from colony.model.message import Cause, Message
from colony.model.settings import Settings
from colony.runtime.delivery.scheduler import Key, Scheduler
from colony.runtime.delivery.states import QueuedDelivery
from colony.storage import mail
from colony.storage.journal import Journal

Redact: TypeAlias = Callable[[JsonObject], JsonObject | None]
Order: TypeAlias = Callable[[Message], tuple[Key, bool]]  # the key, and whether it is a barrier

_PAGE = 1000
_READ_AHEAD = 64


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
        self.order: Order | None = None  # set while an instance with keys takes mail
        # All that is unfinished: in memory, spilled, in hand, or on its way to its commit.
        self.depth = 0
        self.bytes = 0
        self.running = 0
        self._journal = journal
        self._settings = settings
        self._boot_seq = boot_seq
        self._window: deque[QueuedDelivery] = deque()
        self._window_bytes = 0
        self._resumed = 0  # how many at the front of the window are back from parking
        self._taken: dict[int, QueuedDelivery] = {}  # handed out; its finish is not committed
        self._scheduler: Scheduler | None = None
        self._scheduled: dict[int, QueuedDelivery] = {}  # those in the scheduler that are in memory
        self._scheduled_bytes = 0
        self._spilled = False
        self._seen = 0  # every committed delivery up to this seq has entered the window
        self._newest = 0
        self._reading: object | None = None

    @property
    def has_mail(self) -> bool:
        """Whether `take` or `refill` would get anywhere."""
        if self._scheduler and (ready := self._scheduler.ready):
            return ready[0][0] in self._scheduled or self._reading is None
        return bool(self._window) or (self._spilled and self._reading is None)

    @property
    def needs_refill(self) -> bool:
        if self._reading is not None:
            return False
        ready = self._scheduler.ready if self._scheduler else ()
        if ready and ready[0][0] not in self._scheduled:
            return True
        # Other keys may lie behind a long backlog, so read on until enough of them are ready.
        return self._spilled and not self._window and len(ready) < self.capacity

    @property
    def blocked(self) -> int:
        """How many wait for their key."""
        return self._scheduler.waiting if self._scheduler else 0

    @property
    def settled(self) -> bool:
        """Nothing is unfinished, and every finish is committed."""
        return not self.depth and not self._taken

    @property
    def taken(self) -> Mapping[int, QueuedDelivery]:
        return self._taken

    def refusal(self, message: Message) -> Cause | None:
        """Why this new message cannot be queued, if it cannot."""
        if self.closed:
            return Cause.CELL_INACTIVE
        if self.depth < self.capacity or not self._is_past(caps=1):
            return None
        # One key's backlog must not shut the others out, so they have as much room again.
        if self.order and not self._is_past(caps=2):
            key, _ = self.order(message)
            if key is not None and not self._keys().has_backlog(key):
                return None
        return Cause.MAILBOX_FULL

    def _is_past(self, *, caps: int) -> bool:
        return (
            self.depth - self.capacity >= caps * self._settings.mailbox_overflow_cap_messages
            or self.bytes >= caps * self._settings.mailbox_overflow_cap_bytes
        )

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
            if self.order:
                self._schedule(self.order)
        self.on_mail()

    def take(self) -> QueuedDelivery | None:
        """The next message that may start. `None` if there is none, or `refill` is due first."""
        if self.order:
            self._schedule(self.order)
        if self.order or (self._scheduler and self._scheduler.ready):
            item = None if self.needs_refill else self._start_scheduled()
        elif item := self._pop() if self._window else None:
            self.release_key(item.progress.key)
        if item:
            item.advance("take")
            item.owner = self.owner
            self._taken[item.seq] = item
            self.running += 1
        return item

    def withdraw(self, row: mail.StoredDelivery) -> QueuedDelivery:
        """Take a queued message out of its turn. End it at once, and then `reload`."""
        self.reload(0)
        item = self._queued(row)
        self.release_key(item.progress.key)
        item.advance("take")
        item.owner = self.owner
        self._taken[item.seq] = item
        self.running += 1
        return item

    def stop(self, item: QueuedDelivery, *, hold: bool = False) -> None:
        """A running item has ended or is parked. With `hold`, its key waits for its retry."""
        self.running -= 1
        if item.key is not None and self._scheduler:
            self._scheduler.finish(item.key, hold=hold)
            item.key = None

    def resume(self, item: QueuedDelivery) -> None:
        """Put a parked item ahead of all but those resumed before it."""
        item.advance("resume")
        self._window.insert(self._resumed, item)
        self._resumed += 1
        self._window_bytes += item.size
        del self._taken[item.seq]
        self.on_mail()

    def requeue(self, item: QueuedDelivery) -> None:
        """Return a running or parked item to its place in the order."""
        self.running -= item.state == "running"
        item.advance("requeue")
        item.repeated, item.opened = True, None
        del self._taken[item.seq]
        if item.key is not None and self._scheduler:
            self._scheduler.put_back(item.seq, item.key)
            self._keep(item)
            item.key = None
        else:
            self._window = deque(sorted((item, *self._window), key=attrgetter("seq")))
            self._window_bytes += item.size
            self._resumed = 0

    def finished(self, item: QueuedDelivery) -> None:
        """Its finish is committed."""
        item.advance("commit")
        del self._taken[item.seq]

    def hold_keys(self, keys: Iterable[int]) -> None:
        self._keys().hold(keys)

    def release_key(self, key: Key) -> None:
        """The message that held this key will not come back under it."""
        if key is not None and self._scheduler:
            self._scheduler.release(key)
            self.on_mail()

    def unschedule(self) -> None:
        """Forget the keys of what has not started, since the next instance may give others."""
        self.order = None
        if self._scheduler and (self._scheduler.ready or self._scheduler.waiting):
            self.reload(self._newest)
        if self._scheduler and self._scheduler.empty:
            self._scheduler = None

    def reload(self, upto: int) -> None:
        """Forget the window, and read all deliveries up to `upto` from the journal again."""
        self._window.clear()
        if self._scheduler:
            self._scheduler.forget_unstarted()
            # A retry that was back must again come before the others of its key.
            retries = (item.progress.key for item in self._scheduled.values())
            self._scheduler.hold(key for key in retries if key is not None)
        self._scheduled.clear()
        self._window_bytes = self._scheduled_bytes = self._resumed = self._seen = 0
        self._newest = max(self._newest, upto)
        self._spilled = self.depth > self.running  # A cell without mail must not wake to look.
        self._reading = None

    async def refill(self) -> None:
        """Read on from the journal. Raises `JournalUnavailable`, and can then be tried again."""
        ready = self._scheduler.ready if self._scheduler else ()
        if self._scheduler and ready and ready[0][0] not in self._scheduled:
            await self._read_scheduled(self._scheduler)
            return
        self._reading = reading = object()
        taken = set(self._taken)
        read = partial(
            mail.unfinished,
            cell_id=self.owner,
            after=self._seen,
            upto=self._newest,
            rows=min(self.capacity, _PAGE),
            size=self.capacity_bytes,
        )
        try:
            rows, covered = await self._journal.read(read)
        finally:
            if current := self._reading is reading:
                self._reading = None
        if not current:
            return
        taken.update(self._taken, self._scheduled, (item.seq for item in self._window))
        for row in rows:
            if row.seq not in taken:
                self._window.append(self._queued(row))
                self._window_bytes += row.size
        self._seen = covered
        self._spilled = covered < self._newest

    async def _read_scheduled(self, scheduler: Scheduler) -> None:
        self._reading = reading = object()
        seqs = [seq for seq in scheduler.upcoming(_READ_AHEAD) if seq not in self._scheduled]
        try:
            rows = await self._journal.read(partial(mail.deliveries_at, seqs=seqs))
        finally:
            if current := self._reading is reading:
                self._reading = None
        for row in rows if current else ():
            self._keep(self._queued(row))

    def _queued(self, row: mail.StoredDelivery) -> QueuedDelivery:
        old = row.seq <= self._boot_seq
        return QueuedDelivery(*row, "queued", repeated=True, may_have_crashed=old)

    def _pop(self) -> QueuedDelivery:
        item = self._window.popleft()
        self._window_bytes -= item.size
        if self._resumed:
            self._resumed -= 1
        return item

    def _keys(self) -> Scheduler:
        if self._scheduler is None:
            self._scheduler = Scheduler()
        return self._scheduler

    def _keep(self, item: QueuedDelivery) -> None:
        self._scheduled[item.seq] = item
        self._scheduled_bytes += item.size

    def _schedule(self, order: Order) -> None:
        scheduler = self._keys()
        while self._window and len(scheduler.ready) < self.capacity:
            item = self._pop()
            full = len(self._scheduled) >= self.capacity
            waiting = scheduler.waiting
            if item.opened is not None:
                scheduler.resume(item.seq, order(item.message)[0])
            elif item.progress.key is not None:
                scheduler.release(item.progress.key, item.seq)
            else:
                key, barrier = order(item.message)
                scheduler.add(item.seq, key, barrier=barrier)
            # The journal cannot tell what one has been through that has started before.
            needed = item.opened or item.progress.key is not None
            fits = self._scheduled_bytes < self.capacity_bytes
            if needed or (fits and not (full and scheduler.waiting > waiting)):
                self._keep(item)

    def _start_scheduled(self) -> QueuedDelivery | None:
        scheduler = self._keys()
        if not scheduler.ready or scheduler.ready[0][0] not in self._scheduled:
            return None
        seq, key = scheduler.start()
        item = self._scheduled.pop(seq)
        self._scheduled_bytes -= item.size
        item.key = key
        return item


class Mailboxes(dict[str, Mailbox]):
    """Every mailbox, by the id of its owner. One is made when it is first asked for."""

    def __init__(self, journal: Journal, settings: Settings, boot_seq: int) -> None:
        self._arguments = (journal, settings, boot_seq)

    def __missing__(self, owner: str) -> Mailbox:
        self[owner] = mailbox = Mailbox(owner, *self._arguments)
        return mailbox

    def hand_over(self, forward: Mapping[str, str]) -> None:
        """Move all that is unfinished, also what is in hand, from each key to its value."""
        moving = []
        for old, new in ((self[old], self[new]) for old, new in forward.items()):
            old.reload(0)
            taken = [item for item in old._taken.values() if item.state != "ending"]
            moving.append((new, old.depth, old.bytes, old.running, taken, old._scheduler))
            old.depth = old.bytes = old.running = 0
            old._scheduler = None
            for item in taken:
                del old._taken[item.seq]
        for new, depth, size, running, taken, scheduler in moving:
            new.count(depth, size)
            new.running += running
            for item in taken:
                item.owner, new._taken[item.seq] = new.owner, item
            if scheduler:
                new._keys().absorb(scheduler)
