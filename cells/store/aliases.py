"""set_alias, reject_pair, canonicalize and alias_candidates."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import ClassVar

import apsw
import orjson
from attrs import frozen

from cells.store.canonical import derive, key, norm, rederive
from cells.store.operation import Operation, Result
from cells.store.params import Binding, Params
from cells.store.rows import json_rows, scan
from colony.cell import CellError, Invalid, at_least, between, dumps_sorted, param
from colony.toolkit.seeds import quoted
from colony.toolkit.tables import find_table, stop_if_cancelled

MAX_PAIRS = 100_000


@frozen(kw_only=True)
class Bound(Operation):
    """An operation on the binding whose source is `column`."""

    column: str | None = None

    def bindings(self, connection: apsw.Connection, params: Params) -> list[Binding]:
        find_table(connection, self.table)
        found = [b for b in params.bindings(self.table) if self.column in (None, b.source)]
        if not found:
            named = "" if self.column is None else f" whose source is {self.column}"
            raise Invalid("", f"{self.table} has no canonical binding{named}")
        return found

    def binding(self, connection: apsw.Connection, params: Params) -> Binding:
        found = self.bindings(connection, params)
        if len(found) > 1:
            raise Invalid("column", f"is required: one of {', '.join(b.source for b in found)}")
        return found[0]


@frozen(kw_only=True)
class SetAlias(Bound):
    writes: ClassVar[bool] = True

    alias: str
    canonical: str
    recorded_at: str | None = None

    def run(self, connection: apsw.Connection, params: Params) -> Result:
        binding = self.binding(connection, params)
        keys = key(binding, self.alias), key(binding, self.canonical)
        if not all(keys):
            raise Invalid("", "alias and canonical must not be empty")
        connection.execute(
            f"INSERT INTO {quoted(binding.aliases)} (alias, canonical, recorded_at) "
            "VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET canonical = ?2, recorded_at = ?3",
            (*keys, self.recorded_at),
        )
        return Result(rows=1)


@frozen(kw_only=True)
class RejectPair(Bound):
    writes: ClassVar[bool] = True

    left: str
    right: str
    recorded_at: str | None = None

    def run(self, connection: apsw.Connection, params: Params) -> Result:
        binding = self.binding(connection, params)
        if binding.rejected is None:
            raise Invalid("", f"the binding of {binding.source} has no rejected table")
        left, right = sorted((key(binding, self.left), key(binding, self.right)))
        if not left or left == right:
            raise Invalid("", "left and right must differ, and neither may be empty")
        connection.execute(
            f"INSERT INTO {quoted(binding.rejected)} (left_value, right_value, recorded_at) "
            "VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET recorded_at = ?3",
            (left, right, self.recorded_at),
        )
        return Result(rows=1)


@frozen(kw_only=True)
class Canonicalize(Bound):
    writes: ClassVar[bool] = True

    def run(self, connection: apsw.Connection, params: Params) -> Result:
        table, bindings = find_table(connection, self.table), self.bindings(connection, params)
        return Result(rows=sum(rederive(connection, table, b, only_empty=False) for b in bindings))


@frozen(kw_only=True)
class AliasCandidates(Bound):
    limit: int = param(default=20, doc="Pairs in the reply.", check=at_least(1))
    min_score: float = param(default=0.5, doc="The lowest score kept.", check=between(0, 1))
    max_values: int = param(default=500, doc="Values compared.", check=between(1, 5000))

    def run(self, connection: apsw.Connection, params: Params) -> Result:
        binding = self.binding(connection, params)
        values = self._values(connection, binding)
        keys = [key(binding, value) for value in values]
        identities, rejected = derive(connection, binding, values), _rejected(connection, binding)
        open_pairs = (
            (-score, left, right)
            for score, left, right in _scored_pairs(values, self.min_score)
            if identities[left] != identities[right] and (keys[left], keys[right]) not in rejected
        )
        best = heapq.nsmallest(min(self.limit, MAX_PAIRS + 1), open_pairs)
        if len(best) > MAX_PAIRS:
            raise CellError("result_too_large", f"more than {MAX_PAIRS} pairs; lower limit")
        pairs = [{"left": values[a], "right": values[b], "score": -score} for score, a, b in best]
        return Result(dumps_sorted(pairs), len(pairs))

    def _values(self, connection: apsw.Connection, binding: Binding) -> list[str]:
        target = quoted(binding.target)
        query = (
            f"SELECT DISTINCT {target} AS v FROM {quoted(self.table)} "
            f"WHERE typeof({target}) = 'text' AND {target} <> '' ORDER BY 1 LIMIT ?"
        )
        text, _ = json_rows(connection, {"v": "v"}, query, (self.max_values,))
        return [row["v"] for row in orjson.loads(text)]


def _rejected(connection: apsw.Connection, binding: Binding) -> set[tuple[str, str]]:
    """Each pair in both orders."""
    if binding.rejected is None:
        return set()
    table = find_table(connection, binding.rejected)
    batches = scan(connection, table, ["t.left_value", "t.right_value"])
    return {pair for batch in batches for _, a, b in batch for pair in ((a, b), (b, a))}


def _scored_pairs(values: list[str], min_score: float) -> Iterator[tuple[float, int, int]]:
    """The Dice coefficient of trigrams. Pairs that share none are visited only if 0 is wanted."""
    holders: defaultdict[str, list[int]] = defaultdict(list)
    sizes = []
    for right, value in enumerate(values):
        stop_if_cancelled()
        padded = f"  {norm(value)} "
        trigrams = {padded[start : start + 3] for start in range(len(padded) - 2)}
        sizes.append(len(trigrams))
        shared: Counter[int] = Counter()
        for trigram in trigrams:
            shared.update(holders[trigram])
            holders[trigram].append(right)
        for left in shared if min_score > 0 else range(right):
            score = int(20_000 * shared[left] / (sizes[left] + sizes[right]) + 0.5) / 10_000
            if score >= min_score:
                yield score, left, right
