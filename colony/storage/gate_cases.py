"""The rows of `gate_cases`. A case is JSON text here; the gate gives it meaning."""

from collections.abc import Collection
from typing import Any

import apsw

from colony.model.json import dumps


def put(connection: apsw.Connection, case_id: str, status: str, pending: bool, text: str) -> None:
    row = (case_id, status, pending, text)
    connection.execute("REPLACE INTO gate_cases VALUES (?, ?, ?, 1, ?)", row)


def with_id(connection: apsw.Connection, case_id: str) -> list[str]:
    return _select(connection, "WHERE id = ?", case_id)


def pending(connection: apsw.Connection, status: str) -> list[str]:
    return _select(connection, "WHERE pending AND status = ?", status)


def count_held(connection: apsw.Connection, agent: str | None = None) -> int:
    count: int = connection.execute(
        "SELECT count(*) FROM gate_cases WHERE pending AND status = 'held'"
        " AND (?1 IS NULL OR case_json ->> 'agent' = ?1)",
        (agent,),
    ).get
    return count


def unfinished(connection: apsw.Connection) -> list[str]:
    """Those that are being watched or undone, and those that are not yet signed."""
    return _select(connection, "WHERE (pending OR unsigned) AND (unsigned OR status != 'held')")


def last_ended(connection: apsw.Connection, limit: int) -> list[str]:
    ended = "WHERE status IN ('success', 'failure', 'inconclusive') ORDER BY rowid DESC LIMIT ?"
    return _select(connection, ended, limit)


def unsigned(connection: apsw.Connection, limit: int) -> list[str]:
    """In the order in which they last changed."""
    clause = "INDEXED BY gate_cases_open WHERE unsigned ORDER BY rowid LIMIT ?"
    return _select(connection, clause, limit)


def mark_signed(connection: apsw.Connection, stored: list[str]) -> None:
    """A case that has moved on since it was read stays unsigned."""
    connection.executemany(
        "UPDATE gate_cases SET unsigned = 0 WHERE id = ?1 ->> 'id' AND case_json = ?1",
        [(text,) for text in stored],
    )


def quotes(connection: apsw.Connection, channels: Collection[str]) -> bool:
    """Whether a held case shows a rehearsed turn of one of these conversations."""
    return bool(
        connection.execute(
            "SELECT EXISTS (SELECT 1 FROM gate_cases, json_each(case_json, '$.hold.examples')"
            " WHERE pending AND value ->> 'conversation' IN (SELECT value FROM json_each(?)))",
            (dumps([*channels]),),
        ).get
    )


def drop_examples(connection: apsw.Connection) -> None:
    connection.execute(
        "UPDATE gate_cases SET case_json = json_remove(case_json, '$.hold.examples')"
        " WHERE pending AND json_array_length(case_json, '$.hold.examples')"
    )


def _select(connection: apsw.Connection, clause: str, *values: Any) -> list[str]:
    rows: Any = connection.execute(f"SELECT case_json FROM gate_cases {clause}", values)
    return [stored for (stored,) in rows]
