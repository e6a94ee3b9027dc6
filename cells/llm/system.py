"""The system tree: leaves under dotted paths in `cell.db`, which make the prompt and the tools."""

from __future__ import annotations

from contextlib import suppress
from heapq import nlargest
from operator import itemgetter
from pathlib import Path

import apsw
import orjson
from attrs import Factory, define, frozen

from cells.llm.failures import bad_input, untranslatable
from cells.llm.params import Params
from colony.cell import Invalid, Json, JsonObject, dumps, dumps_sorted, is_storable
from colony.toolkit.seeds import read_seed

Leaves = dict[str, str]  # path to the leaf as JSON

_UPSERT = "REPLACE INTO system VALUES (?, ?, ?)"
_WRITERS_KEPT = 1024


@frozen
class Arrival:
    """Ids sort by time, so the messages that overtook this one have ids between these two."""

    id: str
    newest: str

    def overtaken_by(self, other: str) -> bool:
        return self.id < other < self.newest


@define
class Update:
    """What a message's `system` slot asks for. The root's path is empty."""

    cleared: list[str] = Factory(list)
    leaves: Leaves = Factory(dict)

    @classmethod
    def of(cls, slot: Json, params: Params) -> Update:
        update = cls()
        update._collect(slot, ())
        for path in (*update.cleared, *update.leaves):
            allowed = params.system_writable
            if allowed and not any(f"{path}.".startswith(f"{entry}.") for entry in allowed):
                raise bad_input(f"{_name(path)} is outside system_writable: {', '.join(allowed)}")
        for path, leaf in update.leaves.items():
            if (size := len(leaf.encode())) > (limit := params.system_max_leaf_bytes):
                raise bad_input(f"{_name(path)} has {size} bytes; system_max_leaf_bytes is {limit}")
        return update

    def _collect(self, node: Json, keys: tuple[str, ...]) -> None:
        if not isinstance(node, dict):
            return
        path, members = ".".join(keys), dict(node)
        replace = members.pop("$replace", False)
        if not isinstance(replace, bool):
            raise bad_input(f"{_name(path)}: $replace must be true or false")
        if reserved := next((key for key in members if key.startswith("$")), None):
            raise bad_input(f"{_name(path)}: unknown key {reserved}; only $replace starts with $")
        if replace:
            self.cleared.append(path)
        if "text" not in members:
            for key, child in members.items():
                self._collect(child, (*keys, key))
        elif isinstance(members["text"], str | None):
            self.leaves[path] = dumps_sorted(members)
        else:
            raise bad_input(f"{_name(path)}: text must be a string")

    def apply(
        self, connection: apsw.Connection, max_slots: int, now: int, arrival: Arrival
    ) -> Leaves:
        """Write, in a transaction, and return the tree as this message sees it.

        A message may have waited for its conversation while a later one ran. It sees its own slots
        all the same, but does not undo the later one's writes.
        """
        stored = load(connection)
        if not (self.cleared or self.leaves):
            return stored
        seen = {path: leaf for path, leaf in stored.items() if not _below(path, self.cleared)}
        seen |= self.leaves
        if self.leaves and len(seen) > max_slots:
            raise bad_input(f"system would have {len(seen)} slots; system_max_slots is {max_slots}")
        writers = _Writers.load(connection)
        gone = [(path,) for path in stored.keys() - seen.keys() if not writers.later(path, arrival)]
        connection.executemany("DELETE FROM system WHERE slot_path = ?", gone)
        rows = [(p, leaf, now) for p, leaf in self.leaves.items() if not writers.later(p, arrival)]
        connection.executemany(_UPSERT, rows)
        writers.store(connection, self, arrival)
        return seen


@define
class _Writers:
    """The id of the last message that cleared or wrote each path."""

    cleared: dict[str, str] = Factory(dict)
    written: dict[str, str] = Factory(dict)

    @classmethod
    def load(cls, connection: apsw.Connection) -> _Writers:
        stored = connection.execute("SELECT value FROM meta WHERE key = 'system_writers'").get
        return cls(*orjson.loads(stored or "[]"))

    def later(self, path: str, arrival: Arrival) -> bool:
        clears = [above for above, by in self.cleared.items() if arrival.overtaken_by(by)]
        return arrival.overtaken_by(self.written.get(path, "")) or _below(path, clears)

    def store(self, connection: apsw.Connection, update: Update, arrival: Arrival) -> None:
        parts = []
        for known, paths in ((self.cleared, update.cleared), (self.written, update.leaves)):
            known |= {p: arrival.id for p in paths if not arrival.overtaken_by(known.get(p, ""))}
            parts.append(dict(nlargest(_WRITERS_KEPT, known.items(), key=itemgetter(1))))
        connection.execute("REPLACE INTO meta VALUES ('system_writers', ?)", (dumps(parts),))


def _below(path: str, roots: list[str]) -> bool:
    return any(not root or f"{path}.".startswith(f"{root}.") for root in roots)


def load(connection: apsw.Connection) -> Leaves:
    rows = connection.execute("SELECT slot_path, value FROM system")
    return {str(path): str(value) for path, value in rows}


def instructions(leaves: Leaves, order: tuple[str, ...]) -> str:
    def place(path: str) -> tuple[int, list[str]]:
        keys = path.split(".")
        return order.index(keys[0]) if keys[0] in order else len(order), keys

    paths = sorted((path for path in leaves if not _is_tool(path)), key=place)
    return "\n\n".join(filter(None, (_text(path, leaves[path]) for path in paths)))


def tools(leaves: Leaves) -> list[JsonObject]:
    found = []
    for path in sorted({".".join(path.split(".")[:2]) for path in leaves if _is_tool(path)}):
        if path == "tools" or path not in leaves:
            raise untranslatable(f"{_name(path)}: each tool must be a leaf right below tools")
        try:
            found.append(orjson.loads(_text(path, leaves[path])))
        except orjson.JSONDecodeError as error:
            raise untranslatable(f"{_name(path)}: its text is not JSON: {error}") from None
        if not isinstance(found[-1], dict):
            raise untranslatable(f"{_name(path)}: its text is not a JSON object")
    return found


def seed(connection: apsw.Connection, directory: Path) -> None:
    connection.executemany(_UPSERT, seed_rows(directory))


def seed_rows(directory: Path) -> list[tuple[str, str, int]]:
    """The rows of `seed/system.jsonl`, if there is one. Raises `Invalid`."""
    file, place = directory / "seed" / "system.jsonl", "seed/system.jsonl"
    if not file.exists():
        return []
    content = read_seed(file)
    for column in ("slot_path", "value"):
        if column not in content.columns:
            raise Invalid(place, f"the header must name the column {column}")
    rows = []
    for number, row in enumerate(content.rows, 1):
        path, leaf, at = row.get("slot_path"), row.get("value"), row.get("updated_at")
        if not (isinstance(path, str) and path):
            raise Invalid(place, f"row {number}: slot_path must be a string that is not empty")
        if isinstance(leaf, str):  # as an export writes it
            leaf = _parsed(leaf)
        if not (isinstance(leaf, dict) and isinstance(leaf.get("text"), str) and is_storable(leaf)):
            raise Invalid(place, f'row {number} ({path}): value must be like {{"text": "..."}}')
        if "text_id" in leaf:
            raise Invalid(place, f"row {number} ({path}): a seed cannot hold a text_id")
        rows.append((path, dumps(leaf), at if type(at) is int and at < 2**63 else 0))
    return rows


def _text(path: str, stored: str) -> str:
    # Imports and `seed_rows` write to the table without asking the cell.
    leaf = _parsed(stored)
    if not isinstance(leaf, dict) or not isinstance(leaf.get("text"), str | None):
        raise untranslatable(f'{_name(path)} is not stored as {{"text": "..."}}')
    if "text_id" in leaf:
        raise untranslatable(f"{_name(path)} is stored with a text_id in place of its text")
    return leaf.get("text") or ""


def _parsed(text: str) -> Json:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    return None


def _is_tool(path: str) -> bool:
    return path.partition(".")[0] == "tools"


def _name(path: str) -> str:
    return f"system.{path}" if path else "system"
