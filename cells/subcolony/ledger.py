"""What became of each request sent over NATS, in `cell.db`. The first answer wins.

An answer is stored here before the server is told to forget it, and stays until the receipt of
`close` takes it over. So no instant of a crash loses it.
"""

from enum import Enum
from typing import Any

import apsw
import orjson

from colony.cell import Emission, Json, dumps, new_id

_SCHEMA = """
CREATE TABLE IF NOT EXISTS requests (
    turn_id TEXT PRIMARY KEY,
    run TEXT,        -- the execution that was heard first
    letter_id TEXT,  -- its answer, if that came in time
    answer TEXT,
    closed INTEGER NOT NULL DEFAULT 0,
    created_at INTEGER NOT NULL DEFAULT (unixepoch()));
CREATE INDEX IF NOT EXISTS requests_by_age ON requests (created_at);
"""


class Heard(Enum):
    ANSWER = "answer"
    MORE = "more"  # further or late output of the execution that counts
    REPEAT = "repeat"


def create(connection: apsw.Connection) -> None:
    connection.execute(_SCHEMA)
    connection.execute("INSERT OR IGNORE INTO meta VALUES ('nats_sender', ?)", (new_id(),))


def sender(connection: apsw.Connection) -> str:
    """The name of this cell's queue of replies. Copies of a tree each get their own."""
    return str(connection.execute("SELECT value FROM meta WHERE key = 'nats_sender'").get)


def is_over(connection: apsw.Connection, turn_id: str) -> bool | None:
    """`None` if the request is not known to have been sent."""
    find = "SELECT closed OR answer IS NOT NULL FROM requests WHERE turn_id = ?"
    over = connection.execute(find, (turn_id,)).get
    return None if over is None else bool(over)


def sent(connection: apsw.Connection, turn_id: str) -> None:
    connection.execute("INSERT OR IGNORE INTO requests (turn_id) VALUES (?)", (turn_id,))


def hear(
    connection: apsw.Connection, turn_id: str, run: str, letter_id: str, answer: Emission
) -> Heard:
    sent(connection, turn_id)
    find = "SELECT run, letter_id, closed FROM requests WHERE turn_id = ?"
    row: Any = connection.execute(find, (turn_id,)).get
    first_run, first_letter, closed = row
    if first_run is not None:
        return Heard.MORE if run == first_run and letter_id != first_letter else Heard.REPEAT
    stored = (None, None) if closed else (letter_id, dumps(answer[:2]))
    update = "UPDATE requests SET run = ?, letter_id = ?, answer = ? WHERE turn_id = ?"
    connection.execute(update, (run, *stored, turn_id))
    return Heard.MORE if closed else Heard.ANSWER


def close(connection: apsw.Connection, turn_id: str, otherwise: Emission) -> Json:
    """The hop and body to answer with."""
    sent(connection, turn_id)
    answer = connection.execute("SELECT answer FROM requests WHERE turn_id = ?", (turn_id,)).get
    update = "UPDATE requests SET closed = 1, answer = NULL WHERE turn_id = ?"
    connection.execute(update, (turn_id,))
    return otherwise[:2] if answer is None else orjson.loads(answer)


def trim(connection: apsw.Connection, seconds: int) -> None:
    """The row of a call stays, or its late answer would be taken for a first one."""
    connection.execute(
        "DELETE FROM requests WHERE created_at < unixepoch() - ?"
        " AND turn_id NOT IN (SELECT turn_id FROM calls)",
        (seconds,),
    )
