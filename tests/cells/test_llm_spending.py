"""What a call costs, and how often one is made."""

from datetime import UTC, datetime

import genai_prices
import pytest
import trio

from cells.llm import LlmCell
from cells.llm.pace import Pace
from cells.llm.spending import priced
from tests.cells.llm_support import called_llm, failure, llm
from tests.support.anthropic_server import anthropic_server
from tests.support.loopback import response
from tests.support.openai_server import Reply, completion, error
from tests.support.trees import says

TOKENS = {"prompt_tokens": 1000, "completion_tokens": 100}


@pytest.mark.parametrize(
    ("url", "model", "listed_by"),
    [
        (None, "gpt-4o-mini-2024-07-18", "openai"),
        ("https://api.deepseek.com", "deepseek-chat", "deepseek"),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "gemini-2.5-pro", "google"),
        ("http://gateway.example/v1", "claude-sonnet-4-5", "anthropic"),
        ("http://gateway.example/v1", "openai/text-embedding-3-small", "openai"),
    ],
)
async def test_the_cost_is_what_the_price_table_computes(url, model, listed_by):
    params = LlmCell.parse({"provider": "openai", "model": "m", "api_key": "", "base_url": url})
    for hour, prompt in ((3, 1000), (20, 1000), (3, 900_000)):
        when = datetime(2025, 8, 1, hour, tzinfo=UTC)
        cache = {"prompt_tokens_details": {"cached_tokens": 300, "cache_write_tokens": 200}}
        document = {"usage": TOKENS | {"prompt_tokens": prompt} | cache}
        used = genai_prices.Usage(
            input_tokens=prompt, output_tokens=100, cache_read_tokens=300, cache_write_tokens=200
        )
        expected = genai_prices.calc_price(
            used, model.removeprefix("openai/"), provider_id=listed_by, genai_request_timestamp=when
        )
        cost = (await priced(document, params, model, when.timestamp()))["cost"]
        assert cost == pytest.approx(float(expected.total_price)) and cost > 0


async def test_a_model_that_one_runs_oneself_has_no_price(tmp_path):
    names = ("deepseek-r1", "gpt-oss:20b", "gpt-4o-mini")
    script = [response(completion({"content": "a"}, model=name, usage=TOKENS)) for name in names]
    async with llm(tmp_path, *script) as (colony, _):
        assert ["cost" in (await colony.call(says("a"))).hop for _ in names] == [False, False, True]


async def test_a_reported_cost_wins_and_counts_the_users_own_key(tmp_path):
    upstream = {"cost_details": {"upstream_inference_cost": 0.5}}
    cases = [({"cost": 0.5, "is_byok": False}, 0.5), ({"cost": 0.025, "is_byok": True}, 0.525)]
    async with llm(tmp_path, prices={"input": 1}) as (colony, model):
        for usage, cost in cases:
            model.script.append(Reply("a", usage=TOKENS | upstream | usage))
            assert (await colony.call(says("a"))).hop["cost"] == cost


async def test_the_param_overrides_the_table_and_the_budget_is_charged(tmp_path):
    prices = {"input": 1e6, "output": 1e5, "cache_read": 1e4, "cache_write": 2e6}
    keys = {
        "server": anthropic_server,
        "settings": {"budget": {"max_cost": 3, "period_seconds": 3600}},
    }
    async with llm(tmp_path, model="claude-sonnet-4-5", prices=prices, **keys) as (colony, _):
        first, second, third = [await colony.call(says("a")) for _ in range(3)]
    assert (first.hop["cost"], second.hop["cost"]) == (2.7, 0.71)
    assert failure(third)[0] == "budget_exceeded"


async def test_embeddings_have_prices_of_their_own(tmp_path):
    prices = {"prices": {"input": 5e6}, "embedding_prices": {"input": 1e6}}
    async with called_llm(tmp_path, embedding_model="e", **prices) as (caller, _):
        assert (await caller.ask({"texts": ["a", "b"]}, {"route": "embeddings"})).hop["cost"] == 2


async def arrivals(colony, model, channels):
    """When the provider saw a message of each conversation, by the colony's clock."""
    seen = []
    model.default = lambda request: seen.append(colony.runtime.services.clock.now()) or "ok"
    for channel in channels:
        assert (await colony.call(says("a"), context={"channel": channel})).text == "ok"
    return seen


async def test_conversations_share_the_cells_pace(tmp_path):
    async with llm(tmp_path, requests_per_minute=15) as (colony, model):
        start = colony.runtime.services.clock.now()
        assert (await arrivals(colony, model, "abc"))[2] >= start + 8


async def test_a_429_holds_back_another_conversation(tmp_path):
    async with llm(tmp_path, error(429, headers={"retry-after": 4})) as (colony, model):
        start = colony.runtime.services.clock.now()
        assert failure(await colony.call(says("a"), context={"channel": "a"}))[0] == "rate_limit"
        assert (await arrivals(colony, model, "b"))[0] >= start + 4


async def starts(pace, count, per_minute=None):
    moments, start = [], trio.current_time()

    async def request():
        await pace.wait(per_minute)
        moments.append(round(trio.current_time() - start, 3))

    async with trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(request)
    return moments


async def test_requests_start_evenly_and_come_back_gradually_after_a_429(autojump_clock):
    pace = Pace(trio.current_time, trio.sleep_until)
    assert await starts(pace, 3) == [0, 0, 0]
    assert await starts(pace, 3, per_minute=30) == [0, 2, 4]
    for _ in range(20):
        pace.throttled(5000)
    assert await starts(pace, 3) == [5, 5.1, 5.2]
    pace.throttled(86_400_000)
    assert await starts(pace, 2) == [60, 60.2]
    for _ in range(20):
        pace.answered()
    assert await starts(pace, 3) == [0.2] * 3
