"""The calls of one message, run in order.

A message repeated after a crash must give the first run's answers and apply nothing twice. So a
write commits only when every call before it has a receipt, reads and failures included. Else a
repeated `[select, delete]` would report no rows, and a write that had failed could land after
the one that followed it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import apsw
import orjson

from cells.store.aliases import AliasCandidates, Canonicalize, RejectPair, SetAlias
from cells.store.crud import CreateTable, Delete, Insert, Select, Update
from cells.store.operation import Operation
from cells.store.params import Params
from cells.store.rows import NARROW_IT
from cells.store.search import Search
from cells.store.similar import Similar
from cells.store.traverse import Traverse
from colony.cell import (
    CellContext,
    CellError,
    Delivery,
    Invalid,
    Json,
    QueryTimeout,
    Stopwatch,
    structure,
    suggestion,
)
from colony.toolkit.tables import MAX_RESULT_BYTES, require_owner, snapshot, too_large

OPERATIONS: dict[str, type[Operation]] = {
    "insert": Insert,
    "select": Select,
    "update": Update,
    "delete": Delete,
    "create_table": CreateTable,
    "search": Search,
    "similar": Similar,
    "traverse": Traverse,
    "set_alias": SetAlias,
    "reject_pair": RejectPair,
    "canonicalize": Canonicalize,
    "alias_candidates": AliasCandidates,
}

_CODES: dict[type[Exception], str] = {
    Invalid: "invalid_input",
    QueryTimeout: "query_timeout",
    apsw.ConstraintError: "constraint_violation",
    apsw.MismatchError: "type_mismatch",
}
# The last two are text in a damaged file.
FAILURES = (
    CellError,
    Invalid,
    QueryTimeout,
    apsw.Error,
    UnicodeDecodeError,
    orjson.JSONDecodeError,
)


class Outcome(NamedTuple):
    operation: str
    text: str
    rows: int
    error_code: str | None
    duration_ms: int

    @classmethod
    def failure(cls, operation: str, error: Exception, duration_ms: int) -> "Outcome":
        code = error.code if isinstance(error, CellError) else _CODES.get(type(error), "sql_error")
        return cls(operation, str(error), 0, code, duration_ms)


class Calls:
    def __init__(self, params: Params, context: CellContext, delivery: Delivery) -> None:
        self._params, self._context, self._delivery = params, context, delivery
        self.outcomes: list[Outcome] = []
        self._receipts = 0  # that many outcomes, from the first, have one
        self._size = 0

    async def run(self, arguments: Json) -> None:
        stopwatch = Stopwatch()
        named = arguments.get("operation") if isinstance(arguments, dict) else None
        name = named if isinstance(named, str) else "error"
        try:
            operation = self._parse(name, arguments)

            def work(connection: apsw.Connection) -> Outcome:
                text, rows = operation.run(connection, self._params)
                return Outcome(name, text, rows, None, stopwatch.ms)

            outcome = await (self._write(work) if operation.writes else self._read(work))
        except FAILURES as error:
            outcome = Outcome.failure(name, error, stopwatch.ms)
        self.outcomes.append(outcome)

    def _parse(self, name: str, arguments: Json) -> Operation:
        if not isinstance(arguments, dict):
            raise Invalid("", "the tool call's text is not a JSON object")
        if (kind := OPERATIONS.get(name)) is None:
            raise Invalid("operation", f"is missing or unknown.{suggestion(name, [*OPERATIONS])}")
        if kind.writes and self._params.write_surface == "internal":
            require_owner(self._context, self._delivery)
        given = {key: value for key, value in arguments.items() if key != "operation"}
        for key, value in given.items():
            if value is None and key != "recorded_at":
                raise Invalid(key, "must not be null")
        return structure(kind, given, closed=True)

    async def _read(self, work: Callable[[apsw.Connection], Outcome]) -> Outcome:
        def in_snapshot(connection: apsw.Connection) -> Outcome:
            with snapshot(connection):
                return work(connection)

        outcome = await self._context.db.read(in_snapshot, timeout_ms=self._params.query_timeout_ms)
        if self._size + len(outcome.text) > MAX_RESULT_BYTES:
            raise too_large(NARROW_IT)
        self._size += len(outcome.text)
        return outcome

    async def _write(self, work: Callable[[apsw.Connection], Outcome]) -> Outcome:
        for index in range(self._receipts, len(self.outcomes)):
            self.outcomes[index] = await self._once(index, partial(_known, self.outcomes[index]))
        return await self._once(len(self.outcomes), work)

    async def _once(self, index: int, work: Callable[[apsw.Connection], Outcome]) -> Outcome:
        stored = await self._context.db.once(
            self._delivery,
            index,
            lambda connection: list(work(connection)),
            timeout_ms=self._params.query_timeout_ms,
        )
        self._receipts = index + 1
        return Outcome(*stored)


def _known(outcome: Outcome, _: apsw.Connection) -> Outcome:
    return outcome
