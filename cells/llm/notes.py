"""What a provider wants back with a tool call, such as its reasoning, kept by the call's id.

Over plain edges the thread may pass through any cell before it returns, and lose what a turn
carries beside its text. Over a call edge a note travels with its turn, as `provider_state`.
"""

from collections.abc import Callable

import apsw
import orjson
from attrs import evolve

from cells.llm.answer import Answer, new_call_id
from cells.llm.prompt import Called, Turn
from colony.cell import dumps
from colony.toolkit.tables import NOTES

CALLS_KEPT = 4096


def create(connection: apsw.Connection) -> None:
    connection.execute(
        f"""CREATE TABLE IF NOT EXISTS {NOTES} (seq INTEGER PRIMARY KEY,
        call_id TEXT NOT NULL UNIQUE, model TEXT NOT NULL, note TEXT NOT NULL)"""
    )


def keep(
    connection: apsw.Connection, model: str, answer: Answer, hide: Callable[[str], str]
) -> None:
    """Renames a call whose id is taken: some servers number from zero in each conversation."""
    for call in answer.calls:
        if connection.execute(f"SELECT 1 FROM {NOTES} WHERE call_id = ?", (call.id,)).get:
            call.id = new_call_id()
        if note := answer.note | call.note:
            row = (hide(call.id), model, hide(dumps(note)))
            connection.execute(f"REPLACE INTO {NOTES} VALUES (NULL, ?, ?, ?)", row)
    oldest = f"(SELECT max(seq) FROM {NOTES}) - {CALLS_KEPT}"
    connection.execute(f"DELETE FROM {NOTES} WHERE seq <= {oldest}")


def restore(connection: apsw.Connection, model: str, turns: list[Turn]) -> list[Turn]:
    """Only the notes of this model: another would refuse their signatures."""
    rows = connection.execute(
        f"""SELECT call_id, note FROM {NOTES}
        WHERE model = ? AND call_id IN (SELECT value FROM json_each(?))""",
        (model, dumps([turn.id for turn in turns if isinstance(turn, Called)])),
    )
    found = {str(call_id): orjson.loads(str(note)) for call_id, note in rows}
    return [
        evolve(turn, note=found[turn.id]) if isinstance(turn, Called) and turn.id in found else turn
        for turn in turns
    ]
