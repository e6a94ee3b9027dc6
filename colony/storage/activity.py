"""What one cell has done lately, read from the end of the log. Blocks."""

from statistics import median_high
from typing import Any

import apsw
import orjson

from colony.model.json import Json, JsonObject

SCANNED = 50_000
KEPT = 2000
ERRORS = 5
_EXCERPT = 400

_OWN_HOP = "iif(emitted_headers = '', headers, emitted_headers) -> '$.hop'"
_LOGGED = f"""
SELECT id, parent_message_id, trace_id, created_at, to_path = :path AND answers IS NULL,
    iif(reply_to = :path AND emitted_headers IS NOT NULL, {_OWN_HOP}, NULL), seq
FROM message_log
WHERE seq > (SELECT max(seq) FROM message_log) - {SCANNED} AND :path IN (to_path, reply_to)
ORDER BY seq DESC LIMIT {KEPT}"""
_DEAD = f"""
SELECT id, trace_id, created_at, error_code, detail, message_json FROM dead_letters
WHERE id > (SELECT max(id) FROM dead_letters) - {SCANNED} AND created_at >= :since
    AND iif(error_code = 'no_route', sender_path, resolved_target) = :path
ORDER BY id DESC LIMIT {KEPT}"""
_TURNS = "SELECT total(cost) FROM turns WHERE created_at >= :since AND agent = :path"


def of_cell(connection: apsw.Connection, path: str) -> JsonObject:
    """Its messages, errors, latency and cost since `since`. An agent's cost is that of its turns.

    Latency runs from a message's arrival to the last emission that it caused.
    """
    rows: list[Any] = connection.execute(_LOGGED, {"path": path}).fetchall()
    since = rows[-1][3] if rows else 0
    arrived = {id_ for id_, _, _, _, is_arrival, _, _ in rows if is_arrival}
    emissions: list[tuple[str, str, JsonObject]] = []  # id, parent and hop
    errors: list[JsonObject] = []
    for id_, parent, trace_id, at, _, own, seq in rows:
        if own is not None:
            emissions.append((id_, parent, hop := orjson.loads(own)))
            if code := hop.get("error_code"):
                errors.append(_error(code, trace_id, at) | {"seq": seq})
    window = {"path": path, "since": since}
    letters: Any = connection.execute(_DEAD, window)
    for id_, trace_id, at, cause, detail, stored in letters:
        message, code = orjson.loads(stored), cause
        if cause == "no_route":
            hop = message["headers"]["hop"]
            emissions.append((message["id"], message["parent_message_id"], hop))
            code, detail = hop.get("error_code"), None
        if code:
            said = detail or _said(message["body_payload"] if cause == "no_route" else "")
            errors.append(_error(code, trace_id, at) | {"dead_letter": id_, "text": said})
    latest = sorted(errors, key=lambda error: error["created_at"], reverse=True)[:ERRORS]
    for error in (error for error in latest if "seq" in error):
        find = "SELECT body_payload FROM message_log WHERE seq = ?"
        error["text"] = _said(connection.execute(find, (error.pop("seq"),)).get)
    ended = {parent: id_ for id_, parent, _ in sorted(emissions, key=lambda one: one[0])}
    waits = sorted(max(0, _ms(ended[id_]) - _ms(id_)) for id_ in arrived if id_ in ended)
    costs = [hop["cost"] for _, _, hop in emissions if type(hop.get("cost")) in (int, float)]
    return {
        "since": since or None,
        "messages": len(arrived),
        "errors": len(errors),
        "recent_errors": latest,
        "median_ms": median_high(waits) if waits else None,
        "p95_ms": waits[len(waits) * 95 // 100] if waits else None,
        "cost": round(connection.execute(_TURNS, window).get or float(sum(costs)), 12),
    }


def _error(code: Json, trace_id: str, created_at: int) -> JsonObject:
    return {"error_code": str(code), "trace_id": trace_id, "created_at": created_at}


def _ms(message_id: str) -> int:
    """A version 7 id begins with its millisecond."""
    return int(message_id[:8] + message_id[9:13], 16)


def _said(payload: str) -> str | None:
    """The end of an error's text, where a traceback names the cause."""
    match orjson.loads(payload) if payload.startswith("{") else None:
        case (
            {"meta": {"error": str() as text}}
            | {"meta": {"error": {"detail": str() as text}}}
            | {"messages": [*_, {"text": str() as text}]}
        ):
            return text if len(text) <= _EXCERPT else f"…{text[-_EXCERPT:]}"
    return None
