"""Building a colony from its parts, starting it, and draining it. No part imports this module."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from functools import partial

import structlog
import trio

from colony.model.faults import Faults
from colony.model.message import Cause
from colony.model.topology import Topology
from colony.process.children import open_children
from colony.routing import Router
from colony.runtime.admin.backup import Backups
from colony.runtime.admin.cancelling import Canceller
from colony.runtime.admin.control_requests import ControlRequests
from colony.runtime.admin.conversations import Conversations
from colony.runtime.admin.erasing import Eraser
from colony.runtime.admin.held_calls import HeldCalls
from colony.runtime.admin.queries import Queries
from colony.runtime.admin.retention import run_retention
from colony.runtime.admin.status import StatusReport
from colony.runtime.admin.wal import watch_wal
from colony.runtime.admin.workshop import Workshop
from colony.runtime.core.cell_types import CellTypes
from colony.runtime.core.faults import ungrouped
from colony.runtime.core.feed import Feed
from colony.runtime.core.mounts import Mounts
from colony.runtime.core.options import Options
from colony.runtime.core.services import Services, Tasks
from colony.runtime.delivery.dead_letters import DeadLetters
from colony.runtime.delivery.deferrals import Deferrals
from colony.runtime.delivery.dispatcher import OUTLET, Dispatcher
from colony.runtime.delivery.ingress import Ingress
from colony.runtime.delivery.offers import OfferRegistry
from colony.runtime.delivery.outlet import Outlet
from colony.runtime.disk import boot
from colony.runtime.gate.approvals import HeldMutations
from colony.runtime.gate.keeper import Gatekeeper
from colony.runtime.gate.ledger_sync import LedgerSync
from colony.runtime.gate.spending import budget_of
from colony.runtime.gate.watches import Watches
from colony.runtime.rehearsing.rehearsals import Rehearsals
from colony.runtime.rewiring.deploys import Deploys
from colony.runtime.rewiring.preparing import prepare_cells
from colony.runtime.rewiring.rewirer import Rewirer
from colony.runtime.scoring.scorer import Scorer
from colony.runtime.supervision.cell_context import Environment
from colony.runtime.supervision.supervisors import Supervisors
from colony.storage.blobs import BlobStore
from colony.storage.database import open_database
from colony.storage.journal import open_journal
from colony.storage.lease import lease
from colony.storage.problems import Problem
from colony.storage.recovery import RecoveredState, recover

log = structlog.get_logger("colony")


class Colony:
    """The parts, for the surfaces to pick from. Get one from `open_colony`."""

    def __init__(self, services: Services, booted: boot.Booted, recovered: RecoveredState) -> None:
        self.services = services
        self.journal, self.events, settings = services.journal, services.events, services.settings
        self.offers = offers = OfferRegistry(services.cell_types)
        router = Router(
            booted.topology,
            settings,
            bridged=services.options.bridged,
            offers_of=offers.of,
            successors=recovered.successors,
        )
        self.dispatcher = dispatcher = Dispatcher(services, router, recovered.last_seq)
        self.deferrals = Deferrals(services, dispatcher)
        self.held_calls = HeldCalls(services, dispatcher, self.deferrals)
        self.traces = dispatcher.traces
        self.ingress = Ingress(services, dispatcher)
        self.outlet = Outlet(dispatcher)
        self.dead_letters = DeadLetters(services, dispatcher)
        self.mounts = Mounts()
        self.ledger_sync = ledger_sync = LedgerSync(services, lambda: dispatcher.topology)
        budget = budget_of(services, ledger_sync)
        environment = Environment(
            services,
            dispatcher,
            self.ingress,
            self.mounts,
            budget,
            offers,
            lambda *call: self.workshop.use_for_cell(*call),
        )
        self.environment = environment
        self.supervisors = supervisors = Supervisors(environment, booted.failed, recovered.paused)
        self.rewirer = rewirer = Rewirer(services, dispatcher, supervisors, offers, booted.catalog)
        self.deploys = Deploys(rewirer)
        self.scorer = Scorer(services, self.ingress, self.traces)
        self.rehearsals = Rehearsals(services, dispatcher, rewirer, offers, budget)
        watches = Watches(
            services, dispatcher, supervisors, rewirer, ledger_sync, self.scorer.catch_up
        )
        rewirer.gate = self.gate = Gatekeeper(
            services, dispatcher, ledger_sync, watches, self.rehearsals, self.scorer
        )
        self.held_mutations = HeldMutations(services, dispatcher, rewirer, self.gate)
        self.status = StatusReport(services, dispatcher, supervisors, self.outlet)
        self.queries = Queries(services, self.status, rewirer)
        self.backups = Backups(services.layout, dispatcher, supervisors, rewirer, ledger_sync)
        self.conversations = Conversations(services)
        self.workshop: Workshop = Workshop(
            services,
            dispatcher,
            self.queries,
            self.conversations,
            self.scorer,
            rewirer,
            self.rehearsals,
        )
        canceller = Canceller(dispatcher, self.deferrals, supervisors)
        self.eraser = Eraser(
            services,
            supervisors,
            canceller,
            self.backups.lock,
            rewirer.lock,
            self.rehearsals.forget,
        )
        control = ControlRequests(services, dispatcher, supervisors, rewirer, self.queries)
        dispatcher.requests.ready.watch(control.serve)

    @property
    def topology(self) -> Topology:
        return self.dispatcher.topology

    @property
    def quiet(self) -> bool:
        """Whether nothing is left that would go on by itself."""
        leaving = self.services.options.bridged and self.outlet.mailbox.depth
        under_way = self.journal.backlog or self.rewirer.lock.locked() or self.supervisors.busy
        return (
            not (leaving or under_way or self.deferrals.overdue) and self.dispatcher.requests.empty
        )

    async def drain(self) -> None:
        """Refuse new work, and give what is under way the configured time to finish."""
        if self.services.tasks.draining or self.services.options.idle:
            return
        self.services.tasks.begin_drain()
        with trio.move_on_after(self.services.settings.shutdown_drain_timeout_ms / 1000):
            while not self.quiet:
                await trio.sleep(0.01)
        if busy := self.supervisors.busy:
            log.warning("drain_incomplete", cells=[cell.node.address for cell in busy[:20]])

    async def _prepare(self) -> None:
        services, topology = self.services, self.topology
        try:
            learnt = await prepare_cells(
                services, topology.cells(), services.layout.directory, topology, self.offers.of
            )
        except Faults as error:
            main = services.layout.shown(services.layout.main)
            problems = (Problem(main, "", found.message, found.code) for found in error.violations)
            raise boot.BootError(problems) from None
        for cell_id, offers in learnt.items():
            self.offers.learn(cell_id, offers)

    async def _start(self, recovered: RecoveredState) -> None:
        """Pick up what the last run left unfinished, and start the long-running cells."""
        dispatcher, spawn = self.dispatcher, self.services.tasks.spawn
        if self.services.options.idle:
            for supervisor in self.supervisors.by_id.values():
                supervisor.holds += 1
        else:
            await self._prepare()
        await self.gate.resume()
        dispatcher.restore(recovered)
        for owner in dispatcher.mailboxes.keys() - self.supervisors.by_id.keys():
            if owner != OUTLET:
                spawn(dispatcher.reject_all, dispatcher.mailboxes[owner], Cause.CELL_INACTIVE)
            elif not self.services.options.bridged:
                spawn(dispatcher.reject_all, self.outlet.mailbox, Cause.HIVE_NO_ROUTE)
        for supervisor in self.supervisors.by_id.values():
            supervisor.notify()
        spawn(self.deferrals.run)
        spawn(self.scorer.run)
        spawn(self.conversations.keep_index)
        spawn(watch_wal, self.services.layout.database)
        spawn(run_retention, self.services, self.traces, self.backups.lock)
        await self.rewirer.announce_boot()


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
            layout.blobs.parent.mkdir(parents=True, exist_ok=True)
            connection = await in_thread(partial(open_database, layout.database, durable=durable))
            stack.enter_context(closing(connection))
            booted = await in_thread(boot.load, options, layout, settings, cell_types, connection)
            for warning in booted.warnings:
                log.warning("boot_warning", detail=str(warning))
            recovered = await in_thread(recover, connection)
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
            services = Services(
                options,
                layout,
                settings,
                cell_types,
                blobs,
                journal,
                children,
                options.clock_type(options.clock),
                Feed(),
                Tasks(nursery),
            )
            colony = Colony(services, booted, recovered)
            after_tasks.callback(colony.ledger_sync.close)
            await colony._start(recovered)
            yield colony
            await colony.drain()
            await colony.gate.stop()
            await colony.ledger_sync.finish()
