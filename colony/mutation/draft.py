"""One diff on its way to a plan: what the operations write and the checks read."""

from collections.abc import Callable, Iterable, Mapping
from typing import NoReturn

from attrs import Factory, define, evolve, frozen

from colony.cel.budget import charge
from colony.model.address import ROOT, Address
from colony.model.bundle import sha256
from colony.model.edge import Edge
from colony.model.json import JsonObject
from colony.model.node import Config, Node
from colony.model.template import Template
from colony.model.topology import Topology
from colony.model.violation import Violation
from colony.mutation import names
from colony.mutation.disk import Disk
from colony.mutation.facts import Facts, Folder
from colony.mutation.findings import Findings, Stage
from colony.mutation.graph import Graph
from colony.mutation.inverse import FileChange, Move, Park, Reversal, file_digest, restoring
from colony.mutation.plan import (
    Build,
    Contents,
    NewTemplate,
    PlanWarning,
    Rename,
    Rewrite,
    SeedRows,
    Step,
)

NO_FILES: Contents = {}

# What planning them costs, in steps of CEL, against the budget of a plan.
NODE_STEPS, EDGE_STEPS = 400, 50


class Abandoned(Exception):
    """The entry in hand cannot go on. Its violation is already among the findings."""


@frozen
class Drawn:
    """An edge that the diff asks for, and the one that stands for it afterwards."""

    edge: Edge
    standing: Edge
    pointer: str
    from_template: bool = False


@define
class Draft:
    graph: Graph
    facts: Facts
    disk: Disk
    document: JsonObject = Factory(dict)  # the body as it was submitted
    scope: Address = ROOT
    ctx: Mapping[str, object] = Factory(dict)
    pointer: str = ""  # of the entry in hand
    findings: Findings = Factory(Findings)

    claims: dict[Address, str] = Factory(dict)  # the paths that entries take, and which entry
    causes: dict[Address, str] = Factory(dict)  # the entry that changed something at an address
    retired: set[Address] = Factory(set)  # removed or swapped out: no longer to be wired
    born: dict[str, Node] = Factory(dict)  # by id, as they were made
    # By id: what a new node's template says, if that stood in the library before this diff.
    inherited: dict[str, JsonObject] = Factory(dict)
    broken: set[Address] = Factory(set)  # new, with a config that could not be read
    addressed: set[Address] = Factory(set)
    asleep: set[Address] = Factory(set)  # made dormant by this diff, so not woken by it
    disturbed: set[str] = Factory(set)  # ids of the nodes that move or get another config
    drawn: list[Drawn] = Factory(list)
    redirected: set[str] = Factory(set)  # ids of the edges that follow a swap or move
    successors: list[tuple[Node, Node]] = Factory(list)  # (old, new) of swaps and replacements
    env_read: set[str] = Factory(set)  # variables whose values went into the diff itself

    steps: list[Step] = Factory(list)
    reversals: list[Reversal] = Factory(list)  # one for each step that undo takes back, in order
    irreversible: list[str] = Factory(list)
    templates: list[NewTemplate] = Factory(list)
    templates_used: dict[str, Template] = Factory(dict)
    contents: dict[str, bytes] = Factory(dict)  # of the files that are replaced, by digest
    seed_rows: list[SeedRows] = Factory(list)
    changes: list[JsonObject] = Factory(list)
    warnings: list[PlanWarning] = Factory(list)  # those that only an operation can see

    @classmethod
    def on(cls, topology: Topology, facts: Facts, disk: Disk | None = None) -> "Draft":
        return cls(Graph(topology), facts, disk or Disk(facts.folder))

    @property
    def before(self) -> Topology:
        return self.graph.before

    def place(self, key: str) -> str:
        """The pointer to a member, such as `match/name`, of the entry in hand."""
        return f"{self.pointer}/{key}" if key else self.pointer

    def report(self, stage: Stage, code: str, key: str, message: str) -> None:
        self.findings.add(stage, [Violation(code, self.place(key), message)])

    def refuse(self, stage: Stage, code: str, key: str, message: str) -> NoReturn:
        self.report(stage, code, key, message)
        raise Abandoned

    def blame(self, *addresses: Address) -> str:
        """The entry that is most likely the cause of a fault at one of the addresses."""
        nearest = (*addresses, *(up for address in addresses for up in address.ancestors()))
        return next((self.causes[a] for a in nearest if a in self.causes), "/diff")

    def require_node(self, name: str, stage: Stage = Stage.POST_STATE_ADDRESSES) -> Node:
        """The node that `match.name` hits before the diff, which must still stand there."""
        address = self.scope.resolve(name)
        if (old := self.before.nodes.get(address)) is None:
            message = names.no_node(self.before, self.scope, address)
            self.refuse(stage, "match_no_hit", "match/name", message)
        if (node := self.graph.node(address)) is None or node.id != old.id:
            message = f"another entry of this diff moves or replaces {address}"
            self.refuse(Stage.POST_STATE_ADDRESSES, "naming_collision", "match/name", message)
        self.causes[address] = self.pointer
        return node

    def claim(self, address: Address, key: str) -> Address:
        """Take a path for a node. No other entry may take the same."""
        stage = Stage.POST_STATE_ADDRESSES
        if fault := names.name_fault(address):
            self.refuse(stage, "schema", key, fault)
        if self.claims.setdefault(address, self.pointer) != self.pointer:
            message = f"{address} is also claimed by {self.claims[address]}"
            self.refuse(stage, "naming_collision", key, message)
        if obstacle := self.disk.obstacle(address):
            self.refuse(stage, "naming_collision", key, f"{obstacle} is a file, not a folder")
        self.causes[address] = self.pointer
        return address

    def is_free(self, address: Address) -> bool:
        return not (self.graph.node(address) or self.disk.at(address))

    def build(self, node: Node, files: Mapping[str, bytes], *, into_folder: bool = False) -> None:
        charge(NODE_STEPS)
        self.steps.append(Build(node, files, self.pointer, into_folder))
        seeded = any(name.startswith("seed/") for name in files)
        self.disk.write(node.address, Folder(node.config.document, seeded))
        self.register(node)

    def register(self, node: Node) -> None:
        above = map(self.graph.node, node.address.ancestors())
        if not any(parent and parent.id in self.born for parent in above):
            self.reversals.append(Park(node.address, _cell_id(node)))
        self.born[node.id] = node
        self.graph.put(node)

    def rewrite(self, address: Address, document: JsonObject, files: Contents = NO_FILES) -> None:
        self.steps.append(Rewrite(address, document, {n: new for n, (_, new) in files.items()}))
        self.disk.write(address, evolve(self.disk.at(address) or Folder(), document=document))

    def reconfigure(self, node: Node, config: Config, files: Contents = NO_FILES) -> None:
        if config.document == node.config.document and not files:
            return
        reversal, withheld = restoring(node, _cell_id(node), config.document)
        changed = (FileChange(name, *map(file_digest, both)) for name, both in files.items())
        self.reversals.append(evolve(reversal, files=tuple(changed)))
        self.contents.update((sha256(was), was) for was, _ in files.values() if was is not None)
        self.irreversible += (f"the literal secret in {key} of {node.address}" for key in withheld)
        self.rewrite(node.address, config.document, files)
        self.disturbed.add(node.id)
        self.graph.put(evolve(node, config=config))

    def relocate(self, top: Node, target: Address) -> None:
        """Move a node with all below it. Edges stay where they are."""
        source = top.address
        self.steps.append(Rename(source, target))
        self.reversals.append(Move(target, source, _cell_id(top)))
        self.disk.rename(source, target)
        for node in self.graph.subtree(source):
            self.graph.vacate(node.address)
            self.graph.put(evolve(node, address=node.address.rebase(source, target)))
            self.disturbed.add(node.id)

    def parking_place(self, address: Address, label: str) -> Address:
        """`<name>~<label>`, or `<name>~<label>~2` and so on while a folder is in the way."""
        place, number = Address(f"{address}~{label}"), 1
        while self.disk.at(place):
            number += 1
            place = Address(f"{address}~{label}~{number}")
        return place

    def draw(self, edge: Edge, *, from_template: bool = False) -> None:
        charge(EDGE_STEPS)
        self.drawn.append(Drawn(edge, self.graph.add_edge(edge), self.pointer, from_template))
        self._note(edge)

    def drop_edges(self, edges: list[Edge]) -> None:
        self.graph.drop_edges(edges)
        for edge in edges:
            self._note(edge)

    def redirect(self, edges: Iterable[Edge], to: Callable[[Address], Address]) -> None:
        """Redraw each edge under a new id, with both ends passed through `to`."""
        for edge in edges:
            moved = evolve(
                edge, id=self.facts.new_id(), source=to(edge.source), target=to(edge.target)
            )
            self.drop_edges([edge])
            self.redirected.add(edge.id)
            self._note(self.graph.add_edge(moved))

    def _note(self, edge: Edge) -> None:
        self.causes.setdefault(edge.source, self.pointer)
        self.causes.setdefault(edge.target, self.pointer)


def _cell_id(node: Node) -> str | None:
    """Only a cell is known by its id for good. A hive is known by its path."""
    return None if node.is_hive else node.id
