"""A cell's calls to its provider, each paced, within the budget, adapted if refused, and priced."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import lru_cache

import orjson

from cells.llm import embeddings
from cells.llm.adapting import RULES, Rule
from cells.llm.answer import Answer, string
from cells.llm.connections import Connections
from cells.llm.failures import Failure, bad_reply
from cells.llm.pace import Pace
from cells.llm.params import Params
from cells.llm.prompt import Prompt
from cells.llm.provider import Exchange, dialect_of
from cells.llm.report import Report
from cells.llm.spending import priced
from cells.llm.tokens import Tokens
from colony.cell import CellContext, Json, JsonObject, new_id


@lru_cache(maxsize=4096)
def _learned(cell_id: str, endpoint: str, model: str) -> set[Rule]:
    """It outlasts the cell's sleep. A restart forgets it, since providers change."""
    return set()


def _encode(params: Params, prompt: Prompt, adapted: Collection[Rule], stream: bool) -> bytes:
    rules = [rule for rule in RULES if rule in adapted and rule.allowed(params)]
    for rule in rules:
        prompt = rule.prompt(prompt)
    body = dialect_of(params).request(params, prompt, stream=stream) | params.provider_extra
    for rule in rules:
        body = rule.body(body)
    return orjson.dumps({name: value for name, value in body.items() if value is not None})


class Client:
    def __init__(self, context: CellContext) -> None:
        self.connections = Connections()
        self.pace = Pace(context.now, context.sleep_until)
        self._context = context

    async def answer(
        self, params: Params, key: str, prompt: Prompt, tokens: Tokens, report: Report
    ) -> Answer:
        document = await self._adapting(params, key, prompt, tokens, report)
        for name, source in (("model", "model"), ("response_id", "id")):
            if value := string(document, source):
                report.origin[name] = report.hide(value)[:500]
        # An answer that cannot be used has still been paid for.
        await self._charge(document, params, report)
        answer = dialect_of(params).answer(document)
        if "model" not in report.origin:
            raise bad_reply("the reply names no model")
        if "response_id" not in report.origin:
            report.origin["response_id"] = new_id()
        return answer

    async def vectors(
        self, params: Params, key: str, texts: Json, report: Report
    ) -> list[list[float]]:
        vectors = []
        requests = embeddings.requests(params, texts)
        report.origin["model"] = params.embedding_model
        for request in requests:
            await self._reserve(report)
            document = await self._send(params, key, embeddings.PATH, orjson.dumps(request), report)
            await self._charge(document, params, report)
            vectors += embeddings.vectors(document, len(request["input"]))
        return vectors

    async def _adapting(
        self, params: Params, key: str, prompt: Prompt, tokens: Tokens, report: Report
    ) -> JsonObject:
        learned = _learned(self._context.id, params.endpoint, params.model)
        adapted, path = set(learned), dialect_of(params).PATH
        request = _encode(params, prompt, adapted, tokens.wanted)
        await self._reserve(report)  # once, since a refused request is free
        while True:
            try:
                document = await self._send(params, key, path, request, report, tokens.add)
                break
            except Failure as failure:
                for rule in RULES:
                    if rule not in adapted and rule.answers(failure, params):
                        other = _encode(params, prompt, adapted | {rule}, tokens.wanted)
                        if other != request:
                            request, adapted = other, adapted | {rule}
                            break
                else:
                    raise
            finally:
                report.has_streamed = tokens.has_streamed
        for rule in adapted - learned:
            self._context.log.info("request_adapted", model=params.model, change=rule.name)
            if rule.lasts:
                learned.add(rule)
        return document

    async def _send(
        self,
        params: Params,
        key: str,
        path: str,
        body: bytes,
        report: Report,
        on_text: Callable[[str], None] = lambda text: None,
    ) -> JsonObject:
        await self.pace.wait(params.requests_per_minute)
        now = self._context.now
        exchange = Exchange(self.connections, params, path, body, on_text, now, report.secrets)
        document = await exchange.run(key)
        self.pace.answered()
        return document

    async def _reserve(self, report: Report) -> None:
        if refusal := await self._context.budget.reserve(report.request):
            raise Failure("budget_exceeded", "wire", refusal)

    async def _charge(self, document: JsonObject, params: Params, report: Report) -> None:
        model = report.origin.get("model", params.model)
        used = await priced(document, params, model, self._context.now())
        for name, amount in used.items():
            report.usage[name] = report.usage.get(name, 0) + amount
        if cost := used.get("cost"):
            await self._context.budget.charge(cost, report.request)
