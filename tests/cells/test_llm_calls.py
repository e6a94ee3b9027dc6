"""Model requests over a call edge."""

import json

import pytest
import trio

from colony.cell import result_turn, text_turn
from tests.cells.llm_support import KEY, called_llm, failure, stored
from tests.support import loopback
from tests.support.databases import opened
from tests.support.loopback import head, response
from tests.support.openai_server import Reply, calls, chunk, completion, error, events, streamed
from tests.support.trees import says

ADD = {"name": "add", "description": "Adds.", "parameters": {"type": "object", "properties": {}}}


async def test_the_prompt_comes_from_the_request_and_cell_db_is_not_touched(tmp_path):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    request = {
        "instructions": "Add.",
        "tools": [ADD | {"read_only": True}],
        "output_schema": schema,
    }
    async with called_llm(tmp_path, calls(("add", {}), reasoning="hm")) as (caller, model):
        await caller.colony.send({"system": {"a": {"text": "Of the tree."}}})
        with opened(tmp_path / "main/cell/cell.db") as connection:
            connection.execute("DROP TABLE system; DROP TABLE _colony_notes; BEGIN IMMEDIATE")
            turns = (await caller.ask(says("hi") | request)).body["messages"]
            again = await caller.ask({"messages": [*turns, result_turn("0", "call_1")]})
    first, second = (request.json for request in model.requests)
    assert first["messages"] == [
        {"role": "system", "content": "Add."},
        {"role": "user", "content": "hi"},
    ]
    assert first["tools"] == [{"type": "function", "function": ADD}]
    assert first["response_format"]["json_schema"]["schema"] == schema
    assert (again.text, second["messages"][0]["reasoning_content"]) == ("ok", "hm")
    assert not second.keys() & {"tools", "response_format"}
    assert stored(tmp_path, "SELECT * FROM last_input") == []


async def test_reasoning_goes_back_only_to_the_model_that_wrote_it(tmp_path):
    async with called_llm(tmp_path, Reply("Yes.", reasoning=f"hm {KEY}")) as (caller, model):
        turns = (await caller.ask(says("hi"))).body["messages"]
        await caller.ask({"messages": turns})
        await caller.colony.send({"params": {"model": "another"}})
        await caller.ask({"messages": turns})
    own, foreign = (request.json["messages"][0] for request in model.requests[1:])
    assert own["reasoning_content"] == "hm [redacted]"
    assert foreign == {"role": "assistant", "content": "Yes."}
    assert KEY not in json.dumps(turns)


async def test_an_id_that_the_thread_already_has_is_replaced(tmp_path):
    entry = {"id": "call_0", "function": {"name": "add", "arguments": "{}"}}
    async with called_llm(tmp_path) as (caller, model):
        model.default = response(completion({"tool_calls": [entry]}))
        (first,) = (await caller.ask(says("hi"))).body["messages"]
        reply = await caller.ask({"messages": [first, result_turn("0", "call_0")]})
    assert first["id"] == "call_0" != reply.body["messages"][0]["id"]


async def test_a_bad_request_is_refused_without_a_call(tmp_path):
    async with called_llm(tmp_path) as (caller, model):
        for slots, cause in [
            ({"instructions": ["a"]}, "instructions must be a string"),
            ({"tools": {"add": ADD}}, "tools must be an array"),
            ({"tools": [{"description": "x"}]}, "with a name"),
            ({"output_schema": "json"}, "output_schema must be an object"),
            ({"messages": None}, "messages must be an array"),
            ({"system": {"a": {"text": "x"}}}, "no system or params"),
            ({"params": {"model": "big"}}, "no system or params"),
        ]:
            reply = await caller.ask(says("hi") | slots)
            code, found = failure(reply)
            assert (code, reply.hop["retryable"]) == ("invalid_input", False)
            assert cause in found["detail"]
    assert model.requests == []


async def test_the_caller_gets_text_while_the_model_still_writes(tmp_path):
    seen, pieces, published = trio.Event(), [], []

    async def provider(request, stream):
        await stream.send_all(head() + events(chunk({"content": "Hello"})))
        await seen.wait()
        await stream.send_all(events(chunk({"content": " you"}, "stop"), "[DONE]"))

    def listen(text):
        pieces.append(text)
        seen.set()

    whole = response(completion({"content": "Not streamed."}))
    async with called_llm(tmp_path, provider, whole) as (caller, model):
        with caller.colony.runtime.events.watched(published.append):
            assert (await caller.ask(says("hi"), on_text=listen)).text == "Hello you"
        await caller.ask(says("hi"), on_text=listen)
        await caller.ask(says("hi"))
    assert pieces == ["Hello", " you", "Not streamed."]
    assert [request.json.get("stream") for request in model.requests] == [True, True, None]
    assert "token" not in {event.kind for event in published}


@pytest.mark.parametrize(
    "fault",
    [error(429), error(503), loopback.hang_up, loopback.cut_off, streamed(chunk({}))],
    ids=["429", "503", "hang-up", "cut off", "stream cut off"],
)
async def test_a_passing_fault_is_tried_again(tmp_path, fault):
    async with called_llm(tmp_path, fault) as (caller, model):
        assert (await caller.ask(says("hi"))).text == "ok"
    assert len(model.requests) == 2


async def test_the_third_failure_reaches_the_caller(tmp_path):
    async with called_llm(tmp_path, *[error(500)] * 3) as (caller, model):
        reply = await caller.ask(says("hi"))
    assert (failure(reply)[0], reply.hop["retryable"]) == ("provider_error", True)
    assert len(model.requests) == 3


async def test_what_no_try_will_cure_is_not_tried_again(tmp_path):
    half = streamed(chunk({"content": "half"}))
    async with called_llm(tmp_path) as (caller, model):
        for tries, fault in enumerate((error(400), error(401), error(404), half), 1):
            model.script.append(fault)
            reply = await caller.ask(says("hi"), on_text=lambda text: None)
            assert (reply.hop["retryable"], len(model.requests)) == (False, tries)


async def test_a_refusal_for_length_has_a_code_of_its_own_only_for_a_caller(tmp_path):
    refusals = [
        error(400, "Too much.", code="context_length_exceeded"),
        error(400, "This model's maximum context length is 4096 tokens."),
        error(400, "the request exceeds the available context size, try increasing it"),
        error(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        error(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
    ]
    async with called_llm(tmp_path, *refusals, refusals[0]) as (caller, _):
        for _ in refusals:
            assert failure(await caller.ask(says("hi")))[0] == "context_length_exceeded"
        code, found = failure(await caller.colony.call({"messages": [text_turn("user", "hi")]}))
    assert (code, found["kind"]) == ("provider_error", "context_length_exceeded")
