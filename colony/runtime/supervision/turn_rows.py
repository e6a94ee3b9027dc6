"""What the index of turns keeps of a delivery that has ended."""

from collections.abc import Sequence
from typing import Any

from colony.cell import Emission, turns
from colony.model.message import Message


def turn_row(
    message: Message,
    text: str,
    said: Sequence[Emission],
    *,
    started: float,
    now: float,
    graph_version: int,
) -> tuple[Any, ...]:
    """The values for `colony.storage.turns.WRITTEN`. The last emission is the answer."""
    hop, body, _ = said[-1] if said else Emission({"error_code": "no_answer"}, {})
    parts, cost = turns(body), 0.0
    match body:
        case {"meta": {"usage": {"cost": int() | float() as amount}}} if 0 <= amount < 1e18:
            cost = float(amount)
    user_id, code = message.context.get("user_id"), hop.get("error_code")
    return (
        message.trace_id,
        message.id,
        message.target,
        str(message.context["channel"]),
        None if user_id is None else str(user_id),
        int(now),
        max(0.0, now - started),
        message.answers is not None,
        _storable(code) if code else None,
        cost,
        graph_version,
        _storable(text),
        _storable(parts[-1].get("text") or "") if parts else "",
    )


def _storable(value: object) -> str:
    """An exception's text can hold anything, and SQLite takes only valid UTF-8."""
    text = str(value)
    return text if text.isascii() else text.encode(errors="replace").decode()
