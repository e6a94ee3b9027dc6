"""What `cell.db` holds, and every change to its entries.

An entry is a passage of a file or a remembered text. Its `scope` is the value of `per`. Nothing is
shared between scopes: an id is a digest that includes the scope, each term in the word index has
the scope's `tag` before it, and totals are kept by scope. So one scope cannot change what a search
in another gives, not even a score.

Triggers keep the indexes in step with `entries`, so each change is whole or absent after a kill.
"""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from itertools import islice
from typing import NamedTuple

import apsw

from cells.knowledge import terms
from colony.cell import Erasure, JsonObject, dumps

MEMORY = "memory"  # the `source` of a remembered text; a file's has a suffix

SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (
    id TEXT NOT NULL PRIMARY KEY,
    scope TEXT NOT NULL, source TEXT NOT NULL, position INTEGER NOT NULL,
    user_id TEXT, channel TEXT, digest TEXT NOT NULL, tag TEXT NOT NULL,
    terms TEXT NOT NULL, text TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS entries_in_order ON entries (scope, source, position);
-- The indexes need a number for each entry. It must not travel with the entry in a `transfer`.
CREATE TABLE IF NOT EXISTS _colony_index_rows (
    row INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, digest TEXT NOT NULL);
CREATE VIEW IF NOT EXISTS numbered AS
    SELECT row, entries.* FROM _colony_index_rows JOIN entries USING (id);
CREATE TABLE IF NOT EXISTS _colony_index_files (
    source TEXT PRIMARY KEY, stamp TEXT NOT NULL, digest TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS _colony_index_totals (
    scope TEXT PRIMARY KEY, entries INTEGER NOT NULL, length INTEGER NOT NULL);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(
    terms, content='', columnsize=0, tokenize="ascii tokenchars ':'");
CREATE VIRTUAL TABLE IF NOT EXISTS word_counts USING fts5vocab(words, row);
CREATE VIRTUAL TABLE IF NOT EXISTS word_places USING fts5vocab(words, instance);

CREATE TABLE IF NOT EXISTS _colony_index_vectors (
    digest TEXT NOT NULL, model INTEGER NOT NULL, vector BLOB NOT NULL,
    PRIMARY KEY (digest, model));
CREATE TABLE IF NOT EXISTS _colony_index_signs (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, row INTEGER NOT NULL UNIQUE,
    scope TEXT NOT NULL, model INTEGER NOT NULL, signs BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS signs_by_scope ON _colony_index_signs (scope, model);

CREATE TRIGGER IF NOT EXISTS entry_added AFTER INSERT ON entries BEGIN
    INSERT INTO _colony_index_rows (id, digest) VALUES (new.id, new.digest);
    INSERT INTO words (rowid, terms)
    VALUES (last_insert_rowid(), replace(new.terms, ' ', ' ' || new.tag));
    INSERT INTO _colony_index_totals VALUES (new.scope, 1, length(new.terms)) ON CONFLICT
    DO UPDATE SET entries = entries + 1, length = length + excluded.length;
END;
CREATE TRIGGER IF NOT EXISTS entry_removed AFTER DELETE ON entries BEGIN
    INSERT INTO words (words, rowid, terms)
    SELECT 'delete', row, replace(old.terms, ' ', ' ' || old.tag)
    FROM _colony_index_rows WHERE id = old.id;
    UPDATE _colony_index_totals SET entries = entries - 1, length = length - length(old.terms)
    WHERE scope = old.scope;
    DELETE FROM _colony_index_totals WHERE scope = old.scope AND entries = 0;
    DELETE FROM _colony_index_signs
    WHERE row = (SELECT row FROM _colony_index_rows WHERE id = old.id);
    DELETE FROM _colony_index_rows WHERE id = old.id;
    -- A passage's vector stays, because its text may turn up in another file.
    DELETE FROM _colony_index_vectors WHERE digest = old.digest AND old.source = 'memory';
END;
"""

# One statement for many: FTS5 writes a segment of its index at the end of each.
_ROWS_AT_ONCE = 1000
_ADD = """
INSERT INTO entries (id, digest, position, terms, text, scope, tag, source, user_id, channel)
SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 4, ?, ?, ?, ?, ?
FROM json_each(?)
"""
_AMONG = "(SELECT value FROM json_each(?))"


class Author(NamedTuple):
    """In whose conversation a text was remembered."""

    user_id: str | None = None
    channel: str | None = None

    @classmethod
    def of(cls, context: JsonObject) -> "Author":
        return cls(
            *(None if context.get(key) is None else str(context[key]) for key in cls._fields)
        )

    @property
    def context(self) -> JsonObject:
        return {key: value for key, value in self._asdict().items() if value is not None}


def tag(scope: str) -> str:
    return f"{_digest(scope)[:12]}:" if scope else ""


def entry_id(scope: str, source: str, text: str) -> str:
    return _digest(scope, source, text)[:16]


def remember(connection: apsw.Connection, scope: str, texts: Sequence[str], by: Author) -> None:
    """A text that the scope already holds is left as it is."""
    last = "SELECT max(position) FROM entries WHERE scope = ? AND source = ?"
    start = (connection.execute(last, (scope, MEMORY)).get or 0) + 1
    held = "SELECT 1 FROM entries WHERE id = ?"
    new = [
        text
        for text in dict.fromkeys(texts)
        if not connection.execute(held, (entry_id(scope, MEMORY, text),)).get
    ]
    _add(connection, scope, MEMORY, enumerate(new, start), by)


def forget(connection: apsw.Connection, scope: str, ids: Sequence[str]) -> list[str]:
    """Returns the ids that this scope held."""
    delete = f"DELETE FROM entries WHERE id IN {_AMONG} AND +scope = ? RETURNING id"
    return [str(id_) for (id_,) in connection.execute(delete, (dumps(ids), scope))]


def erase(connection: apsw.Connection, erasure: Erasure) -> int:
    """A person's entries go, and those of a scope that is an erased conversation.

    What a person has had remembered outlives the conversation in which they said it.
    """
    owners = [*erasure.channels, *([erasure.user_id] if erasure.user_id else [])]
    delete = f"DELETE FROM entries WHERE scope IN {_AMONG} OR user_id = ? RETURNING 1"
    scopes = dumps([dumps(owner) for owner in owners])
    count = len(connection.execute(delete, (scopes, erasure.user_id)).fetchall())
    if count:
        # Until its segments are merged, the index still holds the deleted terms.
        connection.execute("INSERT INTO words (words) VALUES ('optimize')")
    return count


def stamps(connection: apsw.Connection) -> dict[str, str]:
    """Each file that has been indexed, with its stamp of that time. Imported ones have none."""
    known = """
        SELECT DISTINCT source, '' FROM entries WHERE scope = '' AND source != 'memory'
        UNION ALL SELECT source, stamp FROM _colony_index_files"""
    return {str(source): str(stamp) for source, stamp in connection.execute(known)}


def restamp(connection: apsw.Connection, source: str, stamp: str, digest: str) -> bool:
    """Whether the file has its old content, as after a deploy or a restore. It then is current."""
    update = "UPDATE _colony_index_files SET stamp = ? WHERE source = ? AND digest = ? RETURNING 1"
    return bool(connection.execute(update, (stamp, source, digest)).get)


def put_file(
    connection: apsw.Connection, source: str, stamp: str, digest: str, texts: Sequence[str]
) -> None:
    """Make these the file's passages. One that is unchanged keeps its id and its vector."""
    places = {text: position for position, text in enumerate(dict.fromkeys(texts))}
    held = "SELECT id, position, text FROM entries WHERE scope = '' AND source = ?"
    gone = []
    for id_, was, text in connection.execute(held, (source,)).fetchall():
        if (position := places.pop(str(text), None)) is None:
            gone.append(id_)
        elif position != was:
            connection.execute("UPDATE entries SET position = ? WHERE id = ?", (position, id_))
    connection.execute(f"DELETE FROM entries WHERE id IN {_AMONG}", (dumps(gone),))
    _add(connection, "", source, ((position, text) for text, position in places.items()), Author())
    connection.execute("REPLACE INTO _colony_index_files VALUES (?, ?, ?)", (source, stamp, digest))


def drop_file(connection: apsw.Connection, source: str) -> None:
    connection.execute("DELETE FROM entries WHERE scope = '' AND source = ?", (source,))
    connection.execute("DELETE FROM _colony_index_files WHERE source = ?", (source,))


def _add(
    connection: apsw.Connection,
    scope: str,
    source: str,
    placed: Iterable[tuple[int, str]],
    by: Author,
) -> None:
    rows = (
        (
            entry_id(scope, source, text),
            _digest(scope, text),
            position,
            "".join(f" {term}" for term in terms.indexed(connection, text)),
            text,
        )
        for position, text in placed
    )
    while some := [*islice(rows, _ROWS_AT_ONCE)]:
        connection.execute(_ADD, (scope, tag(scope), source, *by, dumps(some)))


def _digest(*parts: str) -> str:
    return sha256(dumps(parts).encode()).hexdigest()[:32]
