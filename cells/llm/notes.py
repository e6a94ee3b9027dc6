"""What a provider wants back with a tool call, such as its reasoning, kept by the call's id.

A turn has no room for it, and the thread may pass through any cell before it returns.
"""

from collections.abc import Callable

import apsw
import orjson

from cells.llm.answer import Call, new_call_id
from colony.cell import JsonObject, dumps
from colony.toolkit.tables import NOTES

CALLS_KEPT = 4096


def create(connection: apsw.Connection) -> None:
    connection.execute(
        f"""CREATE TABLE IF NOT EXISTS {NOTES} (seq INTEGER PRIMARY KEY,
        call_id TEXT NOT NULL UNIQUE, model TEXT NOT NULL, note TEXT NOT NULL)"""
    )


def keep(
    connection: apsw.Connection, model: str, calls: list[Call], hide: Callable[[str], str]
) -> None:
    """Renames a call whose id is taken: some servers number from zero in each conversation."""
    for call in calls:
        if connection.execute(f"SELECT 1 FROM {NOTES} WHERE call_id = ?", (call.id,)).get:
            call.id = new_call_id()
        if call.note:
            row = (hide(call.id), model, hide(dumps(call.note)))
            connection.execute(f"REPLACE INTO {NOTES} VALUES (NULL, ?, ?, ?)", row)
    oldest = f"(SELECT max(seq) FROM {NOTES}) - {CALLS_KEPT}"
    connection.execute(f"DELETE FROM {NOTES} WHERE seq <= {oldest}")


def find(connection: apsw.Connection, model: str, call_ids: list[str]) -> dict[str, JsonObject]:
    """Only those of this model: another would refuse their signatures."""
    rows = connection.execute(
        f"""SELECT call_id, note FROM {NOTES}
        WHERE model = ? AND call_id IN (SELECT value FROM json_each(?))""",
        (model, dumps(call_ids)),
    )
    return {str(call_id): orjson.loads(str(note)) for call_id, note in rows}
