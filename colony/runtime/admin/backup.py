"""Copying a running colony so that the copy is what a crash at one instant would have left.

Every `cell.db` is frozen, then `colony.db` is pinned, and each cell thaws as soon as its own file
is pinned too. So the copy holds each write whose delivery it records as finished, and the receipt
of each write whose delivery it does not. Ingress and cells without a database go on throughout.
The gate signs nothing meanwhile, so its ledger is level with its head and not ahead of `colony.db`.
"""

from __future__ import annotations

from contextlib import AsyncExitStack, closing
from pathlib import Path

import trio
from attrs import field, frozen
from trio.to_thread import run_sync

from colony.cell import Lifetime
from colony.model.json import JsonObject
from colony.runtime.delivery.dispatcher import Dispatcher
from colony.runtime.gate.ledger_sync import LedgerSync
from colony.runtime.rewiring.rewirer import Rewirer
from colony.runtime.supervision.supervisors import Supervisors
from colony.storage.archive import Backup, explained, pin
from colony.storage.layout import Layout

# A handler that is frozen in mid-query might run into its timeout, so give it a chance to end.
_GRACE_SECONDS = 1.0


@frozen
class Backups:
    _layout: Layout
    _dispatcher: Dispatcher
    _supervisors: Supervisors
    _rewirer: Rewirer
    _ledger_sync: LedgerSync
    # Held for a whole backup, so that no blob is trimmed under it.
    lock: trio.Lock = field(factory=trio.Lock, init=False)

    async def write(self, target: Path) -> JsonObject:
        """Raises `ArchiveError`. If cancelled, it leaves a folder that `restore` refuses."""
        backup = Backup(self._layout, target)
        with explained():
            await run_sync(backup.begin)
            async with self.lock:
                async with self._rewirer.lock, self._ledger_sync.signing:
                    await run_sync(backup.copy_files)
                    await self._copy_databases(backup)
                return await run_sync(backup.end)

    async def _copy_databases(self, backup: Backup) -> None:
        async with AsyncExitStack() as stack:
            thaws = await self._freeze(stack)
            databases, own = await run_sync(backup.databases), self._layout.database
            journal = stack.enter_context(closing(await run_sync(pin, own)))
            for path in thaws.keys() - databases:
                await thaws[path].aclose()
            for path in sorted(databases - {own}, key=lambda path: path not in thaws):
                pinned = await run_sync(pin, path)
                if path in thaws:
                    await thaws[path].aclose()
                await run_sync(backup.copy_database, pinned, path)
            await run_sync(backup.copy_database, journal, own)

    async def _freeze(self, stack: AsyncExitStack) -> dict[Path, AsyncExitStack]:
        """Stop all use of every `cell.db`. Closing a file's stack thaws its cell."""
        supervisors, thaws = self._supervisors, {}
        stateful = [supervisors.of(node) for node in self._dispatcher.topology.cells()]
        stateful = [cell for cell in stateful if cell.kind.lifetime is not Lifetime.STATELESS]
        for cell in stateful:
            thaws[cell] = await stack.enter_async_context(AsyncExitStack())
            thaws[cell].enter_context(supervisors.held([cell.node.id]))
        await supervisors.quiesce([cell.node.id for cell in stateful], _GRACE_SECONDS)
        for cell in stateful:
            await thaws[cell].enter_async_context(cell.db_turn)
        return {self._layout.directory(h.node.address) / "cell.db": thaws[h] for h in stateful}
