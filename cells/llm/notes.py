"""What a provider wants back with a reply, such as its reasoning.

Over plain edges the thread may pass through any cell before it returns, and lose what a turn
carries beside its text. Over a call edge a note travels with its turn, as `provider_state`.
"""

from collections.abc import Callable
from functools import partial
from hashlib import sha256

import apsw
import orjson
from attrs import evolve, frozen

from cells.llm.answer import Answer, clean, new_call_id
from cells.llm.prompt import Called, Returned, Said, Turn
from colony.cell import CellDb, JsonObject, dumps
from colony.toolkit.tables import NOTES

CALLS_KEPT = 4096
_TEXT = "text:"


def create(connection: apsw.Connection) -> None:
    connection.execute(
        f"""CREATE TABLE IF NOT EXISTS {NOTES} (seq INTEGER PRIMARY KEY,
        call_id TEXT NOT NULL UNIQUE, model TEXT NOT NULL, note TEXT NOT NULL)"""
    )


@frozen
class Thread:
    """A call's note is kept by its id. A text has none, so it goes by where it was said."""

    model: str
    conversation: str
    message_id: str  # by which an erasure finds the notes of its answer
    turns: list[Turn]

    def keys(self, *more: Turn) -> list[str | None]:
        keys: list[str | None] = []
        question = None
        for turn in (*self.turns, *more):
            keys.append(turn.id if isinstance(turn, Called) else None)
            if isinstance(turn, Said) and turn.role == "assistant":
                place = dumps([self.conversation, question, turn.text])
                keys[-1] = _TEXT + sha256(place.encode()).hexdigest()
            elif isinstance(turn, Said) and turn.role == "user":
                question = turn.text
        return keys


class Notes:
    def __init__(self, db: CellDb) -> None:
        self._db = db
        self._of_texts: bool | None = None  # Most models leave none, and then no turn need look.

    async def keep(self, thread: Thread, answer: Answer, hide: Callable[[str], str]) -> None:
        if answer.calls or (answer.note and answer.text):
            await self._db.write(partial(_keep, thread=thread, answer=answer, hide=hide))
            self._of_texts = self._of_texts if answer.calls else True

    async def restore(self, thread: Thread) -> list[Turn]:
        if self._of_texts is None:
            query = f"SELECT 1 FROM {NOTES} WHERE call_id GLOB '{_TEXT}*' LIMIT 1"
            found = await self._db.read(lambda connection: connection.execute(query).get)
            self._of_texts = bool(found or self._of_texts)
        if self._of_texts or any(isinstance(turn, Called) for turn in thread.turns):
            return await self._db.read(partial(_restore, thread=thread))
        return thread.turns


def _keep(
    connection: apsw.Connection, thread: Thread, answer: Answer, hide: Callable[[str], str]
) -> None:
    """Renames a call whose id is taken: some servers number from zero in each conversation."""

    def write(key: str | None, note: JsonObject) -> None:
        row = (key, thread.model, hide(dumps(note | {"message_id": thread.message_id})))
        connection.execute(f"REPLACE INTO {NOTES} VALUES (NULL, ?, ?, ?)", row)

    for call in answer.calls:
        if connection.execute(f"SELECT 1 FROM {NOTES} WHERE call_id = ?", (call.id,)).get:
            call.id = new_call_id()
        if note := answer.note | call.note:
            write(hide(call.id), note)
    if not answer.calls:
        write(thread.keys(Said("assistant", hide(clean(answer.text or ""))))[-1], answer.note)
    oldest = f"(SELECT max(seq) FROM {NOTES}) - {CALLS_KEPT}"
    connection.execute(f"DELETE FROM {NOTES} WHERE seq <= {oldest}")


def _restore(connection: apsw.Connection, thread: Thread) -> list[Turn]:
    """Only the notes of this model: another would refuse their signatures."""
    keys = thread.keys()
    rows = connection.execute(
        f"""SELECT call_id, note FROM {NOTES}
        WHERE model = ? AND call_id IN (SELECT value FROM json_each(?))""",
        (thread.model, dumps(keys)),
    )
    found = {str(key): orjson.loads(str(note)) for key, note in rows}
    return [
        evolve(turn, note=found[key]) if key in found and not isinstance(turn, Returned) else turn
        for key, turn in zip(keys, thread.turns, strict=True)
    ]
