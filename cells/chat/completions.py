"""OpenAI's chat completions: reading a request, and the forms of the answer."""

from typing import NamedTuple

import orjson

from cells.chat.errors import Failure, invalid
from cells.chat.transcripts import Answer
from colony.cell import Json, JsonObject, loads, text_turn

MAX_MESSAGES = 2000
DONE = b"data: [DONE]\n\n"

_SPOKEN = ("user", "assistant")
# A client's instructions and tool results are not the agent's, so they are left out.
_IGNORED = ("system", "developer", "tool", "function")


class Completion(NamedTuple):
    thread: list[JsonObject]  # up to the last message of the user
    user: Json
    stream: bool
    include_usage: bool


def read_completion(content: bytes) -> Completion:
    try:
        request = loads(content)
    except orjson.JSONDecodeError as error:
        raise invalid(None, f"The body is not JSON: {error}.", "invalid_json") from None
    if not isinstance(request, dict):
        raise invalid(None, "The body must be a JSON object.", "invalid_json")
    if request.get("n") not in (None, 1):
        raise invalid("n", "An agent gives one answer, so 'n' must be 1.", "unsupported_value")
    if not isinstance(stream := request.get("stream"), bool | None):
        raise invalid("stream", "'stream' must be true or false.")
    options = request.get("stream_options")
    include_usage = isinstance(options, dict) and options.get("include_usage") is True
    thread = _thread(request.get("messages"))
    return Completion(thread, request.get("user"), bool(stream), include_usage)


def _thread(messages: Json) -> list[JsonObject]:
    if not isinstance(messages, list) or not messages:
        raise invalid("messages", "'messages' must be an array with at least one message.")
    if len(messages) > MAX_MESSAGES:
        message = f"A request may have {MAX_MESSAGES:,} messages."
        raise invalid("messages", message, "context_length_exceeded")
    thread = []
    for index, item in enumerate(messages):
        role = item.get("role") if isinstance(item, dict) else None
        if role in _SPOKEN:
            thread.append(text_turn(role, _text(item.get("content"), index)))
        elif role not in _IGNORED:
            roles = ", ".join(_SPOKEN + _IGNORED)
            raise invalid(f"messages[{index}].role", f"A message's role is one of: {roles}.")
    while thread and thread[-1]["origin"] != "user":
        thread.pop()
    if not thread or not thread[-1]["text"].strip():
        raise invalid("messages", "The last message with the role 'user' is missing or empty.")
    return [turn for turn in thread if turn["text"]]


def _text(content: Json, index: int) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    texts = []
    for part in content if isinstance(content, list) else [None]:
        match part:
            case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
                texts.append(text)
            case _:
                message = "This chat takes only text: a string, or parts of the type 'text'."
                raise invalid(f"messages[{index}].content", message)
    return "\n".join(texts)


def completion(answer: Answer, model: str) -> JsonObject:
    message = {"role": "assistant", "content": answer.text, "refusal": None}
    return {
        "id": f"chatcmpl-{answer.id}",
        "object": "chat.completion",
        "created": answer.created_at,
        "model": model,
        "choices": [_choice("message", message, answer.finish_reason)],
        "usage": _usage(answer),
    }


class Chunks:
    """The server-sent events of one streamed answer."""

    def __init__(self, turn_id: str, model: str, created: int, include_usage: bool) -> None:
        self._include_usage = include_usage
        self._role: JsonObject = {"role": "assistant"}  # for the first chunk
        self._common: JsonObject = {
            "id": f"chatcmpl-{turn_id}",
            "object": "chat.completion.chunk",
            "created": created,
            "model": model,
            **({"usage": None} if include_usage else {}),
        }

    def text(self, text: str) -> bytes:
        delta, self._role = self._role | {"content": text}, {}
        return _event(self._common | {"choices": [_choice("delta", delta, None)]})

    def end(self, rest: str, answer: Answer) -> bytes:
        events = self.text(rest) if rest or self._role else b""
        events += _event(self._common | {"choices": [_choice("delta", {}, answer.finish_reason)]})
        if self._include_usage:
            events += _event(self._common | {"choices": [], "usage": _usage(answer)})
        return events + DONE


def failed(failure: Failure) -> bytes:
    """Ends a stream whose status has been sent."""
    return _event(failure.to_json()) + DONE


def unsaid(streamed: str, answer: str) -> str:
    """What must follow the streamed text, so that the client ends up with the whole answer.

    The stream may hold the answer, a part of it, or only what was said before a tool call.
    """
    if streamed.rstrip().endswith(answer.strip()):
        return ""
    start = 0
    while not answer.startswith(streamed[start:]):
        if (gap := streamed.find("\n\n", start)) < 0:
            return f"\n\n{answer}"
        start = gap + 2
    return answer[len(streamed) - start :]


def _choice(key: str, value: JsonObject, finish_reason: str | None) -> JsonObject:
    return {"index": 0, key: value, "logprobs": None, "finish_reason": finish_reason}


def _usage(answer: Answer) -> JsonObject:
    return {
        "prompt_tokens": answer.tokens_prompt,
        "completion_tokens": answer.tokens_completion,
        "total_tokens": answer.tokens_prompt + answer.tokens_completion,
    }


def _event(document: JsonObject) -> bytes:
    return b"data: " + orjson.dumps(document) + b"\n\n"
