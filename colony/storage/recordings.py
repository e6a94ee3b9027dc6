"""Whole traces from the log, and which of them a rehearsal takes. Every function blocks.

Each query follows an index from the newest row, so none costs more as the log grows.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import apsw
import orjson

from colony.evaluation.recording import Recording, Row
from colony.model.json import JsonObject
from colony.storage.blobs import JSON, BlobStore

MAX_ROWS = 5000
GRAPH = ""  # in `changed_after`


class Place(NamedTuple):
    """Where to find a recording."""

    trace_id: str
    message_id: str


class Unreadable(Exception):
    """Says why, as in "its trace is no longer in the log"."""


def read(connection: apsw.Connection, blobs: BlobStore, place: Place) -> Recording:
    """Raises `Unreadable`."""
    logged: Any = connection.execute(
        "SELECT seq, id, parent_message_id, reply_to, to_path, ttl, headers, body_kind,"
        " body_payload, emitted_headers, answers, role FROM message_log"
        " INDEXED BY message_log_trace WHERE trace_id = ? ORDER BY seq LIMIT ?",
        (place.trace_id, MAX_ROWS + 1),
    ).fetchall()
    if len(logged) > MAX_ROWS:
        raise Unreadable(f"its trace has more than {MAX_ROWS} messages")
    rows: dict[str, Row] = {}
    for *start, text, kind, payload, emitted, answers, role in logged:
        headers = orjson.loads(text)
        own = None if emitted is None else (orjson.loads(emitted) if emitted else headers)["hop"]
        body = _body(blobs, kind, payload)
        row = Row._make(
            (*start, headers["context"], headers["hop"], body, own, answers, role, None, True)
        )
        rows[row.id] = row
    letters: Any = connection.execute(
        "SELECT error_code, message_json FROM dead_letters WHERE trace_id = ? ORDER BY id LIMIT ?",
        (place.trace_id, MAX_ROWS),
    )
    for cause, text in letters:
        dead = orjson.loads(text)
        row = rows.get(dead["id"]) or _never_arrived(blobs, dead, cause)
        rows[row.id] = row._replace(death=cause)
    recording = Recording(rows.values(), place.message_id)
    if not recording.rows:
        raise Unreadable("its trace is no longer in the log")
    return recording


def _never_arrived(blobs: BlobStore, dead: JsonObject, cause: str) -> Row:
    context, hop = (dead["headers"].get(key, {}) for key in ("context", "hop"))
    start = (0, dead["id"], dead.get("parent_message_id"), dead.get("reply_to"), dead["target"])
    body = _body(blobs, dead["body_kind"], dead["body_payload"])
    own = hop if cause == "no_route" else None
    return Row(*start, dead["ttl"], context, hop, body, own, arrived=False)


def _body(blobs: BlobStore, kind: str, payload: str) -> JsonObject:
    if kind != "blob":
        body: JsonObject = orjson.loads(payload)
    elif blob := blobs.read(payload, only=JSON):
        body = orjson.loads(blob[1])
    else:
        raise Unreadable("a body of its trace is no longer stored")
    return body


def is_under_way(connection: apsw.Connection, trace_id: str) -> bool:
    """Whether a message of the trace is queued, or waits for a delay or a retry."""
    return bool(
        connection.execute(
            "SELECT EXISTS (SELECT 1 FROM message_log INDEXED BY message_log_trace"
            "  CROSS JOIN deliveries USING (seq) WHERE trace_id = ?1)"
            " OR EXISTS (SELECT 1 FROM deferred INDEXED BY deferred_trace"
            "  WHERE trace_id = ?1 AND kind IN ('delay', 'retry'))",
            (trace_id,),
        ).get
    )


def last_turns(connection: apsw.Connection, limit: int) -> list[Place]:
    """Those that a person began, newest first."""
    rows: Any = connection.execute(
        "SELECT trace_id, message_id FROM turns WHERE NOT late ORDER BY id DESC LIMIT ?", (limit,)
    )
    return list(map(Place._make, rows))


def last_traces(connection: apsw.Connection, limit: int) -> list[Place]:
    """Newest first. It looks at 200 rows for each one that is asked for, at most."""
    rows: Any = connection.execute(
        "SELECT trace_id, id FROM message_log"
        " WHERE seq > (SELECT max(seq) FROM message_log) - 200 * ?1"
        " AND parent_message_id IS NULL AND emitted_headers IS NOT NULL ORDER BY seq DESC LIMIT ?1",
        (limit,),
    )
    return list(map(Place._make, rows))


def mark_changed(connection: apsw.Connection, cell_ids: Iterable[str], seq: int) -> None:
    """A mutation has changed the graph and these cells, after row `seq` of the log."""
    rows = [(cell_id, seq) for cell_id in (GRAPH, *cell_ids)]
    connection.executemany("REPLACE INTO changed_after VALUES (?, ?)", rows)


def last_change(connection: apsw.Connection, cell_ids: Iterable[str]) -> int:
    """The last row of the log before a mutation last changed one of these cells."""
    sql = "SELECT seq FROM changed_after WHERE cell_id = ?"
    rows: Any = connection.executemany(sql, [(cell_id,) for cell_id in cell_ids])
    return max((seq for (seq,) in rows), default=0)


def changed_after(connection: apsw.Connection) -> dict[str, int]:
    rows: Any = connection.execute("SELECT cell_id, seq FROM changed_after")
    return dict(rows)
