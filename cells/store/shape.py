"""Bringing a store's `cell.db` into the shape that its params declare, and seeding a new one."""

from pathlib import Path

import apsw

from cells.store.canonical import ensure_binding_tables, rederive
from cells.store.params import Params, check_table
from cells.store.rows import register_functions
from cells.store.search import ensure_index, register_tokenizer
from colony.cell import Invalid
from colony.toolkit.seeds import Seed, ensure_table, load_seed, quoted, read_seed, seed_files
from colony.toolkit.tables import find_table


def open_db(connection: apsw.Connection, params: Params) -> None:
    register_functions(connection)
    register_tokenizer(connection)
    for name, columns in params.schema.items():
        ensure_table(connection, name, columns)
    _bind(connection, params)
    for name, indexed in params.fts.items():
        ensure_index(connection, find_table(connection, name), indexed, params.bindings(name))


def seed(connection: apsw.Connection, params: Params, directory: Path) -> None:
    bindings = [binding for table in params.canonical for binding in params.bindings(table)]
    keyed = {name for binding in bindings for name in (binding.aliases, binding.rejected)}
    for found in read_seeds(directory):
        if found.table in keyed:
            # Loaded without its key, so that `_bind` settles repeated rows by `recorded_at`.
            connection.execute(f"DROP TABLE {quoted(found.table)}")
        try:
            load_seed(connection, found)
        except (apsw.ConstraintError, Invalid) as error:
            raise Invalid(f"seed/{found.table}.jsonl", str(error)) from None
    _bind(connection, params)


def validate(params: Params, directory: Path) -> None:
    seeds = read_seeds(directory)
    if (directory / "cell.db").exists():
        return  # They will not be loaded again, so the schema is free to outgrow them.
    for found in seeds:
        if missing := params.schema.get(found.table, {}).keys() - found.columns.keys():
            problem = f"the header lacks {', '.join(sorted(missing))}, which params.schema declares"
            raise Invalid(f"seed/{found.table}.jsonl", problem)


def read_seeds(directory: Path) -> list[Seed]:
    seeds = [read_seed(path) for path in seed_files(directory)]
    for found in seeds:
        check_table(f"seed/{found.table}.jsonl", found.table, found.columns)
    return seeds


def _bind(connection: apsw.Connection, params: Params) -> None:
    for name in params.canonical:
        for binding in params.bindings(name):
            ensure_binding_tables(connection, binding)
            rederive(connection, find_table(connection, name), binding, only_empty=True)
