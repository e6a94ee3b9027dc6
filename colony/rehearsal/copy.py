"""One copy of the colony, running, through which recordings are played."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import trio
from attrs import evolve

from colony.cell import Cell, Delivery
from colony.evaluation.judging import Judge, NoScore
from colony.evaluation.recording import Recording, Turn
from colony.model.address import ROOT, Address
from colony.model.ids import new_id
from colony.model.json import dumps
from colony.model.message import Body, Message
from colony.model.offers import NOTHING
from colony.mutation.plan import Plan
from colony.rehearsal.link import Link, Spending, Stop
from colony.rehearsal.real import RealCell, Waits
from colony.rehearsal.stand_in import CAPPED, Responder, StandIn, Trial
from colony.routing import Calling
from colony.runtime.colony import Colony, open_colony
from colony.runtime.core.cell_types import CellTypes
from colony.runtime.core.options import Options
from colony.runtime.rehearsing.job import Job, Runs, Version
from colony.runtime.rewiring import verdicts
from colony.runtime.rewiring.verdicts import Attempt, Gate, Verdict
from colony.storage import recordings
from colony.storage.blobs import BlobStore
from colony.storage.recordings import Place

TURN_SECONDS = 600
OFFER_SECONDS = 60

_POINTER = re.compile(r'"(?:blob|text|messages)_id":\s*"([0-9a-f-]{36})"')


class _Shut(Gate):
    """A cell that a mutation added to the copy would have no `CellPlan`."""

    async def judge(self, attempt: Attempt, plan: Plan) -> Verdict:
        refusal = verdicts.refusal("gate", "gate_refused", "a rehearsal applies no mutation")
        return Verdict.of("mutation", verdicts.rejected(attempt.id, refusal))


class Copy:
    """Get one from `open_copy`."""

    def __init__(self, version: Version, live_blobs: BlobStore, spending: Spending) -> None:
        self.responders: dict[str, Responder] = {}  # by cell id
        self.trials: dict[str, Trial] = {}
        self.colony: Colony
        self._version = version
        self._live_blobs = live_blobs
        self._spending = spending
        cells = [(node.address, version.cell_plans[node.id]) for node in version.topology.cells()]
        # From each cell's live address to its address here, and back.
        self._moved = {
            cell_plan.former: address for address, cell_plan in cells if cell_plan.former
        }
        self.renamed = {str(new): str(old) for old, new in self._moved.items() if new != old}

    async def play(self, trial: Trial) -> Recording | None:
        """What comes of the recording's first message here. `None` if the trial is skipped."""
        colony, trace_id = self.colony, new_id()
        self.trials[trace_id] = trial
        try:
            with trio.move_on_after(TURN_SECONDS) as patience:
                await self._bring_blobs(trial.recording)
                self._begin(trial.recording, trace_id)
                await colony.journal.write(lambda _: None)
                await colony.traces.settled(trace_id)
        finally:
            del self.trials[trace_id]
        if patience.cancelled_caught:
            trial.skip_reason = f"they took more than {TURN_SECONDS} seconds"
        if trial.skip_reason:
            return None
        read = partial(recordings.read, blobs=colony.services.blobs, place=Place(trace_id, ""))
        return await colony.journal.read(read)

    def model_at(self, path: str) -> Responder | None:
        node = self._version.topology.nodes.get(ROOT.resolve(path))
        responder = self.responders.get(node.id) if node else None
        return (
            responder
            if responder and responder.offers.model and responder.cell_plan.runs is Runs.ALL
            else None
        )

    async def judge(self, judge: Judge, turn: Turn) -> float | None:
        """Raises `NoScore`."""
        responder = self.model_at(judge.model)
        assert responder
        if not self._spending.count_call():
            raise NoScore(CAPPED)
        body, hop = judge.request(turn), {"route": "model"}
        request = self.colony.ingress.message(responder.node.address, body, {}, hop, call=True)
        try:
            said = await responder.real.handle(Delivery(request, body), self._spending.count_call)
        except Waits:
            said = []
        if not said:
            raise NoScore(f"the judge's model {judge.model} did not answer")
        return judge.score(said[-1].hop, said[-1].body)

    async def learn_offers(self) -> None:
        """Start each changed cell that only a start can tell about."""
        for responder in self.responders.values():
            if responder.node.active and not responder.offers.known:
                await responder.real.started()
                with trio.move_on_after(OFFER_SECONDS) as patience:
                    while not responder.registry.of(responder.node).known:
                        await self.colony.offers.changed.park()
                if patience.cancelled_caught:
                    raise Stop(f"{responder.node.address} has not said what it offers")

    def _begin(self, recording: Recording, trace_id: str) -> None:
        root, dispatcher = recording.root, self.colony.dispatcher
        hop, transaction = root.own_hop or {}, dispatcher.begin()
        if root.emitter is None:
            target = self._moved.get(Address(root.target), Address(root.target))
            ttl, call = root.ttl + 1, recording.reply is not None
            message = self.colony.ingress.message(
                target, root.body, recording.context, hop, ttl=ttl, trace_id=trace_id, call=call
            )
            message = message._replace(body=transaction.stored(message.body))
            dispatcher.record(transaction, dispatcher.router.admit(message))
        else:
            source = self._moved.get(Address(root.emitter), Address(root.emitter))
            ttl, now = self._version.settings.message_default_ttl, self.colony.services.clock.now()
            body = transaction.stored(Body.of(root.body))
            message = Message(
                new_id(), trace_id, None, source, source, source, ttl, {}, hop, body, int(now)
            )
            dispatcher.record(
                transaction, dispatcher.router.emit(message, Calling(recording.context))
            )
        transaction.submit()

    async def _bring_blobs(self, recording: Recording) -> None:
        blobs = self.colony.services.blobs
        wanted = {
            blob_id for row in recording.rows for blob_id in _POINTER.findall(dumps(row.body))
        }

        def bring() -> None:
            while wanted:
                blob_id = wanted.pop()
                if not blobs.read(blob_id) and (found := self._live_blobs.read(blob_id)):
                    blobs.write(blob_id, found[1], found[0]["mime_type"])
                    wanted.update(_POINTER.findall(found[1].decode(errors="replace")))

        if wanted:
            await trio.to_thread.run_sync(bring)


@asynccontextmanager
async def open_copy(job: Job, name: str, link: Link, spending: Spending) -> AsyncIterator[Copy]:
    """`name` is "before" or "after"."""
    version: Version = getattr(job, name)
    copy = Copy(version, BlobStore(job.blobs), spending)
    unchanged = {
        cell_plan.former for cell_plan in version.cell_plans.values() if not cell_plan.changed
    }
    shared = {"responders": copy.responders, "trials": copy.trials, "unchanged": unchanged}
    checking = {n.type: version.cell_plans[n.id].checks_emits for n in version.topology.cells()}
    stand_ins: dict[str, type[Cell[Any]]] = {
        kind: type("StandIn", (StandIn,), shared | {"checks_emits": checking.get(kind, False)})
        for kind in {*CellTypes(), *checking}
    }
    options = Options(
        version.root,
        allow_unsandboxed=job.allow_unsandboxed,
        private_files=job.hidden,
        cell_types=stand_ins,
        given=(version.topology, version.settings),
    )
    async with open_colony(options) as copy.colony:
        colony = copy.colony
        colony.rewirer.gate = _Shut()
        environment = evolve(colony.environment, budget=spending)
        for node in version.topology.cells():
            cell_plan = version.cell_plans[node.id]
            known = cell_plan.offers.known or cell_plan.runs is Runs.NOTHING
            if (offers := evolve(cell_plan.offers, known=known)) != NOTHING:
                colony.offers.learn(node.id, offers)
            real = RealCell(environment, link, name, node, cell_plan)
            copy.responders[node.id] = Responder(node, cell_plan, real, spending, colony.offers)
        colony.dispatcher.route_by(colony.topology)
        await copy.learn_offers()
        yield copy
