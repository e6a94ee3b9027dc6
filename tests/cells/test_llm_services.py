"""Each server here enforces a rule of one service, in the words that the service uses."""

import json

import pytest

from colony.cell import result_turn, text_turn
from tests.cells.llm_support import agent_on, called, called_llm, failure, llm, stored
from tests.cells.test_llm_oauth import OLD, store, subscribers  # noqa: F401
from tests.support.loopback import response
from tests.support.openai_server import (
    Reply,
    calls,
    chunk,
    completion,
    error,
    openai_server,
    streamed,
)
from tests.support.trees import says

TOOLS = {"tools": [{"name": "add"}]}
CHAT_TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}
SYSTEM = {"system": {"tools": {"add": {"text": json.dumps(CHAT_TOOL)}}}}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}


def reasoning_model(body):
    if "max_tokens" in body:
        return (
            "Unsupported parameter: 'max_tokens' is not supported with this model. "
            "Use 'max_completion_tokens' instead."
        )
    if body.get("temperature", 1) != 1:
        return "Unsupported value: 'temperature' does not support that with this model."
    if "reasoning" in body:
        return "Unknown parameter: 'reasoning'."
    if body.get("tools") and body.get("reasoning_effort") != "none":
        return "Function tools with reasoning_effort are not supported in /v1/chat/completions."
    return None


def thinking_mode(body):
    said = [message for message in body["messages"] if message["role"] == "assistant"]
    if body.get("tools") and not all(message.get("reasoning_content") for message in said):
        return "The `reasoning_content` in the thinking mode must be passed back to the API."
    return None


def parses_arguments(body):
    for call in (call for m in body["messages"] for call in m.get("tool_calls", [])):
        try:
            json.loads(call["function"]["arguments"]).items()
        except (ValueError, AttributeError):
            return "Failed to parse tool call arguments as JSON"
    return None


async def test_refused_defaults_are_adapted_once_and_count_as_one_call(tmp_path):
    settings = {"budget": {"max_llm_calls": 3, "period_seconds": 3600}}
    async with called_llm(tmp_path, temperature=0.7, settings=settings) as (caller, model):
        model.rules.append(reasoning_model)
        for body in (says("a") | TOOLS, says("b") | TOOLS, says("c")):
            assert (await caller.ask(body)).text == "ok"
    assert len(model.requests) == 4 + 1 + 1
    assert model.requests[-1].json["max_completion_tokens"] == 4096
    assert "reasoning_effort" not in model.requests[-1].json


async def test_what_the_user_chose_is_renamed_but_never_dropped(tmp_path):
    async with llm(tmp_path, max_tokens=99, reasoning_effort="high") as (colony, model):
        model.rules.append(reasoning_model)
        assert (await colony.call(says("a"))).text == "ok"
        sent = model.requests[-1].json
        assert (sent["max_completion_tokens"], sent["reasoning_effort"]) == (99, "high")
        assert "Function tools" in failure(await colony.call(says("a") | SYSTEM))[1]["detail"]
        reply = await colony.call(says("a") | {"params": {"temperature": 0.2}})
    assert "temperature" in failure(reply)[1]["detail"]


async def test_a_change_that_did_not_help_is_not_remembered(tmp_path):
    refusal = error(400, "Invalid schema for function 'set_temperature'.")
    async with called_llm(tmp_path, refusal, refusal) as (caller, model):
        assert failure(await caller.ask(says("a")))[0] == "provider_error"
        await caller.ask(says("a"))
    assert ["temperature" in request.json for request in model.requests] == [True, False, True]


@pytest.mark.parametrize(
    ("is_refused", "refusal"),
    [
        (
            lambda body: "stream_options" in body,
            response({"detail": [{"type": "extra_forbidden", "loc": ["stream_options"]}]}, 422),
        ),
        (
            lambda body: "max_tokens" in body,
            "'max_tokens' is too large: 4096. This model's maximum context length is 4096 tokens",
        ),
        (
            lambda body: "extra_content" not in body["messages"][1]["tool_calls"][0],
            "Function call is missing a thought_signature in functionCall parts.",
        ),
        (
            lambda body: "reasoning_content" not in body["messages"][1],
            "thinking is enabled but reasoning_content is missing in assistant tool call message",
        ),
    ],
    ids=["mistral", "vllm", "gemini", "kimi"],
)
async def test_a_thread_from_elsewhere_is_made_to_fit(tmp_path, is_refused, refusal):
    thread = [text_turn("user", "a"), called("c"), result_turn("1", "c")]
    async with called_llm(tmp_path, stream=True) as (caller, model):
        model.rules.append(lambda body: is_refused(body) and refusal)
        assert (await caller.ask({"messages": thread})).text == "ok"
    assert len(model.requests) == 2


async def test_a_schema_goes_into_the_prompt_where_the_service_takes_none(tmp_path):
    async with called_llm(tmp_path) as (caller, model):
        refusal = "This response_format type is unavailable now"
        model.rules.append(lambda body: "response_format" in body and refusal)
        for _ in range(2):
            assert (await caller.ask(says("a") | {"output_schema": SCHEMA})).text == "ok"
    assert len(model.requests) == 3
    assert '"n":{"type":"integer"}' in model.requests[-1].json["messages"][0]["content"]


async def test_an_agent_sends_reasoning_back_on_plain_turns(tmp_path):
    async with openai_server(default=Reply("ok", reasoning="hm")) as model:
        model.rules.append(thinking_mode)
        async with agent_on(tmp_path, model.params(), add=lambda _: "1") as shop:
            assert [(await shop.ask(text)).text for text in "ab"] == ["ok", "ok"]
    assert len(model.requests) == 2
    assert model.requests[1].json["messages"][1]["reasoning_content"] == "hm"


async def test_over_plain_edges_reasoning_returns_to_its_own_conversation_after_a_restart(tmp_path):
    ann, bob = {"channel": "ann"}, {"channel": "bob"}
    async with llm(tmp_path, Reply("ok", reasoning="about Ann")) as (colony, _):
        await colony.call(says("a") | SYSTEM, context=ann)
    thread = {
        "messages": [text_turn("user", "a"), text_turn("assistant", "ok"), text_turn("user", "b")]
    }
    async with llm(tmp_path) as (colony, model):
        model.rules.append(thinking_mode)
        for context in (ann, bob):
            assert (await colony.call(thread, context=context)).text == "ok"
    sent = [request.json["messages"][1].get("reasoning_content") for request in model.requests]
    assert sent == ["about Ann", None, " "]


async def test_erasing_a_conversation_takes_the_models_reasoning_with_it(tmp_path):
    script = (
        Reply("ok", reasoning="Ann"),
        calls(("add", {}), reasoning="Ann"),
        Reply("ok", reasoning="Bob"),
    )
    async with llm(tmp_path, *script) as (colony, _):
        for channel in ("ann", "ann", "bob"):
            await colony.call(says("a"), context={"channel": channel})
        await colony.runtime.eraser.erase("ann", None, vacuum=False)
    assert stored(tmp_path, "SELECT note ->> 'reasoning_content' FROM _colony_notes") == [("Bob",)]


@pytest.mark.parametrize(
    "reply",
    [
        response(completion({"content": "ok", "reasoning": "hm"})),
        streamed(chunk({"reasoning": "h"}), chunk({"reasoning": "m", "content": "ok"}), "[DONE]"),
    ],
    ids=["whole", "streamed"],
)
async def test_ollamas_reasoning_goes_back_unless_the_service_refuses_it(tmp_path, reply):
    async with llm(tmp_path, reply) as (colony, model):
        said = (await colony.call(says("a"))).body["messages"]
        thread = {"messages": [text_turn("user", "a"), *said, text_turn("user", "b")]}
        await colony.call(thread)
        assert model.requests[-1].json["messages"][1]["reasoning"] == "hm"
        refusal = "'messages.1' : for 'role:assistant' property 'reasoning' is unsupported"
        model.rules.append(lambda body: "reasoning" in body["messages"][1] and refusal)
        assert (await colony.call(thread)).text == "ok"


@pytest.mark.parametrize(
    ("cut", "reason"), [('{"a": "x', "tool_calls"), ('{"a', "length"), ("", "length")]
)
async def test_a_cut_off_call_gets_an_error_and_the_thread_goes_on(tmp_path, cut, reason):
    async with openai_server(calls(("add", cut), finish_reason=reason), default="ok") as model:
        model.rules.append(parses_arguments)
        async with agent_on(tmp_path, model.params(), add=lambda _: "1") as shop:
            assert (await shop.ask("a")).text == "ok"
    assert shop.ran == []
    assert model.requests[1].json["messages"][-1]["content"].startswith("Error (invalid_input)")


async def test_an_answer_is_kept_whatever_it_ends_with(tmp_path):
    reasons = {None: "stop", "bored": "stop", "model_context_window_exceeded": "length"}
    reasons |= dict.fromkeys(("refusal", "SAFETY", "PROHIBITED_CONTENT"), "content_filter")
    async with llm(tmp_path) as (colony, model):
        for given, reason in reasons.items():
            model.script.append(response(completion({"content": "a"}, given)))
            reply = await colony.call(says("hi"))
            assert (reply.hop["finish_reason"], reply.text) == (reason, "a")
        model.script.append(response(completion({}, choices=[{"finish_reason": "SAFETY"}])))
        assert (await colony.call(says("hi"))).hop["finish_reason"] == "content_filter"
        model.script.append(
            response(completion({"content": "half"}, "insufficient_system_resource"))
        )
        assert failure(await colony.call(says("hi")))[0] == "provider_error"


async def test_a_spent_quota_and_a_filter_have_their_own_codes_and_no_second_try(tmp_path):
    refusals = [
        (error(429, type="insufficient_quota", code="insufficient_quota"), "quota_exhausted"),
        (error(402, "Insufficient credits"), "quota_exhausted"),
        (error(400, "Your credit balance is too low to access the API."), "quota_exhausted"),
        (error(400, "The response was filtered.", code="content_filter"), "content_filter"),
        (error(413, type="request_too_large"), "context_length_exceeded"),
    ]
    async with called_llm(tmp_path, *(refusal for refusal, _ in refusals)) as (caller, model):
        for _, code in refusals:
            assert failure(await caller.ask(says("hi")))[0] == code
    assert len(model.requests) == len(refusals)


async def test_an_agent_answers_after_a_429_and_after_a_refusal_for_length(tmp_path):
    too_long = error(400, "Too much.", code="context_length_exceeded")
    script = [error(429, headers={"retry-after": 1}), "one", too_long, "a summary", "two"]
    async with openai_server(*script) as model, agent_on(tmp_path, model.params()) as shop:
        assert [(await shop.ask(text)).text for text in ("a" * 900, "b")] == ["one", "two"]
    assert len(model.requests[-1].body) < len(model.requests[2].body)


async def test_responses_get_their_reasoning_and_phases_back_and_commentary_is_no_answer(tmp_path):
    script = [
        calls(("add", {}), reasoning="sealed 1", commentary="I will add."),
        Reply("It is 1.", reasoning="sealed 2", commentary="Nearly there."),
        Reply(commentary="Only this."),
    ]
    pieces = []
    async with openai_server(*script) as model:
        params = model.params(wire_dialect="responses")
        async with agent_on(tmp_path, params, add=lambda _: "1") as shop:
            assert (await shop.ask("a", on_text=pieces.append)).text == "It is 1."
            assert (await shop.ask("b")).text == "Only this."
    assert "".join(pieces) == "It is 1."
    sent = model.requests[-1].json["input"]
    assert [
        item.get("encrypted_content") or item.get("phase") or item["type"] for item in sent
    ] == [
        *("message", "sealed 1", "commentary", "function_call", "function_call_output"),
        *("sealed 2", "commentary", "final_answer", "message"),
    ]


async def test_responses_take_a_tool_that_was_written_for_chat_and_leave_it_lax(tmp_path):
    async with llm(tmp_path, wire_dialect="responses") as (colony, model):
        await colony.call(says("a") | SYSTEM)
    assert model.requests[0].json["tools"] == [
        {"type": "function", "name": "add", "parameters": {"type": "object"}, "strict": False}
    ]


async def test_a_response_that_fails_for_its_rate_is_a_rate_limit(tmp_path):
    fault = {"code": "rate_limit_exceeded", "message": "Please try again in 1.5s."}
    failed = streamed({"type": "response.failed", "response": {"error": fault}})
    async with llm(tmp_path, failed, wire_dialect="responses") as (colony, _):
        hop = (await colony.call(says("a"))).hop
    assert (hop["error_code"], hop["retryable"], hop["retry_after_ms"]) == (
        "rate_limit",
        True,
        1500,
    )


async def test_a_subscription_always_gets_instructions_and_no_system_message(store):  # noqa: F811
    def backend(body):
        if not body.get("instructions"):
            return response({"detail": "Instructions are required"}, 400)
        if any(item.get("role") == "system" for item in body["input"]):
            return response({"detail": "System messages are not allowed"}, 400)
        return None

    async with subscribers(store, key=OLD["access_token"]) as (colony, model, _):
        model.rules.append(backend)
        reply = await colony.call({"messages": [text_turn("system", "a"), text_turn("user", "b")]})
    assert reply.text == "ok"
