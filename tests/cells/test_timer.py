from contextlib import asynccontextmanager
from datetime import datetime

import pytest
import trio
from structlog.testing import capture_logs

from cells.timer import TimerCell
from cells.timer.schedules import queued
from colony.cell import Invalid
from colony.model.ids import is_uuid, new_id
from tests.cells.store_support import raw_db
from tests.support.colony import PATIENCE, boot_cell
from tests.support.trees import cell, tool_call

A, B, C = (f"0190a000-0000-7000-8000-00000000000{letter}" for letter in "abc")
MINUTELY = "0 * * * * *"


class Clock:
    def __init__(self):
        self.watcher = None
        self.set("00:00:30")

    def __call__(self):
        return self.now

    def set(self, time):
        self.now = datetime.fromisoformat(at(time)).timestamp()
        if self.watcher:
            self.watcher.stepped()


def at(time):
    return f"2030-01-01T{time}Z"


def schedule(schedule_id=A, **keys):
    named = {"schedule_id": schedule_id, "schedule_name": "tick"}
    return named | {"emit_to": "../sink", "emit_body": {"messages": []}} | keys


@asynccontextmanager
async def boot_timer(root, clock, *schedules, **options):
    config = cell("timer", {"schedules": list(schedules)})
    async with boot_cell(root, config, clock=clock, **options) as colony:
        # An empty update is handled only once the timer has made its plan.
        await colony.send({"messages": [], "params": {}})
        clock.watcher = colony.runtime.services.clock
        yield colony


async def request(colony, arguments):
    """The error code, or `ok`."""
    reply = await colony.call(tool_call(arguments))
    return reply.hop.get("error_code") or reply.json["status"]


async def event(colony):
    return await colony.next(lambda heard: "event_id" in heard.hop)


async def fired(colony):
    hop = (await event(colony)).hop
    return hop["schedule_id"], hop["scheduled_at"][11:-1], hop.get("iteration_n")


async def test_a_cron_fires_on_its_slots_with_its_body_and_headers(tmp_path):
    clock = Clock()
    given = schedule(cron=MINUTELY, emit_headers={"route": "in", "schedule_name": "lost"})
    async with boot_timer(tmp_path, clock, given) as colony:
        clock.set("00:01:02.7")
        first = await event(colony)
        assert is_uuid(first.hop["event_id"])
        assert first.hop == {
            "route": "in",
            "event_id": first.hop["event_id"],
            "schedule_id": A,
            "schedule_name": "tick",
            "scheduled_at": at("00:01:00"),
            "fired_at": at("00:01:02"),
            "iteration_n": 0,
        }
        assert (first.body, first.context, first.message.parent_id) == ({"messages": []}, {}, None)
        clock.set("00:02:00")
        assert await fired(colony) == (A, "00:02:00", 1)


async def test_clock_steps_and_restarts_neither_repeat_nor_catch_up(tmp_path):
    clock = Clock()
    given = schedule(cron=MINUTELY), schedule(B, at=at("00:15:00"))
    async with boot_timer(tmp_path, clock, *given) as colony:
        clock.set("00:10:30")
        assert await fired(colony) == (A, "00:01:00", 0)
        clock.set("00:11:00")
        assert await fired(colony) == (A, "00:11:00", 1)
    clock.set("00:10:30")
    async with boot_timer(tmp_path, clock, *given) as colony:
        clock.set("00:12:00")
        assert await fired(colony) == (A, "00:12:00", 2)
    clock.set("00:20:30")
    async with boot_timer(tmp_path, clock, *given) as colony:
        clock.set("00:21:00")
        assert await fired(colony) == (A, "00:21:00", 3)
        assert await request(colony, {"op": "trigger", "schedule_id": B}) == "ok"
        assert await fired(colony) == (B, "00:21:00", None)


@pytest.mark.parametrize("emitted", [False, True])
async def test_a_firing_cut_short_is_emitted_exactly_once(tmp_path, emitted):
    clock, stuck = Clock(), trio.Event()

    class Stuck(TimerCell):
        async def _emit_queued(self):
            for key, emission in await self.context.db.read(queued):
                if emitted:
                    await self.context.emit(emission, key=key)
                stuck.set()
                await trio.sleep_forever()

    given = schedule(cron=MINUTELY)
    async with boot_timer(tmp_path, clock, given, cell_types={"timer": Stuck}) as colony:
        clock.set("00:01:00")
        with trio.fail_after(PATIENCE):
            await stuck.wait()
    heard = colony.heard
    async with boot_timer(tmp_path, clock, given) as colony:
        clock.set("00:02:00")
        await colony.next(lambda heard: heard.hop["iteration_n"] == 1)
    assert [each.hop["iteration_n"] for each in heard + colony.heard] == [0, 1]


async def test_schedules_of_one_second_fire_in_the_order_of_their_creation(tmp_path):
    clock = Clock()
    async with boot_timer(tmp_path, clock, schedule(C, cron=MINUTELY)) as colony:
        assert await request(colony, schedule(A, at="2030-01-01T01:01:00+01:00")) == "ok"
        assert await request(colony, schedule(B, cron="0 1 9 * * *", timezone="Asia/Tokyo")) == "ok"
        clock.set("00:01:00")
        assert [(await fired(colony))[:2] for _ in range(3)] == [(i, "00:01:00") for i in (C, A, B)]
        assert await request(colony, schedule(A, at=at("05:00:00"))) == "schedule_id_exists"


async def test_a_schedule_is_added_modified_triggered_removed_and_revived(tmp_path):
    clock = Clock()
    async with boot_timer(tmp_path, clock) as colony:
        ack = await colony.call(tool_call(schedule(A.upper(), cron=MINUTELY)))
        assert ack.hop == {"msg_type": "timer_op_ack", "op": "add", "schedule_id": A}
        assert ack.json == {"op": "add", "schedule_id": A, "status": "ok"}
        assert await request(colony, schedule(cron=MINUTELY, emit_body={"other": 1})) == "ok"
        modify = {"op": "modify", "schedule_id": A, "cron": "0 5 * * * *", "schedule_name": "new"}
        assert await request(colony, modify) == "ok"
        assert await colony.send({"messages": [], "op": "trigger", "schedule_id": A}) == []
        triggered = await event(colony)
        assert (triggered.hop["schedule_name"], triggered.body) == ("new", {"messages": []})
        clock.set("00:05:00")
        assert await fired(colony) == (A, "00:05:00", 1)
        assert await request(colony, {"op": "remove", "schedule_id": A}) == "ok"
        for op in ("remove", "trigger"):
            assert await request(colony, {"op": op, "schedule_id": A}) == "schedule_not_found"
        clock.set("02:00:00")
        assert await request(colony, schedule(at=at("03:00:00.250"), emit_body="text")) == "ok"
        clock.set("03:00:01")
        revived = await event(colony)
        assert (revived.hop["scheduled_at"], revived.body) == (at("03:00:00"), {})
    with raw_db(tmp_path) as db:
        row = db.execute("SELECT kind, at_utc, status FROM schedules").get
    assert row == ("at", at("03:00:00.250"), "completed")


async def test_each_refusal_has_its_code(tmp_path):
    given = schedule(cron=MINUTELY), schedule(B, at=at("09:00:00"))
    async with boot_timer(tmp_path, Clock(), *given) as colony:
        for arguments, code in [
            ([], "parse_error"),
            ({"op": "pause", "schedule_id": A}, "parse_error"),
            (schedule("nope", cron=MINUTELY), "parse_error"),
            (schedule(C), "parse_error"),
            (schedule(C, cron=MINUTELY, at=at("09:00:00")), "parse_error"),
            (schedule(C, at="2030-01-01T09:00:00"), "parse_error"),
            (schedule(C, cron=MINUTELY, timezone="../Mars"), "parse_error"),
            (schedule(C, cron="* * * * *"), "invalid_cron"),
            (schedule(A, at=at("00:00:30")), "at_in_past"),
            (schedule(A, cron="@daily"), "schedule_id_exists"),
            ({"op": "modify", "schedule_id": C}, "schedule_not_found"),
            ({"op": "modify", "schedule_id": A, "at": at("00:00:00")}, "kind_mismatch"),
            ({"op": "modify", "schedule_id": B, "cron": MINUTELY}, "kind_mismatch"),
            ({"op": "modify", "schedule_id": B, "at": at("00:00:00")}, "at_in_past"),
        ]:
            reply = await colony.call(tool_call(arguments))
            hop = {"msg_type": "timer_op_error", "error_code": code, "finish_reason": "error"}
            assert reply.hop == hop, arguments
            assert reply.text == reply.body["meta"]["detail"]
        for body, code in [
            (tool_call({}, {}), "invalid_body"),
            ({"messages": [], "params": {"schedules": []}}, "invalid_input"),
            ({"messages": [], "params": {"query_timeout_ms": "1"}}, "invalid_input"),
        ]:
            reply = await colony.call(body)
            assert reply.hop == {"msg_type": "timer_op_error", "error_code": code}
            assert reply.body["messages"] == []
        assert await colony.send({"messages": [], "params": {"query_timeout_ms": 20}}) == []
        with raw_db(tmp_path) as db:
            db.execute("BEGIN IMMEDIATE")
            assert await request(colony, {"op": "remove", "schedule_id": A}) == "query_timeout"
            db.execute("DROP TABLE schedules; COMMIT")
        assert await colony.send({"messages": [], "params": {"query_timeout_ms": 60_000}}) == []
        assert await request(colony, {"op": "remove", "schedule_id": A}) == "sql_error"


async def test_imported_schedules_are_planned_and_a_broken_one_is_passed_over(tmp_path):
    clock, given = Clock(), schedule(cron="0 1 9 * * *", timezone="Asia/Tokyo")
    async with boot_timer(tmp_path / "a", clock, given) as colony:
        slot = {"operation": "export", "table": "schedules"}
        part = (await colony.call({"messages": [], "transfer": slot})).json
    part["rows"].append(part["rows"][0] | {"schedule_id": B, "cron_expr": "never"})
    async with boot_timer(tmp_path / "b", clock) as colony:
        await colony.call({"messages": [], "transfer": part | {"operation": "import"}})
        clock.set("00:01:00")
        assert await fired(colony) == (A, "00:01:00", 0)


@pytest.mark.parametrize(
    ("schedules", "cause"),
    [
        ([schedule(cron="* * * * *")], "schedules.0: cron: expected"),
        ([schedule(cron=MINUTELY)] * 2, "schedules.1.schedule_id: is used twice"),
        ([{"op": "remove", "schedule_id": A}], "schedules.0.op"),
        ([{"schedule_id": A}], "schedules.0.schedule_name: is required"),
    ],
)
def test_a_bad_initial_schedule_fails_validation(schedules, cause):
    with pytest.raises(Invalid, match=cause):
        TimerCell.parse({"schedules": schedules})


@pytest.mark.parametrize("default", [False, True])
async def test_a_missed_one_off_fires_once_if_it_catches_up_and_else_warns(tmp_path, default):
    clock = Clock()
    choices = {A: {"catch_up": True}, B: {"catch_up": False}, C: {}}
    given = [schedule(id_, at=at("00:01:00"), **choice) for id_, choice in choices.items()]
    config = cell("timer", {"schedules": given, "catch_up": default})
    late, missed = ([A, C], [B]) if default else ([A], [B, C])
    for time, due in [("00:00:30", []), ("00:01:04", late), ("00:02:00", [])]:
        clock.set(time)
        with capture_logs() as logs:
            async with boot_cell(tmp_path, config, clock=clock) as colony:
                marker = schedule(new_id(), at=at("09:00:00"))
                assert await request(colony, marker) == "ok"
                await request(colony, {"op": "trigger", "schedule_id": marker["schedule_id"]})
                events = []
                while (found := await fired(colony))[0] != marker["schedule_id"]:
                    events.append(found)
        assert events == [(id_, "00:01:00", None) for id_ in due]
        warned = [log["schedule"] for log in logs if "was missed" in log["event"]]
        assert warned == ([] if time == "00:00:30" else missed)


async def test_a_cron_that_can_never_fire_is_refused(tmp_path):
    async with boot_timer(tmp_path, Clock()) as colony:
        for cron in (
            "0 0 0 30 2 *",
            "0 0 0 30W 2 *",
            "0 0 0 31 4,6 *",
            "0 0 0 29 2 * 2031",
            "0 0 0 1 1 * 2020",
        ):
            assert await request(colony, schedule(cron=cron)) == "invalid_cron"
        assert await request(colony, schedule(cron="0 0 0 29 2 *")) == "ok"
