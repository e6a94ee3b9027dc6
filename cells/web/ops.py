"""The operations. Each checks all it needs before it writes, so a refused one leaves no trace."""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import apsw
import attrs
from attrs import frozen

from cells.web.rows import Component, Object, Page, find, from_table, parse, save, stored_rows
from colony.cell import CellError, Invalid, Json, JsonObject, suggestion

_IS_ABOVE = """
WITH RECURSIVE line(id) AS (VALUES (?) UNION SELECT parent FROM objects JOIN line USING (id))
SELECT 1 FROM line WHERE id = ?
"""


class Deleted(NamedTuple):
    id: str


Change = Object | Component | Page | Deleted


@frozen
class _Target:
    id: str


@frozen
class _Update:
    id: str
    props: dict[str, Json]


@frozen
class _Query:
    id: str | None = None
    route: str | None = None


def define(connection: apsw.Connection, args: JsonObject) -> Change | None:
    component = parse(Component, {key: args[key] for key in args if key != "replace"})
    if args.get("replace") is False and find(connection, Component, component.name):
        return None
    save(connection, component)
    return component


def create(connection: apsw.Connection, args: JsonObject) -> Change:
    new = parse(Object, args | {"id": _free_id(connection)} if args.get("id") is None else args)
    component = component_named(connection, new.component)
    component.require_declared("props", list(new.props))
    if find(connection, Object, new.id):
        raise Invalid("id", f"there is an object '{new.id}' already")
    _refuse_ring(connection, new)
    if new.parent is not None and component.parsed.uses_glass:
        parent = find(connection, Object, new.parent)
        outer = parent and find(connection, Component, parent.component)
        if outer and outer.parsed.uses_glass:
            raise Invalid(
                "parent", f"'{new.component}' is glass, and so is '{outer.name}' above it"
            )
    save(connection, new)
    return new


def update(connection: apsw.Connection, args: JsonObject) -> Change:
    request = parse(_Update, args)
    old = object_named(connection, request.id)
    component_named(connection, old.component).require_declared("props", list(request.props))
    save(connection, new := _changed(old, {"props": old.props | request.props}))
    return new


def move(connection: apsw.Connection, args: JsonObject) -> Change:
    old = object_named(connection, parse(_Target, args).id)
    place = {"parent": args["parent"]} if "parent" in args else {}
    if args.get("ord") is not None:
        place["ord"] = args["ord"]
    if not place:
        raise Invalid("", "give parent, ord or both")
    _refuse_ring(connection, new := _changed(old, place))
    save(connection, new)
    return new


def delete(connection: apsw.Connection, args: JsonObject) -> Change:
    """It does not read the row, so it also removes a faulty one."""
    id_ = parse(_Target, args).id
    if not connection.execute("SELECT 1 FROM objects WHERE id = ?", (id_,)).get:
        raise _unknown_object(id_)
    children = "SELECT id FROM objects WHERE parent = ? ORDER BY ord, id LIMIT 10"
    if found := [str(child) for (child,) in connection.execute(children, (id_,))]:
        raise Invalid("id", f"'{id_}' has children; delete or move them first: {', '.join(found)}")
    connection.execute("DELETE FROM objects WHERE id = ?", (id_,))
    return Deleted(id_)


def set_page(connection: apsw.Connection, args: JsonObject) -> Change:
    page = parse(Page, args)
    object_named(connection, page.root)
    save(connection, page)
    return page


def query(connection: apsw.Connection, args: JsonObject) -> JsonObject:
    request = parse(_Query, args)
    if request.id is not None:
        return {"object": attrs.asdict(object_named(connection, request.id))}
    if request.route is None:
        raise Invalid("", "give id or route")
    if (page := find(connection, Page, request.route)) is None:
        routes = [str(route) for (route,) in connection.execute("SELECT route FROM pages LIMIT 50")]
        raise Invalid("route", f"there is no such page.{suggestion(request.route, routes)}")
    objects = [from_table(Object, stored) for stored in stored_rows(connection, Object)]
    objects.sort(key=lambda found: (found.parent or "", found.ord, found.id))
    return {"route": page.route, "root": page.root, "objects": list(map(attrs.asdict, objects))}


WRITES: dict[str, Callable[[apsw.Connection, JsonObject], Change | None]] = {
    "component.define": define,
    "object.create": create,
    "object.update": update,
    "object.move": move,
    "object.delete": delete,
    "page.set": set_page,
}


def object_named(connection: apsw.Connection, id_: str) -> Object:
    if (found := find(connection, Object, id_)) is None:
        raise _unknown_object(id_)
    return found


def component_named(connection: apsw.Connection, name: str) -> Component:
    if (found := find(connection, Component, name)) is None:
        known = [str(n) for (n,) in connection.execute("SELECT name FROM components LIMIT 50")]
        raise CellError(
            "unknown_component", f"there is no component '{name}'.{suggestion(name, known)}"
        )
    return found


def _unknown_object(id_: str) -> CellError:
    return CellError("unknown_object", f"there is no object '{id_}'")


def _changed(old: Object, changes: JsonObject) -> Object:
    return parse(Object, attrs.asdict(old, recurse=False) | changes)


def _free_id(connection: apsw.Connection) -> str:
    """After a delete, the number that follows the count may be taken."""
    numbers = count(connection.execute("SELECT count(*) FROM objects").get + 1)
    return next(f"obj-{n}" for n in numbers if find(connection, Object, f"obj-{n}") is None)


def _refuse_ring(connection: apsw.Connection, placed: Object) -> None:
    if connection.execute(_IS_ABOVE, (placed.parent, placed.id)).get:
        raise Invalid("parent", f"'{placed.id}' would lie inside itself")
