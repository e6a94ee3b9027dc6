"""Starting, following and cancelling rehearsals. They are kept in memory, until a restart."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Literal

import apsw
import structlog
import trio
from attrs import define, evolve, field

from colony.cell import Budget
from colony.model.bundle import CHECKS, Bundle
from colony.model.faults import Faults
from colony.model.ids import new_id
from colony.model.json import Json, JsonObject
from colony.model.message import Role
from colony.model.structure import Invalid
from colony.mutation.plan import Plan, Refusal
from colony.process import Child
from colony.process.children import share_cache, temporary_folder, to_the_end
from colony.runtime.core.faults import Conflict, NotFound, first_cause
from colony.runtime.core.feed import Event
from colony.runtime.core.services import Services
from colony.runtime.delivery.dispatcher import Dispatcher
from colony.runtime.delivery.offers import OfferRegistry
from colony.runtime.rehearsing.copying import Copier
from colony.runtime.rehearsing.host import Failed, RehearsalProcess, clean_up, start_process
from colony.runtime.rehearsing.job import CALLS_PER_TURN, Job
from colony.runtime.rewiring import verdicts
from colony.runtime.rewiring.proposals import UNKNOWN
from colony.runtime.rewiring.rewirer import OPERATOR, Rewirer
from colony.runtime.rewiring.verdicts import Origin
from colony.runtime.scoring.checks import read_source
from colony.storage import recordings
from colony.storage.problems import Problems

DEFAULT_TURNS = 200
MAX_TURNS = 10_000
MAX_RUNNING = 4
KEPT = 50

State = Literal["running", "done", "failed", "cancelled"]

log = structlog.get_logger("rehearsal")


@define(eq=False)
class Rehearsal:
    id: str
    author: str | None
    created_at: int
    graph_version: int  # that it was planned against
    state: State = "running"
    progress: JsonObject = field(factory=lambda: {"done": 0, "total": None, "model_calls": 0})
    report: JsonObject | None = None  # once it is done
    fault: str | None = None  # if it failed
    _scope: trio.CancelScope = field(factory=trio.CancelScope)
    _ended: trio.Event = field(factory=trio.Event)

    @property
    def verdict(self) -> str:
        """Once it has ended. One that has no report has shown nothing, and is `unclear`."""
        return str(self.report["verdict"]) if self.report else "unclear"

    async def wait(self) -> None:
        """Until it has ended and its copy is gone. Cancelling this leaves it running."""
        await self._ended.wait()

    def cancel(self) -> None:
        self._scope.cancel()

    def to_json(self, *, whole: bool = True) -> JsonObject:
        return {
            "id": self.id,
            "state": self.state,
            "author": self.author,
            "created_at": self.created_at,
            "graph_version": self.graph_version,
            "progress": self.progress,
            "verdict": self.report and self.verdict,
            "fault": self.fault,
            **({"report": self.report} if whole else {}),
        }


class Rehearsals:
    def __init__(
        self,
        services: Services,
        dispatcher: Dispatcher,
        rewirer: Rewirer,
        offers: OfferRegistry,
        budget: Budget,
    ) -> None:
        self._services = services
        self._dispatcher = dispatcher
        self._rewirer = rewirer
        self._offers = offers
        self._budget = budget
        self._by_id: dict[str, Rehearsal] = {}

    def recent(self) -> list[Rehearsal]:
        """Newest first."""
        return [*reversed(self._by_id.values())]

    def get(self, rehearsal_id: str) -> Rehearsal:
        if rehearsal_id not in self._by_id:
            raise NotFound(f"no rehearsal has this id. The last {KEPT} are kept, until a restart")
        return self._by_id[rehearsal_id]

    async def forget(self) -> None:
        """End them all, and drop their examples, which may quote what is being erased."""
        for rehearsal in self.recent():
            rehearsal.cancel()
            await rehearsal.wait()
            if rehearsal.report:
                rehearsal.report = rehearsal.report | {"examples": []}

    async def start(
        self,
        document: Json,
        last: int = DEFAULT_TURNS,
        origin: Origin = OPERATOR,
        *,
        max_model_calls: int | None = None,
    ) -> Rehearsal | Refusal:
        """Begin to rehearse a mutation or a manifest, or give the refusal that it would get.

        It returns once the copy is made. The caller may hold the rewirer's lock, as the gate does
        while it judges; from here on the rehearsal needs none. Raises `Conflict` if too many run.
        """
        agent = origin.author or (None if origin.role is Role.OPERATOR else UNKNOWN)
        origin = evolve(origin, agent=agent)
        usual = CALLS_PER_TURN * last
        cap = usual if max_model_calls is None else max_model_calls
        lock = self._rewirer.lock
        async with AsyncExitStack() as stack:
            if lock.statistics().owner is not trio.lowlevel.current_task():
                await stack.enter_async_context(lock)
            self._require_room(agent)
            plan, env = await trio.to_thread.run_sync(
                self._rewirer.planning.planned, document, origin
            )
            if isinstance(plan, Refusal):
                return verdicts.without_secrets(plan, document, env)
            process = await self._launch(plan, env, last, min(cap, usual) if agent else cap, agent)
            if isinstance(process, Refusal):
                return verdicts.without_secrets(process, document, env)
            now = int(self._services.clock.now())
            rehearsal = Rehearsal(new_id(), agent, now, self._dispatcher.topology.version)
            self._by_id[rehearsal.id] = rehearsal
            for old in [old for old in self.recent()[KEPT:] if old.state != "running"]:
                del self._by_id[old.id]
            self._services.tasks.spawn(self._attend, rehearsal, process)
        return rehearsal

    async def start_deploy(
        self,
        bundle: Bundle,
        last: int = DEFAULT_TURNS,
        origin: Origin = OPERATOR,
        *,
        max_model_calls: int | None = None,
        prune: bool = False,
    ) -> Rehearsal | Refusal:
        """Like `start`, for what deploying this project would change."""
        with self._rewirer.planning.lending(bundle.contents()):
            document = bundle.mutation(prune=prune)
            return await self.start(document, last, origin, max_model_calls=max_model_calls)

    def _require_room(self, agent: str | None) -> None:
        """Agents together leave one place free, so that they cannot lock an operator out."""
        running = sum(rehearsal.state == "running" for rehearsal in self._by_id.values())
        if running >= MAX_RUNNING - bool(agent):
            detail = f"{running} rehearsals are running. Wait for one, or cancel it"
            raise Conflict("too_many_rehearsals", detail)

    async def _launch(
        self, plan: Plan, env: Mapping[str, str], last: int, cap: int, agent: str | None
    ) -> RehearsalProcess | Refusal:
        services, dispatcher = self._services, self._dispatcher
        layout, topology = services.layout, dispatcher.topology
        copier = Copier(
            live=layout,
            topology=topology,
            settings=services.settings,
            cell_types=services.cell_types,
            offers={node.id: self._offers.of(node) for node in topology.cells()},
            changed_after=await services.journal.read(recordings.changed_after),
            env=env,
        )

        def copy(folder: Path) -> Job:
            before = copier.before(folder / "before")
            after = copier.after(folder / "after", plan, before, by_operator=agent is None)
            share_cache(services.children, folder, before.root, after.root)
            (after.root / CHECKS).unlink(missing_ok=True)
            brought = CHECKS in plan.root_files and not agent
            edited = any(cell_plan.changed for cell_plan in after.cell_plans.values())
            rewired = plan.nodes_put or plan.edges_added or plan.edges_removed
            job = Job(
                before=before,
                after=after,
                differs=bool(edited or rewired or before.settings != after.settings),
                database=layout.database,
                blobs=layout.blobs,
                hidden=(layout.root, layout.env, layout.blobs, *services.options.private_files),
                allow_unsandboxed=services.options.allow_unsandboxed,
                import_path=tuple(sys.path),
                checks=plan.root_files[CHECKS] if brought else read_source(layout.root),
                last=last,
                max_model_calls=cap,
                # Files and `.env` may have been edited while the colony was down.
                current_after=max(
                    dispatcher.boot_seq, copier.changed_after.get(recordings.GRAPH, 0)
                ),
                agent=agent,
            )
            job.write(folder)
            return job

        child: Child = await start_process(services.children)
        folder, process = None, None
        try:
            folder = await to_the_end(partial(temporary_folder, services.children))
            job = await trio.to_thread.run_sync(copy, folder)
            graphs = {"before": topology, "after": plan.topology}
            live = lambda: dispatcher.topology  # noqa: E731
            process = RehearsalProcess(services, self._budget, live, child, folder, job, graphs)
        except Faults as error:
            return Refusal("staging", error.violations)
        except (Problems, Invalid, OSError, apsw.Error) as error:
            return verdicts.refusal("rehearsal", "schema", f"the copy cannot be made: {error}")
        finally:
            if process is None:
                await clean_up(child, folder)
        return process

    async def _attend(self, rehearsal: Rehearsal, process: RehearsalProcess) -> None:
        def on_progress(progress: JsonObject) -> None:
            rehearsal.progress = progress
            self._announce(rehearsal)

        state: State = "cancelled"
        try:
            with rehearsal._scope:
                rehearsal.report, state = await process.attend(on_progress), "done"
        except Exception as error:  # The live colony goes on, whatever a rehearsal meets.
            cause = first_cause(error)
            said = str(cause) if isinstance(cause, Failed) else type(cause).__name__
            rehearsal.fault, state = said, "failed"
        finally:
            await clean_up(process.child, process.folder)
            rehearsal.state = state
            rehearsal._ended.set()
        log.info("rehearsal_ended", id=rehearsal.id, state=state, verdict=rehearsal.verdict)
        self._announce(rehearsal)

    def _announce(self, rehearsal: Rehearsal) -> None:
        self._services.events.publish(Event("rehearsal", rehearsal.to_json(whole=False)))
