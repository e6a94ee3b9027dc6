"""The tasks in `cell.db`.

A task's row is `running` before its child starts, and its end is stored together with the report
about it. The report is forgotten only once it is emitted, so each task is reported exactly once.
"""

from typing import NamedTuple

import apsw
import orjson
from attrs import field, frozen

from colony.cell import JsonObject, dumps
from colony.toolkit.bridge import timestamp

SCHEMA = """
CREATE TABLE IF NOT EXISTS harness_tasks (
    task_id TEXT PRIMARY KEY, session_id TEXT, workspace TEXT NOT NULL, status TEXT NOT NULL,
    started_at TEXT NOT NULL, finished_at TEXT, detail TEXT);
CREATE TABLE IF NOT EXISTS harness_reports (
    task_id TEXT PRIMARY KEY, hop TEXT NOT NULL, text TEXT NOT NULL);
"""
COLUMNS = ("task_id", "session_id", "workspace", "status", "started_at", "finished_at", "detail")
LONGEST_DETAIL = 2000
_COST = "harness.cost."
_CALLER = "harness.caller."  # in `meta`, which keeps a way back out of a transfer


class Caller(NamedTuple):
    """Who started a task over a call edge, and so gets its report."""

    way_back: str
    call_id: str


@frozen
class Outcome:
    status: str
    error_code: str | None
    text: str
    facts: JsonObject = field(factory=dict)  # more keys for the hop


UNKNOWN = Outcome(
    "unknown",
    "unknown_outcome",
    "The cell stopped while this task ran. It will not run again: check its workspace.",
    {"duration_ms": 0},
)


def known(hop: JsonObject) -> JsonObject:
    return {key: value for key, value in hop.items() if value is not None}


def find(connection: apsw.Connection, task_id: str) -> JsonObject | None:
    select = f"SELECT {', '.join(COLUMNS)} FROM harness_tasks WHERE task_id = ?"
    row = connection.execute(select, (task_id,)).fetchone()
    return dict(zip(COLUMNS, row, strict=True)) if row else None


def begin(
    connection: apsw.Connection, task_id: str, workspace: str, now: float, caller: Caller | None
) -> None:
    if caller:
        connection.execute(
            "INSERT INTO meta VALUES (?, ?)", (_CALLER + task_id, dumps(list(caller)))
        )
    connection.execute(
        "INSERT INTO harness_tasks (task_id, workspace, status, started_at)"
        " VALUES (?, ?, 'running', ?)",
        (task_id, workspace, timestamp(now)),
    )


def note_session(connection: apsw.Connection, task_id: str, session_id: str | None) -> None:
    update = "UPDATE harness_tasks SET session_id = ? WHERE task_id = ?"
    connection.execute(update, (session_id, task_id))


def cost(connection: apsw.Connection, session_id: str) -> float:
    """What has been charged for a session so far."""
    select = "SELECT value FROM meta WHERE key = ?"
    return float(connection.execute(select, (_COST + session_id,)).get or 0)


def note_cost(connection: apsw.Connection, session_id: str, total: float) -> None:
    connection.execute("REPLACE INTO meta VALUES (?, ?)", (_COST + session_id, str(total)))


def finish(connection: apsw.Connection, task_id: str, outcome: Outcome, now: float) -> None:
    detail = outcome.text[:LONGEST_DETAIL]
    workspace, session_id = connection.execute(
        "UPDATE harness_tasks SET status = ?, finished_at = ?, detail = ?,"
        " session_id = coalesce(?, session_id) WHERE task_id = ? RETURNING workspace, session_id",
        (outcome.status, timestamp(now), detail, outcome.facts.get("session_id"), task_id),
    ).get
    hop = outcome.facts | {
        "harness_event": "result",
        "task_id": task_id,
        "status": outcome.status,
        "workspace": workspace,
        "session_id": session_id,
        "error_code": outcome.error_code,
    }
    report = (task_id, dumps(known(hop)), outcome.text)
    connection.execute("REPLACE INTO harness_reports VALUES (?, ?, ?)", report)


def give_up(connection: apsw.Connection, now: float) -> list[str]:
    """Close what an earlier run left open. Returns the tasks that are still to be reported."""
    running = "SELECT task_id FROM harness_tasks WHERE status = 'running'"
    for (task_id,) in connection.execute(running).fetchall():
        finish(connection, str(task_id), UNKNOWN, now)
    unreported = connection.execute("SELECT task_id FROM harness_reports ORDER BY rowid")
    return [str(task_id) for (task_id,) in unreported]


def report(connection: apsw.Connection, task_id: str) -> tuple[JsonObject, str, Caller | None]:
    select = "SELECT hop, text FROM harness_reports WHERE task_id = ?"
    hop, text = connection.execute(select, (task_id,)).get
    caller = connection.execute("SELECT value FROM meta WHERE key = ?", (_CALLER + task_id,)).get
    return orjson.loads(hop), text, Caller(*orjson.loads(caller)) if caller else None


def reported(connection: apsw.Connection, task_id: str) -> None:
    connection.execute("DELETE FROM harness_reports WHERE task_id = ?", (task_id,))
    connection.execute("DELETE FROM meta WHERE key = ?", (_CALLER + task_id,))
