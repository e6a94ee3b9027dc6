"""Reading and writing the turns in a body's `messages`."""

import time

import orjson

from colony.model.json import JsonObject, loads
from colony.model.turns import turns


class CellError(Exception):
    """A failure to report in a reply: `code` becomes `hop.error_code`, `hop` adds more keys."""

    def __init__(self, code: str, text: str, **hop: object) -> None:
        super().__init__(text)
        self.code = code
        self.text = text
        self.hop = hop


class Stopwatch:
    def __init__(self) -> None:
        self._start = time.monotonic()

    @property
    def ms(self) -> int:
        return int((time.monotonic() - self._start) * 1000)


def arguments(call: JsonObject) -> JsonObject:
    """The object in a `tool_call` turn's `text`, or `CellError` with `invalid_input`."""
    try:
        parsed = loads(call.get("text") or "")
    except orjson.JSONDecodeError as error:
        raise CellError("invalid_input", f"the tool call's text is not JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise CellError("invalid_input", "the tool call's text is not a JSON object")
    return parsed


def last_assistant_text(body: JsonObject) -> str | None:
    for turn in reversed(turns(body, "text")):
        if turn.get("origin") == "assistant" and isinstance(text := turn.get("text"), str):
            return text
    return None


def text_turn(origin: str, text: str) -> JsonObject:
    return {"origin": origin, "type": "text", "text": text}


def result_turn(text: str, call_id: str | None) -> JsonObject:
    turn = {"origin": "tool", "type": "tool_result", "text": text}
    return turn if call_id is None else turn | {"id": call_id}
