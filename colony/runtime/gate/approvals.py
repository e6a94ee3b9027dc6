"""Held mutations, and a person's decision on one.

A decision is a second attempt under the first one's id. The case leaves `held` in the transaction
that commits or refuses the mutation, and no other mutation runs meanwhile, so it applies once.
"""

from __future__ import annotations

from functools import partial

import apsw
from attrs import evolve, frozen

from colony.model.address import Address
from colony.model.json import JsonObject
from colony.model.message import Role
from colony.runtime.core.faults import Conflict, NotFound
from colony.runtime.core.services import Services
from colony.runtime.delivery.dispatcher import Dispatcher
from colony.runtime.gate import cases
from colony.runtime.gate.cases import Case, Decision
from colony.runtime.gate.keeper import Gatekeeper
from colony.runtime.rewiring import verdicts
from colony.runtime.rewiring.receipts import colony_reply
from colony.runtime.rewiring.rewirer import Rewirer
from colony.runtime.rewiring.verdicts import Attempt, Origin, Verdict
from colony.storage import history


def listed(connection: apsw.Connection) -> list[JsonObject]:
    """Oldest first. Blocks."""
    return [
        {
            "id": case.id,
            "agent": case.agent,
            "created_at": case.created_at,
            "scope": case.scope,
            **cases.converter.unstructure(case.proposal),
            "gate": case.gate_json(),
            "plan": case.hold and case.hold.plan,
            "rehearsal": _report(case),
            "mutation": history.request_and_verdict(connection, case.id)[0],
        }
        for case in cases.held(connection)
    ]


def _report(case: Case) -> JsonObject | None:
    examples = list(case.hold.examples) if case.hold else []
    return case.rehearsal and case.rehearsal | {"examples": examples}


@frozen
class HeldMutations:
    _services: Services
    _dispatcher: Dispatcher
    _rewirer: Rewirer
    _gate: Gatekeeper

    async def decide(
        self, case_id: str, decision: Decision, person: str, reason: str = ""
    ) -> Verdict:
        """A repeat of a decision gets the first one's verdict. Raises `NotFound` or `Conflict`."""

        async def work() -> Verdict:
            case = await self._services.journal.read(partial(cases.find, case_id=case_id))
            if case is None or not (case.hold or case.decision):
                raise NotFound("nothing that waits for a person has this id")
            if case.decision not in (None, decision):
                detail = f"{case.decided_by} has decided to {case.decision} it"
                raise Conflict("already_decided", detail)
            return Verdict.of("mutation", await self._carry_out(case, decision, person, reason))

        return await self._rewirer.serialized(work)

    async def _carry_out(
        self, case: Case, decision: Decision, person: str, reason: str
    ) -> JsonObject:
        read = partial(history.request_and_verdict, mutation_id=case.id)
        document, earlier = await self._services.journal.read(read)
        if (hold := case.hold) is None:
            return earlier | case.verdict_json()
        cell, now = Address(hold.cell) if hold.cell else None, self._services.clock.now
        origin = Origin(cell, Role.AGENT, case.agent, hold.message_id, hold.trace_id)
        attempt = Attempt(case.id, document, origin, int(now()), decided=True)
        problem = f"{person} turned it down" + (f": {reason}" if reason else "")
        veto = verdicts.refusal("gate", "gate_rejected", problem) if decision == "reject" else None
        self._gate.in_hand = evolve(case, decision=decision, decided_by=person)
        verdict = await self._rewirer.retry(attempt, veto)
        outcome: JsonObject = verdict.document["mutation"]
        asker = self._dispatcher.topology.nodes.get(cell) if cell else None
        if asker and asker.active and outcome.get("error_code") not in verdicts.PASSING:
            transaction = self._dispatcher.begin()
            self._dispatcher.send(transaction, colony_reply(asker.address, verdict.document, now()))
            transaction.submit()
        return outcome
