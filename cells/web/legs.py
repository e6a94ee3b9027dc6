"""The calls of one message, and the one reply to them.

They share a transaction and a receipt. So a message that a crash repeats has been applied wholly or
not at all, and gets its first answers again.
"""

from __future__ import annotations

from typing import NamedTuple

import apsw

from cells.web import ops
from colony.cell import (
    CellError,
    Emission,
    Invalid,
    JsonObject,
    Stopwatch,
    arguments,
    dumps_sorted,
    result_turn,
    suggestion,
)
from colony.toolkit.tables import MAX_RESULT_BYTES, stop_if_cancelled

UNKNOWN = "unknown"


class Outcome(NamedTuple):
    operation: str
    text: str
    rows_affected: int = 0
    duration_ms: int = 0
    error_code: str | None = None

    @property
    def facts(self) -> JsonObject:
        facts = {
            "operation": self.operation,
            "rows_affected": self.rows_affected,
            "duration_ms": self.duration_ms,
        }
        return facts | {"error_code": self.error_code} if self.error_code else facts


class Leg(NamedTuple):
    id: str
    operation: str
    args: JsonObject
    fault: str | None  # why it cannot be read

    @classmethod
    def of(cls, call: JsonObject) -> Leg:
        id_ = call["id"] if isinstance(call.get("id"), str) else ""
        try:
            args = arguments(call)
        except CellError as error:
            return cls(id_, UNKNOWN, {}, error.text)
        if not isinstance(args.get("op"), str):
            return cls(id_, UNKNOWN, {}, 'the tool call has no "op"')
        return cls(id_, args["op"], args, None)


def run(legs: list[Leg], changes: list[ops.Change], connection: apsw.Connection) -> list[Outcome]:
    """Adds what it writes to `changes`."""
    outcomes, room = [], MAX_RESULT_BYTES
    for leg in legs:
        stop_if_cancelled()
        stopwatch, before, code = Stopwatch(), len(changes), None
        try:
            text = _run(leg, changes, connection, room)
        except CellError as error:
            text, code = error.text, error.code
        except Invalid as error:
            text, code = str(error), "invalid_input"
        room -= len(text)
        outcomes.append(Outcome(leg.operation, text, len(changes) - before, stopwatch.ms, code))
    return outcomes


def run_atomic(
    legs: list[Leg], changes: list[ops.Change], connection: apsw.Connection
) -> list[Outcome]:
    """Like `run`, but one refusal undoes them all."""
    connection.execute("SAVEPOINT calls")
    outcomes = run(legs, changes, connection)
    if any(outcome.error_code for outcome in outcomes):
        connection.execute("ROLLBACK TO calls")
        changes.clear()
        outcomes = [outcome._replace(rows_affected=0) for outcome in outcomes]
    connection.execute("RELEASE calls")
    return outcomes


def _run(leg: Leg, changes: list[ops.Change], connection: apsw.Connection, room: int) -> str:
    if leg.fault:
        raise Invalid("", leg.fault)
    if leg.operation == "query":
        if room < 0 or len(text := dumps_sorted(ops.query(connection, leg.args))) > room:
            raise Invalid("", f"the reply would exceed {MAX_RESULT_BYTES >> 20} MiB; query by id")
        return text
    if (write := ops.WRITES.get(leg.operation)) is None:
        hint = suggestion(leg.operation, [*ops.WRITES, "query"])
        raise CellError("unknown_op", f"there is no op '{leg.operation}'.{hint}")
    if change := write(connection, leg.args):
        changes.append(change)
    return "null"


def reply(legs: list[Leg], outcomes: list[Outcome], duration_ms: int) -> Emission:
    answers = list(zip(legs, outcomes, strict=True))
    messages = [result_turn(outcome.text, leg.id) for leg, outcome in answers]
    if len(legs) == 1:
        ending = {"finish_reason": "error"} if legs[0].fault else {}
        hop = outcomes[0].facts | {"duration_ms": duration_ms} | ending
        return Emission(hop, {"messages": messages})
    hop = {
        "operation": "bundle",
        "rows_affected": sum(outcome.rows_affected for outcome in outcomes),
        "duration_ms": duration_ms,
        "bundle_errors": sum(outcome.error_code is not None for outcome in outcomes),
    }
    results = [{"tool_call_id": leg.id, **outcome.facts} for leg, outcome in answers]
    return Emission(hop, {"messages": messages, "results": results})


def refusal(operation: str, code: str, text: str) -> Emission:
    """For a body that holds no call to answer."""
    hop = Outcome(operation, text, error_code=code).facts | {"finish_reason": "error"}
    return Emission(hop, {"messages": [result_turn(text, "")]})
