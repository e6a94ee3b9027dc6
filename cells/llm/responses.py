"""The responses dialect."""

from __future__ import annotations

from cells.llm import failures
from cells.llm.answer import Answer, Call, finish_reason, objects, string
from cells.llm.layout import CALL, TEXT, Reply, with_replies
from cells.llm.params import Params
from cells.llm.prompt import Prompt, Returned, Said, function_of
from colony.cell import Json, JsonObject
from colony.toolkit.http import member

PATH = "/responses"

_LAYOUT = "output"
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_SAID_IN = {"output_text": "text", "refusal": "refusal"}
_KEPT_OF_REASONING = ("type", "id", "summary", "content", "encrypted_content")


def request(params: Params, prompt: Prompt, *, stream: bool) -> JsonObject:
    """It always asks for a stream, since a subscription gives nothing else."""
    body: JsonObject = {
        "model": params.model,
        "instructions": prompt.instructions or None,
        "input": [item for turn in with_replies(prompt.turns) for item in _items(turn, params)],
        "tools": [_tool(tool) for tool in prompt.tools],
        "reasoning": params.reasoning_object,
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "store": False,
        "stream": True,
    }
    if prompt.output_schema is not None:
        form = {"name": "answer", "schema": prompt.output_schema, "strict": False}
        body["text"] = {"format": {"type": "json_schema", **form}}
    if params.uses_oauth:
        body["instructions"] = prompt.instructions or "You are a helpful assistant."  # required
        body["include"] = ["reasoning.encrypted_content"]
    else:
        body |= {"temperature": params.temperature, "max_output_tokens": params.max_tokens}
    return body


def _tool(definition: JsonObject) -> JsonObject:
    if (function := function_of(definition)) is None:
        return definition
    # Left to itself, this API makes a tool strict, and each optional argument required.
    return {"type": "function", "parameters": None, "strict": False} | function


def _items(turn: Said | Returned | Reply, params: Params) -> list[JsonObject]:
    match turn:
        case Said(role, text, images):
            parts = [] if text is None else [{"type": "input_text", "text": text}]
            parts += [{"type": "input_image", "image_url": url, "detail": "auto"} for url in images]
            role = "developer" if role == "system" and params.uses_oauth else role
            return [{"type": "message", "role": role, "content": parts}]
        case Returned(call_id, output):
            return [{"type": "function_call_output", "call_id": call_id, "output": output}]
        case Reply():
            calls = [
                {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments}
                for c in turn.calls
            ]
            said = [] if turn.text is None else [_message(turn.text, string(turn.note, "phase"))]
            return turn.blocks(_LAYOUT, said, calls)


def _message(text: str, phase: str) -> JsonObject:
    message = {"type": "message", "role": "assistant", "content": text}
    return message | {"phase": phase} if phase else message


def _text(item: JsonObject) -> str:
    parts = ((part, _SAID_IN.get(string(part, "type"))) for part in objects(item, "content"))
    return "".join(string(part, key) for part, key in parts if key)


def _finish_reason(document: JsonObject) -> str:
    why = string(document, "incomplete_details", "reason")
    reason = finish_reason(why, has_content=True)
    if reason == "stop" and (why or document.get("status") == "incomplete"):
        raise failures.bad_reply(f"the reply is incomplete: {why or 'it does not say why'}")
    return reason


def answer(document: JsonObject) -> Answer:
    if document.get("status") == "failed" or document.get("error"):
        raise failures.of_body(document)
    if not isinstance(document.get("output"), list):
        raise failures.bad_reply("the reply has no output")
    items = objects(document, "output")
    # Commentary is the model's word on what it is about to do. It counts if there is nothing else.
    has_more = any(
        item.get("type") in ("message", "function_call") and item.get("phase") != "commentary"
        for item in items
    )
    calls, texts, layout, note = [], [], [], dict[str, Json]()
    for item in items:
        kind, phase = item.get("type"), string(item, "phase")
        if kind == "function_call":
            calls.append(Call.of(item.get("call_id"), item))
            layout.append(CALL)
        elif kind == "message" and phase == "commentary" and has_more:
            layout.append(_message(_text(item), phase))
        elif kind == "message":
            texts.append(_text(item))
            layout.append(TEXT)
            note |= {"phase": phase} if phase else {}
        # Nothing is stored, so the provider would not find an item by its id alone.
        elif kind == "reasoning" and (item.get("encrypted_content") or item.get("content")):
            layout.append(
                {key: item[key] for key in _KEPT_OF_REASONING if item.get(key) is not None}
            )
    while layout and layout[-1]["type"] == "reasoning":  # It is refused without what it led to.
        layout.pop()
    if len(layout) > len(calls) + len(texts):
        note[_LAYOUT] = layout
    return Answer(_finish_reason(document), calls, "".join(texts) if texts else None, note)


class Stream:
    """Puts events together into the reply that a call without `stream` would have got."""

    def __init__(self) -> None:
        self.ended = False
        self._head: JsonObject = {}
        self._items: list[JsonObject] = []
        self._in_commentary = False

    def take(self, event: JsonObject) -> str:
        """Returns the text that it adds to the answer."""
        kind = string(event, "type")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            return "" if self._in_commentary else string(event, "delta")
        if kind == "response.output_item.added":
            self._in_commentary = member(event, "item", "phase") == "commentary"
        elif kind == "response.output_item.done":
            if isinstance(item := event.get("item"), dict):
                self._items.append(item)
        elif kind == "error" or event.get("error"):
            self._head["error"], self.ended = event.get("error") or event, True
        elif kind == "response.created" or kind in _ENDINGS:
            if isinstance(response := member(event, "response"), dict):
                self._head |= {key: value for key, value in response.items() if value}
            if kind in _ENDINGS:
                self._head["status"], self.ended = kind.removeprefix("response."), True
        return ""

    def done(self) -> None:
        """`[DONE]` is no ending in this dialect."""

    def document(self) -> JsonObject | None:
        """`None` if the stream broke off."""
        if not self.ended:
            return None
        # Some servers list the items only at the end, and others never there.
        return self._head | {"output": self._items or self._head.get("output", [])}
