"""Sums over the log: traffic, errors, tokens and cost. Every function blocks.

One emission is logged at each hive and cell that it reaches, with the same `hop`. What it cost is
therefore counted at its first row alone, or at its dead letter if it fired no edge. One that has
neither is kept in `unlogged_usage`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import apsw
import orjson

from colony.model.json import Json, JsonObject, dumps_sorted
from colony.model.message import Message
from colony.storage.mail import headers_json

_SUMS = ("tokens_prompt", "tokens_completion", "tokens_cached", "cost", "latency_ms", "duration_ms")
_SAMPLES = {"latency_ms": "latency_samples", "duration_ms": "duration_samples"}
_OWN = "iif(emitted_headers = '', headers, emitted_headers)"
_DEAD = "iif(error_code = 'no_route', message_json -> '$.headers', NULL)"
_OWN_HOP = f"{_OWN} -> '$.hop'"
_DEAD_HOP = f"{_DEAD} -> '$.hop'"
_WINDOW = "created_at >= :since AND created_at < :until"


def insert_unlogged(connection: apsw.Connection, emission: Message) -> None:
    row = (emission.trace_id, emission.created_at, headers_json(emission))
    connection.execute("INSERT INTO unlogged_usage VALUES (?, ?, ?)", row)


def trace_usage(connection: apsw.Connection, trace_id: str) -> JsonObject:
    """The sums over the model calls of one trace."""
    group = _new_group()
    rows: Any = connection.execute(
        f"SELECT {_OWN_HOP} FROM message_log WHERE trace_id = ?1 AND emitted_headers IS NOT NULL"
        f" UNION ALL SELECT {_DEAD_HOP} FROM dead_letters WHERE trace_id = ?1"
        " UNION ALL SELECT headers -> '$.hop' FROM unlogged_usage WHERE trace_id = ?1",
        (trace_id,),
    )
    for (text,) in rows:
        if is_call(hop := _object(text)):
            _add(group, hop)
    return _finished(group)


def ledger(connection: apsw.Connection, query: JsonObject) -> JsonObject:
    where = f"WHERE {_WINDOW}" + (" AND trace_id = :trace_id" if query["trace_id"] else "")
    index = "message_log_trace" if query["trace_id"] else "message_log_time"
    prefix, cycle, grouping = query["path_prefix"], query["cycle_id"], query["group_by"]
    counts = dict.fromkeys(("total", "errors", "path_prefix_total", "path_prefix_cycle_total"), 0)
    models: defaultdict[str, JsonObject] = defaultdict(_new_group)
    groups: defaultdict[str, JsonObject] = defaultdict(_new_group)

    def scan(select: str) -> Iterator[Any]:
        return connection.execute(f"{select} {where} LIMIT :scan_budget", query)

    key = grouping.removeprefix("context.") if (grouping or "").startswith("context.") else None

    def context_in(headers: str) -> str:
        return f"{headers} -> '$.context'" if key else "NULL"

    def emitted(trace_id: str, hop: JsonObject, context: str | None) -> None:
        if isinstance(hop.get("model"), str):
            _add(models[hop["model"]], hop)
        if grouping == "trace_id" and is_call(hop):
            _add(groups[trace_id], hop)
        elif key and is_call(hop):
            _add(groups[_name(_object(context).get(key))], hop)

    for trace_id, sender, target, text, own, context in scan(
        f"SELECT trace_id, from_path, to_path, headers -> '$.hop', {_OWN_HOP},"
        f" {context_in(_OWN)} FROM message_log INDEXED BY {index}"
    ):
        hop = _object(text)
        counts["total"] += 1
        counts["errors"] += hop.get("finish_reason") == "error"
        if prefix is not None:
            counts["path_prefix_total"] += sender.startswith(prefix) or target.startswith(prefix)
            in_cycle = cycle is not None and hop.get("cycle_id") == cycle
            counts["path_prefix_cycle_total"] += in_cycle and target.startswith(prefix)
        if own is not None:
            emitted(trace_id, hop if own == text else _object(own), context)
        if grouping == "path":
            _add(groups[target], hop)
        elif grouping == "error_code" and isinstance(hop.get("error_code"), str):
            _add(groups[hop["error_code"]], hop)
    dead = 0
    for trace_id, text, context in scan(
        f"SELECT trace_id, {_DEAD_HOP}, {context_in(_DEAD)} FROM dead_letters"
    ):
        dead += 1
        emitted(trace_id, _object(text), context)
    unlogged = 0
    for trace_id, text, context in scan(
        f"SELECT trace_id, headers -> '$.hop', {context_in('headers')} FROM unlogged_usage"
    ):
        unlogged += 1
        emitted(trace_id, _object(text), context)
    longest = max(counts["total"], dead, unlogged)
    statuses = Counter(status for (status,) in scan("SELECT status FROM mutation_log"))
    grouped = {"by_model": models} | ({f"by_{grouping}": groups} if groups else {})
    return {
        "scan_truncated": max(longest, statuses.total()) >= query["scan_budget"],
        "messages": counts
        | {name: {k: _finished(g) for k, g in found.items()} for name, found in grouped.items()},
        "dead_letters": {"total": dead},
        "mutations": {"total": statuses.total(), "by_status": dict(statuses)},
    }


def _object(text: str | None) -> JsonObject:
    value: Json = orjson.loads(text) if text else None
    return value if isinstance(value, dict) else {}


def _name(value: Json) -> str:
    return "" if value is None else value if isinstance(value, str) else dumps_sorted(value)


def is_call(hop: JsonObject) -> bool:
    return "model" in hop or "cost" in hop or "tokens_prompt" in hop


def without_repeats(hop: JsonObject, earlier: JsonObject) -> JsonObject:
    """`hop` without the usage that it only passes on from `earlier`, where that is counted."""
    repeated = {key for key in ("model", *_SUMS) if key in earlier and hop.get(key) == earlier[key]}
    return {key: value for key, value in hop.items() if key not in repeated} if repeated else hop


def _new_group() -> JsonObject:
    return dict.fromkeys(("calls", *_SUMS, *_SAMPLES.values()), 0)


def _add(group: JsonObject, hop: JsonObject) -> None:
    group["calls"] += 1
    for key in _SUMS:
        if type(amount := hop.get(key)) in (int, float):
            group[key] += amount
            if key in _SAMPLES:
                group[_SAMPLES[key]] += 1


def _finished(group: JsonObject) -> JsonObject:
    """Anyone can put a number in a `hop`, and JSON's integers end at 64 bits."""
    huge = {key: float(total) for key, total in group.items() if abs(total) >= 2**63}
    return group | huge | {"cost": round(float(group["cost"]), 12)}


def arrivals(connection: apsw.Connection) -> Any:
    """A cursor of target, the source that began the trace or null, count, and the last time."""
    return connection.execute(
        "SELECT to_path, iif(parent_message_id IS NULL, reply_to, NULL), count(*),"
        " max(created_at) FROM message_log GROUP BY 1, 2"
    )
