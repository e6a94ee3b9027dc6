"""The calls that have crossed, in `cell.db`, for what the other colony says after its first word.

| it says                          | the call is        | so it                                 |
|----------------------------------|--------------------|---------------------------------------|
| a further notice                 |                    | is dropped: the caller has had one    |
| its final answer                 | open               | is kept until the delivery takes it   |
| its final answer                 | closed, by a limit | goes back as a late answer            |
| a late answer                    |                    | goes back as a late answer            |

A call that has had a notice may wait for days, so it is taken up again after a restart.
"""

from typing import Any

import apsw
import orjson

from colony.cell import Emission, Json, dumps

_SCHEMA = """
CREATE TABLE IF NOT EXISTS calls (
    turn_id TEXT PRIMARY KEY,
    way_back TEXT NOT NULL,
    noticed INTEGER NOT NULL DEFAULT 0,
    final TEXT,
    closed INTEGER NOT NULL DEFAULT 0,
    touched_at INTEGER NOT NULL DEFAULT (unixepoch()));
CREATE INDEX IF NOT EXISTS calls_by_age ON calls (touched_at);
"""


def create(connection: apsw.Connection) -> None:
    connection.execute(_SCHEMA)


def open_call(connection: apsw.Connection, turn_id: str, way_back: str, keep_seconds: int) -> None:
    """Also forgets old calls, but none that waits for its final answer."""
    connection.execute(
        "DELETE FROM calls WHERE touched_at < unixepoch() - ? AND (closed OR NOT noticed);"
        "INSERT OR IGNORE INTO calls (turn_id, way_back) VALUES (?, ?)",
        (keep_seconds, turn_id, way_back),
    )


def forget(connection: apsw.Connection, turn_id: str) -> None:
    connection.execute("DELETE FROM calls WHERE turn_id = ?", (turn_id,))


def notice(connection: apsw.Connection, turn_id: str) -> None:
    connection.execute("UPDATE calls SET noticed = 1 WHERE turn_id = ?", (turn_id,))


def noticed(connection: apsw.Connection) -> set[str]:
    return {str(row[0]) for row in connection.execute("SELECT turn_id FROM calls WHERE noticed")}


def has_final(connection: apsw.Connection, turn_id: str) -> bool:
    find = "SELECT closed OR final IS NOT NULL FROM calls WHERE turn_id = ?"
    return bool(connection.execute(find, (turn_id,)).get)


def hear(connection: apsw.Connection, turn_id: str, answer: Emission) -> str | bool:
    """The way back for a late answer. Otherwise, whether it was part of a call."""
    find = "SELECT way_back, closed FROM calls WHERE turn_id = ?"
    row: Any = connection.execute(find, (turn_id,)).get
    if row is None or answer.hop.get("route") == "pending":
        return row is not None
    way_back, closed = row
    if closed or answer.hop.get("late"):
        return str(way_back)
    keep = "UPDATE calls SET final = coalesce(final, ?) WHERE turn_id = ?"
    connection.execute(keep, (dumps(answer[:2]), turn_id))
    return True


def close(connection: apsw.Connection, turn_id: str, otherwise: Emission) -> Json:
    """The hop and body to answer with."""
    final = connection.execute("SELECT final FROM calls WHERE turn_id = ?", (turn_id,)).get
    update = "UPDATE calls SET closed = 1, final = NULL, touched_at = unixepoch() WHERE turn_id = ?"
    connection.execute(update, (turn_id,))
    return otherwise[:2] if final is None else orjson.loads(final)
