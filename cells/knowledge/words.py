"""BM25 within one scope. FTS5's own `bm25` would take its statistics from all scopes."""

import math
from collections.abc import Sequence

import apsw
import numpy as np

from cells.knowledge import entries, terms

K1 = 1.2
B = 0.4
# How many occurrences are read to find the candidates. Rare terms come first.
MAX_OCCURRENCES = 30_000
# Counting a term reads all its occurrences. Past this many, the count is kept for the next search.
FREQUENT = 2000


class Counts:
    """How often terms occur. A kept count serves until its scope has changed by a hundredth."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[int, int, int]] = {}

    def of(self, connection: apsw.Connection, term: str, size: int) -> tuple[int, int]:
        """The entries that hold it, and its occurrences, in a scope of `size` entries."""
        then, holders, occurrences = self._kept.pop(term, (0, 0, 0))
        if abs(size - then) > then / 100:
            counts = "SELECT doc, cnt FROM word_counts WHERE term = ?"
            then, (holders, occurrences) = size, connection.execute(counts, (term,)).get or (0, 0)
        if occurrences > FREQUENT:
            self._kept[term] = then, holders, occurrences
        return min(holders, size), occurrences


class Words:
    """The terms of one query, with their weights in one scope."""

    def __init__(self, connection: apsw.Connection, counts: Counts, scope: str, query: str) -> None:
        self._connection, self._tag = connection, entries.tag(scope)
        totals = "SELECT entries, length FROM _colony_index_totals WHERE scope = ?"
        size, length = connection.execute(totals, (scope,)).get or (0, 0)
        self._mean_length = length / size if length else 1
        self._weights: dict[str, float] = {}
        self._occurrences: dict[str, int] = {}
        for term in terms.wanted(connection, query) if size else ():
            holders, occurrences = counts.of(connection, self._tag + term, size)
            if holders:
                self._occurrences[term] = occurrences
                self._weights[term] = math.log(1 + (size - holders + 0.5) / (holders + 0.5))

    def score(self, held: str) -> float:
        """Of the entry with these terms."""
        damping = K1 * (1 - B + B * len(held) / self._mean_length)
        found, total = [*filter(self._weights.__contains__, held.split(" "))], 0.0
        for term in dict.fromkeys(found):
            count = found.count(term)
            total += self._weights[term] * count / (count + damping)
        return total

    def candidates(self, most: int) -> list[int]:
        """The rows that score best if their length is left aside, and of equals the newest."""
        rows, scores, read = [], [], 0
        places = "SELECT group_concat(doc) FROM word_places WHERE term = ?"
        for term in sorted(self._weights, key=self._occurrences.__getitem__):
            read += self._occurrences[term]
            if read > MAX_OCCURRENCES:
                break
            listed = self._connection.execute(places, (self._tag + term,)).get or ""
            holders, counts = np.unique(
                np.fromstring(listed, np.int64, sep=","), return_counts=True
            )
            rows.append(holders)
            scores.append(self._weights[term] * counts / (counts + K1))
        if not rows:
            return self._with_frequent_terms(most)
        holders, slots = np.unique(np.concatenate(rows), return_inverse=True)
        order = np.argsort(np.bincount(slots, np.concatenate(scores)), kind="stable")
        best: list[int] = holders[order[-most:]].tolist()
        # Where frequent terms went unread, an entry with all the terms may be among the rest.
        return best + self._with_all([*self._weights], most) if read > MAX_OCCURRENCES else best

    def _with_frequent_terms(self, most: int) -> list[int]:
        rarest_first = sorted(self._weights, key=self._occurrences.__getitem__)
        found: list[int] = []
        while rarest_first and len(found) < most:
            found = [*dict.fromkeys(found + self._with_all(rarest_first, most))]
            del rarest_first[len(rarest_first) // 2 :]
        return found

    def _with_all(self, wanted: Sequence[str], most: int) -> list[int]:
        match = " ".join(f'"{self._tag}{term}"' for term in wanted)
        newest = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY rowid DESC LIMIT ?"
        return [row for (row,) in self._connection.execute(newest, (match, most))]
