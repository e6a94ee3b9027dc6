"""Asking the model during one turn: the fallback, the stream and the totals."""

from __future__ import annotations

from cells.agent.params import Params
from colony.cell import (
    Address,
    Available,
    CellContext,
    CellError,
    Delivery,
    Emission,
    JsonObject,
    last_assistant_text,
)

TOO_LONG = "context_length_exceeded"
CANCELLED = "cancelled"
# Another model would get round a limit, or the agent has a better answer to these.
_NO_FALLBACK = frozenset({"budget_exceeded", "content_filter", TOO_LONG, CANCELLED})


class Models:
    def __init__(
        self, params: Params, cell: CellContext, delivery: Delivery, context: JsonObject
    ) -> None:
        self.usage: dict[str, float] = {"tokens_prompt": 0, "tokens_completion": 0, "cost": 0}
        self._cell, self._delivery, self._context = cell, delivery, context
        self._fallback = cell.address.parent.resolve(params.fallback) if params.fallback else None
        self._pieces = 0  # streamed in this turn
        self._gap = ""  # goes ahead of the next piece

    async def ask(
        self, step: str, available: Available, request: JsonObject, *, stream: bool = False
    ) -> Delivery:
        """The model's reply, or `CellError`."""
        first = next((model for model in available.models if model != self._fallback), None)
        has_fallback = self._fallback in available.models
        if self._fallback and not has_fallback:
            self._cell.unhealthy(f"no call edge leads to the fallback {self._fallback}")
        pieces = self._pieces
        try:
            return await self._ask(step, first, request, stream)
        except CellError as error:
            final = error.code in _NO_FALLBACK or self._pieces > pieces
            if final or not (first and has_fallback):
                raise
        return await self._ask(f"{step}:fallback", self._fallback, request, stream)

    async def _ask(
        self, step: str, model: Address | None, request: JsonObject, stream: bool
    ) -> Delivery:
        cell, delivery = self._cell, self._delivery
        hop = {"route": "model", "model_cell": model} if model else {"route": "model"}
        self._gap = "\n\n" if self._pieces else ""
        on_text = self._pass_on if stream and cell.is_streamed(delivery) else None
        reply = await cell.call(
            delivery, step, Emission(hop, request), context=self._context, on_text=on_text
        )
        hop = reply.message.hop
        self.count(hop)
        if hop.get("route") == "pending":
            raise CellError(
                "model_pending", "the model's answer is held up, and a turn cannot wait"
            )
        if (code := hop.get("error_code")) == "no_route":
            raise CellError(code, f"no call edge from {cell.address} leads to a model")
        if code:
            wait = {"retry_after_ms": hop["retry_after_ms"]} if "retry_after_ms" in hop else {}
            raise CellError(str(code), _error_text(reply.body) or str(code), **wait)
        return reply

    def count(self, spent: JsonObject) -> None:
        for key in self.usage:
            if isinstance(amount := spent.get(key), int | float):
                self.usage[key] += amount

    def _pass_on(self, text: str) -> None:
        self._cell.stream(self._delivery, self._gap + text)
        self._pieces, self._gap = self._pieces + 1, ""


def _error_text(body: JsonObject) -> str | None:
    match body:
        case {"meta": {"error": str() as text}} | {"meta": {"error": {"detail": str() as text}}}:
            return text
    return last_assistant_text(body)
