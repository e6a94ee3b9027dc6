"""What the cells that bridge to an outside program or service have in common."""

from datetime import UTC, datetime
from typing import Any

import trio

from colony.cell.base import Cell
from colony.cell.bodies import CellError, arguments, last_assistant_text
from colony.cell.delivery import Delivery
from colony.model.json import Json, JsonObject
from colony.model.params import at_least, param
from colony.model.structure import Invalid

__all__ = ["apply_update", "duration", "named_call", "timestamp", "words_for_user"]

_LIFTING_MS = 5000

_BUSY = "Sorry, I am too busy just now. Please try again in a moment."
_UNSURE = "Sorry, I was interrupted and may not have finished. Please check before you ask again."
_FAILED = "Sorry, something went wrong. Please try again."
_APOLOGIES = {
    "budget_exceeded": "Sorry, the usage limit has been reached. Please try again later.",
    "content_filter": "Sorry, I cannot help with that.",
    "context_length_exceeded": "Sorry, that is too long for me. Please send something shorter.",
    "approval_rejected": "Sorry, that request was declined.",
    "cancelled": "That request was cancelled.",
    "rate_limited": _BUSY,
    "mailbox_full": _BUSY,
    "outcome_unknown": _UNSURE,
}


def duration(default: int, doc: str, *, mutable: bool = True) -> Any:
    return param(default=default, doc=doc, mutable=mutable, check=at_least(0))


def timestamp(moment: float) -> str:
    """RFC 3339 in UTC, to the second."""
    return datetime.fromtimestamp(int(moment), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


async def apply_update(cell: Cell[Any], update: Json) -> None:
    """Store a message's `params` slot, or raise `CellError` and change nothing."""
    timeout_ms = cell.params.query_timeout_ms
    # A stored limit that nothing can meet must not block the update that lifts it.
    if isinstance(update, dict) and "query_timeout_ms" in update:
        timeout_ms = max(timeout_ms, _LIFTING_MS)
    try:
        with trio.fail_after(timeout_ms / 1000):
            await cell.update_params(update)
    except Invalid as error:
        raise CellError("invalid_input", str(error)) from None
    except trio.TooSlowError:
        raise CellError("query_timeout", f"cell.db did not answer within {timeout_ms} ms") from None


def named_call(turn: JsonObject) -> tuple[str, JsonObject]:
    """The `name` and `arguments` in a `tool_call` turn, or `CellError` with `invalid_input`."""
    if not isinstance(turn.get("id"), str):
        raise CellError("invalid_input", "the tool call has no id")
    call = arguments(turn)
    name, given = call.get("name"), call.get("arguments")
    if not isinstance(name, str) or not name:
        raise CellError("invalid_input", 'the tool call has no "name"')
    if given in (None, ""):
        return name, {}
    # An llm writes its arguments as a string of JSON.
    given = arguments({"text": given}) if isinstance(given, str) else given
    if not isinstance(given, dict):
        raise CellError("invalid_input", 'the tool call\'s "arguments" must be an object')
    return name, given


def words_for_user(delivery: Delivery) -> str | None:
    """What a source tells its user. An error's own text is for operators, so it stays here."""
    hop = delivery.message.hop
    if delivery.is_answer and ("error_code" in hop or hop.get("route") == "error"):
        return _APOLOGIES.get(str(hop.get("error_code")), _FAILED)
    return last_assistant_text(delivery.body)
