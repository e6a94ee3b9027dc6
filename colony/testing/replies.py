"""Bodies to send, and replies for scripted cells."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from attrs import field, frozen

from colony.cell import result_turn, text_turn, turns
from colony.model.ids import new_id
from colony.model.json import JsonObject, dumps
from colony.testing.trace import Seen


@frozen
class Reply:
    """Exactly what a scripted cell emits."""

    hop: JsonObject = field(factory=dict)
    body: JsonObject = field(factory=lambda: {"messages": []})


# Text is the cell's ordinary answer, `None` is silence, and a function decides by the message.
Answer: TypeAlias = "str | Reply | Callable[[Seen], Answer] | None"


def says(text: str, origin: str = "user") -> JsonObject:
    """A body of one text turn."""
    return {"messages": [text_turn(origin, text)]}


def tool_call(*arguments: Mapping[str, Any]) -> JsonObject:
    """A body of one `tool_call` turn for each argument object, with the ids `c1`, `c2`, ..."""
    return {"messages": [_call(f"c{n}", given) for n, given in enumerate(arguments, 1)]}


def calls(*tools: tuple[str, Mapping[str, Any]], text: str | None = None) -> Reply:
    """A model's reply that calls each `(name, arguments)` at once, with `text` beside them."""
    made = [_call(new_id(), {"name": name, "arguments": dumps(given)}) for name, given in tools]
    said = [] if text is None else [text_turn("assistant", text)]
    return Reply({"finish_reason": "tool_calls"}, {"messages": made + said})


def fails(error_code: str, detail: str = "") -> Callable[[Seen], Reply]:
    """The failure of a tool, if the message is a call to one, and else that of a model.

    A model's is final: it stands for the last of its tries.
    """

    def reply(seen: Seen) -> Reply:
        hop, text = {"finish_reason": "error", "error_code": error_code}, detail or error_code
        if (call_id := _open_call(seen)) is not None:
            return Reply(hop, {"messages": [result_turn(text, call_id)]})
        body = {"messages": turns(seen.body), "meta": {"error": {"detail": text}}}
        return Reply(hop | {"retryable": False}, body)

    return reply


def resolve(answer: Answer, seen: Seen, cell_type: str) -> Reply | None:
    while callable(answer):
        answer = answer(seen)
    if answer is None or isinstance(answer, Reply):
        return answer
    if not isinstance(answer, str):
        raise TypeError(f"a reply is text, a Reply or None, not {type(answer).__name__}")
    if cell_type != "llm" and (call_id := _open_call(seen)) is not None:
        return Reply({"operation": cell_type}, {"messages": [result_turn(answer, call_id)]})
    return Reply({"finish_reason": "stop"}, says(answer, "assistant"))


def _call(call_id: str, content: Mapping[str, Any]) -> JsonObject:
    return {"origin": "assistant", "type": "tool_call", "id": call_id, "text": dumps(dict(content))}


def _open_call(seen: Seen) -> str | None:
    last = turns(seen.body)[-1:]
    return str(last[0].get("id", "")) if last and last[0].get("type") == "tool_call" else None
