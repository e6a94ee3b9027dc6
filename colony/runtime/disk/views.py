"""A node's folder as it will be once its files have changed, built beside the tree. It blocks."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from colony.model.structure import Invalid
from colony.model.template import CONFIG
from colony.runtime.disk.past import has_link
from colony.storage.files import write_files
from colony.storage.tree import CELL_DB

_STORE = (CELL_DB, f"{CELL_DB}-wal")


def build(view: Path, standing: Path, deleted: Iterable[str], written: Mapping[str, bytes]) -> None:
    """Without the folders of other nodes, and without databases."""
    replaced = {standing / name for name in (*deleted, *written)}

    def left_out(folder: str, names: list[str]) -> list[str]:
        def stays(path: Path) -> bool:
            # Closing a descriptor of a database would drop the locks that SQLite holds on it.
            data = path.name.endswith((".db", ".db-wal", ".db-shm", ".db-journal"))
            plain = path.is_symlink() or path.is_file() or path.is_dir()
            return plain and not (data or path in replaced or (path / CONFIG).exists())

        return [name for name in names if not stays(Path(folder, name))]

    shutil.copytree(standing, view, symlinks=True, ignore=left_out, copy_function=_link)
    write_files(view, written)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # A preview is staged on whatever file system has the temporary folder.
        shutil.copy(source, target)


@contextmanager
def with_store(view: Path, standing: Path) -> Iterator[None]:
    """A type checks its params against the data that it has."""
    links = [view / name for name in _STORE if view != standing and (standing / name).exists()]
    for link in links:
        link.symlink_to(standing / link.name)
    try:
        yield
    finally:
        for link in links:
            link.unlink()


def require_room(folder: Path, name: str, deleted: Collection[Path]) -> None:
    """Raise `Invalid` unless a file can be put there, or taken away, once `deleted` is gone."""
    path = folder / name
    if has_link(folder, name):
        raise Invalid("", f"{name}: a link is in its way, in the colony's folder. Remove the link.")
    above = (folder / parent for parent in Path(name).parents[:-1])
    if any(parent.is_file() and parent not in deleted for parent in above):
        raise Invalid("", f"{name}: a file stands where its folder would be. Choose another name.")
    if path.is_dir():
        inside = list(path.rglob("*"))
        emptied = {parent for file in inside if file in deleted for parent in file.parents}
        if not all(entry in deleted or entry in emptied for entry in (path, *inside)):
            raise Invalid("", f"{name}: a folder of this name is in its way. Choose another name.")
