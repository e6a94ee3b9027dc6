"""How the traces that passed some places have ended, by the log and the dead letters."""

from collections.abc import Collection
from typing import Any, NamedTuple, TypedDict

import apsw

from colony.model.json import dumps

# The first row of a trace is logged as coming from outside, even if a cell emitted it.
_SENDER = "iif(parent_message_id IS NULL, coalesce(reply_to, from_path), from_path)"

# One row for each trace at the places. It is another's if it began outside or at a source, but not
# at the agent, at a timer, which any cell can set, or with an agent token if the agent has one.
_TRACES = """
WITH place AS (SELECT value FROM json_each(:places)),
seen (trace, failed, crossed) AS (
    SELECT trace_id, {arrived} OR iif(emitted_headers != '', {emitted}, 0),
        ({sender}, to_path) IN (SELECT value ->> 0, value ->> 1 FROM json_each(:pairs))
    FROM message_log WHERE seq > :after_seq AND seq <= :last_seq
        AND ({sender} IN place OR to_path IN place)
    UNION ALL
    SELECT trace_id, 1, 0 FROM dead_letters
    WHERE id > :after_letter AND id <= :last_letter AND created_at >= :since
        AND (sender_path IN place OR resolved_target IN place)
)
SELECT trace, max(failed) AS failed, max(crossed) AS crossed, {others} AS others
FROM seen GROUP BY trace
"""
_OTHERS = """coalesce((
    SELECT coalesce(role != :own_role, reply_to NOT IN (SELECT value FROM json_each(:own)))
    FROM message_log WHERE trace_id = trace ORDER BY seq LIMIT 1), 0)"""
_SCORES = f"""
WITH place AS (SELECT value FROM json_each(:places)),
latest AS MATERIALIZED (
    SELECT id AS turn, trace_id AS trace, channel FROM turns
    WHERE id > :after_turn AND id <= :last_turn ORDER BY id DESC LIMIT :limit
)
SELECT turn, (SELECT min(seq) FROM message_log WHERE trace_id = trace), channel, name, score
FROM latest CROSS JOIN scores ON turn_id = turn
WHERE {_OTHERS} AND EXISTS (
    SELECT 1 FROM message_log INDEXED BY message_log_trace
    WHERE trace_id = trace AND ({_SENDER} IN place OR to_path IN place))
ORDER BY turn DESC
"""
_FAILED = (
    "(instr({0}, 'error') AND ({0} ->> '$.hop.error_code' IS NOT NULL"
    " OR {0} ->> '$.hop.finish_reason' IS 'error' OR {0} ->> '$.hop.route' IS 'error'))"
)
_TRACES = _TRACES.format(
    sender=_SENDER,
    others=_OTHERS,
    arrived=_FAILED.format("headers"),
    emitted=_FAILED.format("emitted_headers"),
)


class Mark(NamedTuple):
    """A moment in the log."""

    seq: int
    letter: int
    turn: int = 0


class Whose(TypedDict):
    """Which traces count, and which of them are an agent's own."""

    places: Collection[str]
    own: Collection[str]
    own_role: str


class Scored(NamedTuple):
    turn: int
    seq: int  # at which its trace began
    channel: str
    name: str
    score: float


def mark(connection: apsw.Connection, seq: int) -> Mark:
    """Now, given the last row of the log."""
    sql = "SELECT seq FROM sqlite_sequence WHERE name = ?"
    letter, turn = (connection.execute(sql, (name,)).get or 0 for name in ("dead_letters", "turns"))
    return Mark(seq, letter, turn)


def seq_before(connection: apsw.Connection, since: float) -> int | None:
    """The last row of the log before this time, if there is one after it."""
    found: int | None = connection.execute(
        "SELECT seq - 1 FROM message_log WHERE created_at >= ? ORDER BY created_at LIMIT 1",
        (int(since),),
    ).get
    return found


def letters_between(connection: apsw.Connection, first: Mark, last: Mark) -> int:
    sql = "SELECT count(*) FROM dead_letters WHERE id > ? AND id <= ?"
    count: int = connection.execute(sql, (first.letter, last.letter)).get
    return count


def traces_between(
    connection: apsw.Connection,
    first: Mark,
    last: Mark,
    since: float,
    *,
    places: Collection[str],
    pairs: Collection[tuple[str, str]],
    own: Collection[str],
    own_role: str,
) -> list[Any]:
    """Rows of trace id, whether it failed, crossed one of `pairs`, and was another's."""
    values = {
        "places": dumps(list(places)),
        "pairs": dumps(list(pairs)),
        "own": dumps(list(own)),
        "own_role": own_role,
        "after_seq": first.seq,
        "after_letter": first.letter,
        "last_seq": last.seq,
        "last_letter": last.letter,
        "since": since,
    }
    return connection.execute(_TRACES, values).fetchall()


def scores_between(
    connection: apsw.Connection,
    first: Mark,
    last: Mark,
    limit: int,
    *,
    places: Collection[str],
    own: Collection[str],
    own_role: str,
) -> list[Scored]:
    """Among the last `limit` turns, those of others that passed the places. Newest first."""
    values = {
        "places": dumps(list(places)),
        "own": dumps(list(own)),
        "own_role": own_role,
        "after_turn": first.turn,
        "last_turn": last.turn,
        "limit": limit,
    }
    return list(map(Scored._make, connection.execute(_SCORES, values)))


def steps_after(connection: apsw.Connection, trace_id: str, seq: int) -> list[Any]:
    """Rows of sender, target, the headers on arrival, and those that were emitted."""
    return connection.execute(
        f"SELECT {_SENDER}, to_path, headers, emitted_headers FROM message_log"
        " WHERE trace_id = ? AND seq > ? LIMIT 1000",
        (trace_id, seq),
    ).fetchall()
