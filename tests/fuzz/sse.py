"""A model's stream: an answer or a `Failure`, the same however it is cut up and lines are ended."""

import random

from cells.llm import anthropic, chat, responses
from cells.llm.failures import Failure
from cells.llm.reading import Reader
from cells.llm.spending import usage
from tests.fuzz.target import Target, encoded
from tests.support.openai_server import chunk, completion, events


def check(data):
    rng = random.Random(data)
    cuts = sorted([1, *(rng.randrange(len(data) + 1) for _ in range(6))])
    pieces = [data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    answered = False
    for dialect in (chat, responses, anthropic):
        whole = _read(dialect, [data])
        assert _read(dialect, pieces) == whole
        if b"\r" not in data:
            assert _read(dialect, [data.replace(b"\n", b"\r\n")]) == whole
        answered |= not isinstance(whole, str)
    return answered


def _read(dialect, pieces):
    texts = []
    reader = Reader(dialect.Stream(), texts.append)
    try:
        for piece in pieces:
            reader.feed(piece)
        document = reader.document()
        turns = dialect.answer(document).turns(str)
    except Failure as failure:
        assert failure.report([])["detail"]
        return failure.code
    assert all(isinstance(turn["text"], str) for turn in turns)
    assert all(count >= 0 for count in usage(document).values())
    return "".join(texts), [(turn["type"], turn["text"]) for turn in turns]


def _block(index, block, **delta):
    yield {"type": "content_block_start", "index": index, "content_block": block}
    yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}


_CALL = {"index": 0, "id": "a", "function": {"name": "f", "arguments": "{}"}}
_ITEM = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
_SAID = {"type": "message", "content": [{"type": "output_text", "text": "t"}]}
_USE = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
TARGET = Target(
    check,
    [
        b"\xef\xbb\xbf" + events(chunk({"content": "ü"}, "stop")),
        b": wait\n\nevent: a\n"
        + events(chunk({"tool_calls": [_CALL]}), chunk({}, "stop", usage={"cost": 1}), "[DONE]"),
        events(
            {"type": "response.output_text.delta", "delta": "t"},
            {"type": "response.output_item.done", "item": _ITEM},
            {"type": "response.completed", "response": {"output": [_SAID], "usage": {}}},
        ),
        events(
            {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 1}}},
            *_block(0, {"type": "thinking", "thinking": ""}, type="thinking_delta", thinking="t"),
            *_block(1, {"type": "text", "text": ""}, type="text_delta", text="t"),
            *_block(2, _USE, type="input_json_delta", partial_json="{}"),
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {}},
            {"type": "message_stop"},
        ),
        *encoded(completion({"content": "t", "tool_calls": [_CALL]})),
    ],
    [
        *["\n", "\r", " ", "data:", "\n\n", "[DONE]", "\ufeff", "error", "usage", "index", "text"],
        *["type", "content", "refusal", "reasoning_details", "response.failed", "prompt_tokens"],
    ],
)
