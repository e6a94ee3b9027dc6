"""What a collector does between turns: packs, the tool menu, and closed sessions."""

from __future__ import annotations

import json
import sys
import time
from typing import Any

Object = dict[str, Any]
Out = list[Object]

document = json.load(sys.stdin)
envelope, body, params = document["envelope"], document["body"], document["params"]
context, hop = envelope["header"]["context"], envelope["header"]["hop"]


def emit(route: str, **keys: object) -> Object:
    return {"header": {"route": route, **keys}, "messages": []}


def ask(step: str, *ops: Object) -> Out:
    call = {"origin": "assistant", "type": "tool_call"}
    calls = [call | {"id": str(n), "text": json.dumps(op)} for n, op in enumerate(ops)]
    return [emit("store", step=step) | {"messages": calls}]


def objects(given: object) -> Out:
    return [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []


def text_at(given: Object, key: str) -> str:
    return value if isinstance(value := given.get(key), str) else ""


def pack() -> Out:
    system = body.get("system") or ({body["slot"]: body.get("content")} if "slot" in body else {})
    given = {
        k: {"text": v} if isinstance(v, str) else v for k, v in system.items() if v is not None
    }
    unknown = sorted(given.keys() - set(params["pack_slots"]))
    code = "slot_unknown" if unknown else "" if given else "pack_empty"
    ack = emit(
        "pack_ack",
        pack_owner=envelope.get("reply_to", ""),
        pack_slots="" if code else ",".join(sorted(given)),
        pack_unknown=",".join(unknown),
        error_code=code,
    )
    return [ack] if code else [{"header": {"route": "pack"}, "system": given}, ack]


def ask_for_menu() -> Out:
    return [emit("schemas") | {"tools": params["tools"]}] if params["tools"] else []


def menu() -> Out:
    """Several hives answer one question. Each answer replaces the last one of its sender."""
    tools = {}
    for given in objects(body.get("schemas")):
        schema = given["function"] if isinstance(given.get("function"), dict) else given
        if name := text_at(schema, "name"):
            keys = ("name", "description", "parameters")
            function = {key: schema[key] for key in keys if key in schema}
            # A dot would make the slot a container.
            tools[name.replace(".", "_")] = {"type": "function", "function": function}
    offers = [offer for offer in objects(body.get("sidecar")) if text_at(offer, "section")]
    if not (tools or offers):
        return []
    sender = {"answerer": str(context.get("tool_answerer") or envelope.get("reply_to") or "tools")}
    table, columns = {"table": "menu"}, {"columns": ["answerer", "tools", "sidecar"]}
    return ask(
        "menu",
        {"operation": "select", **table, **columns, "where": sender},
        {"operation": "delete", **table, "where": sender},
        {"operation": "insert", **table, "row": sender | {"tools": tools, "sidecar": offers}},
        {"operation": "select", **table, **columns},
    )


def merged_menu() -> Out:
    """Only what an answer had offered is withdrawn, so seeded and packed tools stay."""
    before, *_, rows = (json.loads(turn["text"]) for turn in body["messages"])
    slots: Object = {
        slot: {"$replace": True} for row in before for slot in json.loads(row["tools"])
    }
    offers: dict[str, Object] = {}
    # Backwards, so that the first answerer by name has the last word.
    for row in sorted(rows, key=lambda row: row["answerer"], reverse=True):
        slots |= {slot: {"text": json.dumps(t)} for slot, t in json.loads(row["tools"]).items()}
        offers |= {offer["section"]: offer for offer in json.loads(row["sidecar"])}
    system: Object = {"tools": slots}
    if params["sidecar"] not in ("", "0", False):
        system["instructions"] = {"sidecar": {"text": sidecar_prompt(offers)}}
    return [{"header": {"route": "menu"}, "system": system}]


def sidecar_prompt(offers: dict[str, Object]) -> str:
    if not offers:
        return ""
    names = sorted(offers, key=lambda name: (not offers[name].get("required"), name))
    shapes = {name: example(offers[name].get("schema")) for name in names}
    parts = [
        "Write your answer first. Then end with one code block that starts with the line ```sidecar"
        " and holds a single JSON object, whose keys are the sections below: "
        f"{', '.join(map(json.dumps, names))}. Give each required section in every answer, beside"
        " any optional ones. Leave out an optional section that does not apply."
    ]
    for name in names:
        need = "required" if offers[name].get("required") else "optional"
        shape = json.dumps({name: shapes[name]}, ensure_ascii=False)
        lines = (f"## {name} ({need})", text_at(offers[name], "instruction"), shape)
        parts.append("\n".join(filter(None, lines)))
    return "\n\n".join(parts)


def example(schema: object) -> object:
    """The shape of a value of this JSON Schema, which a model follows better than the schema."""
    if not isinstance(schema, dict):
        return {}
    if isinstance(schema.get("enum"), list):
        return "|".join(map(str, schema["enum"]))
    if choices := objects(schema.get("oneOf") or schema.get("anyOf")):
        return example(choices[0])
    if isinstance(properties := schema.get("properties"), dict):
        shown = schema.get("required")
        shown = shown if shown and isinstance(shown, list) else properties
        return {name: example(value) for name, value in properties.items() if name in shown}
    if schema.get("type") == "array":
        return [example(schema.get("items"))]
    plain: Object = {"object": {}, "number": 0, "integer": 0, "boolean": False}
    return plain.get(text_at(schema, "type"), text_at(schema, "description"))


def close() -> Out:
    session = {"session_id": str(context.get("session_id", ""))}
    unclosed = {"table": "turns", "where": session | {"closed_at": {"is_null": True}}}
    columns = {"columns": ["origin", "text", "happened_at"]}
    return ask(
        "write",
        {"operation": "select", **unclosed, **columns},
        {"operation": "update", **unclosed, "set": {"closed_at": int(time.time() * 1000)}},
        {"operation": "delete", "table": "recent", "where": session},
    )


def prune() -> Out:
    cutoff = int(time.time() * 1000) - int(hop.get("older_than_ms", params["prune_after_ms"]))
    old = {"closed_at": {"lte": cutoff}}
    return ask("prune", {"operation": "delete", "table": "turns", "where": old})


def stored() -> Out:
    fault = next((r for r in body.get("results", [hop]) if "error_code" in r), None)
    if context["clerk_step"] == "prune":
        failed = {"error_code": fault["error_code"]} if fault else {}
        return [emit("prune", pruned_turns=str(hop.get("rows_affected", 0)), **failed)]
    if context["clerk_step"] == "menu":
        if fault:  # Nobody has asked anything, so nobody is answered.
            print(f"the menu was not stored: {fault['error_code']}", file=sys.stderr)
        return [] if fault else merged_menu()
    if fault:
        keys = {"store_error": fault["error_code"], "store_operation": fault["operation"]}
        turn = {"origin": "assistant", "type": "text", "text": "The session could not be closed."}
        return [emit("answer", degraded="1", **keys) | {"messages": [turn]}]
    turns = [row | {"type": "text"} for row in json.loads(body["messages"][0]["text"])]
    write = emit("write", session_id=context.get("session_id"), turn_count=str(len(turns)))
    return [write | {"messages": turns}] if turns else []


LANES = {
    "in_pack": pack,
    "mutation_committed": ask_for_menu,
    "in_menu": menu,
    "in_close": close,
    "in_prune": prune,
    "stored": stored,
}
print(json.dumps(LANES.get(hop.get("route"), list)()))
