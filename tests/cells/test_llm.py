"""The chat dialect: what goes out, what comes back, and runtime params."""

import base64
import json
import os

import pytest

from cells.llm import LlmCell, notes
from colony.cell import Invalid, result_turn, text_turn
from colony.model.ids import new_id
from tests.cells.llm_support import KEY, called, failure, llm, stored
from tests.support.colony import boot
from tests.support.loopback import response
from tests.support.openai_server import MODEL, Reply, calls, completion, openai_server
from tests.support.trees import says, write_json

TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}
SEES = {"consumes": {"body": {"attachments": {"type": "array", "required": False}}}}


def entry(call_id, arguments="{}", **more):
    return {"id": call_id, "function": {"name": "add", "arguments": arguments}, **more}


async def test_one_call_is_made_and_only_the_new_turn_is_emitted(tmp_path):
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "cost": 1}
    usage["prompt_tokens_details"] = {"cached_tokens": 4}
    async with llm(tmp_path, Reply("Grüß dich", usage=usage)) as (colony, model):
        reply = await colony.call(says("hi") | {"system": {"identity": {"text": "Be brief."}}})
    (request,) = model.requests
    assert request.path == "/v1/chat/completions"
    assert request.headers["authorization"] == f"Bearer {KEY}"
    assert request.json == {
        "model": MODEL,
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}],
        "temperature": 0.7,
        "max_tokens": 4096,
    }
    meta = reply.body["meta"]
    assert reply.body == {"messages": [text_turn("assistant", "Grüß dich")], "meta": meta}
    assert reply.hop == {
        "finish_reason": "stop",
        "model": MODEL,
        "latency_ms": meta["latency_ms"],
        "tokens_prompt": 9,
        "tokens_completion": 2,
        "tokens_cached": 4,
        "cost": 1.0,
    }
    assert isinstance(reply.hop["cost"], float)
    assert meta.keys() == {"provider", "model", "response_id", "latency_ms", "started_at"}
    assert (meta["provider"], meta["response_id"]) == ("openai", "chatcmpl-1")
    assert meta["started_at"] // 1000 - reply.message.created_at in range(-60, 1)
    ((last_input,),) = stored(tmp_path, "SELECT message_json FROM last_input")
    assert json.loads(last_input) == says("hi")["messages"]


async def test_params_shape_the_request(tmp_path):
    params = {"api_key": "", "temperature": None, "max_tokens": None, "reasoning_effort": "low"}
    params |= {"http_referer": "https://example.org", "x_title": "Büro", "unknown": 1}
    params["provider_extra"] = {"max_completion_tokens": 5, "model": "other"}
    async with llm(tmp_path, **params) as (colony, model):
        await colony.call({"messages": []})
        update = {"reasoning": {"max_tokens": 9}, "base_url": f"{model.url}/?api-version=1"}
        update |= {"stream": True, "provider_extra": {"stream_options": None}}
        await colony.call({"messages": [], "params": update})
    first, second = model.requests
    assert first.json == {
        "model": "other",
        "messages": [],
        "reasoning": {"effort": "low"},
        "max_completion_tokens": 5,
    }
    assert "authorization" not in first.headers
    assert first.headers["http-referer"] == "https://example.org"
    assert first.headers["x-title"] == "Büro"
    assert second.json["reasoning"] == {"max_tokens": 9}
    assert second.json.keys() == {"model", "messages", "reasoning", "stream"}
    assert second.target == "/v1/chat/completions?api-version=1"


async def test_an_emitted_reply_with_calls_and_text_can_be_sent_back_as_it_is(tmp_path):
    both = calls(("add", {"a": 1}), ("add", {}), text="Let me see.")
    async with llm(tmp_path, both) as (colony, model):
        system = {"tools": {"add": {"text": json.dumps(TOOL)}}}
        reply = await colony.call(says("hi") | {"system": system})
        assert reply.hop["finish_reason"] == "tool_calls"
        turns = reply.body["messages"]
        assert turns == [
            called("call_1", arguments='{"a": 1}'),
            called("call_2"),
            text_turn("assistant", "Let me see."),
        ]
        results = [result_turn("1", "call_1"), result_turn("0", "call_2")]
        assert (await colony.call({"messages": turns + results})).text == "ok"
    sent = [entry("call_1", '{"a": 1}', type="function"), entry("call_2", type="function")]
    assert model.requests[1].json["tools"] == [TOOL]
    assert model.requests[1].json["messages"] == [
        {"role": "assistant", "content": "Let me see.", "tool_calls": sent},
        {"role": "tool", "tool_call_id": "call_1", "content": "1"},
        {"role": "tool", "tool_call_id": "call_2", "content": "0"},
    ]


async def test_what_providers_really_send_is_understood(tmp_path):
    def said(text):
        return [text_turn("assistant", text)]

    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "a"}]
    marked = "a\ue200cite\ue202x\ue201b\ue203\U000f0001c\ue200never closed"
    cases = [
        ({"tool_calls": [entry("c")]}, "stop", "tool_calls", [called("c")]),
        ({"tool_calls": [entry("c", "")]}, "function_call", "tool_calls", [called("c")]),
        ({"tool_calls": [entry("c", {})]}, "stop", "tool_calls", [called("c")]),
        (
            {"tool_calls": [entry("c", {"a": 1})]},
            "length",
            "length",
            [called("c", "add", '{"a":1}')],
        ),
        ({"content": "", "tool_calls": None}, "content_filter", "content_filter", said("")),
        ({"content": None}, "length", "length", []),
        ({"content": parts}, "eos", "stop", said("a")),
        ({"content": None, "refusal": "No."}, "STOP", "stop", said("No.")),
        ({"content": marked}, "stop", "stop", said("abc")),
    ]
    async with llm(tmp_path) as (colony, model):
        for message, sent, expected, turns in cases:
            padded = "\n  \n" + json.dumps(completion(message, sent, error=None))
            model.script.append(response(padded))
            reply = await colony.call(says("hi"))
            assert (reply.hop["finish_reason"], reply.body["messages"]) == (expected, turns)


async def test_missing_and_repeated_ids_are_minted(tmp_path):
    entries = [entry(""), entry(None), entry("same"), entry("same")]
    legacy = {"function_call": entry("")["function"]}
    script = [completion({"tool_calls": entries}, id=None), completion(legacy, "function_call")]
    async with llm(tmp_path, *map(response, script)) as (colony, _):
        replies = [await colony.call(says("hi")) for _ in script]
    ids = {turn["id"] for reply in replies for turn in reply.body["messages"]}
    assert len(ids - {""}) == 5
    assert "same" in ids
    assert replies[0].body["meta"]["response_id"]


async def test_usage_that_is_not_reported_or_not_usable_is_absent(tmp_path):
    cases = [
        (None, {}),
        ({"prompt_tokens": "9", "completion_tokens": True, "cost": -1}, {}),
        ({"prompt_tokens_details": None, "cache_read_input_tokens": 0}, {"tokens_cached": 0}),
        ({"prompt_cache_hit_tokens": 3, "cost": 0}, {"tokens_cached": 3, "cost": 0.0}),
    ]
    async with llm(tmp_path) as (colony, model):
        for usage, expected in cases:
            model.script.append(Reply("x", usage=usage))
            hop = (await colony.call(says("hi"))).hop
            assert {k: v for k, v in hop.items() if k.startswith(("tokens", "cost"))} == expected


async def test_reasoning_goes_back_with_its_call_after_a_restart(tmp_path):
    def thinking(thought):
        message = {"tool_calls": [entry("call_0", extra_content={"signature": thought})]}
        return response(completion(message | {"reasoning_content": thought}, "tool_calls"))

    def follow_up(reply):
        (turn,) = reply.body["messages"]
        return {"messages": [turn, result_turn("1", turn["id"])]}

    async with openai_server(thinking("Ann's"), thinking("Bob's"), default="ok") as model:
        async with llm(tmp_path, base_url=model.url) as (colony, _):
            replies = [await colony.call(says(name)) for name in ("Ann", "Bob")]
            exported = await colony.call({"transfer": {"operation": "export"}})
            assert exported.json["tables"] == ["system"]
        assert "Ann's" not in json.dumps(replies[0].body)
        async with boot(tmp_path) as colony:
            for reply in replies:
                await colony.call(follow_up(reply))
            await colony.call(follow_up(replies[0]) | {"params": {"model": "another"}})
    ann, bob, foreign = (request.json["messages"][0] for request in model.requests[2:])
    assert (ann["reasoning_content"], bob["reasoning_content"]) == ("Ann's", "Bob's")
    assert ann["tool_calls"][0]["extra_content"] == {"signature": "Ann's"}
    assert "Ann's" not in json.dumps(foreign)


async def test_only_the_newest_reasoning_is_kept(tmp_path):
    many = calls(*[("add", {})] * (notes.CALLS_KEPT + 2), reasoning="hm")
    async with llm(tmp_path, many) as (colony, _):
        await colony.call(says("hi"))
    kept = stored(tmp_path, "SELECT call_id FROM _colony_notes ORDER BY seq")
    assert (len(kept), kept[0]) == (notes.CALLS_KEPT, ("call_3",))


def attach(colony, content=b"\x89PNG", stored_as="image/png", **declared):
    blob_id = new_id()
    colony.runtime.services.blobs.write(blob_id, content, stored_as)
    return {"blob_id": blob_id, "mime_type": "image/png", "size_bytes": len(content)} | declared


async def test_images_join_the_last_user_turn_or_make_one(tmp_path):
    url = "data:image/png;base64," + base64.b64encode(b"\x89PNG").decode()
    image = {"type": "image_url", "image_url": {"url": url}}
    thread = [text_turn("user", "a"), text_turn("user", "b"), text_turn("assistant", "c")]
    async with llm(tmp_path / "chat", contract=SEES) as (colony, model):
        await colony.call({"messages": thread, "attachments": [attach(colony)]})
        await colony.call({"messages": [], "attachments": [attach(colony)]})
    contents = [[m["content"] for m in request.json["messages"]] for request in model.requests]
    assert contents == [["a", [{"type": "text", "text": "b"}, image], "c"], [[image]]]

    async with llm(tmp_path / "new", contract=SEES, wire_dialect="responses") as (colony, model):
        await colony.call(says("a") | {"attachments": [attach(colony)]})
    assert model.requests[0].json["input"][0]["content"] == [
        {"type": "input_text", "text": "a"},
        {"type": "input_image", "image_url": url, "detail": "auto"},
    ]

    async with llm(tmp_path / "blind") as (colony, model):
        await colony.call(says("a") | {"attachments": [attach(colony)]})
    assert model.requests[0].json["messages"][0]["content"] == "a"


async def test_an_attachment_that_is_no_image_is_refused(tmp_path):
    async with llm(tmp_path, contract=SEES) as (colony, model):
        for attachment, cause in [
            (attach(colony, mime_type="text/plain"), "attachments[0] has the type 'text/plain'"),
            (attach(colony, stored_as="application/pdf"), "the blob of attachments[0]"),
            (attach(colony, blob_id=new_id()), "there is no blob"),
            (attach(colony, blob_id="../colony.db"), "there is no blob"),
            ("photo.png", "has no blob_id"),
        ]:
            reply = await colony.call(says("a") | {"attachments": [attachment]})
            code, error = failure(reply)
            assert (code, reply.text) == ("invalid_input", "a")
            assert cause in error["detail"]
    assert model.requests == []


async def test_an_attachment_on_a_stalled_disk_is_a_timeout(tmp_path):
    async with llm(tmp_path, contract=SEES, attachment_timeout_ms=20) as (colony, _):
        attachment = attach(colony)
        (path,) = (p for p in colony.runtime.services.blobs.folder.iterdir() if p.suffix != ".json")
        path.unlink()
        os.mkfifo(path)
        with open(os.open(path, os.O_RDWR), "wb"):
            code, error = failure(await colony.call(says("a") | {"attachments": [attachment]}))
    assert code == "timeout"
    assert "attachment_timeout_ms" in error["detail"]


async def test_an_update_applies_to_its_own_message_and_outlives_a_restart(tmp_path):
    async with openai_server(default="ok") as model:
        async with llm(tmp_path, base_url=model.url) as (colony, _):
            assert await colony.send({"params": {"temperature": 0}}) == []
            await colony.call(says("hi") | {"params": {"model": "big"}})
        async with boot(tmp_path) as colony:
            await colony.call(says("hi"))
    assert [(r.json["model"], r.json["temperature"]) for r in model.requests] == [("big", 0)] * 2


async def test_a_refused_update_drops_the_whole_message(tmp_path):
    fixed = "provider api_key system_max_slots system_max_leaf_bytes system_writable wire_dialect "
    fixed += "auth auth_ref oauth_token_endpoint oauth_client_id oauth_originator "
    fixed += "oauth_client_version credential_grant_id"
    updates = [({key: "hunter2"}, f"params.{key}: cannot be changed") for key in fixed.split()]
    updates += [
        ("hunter2", "expected an object"),
        ({"model": "big", "modle": "hunter2"}, "params.modle: unknown key"),
        ({"model": "big", "temperature": "hunter2"}, "temperature: expected a number"),
        ({"x_title": "hunter2\r\nX-More: 1"}, "x_title: must be one line"),
    ]
    async with llm(tmp_path) as (colony, model):
        for update, cause in updates:
            reply = await colony.call(
                says("hi") | {"params": update, "system": {"a": {"text": ""}}}
            )
            code, error = failure(reply)
            assert (code, reply.body["messages"]) == ("invalid_input", [])
            assert cause in error["detail"]
            assert "hunter2" not in error["detail"]
    assert model.requests == stored(tmp_path, "SELECT * FROM params") == []
    assert stored(tmp_path, "SELECT * FROM system") == []


@pytest.mark.parametrize(
    "keyed",
    [
        {"api_key": KEY},
        {"api_key": "", "credential_grant_id": "g"},
        {"api_key": None, "auth": "oauth_subscription", "auth_ref": "absent.json"},
    ],
)
async def test_a_message_cannot_point_a_key_at_another_server(tmp_path, keyed):
    async with openai_server() as other, llm(tmp_path, **keyed) as (colony, model):
        code, error = failure(await colony.call(says("hi") | {"params": {"base_url": other.url}}))
        assert (code, error["detail"].partition(":")[0]) == ("invalid_input", "base_url")
        assert failure(await colony.call({"params": {"base_url": None}}))[0] == "invalid_input"
        assert await colony.send({"params": {"base_url": model.url + "/"}}) == []
    assert other.requests == []


async def test_a_key_added_later_does_not_follow_an_earlier_update(tmp_path):
    async with openai_server(default="other") as other, openai_server(default="own") as own:
        async with llm(tmp_path, api_key="", base_url=own.url) as (colony, _):
            moved = await colony.call(says("hi") | {"params": {"base_url": other.url}})
        path = tmp_path / "main/cell/config.json"
        write_json(path, json.loads(path.read_text()) | {"params": own.params(api_key=KEY)})
        async with boot(tmp_path) as colony:
            assert (moved.text, (await colony.call(says("hi"))).text) == ("other", "own")


@pytest.mark.parametrize(
    ("params", "key"),
    [
        ({"provider": "gemini", "api_key": ""}, "provider"),
        ({}, "api_key"),
        ({"api_key": "hunter2\n"}, "api_key"),
        ({"api_key": "", "base_url": ""}, "base_url"),
        ({"api_key": "", "base_url": "localhost:11434"}, "base_url"),
        ({"api_key": "", "system_max_slots": 0}, "system_max_slots"),
        ({"auth": "oauth_subscription"}, "auth_ref"),
        ({"auth": "oauth_subscription", "auth_ref": "a", "api_key": "hunter2"}, "api_key"),
        (
            {"auth": "oauth_subscription", "auth_ref": "a", "wire_dialect": "chat_completions"},
            "wire_dialect",
        ),
    ],
)
def test_bad_params_name_the_key_and_not_the_value(params, key):
    with pytest.raises(Invalid) as refusal:
        LlmCell.parse({"provider": "openai", "model": "m"} | params)
    assert refusal.value.key == key
    assert "hunter2" not in str(refusal.value)
