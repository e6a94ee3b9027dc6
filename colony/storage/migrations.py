"""Bringing an older `colony.db` to today's format.

The format is `PRAGMA user_version`. `STEPS[n]` leads from format n to a later one and returns it.
Format 0 is a database that meclaw wrote. All steps share one transaction, after a copy is made.
"""

from collections.abc import Callable
from functools import partial
from importlib.resources import files

import apsw

FORMAT_VERSION = 2

_MECLAW_TABLES = (
    "registry", "edges", "hive_scopes", "message_log", "dead_letters", "mutation_log", "meta"
)  # fmt: skip
# Where meclaw may hold a null and Colony may not.
_FALLBACKS = {"headers": '\'{"context":{},"hop":{}}\'', "body_payload": "'{}'"}


def create(connection: apsw.Connection) -> None:
    for version in range(1, FORMAT_VERSION + 1):
        _add_schema(version, connection)
    connection.pragma("user_version", FORMAT_VERSION)


def _add_schema(version: int, connection: apsw.Connection) -> int:
    """Run the scripts that lead to a format from the one before it."""
    for script in sorted((files("colony.storage") / "schema" / str(version)).iterdir(), key=str):
        connection.execute(script.read_text(encoding="utf-8")).fetchall()
    return version


def is_empty(connection: apsw.Connection) -> bool:
    return not connection.execute("SELECT count(*) FROM sqlite_schema").get


def is_foreign(connection: apsw.Connection) -> bool:
    """Whether meclaw wrote it, whatever it may keep in `user_version`."""
    return connection.table_exists(None, "registry") and not connection.table_exists(
        None, "deliveries"
    )


def format_of(connection: apsw.Connection) -> int:
    return 0 if is_foreign(connection) else int(connection.pragma("user_version"))


def migrate(connection: apsw.Connection) -> None:
    version = format_of(connection)
    while version != FORMAT_VERSION:
        version = STEPS[version](connection)
    connection.pragma("user_version", version)


def _adopt(connection: apsw.Connection) -> int:
    """Rebuild the tables that both have. The template index is scanned anew at boot."""
    found = connection.execute(
        "SELECT type, name FROM sqlite_schema WHERE sql IS NOT NULL"
    ).fetchall()
    for kind, name in sorted(found, key=lambda row: row[0] == "table"):
        if str(name).startswith("sqlite_"):
            continue
        quoted = '"' + str(name).replace('"', '""') + '"'
        if name in _MECLAW_TABLES:
            connection.execute(f"ALTER TABLE {name} RENAME TO foreign_{name}")
        else:
            connection.execute(f"DROP {kind!s} IF EXISTS {quoted}")
    create(connection)
    for table in _MECLAW_TABLES:
        if connection.table_exists(None, f"foreign_{table}"):
            _copy(connection, f"foreign_{table}", table)
            connection.execute(f"DROP TABLE foreign_{table}")
    connection.execute(
        # A redrive needs the payload as text, whether it was kept as text, as an object or as null.
        "UPDATE dead_letters SET message_id = message_json ->> 'id', message_json = json_set("
        "  message_json, '$.body_payload', coalesce('' || (message_json ->> 'body_payload'), '{}'))"
        " WHERE json_valid(message_json);"
        "UPDATE mutation_log SET status = 'failed', failure_reason = 'crash_during_commit'"
        " WHERE status = 'in_flight'"
    )
    return FORMAT_VERSION


def _copy(connection: apsw.Connection, source: str, target: str) -> None:
    shared = connection.execute(
        "SELECT name, dflt_value FROM pragma_table_info(?)"
        " WHERE name IN (SELECT name FROM pragma_table_info(?)) AND name != 'seq'",
        (target, source),
    ).fetchall()
    names = ", ".join(str(name) for name, _ in shared)
    values = ", ".join(
        f"coalesce({name!s}, {_FALLBACKS.get(str(name), default) or 'NULL'!s})"
        for name, default in shared
    )
    connection.execute(
        f"INSERT INTO {target} ({names}) SELECT {values} FROM {source} ORDER BY rowid"
    )


STEPS: dict[int, Callable[[apsw.Connection], int]] = {0: _adopt, 1: partial(_add_schema, 2)}
