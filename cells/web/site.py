"""The tables in memory, from which every request is served. `apply` says what viewers must hear."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import apsw
from attrs import define, field

from cells.web.drawing import Drawing
from cells.web.ops import Change, Deleted
from cells.web.rows import KINDS, Asset, Component, Object, Page, from_table, stored_rows
from cells.web.template import MAX_DEPTH
from colony.cell import Invalid, JsonObject


@define
class Damage:
    """What a message has changed on one page."""

    whole: bool = False
    title: bool = False
    slots: set[str] = field(factory=set)  # children of the root


class Site:
    def __init__(self) -> None:
        self.objects: dict[str, Object] = {}
        self.components: dict[str, Component] = {}
        self.children: dict[str | None, set[str]] = {}
        self.pages: dict[str, Page] = {}
        self.assets: dict[str, Asset] = {}
        self._routes: dict[str, set[str]] = {}  # by root
        self._drawings: dict[str, Drawing] = {}  # by route

    @classmethod
    def load(cls, skip: Callable[[str], object], connection: apsw.Connection) -> Site:
        """A faulty row is reported to `skip` and left out."""
        site = cls()
        for kind in KINDS.values():
            for stored in stored_rows(connection, kind):
                try:
                    row = from_table(kind, stored)
                except Invalid as error:
                    skip(str(error))
                    continue
                if isinstance(row, Asset):
                    site.assets["/" + row.path.removeprefix("/")] = row
                else:
                    site._store(row)
        return site

    def drawing(self, route: str) -> Drawing:
        if route not in self._drawings:
            self._drawings[route] = Drawing(self, self.pages[route].root)
        return self._drawings[route]

    def diff(self, route: str, damage: Damage) -> JsonObject:
        drawing = self.drawing(route)
        diff = drawing.tree() if damage.whole else drawing.slots(damage.slots)
        return diff | {"t": self.pages[route].title} if damage.title else diff

    def apply(self, changes: Iterable[Change]) -> dict[str, Damage]:
        """The damage by route."""
        damage: dict[str, Damage] = {}
        for change in changes:
            if isinstance(change, Component):
                self._spoil(self.pages, damage)
            elif isinstance(change, Page):
                self._spoil([change.route], damage)
                damage[change.route].title |= (
                    self.pages.get(change.route, change).title != change.title
                )
            else:
                self._note(change, damage)
            self._store(change)
        return damage

    def _note(self, change: Object | Deleted, damage: dict[str, Damage]) -> None:
        old = self.objects.get(change.id)
        new = change if isinstance(change, Object) else None
        in_place = old and new and (old.parent, old.ord) == (new.parent, new.ord)
        lines = [self._line(found) for found in ([new] if in_place else [old, new]) if found]
        for line in lines:
            for height, id_ in enumerate(line):
                for route in self._routes.get(id_, ()):
                    if not in_place or height == 0:
                        self._spoil([route], damage)
                        continue
                    damage.setdefault(route, Damage()).slots.add(line[height - 1])
                    if drawing := self._drawings.get(route):
                        drawing.forget(line[:height])

    def _line(self, start: Object) -> list[str]:
        """Its id, then those above it, as far as a page could show it."""
        line, parent = [start.id], start.parent
        while parent is not None and parent not in line and len(line) <= MAX_DEPTH:
            line.append(parent)
            parent = self.objects[parent].parent if parent in self.objects else None
        return line

    def _spoil(self, routes: Iterable[str], damage: dict[str, Damage]) -> None:
        for route in routes:
            self._drawings.pop(route, None)
            damage.setdefault(route, Damage()).whole = True

    def _store(self, change: Change) -> None:
        if isinstance(change, Component):
            self.components[change.name] = change
        elif isinstance(change, Page):
            if before := self.pages.get(change.route):
                self._routes[before.root].remove(change.route)
            self.pages[change.route] = change
            self._routes.setdefault(change.root, set()).add(change.route)
        else:
            if old := self.objects.pop(change.id, None):
                self.children[old.parent].remove(old.id)
                if not self.children[old.parent]:
                    del self.children[old.parent]
            if isinstance(change, Object):
                self.objects[change.id] = change
                self.children.setdefault(change.parent, set()).add(change.id)
