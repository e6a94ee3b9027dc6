"""From files on disk to the topology that a colony starts with. Every function blocks."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import apsw
from attrs import define, evolve, field, frozen

from colony.model.faults import Faults
from colony.model.ids import new_id
from colony.model.settings import WITHOUT_EFFECT, Settings
from colony.model.template import Library
from colony.model.topology import Topology
from colony.mutation.deploy.difference import OFF, SOURCE
from colony.runtime.core.cell_types import CellTypes
from colony.runtime.core.options import Options
from colony.runtime.disk import roll_forward
from colony.runtime.disk.facts import disk_facts
from colony.runtime.disk.root_drift import root_drift
from colony.runtime.disk.staging import StagingArea, discard
from colony.runtime.disk.tree_scan import TreeScan
from colony.storage import deployed, graph, library, mail, pending_ops
from colony.storage.database import EMPTY, begin_snapshot
from colony.storage.env import read_env
from colony.storage.graph import DATABASE, StoredGraph
from colony.storage.layout import Layout
from colony.storage.library import Catalog
from colony.storage.migrations import FORMAT_VERSION, format_of, is_empty
from colony.storage.problems import Problem, Problems, in_file
from colony.storage.tree import peek, read_settings

T = TypeVar("T")


class BootError(Exception):
    """`str()` lists every fault, one a line, by file and key."""

    def __init__(self, faults: Iterable[Problem]) -> None:
        self.faults = tuple(faults)
        count = f"{len(self.faults)} fault{'s' if len(self.faults) != 1 else ''}"
        super().__init__(
            "\n  ".join([f"the colony cannot start; {count}:", *map(str, self.faults)])
        )


@frozen
class Booted:
    topology: Topology
    failed: frozenset[str]  # cell ids
    catalog: Catalog
    warnings: tuple[Problem, ...]

    @property
    def library(self) -> Library:
        return self.catalog.library()


@frozen
class Report:
    """A boot would stop at `faults` and at `dangling`, the edge ends at which nothing stands."""

    faults: tuple[Problem, ...]
    dangling: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()
    topology: Topology | None = None  # as a boot would find it, if one would succeed

    @property
    def errors(self) -> tuple[Problem, ...]:
        return self.faults + self.dangling


def find_layout(options: Options) -> Layout:
    """Raises `BootError`."""
    try:
        return Layout.find(
            options.root, env=options.env, templates=options.templates, blobs=options.blobs
        )
    except Problems as error:
        raise BootError(error.problems) from None


def prepare(options: Options) -> tuple[Layout, Settings]:
    """Writes nothing. Raises `BootError`."""
    layout = find_layout(options)
    try:
        return layout, options.given[1] if options.given else read_settings(layout)
    except Problems as error:
        raise BootError(check(options).errors or error.problems) from None


def load(
    options: Options,
    layout: Layout,
    settings: Settings,
    cell_types: CellTypes,
    connection: apsw.Connection,
) -> Booted:
    """Finish what a crash left half done, check everything, and store what a first boot found.

    The caller holds the lease. Raises `BootError`, and has then changed neither tree nor graph.
    """
    if options.given:
        return Booted(options.given[0], frozenset(), Catalog(), ())
    durable, now = settings.durability == "full", int(options.clock())
    reading = _Reading(options, layout, settings, cell_types)
    finisher = roll_forward.RollForward(layout, cell_types, reading.env, durable)
    try:
        if any(roll_forward.changes_library(ops) for _, ops, _ in pending_ops.read(connection)):
            reading.options = evolve(options, rescan_templates=True)
        _finish_pending(connection, finisher)
        stage = StagingArea(layout, cell_types, reading.env, layout.staging / new_id())
        report = reading.run(connection, stage)
        if report.topology is None:
            discard(stage.folder)
            raise BootError(report.errors)
        topology, stored = report.topology, reading.stored
        if stage.ops:
            stage.seal(durable=durable)
        used = library.in_use(topology, reading.catalog)
        catalog = library.keep_copies(
            layout, reading.catalog, used, reading.warnings, durable=durable
        )
        failed = frozenset(s.id for s in stored.nodes.values() if s.status == "failed" and s.id)
        with connection:
            _store(connection, topology, stored, failed, now)
            if catalog != library.read_catalog(connection):
                library.store_catalog(connection, catalog)
            if stage.ops:
                pending_ops.record(connection, stage.folder.name, stage.ops, {})
        _finish_pending(connection, finisher)
    except Problems as error:
        raise BootError((*reading.faults, *error.problems)) from None
    except Faults as error:
        raise BootError(in_file(layout.staging.name, error.violations)) from None
    except apsw.Error as error:
        raise BootError([Problem(DATABASE, "", f"cannot be used: {error}")]) from None
    return Booted(topology, failed, catalog, tuple(reading.warnings))


def check(options: Options) -> Report:
    """What a boot would say. Takes no lease and writes nothing, so a daemon may be running."""
    try:
        layout = find_layout(options)
    except BootError as error:
        return Report(error.faults)
    faults: list[Problem] = []
    settings = _attempt(lambda: read_settings(layout), Settings(), faults)
    reading = _Reading(options, layout, settings, CellTypes(options.cell_types), faults)
    with TemporaryDirectory() as scratch:
        stage = StagingArea(layout, reading.cell_types, reading.env, Path(scratch, "grown"))
        try:
            if not layout.database.exists():
                return reading.run(None, stage)
            if not layout.database.stat().st_size:
                return Report((*faults, Problem(DATABASE, "", EMPTY)))
            with closing(peek(layout.database)) as connection:
                begin_snapshot(connection)
                return _check_stored(reading, connection, stage)
        except apsw.Error as error:
            return Report((*faults, Problem(DATABASE, "", f"cannot be read: {error}")))


def _check_stored(reading: _Reading, connection: apsw.Connection, stage: StagingArea) -> Report:
    if is_empty(connection):
        return reading.run(None, stage)
    if (version := format_of(connection)) != FORMAT_VERSION:
        note = f"has format {version}, not {FORMAT_VERSION}, so only the tree was checked"
        reading.warnings.append(Problem(DATABASE, "", note, "database_format"))
        return reading.run(None, stage)
    for mutation_id, *_ in pending_ops.read(connection):
        note = f"mutation {mutation_id} is being finished, so the tree cannot be checked just now"
        return Report(tuple(reading.faults), (), (Problem(DATABASE, "", note, "unfinished"),))
    return reading.run(connection, stage)


@define
class _Reading:
    """The steps that a boot and a check share. Each goes on past a fault, to find the rest."""

    options: Options
    layout: Layout
    settings: Settings
    cell_types: CellTypes
    faults: list[Problem] = field(factory=list)
    warnings: list[Problem] = field(factory=list)
    stored: StoredGraph = field(factory=StoredGraph)
    catalog: Catalog = field(factory=Catalog)
    env: Mapping[str, str] = field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        self.env = _attempt(lambda: read_env(self.layout, self.options.pass_env), {}, self.faults)
        if self.options.env and not (self.options.env_optional or self.layout.env.exists()):
            self.warnings.append(Problem(self.layout.shown(self.layout.env), "", "does not exist"))
        for key in WITHOUT_EFFECT:
            if getattr(self.settings, key) != getattr(Settings(), key):
                self.warnings.append(Problem(self.layout.settings.name, key, "has no effect"))

    def run(self, connection: apsw.Connection | None, stage: StagingArea) -> Report:
        layout, now = self.layout, int(self.options.clock())
        env_broken = any(fault.file == layout.shown(layout.env) for fault in self.faults)
        if connection:
            self.stored = graph.read_graph(connection, self.faults)
            self.catalog = library.read_catalog(connection)
        rescan = self.options.rescan_templates
        self.catalog = _attempt(
            lambda: library.open_catalog(layout, self.catalog, now, self.warnings, rescan=rescan),
            self.catalog,
            self.faults,
        )
        facts = disk_facts(
            layout, self.settings, self.cell_types, self.catalog.library(), self.env, now
        )
        excused = {
            address
            for address, node in self.stored.nodes.items()
            if self.options.idle
            or (node.dormant and connection and deployed.find(connection, (address, OFF, "")))
        }
        scan = TreeScan(stage, facts, self.stored, self.faults, self.warnings, excused)
        topology = scan.topology()
        # Once it has been deployed to, its source is the project, and `deploy --plan` compares.
        if connection and self.stored.booted and not self.faults:
            self.warnings += (
                [] if deployed.find(connection, SOURCE) else root_drift(layout, topology)
            )
        faults = (f for f in self.faults if not (env_broken and f.code == "env_var_missing"))
        whole = None if self.faults or scan.dangling else topology
        return Report(tuple(faults), tuple(scan.dangling), tuple(self.warnings), whole)


def _attempt(read: Callable[[], T], instead: T, faults: list[Problem]) -> T:
    try:
        return read()
    except Problems as error:
        faults.extend(error.problems)
        return instead


def _finish_pending(connection: apsw.Connection, finisher: roll_forward.RollForward) -> None:
    for mutation_id, ops, forward in pending_ops.read(connection):
        finisher.run(mutation_id, ops)
        with connection:
            mail.forward_mail(connection, forward)
            mail.move_parked(connection, roll_forward.moves(ops))
            pending_ops.forget(connection, mutation_id)
    shutil.rmtree(finisher.layout.staging, ignore_errors=True)


def _store(
    connection: apsw.Connection,
    topology: Topology,
    stored: StoredGraph,
    failed: frozenset[str],
    now: int,
) -> None:
    """After a first boot, everything. After a reboot, the rows that a hand edit left behind."""
    stale = []
    for node in topology.nodes.values():
        row = stored.nodes.get(node.address)
        known = row and (row.path, row.id, row.type, row.status in ("active", "failed"))
        if known != (node.address, node.id, node.type, node.active) or (row and not row.status):
            stale.append(node)
    graph.delete_nodes(
        connection, (row.path for n in stale if (row := stored.nodes.get(n.address)))
    )
    graph.put_nodes(connection, stale, now, failed)
    if not stored.booted:
        graph.insert_edges(connection, topology.edges(), now)
