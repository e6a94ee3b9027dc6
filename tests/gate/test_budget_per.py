"""A cap for each person, and the ledger of what each has spent."""

import pytest
import trio

from colony.model.json import dumps
from colony.runtime.admin.retention import trim
from colony.runtime.disk.boot import BootError
from colony.storage import erasing, usage
from tests.kernel.builders import Clock
from tests.support.colony import boot
from tests.support.openai_server import Reply, calls, openai_server
from tests.support.trees import cell, edge, hive, says, write_tree

USED = {"prompt_tokens": 1, "completion_tokens": 1, "cost": 0.1}
PAID = Reply("paid", usage=USED)
BY = "context.user_id"


def tree(root, model, budget=None, settings=None, **way_out):
    wiring = hive(edge(".", "./cell"), edge("./cell", "./sink", **way_out))
    nodes = {"/": wiring, "/cell": cell("llm", model.params()), "/sink": cell("sink")}
    return write_tree(root, nodes, {"budget": budget, **(settings or {})})


async def ask(colony, user, times=1):
    """How many were answered, of so many turns at once."""
    codes = []

    async def turn(number):
        context = {"channel": f"c{number}"} | ({"user_id": user} if user else {})
        codes.append((await colony.call(says("hi"), context=context)).hop.get("error_code"))

    async with trio.open_nursery() as nursery:
        for number in range(times):
            nursery.start_soon(turn, number)
    assert set(codes) <= {None, "budget_exceeded"}
    return codes.count(None)


async def by_person(colony):
    query = {"query": {"group_by": BY}}
    counts = (await colony.runtime.queries.for_cell("ledger", query))["ledger"]["messages"]
    groups = counts.get(f"by_{BY}", {})
    return {name: (group["calls"], group["cost"]) for name, group in groups.items()}


async def test_a_person_is_capped_alone_under_a_race_and_across_restarts(tmp_path):
    clock, budget = Clock(), {"period_seconds": 60, "per": {"by": BY, "max_llm_calls": 3}}
    async with openai_server(default=PAID) as model:
        tree(tmp_path, model, budget)
        async with boot(tmp_path, clock=clock) as colony:
            assert [await ask(colony, "ann", 12), await ask(colony, "bob", 2)] == [3, 2]
            assert await by_person(colony) == {"ann": (3, 0.3), "bob": (2, 0.2)}
        clock.now += 59
        async with boot(tmp_path, clock=clock) as colony:
            assert [await ask(colony, "ann"), await ask(colony, "bob", 2)] == [0, 1]
            clock.now += 1
            assert await ask(colony, "ann", 4) == 3
            kept = "SELECT count(*) FROM spending"
            assert await colony.runtime.journal.read(lambda c: c.execute(kept).get) == 1
    assert len(model.requests) == 9


async def test_a_persons_cost_is_capped(tmp_path):
    async with (
        openai_server(default=PAID) as model,
        boot(tree(tmp_path, model, {"per": {"by": BY, "max_cost": 0.8}})) as colony,
    ):
        assert [await ask(colony, "ann") for _ in range(9)] == [1] * 8 + [0]
        assert await ask(colony, "bob") == 1


async def test_a_call_that_one_cap_refuses_uses_nothing_of_the_other(tmp_path):
    per = {"by": BY, "max_llm_calls": 2}
    async with openai_server(default=PAID) as model:
        async with boot(tree(tmp_path, model, {"max_llm_calls": 3, "per": per})) as colony:
            assert [await ask(colony, "ann", 5), await ask(colony, "bob", 5)] == [2, 1]
        (tmp_path / "colony.json").write_text(dumps({"budget": {"per": per}}))
        async with boot(tmp_path) as colony:
            assert await ask(colony, "bob", 5) == 1


@pytest.mark.parametrize(("by", "answered"), [(BY, 1), (f"has({BY}) ? {BY} : null", 3)])
async def test_calls_without_a_value_share_a_cap_unless_it_is_null(tmp_path, by, answered):
    async with (
        openai_server(default=PAID) as model,
        boot(tree(tmp_path, model, {"per": {"by": by, "max_llm_calls": 1}})) as colony,
    ):
        assert [await ask(colony, None, 3), await ask(colony, "ann", 3)] == [answered, 1]
        assert (await by_person(colony))[""][0] == answered


async def test_a_sub_agents_calls_count_for_the_person(tmp_path):
    script = [calls(("helper", {"task": "dig"}), usage=USED), PAID]
    async with openai_server(*script, default=PAID) as model:
        pairs = (("cell", "helper"), ("cell", "model"), ("helper", "model"))
        edges = [edge(f"./{a}", f"./{b}", call=True) for a, b in pairs]
        nodes = {
            "/": hive(
                edge(".", "./cell"), edge("./cell", "./sink", "has(hop.finish_reason)"), *edges
            ),
            "/cell": cell("agent", {"instructions": "Lead."}),
            "/helper": cell("agent", {"instructions": "Dig.", "description": "Digs."}),
            "/model": cell("llm", model.params()),
            "/sink": cell("sink"),
        }
        write_tree(tmp_path, nodes, {"budget": {"per": {"by": BY, "max_llm_calls": 3}}})
        async with boot(tmp_path) as colony:
            assert [await ask(colony, name) for name in ("ann", "ann", "bob")] == [1, 0, 1]
            assert await by_person(colony) == {"ann": (3, 0.3), "bob": (1, 0.1)}


@pytest.mark.parametrize(
    ("per", "said"),
    [
        ({"by": "user_id", "max_cost": 1}, "not valid CEL"),
        ({"by": "context.", "max_cost": 1}, "not valid CEL"),
        ({"by": BY}, "needs max_llm_calls or max_cost"),
        ({"by": BY, "max_calls": 1}, "max_calls"),
    ],
)
async def test_a_cap_that_could_not_work_stops_the_boot(tmp_path, per, said):
    with pytest.raises(BootError, match=said):
        async with boot(write_tree(tmp_path, {"/": hive()}, {"budget": {"per": per}})):
            pass


async def test_an_answer_behind_a_delay_is_counted_at_once_and_only_once(tmp_path):
    async with (
        openai_server(default=PAID) as model,
        boot(tree(tmp_path, model, delay_ms=1)) as colony,
    ):
        answer = await colony.call(says("hi"), context={"user_id": "ann"})
        assert await by_person(colony) == {"ann": (1, 0.1)}
        journal, trace_id = colony.runtime.journal, answer.message.trace_id
        assert (await journal.read(lambda c: usage.trace_usage(c, trace_id)))["cost"] == 0.1
        subject, blobs = erasing.Subject([], "ann"), colony.runtime.services.blobs
        await journal.write(lambda c: erasing.delete(c, blobs, subject, erasing.find(c, subject)))
        assert await by_person(colony) == {}


async def test_an_answer_that_dies_on_its_edge_is_counted_until_it_is_old(tmp_path):
    clock = Clock()
    async with (
        openai_server(default=PAID) as model,
        boot(tree(tmp_path, model, settings={"retention_days": 0.01}), clock=clock) as colony,
    ):
        assert await colony.send(says("hi"), context={"user_id": 7}, ttl=1) == []
        assert await by_person(colony) == {"7": (1, 0.1)}
        clock.now += 1000
        await trim(colony.runtime.services, colony.runtime.traces, trio.Lock())
        assert await by_person(colony) == {}
