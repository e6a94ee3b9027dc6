"""Anthropic's Messages API. This version of it takes no `temperature`."""

from __future__ import annotations

import re
from collections import defaultdict
from hashlib import sha256

import orjson

from cells.llm import failures
from cells.llm.answer import Answer, Call, finish_reason, objects, string
from cells.llm.layout import CALL, TEXT, Reply, with_replies
from cells.llm.params import Params
from cells.llm.prompt import NO_PARAMETERS, Called, Prompt, Returned, Said, function_of
from colony.cell import Json, JsonObject, dumps

PATH = "/messages"
VERSION = "2026-10-21"

_LAYOUT = "content"
_THINKING = ("thinking", "redacted_thinking")
_CALL_ID = re.compile(r"[A-Za-z0-9_-]+")
_DELTAS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
_ENFORCED = ("type", "enum", "const", "required", "title", "description", "$ref")
_FORMATS = "date-time time date duration email hostname uri ipv4 ipv6 uuid".split()  # noqa: SIM905


def request(params: Params, prompt: Prompt, *, stream: bool) -> JsonObject:
    system, messages = _conversation(prompt)
    tools = [_tool(tool) for tool in prompt.tools]
    if params.prompt_cache:
        # One mark ends what all conversations share, and one what this one's next request repeats.
        _mark(system[:1] or tools)
        _mark(messages[-1]["content"])
    output: JsonObject = {"effort": params.reasoning_effort} if params.reasoning_effort else {}
    if prompt.output_schema is not None:
        output["format"] = {"type": "json_schema", "schema": _enforceable(prompt.output_schema)}
    return {
        "model": params.model,
        "max_tokens": params.max_tokens,
        "tools": tools or None,
        "system": system or None,
        "messages": messages,
        "thinking": params.reasoning,
        "output_config": output or None,
        "stream": stream or None,
    }


def _mark(blocks: list[JsonObject]) -> None:
    if blocks and blocks[-1].get("type") not in _THINKING:
        blocks[-1].setdefault("cache_control", {"type": "ephemeral"})


def _tool(definition: JsonObject) -> JsonObject:
    if (function := function_of(definition)) is None or "input_schema" in function:
        return dict(definition)
    schema = function.get("parameters")
    tool = {key: function[key] for key in ("name", "description") if function.get(key)}
    return tool | {
        "input_schema": NO_PARAMETERS | schema if isinstance(schema, dict) else NO_PARAMETERS
    }


def _conversation(prompt: Prompt) -> tuple[list[JsonObject], list[JsonObject]]:
    system, messages = _text(prompt.instructions), list[JsonObject]()

    def add(role: str, blocks: list[JsonObject]) -> None:
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": blocks})

    for turn in with_replies(prompt.turns):
        match turn:
            case Reply():
                calls = [_tool_use(call) for call in turn.calls]
                if (text := _text(turn.text)) or calls:
                    add("assistant", turn.blocks(_LAYOUT, text, calls))
            case Returned():
                result = {"type": "tool_result", "tool_use_id": _id(turn.id)}
                add("user", [result | {"content": turn.text} if turn.text.strip() else result])
            case Said(role="system") if not messages:
                system += _text(turn.text)
            case Said():  # Not every model takes a system message further down.
                add("user", [*map(_image, turn.images), *_text(turn.text)])
    if not messages or messages[0]["role"] != "user":
        messages.insert(0, {"role": "user", "content": _text("(The conversation begins.)")})
    return system, messages


def _text(text: str | None) -> list[JsonObject]:
    """A blank block is refused."""
    return [{"type": "text", "text": text}] if text and not text.isspace() else []


def _image(url: str) -> JsonObject:
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _tool_use(call: Called) -> JsonObject:
    given = orjson.loads(call.arguments)
    return {"type": "tool_use", "id": _id(call.id), "name": call.name, "input": given}


def _id(call_id: str) -> str:
    """Other providers write ids such as `functions.add:0`."""
    if _CALL_ID.fullmatch(call_id):
        return call_id
    return f"call_{sha256(call_id.encode()).hexdigest()[:24]}"


def _enforceable(schema: Json) -> Json:
    """The API takes a part of JSON Schema. The model reads the rest in the descriptions."""
    if not isinstance(schema, dict):
        return schema
    kept: JsonObject = {}
    rest: JsonObject = {}
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            kept[key] = {name: _enforceable(part) for name, part in value.items()}
        elif key in ("anyOf", "oneOf", "allOf") and isinstance(value, list):
            kept[key.replace("one", "any")] = [_enforceable(part) for part in value]
        elif key in ("items", "additionalProperties"):
            kept[key] = _enforceable(value)
        elif key in _ENFORCED or (key == "format" and value in _FORMATS):
            kept[key] = value
        elif key != "$schema":
            rest[key] = value
    if "properties" in kept:
        kept.setdefault("additionalProperties", False)
    if rest:
        kept["description"] = f"{kept.get('description', '')} {dumps(rest)}".lstrip()
    return kept


def answer(document: JsonObject) -> Answer:
    if document.get("error"):
        raise failures.of_body(document)
    if not isinstance(document.get("content"), list):
        raise failures.bad_reply("the reply has no content")
    calls, texts, layout = [], [], []
    for block in objects(document, "content"):
        if block.get("type") == "tool_use":
            function = {"name": block.get("name"), "arguments": block.get("input")}
            calls.append(Call.of(block.get("id"), function))
            layout.append(CALL)
        elif block.get("type") == "text":
            texts.append(string(block, "text"))
            layout.append(TEXT)
        elif block.get("type") in _THINKING:
            layout.append(block)
    reason = finish_reason(document.get("stop_reason"), has_content=bool(calls or texts))
    if reason == "length" and layout[-1:] == [CALL]:
        # The API closes the braces of a call that it cuts off, and a tool must not run on a part.
        calls[-1].arguments = calls[-1].arguments.removesuffix("}")
    note = {_LAYOUT: layout} if len(layout) > len(calls) + len(texts) else {}
    return Answer(reason, calls, "".join(texts) if texts or not calls else None, note)


class Stream:
    """Puts events together into the reply that a call without `stream` would have got."""

    def __init__(self) -> None:
        self.ended = False
        self._head: JsonObject = {}
        self._usage: JsonObject = {}
        self._blocks: list[tuple[JsonObject, defaultdict[str, list[str]]]] = []

    def take(self, event: JsonObject) -> str:
        """Returns the text that it adds to the answer."""
        match event:
            case {"type": "message_start", "message": dict() as message}:
                self._head |= message
                self._count(message.get("usage"))
            case {"type": "content_block_start", "content_block": dict() as block}:
                self._blocks.append((block, defaultdict(list)))
                return string(block, "text")
            case {"type": "content_block_delta", "delta": dict() as delta} if self._blocks:
                if key := _DELTAS.get(string(delta, "type")):
                    self._blocks[-1][1][key].append(string(delta, key))
                return string(delta, "text")
            case {"type": "message_delta", "delta": dict() as delta}:
                self._head |= delta
                self._count(event.get("usage"))
            case {"type": "message_stop"}:
                self.ended = True
            case {"error": error} if error:
                self._head["error"], self.ended = error, True
        return ""

    def _count(self, usage: Json) -> None:
        if isinstance(usage, dict):
            self._usage |= {key: count for key, count in usage.items() if count is not None}

    def done(self) -> None:
        """`[DONE]` is no ending in this dialect."""

    def document(self) -> JsonObject | None:
        """`None` if the stream broke off."""
        if not self.ended:
            return None
        content = []
        for opening, pieces in self._blocks:
            block = opening | {key: string(opening, key) + "".join(p) for key, p in pieces.items()}
            if arguments := block.pop("partial_json", ""):
                block["input"] = arguments
            content.append(block)
        return self._head | {"content": content, "usage": self._usage}
