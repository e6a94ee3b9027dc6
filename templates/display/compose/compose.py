"""Turn views into objects of the page, and the page's events back into those of a view.

A view is first built where nobody sees it, so the web cell has judged it before it replaces
anything. Every request takes the same way, web, views, web, and so none overtakes another.
"""

from __future__ import annotations

import hashlib
import json
import sys
import time
import uuid
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl

Object = dict[str, Any]

BUILT_IN = "display-"
MAX_OBJECTS, MAX_DEPTH, MAX_ORD, MAX_TTL_MS = 2000, 60, 10_000, 366 * 86_400_000
NOTICES = {  # by class, most urgent first: its label, and how long it stays
    "system_error": ("System error", None),
    "error": ("Error", None),
    "warning": ("Warning", 300_000),
    "important_note": ("Important", 300_000),
    "note": ("Note", 30_000),
}
COLUMNS = ["key", "owner", "view_id", "version", "size", "since", "expires"]

document = json.load(sys.stdin)
envelope, body = document["envelope"], document["body"]
context, hop = envelope["header"]["context"], envelope["header"]["hop"]
step: Object = context.get("display_step") or {}
owner: str = envelope.get("reply_to") or "@external"


class Refused(Exception):
    pass


def require(holds: object, problem: str) -> None:
    if not holds:
        raise Refused(problem)


def digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]


def ask(cell: str, then: Object, ops: list[Object]) -> Object:
    call = {"origin": "assistant", "type": "tool_call", "id": ""}
    table = {"table": "views"} if cell == "views" else {}
    calls = [call | {"text": json.dumps(table | op)} for op in ops]
    return {"header": {"route": cell, "step": then}, "messages": calls}


def receipt(code: str, about: Object, detail: str) -> Object:
    keys = {
        "error_code": code,
        "owner": about.get("owner", ""),
        "view_id": about.get("view_id", ""),
    }
    turn = {"origin": "assistant", "type": "text", "text": detail}
    return {
        "header": {"route": "receipt", "detail": detail, **keys},
        "receipt": keys | {"detail": detail},
        "messages": [turn],
    }


def fault() -> tuple[str, str] | None:
    """The code and text of the first call that failed, in a reply of the store or the web cell."""
    answers = zip(body.get("results", [hop]), body["messages"], strict=False)
    return next(((r["error_code"], t["text"]) for r, t in answers if "error_code" in r), None)


def answer(index: int) -> list[Object]:
    return list(json.loads(body["messages"][index]["text"]))


# What a sender asks for


def named(view_id: object) -> Object:
    if not isinstance(view_id, str) or not 0 < len(view_id) <= 200:
        raise Refused("view_id: expected a string of 1 to 200 characters")
    return {"key": digest(owner, view_id), "owner": owner, "view_id": view_id}


def number(key: str, default: int | None, low: int, high: int) -> Any:
    value = default if body.get(key) is None else body[key]
    fits = value is None or (type(value) is int and low <= value <= high)
    require(fits, f"{key}: expected an integer from {low} to {high}")
    return value


def own(component: str) -> str:
    """Each owner has its own names, so none can redraw another's views."""
    return component if component.startswith(BUILT_IN) else f"{digest(owner)}:{component}"


def definitions() -> list[Object]:
    given = body.get("components") or []
    require(isinstance(given, list), "components: expected an array")
    for index, entry in enumerate(given):
        name = entry.get("name") if isinstance(entry, dict) else None
        require(name and isinstance(name, str), f"components[{index}]: expected a name")
        require(
            own(str(name)) != name, f"components[{index}]: {BUILT_IN} starts only built-in names"
        )
    return [entry | {"op": "component.define", "name": own(entry["name"])} for entry in given]


def build(node: Any, version: str, made: list[Object], place: Object, depth: int = 0) -> None:
    """Parents come before their children."""
    shaped = isinstance(node, dict) and isinstance(node.get("component"), str)
    require(shaped, 'content: expected {"component", "props", "children"} at each level')
    children, id_ = node.get("children") or [], f"{version}-{len(made)}"
    require(isinstance(children, list), "content: children must be an array")
    require(len(made) <= MAX_OBJECTS, f"content: more than {MAX_OBJECTS} objects")
    require(depth <= MAX_DEPTH, f"content: more than {MAX_DEPTH} levels")
    creation = {"op": "object.create", "id": id_, "component": own(node["component"])}
    made.append(creation | place | {"props": node.get("props")})
    for index, child in enumerate(children):
        build(child, version, made, {"parent": id_, "ord": index}, depth + 1)


def stage(view: Object, frame: Object, ttl_ms: int | None, first: list[Object]) -> list[Object]:
    version = uuid.uuid4().hex
    made: list[Object] = []
    build(frame, version, made, {})
    expires = -int(-(time.time() + ttl_ms / 1000) // 1) if ttl_ms else None
    view |= {"version": version, "size": len(made), "expires": expires}
    # A new name is kept whatever becomes of the view. One that is in use changes only with it.
    new = [ask("web", {"next": "discarded"}, [op | {"replace": False} for op in first])]
    trial = ask("web", {"next": "staged", **view}, first + made) | {"atomic": True}
    return [*new, trial] if first else [trial]


def in_view() -> list[Object]:
    view, content = named(body.get("view_id")), body.get("content")
    view |= {"region": body.get("region") or "main", "ord": number("ord", 0, -MAX_ORD, MAX_ORD)}
    require(view["region"] in ("main", "aside"), "region: expected main or aside")
    require(body.get("kind") in ("prose", "component"), "kind: expected prose or component")
    if body["kind"] == "prose":
        prose = content if isinstance(content, dict) else {"body": content}
        text = prose.get("body", prose.get("text"))
        require(isinstance(text, str), 'content: expected text, or {"title", "body"}')
        content = {
            "component": "display-prose",
            "props": {"title": prose.get("title"), "body": text},
        }
    frame = {"component": "display-view", "props": {"key": view["key"]}, "children": [content]}
    return stage(view, frame, number("ttl_ms", None, 0, MAX_TTL_MS), definitions())


def in_notice() -> list[Object]:
    text, kind = body.get("text"), body.get("class") or "note"
    require(text and isinstance(text, str), "text: expected a string")
    require(kind in list(NOTICES), f"class: expected one of {', '.join(NOTICES)}")
    label, ttl_ms = NOTICES[kind]
    view = named(body.get("view_id") or f"notice-{digest(kind, text)}")
    view |= {"region": "notices", "ord": list(NOTICES).index(kind)}
    props = {"key": view["key"], "class": kind, "label": label, "text": text}
    frame = {"component": "display-notice", "props": props}
    return stage(view, frame, number("ttl_ms", ttl_ms, 0, MAX_TTL_MS), [])


def in_withdraw() -> list[Object]:
    then = {"next": "withdraw", **named(body.get("view_id"))}
    return [ask("web", then, [{"op": "query", "id": "screen"}])]


# The way through the store and back to the page


def erase(view: Object) -> list[Object]:
    ids = (f"{view['version']}-{n}" for n in reversed(range(view["size"] or 0)))
    return [{"op": "object.delete", "id": id_} for id_ in ids]


def draw(ops: list[Object]) -> Object:
    props = {"voice_mount": document["params"]["voice_mount"]}
    about: Object = {key: step[key] for key in ("owner", "view_id") if key in step}
    return ask("web", about, [*ops, {"op": "object.update", "id": "screen", "props": props}])


def alarm(second: int) -> Object:
    request = {
        "schedule_id": str(uuid.uuid5(uuid.NAMESPACE_OID, str(second))),
        "schedule_name": "expiry",
        "at": datetime.fromtimestamp(second, UTC).isoformat(),
        "emit_to": ".",
        "emit_body": {"messages": []},
    }
    return {"header": {"route": "clock", "step": {"due": second}}, "messages": [], **request}


def discard(code: str, detail: str) -> list[Object]:
    plain = detail.replace(f"{digest(step['owner'])}:", "")
    return [ask("web", {"next": "discarded"}, erase(step)), receipt(code, step, plain)]


def staged() -> list[Object]:
    """Two first versions that race each insert a row. Both rows are updated; the later goes."""
    if failed := fault():
        broken = failed[0] in ("query_timeout", "sql_error")
        return discard("display_failed" if broken else "invalid_view", failed[1])
    where, since = {"key": step["key"]}, time.time_ns() // 100_000
    row = {key: step[key] for key in COLUMNS if key in step}
    ops: list[Object] = [
        {"operation": "select", "columns": COLUMNS, "where": where, "limit": 1},
        {"operation": "insert", "row": where | {"since": since, "birth": step["version"]}},
        {"operation": "update", "set": row, "where": where},
    ]
    return [ask("views", step | {"next": "swap", "since": since}, ops)]


def swap() -> list[Object]:
    found, _, updated = body["results"]
    if (failed := fault()) and ("error_code" in found or not updated["rows_affected"]):
        return discard("display_failed", failed[1])
    old = (answer(0) or [{}])[0]
    rank = step["ord"] * 10**14 + old.get("since", step["since"])
    show = {
        "op": "object.move",
        "id": f"{step['version']}-0",
        "parent": step["region"],
        "ord": rank,
    }
    out = [draw([show, *(erase(old) if old else [])])]
    if old:
        out.append(ask("views", {}, [{"operation": "delete", "where": {"birth": step["version"]}}]))
    # An alarm that comes early sets the next one, so a view that keeps being renewed adds none.
    if step["expires"] and step["expires"] < (old.get("expires") or float("inf")):
        out.append(alarm(step["expires"]))
    return out


def take_down(where: Object, then: Object, *more: Object) -> list[Object]:
    select: Object = {"operation": "select", "columns": ["version", "size"], "distinct": True}
    ops: list[Object] = [select | {"where": where}, {"operation": "delete", "where": where}, *more]
    return [ask("views", then | {"next": "removed"}, ops)]


def withdraw() -> list[Object]:
    return take_down({"key": step["key"]}, step)


def tick() -> list[Object]:
    """The clock has fired, or has refused an alarm because its time is past."""
    if "fired_at" in hop:
        now = int(datetime.fromisoformat(hop["fired_at"]).timestamp())
    elif hop.get("error_code") in ("at_in_past", "schedule_id_exists"):
        now = step["due"]
    else:
        return [receipt("display_failed", {}, f"no alarm was set: {hop.get('error_code')}")]
    upcoming = {
        "operation": "select",
        "columns": ["expires"],
        "where": {"expires": {"gt": now}},
        "order_by": [{"col": "expires", "dir": "asc"}],
        "limit": 1,
    }
    return take_down({"expires": {"lte": now}}, {"sweep": True}, upcoming)


def removed() -> list[Object]:
    alarms = [alarm(row["expires"]) for row in answer(2)] if step.get("sweep") else []
    return [draw([op for view in answer(0) for op in erase(view)]), *alarms]


# What a user does


def event() -> list[Object]:
    key, _, name = hop["event_name"].partition("/")
    if name == "display-dismiss":
        return take_down({"key": key}, {})
    keys = {k: hop[k] for k in ("session_id", "page_route", "user_id") if k in hop}
    then = {"next": "attribute", "hop": keys, "name": name, "value": body["event"]["value"]}
    select = {"operation": "select", "columns": ["owner", "view_id"], "where": {"key": key}}
    return [ask("views", then, [select | {"limit": 1}])]


def attribute() -> list[Object]:
    """The store names the owner, so a browser cannot speak for a view that is not up."""
    value = step["value"]
    if isinstance(value, str):
        value = dict(parse_qsl(value, keep_blank_values=True))
    turn = {"origin": "user", "type": "text", "text": json.dumps(value, ensure_ascii=False)}
    keys = {"route": "event", "event_name": step["name"], **step["hop"]}
    said = {"event": {"name": step["name"], "value": value}, "messages": [turn]}
    return [{"header": keys | view, **view, **said} for view in answer(0)]


def main() -> list[Object]:
    lane, then = hop["route"], step.get("next", "")
    if lane == "reply":
        if then not in ("staged", "swap", "discarded") and (failed := fault()):
            return [receipt("display_failed", step, failed[1])]
        steps = {f.__name__: f for f in (staged, swap, withdraw, removed, attribute)}
        return steps[then]() if then in steps else []
    try:
        return {f.__name__: f for f in (in_view, in_notice, in_withdraw, tick, event)}[lane]()
    except Refused as refusal:
        view_id = body["view_id"][:200] if isinstance(body.get("view_id"), str) else ""
        code = "invalid_notice" if lane == "in_notice" else "invalid_view"
        return [receipt(code, {"owner": owner, "view_id": view_id}, str(refusal))]


print(json.dumps(main()))
