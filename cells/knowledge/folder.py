"""Keeping the entries equal to the files of a folder.

It looks at each file's stamp again and again, which works on every file system and misses nothing
that happened while the colony was down. A file's passages and its stamp change in one transaction.
"""

import time
from collections.abc import Callable
from functools import partial

import apsw
import trio

from cells.knowledge import documents, entries
from cells.knowledge.status import Status
from colony.cell import CellContext

POLL_SECONDS = 1.0
MAX_NAMED = 50


class Folder:
    def __init__(
        self, path: str, context: CellContext, status: Status, changed: Callable[[], None]
    ) -> None:
        self.indexed = trio.Event()  # every file has been looked at once
        self._path, self._context, self._status, self._changed = path, context, status, changed
        self._known: dict[str, str] | None = None
        self._unreadable: dict[str, tuple[str, str]] = {}  # the stamp that failed, and why

    def reload(self) -> None:
        self._known = None

    async def run(self) -> None:
        while True:
            start = time.monotonic()
            stamps, faults = await trio.to_thread.run_sync(
                documents.scan, self._context.directory / self._path, abandon_on_cancel=True
            )
            # However large the folder, scanning takes no more than a tenth of the time.
            pause = max(POLL_SECONDS, 10 * (time.monotonic() - start))
            try:
                await self._follow(stamps)
                self._status.fine("files")
            except apsw.Error as error:
                self._status.trouble("files", f"cell.db cannot take the documents: {error}")
            self._report(faults | {name: why for name, (_, why) in self._unreadable.items()})
            self.indexed.set()
            await trio.sleep(pause)

    async def _follow(self, stamps: dict[str, str]) -> None:
        context, failed = self._context, self._unreadable
        if (known := self._known) is None:
            known = self._known = await context.db.read(entries.stamps)
        for source in [name for name, (stamp, _) in failed.items() if stamps.get(name) != stamp]:
            del failed[source]
        for source in known.keys() - stamps:
            await context.db.write(partial(entries.drop_file, source=source))
            del known[source]
        due = sorted(name for name in stamps.keys() - failed if known.get(name) != stamps[name])
        for done, source in enumerate(due):
            if done:
                self._status.progress("files", f"indexing: {done} of {len(due)} files read")
            try:
                await self._index(source, stamps[source])
                known[source] = stamps[source]
            except documents.Unreadable as error:
                await context.db.write(partial(entries.drop_file, source=source))
                known.pop(source, None)
                failed[source] = stamps[source], str(error)

    async def _index(self, source: str, stamp: str) -> None:
        context = self._context
        path = context.directory / self._path / source
        content, digest = await trio.to_thread.run_sync(documents.load, path)
        if not await context.db.write(lambda c: entries.restamp(c, source, stamp, digest)):
            texts = await documents.read(path, content, context.children, context.log)
            await context.db.write(lambda c: entries.put_file(c, source, stamp, digest, texts))
            self._changed()

    def _report(self, faults: dict[str, str]) -> None:
        named = [f"{name} ({why})" for name, why in sorted(faults.items())[:MAX_NAMED]]
        if len(faults) > MAX_NAMED:
            named.append(f"and {len(faults) - MAX_NAMED} more")
        if named:
            self._status.trouble("unreadable", f"cannot read in {self._path}: {', '.join(named)}")
        else:
            self._status.fine("unreadable")
