"""What a deploy, its undo and an export ask about the root, answered from the disk. It blocks."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import apsw

from colony.model.address import Address
from colony.model.bundle import is_source
from colony.model.json import Json, JsonObject
from colony.model.template import CONFIG
from colony.mutation.facts import Key, Past
from colony.storage import deployed
from colony.storage.database import open_reader
from colony.storage.deployed import Seeded
from colony.storage.layout import Layout
from colony.storage.sources import SourceStore
from colony.storage.tree import CELL_DB, peek

T = TypeVar("T")

_DATA = (".db", ".db-wal", ".db-shm", ".db-journal", ".lock", "log.jsonl")


class StoredPast(Past):
    """Good for one plan. `lent` holds the contents of a bundle that is not stored yet."""

    def __init__(self, layout: Layout, lent: Mapping[str, bytes]) -> None:
        self._layout, self._lent = layout, lent
        self._store = SourceStore(layout.sources)

    def content(self, digest: str) -> bytes | None:
        return self._lent[digest] if digest in self._lent else self._store.read(digest)

    def deployed(self) -> Mapping[Key, str]:
        return self._query(deployed.read)

    def edges(self) -> Sequence[Json]:
        return self._query(deployed.written_edges)

    def seeded(self, address: Address) -> Mapping[str, Sequence[JsonObject]]:
        return self._seeded.get(address, {})

    def overlaid(self, address: Address) -> Collection[str]:
        store = self._layout.directory(address) / CELL_DB
        with suppress(apsw.Error), closing(peek(store)) as connection:
            return [str(key) for (key,) in connection.execute("SELECT key FROM params")]
        return ()

    def file(self, address: Address | None, name: str) -> bytes | None:
        folder = f"{self._layout.main}{address}" if address else str(self._layout.root)
        if address and has_link(folder, name):
            return None
        try:
            with open(f"{folder}/{name}", "rb", opener=_without_waiting) as file:
                return file.read()
        except OSError:
            return None

    def files(self, address: Address, spared: Sequence[str]) -> Iterator[str]:
        top = self._layout.directory(address)
        data = {Path(path).resolve() for path in spared} | {top / path for path in spared}
        data |= {self._layout.templates, self._layout.blobs}
        for folder, folders, names in os.walk(top):
            here = Path(folder)
            if here != top and (CONFIG in names or here in data or "colony.db" in names):
                folders.clear()
                continue
            folders[:] = sorted(filter(is_source, folders))
            for name in sorted(filter(is_source, names)):
                if name != CONFIG and not name.endswith(_DATA) and (here / name).is_file():
                    yield (here / name).relative_to(top).as_posix()

    @cached_property
    def _seeded(self) -> Seeded:
        return self._query(deployed.seeded_rows)

    def _query(self, query: Callable[[apsw.Connection], T]) -> T:
        with closing(open_reader(self._layout.database)) as connection:
            return query(connection)


def has_link(folder: str | Path, name: str) -> bool:
    """A cell that can write to its folder could make a link lead anywhere."""
    path = str(folder)
    return any(os.path.islink(path := f"{path}/{step}") for step in name.split("/"))


def _without_waiting(path: str, flags: int) -> int:
    """It may be a named pipe."""
    return os.open(path, flags | os.O_NONBLOCK)
