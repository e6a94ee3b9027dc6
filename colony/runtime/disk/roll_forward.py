"""The part of a committed mutation that happens on disk. It only rolls forward. It blocks.

The ops are stored with the commit, and run again at boot if that record is still there. They
may chain (`a` moves away, then another folder becomes `a`), so what stands on disk does not tell
how far they got. The file `progress` does: it grows by a byte after each op. That leaves only
the next op in doubt, and each op can tell whether it has itself been done.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import apsw
import orjson
import structlog
from attrs import field, frozen

from colony.model.address import Address
from colony.model.config import parse_config
from colony.model.template import CONFIG
from colony.runtime.core.cell_types import CellTypes
from colony.runtime.disk.cell_folders import Rows, insert_rows
from colony.storage.files import FolderFiles, install_files, sync
from colony.storage.layout import Layout
from colony.storage.pending_ops import DiskOp
from colony.storage.problems import Problem, Problems
from colony.storage.tree import read_document

log = structlog.get_logger("mutation")


def moves(ops: Sequence[DiskOp]) -> list[tuple[Address, Address]]:
    """In order, and without those that only set a node aside."""
    pairs = ((Address(c.source), Address(c.target)) for c in ops if c.action == "move")
    return [(source, target) for source, target in pairs if not target.parked]


def changes_library(ops: Sequence[DiskOp]) -> bool:
    return any(op.action == "root" and "/" in op.target for op in ops)


@frozen
class RollForward:
    layout: Layout
    cell_types: CellTypes
    env: Mapping[str, str] = field(repr=False)
    durable: bool

    def run(self, mutation_id: str, ops: Sequence[DiskOp]) -> None:
        """Raises `Problems` if the disk refuses. A later run goes on from there."""
        if not ops:
            return
        folder = self.layout.staging / mutation_id
        place = self.layout.shown(folder)
        try:
            with open(folder / "progress", "ab", buffering=0) as progress:
                if self.durable:
                    sync(folder)
                for op in ops[progress.tell() :]:
                    place = self.layout.shown(self._target(op, mutation_id))
                    self._do(op, folder)
                    log.debug("mutation_step", step=op.action, mutation_id=mutation_id)
                    progress.write(b".")
                    if self.durable:
                        os.fsync(progress.fileno())
        except (OSError, apsw.Error, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            problem = (
                f"mutation {mutation_id} is committed but cannot be finished: {cause}. "
                "Remove the cause and start the colony; the boot goes on from here."
            )
            raise Problems([Problem(place, "", problem)]) from error

    def _target(self, op: DiskOp, mutation_id: str) -> Path:
        match op.action:
            case "template":
                return self.layout.local_templates / op.target
            case "trash":
                return self.layout.trash / mutation_id / op.target[1:]
            case "root":
                return self.layout.root / op.target
            case "delete":
                return self.layout.directory(Address(op.source)) / op.target
            case _:
                return self.layout.directory(Address(op.target))

    def _do(self, op: DiskOp, folder: Path) -> None:
        target = self._target(op, folder.name)
        match op.action:
            case "place":
                self._merge(folder / op.source, target)
            case "root" if op.source:
                self._rename(folder / op.source, target)
            case "root" | "delete":
                self._delete(target, depth=op.target.count("/"))
            case "move" | "trash":
                self._rename(self.layout.directory(Address(op.source)), target)
            case "template":
                # Copied, since the library may be a volume of its own.
                if not target.exists():
                    install_files(target, FolderFiles(folder / op.source), durable=self.durable)
            case "seed":
                file = self.layout.shown(target / CONFIG)
                config = parse_config(read_document(target / CONFIG, file), self.env)
                rows = Rows(*orjson.loads((folder / op.source).read_bytes()))
                kind = self.cell_types[config.type]
                insert_rows(kind, config.params, target, rows, durable=self.durable)

    def _delete(self, file: Path, depth: int) -> None:
        """With up to `depth` folders above it, as far as those are then empty."""
        file.unlink(missing_ok=True)
        for folder in file.parents[:depth]:
            with suppress(OSError):
                folder.rmdir()
        if self.durable:
            sync(*filter(Path.is_dir, file.parents[: depth + 1]))

    def _merge(self, source: Path, target: Path) -> None:
        if not (source.is_dir() and target.is_dir()):
            self._rename(source, target)
            return
        for entry in sorted(source.iterdir(), key=lambda entry: entry.name == CONFIG):
            self._merge(entry, target / entry.name)

    def _rename(self, source: Path, target: Path) -> None:
        if os.path.lexists(source):
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
        if self.durable:
            above = (p for p in target.parents if p.is_relative_to(self.layout.root))
            sync(*filter(Path.is_dir, (source.parent, *above)))
