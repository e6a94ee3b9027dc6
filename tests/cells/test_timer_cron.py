from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from cells.timer.cron import parse_cron


def slots(cron, start, count, zone="UTC"):
    second, found = int(datetime.fromisoformat(start).timestamp()), []
    for _ in range(count):
        second = parse_cron(cron).next_after(second, ZoneInfo(zone))
        found.append(second and datetime.fromtimestamp(second, ZoneInfo(zone)))
    return found


# 1 January 2030 is a Tuesday.
@pytest.mark.parametrize(
    ("fields", "days"),
    [
        ("? * MON-fri", "01-02 01-03 01-04 01-07"),
        ("* * 1", "01-07 01-14"),
        ("* * 0", "01-06 01-13"),
        ("* * 7", "01-06 01-13"),
        ("* * sat-sun", "01-05 01-06 01-12"),
        ("* * 1/2", "01-02 01-04 01-06 01-07"),
        ("* * */2", "01-03 01-05 01-06 01-08"),
        ("* * 2/2", "01-03 01-05 01-08"),
        ("* * 0/3", "01-02 01-05 01-06 01-09"),
        ("5-5 * ?", "01-05 02-05"),
        ("L Jan,FEB *", "01-31 02-28"),
        ("LW 3 *", "03-29"),
        ("15W 6,9 *", "06-14 09-16"),
        ("1W 6 *", "06-03"),
        ("31W * *", "01-31 03-29 05-31"),
        ("2,15w,l * *", "01-02 01-15 01-31"),
        ("* * 5#2", "01-11 02-08"),
        ("* * 5L", "01-25 02-22"),
        ("* * fri#l", "01-25 02-22"),
        ("* * 7L", "01-27"),
        ("* * 1,5#2", "01-07 01-11 01-14"),
        ("13 * 5", "01-04 01-11 01-13"),
        ("13 * 5#2", "01-11 01-13 02-08"),
        ("15W * 1", "01-07 01-14 01-15"),
        ("13 * +FRI", "09-13 12-13"),
        ("15W * +5#3", "02-15 03-15"),
    ],
)
def test_day_fields(fields, days):
    found = slots(f"0 0 0 {fields}", "2030-01-01T00:00:00Z", len(days.split()))
    assert [f"{slot:%Y-%m-%d}" for slot in found] == [f"2030-{day}" for day in days.split()]


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("* * * * * *", "2030-01-01 00:00:01"),
        ("0/10 * * * * *", "2030-01-01 00:00:10"),
        (" 5  10-50/20 3,4 * * * ", "2030-01-01 03:10:05"),
        ("@hourly", "2030-01-01 01:00:00"),
        ("@DAILY", "2030-01-02 00:00:00"),
        ("@weekly", "2030-01-06 00:00:00"),
        ("@monthly", "2030-02-01 00:00:00"),
        ("@yearly", "2031-01-01 00:00:00"),
        ("@annually", "2031-01-01 00:00:00"),
        ("0 0 0 1 1 * 2090", "2090-01-01 00:00:00"),
        ("0 0 0 1 1 * 2020", None),
    ],
)
def test_first_slot(cron, expected):
    [slot] = slots(cron, "2030-01-01T00:00:00Z", 1)
    assert (slot and f"{slot:%Y-%m-%d %H:%M:%S}") == expected


@pytest.mark.parametrize(
    "cron",
    [
        "",
        "* * * * *",
        "@reboot",
        "60 * * * * *",
        "R * * * * *",
        "? * * * * *",
        "*/0 * * * * *",
        "1,,2 * * * * *",
        "0 0 0 32W * *",
        "0 0 0 * 13 *",
        "0 0 0 * jan1 *",
        "0 0 0 * * 8",
        "0 0 0 * * 5#6",
        "0 0 0 * * +",
        "0," * 600 + "0 * * * * *",
    ],
    ids=lambda cron: cron[:20],
)
def test_bad_crons_are_refused(cron):
    with pytest.raises(ValueError, match=r"expected|not a number|out of range|longer"):
        parse_cron(cron)


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("0 30 2 * * *", "2030-03-30T12:00Z", ["31 03:00+0200", "01 02:30+0200"]),
        ("0 30 2 * * *", "2030-10-26T12:00Z", ["27 02:30+0200", "28 02:30+0100"]),
        ("0 30 * * * *", "2030-10-27T00:00Z", ["27 02:30+0200", "27 02:30+0100", "27 03:30+0100"]),
    ],
)
def test_daylight_saving_neither_drops_nor_doubles_a_daily_slot(cron, start, expected):
    found = slots(cron, start, len(expected), "Europe/Berlin")
    assert [f"{slot:%d %H:%M%z}" for slot in found] == expected
