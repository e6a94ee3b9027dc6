"""Cron: slots that advance in any zone and, for plain fields, are those that counting gives."""

import re
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from cells.timer.cron import parse_cron
from tests.fuzz.target import Target, encoded, text_of

START = datetime(2027, 10, 31, 0, 59, 58, tzinfo=UTC)  # Berlin's clocks go back in two seconds.
_BOUNDS = [(0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (0, 7)]
_PLAIN = re.compile(r"(?:\*|([0-9]+)(?:-([0-9]+))?)(?:/([0-9]+))?")


def check(data):
    text, start = text_of(data), int(START.timestamp())
    try:
        cron = parse_cron.__wrapped__(text)
    except ValueError as error:
        assert type(error) is ValueError, "a library's error came through"
        return False
    local = cron.next_after(start, ZoneInfo("Europe/Berlin"))
    assert local is None or local > start
    fields = text.split()
    sets = [_values(field, *bounds) for field, bounds in zip(fields, _BOUNDS, strict=False)]
    if len(fields) == 6 and all(sets):
        slot = start
        for expected in _counted(sets, either="*" not in (fields[3], fields[5])):
            slot = cron.next_after(slot)
            assert slot == expected, (slot and datetime.fromtimestamp(slot, UTC), expected)
    return True


def _values(field, first, last):
    values = set()
    for entry in field.split(","):
        if not (found := _PLAIN.fullmatch(entry)):
            return None
        low, high, step = (part and int(part) for part in found.groups())
        if high is None:
            high = last if step or low is None else low
        if (low := first if low is None else low) > high:
            return None
        values.update(range(low, high + 1, step or 1))
    return sorted(values)


def _counted(sets, either):
    """The next three slots, within ten years."""
    seconds, minutes, hours, days, months, weekdays = sets
    slots = (
        int(slot.timestamp())
        for day in (date(2027, 10, 31) + timedelta(n) for n in range(3653))
        if day.month in months
        and (any if either else all)(
            [day.day in days, day.isoweekday() in weekdays or day.isoweekday() % 7 in weekdays]
        )
        for hour in hours
        for minute in minutes
        for second in seconds
        if (slot := datetime.combine(day, time(hour, minute, second), UTC)) > START
    )
    return [slot for _, slot in zip(range(3), slots, strict=False)]


TARGET = Target(
    check,
    encoded(
        *["* * * * * *", "0 30 2 * * *", "*/10 5-9 1,13 1-15/2 2-11 1-5", "5/7 0 0 29 2 *"],
        "0 0 12 13 * 5",
        *["0 0 9 ? JAN-MAR MON-FRI", "0 0 0 L,LW,15W * +5#2,5L", "0 0 0 1 1 * 2030", "@daily"],
    ),
    [*"0123579*,-/#?LW+", "31", "12", "sun", "feb", ",31w", ",1#5", "/2", "-7"],
)
