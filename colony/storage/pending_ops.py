"""The rows of `pending_finishes`: what a committed mutation has yet to do on disk."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import apsw
import orjson

from colony.model.json import dumps


class DiskOp(NamedTuple):
    """`source` is an address for `move` and `trash`, else a name in the staging folder."""

    action: Literal["place", "move", "trash", "template", "seed", "delete", "root"]
    source: str
    # An address. For `template`, the name of a folder in `local/`. For `root`, a path in the root,
    # which is deleted if there is no `source`. For `delete`, the file below the node at `source`.
    target: str


def record(
    connection: apsw.Connection,
    mutation_id: str,
    ops: Sequence[DiskOp],
    forward: Mapping[str, str],
) -> None:
    row = (mutation_id, dumps([list(op) for op in ops]), dumps(dict(forward)))
    connection.execute("INSERT INTO pending_finishes VALUES (?, ?, ?)", row)


def forget(connection: apsw.Connection, mutation_id: str) -> None:
    connection.execute("DELETE FROM pending_finishes WHERE id = ?", (mutation_id,))


def read(connection: apsw.Connection) -> list[tuple[str, list[DiskOp], dict[str, str]]]:
    rows: Any = connection.execute(
        "SELECT id, chores_json, forward_json FROM pending_finishes ORDER BY rowid"
    )
    return [
        (mutation_id, [DiskOp(*op) for op in orjson.loads(ops)], orjson.loads(forward))
        for mutation_id, ops, forward in rows
    ]
