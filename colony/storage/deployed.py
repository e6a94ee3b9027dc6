"""The rows of `deployed`, and what an export needs from the log of mutations."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import apsw
import orjson

from colony.model.address import ROOT, Address
from colony.model.faults import Faults
from colony.model.json import Json, JsonObject
from colony.model.substitution import env_tokens, substitute
from colony.mutation.facts import Key
from colony.mutation.inverse import Inverse, Move, Park

Seeded = dict[Address, dict[str, list[JsonObject]]]


def read(connection: apsw.Connection) -> dict[Key, str]:
    rows: Any = connection.execute("SELECT subject, kind, name, value FROM deployed")
    return {row[:3]: row[3] for row in rows}


def find(connection: apsw.Connection, key: Key) -> str | None:
    found: str | None = connection.execute(
        "SELECT value FROM deployed WHERE (subject, kind, name) = (?, ?, ?)", key
    ).get
    return found


def write(connection: apsw.Connection, changes: Mapping[Key, str | None]) -> None:
    connection.executemany(
        "DELETE FROM deployed WHERE (subject, kind, name) = (?, ?, ?)", list(changes)
    )
    connection.executemany(
        "INSERT INTO deployed VALUES (?, ?, ?, ?)",
        [(*key, value) for key, value in changes.items() if value is not None],
    )


def written_edges(connection: apsw.Connection) -> list[Json]:
    """Each entry of `add_edges` that was ever committed, with its env tokens."""
    rows: Any = connection.execute(
        "SELECT payload_json FROM mutation_log"
        " WHERE status = 'committed' AND instr(payload_json, '\"add_edges\"')"
    )
    return [entry for (payload,) in rows for _, entry in _entries(payload, "add_edges")]


def seeded_rows(connection: apsw.Connection) -> Seeded:
    """By the address that each store has today. A row with a value from `.env` is left out."""
    rows: Any = connection.execute(
        "SELECT payload_json, inverse_json FROM mutation_log WHERE graph_version >= ("
        " SELECT min(graph_version) FROM mutation_log WHERE instr(payload_json, '\"seed_rows\"')"
        ") ORDER BY graph_version"
    )
    seeded: Seeded = {}
    for payload, stored in rows:
        inverse = Inverse.from_json(orjson.loads(stored or "null")) or Inverse(version=0)
        for step in reversed(inverse.reversals):
            for at in list(seeded):
                if isinstance(step, Move) and step.to.contains(at):
                    seeded[at.rebase(step.to, step.address)] = seeded.pop(at)
                elif isinstance(step, Park) and step.address == at:
                    del seeded[at]
        for scope, entry in _entries(payload, "seed_rows"):
            tables = seeded.setdefault(scope.resolve(entry["target"]), defaultdict(list))
            plain = (row for row in entry["rows"] if not any(env_tokens(row)))
            tables[entry["table"]] += (substitute(row, env={}) for row in plain)
    return seeded


def _entries(payload: str, operation: str) -> Iterator[tuple[Address, JsonObject]]:
    document = orjson.loads(payload)
    for body in document.get("manifest") or [document]:
        scope = ROOT.resolve(body.get("scope") or "/")
        for entry in (body.get("diff") or {}).get(operation) or ():
            with suppress(Faults):  # The id that a `${uuid7:...}` stood for was never logged.
                yield scope, substitute(entry, ctx=body.get("ctx") or {})
