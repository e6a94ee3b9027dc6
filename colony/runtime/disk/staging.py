"""Building beside the tree all that a plan will put into it. Nothing live changes. It blocks.

Whatever could make the finish fail is looked for here, while a refusal still costs nothing.
"""

from __future__ import annotations

import math
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import apsw
import orjson
from attrs import define, field

from colony.model.address import Address
from colony.model.config import parse_config
from colony.model.faults import Faults
from colony.model.node import HIVE
from colony.model.structure import Invalid
from colony.model.template import CONFIG
from colony.model.violation import Violation
from colony.mutation.plan import Build, NewTemplate, Plan, Rename, Rewrite, SeedRows
from colony.runtime.core.cell_types import CellTypes
from colony.runtime.disk import cell_folders, views
from colony.storage.files import sync, sync_tree, write_files
from colony.storage.layout import Layout
from colony.storage.pending_ops import DiskOp
from colony.storage.problems import Problems
from colony.storage.tree import CELL_DB, as_written, read_document

_RESERVED_NAMES = (CONFIG, CELL_DB, f"{CELL_DB}-wal", f"{CELL_DB}-shm", f"{CELL_DB}-journal")
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 400  # SQLite opens no file whose path is much longer


def has_disk_ops(plan: Plan) -> bool:
    return bool(plan.steps or plan.trash or plan.templates or plan.seed_rows or plan.root_files)


def discard(folder: Path) -> None:
    """Remove a staging folder, and `.staging` with it if that is then empty."""
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.parent.rmdir()


@define
class StagingArea:
    """Fills `folder` and lists the `ops` that will empty it. Its methods raise `Faults`."""

    layout: Layout
    cell_types: CellTypes
    env: Mapping[str, str] = field(repr=False)
    folder: Path
    ops: list[DiskOp] = field(factory=list)
    # By each address that it fills or empties: a step's number, the step, and its folder.
    _done: dict[Address, list[tuple[int, Build | Rename, Path]]] = field(factory=dict)
    _rewritten: dict[Path, Path] = field(factory=dict)  # a node's folder, and its next config.json
    _views: dict[Path, Path] = field(
        factory=dict
    )  # a node's folder, and a copy with its next files
    _deleted: set[Path] = field(factory=set)

    def plan(self, plan: Plan) -> None:
        for step in plan.steps:
            match step:
                case Build():
                    if step.into_folder:
                        with _blamed(step.pointer, step.address):
                            self._require_room(step.address, step.files, ())
                    else:
                        self._require_free(step.address, step.pointer)
                    self._note(step, self.build(step), step.address)
                case Rename():
                    self._note(step, self._rename(step), step.source, step.target)
                case Rewrite():
                    self._rewrite(step)
        for address in plan.trash:
            with _blamed("", address):
                self._require_movable(self.layout.directory(address))
            self.ops.append(DiskOp("trash", address, address))
        for template in plan.templates:
            self._template(template)
        for seed in plan.seed_rows:
            self._seed(seed)
        for path, content in sorted(plan.root_files.items(), key=lambda item: item[1] is not None):
            self._root_file(path, content)

    def build(self, build: Build) -> Path:
        with _blamed(build.pointer, build.address):
            staged = self._next()
            write_files(staged, build.files)
            if not build.node.is_hive:
                kind = self.cell_types[build.node.type]
                params = kind.parse(build.node.config.params)
                cell_folders.create_store(kind, params, staged)
                kind.validate(params, staged)
        self.ops.append(DiskOp("place", staged.name, build.address))
        return staged

    def seal(self, *, durable: bool) -> None:
        """The last step before the commit."""
        with _blamed("", "staging"):
            self._next()
            if durable:
                sync_tree(self.folder)
                sync(self.folder.parent, self.layout.root)

    def _next(self) -> Path:
        self.folder.parent.mkdir(exist_ok=True)
        # Rows to seed may hold values from `.env`.
        self.folder.mkdir(mode=0o700, exist_ok=True)
        return self.folder / str(len(self.ops))

    def _rename(self, step: Rename) -> Path:
        self._require_free(step.target, "")
        with _blamed("", step.source):
            source = self.standing(step.source)
            self._require_movable(source)
        self.ops.append(DiskOp("move", step.source, step.target))
        return source

    def _rewrite(self, step: Rewrite) -> None:
        with _blamed("", step.address):
            standing = self.standing(step.address)
            self._require_writable(standing)
            view = self._change_files(step, standing) if step.files else standing
            config = parse_config(step.document, self.env)
            if config.type != HIVE:
                with views.with_store(view, standing):
                    cell_folders.check_folder(self.cell_types[config.type], config.params, view)
            staged = self._next()
            options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
            staged.write_bytes(orjson.dumps(as_written(step.document, view), option=options))
            shutil.copymode(standing / CONFIG, staged)
        self._rewritten[standing] = staged
        self.ops.append(DiskOp("place", staged.name, step.address.resolve(CONFIG)))

    def _change_files(self, step: Rewrite, standing: Path) -> Path:
        """Returns a folder that looks as the node's will, for its type to check and import."""
        written = {name: content for name, content in step.files.items() if content is not None}
        deleted = sorted(step.files.keys() - written.keys())
        self._require_room(step.address, written, deleted)
        view = self._views[standing] = self._next().with_suffix(".view")
        views.build(view, standing, deleted, written)
        self.ops += (DiskOp("delete", step.address, name) for name in deleted)
        if written:
            write_files(staged := self._next(), written)
            self.ops.append(DiskOp("place", staged.name, step.address))
        return view

    def _require_room(
        self, address: Address, written: Iterable[str], deleted: Sequence[str]
    ) -> None:
        if folder := self._locate(address):
            self._deleted.update(folder / name for name in deleted)
            for name in (*deleted, *written):
                views.require_room(folder, name, self._deleted)

    def _root_file(self, path: str, content: bytes | None) -> None:
        with _blamed("", path):
            if content is None:
                self._deleted.add(self.layout.root / path)
            views.require_room(self.layout.root, path, self._deleted)
            self._require_writable(_nearest((self.layout.root / path).parent, Path.is_dir))
            staged = self._next()
            if content is not None:
                write_files(self.folder, {staged.name: content})
        self.ops.append(DiskOp("root", "" if content is None else staged.name, path))

    def next_folder(self, address: Address) -> Path:
        """One that holds the files which the node will have."""
        standing = self.standing(address)
        return self._views.get(standing, standing)

    def _template(self, template: NewTemplate) -> None:
        with _blamed("/diff/add_templates", template.folder):
            if not os.access(_nearest(self.layout.local_templates), os.W_OK | os.X_OK):
                raise Invalid("", f"{self.layout.shown(self.layout.local_templates)} is read-only")
            staged = self._next()
            write_files(staged, {name: text.encode() for name, text in template.files.items()})
        self.ops.append(DiskOp("template", staged.name, template.folder))

    def _seed(self, seed: SeedRows) -> None:
        with _blamed(seed.pointer, seed.address):
            rows = cell_folders.Rows(seed.table, dict(seed.columns), list(seed.rows))
            # The finish goes by the file and today's `.env`, not by what the cell runs with.
            standing = self.standing(seed.address)
            file = self._rewritten.get(standing, standing / CONFIG)
            config = parse_config(read_document(file, CONFIG), self.env)
            if config.type not in self.cell_types:
                raise Invalid("", f"its {CONFIG} no longer names a cell type")
            cell_folders.try_rows(self.cell_types[config.type], config.params, standing, rows)
            staged = self._next()
            staged.write_bytes(orjson.dumps([rows.table, rows.columns, rows.rows]))
        self.ops.append(DiskOp("seed", staged.name, seed.address))

    def _note(self, step: Build | Rename, staged: Path, *addresses: Address) -> None:
        for address in addresses:
            self._done.setdefault(address, []).append((len(self.ops), step, staged))

    def _locate(self, address: Address) -> Path | None:
        """Where that lies now which will be at `address` after the steps so far, if anything."""
        before = math.inf
        while earlier := [
            (number, step, staged)
            for at in (address, *address.ancestors())
            for number, step, staged in self._done.get(at, ())
            if number < before
        ]:
            before, step, staged = max(earlier, key=lambda done: done[0])
            if isinstance(step, Rename):
                if not step.target.contains(address):
                    return None
                address = address.rebase(step.target, step.source)
            elif step.address == address or not step.into_folder:
                return staged / address.relative_to(step.address)
        return self.layout.directory(address)

    def standing(self, address: Address) -> Path:
        path = self._locate(address)
        if path is None or not path.is_dir():
            raise Invalid("", "its folder is gone")
        return path

    def _require_free(self, address: Address, pointer: str) -> None:
        with _blamed(pointer, address):
            if problem := _unusable(address.segments, self.layout.directory(address)):
                raise Invalid("", problem)
            if path := self._locate(address):
                if os.path.lexists(path):
                    raise Faults([Violation("naming_collision", "", "a file or folder is there")])
                self._require_writable(_nearest(path))

    def _require_movable(self, path: Path) -> None:
        if os.path.ismount(path):
            raise Invalid("", "its folder is a mount point, which cannot be renamed")
        self._require_writable(path)
        self._require_writable(path.parent)

    def _require_writable(self, folder: Path) -> None:
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise Invalid("", f"{self.layout.shown(folder)} is not a folder that can be written")
        staged = folder.is_relative_to(self.folder)
        if not staged and folder.stat().st_dev != self.layout.root.stat().st_dev:
            raise Invalid("", f"{self.layout.shown(folder)} is not on the root's file system")


def _unusable(segments: Sequence[str], path: Path) -> str | None:
    for name in segments:
        if name in _RESERVED_NAMES or "\0" in name or len(name.encode()) > _MAX_NAME_BYTES:
            return f"{name[:40]!r} cannot be the name of a node's folder"
    if len(os.fsencode(path)) > _MAX_PATH_BYTES:
        return f"the path of its folder would be longer than {_MAX_PATH_BYTES} bytes"
    return None


def _nearest(path: Path, stands: Callable[[Path], bool] = os.path.lexists) -> Path:
    return next(filter(stands, (path, *path.parents)))


@contextmanager
def _blamed(pointer: str, subject: str) -> Iterator[None]:
    """Turn what goes wrong into `Faults` that name `subject`, and no path of the host."""
    try:
        yield
    except Faults as error:
        code, problem = error.violations[0].code, str(error)
    except Invalid as error:
        of_params = error.key and not error.key.startswith(("seed/", CELL_DB))
        code, problem = "invalid_params" if of_params else "schema", str(error)
    except Problems as error:
        code, problem = "schema", str(error)
    except OSError as error:
        code, problem = "schema", f"cannot be staged: {error.strerror}"
    except (apsw.Error, ValueError) as error:
        code, problem = "schema", f"cannot be staged: {error}"
    else:
        return
    raise Faults([Violation(code, pointer, f"{subject}: {problem}")])
