"""JSON Schemas of params and settings, made from the classes that read them."""

from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import attrs

from colony.model.json import JsonObject

_TYPES = {str: "string", Path: "string", int: "integer", float: "number", bool: "boolean"}
_TOKEN = {"type": "string", "pattern": r"\$\{"}


def params_schema(kind: Any) -> JsonObject:
    """None is required, since one may come from a file, or belong to another variant."""
    classes = (*getattr(kind, "params_variants", {}).values(), kind.params_class)
    properties: JsonObject = {}
    for each in filter(attrs.has, classes):
        properties |= class_schema(each, closed=False)["properties"]
    return {"type": "object", "properties": properties}


def class_schema(cls: type, *, closed: bool) -> JsonObject:
    properties = {}
    for field in attrs.fields(attrs.resolve_types(cls)):
        if field.init:
            schema = _schema(field.type)
            if "doc" in field.metadata:
                schema = schema | {"description": field.metadata["doc"]}
            if isinstance(field.default, str | int | float):
                schema = schema | {"default": field.default}
            properties[field.name] = schema
    return {"type": "object", "properties": properties, "additionalProperties": not closed}


def _schema(kind: Any) -> JsonObject:
    origin, members = get_origin(kind), get_args(kind)
    if origin is Literal:
        return {"anyOf": [{"enum": list(members)}, _TOKEN]}
    if origin in (Union, UnionType):
        return {"anyOf": [_schema(member) for member in members]}
    if origin in (tuple, list, frozenset):
        return {"type": "array", "items": _schema(members[0])}
    if kind is NoneType:
        return {"type": "null"}
    if attrs.has(kind) and not hasattr(kind, "from_json"):
        return class_schema(kind, closed=getattr(kind, "closed", False))
    if isinstance(kind, type) and issubclass(kind, str):
        return {"type": "string"}
    return {"type": _TYPES[kind]} if kind in _TYPES else {}
