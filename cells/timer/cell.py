"""The timer sleeps until the earliest planned slot, or until a message changes the plan.

Slots come from the calendar and not from the last waking, so they do not drift.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import apsw
import trio
from attrs import frozen

from cells.timer import reminders, schedules
from cells.timer.ops import Add, Op, parse_op
from cells.timer.schedules import Schedule
from colony.cell import (
    Address,
    Cell,
    CellContext,
    CellError,
    Delivery,
    Emission,
    Invalid,
    Json,
    JsonObject,
    Lifetime,
    Offers,
    Power,
    QueryTimeout,
    Replay,
    arguments,
    at_least,
    conversation,
    dumps_sorted,
    param,
    result_turn,
    structure,
    turns,
)
from colony.toolkit.bridge import apply_update

RETRY_SECONDS = 1.0


@frozen
class Params:
    schedules: list[dict[str, Json]] = param(
        factory=list, doc="The `add` requests to start with. Read only when `cell.db` is created."
    )
    query_timeout_ms: int = param(
        default=5000, mutable=True, check=at_least(0), doc="The time allowed for a `cell.db` call."
    )
    catch_up: bool = param(
        default=False, doc="Fire a missed one-off late, unless its own `catch_up` says otherwise."
    )
    max_reminder_days: int = param(
        default=366, check=at_least(1), doc="How far ahead a reminder may lie."
    )
    max_reminder_chain: int = param(
        default=10,
        check=at_least(1),
        doc="How many reminders may follow each other with no word from the user.",
    )

    def __attrs_post_init__(self) -> None:
        self.initial()

    def initial(self) -> list[Add]:
        found: dict[str, Add] = {}
        for index, raw in enumerate(self.schedules):
            try:
                op = parse_op(raw)
            except Invalid as error:
                raise error.under(f"schedules.{index}") from None
            except CellError as error:
                raise Invalid(f"schedules.{index}", error.text) from None
            if not isinstance(op, Add):
                raise Invalid(f"schedules.{index}.op", "must be add")
            if found.setdefault(op.schedule_id, op) is not op:
                raise Invalid(f"schedules.{index}.schedule_id", "is used twice")
        return list(found.values())


class Planned(NamedTuple):
    slot: float
    timing: str


class TimerCell(Cell[Params]):
    params_class = Params
    lifetime = Lifetime.LONG_RUNNING
    replay = Replay.ONCE
    self_driven = True
    harmless_params = ("query_timeout_ms", "max_reminder_days")

    def __init__(self, params: Params, context: CellContext) -> None:
        super().__init__(params, context)
        self._plan: dict[str, Planned] = {}
        self._planning = trio.Lock()  # held from a change of the rows to the same change of `_plan`
        self._nap = trio.CancelScope()

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        return []

    @classmethod
    def parse(cls, raw: JsonObject) -> Params:
        return structure(Params, raw, lenient=True)

    @classmethod
    def with_overlay(cls, raw: JsonObject, overlay: JsonObject) -> Params:
        structure(Params, overlay)  # a mistyped update is refused, not read as the default
        return cls.parse(raw | overlay)

    @classmethod
    def open_db(cls, connection: apsw.Connection, params: Params) -> None:
        connection.execute(schedules.TABLE)

    @classmethod
    def seed(cls, connection: apsw.Connection, params: Params, directory: Path) -> None:
        for add in params.initial():
            schedules.save(connection, add.schedule(time.time()))

    @classmethod
    def offers(cls, params: Params, address: Address) -> Offers:
        return Offers(tools=(reminders.TOOL,))

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        await self._replan(None, self.context.now())
        task_status.started()
        failing = False
        while True:
            nap = self._nap = trio.CancelScope()
            try:
                await self._fire_due()
                await self._emit_queued()
            except (QueryTimeout, apsw.Error) as error:
                if not failing:
                    self.context.log.warning("events wait for cell.db", error=str(error))
                    self.context.unhealthy(f"cell.db: {error}")
                failing = True
                await trio.sleep(RETRY_SECONDS)
                continue
            if failing:
                self.context.healthy()
                failing = False
            with nap:
                if not self._plan:
                    await trio.sleep_forever()
                await self.context.sleep_until(min(self._plan.values()).slot)

    async def imported(self) -> None:
        async with self._planning:
            await self._replan(None, self.context.now())

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        if delivery.is_answer:
            return []  # to an event that took a call edge
        if delivery.is_call and delivery.message.hop.get("tool_name") == reminders.NAME:
            limits = self.params.max_reminder_days, self.params.max_reminder_chain
            return [reminders.Reminders(self.context, *limits).answer(delivery)]
        body, call_id = delivery.body, None
        try:
            if "params" in body:
                await apply_update(self, body["params"])
                return []
            calls = turns(body, "tool_call")
            if len(calls) > 1:
                raise CellError("invalid_body", f"expected one tool_call turn, got {len(calls)}")
            call_id = calls[0].get("id") if calls else None
            op = _parse(calls[0] if calls else None, body)
            await self._apply(op, delivery)
        except CellError as error:
            return [_refusal(error.code, error.text, call_id)]
        except Invalid as error:
            return [_refusal("parse_error", str(error), call_id)]
        except QueryTimeout as error:
            return [_refusal("query_timeout", str(error), call_id)]
        except apsw.Error as error:
            return [_refusal("sql_error", str(error), call_id)]
        if not call_id:
            return []
        done = {"op": op.name, "schedule_id": op.schedule_id}
        turn = result_turn(dumps_sorted(done | {"status": "ok"}), call_id)
        return [Emission({"msg_type": "timer_op_ack", **done}, {"messages": [turn]})]

    async def _apply(self, op: Op, delivery: Delivery) -> None:
        async with self._planning:
            now = self.context.now()
            work, timeout_ms = partial(op.apply, now=now), self.params.query_timeout_ms
            await self.context.db.once(delivery, 0, work, timeout_ms=timeout_ms)
            await self._replan([op.schedule_id], now)

    async def _replan(self, ids: list[str] | None, now: float) -> None:
        """A schedule whose timing is unchanged keeps its slot, which may be due already."""

        def read(connection: apsw.Connection) -> dict[str, Planned | None]:
            changes: dict[str, Planned | None] = dict.fromkeys(ids or ())
            for schedule in schedules.active(connection, ids):
                planned = self._plan.get(schedule.schedule_id)
                if planned is None or planned.timing != schedule.timing:
                    planned = self._next(connection, schedule, now)
                changes[schedule.schedule_id] = planned
            return changes

        self._adopt(await self.context.db.read(read))
        self._nap.cancel()

    async def _fire_due(self) -> None:
        async with self._planning:
            now = self.context.now()
            due = {key: planned.slot for key, planned in self._plan.items() if planned.slot <= now}

            def fire(connection: apsw.Connection) -> dict[str, Planned | None]:
                changes: dict[str, Planned | None] = dict.fromkeys(due)
                rows = schedules.active(connection, list(due))
                for schedule in sorted(rows, key=lambda row: int(due[row.schedule_id])):
                    schedules.fire(connection, schedule, due[schedule.schedule_id], now)
                    if schedule.kind == "cron":
                        changes[schedule.schedule_id] = self._next(connection, schedule, now)
                return changes

            if due:
                self._adopt(
                    await self.context.db.write(fire, timeout_ms=self.params.query_timeout_ms)
                )

    async def _emit_queued(self) -> None:
        db, timeout_ms = self.context.db, self.params.query_timeout_ms
        if events := await db.read(schedules.queued):
            for event in events:
                schedule_id = event.emission.hop["schedule_id"]
                context = conversation(self.context.address, schedule_id, schedule_id)
                await self.context.emit(event.emission, key=event.key, context=context)
            await db.write(partial(schedules.dequeue, events=events), timeout_ms=timeout_ms)

    def _next(self, connection: apsw.Connection, schedule: Schedule, now: float) -> Planned | None:
        try:
            slot = schedules.next_slot(connection, schedule, now)
        except (Invalid, CellError) as error:
            self.context.log.warning(
                "a stored schedule cannot be planned",
                schedule=schedule.schedule_id,
                error=str(error),
            )
            return None
        if slot is not None and slot <= now and not schedule.catches_up(self.params.catch_up):
            self.context.log.warning(
                "a one-off was missed: trigger or remove it, or set catch_up to fire it late",
                schedule=schedule.schedule_id,
                name=schedule.schedule_name,
                at=schedule.at_utc,
            )
            return None
        return None if slot is None else Planned(slot, schedule.timing)

    def _adopt(self, changes: dict[str, Planned | None]) -> None:
        for schedule_id, planned in changes.items():
            if planned is None:
                self._plan.pop(schedule_id, None)
            else:
                self._plan[schedule_id] = planned


def _parse(call: JsonObject | None, body: JsonObject) -> Op:
    try:
        raw = body if call is None else arguments(call)
    except CellError as error:
        raise Invalid("", error.text) from None
    return parse_op(raw)


def _refusal(code: str, detail: str, call_id: str | None) -> Emission:
    hop = {"msg_type": "timer_op_error", "error_code": code}
    if call_id:
        hop["finish_reason"] = "error"
    messages = [result_turn(detail, call_id)] if call_id else []
    return Emission(hop, {"messages": messages, "meta": {"detail": detail}})
