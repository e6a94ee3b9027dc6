"""Noticing saves in a project. Its state changes all the time, so that folder is not watched."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import structlog
import trio
from watchfiles import awatch

from colony.model.bundle import FOLDERS, TOP_FILES, is_source

QUIET_MS = 40  # An editor or a checkout writes in several steps.
LONGEST_WAIT_MS = 500
LOOK_AGAIN_MS = 250

log = structlog.get_logger("colony")


async def watch_project(project: Path, converge: Callable[[], Awaitable[object]]) -> None:
    """Calls `converge` once the watch stands and after each save, and never twice at once."""
    project = project.resolve()
    saves, saved = trio.open_memory_channel[None](1)

    def note() -> None:
        with suppress(trio.WouldBlock):
            saves.send_nowait(None)

    def counts(_: object, path: str) -> bool:
        first, *below = Path(path).relative_to(project).parts or ("",)
        return first in (*FOLDERS, *TOP_FILES, ".env") and all(map(is_source, below))

    async def follow(folder: Path) -> None:
        """A checkout may delete the folder, and make another of the same name."""
        polling = None
        while True:
            watched, first = _identity(folder), True
            try:
                async for changes in awatch(
                    folder,
                    watch_filter=counts,
                    recursive=folder != project,
                    step=QUIET_MS,
                    debounce=LONGEST_WAIT_MS,
                    rust_timeout=LOOK_AGAIN_MS,
                    yield_on_timeout=True,
                    ignore_permission_denied=True,
                    force_polling=polling,
                ):
                    if changes or first:
                        note()
                    first = False
                    gone = any(Path(p) == folder and c.name == "deleted" for c, p in changes)
                    if gone or _identity(folder) != watched:
                        break
            except FileNotFoundError:
                pass
            except (OSError, RuntimeError) as error:  # such as the kernel's limit on watches
                if not polling:
                    log.warning("watch_polls", folder=str(folder), detail=str(error))
                polling = True
            await trio.sleep(LOOK_AGAIN_MS / 1000)

    async with trio.open_nursery() as nursery:
        for folder in (project, *(project / name for name in FOLDERS)):
            nursery.start_soon(follow, folder)
        async for _ in saved:
            await converge()


def _identity(folder: Path) -> int | None:
    try:
        return folder.stat().st_ino
    except OSError:
        return None
