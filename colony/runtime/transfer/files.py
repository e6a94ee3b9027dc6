"""The folder that a transfer writes to or reads from. It never leaves `transfer.base_path`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path, PurePath

from attrs import frozen

from colony.cell.bodies import CellError
from colony.model.json import JsonObject, dumps, dumps_sorted
from colony.model.structure import Invalid
from colony.toolkit.seeds import Seed, read_seed, seed_files

MARKER = "export_final.json"


@frozen
class Folder:
    """Every method blocks, and reports a failure as a `CellError`."""

    base: Path
    seed_dir: str  # relative to `base`

    @classmethod
    def inside(cls, base: Path | None, relative: str) -> Folder:
        if base is None:
            raise _out_of_bounds("this cell has no params.transfer.base_path")
        path = PurePath(os.path.normpath(relative))
        if path.is_absolute() or ".." in path.parts:
            raise _out_of_bounds(f"{relative} is not a path below transfer.base_path")
        with _io("transfer.base_path"):
            return cls(Path(os.path.realpath(base, strict=True)), str(path / "seed"))

    def begin_export(self) -> None:
        """The marker of an earlier export goes first: it must not vouch for a half-written one."""
        with _io(self.seed_dir):
            self._path("").mkdir(parents=True, exist_ok=True)
            self._path(MARKER).unlink(missing_ok=True)

    def write_table(self, table: str, schema: JsonObject, rows: Iterable[bytes]) -> int:
        return self._write(f"{table}.jsonl", chain([dumps({"schema": schema}).encode()], rows)) - 1

    def finish_export(self, marker: JsonObject) -> None:
        self._write(MARKER, [dumps_sorted(marker).encode()])

    def read_tables(self, tables: list[str] | None) -> Iterator[Seed]:
        with _io(self.seed_dir):
            os.listdir(self._path(""))  # `glob` would take a missing folder for an empty one
            names = tables or [path.stem for path in seed_files(self._path("").parent)]
        for name in names:
            with _io(f"{self.seed_dir}/{name}.jsonl"):
                path = self._path(f"{name}.jsonl")
                path.open().close()
            try:
                yield read_seed(path)
            except Invalid as error:
                raise CellError("transfer_seed_malformed", str(error)) from None

    def _write(self, name: str, lines: Iterable[bytes]) -> int:
        count = 0
        with _io(f"{self.seed_dir}/{name}"):
            final, part = self._path(name), self._path(f"{name}.part")
            try:
                with part.open("wb") as file:
                    for line in lines:
                        file.write(line + b"\n")
                        count += 1
                    file.flush()
                    os.fsync(file.fileno())
                part.replace(final)
            finally:
                part.unlink(missing_ok=True)
        return count

    def _path(self, name: str) -> Path:
        if "/" in name or "\0" in name:
            raise _out_of_bounds(f"{name!r} is not a file name")
        path = self.base / self.seed_dir / name
        if not Path(os.path.realpath(path)).is_relative_to(self.base):
            raise _out_of_bounds(f"{self.seed_dir}/{name} leaves transfer.base_path by a symlink")
        return path


def _out_of_bounds(text: str) -> CellError:
    return CellError("transfer_path_out_of_bounds", text)


@contextmanager
def _io(place: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CellError("transfer_io_error", f"{place}: {error.strerror}") from None
