"""Keeping the write-ahead log of `colony.db` small.

SQLite cannot reuse the log while any reader holds an old snapshot, such as a shell with an open
transaction. The log then grows, and stays large after that reader has gone.
"""

from contextlib import suppress
from pathlib import Path

import apsw
import structlog
import trio

from colony.storage.database import shrink_log

EVERY_SECONDS = 10
LARGE_BYTES = 48 * 1024 * 1024

log = structlog.get_logger("storage")


async def watch_wal(database: Path) -> None:
    warned_at = 0
    while True:
        await trio.sleep(EVERY_SECONDS)
        with suppress(OSError, apsw.Error):  # The journal reports faults of the file.
            warned_at = await trio.to_thread.run_sync(check_wal, database, warned_at)


def check_wal(database: Path, warned_at: int) -> int:
    """Warns each time that the log has doubled. Returns the size at the last warning."""
    size = database.with_name(f"{database.name}-wal").stat().st_size
    if size < LARGE_BYTES or shrink_log(database):
        return 0
    if size < 2 * warned_at:
        return warned_at
    cause = f"another program may hold a transaction open on {database.name}"
    log.warning("wal_growing", bytes=size, cause=cause)
    return size
