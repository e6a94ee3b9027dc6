"""The rows of `deferred` and `call_decisions`: messages that wait for a time or for a person."""

from typing import Any, Literal, NamedTuple, TypeAlias

import apsw
import orjson

from colony.model.json import dumps
from colony.model.message import Message
from colony.storage.mail import Progress

Kind: TypeAlias = Literal["delay", "retry", "defer", "approval"]

# These are on their way, so their trace has not settled. The others may wait for days.
SCHEDULED = ("delay", "retry")

_SELECT = "SELECT id, kind, node_id, due, message_json, progress_json FROM deferred"


class Deferred(NamedTuple):
    id: str
    kind: Kind
    node_id: str
    due: float | None
    message: Message
    progress: Progress


def insert(connection: apsw.Connection, row: Deferred) -> None:
    message, progress = dumps(row.message.to_json()), dumps(tuple(row.progress))
    values = (row.id, row.kind, row.node_id, row.message.trace_id, row.due, message, progress)
    connection.execute("INSERT INTO deferred VALUES (?, ?, ?, ?, ?, ?, ?)", values)


def delete(connection: apsw.Connection, id_: str) -> None:
    connection.execute("DELETE FROM deferred WHERE id = ?", (id_,))


def due(connection: apsw.Connection, now: float, limit: int) -> tuple[list[Deferred], float | None]:
    """The first that are due, and when the next one after `now` is."""
    rows = _select(connection, "WHERE due <= ? ORDER BY due, rowid LIMIT ?", now, limit)
    return rows, connection.execute("SELECT min(due) FROM deferred WHERE due > ?", (now,)).get


def awaiting_approval(connection: apsw.Connection, limit: int) -> list[Deferred]:
    return _select(connection, "WHERE due IS NULL ORDER BY rowid LIMIT ?", limit)


def find(connection: apsw.Connection, id_: str) -> Deferred | None:
    return next(iter(_select(connection, "WHERE id = ?", id_)), None)


def count_scheduled(connection: apsw.Connection) -> int:
    count: int = connection.execute(f"SELECT count(*) FROM deferred WHERE kind IN {SCHEDULED}").get
    return count


def is_scheduled(connection: apsw.Connection, trace_id: str) -> bool:
    sql = f"SELECT 1 FROM deferred WHERE trace_id = ? AND kind IN {SCHEDULED} LIMIT 1"
    return bool(connection.execute(sql, (trace_id,)).get)


def decide(connection: apsw.Connection, id_: str, decision: str, person: str, now: int) -> None:
    values = (id_, decision, person, now)
    connection.execute("INSERT INTO call_decisions VALUES (?, ?, ?, ?)", values)


def decision_on(connection: apsw.Connection, id_: str) -> tuple[str, str] | None:
    """What was decided, and by whom."""
    find = "SELECT decision, decided_by FROM call_decisions WHERE id = ?"
    found: tuple[str, str] | None = connection.execute(find, (id_,)).get
    return found


def _select(connection: apsw.Connection, clause: str, *values: Any) -> list[Deferred]:
    rows: Any = connection.execute(f"{_SELECT} {clause}", values)
    return [
        Deferred(
            id_, kind, node_id, at, Message.from_json(orjson.loads(message)),
            Progress(*orjson.loads(progress)),
        )
        for id_, kind, node_id, at, message, progress in rows
    ]  # fmt: skip
