"""The gate as the rewirer sees it. Mutations come one at a time, so one case is in hand."""

from __future__ import annotations

from collections import Counter
from functools import partial

import apsw
import structlog
import trio
from attrs import evolve

from colony.model.json import JsonObject
from colony.mutation.plan import Plan
from colony.runtime.core.cell_types import declaration
from colony.runtime.core.services import Services
from colony.runtime.delivery.dispatcher import Dispatcher
from colony.runtime.gate import cases, findings, lost_traffic
from colony.runtime.gate.cases import Case, Hold, Watch
from colony.runtime.gate.findings import Finding
from colony.runtime.gate.ledger_sync import LedgerSync, TrustStoreUnavailable
from colony.runtime.gate.recent import Recent
from colony.runtime.gate.rehearsed import rehearsed
from colony.runtime.gate.watches import Watches, announce
from colony.runtime.gate.ways import Ways
from colony.runtime.rehearsing.rehearsals import Rehearsals
from colony.runtime.rewiring import verdicts
from colony.runtime.rewiring.verdicts import Attempt, Gate, Verdict
from colony.runtime.scoring.scorer import Scorer
from colony.storage import gate_cases, outcomes, recordings
from colony.storage.outcomes import Mark

MAX_HELD = 100  # for each agent

log = structlog.get_logger("gate")


class Gatekeeper(Gate):
    def __init__(
        self,
        services: Services,
        dispatcher: Dispatcher,
        ledger_sync: LedgerSync,
        watches: Watches,
        rehearsals: Rehearsals,
        scorer: Scorer,
    ) -> None:
        self.in_hand: Case | None = None
        self._services = services
        self._dispatcher = dispatcher
        self._ledger_sync = ledger_sync
        self._watches = watches
        self._rehearsals = rehearsals
        self._scorer = scorer
        self._before = dispatcher.topology
        self._mark = Mark(0, 0)
        self._steady_after = 0
        self._recent = Recent(services.journal, dispatcher.traffic)
        self._ways = Ways(partial(declaration, services.cell_types), dispatcher.router.offers_of)
        self._power: list[Finding] = []  # of the case in hand

    async def resume(self) -> None:
        """Take up what the last run left. Call it before any mutation can run."""
        if unfinished := await self._services.journal.read(cases.unfinished):
            tripped_at = await trio.to_thread.run_sync(self._last_trip)
            await self._watches.resume(unfinished, tripped_at)

    async def stop(self) -> None:
        await self._watches.stop()

    def note_trip(self) -> None:
        """The watchdog is about to end the daemon. Called from its thread, with the loop stuck."""
        self._services.layout.last_trip.write_text(repr(self._services.clock.now()))

    def _last_trip(self) -> float:
        try:
            return float(self._services.layout.last_trip.read_text())
        except (OSError, ValueError):
            return 0

    async def judge(self, attempt: Attempt, plan: Plan) -> Verdict | None:
        mode, agent = self._services.settings.gate.mode, attempt.origin.author
        self._before = self._dispatcher.topology
        if (case := self._case(attempt)) and case.hold and attempt.decided:
            return await self._still_as_shown(attempt, plan, case.hold)
        self.in_hand = None
        if agent is None or attempt.kind != "mutation":
            return None
        enforced = attempt.origin.is_enforced(mode)
        if not enforced and (measures := await self._find_measures(plan)):
            problem = f"{measures[0].message} That takes a person, and only `enforce` asks one."
            return _refused(attempt, "gate_refused", problem)
        if mode == "off" and not enforced:
            return None
        try:
            case, found = await self._open(attempt, plan, agent, enforced)
        except Exception as error:
            if not enforced:  # An observer never blocks, not even when its own files fail.
                log.exception("not_observed", id=attempt.id)
                return None
            if isinstance(error, TrustStoreUnavailable):
                return _refused(attempt, "db", str(error))
            raise
        if enforced:
            return await self._enforce(attempt, plan, case, found)
        self.in_hand = case
        return None

    def record(self, connection: apsw.Connection, attempt: Attempt, plan: Plan) -> None:
        case = self._case(attempt)
        if case or self._watches.running:
            self._mark = outcomes.mark(connection, self._dispatcher.last_seq)
        if case:
            now, paths = self._services.clock.now(), tuple(sorted(findings.places(plan)))
            stood = filter(None, map(self._before.nodes.get, paths))
            self._steady_after = recordings.last_change(connection, (node.id for node in stood))
            ends = now + self._services.settings.gate.watch_seconds
            watch = Watch(now, ends, plan.topology.version, paths)
            self.in_hand = evolve(case, status="running", hold=None, watch=watch)
            cases.put(connection, self.in_hand)

    def switched(self, attempt: Attempt, plan: Plan) -> None:
        self._watches.overlap(attempt.id, plan, self._mark)
        if (case := self._case(attempt)) and case.watch:
            if attempt.decided:
                announce(self._services.events, "approved", case)
            self._watches.begin(
                case, case.watch, self._before, plan, self._mark, self._steady_after
            )

    def record_stop(
        self, connection: apsw.Connection, attempt: Attempt, outcome: JsonObject
    ) -> None:
        if case := self._case(attempt):
            if outcome["outcome"] != "held":
                reason = outcome["details"]
                case = evolve(case, status="declined", reason=reason, hold=None, watch=None)
            cases.put(connection, case)

    def ended(self, attempt: Attempt, outcome: JsonObject) -> JsonObject:
        case, self.in_hand = self._case(attempt), None
        if case is None:
            return outcome
        self._ledger_sync.sign_soon()
        if outcome["outcome"] == "held":
            announce(self._services.events, "held", case, case.ruling.reason)
        elif outcome["outcome"] == "rejected" and outcome["error_code"] not in verdicts.PASSING:
            step = "rejected" if case.decision == "reject" else "refused"
            announce(self._services.events, step, case, outcome["details"])
        return outcome | case.verdict_json()

    def _case(self, attempt: Attempt) -> Case | None:
        return self.in_hand if self.in_hand and self.in_hand.id == attempt.id else None

    async def _open(
        self, attempt: Attempt, plan: Plan, agent: str, enforced: bool
    ) -> tuple[Case, list[Finding]]:
        services, before, origin = self._services, self._before, attempt.origin
        store = await self._ledger_sync.current()
        self._power = await self._find_power(attempt, plan)
        found = [*self._power, *findings.of_sender(plan, before, origin, store.agents)]
        if self._dispatcher.last_seq:
            offers_of = self._dispatcher.router.offers_of
            found += await lost_traffic.find(services, self._recent, plan, before, offers_of)
        target = store.sorest(findings.places(plan)) or plan.scope
        ruling = store.rule(agent, target, origin.proposal, found, enforced)
        case = Case(attempt.id, agent, attempt.now, plan.scope, target, origin.proposal, ruling)
        return evolve(case, by_workshop=origin.workshop is not None), found

    async def _enforce(
        self, attempt: Attempt, plan: Plan, case: Case, found: list[Finding]
    ) -> Verdict | None:
        examples: tuple[JsonObject, ...] = ()
        turns = self._services.settings.gate.rehearse
        if turns and case.ruling.decision != "refuse":
            seen = rehearsed(self._rehearsals, attempt, turns, self._before.version)
            store, found = await self._ledger_sync.store(), [*seen.findings, *found]
            ruling = store.rule(case.agent, case.target, case.proposal, found, True)
            if seen.verdict == "worse":
                reason = f"Its rehearsal came out worse: {seen.reason}."
                ruling = evolve(ruling, decision="refuse", reason=reason)
            case, examples = evolve(case, ruling=ruling, rehearsal=seen.report), seen.examples
        self.in_hand = case
        if case.ruling.decision == "execute":
            return None
        if case.ruling.decision == "refuse":
            return _refused(attempt, "gate_refused", case.ruling.reason)
        if (
            await self._services.journal.read(partial(gate_cases.count_held, agent=case.agent))
            >= MAX_HELD
        ):
            problem = f"{MAX_HELD} mutations of '{case.agent}' wait for a person already."
            return _refused(attempt, "gate_refused", problem)
        origin, agreed = attempt.origin, findings.footprint(plan, self._power)
        hold = Hold(
            plan.to_json(), agreed, origin.cell, origin.message_id, origin.trace_id, examples
        )
        self.in_hand = evolve(case, hold=hold)
        return Verdict.of("mutation", {"outcome": "held", "id": case.id, **case.verdict_json()})

    async def _still_as_shown(self, attempt: Attempt, plan: Plan, hold: Hold) -> Verdict | None:
        power = await self._find_power(attempt, plan)
        more = list(findings.footprint(plan, power) - Counter(hold.footprint))
        # `add_nodes` takes over what stands at its address, which may be any cell by now.
        if len(plan.nodes_added) < len(hold.plan["nodes_added"]):
            more.append("wires in a standing node instead of a new one")
        shown, today = (view.get("deploy", {}) for view in (hold.plan, plan.deploy_json()))
        if shown.get("difference") != today.get("difference"):
            more.append("deploys other changes")
        if more:
            problem = f"today it does more than was shown: {', '.join(more)}. Propose it again."
            return _refused(attempt, "approval_outdated", problem)
        return None

    async def _find_power(self, attempt: Attempt, plan: Plan) -> list[Finding]:
        before = self._before

        def find() -> list[Finding]:
            own = findings.of_power(plan, before, attempt.document)
            return [*own, *self._ways.opened(plan, before)]

        return [*await self._find_measures(plan), *await trio.to_thread.run_sync(find)]

    async def _find_measures(self, plan: Plan) -> list[Finding]:
        return list(findings.of_measures(plan, self._before, await self._scorer.judges_models()))


def _refused(attempt: Attempt, code: str, problem: str) -> Verdict:
    why = verdicts.refusal("gate", code, problem)
    return Verdict.of("mutation", verdicts.rejected(attempt.id, why))
