"""One plan, made real: stage, prepare, commit, finish, switch.

Nothing live changes before the commit, and nothing after it can be refused. So a crash at any
instant leaves the old colony, or one that the next boot completes to the new one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial

import apsw
import structlog
import trio
from attrs import define, field

from colony.model.bundle import CHECKS
from colony.model.faults import Faults
from colony.model.json import dumps
from colony.model.offers import Offers
from colony.mutation.plan import Plan, Refusal
from colony.runtime.core.services import Services
from colony.runtime.delivery.dispatcher import Dispatcher
from colony.runtime.delivery.offers import OfferRegistry
from colony.runtime.disk import roll_forward
from colony.runtime.disk.staging import StagingArea, discard, has_disk_ops
from colony.runtime.rewiring import verdicts
from colony.runtime.rewiring.preparing import prepare_cells
from colony.runtime.rewiring.verdicts import Attempt, Gate
from colony.runtime.scoring.checks import try_checks
from colony.runtime.supervision.supervisors import Supervisors
from colony.storage import deployed, graph, history, library, pending_ops, recordings
from colony.storage.library import Catalog, CatalogEntry
from colony.storage.pending_ops import DiskOp
from colony.storage.problems import Problem, Problems

# Most handlers are done in this time. One that is not goes on while the mutation commits.
QUIESCE_SECONDS = 0.1

log = structlog.get_logger("mutation")


class RollForwardFailed(Exception):
    """A committed mutation could not be completed. The colony must stop; a boot goes on with it."""


@define
class PlanExecutor:
    services: Services
    dispatcher: Dispatcher
    supervisors: Supervisors
    offers: OfferRegistry
    attempt: Attempt
    plan: Plan
    env: Mapping[str, str] = field(repr=False)
    catalog: Catalog  # after `run`: as it is with this mutation
    gate: Gate
    _learnt: dict[str, Offers] = field(factory=dict, init=False)

    async def run(self) -> Refusal | None:
        """Cancellation before the commit undoes the staging; after it, it waits for the finish."""
        services, plan = self.services, self.plan
        folder = services.layout.staging / self.attempt.id
        stage = StagingArea(services.layout, services.cell_types, self.env, folder)
        stopping = plan.stop | plan.forward.keys()
        staged, needed = has_disk_ops(plan), False
        try:
            if staged:
                await trio.to_thread.run_sync(self._stage, stage)
            starting = [node for node in plan.nodes_put if node.id in plan.start]
            self._learnt = await prepare_cells(
                services, starting, stage.next_folder, plan.topology, self.offers.of
            )
            await try_checks(services.children, plan.root_files.get(CHECKS))
            self._reached("staged")
            with self.supervisors.held(stopping):
                await self.supervisors.quiesce(stopping, QUIESCE_SECONDS)
                self._reached("quiesced")
                await services.journal.write(self._committer(stage.ops))
                needed = True
                await self._complete(stage.ops, stopping)
                needed = False
        except Faults as error:
            return Refusal("staging", error.violations)
        finally:
            if staged and not needed:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(discard, folder)
        return None

    def _reached(self, step: str) -> None:
        log.debug("mutation_step", step=step, mutation_id=self.attempt.id)

    def _stage(self, stage: StagingArea) -> None:
        stage.plan(self.plan)
        stage.seal(durable=self.services.durable)

    def _committer(self, ops: Sequence[DiskOp]) -> partial[None]:
        if self.plan.templates:
            local, now = self.services.layout.local_templates, self.attempt.now
            added = (
                CatalogEntry.of(new.template, local / new.folder, now)
                for new in self.plan.templates
            )
            self.catalog = self.catalog.with_entries(added)
        return partial(self._commit, ops, int(self.services.clock.now()))

    def _commit(self, ops: Sequence[DiskOp], now: int, connection: apsw.Connection) -> None:
        plan, attempt = self.plan, self.attempt
        failed = graph.failed_among(connection, plan.nodes_put) - plan.revive
        graph.delete_nodes(connection, (node.address for node in plan.nodes_dropped))
        graph.put_nodes(connection, plan.nodes_put, now, failed)
        graph.revive(connection, plan.revive)
        graph.delete_edges(connection, plan.edges_removed)
        graph.insert_edges(connection, plan.edges_added, now)
        if plan.source:
            deployed.write(connection, plan.source.recorded)
        if plan.templates:
            library.store_catalog(connection, self.catalog)
        if ops or plan.forward:
            pending_ops.record(connection, attempt.id, ops, plan.forward)
        row = attempt.row(verdicts.committed(attempt, plan))._replace(
            committed_at=now, graph_version=plan.topology.version, inverse_json=dumps(plan.inverse)
        )
        history.insert(connection, row)
        history.keep_plan(connection, attempt.id, plan.summary, plan.to_json())
        self.gate.record(connection, attempt, plan)  # It reads the marks of earlier changes.
        recordings.mark_changed(
            connection,
            {*plan.start, *(seed.cell_id for seed in plan.seed_rows)},
            self.dispatcher.last_seq,
        )
        self._reached("committing")

    async def _complete(self, ops: Sequence[DiskOp], stopping: frozenset[str]) -> None:
        plan, before, supervisors = self.plan, self.catalog, self.supervisors
        self._reached("committed")
        moving = {node.id for node in plan.nodes_dropped}
        try:
            with trio.CancelScope(shield=True):
                await supervisors.retire(stopping)
                if plan.trash:
                    await supervisors.stop(moving)
                self._reached("stopped")
                async with supervisors.files_closed(moving):
                    if ops or plan.templates_used:
                        await trio.to_thread.run_sync(self._finish, ops)
                    self._reached("finished")
                    switched = self._switch(ops, catalog_changed=self.catalog is not before)
            await switched.wait()
        except Exception as error:
            raise RollForwardFailed(str(error)) from error
        self._reached("switched")

    def _switch(self, ops: Sequence[DiskOp], *, catalog_changed: bool) -> trio.Event:
        """Route by the new topology from this instant. The event is set once the mail follows."""
        plan, dispatcher, supervisors = self.plan, self.dispatcher, self.supervisors
        old = dispatcher.topology
        for cell_id in plan.start:
            self.offers.forget(cell_id)
        for cell_id, offers in self._learnt.items():
            self.offers.learn(cell_id, offers)
        dispatcher.route_by(plan.topology, plan.forward)
        touched = supervisors.adopt(old, plan.topology, plan.revive, plan.forward.keys())
        holds, switched = ExitStack(), trio.Event()
        holds.callback(switched.set)
        holds.enter_context(supervisors.held({*plan.forward, *plan.forward.values()}))
        transaction = dispatcher.begin()
        supervisors.hand_over(plan.forward)
        dispatcher.hand_over(transaction, plan.forward, roll_forward.moves(ops))
        transaction.write(partial(pending_ops.forget, mutation_id=self.attempt.id))
        if catalog_changed:
            transaction.write(partial(library.store_catalog, catalog=self.catalog))
        transaction.afterwards(lambda _: holds.close())
        for supervisor in touched:
            supervisor.notify()
        transaction.submit()
        return switched

    def _finish(self, ops: Sequence[DiskOp]) -> None:
        layout, durable = self.services.layout, self.services.durable
        roll_forward.RollForward(layout, self.services.cell_types, self.env, durable).run(
            self.attempt.id, ops
        )
        warnings: list[Problem] = []
        if roll_forward.changes_library(ops):
            with suppress(Problems):  # A template that is broken by hand is for `rescan` to report.
                self.catalog = library.scan(layout, self.catalog, self.attempt.now, warnings)
        self.catalog = library.keep_copies(
            layout, self.catalog, self.plan.templates_used, warnings, durable=durable
        )
        for warning in warnings:
            log.warning("template_not_kept", detail=str(warning))
