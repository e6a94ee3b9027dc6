"""search: an FTS5 index beside each table in `params.fts`, kept current by triggers."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import apsw
import structlog
from attrs import frozen

from cells.store.operation import Query, Result
from cells.store.params import Binding, Params
from colony.cell import CellError, Invalid, param
from colony.toolkit.seeds import column_names, quoted
from colony.toolkit.tables import Table, find_table

TOKENIZER = "meclaw_stem_v1"
MAX_TEXT = 10_000

# Stands in the definition of an index that holds `_pieces`. One without it is built again.
_HAS_PIECES = "/* with pieces */"
# Thai to Burmese, Khmer, Japanese, Chinese and Korean.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3005-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af]+"
)
_PLURAL = re.compile(r"(?<=..[bdfghklmnrtw])s$")
_ENDING = re.compile(r"((?<=...)ern|(?<=...)e[mnrs]|(?<=...)e)$")


@frozen(kw_only=True)
class Search(Query):
    text: str | None = param(
        doc="Words or a question, with any punctuation. A row needs only one of the words.",
        default=None,
        check=lambda text: (
            f"is longer than {MAX_TEXT} characters" if len(text) > MAX_TEXT else None
        ),
    )
    match: str | None = param(doc="In place of `text`: an SQLite FTS5 query.", default=None)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if (self.text is None) == (self.match is None):
            raise Invalid("", "give exactly one of text and match")

    def query(self, connection: apsw.Connection) -> str:
        return _any_word(connection, self.text or "") if self.match is None else self.match

    def run(self, connection: apsw.Connection, params: Params) -> Result:
        table = find_table(connection, self.table)
        if _definition(connection, f"{table.name}_fts") is None:
            raise CellError("unknown_table", f"no such table: {table.name}_fts")
        index = quoted(f"{table.name}_fts")
        source = (
            f"FROM {index} CROSS JOIN {table.sql} t ON t.{table.rowid} = {index}.rowid "
            f"WHERE {index}.{index} MATCH ? AND {self.where.sql(table)}"
        )
        values, rank = (
            (self.query(connection), *self.where.values),
            ("rank", f"bm25({index}.{index})"),
        )
        return self.answer(connection, table, source, values, score=rank)


def _any_word(connection: apsw.Connection, text: str) -> str:
    """Split as the index splits. In quotes, a word such as NOT is no operator."""
    split = connection.fts5_tokenizer("unicode61")
    words = split(
        text.encode(),
        apsw.FTS5_TOKENIZE_QUERY,
        None,
        include_offsets=False,
        include_colocated=False,
    )
    pieces = (piece for word in map(str, words) for piece in _pieces(word) or [word])
    return " OR ".join(f'"{piece}"' for piece in dict.fromkeys(pieces)) or '""'


def _pieces(word: str) -> list[str]:
    """What `unicode61` takes for a word may be a whole sentence of a script without spaces.

    Its pieces are each character, each pair, and the words of other scripts in between.
    """
    if word.isascii() or not (runs := _UNSPACED.findall(word)):
        return []
    pairs = [run[at : at + 2] for run in runs for at in range(len(run) - 1)]
    return [*dict.fromkeys([*pairs, *"".join(runs), *filter(None, _UNSPACED.split(word))])]


def stem(token: str) -> str:
    """Drop a plural `s`, then one ending. Each step leaves at least three characters."""
    return _ENDING.sub("", _PLURAL.sub("", token))


def register_tokenizer(connection: apsw.Connection) -> None:
    def make(connection: apsw.Connection, arguments: list[str]) -> Any:
        words = connection.fts5_tokenizer("unicode61", arguments)

        def tokenize(text: bytes, reason: int, locale: str | None) -> Iterator[Any]:
            found: Any = words(text, reason, locale, include_colocated=False)
            for start, end, token in found:
                pieces = () if reason & apsw.FTS5_TOKENIZE_QUERY else _pieces(token)
                yield start, end, *dict.fromkeys(map(stem, (token, *pieces)))

        return tokenize

    connection.register_fts5_tokenizer(TOKENIZER, make)


def ensure_index(
    connection: apsw.Connection, table: Table, wanted: Sequence[str], bindings: Sequence[Binding]
) -> None:
    """Build the index, or rebuild it where that loses no indexed column."""
    name = f"{table.name}_fts"
    if (definition := _definition(connection, name)) is not None:
        present = column_names(connection, name)
        if TOKENIZER in definition:
            if present == list(wanted) and _HAS_PIECES in definition:
                return
            if not _grew_into(present, wanted, bindings):
                structlog.get_logger().warning(
                    "params.fts drops or reorders columns, so the old index stays",
                    table=table.name,
                    indexed=present,
                )
                if _HAS_PIECES in definition:
                    return
                wanted = present
        connection.execute(f"DROP TABLE {quoted(name)}")
    _build(connection, table, wanted)


def _grew_into(present: list[str], wanted: Sequence[str], bindings: Sequence[Binding]) -> bool:
    targets = {binding.source: binding.target for binding in bindings}
    return len(present) <= len(wanted) and all(
        new in (old, targets.get(old)) for old, new in zip(present, wanted, strict=False)
    )


def _build(connection: apsw.Connection, table: Table, columns: Sequence[str]) -> None:
    index, names = quoted(f"{table.name}_fts"), ", ".join(map(quoted, columns))
    old, new = (
        ", ".join(f"{row}.{name}" for name in (table.rowid, *map(quoted, columns)))
        for row in ("old", "new")
    )
    add = f"INSERT INTO {index} (rowid, {names}) VALUES ({new});"
    remove = f"INSERT INTO {index} ({index}, rowid, {names}) VALUES ('delete', {old});"
    connection.execute(
        f"CREATE VIRTUAL TABLE {index} {_HAS_PIECES} USING fts5({names}, content={table.sql}, "
        f"content_rowid='{table.rowid}', tokenize='{TOKENIZER}')"
    )
    for suffix, event, body in (
        ("ai", f"INSERT ON {table.sql}", add),
        ("ad", f"DELETE ON {table.sql}", remove),
        ("au", f"UPDATE ON {table.sql} WHEN ({old}) IS NOT ({new})", remove + add),
    ):
        trigger = quoted(f"{table.name}_fts_{suffix}")
        connection.execute(f"DROP TRIGGER IF EXISTS {trigger}")
        connection.execute(f"CREATE TRIGGER {trigger} AFTER {event} BEGIN {body} END")
    connection.execute(f"INSERT INTO {index} ({index}) VALUES ('rebuild')")


def _definition(connection: apsw.Connection, name: str) -> str | None:
    find = "SELECT sql FROM sqlite_schema WHERE type = 'table' AND name = ?"
    sql: str | None = connection.execute(find, (name,)).get
    return sql
