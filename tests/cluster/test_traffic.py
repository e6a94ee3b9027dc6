import shutil
from collections import Counter

import pytest
import trio

from cells.subcolony import SubcolonyCell
from cells.subcolony.remote import partition
from colony.cell import Invalid
from tests.cluster.colonies import (
    REPLIES,
    REQUESTS,
    Work,
    code,
    each_answered_once,
    emptied,
    needs_server,
    post_numbers,
    sender,
    worker,
)
from tests.support.bridges import eventually, recovered, troubled
from tests.support.nats_server import NatsServer
from tests.support.trees import says

pytestmark = needs_server


@pytest.fixture
def server(tmp_path):
    with NatsServer(tmp_path / "nats", "max_payload: 4096") as server:
        yield server


async def test_trace_ttl_and_named_context_cross_in_order(tmp_path, server):
    async with (
        worker(tmp_path / "w", server.url) as work,
        sender(tmp_path / "s", server.url, context_in={"user": "who"}) as colony,
    ):
        await each_answered_once(colony, await post_numbers(colony, range(40)))
        assert work.texts == [str(n) for n in range(40)]
        reply = await colony.call(says("hi"), context={"user": "u", "mine": 1}, ttl=9)
        assert (reply.hop, reply.context) == (
            {"subcolony_event": "reply"},
            {"user": "u", "mine": 1},
        )
        arrived = work.messages[-1]
        assert (arrived.trace_id, arrived.ttl) == (reply.message.trace_id, 5)
        assert arrived.context["who"] == "u" and "mine" not in arrived.context
        await emptied(server)


async def test_a_shared_name_shares_the_work_and_a_full_worker_gets_no_more(tmp_path, server):
    first, second = Work(held=True), Work(held=True)
    async with (
        worker(tmp_path / "a", server.url, work=first, concurrency=3),
        worker(tmp_path / "b", server.url, work=second, concurrency=3),
        sender(tmp_path / "s", server.url) as colony,
    ):
        traces = await post_numbers(colony, range(20))
        await eventually(lambda: server.consumer(REQUESTS, "pool")["num_ack_pending"] == 6)
        second.open.set()
        await eventually(lambda: len(colony.heard) == 17)
        first.open.set()
        await each_answered_once(colony, traces)
    assert (len(first.texts), len(second.texts)) == (3, 17)


async def test_a_conversation_stays_with_its_partition(tmp_path, server):
    async with (
        worker(tmp_path / "a", server.url, "a") as a,
        worker(tmp_path / "b", server.url, "b") as b,
        sender(tmp_path / "s", server.url, ["a", "b"], partition_by="chat") as colony,
    ):
        await each_answered_once(colony, await post_numbers(colony, range(30)))
        keyless = await colony.call(says("hi"))
        assert code(keyless) == "invalid_input" and "'chat'" in keyless.text
    for name, work in {"a": a, "b": b}.items():
        chats = {message.context["chat"] for message in work.messages}
        assert chats == {chat for chat in range(10) if partition("ab", chat) == name} != set()


def test_the_partition_hash_is_even_stable_and_moves_only_what_a_new_name_takes():
    before = [partition("abcd", f"chat-{n}") for n in range(4000)]
    assert all(900 < share < 1100 for share in Counter(before).values())
    assert "".join(before[:12]) == "bbdddbdbddca"
    after = [partition("edcba", f"chat-{n}") for n in range(4000)]
    assert {new for old, new in zip(before, after, strict=True) if new != old} == {"e"}
    assert all(partition("abcd", n) == partition("abcd", str(n)) for n in range(20))


async def test_what_is_not_a_plain_answer_gets_its_own_event(tmp_path, server):
    async with (
        worker(tmp_path / "w", server.url) as work,
        sender(tmp_path / "s", server.url, context_in={"lost": "lost"}, emit_to="..") as colony,
    ):
        dead = await colony.call(says("hi"), context={"lost": True})
        assert (code(dead), dead.hop["child_error_code"]) == ("child_error", "hive_no_route")
        assert (await colony.call(says("twice"))).text == "one"
        more = await colony.next(lambda heard: heard.hop["subcolony_event"] == "unsolicited")
        assert more.text == "two"
        await work.colony.send(says("from nobody"), "/")
        assert "answers no request" in (await work.colony.dead_letters())[-1]["detail"]
        await colony.send({"params": {"request_timeout_ms": 100}})
        assert code(await colony.call(says("silent"))) == "request_timeout"
        await emptied(server)


async def test_past_the_size_limit_either_way_is_an_error_and_the_link_holds(tmp_path, server):
    async with worker(tmp_path / "w", server.url), sender(tmp_path / "s", server.url) as colony:
        answer = await colony.call(says("large"))
        assert code(answer) == "message_too_large" and "the answer is too large" in answer.text
        huge = await colony.call(says("x" * 5000))
        assert code(huge) == "message_too_large" and "max_payload is 4096" in huge.text
        # One byte over, and only because of its headers.
        excess = int(huge.text.split("it has ")[1].split()[0]) - 4096
        assert "it has 4097 bytes" in (await colony.call(says("x" * (5001 - excess)))).text
        assert (await colony.call(says("hi"))).text == "hi"
        await emptied(server)


async def test_a_request_waits_for_its_first_worker_but_not_past_its_time(tmp_path, server):
    async with sender(tmp_path / "s", server.url, request_timeout_ms=50, emit_to="..") as colony:
        late = await colony.call(says("late"))
        assert code(late) == "request_timeout" and "Is a colony serving" in late.text
        await colony.send({"params": {"request_timeout_ms": 60_000}})
        waiting = await colony.post(says("waiting"))
        await eventually(lambda: server.stored(REQUESTS) == 2)
        async with worker(tmp_path / "w", server.url) as work:
            await colony.settle(waiting)
            await emptied(server)
    assert work.texts == ["waiting"] == [heard.text for heard in colony.heard[1:]]


async def test_a_slow_request_stays_with_its_worker_past_the_ack_wait(tmp_path, server):
    server.provide(REQUESTS, "colony.request", "pool", ack_wait=4 * 10**9)
    server.provide(REQUESTS, "colony.request", "control", ack_wait=5 * 10**9)
    slow, pull = Work(held=True), f"$JS.API.CONSUMER.MSG.NEXT.{REQUESTS}.control"
    async with (
        worker(tmp_path / "w", server.url, work=slow),
        sender(tmp_path / "s", server.url) as colony,
    ):
        traces = await post_numbers(colony, [0])
        await eventually(lambda: slow.messages)
        # The second pull returns when the server has given up on a younger, neglected request.
        server.request("colony.request.control", {})
        for _ in range(2):
            await trio.to_thread.run_sync(server.request, pull)
        held = server.consumer(REQUESTS, "pool")
        slow.open.set()
        await each_answered_once(colony, traces)
    assert (held["num_ack_pending"], held["delivered"]["consumer_seq"]) == (1, 1)


async def test_a_worker_that_is_stopped_finishes_what_it_has_and_takes_no_more(tmp_path, server):
    leaving = Work(held=True)
    async with sender(tmp_path / "s", server.url) as colony:
        async with worker(tmp_path / "a", server.url, work=leaving), trio.open_nursery() as nursery:
            traces = await post_numbers(colony, [0])
            await eventually(lambda: leaving.messages)
            nursery.start_soon(leaving.colony.runtime.drain)
            await eventually(lambda: leaving.colony.runtime.services.tasks.draining)
            traces += await post_numbers(colony, [1, 2])
            await eventually(lambda: server.stored(REQUESTS) == 3)
            leaving.open.set()
        async with worker(tmp_path / "b", server.url) as heir:
            await each_answered_once(colony, traces)
    assert (leaving.texts, sorted(heir.texts)) == (["0"], ["1", "2"])


async def test_a_full_stream_refuses_new_requests_and_keeps_the_old(tmp_path, server):
    limits = {"retention": "workqueue", "max_msgs": 1, "discard": "new"}
    stream = {"name": REQUESTS, "subjects": ["colony.request.*"], **limits}
    server.request(f"$JS.API.STREAM.CREATE.{REQUESTS}", stream)
    async with sender(tmp_path / "s", server.url) as colony:
        first = await colony.post(says("first"))
        refusal = await colony.call(says("second"))
        assert code(refusal) == "subcolony_unavailable" and "maximum messages" in refusal.text
        async with worker(tmp_path / "w", server.url):
            await colony.settle(first)
    assert [heard.text for heard in colony.heard[1:]] == ["first"]


async def test_an_answer_waits_for_room_in_its_stream(tmp_path, server):
    limits = {"retention": "workqueue", "max_msgs": 1, "discard": "new"}
    stream = {"name": REPLIES, "subjects": ["colony.reply.*"], **limits}
    server.request(f"$JS.API.STREAM.CREATE.{REPLIES}", stream)
    server.request("colony.reply.nobody", {})
    async with (
        worker(tmp_path / "w", server.url) as work,
        sender(tmp_path / "s", server.url) as colony,
    ):
        traces = await post_numbers(colony, [0])
        (trouble,) = await eventually(lambda: work.colony.runtime.status.health()["trouble"])
        assert "maximum messages" in trouble["cause"]
        server.request(f"$JS.API.STREAM.PURGE.{REPLIES}")
        await each_answered_once(colony, traces)
        assert work.colony.runtime.status.health()["healthy"]


async def test_any_client_can_ask_and_garbage_stops_neither_end(tmp_path, server):
    server.provide(REPLIES, "colony.reply", "me", ack_wait=10**12)
    back, frame = {"Colony-Reply-To": "me"}, {"v": 1, "type": "message", "body": says("hi")}

    async def ask(payload):
        server.request("colony.request.pool", payload, back)
        pull = f"$JS.API.CONSUMER.MSG.NEXT.{REPLIES}.me"
        return await trio.to_thread.run_sync(server.request, pull)

    async with worker(tmp_path / "w", server.url), sender(tmp_path / "s", server.url) as colony:
        assert (await ask(b"\xff{"))["error_code"] == "invalid_frame"
        server.request("colony.request.pool", frame, {"Colony-Reply-To": "a b.>"})
        answer = await ask(frame)
        assert answer["body"] == says("hi", "assistant") and "nats" not in answer["context"]
        await colony.call(says("connected"))
        names = server.request(f"$JS.API.CONSUMER.NAMES.{REPLIES}")["consumers"]
        (name,) = set(names) - {"me"}
        for junk in (b"", b"[", b"[]", b'{"context": {"turn_id": "x"}}'):
            server.request(f"colony.reply.{name}", junk)
        assert (await colony.call(says("hi"))).text == "hi"
        assert len(colony.heard) == 2


async def test_an_absent_server_is_an_error_and_both_ends_return_to_an_empty_one(tmp_path, server):
    async with (
        worker(tmp_path / "w", server.url) as work,
        sender(tmp_path / "s", server.url, external_timeout_ms=100) as colony,
    ):
        server.kill()
        await troubled(colony, "Connection refused")
        refusal = await colony.call(says("hi"))
        assert code(refusal) == "subcolony_unavailable"
        assert (
            refusal.text == f"the NATS server at {server.url} cannot be reached: Connection refused"
        )
        (trouble,) = await eventually(lambda: work.colony.runtime.status.health()["trouble"])
        assert server.url in trouble["cause"]
        shutil.rmtree(server.folder)
        server.start()
        await recovered(colony)
        await colony.send({"params": {"external_timeout_ms": 60_000}})
        assert (await colony.call(says("back"))).text == "back"
        assert work.colony.runtime.status.health()["healthy"] and work.texts == ["back"]


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"url": "http://x"}, "url: expected nats://"),
        ({"url": "nats://x:port"}, "url: expected nats://"),
        ({"url": "nats://me:pw@x"}, "url: must not hold credentials"),
        ({"name": "a.b"}, "name: must be 1 to 64"),
        ({"name": []}, "name: must not be empty"),
        ({"name": ["a", "b"]}, "partition_by: is required"),
        ({"name": ["a", "a"], "partition_by": "k"}, "name: holds a name twice"),
        ({"user": "me"}, "password: is missing"),
        ({"transport": "pigeon"}, "transport: expected one of"),
    ],
)
def test_bad_params_are_named(params, words):
    with pytest.raises(Invalid, match=words):
        SubcolonyCell.parse({"transport": "nats", "url": "nats://x", "name": "a"} | params)
