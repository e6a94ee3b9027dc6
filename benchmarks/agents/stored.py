"""What a colony keeps on disk: its size, and many conversations made from one."""

import hashlib
import sqlite3
from contextlib import closing

import apsw

from colony.storage import turn_search

# Every table to which a turn adds a row for good.
TABLES = {
    "colony.db": ("message_log", "turns"),
    "main/support/cell.db": ("turns",),
    "main/chat/cell.db": ("turns",),
}


def name(number):
    """Of a conversation. Real ones arrive in no order, which is the hard case for an index."""
    return hashlib.sha256(b"%d" % number).hexdigest()[:16]


def size(root):
    """In bytes: the blobs, and the pages in use, whether or not they have left the WAL."""
    total = sum(path.stat().st_size for path in root.glob("blobs/*"))
    for path in root.rglob("*.db"):
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
            query = """SELECT (page_count - freelist_count) * page_size
                FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
            total += db.execute(query).fetchone()[0]
    return total


def multiply(root, count):
    """Copy the rows of conversation 0, the only one of a stopped colony, until there are `count`.

    Holding that many conversations would take longer than all the rest of the benchmark.
    """
    process = _first(root / "colony.db", "SELECT substr(id, 15, 9) FROM message_log")
    turn = _first(root / "main/chat/cell.db", "SELECT id FROM turns")
    texts = {"conversation": name(0), "process": process, "turn": turn}
    copies = [(name(n), f"7{n >> 12:03x}-8{n & 0xFFF:03x}", name(-n) * 2) for n in range(1, count)]
    for file, tables in TABLES.items():
        with closing(sqlite3.connect(root / file)) as db:
            db.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -200000")
            db.execute(f"CREATE TEMP TABLE copies ({', '.join(texts)})")
            db.executemany("INSERT INTO copies VALUES (?, ?, ?)", copies)
            for table in tables:
                _copy(db, table, texts)
            db.commit()
    # Or the daemon would index the copies while it is measured.
    with closing(apsw.Connection(str(root / "colony.db"))) as db, db:
        while turn_search.index_more(db, 2000):
            pass


def _first(path, query):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(query).fetchone()[0]


def _copy(db, table, texts):
    columns = db.execute("SELECT name, type, pk FROM pragma_table_info(?)", [table]).fetchall()
    values = []
    for column, kind, place_in_key in columns:
        value = "NULL" if (kind, place_in_key) == ("INTEGER", 1) else f'seed."{column}"'
        for text in texts if kind == "TEXT" else ():
            value = f"replace({value}, :{text}, copies.{text})"
        values.append(value)
    db.execute(f"CREATE TEMP TABLE {table}_seed AS SELECT * FROM {table}")
    db.execute(
        f"INSERT INTO {table} SELECT {', '.join(values)} FROM copies CROSS JOIN {table}_seed seed",
        texts,
    )
