"""What the last run left in the journal."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import apsw
import orjson

from colony.model.message import Message, OpenCall, kept_open
from colony.storage import deferred, mail
from colony.storage.mail import Progress


class RecoveredState(NamedTuple):
    last_seq: int
    backlogs: list[tuple[str, int, int]]  # cell id, unfinished deliveries, their size
    traces: list[tuple[str, int]]  # trace id, unfinished deliveries
    waiting: list[tuple[int, str, str, Message]]  # id, kind, queue, message
    paused: list[str]
    successors: dict[str, str]
    scheduled: int  # deferred messages that keep their trace from settling
    held_keys: dict[str, list[int]]  # by cell id
    shared_calls: dict[str, int]  # how many messages keep each open, where that is more than one
    closed_calls: dict[str, bool]  # whether each was cancelled
    awaited: list[OpenCall]  # unanswered, and their caller's delivery is unfinished


def recover(connection: apsw.Connection) -> RecoveredState:
    def rows(sql: str) -> list[Any]:
        return connection.execute(sql).fetchall()

    waiting = [
        (id_, kind, queue, Message.from_json(orjson.loads(stored)))
        for id_, kind, queue, stored in rows("SELECT * FROM waiting ORDER BY id")
    ]
    holders, awaited = Counter[str](), dict[str, OpenCall]()
    held_keys: dict[str, list[int]] = {}
    for cell_id, trace_id, calls, progress in _under_way(connection):
        if progress.key is not None:
            held_keys.setdefault(cell_id, []).append(progress.key)
        for depth in kept_open(calls):
            holders[(call := calls[depth]).id] += 1
            if call.awaited and _is_awaited(connection, trace_id, call.id):
                awaited[call.id] = call
    return RecoveredState(
        connection.execute("SELECT coalesce(max(seq), 0) FROM message_log").get,
        rows("SELECT cell_id, count(*), sum(size) FROM deliveries GROUP BY cell_id"),
        rows(
            "SELECT trace_id, count(*) FROM deliveries CROSS JOIN message_log USING (seq)"
            " GROUP BY trace_id"
        ),
        waiting,
        [node_id for (node_id,) in rows("SELECT node_id FROM pauses")],
        dict(rows("SELECT * FROM successors")),
        deferred.count_scheduled(connection),
        held_keys,
        {call_id: count for call_id, count in holders.items() if count > 1},
        {call_id: bool(cancelled) for call_id, cancelled in rows("SELECT * FROM closed_calls")},
        list(awaited.values()),
    )


def _under_way(
    connection: apsw.Connection,
) -> Iterator[tuple[str, str, tuple[OpenCall, ...], Progress]]:
    rows: Any = connection.execute(
        "SELECT cell_id, trace_id, extra FROM deliveries CROSS JOIN message_log USING (seq)"
        " WHERE extra IS NOT NULL"
        " UNION ALL SELECT node_id, trace_id,"
        "  '[' || coalesce(message_json -> 'calls', '[]') || ',' || progress_json || ']'"
        " FROM deferred"
        " UNION ALL SELECT '', message_json ->> 'trace_id',"
        "  '[' || coalesce(message_json -> 'calls', '[]') || ',null]' FROM waiting"
    )
    for cell_id, trace_id, extra in rows:
        yield cell_id, trace_id, *mail.read_extra(extra)


def _is_awaited(connection: apsw.Connection, trace_id: str, call_id: str) -> bool:
    unfinished = "SELECT 1 FROM message_log CROSS JOIN deliveries USING (seq) WHERE id = ? LIMIT 1"
    in_hand = connection.execute(unfinished, (call_id.partition("/")[0],)).get
    return bool(in_hand) and mail.first_answer(connection, trace_id, call_id) is None
