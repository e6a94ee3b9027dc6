"""Threads in `cell.db`, and the recent ones in memory.

A turn appends one row and changes no other, so it costs the same however long the thread is. A
turn that compacted also stores its whole window, and reading a thread stops at the last such row.
"""

from __future__ import annotations

from collections import OrderedDict
from contextlib import closing, suppress
from typing import NamedTuple

import apsw
import orjson

from cells.agent.window import Window
from colony.cell import CellDb, Delivery, Emission, Erasure, Json, JsonObject, dumps

SCHEMA = """
CREATE TABLE IF NOT EXISTS turns (
    channel TEXT NOT NULL,
    thread TEXT NOT NULL,   -- '' for the conversation itself, else the key of a sub-agent's call
    seq INTEGER NOT NULL,
    user_id TEXT,
    trace_id TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    messages TEXT NOT NULL, -- what this turn added
    window TEXT,            -- all that the model is shown from here on, if that starts anew
    PRIMARY KEY (channel, thread, seq));
"""
CACHE_BYTES = 16 * 1024 * 1024
_TURN_OVERHEAD = 400  # what a turn takes in memory beyond its JSON


class Key(NamedTuple):
    channel: str
    thread: str


class Thread(NamedTuple):
    window: Window = Window()
    last_seq: int = 0

    @property
    def weight(self) -> int:
        return self.window.size + _TURN_OVERHEAD * (len(self.window.turns) + 1)


class Threads:
    def __init__(self, db: CellDb) -> None:
        self._db = db
        self._recent: OrderedDict[Key, Thread] = OrderedDict()
        self._weight = 0

    async def read(self, key: Key) -> Thread:
        return self._recent.get(key) or await self._db.read_batched(lambda c: _load(c, key))

    async def stored_answer(self, delivery: Delivery) -> Emission | None:
        """The answer of a turn that a crash caught between `append` and the end of its delivery."""

        def absent(_: apsw.Connection) -> Json:
            raise LookupError

        with suppress(LookupError):
            _, hop, body = await self._db.once(delivery, 0, absent)
            return Emission(hop, body)
        return None

    async def append(
        self,
        key: Key,
        after: Thread,
        added: list[JsonObject],
        delivery: Delivery,
        answer: Emission,
        *,
        starts_anew: bool,
    ) -> None:
        """Store a turn, once. `after` is the thread that was read, with the turn's last window."""
        message = delivery.message
        row = {
            **key._asdict(),
            "user_id": None if (user := message.context.get("user_id")) is None else str(user),
            "trace_id": message.trace_id,
            "created_at": message.created_at,
            "messages": dumps(added),
            "window": dumps(after.window.turns) if starts_anew else None,
        }
        # If the write is cancelled, nobody knows whether it happened.
        self._drop(key)
        seq, *_ = await self._db.once_batched(
            delivery, 0, lambda c: [c.execute(_APPEND, row).get, answer.hop, answer.body]
        )
        # Another turn came between only if `cell.order_by` lets a conversation run side by side.
        if seq == after.last_seq + 1:
            self._keep(key, Thread(after.window, seq))

    def forget(self) -> None:
        self._recent.clear()
        self._weight = 0

    def _keep(self, key: Key, thread: Thread) -> None:
        self._drop(key)
        self._recent[key] = thread
        self._weight += thread.weight
        while self._weight > CACHE_BYTES:
            self._drop(next(iter(self._recent)))

    def _drop(self, key: Key) -> None:
        if thread := self._recent.pop(key, None):
            self._weight -= thread.weight


_APPEND = """
INSERT INTO turns VALUES (
    :channel, :thread,
    (SELECT coalesce(max(seq), 0) + 1 FROM turns WHERE channel = :channel AND thread = :thread),
    :user_id, :trace_id, :created_at, :messages, :window)
RETURNING seq
"""
_NEWEST_FIRST = """
SELECT seq, coalesce(window, messages), window IS NOT NULL FROM turns
WHERE channel = ? AND thread = ? ORDER BY seq DESC
"""


def _load(connection: apsw.Connection, key: Key) -> Thread:
    parts, last_seq = [], 0
    with closing(connection.execute(_NEWEST_FIRST, key)) as rows:
        for seq, turns, is_whole in rows:
            last_seq = last_seq or seq
            parts.append(orjson.loads(turns))
            if is_whole:
                break
    window = Window()
    for part in reversed(parts):
        window = window.plus(part)
    return Thread(window, last_seq)


def erase(connection: apsw.Connection, erasure: Erasure) -> int:
    # A thread outlives the log, which then no longer says whose it is.
    connection.execute(
        "DELETE FROM turns WHERE channel IN (SELECT value FROM json_each(?1)"
        " UNION SELECT channel FROM turns WHERE ?2 NOT NULL AND user_id = ?2)",
        (dumps([*erasure.channels]), erasure.user_id),
    )
    return connection.changes()
