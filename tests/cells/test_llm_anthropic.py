"""The Messages API, and threads that pass between it and OpenAI's."""

import json

import pytest

from cells.llm import LlmCell
from colony.cell import Invalid, result_turn, text_turn
from tests.cells.llm_support import KEY, agent_on, called, called_llm, failure, llm
from tests.support.anthropic_server import anthropic_server, fault, named_events, refusal, signed
from tests.support.openai_server import Reply, calls, error, openai_server
from tests.support.trees import says

THINKS = {"type": "enabled", "budget_tokens": 1024}
OVERLOADED = refusal(529, "overloaded_error", "Overloaded")


def claude(root, *script, **params):
    return called_llm(root, *script, server=anthropic_server, **params)


@pytest.mark.parametrize("streams", [False, True])
async def test_a_tool_loop_gets_its_thinking_back_and_reads_the_cache(tmp_path, streams):
    first = calls(("add", {"a": 1}), ("add", {}), text="Let me add.", reasoning="I should add")
    pieces = []
    async with anthropic_server(first, Reply("It is 2.", reasoning="so"), "Bye.", key=KEY) as model:
        params, agent = model.params(reasoning=THINKS), {"instructions": "Be brief."}
        async with agent_on(tmp_path, params, params=agent, add=lambda _: "1") as shop:
            reply = await shop.ask("a", on_text=pieces.append if streams else None)
            await shop.ask("b")
    assert (reply.text, len(model.requests)) == ("It is 2.", 3)
    assert "".join(pieces) == ("Let me add.\n\nIt is 2." if streams else "")
    sent = model.requests[-1].json
    assert sent["messages"][1]["content"] == [
        signed("I should add"),
        {"type": "text", "text": "Let me add."},
        {"type": "tool_use", "id": "toolu_call_1", "name": "add", "input": {"a": 1}},
        {"type": "tool_use", "id": "toolu_call_2", "name": "add", "input": {}},
    ]
    assert sent["messages"][3]["content"][0] == signed("so")
    # The tool, the instructions and the question; then those, four blocks and two results.
    assert reply.body["meta"]["usage"]["tokens_prompt"] == 3 + 9


async def test_a_thread_and_another_conversation_find_their_prefix_in_the_cache(tmp_path):
    tools = [{"name": "b"}, {"name": "a"}]
    thread = [text_turn("user", "a"), text_turn("assistant", "ok"), text_turn("user", "b")]
    async with claude(tmp_path) as (caller, _):
        hops = []
        for messages in (thread[:1], thread, [text_turn("user", "other")]):
            tools = tools[::-1]
            body = {"instructions": "Be brief.", "tools": tools, "messages": messages}
            hops.append((await caller.ask(body)).hop)
    assert [(hop["tokens_prompt"], hop["tokens_cached"]) for hop in hops] == [
        (4, 0),
        (6, 4),
        (4, 3),
    ]


async def test_a_fallback_takes_over_in_the_middle_of_a_tool_loop_and_hands_it_back(tmp_path):
    script = [calls(("add", {}), reasoning="mine"), *[OVERLOADED] * 3, "It is 2."]
    async with (
        anthropic_server(*script) as first,
        openai_server(calls(("add", {}), reasoning="foreign")) as spare,
    ):
        models = first.params(reasoning=THINKS), spare.params(model="spare")
        async with agent_on(tmp_path, *models, add=lambda _: "1") as shop:
            assert (await shop.ask("a")).text == "It is 2."
    assert len(shop.ran) == 2
    assert [m["role"] for m in spare.requests[0].json["messages"]] == ["user", "assistant", "tool"]
    assert b"mine" not in spare.requests[0].body
    assert b"mine" in first.requests[-1].body and b"foreign" not in first.requests[-1].body


@pytest.mark.parametrize("dialect", ["chat_completions", "responses"])
async def test_claude_finishes_a_loop_that_openai_began(tmp_path, dialect):
    async with (
        openai_server(calls(("add", {}), text="", reasoning="r"), default=error(503)) as first,
        anthropic_server(default="It is 1.") as spare,
    ):
        models = first.params(wire_dialect=dialect), spare.params(model="c", reasoning=THINKS)
        async with agent_on(tmp_path, *models, add=lambda _: "") as shop:
            assert (await shop.ask("a")).text == "It is 1."
            await shop.ask("b")
    assert ["thinking" in request.json for request in spare.requests] == [True, False, True]


async def test_any_thread_of_ours_is_made_acceptable(tmp_path):
    stale = {"content": [signed("a") | {"signature": "of another account"}]}
    state = {"provider_state": {"model": "loopback-model", "note": json.dumps(stale)}}
    threads = [
        [],
        [text_turn("assistant", "Hello."), text_turn("user", "a")],
        [text_turn("user", "a"), text_turn("assistant", " "), text_turn("system", "b")],
        [text_turn("user", "a"), called("add:0", arguments='{"a'), result_turn("", "add:0")],
        [text_turn("user", "a"), text_turn("assistant", "b") | state, text_turn("user", "c")],
    ]
    async with claude(tmp_path) as (caller, _):
        for thread in threads:
            assert (await caller.ask({"messages": thread})).text == "ok"


async def test_over_plain_edges_the_tree_gives_the_tools_and_thinking_goes_back(tmp_path):
    tool = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}
    system = {"tools": {"add": {"text": json.dumps(tool)}}}
    script = calls(("add", {}), reasoning="hm")
    async with llm(tmp_path, script, server=anthropic_server, prompt_cache=False) as (
        colony,
        model,
    ):
        (call,) = (await colony.call(says("a") | {"system": system})).body["messages"]
        await colony.call(
            {"messages": [text_turn("user", "a"), call, result_turn("1", call["id"])]}
        )
    sent = model.requests[1].json
    assert sent["tools"] == [{"name": "add", "input_schema": {"type": "object", "properties": {}}}]
    assert sent["messages"][1]["content"][0] == signed("hm")


async def test_a_schema_is_cut_to_what_the_api_enforces_or_else_put_into_words(tmp_path):
    schema = {"type": "object", "properties": {"minimum": {"type": "integer", "minimum": 1}}}
    async with claude(tmp_path) as (caller, model):
        for given in ({"type": "object"}, schema):
            assert (await caller.ask(says("a") | {"output_schema": given})).text == "ok"
    _, in_words, enforced = (request.json for request in model.requests)
    assert '{"type":"object"}' in in_words["system"][0]["text"]
    assert enforced["output_config"]["format"]["schema"] == {
        "type": "object",
        "properties": {"minimum": {"type": "integer", "description": '{"minimum":1}'}},
        "additionalProperties": False,
    }


async def test_overload_is_tried_again_also_inside_a_stream(tmp_path):
    in_stream = named_events(fault("overloaded_error", "Overloaded"))
    async with claude(tmp_path, OVERLOADED, in_stream) as (caller, model):
        assert (await caller.ask(says("a"))).text == "ok"
        model.key = "another"
        assert failure(await caller.ask(says("a")))[0] == "auth"


async def test_a_call_that_was_cut_off_or_refused_does_not_run(tmp_path):
    script = [calls(("add", {"a": 1}), finish_reason=why) for why in ("length", "content_filter")]
    async with (
        anthropic_server(*script) as model,
        agent_on(tmp_path, model.params(), add=lambda _: "1") as shop,
    ):
        assert (await shop.ask("a")).hop["finish_reason"] == "content_filter"
    assert shop.ran == []


@pytest.mark.parametrize(
    "param", [{"max_tokens": None}, {"embedding_model": "e"}, {"wire_dialect": "responses"}]
)
def test_what_anthropic_cannot_do_is_refused_at_once(param):
    with pytest.raises(Invalid, match=next(iter(param))):
        LlmCell.parse({"provider": "anthropic", "model": "m", "api_key": "k"} | param)
