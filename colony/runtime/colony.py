"""A running colony: its parts, how they start, the switch to a new topology, and the drain."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from functools import partial
from typing import Any

import apsw
import structlog
import trio

from colony.cell import Budget
from colony.model.address import Address
from colony.model.message import Body, Cause, Message
from colony.model.settings import Settings
from colony.model.topology import Topology
from colony.process.children import Children, open_children
from colony.routing import Routed, Router
from colony.runtime import boot
from colony.runtime.cell_types import CellTypes
from colony.runtime.change import Change
from colony.runtime.clock import WallClock
from colony.runtime.faults import ungrouped
from colony.runtime.feed import Event, Feed
from colony.runtime.gate.keeper import Gatekeeper
from colony.runtime.gate.spending import Cap, NoCap
from colony.runtime.hosts import Hosts
from colony.runtime.housekeeping import keep_house
from colony.runtime.ingress import Ingress
from colony.runtime.mailbox import Mailbox
from colony.runtime.mounts import Mounts
from colony.runtime.options import Options
from colony.runtime.outlet import OUTLET, Outlet
from colony.runtime.rewiring import Rewirer
from colony.runtime.traces import Traces
from colony.runtime.waiting import Outbox, Slots, WaitingRows
from colony.storage import mail
from colony.storage.blobs import BlobStore
from colony.storage.database import open_database
from colony.storage.journal import Journal, open_journal
from colony.storage.layout import Layout
from colony.storage.lease import lease

log = structlog.get_logger("colony")


class Colony:
    """Holds the parts together. Get one from `open_colony`."""

    def __init__(
        self,
        options: Options,
        layout: Layout,
        settings: Settings,
        cell_types: CellTypes,
        booted: boot.Booted,
        leftovers: mail.Leftovers,
        blobs: BlobStore,
        journal: Journal,
        children: Children,
        nursery: trio.Nursery,
    ) -> None:
        self.options = options
        self.layout = layout
        self.settings = settings
        self.cell_types = cell_types
        self.blobs = blobs
        self.journal = journal
        self.children = children
        self._nursery = nursery
        self.draining = False
        self.boot_seq = self.last_seq = leftovers.last_seq
        # The bodies of redacted deliveries, by seq.
        self.secrets: dict[int, Body] = {}
        self.clock = WallClock(options.clock)
        self.events: Feed[Event] = Feed()
        self.traffic: Feed[Routed] = Feed()
        self.finished: Feed[Message] = Feed()  # deliveries whose end is committed
        self.copying = trio.Lock()  # held by a backup, so that no blob is trimmed under it
        self.traces = Traces()
        self.mounts = Mounts()
        self.router = Router(booted.topology, settings, bridged=options.bridged)
        self.ingress = Ingress(self)
        self.outlet = Outlet(self)
        self._waiting = WaitingRows(self)
        self.outbox = Outbox(self, self._waiting)
        self.slots = Slots(self, self._waiting)
        self.hosts = Hosts(self, booted.failed, leftovers.paused)
        self.hosts.adopt(Topology(), booted.topology)
        self.gate = Gatekeeper(self)
        self.budget: Budget = Cap(self.gate.clerk, self.events) if settings.budget else NoCap()
        self.rewirer = Rewirer(self, booted, self.gate)

    @property
    def topology(self) -> Topology:
        return self.router.topology

    def spawn(self, task: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        """Run a task until the colony closes. An exception from it ends the colony."""
        if not self._nursery.cancel_scope.cancel_called:
            self._nursery.start_soon(task, *arguments)

    async def switch(
        self,
        topology: Topology,
        *,
        forward: Mapping[str, str] | None = None,
        moves: Sequence[tuple[Address, Address]] = (),
        revive: Collection[str] = (),
        finish: Callable[[apsw.Connection], object] | None = None,
    ) -> None:
        """Route by `topology` from this instant, which must be committed and in place on disk.

        `forward` maps the ids of stopped, held cells to the cells that take over their mail.
        `finish` commits together with that hand-over. `revive` lists failed cells to run again.
        `moves` are the renames of nodes, which the mail for their empty slots follows.
        """
        forward, old, upto = forward or {}, self.topology, self.last_seq
        self.router = self.router.after(topology)
        touched = self.hosts.adopt(old, topology, revive)
        exchanging = {*forward, *forward.values()}
        with self.hosts.held(exchanging):
            self.hosts.hand_over(forward)
            change = Change(self)
            change.write(partial(mail.forward_mail, forward=forward, upto=upto))
            if finish:
                change.write(finish)
            self.slots.move(change, moves)
            self.slots.release(change)
            for host in touched:
                host.poke()
            await change.commit()
            for cell_id in exchanging:
                self.hosts.by_id[cell_id].mailbox.reload(upto)

    @property
    def quiet(self) -> bool:
        """Whether nothing is left that would go on by itself."""
        leaving = self.options.bridged and self.outlet.mailbox.depth
        under_way = self.journal.backlog or self.rewirer.lock.locked() or self.hosts.busy
        return not (leaving or under_way) and self.outbox.empty

    async def drain(self) -> None:
        """Refuse new work, and give what is under way the configured time to finish."""
        if self.draining:
            return
        self.draining = True
        with trio.move_on_after(self.settings.shutdown_drain_timeout_ms / 1000):
            while not self.quiet:
                await trio.sleep(0.01)
        if busy := self.hosts.busy:
            log.warning("drain_incomplete", cells=[host.node.address for host in busy[:20]])

    def _resume(self, leftovers: mail.Leftovers) -> None:
        """Pick up what the last run left unfinished, and start the long-running cells."""
        for trace_id, count in leftovers.traces:
            self.traces.opened(trace_id, count)
        for owner, depth, size in leftovers.backlogs:
            mailbox = self._mailbox_of(owner)
            mailbox.depth, mailbox.bytes = depth, size
            mailbox.reload(self.boot_seq)
        for id_, kind, queue, message in leftovers.waiting:
            waiting = self._waiting.restore(id_, kind, message)
            if kind == "parked":
                self.slots.restore(waiting)
            else:
                self.outbox.restore(queue, waiting)
        change = Change(self)
        self.slots.release(change)
        change.submit()
        for host in self.hosts.by_id.values():
            host.poke()

    def _mailbox_of(self, owner: str) -> Mailbox:
        if host := self.hosts.by_id.get(owner):
            return host.mailbox
        if owner == OUTLET and self.options.bridged:
            return self.outlet.mailbox
        orphan = Mailbox(owner, self.journal, lambda: None, boot_seq=self.boot_seq)
        cause = Cause.HIVE_NO_ROUTE if owner == OUTLET else Cause.CELL_INACTIVE
        self.spawn(self.hosts.bury, orphan, cause)
        return orphan


@asynccontextmanager
async def open_colony(options: Options) -> AsyncIterator[Colony]:
    """Boot the colony. Leaving the block drains it; an exception or cancellation does not.

    Raises `BootError`, `LeaseError` or `DatabaseError` before any cell starts.
    """
    in_thread = trio.to_thread.run_sync
    layout, settings = await in_thread(boot.prepare, options)
    durable, cell_types = settings.durability == "full", CellTypes(options.cell_types)
    blobs = BlobStore(layout.blobs, durable)
    with ungrouped():
        async with AsyncExitStack() as stack:
            stack.enter_context(lease(layout.root))
            connection = await in_thread(partial(open_database, layout.database, durable=durable))
            stack.enter_context(closing(connection))
            booted = await in_thread(boot.load, options, layout, settings, cell_types, connection)
            for warning in booted.warnings:
                log.warning("boot_warning", detail=str(warning))
            leftovers = await in_thread(mail.leftovers, connection)
            children = await stack.enter_async_context(
                open_children(
                    layout.root,
                    allow_unsandboxed=options.allow_unsandboxed,
                    hidden=[layout.env, layout.blobs, *options.private_files],
                )
            )
            journal = await stack.enter_async_context(open_journal(connection, blobs))
            after_tasks = stack.enter_context(ExitStack())
            nursery = await stack.enter_async_context(trio.open_nursery())
            stack.callback(nursery.cancel_scope.cancel)
            colony = Colony(
                options,
                layout,
                settings,
                cell_types,
                booted,
                leftovers,
                blobs,
                journal,
                children,
                nursery,
            )
            after_tasks.callback(colony.gate.clerk.close)
            await colony.gate.resume()
            colony._resume(leftovers)
            colony.spawn(keep_house, colony)
            await colony.rewirer.announce_boot()
            yield colony
            await colony.drain()
            await colony.gate.clerk.finish()
