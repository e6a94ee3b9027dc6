"""Anthropic's Messages API on loopback. It takes the same script as `openai_server`.

Like the real service it refuses a wrong key, a missing version, blank text, a tool call without its
result, a thinking block that it did not sign, and a schema outside the part that it can enforce.
It caches the prompt up to each `cache_control` mark, and counts a block as one token.
"""

import json
import re
from contextlib import asynccontextmanager
from hashlib import sha256

from attrs import Factory, define

from tests.support.loopback import head, response, serve_raw
from tests.support.openai_server import MODEL, Model

_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
_UNENFORCED = {"minimum", "maximum", "minLength", "maxLength", "maxItems", "oneOf"}


def fault(kind, message):
    return {"type": "error", "error": {"type": kind, "message": message}}


def refusal(status, kind, message="no", headers=None):
    return response(fault(kind, message), status, headers)


def named_events(*events):
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return head(200, {"content-type": "text/event-stream"}) + text.encode()


def signed(thinking):
    signature = sha256(thinking.encode()).hexdigest()
    return {"type": "thinking", "thinking": thinking, "signature": signature}


@define
class Claude(Model):
    _cached: set = Factory(set)

    def params(self, **more):
        return super().params(provider="anthropic") | more

    async def answer(self, request, stream):
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            return refusal(401, "authentication_error", "invalid API key")
        if request.headers.get("anthropic-version") != "2026-10-21":
            return refusal(400, "invalid_request_error", "anthropic-version: header is required")
        for entry in self.listed:
            if request.path == f"/v1/models/{entry['id']}":
                known = {"type": "model", "display_name": "Loopback", "lifecycle": "active"}
                return response(known | {"created_at": "2026-01-01T00:00:00Z"} | entry)
        if request.path == "/v1/models":
            return response({"data": self.listed, "has_more": False})
        if request.path != "/v1/messages":
            return refusal(404, "not_found_error")
        if message := next(_faults(request.json), None):
            return refusal(400, "invalid_request_error", message)
        return await self.scripted(request, stream, self._render)

    def _usage(self, body):
        blocks = [*body.get("tools", []), *body.get("system", [])]
        blocks += [block for message in body["messages"] for block in _blocks(message)]
        prefix, read, marked = "", 0, []
        for count, block in enumerate(blocks, 1):
            prefix += json.dumps({k: v for k, v in block.items() if k != "cache_control"})
            read = count if prefix in self._cached else read
            if "cache_control" in block:
                marked.append((count, prefix))
        self._cached.update(prefix for _, prefix in marked)
        written = max([read, *(count for count, _ in marked)]) - read
        usage = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        return usage | {"input_tokens": len(blocks) - read - written, "output_tokens": 7}

    def _render(self, reply, made, body):
        blocks = [signed(reply.reasoning)] if reply.reasoning else []
        blocks += [{"type": "text", "text": reply.text}] if reply.text else []
        for id_, name, arguments in made:
            given = arguments if body.get("stream") else json.loads(arguments)
            blocks.append({"type": "tool_use", "id": f"toolu_{id_}", "name": name, "input": given})
        reason = _STOP_REASONS.get(reply.finish_reason, reply.finish_reason)
        end = {"stop_reason": reason or ("tool_use" if made else "end_turn")}
        usage = self._usage(body)
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
        if not body.get("stream"):
            return response(message | end | {"content": blocks, "usage": usage})
        message |= {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
        return named_events(
            {"type": "message_start", "message": message},
            {"type": "ping"},
            *(e | {"index": n} for n, block in enumerate(blocks) for e in _block_events(block)),
            {
                "type": "message_delta",
                "delta": end,
                "usage": {"output_tokens": 7, "input_tokens": None},
            },
            {"type": "message_stop"},
        )


def _block_events(block):
    streamed = [key for key in ("text", "thinking", "signature", "input") if key in block]
    empty = {key: {} if key == "input" else "" for key in streamed}
    yield {"type": "content_block_start", "content_block": block | empty}
    for key in streamed:
        kind, name = ("input_json", "partial_json") if key == "input" else (key, key)
        for piece in re.findall(r"\s*\S+|\s+", block[key]):
            yield {"type": "content_block_delta", "delta": {"type": f"{kind}_delta", name: piece}}
    yield {"type": "content_block_stop"}


def _blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _faults(body):
    messages, due, loop_opens_with = body["messages"], set(), None
    if "temperature" in body:
        yield "temperature: Extra inputs are not permitted"
    if "max_tokens" not in body:
        yield "max_tokens: Field required"
    if not messages or messages[0]["role"] != "user":
        yield 'messages: first message must use the "user" role'
    for n, message in enumerate(messages):
        if not (blocks := _blocks(message)):
            yield f"messages.{n}: all messages must have non-empty content"
        if {block.get("tool_use_id") for block in blocks[: len(due)]} != due:
            yield f"messages.{n}: `tool_use` ids were found without `tool_result` blocks"
        if any(block["type"] == "tool_result" for block in blocks[len(due) :]):
            yield f"messages.{n}: unexpected `tool_use_id` found in `tool_result` blocks"
        if message["role"] == "assistant":
            loop_opens_with = loop_opens_with or blocks[0]["type"]
        elif not due:
            loop_opens_with = None
        due = {block["id"] for block in blocks if block["type"] == "tool_use"}
        if not all(re.fullmatch("[a-zA-Z0-9_-]+", id_) for id_ in due):
            yield f"messages.{n}.content.0.tool_use.id: String should match pattern"
        for block in blocks:
            if block["type"] == "text" and not block["text"].strip():
                yield "messages: text content blocks must contain non-whitespace text"
            if block["type"] == "thinking" and block != signed(block["thinking"]):
                yield f"messages.{n}.content.0: Invalid `signature` in `thinking` block"
    if body.get("thinking", {}).get("type") == "enabled" and loop_opens_with not in (
        None,
        "thinking",
    ):
        yield f"Expected `thinking` or `redacted_thinking`, but found `{loop_opens_with}`."
    for found in _schema_faults(body.get("output_config", {}).get("format", {}).get("schema", {})):
        yield f"output_config.format.schema: {found}"


def _schema_faults(schema):
    if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
        yield "For 'object' type, 'additionalProperties' must be explicitly set to false"
    for key in _UNENFORCED & schema.keys():
        yield f"property '{key}' is not supported"
    for part in (*schema.get("properties", {}).values(), *schema.get("anyOf", [])):
        yield from _schema_faults(part)
    if "items" in schema:
        yield from _schema_faults(schema["items"])


@asynccontextmanager
async def anthropic_server(*script, default=None, key=None):
    model = Claude(list(script), default, key, listed=[{"id": MODEL}])
    async with serve_raw(model.answer) as server:
        model.url, model.requests = f"{server.url}/v1", server.requests
        yield model
