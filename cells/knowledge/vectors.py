"""The vectors of the entries, and the search for the nearest.

A vector is stored under the digest of its text, so text that moves is not embedded again. An entry
counts as embedded once it has a row of signs, one bit for each number of its vector. A large scope
is searched by those bits, and only the closest entries are compared exactly.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

import apsw
import numpy as np
from attrs import define, frozen
from numpy.typing import NDArray

from cells.knowledge.entries import Author
from colony.cell import dumps

SHORTLIST = 400
SPARE_VECTORS = 1000

_VECTORS = "CROSS JOIN _colony_index_vectors v ON v.digest = e.digest AND v.model = :model"
_UNSIGNED = "NOT EXISTS (SELECT 1 FROM _colony_index_signs WHERE row = e.row AND model = :model)"
_AMONG = "(SELECT value FROM json_each(:among))"


@frozen(eq=False)
class Embedded:
    """Unit vectors, one to a row. `model` stands for the model's name and their length."""

    model: int
    vectors: NDArray[np.float32]

    @classmethod
    def of(cls, name: str, numbers: object, count: int) -> "Embedded":
        """Raises `ValueError` unless `numbers` holds `count` vectors of one length."""
        try:
            vectors = np.array(numbers, np.float32)
        except (TypeError, ValueError):
            vectors = np.empty(0, np.float32)
        if not (vectors.ndim == 2 and len(vectors) == count and vectors.size):
            raise ValueError(f"the answer is not {count} vectors of one length")
        if not np.isfinite(vectors).all():
            raise ValueError("a vector holds something that is not a number")
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
        model = int.from_bytes(sha256(f"{vectors.shape[1]} {name}".encode()).digest()[:6])
        return cls(model, vectors)


class Pending(NamedTuple):
    row: int
    id: str
    text: str
    author: Author


def name(batch: Sequence[Pending]) -> str:
    return sha256("".join(entry.id for entry in batch).encode()).hexdigest()[:16]


def last_model(connection: apsw.Connection) -> int:
    newest = "SELECT model FROM _colony_index_signs ORDER BY seq DESC LIMIT 1"
    return connection.execute(newest).get or 0


def count_pending(connection: apsw.Connection, model: int) -> int:
    count = f"SELECT count(*) FROM _colony_index_rows e WHERE {_UNSIGNED}"
    return int(connection.execute(count, {"model": model}).get)


def pending(
    connection: apsw.Connection, model: int, after: int, most: int, ids: Sequence[str] = ()
) -> list[Pending]:
    """The next entries that this model has not embedded, of all or of `ids`."""
    select = f"""
        SELECT row, id, text, user_id, channel FROM numbered e
        WHERE {f"id IN {_AMONG} AND +row" if ids else "row"} > :after AND {_UNSIGNED}
        ORDER BY row LIMIT :most"""
    rows = connection.execute(
        select, {"model": model, "after": after, "most": most, "among": dumps(ids)}
    )
    return [Pending(row, id_, text, Author(*by)) for row, id_, text, *by in rows]


def store(connection: apsw.Connection, batch: Sequence[Pending], embedded: Embedded) -> None:
    """Passes over an entry that has been removed in the meantime."""
    insert = "REPLACE INTO _colony_index_vectors SELECT digest, ?, ? FROM numbered WHERE row = ?"
    for entry, vector in zip(batch, embedded.vectors, strict=True):
        connection.execute(insert, (embedded.model, vector.tobytes(), entry.row))
    reuse(connection, batch, embedded.model)


def reuse(connection: apsw.Connection, batch: Sequence[Pending], model: int) -> list[Pending]:
    """Give each entry the vector that is stored for its text. Returns those that have none."""
    select = f"SELECT row, scope, vector FROM numbered e {_VECTORS} WHERE row IN {_AMONG}"
    rows = dumps([entry.row for entry in batch])
    found = [*connection.execute(select, {"model": model, "among": rows})]
    connection.executemany(
        "REPLACE INTO _colony_index_signs (row, scope, model, signs) VALUES (?, ?, ?, ?)",
        [(row, scope, model, _signs(vector)) for row, scope, vector in found],
    )
    done = {row for row, _, _ in found}
    return [entry for entry in batch if entry.row not in done]


def prune(connection: apsw.Connection, model: int) -> None:
    """Once vectors that no entry uses are the majority, drop them."""
    used = connection.execute("SELECT total(entries) FROM _colony_index_totals").get
    stored = connection.execute("SELECT count(*) FROM _colony_index_vectors").get
    if stored - used >= max(used, SPARE_VECTORS):
        unused = "model != ? OR digest NOT IN (SELECT digest FROM _colony_index_rows)"
        connection.execute(f"DELETE FROM _colony_index_vectors WHERE {unused}", (model,))


def similarities(
    connection: apsw.Connection, rows: Sequence[int], query: Embedded
) -> dict[int, float]:
    """The cosine of each of these entries that has a vector."""
    select = f"SELECT row, vector FROM _colony_index_rows e {_VECTORS} WHERE row IN {_AMONG}"
    found = dict(connection.execute(select, {"model": query.model, "among": dumps(rows)}))
    matrix = np.frombuffer(b"".join(found.values()), np.float32).reshape(-1, query.vectors.size)
    # Not `@`, which would wake the threads of BLAS for a fraction of a millisecond.
    return dict(zip(found, np.einsum("ij,j", matrix, query.vectors[0]).tolist(), strict=True))


@define
class _Signs:
    model: int
    seq: int  # of the last row that was read
    rows: NDArray[np.int64]
    bits: NDArray[np.uint64]  # a column for each entry


class Shortlists:
    """Holds the signs of large scopes in memory. Use it only in a turn of `cell.db`.

    It reads what has been added, and is not told what was removed: such a row has no vector any
    more, and when there are many it starts anew.
    """

    def __init__(self) -> None:
        self._scopes: dict[str, _Signs] = {}

    def near(self, connection: apsw.Connection, scope: str, query: Embedded) -> list[int]:
        total = "SELECT entries FROM _colony_index_totals WHERE scope = ?"
        size = connection.execute(total, (scope,)).get or 0
        wanted = np.frombuffer(_signs(query.vectors[0].tobytes()), np.uint64)[:, None]
        held = self._scopes.pop(scope, None)
        if not held or held.model != query.model or len(held.rows) > size * 1.1:
            held = _Signs(query.model, 0, np.empty(0, np.int64), wanted[:, :0])
        select = """
            SELECT seq, row, signs FROM _colony_index_signs
            WHERE scope = ? AND model = ? AND seq > ? ORDER BY seq"""
        if new := connection.execute(select, (scope, held.model, held.seq)).fetchall():
            seqs, rows, signs = zip(*new, strict=True)
            bits = np.frombuffer(b"".join(signs), np.uint64).reshape(len(new), -1)
            held.seq, held.rows = seqs[-1], np.append(held.rows, rows)
            held.bits = np.ascontiguousarray(np.hstack([held.bits, bits.T]))
        closest = held.rows
        if len(closest) > SHORTLIST:
            self._scopes[scope] = held
            distances = np.bitwise_count(held.bits ^ wanted).sum(axis=0, dtype=np.int32)
            closest = closest[np.argpartition(distances, SHORTLIST)[:SHORTLIST]]
        return [int(row) for row in closest]


def _signs(vector: bytes) -> bytes:
    packed = np.packbits(np.frombuffer(vector, np.float32) > 0).tobytes()
    return packed + bytes(-len(packed) % 8)
