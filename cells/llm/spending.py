"""What a call used, and what it cost."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import trio

from cells.llm.params import Params, Prices
from colony.cell import JsonObject
from colony.toolkit.http import member

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_TOKENS = {
    "tokens_prompt": ("prompt_tokens", "input_tokens"),
    "tokens_completion": ("completion_tokens", "output_tokens"),
    "tokens_cached": (
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "cache_read_input_tokens",
        "prompt_cache_hit_tokens",
    ),
}
_WRITTEN_TO_CACHE = (
    "prompt_tokens_details.cache_write_tokens",
    "input_tokens_details.cache_write_tokens",
    "cache_creation_input_tokens",
)
# Nobody runs these themselves, so a host that the table does not know is a gateway to their maker.
_HOSTED_ONLY = re.compile(r"(?P<openai>gpt-\d|o\d|text-embedding-(3|ada))|(?P<anthropic>claude-)")
_MODELS_KEPT = 1024

_listed: dict[tuple[str, str], ModelInfo | None] = {}


def usage(document: JsonObject) -> JsonObject:
    """The hop keys for what the provider reported."""
    counts = ((key, _amount(document, *paths)) for key, paths in _TOKENS.items())
    hop: JsonObject = {key: int(count) for key, count in counts if count is not None}
    if document.get("type") == "message" and "tokens_prompt" in hop:
        # Anthropic's count leaves out what the cache gave or took.
        hop["tokens_prompt"] += hop.get("tokens_cached", 0) + _written_to_cache(document)
    costs = [_amount(document, "cost")]
    if member(document, "usage", "is_byok") is True:
        # On the user's own key, `cost` is only the router's fee.
        costs.append(_amount(document, "cost_details.upstream_inference_cost"))
    known = [cost for cost in costs if cost is not None]
    return hop | {"cost": float(sum(known))} if known else hop


async def priced(document: JsonObject, params: Params, model: str, now: float) -> JsonObject:
    """As `usage`. A cost that the provider left out comes from `prices`, or else the table."""
    hop = usage(document)
    if "cost" in hop or "tokens_prompt" not in hop:
        return hop
    prompt, read, written = (
        hop["tokens_prompt"],
        hop.get("tokens_cached", 0),
        _written_to_cache(document),
    )
    prices = params.embedding_prices if "data" in document else params.prices
    if prices is None and not params.uses_oauth and (entry := await _entry(params.endpoint, model)):
        prices = _prices(entry, prompt, now)
    if prices is None:
        return hop
    cost = (
        max(prompt - read - written, 0) * prices.input
        + read * (prices.input if prices.cache_read is None else prices.cache_read)
        + written * (prices.input if prices.cache_write is None else prices.cache_write)
        + hop.get("tokens_completion", 0) * prices.output
    )
    return hop | {"cost": cost / 1e6}


def _written_to_cache(document: JsonObject) -> int:
    return int(_amount(document, *_WRITTEN_TO_CACHE) or 0)


def _amount(document: JsonObject, *paths: str) -> float | None:
    for path in paths:
        amount = member(document, "usage", *path.split("."))
        if type(amount) in (int, float) and 0 <= amount < 2**53:
            return float(amount)
    return None


async def _entry(endpoint: str, model: str) -> ModelInfo | None:
    if (endpoint, model) not in _listed:
        # Loading the table takes time and memory, which a local model should not cost.
        hosted = endpoint.startswith("https:") or _HOSTED_ONLY.match(model.rpartition("/")[2])
        entry = await trio.to_thread.run_sync(_look_up, endpoint, model) if hosted else None
        if len(_listed) >= _MODELS_KEPT:
            _listed.clear()
        _listed[endpoint, model] = entry
    return _listed[endpoint, model]


def _look_up(endpoint: str, model: str) -> ModelInfo | None:
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(), model, provider_api_url=endpoint).model
    except LookupError:
        if not (maker := _HOSTED_ONLY.match(name := model.rpartition("/")[2])):
            return None
    try:
        return calc_price(Usage(), name, provider_id=maker.lastgroup).model
    except LookupError:
        return None


def _prices(entry: ModelInfo, prompt_tokens: int, now: float) -> Prices | None:
    """They may depend on the hour and the prompt's length. `calc_price` is far slower."""
    listed, rates = entry.get_prices(datetime.fromtimestamp(now, UTC)), {}
    for name in ("input", "output", "cache_read", "cache_write"):
        if (price := getattr(listed, f"{name}_mtok")) is not None:
            passed = [t.price for t in getattr(price, "tiers", ()) if prompt_tokens > t.start]
            rates[name] = float(passed[-1] if passed else getattr(price, "base", price))
    return Prices(**rates) if "input" in rates else None
