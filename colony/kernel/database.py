"""The SQLite file behind a kernel.

No state is cached in Python, so a rolled-back or killed call leaves nothing half done.
"""

import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import apsw

from colony.model.json import Json

MEMORY = ":memory:"
SCHEMA_VERSION = 1

StrPath: TypeAlias = str | os.PathLike[str]


def encode(value: Json) -> str:
    """Evidence is the caller's and may hold any object; what JSON cannot hold is kept as text."""
    return json.dumps(value, default=str, skipkeys=True)


class Database:
    """One connection, which any thread may use; a lock takes them in turn."""

    def __init__(self, path: StrPath = MEMORY, *, full_sync: bool = False) -> None:
        self.path = os.fspath(path)
        self.full_sync = full_sync
        self._lock = threading.RLock()
        self._on_commit: list[tuple[str, Callable[[], None]]] = []
        try:
            # Closing any descriptor of a file drops this process's locks on it, so look first.
            if self.path not in (MEMORY, "") and not Path(self.path).exists():
                Path(self.path).touch(mode=0o600)
            self._connection = apsw.Connection(self.path)
            self._connection.set_busy_timeout(10_000)
            self.run("PRAGMA journal_mode=WAL")
            self.run(f"PRAGMA synchronous={'FULL' if full_sync else 'NORMAL'}")
            self.run("CREATE TABLE IF NOT EXISTS kernel_state (key TEXT PRIMARY KEY, value TEXT)")
        except (OSError, apsw.Error) as error:
            raise ValueError(f"{self.path}: cannot open the kernel's database: {error}") from error
        if self.setdefault("schema_version", SCHEMA_VERSION) > SCHEMA_VERSION:
            self.close()
            raise ValueError(f"{self.path}: written by a later release of Colony; upgrade it")

    def run(self, sql: str, *values: Any) -> list[tuple[Any, ...]]:
        with self._lock:
            return list(self._connection.execute(sql, values))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. Transactions nest, and the outermost one commits."""
        with self._lock:
            outermost = not self._connection.in_transaction
            waiting = len(self._on_commit)
            self.run("BEGIN IMMEDIATE" if outermost else "SAVEPOINT nested")
            try:
                yield
                self.run("COMMIT" if outermost else "RELEASE nested")
            except BaseException:
                del self._on_commit[waiting:]
                if self._connection.in_transaction:
                    self.run("ROLLBACK" if outermost else "ROLLBACK TO nested; RELEASE nested")
                raise
            if outermost:
                actions, self._on_commit = dict(self._on_commit), []
                for action in actions.values():
                    action()

    def after_commit(self, key: str, action: Callable[[], None]) -> None:
        """Run the last `action` of each `key` if and when the open transaction commits."""
        self._on_commit.append((key, action))

    def get(self, key: str, default: Json = None) -> Json:
        rows = self.run("SELECT value FROM kernel_state WHERE key = ?", key)
        return json.loads(rows[0][0]) if rows else default

    def put(self, key: str, value: Json) -> None:
        self.run("INSERT OR REPLACE INTO kernel_state VALUES (?, ?)", key, encode(value))

    def setdefault(self, key: str, value: Json) -> Json:
        self.run("INSERT OR IGNORE INTO kernel_state VALUES (?, ?)", key, encode(value))
        return self.get(key)

    def close(self) -> None:
        with self._lock:
            self._connection.close()


def opened(db: StrPath | Database) -> Database:
    """A subsystem shares its kernel's database. Alone, it opens its own."""
    return db if isinstance(db, Database) else Database(db)
