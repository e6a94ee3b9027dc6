"""The chat completions dialect."""

from __future__ import annotations

from collections import defaultdict
from itertools import groupby

from attrs import Factory, define

from cells.llm import failures
from cells.llm.answer import Answer, Call, arguments_text, finish_reason, objects, string
from cells.llm.params import Params
from cells.llm.prompt import Called, Prompt, Returned, Said
from colony.cell import Json, JsonObject
from colony.toolkit.http import member

PATH = "/chat/completions"

# Providers refuse the next request of a tool loop unless these come back with the calls.
_KEPT_OF_MESSAGE = ("reasoning_content", "reasoning", "reasoning_details")
_KEPT_OF_CALL = ("extra_content",)


def request(params: Params, prompt: Prompt, *, stream: bool) -> JsonObject:
    body = {
        "model": params.model,
        "messages": _messages(prompt),
        "temperature": params.temperature,
        "max_tokens": params.max_tokens,
        "tools": prompt.tools or None,
        "reasoning": params.reasoning_object,
    }
    if prompt.output_schema is not None:
        form = {"name": "answer", "schema": prompt.output_schema, "strict": False}
        body["response_format"] = {"type": "json_schema", "json_schema": form}
    if stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return body


def _messages(prompt: Prompt) -> list[JsonObject]:
    messages: list[JsonObject] = []
    if prompt.instructions:
        messages.append({"role": "system", "content": prompt.instructions})
    for turn in prompt.turns:
        match turn:
            case Said():
                messages.append({"role": turn.role, "content": _content(turn)})
                if turn.note:
                    messages[-1] |= _only(turn.note, _KEPT_OF_MESSAGE)
            case Called():
                if not (messages and "tool_calls" in messages[-1]):
                    messages.append({"role": "assistant", "content": None, "tool_calls": []})
                note, function = turn.note or {}, turn.function | {"arguments": turn.arguments}
                call = {"id": turn.id, "type": "function", "function": function}
                messages[-1]["tool_calls"].append(call | _only(note, _KEPT_OF_CALL))
                messages[-1] |= _only(note, _KEPT_OF_MESSAGE)
            case Returned():
                _rejoin(messages)
                messages.append({"role": "tool", "tool_call_id": turn.id, "content": turn.text})
    return messages


def _rejoin(messages: list[JsonObject]) -> None:
    """The cell emits a reply's text after its calls, but results must follow calls directly."""
    match messages[-2:]:
        case [{"tool_calls": _} as calls, {"role": "assistant", "content": str() as text}]:
            calls["content"] = text or None
            messages.pop()


def _content(turn: Said) -> Json:
    if not turn.images:
        return turn.text
    text = [] if turn.text is None else [{"type": "text", "text": turn.text}]
    return [*text, *({"type": "image_url", "image_url": {"url": url}} for url in turn.images)]


def answer(document: JsonObject) -> Answer:
    choice = next(iter(objects(document, "choices")), {})
    for holder in (document, choice):
        if holder.get("error"):
            raise failures.of_body(holder)
    given = choice.get("finish_reason")
    if not isinstance(message := choice.get("message"), dict):
        if given and finish_reason(given, has_content=True) == "content_filter":
            return Answer("content_filter", [], "")
        said = failures.words(failures.error_in(document))
        raise failures.bad_reply(f"the reply has no choices[0].message{said and f': {said}'}")
    entries = message.get("tool_calls") or []
    if not isinstance(entries, list):
        raise failures.bad_reply("the reply's tool_calls is not an array")
    if not entries and message.get("function_call"):
        entries = [{"function": message["function_call"]}]
    calls = []
    for entry in entries:
        calls.append(Call.of(member(entry, "id"), member(entry, "function")))
        calls[-1].note = _only(entry, _KEPT_OF_CALL)
    note, text = _only(message, _KEPT_OF_MESSAGE), _text(message)
    if len(note) > 1:
        note.pop("reasoning", None)  # It repeats what the other key says.
    return Answer(finish_reason(given, has_content=bool(calls or text)), calls, text, note)


def _text(message: JsonObject) -> str | None:
    content = message.get("content")
    if isinstance(content, list):
        parts = objects(message, "content")
        content = "".join(string(part, "text") for part in parts if part.get("type") == "text")
    if not content and (refusal := string(message, "refusal")):
        return refusal
    return content if isinstance(content, str) else None


def _only(source: JsonObject, keys: tuple[str, ...]) -> JsonObject:
    return {key: source[key] for key in keys if source.get(key) is not None}


@define
class _PartialCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = Factory(list)
    kept: JsonObject = Factory(dict)

    def whole(self) -> JsonObject:
        function = {"name": self.name, "arguments": "".join(self.arguments)}
        return {"id": self.id, "function": function, **self.kept}


class Stream:
    """Puts chunks together into the reply that a call without `stream` would have got."""

    def __init__(self) -> None:
        self.ended = False
        self._head: JsonObject = {}
        self._reason: Json = None
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._details: list[JsonObject] = []
        self._calls: list[_PartialCall] = []
        self._by_index: dict[int | None, _PartialCall] = {}

    def take(self, chunk: JsonObject) -> str:
        """Returns the text that it adds to the answer."""
        self._head |= {key: chunk[key] for key in ("id", "model", "usage") if chunk.get(key)}
        choice = next((c for c in objects(chunk, "choices") if not c.get("index")), {})
        if reported := member(chunk, "x_groq", "usage") or choice.get("usage"):
            self._head["usage"] = reported
        if error := chunk.get("error") or choice.get("error"):
            self._head["error"], self.ended = error, True
        self._reason = choice.get("finish_reason") or self._reason
        if not isinstance(delta := choice.get("delta"), dict):
            return ""
        for entry in objects(delta, "tool_calls"):
            self._extend_call(entry)
        for key in ("reasoning_content", "reasoning"):
            if isinstance(thought := delta.get(key), str):
                self._texts[key].append(thought)
        self._details += objects(delta, "reasoning_details")
        if text := _text(delta):
            self._texts["content"].append(text)
        return text or ""

    def done(self) -> None:
        """The provider has sent `[DONE]`."""
        self.ended = True
        if self._texts or self._calls:
            self._reason = self._reason or "stop"

    def document(self) -> JsonObject | None:
        """`None` if the stream broke off."""
        if not (self.ended or self._reason):
            return None
        message: JsonObject = {key: "".join(parts) for key, parts in self._texts.items()}
        if self._calls:
            message["tool_calls"] = [call.whole() for call in self._calls]
        else:
            message.setdefault("content", "")
        if self._details:
            message["reasoning_details"] = _joined(self._details)
        return self._head | {"choices": [{"message": message, "finish_reason": self._reason}]}

    def _extend_call(self, entry: JsonObject) -> None:
        # Some providers number no call, or give each the index 0: a new id starts a new call.
        index = entry["index"] if isinstance(entry.get("index"), int) else None
        call_id, name = string(entry, "id"), string(entry, "function", "name")
        call = self._by_index.get(index)
        if call is None or (
            name and call.name and (call_id != call.id if call_id else index is None)
        ):
            self._calls.append(call := _PartialCall())
        self._by_index[index] = self._by_index[None] = call
        call.id, call.name = call.id or call_id, call.name or name
        if (arguments := member(entry, "function", "arguments")) not in (None, ""):
            call.arguments.append(arguments_text(arguments))
        call.kept |= _only(entry, _KEPT_OF_CALL)


def _joined(fragments: list[JsonObject]) -> list[JsonObject]:
    """`reasoning_details` stream as fragments, and must go back as whole blocks."""
    blocks = []
    for (kind, _), run in groupby(fragments, lambda f: (string(f, "type"), f.get("index"))):
        parts, key = list(run), kind.removeprefix("reasoning.")
        if key in ("text", "summary"):
            block = {name: v for part in parts for name, v in part.items() if v not in (None, "")}
            parts = [block | {key: "".join(string(part, key) for part in parts)}]
        blocks += parts
    return blocks
