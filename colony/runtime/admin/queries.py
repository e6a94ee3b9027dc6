"""What can be asked about a colony. HTTP and the cells get their answers from the same code."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import apsw
import orjson
import trio

from colony.model.ids import is_uuid
from colony.model.json import JsonObject, is_storable
from colony.runtime.admin.query_params import (
    CELL_TYPE,
    CORRELATION_ID,
    INT64,
    LIMIT,
    NEWEST,
    SINCE,
    TAG,
    TRACE_ID,
    BadQuery,
    Param,
    from_json,
    prefix,
)
from colony.runtime.admin.status import StatusReport
from colony.runtime.core.services import Services
from colony.runtime.rewiring.rewirer import Rewirer
from colony.storage import reading, scores, usage
from colony.storage.blobs import BlobStore
from colony.storage.journal import JournalUnavailable

T = TypeVar("T")

MAX_TAG = 64
MAX_RESOLVED_BLOBS = 25
LEDGER_SECONDS = 3600

# Half of the journal's readers, so that slow queries never keep a mailbox from its mail.
_READERS = 2


class Queries:
    """Each query takes its parameters as `query_params` has checked them."""

    def __init__(self, services: Services, status: StatusReport, rewirer: Rewirer) -> None:
        self._services = services
        self._status = status
        self._rewirer = rewirer
        self._turns = trio.CapacityLimiter(_READERS)

    async def for_cell(self, name: str, body: JsonObject) -> JsonObject:
        """The reply to a message for `/colony/<name>`. Raises `JournalUnavailable`."""
        given = body.get("query")
        try:
            if not isinstance(given, dict | None):
                raise BadQuery("query: expected an object")
            if name == "graph" and "scope" in body:
                raise BadQuery('scope: put it inside "query"')
            answer: JsonObject = await getattr(self, name)(from_json(FOR_CELLS[name], given or {}))
            return answer
        except (BadQuery, reading.TooCostly) as error:
            return {name: {"status": "error", "error_code": "invalid_query", "details": str(error)}}

    async def read(self, work: Callable[[apsw.Connection], T]) -> T:
        """Like `Journal.read`, but for a limited time. Raises `TooCostly`."""

        def run(connection: apsw.Connection) -> T:
            with reading.bounded(connection):
                return work(connection)

        async with self._turns:
            return await self._services.journal.read(run)

    async def _search(
        self, find: Callable[[apsw.Connection, JsonObject], T], query: JsonObject
    ) -> T:
        blobs = self._services.blobs
        return await self.read(lambda db: find(db, reading.searching(db, blobs, query)))

    async def graph(self, query: JsonObject) -> JsonObject:
        return {"graph": self._status.graph(query["scope"]) | _tag(query)}

    async def registry(self, query: JsonObject) -> JsonObject:
        return {"registry": self._status.registry(query), **_tag(query)}

    async def templates(self, query: JsonObject) -> JsonObject:
        name, cell_type, limit = query["name"], query["type"], query["limit"]
        return await self._rewirer.templates(name=name, cell_type=cell_type, limit=limit)

    async def trace(self, query: JsonObject) -> JsonObject:
        def work(connection: apsw.Connection) -> JsonObject:
            answer: JsonObject = {"trace": (rows := reading.trace_rows(connection, query))}
            if len(rows) < query["limit"] and reading.is_full(rows, query["limit"]):
                answer["truncated"] = True
            if query["trace_id"]:
                answer["usage"] = usage.trace_usage(connection, query["trace_id"])
                if query["total"]:
                    answer["total"] = reading.trace_size(connection, query["trace_id"])
            return answer

        return await self.read(work)

    async def ledger(self, query: JsonObject) -> JsonObject:
        # `until` is exclusive, and what has happened in this second belongs to "now".
        now = int(self._services.clock.now()) + 1
        window = {"since": 0 if query["trace_id"] else now - LEDGER_SECONDS, "until": now}
        query = query | _tag(query) | {key: at for key, at in window.items() if query[key] is None}
        if query["until"] <= query["since"]:
            raise BadQuery("until: must be later than since")
        shown = {key: value for key, value in query.items() if value or key != "trace_id"}
        try:
            counts = await self.read(partial(usage.ledger, query=query))
            by_version = partial(scores.by_version, since=query["since"], until=query["until"])
            if not query["trace_id"] and (found := await self.read(by_version)):
                counts["turns"] = {"by_graph_version": found}
        except (JournalUnavailable, reading.TooCostly) as error:
            counts = {"scan_truncated": False, "unavailable": str(error)}
        return {"ledger": {"query": shown, **counts}}

    async def messages(self, query: JsonObject) -> JsonObject:
        rows, truncated = await self._search(reading.message_page, _paged(query))
        blobs = [row for row in rows if query["resolve_blob"] and row["body_kind"] == "blob"]
        for row in blobs[:MAX_RESOLVED_BLOBS]:
            row |= await self.blob(row["body_payload"])
        return {
            "messages": rows,
            "next": None if query["id"] else _next(rows, query["limit"]),
            "scan_budget": query["scan_budget"],
            "scan_truncated": truncated,
            "blob_resolution_truncated": len(blobs) > MAX_RESOLVED_BLOBS,
        }

    async def traces(self, query: JsonObject) -> JsonObject:
        def find(connection: apsw.Connection, query: JsonObject) -> JsonObject:
            rows = reading.trace_page(connection, query)
            traces = [{"first": r, **reading.trace_size(connection, r["trace_id"])} for r in rows]
            return {"traces": traces, "next": _next(rows, query["limit"])}

        return await self._search(find, _paged(query))

    async def blob(self, blob_id: str) -> JsonObject:
        """`blob_body`, or else `blob_error`."""
        return await trio.to_thread.run_sync(_resolved, self._services.blobs, blob_id)

    async def dead_letters(self, query: JsonObject) -> JsonObject:
        def find(connection: apsw.Connection, query: JsonObject) -> JsonObject:
            letters = reading.dead_letters(connection, query)
            if not query["total"]:
                return {"dead_letters": letters}
            return {"dead_letters": letters, "total": reading.count_dead_letters(connection, query)}

        return await self._search(find, query)

    async def outcome(self, trace_id: str) -> JsonObject:
        """All that has come of one trace so far, from one snapshot."""
        query = {"trace_id": trace_id, "since": 0, "limit": LIMIT.clamp[1]}
        return await self.read(
            lambda connection: {
                "trace": reading.trace_rows(connection, query),
                "dead_letters": reading.dead_letters(connection, query),
                "usage": usage.trace_usage(connection, trace_id),
            },
        )


def _paged(query: JsonObject) -> JsonObject:
    if (query["before_created_at"] is None) != (query["before_id"] is None):
        raise BadQuery("before_created_at and before_id: give both or neither")
    return query


def _next(rows: list[JsonObject], limit: int) -> JsonObject | None:
    full = reading.is_full(rows, limit)
    return {key: rows[-1][key] for key in ("created_at", "id")} if full else None


def _resolved(blobs: BlobStore, blob_id: str) -> JsonObject:
    if not is_uuid(blob_id):
        return {"blob_error": "malformed_blob_id" if blob_id else "missing_blob_id"}
    try:
        if (found := blobs.read(blob_id)) and is_storable(body := orjson.loads(found[1])):
            return {"blob_body": body}
    except (OSError, orjson.JSONDecodeError):
        pass
    return {"blob_error": "blob_unreadable"}


def _tag(query: JsonObject) -> JsonObject:
    return {} if query["tag"] is None else {"tag": query["tag"][:MAX_TAG]}


_OFFSET = Param("offset", "integer", "Skip so many.", 0, (0, INT64[1]))
_TEXT = Param(
    "text",
    "string",
    "Only with this text in the body or the headers, in any case, or with an id that ends in it.",
    max_length=500,
)
_SEARCH = (
    _TEXT,
    Param("path", "string", "Only from or to this node, or a node within it."),
    SINCE,
    Param("until", "integer", "Up to this Unix second, inclusive."),
    Param("before_created_at", "integer", "From `next` of the page before."),
    Param("before_id", "uuid", "From `next` of the page before."),
)

GRAPH = (Param("scope", "string", "Only what lies at or below this path.", "/"), TAG)
REGISTRY = (
    Param("path", "string", "Only the cell at this path."),
    prefix("path_prefix", "the path"),
    CELL_TYPE,
    Param("active", "boolean", "Only active cells, or only the others."),
    LIMIT,
    TAG,
)
TEMPLATES = (Param("name", "string", "Only this template, with `used_by`."), CELL_TYPE, LIMIT)
TRACE = (
    TRACE_ID,
    prefix("path_prefix", "`to_path`"),
    CORRELATION_ID,
    Param("error", "boolean", "Only rows with an `error_code`.", in_message="only_error"),
    SINCE,
    LIMIT,
    NEWEST,
    _OFFSET,
    Param("total", "boolean", "With `trace_id`, count all of the trace.", False),
)
TRACES = (*_SEARCH, LIMIT)
LEDGER = (
    Param("since", "integer", "From this Unix second on. An hour ago, unless `trace_id`."),
    Param("until", "integer", "Up to this Unix second, exclusive. Now."),
    Param("path_prefix", "string", "Feeds `path_prefix_total`."),
    Param("cycle_id", "string", "Feeds `path_prefix_cycle_total`.", max_length=64),
    Param(
        "group_by",
        "string",
        "Adds `by_<this>`.",
        choices=("model", "path", "error_code", "trace_id"),
        or_key_of="context",
        max_length=256,
    ),
    TAG,
    Param("scan_budget", "integer", "Rows to read per table.", 50_000, (1, 200_000)),
    TRACE_ID,
)
MESSAGES = (
    Param("id", "uuid", "This message, whatever the other filters say."),
    TRACE_ID,
    Param("parent_message_id", "uuid", "Only the children of this message."),
    prefix("to_path_prefix", "`to_path`"),
    *_SEARCH,
    Param("scan_budget", "integer", "Rows that the filters above select.", 5000, (1, 50_000)),
    prefix("from_path_prefix", "`from_path`"),
    CORRELATION_ID,
    Param("body_kind", "string", "`inline` or `blob`."),
    LIMIT,
    Param("resolve_blob", "boolean", f"Load up to {MAX_RESOLVED_BLOBS} blob bodies.", False),
)
LETTER_FILTERS = (
    Param("id", "integer", "Only this dead letter."),
    TRACE_ID,
    Param("error_code", "string", "Only this cause."),
    SINCE,
)
DEAD_LETTERS = (
    *LETTER_FILTERS,
    _TEXT,
    LIMIT,
    _OFFSET,
    Param("total", "boolean", "Count all that match.", False),
)

FOR_CELLS = {
    "graph": GRAPH,
    "registry": REGISTRY,
    "templates": TEMPLATES,
    "trace": TRACE,
    "ledger": LEDGER,
}
