"""Scenario files: YAML, checked against one schema, then played on a `Rig`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import jsonschema
from attrs import frozen

from colony.model.json import Json, JsonObject
from colony.model.structure import suggestion
from colony.testing.reading import ScenarioError, line_of, load
from colony.testing.replies import Answer, Reply, calls, fails, says, tool_call
from colony.testing.rig import Rig, boot
from colony.testing.trace import Trace

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _closed(*required: str, **properties: Json) -> JsonObject:
    keys = {"properties": properties, "required": list(required)}
    return {"type": "object", "additionalProperties": False, **keys}


def _list(item: Json) -> JsonObject:
    return {"type": "array", "items": item}


_TEXT, _OBJECT = {"type": "string"}, {"type": "object"}
_HEADERS = {"hop": _OBJECT, "context": _OBJECT, "route": _TEXT}
_CONTENT = {"text": _TEXT, "call": _OBJECT, "body": _OBJECT}
_MATCH = _closed(
    to=_TEXT,
    sender=_TEXT,
    text=_TEXT,
    contains=_TEXT,
    body=_OBJECT,
    count={"type": "integer", "minimum": 0},
    **_HEADERS,
)
_CALL = {"type": "object", "maxProperties": 1, "minProperties": 1, "additionalProperties": _OBJECT}
_REPLY = _closed(calls=_list(_CALL), text=_TEXT, error=_TEXT, hop=_OBJECT, body=_OBJECT) | {
    "type": ["string", "null", "object"]
}
_ACTIONS = {
    "send": _closed(to=_TEXT, as_call={"type": "boolean"}, **_CONTENT, **_HEADERS),
    "emit": _closed("from", **{"from": _TEXT}, hop=_OBJECT, context=_OBJECT, **_CONTENT),
    "approve": _TEXT,
    "reject": _TEXT,
    "apply": {"type": ["object", "string"]},
    "advance": {
        "type": ["number", "string"],
        "minimum": 0,
        "maximum": 10**9,
        "pattern": r"^\d{1,5}(\.\d+)? ?[smhd]$",
    },
    "restart": {"const": True},
}
_STEP = _closed(
    name=_TEXT,
    script={"type": "object", "additionalProperties": _list(_REPLY)},
    offer={"type": "object", "additionalProperties": _list(_TEXT)},
    expect=_list(_MATCH),
    path=_list(_TEXT),
    dead_letters=_list(_TEXT),
    rejected=_TEXT,
    **_ACTIONS,
) | {"dependentRequired": {"rejected": ["apply"]}}
_SCHEMA = _closed(
    "steps",
    root={"type": ["string", "null"]},
    env={"type": "object", "additionalProperties": _TEXT},
    settings=_OBJECT,
    live=_list(_TEXT),
    data={"type": "boolean"},
    isolate={"type": "boolean"},
    now=_TEXT,
    steps=_list(_STEP) | {"minItems": 1},
)


@frozen
class Step:
    line: int
    keys: JsonObject

    @property
    def title(self) -> str:
        return str(self.keys.get("name") or next((a for a in _ACTIONS if a in self.keys), "script"))


@frozen
class Scenario:
    file: Path
    keys: JsonObject
    steps: tuple[Step, ...]
    now: datetime | None

    @classmethod
    def read(cls, file: Path) -> Scenario:
        """Raises `ScenarioError`."""
        tree, keys = load(file)
        faults = sorted(_faults(keys), key=lambda fault: line_of(tree, fault[0]))
        if faults:
            lines = (f"{file}:{line_of(tree, at)}: {_dotted(at)}{why}" for at, why in faults)
            raise ScenarioError("\n".join(lines))
        try:
            now = datetime.fromisoformat(keys["now"]) if "now" in keys else None
        except ValueError:
            problem = "now: expected a time like 2030-01-31T08:00:00Z"
            raise ScenarioError(f"{file}:{line_of(tree, ['now'])}: {problem}") from None
        steps = (Step(line_of(tree, ["steps", n]), step) for n, step in enumerate(keys["steps"]))
        return cls(file, keys, tuple(steps), now)

    def play(self, *, allow_unsandboxed: bool = False) -> Iterator[tuple[Step, Trace]]:
        """Yield each step that passes. The first that does not raises `AssertionError`."""
        root = self.keys.get("root", ".")
        names = ("env", "settings", "live", "data", "isolate")
        options = {name: self.keys[name] for name in names if name in self.keys}
        folder = None if root is None else self.file.parent / root
        with boot(folder, now=self.now, allow_unsandboxed=allow_unsandboxed, **options) as rig:
            for step in self.steps:
                try:
                    trace = self._take(rig, step.keys)
                except (AssertionError, ValueError) as error:
                    error.args = (f"{self.file}:{step.line}: {step.title}: {error}",)
                    raise
                yield step, trace

    def _take(self, rig: Rig, step: JsonObject) -> Trace:
        before = len(rig.trace.events)
        for path, replies in step.get("script", {}).items():
            rig.script(path, *map(_answer, replies))
        for path, tools in step.get("offer", {}).items():
            rig.offer(path, *tools)
        match step:
            case {"send": given}:
                headers = {key: given[key] for key in (*_HEADERS, "as_call") if key in given}
                rig.send(given.get("to", "/"), _body(given), **headers)
            case {"emit": given}:
                rig.emit(
                    given["from"], _body(given), hop=given.get("hop"), context=given.get("context")
                )
            case {"approve": what}:
                rig.approve(what)
            case {"reject": what}:
                rig.reject(what)
            case {"advance": str(span)}:
                rig.advance(float(span[:-1]) * _SECONDS[span[-1]])
            case {"advance": seconds}:
                rig.advance(seconds)
            case {"restart": _}:
                rig.restart()
            case {"apply": given}:
                mutation = load(self.file.parent / given)[1] if isinstance(given, str) else given
                code = step.get("rejected")
                verdict = rig.apply(mutation, outcome="rejected" if code else "committed")
                if code and verdict["error_code"] != code:
                    raise ValueError(f"expected {code}, but got {json.dumps(verdict)}")
        trace = Trace(rig.trace.events[before:])
        for wanted in step.get("expect", []):
            trace.expect(wanted.get("count", 1), **{k: wanted[k] for k in wanted if k != "count"})
        trace.passed(*step.get("path", []))
        trace.died(*step.get("dead_letters", []))
        return trace


def _faults(keys: Json) -> list[tuple[list[str | int], str]]:
    faults: list[tuple[list[str | int], str]] = []
    for error in jsonschema.Draft202012Validator(_SCHEMA).iter_errors(keys):
        at, rule, found = list(error.absolute_path), error.validator, error.instance
        schema: Json = error.schema
        if rule == "additionalProperties" and isinstance(found, dict):
            known = list(schema["properties"])
            unknown = (key for key in found if key not in known)
            faults += [([*at, key], f"unknown key.{suggestion(key, known)}") for key in unknown]
        elif rule == "type":
            quotable = isinstance(found, int | float) and "string" in schema["type"]
            hint = " (put it in quotes)" if quotable else ""
            faults.append((at, f"expected {_kinds(schema['type'])}{hint}"))
        elif rule == "pattern":
            faults.append((at, "expected a number of seconds, or a span like 90s, 5m, 2h or 1d"))
        else:
            faults.append((at, error.message))
    for number, step in enumerate([] if faults else keys["steps"]):
        actions = [action for action in _ACTIONS if action in step]
        given = step.keys() - {"name"}
        if len(actions) > 1 or not (actions or (given and given <= {"script", "offer"})):
            faults.append((["steps", number], f"give exactly one of {', '.join(_ACTIONS)}"))
    return faults


def _kinds(kinds: str | list[str]) -> str:
    words = {"string": "text", "array": "a list", "object": "a mapping"}
    return " or ".join(
        words.get(kind, kind) for kind in ([kinds] if isinstance(kinds, str) else kinds)
    )


def _dotted(at: list[str | int]) -> str:
    place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in at)
    return f"{place.removeprefix('.')}: " if at else ""


def _body(given: JsonObject, origin: str = "user") -> JsonObject:
    turns = says(given["text"], origin)["messages"] if "text" in given else []
    turns += tool_call(given["call"])["messages"] if "call" in given else []
    return {"messages": turns, **given.get("body", {})}


def _answer(given: Json) -> Answer:
    match given:
        case {"calls": tools}:
            return calls(*(pair for tool in tools for pair in tool.items()), text=given.get("text"))
        case {"error": code}:
            return fails(code, given.get("text", ""))
        case {"text": str(text)} if len(given) == 1:
            return text
        case dict():
            return Reply(given.get("hop", {}), _body(given, "assistant"))
    return None if given is None else str(given)
