"""Messages that wait on disk: for a retry, for `delay_ms`, or for a person."""

import pytest

from colony.cell import Emission, Replay, pending
from colony.runtime.core.faults import Conflict
from tests.runtime.calling import (
    Clock,
    answer,
    call,
    crashing,
    echo,
    kind,
    node,
    start,
    text_of,
    until,
)
from tests.runtime.test_calls import front
from tests.support.colony import boot
from tests.support.trees import cell, edge, hive, says, tool_call


def tree(config, **edge_keys):
    edges = hive({"from": "./cell", "to": "./sink", **edge_keys})
    return {"/": edges, "/cell": config, "/sink": cell("sink")}


def flaky(tries, failures, replay=Replay.REPEAT, **error):
    async def handle(cell, delivery):
        tries.append((text_of(delivery), delivery.idempotency_key))
        if text_of(delivery) == "flaky" and delivery.attempt < failures:
            return [Emission({"error_code": "busy", **error}, says("failed"))]
        return [answer(text_of(delivery))]

    return {"flaky": kind(handle, replay=replay)}


async def waiting(colony):
    await until(lambda: colony.runtime.quiet)
    return await colony.rows("SELECT kind, due FROM deferred")


async def test_a_retry_outlasts_a_crash_and_holds_its_key_but_no_worker(tmp_path):
    tries, clock = [], Clock()
    config = node("flaky", order_by="context.k", retry={"attempts": 3, "backoff_ms": 1000})
    made = flaky(tries, 2)
    async with crashing(start(tmp_path, tree(config), made, clock=clock)) as colony:
        first = await colony.post(says("flaky"), context={"k": 1})
        await colony.post(says("behind"), context={"k": 1})
        assert (await colony.call(says("other"), context={"k": 2})).text == "other"
        [row] = await waiting(colony)
        assert 1 <= row["due"] - clock.time <= 1.5
    async with boot(tmp_path, made, clock=clock) as colony:
        await waiting(colony)
        clock.advance(colony, 1.5)
        [row] = await waiting(colony)
        assert 2 <= row["due"] - clock.time <= 3
        assert colony.heard == []
        clock.advance(colony, 3)
        assert [(await colony.next()).text for _ in "ab"] == ["flaky", "behind"]
    assert [key for text, key in tries if text == "flaky"] == [first] * 3


async def test_a_trace_settles_only_after_its_retries_and_the_last_error_goes_out(tmp_path):
    tries, config = [], node("flaky", retry={"attempts": 2, "backoff_ms": 0})
    async with start(tmp_path, tree(config), flaky(tries, 9)) as colony:
        assert (await colony.call(says("flaky"))).hop["error_code"] == "busy"
        assert len(tries) == 2


async def test_a_retry_waits_as_long_as_the_error_asks(tmp_path):
    clock, made = Clock(), flaky([], 1, retry_after_ms=30_000)
    async with start(tmp_path, tree(node("flaky", retry={})), made, clock=clock) as colony:
        await colony.post(says("flaky"))
        [row] = await waiting(colony)
        assert 30 <= row["due"] - clock.time <= 33


@pytest.mark.parametrize(
    ("replay", "policy", "error", "runs"),
    [
        (Replay.ASK, {"on": ["busy"]}, {}, 1),
        (Replay.ASK, {}, {"retryable": True}, 2),
        (Replay.ASK, {"idempotent": True}, {}, 2),
        (Replay.REPEAT, {"on": ["other"]}, {}, 1),
        (Replay.REPEAT, {}, {"retryable": False}, 1),
    ],
)
async def test_what_may_have_had_an_effect_is_retried_only_if_its_cell_says_so(
    tmp_path, replay, policy, error, runs
):
    tries, config = [], node("flaky", retry={"backoff_ms": 0, **policy})
    async with start(tmp_path, tree(config), flaky(tries, 1, replay, **error)) as colony:
        await colony.call(says("flaky"))
        assert len(tries) == runs


async def test_a_delay_outlasts_a_crash_and_follows_a_cell_that_moves(tmp_path):
    clock, made = Clock(), {"echo": kind(echo)}
    nodes = tree(node("echo"), delay_ms=60_000)
    async with crashing(start(tmp_path, nodes, made, clock=clock)) as colony:
        for text in "ab":
            await colony.post(says(text))
        assert await waiting(colony) == [{"kind": "delay", "due": clock.time + 60}] * 2
        assert colony.runtime.traces.all_open() == []
        await colony.mutate({"move_nodes": [{"match": {"name": "sink"}, "to": "moved"}]})
    async with boot(tmp_path, made, clock=clock) as colony:
        clock.advance(colony, 59)
        assert len(await waiting(colony)) == 2
        clock.advance(colony, 1)
        assert await waiting(colony) == []
        assert [(h.message.target, h.text[-1]) for h in colony.heard] == [
            ("/moved", "a"),
            ("/moved", "b"),
        ]


def called(config):
    edges = hive(call("./front", "./cell"), edge("./front", "./sink", "has(hop.shown)"))
    return {"/": edges, "/front": node("front"), "/cell": config, "/sink": cell("sink")}


async def test_a_deferred_call_stays_open_and_is_answered_late_if_the_colony_was_down(tmp_path):
    async def remind(cell, delivery):
        if delivery.deferred:
            return [answer("now")]
        cell.context.defer(delivery, cell.context.now() + 3600)
        return [pending("reminder", "set")]

    clock, made = Clock(), {"front": kind(front), "remind": kind(remind)}
    async with start(tmp_path, called(node("remind")), made, clock=clock) as colony:
        assert (await colony.call(says("hi"), "/front")).text == "set"
    clock.time += 7200
    async with boot(tmp_path, made, clock=clock) as colony:
        assert (await colony.next()).text == "now"


def paying(ran):
    async def handle(cell, delivery):
        ran.append(text_of(delivery))
        return [answer("paid")]

    return {"front": kind(front), "pay": kind(handle, replay=Replay.ASK)}


async def test_a_held_message_waits_across_a_crash_holds_no_key_and_starts_once(tmp_path):
    ran, config = [], node("pay", approve="context.large", order_by="'one'")
    async with crashing(start(tmp_path, tree(config), paying(ran))) as colony:
        await colony.send(tool_call({"amount": 900}), context={"large": True, "channel": "c"})
        await colony.call(says("small"), context={"large": False})
    async with boot(tmp_path, paying(ran)) as colony:
        held_calls = colony.runtime.held_calls
        [held] = await held_calls.listed()
        assert (held["kind"], held["arguments"], held["channel"]) == ("call", {"amount": 900}, "c")
        assert ran == ["small"]
        for _ in range(2):
            assert (await held_calls.decide(held["id"], "approve", "ops"))["outcome"] == "approved"
        with pytest.raises(Conflict):
            await held_calls.decide(held["id"], "reject", "ops")
        assert await waiting(colony) == []
        assert len(ran) == 2


async def test_a_condition_that_cannot_be_evaluated_holds(tmp_path):
    ran = []
    async with start(tmp_path, tree(node("pay", approve="context.large")), paying(ran)) as colony:
        await colony.send(says("unknown"))
        assert (ran, len(await colony.runtime.held_calls.listed())) == ([], 1)


async def test_a_rejection_tells_the_caller_why(tmp_path):
    ran = []
    async with start(tmp_path, called(node("pay", approve=True)), paying(ran)) as colony:
        assert (await colony.call(says("hi"), "/front")).hop["shown"]["reason"] == "approval"
        [held] = await colony.runtime.held_calls.listed()
        await colony.runtime.held_calls.decide(held["id"], "reject", "ops", "too much")
        heard = await colony.next(lambda heard: "error_code" in heard.hop["shown"])
        assert (heard.hop["shown"]["error_code"], ran) == ("approval_rejected", [])
        assert "too much" in heard.text


async def test_an_approval_does_not_cover_a_cell_that_has_changed_since(tmp_path):
    ran = []
    async with start(tmp_path, tree(node("pay", {"to": "a"}, approve=True)), paying(ran)) as colony:
        await colony.send(says("hi"))
        [held] = await colony.runtime.held_calls.listed()
        retune = {"match": {"name": "cell"}, "with": {"params": {"to": "b"}}}
        await colony.mutate({"replace_nodes": [retune]})
        await colony.runtime.held_calls.decide(held["id"], "approve", "ops")
        await waiting(colony)
        [again] = await colony.runtime.held_calls.listed()
        assert (ran, again["id"] != held["id"]) == ([], True)
