"""Tools whose schemas come from the classes that `structure` reads their arguments into."""

import re
from collections.abc import Iterable, Mapping
from hashlib import sha256
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import attrs
from attrs import field, frozen

from colony.cell.delivery import Delivery
from colony.model.address import Address
from colony.model.json import JsonObject
from colony.model.offers import Offers, Tool

_LONGEST_NAME = 64
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}


@frozen
class ToolSpec:
    """One tool of a cell. It is named `<cell>_<verb>`, or without a verb after the cell alone."""

    verb: str
    description: str
    # Their fields are the arguments, and the `doc` of each is its description.
    requests: tuple[type, ...]
    read_only: bool = field(default=False, kw_only=True)
    # Arguments that the choice of this tool settles, whatever the caller writes.
    fixed: JsonObject = field(factory=dict, kw_only=True)
    # Arguments that a caller of this tool can neither see nor give.
    hidden: tuple[str, ...] = field(default=(), kw_only=True)
    # More schema for an argument, where that depends on the cell's params.
    refined: Mapping[str, JsonObject] = field(factory=dict, kw_only=True)

    def name(self, cell: Address) -> str:
        ending = f"_{self.verb}" if self.verb else ""
        stem, room = re.sub(r"[^A-Za-z0-9_-]", "_", cell.name), _LONGEST_NAME - len(ending)
        if stem != cell.name or not 0 < len(stem) <= room:
            stem = f"{stem[: room - 7]}_{sha256(cell.name.encode()).hexdigest()[:6]}"
        return stem + ending

    def tool(self, cell: Address) -> Tool:
        schema = _object(self.requests, without=(*self.fixed, *self.hidden))
        for key, more in self.refined.items():
            schema["properties"][key] |= more
        return Tool(self.name(cell), self.description, schema, self.read_only)

    def arguments(self, given: JsonObject) -> JsonObject:
        return {key: value for key, value in given.items() if key not in self.hidden} | self.fixed

    @staticmethod
    def offers(specs: Iterable["ToolSpec"], cell: Address) -> Offers:
        return Offers(tools=tuple(spec.tool(cell) for spec in specs))

    @staticmethod
    def called(specs: Iterable["ToolSpec"], delivery: Delivery) -> "ToolSpec | None":
        """The one that a call names. `None` for a message whose own text says what to do."""
        if not delivery.is_call:
            return None
        name, cell = delivery.message.hop.get("tool_name"), delivery.message.target
        return next((spec for spec in specs if spec.name(cell) == name), None)


def _object(classes: Iterable[type], without: tuple[str, ...] = ()) -> JsonObject:
    fields = {
        member.name: member
        for cls in classes
        for member in attrs.fields(attrs.resolve_types(cls))
        if member.init and member.name not in without
    }
    properties = {
        name: _schema(member.type)
        | ({"description": doc} if (doc := member.metadata.get("doc")) else {})
        for name, member in fields.items()
    }
    required = [name for name, member in fields.items() if member.default is attrs.NOTHING]
    return {"type": "object", "properties": properties, "required": required}


def _schema(kind: Any) -> JsonObject:
    origin, members = get_origin(kind), get_args(kind)
    if kind in _SCALARS:
        return {"type": _SCALARS[kind]}
    if origin is Literal:
        return _schema(type(members[0])) | {"enum": list(members)}
    if origin in (Union, UnionType):
        # An optional argument is left out. Several providers refuse a schema with `null` in it.
        choices = [_schema(member) for member in members if member is not NoneType]
        return choices[0] if len(choices) == 1 else {"anyOf": choices}
    if origin in (tuple, list, frozenset):
        return {"type": "array", "items": _schema(members[0])}
    if origin in (dict, Mapping):
        return {"type": "object", "additionalProperties": _schema(members[1]) or True}
    if attrs.has(kind):
        # The fields of a class that parses itself say nothing about its JSON.
        return (
            dict(getattr(kind, "json_schema", {}))
            if hasattr(kind, "from_json")
            else _object([kind])
        )
    return {}
