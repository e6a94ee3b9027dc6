import pytest

from tests.cells.test_timer import Clock, at
from tests.support.tool_user import tool_user
from tests.support.trees import cell

TIMER = {"timer": cell("timer", {"max_reminder_days": 2, "max_reminder_chain": 3})}


async def test_reminders_come_back_when_due_each_to_its_own_conversation(tmp_path):
    clock = Clock()
    async with tool_user(tmp_path, TIMER, clock=clock) as user:
        clock.watcher = user.colony.runtime.services.clock
        tea = await user.ask("remind", {"text": "tea", "at": at("02:00:00")}, {"channel": "a"})
        eggs = await user.ask("remind", {"text": "eggs", "in_seconds": 3570}, {"channel": "b"})
        for due in ("02:00:00", "01:00:00"):
            notice = await user.answer()
            assert (notice.hop["route"], at(due) in notice.text) == ("pending", True)
        for due, call_id, text, channel in [
            ("01:00:00", eggs, "eggs", "b"),
            ("02:00:00", tea, "tea", "a"),
        ]:
            clock.set(due)
            reminder = await user.answer()
            assert reminder.text.endswith(f"{at(due)}.\n{text}")
            assert reminder.body["messages"][0]["id"] == call_id
            assert reminder.context == {"channel": channel}
        assert await user.colony.dead_letters() == []


async def test_a_reminder_that_fell_due_in_an_outage_comes_late(tmp_path):
    clock = Clock()
    async with tool_user(tmp_path, TIMER, clock=clock) as user:
        await user.ask("remind", {"text": "tea", "at": at("01:00:00")})
        assert (await user.answer()).hop["route"] == "pending"
    clock.set("09:00:00")
    async with tool_user(tmp_path, clock=clock) as user:
        assert (await user.answer()).text.endswith(f"{at('09:00:00')}.\ntea")


@pytest.mark.parametrize(
    ("arguments", "late_rounds", "code"),
    [
        ({"in_seconds": 2 * 86_400}, 2, None),
        ({"in_seconds": 1}, 3, "reminder_limit"),
        ({"in_seconds": 2 * 86_400 + 1}, 0, "reminder_limit"),
        ({"in_seconds": 1e300}, 0, "reminder_limit"),
        ({"at": at("00:00:00")}, 0, "at_in_past"),
        ({"at": "tomorrow"}, 0, "invalid_input"),
        ({"at": at("01:00:00"), "in_seconds": 1}, 0, "invalid_input"),
        ({}, 0, "invalid_input"),
    ],
)
async def test_limits_and_bad_times_are_refused_at_once(tmp_path, arguments, late_rounds, code):
    async with tool_user(tmp_path, TIMER, clock=Clock()) as user:
        await user.ask("remind", {"text": "tea", **arguments}, {"late_rounds": late_rounds})
        assert (await user.answer()).hop.get("error_code") == code
