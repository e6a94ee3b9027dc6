"""The pages and who is watching them. A write reaches `cell.db`, then memory, then the viewers."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from html import escape

import apsw
import orjson
import trio
from attrs import define

from cells.web import ops
from cells.web.frames import Frame, Refused
from cells.web.outbox import Outbox
from cells.web.site import Damage, Site
from cells.web.template import as_text
from colony.cell import CellContext, CellError, Invalid, Json, QueryTimeout, dumps


@define(eq=False)
class Viewer:
    join: Frame
    route: str
    session_id: str
    outbox: Outbox
    behind: bool = False  # it has missed a diff, and the whole tree is on its way


class Stage:
    def __init__(self, context: CellContext, timeout_ms: int) -> None:
        self.site = Site()
        self.ready = trio.Event()
        self._context, self._timeout_ms = context, timeout_ms
        self._viewers: dict[str, set[Viewer]] = {}  # by route
        self._turn = trio.Lock()  # held from a change of the rows to the same change of `site`

    async def load(self) -> None:
        def skip(fault: str) -> None:
            self._context.log.warning("a stored row cannot be shown", fault=fault)

        async with self._turn:
            self.site = await self._context.db.read(partial(Site.load, skip))
            self.ready.set()
            self._tell(dict.fromkeys(self.site.pages, Damage(whole=True)))

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[list[ops.Change]]:
        """Fill the list with what is committed. It is shown unless the block raises."""
        async with self._turn:
            changes: list[ops.Change] = []
            yield changes
            self._tell(self.site.apply(changes))

    async def edit(self, id_: str, prop: str, value: Json) -> None:
        """A viewer's own write, or `Refused`."""

        def write(connection: apsw.Connection) -> ops.Change:
            component = ops.component_named(connection, ops.object_named(connection, id_).component)
            if prop not in component.editable:
                raise CellError("not_editable", prop)
            # Else any visitor could run a script in the browsers of all the others.
            safe = escape(as_text(value)) if component.prop_schema[prop] == "html" else value
            return ops.update(connection, {"id": id_, "props": {prop: safe}})

        try:
            async with self.changing() as changes:
                changes.append(await self._context.db.write(write, timeout_ms=self._timeout_ms))
        except (CellError, Invalid, QueryTimeout, apsw.Error) as error:
            raise Refused(error_code(error)) from None

    def enter(self, viewer: Viewer) -> None:
        self._viewers.setdefault(viewer.route, set()).add(viewer)

    def leave(self, viewer: Viewer) -> None:
        self._viewers[viewer.route].remove(viewer)
        viewer.behind = False

    def _tell(self, damage: dict[str, Damage]) -> None:
        for route, harm in damage.items():
            if not (viewers := self._viewers.get(route)):
                continue
            encoded = orjson.Fragment(dumps(self.site.diff(route, harm)))
            for viewer in viewers:
                if viewer.behind:
                    continue
                if viewer.outbox.full:
                    viewer.behind = True
                    viewer.outbox.add(partial(self._catch_up, viewer))
                else:
                    viewer.outbox.add(viewer.join.push("diff", encoded))

    def _catch_up(self, viewer: Viewer) -> str | None:
        if not viewer.behind:
            return None
        viewer.behind = False
        everything = Damage(whole=True, title=True)
        return viewer.join.push("diff", self.site.diff(viewer.route, everything))


def error_code(error: Exception) -> str:
    if isinstance(error, CellError):
        return error.code
    if isinstance(error, Invalid):
        return "invalid_input"
    return "query_timeout" if isinstance(error, QueryTimeout) else "sql_error"
