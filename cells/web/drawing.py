"""A page as HTML: one slot for each child of its root, and the root's own text around them.

Each object's HTML is kept, so a changed prop redraws only the way from its object up to its slot.
"""

from collections.abc import Iterable, Mapping
from collections.abc import Set as AbstractSet
from typing import Protocol

from cells.web.markup import contain
from cells.web.rows import Component, Object
from cells.web.template import MAX_DEPTH
from colony.cell import JsonObject

# Templates that place their children twice double the page with each level.
MAX_CHARS = 16 * 1024 * 1024
TOO_LARGE = "<!-- too large to draw -->"


class Source(Protocol):
    @property
    def objects(self) -> Mapping[str, Object]: ...

    @property
    def components(self) -> Mapping[str, Component]: ...

    @property
    def children(self) -> Mapping[str | None, AbstractSet[str]]: ...


class Drawing:
    """Good for as long as only the props of objects below the root change."""

    def __init__(self, source: Source, root: str) -> None:
        self._source, self._root = source, root
        self._html: dict[str, str] = {}
        parts, children = self._parts(root), self._children(root)
        drawn = [self._draw(child, 1) for child in children] if len(parts) > 1 else []
        if not _fits(parts, drawn):
            parts, children = [TOO_LARGE], []
        parts = contain(parts, None, [])
        self._slots = children * (len(parts) - 1)
        self._places: dict[str, list[int]] = {}
        for place, child in enumerate(self._slots):
            self._places.setdefault(child, []).append(place)
        self._statics = parts[:1]
        for part in parts[1:]:
            self._statics += [""] * len(children)
            self._statics[-1] += part

    def tree(self) -> JsonObject:
        return self.slots(self._places) | {"s": self._statics}

    def slots(self, children: Iterable[str]) -> JsonObject:
        places = ((place, child) for child in children for place in self._places.get(child, ()))
        return {str(place): self._draw(child, 1) for place, child in places}

    def html(self) -> str:
        pairs = zip(self._slots, self._statics[1:], strict=True)
        return self._statics[0] + "".join(self._draw(child, 1) + after for child, after in pairs)

    def forget(self, ids: Iterable[str]) -> None:
        for id_ in ids:
            self._html.pop(id_, None)

    def _draw(self, id_: str, depth: int) -> str:
        if (html := self._html.get(id_)) is None:
            parts = self._parts(id_)
            below = self._children(id_) if len(parts) > 1 and depth < MAX_DEPTH else []
            drawn = [self._draw(child, depth + 1) for child in below]
            parts = contain(parts, id_, drawn)
            html = "".join(drawn).join(parts) if _fits(parts, drawn) else TOO_LARGE
            self._html[id_] = html
        return html

    def _parts(self, id_: str) -> list[str]:
        found = self._source.objects.get(id_)
        if found is None or (component := self._source.components.get(found.component)) is None:
            return [""]
        return component.parsed.fill(found.props, MAX_CHARS) or [TOO_LARGE]

    def _children(self, id_: str) -> list[str]:
        # An object has one parent, so any ring that a page can reach passes through its root.
        objects, ids = self._source.objects, self._source.children.get(id_, frozenset())
        return sorted(ids - {self._root}, key=lambda child: (objects[child].ord, child))


def _fits(parts: list[str], children: list[str]) -> bool:
    inner = sum(map(len, children)) + len(children)
    return sum(map(len, parts)) + inner * (len(parts) - 1) <= MAX_CHARS
