"""The SQL of a transfer: one table out, one part in."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing

import apsw
import orjson

from colony.cell.bodies import CellError
from colony.model.json import Json, JsonObject
from colony.model.structure import Invalid
from colony.toolkit.seeds import Seed, from_sql, quoted, to_sql
from colony.toolkit.tables import Table, find_table, stop_if_cancelled

Key = tuple[str, ...]

_INDEX = "_colony_import"


def key_of(table: Table, given: Key | None) -> Key:
    for name in given or ():
        table.column(name)
    return given or table.primary_key


def exported_schema(table: Table) -> JsonObject:
    return {
        name: "int" if kind.upper() == "INTEGER" else "text" for name, kind in table.types.items()
    }


def exported_rows(
    connection: apsw.Connection, table: Table, key: Key
) -> Generator[bytes, None, None]:
    """Each row as a JSON object. Close it, or its cursor stays open."""
    columns, order = (", ".join(map(quoted, names)) for names in (table.types, key or table.types))
    with closing(connection.execute(f"SELECT {columns} FROM {table.sql} ORDER BY {order}")) as rows:
        for row in rows:
            values = dict(zip(table.types, map(from_sql, row), strict=True))
            yield orjson.dumps(values, option=orjson.OPT_SORT_KEYS)


def import_part(connection: apsw.Connection, part: Seed, given: Key | None) -> JsonObject:
    """Add the rows whose key is new. Call it in a transaction."""
    table = find_table(connection, part.table)
    _check_drift(table, part)
    key = key_of(table, given)
    if not key:
        raise Invalid("key", f"is required, because {table.name} has no primary key")
    for number, row in enumerate(part.rows, 1):
        for name in key:
            if row.get(name) is None:
                raise Invalid("rows", f"row {number} of {table.name} has no value for {name}")

    marks = {name: f"?{place}" for place, name in enumerate(table.types, 1)}
    insert = (
        f"INSERT INTO {table.sql} ({', '.join(map(quoted, marks))}) "
        f"SELECT {', '.join(marks.values())} WHERE NOT EXISTS (SELECT 1 FROM {table.sql} WHERE "
        f"{' AND '.join(f'{quoted(name)} = {marks[name]}' for name in key)})"
    )
    # Most tables have no index, and without one each row of the part would scan the table.
    needs_index = key != table.primary_key and len(part.rows) > 1
    if needs_index:
        connection.execute(f"CREATE INDEX {_INDEX} ON {table.sql} ({', '.join(map(quoted, key))})")
    written = 0
    for row in part.rows:
        stop_if_cancelled()
        connection.execute(insert, [_value(row.get(n), kind) for n, kind in table.types.items()])
        written += connection.changes()
    if needs_index:
        connection.execute(f"DROP INDEX {_INDEX}")
    return {
        "table": table.name,
        "rows_in_part": len(part.rows),
        "rows_written": written,
        "rows_skipped": len(part.rows) - written,
    }


def _check_drift(table: Table, part: Seed) -> None:
    sides = {
        "the part": part.columns.keys() - table.types.keys(),
        "the table": table.types.keys() - part.columns.keys(),
    }
    if drift := [f"only {side} has {', '.join(sorted(c))}" for side, c in sides.items() if c]:
        raise CellError("import_schema_drift", f"columns of {table.name}: {'; '.join(drift)}")


def _value(value: Json, declared: str) -> apsw.SQLiteValue:
    """An export spells a BLOB as an array of bytes, so a BLOB column takes one back as such."""
    is_bytes = declared.upper() == "BLOB" and isinstance(value, list)
    if is_bytes and all(type(item) is int and 0 <= item < 256 for item in value):
        return bytes(value)
    return to_sql(value)
