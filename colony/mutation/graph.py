"""A topology under change. Changes lie on top of the old value, which is never copied."""

from collections.abc import Iterable

from colony.cel.budget import charge
from colony.model.address import Address
from colony.model.edge import Edge, EdgeKey
from colony.model.node import Node
from colony.model.topology import Topology


class Graph:
    def __init__(self, before: Topology) -> None:
        self.before = before
        self.nodes: dict[Address, Node | None] = {}  # None: vacated
        self.added: dict[EdgeKey, Edge] = {}
        self.removed: dict[str, Edge] = {}
        self._added_at: dict[Address, dict[str, Edge]] = {}
        self._standing: dict[tuple[Address, Address], dict[str | None, list[Edge]]] = {}

    def node(self, address: Address) -> Node | None:
        return self.nodes[address] if address in self.nodes else self.before.nodes.get(address)

    def subtree(self, top: Address) -> list[Node]:
        """Parents first."""
        standing = [n for n in self.before.subtree(top) if n.address not in self.nodes]
        changed = [n for n in self.nodes.values() if n and top.contains(n.address)]
        return sorted((*standing, *changed), key=lambda node: node.address.segments)

    def put(self, node: Node) -> None:
        self.nodes[node.address] = node

    def vacate(self, address: Address) -> None:
        self.nodes[address] = None

    def edges_touching(self, *addresses: Address) -> list[Edge]:
        """Those of one sender come in the order in which they fire."""
        found: dict[str, Edge] = {}
        for standing in (self.before.edges_from, self.before.edges_to):
            for address in addresses:
                found.update((e.id, e) for e in standing(address) if e.id not in self.removed)
        for address in addresses:
            found.update(self._added_at.get(address, {}))
        return list(found.values())

    def edges_under(self, top: Address) -> list[Edge]:
        """With an end at or below `top`, empty slots included."""
        return self.edges_touching(*endpoints(self.subtree(top)))

    def edges_between(self, source: Address, target: Address) -> list[Edge]:
        standing = (e for e in between(self.before, source, target) if e.id not in self.removed)
        added = min(self._added_at.get(source, {}), self._added_at.get(target, {}), key=len)
        return [*standing, *(e for e in added.values() if (e.source, e.target) == (source, target))]

    def twin(self, edge: Edge) -> Edge | None:
        """The edge that is equal to this one in every term but its lane."""
        if edge.key in self.added:
            return self.added[edge.key]
        if (ends := (edge.source, edge.target)) not in self._standing:
            by_condition = self._standing[ends] = {}
            for standing in between(self.before, *ends):
                by_condition.setdefault(standing.condition, []).append(standing)
        alike = self._standing[ends].get(edge.condition, [])
        charge(len(alike))
        return next((e for e in alike if e.key == edge.key and e.id not in self.removed), None)

    def add_edge(self, edge: Edge) -> Edge:
        """Returns the edge that stands afterwards, which is its twin if it has one."""
        if twin := self.twin(edge):
            return twin
        self.added[edge.key] = edge
        for end in (edge.source, edge.target):
            self._added_at.setdefault(end, {})[edge.id] = edge
        return edge

    def drop_edges(self, edges: Iterable[Edge]) -> None:
        for edge in edges:
            if self.added.get(edge.key) is edge:
                del self.added[edge.key]
                for end in {edge.source, edge.target}:
                    del self._added_at[end][edge.id]
            else:
                self.removed[edge.id] = edge

    def changed_edges(self) -> list[Edge]:
        return [*self.added.values(), *self.removed.values()]

    def result(self, version: int) -> Topology:
        return self.before.changed(
            put=[node for node in self.nodes.values() if node],
            drop=[a for a, node in self.nodes.items() if not node and a in self.before.nodes],
            add_edges=self.added.values(),
            remove_edges=self.removed.values(),
            version=version,
        )


def between(topology: Topology, source: Address, target: Address) -> list[Edge]:
    fewer = min(topology.edges_from(source), topology.edges_to(target), key=len)
    charge(len(fewer))
    return [edge for edge in fewer if edge.target == target and edge.source == source]


def endpoints(nodes: Iterable[Node]) -> list[Address]:
    """The addresses of the nodes and of the slots that they declare."""
    return [
        address
        for node in nodes
        for address in (node.address, *map(node.address.resolve, node.config.boundary.slots))
    ]


def crosses(edge: Edge, unit: Address) -> bool:
    return unit.contains(edge.source) != unit.contains(edge.target)


def is_endpoint(topology: Topology, address: Address) -> bool:
    return (
        address in topology.nodes
        or address.startswith("/colony/")
        or topology.slot(address) is not None
    )
