"""What the model said, in no dialect any more."""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable, Iterable

from attrs import Factory, define

from cells.llm.failures import bad_reply
from colony.cell import Json, JsonObject, dumps, dumps_sorted, text_turn
from colony.toolkit.http import member

# Hosted models mark citations with private-use characters, which no client can show.
MARK_OPENS, MARK_CLOSES = "\ue200", "\ue201"
_MARKS = re.compile(
    "\ue200[^\ue201]*\ue201?|[\ue000-\uf8ff\U000f0000-\U000ffffd\U00100000-\U0010fffd]"
)
_TOKENS = {
    "tokens_prompt": ("prompt_tokens", "input_tokens"),
    "tokens_completion": ("completion_tokens", "output_tokens"),
    "tokens_cached": (
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "cache_read_input_tokens",
        "prompt_cache_hit_tokens",
    ),
}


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
        # Some providers say "stop" beside their calls, and no tool edge would fire.
        if self.calls and self.finish_reason == "stop":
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


def arguments_text(arguments: Json) -> str:
    """The wire wants a string of JSON. Some servers send the object, or nothing for none."""
    if arguments in (None, ""):
        return "{}"
    return arguments if isinstance(arguments, str) else dumps(arguments)


def clean(text: str) -> str:
    return text if text.isascii() else _MARKS.sub("", text)


def usage(document: JsonObject) -> JsonObject:
    """The hop keys for what the provider reported. Nothing is computed."""
    hop: JsonObject = {}
    for key, paths in _TOKENS.items():
        for path in paths:
            count = member(document, "usage", *path.split("."))
            if type(count) in (int, float) and 0 <= count < 2**53:
                hop[key] = int(count)
                break
    cost = member(document, "usage", "cost")
    return hop | {"cost": float(cost)} if type(cost) in (int, float) and cost >= 0 else hop


def string(value: Json, *keys: str) -> str:
    found = member(value, *keys)
    return found if isinstance(found, str) else ""


def objects(value: Json, *keys: str) -> list[JsonObject]:
    found = member(value, *keys)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []
