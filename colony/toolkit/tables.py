"""The tables of a `cell.db` that messages may reach, and who may write to them.

A name from a message reaches SQL only after it has been found, letter for letter, in the catalog.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import apsw
import orjson
import trio
from attrs import frozen

from colony.cell.bodies import CellError
from colony.cell.context import CellContext
from colony.cell.db import NOTES, RUNTIME_TABLES, transaction
from colony.cell.delivery import Delivery
from colony.toolkit.seeds import quoted

__all__ = [
    "MAX_RESULT_BYTES",
    "NOTES",
    "RUNTIME_TABLES",
    "Table",
    "content_tables",
    "find_table",
    "require_owner",
    "snapshot",
    "stop_if_cancelled",
    "too_large",
    "transaction",
]

MAX_RESULT_BYTES = 64 * 1024 * 1024

_TABLES = r"""
SELECT name FROM pragma_table_list{} WHERE schema = 'main' AND type = 'table'
AND name NOT LIKE 'sqlite\_%' ESCAPE '\'
"""
_COLUMNS = f"""
SELECT json_group_array(json_array(name, type, pk)) FROM pragma_table_info(?1)
WHERE ?1 IN ({_TABLES.format("(?1)")})
"""


@frozen
class Table:
    name: str
    types: dict[str, str]  # each column's declared SQL type, in the table's order
    primary_key: tuple[str, ...]

    @property
    def sql(self) -> str:
        return quoted(self.name)

    @property
    def rowid(self) -> str:
        """A column may have taken the usual name."""
        taken = {name.lower() for name in self.types}
        return next((name for name in ("rowid", "_rowid_") if name not in taken), "oid")

    def column(self, name: str) -> str:
        """The column as SQL, or `unknown_column`."""
        if name not in self.types:
            raise CellError("unknown_column", f"no such column: {name}")
        return quoted(name)


def content_tables(connection: apsw.Connection) -> list[str]:
    names = (str(name) for (name,) in connection.execute(_TABLES.format("")))
    return sorted(name for name in names if _is_content(name))


def _is_content(name: str) -> bool:
    """A cell type names a table `_colony_index_*` if it can make it again from its content."""
    return name not in RUNTIME_TABLES and not name.startswith("_colony_index_")


def find_table(connection: apsw.Connection, name: str) -> Table:
    """A content table, or `unknown_table`."""
    columns = orjson.loads(connection.execute(_COLUMNS, (name,)).get)
    if not columns or name.lower() in RUNTIME_TABLES:
        raise CellError("unknown_table", f"no such table: {name}")
    key = sorted((place, column) for column, _, place in columns if place)
    return Table(name, {column: kind for column, kind, _ in columns}, tuple(c for _, c in key))


@contextmanager
def snapshot(connection: apsw.Connection) -> Iterator[None]:
    """Several reads that see the same state. It takes no write lock."""
    connection.execute("BEGIN")
    try:
        yield
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")


def require_owner(context: CellContext, delivery: Delivery) -> None:
    """Raise `write_denied` unless the sender is the cell's parent or lies below it."""
    scope, sender = context.address.parent, delivery.message.reply_to
    if sender is None or not scope.contains(sender):
        raise CellError(
            "write_denied",
            f"the write surface of {context.address} is internal: only cells in {scope} may "
            f"write, and this message came from {sender or 'outside the colony'}",
        )


def too_large(way_out: str) -> CellError:
    return CellError(
        "result_too_large", f"the reply would exceed {MAX_RESULT_BYTES >> 20} MiB; {way_out}"
    )


def stop_if_cancelled() -> None:
    """For long loops in Python inside a `CellDb` call, which SQLite cannot interrupt."""
    with suppress(RuntimeError):  # not one of Trio's threads, so nothing can cancel it
        trio.from_thread.check_cancelled()
