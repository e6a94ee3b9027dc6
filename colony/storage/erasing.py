"""Finding and deleting what `colony.db` holds of some conversations. Every function blocks.

It goes by the headers of messages, so it also finds what never reached an agent. That takes a scan,
which spares each hop the cost of an index.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import apsw

from colony.model.json import JsonObject, dumps
from colony.storage import retention
from colony.storage.blobs import BlobStore

_TRACES = "trace_id IN (SELECT value FROM json_each(:traces))"
_CHANNELS = "(SELECT value FROM json_each(:channels))"
_LOGGED = "headers, '$.context"
_STORED = "message_json, '$.headers.context"


class Subject(NamedTuple):
    channels: Collection[str]
    user_id: str | None

    @property
    def bindings(self) -> JsonObject:
        return {"channels": dumps([*self.channels]), "user_id": self.user_id}


class Found(NamedTuple):
    traces: list[str]
    message_ids: list[str]
    receivers: set[str]


def channels_of(connection: apsw.Connection, user_id: str) -> set[str]:
    """The conversations in which this person has written."""
    rows: Any = connection.execute(
        "SELECT channel FROM turns WHERE user_id = ?1"
        + "".join(
            f" UNION SELECT {_key(context, 'channel')} FROM {table}"
            f" WHERE {_key(context, 'user_id')} = ?1"
            for table, context in (
                ("message_log", _LOGGED),
                ("dead_letters", _STORED),
                ("deferred", _STORED),
            )
        ),
        (user_id,),
    )
    return {channel for (channel,) in rows if channel}


def unfinished(connection: apsw.Connection, subject: Subject) -> list[tuple[int, str]]:
    """The deliveries of these conversations, each with the id of its cell."""
    found: Any = connection.execute(
        "SELECT seq, cell_id FROM deliveries CROSS JOIN message_log USING (seq)"
        f" WHERE {_covered(_LOGGED)}",
        subject.bindings,
    )
    return list(found)


def deferred_ids(connection: apsw.Connection, subject: Subject) -> list[str]:
    rows: Any = connection.execute(
        f"SELECT id FROM deferred WHERE {_covered(_STORED)}", subject.bindings
    )
    return [id_ for (id_,) in rows]


def count_waiting(connection: apsw.Connection, subject: Subject) -> int:
    count = f"SELECT count(*) FROM waiting WHERE {_covered(_STORED)}"
    return int(connection.execute(count, subject.bindings).get)


def find(connection: apsw.Connection, subject: Subject) -> Found:
    rows: Any = connection.execute(
        f"SELECT trace_id FROM message_log WHERE {_covered(_LOGGED)}"
        f" UNION SELECT trace_id FROM dead_letters WHERE {_covered(_STORED)}"
        f" UNION SELECT trace_id FROM turns WHERE channel IN {_CHANNELS}",
        subject.bindings,
    )
    traces = [trace_id for (trace_id,) in rows]
    rows = connection.execute(
        f"SELECT id, to_path FROM message_log WHERE {_doomed(_LOGGED)}",
        subject.bindings | {"traces": dumps(traces)},
    ).fetchall()
    return Found(traces, [id_ for id_, _ in rows], {path for _, path in rows})


def delete(
    connection: apsw.Connection, blobs: BlobStore, subject: Subject, found: Found
) -> dict[str, int]:
    """How many of each kind went. Blobs go before the commit, so that a crash strands none."""
    bindings = subject.bindings | {"traces": dumps(found.traces)}

    def deleted(table: str, test: str, payload: str) -> list[str]:
        rows: Any = connection.execute(
            f"DELETE FROM {table} WHERE {test} RETURNING {payload}", bindings
        )
        return [text or "" for (text,) in rows]

    finished = "seq NOT IN (SELECT seq FROM deliveries)"
    logged = deleted("message_log", f"{_doomed(_LOGGED)} AND {finished}", "body_payload")
    dead = deleted("dead_letters", _doomed(_STORED), "message_json ->> 'body_payload'")
    deleted("unlogged_usage", _covered(_LOGGED) + f" OR {_doomed(_LOGGED)}", "''")
    return {
        "turns": len(deleted("turns", f"channel IN {_CHANNELS}", "''")),
        "messages": len(logged),
        "dead_letters": len(dead),
        "blobs": retention.delete_blobs_of(connection, blobs, [*logged, *dead]),
    }


def rewrite(connection: apsw.Connection) -> bool:
    """Leave no deleted text in a database's free space or in its write-ahead log.

    Returns False if a reader kept the log from being emptied.
    """
    connection.execute("VACUUM")
    return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]


def _key(context: str, name: str) -> str:
    return f"CAST(json_extract({context}.{name}') AS TEXT)"


def _covered(context: str) -> str:
    return f"({_key(context, 'channel')} IN {_CHANNELS} OR {_key(context, 'user_id')} = :user_id)"


def _doomed(context: str) -> str:
    """All of these traces, but for what belongs to another conversation or person.

    A message holds the person's words before an edge has given it a channel, and after one has
    taken that away.
    """
    nobodys = f"coalesce({_key(context, 'channel')}, {_key(context, 'user_id')}) IS NULL"
    return f"{_TRACES} AND ({_covered(context)} OR {nobodys})"
