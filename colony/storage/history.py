"""The rows of `mutation_log`. A row is written with its verdict, and again only if it was held."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import apsw
import orjson

from colony.model.json import Json, JsonObject, dumps
from colony.storage.database import open_reader

MAX_REFUSED_CHARACTERS = 32_768

_KEPT_CHARACTERS = 4096
_SHOWN = (
    "id", "scope", "payload_json", "status", "failure_reason", "created_at", "committed_at",
    "error_code", "trace_id", "kind", "graph_version", "author", "undo_of", "summary",
)  # fmt: skip


class LogRow(NamedTuple):
    id: str
    scope: str
    payload_json: str
    status: str
    created_at: int
    kind: str
    verdict_json: str
    trace_id: str | None = None
    author: str | None = None
    undo_of: str | None = None
    message_id: str | None = None
    manifest_index: int | None = None
    failure_reason: str | None = None
    error_code: str | None = None
    committed_at: int | None = None
    graph_version: int | None = None
    inverse_json: str | None = None


class LoggedMutation(NamedTuple):
    status: str
    kind: str
    graph_version: int | None
    inverse: JsonObject | None


def insert(connection: apsw.Connection, row: LogRow) -> None:
    if row.status == "rejected":
        row = _abridged(row)
    columns, marks = ", ".join(row._fields), ", ".join("?" * len(row))
    connection.execute(f"REPLACE INTO mutation_log ({columns}) VALUES ({marks})", row)


def keep_plan(connection: apsw.Connection, id_: str, summary: str, plan: JsonObject) -> None:
    connection.execute("REPLACE INTO mutation_plans VALUES (?, ?, ?)", (id_, summary, dumps(plan)))


def _abridged(row: LogRow) -> LogRow:
    """Anyone who may propose can be refused without end, so a refusal must cost little."""
    if len(row.payload_json) > MAX_REFUSED_CHARACTERS:
        start, size = row.payload_json[:_KEPT_CHARACTERS], len(row.payload_json)
        row = row._replace(payload_json=dumps({"truncated": True, "size": size, "start": start}))
    if len(row.verdict_json) > MAX_REFUSED_CHARACTERS:
        details = (row.failure_reason or "")[:_KEPT_CHARACTERS]
        verdict = orjson.loads(row.verdict_json) | {"details": details, "violations": []}
        row = row._replace(verdict_json=dumps(verdict), failure_reason=details)
    return row._replace(scope=row.scope[:_KEPT_CHARACTERS])


def delete_refusals(connection: apsw.Connection, cutoff: int) -> None:
    """But for those that a person made, whose verdict a repeated decision gets again."""
    connection.execute(
        "DELETE FROM mutation_log WHERE status = 'rejected' AND created_at < ? AND NOT EXISTS ("
        " SELECT 1 FROM gate_cases WHERE id = mutation_log.id"
        " AND case_json ->> 'decision' NOT NULL)",
        (cutoff,),
    )


def verdicts_for(connection: apsw.Connection, message_id: str) -> dict[int, JsonObject]:
    """What this message has been answered already, by manifest index."""
    rows: Any = connection.execute(
        "SELECT manifest_index, verdict_json FROM mutation_log WHERE message_id = ?", (message_id,)
    )
    return {index: orjson.loads(verdict) for index, verdict in rows}


def find(connection: apsw.Connection, mutation_id: str) -> LoggedMutation | None:
    row: Any = connection.execute(
        "SELECT status, kind, graph_version, inverse_json FROM mutation_log WHERE id = ?",
        (mutation_id,),
    ).get
    return row and LoggedMutation(row[0], row[1], row[2], orjson.loads(row[3] or "null"))


def request_and_verdict(connection: apsw.Connection, mutation_id: str) -> tuple[Json, JsonObject]:
    row: Any = connection.execute(
        "SELECT payload_json, verdict_json FROM mutation_log WHERE id = ?", (mutation_id,)
    ).get
    return orjson.loads(row[0]), orjson.loads(row[1])


def undone_by(connection: apsw.Connection, mutation_id: str) -> str | None:
    """`None` while it is in force, as it is again once its undo has been undone."""
    newest = "SELECT max(id) FROM mutation_log WHERE undo_of = ? AND status = 'committed'"
    chain = [mutation_id]
    while undo := connection.execute(newest, (chain[-1],)).get:
        chain.append(undo)
    return None if len(chain) % 2 else chain[1]


def commits_after(database: Path, version: int) -> Iterator[tuple[str, JsonObject]]:
    """The id and the inverse of each, newest first. Nothing is read until one is asked for."""
    with closing(open_reader(database)) as connection:
        rows: Any = connection.execute(
            "SELECT id, inverse_json FROM mutation_log WHERE graph_version > ?"
            " AND inverse_json IS NOT NULL ORDER BY graph_version DESC",
            (version,),
        )
        for mutation_id, inverse in rows:
            yield mutation_id, orjson.loads(inverse)


def page(
    connection: apsw.Connection, since: int | None, limit: int, *, newest: bool
) -> list[JsonObject]:
    """Oldest first. `limit` cuts off the newest, or under `newest` the oldest."""
    order = "DESC" if newest else "ASC"
    which = f"created_at >= ? ORDER BY created_at {order}, mutation_log.rowid {order} LIMIT ?"
    found = _entries(connection, _SHOWN, which, (since or 0, limit))
    return found[::-1] if newest else found


def entry(connection: apsw.Connection, mutation_id: str) -> JsonObject | None:
    """A row of `page`, with the `plan` that was committed, if one is kept."""
    for found in _entries(connection, (*_SHOWN, "plan_json"), "id = ?", (mutation_id,)):
        plan = orjson.loads(found.pop("plan_json") or "null")
        return found | {"plan": plan}
    return None


def _entries(
    connection: apsw.Connection, columns: tuple[str, ...], which: str, values: tuple[Any, ...]
) -> list[JsonObject]:
    rows = connection.execute(
        f"SELECT {', '.join(columns)} FROM mutation_log"
        f" LEFT JOIN mutation_plans ON mutation_id = id WHERE {which}",
        values,
    )
    found: list[JsonObject] = [dict(zip(columns, row, strict=True)) for row in rows]
    return [row | {"undone_by": undone_by(connection, row["id"])} for row in found]
