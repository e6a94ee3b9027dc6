"""The supervisors of all cells, and what is done to many of them at once."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial

import attrs
import trio

from colony.model.address import Address
from colony.model.node import Node
from colony.model.topology import Topology
from colony.runtime.supervision.awake_limiter import AwakeLimiter
from colony.runtime.supervision.cell_context import Environment
from colony.runtime.supervision.supervisor import Supervisor
from colony.storage import mail


class Supervisors:
    def __init__(
        self, environment: Environment, failed: Collection[str], paused: Collection[str]
    ) -> None:
        self.by_id: dict[str, Supervisor] = {}
        self._environment = environment
        self._dispatcher = environment.dispatcher
        self._limiter = AwakeLimiter()
        self._paused_ids = set(paused)
        self.adopt(Topology(), self._dispatcher.topology)
        for cell_id in self.by_id.keys() & failed:
            self.by_id[cell_id].mailbox.closed = True

    def of(self, node: Node) -> Supervisor:
        """The supervisor of a cell in the current topology."""
        return self.by_id[node.id]

    def adopt(
        self,
        old: Topology,
        new: Topology,
        revive: Collection[str] = (),
        succeeded: Collection[str] = (),
    ) -> list[Supervisor]:
        """Bring the supervisors in line with `new`. Returns those to notify."""
        touched = []
        if new.nodes is not old.nodes or revive:
            changed = [
                n for a, n in new.nodes.items() if old.nodes.get(a) is not n or n.id in revive
            ]
            kept = {node.id for node in changed}
            for address in old.nodes.keys() - new.nodes.keys() | {n.address for n in changed}:
                if (gone := old.nodes.get(address)) and gone.id not in kept and not gone.is_hive:
                    changed.append(attrs.evolve(gone, active=False))
            touched = [
                self._adopt(node, node.id in revive, node.id in succeeded)
                for node in changed
                if not node.is_hive
            ]
        return touched

    def _adopt(self, node: Node, revive: bool, succeeded: bool) -> Supervisor:
        if supervisor := self.by_id.get(node.id):
            supervisor.update(node, revive=revive, succeeded=succeeded)
        else:
            supervisor = Supervisor(self._environment, self._limiter, node)
            self.by_id[node.id] = supervisor
        supervisor.paused = self._is_paused(node.address)
        return supervisor

    @contextmanager
    def held(self, cell_ids: Collection[str]) -> Iterator[None]:
        """Inside the block these cells are not started and are handed no further message."""
        supervisors = self._existing(cell_ids)
        for supervisor in supervisors:
            supervisor.holds += 1
        try:
            yield
        finally:
            for supervisor in supervisors:
                supervisor.holds -= 1
                supervisor.notify()

    async def quiesce(self, cell_ids: Collection[str], seconds: float) -> None:
        """Give the handlers of held cells some time to finish."""
        with trio.move_on_after(seconds):
            for supervisor in self._existing(cell_ids):
                for workers in supervisor.instances:
                    await workers.quiet()

    async def stop(self, cell_ids: Collection[str]) -> None:
        """End held cells. Their databases are closed and their children gone when this returns."""
        async with trio.open_nursery() as nursery:
            for supervisor in self._existing(cell_ids):
                nursery.start_soon(supervisor.stop)

    async def retire(self, cell_ids: Collection[str]) -> None:
        """Like `stop`, but an instance with messages in hand goes on until it is done with them."""
        async with trio.open_nursery() as nursery:
            for supervisor in self._existing(cell_ids):
                if supervisor.running:
                    nursery.start_soon(supervisor.retire)

    @asynccontextmanager
    async def files_closed(self, cell_ids: Collection[str]) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for supervisor in self._existing(cell_ids):
                await stack.enter_async_context(supervisor.files_closed())
            yield

    def hand_over(self, forward: Mapping[str, str]) -> None:
        """Move any pause from each key to its value."""
        if paused := self._paused_ids & forward.keys():
            self._paused_ids = self._paused_ids - paused | {forward[old] for old in paused}
            self._apply_pauses()

    def is_starting(self, mount: str) -> bool:
        """Whether a cell that is not yet ready will serve under this name."""
        starting = (s for s in self.by_id.values() if (s.running or s.holds) and s.workers is None)
        return any(s.node.config.params.get("mount") == mount for s in starting)

    @property
    def paused(self) -> list[Address]:
        """The cells and hives that were paused by name."""
        nodes = self._dispatcher.topology.nodes.values() if self._paused_ids else ()
        return [node.address for node in nodes if node.id in self._paused_ids]

    async def set_paused(self, node: Node, paused: bool) -> None:
        """Durably make the mail of a cell, or of all cells in a hive, wait or flow again."""
        store = partial(mail.set_paused, node_id=node.id, paused=paused)
        await self._environment.services.journal.write(store)
        (self._paused_ids.add if paused else self._paused_ids.discard)(node.id)
        self._apply_pauses()

    def _apply_pauses(self) -> None:
        for supervisor in self.by_id.values():
            supervisor.paused = self._is_paused(supervisor.node.address)
            supervisor.notify()

    @property
    def busy(self) -> list[Supervisor]:
        """The cells with work that will go on by itself."""
        return [cell for cell in self.by_id.values() if cell.mailbox.depth and _is_busy(cell)]

    def _is_paused(self, address: Address) -> bool:
        if not self._paused_ids:
            return False
        nodes = self._dispatcher.topology.nodes
        path = (address, *address.ancestors())
        return any(a in nodes and nodes[a].id in self._paused_ids for a in path)

    def _existing(self, cell_ids: Collection[str]) -> list[Supervisor]:
        return [self.by_id[cell_id] for cell_id in cell_ids if cell_id in self.by_id]


def _is_busy(cell: Supervisor) -> bool:
    parked = cell.workers.parked if cell.workers and not cell.kind.resumes_itself else 0
    mailbox = cell.mailbox
    return bool(mailbox.running) or (not cell.paused and mailbox.depth > parked + mailbox.blocked)
