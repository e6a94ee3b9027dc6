"""Reading the call in a message. Approval, replay and the run all go by this one reading."""

from typing import NamedTuple

from colony.cell import CellError, Delivery, JsonObject, arguments, turns

_UNNAMED = 'name the tool in hop.tool_name, or send {"name": ..., "arguments": {...}}'


class Call(NamedTuple):
    name: str
    arguments: JsonObject


def call_id(delivery: Delivery) -> str | None:
    calls = turns(delivery.body, "tool_call")
    found = calls[0].get("id") if len(calls) == 1 else None
    found = found or delivery.message.hop.get("tool_call_id")
    return found if isinstance(found, str) else None


def read_call(delivery: Delivery) -> Call:
    """Raises `CellError`. A name in the hop wins, and the turn then holds the bare arguments."""
    calls = turns(delivery.body, "tool_call")
    if len(calls) != 1:
        raise CellError("invalid_input", f"expected one tool_call turn, got {len(calls)}")
    given = arguments(calls[0])
    if isinstance(name := delivery.message.hop.get("tool_name"), str):
        return Call(name, given)
    if not isinstance(name := given.get("name"), str) or given.keys() - {"name", "arguments"}:
        raise CellError("invalid_input", _UNNAMED)
    inner = given.get("arguments") or {}
    if isinstance(inner, str):  # as an `llm` writes it
        inner = arguments({"text": inner})
    if not isinstance(inner, dict):
        raise CellError("invalid_input", "arguments must be a JSON object")
    return Call(name, inner)
