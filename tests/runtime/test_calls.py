"""Call edges: what comes of a message returns to its sender."""

from functools import partial

import pytest
import trio

from colony.cell import Emission, Replay, pending, result_turn, tool_request
from colony.routing.router import MAX_CALL_DEPTH
from colony.storage import usage
from tests.runtime.calling import (
    answer,
    ask,
    call,
    crashing,
    echo,
    kind,
    node,
    start,
    text_of,
    until,
)
from tests.support.colony import boot
from tests.support.trees import cell, edge, hive, says

TO_SINK = edge("./front", "./sink", "has(hop.shown)")


async def front(cell, delivery):
    """Passes a message on as a call, and shows the sink what comes back."""
    if delivery.is_answer:
        return [answer(text_of(delivery), shown=delivery.message.hop)]
    return [Emission(delivery.message.hop, delivery.body)]


def tree(*edges, **nodes):
    placed = {f"/{name.replace('__', '/')}": config for name, config in nodes.items()}
    return {"/": hive(TO_SINK, *edges), "/front": node("front"), "/sink": cell("sink"), **placed}


def types(**more):
    return {"front": kind(front), "echo": kind(echo), **more}


def offering(*names):
    return node("echo", offers={"tools": [{"name": name} for name in names]})


async def test_an_answer_returns_with_the_callers_context_and_a_tap_steals_nothing(tmp_path):
    modifier = {"set_context": {"who": "'callee'"}}
    edges = (call("./front", "./b", modifier=modifier), edge("./b", "./tap"))
    async with start(tmp_path, tree(*edges, b=node("echo"), tap=cell("sink")), types()) as colony:
        heard = await colony.send(says("hi"), "/front", context={"who": "caller"}, ttl=10)
        by_target = {h.message.target: h for h in heard}
        assert by_target["/sink"].text == by_target["/tap"].text == "/b heard hi"
        assert by_target["/sink"].context == {"who": "caller"}
        assert by_target["/sink"].message.ttl == 7
        assert by_target["/tap"].context == {"who": "callee"}
        assert by_target["/tap"].message.calls == ()
        assert await colony.dead_letters() == []


@pytest.mark.parametrize("inner", [call, edge])
async def test_a_called_hive_answers_with_what_reaches_its_path(tmp_path, inner):
    back = [] if inner is call else [edge("./b", ".")]
    nodes = tree(call("./front", "./h"), h=hive(inner(".", "./b"), *back), h__b=node("echo"))
    async with start(tmp_path, nodes, types()) as colony:
        assert (await colony.call(says("hi"), "/front")).text == "/h/b heard hi"
        assert await colony.dead_letters() == []


async def test_a_return_to_a_hive_takes_only_edges_that_leave_it(tmp_path):
    inside = hive(call(".", "./b"), edge(".", "./tap"))
    nodes = tree(edge("./h", "./sink"), h=inside, h__b=node("echo"), h__tap=cell("sink"))
    async with start(tmp_path, nodes, types()) as colony:
        heard = {(h.message.target, h.text) for h in await colony.send(says("hi"), "/h")}
        assert heard == {("/h/tap", "hi"), ("/sink", "hi"), ("/sink", "/h/b heard hi")}


async def test_a_return_to_the_root_is_output_and_no_dead_letter(tmp_path):
    async with start(tmp_path, tree(call(".", "./b"), b=node("echo")), types()) as colony:
        await colony.settle(trace_id := await colony.post(says("hi"), "/"))
        assert [row["to_path"] for row in await colony.trace(trace_id)] == ["/", "/b", "/"]
        assert await colony.dead_letters() == []


async def silent(cell, delivery):
    return []


async def raising(cell, delivery):
    raise ValueError("broken")


async def twice(cell, delivery):
    return [pending("slow", "wait"), answer("first"), answer("second")]


@pytest.mark.parametrize(
    ("callee", "code"),
    [
        (kind(silent), "no_answer"),
        (kind(raising), "cell_crashed"),
        (kind(raising, replay=Replay.ASK), "outcome_unknown"),
    ],
)
async def test_a_call_that_dies_is_answered_with_an_error(tmp_path, callee, code):
    nodes = tree(call("./front", "./b"), b=node("callee"))
    async with start(tmp_path, nodes, types(callee=callee)) as colony:
        assert (await colony.call(says("hi"), "/front")).hop["shown"]["error_code"] == code


async def test_a_call_that_fans_out_in_a_hive_lives_until_its_last_branch_ends(tmp_path):
    gate = trio.Event()

    async def slow(cell, delivery):
        await gate.wait()
        return [answer("slow")]

    inside = hive(edge(".", "./a"), edge(".", "./b"), edge("./b", "."))
    nodes = tree(call("./front", "./h"), h=inside, h__a=node("silent"), h__b=node("slow"))
    made = types(silent=kind(silent), slow=kind(slow))
    async with crashing(start(tmp_path, nodes, made)) as colony:
        ended = []
        with colony.runtime.dispatcher.finished.watched(ended.append):
            await colony.post(says("hi"), "/front")
            await until(lambda: len(ended) == 2)
    assert colony.heard == []
    gate.set()
    async with boot(tmp_path, made) as colony:
        assert (await colony.next()).text == "slow"


async def test_a_call_has_notices_and_one_final_answer(tmp_path):
    nodes = tree(call("./front", "./b"), b=node("twice"))
    async with start(tmp_path, nodes, types(twice=kind(twice))) as colony:
        assert [h.text for h in await colony.send(says("hi"), "/front")] == ["wait", "first"]
        assert [row["error_code"] for row in await colony.dead_letters()] == ["already_answered"]


async def test_calls_nest_to_a_limit_and_the_error_unwinds_them(tmp_path):
    async def relay(cell, delivery):
        hop = delivery.message.hop
        return [Emission(hop, delivery.body)]

    edges = (call("./front", "./a"), call("./a", "./b"), call("./b", "./a"))
    nodes = tree(*edges, a=node("relay"), b=node("relay"))
    async with start(tmp_path, nodes, types(relay=kind(relay))) as colony:
        heard = await colony.call(says("hi"), "/front")
        assert heard.hop["shown"]["error_code"] == "call_too_deep"
        assert str(MAX_CALL_DEPTH) in heard.text


async def test_a_tool_call_takes_only_the_edge_that_offers_it(tmp_path):
    seen = {}

    async def caller(cell, delivery):
        available = await cell.context.available(delivery.message.context)
        seen[text_of(delivery)] = list(available.tools)
        reply = await cell.context.call(delivery, "one", tool_request(text_of(delivery), {}, "c"))
        return [answer(reply.message.hop.get("error_code") or text_of(reply), shown=1)]

    async def guard(cell, delivery):
        return [Emission({}, delivery.body)]

    nodes = tree(
        call("./front", "./a"),
        call("./front", "./h"),
        call("./front", "./guard", condition="context.vip == true"),
        call("./guard", "./c"),
        a=offering("x"),
        h=hive(call(".", "./b"), call(".", "./d")),
        h__b=offering("y"),
        h__d=offering("w"),
        guard=node("guard", offers={"passes": True}),
        c=offering("z"),
    )
    async with start(tmp_path, nodes, types(front=kind(caller), guard=kind(guard))) as colony:
        assert (await colony.call(says("x"), "/front")).text == "/a heard {}"
        assert (await colony.call(says("w"), "/front")).text == "/h/d heard {}"
        assert (await colony.call(says("z"), "/front")).text == "no_route"
        assert seen["z"] == ["x", "y", "w"]
        assert (await colony.call(says("z"), "/front", context={"vip": True})).text == "/c heard {}"
        assert seen["z"] == ["x", "y", "w", "z"]


async def test_a_model_call_through_a_guard_is_in_the_ledger_once(tmp_path):
    used = {"model": "m", "tokens_prompt": 7, "cost": 0.5, "latency_ms": 30}

    async def caller(cell, delivery):
        reply = await cell.context.call(delivery, "one", ask("hi", route="model"))
        return [answer(str(reply.message.hop["cost"]), shown=1)]

    async def guard(cell, delivery):
        return [Emission({}, delivery.body)]

    async def model(cell, delivery):
        return [answer("hello", **used)]

    nodes = tree(
        call("./front", "./guard"),
        call("./guard", "./model"),
        guard=node("guard", offers={"passes": True}),
        model=node("model", offers={"model": True}),
    )
    kinds = types(front=kind(caller), guard=kind(guard), model=kind(model))
    async with start(tmp_path, nodes, kinds) as colony:
        heard = await colony.call(says("hi"), "/front")
        summed = partial(usage.trace_usage, trace_id=heard.message.trace_id)
        total = await colony.runtime.services.journal.write(summed)
    assert heard.text == "0.5"  # The caller still learns what the call cost.
    assert [total[key] for key in ("calls", "tokens_prompt", "cost", "latency_ms")] == [
        1,
        7,
        0.5,
        30,
    ]


MOVE = {"move_nodes": [{"match": {"name": "front"}, "to": "moved"}]}
SWAP = {"swap_nodes": [{"match": {"name": "front"}, "with": {"name": "spare"}}]}
CUT = {"remove_edges": [{"match": {"from": "./front", "to": "./b"}}]}


@pytest.mark.parametrize(("diff", "sender"), [(MOVE, "/moved"), (SWAP, "/spare"), (CUT, "/front")])
async def test_the_way_back_outlasts_a_mutation_and_a_crash(tmp_path, diff, sender):
    edges = (call("./front", "./b"), edge("./keep", "./b"))
    nodes = tree(*edges, b=node("echo"), spare=node("front"), keep=cell("sink"))
    async with crashing(start(tmp_path, nodes, types())) as colony:
        callee = colony.runtime.supervisors.of(colony.runtime.topology.nodes["/b"])
        await colony.runtime.supervisors.set_paused(callee.node, True)
        await colony.post(says("hi"), "/front")
        await until(lambda: callee.mailbox.depth)
        assert (await colony.mutate(diff))["mutation"]["outcome"] == "committed"
    async with boot(tmp_path, types()) as colony:
        await colony.runtime.supervisors.set_paused(colony.runtime.topology.nodes["/b"], False)
        heard = await colony.next()
        assert (heard.message.sender, heard.text) == (sender, "/b heard hi")


async def test_after_a_crash_an_awaited_step_gets_its_first_answer_and_is_not_sent_again(tmp_path):
    ran, gate = [], trio.Event()

    async def caller(cell, delivery):
        replies = [await cell.context.call(delivery, step, ask(step)) for step in ("one", "two")]
        return [answer("+".join(map(text_of, replies)), shown=1)]

    async def callee(cell, delivery):
        ran.append(text_of(delivery))
        if text_of(delivery) == "two":
            await gate.wait()
        return [answer(f"{text_of(delivery)}{len(ran)}")]

    nodes = tree(call("./front", "./b"), b=node("callee"))
    made = types(front=kind(caller), callee=kind(callee))
    async with crashing(start(tmp_path, nodes, made)) as colony:
        trace_id = await colony.post(says("hi"), "/front")
        await until(lambda: ran == ["one", "two"])
    gate.set()
    async with boot(tmp_path, made) as colony:
        assert (await colony.next()).text == "one1+two3"
        assert [row["to_path"] for row in await colony.trace(trace_id)].count("/b") == 2


async def test_a_timeout_cancels_what_has_not_started_and_owns_up_to_the_rest(tmp_path):
    ran, gate = [], trio.Event()

    async def caller(cell, delivery):
        if text_of(delivery) == "second":
            await until(lambda: ran)
        limit = 60_000 if text_of(delivery) == "first" else 1
        with trio.CancelScope() as scopes[text_of(delivery)]:
            reply = await cell.context.call(delivery, "s", ask(text_of(delivery)), timeout_ms=limit)
            return [answer(reply.message.hop["error_code"], shown=1)]
        reply = await cell.context.call(delivery, "s", ask("again"), timeout_ms=1)
        return [answer(reply.message.hop["error_code"], shown=1)]

    async def callee(cell, delivery):
        ran.append(text_of(delivery))
        await gate.wait()
        return [answer("done")]

    scopes, nodes = {}, tree(call("./front", "./b"), b=node("callee"))
    made = types(front=kind(caller, concurrency=2), callee=kind(callee))
    async with start(tmp_path, nodes, made) as colony:
        traces = [await colony.post(says(text), "/front") for text in ("first", "second")]
        assert (await colony.next()).text == "timeout"
        scopes["first"].cancel()
        assert (await colony.next()).text == "outcome_unknown"
        gate.set()
        for trace_id in traces:
            await colony.settle(trace_id)
        assert (ran, len(colony.heard)) == (["first"], 2)
        assert await colony.rows("SELECT * FROM closed_calls") == []


async def test_a_late_answer_goes_back_through_the_same_callers(tmp_path):
    async def middle(cell, delivery):
        if delivery.is_answer:
            return [answer(f"{delivery.step}: {text_of(delivery)}")]
        return [answer(text_of(await cell.context.call(delivery, "pay", ask("pay"))))]

    async def paying(cell, delivery):
        return [Emission({}, {"messages": [result_turn("paid", "c")]})]

    edges = (call("./front", "./middle"), call("./middle", "./b"))
    nodes = tree(*edges, middle=node("middle"), b=node("paying", approve=True))
    made = types(middle=kind(middle), paying=kind(paying, replay=Replay.ASK))
    async with start(tmp_path, nodes, made) as colony:
        first = await colony.call(says("hi"), "/front", context={"channel": "c1"}, ttl=5)
        assert "approval" in first.text
    async with boot(tmp_path, made) as colony:
        [held] = await colony.runtime.held_calls.listed()
        await colony.runtime.held_calls.decide(held["id"], "approve", "an operator")
        late = await colony.next()
        assert (late.text, late.context) == ("pay: paid", {"channel": "c1"})
        assert late.hop["shown"]["late"] is True


async def test_streamed_text_reaches_only_the_caller(tmp_path):
    pieces = {}

    async def caller(cell, delivery):
        mine = pieces.setdefault(text_of(delivery), [])
        await cell.context.call(delivery, "s", ask(text_of(delivery)), on_text=mine.append)
        return []

    async def callee(cell, delivery):
        await until(lambda: len(pieces) == 2)
        cell.context.stream(delivery, text_of(delivery))
        return [answer("")]

    nodes = tree(call("./front", "./h"), h=hive(call(".", "./b")), h__b=node("callee"))
    made = types(front=kind(caller, concurrency=2), callee=kind(callee))
    async with start(tmp_path, nodes, made) as colony:
        for trace_id in [await colony.post(says(text), "/front") for text in "ab"]:
            await colony.settle(trace_id)
        assert pieces == {"a": ["a"], "b": ["b"]}
        assert colony.runtime.dispatcher.calls.listeners == {}


async def test_no_header_fakes_an_answer_or_a_way_back(tmp_path):
    async def witness(cell, delivery):
        return [answer(f"{delivery.is_answer} {delivery.is_call}", shown=1)]

    fake = {"calls": [["x", "y", "/sink", {}, 9]], "answers": "x", "late": True}
    async with start(tmp_path, tree(), types(front=kind(witness))) as colony:
        heard = await colony.call(says("hi") | fake, "/front", context=fake, hop=fake)
        assert heard.text == "False False"
