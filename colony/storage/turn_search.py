"""Finding turns, newest first, at a cost that follows the page and not the table. All of it blocks.

Text is split here, the same way for the index and for a query. A term is a word, or one character
of a script that has no spaces, or one mark of punctuation. So `A-17` and `退款` are phrases of
several terms, and nothing that a user types is syntax. The person, the conversation, the agent, the
error and the tenth in which each score lies are terms too, which makes any mix of filters one walk
of one index.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import closing
from hashlib import blake2s
from itertools import islice
from typing import Any, NamedTuple

import apsw
from attrs import frozen

from colony.storage import reading, scores, turns
from colony.storage.turns import Turn

ANY_ERROR = "any"
MAX_TOTAL = 200
# Of a turn's text, and of its answer. Nothing else is committed while they are indexed.
MAX_INDEXED_CHARS = 100_000

# Thai and Lao, Tibetan and Burmese, Khmer, kana and Han, Hangul, and the rarer Han.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_TERM = re.compile(rf"[^\W_{_UNSPACED}]+|[^\s\x00-\x1f\x7f]")
_PAIR = re.compile(rf"(?=([{_UNSPACED}]) ([{_UNSPACED}]))")
_ACCENT = re.compile("[\u0300-\u036f\ufe0f]")
# No text gives this as part of a longer term, so no text can pass for a person or an error.
_TAG = "#"


@frozen(kw_only=True)
class Search:
    text: str | None = None
    user_id: str | None = None
    channel: str | None = None
    agent: str | None = None
    error: str | None = None  # a code, or `ANY_ERROR`
    since: int | None = None
    until: int | None = None
    # These three ask for one score that fits them all.
    check: str | None = None
    min_score: float | None = None
    max_score: float | None = None


class Page(NamedTuple):
    turns: list[Turn]
    total: int  # from this page on, counted up to `MAX_TOTAL` or the page's limit
    capped: bool  # there are more than `total`
    next: int | None  # the `before` of the next page


def is_behind(connection: apsw.Connection) -> bool:
    behind = (
        "SELECT EXISTS (SELECT 1 FROM turns WHERE id > (SELECT upto FROM turns_indexed))"
        " OR EXISTS (SELECT 1 FROM rescored_turns)"
    )
    return bool(connection.execute(behind).get)


def index_more(connection: apsw.Connection, limit: int) -> bool:
    """Index the next turns. Returns whether more may wait."""
    new = turns.after(connection, connection.execute("SELECT upto FROM turns_indexed").get, limit)
    due: Any = connection.execute("SELECT id FROM rescored_turns LIMIT ?", (limit,))
    rescored = turns.fitting(connection, [id_ for (id_,) in due], turns.BATCH_BYTES)
    connection.executemany("DELETE FROM rescored_turns WHERE id = ?", [(n,) for n in rescored])
    # Oldest first: the index starts a new segment whenever the ids go down.
    batch = [*reversed(turns.with_ids(connection, rescored)), *new]
    scored = scores.of_turns(connection, [turn.id for turn in batch])
    rows = [(turn.id, " ".join(_terms_of(turn, scored.get(turn.id, {})))) for turn in batch]
    connection.executemany("REPLACE INTO turn_terms (rowid, terms) VALUES (?, ?)", rows)
    if new:
        last = {turn.channel: turn.id for turn in new}
        connection.executemany("REPLACE INTO last_turns (channel, id) VALUES (?, ?)", last.items())
        connection.execute("UPDATE turns_indexed SET upto = ?", (new[-1].id,))
    return turns.is_full(batch, limit)


def purge(connection: apsw.Connection) -> None:
    """Rewrite the index, which until then only marks the terms of a deleted turn."""
    connection.execute("INSERT INTO turn_terms (turn_terms) VALUES ('optimize')")


def search(connection: apsw.Connection, wanted: Search, limit: int, before: int | None) -> Page:
    """Without any filter, it gives the last turn of each conversation."""
    cap = max(limit, MAX_TOTAL)
    with closing(_matches(connection, wanted, before or 2**63 - 1)) as rows:
        ids = [id_ for (id_,) in islice(rows, cap + 1)]
    shown = turns.fitting(connection, ids[:limit], reading.MAX_PAGE_BYTES)
    following = shown[-1] if len(ids) > len(shown) else None
    page = turns.with_ids(connection, shown)
    return Page(page, min(len(ids), cap), len(ids) > cap, following)


def _matches(connection: apsw.Connection, wanted: Search, before: int) -> Any:
    first, last = _span(connection, wanted.since, wanted.until)
    words = [_terms(word) for word in (wanted.text or "").split()]
    phrases = [*filter(None, words), *(pair for word in words for pair in _pairs(word))]
    phrases += _tags(wanted.user_id, wanted.channel, wanted.agent, wanted.error)
    match, tests = [*map(_quoted, phrases)], ["rowid BETWEEN :first AND :last"]
    low, high = wanted.min_score or 0.0, 1.0 if wanted.max_score is None else wanted.max_score
    if (wanted.check, wanted.min_score, wanted.max_score) != (None, None, None):
        tenths = range(int(low * 10), int(max(low, high) * 10) + 1)
        match.append(f"({' OR '.join(_quoted(_score_tag(wanted.check, n)) for n in tenths)})")
        tests.append(
            "EXISTS (SELECT 1 FROM scores WHERE turn_id = turn_terms.rowid"
            " AND score BETWEEN :low AND :high AND name = coalesce(:check, name))"
        )
    if match:
        source, tests = "turn_terms", ["turn_terms MATCH :match", *tests]
    else:
        source = "last_turns" if wanted.since is None and wanted.until is None else "turns"
    return connection.execute(
        f"SELECT rowid FROM {source} WHERE {' AND '.join(tests)} ORDER BY rowid DESC",
        {"match": " AND ".join(match), "first": first, "last": min(last, before - 1)}
        | {"low": low, "high": high, "check": wanted.check},
    )


def _quoted(phrase: str) -> str:
    return '"' + phrase.replace('"', '""') + '"'


def _span(connection: apsw.Connection, since: int | None, until: int | None) -> tuple[int, int]:
    """The ids of a time. Turns are numbered as they end, so the two have one order."""
    first, last = 0, 2**63 - 1
    if since is not None:
        find = "SELECT id FROM turns WHERE created_at >= ? ORDER BY created_at, id LIMIT 1"
        first = connection.execute(find, (since,)).get or last
    if until is not None:
        find = (
            "SELECT id FROM turns WHERE created_at <= ? ORDER BY created_at DESC, id DESC LIMIT 1"
        )
        last = connection.execute(find, (until,)).get or 0
    return first, last


def _terms(text: str) -> str:
    """With a space between each two."""
    if not text.isascii():
        bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
        text = unicodedata.normalize("NFC", bare).replace("\u2019", "'")
    return " ".join(_TERM.findall(text.casefold()))


def _pairs(terms: str) -> list[str]:
    """In a script without spaces every character is common, and only two together are rare."""
    return [] if terms.isascii() else [*map("".join, _PAIR.findall(terms))]


def _tag(value: str, kind: int) -> str:
    digest = blake2s(value.encode(errors="replace"), digest_size=10).hexdigest()
    return f"{_TAG}{digest}{kind}"  # The stemmer leaves alone what ends in a digit.


def _tags(*values: str | None) -> list[str]:
    return [_tag(value, kind) for kind, value in enumerate(values) if value is not None]


def _score_tag(check: str | None, tenth: int) -> str:
    return _tag(f"{tenth} {check or ''}", 9)


def _terms_of(turn: Turn, scored: Mapping[str, float]) -> Iterator[str]:
    yield (text := _terms(turn.text[:MAX_INDEXED_CHARS]))
    # Between the two texts, so that no phrase runs from one into the other.
    yield from _tags(turn.user_id, turn.channel, turn.agent, turn.error_code)
    yield (answer := _terms(turn.answer[:MAX_INDEXED_CHARS]))
    yield from _tags(None, None, None, turn.error_code and ANY_ERROR)
    yield from (*_pairs(text), *_pairs(answer))
    for check, score in scored.items():
        yield from (_score_tag(check, int(score * 10)), _score_tag(None, int(score * 10)))
