"""The cron dialect, translated for croniter.

croniter cannot mix `W`, `#` or `L` with other entries of a day field, and ignores "either day
field may match" beside them. So an expression becomes several simple ones; the earliest wins.
"""

from __future__ import annotations

import re
from calendar import monthrange
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from itertools import product

from attrs import frozen
from croniter import CroniterBadDateError, croniter

MAX_LENGTH = 1000

_NICKNAMES = {
    "@yearly": "0 0 0 1 1 *",
    "@annually": "0 0 0 1 1 *",
    "@monthly": "0 0 0 1 * *",
    "@weekly": "0 0 0 * * 0",
    "@daily": "0 0 0 * * *",
    "@hourly": "0 0 * * * *",
}
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_WEEKDAYS = "sun mon tue wed thu fri sat"
_ENTRY = re.compile(r"(?:\*|([0-9]+)(?:-([0-9]+))?)(/[0-9]+)?")
_SPECIAL_DAY = re.compile(r"l|lw|[0-9]+w")
_SPECIAL_WEEKDAY = re.compile(r"([0-7])#?l|[0-7](?:-[0-7])?#[1-5]")
_YEARS_AHEAD = 130  # from 1970 to 2099, the years that croniter knows


@frozen
class _Simple:
    expression: str
    needs_day: int  # croniter moves `31W` into a month that has no 31st

    def after(self, start: datetime) -> croniter:
        return croniter(
            self.expression,
            start,
            day_or=False,
            second_at_beginning=True,
            max_years_between_matches=_YEARS_AHEAD,
        )


@frozen
class Cron:
    alternatives: tuple[_Simple, ...]
    fixed_hours: bool

    def next_after(self, second: int, zone: tzinfo = UTC) -> int | None:
        """The first slot later than `second`, or `None` if there is none."""
        slots = (self._next(simple, second, zone) for simple in self.alternatives)
        return min((slot for slot in slots if slot is not None), default=None)

    def _next(self, simple: _Simple, second: int, zone: tzinfo) -> int | None:
        start = datetime.fromtimestamp(second, zone)
        while start.year <= datetime.fromtimestamp(second, zone).year + _YEARS_AHEAD:
            try:
                start = datetime.fromtimestamp(simple.after(start).get_next(float), zone)
            except CroniterBadDateError:
                return None
            last_day = monthrange(start.year, start.month)[1]
            if last_day < simple.needs_day:
                start = start.replace(day=last_day, hour=23, minute=59, second=59)
            elif not (start.fold and self.fixed_hours):  # 02:30 is due once, even if it comes twice
                return int(start.timestamp())
        return None


@lru_cache(maxsize=1024)
def parse_cron(text: str) -> Cron:
    """Raises `ValueError`, which says what is wrong."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"is longer than {MAX_LENGTH} characters")
    text = text.strip().lower()
    fields = _NICKNAMES.get(text, text).split()
    if len(fields) not in (6, 7):
        raise ValueError(
            "expected second, minute, hour, day of month, month, day of week and optionally "
            f"year, but got {len(fields)} fields"
        )
    second, minute, hour, day, month, weekday, *year = fields
    both = weekday.startswith("+")
    day, weekday = (f.replace("?", "*") for f in (day, weekday.removeprefix("+")))
    days, weekdays = _days(day), _weekdays(_numbered(weekday, _WEEKDAYS, 0))
    if both or "*" in (day, weekday):
        pairs = list(product(days, weekdays))
    else:
        pairs = [*product(days, ["*"]), *product(["*"], weekdays)]
    time = " ".join(map(_plain, (second, minute, hour)))
    month, years = _plain(_numbered(month, _MONTHS, 1)), "".join(map(_plain, year))
    alternatives = tuple(
        _Simple(
            f"{time} {d.replace('lw', '31w')} {month} {w} {years}".strip(),
            int(d[:-1]) if d[0].isdigit() and d.endswith("w") else 1,
        )
        for d, w in pairs
    )
    for simple in alternatives:
        if not croniter.is_valid(simple.expression, second_at_beginning=True):
            raise ValueError(f"a number or step in {text!r} is out of range")
    cron = Cron(alternatives, fixed_hours=not hour.startswith("*") and hour != "0-23")
    if cron.next_after(0) is None:
        raise ValueError(f"no date matches {text!r}")
    return cron


def _numbered(field: str, names: str, first: int) -> str:
    for number, name in enumerate(names.split(), first):
        field = re.sub(rf"(?<![0-9]){name}(?![0-9])", str(number), field)
    return field


def _plain(field: str) -> str:
    entries = []
    for entry in field.split(","):
        if not (found := _ENTRY.fullmatch(entry)):
            raise ValueError(f"{entry!r} is not a number, a range, a step or *")
        low, high, _ = found.groups()
        # croniter reads 5-5 as the whole cycle.
        entries.append(low if high and int(low) == int(high) else entry)
    return ",".join(entries)


def _days(field: str) -> list[str]:
    entries = dict.fromkeys(field.split(","))
    special = [entry for entry in entries if _SPECIAL_DAY.fullmatch(entry)]
    plain = [entry for entry in entries if entry not in special]
    return [*special, _plain(",".join(plain))] if plain else special


def _weekdays(field: str) -> list[str]:
    special, plain = [], []
    for entry in dict.fromkeys(field.split(",")):
        if found := _SPECIAL_WEEKDAY.fullmatch(entry):
            special.append(f"l{found[1]}" if found[1] else entry)
        else:
            plain.append(re.sub(r"^([0-7])/", r"\1-7/", entry))  # a step runs on to Sunday
    return [*special, _plain(",".join(plain))] if plain else special
