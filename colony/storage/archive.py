"""A backup is a folder shaped like a root, plus `backup.json`, which is written last.

That file lists a checksum for every other, so a backup that is cut off or damaged is refused.
Every function blocks.
"""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal

import apsw
import orjson
from attrs import frozen

from colony import __version__
from colony.model.json import JsonObject
from colony.model.template import CONFIG
from colony.storage.database import copy_database, open_reader
from colony.storage.graph import DATABASE
from colony.storage.layout import Layout
from colony.storage.lease import LEASE_FILE
from colony.storage.tree import CELL_DB

MANIFEST = "backup.json"
FORMAT = "colony-backup/1"

_NOT_STATE = {LEASE_FILE, MANIFEST, ".children"}
_LOG = "log.jsonl"  # Rotated ones begin with it too.

_Item = tuple[Literal["folder", "file", "link", "database"], Path]


class ArchiveError(Exception):
    pass


@frozen
class Backup:
    layout: Layout
    target: Path

    def begin(self) -> None:
        if any(map(self.target.resolve().is_relative_to, (*self._folders(), self.layout.blobs))):
            raise ArchiveError(f"{self.target} lies inside what is to be copied")
        _make_empty(self.target)

    def copy_files(self) -> None:
        """All but the blobs and the databases. First, since a ledger's head may not lead it."""
        for kind, path in self._contents():
            copy = self._place_of(path)
            # A cell may be at work in its folder.
            with suppress(FileNotFoundError):
                if kind == "folder":
                    copy.mkdir(path.stat().st_mode | stat.S_IRWXU, parents=True, exist_ok=True)
                elif kind != "database":
                    shutil.copy2(path, copy, follow_symlinks=kind == "file")

    def databases(self) -> set[Path]:
        return {path for kind, path in self._contents() if kind == "database"}

    def copy_database(self, connection: apsw.Connection, path: Path) -> None:
        with closing(connection):
            copy_database(connection, copy := self._place_of(path))
        try:
            with closing(apsw.Connection(str(copy))) as written:
                found = written.execute("PRAGMA quick_check(1)").get
        except apsw.CorruptError as error:
            found = str(error)
        if found != "ok":
            raise ArchiveError(f"{self.layout.shown(path)} is damaged: {found}")

    def end(self) -> JsonObject:
        """Call once the databases are copied, so that each blob they name is there."""
        if self.layout.blobs.is_dir():
            shutil.copytree(self.layout.blobs, self.target / "blobs")
        sums = dict(_checksums(self.target))
        manifest = {"format": FORMAT, "release": __version__, "sha256": sums}
        os.sync()
        with (self.target / MANIFEST).open("wb") as file:
            file.write(orjson.dumps(manifest, option=orjson.OPT_INDENT_2))
            file.flush()
            os.fsync(file.fileno())
        size = sum((self.target / name).lstat().st_size for name in sums)
        return {"path": str(self.target), "files": len(sums), "bytes": size}

    def _folders(self) -> tuple[Path, ...]:
        layout = self.layout
        library = layout.local_templates.parent
        return (layout.main, library, layout.sources, layout.staging, layout.trash)

    def _contents(self) -> Iterator[_Item]:
        for path in filter(Path.is_file, self.layout.root.iterdir()):
            if not (path.name in _NOT_STATE or path.name.startswith(_LOG)):
                yield from _file(path)
        for folder in filter(Path.is_dir, self._folders()):
            yield from _tree(folder, frozenset())

    def _place_of(self, path: Path) -> Path:
        return self.target / path.relative_to(self.layout.root)


def _tree(folder: Path, above: frozenset[Path]) -> Iterator[_Item]:
    """A link to a folder is followed only to a node, since a cell's workspace can link anywhere."""
    yield "folder", folder
    above |= {folder.resolve()}
    with suppress(FileNotFoundError):
        for path in folder.iterdir():
            if path.is_file():
                yield from _file(path)
            elif path.is_symlink() and (not (path / CONFIG).is_file() or path.resolve() in above):
                yield "link", path
            elif path.is_dir() and path.name != "__pycache__":
                yield from _tree(path, above)


def _file(path: Path) -> Iterator[_Item]:
    if not path.name.endswith((".db-wal", ".db-shm")):
        yield "database" if _is_database(path) else "file", path


def _is_database(path: Path) -> bool:
    """SQLite is asked, because closing a descriptor of our own would drop its locks on the file."""
    if path.name in (CELL_DB, DATABASE):
        return True  # If it is damaged, the backup must say so.
    if path.suffix != ".db":
        return False
    with suppress(apsw.NotADBError), closing(open_reader(path)) as connection:
        connection.pragma("schema_version")
        return True
    return False


def pin(path: Path) -> apsw.Connection:
    """A connection that goes on seeing the database as it is now."""
    connection = open_reader(path)
    try:
        connection.execute("BEGIN; SELECT count(*) FROM sqlite_schema").fetchall()
    except apsw.Error as error:
        connection.close()
        raise ArchiveError(f"{path} cannot be read: {error}") from None
    return connection


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (OSError, apsw.Error) as error:
        raise ArchiveError(f"the copy failed: {error}") from None


def back_up_stopped(layout: Layout, target: Path) -> JsonObject:
    backup = Backup(layout, target)
    with explained():
        backup.begin()
        backup.copy_files()
        for path in backup.databases():
            backup.copy_database(pin(path), path)
        return backup.end()


def restore(source: Path, root: Path) -> None:
    try:
        manifest = orjson.loads((source / MANIFEST).read_bytes())
        expected = manifest["sha256"] if manifest["format"] == FORMAT else None
    except (OSError, orjson.JSONDecodeError, LookupError, TypeError):
        raise ArchiveError(
            f"{source} is no complete backup: {MANIFEST} is missing or broken"
        ) from None
    if expected is None:
        raise ArchiveError(f"{source} was written by a later release. Upgrade Colony.")
    with explained():
        found = dict(_checksums(source))
        if damaged := sorted(
            name for name in {*expected, *found} if expected.get(name) != found.get(name)
        ):
            raise ArchiveError(f"{source} has changed since it was made: {', '.join(damaged[:5])}")
        _make_empty(root)
        shutil.copytree(source, root, symlinks=True, dirs_exist_ok=True)
        (root / MANIFEST).unlink()


def _make_empty(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise ArchiveError(f"{folder} is not empty")
    folder.chmod(0o700)


def _checksums(folder: Path) -> Iterator[tuple[str, str]]:
    for path in sorted(folder.rglob("*")):
        name = str(path.relative_to(folder))
        if path.is_symlink():
            yield name, hashlib.sha256(bytes(path.readlink())).hexdigest()
        elif path.is_file() and name != MANIFEST:
            with path.open("rb") as file:
                yield name, hashlib.file_digest(file, "sha256").hexdigest()
