"""The four tables, and a value for a row of each. Making one checks it, or raises `Invalid`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import ClassVar, Literal, TypeVar

import apsw
import attrs
import orjson
from attrs import field, frozen

from cells.web.template import GLASS, Template
from colony.cell import (
    Invalid,
    Json,
    JsonObject,
    between,
    is_storable,
    not_empty,
    param,
    structure,
    suggestion,
)
from colony.toolkit.seeds import to_sql

SCHEMA = """
CREATE TABLE IF NOT EXISTS objects (
    id TEXT PRIMARY KEY, parent TEXT, component TEXT NOT NULL, ord INTEGER NOT NULL DEFAULT 0,
    props TEXT NOT NULL DEFAULT '{}');
CREATE INDEX IF NOT EXISTS objects_by_parent ON objects (parent, ord);
CREATE TABLE IF NOT EXISTS components (
    name TEXT PRIMARY KEY, template TEXT NOT NULL, prop_schema TEXT NOT NULL DEFAULT '{}',
    editable TEXT NOT NULL DEFAULT '[]', layer TEXT NOT NULL DEFAULT 'content');
CREATE TABLE IF NOT EXISTS pages (
    route TEXT PRIMARY KEY, root TEXT NOT NULL, title TEXT NOT NULL DEFAULT '');
CREATE TABLE IF NOT EXISTS assets (
    path TEXT PRIMARY KEY, content_type TEXT NOT NULL, body BLOB NOT NULL);
"""

_JSON_COLUMNS = ("props", "prop_schema", "editable")


def _route_fault(route: str) -> str | None:
    if not re.fullmatch("/|(/[a-z0-9-]+)+", route):
        return "must be /, or segments of a-z, 0-9 and - with no slash at the end"
    return "the segment live is reserved" if "live" in route.split("/") else None


def _content_type_fault(text: str) -> str | None:
    return None if re.fullmatch("[!-~]([ -~]*[!-~])?", text) else "must be a media type"


def _depth_fault(value: Json) -> str | None:
    return None if is_storable(value) else "is nested too deeply"


@frozen(kw_only=True)
class Object:
    table: ClassVar = "objects"

    id: str = param(doc="Unique in the cell.", check=not_empty)
    component: str
    parent: str | None = None
    ord: int = param(
        doc="Its place among its siblings.", default=0, check=between(-(2**63), 2**63 - 1)
    )
    props: dict[str, Json] = param(doc="What fills the template.", factory=dict, check=_depth_fault)


@frozen(kw_only=True)
class Component:
    table: ClassVar = "components"

    name: str = param(doc="Unique in the cell.", check=not_empty)
    template: str
    prop_schema: dict[str, Json] = param(doc="Each prop's type.", factory=dict, check=_depth_fault)
    editable: list[str] = field(factory=list)
    layer: Literal["content", "navigation"] = "content"
    parsed: Template = field(init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "parsed", Template.parse(self.template, self.prop_schema))
        self.require_declared("editable", self.editable)
        if self.layer != "navigation" and self.parsed.uses_glass:
            raise Invalid("layer", f"must be navigation to use {', '.join(sorted(GLASS))}")

    def require_declared(self, key: str, props: list[str]) -> None:
        for prop in props:
            if prop not in self.prop_schema:
                hint = suggestion(prop, list(self.prop_schema))
                raise Invalid(key, f"the component '{self.name}' declares no prop '{prop}'.{hint}")


@frozen(kw_only=True)
class Page:
    table: ClassVar = "pages"

    route: str = param(doc="Its path below the mount.", check=_route_fault)
    root: str
    title: str = ""


@frozen(kw_only=True)
class Asset:
    table: ClassVar = "assets"

    path: str = param(doc="Its path below the mount.", check=not_empty)
    content_type: str = param(doc="Sent as it is.", check=_content_type_fault)
    body: Json

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.body, str | bytes):
            raise Invalid("body", "expected a string")


Row = Object | Component | Page | Asset
KINDS: dict[str, type[Row]] = {kind.table: kind for kind in (Object, Component, Page, Asset)}
R = TypeVar("R", bound=Row)
T = TypeVar("T")


def columns(kind: type[attrs.AttrsInstance]) -> list[str]:
    """The key comes first."""
    return [column.name for column in attrs.fields(kind) if column.init]


def parse(kind: type[T], given: JsonObject) -> T:
    """Null stands for the default."""
    return structure(kind, {key: value for key, value in given.items() if value is not None})


def from_stored(kind: type[R], stored: JsonObject) -> R:
    """A table, and so a seed that was exported from one, holds its JSON columns as text."""
    decoded = {}
    for key in _JSON_COLUMNS:
        if isinstance(text := stored.get(key), str):
            try:
                decoded[key] = orjson.loads(text)
            except orjson.JSONDecodeError:
                raise Invalid(key, "is not JSON") from None
    return parse(kind, stored | decoded)


def from_table(kind: type[R], stored: JsonObject) -> R:
    """An import checks no row, so even a stored one may be faulty."""
    try:
        return from_stored(kind, stored)
    except Invalid as error:
        raise Invalid(f"{kind.table} {stored[columns(kind)[0]]!r}", str(error)) from None


def stored_rows(connection: apsw.Connection, kind: type[Row]) -> Iterator[JsonObject]:
    names = columns(kind)
    for values in connection.execute(f"SELECT {', '.join(names)} FROM {kind.table}").fetchall():
        yield dict(zip(names, values, strict=True))


def find(connection: apsw.Connection, kind: type[R], key: str) -> R | None:
    names = columns(kind)
    query = f"SELECT {', '.join(names)} FROM {kind.table} WHERE {names[0]} = ?"
    for values in connection.execute(query, (key,)).fetchall():
        return from_table(kind, dict(zip(names, values, strict=True)))
    return None


def save(connection: apsw.Connection, row: Row) -> None:
    names = columns(type(row))
    connection.execute(
        f"REPLACE INTO {row.table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})",
        [to_sql(getattr(row, name)) for name in names],
    )
