"""Checking and seeding a cell's folder from outside the cell. Every function blocks."""

import os
import time
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import apsw

from colony.cell import Cell, Invalid, Lifetime
from colony.cell.db import BUSY_SECONDS, FORMAT_VERSION, connect, transaction
from colony.model.json import JsonObject
from colony.runtime.transfer.slot import check_transfer_params
from colony.storage.tree import CELL_DB, peek
from colony.toolkit.seeds import load_seed, quoted, read_seed, seed_files, to_sql

Kind = type[Cell[Any]]


class Rows(NamedTuple):
    table: str
    columns: dict[str, str]
    rows: list[JsonObject]


def checked_params(kind: Kind, raw_params: JsonObject) -> Any:
    """The type's own params, once those that the runtime reads have passed too. Or `Invalid`."""
    if kind.lifetime is not Lifetime.STATELESS:
        check_transfer_params(raw_params)
    return kind.parse(raw_params)


def check_folder(kind: Kind, raw_params: JsonObject, directory: Path) -> None:
    """Raise `Invalid` if the cell could not start from there. Writes nothing."""
    kind.validate(checked_params(kind, raw_params), directory)
    if kind.lifetime is Lifetime.STATELESS:
        return
    if os.path.exists(directory / CELL_DB):
        # A checkpoint by a running daemon can spoil one look, but not two.
        if _store_fault(directory / CELL_DB) and (fault := _store_fault(directory / CELL_DB)):
            raise Invalid(CELL_DB, fault)
    elif _overrides(kind, "seed"):
        for path in seed_files(directory):
            read_seed(path)


def _store_fault(path: Path) -> str | None:
    try:
        with closing(peek(path)) as connection:
            if (found := connection.execute("PRAGMA quick_check(1)").get) != "ok":
                return f"is damaged: {found}"
            if not connection.table_exists("main", "meta"):
                return None
            version = connection.execute("SELECT value FROM meta WHERE key = 'schema_version'").get
    except apsw.Error as error:
        return f"cannot be read: {error}"
    if version is not None and str(version) != FORMAT_VERSION:
        return f"has schema_version {version}; this release reads {FORMAT_VERSION}"
    return None


def _overrides(kind: Kind, hook: str) -> bool:
    return next(owner for owner in kind.__mro__ if hook in vars(owner)) is not Cell


def create_store(kind: Kind, params: Any, directory: Path) -> None:
    """Build the `cell.db` of a new cell from its seeds, if it has any. Raises `Invalid`."""
    seeds = [read_seed(path) for path in seed_files(directory)]
    if not seeds or kind.lifetime is Lifetime.STATELESS:
        return
    long_running = kind.lifetime is Lifetime.LONG_RUNNING
    if not _overrides(kind, "seed") and (long_running or _overrides(kind, "open_db")):
        raise Invalid(f"seed/{seeds[0].table}.jsonl", "this type of cell takes no seed")
    with closing(connect(kind, params, directory)) as connection, transaction(connection):
        for seed in seeds:
            # The type has loaded the tables that it knows.
            if connection.table_exists("main", seed.table):
                continue
            if long_running:
                raise Invalid(f"seed/{seed.table}.jsonl", "this type of cell takes no seed for it")
            load_seed(connection, seed)


def try_rows(kind: Kind, raw_params: JsonObject, directory: Path, rows: Rows) -> None:
    """Insert and roll back, to learn whether the table takes these rows."""
    path = directory / CELL_DB
    with closing(apsw.Connection(str(path) if path.exists() else ":memory:")) as connection:
        connection.set_busy_timeout(5000)
        connection.execute("BEGIN IMMEDIATE")
        kind.open_db(connection, kind.parse(raw_params))
        _insert(connection, rows, "INSERT")
        connection.execute("ROLLBACK")


def insert_rows(
    kind: Kind, raw_params: JsonObject, directory: Path, rows: Rows, *, durable: bool
) -> None:
    """The cell may be awake. A repeat changes nothing."""
    params, deadline = kind.parse(raw_params), time.monotonic() + 4 * BUSY_SECONDS
    while True:
        try:
            connection = connect(kind, params, directory, durable=durable)
            with closing(connection), transaction(connection):
                _insert(connection, rows, "INSERT OR IGNORE")
                # An awake cell will not open its database again to derive what the rows imply.
                kind.open_db(connection, params)
            return
        except apsw.BusyError:
            if time.monotonic() > deadline:
                raise


def _insert(connection: apsw.Connection, rows: Rows, verb: str) -> None:
    table = quoted(rows.table)
    for row in rows.rows:
        names = [quoted(name) for name in row]
        values = ", ".join(f"?{number}" for number in range(1, len(names) + 1))
        same = " AND ".join(f"{name} IS ?{number}" for number, name in enumerate(names, 1))
        connection.execute(
            f"{verb} INTO {table} ({', '.join(names)}) SELECT {values}"
            f" WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE {same})",
            [to_sql(value) for value in row.values()],
        )
