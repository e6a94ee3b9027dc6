"""similar: rows by the Hamming distance of a binary vector."""

import binascii
import heapq
from collections.abc import Iterator

import apsw
from attrs import frozen

from cells.store.operation import Query, Result
from cells.store.params import Params
from cells.store.rows import BATCH_ROWS, scan
from colony.cell import CellError, Invalid, dumps
from colony.toolkit.tables import Table, find_table

_BATCH_BYTES = 512 * 1024


@frozen(kw_only=True)
class Similar(Query):
    vector_column: str
    vector: str

    def run(self, connection: apsw.Connection, params: Params) -> Result:
        if not (vector := _decode(self.vector)):
            raise Invalid("vector", "expected padded standard base64 of at least one byte")
        if "distance" in self.columns:
            raise Invalid("columns", "distance is added to every row; leave it out")
        table = find_table(connection, self.table)
        distances = self._distances(connection, table, vector)
        if not self.order_by and self.limit < 2**31:
            distances = iter(heapq.nsmallest(self.limit, distances))
        by_rowid = dumps({str(rowid): distance for distance, rowid in distances})
        source = (
            f"FROM json_each(?) d CROSS JOIN {table.sql} t "
            f"ON t.{table.rowid} = CAST(d.key AS INTEGER)"
        )
        return self.answer(connection, table, source, (by_rowid,), score=("distance", "d.value"))

    def _distances(
        self, connection: apsw.Connection, table: Table, vector: bytes
    ) -> Iterator[tuple[int, int]]:
        column, bits = f"t.{table.column(self.vector_column)}", int.from_bytes(vector)
        is_blob = f"typeof({column}) = 'blob'"
        for batch in scan(
            connection,
            table,
            [is_blob, f"iif({is_blob}, hex({column}), CAST({column} AS TEXT))"],
            f"{column} IS NOT NULL AND {self.where.sql(table)}",
            self.where.values,
            batch_rows=max(1, min(BATCH_ROWS, _BATCH_BYTES // len(vector))),
        ):
            for rowid, blob, text in batch:
                stored = bytes.fromhex(text) if blob else _decode(text)
                if stored is None or len(stored) != len(vector):
                    fault = "is not base64" if stored is None else f"has {len(stored)} bytes"
                    raise CellError(
                        "sql_error",
                        f"{self.vector_column} of row {rowid} {fault}; "
                        f"expected a vector of {len(vector)} bytes",
                    )
                yield (bits ^ int.from_bytes(stored)).bit_count(), rowid


def _decode(text: str) -> bytes | None:
    try:
        return None if len(text) % 4 else binascii.a2b_base64(text, strict_mode=True)
    except ValueError:
        return None
