"""The OpenAPI 3.1 document, made from the routes' own declarations."""

import inspect
import re
from collections.abc import Iterable

from colony import __version__
from colony.model.json import JsonObject
from colony.runtime.admin.query_params import Param
from colony.surface.exchange import JSON
from colony.surface.routes import Route
from colony.surface.shapes import STRING, UUID, shape

_VARIABLE = re.compile(r"<(?:\w+:)?(\w+)>")
_ERROR = shape(["error"], error=STRING, detail=STRING)


def document(routes: Iterable[Route]) -> JsonObject:
    paths: dict[str, JsonObject] = {}
    for route in routes:
        path = _VARIABLE.sub(r"{\1}", route.rule)
        paths.setdefault(path, {})[route.method.lower()] = _operation(route)
    bearer = {"type": "http", "scheme": "bearer", "description": "Needed under --token-file."}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Colony", "version": __version__},
        "paths": paths,
        "components": {"schemas": {"Error": _ERROR}, "securitySchemes": {"bearer": bearer}},
    }


def _operation(route: Route) -> JsonObject:
    summary, _, description = (inspect.getdoc(route.handler) or "").partition("\n\n")
    error = {JSON: {"schema": {"$ref": "#/components/schemas/Error"}}}
    operation: JsonObject = {
        "operationId": route.handler.__name__,
        "summary": summary,
        "description": description,
        "security": [] if route.roles is None else [{"bearer": []}],
        "x-roles": route.roles,
        "parameters": [
            *(
                {"name": name, "in": "path", "required": True, "schema": STRING}
                for name in _VARIABLE.findall(route.rule)
            ),
            *(_parameter(param, "query") for param in route.query),
            *(_parameter(param, "header") for param in route.headers),
        ],
        "responses": {
            str(route.status): {
                "description": "Done.",
                "content": {route.media_type: {"schema": route.reply}},
            },
            **{
                str(status): {"description": text, "content": {JSON: {"schema": shape()}}}
                for status, text in route.other_replies.items()
            },
            "default": {"description": "Refused. Only `error` is stable.", "content": error},
        },
    }
    if route.body is not None:
        bodies = {JSON: route.body, **route.other_bodies}
        content = {media_type: {"schema": schema} for media_type, schema in bodies.items()}
        operation["requestBody"] = {"required": True, "content": content}
    return operation


def _parameter(param: Param, place: str) -> JsonObject:
    lowest, highest = param.within or (None, None)
    details = {
        "default": param.default,
        "enum": None if param.or_key_of else list(param.choices) or None,
        "pattern": param.pattern if param.or_key_of else None,
        "maxLength": param.max_length,
        "minimum": lowest,
        "maximum": highest,
    }
    schema = UUID if param.kind == "uuid" else {"type": param.kind}
    schema = schema | {key: value for key, value in details.items() if value is not None}
    return {"name": param.name, "in": place, "description": param.doc, "schema": schema}
