"""The spend cap, against a model that would answer for ever."""

from colony.runtime.gate.overview import overview
from tests.kernel.builders import Clock
from tests.support.colony import boot
from tests.support.openai_server import Reply, openai_server
from tests.support.trees import cell, edge, hive, says, write_tree

PAID = Reply("again", usage={"prompt_tokens": 1, "completion_tokens": 1, "cost": 0.25})


def write_loop(root, model, budget, cells=1):
    """Each llm cell is sent its own answers."""
    names = [f"./llm{number}" for number in range(cells)]
    edges = [edge(name, name, "!has(hop.error_code)") for name in names]
    edges += [edge(name, "./sink", "has(hop.error_code)") for name in names]
    nodes = {name[1:]: cell("llm", model.params()) for name in names}
    wiring = hive(*edges, *(edge(".", name) for name in names))
    return write_tree(root, {"/": wiring, "/sink": cell("sink"), **nodes}, {"budget": budget})


async def test_a_runaway_loop_stops_at_the_cap_until_the_next_period(tmp_path):
    clock, events = Clock(), []
    async with openai_server(default="again") as model:
        write_loop(tmp_path, model, {"max_llm_calls": 7, "period_seconds": 3600}, cells=3)
        for seconds, calls in ((0, 7), (3599, 7), (1, 14)):
            clock.now += seconds
            async with boot(tmp_path, clock=clock) as colony:
                with colony.runtime.events.watched(events.append):
                    answers = await colony.send(says("go"), "/", ttl=1000)
                budget = (await overview(colony.runtime.services, colony.runtime.ledger_sync))[
                    "budget"
                ]
            assert len(model.requests) == calls
            assert [answer.hop["error_code"] for answer in answers] == ["budget_exceeded"] * 3
            assert "max_llm_calls is 7" in str(answers[0].body)
            assert budget["llm_calls"] == 7 and "max_llm_calls" in budget["exceeded"]
    steps = [event.data["step"] for event in events if event.kind == "gate"]
    assert steps == ["budget_exceeded"] * 3


async def test_the_cost_that_the_provider_reports_is_charged(tmp_path):
    async with (
        openai_server(default=PAID) as model,
        boot(write_loop(tmp_path, model, {"max_cost": 0.9})) as colony,
    ):
        answer = await colony.call(says("go"), "/")
        assert answer.hop["error_code"] == "budget_exceeded" and "max_cost" in str(answer.body)
        assert (
            len(model.requests),
            (await overview(colony.runtime.services, colony.runtime.ledger_sync))["budget"]["cost"],
        ) == (4, 1)


async def test_without_a_budget_only_the_ttl_ends_the_loop(tmp_path):
    async with (
        openai_server(default=PAID) as model,
        boot(write_loop(tmp_path, model, None)) as colony,
    ):
        assert await colony.send(says("go"), "/", ttl=6) == []
        assert [row["error_code"] for row in await colony.dead_letters()] == ["ttl_expired"]
        assert (await overview(colony.runtime.services, colony.runtime.ledger_sync))[
            "budget"
        ] is None
