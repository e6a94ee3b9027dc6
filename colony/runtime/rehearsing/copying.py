"""The two copies of a rehearsal: the colony as it is, and as a plan leaves it. It blocks.

A copy has no `.env`, no log and no `cell.db`. A cell gets its database when it first really runs.
"""

import filecmp
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

from attrs import evolve, field, frozen

from colony.cell import Cell, Lifetime
from colony.model.node import Node
from colony.model.offers import NOTHING, Offers
from colony.model.settings import GateSettings, Settings
from colony.model.template import CONFIG
from colony.model.topology import Topology
from colony.mutation.plan import Plan
from colony.runtime.core.cell_types import CellTypes, configured_offers, declaration
from colony.runtime.disk.roll_forward import RollForward
from colony.runtime.disk.staging import StagingArea, discard, has_disk_ops
from colony.runtime.rehearsing.job import CellPlan, Runs, Version
from colony.runtime.rehearsing.permissions import Asker, CellChange, runs
from colony.storage.database import copy_database
from colony.storage.layout import Layout
from colony.storage.tree import CELL_DB, peek, read_settings


def copy_cell_db(source: Path, target: Path) -> None:
    """From one cell's folder to another's, unless that has its own."""
    if (source / CELL_DB).exists() and not (target / CELL_DB).exists():
        with closing(peek(source / CELL_DB)) as connection:
            copy_database(connection, target / CELL_DB)


@frozen(kw_only=True)
class Copier:
    live: Layout
    topology: Topology
    settings: Settings
    cell_types: CellTypes
    offers: Mapping[str, Offers]  # of the live cells, by id
    changed_after: Mapping[str, int]
    env: Mapping[str, str] = field(repr=False)

    def before(self, root: Path) -> Version:
        self._copy_tree(root)
        return self._version(
            root, self.topology, self.settings, lambda n: CellChange(n, n), Asker()
        )

    def after(self, root: Path, plan: Plan, before: Version, *, by_operator: bool) -> Version:
        """Raises `Faults` or `Problems` where the plan itself would be refused."""
        layout, settings = self._copy_tree(root), self.settings
        old_by_id = {node.id: node for node in self.topology.cells()}
        seeded = {seed.cell_id for seed in plan.seed_rows}
        for node in (old_by_id[cell_id] for cell_id in seeded & old_by_id.keys()):
            copy_cell_db(self.live.directory(node.address), layout.directory(node.address))
        if has_disk_ops(plan):
            stage = StagingArea(layout, self.cell_types, self.env, layout.staging / "plan")
            stage.plan(plan)
            stage.seal(durable=False)
            RollForward(layout, self.cell_types, self.env, False).run("plan", stage.ops)
            discard(stage.folder)
        if layout.settings.exists():  # A deploy has brought one.
            settings = read_settings(layout)
        former = {heir: old_by_id[old] for old, heir in plan.forward.items() if old in old_by_id}
        unchanged = Layout.find(before.root)

        def difference(new: Node) -> CellChange:
            old = old_by_id.get(new.id) or former.get(new.id)
            if old is None:
                return CellChange(None, new)
            folders = unchanged.directory(old.address), layout.directory(new.address)
            return CellChange(old, new, new.id in seeded or _differ(*folders))

        ways = (plan.widenings, plan.edges_added, plan.edges_removed, plan.activated)
        asker = Asker(by_operator, widens=any(ways))
        return self._version(root, plan.topology, settings, difference, asker)

    def _copy_tree(self, root: Path) -> Layout:
        others = {self.live.env, *map(self.live.directory, self.topology.nodes)}
        for address in self.topology.nodes:
            source, target = self.live.directory(address), root / "main" / address[1:]
            target.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                _copy_folder(source, target, others)
        return Layout.find(root)

    def _version(
        self,
        root: Path,
        topology: Topology,
        settings: Settings,
        difference_of: Callable[[Node], CellChange],
        asker: Asker,
    ) -> Version:
        cell_plans = {
            n.id: self._cell_plan(difference_of(n), topology, asker) for n in topology.cells()
        }
        bare = Topology().changed(
            put=list(map(_without_params, topology.nodes.values())),
            add_edges=[evolve(edge, delay_ms=0) for edge in topology.edges()],
            version=topology.version,
        )
        settings = evolve(
            settings,
            durability="normal",
            budget=None,  # The live colony keeps it.
            gate=GateSettings(mode="off"),
            retention_days=None,
            mutation_receipts=None,
            shutdown_drain_timeout_ms=0,
        )
        return Version(root=root, topology=bare, settings=settings, cell_plans=cell_plans)

    def _cell_plan(self, difference: CellChange, topology: Topology, asker: Asker) -> CellPlan:
        old, node = difference.old, difference.new
        kind, declared = self.cell_types[node.type], declaration(self.cell_types, node)
        known = self.offers.get(old.id, NOTHING) if old else NOTHING
        offers = configured_offers(self.cell_types, node) if difference else known
        allowed = runs(declared, difference, asker, is_model=offers.model)
        return CellPlan(
            former=old.address if old else None,
            changed=bool(difference),
            rewired=topology.edges_from(node.address) != self.topology.edges_from(node.address),
            changed_after=self.changed_after.get(node.id, 0),
            # The second process cannot import a class that was made inside a function.
            runs=Runs.NOTHING if "<" in kind.__qualname__ else allowed,
            offers=_plain(offers if offers.known else known, known=offers.known or not difference),
            kind=f"{kind.__module__}:{kind.__qualname__}",
            approve=node.config.approve,
            converses=kind.question is not Cell.question,
            stateless=kind.lifetime is Lifetime.STATELESS,
            reaches_outside=declared.reaches_outside,
            checks_emits=kind.checks_emits,
        )


def _plain(offers: Offers, *, known: bool) -> Offers:
    """A type's own subclass may carry its secrets."""
    kinds = {"model": offers.model, "embeddings": offers.embeddings, "passes": offers.passes}
    return Offers(tools=offers.tools, known=known, **kinds)


def _without_params(node: Node) -> Node:
    """Nor does it wait: for a key, a retry, a person, or in vain to be used again."""
    config = evolve(
        node.config,
        document={},
        params={},
        order_by=None,
        approve=None,
        retry=None,
        timeout=-1,
        message_timeout_ms=0,
    )
    return evolve(node, config=config)


def _is_left_out(name: str) -> bool:
    return name.startswith((".", CELL_DB, "__pycache__"))


def _copy_folder(source: Path, target: Path, others: set[Path]) -> None:
    """No link is made, so that nothing can be written through one."""
    for path in source.iterdir():
        if path in others or _is_left_out(path.name):
            continue
        if path.is_file() and (path.name == CONFIG or not path.is_symlink()):
            shutil.copy2(path, target / path.name)
        elif path.is_dir() and not path.is_symlink():
            (target / path.name).mkdir(exist_ok=True)
            _copy_folder(path, target / path.name, others)


def _differ(old: Path, new: Path) -> bool:
    names = _files(old)
    return names != _files(new) or not all(filecmp.cmp(old / name, new / name) for name in names)


def _files(folder: Path) -> set[str]:
    found = set()
    for place, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not Path(place, name, CONFIG).exists()]
        kept = (name for name in files if name != CONFIG and not _is_left_out(name))
        found |= {os.path.relpath(Path(place, name), folder) for name in kept}
    return found
