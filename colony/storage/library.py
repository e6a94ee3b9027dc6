"""The index of templates: the user's library, the copies that Colony keeps, and the shipped ones.

The index lives in `colony.db` and changes only by a scan or a mutation. The shipped templates are
looked up anew at each boot, since an upgrade moves and changes them. Functions here block.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, TypeAlias

import apsw
import orjson
from attrs import evolve, field, frozen

from colony.model.faults import Faults
from colony.model.ids import new_id
from colony.model.json import Json, dumps
from colony.model.template import MANIFEST, Library, Template, UnreadableVersion
from colony.model.topology import Topology
from colony.storage.files import KEPT_MARK, FolderFiles, install_files, walk
from colony.storage.layout import Layout
from colony.storage.problems import Problem, Problems, in_file, unreadable

Key: TypeAlias = tuple[str, str | None]  # name and version
Shelf: TypeAlias = Literal["own", "kept", "shipped"]

_PACKAGE = Path(__file__).resolve().parent.parent


def shipped_folder() -> Path:
    """In a wheel the templates lie inside the package; in a checkout, beside it."""
    installed = _PACKAGE / "shipped_templates"
    return installed if installed.is_dir() else _PACKAGE.parent / "templates"


@frozen
class CatalogEntry:
    id: str
    name: str
    version: str | None
    folder: Path
    description: Json = None
    tags: tuple[str, ...] = ()
    author: str | None = None
    scanned_at: int = 0
    origin: Shelf = "own"

    @classmethod
    def of(cls, template: Template, folder: Path, now: int, origin: Shelf = "own") -> CatalogEntry:
        prose = (template.description, template.tags, template.author)
        return cls(template.id, template.name, template.version, folder, *prose, now, origin)

    @property
    def key(self) -> Key:
        return (self.name, self.version)

    def template(self) -> Template:
        files = FolderFiles(self.folder)
        return Template(
            self.id, self.name, self.version, files, self.description, self.tags, self.author
        )


@frozen
class Catalog:
    """One entry for each name and version that can be used."""

    entries: dict[Key, CatalogEntry] = field(factory=dict)

    def library(self) -> Library:
        """Each call reads the templates' files anew, when they are first needed."""
        shelves: dict[str, list[Template]] = {"own": [], "shipped": [], "kept": []}
        for entry in self.entries.values():
            shelves[entry.origin].append(entry.template())
        return Library(**shelves)

    def with_entries(self, entries: Iterable[CatalogEntry]) -> Catalog:
        """Later entries win, and a name of the user's own hides the shipped versions of it."""
        merged = self.entries | {entry.key: entry for entry in entries}
        own = {entry.name for entry in merged.values() if entry.origin == "own"}
        return Catalog(
            {key: e for key, e in merged.items() if e.origin != "shipped" or e.name not in own}
        )

    def without_vanished(self) -> Catalog:
        return Catalog({k: e for k, e in self.entries.items() if (e.folder / MANIFEST).exists()})


def open_catalog(
    layout: Layout, stored: Catalog, now: int, warnings: list[Problem], *, rescan: bool
) -> Catalog:
    """The index for this boot. The library is scanned only if `stored` cannot stand for it."""
    mine = [entry for entry in stored.entries.values() if entry.origin != "shipped"]
    roots = (layout.templates, layout.local_templates)
    misplaced = any(not any(map(entry.folder.is_relative_to, roots)) for entry in mine)
    if rescan or misplaced or not any(entry.origin == "own" for entry in mine):
        return scan(layout, stored, now, warnings)
    return _with_shipped(layout, mine, stored, now)


def scan(layout: Layout, previous: Catalog, now: int, skipped: list[Problem]) -> Catalog:
    """Raises `Problems` if a `template.json` is unusable, or two claim one name and version."""
    local = layout.local_templates
    problems: list[Problem] = []
    found = _scan_root(layout, layout.templates, now, problems, skipped, leave_out=local)
    for key, copy in _scan_root(layout, local, now, problems, skipped).items():
        twin = found.get(key)
        if twin and not _same_files(twin.folder, copy.folder):
            note = (
                f"differs from {layout.shown(copy.folder)}, which is in use, and is skipped. "
                "Give the changed template a new version."
            )
            skipped.append(
                Problem(layout.shown(twin.folder), "", note, "template_version_immutable")
            )
        kept = not twin and (copy.folder / KEPT_MARK).exists()
        found[key] = evolve(copy, origin="kept" if kept else "own")
    if problems:
        raise Problems(problems)
    return _with_shipped(layout, found.values(), previous, now)


def _with_shipped(
    layout: Layout, mine: Iterable[CatalogEntry], previous: Catalog, now: int
) -> Catalog:
    shipped = []
    for entry in _scan_root(layout, shipped_folder(), now, [], []).values():
        entry = evolve(entry, origin="shipped")
        known = previous.entries.get(entry.key)
        same = known and evolve(entry, id=known.id, scanned_at=known.scanned_at) == known
        shipped.append(known if known and same else entry)
    return Catalog().with_entries(
        evolve(entry, id=previous.entries.get(entry.key, entry).id) for entry in (*shipped, *mine)
    )


def _scan_root(
    layout: Layout,
    root: Path,
    now: int,
    problems: list[Problem],
    skipped: list[Problem],
    leave_out: Path | None = None,
) -> dict[Key, CatalogEntry]:
    found: dict[Key, CatalogEntry] = {}
    for folder in _template_folders(root, leave_out):
        file = layout.shown(folder / MANIFEST)
        try:
            template = Template.parse(new_id(), {MANIFEST: (folder / MANIFEST).read_bytes()})
        except OSError as error:
            problems.append(unreadable(file, error))
        except Faults as error:
            notes = skipped if isinstance(error, UnreadableVersion) else problems
            notes.extend(in_file(file, error.violations))
        else:
            entry = CatalogEntry.of(template, folder, now)
            if (first := found.setdefault(entry.key, entry)) is not entry:
                twice = f"{template.reference} is also in {layout.shown(first.folder)}"
                problems.append(Problem(file, "name", twice))
    return found


def _template_folders(root: Path, leave_out: Path | None) -> Iterator[Path]:
    for folder, folders, files in walk(root):
        if MANIFEST in files:
            folders.clear()
            yield folder
        folders[:] = [n for n in folders if not n.startswith(".keep-") and folder / n != leave_out]


def _same_files(one: Path, other: Path) -> bool:
    try:
        return dict(FolderFiles(one)) == dict(FolderFiles(other))
    except Faults:
        return False


def in_use(topology: Topology, catalog: Catalog) -> list[Template]:
    """The templates that the nodes were made from, refs included."""
    made = (node.config.provenance for node in topology.nodes.values())
    keys = {key for provenance in made if provenance for key in provenance.chain}
    return [entry.template() for key, entry in catalog.entries.items() if key in keys]


def keep_copies(
    layout: Layout,
    catalog: Catalog,
    used: Iterable[Template],
    warnings: list[Problem],
    *,
    durable: bool,
) -> Catalog:
    """Copy each versioned template to `local/` unless it is there, and point its entry at it."""
    local, moved = layout.local_templates, {}
    for template in used:
        entry = catalog.entries.get((template.name, template.version))
        if not (entry and entry.version) or entry.folder.is_relative_to(local):
            continue
        folder = local / template.reference.replace("/", "_")
        try:
            if MANIFEST not in template.files:
                continue
            if not (folder / KEPT_MARK).exists():
                install_files(folder, {**template.files, KEPT_MARK: b""}, durable=durable)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            warnings.append(Problem(layout.shown(folder), "", f"no copy could be kept: {cause}"))
            continue
        origin: Shelf = "own" if entry.origin == "own" else "kept"
        moved[entry.key] = evolve(entry, folder=folder, origin=origin)
    return catalog.with_entries(moved.values()) if moved else catalog


def read_catalog(connection: apsw.Connection) -> Catalog:
    rows: Any = connection.execute(
        "SELECT template_id, name, version, filesystem_path, description_json, tags_json, author,"
        " scanned_at, origin FROM templates"
    )
    entries = {}
    for template_id, name, version, folder, description, tags, *rest in rows:
        prose = (orjson.loads(description or "null"), tuple(orjson.loads(tags or "[]")))
        entries[name, version] = CatalogEntry(
            template_id, name, version, Path(folder), *prose, *rest
        )
    return Catalog(entries)


def store_catalog(connection: apsw.Connection, catalog: Catalog) -> None:
    connection.execute("DELETE FROM templates")
    connection.executemany(
        "INSERT INTO templates (template_id, name, version, filesystem_path, description_json,"
        " tags_json, author, scanned_at, origin) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        map(_row, catalog.entries.values()),
    )


def _row(entry: CatalogEntry) -> tuple[Any, ...]:
    prose = (dumps(entry.description), dumps(entry.tags), entry.author)
    return (entry.id, *entry.key, str(entry.folder), *prose, entry.scanned_at, entry.origin)
