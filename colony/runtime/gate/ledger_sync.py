"""Opens the trust store when it is first needed, and keeps it in step with `colony.db`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import apsw
import structlog
import trio
from trio.to_thread import run_sync

from colony.model.json import Json
from colony.model.message import Role
from colony.model.topology import Topology
from colony.runtime.core.services import Services
from colony.runtime.gate import cases
from colony.storage import gate_cases
from colony.storage.journal import JournalUnavailable

if TYPE_CHECKING:
    from colony.runtime.gate.tools import Adviser
    from colony.runtime.gate.trust_store import TrustStore

DELAY_SECONDS = 0.25
RETRY_SECONDS = 10.0
_BATCH = 32

log = structlog.get_logger("gate")


class TrustStoreUnavailable(JournalUnavailable):
    """A file of the gate cannot be opened. The text names it."""


class LedgerSync:
    def __init__(self, services: Services, topology: Callable[[], Topology]) -> None:
        self.path = services.layout.root / "gate.db"
        # While it is held, the ledger and its head stand still.
        self.signing = trio.Lock()
        self._services = services
        self._topology = topology
        self._store: TrustStore | None = None
        self._adviser: Adviser | None = None
        self._opening = trio.Lock()
        self._behind = True  # the store may lack an outcome
        self._due = False

    async def store(self) -> TrustStore:
        """As it is. What a case has come to since the last `sign` may be missing."""
        if self._store is None:
            async with self._opening:
                self._store = self._store or await run_sync(self._open)
        return self._store

    async def current(self) -> TrustStore:
        """With every outcome learnt and every tick made. As a rule this does not wait."""
        if self._behind:
            await self.sign()
        store = await self.store()
        if self._services.clock.now() >= store.next_tick:
            await run_sync(store.refresh)
        return store

    async def consult(self, tool: str, args: Json, role: Role, caller: str | None) -> Json:
        await self.sign()
        store = await self.current()
        async with self._opening:
            self._adviser = self._adviser or await run_sync(self._open_adviser)
        return await run_sync(self._adviser.answer, store, tool, args, role, caller)

    async def sign(self) -> None:
        """Enter all that `colony.db` has committed."""
        journal = self._services.journal
        async with self.signing:
            try:
                while stored := await journal.read(partial(gate_cases.unsigned, limit=_BATCH)):
                    await run_sync(_enter, await self.store(), stored)
                    await journal.write(partial(gate_cases.mark_signed, stored=stored))
                    if len(stored) < _BATCH:
                        break
            except Exception:
                self._behind = True
                raise
            self._behind = False

    def sign_soon(self, delay: float = DELAY_SECONDS) -> None:
        if not self._due:
            self._due = True
            self._services.tasks.spawn(self._sign_after, delay)

    async def try_to_sign(self) -> None:
        try:
            await self.sign()
        except Exception as error:  # The cases stay in colony.db, and the colony goes on.
            log.error("ledger_behind", cause=str(error))
            self.sign_soon(RETRY_SECONDS)

    async def finish(self) -> None:
        if self._due:
            await self.try_to_sign()

    def close(self) -> None:
        if self._store is not None:
            self._store.kernel.close()
        if self._adviser is not None:
            self._adviser.close()

    async def _sign_after(self, delay: float) -> None:
        await trio.sleep(delay)
        self._due = False
        await self.try_to_sign()

    def _open(self) -> TrustStore:
        from colony.runtime.gate.trust_store import TrustStore

        try:
            return TrustStore(self.path, self._services.settings, self._services.clock.now)
        except (ValueError, OSError, apsw.Error) as error:
            raise TrustStoreUnavailable(
                f"gate.db or a file beside it is unusable: {error}"
            ) from error

    def _open_adviser(self) -> Adviser:
        from colony.runtime.gate.tools import Adviser

        try:
            return Adviser(self._services, self._topology)
        except (ValueError, apsw.Error) as error:
            raise TrustStoreUnavailable(f"kernel.db is unusable: {error}") from error


def _enter(store: TrustStore, stored: list[str]) -> None:
    store.enter([cases.parse(text) for text in stored])
