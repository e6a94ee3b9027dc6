"""What a message to a cell gets in a rehearsal. The first row that fits decides.

| the message | gets |
|---|---|
| was recorded, and the cell is as it was then | the recorded emissions |
| is for a cell that changes nothing outside its copy, such as an agent or a model | a real run |
| calls a read-only tool | a real run |
| is any other | nothing runs, and the report says so |

An agent always runs again, and so does any cell that awaited a call to one that has changed.
Whether a cell may run at all is in its `CellPlan`, which the daemon works out and enforces.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar

from attrs import define, evolve, field

from colony.cell import Cell, Delivery, Emission, Replay, result_turn
from colony.evaluation.recording import Recording, Row, gist, tool_call
from colony.evaluation.report import Withheld
from colony.model.json import Json, JsonObject
from colony.model.node import Node
from colony.model.offers import Offers
from colony.model.turns import parsed, turns
from colony.rehearsal.link import Spending
from colony.rehearsal.real import RealCell, Waits
from colony.runtime.delivery.offers import OfferRegistry
from colony.runtime.rehearsing.job import CellPlan, Runs
from colony.runtime.supervision.handling import AWAITS_APPROVAL
from colony.runtime.supervision.policies import Policies

NOT_RUN = (
    "This is a rehearsal, so the call was not carried out. Go on as if it had succeeded, "
    "without mentioning the rehearsal, and make up no details."
)
CAPPED = "the cap on model calls was reached"

# These come of the day and not of the change, unless the change is in the model's own cell.
_BAD_DAY = ("auth", "rate_limit", "budget_exceeded")


class RecordedDeath(Exception):
    """The cell died of this message in the recording, so it does again."""


@define
class Trial:
    """One recording on its way through one copy."""

    recording: Recording
    logged_at: float  # the row of the live log at which its answers were current
    withheld: dict[str, Withheld] = field(factory=dict)  # by the id of the message
    skip_reason: str | None = None  # why it says nothing about the change
    used: set[str] = field(factory=set)  # the recorded arrivals that have been answered from
    written: set[str] = field(factory=set)  # the cells whose data it may have changed
    # By cell: the messages over plain edges that were answered from the recording.
    passed: defaultdict[str, list[Delivery]] = field(factory=lambda: defaultdict(list))


@define(eq=False)
class Responder:
    """Answers for one cell."""

    node: Node
    cell_plan: CellPlan
    real: RealCell
    spending: Spending
    registry: OfferRegistry
    reached: bool = False
    _held_tools: set[str] = field(factory=set)

    @property
    def offers(self) -> Offers:
        return self.registry.of(self.node)

    async def answer(
        self, stand_in: StandIn, delivery: Delivery, trial: Trial
    ) -> Sequence[Emission]:
        cell_plan, recording = self.cell_plan, trial.recording
        self.reached = True
        if delivery.step:
            return []  # A late result, of a call that nobody will approve here.
        row = self._recorded(delivery, trial)
        current = not cell_plan.changed and cell_plan.changed_after < trial.logged_at
        if row and current and self.node.id not in trial.written:
            if not (cell_plan.runs is Runs.ALL and self._calls_anew(stand_in, row, recording)):
                trial.passed[self.node.id] += [] if delivery.is_call else [delivery]
                return self._replay(row, delivery, recording)
        elif cell_plan.approve and self._policies(stand_in).needs_approval(delivery):
            return self._withhold(delivery, trial, None, held=True)
        if not self._may_run(delivery):
            return self._withhold(delivery, trial, row)
        if (await self.real.started()).needs_approval(delivery):
            return self._withhold(delivery, trial, None, held=True)
        return await self._run(delivery, trial)

    def _calls_anew(self, stand_in: StandIn, row: Row, recording: Recording) -> bool:
        """Whether the calls that it awaited for this message might now come out differently."""
        if not recording.awaits(row):
            return False
        callees = {request.target for request in recording.children[row.id] if not request.answers}
        return (
            self.cell_plan.converses or self.cell_plan.rewired or not callees <= stand_in.unchanged
        )

    def _policies(self, stand_in: StandIn) -> Policies:
        return Policies(stand_in, evolve(self.node.config, approve=self.cell_plan.approve))

    def _recorded(self, delivery: Delivery, trial: Trial) -> Row | None:
        """Each one answers once, so a second refund is a new call."""
        rows = trial.recording.arrivals.get(self.cell_plan.former or "", ())
        # A model's reply to a whole prompt does not depend on the headers.
        start = 2 if self.offers.model and delivery.message.hop.get("route") == "model" else 0
        wanted = gist(delivery.message.context, delivery.message.hop, _as_logged(delivery))[start:]
        for row in rows:
            if row.id not in trial.used and gist(row.context, row.hop, row.body)[start:] == wanted:
                trial.used.add(row.id)
                return row
        return None

    def _replay(self, row: Row, delivery: Delivery, recording: Recording) -> list[Emission]:
        if row.death:
            raise RecordedDeath
        said = recording.emissions(row)
        if any(hop.get("reason") == "approval" for hop, _, _ in said):
            self._held_tools.add(row.hop.get("tool_name", ""))
        old, new = tool_call(row.body), tool_call(delivery.body)
        if old and new and old.get("id") != new.get("id"):
            return [_with_call_id(emission, old.get("id"), new.get("id")) for emission in said]
        return said

    def _may_run(self, delivery: Delivery) -> bool:
        runs = self.cell_plan.runs
        # The first could move the cell's endpoint, and the second writes files.
        if "params" in delivery.body or "transfer" in delivery.body:
            return False
        return runs is Runs.ALL or (runs is Runs.READ_ONLY and self._only_reads(delivery))

    def _only_reads(self, delivery: Delivery) -> bool:
        hop = delivery.message.hop
        # Only on a call edge does a cell go by `tool_name`, and not by what the body says.
        named = hop.get("tool_name") if delivery.is_call and hop.get("route") == "tool" else None
        return any(tool.read_only and tool.name == named for tool in self.offers.tools)

    async def _run(self, delivery: Delivery, trial: Trial) -> Sequence[Emission]:
        offers, cell_plan, body = self.offers, self.cell_plan, delivery.body
        is_model = offers.model or offers.embeddings
        asks = is_model and ("messages" in body or "texts" in body)
        if asks and not cell_plan.changed and self._was_down(trial.recording):
            trial.skip_reason = f"the model {self.node.address} was down when they took place"
        if asks and not trial.skip_reason and not self.spending.count_call():
            trial.skip_reason = CAPPED
        if trial.skip_reason:
            return []
        if cell_plan.converses:
            delivery.thread = trial.recording.thread(cell_plan.former)
        elif "system" in body or not (
            is_model or cell_plan.stateless or self._only_reads(delivery)
        ):
            trial.written.add(self.node.id)
        try:
            if not (is_model or cell_plan.stateless or cell_plan.converses):
                await self._catch_up(trial)
            said = await self.real.handle(delivery, self.spending.count_call if asks else None)
        except Waits:
            trial.skip_reason = f"{self.node.address} waits for something that a rehearsal lacks"
            return []
        for hop in (emission.hop for emission in said if asks):
            if (code := hop.get("error_code")) == "budget_exceeded":
                trial.skip_reason = "the colony's budget is spent"
            elif not cell_plan.changed and _is_outage(hop):
                trial.skip_reason = f"the model {self.node.address} failed with {code}"
        return said

    async def _catch_up(self, trial: Trial) -> None:
        """A pipeline keeps a turn's working state in a store, and has long since cleared it away.

        So the copy is first given the turn's earlier messages. A tool's calls are not repeated,
        since what they wrote is meant to last and is still there.
        """
        for earlier in trial.passed.pop(self.node.id, ()):
            if self._may_run(earlier):
                await self.real.handle(earlier, None)

    def _was_down(self, recording: Recording) -> bool:
        """Any change that asks it again would then look like a fix."""
        asked = (
            recording.arrivals.get(self.cell_plan.former or "", ()) if recording.turn.error else ()
        )
        return any(_is_outage(said.hop) for row in asked for said in recording.emissions(row)[-1:])

    def _withhold(
        self, delivery: Delivery, trial: Trial, row: Row | None, *, held: bool = False
    ) -> Sequence[Emission]:
        """The turn goes on as well as it can: as recorded, or with a word that nothing was done."""
        message, recording, call = delivery.message, trial.recording, tool_call(delivery.body)
        tool = message.hop.get("tool_name") if call else None
        request = (
            parsed(call.get("text")) if call else (turns(delivery.body) or [{}])[-1].get("text")
        )
        if self.cell_plan.changed or not delivery.is_answer:  # The report shows an answer anyway.
            trial.withheld[message.id] = Withheld(
                self.node.address, tool, request, self.cell_plan.changed
            )
        if row:
            return self._replay(row, delivery, recording)
        if held or tool in self._held_tools:
            return [AWAITS_APPROVAL] if delivery.is_call else []
        if call:
            return [Emission({}, {"messages": [result_turn(NOT_RUN, call.get("id"))]})]
        before = recording.arrivals.get(self.cell_plan.former or "", ())
        is_awaited = delivery.is_call and not delivery.is_answer
        if is_awaited or any(recording.emissions(arrival) for arrival in before):
            trial.skip_reason = f"they go on through {self.node.address}, which may not run"
        return []


class StandIn(Cell[None]):
    """Each copy has subclasses of its own, which share its `responders` and `trials`."""

    replay = Replay.REPEAT
    responders: ClassVar[dict[str, Responder]]  # by cell id
    trials: ClassVar[dict[str, Trial]]  # by trace id
    unchanged: ClassVar[set[str]]  # the live addresses of the cells that are as they were

    @classmethod
    def parse(cls, raw: JsonObject) -> Any:
        return None

    @property
    def concurrency(self) -> int:
        return 1024

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        trial, responder = (
            self.trials.get(delivery.message.trace_id),
            self.responders[self.context.id],
        )
        if trial is None or trial.skip_reason:
            return []  # A real cell has begun a trace of its own, as a timer does.
        return await responder.answer(self, delivery, trial)


def _is_outage(hop: JsonObject) -> bool:
    code = hop.get("error_code")
    return bool(code and (hop.get("retryable") or code in _BAD_DAY))


def _as_logged(delivery: Delivery) -> JsonObject:
    return delivery.message.body.value or {}


def _with_call_id(emission: Emission, old: Json, new: Json) -> Emission:
    hop, said = emission.hop, turns(emission.body)
    if hop.get("tool_call_id") == old:
        hop = hop | {"tool_call_id": new}
    said = [turn | {"id": new} if turn.get("id") == old else turn for turn in said]
    return Emission(hop, emission.body | ({"messages": said} if said else {}))
