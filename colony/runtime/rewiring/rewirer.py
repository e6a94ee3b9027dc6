"""The door for every change to a running colony: parse, plan, gate, then execute.

Requests run one at a time, each in a task of the colony, so a caller who goes away cannot leave
one half done. Planning reads the disk and therefore runs in a thread; traffic goes on meanwhile.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from functools import partial
from typing import TypeVar

import apsw
import structlog
import trio
from attrs import evolve

from colony.model.ids import NIL, new_id
from colony.model.json import Json, JsonObject
from colony.model.topology import Topology
from colony.mutation import planner
from colony.mutation.drift import drift
from colony.mutation.facts import Facts
from colony.mutation.manifest import Manifest, read_manifest
from colony.mutation.plan import Plan, Refusal
from colony.mutation.prune import plan_prune
from colony.mutation.undo import plan_undo
from colony.runtime.core.faults import NotFound
from colony.runtime.core.feed import Event
from colony.runtime.core.services import Services
from colony.runtime.delivery.dispatcher import Dispatcher
from colony.runtime.delivery.ingress import IngressRefused
from colony.runtime.delivery.offers import OfferRegistry
from colony.runtime.rewiring import secrecy, verdicts
from colony.runtime.rewiring.executor import PlanExecutor, RollForwardFailed
from colony.runtime.rewiring.listings import list_templates
from colony.runtime.rewiring.planning import Planning, entry_planner, whole_planner
from colony.runtime.rewiring.proposals import proposer
from colony.runtime.rewiring.receipts import send_receipt
from colony.runtime.rewiring.replay import replay_recent
from colony.runtime.rewiring.verdicts import Attempt, Gate, NotYet, Origin, Planner, Verdict
from colony.runtime.supervision.supervisors import Supervisors
from colony.storage import deployed, history, library
from colony.storage.journal import JournalUnavailable
from colony.storage.library import Catalog
from colony.storage.problems import Problem, Problems
from colony.storage.sources import SourceStore

T = TypeVar("T")

MAX_LIMIT = 1000
OPERATOR = Origin()

_DRAINING = verdicts.refusal("shutdown", "shutdown_draining", "the colony is shutting down")

log = structlog.get_logger("mutation")


class Rewirer:
    def __init__(
        self,
        services: Services,
        dispatcher: Dispatcher,
        supervisors: Supervisors,
        offers: OfferRegistry,
        catalog: Catalog,
    ) -> None:
        self.gate = Gate()  # A gate that undoes changes needs this object, so it is set later.
        self.catalog = catalog
        # Held while the tree or the library changes. Hold it to see both standing still.
        self.lock = trio.StrictFIFOLock()
        # Agents queue here first, so that at most one of them is ever ahead of an operator.
        self._agents = trio.StrictFIFOLock()
        # Of the requests that the gate has put off, one goes on at a time, so none voids another.
        self._put_off = trio.StrictFIFOLock()
        self._services = services
        self._dispatcher = dispatcher
        self._supervisors = supervisors
        self._offers = offers
        self.planning = Planning(services, dispatcher, supervisors, offers, lambda: self.catalog)

    async def submit(
        self, document: Json, origin: Origin = OPERATOR, lent: dict[str, bytes] | None = None
    ) -> Verdict:
        """A mutation or a manifest. If the caller is cancelled, it still runs to its end."""
        return await self._to_its_end(partial(self._until_judged, document, origin, lent or {}))

    async def undo(
        self, mutation_id: str, origin: Origin = OPERATOR, *, if_graph_version: int | None = None
    ) -> Verdict:
        async def work() -> Verdict:
            make_plan = await self._undoing(mutation_id, if_graph_version)
            attempt = self._attempt({"undo": mutation_id}, origin, kind="undo", undo_of=mutation_id)
            return await self._single(attempt, make_plan)

        return await self.serialized(work)

    async def preview_undo(self, mutation_id: str) -> Verdict:
        planned = await self.reading(await self._undoing(mutation_id))
        if isinstance(planned, Refusal):
            return Verdict.of("mutation", verdicts.rejected(None, planned))
        return Verdict.of("plan", planned.to_json() | {"not_undone": list(planned.not_undone)})

    async def prune(self, path: str, origin: Origin = OPERATOR) -> Verdict:
        async def work() -> Verdict:
            attempt = self._attempt({"prune": path}, origin, kind="prune")
            return await self._single(attempt, lambda now, facts: plan_prune(now, path, facts))

        return await self.serialized(work)

    async def retry(self, attempt: Attempt, veto: Refusal | None) -> Verdict:
        """Plan and apply what was held, or log the `veto`. Call it from within `serialized`."""
        return await self._single(
            attempt, (lambda *_: veto) if veto else whole_planner(attempt.document)
        )

    async def rescan(self) -> Verdict:
        return await self.serialized(self._rescan)

    async def preview(self, document: Json, replay: int = 0, origin: Origin = OPERATOR) -> Verdict:
        """The plan, or the refusal that `submit` would give. Nothing under the root changes."""
        async with self._queue(origin), self.lock:
            before = self._dispatcher.topology
            planned = await trio.to_thread.run_sync(self.planning.dry_run, document, origin)
        if isinstance(planned, Plan):
            shown = planned.to_json()
            if replay > 0:
                shown["replay"] = await replay_recent(
                    self._services, before, planned.topology, replay, self._offers.of
                )
            return Verdict("valid", {"plan": shown})
        outcome = verdicts.rejected(None, planned)
        match read_manifest(document):
            case Manifest() as manifest:
                return verdicts.of_manifest([outcome], len(manifest.entries), atomic=True)
            case Refusal() as malformed:
                return verdicts.of_malformed_manifest(malformed)
        return Verdict.of("mutation", outcome)

    async def reading(self, read: Callable[[Topology, Facts], T]) -> T | Refusal:
        """Look at the graph and the root as a planner does, while both stand still."""
        async with self.lock:
            return (await trio.to_thread.run_sync(self.planning.plan, read, OPERATOR))[0]

    async def drift(self) -> JsonObject:
        topology, templates = self._dispatcher.topology, self.catalog.library()
        return {"drift": await trio.to_thread.run_sync(drift, topology, templates)}

    async def templates(
        self, *, name: str | None = None, cell_type: str | None = None, limit: int = 100
    ) -> JsonObject:
        query = (self.catalog, self._dispatcher.topology, name, cell_type, _clamped(limit))
        return {"templates": await trio.to_thread.run_sync(list_templates, *query)}

    async def history(
        self, *, since: int | None = None, limit: int = 100, newest: bool = False
    ) -> JsonObject:
        """Oldest first. `limit` cuts off the newest, or under `newest` the oldest."""
        page = partial(history.page, since=since, limit=_clamped(limit), newest=newest)
        return {"mutations": await self._services.journal.read(page)}

    async def announce_boot(self) -> None:
        facts = {"scope": "/", "form": "boot", "mutation_id": NIL, "changes": []}
        send_receipt(self._services, self._dispatcher, OPERATOR, facts)

    async def serialized(self, work: Callable[[], Awaitable[Verdict]]) -> Verdict:
        """Run `work` while no other mutation does, to its end even if the caller is cancelled."""

        async def locked() -> Verdict:
            async with self.lock:
                return await work()

        return await self._to_its_end(locked)

    async def _until_judged(
        self, document: Json, origin: Origin, lent: dict[str, bytes]
    ) -> Verdict:
        async with AsyncExitStack() as stack:
            stack.enter_context(self.planning.lending(lent))
            while True:
                try:
                    async with self._queue(origin), self.lock:
                        return await self._submit(document, origin)
                except NotYet as later:
                    work = later.work
                if not origin.awaited:
                    await stack.enter_async_context(self._put_off)
                origin = evolve(origin, awaited=(*origin.awaited, await work()))

    async def _to_its_end(self, work: Callable[[], Awaitable[Verdict]]) -> Verdict:
        done = trio.Event()
        result: Verdict | Exception = IngressRefused("shutdown_draining", "the colony has stopped")

        async def task() -> None:
            nonlocal result
            try:
                result = await work()
            except RollForwardFailed:
                raise
            except Exception as error:  # Nothing has changed, so the colony goes on.
                result = error
            finally:
                done.set()

        self._services.tasks.spawn(task)
        await done.wait()
        await trio.lowlevel.checkpoint_if_cancelled()  # as when the task has ended the colony
        if isinstance(result, Exception):
            raise result
        return result

    def _queue(self, origin: Origin) -> AbstractAsyncContextManager[object]:
        return nullcontext() if origin.author is None else self._agents

    def _attempt(self, document: Json, origin: Origin, **more: Json) -> Attempt:
        return Attempt(new_id(), document, origin, int(self._services.clock.now()), **more)

    async def _submit(self, document: Json, origin: Origin) -> Verdict:
        answered: dict[int, JsonObject] = {}
        if origin.message_id:
            find = partial(history.verdicts_for, message_id=origin.message_id)
            answered = await self._services.journal.read(find)
        named = proposer(origin, document)
        match read_manifest(document), named:
            case (Refusal() as malformed, _) | (Manifest(), Refusal() as malformed):
                return verdicts.of_malformed_manifest(malformed)
            case Manifest() as manifest, Origin() as origin:
                # A person is asked about all of an agent's manifest, and never about half of it.
                manifest = evolve(
                    manifest, atomic=manifest.atomic or self.planning.enforced(origin)
                )
                return await self._manifest(document, manifest, origin, answered)
        if answered:
            return Verdict.of("mutation", answered[0])
        if isinstance(named, Refusal):
            return await self._single(self._attempt(document, origin), lambda *_: named)
        return await self._single(self._attempt(document, named), whole_planner(document))

    async def _single(self, attempt: Attempt, make_plan: Planner) -> Verdict:
        if self._services.tasks.draining:
            return Verdict.of("mutation", verdicts.rejected(None, _DRAINING))
        outcome = await self._decide(attempt, make_plan)
        if outcome["outcome"] == "committed":
            facts = {"form": "single", "mutation_id": attempt.id, "changes": outcome["changes"]}
            send_receipt(
                self._services, self._dispatcher, attempt.origin, {"scope": attempt.scope, **facts}
            )
        return Verdict.of("mutation", outcome)

    async def _manifest(
        self, document: Json, manifest: Manifest, origin: Origin, answered: dict[int, JsonObject]
    ) -> Verdict:
        entries, outcomes = manifest.entries, []
        if self._services.tasks.draining and not answered:
            outcome = verdicts.rejected(None, _DRAINING)
            return verdicts.of_manifest([outcome], len(entries), atomic=True)
        for index, entry in enumerate([document] if manifest.atomic else entries):
            attempt = self._attempt(entry, origin, index=index)
            make_plan = (
                whole_planner(entry) if manifest.atomic else entry_planner(document, entry, index)
            )
            outcomes.append(answered.get(index) or await self._decide(attempt, make_plan))
            if outcomes[-1]["outcome"] != "committed":
                break
        verdict = verdicts.of_manifest(outcomes, len(entries), atomic=manifest.atomic)
        if verdict.outcome == "committed" and len(answered) < len(outcomes):
            done = verdict.document["manifest"]
            facts = {"form": "manifest", "mutation_ids": done["ids"], "changes": done["changes"]}
            send_receipt(self._services, self._dispatcher, origin, {"scope": "/", **facts})
        return verdict

    async def _undoing(self, mutation_id: str, version: int | None = None) -> Planner:
        journal = self._services.journal
        past = await journal.read(partial(history.find, mutation_id=mutation_id))
        if past is None:
            raise NotFound("no mutation has this id")

        def make_plan(topology: Topology, facts: Facts) -> Plan | Refusal:
            if stale := planner.check_version(topology, {"if_graph_version": version}):
                return stale
            if past.kind == "prune":
                problem = "a prune is not undone. Move the folder back from .trash/ and adopt it."
            elif past.inverse is None or past.graph_version is None:
                problem = f"this mutation is {past.status} and left nothing to undo"
            else:
                later = history.commits_after(self._services.layout.database, past.graph_version)
                return plan_undo(topology, past.inverse, facts, later)
            return verdicts.refusal("undo", "undo_conflict", problem)

        return make_plan

    async def _decide(self, attempt: Attempt, make_plan: Planner) -> JsonObject:
        """The outcome of one attempt. It is in the log when this returns."""
        services = self._services
        try:
            outcome = await self._try(attempt, make_plan)
            if outcome["outcome"] == "unchanged":
                return outcome
            stays_held = attempt.decided and outcome.get("error_code") in verdicts.PASSING
            if outcome["outcome"] != "committed" and not stays_held:
                await services.journal.write(partial(self._log_stop, attempt, outcome))
        except JournalUnavailable as error:
            if attempt.origin.message_id:
                raise  # The request stays queued, and is tried again.
            outcome = verdicts.rejected(attempt.id, verdicts.refusal("commit", "db", str(error)))
        if outcome["outcome"] != "committed":
            outcome = self.gate.ended(attempt, outcome)
        code = outcome.get("error_code")
        log.info(
            f"mutation_{outcome['outcome']}", id=attempt.id, **({"code": code} if code else {})
        )
        data = {"kind": attempt.kind, "scope": attempt.scope, **outcome}
        services.events.publish(Event("mutation", data, attempt.scope, attempt.origin.trace_id))
        return outcome

    def _log_stop(self, attempt: Attempt, outcome: JsonObject, connection: apsw.Connection) -> None:
        history.insert(connection, attempt.row(outcome))
        self.gate.record_stop(connection, attempt, outcome)

    async def _try(self, attempt: Attempt, make_plan: Planner) -> JsonObject:
        gate = self.gate
        if attempt.kind == "mutation":
            make_plan = self.planning.bounded(make_plan, attempt.document, attempt.origin)
        if attempt.origin.author:
            # A diff with an env token is held, so that plan is only ever shown.
            applied = attempt.decided or not self.planning.enforced(attempt.origin)
            make_plan = secrecy.discreet(make_plan, attempt.document, applied=applied)
        plan, env = await trio.to_thread.run_sync(self.planning.plan, make_plan, attempt.origin)
        if isinstance(plan, Refusal):
            if plan.code == "template_missing":
                await self._adopt(await trio.to_thread.run_sync(self.catalog.without_vanished))
            why = verdicts.without_secrets(plan, attempt.document, env)
            return verdicts.rejected(attempt.id, why)
        if plan.is_empty_deploy and not attempt.decided:
            return await self._record_only(attempt, plan)
        verdict = await gate.judge(attempt, plan)
        if not (verdict and verdict.outcome == "rejected") and (unkept := await self._keep(plan)):
            return verdicts.rejected(attempt.id, unkept)
        if verdict:
            outcome: JsonObject = verdict.document["mutation"]
            return outcome
        executor = PlanExecutor(
            self._services,
            self._dispatcher,
            self._supervisors,
            self._offers,
            attempt,
            plan,
            env,
            self.catalog,
            gate,
        )
        if late := await executor.run():
            late = verdicts.without_secrets(late, attempt.document, env)
            return verdicts.rejected(attempt.id, late)
        self.catalog = executor.catalog
        gate.switched(attempt, plan)
        outcome = gate.ended(attempt, verdicts.committed(attempt, plan))
        if attempt.origin.author:
            return secrecy.without_values(outcome, attempt.document, env)
        return outcome

    async def _keep(self, plan: Plan) -> Refusal | None:
        """Store the files that the plan's undo, or its approval, will need."""
        store, durable = SourceStore(self._services.layout.sources), self._services.durable
        try:
            if plan.contents:
                await trio.to_thread.run_sync(partial(store.keep, plan.contents, durable=durable))
        except OSError as error:
            return verdicts.refusal("staging", "db", f"sources/: {error.strerror}")
        return None

    async def _record_only(self, attempt: Attempt, plan: Plan) -> JsonObject:
        """The source may have caught up with the colony. Only an operator makes that count."""
        if plan.source and plan.source.recorded and attempt.origin.author is None:
            if unkept := await self._keep(plan):
                return verdicts.rejected(attempt.id, unkept)
            record = partial(deployed.write, changes=plan.source.recorded)
            await self._services.journal.write(record)
        return verdicts.unchanged(plan)

    async def _rescan(self) -> Verdict:
        services, skipped = self._services, list[Problem]()

        def scan() -> library.Catalog:
            layout, durable = services.layout, services.durable
            used = library.in_use(self._dispatcher.topology, self.catalog)
            kept = library.keep_copies(layout, self.catalog, used, skipped, durable=durable)
            return library.scan(layout, kept, int(services.clock.now()), skipped)

        try:
            await self._adopt(await trio.to_thread.run_sync(scan))
        except Problems as error:
            return Verdict("rejected", {"rescan": {"status": "error", "error": str(error)}})
        notes = {"skipped": [problem.to_json() for problem in skipped]} if skipped else {}
        return Verdict("committed", {"rescan": {"status": "ok", **notes}})

    async def _adopt(self, catalog: library.Catalog) -> None:
        def store(connection: apsw.Connection) -> None:
            library.store_catalog(connection, catalog)

        if catalog != self.catalog:
            await self._services.journal.write(store)
            self.catalog = catalog


def _clamped(limit: int) -> int:
    return max(1, min(limit, MAX_LIMIT))
