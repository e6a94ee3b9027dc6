"""What the model said, in no dialect any more."""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable, Iterable

import orjson
from attrs import Factory, define

from cells.llm.failures import bad_reply
from colony.cell import Json, JsonObject, dumps, dumps_sorted, text_turn
from colony.toolkit.http import member

# Hosted models mark citations with private-use characters, which no client can show.
MARK_OPENS, MARK_CLOSES = "\ue200", "\ue201"
_MARKS = re.compile(
    "\ue200[^\ue201]*\ue201?|[\ue000-\uf8ff\U000f0000-\U000ffffd\U00100000-\U0010fffd]"
)
_FINISH_REASONS = {
    word: reason
    for reason, words in {
        "stop": "stop eos eos_token stop_sequence end_turn",
        "length": "length model_length max_tokens max_output_tokens model_context_window_exceeded"
        " pause_turn max_messages reasoning_deadline_exceeded",
        "tool_calls": "tool_calls function_call tool_use",
        "content_filter": "content_filter content_filtered refusal safety image_safety recitation"
        " blocklist prohibited_content spii sensitive guardrail_intervened",
    }.items()
    for word in words.split()
}
_BROKEN_OFF = re.compile("error|abort|cancel|malformed|insufficient")


@define
class Call:
    id: str
    name: str
    arguments: str
    note: JsonObject = Factory(dict)  # what the provider wants back with this call

    @classmethod
    def of(cls, call_id: Json, function: Json) -> Call:
        if not (name := string(function, "name")):
            raise bad_reply("the reply has a tool call without a name")
        given_id = call_id if isinstance(call_id, str) else ""
        return cls(given_id or new_call_id(), name, arguments_text(function.get("arguments")))


@define
class Answer:
    finish_reason: str
    calls: list[Call]
    text: str | None
    note: JsonObject = Factory(dict)  # what the provider wants back with the answer as a whole

    def __attrs_post_init__(self) -> None:
        if self.finish_reason == "content_filter":
            self.calls, self.note = [], {}
        if not self.calls:
            return
        last = self.calls[-1]
        if self.finish_reason == "length" and last.arguments == "{}":
            last.arguments = "{"  # It was cut off before them, and must not run.
        # Some providers say "stop" beside their calls, and no tool edge would fire. A call that
        # is cut off needs that edge too, to get its error.
        if self.finish_reason == "stop" or (
            self.finish_reason == "length" and not is_object(last.arguments)
        ):
            self.finish_reason = "tool_calls"

    def avoid_ids(self, taken: Iterable[str]) -> None:
        """Some servers repeat an id, or number the calls of each answer from zero."""
        seen = set(taken) if self.calls else set()
        for call in self.calls:
            if call.id in seen:
                call.id = new_call_id()
            seen.add(call.id)

    def turns(self, hide: Callable[[str], str], model: str | None = None) -> list[JsonObject]:
        """With `model`, they carry their notes for it. The first also has the answer's own."""
        turns: list[JsonObject] = [
            {
                "origin": "assistant",
                "type": "tool_call",
                "id": hide(call.id),
                "text": dumps_sorted({"name": hide(call.name), "arguments": hide(call.arguments)}),
            }
            for call in self.calls
        ]
        if self.text is not None:
            turns.append(text_turn("assistant", hide(clean(self.text))))
        if model is not None:
            notes = [call.note for call in self.calls] or [{}]
            for turn, note in zip(turns, [self.note | notes[0], *notes[1:]], strict=False):
                if note:
                    turn["provider_state"] = {"model": model, "note": hide(dumps(note))}
        return turns


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


def finish_reason(given: Json, *, has_content: bool) -> str:
    """A word that is missing or new is no reason to throw an answer away."""
    word = given.lower() if isinstance(given, str) else ""
    if word in _FINISH_REASONS:
        return _FINISH_REASONS[word]
    if has_content and not _BROKEN_OFF.search(word):
        return "stop"
    raise bad_reply(f"the reply has the unknown finish_reason {given!r}")


def arguments_text(arguments: Json) -> str:
    """The wire wants a string of JSON. Some servers send the object, or nothing for none."""
    if arguments in (None, ""):
        return "{}"
    return arguments if isinstance(arguments, str) else dumps(arguments)


def is_object(arguments: str) -> bool:
    try:
        return isinstance(orjson.loads(arguments), dict)
    except orjson.JSONDecodeError:
        return False


def clean(text: str) -> str:
    return text if text.isascii() else _MARKS.sub("", text)


def string(value: Json, *keys: str) -> str:
    found = member(value, *keys)
    return found if isinstance(found, str) else ""


def objects(value: Json, *keys: str) -> list[JsonObject]:
    found = member(value, *keys)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []
