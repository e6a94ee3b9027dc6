"""Cancelling and erasing a conversation, or all of one person's.

The log goes last. It is what says which conversations are a person's, so an erasure that is cut off
can be asked for again.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import apsw
import trio
from attrs import frozen

from colony.cell import Cell, Erasure, Invalid, Lifetime
from colony.cell.db import connect, forget_messages, has_content, transaction
from colony.model.json import JsonObject
from colony.runtime.admin.cancelling import Canceller
from colony.runtime.core.faults import Conflict, NotFound
from colony.runtime.core.services import Services
from colony.runtime.supervision.supervisor import Supervisor
from colony.runtime.supervision.supervisors import Supervisors
from colony.storage import erasing, gate_cases, turn_search
from colony.storage.erasing import Found, Subject
from colony.storage.journal import STORAGE_FAULTS

UNKNOWN = "nothing is stored under this id. An id begins with its source, as in chat:42"

_ELSEWHERE = (
    "backups, exports and the folders of pruned cells",
    "what model providers, tools and chat platforms were sent",
    "what an agent has read through a workshop",
    "what an error or a mutation has quoted in the daemon's log or in the history",
)
_OLD_PAGES = "deleted text in the free space of {}, until an erasure rewrites that file"


class _Erased(NamedTuple):
    rows: int = 0
    remains: str | None = None


@frozen
class Eraser:
    _services: Services
    _supervisors: Supervisors
    _canceller: Canceller
    _backup_lock: trio.Lock
    _rewiring_lock: trio.StrictFIFOLock
    _forget_rehearsals: Callable[[], Awaitable[None]]

    async def cancel(self, channel: str | None, user_id: str | None) -> JsonObject:
        """Raises `NotFound` for an id that the log does not have."""
        erasure = await self._resolve(channel, user_id)
        with self._canceller.closed(erasure), trio.CancelScope(shield=True):
            outcome = await self._canceller.cancel(erasure)
        if not (outcome.cancelled or (await self._find(erasure)).traces):
            raise NotFound(UNKNOWN)
        channels = sorted(erasure.channels)
        return {"channels": channels, "cancelled": outcome.cancelled, "busy": outcome.busy}

    async def erase(self, channel: str | None, user_id: str | None, *, vacuum: bool) -> JsonObject:
        """Raises `NotFound` or `Conflict`. Once it has begun, it ignores cancellation."""
        journal, layout = self._services.journal, self._services.layout
        erasure = await self._resolve(channel, user_id)
        subject = Subject(erasure.channels, erasure.user_id)
        async with self._backup_lock:
            with self._canceller.closed(erasure), trio.CancelScope(shield=True):
                if busy := (await self._canceller.cancel(erasure)).busy:
                    detail = f"{', '.join(busy)} is still at work on it. Nothing is erased yet"
                    raise Conflict("erasure_unfinished", f"{detail}; try again")
                found = await self._find(erasure)
                quoted = await journal.read(partial(gate_cases.quotes, channels=erasure.channels))
                if found.traces or quoted:
                    await self._forget_examples()
                cells = await self._erase_in_cells(erasure, found)
                counts = await journal.write(
                    partial(
                        erasing.delete, blobs=self._services.blobs, subject=subject, found=found
                    )
                )
        counts |= {str(path): cell.rows for path, cell in cells.items() if cell.rows}
        if not (quoted or any(counts.values())):
            raise NotFound(UNKNOWN)
        with trio.CancelScope(shield=True):
            await self._forget_examples()  # of a rehearsal that began before the log was cleared
        remains = [cell.remains for cell in cells.values() if cell.remains]
        with trio.CancelScope(shield=True):
            if not (vacuum and await self._rewrite()):
                remains.append(_OLD_PAGES.format(layout.database.name))
        if waiting := await journal.read(partial(erasing.count_waiting, subject=subject)):
            remains.append(f"messages that wait for an empty slot or for /colony: {waiting}")
        copies = layout.database.parent.glob(f"{layout.database.name}.format-*")
        remains += [f"{copy.name}, the copy from before an upgrade" for copy in copies]
        channels = sorted(erasure.channels)
        return {"channels": channels, "erased": counts, "remains": [*remains, *_ELSEWHERE]}

    async def _resolve(self, channel: str | None, user_id: str | None) -> Erasure:
        if user_id is None:
            return Erasure(frozenset([channel or ""]))
        read = partial(erasing.channels_of, user_id=user_id)
        return Erasure(frozenset(await self._services.journal.read(read)), user_id)

    async def _find(self, erasure: Erasure) -> Found:
        subject = Subject(erasure.channels, erasure.user_id)
        return await self._services.journal.read(partial(erasing.find, subject=subject))

    async def _forget_examples(self) -> None:
        await self._forget_rehearsals()
        async with self._rewiring_lock:  # The gate may be about to store some.
            await self._services.journal.write(gate_cases.drop_examples)

    async def _rewrite(self) -> bool:
        def rewrite(connection: apsw.Connection) -> bool:
            turn_search.purge(connection)
            return erasing.rewrite(connection)

        try:
            return await self._services.journal.alone(rewrite)
        except STORAGE_FAULTS:  # such as a disk without room for the copy
            return False

    async def _erase_in_cells(self, erasure: Erasure, found: Found) -> dict[str, _Erased]:
        erased: dict[str, _Erased] = {}
        async with self._rewiring_lock:
            for cell in [*self._supervisors.by_id.values()]:
                address = cell.node.address
                directory = self._services.layout.directory(address)
                if cell.kind.lifetime is Lifetime.STATELESS or not (directory / "cell.db").exists():
                    continue
                try:
                    async with cell.db_turn:
                        erased[address] = await trio.to_thread.run_sync(
                            _erase_in, cell, directory, erasure, found
                        )
                        for workers in cell.instances:
                            workers.cell.erased(erasure)
                except Invalid as error:
                    erased[address] = _Erased(0, f"all that {address} has stored: {error}")
                except (OSError, apsw.Error) as error:
                    detail = f"the cell.db of {address} cannot be changed: {error}; try again"
                    raise Conflict("erasure_unfinished", detail) from None
        return erased


def _erase_in(cell: Supervisor, directory: Path, erasure: Erasure, found: Found) -> _Erased:
    kind, address = cell.kind, cell.node.address
    with closing(connect(kind, kind.parse(cell.node.config.params), directory)) as connection:
        with transaction(connection):
            rows = kind.erase(connection, erasure)
            forgotten = forget_messages(connection, found.message_ids)
        reached = address in found.receivers
        if (rows or forgotten or reached) and not erasing.rewrite(connection):
            return _Erased(rows, _OLD_PAGES.format(f"the cell.db of {address}"))
        if reached and not _erases(kind) and has_content(connection):
            return _Erased(rows, f"what {address} has stored of the messages that it was sent")
        return _Erased(rows)


def _erases(kind: type[Cell[Any]]) -> bool:
    return any("erase" in vars(base) for base in kind.__mro__ if base is not Cell)
