"""Canonical bindings: a `target` column that holds one spelling for all aliases of its `source`."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import apsw

from cells.store.params import Binding
from cells.store.rows import scan
from colony.cell import Json, JsonObject, dumps
from colony.toolkit.seeds import ensure_table, quoted
from colony.toolkit.tables import Table, find_table

_MARKED_LETTER = re.compile("[a-z][\u0300-\u036f]")


def norm(value: str) -> str:
    return " ".join(_MARKED_LETTER.sub(_compose, value.lower()).split())


def key(binding: Binding, value: str) -> str:
    return norm(value) if binding.normalize else value


def derive(connection: apsw.Connection, binding: Binding, values: Iterable[Json]) -> list[Json]:
    """The target for each source: one step through the aliases, never more."""
    keys = [key(binding, value) if isinstance(value, str) else "" for value in values]
    aliases, wanted = find_table(connection, binding.aliases), tuple({*keys})
    where = f"t.alias IN ({', '.join('?' * len(wanted))})"
    known = {
        alias: key(binding, canonical)
        for batch in scan(
            connection, aliases, ["t.alias", "CAST(t.canonical AS TEXT)"], where, wanted
        )
        for _, alias, canonical in batch
    }
    return [known.get(name, name) if name else None for name in keys]


def with_targets(
    connection: apsw.Connection, bindings: Sequence[Binding], given: JsonObject
) -> JsonObject:
    """The values to write: supplied targets dropped, and one derived for each source."""
    row = dict(given)
    for binding in bindings:
        row.pop(binding.target, None)
        if binding.source in row:
            [row[binding.target]] = derive(connection, binding, [row[binding.source]])
    return row


def rederive(
    connection: apsw.Connection, table: Table, binding: Binding, *, only_empty: bool
) -> int:
    """Bring targets up to date, and return how many changed."""
    source, target = (f"t.{table.column(name)}" for name in (binding.source, binding.target))
    where = f"coalesce({target}, '') = '' AND {source} <> ''" if only_empty else "1"
    update = (
        f"UPDATE {table.sql} AS t SET {table.column(binding.target)} = d.value FROM json_each(?) d "
        f"WHERE t.{table.rowid} = CAST(d.key AS INTEGER)"
    )
    changed = 0
    for batch in scan(connection, table, [source, target], where):
        derived = derive(connection, binding, (row[1] for row in batch))
        stale = {str(row[0]): new for row, new in zip(batch, derived, strict=True) if new != row[2]}
        if stale:
            connection.execute(update, (dumps(stale),))
            changed += len(stale)
    return changed


def ensure_binding_tables(connection: apsw.Connection, binding: Binding) -> None:
    _ensure_keyed(connection, binding.aliases, ("alias", "canonical"), ("alias",))
    if binding.rejected is not None:
        pair = ("left_value", "right_value")
        _ensure_keyed(connection, binding.rejected, pair, pair)


def _ensure_keyed(
    connection: apsw.Connection, name: str, required: tuple[str, ...], primary: tuple[str, ...]
) -> None:
    """A table made from a seed's header has no key: rebuild it, keeping the latest of each."""
    columns = (*required, "recorded_at")
    ensure_table(connection, name, dict.fromkeys(columns, "text"))
    table = find_table(connection, name)
    if table.primary_key == primary:
        return
    names = ", ".join(map(quoted, table.types))
    definitions = ", ".join(
        f"{column} TEXT NOT NULL" if column in required else f"{quoted(column)} {kind}"
        for column, kind in table.types.items()
    )
    connection.execute(
        f"ALTER TABLE {table.sql} RENAME TO _colony_unkeyed;"
        f"CREATE TABLE {table.sql} ({definitions}, PRIMARY KEY ({', '.join(primary)}));"
        f"REPLACE INTO {table.sql} ({names}) SELECT {names} FROM _colony_unkeyed "
        f"WHERE {' AND '.join(f'{column} IS NOT NULL' for column in required)} "
        f"ORDER BY recorded_at, {table.rowid};"
        "DROP TABLE _colony_unkeyed"
    )


def _compose(pair: re.Match[str]) -> str:
    composed = unicodedata.normalize("NFC", pair[0])
    return composed if len(composed) == 1 and composed <= "\xff" else pair[0]
