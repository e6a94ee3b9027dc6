"""One ranking from three kinds of evidence: words, meaning, and the entries next to an entry.

Each index names its candidates. Those and their neighbours are then scored by both. An answer often
shares no word with the question, while the entry before or after it does, so an entry is lifted
part of the way to a better neighbour, and never above it.
"""

from functools import cache
from typing import NamedTuple

import apsw
from attrs import Factory, frozen

from cells.knowledge import vectors
from cells.knowledge.vectors import Embedded, Shortlists
from cells.knowledge.words import Counts, Words
from colony.cell import JsonObject, dumps

CANDIDATES = 60  # from each index, beyond the limit
MEANING = 0.6  # its share of a score; the rest is the words'
# By the distance from the better entry to the one that it lifts.
LIFT = {1: 0.6, -1: 0.4, 2: 0.5, -2: 0.4}
# So many of the best keep their places. Else the neighbours of one could fill a short list.
UNPASSED = 3


@frozen
class Caches:
    """What one search keeps for the next."""

    counts: Counts = Factory(Counts)
    shortlists: Shortlists = Factory(Shortlists)


class _Entry(NamedTuple):
    row: int
    source: str
    position: int
    terms: str


def search(
    connection: apsw.Connection,
    caches: Caches,
    scope: str,
    query: str,
    meaning: Embedded | None,
    limit: int,
) -> list[JsonObject]:
    words, most = Words(connection, caches.counts, scope, query), limit + CANDIDATES
    rows, cosines = words.candidates(most), {}
    if meaning:
        near = caches.shortlists.near(connection, scope, meaning)
        cosines = vectors.similarities(connection, near, meaning)
        rows += sorted(cosines, key=cosines.__getitem__)[-most:]

    by_words = cache(words.score)

    def own_scores(found: list[_Entry]) -> dict[int, float]:
        scores = _scaled({entry.row: by_words(entry.terms) for entry in found})
        if not meaning:
            return scores
        cosines.update(vectors.similarities(connection, [*scores.keys() - cosines], meaning))
        return _fused(scores, _scaled({row: cosines[row] for row in scores if row in cosines}))

    found = _read(connection, scope, rows)
    own = own_scores(found)
    leaders = sorted(found, key=lambda entry: (own[entry.row], entry.row))[-limit - 5 :]
    found = [*{*leaders, *_around(connection, scope, leaders)}]
    own = own_scores(found)
    lifted = _lifted(found, own)
    first = _best(own)[:UNPASSED]
    hits, score = [], 1.0
    for row in [*dict.fromkeys(first + _best(lifted))][:limit]:
        score = min(score, lifted[row])
        select = "SELECT id, text, source FROM numbered WHERE row = ?"
        id_, text, source = connection.execute(select, (row,)).get
        hits.append({"id": id_, "text": text, "source": source, "score": round(score, 4)})
    return hits


def _best(scores: dict[int, float]) -> list[int]:
    """The rows that score at all, best first, and of equals the newest."""
    return sorted(filter(scores.get, scores), key=lambda row: (scores[row], row), reverse=True)


def _scaled(scores: dict[int, float]) -> dict[int, float]:
    top = max(scores.values(), default=0)
    return {row: max(score, 0) / top if top > 0 else 0 for row, score in scores.items()}


def _fused(by_words: dict[int, float], by_meaning: dict[int, float]) -> dict[int, float]:
    """An entry that is still to be embedded goes by its words alone."""
    return {
        row: (1 - MEANING) * score + MEANING * by_meaning.get(row, score)
        for row, score in by_words.items()
    }


def _lifted(found: list[_Entry], own: dict[int, float]) -> dict[int, float]:
    at = {(entry.source, entry.position): own[entry.row] for entry in found}
    scores = {}
    for row, source, position, _ in found:
        lifts = (
            share * (at.get((source, position - distance), 0) - own[row])
            for distance, share in LIFT.items()
        )
        # What has nothing at all in common with the query is not found for its place alone.
        scores[row] = own[row] and own[row] + max(0, *lifts)
    return scores


def _read(connection: apsw.Connection, scope: str, rows: list[int]) -> list[_Entry]:
    select = """
        SELECT row, source, position, terms FROM numbered
        WHERE row IN (SELECT value FROM json_each(?)) AND +scope = ?"""
    return [_Entry(*values) for values in connection.execute(select, (dumps(rows), scope))]


def _around(connection: apsw.Connection, scope: str, leaders: list[_Entry]) -> list[_Entry]:
    select = """
        SELECT row, source, position, terms FROM numbered
        WHERE scope = ? AND source = ? AND position BETWEEN ? AND ?"""
    spans = [(scope, e.source, e.position + min(LIFT), e.position + max(LIFT)) for e in leaders]
    return [_Entry(*values) for values in connection.executemany(select, spans)]
