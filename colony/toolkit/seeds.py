"""Seed files: `seed/<table>.jsonl`, a header line and then one row a line."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path

import apsw
import orjson
from attrs import frozen

from colony.model.json import Json, JsonObject, dumps_sorted
from colony.model.structure import Invalid

__all__ = [
    "Seed",
    "column_names",
    "ensure_table",
    "insert_sql",
    "load_seed",
    "quoted",
    "read_seed",
    "seed_files",
    "to_sql",
]

_ONE_A_LINE = "Write one JSON object on each line, and nothing else."


@frozen
class Seed:
    table: str
    columns: dict[str, str]  # name to "text", "int" or "json"
    rows: list[JsonObject]


def seed_files(directory: Path) -> list[Path]:
    """Without hidden files, such as those that editors and macOS leave beside the real ones."""
    return sorted((directory / "seed").glob("[!.]*.jsonl"))


def read_seed(path: Path) -> Seed:
    """Raises `Invalid`, naming the file and the line."""
    place = f"seed/{path.name}"
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise Invalid(place, f"is not UTF-8 (byte {error.start}); save it as UTF-8") from None
    except OSError as error:
        raise Invalid(place, f"cannot be read: {error.strerror}") from None
    objects = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            objects.append(orjson.loads(line))
        except orjson.JSONDecodeError as error:
            where = f"line {number}, column {error.colno}"
            raise Invalid(place, f"{where}: {error.msg}. {_ONE_A_LINE}") from None
        if not isinstance(objects[-1], dict):
            raise Invalid(place, f"line {number}: expected an object. {_ONE_A_LINE}")
        if len(objects) > 1 and _is_second_header(objects[0], objects[-1]):
            raise Invalid(place, f"line {number}: a second header; keep only the first")
    columns = objects[0].get("schema") if objects else None
    if not (isinstance(columns, dict) and columns and {*map(type, columns.values())} == {str}):
        raise Invalid(place, 'the first line must be a header like {"schema": {"id": "text"}}')
    return Seed(path.stem, columns, objects[1:])


def _is_second_header(header: JsonObject, row: JsonObject) -> bool:
    """Files that were joined have one, and it would load as a row of NULLs."""
    columns = header.get("schema")
    return row.keys() == {"schema"} and isinstance(columns, dict) and "schema" not in columns


def load_seed(connection: apsw.Connection, seed: Seed) -> None:
    """Insert the rows, first creating the table from the header if it is missing."""
    ensure_table(connection, seed.table, seed.columns)
    connection.executemany(
        insert_sql(seed.table, seed.columns),
        ([to_sql(row.get(name)) for name in seed.columns] for row in seed.rows),
    )


def ensure_table(connection: apsw.Connection, table: str, columns: Mapping[str, str]) -> None:
    """Create the table, or add the columns that it lacks. Nothing is dropped or retyped."""
    present = {name.lower() for name in column_names(connection, table)}
    missing = [
        f"{quoted(name)} {sql_type(kind)}"
        for name, kind in columns.items()
        if name.lower() not in present
    ]
    if not present:
        connection.execute(f"CREATE TABLE {quoted(table)} ({', '.join(missing)})")
        return
    for definition in missing:
        connection.execute(f"ALTER TABLE {quoted(table)} ADD COLUMN {definition}")


def column_names(connection: apsw.Connection, table: str) -> list[str]:
    """Empty if there is no such table."""
    found = connection.execute("SELECT name FROM pragma_table_info(?)", (table,))
    return [str(name) for (name,) in found]


def insert_sql(table: str, columns: Collection[str]) -> str:
    names, marks = ", ".join(map(quoted, columns)), ", ".join("?" * len(columns))
    return f"INSERT INTO {quoted(table)} ({names}) VALUES ({marks})"


def quoted(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def sql_type(declared: str) -> str:
    return "INTEGER" if declared == "int" else "TEXT"


def to_sql(value: Json) -> apsw.SQLiteValue:
    if isinstance(value, dict | list):
        try:
            return dumps_sorted(value)
        except orjson.JSONEncodeError:
            raise Invalid("", "a value is nested too deeply") from None
    if isinstance(value, int) and value >= 2**63:
        return float(value)
    scalar: apsw.SQLiteValue = value
    return scalar


def from_sql(value: apsw.SQLiteValue) -> Json:
    return list(value) if isinstance(value, bytes) else value
