"""One message in, one reply out, however many calls the message holds."""

from collections.abc import Sequence
from pathlib import Path

import apsw
import orjson

from cells.store import shape
from cells.store.calls import FAILURES, Calls, Outcome
from cells.store.params import Params
from cells.store.tools import tool_specs
from colony.cell import (
    Address,
    Cell,
    CellError,
    Delivery,
    Emission,
    Invalid,
    Json,
    JsonObject,
    Lifetime,
    Offers,
    Power,
    Replay,
    Stopwatch,
    ToolSpec,
    arguments,
    dumps,
    loads,
    result_turn,
    turns,
)
from colony.toolkit.tables import require_owner

# These end a tool loop. Every other error is a result that the caller is expected to read.
_FATAL = ("invalid_input", "query_timeout", "write_denied")


class StoreCell(Cell[Params]):
    params_class = Params
    lifetime = Lifetime.STATEFUL
    replay = Replay.ONCE
    harmless_params = ("schema", "fts", "canonical", "query_timeout_ms")

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        return []

    @classmethod
    def validate(cls, params: Params, directory: Path) -> None:
        shape.validate(params, directory)

    @classmethod
    def open_db(cls, connection: apsw.Connection, params: Params) -> None:
        shape.open_db(connection, params)

    @classmethod
    def seed(cls, connection: apsw.Connection, params: Params, directory: Path) -> None:
        shape.seed(connection, params, directory)

    @classmethod
    def offers(cls, params: Params, address: Address) -> Offers:
        return ToolSpec.offers(tool_specs(params), address)

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        stopwatch, body = Stopwatch(), delivery.body
        if "params" in body:
            try:
                if self.params.write_surface == "internal":
                    require_owner(self.context, delivery)
                await self.update_params(body["params"])
            except FAILURES as error:
                return [_reply(Outcome.failure("params_update", error, stopwatch.ms), "")]
            if not body.get("messages"):
                return []
        spec = ToolSpec.called(tool_specs(self.params), delivery) if delivery.is_call else None
        if spec and len(asked := turns(body, "tool_call")) == 1:
            return [await self._answer(spec, asked[0], delivery)]
        try:
            requests = _requests(body)
        except Invalid as error:
            return [_reply(Outcome.failure("error", error, stopwatch.ms), "")]
        calls = Calls(self.params, self.context, delivery)
        for _, given in requests:
            await calls.run(given)
        ids = [call_id for call_id, _ in requests]
        if len(ids) == 1:
            return [_reply(calls.outcomes[0], ids[0])]
        return [_bundle_reply(list(zip(calls.outcomes, ids, strict=True)), stopwatch.ms)]

    async def _answer(self, spec: ToolSpec, call: JsonObject, delivery: Delivery) -> Emission:
        calls = Calls(self.params, self.context, delivery)
        try:
            await calls.run(spec.arguments(arguments(call)))
            [outcome] = calls.outcomes
        except CellError as error:
            outcome = Outcome.failure(spec.verb, error, 0)
        # A model sees no hop, and a write's own text is `null`.
        done = not (spec.read_only or outcome.error_code)
        text = dumps({"rows_affected": outcome.rows}) if done else outcome.text
        return Emission(_hop(outcome), {"messages": [result_turn(text, call.get("id"))]})


def _requests(body: JsonObject) -> list[tuple[str, Json]]:
    """The id and the arguments of each call."""
    calls = turns(body, "tool_call")
    if not calls or (len(calls) == 1 and body["messages"][0] is not calls[0]):
        raise Invalid("messages", "the first turn must be a tool_call")
    requests = []
    for number, call in enumerate(calls, 1):
        try:
            requests.append((call.get("id") or "", loads(call.get("text") or "")))
        except orjson.JSONDecodeError as error:
            raise Invalid("", f"the text of tool call {number} is not JSON: {error}") from None
    return requests


def _facts(outcome: Outcome) -> JsonObject:
    facts = {
        "operation": outcome.operation,
        "rows_affected": outcome.rows,
        "duration_ms": outcome.duration_ms,
    }
    return facts | {"error_code": outcome.error_code} if outcome.error_code else facts


def _hop(outcome: Outcome) -> JsonObject:
    hop = _facts(outcome)
    if outcome.error_code in _FATAL:
        del hop["rows_affected"]
        hop["finish_reason"] = "error"
    return hop


def _reply(outcome: Outcome, call_id: str) -> Emission:
    turn = result_turn(outcome.text, "" if outcome.error_code == "invalid_input" else call_id)
    return Emission(_hop(outcome), {"messages": [turn]})


def _bundle_reply(answers: list[tuple[Outcome, str]], duration_ms: int) -> Emission:
    hop = {
        "operation": "bundle",
        "rows_affected": sum(outcome.rows for outcome, _ in answers),
        "duration_ms": duration_ms,
        "bundle_errors": sum(outcome.error_code is not None for outcome, _ in answers),
    }
    body = {
        "messages": [result_turn(outcome.text, call_id) for outcome, call_id in answers],
        "results": [{"tool_call_id": call_id, **_facts(outcome)} for outcome, call_id in answers],
    }
    return Emission(hop, body)
