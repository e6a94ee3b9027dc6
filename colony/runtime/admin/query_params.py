"""The parameters of a query, declared once for a URL and for a cell's message."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal
from uuid import UUID

from attrs import frozen

from colony.model.ids import is_uuid
from colony.model.json import Json, JsonObject

INT64 = (-(2**63), 2**63 - 1)

_TYPES = {"string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,)}
_EXPECTED = {
    "string": "text",
    "uuid": "a UUID",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
}
_BARE_UUID = re.compile(r"[0-9a-fA-F]{32}")  # as a tracing tool shows a trace id
_INTEGER = re.compile(r"[+-]?[0-9]{1,40}")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


class BadQuery(Exception):
    """The text names the parameter and what it must be."""


@frozen
class Param:
    name: str
    kind: Literal["string", "uuid", "integer", "number", "boolean"]
    doc: str
    default: Json = None
    clamp: tuple[int, int] = INT64  # for an integer
    within: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    max_length: int | None = None
    in_message: str | None = None  # its name in a cell's query, where that differs
    or_key_of: str | None = None  # beside the choices, it takes `<this>.KEY`

    @property
    def pattern(self) -> str:
        keys = [rf"{self.or_key_of}\..+"] if self.or_key_of else []
        return f"^({'|'.join([*map(re.escape, self.choices), *keys])})$"

    def check(self, value: Json, name: str) -> Json:
        if value is None:
            return self.default
        if not (is_uuid(value) if self.kind == "uuid" else type(value) in _TYPES[self.kind]):
            raise BadQuery(f"{name}: expected {_EXPECTED[self.kind]}")
        if self.choices and not re.fullmatch(self.pattern, value):
            keys = f", {self.or_key_of}.KEY" if self.or_key_of else ""
            raise BadQuery(f"{name}: expected one of {', '.join(self.choices)}{keys}")
        if self.max_length and len(value) > self.max_length:
            raise BadQuery(f"{name}: may have {self.max_length} characters")
        if self.within and not self.within[0] <= value <= self.within[1]:
            raise BadQuery(f"{name}: must be from {self.within[0]} to {self.within[1]}")
        if self.kind == "integer":
            return min(max(value, self.clamp[0]), self.clamp[1])
        return value.lower() if self.kind == "uuid" else value

    def read(self, text: str | None) -> Json:
        value: Json = text
        if text is None or self.kind == "string":
            pass
        elif self.kind == "uuid":
            value = str(UUID(text)) if _BARE_UUID.fullmatch(text) else text
        elif self.kind == "boolean":
            value = {"true": True, "false": False}.get(text.lower(), text)
        elif _INTEGER.fullmatch(text):
            value = int(text)
        elif _NUMBER.fullmatch(text):
            value = float(text)
        return self.check(value, self.name)


def from_text(params: Sequence[Param], given: Mapping[str, str]) -> JsonObject:
    return {param.name: param.read(given.get(param.name)) for param in params}


def from_json(params: Sequence[Param], given: JsonObject) -> JsonObject:
    names = {param: param.in_message or param.name for param in params}
    return {param.name: param.check(given.get(name), name) for param, name in names.items()}


LIMIT = Param("limit", "integer", "At most so many, clamped to 1..1000.", 100, (1, 1000))
SINCE = Param("since", "integer", "From this Unix second on.")
TAG = Param("tag", "string", "Echoed, cut to 64 characters.")
TRACE_ID = Param("trace_id", "uuid", "Only this trace.")
CORRELATION_ID = Param("correlation_id", "uuid", "Only rows with this correlation id.")
NEWEST = Param("newest", "boolean", "Have `limit` cut off the oldest, not the newest.", False)
CELL_TYPE = Param("type", "string", "Only this cell type.", in_message="cell_type")


def prefix(name: str, of: str) -> Param:
    return Param(name, "string", f"Only where {of} starts with this text.")
