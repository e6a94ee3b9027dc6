"""The index of turns: who said what to which agent, and what came of it. Every function blocks.

A row holds what a list shows. The turn's calls stay in the log, where `calls` finds them.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import apsw
import orjson

from colony.model.json import Json, JsonObject, dumps
from colony.model.turns import parsed, turns
from colony.storage.blobs import JSON, BlobStore


class Turn(NamedTuple):
    id: int
    trace_id: str
    message_id: str  # of the row in the log that began it
    agent: str  # its address at the time
    channel: str
    user_id: str | None
    created_at: int  # when it ended
    seconds: float
    late: bool  # begun by a late result, so `text` is empty
    error_code: str | None
    cost: float
    graph_version: int
    text: str
    answer: str  # or the text of the error


class ToolCall(NamedTuple):
    name: str
    arguments: Json  # the model's text, if that is no JSON
    result: str | None = None  # None if it was never sent
    error_code: str | None = None
    pending: bool = False  # `result` is a notice, and the outcome begins a later turn


class Answered(NamedTuple):
    """The first answer to one of a turn's calls."""

    step: str  # `model:<round>...`, `summary:...` or `tool:<round>.<index>:<name>:<id>`
    hop: JsonObject
    body: JsonObject


BATCH_BYTES = 256 * 1024
WRITTEN = Turn._fields[1:]
_SELECT = f"SELECT {', '.join(Turn._fields)} FROM turns"


def after(connection: apsw.Connection, turn_id: int, limit: int) -> list[Turn]:
    """Oldest first, for whoever follows the turns as they come. Long ones come few at a time."""
    rows: Any = connection.execute(
        "SELECT id FROM turns WHERE id > ? ORDER BY id LIMIT ?", (turn_id, limit)
    )
    ids = fitting(connection, [id_ for (id_,) in rows], BATCH_BYTES)
    return with_ids(connection, ids)[::-1]


def is_full(batch: Sequence[Turn], limit: int) -> bool:
    """Whether `after` may have left turns for a next batch. A character has up to four bytes."""
    size = sum(len(turn.text) + len(turn.answer) for turn in batch)
    return len(batch) >= limit or 4 * size >= BATCH_BYTES


def fitting(connection: apsw.Connection, ids: Sequence[int], max_bytes: int) -> list[int]:
    """The first of `ids`, up to the one with which their texts reach `max_bytes`."""
    size = "SELECT octet_length(text) + octet_length(answer) FROM turns WHERE id = ?"
    for count, id_ in enumerate(ids, 1):
        if (max_bytes := max_bytes - (connection.execute(size, (id_,)).get or 0)) <= 0:
            return list(ids[:count])
    return list(ids)


def with_ids(connection: apsw.Connection, ids: Sequence[int]) -> list[Turn]:
    """Newest first."""
    chosen = "WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id DESC"
    return _select(connection, chosen, dumps(ids))


def answers(connection: apsw.Connection, blobs: BlobStore, turn: Turn) -> Iterator[Answered]:
    """What the turn's models and tools answered, in the order of arrival."""
    rows: Any = connection.execute(
        "SELECT answers, headers, body_kind, body_payload, min(seq) FROM message_log"
        " INDEXED BY message_log_trace WHERE trace_id = ? AND instr(answers, ?) = 1"
        " GROUP BY answers ORDER BY min(seq)",
        (turn.trace_id, f"{turn.message_id}/"),
    ).fetchall()
    return (_answered(blobs, *row[:4]) for row in rows)


def calls(connection: apsw.Connection, blobs: BlobStore, turn: Turn) -> list[ToolCall]:
    """In the order that the model made them. A late turn starts with the result that began it."""
    found: list[ToolCall] = []
    opening = "SELECT answers, headers, body_kind, body_payload FROM message_log WHERE id = ?"
    rows: Any = connection.execute(opening, (turn.message_id,)).fetchall() if turn.late else ()
    for late in (_answered(blobs, *row) for row in rows[:1]):
        name = late.step.partition(":")[2].partition(":")[2].partition(":")[0]
        found.append(_with_result(ToolCall(name, None), late))
    round_start = 0
    for answered in answers(connection, blobs, turn):
        kind, _, place = answered.step.partition(":")
        if kind == "model":
            round_start = len(found)
            found += _asked_for(answered.body)
        elif kind == "tool":
            index = round_start + int(place.partition(":")[0].partition(".")[2])
            if index < len(found):  # The model's reply may be a blob that is gone.
                found[index] = _with_result(found[index], answered)
    return found


def delete_old(connection: apsw.Connection, cutoff: int, limit: int) -> int:
    """Some of those before `cutoff` whose trace has left the log."""
    deleted = connection.execute(
        "DELETE FROM turns WHERE id IN (SELECT id FROM turns WHERE created_at < ? AND NOT EXISTS"
        " (SELECT 1 FROM message_log WHERE trace_id = turns.trace_id) LIMIT ?) RETURNING id",
        (cutoff, limit),
    )
    return len(deleted.fetchall())


def _select(connection: apsw.Connection, clause: str, *values: Any) -> list[Turn]:
    rows: Any = connection.execute(f"{_SELECT} {clause}", values)
    return [turn._replace(late=bool(turn.late)) for turn in map(Turn._make, rows)]


def _answered(blobs: BlobStore, call_id: str, headers: str, kind: str, payload: str) -> Answered:
    if kind == "blob":
        blob = blobs.read(payload, only=JSON)
        payload = blob[1].decode() if blob else "{}"
    return Answered(call_id.partition("/")[2], orjson.loads(headers)["hop"], orjson.loads(payload))


def _asked_for(reply: JsonObject) -> Iterator[ToolCall]:
    for part in turns(reply):
        if (part.get("origin"), part.get("type")) == ("assistant", "tool_call"):
            match parsed(part.get("text")):
                case {"name": str() as name, **rest}:
                    yield ToolCall(name, parsed(rest.get("arguments") or "{}"))


def _with_result(call: ToolCall, answered: Answered) -> ToolCall:
    said, hop = turns(answered.body), answered.hop
    return call._replace(
        result=str(said[-1].get("text") or "") if said else dumps(answered.body),
        error_code=hop.get("error_code"),
        pending=hop.get("route") == "pending",
    )
