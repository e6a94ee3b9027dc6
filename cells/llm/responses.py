"""The responses dialect."""

from __future__ import annotations

from cells.llm import failures
from cells.llm.answer import Answer, Call, arguments_text, objects, string
from cells.llm.params import Params
from cells.llm.prompt import Called, Prompt, Returned, Said, Turn
from colony.cell import JsonObject
from colony.toolkit.http import member

PATH = "/responses"

_INCOMPLETE = {"max_output_tokens": "length", "content_filter": "content_filter"}
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_SAID_IN = {"output_text": "text", "refusal": "refusal"}


def tool(function: JsonObject) -> JsonObject:
    return function


def request(params: Params, prompt: Prompt, *, stream: bool) -> JsonObject:
    """It always asks for a stream, since a subscription gives nothing else."""
    body: JsonObject = {
        "model": params.model,
        "instructions": prompt.instructions or None,
        "input": [_item(turn) for turn in prompt.turns],
        "tools": [tool | {"type": "function"} for tool in prompt.tools],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "store": False,
        "stream": True,
    }
    if prompt.output_schema is not None:
        form = {"name": "answer", "schema": prompt.output_schema, "strict": False}
        body["text"] = {"format": {"type": "json_schema", **form}}
    if params.uses_oauth:
        body["include"] = ["reasoning.encrypted_content"]
    else:
        body |= {"temperature": params.temperature, "max_output_tokens": params.max_tokens}
    return body


def _item(turn: Turn) -> JsonObject:
    match turn:
        case Said(role, text, images):
            kind = "output_text" if role == "assistant" else "input_text"
            parts = [] if text is None else [{"type": kind, "text": text}]
            parts += [{"type": "input_image", "image_url": url} for url in images]
            return {"type": "message", "role": role, "content": parts}
        case Called(call_id, function):
            if not (name := string(function, "name")):
                raise failures.untranslatable(f"the tool call {call_id!r} has no name")
            call = {"name": name, "arguments": arguments_text(function.get("arguments"))}
            return {"type": "function_call", "call_id": call_id, **call}
        case Returned(call_id, output):
            return {"type": "function_call_output", "call_id": call_id, "output": output}


def answer(document: JsonObject) -> Answer:
    if document.get("status") == "failed":
        failure = failures.of_body(document)
        failure.code = "provider_error"
        raise failure
    if document.get("error"):
        raise failures.of_body(document)
    if not isinstance(document.get("output"), list):
        raise failures.bad_reply("the reply has no output")
    reason = string(document, "incomplete_details", "reason")
    if (reason or document.get("status") == "incomplete") and reason not in _INCOMPLETE:
        raise failures.bad_reply(f"the reply is incomplete: {reason or 'it does not say why'}")
    calls, texts = [], []
    for item in objects(document, "output"):
        if item.get("type") == "function_call":
            calls.append(Call.of(item.get("call_id"), item))
        elif item.get("type") == "message":
            for part in objects(item, "content"):
                if key := _SAID_IN.get(string(part, "type")):
                    texts.append(string(part, key))
    return Answer(_INCOMPLETE.get(reason, "stop"), calls, "".join(texts) if texts else None)


class Stream:
    """Puts events together into the reply that a call without `stream` would have got."""

    def __init__(self) -> None:
        self.ended = False
        self._head: JsonObject = {}
        self._items: list[JsonObject] = []

    def take(self, event: JsonObject) -> str:
        """Returns the text that it adds to the answer."""
        kind = string(event, "type")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            return string(event, "delta")
        if kind == "response.output_item.done":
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
