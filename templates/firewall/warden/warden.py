"""Keep a held turn until a person decides or its time is up.

A turn is read and marked as ended in one bundle, so it leaves once however many decisions race for
it. Every bundle first ends the holds that are overdue.
"""

from __future__ import annotations

import json
import sys
import time
import uuid
from datetime import UTC, datetime
from typing import Any

Object = dict[str, Any]
Out = list[Object]

MAX_HOLDS = 1024
REMEMBERED_SECONDS = 86_400  # after its expiry, an ended hold is still told from an unknown one
# An ended hold keeps its row, without the turn.
PENDING, ENDED = {"turn": {"is_null": False}}, {"turn": {"is_null": True}}

document = json.load(sys.stdin)
body, params = document["body"], document["params"]
context, hop = document["envelope"]["header"]["context"], document["envelope"]["header"]["hop"]
now = time.time()
if hop.get("route") == "in_sweep" and "fired_at" in hop:
    now = datetime.fromisoformat(hop["fired_at"]).timestamp()


def setting(name: str, default: int) -> int:
    return default if params[name] is None or not str(params[name]).strip() else int(params[name])


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def ask(step: Object, *ops: Object) -> Object:
    call = {"origin": "assistant", "type": "tool_call", "id": ""}
    calls = [call | {"text": json.dumps({"table": "held", **op})} for op in ops]
    return {"header": {"route": "store", "step": {"by": "warden", **step}}, "messages": calls}


def take(where: Object) -> Out:
    return [
        {"operation": "select", "columns": ["hold_id", "rule_id", "turn"], "where": where},
        {"operation": "update", "set": {"turn": None}, "where": where},
    ]


def after_expiry(step: Object, *ops: Object) -> Out:
    forget = ENDED | {"expires_at": {"lte": moment(now - REMEMBERED_SECONDS)}}
    overdue = take(PENDING | {"expires_at": {"lte": moment(now)}})
    return [ask(step, *overdue, {"operation": "delete", "where": forget}, *ops)]


def send(turn: Object, route: str, **keys: object) -> Object:
    return {**turn["body"], "header": {"turn_id": ""} | turn["hop"] | {"route": route, **keys}}


def end(row: Object, route: str, **keys: object) -> Object:
    turn = json.loads(row["turn"])
    keys |= {f"ctx_{name}": value for name, value in turn["context"].items()}
    keys |= {"hold_id": row["hold_id"], "rule_id": row["rule_id"], "held": turn["context"]}
    return send(turn, route, **keys)


def reject(reason: str, hold_id: object, rule_id: str = "", **keys: object) -> Object:
    nothing: Object = {"body": {"messages": []}, "hop": {}}
    return send(nothing, "reject", reject_reason=reason, rule_id=rule_id, hold_id=hold_id, **keys)


def detain() -> Out:
    expires_at = moment(now + max(1, setting("firewall_hold_ttl_ms", 3_600_000)) / 1000)
    keys = {"hold_id": str(uuid.uuid4()), "rule_id": hop["rule_id"], "expires_at": expires_at}
    return after_expiry(
        {"next": "detained", "turn": body["turn"], "keys": keys | {"held_at": moment(now)}},
        {"operation": "select", "columns": ["hold_id"], "where": PENDING},
        {"operation": "insert", "row": keys | {"turn": body["turn"] | {"context": context}}},
    )


def detained(step: Object, waiting: Out) -> Out:
    turn, keys = step["turn"], step["keys"]
    if len(waiting) >= MAX_HOLDS:
        why = {"reject_reason": "hardline_blocked", "rule_id": "hardline:hold-ceiling"}
    elif len(waiting) >= setting("firewall_hold_max", 100):
        why = {"reject_reason": "hold_pile_full", "rule_id": keys["rule_id"]}
    else:
        return [send(turn, "hold", **keys)]
    undo = ask({}, {"operation": "delete", "where": {"hold_id": keys["hold_id"]}})
    return [send(turn, "reject", **why), undo]


def in_release() -> Out:
    asked = {key: str(hop.get(key, "")) for key in ("hold_id", "decision", "decided_by")}
    if asked["decision"] not in ("release", "refuse"):
        return [reject("invalid_decision", asked["hold_id"])]
    this = {"hold_id": asked["hold_id"]}
    known = {"operation": "select", "columns": ["hold_id"], "where": this}
    return after_expiry({"next": "decided", **asked}, known, *take(PENDING | this))


def decided(step: Object, known: Out, pending: Out) -> Out:
    if not pending:
        return [reject("hold_not_pending" if known else "hold_unknown", step["hold_id"])]
    if step["decision"] == "release":
        return [end(pending[0], "pass", decided_by=step["decided_by"])]
    return [end(pending[0], "reject", decided_by=step["decided_by"], reject_reason="hold_refused")]


def in_sweep() -> Out:
    return after_expiry({"next": "swept"})


def stored() -> Out:
    step = context["firewall_step"]
    if "next" not in step:
        return []
    if failed := next((r for r in body.get("results", [hop]) if "error_code" in r), None):
        keys = {"store_error": failed["error_code"], "store_operation": failed.get("operation", "")}
        if "turn" in step:
            keys |= {"reject_reason": "store_refused", "rule_id": "store-refused"}
            return [send(step["turn"], "reject", **keys)]
        return [reject("store_refused", step.get("hold_id", ""), "store-refused", **keys)]
    overdue, _, _, *found = (json.loads(said["text"]) for said in body["messages"])
    out = [end(row, "reject", reject_reason="hold_expired") for row in overdue]
    if step["next"] == "detained":
        out += detained(step, found[0])
    elif step["next"] == "decided" and all(row["hold_id"] != step["hold_id"] for row in overdue):
        out += decided(step, found[0], found[1])
    return out


LANES = {lane.__name__: lane for lane in (detain, in_release, in_sweep, stored)}
print(json.dumps(LANES.get(hop.get("route"), list)()))
