"""Streamed replies in both dialects, and the responses dialect as such."""

import json
import uuid
from itertools import pairwise

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from cells.llm import chat, responses
from cells.llm.failures import Failure
from cells.llm.reading import Reader
from cells.llm.spending import usage
from colony.cell import result_turn, text_turn
from tests.cells.llm_support import called, failure, llm
from tests.support.daemon import serve
from tests.support.loopback import head, response
from tests.support.openai_server import MODEL, Reply, calls, chunk, completion, events, streamed
from tests.support.trees import says

DIALECTS = pytest.mark.parametrize("dialect", ["chat_completions", "responses"])
OPENED = {"type": "response.created", "response": {"id": "r", "model": MODEL}}


def read(dialect, *pieces):
    texts = []
    reader = Reader(dialect.Stream(), texts.append)
    for piece in pieces:
        reader.feed(piece)
    return reader.document(), "".join(texts)


def fragment(arguments, name=None, **members):
    return chunk({"tool_calls": [{"function": {"name": name, "arguments": arguments}, **members}]})


@DIALECTS
async def test_streaming_changes_nothing_in_the_one_emission(tmp_path, dialect):
    answer = calls(
        ("add", {"a": 1, "b": 2}), text="One \ue200cite it\ue201moment, sk. " + "ü" * 3000
    )
    published = []
    async with llm(tmp_path, answer, answer, wire_dialect=dialect) as (colony, _):
        with colony.runtime.events.watched(published.append):
            whole = await colony.call(says("hi"))
            parts = await colony.call(says("hi") | {"params": {"stream": True}})
    assert parts.hop | {"latency_ms": 0} == whole.hop | {"latency_ms": 0}
    assert parts.hop["tokens_prompt"] == 11
    text = "One moment, sk. " + "ü" * 3000
    expected = [called("call_2", arguments='{"a": 1, "b": 2}'), text_turn("assistant", text)]
    assert parts.body["messages"] == expected
    tokens = [event for event in published if event.kind == "token"]
    assert "".join(event.data["text"] for event in tokens) == text
    assert [event.data["index"] for event in tokens] == list(range(len(tokens)))
    assert {(event.path, event.trace_id) for event in tokens} == {("/cell", parts.message.trace_id)}
    assert max(len(json.dumps(event.data)) for event in tokens) < 3500


async def test_a_watcher_sees_tokens_while_the_model_still_writes(tmp_path):
    seen = trio.Event()

    async def provider(request, stream):
        await stream.send_all(head() + events(chunk({"content": "Hello"})))
        await seen.wait()
        await stream.send_all(events(chunk({"content": " you"}, "stop"), "[DONE]"))
        await trio.sleep_forever()

    async with (
        llm(tmp_path, provider, stream=True) as (colony, _),
        serve(colony) as http,
        http.stream("GET", "/colony/events") as feed,
    ):
        lines = feed.aiter_lines()
        await anext(lines)
        message_id = await colony.post(says("hi"))
        async for line in lines:
            if line.startswith("data:") and (event := json.loads(line[5:]))["event"] == "token":
                break
        await lines.aclose()
        assert (event["text"], event["message_id"], colony.heard) == ("Hello", message_id, [])
        seen.set()
        assert (await colony.next()).text == "Hello you"


async def test_a_provider_that_ignores_stream_is_understood(tmp_path):
    async with llm(tmp_path, response(completion({"content": "whole"})), stream=True) as (
        colony,
        _,
    ):
        assert (await colony.call(says("hi"))).text == "whole"


@settings(max_examples=50, derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(3, 700)), st.sampled_from([b"\n", b"\r\n"]))
def test_a_stream_may_be_split_anywhere(cuts, newline):
    opening = chunk({}, id="", model="", choices=[])
    words = [json.dumps(chunk({"content": w}), ensure_ascii=False) for w in ("Grüß\u2028", "😀")]
    wire = b"\xef\xbb\xbf: PROCESSING\n\nevent: ping\n\n" + events(opening, *words)
    wire += b'data:{"choices":\ndata:[{"finish_reason": "stop", "usage": {"prompt_tokens": 1}}]}'
    wire = wire.replace(b"\n", newline)
    edges = [0, *sorted(cuts), len(wire)]
    document, text = read(chat, *(wire[a:b] for a, b in pairwise(edges)))
    assert text == chat.answer(document).text == "Grüß\u2028😀"
    assert (document["model"], usage(document)) == (MODEL, {"tokens_prompt": 1})


@pytest.mark.parametrize(
    "chunks",
    [
        pytest.param(
            [
                fragment("[1", "f", index=0, id="a"),
                fragment("[2", "g", index=1, id="b"),
                fragment("]", index=0),
                fragment("]", "", index=1, id=""),
            ],
            id="interleaved",
        ),
        pytest.param(
            [fragment("[1", "f", id="a"), fragment("]"), fragment([2], "g", id="b")],
            id="no index",
        ),
        pytest.param(
            [fragment("[1]", "f", index=0, id="a"), fragment("[2]", "g", index=0, id="b")],
            id="one index for all",
        ),
        pytest.param(
            [
                fragment("[1", "f", index=0, id="a"),
                fragment("]", "f", index=0, id="a"),
                fragment("[2", "g", index=1, id="b"),
                fragment("]", index=1, id="c"),
            ],
            id="repeated name, changing id",
        ),
    ],
)
def test_fragments_of_tool_calls_are_put_together(chunks):
    answer = chat.answer(read(chat, events(*chunks, chunk({}, "stop"), "[DONE]"))[0])
    assert (answer.finish_reason, answer.text) == ("tool_calls", None)
    found = [(call.id, call.name, call.arguments) for call in answer.calls]
    assert found == [("a", "f", "[1]"), ("b", "g", "[2]")]


def test_streamed_reasoning_is_kept_whole_and_is_no_token():
    def detail(**members):
        return {"type": "reasoning.text", "index": 0, **members}

    sealed = {"type": "reasoning.encrypted", "data": "x", "index": 0}
    chunks = [
        chunk({"reasoning_content": "Let ", "reasoning_details": [detail(text="Let ")]}),
        chunk({"reasoning_content": "me", "reasoning_details": [detail(text="me", signature="")]}),
        chunk({"reasoning_details": [detail(signature="s"), sealed]}),
        fragment("{}", "f", id="a"),
        chunk({"tool_calls": [{"extra_content": {"signature": "t"}}]}),
    ]
    document, text = read(chat, events(*chunks, "[DONE]"))
    answer = chat.answer(document)
    assert text == ""
    assert answer.note | answer.calls[0].note == {
        "reasoning_content": "Let me",
        "reasoning_details": [detail(text="Let me", signature="s"), sealed],
        "extra_content": {"signature": "t"},
    }


_KEYS = "choices message delta content tool_calls function name arguments id index type error code "
_KEYS += "finish_reason usage cost model output item response status reasoning_details text"
_WORDS = "stop text message function_call error response.completed response.output_item.done"
_ANYTHING = st.recursive(
    st.sampled_from([None, True, 0, 1.5, "", *_WORDS.split()]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS.split()), inner)
    ),
    max_leaves=4,
)


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(st.data(), _ANYTHING)
def test_a_reply_with_any_part_replaced_is_an_answer_or_a_failure(data, part):
    entry = {"index": 0, "id": "a", "function": {"name": "f", "arguments": "{}"}}
    details = [{"type": "reasoning.text", "text": "t", "index": 0}]
    message = {"content": [{"type": "text", "text": "t"}], "tool_calls": [entry]}
    message["reasoning_details"] = details
    items = [
        {"type": "message", "content": [{"type": "output_text", "text": "t"}]},
        {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
    ]
    ending = {"type": "response.completed", "response": {"output": items, "error": None}}
    samples = [
        (chat, [completion(message, usage={"cost": 1}, error=None)]),
        (chat, [chunk(message), chunk({}, "stop", error=None)]),
        (responses, [OPENED, {"type": "response.output_item.done", "item": items[0]}, ending]),
    ]
    dialect, sample = data.draw(st.sampled_from(samples))
    sample = json.loads(json.dumps(sample))
    places = list(_places(sample))
    holder, key = places[data.draw(st.integers(0, len(places) - 1))]
    holder[key] = part
    try:
        wire = events(*sample) if sample[1:] else json.dumps(sample[0]).encode()
        document, _ = read(dialect, wire)
        turns = dialect.answer(document).turns(str)
    except Failure as refusal:
        assert refusal.report([])["detail"]
    else:
        assert all(isinstance(value, str) for turn in turns for value in turn.values())
        assert all(value >= 0 for value in usage(document).values())


async def test_the_responses_request(tmp_path):
    system = {"a": {"text": "Be brief."}, "tools": {"add": {"text": '{"name": "add"}'}}}
    thread = [
        text_turn("user", "a"),
        text_turn("assistant", "b"),
        called("c"),
        result_turn("1", "c"),
    ]
    params = {"wire_dialect": "responses", "reasoning_effort": "low", "oauth_originator": "me"}
    async with llm(tmp_path, provider_extra={"top_p": 1}, **params) as (colony, model):
        reply = await colony.call({"system": system, "messages": thread})
        await colony.call(says("again"))
    request, again = model.requests
    assert request.path == "/v1/responses"
    assert request.json == {
        "model": MODEL,
        "instructions": "Be brief.",
        "input": [
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "a"}]},
            {"type": "message", "role": "assistant", "content": "b"},
            {"type": "function_call", "call_id": "c", "name": "add", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": "1"},
        ],
        "tools": [{"type": "function", "name": "add", "parameters": None, "strict": False}],
        "reasoning": {"effort": "low"},
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "store": False,
        "stream": True,
        "temperature": 0.7,
        "max_output_tokens": 4096,
        "top_p": 1,
    }
    assert (request.headers["accept"], request.headers["originator"]) == ("text/event-stream", "me")
    assert request.headers["version"]
    assert uuid.UUID(request.headers["session-id"]) != uuid.UUID(again.headers["session-id"])
    assert (reply.hop["finish_reason"], reply.hop["tokens_completion"]) == ("stop", 7)
    assert (reply.text, reply.body["meta"]["response_id"]) == ("ok", "resp_1")


async def test_how_a_response_may_end(tmp_path):
    def ending(kind, **members):
        return streamed(OPENED, {"type": f"response.{kind}", "response": members})

    parts = [{"type": "output_text", "text": text} for text in "ab"]
    output = [{"type": "reasoning"}, *({"type": "message", "content": [part]} for part in parts)]
    async with llm(tmp_path, wire_dialect="responses") as (colony, model):
        for answer, reason in [
            (Reply("ab", finish_reason="length"), "length"),
            (Reply("ab", finish_reason="content_filter"), "content_filter"),
            (response({"id": "r", "model": "m", "output": output, "error": None}), "stop"),
            (ending("completed", output=output), "stop"),
        ]:
            model.script.append(answer)
            reply = await colony.call(says("hi"))
            assert reply.hop["finish_reason"] == reason
            assert reply.body["messages"] == [text_turn("assistant", "ab")]
        throttled = {"type": "error", "code": "rate_limit_exceeded", "message": "slow down"}
        for answer, code, cause in [
            (ending("failed", error={"message": "on fire"}), "provider_error", "on fire"),
            (ending("incomplete", incomplete_details={"reason": "odd"}), "provider_error", "odd"),
            (streamed(OPENED, "[DONE]"), "provider_error", "cut off"),
            (streamed({"type": "response.completed"}), "provider_error", "names no model"),
            (response({"id": "r", "model": "m"}), "provider_error", "no output"),
            (streamed(OPENED, throttled), "rate_limit", "slow down"),
        ]:
            model.script.append(answer)
            found_code, found = failure(await colony.call(says("hi")))
            assert found_code == code
            assert cause in found["detail"]
