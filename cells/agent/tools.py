"""Tool calls as the model writes them, and their results as it reads them."""

from __future__ import annotations

from collections.abc import Iterable
from hashlib import sha256

import orjson
from attrs import frozen

from colony.cell import (
    CellError,
    Delivery,
    Emission,
    JsonObject,
    arguments,
    dumps,
    loads,
    result_turn,
    tool_request,
    truncate,
    turns,
)

_STEP = "tool"
_MAX_NAME = 64


@frozen
class Call:
    id: str
    name: str
    arguments: str

    @classmethod
    def of(cls, turn: JsonObject) -> Call:
        """Raises `CellError`: a model cell writes this much itself, whatever the model says."""
        match turn.get("id"), _parsed(turn.get("text")):
            case str() as call_id, {"name": str() as name, **rest}:
                given = rest.get("arguments") or "{}"
                return cls(call_id, name, given if isinstance(given, str) else dumps(given))
        raise CellError("provider_error", "the model's reply has a tool call without id or name")

    def request(self) -> Emission:
        """Raises `CellError` if the arguments are no JSON object."""
        return tool_request(self.name, arguments({"text": self.arguments}), self.id)

    def step(self, round_: int, index: int) -> str:
        """It names the call, so that a late answer can be explained without any stored state."""
        return f"{_STEP}:{round_}.{index}:{self.name[:_MAX_NAME]}:{self.id[:_MAX_NAME]}"


def result_text(answer: Delivery, max_bytes: int, offered: Iterable[str] = ()) -> str:
    hop, said = answer.message.hop, turns(answer.body)
    text = str(said[-1].get("text") or "") if said else dumps(answer.body)
    if (code := hop.get("error_code")) == "no_route":
        text = f"Error (unknown_tool): there is no such tool. You have: {', '.join(offered)}"
    elif code:
        text = f"Error ({code}): {text}"
    elif hop.get("route") == "pending":
        text = (
            f"Pending ({hop.get('reason')}): {text}\nThere is no outcome yet. Do not call again "
            "for this. Say that it is waiting; you will be given the outcome later."
        )
    encoded = text.encode()
    return truncate(encoded, len(encoded), max_bytes)[0]


def is_late_result(delivery: Delivery) -> bool:
    return delivery.step.startswith(f"{_STEP}:") and delivery.message.hop.get("route") != "pending"


def late_turns(answer: Delivery, max_bytes: int) -> list[JsonObject]:
    """A call and its result, the only form in which providers take tool data.

    The first call has had its result, the notice. Repeating it would read as a second refund.
    """
    _, _, name, first_id = answer.step.split(":", 3)
    # Nine letters or digits is the one form of id that all providers accept.
    call_id = sha256(answer.idempotency_key.encode()).hexdigest()[:9]
    function = {"name": "late_result", "arguments": dumps({"tool": name, "call_id": first_id})}
    call = {"origin": "assistant", "type": "tool_call", "id": call_id, "text": dumps(function)}
    return [call, result_turn(result_text(answer, max_bytes), call_id)]


def _parsed(text: object) -> object:
    try:
        return loads(text) if isinstance(text, str) else None
    except orjson.JSONDecodeError:
        return None
