import json
import threading

import pytest
import trio
import trio.testing

from colony.cell import Emission, Lifetime
from colony.model.address import Address
from colony.model.ids import new_id
from colony.model.message import Role
from colony.runtime.delivery.ingress import IngressRefused
from tests.runtime.probe import boot_probe, causes, numbered, probe_type, supervisor_of
from tests.support.colony import boot
from tests.support.trees import cell, edge, hive, says, write_tree


async def test_log_has_a_row_per_arrival_with_the_ttl_left(tmp_path):
    root = hive(
        edge(".", "./echo", "!has(hop.done)"),
        edge("./echo", ".", modifier={"set_hop": {"done": "true"}}),
    )
    write_tree(tmp_path, {"/": root, "/echo": cell("probe")})
    async with boot(tmp_path, {"probe": probe_type()}) as colony:
        trace_id = await colony.post(says("hi"), "/", context={"user": "u"})
        await colony.settle(trace_id)
        rows = await colony.trace(trace_id)
        assert [(r["from_path"], r["to_path"], r["ttl"]) for r in rows] == [
            ("@external", "/", 63),
            ("/", "/echo", 62),
            ("/echo", "/", 61),
        ]
        assert json.loads(rows[2]["headers"]) == {"context": {"user": "u"}, "hop": {"done": True}}
        assert json.loads(rows[2]["emitted_headers"])["hop"] == {}
        assert await causes(colony) == ["hive_no_route"]
        assert await colony.rows("SELECT * FROM deliveries") == []


async def test_overflow_keeps_order_and_is_capped(tmp_path):
    settings = {"mailbox_default_capacity": 3, "mailbox_overflow_cap_messages": 47}
    async with boot_probe(tmp_path, settings=settings) as colony:
        node = supervisor_of(colony).node
        await colony.runtime.supervisors.set_paused(node, True)
        traces = [await colony.post(numbered(n)) for n in range(52)]
        assert await causes(colony) == ["mailbox_full"] * 2
        await colony.runtime.supervisors.set_paused(node, False)
        for trace_id in traces:
            await colony.settle(trace_id)
        assert [heard.body["n"] for heard in colony.heard] == list(range(50))


async def test_saturated_cycle_does_not_deadlock(tmp_path):
    async def split(self, delivery):
        left = delivery.body["n"]
        return [Emission({"more": left > 0}, numbered(left - 1))] * (2 if left else 1)

    edges = hive(edge("./cell", "./cell", "hop.more"), edge("./cell", "./sink", "!hop.more"))
    nodes = {"/": edges, "/cell": cell("probe", mailbox_size=2), "/sink": cell("sink")}
    async with boot(write_tree(tmp_path, nodes), {"probe": probe_type(split)}) as colony:
        assert len(await colony.send(numbered(7))) == 128


async def test_cell_waits_for_a_journal_that_has_fallen_behind(tmp_path):
    handled, stalled, go_on = [], threading.Event(), threading.Event()

    async def count(self, delivery):
        handled.append(delivery.body["n"])
        if len(handled) == 1:
            nursery.start_soon(colony.runtime.journal.write, stall)
            await trio.to_thread.run_sync(stalled.wait)
            started.set()
        return []

    def stall(_):
        stalled.set()
        go_on.wait()

    started = trio.Event()
    async with boot_probe(tmp_path, count) as colony, trio.open_nursery() as nursery:
        ingress = colony.runtime.ingress
        batch = [ingress.message(Address("/cell"), numbered(n)) for n in range(1000)]
        traces = await ingress.accept(batch)
        await started.wait()
        await trio.testing.wait_all_tasks_blocked()
        ahead = len(handled)
        go_on.set()
        await colony.settle(traces[-1])
    assert ahead <= 512
    assert handled == list(range(1000))


async def test_large_body_is_stored_once_and_survives_a_restart(tmp_path):
    fan = hive(edge(".", "./a"), edge(".", "./b"))
    write_tree(tmp_path, {"/": fan, "/a": cell("sink"), "/b": cell("sink")})
    body = says("x" * 100_000)
    async with boot(tmp_path) as colony:
        await colony.runtime.supervisors.set_paused(colony.runtime.topology.nodes["/"], True)
        trace_id = await colony.post(body, "/")
        assert {row["body_kind"] for row in await colony.trace(trace_id)} == {"blob"}
    assert len(list((tmp_path / "blobs").iterdir())) == 2
    async with boot(tmp_path) as colony:
        assert colony.runtime.supervisors.paused == ["/"]
        await colony.runtime.supervisors.set_paused(colony.runtime.topology.nodes["/"], False)
        await colony.settle(trace_id)
        assert [heard.body for heard in colony.heard] == [body, body]


async def test_cell_never_sees_a_pointer(tmp_path):
    async with boot_probe(tmp_path) as colony:
        one, many, ring = new_id(), new_id(), new_id()
        for blob_id, turns in {
            one: says("one")["messages"],
            many: [{"text_id": one}, *says("two")["messages"]],
            ring: [{"messages_id": ring}],
        }.items():
            colony.runtime.services.blobs.write(blob_id, json.dumps({"messages": turns}).encode())
        body = {"messages": [{"messages_id": many}], "system": {"soul": {"text_id": one}}}
        heard = await colony.call(body)
        assert [turn["text"] for turn in heard.body["messages"]] == ["one", "two"]
        assert heard.body["system"] == {"soul": {"text": "one"}}
        for pointer in ({"messages_id": ring}, {"text_id": many}, {"text_id": "../colony"}):
            assert await colony.send({"messages": [pointer]}) == []
        assert await causes(colony) == ["blob_recursion_too_deep", *["blob_unavailable"] * 2]


async def test_consumes_violation_answers_a_cell_and_buries_ingress(tmp_path):
    answers = []

    async def ask(self, delivery):
        answers.append(delivery.message.hop)
        return [] if delivery.message.hop else [Emission({}, {"messages": []})]

    picky = cell("sink", contract={"consumes": {"body": {"n": {"type": "number"}}}})
    nodes = {"/": hive(edge("./cell", "./picky")), "/cell": cell("probe"), "/picky": picky}
    async with boot(write_tree(tmp_path, nodes), {"probe": probe_type(ask)}) as colony:
        await colony.send(says("go"))
        assert answers[1] == {"finish_reason": "error", "error_code": "consumes_violation"}
        await colony.send({"n": "1"}, "/picky")
        [dead] = await colony.dead_letters()
        assert dead["detail"] == "body.n must be of type number, not string"


@pytest.mark.parametrize(("strict", "expected"), [(False, []), (True, ["contract_violation"])])
async def test_emits_is_checked_under_strict_validation(tmp_path, strict, expected):
    config = cell("probe", contract={"emits": {"hop": {"route": {"type": "string"}}}})
    async with boot_probe(
        tmp_path, config=config, settings={"strict_validation": strict}
    ) as colony:
        await colony.send(says("hi"))
        assert await causes(colony) == expected


async def test_emission_that_is_not_json_costs_one_message(tmp_path):
    async def odd(self, delivery):
        return [Emission({}, {"x": object()}), Emission({}, delivery.body)]

    async with boot_probe(tmp_path, odd) as colony:
        assert (await colony.call(says("hi"))).text == "hi"
        assert await causes(colony) == ["invalid_ubf_body"]


async def test_stateless_cell_works_up_to_its_concurrency(tmp_path):
    entered, full, peak = [], trio.Event(), []

    async def wait(self, delivery):
        entered.append(delivery)
        peak.append(len(entered))
        if len(entered) == 3:
            full.set()
        await full.wait()
        entered.remove(delivery)
        return []

    async with boot_probe(tmp_path, wait, lifetime=Lifetime.STATELESS, concurrency=3) as colony:
        for trace_id in [await colony.post(numbered(n)) for n in range(9)]:
            await colony.settle(trace_id)
    assert (len(peak), max(peak)) == (9, 3)


async def test_parked_deliveries_stay_unfinished_and_resume_in_order(tmp_path):
    parked = []

    async def gate(self, delivery):
        if delivery.body["n"] == "open":
            for waiting in parked:
                self.context.resume(waiting)
        elif delivery.resumed:
            return [Emission({}, delivery.body)]
        else:
            parked.append(delivery)
            self.context.park(delivery)
            return [Emission({}, numbered("parked"))]
        return []

    async with boot_probe(tmp_path, gate) as colony:
        traces = [await colony.post(numbered(n)) for n in range(3)]
        for _ in traces:
            await colony.next()
        assert all(map(colony.runtime.traces.is_open, traces))
        await colony.post(numbered("open"))
        await colony.settle(traces[-1])
        assert [heard.body["n"] for heard in colony.heard[3:]] == [0, 1, 2]


async def test_source_event_with_a_used_key_is_dropped_across_restarts(tmp_path):
    async def run(self, *, task_status):
        for key in ("a", "a", "b"):
            await self.context.emit(Emission({"key": key}, {"messages": []}), key=key)
        task_status.started()

    for expected in (["a", "b", None], [None]):
        async with boot_probe(tmp_path, run=run, lifetime=Lifetime.LONG_RUNNING) as colony:
            await colony.call(says("last"))
            assert [heard.hop.get("key") for heard in colony.heard] == expected


async def test_concurrent_posts_with_one_key_commit_one_message(tmp_path):
    async with boot_probe(tmp_path) as colony:
        ingress, results = colony.runtime.ingress, []

        async def post():
            message = ingress.message(Address("/sink"), says("hi"))
            results.extend(await ingress.accept([message], key="k"))

        async with trio.open_nursery() as nursery:
            for _ in range(5):
                nursery.start_soon(post)
        assert (len(results), len(set(results))) == (5, 1)
        assert len(await colony.rows("SELECT * FROM message_log")) == 1


async def test_agent_cannot_reach_a_guarded_cell_or_colony_through_a_hive(tmp_path):
    doors = hive(edge(".", "./cell", "has(hop.a)"), edge(".", "/colony/mutations", "has(hop.b)"))
    write_tree(tmp_path, {"/": doors, "/cell": cell("probe")})
    async with boot(tmp_path, {"probe": probe_type(guarded=True)}) as colony:
        for body, hop in ((says("x"), {"a": 1}), (says("x"), {"b": 1}), ({"params": {}}, {})):
            with pytest.raises(IngressRefused, match="an agent cannot"):
                await colony.post(body, "/", hop=hop, role=Role.AGENT)
        assert await colony.rows("SELECT * FROM message_log") == []


async def test_secret_reaches_its_cell_but_no_file(tmp_path):
    seen = []

    async def keep(self, delivery):
        seen.append(delivery.body["secret"])
        return []

    kind = probe_type(keep, redact=classmethod(lambda cls, body: {**body, "secret": "-"}))
    write_tree(tmp_path, {"/": hive(edge(".", "./cell")), "/cell": cell("probe", mailbox_size=1)})
    async with boot(tmp_path, {"probe": kind}) as colony:
        hosts, node = colony.runtime.supervisors, supervisor_of(colony).node
        await hosts.set_paused(node, True)
        bodies = [{"secret": "hunter2", "padding": "x" * size} for size in (0, 0, 100_000)]
        traces = [await colony.post(body, "/") for body in bodies]
        await hosts.set_paused(node, False)
        await colony.settle(traces[-1])
        await hosts.set_paused(node, True)
        await colony.post(bodies[0], "/")
    async with boot(tmp_path, {"probe": kind}) as colony:
        await colony.runtime.supervisors.set_paused(supervisor_of(colony).node, False)
        await colony.send({"secret": "new"})
        assert await causes(colony) == ["interrupted"]
    assert seen == ["hunter2"] * 3 + ["new"]
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]
