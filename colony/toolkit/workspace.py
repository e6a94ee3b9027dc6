"""Files under a `base_path`, for the cells that read and write them. Everything here blocks.

A path is resolved first, and then opened one folder at a time without following links. So a link
that another process swaps in between the check and the use leads nowhere.
"""

import errno
import os
import secrets
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from attrs import frozen

from colony.cell.bodies import CellError
from colony.model.params import at_least, param
from colony.model.structure import Invalid

__all__ = ["MAX_READ_BYTES", "Entry", "WorkspaceParams", "entry"]

MAX_READ_BYTES = 64 * 1024 * 1024

_FOLDER = os.O_PATH | os.O_DIRECTORY
_writers = [threading.Lock() for _ in range(64)]


@frozen
class WorkspaceParams:
    base_path: Path = param(
        doc="An existing folder, given as an absolute path. Nothing outside it can be reached.",
        check=lambda path: None if path.is_absolute() else "must be an absolute path",
    )
    max_concurrency: int = param(doc="Calls at once.", default=8, check=at_least(1))

    def validate(self) -> None:
        if not os.path.isdir(self.base_path):
            raise Invalid("base_path", f"{self.base_path} is not an existing directory")


class Entry(NamedTuple):
    """A name in an open folder. `path` is as the caller gave it."""

    folder: int
    name: str
    path: str

    def stat(self) -> os.stat_result:
        return os.stat(self.name, dir_fd=self.folder, follow_symlinks=False)

    @contextmanager
    def opened(self, flags: int) -> Iterator[int]:
        fd = os.open(self.name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self.folder)
        try:
            yield fd
        finally:
            os.close(fd)

    def read(self, offset: int = 0, limit: int | None = None) -> bytes:
        found = self.stat()
        if not stat.S_ISREG(found.st_mode):
            raise CellError("not_a_file", f"not a file: {self.path}")
        wanted = min(limit or MAX_READ_BYTES + 1, MAX_READ_BYTES + 1)
        if min(wanted, found.st_size - offset) <= MAX_READ_BYTES:
            with self.opened(os.O_RDONLY) as fd, open(fd, "rb", closefd=False) as file:
                file.seek(min(offset, found.st_size))
                if len(content := file.read(wanted)) <= MAX_READ_BYTES:
                    return content
        text = f"{self.path} has {found.st_size} bytes; at most {MAX_READ_BYTES} are read at once"
        raise CellError("io_error", text)

    def replace(self, content: bytes) -> None:
        """A reader, and whoever looks after a crash, finds the old content or the new."""
        draft = f".colony-{secrets.token_hex(8)}.tmp"
        try:
            old = self._replaceable()
            flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666
            with open(os.open(draft, flags, mode, dir_fd=self.folder), "wb") as file:
                file.write(content)
                file.flush()
                if old:
                    with suppress(OSError):
                        os.fchown(file.fileno(), old.st_uid, old.st_gid)
                    os.fchmod(file.fileno(), old.st_mode & 0o777)
                os.fsync(file.fileno())
            os.replace(draft, self.name, src_dir_fd=self.folder, dst_dir_fd=self.folder)
        except OSError as error:
            with suppress(OSError):
                os.unlink(draft, dir_fd=self.folder)
            raise CellError("io_error", f"write failed: {error.strerror}") from None

    def _replaceable(self) -> os.stat_result | None:
        """A rename would succeed where a plain write is refused, so ask as that would."""
        try:
            old = self.stat()
        except FileNotFoundError:
            return None
        if stat.S_ISDIR(old.st_mode):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if not stat.S_ISREG(old.st_mode):
            raise OSError(errno.EINVAL, "not a regular file")
        if not os.access(self.name, os.W_OK, dir_fd=self.folder):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return old

    def turn(self) -> threading.Lock:
        """Held from the read to the write of a change, so that two calls lose nothing."""
        return _writers[hash((os.fstat(self.folder).st_ino, self.name)) % len(_writers)]


@contextmanager
def entry(base_path: Path, path: str, *, create: bool = False) -> Iterator[Entry]:
    """Raises `CellError`, also for an `OSError` in the block. `create`: it need not exist yet."""
    _check_spelling(path)
    try:
        base = Path(os.path.realpath(base_path, strict=True))
        # Asked first and leniently, so that no answer tells what exists behind a link.
        _inside(base, Path(os.path.realpath(base / path)), path)
        target = _resolve_for_writing(base, path) if create else _resolve(base, path)
        *folders, name = _inside(base, target, path).parts or (".",)
        folder = os.open(base, _FOLDER)
        try:
            for part in folders:
                outer, folder = folder, os.open(part, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
                os.close(outer)
            yield Entry(folder, name, path)
        finally:
            os.close(folder)
    except OSError as error:
        raise CellError("io_error", f"{path}: {error.strerror}") from None


def _check_spelling(path: str) -> None:
    if path.startswith("/") or "\0" in path:
        raise CellError("invalid_input", "path must be relative to base_path, with no NUL in it")
    depth = 0
    for part in PurePosixPath(path).parts:
        depth += -1 if part == ".." else 1
        if depth < 0:
            raise _outside(path)


def _resolve(base: Path, path: str) -> Path:
    try:
        return Path(os.path.realpath(base / path, strict=True))
    except FileNotFoundError:
        raise CellError("not_found", f"not found: {path}") from None


def _resolve_for_writing(base: Path, path: str) -> Path:
    given = PurePosixPath(path)
    try:
        parent = Path(os.path.realpath(base / given.parent, strict=True))
        _inside(base, parent, path)
        os.stat(f"{parent}/.")
    except FileNotFoundError:
        text = (
            f"parent directory does not exist: {given.parent} (write does not create directories)"
        )
    except NotADirectoryError:
        text = f"parent path is not a directory: {given.parent}"
    except PermissionError:
        text = f"parent directory not accessible: {given.parent} (permission denied)"
    else:
        return Path(os.path.realpath(parent / given.name))
    raise CellError("io_error", text)


def _inside(base: Path, target: Path, path: str) -> Path:
    if not target.is_relative_to(base):
        raise _outside(path)
    return target.relative_to(base)


def _outside(path: str) -> CellError:
    return CellError("path_outside_boundary", f"path leads outside base_path: {path}")
