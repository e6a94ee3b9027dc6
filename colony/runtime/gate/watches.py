"""Watching a committed change until its outcome is known, and undoing one that failed."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

import apsw
import structlog
import trio
from attrs import define, evolve, field

from colony.model.address import Address
from colony.model.topology import Topology
from colony.mutation.plan import Plan
from colony.runtime.core.feed import Event, Feed
from colony.runtime.core.services import Services
from colony.runtime.delivery.dispatcher import Dispatcher
from colony.runtime.gate import cases, conclusion, evidence, findings
from colony.runtime.gate.cases import Case, Status, Watch
from colony.runtime.gate.evidence import Baseline, Fork, Subject
from colony.runtime.gate.ledger_sync import DELAY_SECONDS, LedgerSync
from colony.runtime.rewiring.rewirer import Rewirer
from colony.runtime.rewiring.verdicts import PASSING, Origin
from colony.runtime.supervision.supervisors import Supervisors
from colony.storage import history, outcomes
from colony.storage.journal import JournalUnavailable
from colony.storage.outcomes import Mark

GATE = Origin(agent="@gate")
# How long the messages that are under way at the end of a watch get to show how they end.
SETTLE_SECONDS = 10.0
UNDO_RETRY_SECONDS = 5.0
# A watch looks for harm this many times, or more often if it is long.
LOOKS = 10
LONGEST_PAUSE_SECONDS = 30.0
_RESTARTED = "the colony restarted"

log = structlog.get_logger("gate")


@define(eq=False)
class _Running:
    case: Case
    watch: Watch
    subject: Subject
    sound: set[Address]  # the cells at its places that were in no trouble at the start
    crashes: int = 0
    stopped: bool = False
    cut: tuple[str, Mark] | None = None  # the mutation that overlapped, and when
    waiting: trio.CancelScope = field(factory=trio.CancelScope)

    def notice(self, event: Event) -> None:
        if event.kind == "cell" and event.data["state"] == "crashed" and event.path in self.sound:
            self.crashes += 1


def announce(events: Feed[Event], step: str, case: Case, reason: str | None = None) -> None:
    data = {"step": step, "id": case.id, "agent": case.agent, "reason": reason or case.reason}
    if step != "watching":  # The commit has its line in the log.
        log.info(f"gate_{step}", id=case.id, agent=case.agent)
    events.publish(Event("gate", data))


def _overlapped(mutation_id: str) -> str:
    return f"mutation {mutation_id} overlapped"


class Watches:
    def __init__(
        self,
        services: Services,
        dispatcher: Dispatcher,
        supervisors: Supervisors,
        rewirer: Rewirer,
        ledger_sync: LedgerSync,
        score: Callable[[], Awaitable[None]],
    ) -> None:
        self.running: set[_Running] = set()
        self._interrupted: dict[str, Case] = {}  # these look only for a second death
        self._services = services
        self._dispatcher = dispatcher
        self._supervisors = supervisors
        self._rewirer = rewirer
        self._ledger_sync = ledger_sync
        self._score = score  # the turns so far
        self._undone: list[tuple[float, Subject]] = []  # of late, each with the end of its watch

    def begin(
        self, case: Case, watch: Watch, before: Topology, plan: Plan, start: Mark, steady_after: int
    ) -> None:
        after, supervisor, places = plan.topology, self._supervisors.of, findings.places(plan)
        origins = {new: old for old, new in plan.moved}
        forks = {
            source: Fork(
                source in after.nodes and after.nodes[source].is_hive,
                before.edges_from(origins.get(source, source)),
                after.edges_from(source),
            )
            for source in {edge.source for edge in plan.edges_added}
        }
        moved, baseline = dict(plan.moved), self._baseline(watch, places, start, steady_after)
        subject = Subject(case.agent, places, plan.edges_added, forks, moved, start, baseline)
        cells = (node for node in map(after.nodes.get, places) if node and not node.is_hive)
        sound = {
            node.address
            for node in cells
            if node.id in plan.start or not supervisor(node).health.trouble
        }
        running = _Running(case, watch, subject, sound)
        self.running.add(running)
        self._services.tasks.spawn(self._watch, running)
        announce(self._services.events, "watching", case)

    def overlap(self, mutation_id: str, plan: Plan, mark: Mark) -> None:
        """End the watches at the places of this commit. What follows would not be their doing."""
        if not (self.running or self._interrupted):
            return
        places = findings.places(plan)
        for case in list(self._interrupted.values()):
            if case.watch and not places.isdisjoint(case.watch.paths):
                del self._interrupted[case.id]
                ended = evolve(case, status="inconclusive", reason=_overlapped(mutation_id))
                self._services.tasks.spawn(self._end, ended)
        for running in [r for r in self.running if not places.isdisjoint(r.subject.places)]:
            self.running.remove(running)
            running.cut = (mutation_id, mark)
            running.waiting.cancel()

    async def resume(self, unfinished: Sequence[Case], tripped_at: float) -> None:
        """`tripped_at` is when the watchdog last ended the daemon.

        An orderly stop ends every watch, so one that is still running has seen the daemon die.
        """
        services, failed = self._services, list[Case]()
        for case in unfinished:
            if case.status != "running" or not (watch := case.watch):
                continue
            if watch.started_at <= tripped_at:
                failed.append(self._failed(case, "the watchdog ended the colony"))
            elif watch.interrupted:
                failed.append(self._failed(case, "the colony died twice"))
            else:
                ends_at = services.clock.now() + services.settings.gate.watch_seconds
                case = evolve(case, watch=evolve(watch, ends_at=ends_at, interrupted=True))
                await services.journal.write(partial(cases.put, case=case), refusable=False)
                self._interrupted[case.id] = case
                services.tasks.spawn(self._outlast, case.id, ends_at)
        services.tasks.spawn(self._catch_up, failed, [c for c in unfinished if c.undo == "due"])

    async def stop(self) -> None:
        """End every watch, so that the next boot does not take this stop for a death."""
        left = [*self._interrupted.values(), *(running.case for running in self.running)]
        for running in self.running:
            running.stopped = True
            running.waiting.cancel()
        self.running.clear()
        self._interrupted.clear()
        with trio.move_on_after(SETTLE_SECONDS), suppress(JournalUnavailable):
            for case in left:
                await self._end(evolve(case, status="inconclusive", reason=_RESTARTED))

    async def _catch_up(self, failed: Sequence[Case], to_undo: Sequence[Case]) -> None:
        for case in to_undo:
            await self._undo(case)
        for case in failed:
            await self._end(case)
        await self._ledger_sync.try_to_sign()

    async def _outlast(self, case_id: str, ends_at: float) -> None:
        await self._services.clock.sleep_until(ends_at)
        if case := self._interrupted.pop(case_id, None):
            await self._end(evolve(case, status="inconclusive", reason=_RESTARTED))

    def _failed(self, case: Case, reason: str) -> Case:
        undo = self._undoes(case)
        return evolve(case, status="failure", reason=reason, undo="due" if undo else None)

    def _baseline(
        self, watch: Watch, places: frozenset[Address], start: Mark, steady_after: int
    ) -> Baseline:
        """The failures of a change that was undone must not excuse the next, so look past them."""
        since = watch.started_at - (watch.ends_at - watch.started_at)
        self._undone = [(ended, subject) for ended, subject in self._undone if ended > since]
        earlier = (s.baseline for _, s in self._undone if not places.isdisjoint(s.places))
        return next(earlier, Baseline(since, start, steady_after))

    async def _watch(self, running: _Running) -> None:
        services, case = self._services, None
        try:
            with running.waiting, services.events.watched(running.notice):
                case = await self._look_until_the_end(running)
            if running.stopped:
                return
            self.running.discard(running)
            if case is None or running.cut:
                case = await self._concluded(running)
        except Exception as error:  # A watch must not take the colony with it.
            self.running.discard(running)
            log.exception("watch_failed", id=running.case.id)
            reason = f"the log could not be read: {error}"
            case = evolve(running.case, status="inconclusive", reason=reason)
        if case.undo:
            self._undone.append((self._services.clock.now(), running.subject))
        await self._end(case)

    async def _look_until_the_end(self, running: _Running) -> Case | None:
        """Returns early, with the failed case, once harm has shown."""
        clock, watch, traces = self._services.clock, running.watch, self._dispatcher.traces
        pause = min((watch.ends_at - watch.started_at) / LOOKS, LONGEST_PAUSE_SECONDS)
        least, seen = self._services.settings.gate.watch_min_messages, running.subject.start
        moment = watch.started_at + pause
        while True:
            await clock.sleep_until(min(moment, watch.ends_at))
            if clock.now() >= watch.ends_at:
                break
            moment = clock.now() + pause
            if self._dispatcher.last_seq == seen.seq:
                continue
            with suppress(JournalUnavailable):
                seen = await self._now()
                reading = await self._read(running, seen)
                if reason := conclusion.harm(reading, least):
                    return self._ended(running, reading, "failure", reason)
        with trio.move_on_after(SETTLE_SECONDS):
            for trace_id in traces.all_open():
                await traces.settled(trace_id)
        return None

    async def _now(self) -> Mark:
        """As a write, it comes after all that has been routed."""
        mark = partial(outcomes.mark, seq=self._dispatcher.last_seq)
        return await self._services.journal.write(mark)

    async def _read(self, running: _Running, end: Mark) -> evidence.Reading:
        topology, kinds = self._dispatcher.topology, self._services.cell_types
        unsettled = frozenset(self._dispatcher.traces.all_open())

        def read(connection: apsw.Connection) -> evidence.Reading:
            timers = [cell.address for cell in topology.cells() if kinds[cell.type].self_driven]
            return evidence.read(
                connection, running.subject, end, running.crashes, timers, unsettled
            )

        with trio.move_on_after(SETTLE_SECONDS):
            await self._score()
        return await self._services.journal.read(read)

    async def _concluded(self, running: _Running) -> Case:
        other, end = running.cut or ("", await self._now())
        if other and end == running.subject.start and not running.crashes:
            # Nothing hangs on it, so those of a burst of mutations wait to share one commit.
            await trio.sleep(DELAY_SECONDS - trio.current_time() % DELAY_SECONDS)
            return evolve(running.case, status="inconclusive", reason=_overlapped(other))
        reading = await self._read(running, end)
        status, reason = conclusion.conclude(
            reading,
            self._services.settings.gate.watch_min_messages,
            rehearsed_better=(running.case.rehearsal or {}).get("verdict") == "better",
        )
        # A failure that had shown stands, or an agent could wipe it out with a second change.
        if other and status != "failure":
            status, reason = "inconclusive", _overlapped(other)
        return self._ended(running, reading, status, reason)

    def _ended(
        self, running: _Running, reading: evidence.Reading, status: Status, reason: str
    ) -> Case:
        undo = status == "failure" and self._undoes(running.case) and not running.cut
        return evolve(
            running.case,
            status=status,
            reason=reason,
            watch=evolve(running.watch, evidence=reading.evidence),
            undo="due" if undo else None,
        )

    def _undoes(self, case: Case) -> bool:
        settings = self._services.settings.gate
        return settings.auto_undo and (settings.mode == "enforce" or case.by_workshop)

    async def _end(self, case: Case) -> None:
        await self._store(case)
        announce(self._services.events, case.status, case)
        if case.undo:
            await self._undo(case)

    async def _undo(self, case: Case) -> None:
        """It stays due until it is done or refused for good, also across a restart."""
        services, find = self._services, partial(history.undone_by, mutation_id=case.id)
        while True:
            try:
                outcome = {}
                if not await services.journal.read(find):
                    outcome = (await self._rewirer.undo(case.id, GATE)).document["mutation"]
                if outcome.get("error_code") not in PASSING:
                    break
            except JournalUnavailable:
                pass
            except Exception as error:  # Raised, it would end the colony, and again at each boot.
                log.exception("undo_crashed", id=case.id)
                outcome = {"error_code": "internal_error", "details": type(error).__name__}
                break
            await trio.sleep(UNDO_RETRY_SECONDS)
        if "error_code" in outcome:
            reason = f"{case.reason}. The undo was refused: {outcome['details']}"
            await self._store(case := evolve(case, undo="failed", reason=reason))
        else:
            await self._store(case := evolve(case, undo="done"))
        announce(services.events, "undone" if case.undo == "done" else "undo_failed", case)

    async def _store(self, case: Case) -> None:
        await self._services.journal.write(partial(cases.put, case=case), refusable=False)
        if case.status == "inconclusive":
            self._ledger_sync.sign_soon()
        else:
            await self._ledger_sync.try_to_sign()
