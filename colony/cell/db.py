"""A cell's own SQLite file. Every call runs in a worker thread, one at a time."""

from __future__ import annotations

import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import apsw
import orjson
import trio

from colony.cell.batches import Batcher, Work
from colony.cell.delivery import Delivery
from colony.model.bundle import sha256
from colony.model.json import Json, JsonObject, dumps
from colony.sqlite_faults import FILE_FAULTS

T = TypeVar("T")

FORMAT_VERSION = "1"
RECEIPTS = "_colony_receipts"
# For a cell type's own bookkeeping, which `transfer` must not take for content.
NOTES = "_colony_notes"
SEEDED_FROM = "seed_sha256"  # in `meta`, so that a later edit of a seed can be reported
RUNTIME_TABLES = frozenset({"last_input", "meta", "params", RECEIPTS, NOTES})
BUSY_SECONDS = 30.0

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS system (
    slot_path TEXT PRIMARY KEY, value TEXT NOT NULL, updated_at INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS last_input (
    id INTEGER PRIMARY KEY CHECK (id = 1), message_json TEXT NOT NULL,
    received_at INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS params (
    key TEXT PRIMARY KEY, value TEXT NOT NULL, updated_at INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS {RECEIPTS} (
    message_id TEXT NOT NULL, call INTEGER NOT NULL, reply TEXT NOT NULL,
    PRIMARY KEY (message_id, call)) WITHOUT ROWID;
INSERT OR IGNORE INTO meta VALUES ('schema_version', '{FORMAT_VERSION}');
"""


class QueryTimeout(Exception):
    """A call ran past its `timeout_ms`. It was interrupted and has written nothing."""


class Postponed(Exception):
    """The file cannot take a write just now, so the message waits and is handled again.

    It is no `apsw.Error`, which a cell may catch to answer a bad request.
    """


class Schema(Protocol):
    """The part of a cell type that shapes and fills its `cell.db`."""

    def open_db(self, connection: apsw.Connection, params: Any) -> None: ...

    def seed(self, connection: apsw.Connection, params: Any, directory: Path) -> None: ...


@contextmanager
def transaction(connection: apsw.Connection) -> Iterator[None]:
    """Takes the write lock first: a busy timeout does not cover upgrading a read lock."""
    connection.execute("BEGIN IMMEDIATE")
    try:
        yield
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")


def seeds_digest(directory: Path) -> str | None:
    digests = []
    for path in filter(Path.is_file, sorted((directory / "seed").glob("[!.]*.jsonl"))):
        digests.append(f"{path.name} {sha256(path.read_bytes())}")
    return sha256(os.fsencode("\n".join(digests))) if digests else None


def connect(
    kind: Schema, params: Any, directory: Path, *, durable: bool = False
) -> apsw.Connection:
    """Open `cell.db`, creating and seeding it in one transaction if need be. Blocks."""
    path = directory / "cell.db"
    if not path.exists():
        path.touch(mode=0o600)
    connection = apsw.Connection(str(path))
    try:
        connection.set_busy_timeout(1000)
        connection.pragma("journal_mode", "wal")
        connection.pragma("synchronous", "full" if durable else "normal")
        connection.pragma("journal_size_limit", 8 * 1024 * 1024)
        with transaction(connection):
            fresh = not connection.execute("SELECT count(*) FROM sqlite_schema").get
            connection.execute(_SCHEMA)
            kind.open_db(connection, params)
            if fresh:
                kind.seed(connection, params, directory)
                if digest := seeds_digest(directory):
                    connection.execute("REPLACE INTO meta VALUES (?, ?)", (SEEDED_FROM, digest))
    except BaseException:
        connection.close()
        raise
    return connection


def forget_messages(connection: apsw.Connection, message_ids: list[str]) -> int:
    """Delete what the runtime's own tables may quote of these finished messages, and count it."""
    if not message_ids:
        return 0
    before = connection.total_changes()
    connection.execute(
        f"DELETE FROM {RECEIPTS} WHERE message_id IN (SELECT value FROM json_each(?));"
        "DELETE FROM last_input",  # which does not say whose it is
        (dumps(message_ids),),
    )
    if connection.table_exists("main", NOTES):
        connection.execute(
            f"""DELETE FROM {NOTES} WHERE json_valid(note)
            AND note ->> 'message_id' IN (SELECT value FROM json_each(?))""",
            (dumps(message_ids),),
        )
    return connection.total_changes() - before


def has_content(connection: apsw.Connection) -> bool:
    """Whether a table of the cell's own has a row."""
    tables: Any = connection.execute(
        "SELECT name FROM pragma_table_list WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    ).fetchall()
    own = (name.replace('"', '""') for (name,) in tables if name not in RUNTIME_TABLES)
    return any(connection.execute(f'SELECT 1 FROM "{name}" LIMIT 1').get for name in own)


class CellDb:
    """Cancelling a call interrupts its SQL and rolls it back. A call that returns has committed.

    `work` must not hand out a cursor: fetch the rows before returning.
    """

    def __init__(self, open_: Callable[[], apsw.Connection], turn: trio.CapacityLimiter) -> None:
        self._open = open_
        self._connection: apsw.Connection | None = None
        self._turn = turn
        self._spent: list[str] = []
        self._receipted: set[str] = set()

    async def read(
        self, work: Callable[[apsw.Connection], T], *, timeout_ms: int | None = None
    ) -> T:
        """Run `work` outside a transaction."""
        with trio.move_on_after(float("inf") if timeout_ms is None else timeout_ms / 1000):
            return await trio.to_thread.run_sync(self._run, work, limiter=self._turn)
        raise QueryTimeout(f"cell.db did not answer within {timeout_ms} ms")

    async def read_batched(self, work: Callable[[apsw.Connection], T]) -> T:
        """Like `read`, for short work of many tasks at once. `work` may run twice."""
        result: T = await self._reads.submit(work)
        return result

    async def write(
        self, work: Callable[[apsw.Connection], T], *, timeout_ms: int | None = None
    ) -> T:
        """Run `work` in one transaction, which an exception rolls back."""

        def run(connection: apsw.Connection) -> T:
            with transaction(connection):
                return work(connection)

        return await self.read(run, timeout_ms=timeout_ms)

    async def once(
        self,
        delivery: Delivery,
        call: int,
        work: Callable[[apsw.Connection], Json],
        *,
        timeout_ms: int | None = None,
    ) -> Json:
        """Like `write`, but a repeat of the same `call` of a message returns the first result.

        That result is stored until the delivery's end is committed: put no secret in it.
        A full disk, or a locked or damaged file, raises `Postponed`. Let it pass.
        """
        return await self._once(delivery, call, work, partial(self.write, timeout_ms=timeout_ms))

    async def once_batched(
        self, delivery: Delivery, call: int, work: Callable[[apsw.Connection], Json]
    ) -> Json:
        """Like `once`, but calls that wait together share a commit. `work` may be run again."""
        return await self._once(delivery, call, work, self._writes.submit)

    @cached_property
    def _reads(self) -> Batcher:
        return Batcher(self.read)

    @cached_property
    def _writes(self) -> Batcher:
        return Batcher(self.write)

    async def _once(
        self, delivery: Delivery, call: int, work: Work, write: Callable[[Work], Awaitable[Json]]
    ) -> Json:
        key = (delivery.message.id, call)
        spent, self._spent = self._spent, []

        def run(connection: apsw.Connection) -> Json:
            if spent:
                forget = f"DELETE FROM {RECEIPTS} WHERE message_id = ?"
                connection.executemany(forget, [(message_id,) for message_id in spent])
            if delivery.repeated or delivery.resumed:
                find = f"SELECT reply FROM {RECEIPTS} WHERE message_id = ? AND call = ?"
                if (stored := connection.execute(find, key).get) is not None:
                    return orjson.loads(stored)
            result = work(connection)
            connection.execute(f"INSERT INTO {RECEIPTS} VALUES (?, ?, ?)", (*key, dumps(result)))
            return result

        self._receipted.add(key[0])
        try:
            return await write(run)
        except BaseException as error:
            self._spent += spent
            if isinstance(error, FILE_FAULTS):
                raise Postponed(str(error)) from None
            raise

    async def overlay(self) -> JsonObject:
        """The params that messages have changed."""
        rows = await self.read(lambda c: c.execute("SELECT key, value FROM params").fetchall())
        return {str(key): orjson.loads(str(value)) for key, value in rows}

    def release(self, message_id: str) -> None:
        """For the runtime: the delivery's end is committed, so its receipts may go."""
        if message_id in self._receipted:
            self._receipted.remove(message_id)
            self._spent.append(message_id)

    async def aclose(self, *, settled: bool) -> None:
        """For the runtime. `settled`: no delivery is unfinished, so no receipt is needed."""

        def close(connection: apsw.Connection) -> None:
            connection.set_busy_handler(None)
            try:
                if settled and connection.execute(f"SELECT 1 FROM {RECEIPTS} LIMIT 1").get:
                    connection.execute(f"DELETE FROM {RECEIPTS}")
            except apsw.Error:
                pass  # They are harmless, and the next close tries again.
            finally:
                self.disconnect()

        with trio.CancelScope(shield=True):
            async with self._turn:
                if self._connection:
                    await trio.to_thread.run_sync(close, self._connection)

    def disconnect(self) -> None:
        """For the runtime, which holds the turn. The next call opens the file where it then is."""
        if self._connection:
            self._connection.close()
        self._connection = None

    def _run(self, work: Callable[[apsw.Connection], T]) -> T:
        if self._connection is None:
            self._connection = self._open()
            self._connection.set_progress_handler(_stop_if_cancelled, 100_000)
            self._connection.set_busy_handler(_wait_for_lock)
        return work(self._connection)


def _stop_if_cancelled() -> bool:
    trio.from_thread.check_cancelled()
    return False


def _wait_for_lock(attempts: int) -> bool:
    trio.from_thread.check_cancelled()
    time.sleep(0.01)
    return attempts < BUSY_SECONDS / 0.01
