"""What a cell type is written against. See `docs/writing-a-cell-type.md`."""

from colony.cel import CelError, CelSyntaxError, compile_expression
from colony.cell.base import Cell, Finding, Lifetime, Replay
from colony.cell.bodies import (
    CellError,
    Stopwatch,
    arguments,
    last_assistant_text,
    result_turn,
    text_turn,
)
from colony.cell.calls import Erasure, conversation, pending, tool_request
from colony.cell.context import Blob, Budget, CellContext, Mount
from colony.cell.db import CellDb, QueryTimeout
from colony.cell.delivery import Delivery
from colony.cell.tool import ToolCell, ToolResult
from colony.cell.tool_spec import ToolSpec
from colony.model.address import Address
from colony.model.contract import Contract
from colony.model.ids import new_id
from colony.model.json import Json, JsonObject, dumps, dumps_sorted, is_storable, loads, type_name
from colony.model.message import Emission, Message, Role
from colony.model.offers import Available, Offers, Tool
from colony.model.params import at_least, between, not_empty, param
from colony.model.powers import Power
from colony.model.redaction import redact, secrets_in
from colony.model.retry import Retry
from colony.model.structure import Invalid, structure, suggestion
from colony.model.truncation import DEFAULT_MAX_BYTES, truncate
from colony.model.turns import turns

__all__ = [
    "DEFAULT_MAX_BYTES",
    "Address",
    "Available",
    "Blob",
    "Budget",
    "CelError",
    "CelSyntaxError",
    "Cell",
    "CellContext",
    "CellDb",
    "CellError",
    "Contract",
    "Delivery",
    "Emission",
    "Erasure",
    "Finding",
    "Invalid",
    "Json",
    "JsonObject",
    "Lifetime",
    "Message",
    "Mount",
    "Offers",
    "Power",
    "QueryTimeout",
    "Replay",
    "Retry",
    "Role",
    "Stopwatch",
    "Tool",
    "ToolCell",
    "ToolResult",
    "ToolSpec",
    "arguments",
    "at_least",
    "between",
    "compile_expression",
    "conversation",
    "dumps",
    "dumps_sorted",
    "is_storable",
    "last_assistant_text",
    "loads",
    "new_id",
    "not_empty",
    "param",
    "pending",
    "redact",
    "result_turn",
    "secrets_in",
    "structure",
    "suggestion",
    "text_turn",
    "tool_request",
    "truncate",
    "turns",
    "type_name",
]
