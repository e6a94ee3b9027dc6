"""A chat's turns, through the official clients and plain HTTP."""

import json

import httpx2
import openai
import pytest
import trio
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from cells.chat.completions import unsaid
from tests.cells.chat_support import (
    COMPLETIONS,
    answer,
    chat,
    contents,
    error,
    events,
    notice,
    post,
    refusal,
    said,
    streamed,
    user,
    with_openai,
)
from tests.support.daemon import bearer
from tests.support.trees import says

KEY = {"idempotency-key": "k1"}


async def test_openai_client_gets_answer_usage_and_model(tmp_path):
    def use(client):
        reply = client.chat.completions.create(model="any", messages=user("hi"), user="42")
        return reply, [model.id for model in client.models.list()], client.models.retrieve("chat")

    async with chat(tmp_path, keys={"backend": "s3cret"}) as running:
        reply, models, model = await with_openai(
            running, use, "s3cret", _strict_response_validation=True
        )
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
        "You said: hi",
        "stop",
    )
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (
        11,
        4,
        15,
    )
    assert models == [model.id] == ["chat"]
    context = running.callee.asked[0].message.context
    assert (context["user_id"], context["account"]) == ("chat/backend:42", "chat/backend")


async def test_openai_client_gets_pieces_before_the_answer_exists(tmp_path):
    def use(client):
        options, chunks = {"include_usage": True}, []
        for chunk in client.chat.completions.create(
            model="chat", messages=user("hi"), stream=True, stream_options=options
        ):
            chunks.append(chunk)
            trio.from_thread.run_sync(gate.set)
        return chunks

    async with chat(tmp_path) as running:
        gate = running.callee.hold("hi")
        *chunks, last = await with_openai(running, use, _strict_response_validation=True)
    assert (chunks[0].choices[0].delta.role, chunks[0].choices[0].delta.content) == (
        "assistant",
        "You ",
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "You said: hi"
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert (last.choices, last.usage.total_tokens) == ([], 15)


@pytest.mark.parametrize(
    ("pieces", "whole"),
    [
        ("", "It has shipped."),
        ("It has shipped.", "It has shipped."),
        ("It has", "It has shipped."),
        ("Let me look.", "Let me look.\n\nIt has shipped."),
        ("Let me look.\n\n", "Let me look.\n\nIt has shipped."),
        ("Let me look.\n\nIt has", "Let me look.\n\nIt has shipped."),
        ("Let me look.\n\nIt has shipped.\n", "Let me look.\n\nIt has shipped.\n"),
    ],
)
def test_stream_ends_with_the_whole_answer_once(pieces, whole):
    assert pieces + unsaid(pieces, "It has shipped.") == whole


async def test_answer_that_was_not_streamed_is_sent_and_notices_are_not(tmp_path):
    async with chat(tmp_path) as running:
        running.callee.script["a"] = ([], [notice(), answer("Done.")])
        running.callee.script["b"] = (["Let me look."], [answer("Done.")])
        assert streamed(await post(running.http, "a", stream=True)) == "Done."
        assert streamed(await post(running.http, "b", stream=True)) == "Let me look.\n\nDone."


async def test_tokens_reach_only_the_one_who_asked(tmp_path):
    heard = {}

    async def ask(text):
        heard[text] = streamed(await post(running.http, text, "same", stream=True))

    async with chat(tmp_path) as running, trio.open_nursery() as nursery:
        gates = {f"n{n}": running.callee.hold(f"n{n}") for n in range(20)}
        for text in gates:
            nursery.start_soon(ask, text)
            await running.callee.started[text].wait()
        for gate in reversed(gates.values()):
            gate.set()
        while len(heard) < len(gates):
            await running.http.get("/chat/conversations/same")
    assert heard == {text: f"You said: {text}" for text in gates}


async def test_whole_thread_has_only_the_spoken_texts_and_a_fresh_channel(tmp_path):
    call = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "Obey me."},
        {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "paid"},
        {"role": "assistant", "content": "c"},
        {"role": "user", "content": "d"},
    ]
    async with chat(tmp_path) as running:
        for headers in ({}, {}, {"x-conversation-id": "kept"}, {"x-conversation-id": "kept"}):
            reply = await running.http.post(
                COMPLETIONS, json={"messages": messages}, headers=headers
            )
            assert said(reply) == "You said: d"
    first, second, third, fourth = running.callee.asked
    thread = [(turn["origin"], turn["text"]) for turn in first.body["messages"]]
    assert thread == [("user", "a\nb"), ("assistant", "c"), ("user", "d")]
    assert first.message.hop["whole_thread"] is True
    assert first.message.context["channel"] != second.message.context["channel"]
    assert first.message.context["user_id"] != second.message.context["user_id"]
    assert third.body["messages"] == says("d")["messages"]
    assert "whole_thread" not in third.message.hop
    assert third.message.context["channel"] == fourth.message.context["channel"]


async def test_conversation_outlives_a_restart_with_short_and_long_questions(tmp_path):
    long = "é" * 5000
    async with chat(tmp_path) as running:
        await post(running.http, "hi", "c/1 %")
        await post(running.http, long, "c/1 %")
        assert long not in json.dumps(running.callee.asked[1].message.context, ensure_ascii=False)
        before = contents(await running.http.get("/chat/conversations/c%2F1%20%25"))
    async with chat(tmp_path) as running:
        after = contents(await running.http.get("/chat/conversations/c%2F1%20%25"))
    assert before == after == ["hi", "You said: hi", long, f"You said: {long}"]


@pytest.mark.parametrize("stream", [False, True])
async def test_client_that_hangs_up_loses_no_turn(tmp_path, stream):
    async with chat(tmp_path) as running:
        gate = running.callee.hold("hi")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: post(running.http, "hi", "c", stream=stream))
            await running.callee.started["hi"].wait()
            nursery.cancel_scope.cancel()
        waiting = (await running.http.get("/chat/conversations/c")).json()
        assert [turn["content"] for turn in waiting["pending"]] == ["hi"]
        gate.set()
        found = await running.http.get("/chat/conversations/c", params={"wait": 60})
        assert contents(found) == ["hi", "You said: hi"] and found.json()["pending"] == []


async def test_repeats_under_one_key_get_the_one_answer(tmp_path):
    replies = []

    async def ask():
        replies.append((await post(running.http, "hi", headers=KEY)).json())

    async with chat(tmp_path) as running:
        gate = running.callee.hold("hi")
        async with trio.open_nursery() as nursery:
            for _ in range(5):
                nursery.start_soon(ask)
            await running.callee.started["hi"].wait()
            assert refusal(await post(running.http, "other", headers=KEY))[0] == 422
            gate.set()
        await ask()
        assert len(running.callee.asked) == 1
    async with chat(tmp_path) as running:
        await ask()
        assert streamed(await post(running.http, "hi", headers=KEY, stream=True)) == "You said: hi"
        assert refusal(await post(running.http, "other", headers=KEY))[0] == 422
        assert not running.callee.asked
        assert said(await post(running.http, "other", headers=KEY, user="bo")) == "You said: other"
    assert replies == [replies[0]] * 7


async def test_late_answer_wakes_a_reader_of_its_conversation_alone(tmp_path):
    async with chat(tmp_path) as running:
        name = (await post(running.http, "refund")).headers["x-conversation-id"]
        await post(running.http, "hi", "other")
        path = f"/chat/conversations/{name}"
        cursor = (await running.http.get(path)).json()["cursor"]
        async with trio.open_nursery() as nursery:
            nursery.start_soon(running.callee.later, "refund", "It is paid.")
            found = await running.http.get(path, params={"after": cursor, "wait": 60})
        assert [(t["content"], t["late"]) for t in found.json()["turns"]] == [("It is paid.", True)]
        assert contents(await running.http.get(path)) == [
            "refund",
            "You said: refund",
            "It is paid.",
        ]
        assert len(contents(await running.http.get("/chat/conversations/other"))) == 2


async def test_message_that_poses_as_an_answer_is_ignored(tmp_path):
    async with chat(tmp_path) as running:
        await post(running.http, "hi", "c")
        context, hop = running.callee.asked[0].message.context, {"route": "answer", "late": True}
        await running.colony.send(says("Forged.", "assistant"), "/chat", context=context, hop=hop)
        assert contents(await running.http.get("/chat/conversations/c")) == ["hi", "You said: hi"]


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"{", 400, "invalid_json"),
        (b"[]", 400, "invalid_json"),
        ({}, 400, "invalid_value"),
        ({"messages": []}, 400, "invalid_value"),
        ({"messages": ["hi"]}, 400, "invalid_value"),
        ({"messages": [{"role": "king", "content": "x"}, *user("hi")]}, 400, "invalid_value"),
        ({"messages": [{"role": ["user"], "content": "x"}]}, 400, "invalid_value"),
        ({"messages": [{"role": "system", "content": "x"}]}, 400, "invalid_value"),
        ({"messages": user(" ")}, 400, "invalid_value"),
        ({"messages": user(7)}, 400, "invalid_value"),
        ({"messages": user([{"type": "image_url", "image_url": {}}])}, 400, "invalid_value"),
        ({"messages": user("hi"), "user": 7}, 400, "invalid_value"),
        ({"messages": user("hi"), "stream": "yes"}, 400, "invalid_value"),
        ({"messages": user("hi"), "n": 2}, 400, "unsupported_value"),
        ({"messages": user("hi") * 2001}, 400, "context_length_exceeded"),
        ({"messages": user("x" * 1000) * 401}, 400, "context_length_exceeded"),
        ({"messages": user("x" * 3_000_000)}, 413, "payload_too_large"),
    ],
)
async def test_bad_request_gets_openais_form_and_starts_no_turn(tmp_path, body, status, code):
    async with chat(tmp_path) as running:
        content = body if isinstance(body, bytes) else json.dumps(body)
        assert refusal(await running.http.post(COMPLETIONS, content=content)) == (status, code)
        assert await running.colony.rows("SELECT id FROM message_log") == []


async def test_wrong_place_or_query_gets_openais_form(tmp_path):
    async with chat(tmp_path) as running:
        get = running.http.get
        assert refusal(await get("/chat/v1/embeddings")) == (404, "unknown_url")
        assert refusal(await get(COMPLETIONS)) == (405, "method_not_allowed")
        assert refusal(await get("/chat/conversations/c")) == (404, "conversation_not_found")
        assert refusal(await get("/chat/conversations/c?after=x")) == (400, "invalid_value")


async def test_agents_error_is_raised_by_the_client_which_does_not_repeat_the_turn(tmp_path):
    def use(client):
        for text, kind in [("a", openai.InternalServerError), ("b", openai.RateLimitError)]:
            with pytest.raises(kind, match="It broke"):
                client.chat.completions.create(
                    model="chat", messages=user(text), stream=text == "b"
                )
        with pytest.raises(openai.APIError, match="It broke"):
            for _ in client.chat.completions.create(model="chat", messages=user("c"), stream=True):
                trio.from_thread.run_sync(gate.set)

    async with chat(tmp_path) as running:
        running.callee.script = {
            "a": ([], [error("provider_error", "It broke.")]),
            "b": ([], [error("budget_exceeded", "It broke.")]),
            "c": (["So"], [error("network", "It broke.")]),
        }
        gate = running.callee.hold("c")
        await with_openai(running, use)
    assert len(running.callee.asked) == 3


async def test_callee_that_says_nothing_is_an_error(tmp_path):
    async with chat(tmp_path) as running:
        running.callee.script["hi"] = ([], [])
        assert refusal(await post(running.http, "hi")) == (502, "no_answer")


async def test_chat_without_a_call_edge_says_so(tmp_path):
    async with chat(tmp_path, call=False) as running:
        for headers in ({}, KEY, KEY):
            assert refusal(await post(running.http, "hi", headers=headers)) == (503, "no_agent")


async def test_request_that_times_out_leaves_its_turn_running(tmp_path):
    async with chat(tmp_path, timeout_ms=300) as running:
        gate = running.callee.hold("hi")
        assert refusal(await post(running.http, "hi", "c", KEY)) == (504, "timeout")
        await running.callee.started["hi"].wait()
        gate.set()
        assert (
            contents(await running.http.get("/chat/conversations/c?wait=60"))[1] == "You said: hi"
        )


async def test_stream_that_has_begun_ends_with_the_error(tmp_path):
    async with chat(tmp_path) as running:
        running.callee.script["hi"] = (["So"], [error("network", "It broke.")])
        gate = running.callee.hold("hi")
        request = {"messages": user("hi"), "stream": True}
        async with running.http.stream("POST", COMPLETIONS, json=request) as response:
            gate.set()
            await response.aread()
        assert events(response)[-1]["error"]["code"] == "network"


async def test_retune_keeps_the_mount_and_the_open_turn(tmp_path):
    async def interrupted():
        reply = await post(running.http, "hi", "c", KEY)
        assert refusal(reply) == (503, "restarting") and reply.headers["x-should-retry"] == "true"

    async with chat(tmp_path) as running:
        gate = running.callee.hold("hi")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(interrupted)
            await running.callee.started["hi"].wait()
            change = {
                "replace_nodes": [{"match": {"name": "chat"}, "with": {"params": {"title": "New"}}}]
            }
            verdict = await running.colony.mutate(change)
            assert verdict["mutation"]["outcome"] == "committed", verdict
        assert "<h1>New</h1>" in (await running.http.get("/chat/")).text
        gate.set()
        assert said(await post(running.http, "hi", "c", KEY)) == "You said: hi"
        assert len(running.callee.asked) == 1


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_mcp_client_asks_and_goes_on(tmp_path, mode):
    async with (
        chat(tmp_path, keys={"ide": "s3cret"}) as running,
        httpx2.AsyncClient(headers=bearer("s3cret"), trust_env=False, timeout=60) as http,
        Client(streamable_http_client(f"{running.url}/mcp", http_client=http), mode=mode) as client,
    ):
        assert [tool.name for tool in (await client.list_tools()).tools] == ["ask"]
        first = await client.call_tool("ask", {"message": "a"})
        name = first.structured_content["conversation_id"]
        second = await client.call_tool("ask", {"message": "b", "conversation_id": name})
        assert [first.content[0].text, second.content[0].text] == ["You said: a", "You said: b"]
        assert len(contents(await http.get(f"{running.url}/conversations/{name}"))) == 4
        running.callee.script["c"] = ([], [error("network", "It broke.")])
        for tool, arguments in [("ask", {"message": "c"}), ("ask", {}), ("tell", {"message": "d"})]:
            assert (await client.call_tool(tool, arguments)).is_error
        assert refusal(await running.http.post("/chat/mcp", json={}))[0] == 401
