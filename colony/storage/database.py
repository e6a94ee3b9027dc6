"""Opening `colony.db`."""

from contextlib import closing
from pathlib import Path

import apsw
import structlog

from colony.storage import migrations
from colony.storage.migrations import FORMAT_VERSION

EMPTY = (
    "is empty, so its messages and its rewired graph are gone. Restore it from a backup, or delete "
    "it to start again from the tree"
)

log = structlog.get_logger("storage")


class DatabaseError(Exception):
    """`colony.db` cannot be used. The text names the file and the cause."""


def open_database(path: Path, *, durable: bool = False) -> apsw.Connection:
    """The one connection that writes. Creates or migrates the file as need be. Blocks."""
    try:
        if not path.exists():
            _create(path)
        if not path.stat().st_size:
            raise DatabaseError(f"{path}: {EMPTY}")
        connection = apsw.Connection(str(path), statementcachesize=512)
    except (OSError, apsw.Error) as error:
        raise DatabaseError(f"{path}: cannot be opened: {error}") from None
    try:
        connection.set_busy_timeout(5000)
        connection.pragma("journal_mode", "wal")
        connection.pragma("synchronous", "full" if durable else "normal")
        connection.pragma("wal_autocheckpoint", 4000)
        connection.pragma("journal_size_limit", 32 * 1024 * 1024)
        _prepare(connection, path)
    except (OSError, apsw.Error, DatabaseError) as error:
        connection.close()
        raise DatabaseError(f"{path}: {error}") from None
    return connection


def open_reader(path: Path) -> apsw.Connection:
    connection = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)
    connection.set_busy_timeout(5000)
    return connection


def begin_snapshot(connection: apsw.Connection) -> None:
    """From its next read on, the connection sees one state, whatever a daemon commits meanwhile."""
    connection.execute("BEGIN")


def forget_unfinished(copy: Path) -> None:
    """Clear a copy of `colony.db` of what the original has yet to do, and how its cells fared."""
    with closing(apsw.Connection(str(copy))) as connection:
        if connection.table_exists(None, "deliveries"):
            connection.execute(
                "DELETE FROM deliveries; DELETE FROM waiting; DELETE FROM dead_letters;"
                " DELETE FROM used_keys; DELETE FROM pauses;"
                " UPDATE registry SET status = 'active' WHERE status = 'failed'"
            )


def copy_database(source: apsw.Connection, target: Path) -> None:
    """Write what `source` sees, which is one snapshot, to a file that only its owner reads."""
    _create_privately(target)
    with (
        closing(apsw.Connection(str(target))) as copy,
        copy.backup("main", source, "main") as backup,
    ):
        backup.step()


def _create(path: Path) -> None:
    """The file appears with its schema or not at all, so that an empty one is always damage."""
    new = path.with_name(f"{path.name}.new")
    new.unlink(missing_ok=True)
    _create_privately(new)
    with closing(apsw.Connection(str(new))) as connection:
        connection.pragma("journal_mode", "memory")
        with connection:
            migrations.create(connection)
    for suffix in ("-wal", "-shm"):  # of a file that has been deleted
        path.with_name(path.name + suffix).unlink(missing_ok=True)
    new.replace(path)


def shrink_log(path: Path) -> bool:
    """Empty the write-ahead log, unless someone uses it just now. Returns whether it did."""
    with closing(apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE)) as connection:
        return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]


def _create_privately(path: Path) -> None:
    # Closing any descriptor of a file drops all of this process's locks on it, SQLite's too.
    if not path.exists():
        path.touch(mode=0o600)


def _prepare(connection: apsw.Connection, path: Path) -> None:
    if migrations.is_empty(connection):
        with connection:
            migrations.create(connection)
    version = migrations.format_of(connection)
    if version == FORMAT_VERSION:
        return
    if version not in migrations.STEPS or not connection.table_exists(None, "registry"):
        advice = "Upgrade Colony." if version > FORMAT_VERSION else "It is not a colony's."
        raise DatabaseError(f"has format {version}; this release reads {FORMAT_VERSION}. {advice}")
    copy = path.with_name(f"{path.name}.format-{version}")
    copy_database(connection, copy)
    with connection:
        migrations.migrate(connection)
    log.info("database_migrated", from_format=version, to_format=FORMAT_VERSION, copy=str(copy))
