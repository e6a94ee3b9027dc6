"""Finding the documents of a folder, and reading one into passages."""

import os
import stat
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import trio
from structlog.typing import FilteringBoundLogger

from cells.knowledge import reader
from cells.knowledge.reader import Unreadable as Unreadable
from colony.process import Children, Frames, LastWords, Sandbox, standalone

MAX_TEXT_BYTES = 20 * 1024**2
MAX_PDF_BYTES = 100 * 1024**2
READ_SECONDS = 300
# Markup can take a thousand times its size to parse, so a longer text gets a process of its own.
MAX_INLINE_BYTES = 64 * 1024

# Whoever puts one of these in the folder expects it to be found, and should hear that it is not.
_OFFICE = (".doc", ".docx", ".odt", ".rtf", ".ppt", ".pptx", ".xls", ".xlsx", ".epub")


def scan(folder: Path) -> tuple[dict[str, str], dict[str, str]]:
    """The documents with a stamp that changes when they do, and what is wrong with others."""
    stamps, faults = {}, {}
    top = os.path.realpath(folder)

    def note(path: str, reason: str | None) -> None:
        name = os.fsencode(os.path.relpath(path, top)).decode(errors="replace")
        faults["the folder" if name == "." else name] = reason or "it cannot be opened"

    for parent, folders, files in os.walk(top, onerror=lambda e: note(e.filename, e.strerror)):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in folders:
            if os.path.islink(path := os.path.join(parent, name)):
                note(path, "a link to a folder is not followed")
        for name in files:
            path, suffix = os.path.join(parent, name), os.path.splitext(name)[1].lower()
            if name.startswith((".", "~$")) or suffix not in (*reader.TEXTS, ".pdf", *_OFFICE):
                continue
            try:
                stamps[path[len(top) + 1 :]] = _stamp(path, top, suffix)
            except Unreadable as error:
                note(path, str(error))
            except OSError as error:
                note(path, error.strerror)
    return stamps, faults


def _stamp(path: str, top: str, suffix: str) -> str:
    if suffix in _OFFICE:
        raise Unreadable("save it as PDF, HTML, Markdown or text")
    if path.encode(errors="replace").decode() != path:
        raise Unreadable("its name is not UTF-8")
    if stat.S_ISLNK((facts := os.lstat(path)).st_mode):
        if not Path(path).resolve().is_relative_to(top):
            raise Unreadable("it is a link that leaves the folder")
        facts = os.stat(path)
    if not stat.S_ISREG(facts.st_mode):
        raise Unreadable("it is not a regular file")
    if facts.st_size > (most := MAX_PDF_BYTES if suffix == ".pdf" else MAX_TEXT_BYTES):
        raise Unreadable(f"it is larger than {most >> 20} MiB")
    return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns} {facts.st_ino}"


def load(path: Path) -> tuple[bytes, str]:
    """The file's content and its digest, or `Unreadable`. Blocks."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise Unreadable(error.strerror) from None
    return content, sha256(content).hexdigest()


async def read(
    path: Path, content: bytes, children: Children, log: FilteringBoundLogger
) -> list[str]:
    """Raises `Unreadable`."""
    if (suffix := path.suffix.lower()) != ".pdf" and len(content) <= MAX_INLINE_BYTES:
        return await trio.to_thread.run_sync(reader.read, suffix, content, abandon_on_cancel=True)
    try:
        return await _read_apart(suffix, content, children, log)
    except OSError as error:
        raise Unreadable(f"its reader did not start: {error.strerror}") from None


async def _read_apart(
    suffix: str, content: bytes, children: Children, log: FilteringBoundLogger
) -> list[str]:
    command = standalone.command("cells.knowledge.reader", "-P")
    env = children.environment(Sandbox("restricted")) | standalone.environment()
    last_words, frames = LastWords([]), []
    async with (
        children.spawn(command, env=env, kill_grace=0) as child,
        trio.open_nursery() as tasks,
    ):
        tasks.cancel_scope.relative_deadline = READ_SECONDS
        tasks.start_soon(last_words.drain, child.stderr)
        with suppress(trio.BrokenResourceError):
            await child.stdin.send_all(f"{suffix}\n".encode())
            await child.stdin.send_all(content)
        await child.stdin.aclose()
        frames = [frame async for frame in Frames(child.stdout, log)]
        code = await child.wait()
    if tasks.cancel_scope.cancelled_caught:
        raise Unreadable(f"reading it took more than {READ_SECONDS} s")
    if code:
        raise Unreadable(await last_words.explain("its reader", code))
    if frames and "error" in frames[-1]:
        raise Unreadable(frames[-1]["error"])
    return [frame["passage"] for frame in frames]
