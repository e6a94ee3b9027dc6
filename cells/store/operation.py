"""What the operations share. Each is a frozen class whose fields are its arguments."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import apsw
from attrs import frozen

from cells.store.clauses import Order, Values, Where
from cells.store.params import Params
from cells.store.rows import json_rows
from colony.cell import Invalid, param
from colony.toolkit.tables import Table

_ALL_ROWS = 2**63 - 1


class Result(NamedTuple):
    text: str = "null"
    rows: int = 0


@frozen(kw_only=True)
class Operation(ABC):
    writes: ClassVar[bool] = False

    table: str

    @abstractmethod
    def run(self, connection: apsw.Connection, params: Params) -> Result:
        """Runs off the loop, in a transaction. Raises `CellError`, `Invalid` or SQLite's error."""


@frozen(kw_only=True)
class Query(Operation):
    """An operation that answers with rows of its table."""

    columns: tuple[str, ...] = param(doc="The columns to return, each by its name.")
    where: Where = Where()
    order_by: tuple[Order, ...] = ()
    limit: int = param(doc="The most rows to return.", default=_ALL_ROWS)

    def __attrs_post_init__(self) -> None:
        if not self.columns:
            raise Invalid("columns", "must not be empty")
        if self.limit < 1:
            raise Invalid("limit", "must be at least 1")

    def answer(
        self,
        connection: apsw.Connection,
        table: Table,
        source: str,
        values: Values,
        *,
        score: tuple[str, str] | None = None,
        distinct: bool = False,
    ) -> Result:
        """`source` is the FROM and WHERE. `score`, a name and its SQL, is the default order."""
        extra = dict([score]) if score else {}
        fields = {name: f"t.{table.column(name)}" for name in self.columns} | extra
        order = [
            f"{fields.get(key.col) or f't.{table.column(key.col)}'} {key.dir}"
            for key in self.order_by
        ]
        if score:
            order = [*(order or [score[1]]), f"t.{table.rowid}"]
        selected = ", ".join(f"{sql} AS c{n}" for n, sql in enumerate(fields.values()))
        query = (
            f"SELECT {'DISTINCT' if distinct else ''} {selected} {source} "
            f"{'ORDER BY' if order else ''} {', '.join(order)} LIMIT ?"
        )
        aliases = {name: f"c{n}" for n, name in enumerate(fields)}
        return Result(*json_rows(connection, aliases, query, (*values, min(self.limit, _ALL_ROWS))))
