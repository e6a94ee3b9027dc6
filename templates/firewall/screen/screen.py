"""Judge a turn: first by the checks that no rule can lift, then by the rules and the rate."""

from __future__ import annotations

import fnmatch
import json
import sys
import time
import unicodedata
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

Object = dict[str, Any]
Out = list[Object]

MAX_CHARS = 262_144
# White space, joiners, direction marks and the signs before a number: ordinary text has these.
ORDINARY = set(
    "\t\n\r\u200c\u200d\u200e\u200f\u061c"
    "\u0600\u0601\u0602\u0603\u0604\u0605\u06dd\u070f\u0890\u0891\u08e2\U000110bd\U000110cd"
)
TEXT_TESTS: dict[str, Callable[[str, str], bool]] = {
    "substring": str.__contains__,
    "prefix": str.startswith,
    "suffix": str.endswith,
    "glob": fnmatch.fnmatchcase,
}
SENDER_FIELDS = ("channel", "user_id")
RULE_COLUMNS = ["rule_id", "kind", "field", "value", "action", "enabled"]

document = json.load(sys.stdin)
body, params = document["body"], document["params"]
context, hop = document["envelope"]["header"]["context"], document["envelope"]["header"]["hop"]


def setting(name: str, default: int) -> int:
    return default if params[name] is None or not str(params[name]).strip() else int(params[name])


def texts_of(turn: Object) -> list[str]:
    return [said.get("text", "") for said in turn["body"].get("messages", [])]


def folded(value: object) -> str:
    """Letter case, width, spacing and invisible characters must not get a word past a rule."""
    text = "" if value is None else str(value)
    visible = "".join(c for c in text if unicodedata.category(c) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", visible).casefold().split())


def ask(step: Object, *ops: Object) -> Object:
    call = {"origin": "assistant", "type": "tool_call", "id": ""}
    calls = [call | {"text": json.dumps({"table": "arrivals", **op})} for op in ops]
    return {"header": {"route": "store", "step": {"by": "screen", **step}}, "messages": calls}


def verdict(turn: Object, route: str, **keys: object) -> Object:
    return {**turn["body"], "header": turn["hop"] | {"route": route, **keys}}


def reject(turn: Object, reason: str, rule_id: str, **keys: object) -> Object:
    return verdict(turn, "reject", reject_reason=reason, rule_id=rule_id, **keys)


def arrive() -> Out:
    turn = {"body": body, "hop": {"turn_id": ""} | hop}
    text = "".join(texts_of(turn))
    if len(text) > MAX_CHARS:
        return [reject(turn, "hardline_blocked", "hardline:body-ceiling")]
    if any(unicodedata.category(c) in ("Cc", "Cf") for c in set(text) - ORDINARY):
        return [reject(turn, "hardline_blocked", "hardline:invisible-format")]
    if len(text) > setting("firewall_max_chars", 16_000):
        return [reject(turn, "oversize", "size-cap")]
    now, arrival = int(time.time() * 1000), uuid.uuid4().hex
    old = {"at": {"lte": now - setting("firewall_rate_window_ms", 60_000)}}
    named = context.get("channel") not in (None, "")
    channel = {"channel": str(context["channel"]) if named else "default"}
    return [
        ask(
            {"turn": turn, "arrival": arrival},
            {"operation": "delete", "where": old},
            {"operation": "select", "columns": ["at"], "where": channel},
            {"operation": "insert", "row": {"id": arrival, "at": now, **channel}},
            {"operation": "select", "table": "rules", "columns": RULE_COLUMNS},
        )
    ]


def senders(rule: Object) -> dict[str, str]:
    """What a sender rule wants of each field. Empty if that cannot be read."""
    wanted = {rule["field"]: rule["value"]}
    if rule["field"] == "match":
        with suppress(ValueError):
            wanted = json.loads(str(rule["value"]))
    readable = isinstance(wanted, dict) and all(
        field in SENDER_FIELDS and isinstance(value, str | int) and folded(value)
        for field, value in wanted.items()
    )
    return {field: folded(value) for field, value in wanted.items()} if readable else {}


def fault(rule: Object) -> str | None:
    sender = rule["kind"] == "sender"
    faults = {
        "unnamed_row": not folded(rule["rule_id"]),
        "unknown_kind": not sender and rule["kind"] not in TEXT_TESTS,
        "unknown_field": rule["field"] not in ((*SENDER_FIELDS, "match") if sender else ("text",)),
        "unknown_action": rule["action"] not in ["reject", "hold", *["allow"] * sender],
        "empty_value": not folded(rule["value"]),
        "unreadable_match": sender and not senders(rule),
    }
    return next((name for name, found in faults.items() if found), None)


def fires(rule: Object, texts: set[str]) -> bool:
    if rule["kind"] == "sender":
        return all(folded(context.get(field)) == value for field, value in senders(rule).items())
    return any(TEXT_TESTS[rule["kind"]](text, folded(rule["value"])) for text in texts)


def judge(turn: Object, rules: Out, earlier: int) -> Object:
    # A phrase may be split over two turns between its words, or inside one.
    texts = {folded(between.join(texts_of(turn))) for between in ("", " ")}
    fired = [rule for rule in rules if fires(rule, texts)]
    blocking = [rule for rule in fired if rule["action"] == "reject"]
    if denied := [rule for rule in blocking if rule["kind"] == "sender"]:
        return reject(turn, "sender_denied", denied[0]["rule_id"])
    listed, met = (
        {field for rule in some if rule["action"] == "allow" for field in senders(rule)}
        for some in (rules, fired)
    )
    if listed != met:
        return reject(turn, "sender_not_allowed", f"allowlist:{min(listed - met)}")
    if blocking:
        return reject(turn, "pattern_blocked", blocking[0]["rule_id"])
    if earlier >= setting("firewall_rate_max", 30):
        return reject(turn, "rate_limited", "rate-limit")
    if holding := [rule for rule in fired if rule["action"] == "hold"]:
        header = {"route": "detain", "rule_id": holding[0]["rule_id"]}
        return {"header": header, "messages": [], "turn": turn}
    return verdict(turn, "pass")


def stored() -> Out:
    step = context["firewall_step"]
    if "turn" not in step:
        return []
    turn = step["turn"]
    if failed := next((r for r in body.get("results", [hop]) if "error_code" in r), None):
        keys = {"store_error": failed["error_code"], "store_operation": failed.get("operation", "")}
        return [reject(turn, "store_refused", "store-refused", **keys)]
    _, earlier, _, rows = (json.loads(said["text"]) for said in body["messages"])
    rules, receipts = [], []
    empty = {"body": {"messages": []}, "hop": {"turn_id": turn["hop"]["turn_id"]}}
    for rule in sorted(rows, key=lambda row: str(row["rule_id"])):
        if rule["enabled"] in (0, "false") or rule["rule_id"] in params["disabled_rules"]:
            continue
        if why := fault(rule):
            receipts.append(reject(empty, "rule_unreadable", rule["rule_id"] or "", rule_fault=why))
        else:
            rules.append(rule)
    judged = judge(turn, rules, len(earlier))
    if judged["header"]["route"] != "reject":
        return [judged, *receipts]
    # Else a blocked member could use up the rate of a whole group.
    return [judged, *receipts, ask({}, {"operation": "delete", "where": {"id": step["arrival"]}})]


print(json.dumps({"in_turn": arrive, "stored": stored}.get(hop.get("route"), list)()))
