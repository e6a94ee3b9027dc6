"""One ranking from three kinds of evidence: words, meaning, and the entries next to an entry.

Each index names its candidates. Those and their neighbours are then scored by both. An answer often
shares no word with the question, while the entry before or after it does, so an entry is lifted
part of the way to a better neighbour, and never above it.
"""

from typing import NamedTuple

import apsw

from cells.knowledge import vectors
from cells.knowledge.vectors import Embedded, Shortlists
from cells.knowledge.words import Words
from colony.cell import JsonObject, dumps

CANDIDATES = 60  # from each index, beyond the limit
MEANING = 0.5  # its share of a score; the rest is the words'
# By the distance from the better entry to the one that it lifts.
LIFT = {1: 0.5, -1: 0.3, 2: 0.3, -2: 0.2}


class _Entry(NamedTuple):
    row: int
    source: str
    position: int
    terms: str


def search(
    connection: apsw.Connection,
    shortlists: Shortlists,
    scope: str,
    query: str,
    meaning: Embedded | None,
    limit: int,
) -> list[JsonObject]:
    words, most = Words(connection, scope, query), limit + CANDIDATES
    rows, cosines = words.candidates(most), {}
    if meaning:
        near = shortlists.near(connection, scope, meaning)
        cosines = vectors.similarities(connection, near, meaning)
        rows += sorted(cosines, key=cosines.__getitem__)[-most:]

    def own_scores(found: list[_Entry]) -> dict[int, float]:
        scores = _scaled({entry.row: words.score(entry.terms) for entry in found})
        if not meaning:
            return scores
        cosines.update(vectors.similarities(connection, [*scores.keys() - cosines], meaning))
        return _fused(scores, _scaled({row: cosines[row] for row in scores if row in cosines}))

    found = _read(connection, scope, rows)
    own = own_scores(found)
    leaders = sorted(found, key=lambda entry: (own[entry.row], entry.row))[-2 * limit - 10 :]
    found = [*{*leaders, *_around(connection, scope, leaders)}]
    scores = _lifted(found, own_scores(found))
    best = sorted(((score, row) for row, score in scores.items() if score > 0), reverse=True)
    hits = []
    for score, row in best[:limit]:
        select = "SELECT id, text, source FROM entries WHERE row = ?"
        id_, text, source = connection.execute(select, (row,)).get
        hits.append({"id": id_, "text": text, "source": source, "score": round(score, 4)})
    return hits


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
        SELECT row, source, position, terms FROM entries
        WHERE row IN (SELECT value FROM json_each(?)) AND +scope = ?"""
    return [_Entry(*values) for values in connection.execute(select, (dumps(rows), scope))]


def _around(connection: apsw.Connection, scope: str, leaders: list[_Entry]) -> list[_Entry]:
    select = """
        SELECT row, source, position, terms FROM entries
        WHERE scope = ? AND source = ? AND position BETWEEN ? AND ?"""
    spans = [(scope, e.source, e.position + min(LIFT), e.position + max(LIFT)) for e in leaders]
    return [_Entry(*values) for values in connection.executemany(select, spans)]
