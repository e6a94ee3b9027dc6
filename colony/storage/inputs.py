"""Finding in the log the message that a cell had in hand when it emitted another. Blocks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import apsw

from colony.model.message import Message
from colony.storage import mail

_ROW = f"SELECT {mail._MESSAGE} FROM message_log WHERE trace_id = ? AND id = ?"
_COPY = (
    "SELECT 1 FROM message_log WHERE trace_id = ? AND parent_message_id = ? AND from_path = ?"
    " AND to_path = ? AND body_payload = ? LIMIT 1"
)


class Input(NamedTuple):
    message: Message
    ran_again: bool  # a copy of it is logged as its child


def of_emissions(connection: apsw.Connection, emissions: Mapping[int, Message]) -> dict[int, Input]:
    """Under the same keys. An input that has left the log is left out."""
    found = {key: _input(connection, emission) for key, emission in emissions.items()}
    return {key: one for key, one in found.items() if one}


def _input(connection: apsw.Connection, emission: Message) -> Input | None:
    step, trace_id = emission, emission.trace_id
    while True:  # back through the hives that it has passed
        row: Any = connection.execute(_ROW, (trace_id, step.parent_id)).fetchone()
        if row is None:
            return None
        step = mail._message(*row)
        if step.target == emission.reply_to:
            copy = (trace_id, step.id, step.sender, step.target, step.body.payload)
            return Input(step, bool(connection.execute(_COPY, copy).fetchall()))
