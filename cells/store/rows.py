"""Getting many rows out of SQLite in few steps.

A thread gives up the GIL at each step of a statement and at each return from a callback, and may
wait milliseconds to get it back from a busy event loop. So SQLite joins the rows into one JSON
text, and Python never runs once per row inside a statement.
"""

from collections.abc import Iterator, Mapping, Sequence

import apsw
import orjson

from cells.store.clauses import Values
from colony.cell import Json, dumps
from colony.toolkit.tables import MAX_RESULT_BYTES, Table, stop_if_cancelled, too_large

BATCH_ROWS = 2000
NARROW_IT = "ask for fewer rows or columns, or page with where, order_by and limit"
_RESPELL_BELOW = 1024 * 1024


def register_functions(connection: apsw.Connection) -> None:
    connection.create_scalar_function("colony_bytes", _byte_array, 1, deterministic=True)


def json_rows(
    connection: apsw.Connection, fields: Mapping[str, str], query: str, values: Values
) -> tuple[str, int]:
    """The rows as an array of objects, and their number.

    `fields` maps each key to a column of `query`, which must end in a LIMIT so that SQLite keeps
    its order.
    """
    keys = sorted(fields)
    members = ", ".join(f"?, {_as_json(fields[key])}" for key in keys)
    text, count = _joined(connection, f"json_object({members})", query, (*keys, *values))
    if len(text) < _RESPELL_BELOW:
        # SQLite writes 1/3 with one digit more than it takes. Both read back as the same number.
        text = dumps(orjson.loads(text))
    return text, count


def scan(
    connection: apsw.Connection,
    table: Table,
    expressions: Sequence[str],
    where: str = "1",
    values: Values = (),
    batch_rows: int = BATCH_ROWS,
) -> Iterator[list[list[Json]]]:
    """Batches of `[rowid, *expressions]`, by rowid. The caller may write between two batches."""
    rowid = f"t.{table.rowid}"
    selected = ", ".join(f"{sql} AS c{n}" for n, sql in enumerate([rowid, *expressions]))
    row = f"json_array({', '.join(_as_json(f'c{n}') for n in range(len(expressions) + 1))})"
    query = (
        f"SELECT {selected} FROM {table.sql} t WHERE {where} AND {rowid} >= ? ORDER BY 1 LIMIT ?"
    )
    start = -(2**63)
    while start < 2**63:
        stop_if_cancelled()
        text, count = _joined(connection, row, query, (*values, start, batch_rows))
        if count:
            batch = orjson.loads(text)
            start = batch[-1][0] + 1
            yield batch
        if count < batch_rows:
            return


def _joined(connection: apsw.Connection, row: str, query: str, values: Values) -> tuple[str, int]:
    # Under this limit SQLite stops collecting, so memory is bounded however much matches.
    before = connection.limit(apsw.SQLITE_LIMIT_LENGTH, MAX_RESULT_BYTES)
    try:
        sql = f"SELECT group_concat({row}), count(*) FROM ({query})"
        text, count = connection.execute(sql, values).get
    except apsw.TooBigError:
        raise too_large(NARROW_IT) from None
    finally:
        connection.limit(apsw.SQLITE_LIMIT_LENGTH, before)
    return f"[{text or ''}]", count


def _as_json(column: str) -> str:
    """JSON has neither bytes nor infinity."""
    return (
        f"CASE typeof({column}) WHEN 'blob' THEN json(colony_bytes({column})) "
        f"WHEN 'real' THEN iif(abs({column}) < 9e999, {column}, NULL) ELSE {column} END"
    )


def _byte_array(*arguments: Json) -> str:
    return dumps(list(arguments[0]))
