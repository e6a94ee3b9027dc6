"""Hand a turn to its channel's agent, and first build that agent if the channel is new.

The mutation that builds an agent also writes its row in the ledger. So a channel counts as known
only if that mutation committed, and after a refusal its next turn tries again.
"""

from __future__ import annotations

import hashlib
import json
import posixpath
import re
import sys
from datetime import UTC, datetime
from typing import Any

Object = dict[str, Any]
Out = list[Object]

TURN = "has(hop.route) && hop.route == 'turn'"
ANSWERED = "hop.route == 'answer' && !has(hop.round_capped) && !has(hop.degraded)"

document = json.load(sys.stdin)
envelope, body, params = document["envelope"], document["body"], document["params"]
context, hop = envelope["header"]["context"], envelope["header"]["hop"]
scope, reception = posixpath.split(posixpath.dirname(envelope["target"]))
channel = "default" if context.get("channel") in (None, "") else context["channel"]


def key_of(name: str) -> str:
    """Safe in a node's name, a condition and a mutation, and different for each channel."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:48]
    if safe == name and not re.search(r"-[0-9a-f]{8}$", name):
        return name
    return f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def in_turn() -> Out:
    where = {"channel": key_of(str(channel))}
    select = {"operation": "select", "table": "channels", "columns": ["channel"], "where": where}
    call = {"origin": "assistant", "type": "tool_call", "id": "", "text": json.dumps(select)}
    return [{"header": {"route": "store", "turn": {"body": body, "hop": hop}}, "messages": [call]}]


def mutation(key: str) -> Object:
    template = params["template"] or "talky"
    name = f"{template.partition('@')[0]}-{key}"

    def inside(param: str) -> str:
        return "./" + posixpath.normpath(f"{name}/{params[param] or ''}")

    promoted = {"channel": "hop.chan_raw", "audience_set": "hop.aud"}
    edges = [
        {
            "from": f"./{reception}",
            "to": inside("ingress"),
            "condition": f"{TURN} && has(hop.chan) && hop.chan == '{key}'",
            "modifier": {"set_hop": {"route": "'in_turn'"}, "set_context": promoted},
        }
    ]
    for source, target, test, lane in (
        ("reply_from", "reply_to", ANSWERED, None),
        ("reply_from", "write_to", "hop.route == 'write'", "in_batch"),
        ("reply_from", "turn_write_to", "hop.route == 'turn_write'", "in_episode"),
        ("error_from", "error_to", "hop.route == 'error'", None),
    ):
        if params[target]:
            ends = {"from": inside(source), "to": params[target]}
            renamed = {"modifier": {"set_hop": {"route": f"'{lane}'"}}} if lane else {}
            edges.append({**ends, "condition": f"has(hop.route) && {test}", **renamed})
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    row = {"channel": key, "talky_path": posixpath.join(scope, name), "created_at": now}
    return {
        "header": {"route": "mutate"},
        "scope": scope,
        "ctx": {"model": params["model"]},
        "diff": {
            "add_nodes": [{"name": name, "template": template}],
            "add_edges": edges,
            "seed_rows": [{"target": f"./{reception}/ledger", "table": "channels", "rows": [row]}],
        },
    }


def stored() -> Out:
    turn, key = context["reception_turn"], key_of(str(channel))

    def send(route: str, **keys: object) -> Object:
        return {**turn["body"], "header": turn["hop"] | {"route": route, **keys}}

    if "error_code" in hop:
        keys = {"store_error": hop["error_code"], "store_operation": "select"}
        return [send("reject", reject_reason="store_refused", **keys)]
    onward = send("turn", chan=key, chan_raw=channel, aud=context.get("audience_set", ""))
    # The colony routes what follows a mutation only after its verdict.
    return [onward] if json.loads(body["messages"][0]["text"]) else [mutation(key), onward]


print(json.dumps({"in_turn": in_turn, "stored": stored}.get(hop.get("route"), list)()))
