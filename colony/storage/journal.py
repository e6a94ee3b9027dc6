"""The one writer of `colony.db`: a thread that commits entries in groups, in the order given.

Every promise about crashes rests on this order, so here is all of it.

The Trio thread decides. It routes an emission, numbers the resulting messages, and calls `submit`
with no `await` in between. The order of the calls is therefore the order of the sequence numbers,
and the queue keeps that order on the way to the writer. Entries go there once in each pass of
Trio's loop, because a commit costs much the same for one of them as for twenty.

The writer commits a prefix. It takes all that is waiting and commits it as one transaction. A group
never splits an entry and never skips one that records work already done. After a crash the file
holds the entries up to some point, each of them whole, and none after it. So an entry may rely on
every entry before it without waiting for their commits.

The Trio thread hears of it last. `done` runs after the commit, again in the order of submission.
Whatever has an effect outside memory belongs there: handing mail to a cell, answering a client,
dropping a receipt. Nobody can then have acted on something that a crash takes back.

A disk that refuses is the one exception to the prefix:

    entry                             while the disk refuses
    --------------------------------  ------------------------------------------------
    refusable: a caller waits for it  fails with `JournalUnavailable`; nothing is kept
    any other: the work has happened  is kept in its place, and tried again

Nothing may rely on a refusable entry before its `done`, which is why dropping one is safe.
"""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from traceback import format_tb
from typing import Any, TypeVar

import apsw
import structlog
import trio

from colony.sqlite_faults import FILE_FAULTS
from colony.storage.blobs import BlobStore
from colony.storage.database import open_reader
from colony.storage.turns import WRITTEN

T = TypeVar("T")

LOG_COLUMNS = (
    "seq, id, trace_id, parent_message_id, ttl, from_path, to_path, reply_to, headers,"
    " body_kind, body_payload, created_at, role, emitted_headers, answers"
)
_LOG = (f"INSERT INTO message_log ({LOG_COLUMNS}) VALUES {{}}", 15)
_DELIVER = ("INSERT INTO deliveries (seq, cell_id, size, redacted, extra) VALUES {}", 5)
_FINISH = ("DELETE FROM deliveries WHERE seq IN (VALUES {})", 1)
_TURN = (f"INSERT INTO turns ({', '.join(WRITTEN)}) VALUES {{}}", len(WRITTEN))

_ROWS_PER_STATEMENT = 64
_ENTRIES_PER_COMMIT = 2048
_CROWDED_ENTRIES = 512
_RETRY_SECONDS = 0.25
_READERS = 4

STORAGE_FAULTS = (OSError, *FILE_FAULTS)

log = structlog.get_logger("journal")


class JournalUnavailable(Exception):
    """`colony.db` cannot be used just now. Nothing of the request was stored."""


class JournalFailed(Exception):
    """The writer met an error that no waiting will cure. The colony must stop."""


class JournalEntry:
    """The frequent kinds of write are flat lists of values, so a group binds them at once."""

    __slots__ = (
        "blobs", "deliveries", "done", "error", "finished", "logged", "refusable", "result",
        "steps", "turns",
    )  # fmt: skip

    def __init__(self, done: Callable[[JournalEntry], None], *, refusable: bool = False) -> None:
        self.done = done
        self.refusable = refusable
        self.logged: list[Any] = []
        self.deliveries: list[Any] = []
        self.finished: list[int] = []
        self.turns: tuple[Any, ...] = ()
        self.blobs: dict[str, str | bytes] = {}
        self.steps: list[Callable[[apsw.Connection], object]] = []
        self.result: Any = None  # of the last step
        self.error: Exception | None = None


class _Intake(trio.abc.Instrument):
    """Holds what the tasks of one pass submit, until all of them have run."""

    def __init__(self, queue: SimpleQueue[JournalEntry | None]) -> None:
        self.entries: list[JournalEntry] = []
        self._queue = queue

    def before_io_wait(self, timeout: float) -> None:
        if self.entries:
            self.flush()

    def flush(self) -> None:
        for entry in self.entries:
            self._queue.put(entry)
        self.entries.clear()


class Journal:
    def __init__(self, connection: apsw.Connection, blobs: BlobStore) -> None:
        self.fault: str | None = None
        self.backlog = 0  # entries submitted and not yet done
        self.submitted = 0
        self._failed = trio.Event()
        self._connection = connection
        self._path = Path(connection.filename)
        self._blobs = blobs
        self._queue: SimpleQueue[JournalEntry | None] = SimpleQueue()
        self._intake = _Intake(self._queue)
        self._closing = threading.Event()
        self._writing = threading.Lock()
        self._token = trio.lowlevel.current_trio_token()
        self._readers: list[apsw.Connection] = []
        self._reading = trio.CapacityLimiter(_READERS)
        self._waiting = trio.lowlevel.ParkingLot()

    def submit(self, entry: JournalEntry) -> None:
        self.backlog += 1
        self.submitted += 1
        self._intake.entries.append(entry)

    @property
    def crowded(self) -> bool:
        return self.backlog >= _CROWDED_ENTRIES

    async def room(self) -> None:
        """Wait until a commit leaves the journal uncrowded.

        Without this, cells could outrun it by all of their mail: that would sit in memory, delay
        each request's commit, and run again after a crash.
        """
        if self.crowded:
            await self._waiting.park()

    async def write(self, work: Callable[[apsw.Connection], T], *, refusable: bool = True) -> T:
        """Run `work` in a transaction after all that was submitted before, and await the commit.

        A refusable write always learns its outcome: cancellation waits for it. Any other waits
        out a full disk, so `work` may run more than once, and may still commit if cancelled.
        """
        committed = trio.Event()
        entry = JournalEntry(lambda _: committed.set(), refusable=refusable)
        entry.steps.append(work)
        self.submit(entry)
        with trio.CancelScope(shield=refusable):
            await committed.wait()
        if entry.error:
            raise entry.error
        result: T = entry.result
        return result

    async def read(self, work: Callable[[apsw.Connection], T]) -> T:
        """Run `work` in a thread, on one snapshot of what is committed."""

        def run() -> T:
            try:
                connection = self._readers.pop()
            except IndexError:
                connection = open_reader(self._path)
            try:
                with connection:
                    result = work(connection)
            finally:
                self._readers.append(connection)
            return result

        try:
            return await trio.to_thread.run_sync(run, limiter=self._reading)
        except STORAGE_FAULTS as error:
            raise JournalUnavailable(f"colony.db cannot be read: {error}") from error

    async def alone(self, work: Callable[[apsw.Connection], T]) -> T:
        """Run `work` between two commits and outside any transaction. All traffic waits for it."""

        def run() -> T:
            with self._writing:
                return work(self._connection)

        return await trio.to_thread.run_sync(run)

    def _serve(self) -> None:
        group: list[JournalEntry] = []
        while self._gather(group):
            changes = self._connection.total_changes()
            try:
                with self._writing:
                    self._commit(group)
            except STORAGE_FAULTS as error:
                group = self._survive(group, error)
                if self._closing.wait(_RETRY_SECONDS if group else 0):
                    return
                continue
            except Exception as error:
                self._give_up(group, error)
                return
            if self.fault and self._connection.total_changes() != changes:
                self.fault = None
                log.info("journal_recovered")
            self._token.run_sync_soon(self._complete, group)
            group = []

    def _give_up(self, group: list[JournalEntry], error: Exception) -> None:
        """Commit nothing more, and refuse whoever waits, so that the colony can end."""
        log.error(
            "journal_failed", cause=repr(error), frames="".join(format_tb(error.__traceback__))
        )
        self.fault = f"colony.db can no longer be written: {error!r}"
        self._token.run_sync_soon(self._failed.set)
        while self._gather(group):
            refused = [entry for entry in group if entry.refusable]
            for entry in refused:
                entry.error = JournalUnavailable(self.fault)
            self._token.run_sync_soon(self._complete, refused)
            group = []

    def _gather(self, group: list[JournalEntry]) -> bool:
        """Add what is waiting, first waiting for one entry if there is none. False at the end."""
        for _ in range(_ENTRIES_PER_COMMIT):
            if group and self._queue.empty():
                break
            if (entry := self._queue.get()) is None:
                self._queue.put(None)
                break
            group.append(entry)
        return bool(group)

    def _commit(self, group: Sequence[JournalEntry]) -> None:
        connection = self._connection
        logged: list[Any] = []
        deliveries: list[Any] = []
        finished: list[int] = []
        turns: list[Any] = []
        for entry in group:
            logged += entry.logged
            deliveries += entry.deliveries
            finished += entry.finished
            turns += entry.turns
            for blob_id, text in entry.blobs.items():
                self._blobs.write(blob_id, text.encode() if isinstance(text, str) else text)
        connection.execute("BEGIN IMMEDIATE")
        try:
            for statement, values in (
                (_LOG, logged),
                (_DELIVER, deliveries),
                (_FINISH, finished),
                (_TURN, turns),
            ):
                step = statement[1] * _ROWS_PER_STATEMENT
                for start in range(0, len(values), step):
                    chunk = values[start : start + step]
                    connection.execute(_with_rows(statement, len(chunk)), chunk)
            for entry in group:
                if entry.steps:
                    self._run_steps(entry)
            connection.execute("COMMIT")
        finally:
            if connection.in_transaction:
                connection.execute("ROLLBACK")

    def _run_steps(self, entry: JournalEntry) -> None:
        entry.error = None
        try:
            with self._connection:
                for step in entry.steps:
                    entry.result = step(self._connection)
        except STORAGE_FAULTS:
            raise
        except Exception as error:
            if entry.logged or entry.finished:
                raise  # Half of the entry is written, so this must not commit.
            entry.error = error

    def _survive(self, group: Sequence[JournalEntry], error: Exception) -> list[JournalEntry]:
        """Refuse what can be refused, and return the rest."""
        fault = f"colony.db cannot be written: {error}"
        if self.fault is None:
            log.error("journal_unavailable", cause=fault)
        self.fault = fault
        refused = [entry for entry in group if entry.refusable]
        for entry in refused:
            entry.error = JournalUnavailable(fault)
        self._token.run_sync_soon(self._complete, refused)
        return [entry for entry in group if not entry.refusable]

    def _complete(self, group: Sequence[JournalEntry]) -> None:
        self.backlog -= len(group)
        for entry in group:
            entry.done(entry)
        if self._waiting and not self.crowded:
            self._waiting.unpark_all()

    def _close(self) -> None:
        for connection in self._readers:
            connection.close()


@cache
def _with_rows(statement: tuple[str, int], values: int) -> str:
    text, width = statement
    return text.format(",".join([f"({','.join('?' * width)})"] * (values // width)))


@asynccontextmanager
async def open_journal(connection: apsw.Connection, blobs: BlobStore) -> AsyncIterator[Journal]:
    """Leaving the block commits what was submitted, unless the disk refuses it."""
    journal = Journal(connection, blobs)

    async def serve() -> None:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(
                journal._serve, thread_name="journal", limiter=trio.CapacityLimiter(1)
            )
            await trio.to_thread.run_sync(journal._close)

    async def end_on_failure() -> None:
        await journal._failed.wait()
        raise JournalFailed(journal.fault)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(serve)
        nursery.start_soon(end_on_failure)
        trio.lowlevel.add_instrument(journal._intake)
        try:
            yield journal
        finally:
            trio.lowlevel.remove_instrument(journal._intake)
            journal._intake.flush()
            journal._closing.set()
            journal._queue.put(None)
        nursery.cancel_scope.cancel()
