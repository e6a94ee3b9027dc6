"""An OpenAI-compatible server on loopback that answers from a script.

    async with openai_server(calls(("add", {"a": 1})), "It is 1.") as model:  # in a Trio test
        config = cell("llm", model.params())
    with openai_server_thread("Hello.") as model:  # beside a real `colony` process
        env = {"LLM_BASE_URL": model.url}

Each request takes the next reply from `model.script`, then `model.default`; with neither it gets a
500. A reply is a `Reply`, a string (its text), the bytes of a whole HTTP response, a function from
the request to any of these, or an async handler as in `tests.support.loopback`. A `Reply` is
rendered in the dialect of the path, and streamed if the request asks for it.

Like the real service it refuses a wrong key, and tool results that do not follow their calls.
`model.rules` adds those of one service: functions from a request's JSON to a refusal, or `None`.
`/embeddings` answers with `model.embed(text)` for each text, and takes nothing from the script.
`model.requests` lists all requests; each has `json`, `headers` and `path`.
"""

import inspect
import json
import re
import threading
import zlib
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from itertools import count

import trio
from attrs import Factory, define, field, frozen

from tests.support.loopback import head, response, serve_raw

MODEL = "loopback-model"
_COMPLETION = {"id": "chatcmpl-1", "created": 1, "model": MODEL}


@frozen
class Reply:
    text: str | None = None
    calls: tuple = ()  # (name, arguments or their raw text); the ids count from call_1
    finish_reason: str | None = None
    usage: dict = Factory(lambda: {"prompt_tokens": 11, "completion_tokens": 7})
    reasoning: str | None = None
    commentary: str | None = None  # only in the responses dialect


def calls(*pairs, **keys):
    return Reply(calls=pairs, **keys)


def error(status, message="no", headers=None, **members):
    body = {"message": message, "type": "invalid_request_error", "code": None} | members
    return response({"error": body}, status, headers)


def events(*data):
    """Server-sent events, each from JSON or from text as it is."""
    lines = (item if isinstance(item, str) else json.dumps(item) for item in data)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def streamed(*data):
    return head(200, {"content-type": "text/event-stream"}) + events(*data)


def completion(message, finish_reason="stop", **members):
    choice = {"index": 0, "message": {"role": "assistant"} | message}
    choices = [choice | {"finish_reason": finish_reason}]
    return _COMPLETION | {"object": "chat.completion", "choices": choices} | members


def chunk(delta, finish_reason=None, **members):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    return _COMPLETION | {"object": "chat.completion.chunk", "choices": choices} | members


def together(count, reply):
    """A handler that answers no request until `count` are open, and every later one at once.

    `reply` is a function from the request to the text.
    """
    waiting, full = [], trio.Event()

    async def answer(request, stream):
        waiting.append(request)
        if len(waiting) == count:
            full.set()
        await full.wait()
        return _chat(Reply(reply(request)), [], request.json)

    return answer


def word_counts(text):
    """A vector in which texts that share words are near each other."""
    vector = [0.0] * 64
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % 64] += 1
    return vector


@define
class Model:
    script: list
    default: object = None
    key: str | None = None
    url: str = ""
    requests: list = Factory(list)
    rules: list = Factory(list)
    listed: list = Factory(lambda: [{"id": MODEL}])  # at /models
    embed: object = word_counts
    _ids: object = field(factory=lambda: count(1), init=False)

    def params(self, **more):
        """For an `llm` cell that uses this server."""
        own = {"provider": "openai", "model": MODEL, "base_url": self.url}
        return own | {"api_key": self.key or ""} | more

    async def answer(self, request, stream):
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            return error(401, "Incorrect API key provided.", code="invalid_api_key")
        if (request.method, request.path) == ("GET", "/v1/models"):
            known = {"object": "model", "created": 1, "owned_by": "system"}
            return response({"object": "list", "data": [known | entry for entry in self.listed]})
        if request.path == "/v1/embeddings":
            return _embeddings(request.json, self.embed)
        if request.path not in ("/v1/chat/completions", "/v1/responses"):
            return error(404, f"Invalid URL (POST {request.path})")
        if fault := _thread_fault(request.json.get("messages", [])):
            return error(400, fault)
        render = _responses if request.path.endswith("/responses") else _chat
        return await self.scripted(request, stream, render)

    async def scripted(self, request, stream, render):
        for rule in self.rules:
            if refusal := rule(request.json):
                return error(400, refusal) if isinstance(refusal, str) else refusal
        reply = self.script.pop(0) if self.script else self.default
        if inspect.iscoroutinefunction(reply):
            return await reply(request, stream)
        reply = reply(request) if callable(reply) else reply
        if reply is None:
            return error(500, "the script has run out", type="server_error")
        if isinstance(reply, bytes):
            return reply
        reply = Reply(reply) if isinstance(reply, str) else reply
        made = [
            (f"call_{next(self._ids)}", name, args if isinstance(args, str) else json.dumps(args))
            for name, args in reply.calls
        ]
        return render(reply, made, request.json)


def _embeddings(body, embed):
    texts = body["input"]
    if not (0 < len(texts) <= 100 and all(texts)):
        return error(400, "'$.input' is invalid.")
    data = [
        {"object": "embedding", "index": index, "embedding": embed(text)[: body.get("dimensions")]}
        for index, text in enumerate(texts)
    ]
    usage = {"prompt_tokens": len(texts), "total_tokens": len(texts)}
    # `index` gives the order.
    return response({"object": "list", "model": body["model"], "data": data[::-1], "usage": usage})


def _thread_fault(messages):
    due = set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in due:
                return "A message with role 'tool' must answer a preceding 'tool_calls'."
            due.remove(message["tool_call_id"])
        elif due:
            break
        else:
            due = {call["id"] for call in message.get("tool_calls", [])}
    return due and f"These tool calls were not followed by a tool message: {sorted(due)}"


def _words(text):
    return re.findall(r"\s*\S+|\s+", text or "")


def _with_total(usage):
    counts = [(usage or {}).get(key) for key in ("prompt_tokens", "completion_tokens")]
    return usage | {"total_tokens": sum(counts)} if all(type(n) is int for n in counts) else usage


def _chat(reply, made, body):
    reason = reply.finish_reason or ("tool_calls" if made else "stop")
    thought = {"reasoning_content": reply.reasoning} if reply.reasoning else {}
    usage = _with_total(reply.usage)
    entries = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id_, name, arguments in made
    ]
    if not body.get("stream"):
        message = {"content": reply.text} | thought | ({"tool_calls": entries} if made else {})
        return response(completion(message, reason, usage=usage))
    deltas = [{"role": "assistant"} | thought, *({"content": w} for w in _words(reply.text))]
    for index, entry in enumerate(entries):
        opening = entry | {"index": index, "function": entry["function"] | {"arguments": ""}}
        deltas.append({"tool_calls": [opening]})
        for part in _words(entry["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": part}}]})
    chunks = [*map(chunk, deltas), chunk({}, reason)]
    if body.get("stream_options", {}).get("include_usage"):
        chunks.append(chunk({}, choices=[], usage=usage))
    return streamed(*chunks, "[DONE]")


def _output(reply, made):
    def message(text, **more):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {
            "type": "message",
            "role": "assistant",
            "status": "completed",
            "content": content,
        } | more

    if reply.reasoning:
        yield {"type": "reasoning", "summary": [], "encrypted_content": reply.reasoning}
    if reply.commentary:
        yield message(reply.commentary, phase="commentary")
    if reply.text is not None:
        yield message(reply.text, phase="final_answer") if reply.commentary else message(reply.text)
    for id_, name, arguments in made:
        yield {"type": "function_call", "call_id": id_, "name": name, "arguments": arguments}


def _responses(reply, made, body):
    items = [item | {"id": f"item_{n}"} for n, item in enumerate(_output(reply, made))]
    opened = {"id": "resp_1", "object": "response", "created_at": 1, "model": MODEL, "error": None}
    opened |= {"status": "in_progress", "output": [], "tools": [], "tool_choice": "auto"}
    opened["parallel_tool_calls"] = False
    names = {"prompt_tokens": "input_tokens", "completion_tokens": "output_tokens"}
    usage = {names.get(key, key): value for key, value in _with_total(reply.usage).items()}
    usage.setdefault("input_tokens_details", {"cached_tokens": 0, "cache_write_tokens": 0})
    usage.setdefault("output_tokens_details", {"reasoning_tokens": 0})
    whole = opened | {"status": "completed", "output": items, "usage": usage}
    if reply.finish_reason in ("length", "content_filter"):
        reason = reply.finish_reason.replace("length", "max_output_tokens")
        whole |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    if not body.get("stream"):
        return response(whole)
    sent = [{"type": "response.created", "response": opened}]
    for index, item in enumerate(items):
        begun = item | {"content": []} if "content" in item else item
        sent.append({"type": "response.output_item.added", "output_index": index, "item": begun})
        place = {"item_id": item["id"], "output_index": index, "content_index": 0, "logprobs": []}
        for part in item.get("content", []):
            sent.append(
                {"type": "response.content_part.added", "part": part | {"text": ""}} | place
            )
        for word in _words(item["content"][0]["text"] if "content" in item else ""):
            sent.append({"type": "response.output_text.delta", "delta": word} | place)
        sent.append({"type": "response.output_item.done", "output_index": index, "item": item})
    sent.append({"type": f"response.{whole['status']}", "response": whole})
    return streamed(*(event | {"sequence_number": n} for n, event in enumerate(sent)))


@asynccontextmanager
async def openai_server(*script, default=None, key=None):
    model = Model(list(script), default, key)
    async with serve_raw(model.answer) as server:
        model.url, model.requests = f"{server.url}/v1", server.requests
        yield model


@contextmanager
def openai_server_thread(*script, **keys):
    ready = Future()

    async def serve():
        async with openai_server(*script, **keys) as model:
            stop = trio.Event()
            ready.set_result((model, trio.lowlevel.current_trio_token(), stop))
            await stop.wait()

    thread = threading.Thread(target=trio.run, args=(serve,), daemon=True)
    thread.start()
    model, token, stop = ready.result(60)
    try:
        yield model
    finally:
        token.run_sync_soon(stop.set)
        thread.join(60)
