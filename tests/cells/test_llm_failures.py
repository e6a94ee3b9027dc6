"""Each way to get no answer costs one message, names its cause, and gives no key away."""

import gzip
import json
import tracemalloc

import pytest
from structlog.testing import capture_logs

from colony.cell import text_turn
from colony.toolkit.http import MAX_REPLY_BYTES
from tests.cells.llm_support import KEY, called, failure, llm
from tests.support import loopback
from tests.support.bridges import leaks
from tests.support.loopback import closed_port, head, response
from tests.support.openai_server import (
    MODEL,
    Reply,
    calls,
    chunk,
    completion,
    error,
    events,
    streamed,
)
from tests.support.trees import says


async def fails(colony, model, answer):
    """The code and `meta.error` that this answer leads to, after one call."""
    model.script.append(answer)
    before = len(model.requests)
    reply = await colony.call(says("hi"))
    assert len(model.requests) == before + 1
    assert reply.body["messages"] == says("hi")["messages"]
    return failure(reply)


@pytest.mark.parametrize("dialect", ["chat_completions", "responses"])
async def test_each_status_has_its_code_and_the_providers_words(tmp_path, dialect):
    forbidden = "auth" if dialect == "responses" else "provider_error"
    codes = {401: "auth", 403: forbidden, 404: "model_not_found", 429: "rate_limit"}
    codes |= dict.fromkeys((400, 402, 408, 502), "provider_error")
    async with llm(tmp_path, wire_dialect=dialect) as (colony, model):
        for status, expected in codes.items():
            code, found = await fails(colony, model, error(status, "Use max_completion_tokens."))
            assert (code, found["source"], found["upstream_status"]) == (expected, "wire", status)
            assert found["detail"] == f"the provider answered {status}: Use max_completion_tokens."
            assert (found["kind"] == "transient") == (status == 502)
        reply = await colony.call(says("hi"))
    assert reply.text == "ok"


async def test_the_words_are_found_in_any_shape_of_error(tmp_path):
    async with llm(tmp_path) as (colony, model):
        for body in (
            "<h1>too long</h1>",
            {"error": "too long"},
            {"detail": "too long"},
            {"object": "error", "message": "too long"},
            {"object": "error", "message": {"detail": [{"msg": "too long"}]}},
            [{"error": {"code": 400, "message": "too long"}}],
            {"error": {"message": "Provider returned error", "metadata": {"raw": "too long"}}},
        ):
            _, found = await fails(colony, model, response(body, 400))
            assert "too long" in found["upstream_message"]


async def test_a_wait_is_passed_on_and_not_slept(tmp_path):
    days = {"retry-after-ms": 3 * 86_400_000}
    quota = {"type": "usage_limit_reached", "resets_at": 1800000000, "plan_type": "plus"}
    async with llm(tmp_path, error(429, headers=days, **quota)) as (colony, _):
        reply = await colony.call(says("hi"))
    _, found = failure(reply)
    keys = {"finish_reason", "error_code", "latency_ms", "retry_after_ms", "retryable"}
    assert reply.hop.keys() == keys
    assert reply.hop["retryable"] is False
    assert reply.hop["retry_after_ms"] == 3 * 86_400_000
    assert (found["kind"], found["resets_at"]) == ("quota_exhausted", 1800000000)
    assert found["plan_type"] == "plus"


async def test_an_error_inside_a_200_counts_as_its_status(tmp_path):
    cases = [
        ({"code": 429}, "rate_limit", "rate_limited"),
        ({"code": "bad", "status": "401"}, "auth", "unauthorized"),
        ({"http_status": 403}, "auth", "unauthorized"),
        ({"code": 404, "message": "rate limit"}, "model_not_found", "model_not_found"),
        ({"code": 503}, "provider_error", "transient"),
        ({"code": "insufficient_quota"}, "rate_limit", "quota_exhausted"),
        ({"type": "rate_limit_error"}, "rate_limit", "rate_limited"),
        ({"message": "Too Many Requests"}, "rate_limit", "rate_limited"),
        ({"code": 429, "type": "usage_not_included"}, "rate_limit", "plan_not_included"),
        ({"code": [], "type": {}, "message": 1}, "provider_error", "provider_error"),
        ("upstream is rate-limited", "rate_limit", "rate_limited"),
    ]
    async with llm(tmp_path) as (colony, model):
        for fault, code, kind in cases:
            for answer in (
                response({"error": fault}),
                response({"choices": [{"message": {}, "finish_reason": "error", "error": fault}]}),
                streamed(chunk({"content": "so far"}), {"error": fault}),
            ):
                found_code, found = await fails(colony, model, answer)
                assert (found_code, found["kind"], found["in_body"]) == (code, kind, True)
        _, found = await fails(colony, model, response({"error": {"message": "€" * 400}}))
    assert found["upstream_message"] == "€" * 166
    assert "upstream_status" not in found


async def test_a_malformed_or_cut_off_reply_names_its_fault(tmp_path):
    good = completion({"content": "x"})
    deep = {"name": "f", "arguments": json.loads("[" * 300 + "]" * 300)}
    cases = [
        (response(b""), "the reply is empty"),
        (response("<html>Log in to the wifi</html>"), "Log in to the wifi"),
        (response('{"id": "a", "choi'), "cut off or not JSON"),
        (response([1]), "not a JSON object"),
        *((response(good | {"choices": c}), "no choices[0].message") for c in (None, [], [{}], 1)),
        (response(good | {"model": None}), "names no model"),
        (response(completion({}, None)), "unknown finish_reason None"),
        (response(completion({}, "bored")), "unknown finish_reason 'bored'"),
        (response(completion({"tool_calls": "f"})), "tool_calls is not an array"),
        (response(completion({"tool_calls": [{"id": "a"}]})), "tool call without a name"),
        (response(completion({"tool_calls": [{"function": deep}]})), "nested too deeply"),
        (streamed(chunk({"content": "half"})), "the stream is cut off"),
        (streamed(chunk({"content": "half"}), '{"id": "'), "an event of the stream is cut off"),
        (response(b"x", headers={"content-encoding": "gzip"}), "gzip"),
        (response(b"", 307, {"location": "/elsewhere"}), "a redirect"),
        (loopback.cut_off, "cut off"),
        (loopback.garbage, "malformed"),
        (loopback.hang_up, "disconnected"),
    ]
    async with llm(tmp_path) as (colony, model):
        for answer, cause in cases:
            code, found = await fails(colony, model, answer)
            assert code == "provider_error"
            assert cause in found["detail"]
        assert (await colony.call(says("hi"))).text == "ok"
        assert await colony.dead_letters() == []


async def test_a_server_that_is_not_there_is_named_so(tmp_path):
    async with llm(tmp_path, base_url=f"http://127.0.0.1:{closed_port()}") as (colony, _):
        code, found = failure(await colony.call(says("hi")))
    assert (code, found["source"]) == ("provider_error", "wire")
    assert found["detail"].startswith("cannot connect")


@pytest.mark.parametrize("slow", [loopback.hang, loopback.trickle])
async def test_a_slow_reply_is_a_timeout(tmp_path, slow):
    async with llm(tmp_path, external_timeout_ms=50) as (colony, model):
        model.default = slow
        code, found = failure(await colony.call(says("hi")))
        assert (code, found["source"]) == ("timeout", "wire")
        assert "50 ms (external_timeout_ms)" in found["detail"]
        model.default = "ok"
        reply = await colony.call(says("hi") | {"params": {"external_timeout_ms": 60_000}})
    assert reply.text == "ok"


def endless(opening, piece, status=200):
    async def answer(request, stream):
        await stream.send_all(head(status) + opening)
        while True:
            await stream.send_all(piece)

    return answer


async def test_a_huge_reply_takes_bounded_memory(tmp_path):
    filler = b"x" * 262_144
    bomb = response(gzip.compress(b"{" * 2**20) * 500, headers={"content-encoding": "gzip"})
    cases = [
        (endless(b'{"id": "', filler), "larger than"),
        (endless(b"data: ", filler), "larger than"),
        (endless(b"", b"data: " + filler + b"\n"), "larger than"),
        (endless(b"", events(chunk({"content": filler.decode()}))), "larger than"),
        (endless(b"", filler, 500), "answered 500"),
        (bomb, "larger than"),
    ]
    async with llm(tmp_path) as (colony, model):
        for answer, cause in cases:
            tracemalloc.start()
            try:
                code, found = await fails(colony, model, answer)
                peak = tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()
            assert code == "provider_error"
            assert cause in found["detail"]
            assert len(found["detail"]) <= 1000
            assert peak < 5 * MAX_REPLY_BYTES


async def test_input_that_no_model_takes_is_refused_without_a_call(tmp_path):
    def thread(turn):
        return {"messages": [text_turn("user", "hi"), turn]}

    async with llm(tmp_path) as (colony, model):
        for body in ({"attachments": []}, {"messages": "hi"}):
            reply = await colony.call(body)
            code, found = failure(reply)
            assert (code, found["source"], reply.body["messages"]) == (
                "provider_error",
                "parse",
                [],
            )
        for body in map(
            thread,
            [
                {"origin": "user", "type": "image"},
                text_turn("tool", "x"),
                called("c") | {"origin": "user"},
                called("c") | {"text": "{"},
                text_turn("user", 5),
                "hi",
            ],
        ):
            reply = await colony.call(body)
            code, found = failure(reply)
            assert (code, found["source"]) == ("provider_error", "translate")
            assert found["detail"].startswith("messages[1]")
            assert reply.body["messages"] == body["messages"]
    assert model.requests == []


@pytest.mark.parametrize("stream", [False, True])
async def test_a_key_that_the_provider_echoes_goes_nowhere(tmp_path, stream):
    def echo(text):
        return response(completion({"content": text}, id=text, model=text))

    script = [
        error(401, f"Incorrect API key: {KEY}", code=KEY),
        error(400, "x" * 495 + KEY),
        response({"error": {"message": KEY, "type": "usage_limit_reached", "plan_type": KEY}}),
        response(f"<p>Bearer {KEY}</p>"),
        response(completion({}, KEY)),
        f"HTTP/1.1 {KEY}\r\n\r\n".encode(),
        echo(KEY),
        echo(KEY[:5] + "\ue203" + KEY[5:]),
        calls((KEY, {"key": KEY}), reasoning=KEY),
        streamed(*(chunk({"content": letter}) for letter in f"It is {KEY}."), "[DONE]"),
    ]
    published = []
    with capture_logs() as logs:
        async with llm(tmp_path, *script, stream=stream) as (colony, _):
            with colony.runtime.events.watched(published.append):
                replies = [await colony.call(says("hi")) for _ in script]
    tokens = "".join(event.data["text"] for event in published if event.kind == "token")
    assert tokens == ("It is [redacted]." if stream else "")
    assert failure(replies[0])[1]["upstream_message"] == "Incorrect API key: [redacted]"
    assert KEY[:5] not in repr((failure(replies[1]), logs))
    assert leaks(tmp_path, [KEY], replies, published) == []


async def test_a_word_that_stands_in_for_a_key_may_be_said(tmp_path):
    async with llm(tmp_path, "I run on ollama.", api_key="ollama") as (colony, _):
        assert (await colony.call(says("hi"))).text == "I run on ollama."


async def test_calls_past_the_budget_are_not_made(tmp_path):
    settings = {"budget": {"max_llm_calls": 2, "period_seconds": 10**9}}
    async with llm(tmp_path, "ok", error(500), settings=settings) as (colony, model):
        await colony.send({"system": {"a": {"text": "costs nothing"}}})
        hops = [(await colony.call(says("hi"))).hop for _ in range(3)]
    assert [hop.get("error_code") for hop in hops] == [None, "provider_error", "budget_exceeded"]
    assert len(model.requests) == 2


async def test_an_answer_that_cannot_be_used_is_charged_too(tmp_path):
    settings = {"budget": {"max_cost": 1, "period_seconds": 10**9}}
    script = Reply("ok", usage={"cost": 0.6}), Reply("?", finish_reason="?", usage={"cost": 0.6})
    async with llm(tmp_path, *script, settings=settings) as (colony, model):
        _, unusable, refused = [await colony.call(says("hi")) for _ in range(3)]
    assert (unusable.hop["cost"], unusable.body["meta"]["model"]) == (0.6, MODEL)
    assert (failure(refused)[0], refused.text) == ("budget_exceeded", "hi")
    assert len(model.requests) == 2
