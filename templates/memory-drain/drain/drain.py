"""Send each turn of a batch on as one episode, and skip those that an earlier batch has sent.

One bundle reads how far the session has come and notes how far this batch goes. So two batches of
a session never send the same turn, even at the same moment.
"""

from __future__ import annotations

import json
import sys
import uuid
from typing import Any

Object = dict[str, Any]
Out = list[Object]

document = json.load(sys.stdin)
body = document["body"]
context, hop = document["envelope"]["header"]["context"], document["envelope"]["header"]["hop"]


def ask(step: Object, *ops: Object) -> Object:
    call = {"origin": "assistant", "type": "tool_call", "id": ""}
    calls = [call | {"text": json.dumps({"table": "drain_log", **op})} for op in ops]
    return {"header": {"route": "store", "step": step}, "messages": calls}


def reject(reason: str, session: str, advice: str, **keys: object) -> Object:
    header = {"route": "reject", "reject_reason": reason, "session_id": session, **keys}
    text = f"No turn was sent to the memory. {advice}"
    return {"header": header, "messages": [{"origin": "assistant", "type": "text", "text": text}]}


def has_audience() -> bool:
    members = context.get("audience_set")
    try:
        members = json.loads(members) if isinstance(members, str) else members
    except ValueError:
        return False
    return isinstance(members, list) and bool(members)


def in_batch() -> Out:
    session = str(hop.get("session_id") or context.get("session_id") or "")
    # The memory would refuse these too, but by then the turns would count as sent.
    for reason, given, advice in (
        ("missing_audience", has_audience(), "Set context.audience_set to a JSON list of names."),
        ("missing_channel", context.get("channel") not in (None, ""), "Set context.channel."),
        ("missing_session", bool(session), "Set hop.session_id or context.session_id."),
    ):
        if not given:
            return [reject(reason, session, advice)]
    turns = [
        turn
        for turn in body.get("messages", [])
        if turn.get("type") == "text" and turn.get("origin") in ("user", "assistant")
    ]
    mark = {"id": uuid.uuid4().hex, "session_id": session, "drained_upto": len(turns)}
    return [
        ask(
            mark | {"turns": turns},
            {"operation": "select", "columns": ["drained_upto"], "where": {"session_id": session}},
            {"operation": "insert", "row": mark},
        )
    ]


def stored() -> Out:
    step = context["drain_step"]
    if not step:
        return []
    session = step["session_id"]
    unmark = ask({}, {"operation": "delete", "where": {"id": step["id"]}})
    if failed := next((r for r in body.get("results", [hop]) if "error_code" in r), None):
        keys = {"store_error": failed["error_code"], "store_operation": failed.get("operation", "")}
        return [unmark, reject("store_refused", session, "Send the batch again.", **keys)]
    done = max((row["drained_upto"] for row in json.loads(body["messages"][0]["text"])), default=0)
    episodes = [
        {
            "header": {
                "route": "episode",
                "session_id": session,
                "turn_id": f"{session}#{index}",
                "turn_index": str(index),
                "happened_at": turn.get("happened_at", ""),
            },
            "messages": [turn],
        }
        for index, turn in enumerate(step["turns"][done:], done)
    ]
    return episodes or [unmark]


print(json.dumps({"in_batch": in_batch, "stored": stored}.get(hop.get("route"), list)()))
