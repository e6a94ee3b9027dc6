"""One cell in detail: what it has done lately, and what it is made of."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import trio

from colony.cell import Cell
from colony.model.address import ROOT
from colony.model.json import Json, JsonObject
from colony.model.node import Node
from colony.model.redaction import REDACTED, redact, secrets_in
from colony.mutation.inverse import is_secret
from colony.runtime.admin.query_params import Param
from colony.runtime.core.secrets import secrets_of
from colony.storage import activity
from colony.storage.layout import Layout
from colony.surface.errors import Refused
from colony.surface.routes import OPERATOR, READERS, Answer, Call, Routes
from colony.surface.shapes import INTEGER, NUMBER, OBJECT, STRING, array, having, maybe

MAX_CODE_CHARACTERS = 200_000

_PATH = (Param("path", "string", "The cell.", "/"),)
_NOT_FOUND = {404: "There is no cell at this path."}
_ONLY_A_VARIABLE = re.compile(r"(Bearer )?\$\{\w+\}")
_POLICIES = ("order_by", "approve", "retry")

routes = Routes()


@routes.get(
    "/colony/cell/activity",
    READERS,
    query=_PATH,
    reply=having(
        since=maybe(INTEGER),
        messages=INTEGER,
        errors=INTEGER,
        recent_errors=array(having(error_code=STRING, text=maybe(STRING), trace_id=STRING)),
        median_ms=maybe(INTEGER),
        p95_ms=maybe(INTEGER),
        cost=NUMBER,
    ),
    other_replies=_NOT_FOUND,
)
async def cell_activity(call: Call) -> Answer:
    """A cell's latest messages: how many, how slow, how dear, and their errors."""
    return await call.colony.queries.read(partial(activity.of_cell, path=_cell(call).address))


@routes.get(
    "/colony/cell/config",
    OPERATOR,
    query=_PATH,
    reply=having(params=OBJECT, code=OBJECT, policies=OBJECT, model=maybe(STRING)),
    other_replies=_NOT_FOUND,
)
async def cell_config(call: Call) -> Answer:
    """A cell's params as they are written, and its code by name, both without secrets."""
    node, services = _cell(call), call.colony.services
    kind = services.cell_types[node.type]
    return await trio.to_thread.run_sync(_config, node, kind, services.layout)


def _cell(call: Call) -> Node:
    path = ROOT.resolve(call.query["path"])
    if (node := call.colony.topology.nodes.get(path)) is None or node.is_hive:
        raise Refused(404, "not_found", f"there is no cell at {path}")
    return node


def _config(node: Node, kind: type[Cell[Any]], layout: Layout) -> JsonObject:
    document = node.config.document
    written: JsonObject = document.get("params") or {}
    known = secrets_of(node.config.params, written, layout).in_results
    classes = (kind.params_class, *getattr(kind, "params_variants", {}).values())
    fields = (field for each in filter(attrs.has, classes) for field in attrs.fields(each))
    declared = {field.name for field in fields if field.metadata.get("secret")}

    def shown(name: str, value: Json, secret: bool) -> Json:
        if isinstance(value, dict):
            return {key: shown(key, member, secret) for key, member in value.items()}
        if isinstance(value, list):
            return [shown(name, member, secret) for member in value]
        if not isinstance(value, str) or not value or _ONLY_A_VARIABLE.fullmatch(value):
            return value
        # Any text will do, since the name decides. The real one may hold a variable's default.
        if secret or is_secret(document, name, "text"):
            return REDACTED
        return redact(value, [*known, *secrets_in({"": value})])

    params, code = {}, {}
    for name, value in written.items():
        is_code = name in kind.code_params and isinstance(value, str)
        if is_code and (text := _file(layout.directory(node.address), value)) is not None:
            code[value] = redact(text, known)[:MAX_CODE_CHARACTERS]
        elif is_code:
            code[name] = redact(value, known)[:MAX_CODE_CHARACTERS]
        else:
            params[name] = shown(name, value, name in declared)
    policies = {name: document["cell"][name] for name in _POLICIES if name in document["cell"]}
    # Every answer names its model, so that is no secret even if it comes from a variable.
    model = node.config.params.get("model")
    model = redact(model, known) if isinstance(model, str) else None
    return {"params": params, "code": code, "policies": policies, "model": model}


def _file(folder: Path, name: str) -> str | None:
    """The text of the module that `name` names, if that lies in the cell's own folder."""
    with suppress(OSError, ValueError):
        path = (folder / name).resolve()
        if path.suffix == ".py" and path.is_relative_to(folder.resolve()):
            return path.read_text("utf-8-sig", errors="replace")
    return None
