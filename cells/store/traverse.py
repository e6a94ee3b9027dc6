"""traverse: a breadth-first walk along rows, with one scan of the table for each depth."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter

import apsw
import orjson
from attrs import frozen

from cells.store.clauses import Where
from cells.store.operation import Operation, Result
from cells.store.params import Params
from cells.store.rows import NARROW_IT, scan
from colony.cell import Invalid, Json, JsonObject, between, dumps, dumps_sorted, not_empty, param
from colony.toolkit.seeds import to_sql
from colony.toolkit.tables import MAX_RESULT_BYTES, Table, find_table, too_large


@frozen(kw_only=True)
class Traverse(Operation):
    src: str
    dst: str
    start: Json
    kind: str | None = None
    weight: str | None = None
    columns: tuple[str, ...] = param(default=(), doc="More of each edge.", check=not_empty)
    where: Where = Where()
    max_depth: int = param(default=2, doc="Edges in a path.", check=between(1, 5))
    max_nodes: int = param(default=200, doc="Paths in the reply.", check=between(1, 5000))

    def run(self, connection: apsw.Connection, params: Params) -> Result:
        frontier = [{"node": node, "path": [_label(node)]} for node in self._starts()]
        table = find_table(connection, self.table)
        paths: list[JsonObject] = []
        size = 0
        for _ in range(self.max_depth):
            room, level = self.max_nodes + 1 - len(paths), []
            for parent, path in islice(self._extend(connection, table, frontier), room):
                if (size := size + len(orjson.dumps(path))) > MAX_RESULT_BYTES:
                    raise too_large(NARROW_IT)
                level.append((parent, path))
            frontier = [path for _, path in sorted(level, key=itemgetter(0))]
            paths += frontier
            if not frontier or len(paths) > self.max_nodes:
                break
        payload = {
            "paths": paths[: self.max_nodes],
            "truncated": len(paths) > self.max_nodes,
            "max_depth": self.max_depth,
            "max_nodes": self.max_nodes,
        }
        return Result(dumps_sorted(payload), min(len(paths), self.max_nodes))

    def _starts(self) -> list[Json]:
        nodes = self.start if isinstance(self.start, list) else [self.start]
        if not nodes or any(node is None or isinstance(node, dict | list) for node in nodes):
            raise Invalid("start", "expected a scalar or a non-empty array of scalars")
        if len(nodes) > self.max_nodes:
            raise Invalid("start", f"has more than max_nodes ({self.max_nodes}) entries")
        stored = (int(node) if isinstance(node, bool) else to_sql(node) for node in nodes)
        return list({_label(node): node for node in stored}.values())

    def _extend(
        self, connection: apsw.Connection, table: Table, frontier: list[JsonObject]
    ) -> Iterator[tuple[int, JsonObject]]:
        """Each path that is one edge longer, with the position of the path that it extends."""
        ending_at = defaultdict(list)
        for position, entry in enumerate(frontier):
            ending_at[entry["path"][-1]].append((position, entry))
        roles = {"kind": self.kind, "weight": self.weight}
        described = {name: name for name in self.columns}
        described |= {role: name for role, name in roles.items() if name is not None}
        src, dst, *details = (
            f"t.{table.column(name)}" for name in (self.src, self.dst, *described.values())
        )
        weight = "0" if self.weight is None else f"coalesce(t.{table.column(self.weight)}, 0) + 0"
        # The plus lets the column's affinity apply, so that the start 1 finds the text '1'.
        where = f"{src} IN (SELECT +value FROM json_each(?)) AND {dst} IS NOT NULL"
        where += f" AND {self.where.sql(table)}"
        values = (dumps([entry["node"] for entry in frontier]), *self.where.values)
        for batch in scan(connection, table, [src, dst, weight, *details], where, values):
            for _, source, node, cost, *edge in batch:
                label = _label(node)
                for position, entry in ending_at.get(_label(source), ()):
                    if label in entry["path"]:
                        continue
                    path = {
                        "node": node,
                        "depth": len(entry["path"]),
                        "path": [*entry["path"], label],
                    }
                    if self.weight is not None:
                        total = entry.get("weight_sum", 0) + (cost or 0)
                        path["weight_sum"] = total if abs(total) < 2**63 else float(total)
                    if described:
                        path["edge"] = dict(zip(described, edge, strict=True))
                    yield position, path


def _label(node: Json) -> str:
    return node if isinstance(node, str) else dumps(node)
