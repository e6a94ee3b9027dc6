"""What a mutation can add: the cell types with their params, and a template's inside."""

import inspect
import sys
from typing import Any

import attrs
import trio

from colony.cell import Cell
from colony.model.faults import Faults
from colony.model.json import JsonObject
from colony.runtime.admin.query_params import BadQuery, Param
from colony.runtime.core.param_schemas import params_schema
from colony.runtime.rewiring.listings import describe_template
from colony.surface.errors import Refused
from colony.surface.routes import READERS, Answer, Call, Routes
from colony.surface.shapes import OBJECT, STRING, array, having

_TYPE = having(name=STRING, description=STRING, params=OBJECT, required=array(STRING))
_NODE = having(path=STRING, type=STRING, params=OBJECT, settings=OBJECT)
_TEMPLATE = having(
    reference=STRING,
    nodes=array(_NODE),
    requires=array(OBJECT),
    accepts=array(OBJECT),
    emits=array(OBJECT),
    example=OBJECT,
)

routes = Routes()


@routes.get("/colony/types", READERS, reply=having(types=array(STRING)))
async def list_types(call: Call) -> Answer:
    """The names of the installed cell types."""
    return {"types": list(call.colony.services.cell_types)}


@routes.get("/colony/types/<name>", READERS, reply=having(type=_TYPE))
async def show_type(call: Call) -> Answer:
    """A cell type, with the JSON Schema of its params."""
    types, name = call.colony.services.cell_types, call.path["name"]
    if name not in types:
        raise Refused(404, "not_found", f"the cell types are: {', '.join(types)}")
    try:
        return {"type": await trio.to_thread.run_sync(lambda: _described(name, types[name]))}
    except ImportError as error:
        raise Refused(404, "not_found", f"the type {name} cannot be loaded: {error}") from None


@routes.get(
    "/colony/template",
    READERS,
    query=[Param("name", "string", "Like `talky`, or `talky@5.1.0`.")],
    reply=having(template=_TEMPLATE),
    other_replies={422: "The template is broken."},
)
async def show_template(call: Call) -> Answer:
    """A template's nodes and params, its lanes, what it requires, and a mutation that adds it."""
    if not (reference := call.query["name"]):
        raise BadQuery("name: is required")
    library = call.colony.rewirer.catalog.library()
    try:
        return {"template": await trio.to_thread.run_sync(describe_template, library, reference)}
    except Faults as error:
        code = error.violations[0].code
        raise Refused(404 if code == "template_missing" else 422, code, str(error)) from None


def _described(name: str, kind: type[Cell[Any]]) -> JsonObject:
    fields = attrs.fields(kind.params_class) if attrs.has(kind.params_class) else ()
    about = inspect.cleandoc(sys.modules[kind.__module__].__doc__ or kind.__doc__ or "")
    return {
        "name": name,
        "description": " ".join(about.partition("\n\n")[0].split()),
        "params": params_schema(kind),
        "required": [
            field.name for field in fields if field.init and field.default is attrs.NOTHING
        ],
        "code": list(kind.code_params),
    }
