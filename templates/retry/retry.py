"""Send a tool call on, and again after each failure. The edges count the attempts."""

from __future__ import annotations

import json
import sys
from typing import Any

Object = dict[str, Any]
Out = list[Object]

document = json.load(sys.stdin)
context, hop = document["envelope"]["header"]["context"], document["envelope"]["header"]["hop"]
body = document["body"]
calls, results = (
    [turn for turn in body.get("messages", []) if turn.get("type") == kind]
    for kind in ("tool_call", "tool_result")
)


def start() -> Out:
    if len(calls) == 1:
        keys = {"call": json.dumps(calls[0]), "tool_call_id": calls[0].get("id", "")}
        return [{"header": {"route": "call", **keys}, "messages": calls}]
    refusal = {"origin": "tool", "type": "tool_result", "text": "Send one call at a time."}
    header = {"route": "error", "error_code": "bundle_not_supported"}
    return [{"header": header, "messages": [refusal | {"id": c.get("id", "")} for c in calls]}]


def failed() -> Out:
    try:
        call = json.loads(context["call"])
    except (KeyError, TypeError, ValueError):
        call = None
    if not isinstance(call, dict) or call.get("type") != "tool_call":
        return [body | {"header": {"route": "error", "error_code": hop["error_code"]}}]
    keys = {"error_code": hop["error_code"], "tool_call_id": call.get("id", "")}
    return [{"header": {"route": "retry", **keys}, "messages": [call]}]


def decide() -> Out:
    if calls and not results:
        return start()
    if hop.get("error_code"):
        return failed()
    if results:
        return [body | {"header": {"route": "ok", "tool_call_id": results[-1].get("id", "")}}]
    return []


print(json.dumps(decide()))
