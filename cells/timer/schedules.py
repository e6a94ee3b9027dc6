"""The timer's state in `cell.db`.

A firing moves its schedule on and queues its event in one transaction. The event leaves that queue
only after it has been emitted, so a crash in between neither loses nor doubles it. The queue and
each cron's last slot are rows of `meta`, which keeps them out of a transfer.
"""

from typing import Any, NamedTuple

import apsw
import orjson

from cells.timer.moments import Once, Repeating
from colony.cell import Emission, JsonObject, dumps, new_id
from colony.toolkit.bridge import timestamp

TABLE = """
CREATE TABLE IF NOT EXISTS schedules (
    schedule_id TEXT PRIMARY KEY,
    schedule_name TEXT NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('cron', 'at')),
    cron_expr TEXT,
    at_utc TEXT,
    emit_to TEXT NOT NULL,
    emit_body_json TEXT NOT NULL,
    emit_headers_json TEXT,
    status TEXT NOT NULL CHECK (status IN ('active', 'completed', 'removed')),
    iteration_n INTEGER NOT NULL DEFAULT 0 CHECK (typeof(iteration_n) = 'integer'),
    created_at INTEGER NOT NULL)
"""
# A one-off has no cron, so its choice rides in `cron_expr`: a new column would make exports drift.
CATCH_UP = {True: "CATCH_UP=true", False: "CATCH_UP=false", None: None}
_LAST_SLOT = "timer.last_slot."
_QUEUED = "timer.queued."


class Schedule(NamedTuple):
    schedule_id: str
    schedule_name: str
    kind: str
    cron_expr: str | None
    at_utc: str | None
    emit_to: str
    emit_body_json: str
    emit_headers_json: str | None
    status: str
    iteration_n: int
    created_at: int

    @property
    def timing(self) -> str:
        """Equal for two schedules that are due at the same moments."""
        return str(self.cron_expr if self.kind == "cron" else self.at_utc)

    def catches_up(self, default: bool) -> bool:
        return self.cron_expr == CATCH_UP[True] if self.cron_expr else default


class Event(NamedTuple):
    key: str
    emission: Emission


_SELECT = f"SELECT {', '.join(Schedule._fields)} FROM schedules"
_SAVE = (
    f"INSERT INTO schedules ({', '.join(Schedule._fields)}) "
    f"VALUES ({', '.join('?' * len(Schedule._fields))}) ON CONFLICT DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in Schedule._fields[1:])
)


def find(connection: apsw.Connection, schedule_id: str) -> Schedule | None:
    row = connection.execute(f"{_SELECT} WHERE schedule_id = ?", (schedule_id,)).get
    return None if row is None else Schedule(*row)


def active(connection: apsw.Connection, ids: list[str] | None = None) -> list[Schedule]:
    """All active schedules, or those among `ids`, in the order of their creation."""
    among = "" if ids is None else "AND schedule_id IN (SELECT value FROM json_each(?))"
    sql = f"{_SELECT} WHERE status = 'active' {among} ORDER BY rowid"
    rows: Any = connection.execute(sql, () if ids is None else (dumps(ids),))
    return [Schedule(*row) for row in rows]


def save(connection: apsw.Connection, schedule: Schedule) -> None:
    connection.execute(_SAVE, schedule)


def next_slot(connection: apsw.Connection, schedule: Schedule, now: float) -> float | None:
    """Never one that has fired, however far the clock has stepped back. A one-off's may be past."""
    if schedule.kind == "at":
        return Once.parse(schedule.timing).at.timestamp()
    find_last = "SELECT CAST(value AS INTEGER) FROM meta WHERE key = ?"
    last = connection.execute(find_last, (_LAST_SLOT + schedule.schedule_id,)).get
    timezone, cron = Repeating.split(schedule.timing)
    return Repeating(cron, timezone).next_after(max(now, last or 0))


def fire(connection: apsw.Connection, schedule: Schedule, slot: float | None, now: float) -> None:
    """Queue the event of `slot`, or with `None` an extra one for now."""
    hop = _object(schedule.emit_headers_json) | {
        "event_id": new_id(),
        "schedule_id": schedule.schedule_id,
        "schedule_name": schedule.schedule_name,
        "scheduled_at": timestamp(now if slot is None else slot),
        "fired_at": timestamp(now),
    }
    if schedule.kind == "cron":
        hop["iteration_n"] = schedule.iteration_n
        save(connection, schedule._replace(iteration_n=schedule.iteration_n + 1))
        if slot is not None:
            _remember(connection, _LAST_SLOT + schedule.schedule_id, str(int(slot)))
    else:
        save(connection, schedule._replace(status="completed"))
    body = _object(schedule.emit_body_json)
    body.pop("header", None)
    key = hop["event_id"] if slot is None else f"{schedule.schedule_id}@{slot:.3f}"
    # Each part is encoded apart, so that whatever could be stored can be queued.
    _remember(connection, _QUEUED + key, dumps([dumps(hop), dumps(body), schedule.emit_to]))


def queued(connection: apsw.Connection) -> list[Event]:
    sql = "SELECT key, value FROM meta WHERE key GLOB ? ORDER BY rowid"
    events = []
    for key, value in connection.execute(sql, (_QUEUED + "*",)):
        hop, body, target = orjson.loads(str(value))
        emission = Emission(orjson.loads(hop), orjson.loads(body), target)
        events.append(Event(str(key).removeprefix(_QUEUED), emission))
    return events


def dequeue(connection: apsw.Connection, events: list[Event]) -> None:
    connection.executemany("DELETE FROM meta WHERE key = ?", [(_QUEUED + e.key,) for e in events])


def _remember(connection: apsw.Connection, key: str, value: str) -> None:
    connection.execute("REPLACE INTO meta VALUES (?, ?)", (key, value))


def _object(stored: str | None) -> JsonObject:
    """An imported row may hold anything."""
    try:
        value = orjson.loads(stored or "")
        dumps(value)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return {}
    return value if isinstance(value, dict) else {}
