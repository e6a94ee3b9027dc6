"""From the tree and the stored graph to a `Topology`, with all that is wrong on the way.

A first boot believes the tree. A reboot believes `colony.db` about which nodes and edges there
are, and reads only each node's `config.json` anew. A scan writes nothing to the tree. It blocks.
"""

from __future__ import annotations

import os
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from attrs import define, evolve, field

from colony.cell import Invalid
from colony.model.address import ROOT, Address
from colony.model.config import REF, graph_edges, ignored_entries, is_ref, parse_config
from colony.model.edge import Edge, EdgeKey
from colony.model.edge_spec import EdgeSpec
from colony.model.faults import Faults, dotted
from colony.model.ids import new_id
from colony.model.json import JsonObject
from colony.model.node import HIVE, Config, Node
from colony.model.structure import suggestion
from colony.model.substitution import env_tokens
from colony.model.template import CONFIG
from colony.model.topology import Topology
from colony.model.violation import Violation
from colony.mutation.audit import first_activity, header_locality, lanes_and_drains, tool_names
from colony.mutation.facts import Facts
from colony.mutation.markers import grow_marker
from colony.mutation.plan import Build, Refusal
from colony.mutation.probes import expression_faults, syntax_faults
from colony.mutation.warnings import misspelt
from colony.runtime.disk.cell_folders import check_folder
from colony.runtime.disk.staging import StagingArea
from colony.storage.graph import DATABASE, StoredGraph
from colony.storage.layout import Layout
from colony.storage.problems import Problem, Problems, in_file
from colony.storage.tree import CELL_DB, find_nodes, read_config


@define
class TreeScan:
    """`stage` takes the nodes that grow from `ref` markers; its ops put them in place."""

    stage: StagingArea
    facts: Facts
    stored: StoredGraph
    faults: list[Problem]
    warnings: list[Problem]
    # The nodes that will not run, and so need neither their variables nor a sound folder.
    excused: Container[Address] = ()
    # Edge ends at which nothing stands. They stop a boot; `check` may rank them otherwise.
    dangling: list[Problem] = field(factory=list)
    _documents: dict[Address, JsonObject] = field(factory=dict)
    _grown: set[Address] = field(factory=set)
    _dormant: set[Address] = field(factory=set)
    _broken: set[Address] = field(factory=set)
    _places: dict[str, tuple[str, str]] = field(factory=dict)  # by edge id: file and key

    @property
    def layout(self) -> Layout:
        return self.stage.layout

    def topology(self) -> Topology:
        """Whole only if there are no `faults` afterwards."""
        reboot = self.stored.booted
        found = find_nodes(self.layout, self.warnings)
        for address in self._registered(found) if reboot else found:
            self._read(address)
        if not reboot:
            self._grow_markers()
        nodes = [node for address in self._documents if (node := self._node(address))]
        edges = self._stored_edges() if reboot else self._written_edges(nodes)
        topology = Topology().changed(put=nodes, add_edges=edges, version=self.stored.version)
        self._check_ends(topology)
        if self.faults or self.dangling:
            return topology
        topology = self._with_hive_activity(topology) if reboot else first_activity(topology)
        self._at_nodes(header_locality(topology), self.warnings if reboot else self.faults)
        self._at_nodes(lanes_and_drains(topology), self.warnings)
        self._at_nodes(tool_names(topology, self.facts.offers), self.faults)
        self._find_misspelt(topology, [] if reboot else edges)
        return topology

    def _find_misspelt(self, topology: Topology, written: Iterable[Edge]) -> None:
        for node in topology.cells():
            unread = misspelt.unread_params(node, self.facts.declaration(node))
            for key, problem in () if node.address.parked else unread:
                file = self.layout.config_name(node.address)
                self.warnings.append(Problem(file, f"params.{key}", problem, "unknown_param"))
        # A warning quotes a part of an expression, which must not be a value from `.env`.
        hives = (hive for hive in topology.hives() if any(env_tokens(hive.config.document)))
        private = {self.layout.config_name(hive.address) for hive in hives}
        for edge in written:
            file, key = self._places[edge.id]
            if file not in private:
                found = misspelt.expressions(topology, edge)
                self.warnings += (Problem(file, key, note.message, note.code) for note in found)

    def _fault(self, address: Address, key: str, message: str, code: str = "schema") -> None:
        self._broken.add(address)
        self.faults.append(Problem(self.layout.config_name(address), key, message, code))

    def _at_nodes(self, violations: Iterable[Violation], into: list[Problem]) -> None:
        for found in violations:
            file = self.layout.config_name(Address(found.pointer))
            into.append(Problem(file, "", found.message, found.code))

    def _registered(self, found: list[Address]) -> Iterator[Address]:
        for address in found:
            if address not in self.stored.nodes and address != ROOT:
                note = "is not registered and does not run. Add it with add_nodes and `adopt`."
                self.warnings.append(
                    Problem(self.layout.config_name(address), "", note, "unregistered")
                )
        seen = set(found)
        for address in sorted({ROOT, *self.stored.nodes}):
            if address in seen or os.path.lexists(self.layout.directory(address) / CONFIG):
                yield address
            else:
                note = f"is gone, so {address} does not run. Restore it, or delete its row."
                self.warnings.append(
                    Problem(self.layout.config_name(address), "", note, "folder_missing")
                )

    def _read(self, address: Address) -> None:
        try:
            address.encode()
            folder = self.layout.directory(address)
            self._documents[address] = read_config(folder, self.layout.config_name(address))
        except UnicodeEncodeError:
            shown = Address(os.fsencode(address).decode(errors="replace"))
            self._fault(shown, "", "the name of its folder is not UTF-8")
        except Problems as error:
            self._broken.add(address)
            self.faults.extend(error.problems)

    def _grow_markers(self) -> None:
        for address, marker in list(self._documents.items()):
            if not is_ref(marker):
                continue
            del self._documents[address]
            grown = grow_marker(address, marker, self.facts)
            if isinstance(grown, Refusal):
                for found in grown.violations:
                    self._fault(address, dotted(found.pointer), found.message, found.code)
                continue
            for build in grown.builds:
                self._grow(address, build)
            if grown.dormant:
                self._dormant.update(b.address for b in grown.builds if not b.node.is_hive)

    def _grow(self, marker: Address, build: Build) -> None:
        try:
            staged = self.stage.build(build)
        except Faults as error:
            self._fault(marker, "cell.template", str(error), error.violations[0].code)
            return
        for path in _clashes(staged, self.layout.directory(build.address)):
            if path != self.layout.directory(marker) / CONFIG:
                clash = f"the template would overwrite {self.layout.shown(path)}"
                self._fault(marker, "cell.template", clash, "naming_collision")
        self._documents[build.address] = build.node.config.document
        self._grown.add(build.address)

    def _node(self, address: Address) -> Node | None:
        config = self._config(address)
        if config is None:
            return None
        standing = self.stored.nodes.get(address)
        if standing is None:
            dormant = address in self._dormant
            return Node(address, new_id(), config, dormant=dormant, created_at=self.facts.now)
        if self.stored.booted and (standing.type == HIVE) != (config.type == HIVE):
            self._fault(address, "cell.type", f"{DATABASE} has this node as a {standing.type}")
        active = standing.status != "inactive" or not self.stored.booted
        node_id = standing.id or new_id()
        return Node(address, node_id, config, active, standing.dormant, standing.created_at)

    def _config(self, address: Address) -> Config | None:
        file = self.layout.config_name(address)
        if address.reserved:
            self._fault(address, "", "the address /colony is reserved; rename the folder")
        document = self._documents[address]
        env, excused = self.facts.env, address in self.excused
        if excused:
            env = {name: "" for name, _ in env_tokens(document)} | dict(env)
        try:
            config = parse_config(document, env)
        except Faults as error:
            self._broken.add(address)
            self.faults.extend(in_file(file, error.violations))
            # A misspelt "hive" is read as a cell, and would be blamed only for its contract.
            match document:
                case {"cell": {"type": str(kind)}} if kind and "${" not in kind:
                    self._check_type(address, kind)
            return None
        self.faults.extend(in_file(file, expression_faults(config)))
        if config.type == HIVE:
            self.warnings.extend(in_file(file, ignored_entries(config)))
        elif config.type == REF:
            self._fault(address, "cell.template", "a ref grows only at the first boot")
        elif self._check_type(address, config.type) and not (excused or address in self._grown):
            self._check_folder(address, config)
        return config

    def _check_type(self, address: Address, kind: str) -> bool:
        known = kind in (HIVE, REF) or kind in self.stage.cell_types
        if not known:
            hint = suggestion(kind, [HIVE, *self.stage.cell_types])
            self._fault(address, "cell.type", f"unknown cell type.{hint}", "unknown_cell_type")
        return known

    def _check_folder(self, address: Address, config: Config) -> None:
        directory = self.layout.directory(address)
        try:
            check_folder(self.stage.cell_types[config.type], config.params, directory)
        except ImportError as error:
            self._fault(address, "cell.type", f"cannot be loaded: {error}", "unknown_cell_type")
        except OSError as error:
            self._fault(address, "", f"its folder cannot be checked: {error.strerror}")
        except Invalid as error:
            if error.key.startswith(("seed/", CELL_DB)):
                file = self.layout.shown(directory / error.key)
                self.faults.append(Problem(file, "", error.problem))
            else:
                key = f"params.{error.key.removeprefix('params.')}".rstrip(".")
                self._fault(address, key, error.problem, "invalid_params")

    def _written_edges(self, nodes: Iterable[Node]) -> list[Edge]:
        edges: dict[EdgeKey, Edge] = {}
        for node in nodes:
            for spec in graph_edges(node.config):
                file = self.layout.config_name(node.address)
                self.faults.extend(in_file(file, syntax_faults(spec)))
                edge = spec.at(node.address, new_id())
                if edges.setdefault(edge.key, edge) is edge:
                    self._places[edge.id] = (file, dotted(spec.pointer))
                else:
                    note = "repeats an earlier edge, and is ignored"
                    self.warnings.append(
                        Problem(file, dotted(spec.pointer), note, "duplicate_edge")
                    )
        return list(edges.values())

    def _stored_edges(self) -> list[Edge]:
        for edge in self.stored.edges:
            for found in syntax_faults(EdgeSpec("", "", edge.condition, edge.modifier)):
                key = f"edges row {edge.id}{dotted('/-' + found.pointer)[1:]}"
                self.faults.append(Problem(DATABASE, key, found.message, found.code))
        return self.stored.edges

    def _check_ends(self, topology: Topology) -> None:
        for edge in topology.edges():
            for side, end in (("from", edge.source), ("to", edge.target)):
                if end in topology.nodes or topology.slot(end) or end.startswith("/colony/"):
                    continue
                if not self._broken.isdisjoint((end, end.parent)):
                    continue
                file, key = self._places.get(edge.id, (DATABASE, f"edges row {edge.id}"))
                problem = f"no cell, hive or slot at {end}.{self._near(topology, end)}"
                self.dangling.append(Problem(file, f"{key}.{side}", problem, "DanglingEndpoint"))

    def _near(self, topology: Topology, end: Address) -> str:
        if self.stored.booted and os.path.exists(self.layout.directory(end) / CONFIG):
            return " Its folder is there, but it has no row in registry or hive_scopes."
        if len(self.dangling) >= 20:  # Each search reads a whole hive.
            return ""
        siblings = [n.address.name for n in topology.subtree(end.parent) if n.address != end.parent]
        hint = suggestion(end.name, siblings)
        return hint if "Did you mean" in hint else ""

    def _with_hive_activity(self, topology: Topology) -> Topology:
        """Operators edit edges and the status of cells, and expect the hives to follow."""
        for hive in sorted(topology.hives(), key=lambda node: node.address):
            standing = self.stored.nodes.get(hive.address)
            if hive.address == ROOT or (standing and standing.status == "active"):
                continue
            unit = list(topology.subtree(hive.address))
            parent = topology.nodes.get(hive.address.parent)
            active = (
                (hive.active or any(node.active for node in unit if not node.is_hive))
                and (parent is None or not parent.is_hive or parent.active)
                and _crossed(topology, hive.address, unit)
            )
            if active != hive.active:
                topology = topology.changed(put=[evolve(hive, active=active)])
        return topology


def _crossed(topology: Topology, hive: Address, unit: Iterable[Node]) -> bool:
    return any(
        hive.contains(edge.source) != hive.contains(edge.target)
        for node in unit
        for edge in (*topology.edges_from(node.address), *topology.edges_to(node.address))
    )


def _clashes(staged: Path, standing: Path) -> Iterator[Path]:
    """Folders on both sides merge. Any other name on both sides is a clash."""
    if staged.is_dir() and standing.is_dir():
        for entry in sorted(staged.iterdir()):
            yield from _clashes(entry, standing / entry.name)
    elif os.path.lexists(standing):
        yield standing
