"""insert, select, update, delete and create_table."""

from typing import ClassVar

import apsw
from attrs import frozen

from cells.store.canonical import with_targets
from cells.store.clauses import Where
from cells.store.operation import Operation, Query, Result
from cells.store.params import ColumnType, Params, check_table
from colony.cell import CellError, Invalid, Json, not_empty, param
from colony.toolkit.seeds import ensure_table, insert_sql, to_sql
from colony.toolkit.tables import content_tables, find_table


@frozen(kw_only=True)
class Insert(Operation):
    writes: ClassVar[bool] = True

    row: dict[str, Json] = param(doc="The values, by column.", check=not_empty)

    def run(self, connection: apsw.Connection, params: Params) -> Result:
        table = find_table(connection, self.table)
        for name in self.row:
            table.column(name)
        row = with_targets(connection, params.bindings(self.table), self.row)
        row = row or dict.fromkeys(self.row)
        connection.execute(insert_sql(table.name, row), [*map(to_sql, row.values())])
        return Result(rows=1)


@frozen(kw_only=True)
class Select(Query):
    distinct: bool = param(doc="Return equal rows once.", default=False)

    def run(self, connection: apsw.Connection, params: Params) -> Result:
        for key in self.order_by if self.distinct else ():
            if key.col not in self.columns:
                raise Invalid("order_by", f"with distinct, {key.col} must be one of columns")
        table = find_table(connection, self.table)
        source = f"FROM {table.sql} t WHERE {self.where.sql(table)}"
        return self.answer(connection, table, source, self.where.values, distinct=self.distinct)


@frozen(kw_only=True)
class Update(Operation):
    writes: ClassVar[bool] = True

    set: dict[str, Json] = param(doc="The new values, by column.", check=not_empty)
    where: Where = Where()

    def run(self, connection: apsw.Connection, params: Params) -> Result:
        table = find_table(connection, self.table)
        changes = with_targets(connection, params.bindings(self.table), self.set)
        assignments = [f"{table.column(name)} = ?" for name in changes]
        # Only targets were named. They are dropped, and the rows still count as matched.
        assignments = assignments or ["{0} = {0}".format(table.column(name)) for name in self.set]
        connection.execute(
            f"UPDATE {table.sql} AS t SET {', '.join(assignments)} WHERE {self.where.sql(table)}",
            (*map(to_sql, changes.values()), *self.where.values),
        )
        return Result(rows=connection.changes())


@frozen(kw_only=True)
class Delete(Operation):
    writes: ClassVar[bool] = True

    where: Where = Where()

    def run(self, connection: apsw.Connection, params: Params) -> Result:
        table = find_table(connection, self.table)
        sql = f"DELETE FROM {table.sql} AS t WHERE {self.where.sql(table)}"
        connection.execute(sql, self.where.values)
        return Result(rows=connection.changes())


@frozen(kw_only=True)
class CreateTable(Operation):
    writes: ClassVar[bool] = True

    columns: dict[str, ColumnType]

    def run(self, connection: apsw.Connection, params: Params) -> Result:
        check_table("", self.table, self.columns)
        for name in content_tables(connection):
            if name != self.table and name.lower() == self.table.lower():
                raise CellError(
                    "sql_error", f"{self.table} differs from the table {name} only in case"
                )
        ensure_table(connection, self.table, self.columns)
        return Result()
