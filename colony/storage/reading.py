"""Reading the message log and the dead letters for people. Every function blocks.

Wherever a filter has an index, the statement names it, so its cost does not depend on the size of
the log. The other filters scan, for as long as `bounded` allows.
"""

import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import apsw
import orjson

from colony.model.json import Json, JsonObject
from colony.storage.blobs import JSON, BlobStore

MAX_SECONDS = 10
MAX_PAGE_BYTES = 16 * 1024 * 1024

_ID_END = re.compile(r"[0-9a-fA-F-]{8,36}")
_ROW = (
    "id", "trace_id", "parent_message_id", "correlation_id", "ttl", "from_path", "to_path",
    "reply_to", "headers_json", "body_kind", "body_payload", "created_at",
)  # fmt: skip
_SELECT_ROW = f"SELECT {', '.join(_ROW).replace('headers_json', 'headers')} FROM message_log"
_LETTER = (
    "id", "sender_path", "original_target", "resolved_target", "error_code", "trace_id",
    "created_at", "message_id", "redacted", "detail",
)  # fmt: skip
_SELECT_LETTER = f"SELECT {', '.join(_LETTER)} FROM dead_letters"
_LETTER_FILTERS = ("id", "trace_id", "error_code", "since")
_LETTER_SEARCH = (*_LETTER_FILTERS, "letter_text")
_SEARCH = ("text", "path", "since", "until")
_PAGE = "LIMIT :limit OFFSET :offset"
_NEWEST = "ORDER BY created_at DESC, id DESC"

# LIKE is quick but folds only ASCII, so GLOB has the last word.
_HAS = "({0} LIKE :like ESCAPE '\\' AND {0} GLOB :glob)"
_AT = "({0} = :path OR instr({0}, rtrim(:path, '/') || '/') = 1)"
_TEXTS = "headers", "iif(body_kind = 'blob', blob_text(body_payload), body_payload)"
_LETTER_TEXTS = "message_json", "detail", "blob_text(message_json ->> '$.body_payload')"

_TESTS = {
    "text": "(id LIKE :id_end OR trace_id LIKE :id_end OR "
    + " OR ".join(map(_HAS.format, _TEXTS))
    + ")",
    "letter_text": f"({' OR '.join(map(_HAS.format, _LETTER_TEXTS))})",
    "path": f"({_AT.format('to_path')} OR {_AT.format('from_path')})",
    "id": "id = :id",
    "trace_id": "trace_id = :trace_id",
    "parent_message_id": "parent_message_id = :parent_message_id",
    "correlation_id": "correlation_id = :correlation_id",
    "error_code": "error_code = :error_code",
    "since": "created_at >= :since",
    "until": "created_at <= :until",
    "path_prefix": "instr(to_path, :path_prefix) = 1",
    "to_path_prefix": "instr(to_path, :to_path_prefix) = 1",
    "error": "instr(headers, '\"error_code\"')",
    "before_id": "(created_at < :before_created_at OR id < :before_id)",
}


class TooCostly(Exception):
    pass


@contextmanager
def bounded(connection: apsw.Connection, seconds: float = MAX_SECONDS) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
    try:
        yield
    except apsw.InterruptError:
        detail = f"no answer within {seconds} seconds; narrow it by since or trace_id"
        raise TooCostly(detail) from None
    finally:
        connection.set_progress_handler(None)


def searching(connection: apsw.Connection, blobs: BlobStore, query: JsonObject) -> JsonObject:
    """`query` with what its `text` needs bound. The text is looked for as JSON would spell it."""
    if not (text := query["text"]):
        return query | {"text": None}

    def blob_text(*blob_id: object) -> str | None:
        found = blobs.read(*blob_id, only=JSON)
        return found[1].decode(errors="replace") if found else None

    connection.create_scalar_function("blob_text", blob_text, 1)
    spelled = orjson.dumps(text).decode()[1:-1]
    like = "".join(c if c.isascii() else "_" for c in re.sub(r"[\\%_]", r"\\\g<0>", spelled))
    return query | {
        "letter_text": True,
        "like": f"%{like}%",
        "glob": f"*{''.join(map(_any_case, spelled))}*",
        "id_end": f"%{text}" if _ID_END.fullmatch(text) else None,
    }


def _any_case(character: str) -> str:
    cases = {c for c in (character, character.lower(), character.upper()) if len(c) == 1}
    return f"[{''.join(cases)}]" if len(cases) > 1 or character in "*?[" else character


def trace_rows(connection: apsw.Connection, query: JsonObject) -> list[JsonObject]:
    """Oldest first."""
    where = _where(query, "trace_id", "since", "correlation_id", "path_prefix", "error")
    way = "DESC" if query.get("newest") else "ASC"
    index, order = "", f"seq {way}"
    if query.get("trace_id"):
        index = "INDEXED BY message_log_trace"
    elif query.get("since") is not None:
        index, order = "INDEXED BY message_log_time", f"created_at {way}, {order}"
    rows = _rows(connection, f"{index} {where} ORDER BY {order} {_PAGE}", {"offset": 0} | query)
    return rows[::-1] if query.get("newest") else rows


def trace_size(connection: apsw.Connection, trace_id: str) -> JsonObject:
    """How many rows, errors and dead letters a trace has, and its last row's id and time."""
    row: Any = connection.execute(
        "SELECT max(seq), id, created_at, count(*),"
        " count(*) FILTER (WHERE emitted_headers IS NOT NULL"
        "  AND headers ->> '$.hop.error_code' IS NOT NULL),"
        " (SELECT count(*) FROM dead_letters WHERE trace_id = ?1)"
        " FROM message_log WHERE trace_id = ?1",
        (trace_id,),
    ).fetchone()
    names = ("last_id", "last_at", "messages", "errors", "dead_letters")
    return dict(zip(names, row[1:], strict=True))


def trace_page(connection: apsw.Connection, query: JsonObject) -> list[JsonObject]:
    """The first rows of the traces in which some row matches, newest first."""
    own = "FROM message_log WHERE trace_id = opening.trace_id"
    tests = [f"seq = (SELECT min(seq) {own})"]
    if inner := _tests(query, "text", "path"):
        tests.append(f"EXISTS (SELECT 1 {own} AND {' AND '.join(inner)})")
    query = _below_cursor(query)
    where = " AND ".join([*_tests(query, "since", "until", "before_id"), *tests])
    rest = f"AS opening INDEXED BY message_log_time WHERE {where} {_NEWEST} LIMIT :limit"
    return _rows(connection, rest, query)


def message_page(connection: apsw.Connection, query: JsonObject) -> tuple[list[JsonObject], bool]:
    """Newest first, and whether the scan used up its budget."""
    if query["id"]:
        return _rows(connection, "WHERE id = :id", query), False
    query = _below_cursor(query)
    if query["parent_message_id"] and not query["trace_id"]:
        query["trace_id"] = _trace_of(connection, query["parent_message_id"])
    names = ("trace_id", "parent_message_id", "to_path_prefix", "before_id", *_SEARCH)
    index = "message_log_trace" if query["trace_id"] else "message_log_time"
    scanned: list[Any] = connection.execute(
        f"SELECT seq, from_path, correlation_id, body_kind FROM message_log INDEXED BY {index}"
        f" {_where(query, *names)} {_NEWEST} LIMIT :scan_budget",
        query,
    ).fetchall()
    chosen = [
        seq
        for seq, sender, correlation_id, body_kind in scanned
        if sender.startswith(query["from_path_prefix"] or "")
        and query["correlation_id"] in (None, correlation_id)
        and query["body_kind"] in (None, body_kind)
    ][: query["limit"]]
    rows = _page(r for seq in chosen for r in _rows(connection, "WHERE seq = :seq", {"seq": seq}))
    return rows, len(scanned) >= query["scan_budget"]


def dead_letters(connection: apsw.Connection, query: JsonObject) -> list[JsonObject]:
    """Newest first; with `since`, oldest first."""
    order = "DESC" if query.get("since") is None else "ASC"
    select = f"{_SELECT_LETTER} {_where(query, *_LETTER_SEARCH)} ORDER BY id {order} {_PAGE}"
    return list(map(_letter, connection.execute(select, {"offset": 0} | query)))


def count_dead_letters(connection: apsw.Connection, query: JsonObject) -> int:
    select = f"SELECT count(*) FROM dead_letters {_where(query, *_LETTER_SEARCH)}"
    return int(connection.execute(select, query).get)


def last_dead_letter(connection: apsw.Connection) -> int:
    return int(connection.execute("SELECT ifnull(max(id), 0) FROM dead_letters").get)


def dead_since(connection: apsw.Connection, after: int, trace_ids: Sequence[str]) -> list[Json]:
    """The letters of these traces that came after the letter `after`."""
    select = f"{_SELECT_LETTER} WHERE trace_id = ? AND id > ?"
    return list(map(_letter, connection.executemany(select, [(t, after) for t in trace_ids])))


def remove_dead_letters(connection: apsw.Connection, query: JsonObject) -> list[JsonObject]:
    where = _where(query, *_LETTER_FILTERS)
    letters = list(map(_letter, connection.execute(f"{_SELECT_LETTER} {where} ORDER BY id", query)))
    connection.execute(f"DELETE FROM dead_letters {where}", query)
    return letters


def dead_messages(
    connection: apsw.Connection, ids: Sequence[int]
) -> dict[int, tuple[str, str, bool]]:
    """For each dead letter that exists: its cause, its message, and whether that is redacted."""
    find = "SELECT id, error_code, message_json, redacted FROM dead_letters WHERE id = ?"
    rows: Any = connection.executemany(find, [(id_,) for id_ in ids])
    return {id_: (cause, message, bool(redacted)) for id_, cause, message, redacted in rows}


def deaths(connection: apsw.Connection, trace_id: str) -> list[Any]:
    """Of each dead letter of a trace, oldest first: context, cause, sender, target and detail."""
    rows: Any = connection.execute(
        "SELECT message_json -> '$.headers.context', error_code, sender_path, resolved_target,"
        " detail FROM dead_letters WHERE trace_id = ? ORDER BY id",
        (trace_id,),
    )
    return [(orjson.loads(context), *rest) for context, *rest in rows]


def forget_dead_letters(connection: apsw.Connection, ids: Sequence[int]) -> None:
    connection.executemany("DELETE FROM dead_letters WHERE id = ?", [(id_,) for id_ in ids])


def _trace_of(connection: apsw.Connection, message_id: str) -> Json:
    """Children are in their parent's trace, which has an index. `None` if it is not logged."""
    find = "SELECT trace_id FROM message_log WHERE id = ? LIMIT 1"
    return connection.execute(find, (message_id,)).get


def _below_cursor(query: JsonObject) -> JsonObject:
    bounds = [query[key] for key in ("until", "before_created_at") if query[key] is not None]
    return query | {"until": min(bounds, default=None)}


def _tests(query: JsonObject, *names: str) -> list[str]:
    return [_TESTS[n] for n in names if query.get(n) is not None and query[n] is not False]


def _where(query: JsonObject, *names: str) -> str:
    return "WHERE " + " AND ".join(tests) if (tests := _tests(query, *names)) else ""


def _rows(connection: apsw.Connection, rest: str, bindings: Mapping[str, Any]) -> list[JsonObject]:
    with closing(connection.execute(f"{_SELECT_ROW} {rest}", bindings)) as rows:
        return _page(dict(zip(_ROW, row, strict=True)) for row in rows)


def _page(rows: Iterable[JsonObject]) -> list[JsonObject]:
    page, size = [], 0
    for row in rows:
        page.append(row)
        if (size := size + _size(row)) >= MAX_PAGE_BYTES:
            break
    return page


def _size(row: JsonObject) -> int:
    return len(row["headers_json"]) + len(row["body_payload"])


def is_full(page: Sequence[JsonObject], limit: int) -> bool:
    """Whether more rows may follow, since the page has reached its limit in rows or in bytes."""
    return len(page) == limit or sum(map(_size, page)) >= MAX_PAGE_BYTES


def _letter(row: Sequence[Json]) -> JsonObject:
    letter = dict(zip(_LETTER, row, strict=True))
    if letter["detail"] is None:
        del letter["detail"]
    return letter | {"redacted": bool(letter["redacted"])}
