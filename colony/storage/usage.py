"""Sums over the log: traffic, errors, tokens and cost. Every function blocks.

One emission is logged at each hive and cell that it reaches, with the same `hop`. What it cost is
therefore counted at its first row alone, or at its dead letter if it fired no edge.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import apsw
import orjson

from colony.model.json import Json, JsonObject

_SUMS = ("tokens_prompt", "tokens_completion", "tokens_cached", "cost", "latency_ms", "duration_ms")
_SAMPLES = {"latency_ms": "latency_samples", "duration_ms": "duration_samples"}
_OWN_HOP = "iif(emitted_headers = '', headers, emitted_headers) -> '$.hop'"
_DEAD_HOP = "iif(error_code = 'no_route', message_json -> '$.headers.hop', NULL)"
_WINDOW = "created_at >= :since AND created_at < :until"


def trace_usage(connection: apsw.Connection, trace_id: str) -> JsonObject:
    """The sums over the model calls of one trace."""
    group = _new_group()
    rows: Any = connection.execute(
        f"SELECT {_OWN_HOP} FROM message_log WHERE trace_id = ?1 AND emitted_headers IS NOT NULL"
        f" UNION ALL SELECT {_DEAD_HOP} FROM dead_letters WHERE trace_id = ?1",
        (trace_id,),
    )
    for (text,) in rows:
        if _is_call(hop := _hop(text)):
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

    def emitted(trace_id: str, hop: JsonObject) -> None:
        if isinstance(hop.get("model"), str):
            _add(models[hop["model"]], hop)
        if grouping == "trace_id" and _is_call(hop):
            _add(groups[trace_id], hop)

    for trace_id, sender, target, text, own in scan(
        f"SELECT trace_id, from_path, to_path, headers -> '$.hop', {_OWN_HOP}"
        f" FROM message_log INDEXED BY {index}"
    ):
        hop = _hop(text)
        counts["total"] += 1
        counts["errors"] += hop.get("finish_reason") == "error"
        if prefix is not None:
            counts["path_prefix_total"] += sender.startswith(prefix) or target.startswith(prefix)
            in_cycle = cycle is not None and hop.get("cycle_id") == cycle
            counts["path_prefix_cycle_total"] += in_cycle and target.startswith(prefix)
        if own is not None:
            emitted(trace_id, hop if own == text else _hop(own))
        if grouping == "path":
            _add(groups[target], hop)
        elif grouping == "error_code" and isinstance(hop.get("error_code"), str):
            _add(groups[hop["error_code"]], hop)
    dead = 0
    for trace_id, text in scan(f"SELECT trace_id, {_DEAD_HOP} FROM dead_letters"):
        dead += 1
        emitted(trace_id, _hop(text))
    statuses = Counter(status for (status,) in scan("SELECT status FROM mutation_log"))
    grouped = {"by_model": models} | ({f"by_{grouping}": groups} if groups else {})
    return {
        "scan_truncated": max(counts["total"], dead, statuses.total()) >= query["scan_budget"],
        "messages": counts
        | {name: {k: _finished(g) for k, g in found.items()} for name, found in grouped.items()},
        "dead_letters": {"total": dead},
        "mutations": {"total": statuses.total(), "by_status": dict(statuses)},
    }


def _hop(text: str | None) -> JsonObject:
    hop: Json = orjson.loads(text) if text else None
    return hop if isinstance(hop, dict) else {}


def _is_call(hop: JsonObject) -> bool:
    return "model" in hop or "cost" in hop or "tokens_prompt" in hop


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
