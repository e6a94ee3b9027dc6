"""Each turn leaves one row, from which its calls can be found."""

from functools import partial

import trio

from colony.cell import CellError
from colony.runtime.admin.retention import trim
from colony.storage import turns
from colony.storage.turns import ToolCall
from tests.cells.agent_support import Shop, texts, tree, uses
from tests.cells.test_agent import by_agent, with_helper
from tests.support.trees import cell


async def indexed(shop):
    """Oldest first, each with its calls."""
    services = shop.colony.runtime.services
    found = await services.journal.read(partial(turns.after, turn_id=0, limit=100))
    read = partial(turns.calls, blobs=services.blobs)
    return [(turn, await services.journal.read(partial(read, turn=turn))) for turn in found]


async def test_a_turn_is_indexed_with_its_words_its_cost_and_its_calls(tmp_path):
    model = uses(("order", {"id": 7}), "nope", ("order", "{oops"))
    shop = Shop(model, order=lambda id: f"order {id} is late")
    async with shop.open(tree(tmp_path, tools=["order"], settings={"blob_inline_max_bytes": 0})):
        heard = await shop.ask("where is it?")
        [(turn, made)] = await indexed(shop)
    assert (turn.agent, turn.channel, turn.user_id) == ("/agent", "c1", "ann")
    assert (turn.text, turn.answer, turn.error_code) == ("where is it?", heard.text, None)
    assert (turn.trace_id, turn.cost, turn.late) == (heard.message.trace_id, 0.5, False)
    assert 0 < turn.seconds < 60
    assert made[0] == ToolCall("order", {"id": 7}, "order 7 is late")
    assert [(call.name, call.arguments) for call in made[1:]] == [("nope", {}), ("order", "{oops")]
    assert made[2].result is None


async def test_a_failed_turn_is_indexed_under_the_graph_that_it_ended_on(tmp_path):
    shop = Shop(lambda request: CellError("content_filter", "no"))
    async with shop.open(tree(tmp_path)):
        await shop.ask("one")
        retune = {"match": {"name": "agent"}, "with": {"params": {"instructions": "new"}}}
        version = (await shop.colony.mutate({"replace_nodes": [retune]}))["mutation"]
        await shop.ask("two")
        await shop.ask("of no conversation", channel=None)
        (first, _), (second, _) = await indexed(shop)
    assert (first.error_code, first.answer) == ("content_filter", "no")
    assert first.graph_version < second.graph_version == version["graph_version"]


async def test_a_turn_that_the_runtime_cuts_off_is_indexed_too(tmp_path):
    over = trio.Event()

    async def model(request):
        await over.wait()
        return "too late"

    shop = Shop(model)
    async with shop.open(tree(tmp_path, nodes={"/agent": cell("agent", message_timeout=50)})):
        await shop.ask("hello")
        over.set()
        [(turn, _)] = await indexed(shop)
    assert (turn.text, turn.error_code) == ("hello", "message_timeout")


async def test_a_sub_agents_work_is_a_call_of_the_turn_and_part_of_its_cost(tmp_path):
    shop = Shop(by_agent(lead=uses(("helper", {"task": "dig"})), helper=lambda request: "found"))
    async with shop.open(with_helper(tmp_path)):
        await shop.ask("go")
        [(turn, made)] = await indexed(shop)
    assert (turn.cost, made) == (0.75, [ToolCall("helper", {"task": "dig"}, "found")])


async def test_a_late_result_is_a_turn_of_its_own(tmp_path):
    shop = Shop(uses("refund"), refund=lambda: "paid")
    async with shop.open(tree(tmp_path, tools=["refund"], approve=True)):
        await shop.ask("refund me")
        await shop.approve()
        await shop.answer()
        (_, [held]), (late, made) = await indexed(shop)
    assert held.pending
    assert (late.late, late.text, late.answer) == (True, "", "paid")
    assert made == [ToolCall("refund", None, "paid")]


async def test_retention_trims_a_turn_with_its_trace(tmp_path):
    now = [1_000_000.0]
    shop = Shop(lambda request: texts(request)[-1])
    async with shop.open(tree(tmp_path, settings={"retention_days": 1}), clock=lambda: now[0]):
        await shop.colony.settle((await shop.ask("old")).message.trace_id)
        now[0] += 2 * 86_400
        await shop.ask("new")
        await trim(shop.colony.runtime.services, shop.colony.runtime.traces, trio.Lock())
        assert [turn.text for turn, _ in await indexed(shop)] == ["new"]
