"""The scores of live turns. A score has the graph version of its turn. Every function blocks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import apsw

from colony.model.json import JsonObject, dumps

_WINDOW = "created_at >= :since AND created_at < :until"
_JOINED = "turns INDEXED BY turns_time CROSS JOIN scores ON turn_id = id"


class Score(NamedTuple):
    turn_id: int
    name: str
    score: float
    graph_version: int
    channel: str


def insert(connection: apsw.Connection, scores: Iterable[Score]) -> None:
    """A turn that was erased meanwhile gets none."""
    connection.executemany(
        "REPLACE INTO scores SELECT id, ?2, ?3 FROM turns WHERE id = ?1",
        [score[:3] for score in scores],
    )


def resume_after(connection: apsw.Connection, backlog: int) -> int:
    """The id after which turns are still to be scored, going back `backlog` turns at most."""
    scored = connection.execute("SELECT max(turn_id) FROM scores").get or 0
    newest = connection.execute("SELECT max(id) FROM turns").get or 0
    return int(max(scored, newest - backlog))


def of_turns(connection: apsw.Connection, ids: Sequence[int]) -> dict[int, dict[str, float]]:
    found = defaultdict[int, dict[str, float]](dict)
    rows: Any = connection.execute(
        "SELECT turn_id, name, score FROM scores WHERE turn_id IN (SELECT value FROM json_each(?))",
        (dumps(ids),),
    )
    for turn_id, name, score in rows:
        found[turn_id][name] = score
    return dict(found)


def by_version(connection: apsw.Connection, since: int, until: int) -> list[JsonObject]:
    return _grouped(connection, {"graph_version": "graph_version"}, since=since, until=until)


def over_time(connection: apsw.Connection, since: int, until: int, step: int) -> list[JsonObject]:
    """One entry for each step of time and graph version in which there was a turn."""
    keys = {"time": "created_at / :step * :step", "graph_version": "graph_version"}
    return _grouped(connection, keys, since=since, until=until, step=step)


def _grouped(connection: apsw.Connection, keys: dict[str, str], **window: int) -> list[JsonObject]:
    group, width = ", ".join(keys.values()), len(keys)
    names = (*keys, "turns", "errors", "cost", "seconds")
    rows: Any = connection.execute(
        f"SELECT {group}, count(*), count(error_code), round(sum(cost), 12), avg(seconds)"
        f" FROM turns INDEXED BY turns_time WHERE {_WINDOW} GROUP BY {group} ORDER BY {group}",
        window,
    )
    entries: dict[Any, JsonObject] = {
        row[:width]: dict(zip(names, row, strict=True), checks={}) for row in rows
    }
    rows = connection.execute(
        f"SELECT {group}, name, count(*), avg(score) FROM {_JOINED}"
        f" WHERE {_WINDOW} GROUP BY {group}, name",
        window,
    )
    for *key, name, count, mean in rows:
        entries[tuple(key)]["checks"][name] = {"turns": count, "mean": mean}
    return list(entries.values())
