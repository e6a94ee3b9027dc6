"""JSON Schemas of `config.json` and `colony.json`, made from the types that read them."""

import json
from contextlib import suppress
from pathlib import Path

from colony.model.json import JsonObject
from colony.model.settings import Settings
from colony.runtime.core.cell_types import CellTypes
from colony.runtime.core.param_schemas import class_schema, params_schema

_DRAFT = "http://json-schema.org/draft-07/schema#"  # the latest that most editors know in full
_TEXT, _FLAG, _OBJECT = {"type": "string"}, {"type": "boolean"}, {"type": "object"}


def _said(schema: JsonObject, description: str) -> JsonObject:
    return schema | {"description": description}


def _closed(*required: str, **properties: JsonObject) -> JsonObject:
    keys = {"required": list(required)} if required else {}
    return {"type": "object", "properties": properties, "additionalProperties": False, **keys}


def _count(description: str, minimum: int = 0) -> JsonObject:
    return {"type": ["integer", "null"], "minimum": minimum, "description": description}


_EXPRESSIONS = {"type": "object", "additionalProperties": _said(_TEXT, "A CEL expression.")}
_NAMES = {"type": "array", "items": _TEXT}
_EDGE = _closed(
    "from",
    "to",
    **{"from": _said(_TEXT, "The sender, like ./clerk. A dot is this hive.")},
    to=_said(_TEXT, "The receiver, like ./orders."),
    condition=_said(_TEXT, "CEL over hop and context. The edge fires if it is true."),
    call=_said(_FLAG, "The answer returns to the sender."),
    default=_said(_FLAG, "Fires only if no other edge of the sender does."),
    lane=_said(_TEXT, "The lane on which it enters a hive."),
    delay_ms=_count("How long each message waits."),
    modifier=_closed(
        set_context=_EXPRESSIONS,
        set_hop=_EXPRESSIONS,
        delete_context=_NAMES,
        delete_hop=_NAMES,
        restore_ttl=_FLAG,
    ),
)
_HIVE = _closed(
    graph=_closed(edges={"type": "array", "items": _EDGE}),
    ports=_said({"type": "array"}, "Seals the hive: the children that an outer edge may reach."),
    required_drains={"type": "array"},
    contract=_closed(accepts={"type": "array"}, emits={"type": "array"}),
)
CELL_KEYS = {
    "id": _TEXT,
    "template": _said(_TEXT, "For a ref: the template, like talky@5.2.0."),
    "moved_from": _said(_TEXT, "The node's former path, so that a deploy moves its data."),
    "timeout": _count("0: sleep when idle. Above 0: after each message. -1: never.", -1),
    "idle_timeout_ms": _count("How long the cell stays awake without mail."),
    "message_timeout": {"type": ["integer", "null"], "description": "Milliseconds for a message."},
    "mailbox_size": _count("Messages kept in memory.", 1),
    "restart_limit": _count("Crashes before the cell counts as failed."),
    "provenance": _OBJECT,
    "order_by": _said(_TEXT, "CEL. Messages with the same value are handled in order."),
    "approve": _said({"type": ["string", "boolean"]}, "CEL or true. Such calls wait for a person."),
    "retry": _closed(attempts=_count("Tries in all."), backoff_ms=_count("The first wait."))
    | {"additionalProperties": True},
    "offers": _said(_OBJECT, "What it offers over call edges, in place of what its type does."),
}


_EDITOR = {
    "files.associations": {"config.json": "jsonc", "colony.json": "jsonc"},
    "json.schemas": [
        {"fileMatch": ["/main/**/config.json"], "url": "./.schemas/config.json"},
        {"fileMatch": ["/colony.json"], "url": "./.schemas/colony.json"},
    ],
}


def write_schemas(project: Path) -> None:
    """The editor's settings are written only where there are none. Raises `OSError`."""
    documents = {
        ".schemas/config.json": config_schema(CellTypes()),
        ".schemas/colony.json": settings_schema(),
    }
    if not (project / ".vscode/settings.json").exists():
        documents[".vscode/settings.json"] = _EDITOR
    for name, document in documents.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(json.dumps(document, indent=2) + "\n")


def config_schema(cell_types: CellTypes) -> JsonObject:
    params = {"hive": _HIVE}
    for name in cell_types:
        with suppress(ImportError):  # It needs an extra that is not installed.
            params[name] = params_schema(cell_types[name])
    kinds = _said({"enum": ["hive", "ref", *cell_types]}, "What this node is.")
    by_type = [
        {
            "if": {"properties": {"cell": {"properties": {"type": {"const": name}}}}},
            "then": {"properties": {"params": schema}},
        }
        for name, schema in params.items()
    ]
    properties = {
        "cell": _closed("type", type=kinds, **CELL_KEYS),
        "params": _OBJECT,
        "contract": _said(_OBJECT, "What the cell consumes and emits."),
        "script_file": _said(_TEXT, "A file in this folder that holds the script."),
        "birth": _said({"enum": ["active", "inactive"]}, "Whether it starts switched off."),
        "override_params": _said(_OBJECT, "For a ref: params, by the path of a node in it."),
        "ctx": _said(_OBJECT, "For a ref: the values of its ${ctx.*} tokens."),
    }
    top = {"type": "object", "required": ["cell"], "properties": properties, "allOf": by_type}
    return {"$schema": _DRAFT, "allowComments": True, **top}


def settings_schema() -> JsonObject:
    return {"$schema": _DRAFT, "allowComments": True, **class_schema(Settings, closed=True)}
