"""Collecting all that is wrong with a JSON document, instead of stopping at the first fault.

A message names keys and types. It never quotes a value, which may have come from `.env`.
"""

from __future__ import annotations

import codecs
from collections.abc import Collection, Iterable
from typing import Any

import orjson

from colony.model.json import Json, JsonObject, type_name, without_comments
from colony.model.structure import suggestion
from colony.model.violation import Violation

_EXPECTED = {
    str: "a string",
    int: "an integer",
    bool: "true or false",
    dict: "an object",
    list: "an array",
}


class Faults(ValueError):
    def __init__(self, violations: Iterable[Violation]) -> None:
        self.violations = tuple(violations)
        super().__init__("; ".join(map(described, self.violations)))


def pointer_to(base: str, *keys: str | int) -> str:
    return base + "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in keys)


def dotted(pointer: str) -> str:
    """`/params/edges/1/to` as people write it: `params.edges[1].to`."""
    keys = (key.replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:])
    return "".join(f"[{key}]" if key.isdigit() else f".{key}" for key in keys).removeprefix(".")


def described(violation: Violation) -> str:
    place = dotted(violation.pointer)
    return f"{place}: {violation.message}" if place else violation.message


def parse_object(content: bytes) -> JsonObject:
    """A JSON file, perhaps with comments, that must hold an object. Or `Faults`."""
    try:
        document = _loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        problem = f"is {'UTF-16' if utf16 else f'not UTF-8 (byte {error.start})'}; save it as UTF-8"
    except orjson.JSONDecodeError as error:
        problem = f"line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}"
    else:
        if isinstance(document, dict):
            return document
        problem = f"expected an object, got {type_name(document)}"
    raise Faults([Violation("schema", "", problem)])


def _loads(text: str) -> Json:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:  # Most files have no comment, and looking for one is slow.
        return orjson.loads(without_comments(text))


class Reader:
    """One object of a document. A faulty member is noted in `faults` and reads as absent."""

    def __init__(
        self, raw: Json, pointer: str, faults: list[Violation], code: str = "schema"
    ) -> None:
        self.pointer, self.faults, self.code = pointer, faults, code
        self._usable = isinstance(raw, dict)
        self.raw: JsonObject = raw if self._usable else {}
        if not self._usable:
            faults.append(Violation(code, pointer, f"expected an object, got {type_name(raw)}"))

    def fault(self, key: str | None, message: str, code: str | None = None) -> None:
        pointer = self.pointer if key is None else pointer_to(self.pointer, key)
        self.faults.append(Violation(code or self.code, pointer, message))

    def only(self, known: Collection[str]) -> None:
        for key in self.raw:
            if key not in known:
                self.fault(key, f"unknown key.{suggestion(key, list(known))}")

    def get(self, key: str, kind: type, default: Any = None) -> Any:
        """A null member is an absent one."""
        value = self.raw.get(key)
        if value is None:
            return default
        if type(value) is not kind:
            self.fault(key, f"expected {_EXPECTED[kind]}, got {type_name(value)}")
            return default
        return value

    def require(self, key: str, kind: type, code: str | None = None) -> Any:
        """The member, or an empty value of its kind."""
        value = self.raw.get(key)
        if type(value) is kind:
            return value
        if value is not None:
            self.fault(key, f"expected {_EXPECTED[kind]}, got {type_name(value)}", code)
        elif self._usable:
            self.fault(key, "is required", code)
        return kind()

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> Any:
        """Required unless there is a `default`."""
        value = self.raw.get(key)
        if value is None and (default is not None or not self._usable):
            return default
        if not isinstance(value, str) or value not in choices:
            self.fault(key, f"expected one of {', '.join(map(repr, choices))}")
            return default
        return value

    def strings(self, key: str) -> tuple[str, ...]:
        items = self.get(key, list, [])
        if all(isinstance(item, str) for item in items):
            return tuple(items)
        self.fault(key, "expected an array of strings")
        return ()

    def child(self, key: str) -> Reader:
        """The object under `key`, empty if there is none."""
        return self.at(self.get(key, dict, {}), key)

    def children(self, key: str) -> list[Reader]:
        """The objects in the array under `key`."""
        return [self.at(item, key, index) for index, item in enumerate(self.get(key, list, []))]

    def members(self) -> list[tuple[str, Reader]]:
        """The objects under each key, sorted by key."""
        return [(key, self.at(self.raw[key], key)) for key in sorted(self.raw)]

    def at(self, raw: Json, *keys: str | int) -> Reader:
        return Reader(raw, pointer_to(self.pointer, *keys), self.faults, self.code)
