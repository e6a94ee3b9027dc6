"""What lies behind a call edge: offers, followed through hives and through cells that pass them on.

A sender can use exactly what its edges lead to, so this one walk decides both what a caller is
shown and which edge a request takes.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeAlias

from colony.cel.budget import charge
from colony.model.address import Address
from colony.model.edge import Edge
from colony.model.json import JsonObject
from colony.model.node import Node
from colony.model.offers import NOTHING, Available, Offers, Tool
from colony.model.topology import Topology
from colony.routing.edges import OutEdges

OffersOf: TypeAlias = Callable[[Node], Offers]

# Hives that are wired to each other in many ways have very many paths through them.
MAX_STEPS = 10_000
_STEP_COST = 10  # in steps of CEL


def declared(node: Node) -> Offers:
    return node.config.offers or NOTHING


class Provider(NamedTuple):
    node: Node
    offers: Offers
    path: tuple[Edge, ...]

    @property
    def unconditional(self) -> bool:
        return all(edge.condition is None for edge in self.path)

    def serves(self, hop: JsonObject) -> bool:
        if "tool_name" in hop:
            return any(tool.name == hop["tool_name"] for tool in self.offers.tools)
        wanted = self.offers.model if hop.get("route") == "model" else self.offers.embeddings
        return wanted and hop.get("model_cell") in (None, self.node.address)


def is_request(hop: JsonObject) -> bool:
    """Whether it asks for a tool or a model, and so takes only an edge that offers that."""
    return "tool_name" in hop or hop.get("route") in ("model", "embeddings")


class OfferGraph:
    """Good for one topology, and for as long as no cell's offers change."""

    def __init__(self, topology: Topology, offers_of: OffersOf) -> None:
        self._topology = topology
        self._offers_of = offers_of
        self._behind: dict[str, list[Provider]] = {}
        self._compiled: dict[str, OutEdges] = {}
        self._constant: dict[Address, Available] = {}

    def behind(self, edge: Edge) -> list[Provider]:
        if edge.id not in self._behind:
            steps = islice(self._walk((edge,)), MAX_STEPS)
            self._behind[edge.id] = [step for step in steps if step is not None]
        return self._behind[edge.id]

    def providers(self, sender: Address) -> list[Provider]:
        """Of a hive, what it offers to the outside."""
        node, edges = self._topology.nodes.get(sender), self._topology.edges_from(sender)
        if node and node.is_hive:
            return [p for e in edges if sender.contains(e.target) for p in self.behind(e)]
        return [provider for edge in edges if edge.call for provider in self.behind(edge)]

    def serves(self, edge: Edge, context: JsonObject, hop: JsonObject) -> bool:
        """Whether a request that has crossed `edge`, with these headers now, finds a provider."""
        fitting = (provider for provider in self.behind(edge) if provider.serves(hop))
        return any(self._lets_pass(provider.path[1:], context, hop) for provider in fitting)

    def available(self, sender: Address, context: JsonObject) -> Available:
        if sender in self._constant:
            return self._constant[sender]
        providers, tools = self.providers(sender), dict[str, Tool]()
        models, embedders = list[Address](), list[Address]()
        for node, offers, path in providers:
            for tool in offers.tools:
                if self._lets_pass(path, context, {"route": "tool", "tool_name": tool.name}):
                    tools.setdefault(tool.name, tool)
            for route, offered, found in (
                ("model", offers.model, models),
                ("embeddings", offers.embeddings, embedders),
            ):
                hop = {"route": route, "model_cell": node.address}
                if offered and node.address not in found and self._lets_pass(path, context, hop):
                    found.append(node.address)
        available = Available(tools, tuple(models), tuple(embedders))
        if all(provider.unconditional for provider in providers):
            self._constant[sender] = available
        return available

    def _lets_pass(self, path: Iterable[Edge], context: JsonObject, hop: JsonObject) -> bool:
        for edge in path:
            if edge.condition is None and edge.modifier is None:
                continue
            if edge.id not in self._compiled:
                self._compiled[edge.id] = OutEdges((edge,))
            if not (fired := self._compiled[edge.id].fire(context, hop, [])):
                return False
            _, context, hop = fired[0]
        return True

    def _walk(self, path: tuple[Edge, ...]) -> Iterator[Provider | None]:
        """Yields once for each step, so that the caller can bound the work."""
        waiting = [path]
        while waiting:
            path = waiting.pop()
            source, address = path[-1].source, path[-1].target
            node = self._topology.nodes.get(address)
            if node is None or not node.active or any(edge.source == address for edge in path):
                yield None
                continue
            edges, offers = self._topology.edges_from(address), NOTHING
            charge(_STEP_COST + len(edges))
            if not node.is_hive:
                offers = self._offers_of(node)
                onward = [edge for edge in edges if edge.call and offers.passes]
            elif address.contains(source):
                onward = [edge for edge in edges if edge.call and not address.contains(edge.target)]
            else:
                onward = [edge for edge in edges if address.contains(edge.target)]
            offering = offers.tools or offers.model or offers.embeddings or not offers.known
            yield Provider(node, offers, path) if offering else None
            waiting += ((*path, edge) for edge in reversed(onward))


class Clash(NamedTuple):
    sender: Address
    tool: str
    first: Address
    second: Address

    def __str__(self) -> str:
        return (
            f"{self.sender} would be offered two tools named '{self.tool}', by {self.first} and by "
            f"{self.second}. Rename one, or give one of the edges a condition."
        )


def clashes(topology: Topology, offers_of: OffersOf, senders: Iterable[Address]) -> list[Clash]:
    """Two tools of one name that no condition can tell apart."""
    graph, found = OfferGraph(topology, offers_of), []
    for sender in senders:
        owners: dict[str, Address] = {}
        edges = (edge for edge in topology.edges_from(sender) if edge.call and not edge.default)
        for provider in (p for edge in edges for p in graph.behind(edge) if p.unconditional):
            address = provider.node.address
            for tool in provider.offers.tools:
                if (first := owners.setdefault(tool.name, address)) != address:
                    found.append(Clash(sender, tool.name, first, address))
    return found
