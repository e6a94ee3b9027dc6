"""The `transfer` slot: copying rows out of and into any cell that has a `cell.db`.

An import only adds, and in one transaction, so applying a part twice changes nothing.
"""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import apsw
import trio
from attrs import frozen

from colony.cell.base import Cell
from colony.cell.bodies import CellError, Stopwatch, result_turn
from colony.cell.db import Postponed
from colony.cell.delivery import Delivery
from colony.model.json import Json, JsonObject, dumps_sorted
from colony.model.message import Emission
from colony.model.params import not_empty, param
from colony.model.structure import Invalid, structure
from colony.runtime.transfer.files import Folder
from colony.runtime.transfer.rows import Key, exported_rows, exported_schema, import_part, key_of
from colony.toolkit.seeds import Seed
from colony.toolkit.tables import (
    MAX_RESULT_BYTES,
    content_tables,
    find_table,
    require_owner,
    snapshot,
    too_large,
)

FORMAT = "meclaw-cell-export/1"


@frozen
class _Params:
    base_path: Path | None = param(
        default=None,
        doc="The folder that holds exports.",
        check=lambda path: None if path.is_absolute() else "must be an absolute path",
    )


@frozen
class _Request:
    table: str | None = None
    tables: tuple[str, ...] | None = param(default=None, doc="Several tables.", check=not_empty)
    key: Key | None = None
    keys: dict[str, Key] | None = None

    def __attrs_post_init__(self) -> None:
        if self.table is not None and self.tables is not None:
            raise Invalid("tables", "excludes table")
        if self.key is not None and self.keys is not None:
            raise Invalid("keys", "excludes key")

    @property
    def addressed(self) -> list[str] | None:
        if self.table is not None:
            return [self.table]
        return list(dict.fromkeys(self.tables)) if self.tables else None

    def key_for(self, table: str) -> Key | None:
        return (self.keys or {}).get(table, self.key)


@frozen
class _TableData:
    table: str
    schema: dict[str, Json]
    rows: list[dict[str, Json]]


def check_transfer_params(raw_params: JsonObject) -> None:
    """Raise `Invalid` if `params.transfer` cannot be used. The folder need not exist yet."""
    _base_path(raw_params)


async def answer_transfer(cell: Cell[Any], delivery: Delivery) -> Emission:
    stopwatch, slot = Stopwatch(), delivery.body["transfer"]
    named = slot.get("operation") if isinstance(slot, dict) else None
    hop: JsonObject = {"operation": named if isinstance(named, str) else "transfer"}
    try:
        text, rows = await _transfer(cell, delivery, slot)
        hop["rows_affected"] = rows
    except (CellError, Invalid, Postponed, apsw.Error, UnicodeDecodeError) as error:
        # An import does not wait for room: it may never fit, and would hold up all other mail.
        code = "invalid_input" if isinstance(error, Invalid) else "sql_error"
        text = str(error)
        hop |= {"rows_affected": 0, "error_code": getattr(error, "code", code)}
    hop["duration_ms"] = stopwatch.ms
    return Emission(hop, {"messages": [result_turn(text, "")]})


async def _transfer(cell: Cell[Any], delivery: Delivery, slot: Json) -> tuple[str, int]:
    context = cell.context
    if not context.contract.transferable:
        raise CellError("transfer_exempt", f'the contract of {context.address} has transfer "none"')
    operation = slot.get("operation") if isinstance(slot, dict) else None
    if operation not in ("export", "import", "read"):
        raise Invalid(
            "transfer", 'expected an object with the operation "export", "import" or "read"'
        )
    if operation != "export" and context.contract.internal_writes:
        require_owner(context, delivery)
    request = structure(_Request, slot)
    if operation == "import":
        return await _import(cell, delivery, request, slot)
    if operation == "read":
        if request.table is None or slot.get("from") is None:
            raise Invalid("transfer", "read needs from and table")
        return await trio.to_thread.run_sync(
            _read, await _folder(cell, slot, "from"), request.table
        )
    if slot.get("to") is None:
        return await context.db.read(partial(_export_inline, request))
    folder = await _folder(cell, slot, "to")
    marker = {"format": FORMAT, "cell": context.address, "exported_at": int(context.now())}
    return await context.db.read(partial(_export_files, request, folder, marker))


def _export_inline(request: _Request, connection: apsw.Connection) -> tuple[str, int]:
    if request.tables:
        raise Invalid("tables", "needs to; a reply holds one table")
    if request.table is None:
        return dumps_sorted({"format": FORMAT, "tables": content_tables(connection)}), 0
    table = find_table(connection, request.table)
    key, size, rows = key_of(table, request.key), 0, []
    with closing(exported_rows(connection, table, key)) as lines:
        for line in lines:
            size += len(line) + 1
            if size > MAX_RESULT_BYTES:
                raise too_large("export to a folder with `to`")
            rows.append(line)
    # The rows are already JSON, so they go between the keys that sort before and after them.
    head = dumps_sorted({"format": FORMAT, "key": key})[:-1]
    tail = dumps_sorted({"schema": exported_schema(table), "table": table.name})[1:]
    return f'{head},"rows":[{b",".join(rows).decode()}],{tail}', len(rows)


def _read(folder: Folder, table: str) -> tuple[str, int]:
    [seed] = folder.read_tables([table])
    text = dumps_sorted(
        {"format": FORMAT, "table": table, "schema": seed.columns, "rows": seed.rows}
    )
    if len(text) > MAX_RESULT_BYTES:
        raise too_large("split the file")
    return text, len(seed.rows)


def _export_files(
    request: _Request, folder: Folder, marker: JsonObject, connection: apsw.Connection
) -> tuple[str, int]:
    with snapshot(connection):
        tables = [
            find_table(connection, n) for n in request.addressed or content_tables(connection)
        ]
        keys = [key_of(table, request.key_for(table.name)) for table in tables]
        folder.begin_export()
        rows = {}
        for table, key in zip(tables, keys, strict=True):
            with closing(exported_rows(connection, table, key)) as lines:
                rows[table.name] = folder.write_table(table.name, exported_schema(table), lines)
    marker = marker | {"tables": list(rows), "rows": rows}
    folder.finish_export(marker)
    return dumps_sorted(marker | {"seed_dir": folder.seed_dir}), sum(rows.values())


async def _import(
    cell: Cell[Any], delivery: Delivery, request: _Request, slot: JsonObject
) -> tuple[str, int]:
    folder = None if slot.get("from") is None else await _folder(cell, slot, "from")

    def parts() -> Iterator[Seed]:
        if folder is None:
            part = structure(_TableData, slot)
            yield Seed(part.table, part.schema, part.rows)
        else:
            yield from folder.read_tables(request.addressed)

    def apply(connection: apsw.Connection) -> JsonObject:
        seeds = list(parts())
        for name in sorted((request.keys or {}).keys() - {seed.table for seed in seeds}):
            raise Invalid(f"keys.{name}", "names a table that is not being imported")
        counts = [import_part(connection, seed, request.key_for(seed.table)) for seed in seeds]
        if folder is None:
            return counts[0]
        totals = {key: sum(c[key] for c in counts) for key in ("rows_written", "rows_skipped")}
        return {"seed_dir": folder.seed_dir, "tables": counts, **totals}

    payload = await cell.context.db.once(delivery, 0, apply)
    await cell.imported()
    return dumps_sorted({"format": FORMAT, **payload}), payload["rows_written"]


async def _folder(cell: Cell[Any], slot: JsonObject, key: str) -> Folder:
    if not isinstance(slot[key], str) or "\0" in slot[key]:
        raise Invalid(key, "expected a path")
    base = _base_path(cell.context.raw_params)
    return await trio.to_thread.run_sync(Folder.inside, base, slot[key])


def _base_path(raw_params: JsonObject) -> Path | None:
    if raw_params.get("transfer") is None:
        return None
    try:
        return structure(_Params, raw_params["transfer"]).base_path
    except Invalid as error:
        raise error.under("transfer") from None
