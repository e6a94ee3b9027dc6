"""A private copy of a module's folder, which no later edit or move can reach.

The copy is all that a worker may read of the colony. So it leaves out what belongs to the runtime
or to other nodes, and follows no link: the daemon could read through one what the worker may not.
"""

import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from colony.model.structure import Invalid

MAX_FILES = 10_000
MAX_BYTES = 256 * 1024 * 1024
SOURCE_FILE = "source.py"

_NOT_CODE = (".", "__pycache__", "cell.db", "colony.db")
# A folder that holds one of these is another node, or a virtual environment.
_FOREIGN = ("config.json", "pyvenv.cfg")


def locate(directory: Path, file: str) -> Path:
    """The module's file, or `Invalid` if a copy of `directory` would not hold it."""
    path = directory
    for part in Path(file).parts:
        path /= part
        if part == "/" or _is_left_out(path):
            raise Invalid("", f"'{file}' must lie in the cell's own folder, and not be hidden")
    if not os.path.isfile(path):
        raise Invalid("", f"there is no file '{file}' in the cell's folder")
    return path


def copy(directory: Path, target: Path, source: str | None) -> str:
    """Fill `target`, and return a digest of it. `source` becomes `SOURCE_FILE`. Blocks."""
    try:
        for path in _within_limits(directory):
            copied = target / path.relative_to(directory)
            copied.parent.mkdir(parents=True, exist_ok=True)
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as original:
                copied.write_bytes(original.read())
                copied.chmod(os.fstat(original.fileno()).st_mode & 0o700 | 0o600)
        if source is not None:
            (target / SOURCE_FILE).write_bytes(source.encode())
    except OSError as error:
        raise Invalid("", f"cannot copy {error.filename or directory}: {error.strerror}") from None
    digest = hashlib.sha256()
    for path in _files(target, target):
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").digest()
        digest.update(os.fsencode(path.relative_to(target)) + b"\0" + content)
    return digest.hexdigest()


def _within_limits(directory: Path) -> list[Path]:
    paths, size = [], 0
    for path in _files(directory, directory):
        paths.append(path)
        size += path.stat().st_size
        if len(paths) > MAX_FILES or size > MAX_BYTES:
            raise Invalid(
                "",
                f"the folder holds more than {MAX_FILES} files or {MAX_BYTES >> 20} MiB; "
                "keep large data elsewhere, and grant it in sandbox.filesystem.read",
            )
    return paths


def _files(top: Path, folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if _is_left_out(path):
            continue
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            raise Invalid("", f"'{path.relative_to(top)}' is a link; put a copy in its place")
        if stat.S_ISDIR(mode):
            yield from _files(top, path)
        elif stat.S_ISREG(mode):
            yield path


def _is_left_out(path: Path) -> bool:
    return (
        path.name.startswith(_NOT_CODE)
        or path.name == "config.json"
        or any(os.path.exists(path / name) for name in _FOREIGN)
    )
