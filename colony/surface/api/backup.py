"""Copying the running colony."""

import os
from pathlib import Path

from trio.to_thread import run_sync

from colony.storage.archive import ArchiveError
from colony.surface.errors import Refused
from colony.surface.routes import OPERATOR, Answer, Call, Routes
from colony.surface.shapes import INTEGER, STRING, having

routes = Routes()


@routes.post(
    "/colony/backup",
    OPERATOR,
    body=having(path=STRING),
    reply=having(backup=having(path=STRING, files=INTEGER, bytes=INTEGER)),
)
async def backup(call: Call) -> Answer:
    """Write a consistent copy to `path`: a new or empty folder on the daemon's machine."""
    path = call.checked()["path"]
    if (
        not path.startswith("/")
        or "\0" in path
        or not await run_sync(os.path.isdir, Path(path).parent)
    ):
        raise Refused(422, "backup_failed", "path: expected an absolute path in an existing folder")
    try:
        written = await call.colony.backups.write(Path(path))
    except ArchiveError as error:
        raise Refused(422, "backup_failed", str(error)) from None
    call.record("backup_written", **written)
    return {"backup": written}
