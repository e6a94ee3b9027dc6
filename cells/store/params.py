"""What a store declares: its tables, their search indexes and their canonical bindings."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import ClassVar, Literal

from attrs import frozen

from colony.cell import Invalid, Json, at_least, not_empty, param, structure
from colony.toolkit.tables import RUNTIME_TABLES

ColumnType = Literal["text", "int", "json"]

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,62}")
_RESERVED = re.compile(r"sqlite_.*|.*_fts", re.IGNORECASE)
# The parts of an index, and SQLite's table functions, which a table of the same name would hide.
_RESERVED_TABLE = re.compile(
    r"_colony_.*|.*_fts_(data|idx|docsize|config|content)|json_each|pragma_table_(info|list)",
    re.IGNORECASE,
)


@frozen
class Binding:
    closed: ClassVar[bool] = True

    source: str
    target: str
    aliases: str
    normalize: bool = False
    rejected: str | None = None


@frozen
class Bindings:
    """One table's bindings, written as an object or as an array of them."""

    each: tuple[Binding, ...]

    @classmethod
    def from_json(cls, raw: Json) -> Bindings:
        if raw == []:
            raise Invalid("", "must not be empty")
        listed = raw if isinstance(raw, list) else [raw]
        return cls(tuple(structure(Binding, item, closed=True) for item in listed))


@frozen
class Params:
    schema: dict[str, dict[str, ColumnType]] = param(
        doc="The tables: `{table: {column: type}}`, each type `text`, `int` or `json`.",
        check=not_empty,
    )
    fts: dict[str, tuple[str, ...]] = param(
        factory=dict, doc="The `text` or `json` columns that `search` looks in, by table."
    )
    canonical: dict[str, Bindings] = param(
        factory=dict, doc="A canonical binding, or an array of them, by table."
    )
    write_surface: Literal["open", "internal"] = param(
        default="open", doc="With `internal`, only cells under the store's parent may write."
    )
    query_timeout_ms: int | None = param(
        default=None,
        mutable=True,
        check=at_least(0),
        doc="The time allowed for each operation. One that runs out is rolled back.",
    )

    def __attrs_post_init__(self) -> None:
        for table, columns in self.schema.items():
            check_table(f"schema.{table}", table, columns)
        tables = [*self.schema]
        _check_distinct("schema", tables)
        for table, indexed in self.fts.items():
            self._check_index(f"fts.{table}", table, indexed)
        for table, bindings in self.canonical.items():
            self._check_bindings(f"canonical.{table}", table, bindings.each)
            tables += [n for b in bindings.each for n in (b.aliases, b.rejected) if n is not None]
            _check_distinct(f"canonical.{table}", tables)

    def bindings(self, table: str) -> tuple[Binding, ...]:
        return self.canonical[table].each if table in self.canonical else ()

    def _declared(self, place: str, table: str) -> Mapping[str, str]:
        if table not in self.schema:
            raise Invalid(place, "is not a table in schema")
        return self.schema[table]

    def _check_index(self, place: str, table: str, indexed: tuple[str, ...]) -> None:
        declared = self._declared(place, table)
        if not indexed:
            raise Invalid(place, "must not be empty")
        _check_distinct(place, list(indexed))
        for name in indexed:
            if declared.get(name) not in ("text", "json"):
                raise Invalid(place, f"{name} is not a text or json column of {table}")
            if name.lower() == "rowid":
                raise Invalid(place, f"a column named {name} cannot be indexed")
        if "rank" in map(str.lower, declared):
            raise Invalid(place, "a table with an index cannot have a column named rank")

    def _check_bindings(self, place: str, table: str, bindings: tuple[Binding, ...]) -> None:
        declared = self._declared(place, table)
        bound = [name for binding in bindings for name in (binding.source, binding.target)]
        for name in bound:
            if declared.get(name) != "text":
                raise Invalid(place, f"{name} is not a text column of {table}")
        _check_distinct(place, bound)
        for binding in bindings:
            _check_table_name(f"{place}.aliases", binding.aliases)
            if binding.rejected is not None:
                _check_table_name(f"{place}.rejected", binding.rejected)


def check_table(place: str, table: str, columns: Mapping[str, str]) -> None:
    """Raise `Invalid` unless a store may create this table."""
    _check_table_name(place, table)
    if not columns:
        raise Invalid(place, "needs at least one column")
    for name in columns:
        _check_name(place, name)
    _check_distinct(place, list(columns))


def _check_name(place: str, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise Invalid(
            place, f"{name!r} is not a name: use 1 to 63 letters, digits and _, no digit first"
        )
    if _RESERVED.fullmatch(name):
        raise Invalid(
            place, f"{name} is reserved: a name may not start with sqlite_ or end in _fts"
        )


def _check_table_name(place: str, name: str) -> None:
    _check_name(place, name)
    if name.lower() in RUNTIME_TABLES or _RESERVED_TABLE.fullmatch(name):
        raise Invalid(place, f"the table name {name} is reserved; choose another")


def _check_distinct(place: str, names: list[str]) -> None:
    seen = set()
    for name in names:
        if name.lower() in seen:
            raise Invalid(place, f"{name} is used twice (letter case makes no difference)")
        seen.add(name.lower())
