"""Header locality: what a cell requires in its headers can reach it.

A required hop key must come over every incoming edge, and there must be one. A required context
key needs one backward path to where it is set. So does each context key of a lane that an edge
states.

A call edge brings the headers of a tool call and of a conversation, and an answer needs no edge.
"""

from collections.abc import Iterable, Iterator

from colony.model.address import Address
from colony.model.edge import Edge, Modifier
from colony.model.node import Node
from colony.model.topology import Topology
from colony.model.violation import Violation
from colony.mutation.change import Change
from colony.mutation.lanes import accepted
from colony.mutation.probes import label, stated_lane
from colony.mutation.survey import survey_of

_PLAIN = Modifier()
_HOP_OF_A_CALL = ("route", "tool_name", "tool_call_id")
_CONTEXT_OF_A_CALL = ("channel", "user_id")


class Supply:
    """Which headers arrive where in one topology."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        # For each key, the addresses whose answer an earlier search has settled.
        self._hop: dict[str, set[Address]] = {}
        self._context: dict[str, dict[Address, bool]] = {}

    def hop_gap(self, address: Address, key: str) -> Edge | None:
        """An edge over which a message without the key can come, perhaps through hives."""
        whole, seen = self._hop.setdefault(key, set()), {address}
        for current in (waiting := [address]):
            for edge in () if current in whole else self._topology.edges_to(current):
                modifier, sender = edge.modifier or _PLAIN, self._topology.nodes.get(edge.source)
                if key in modifier.delete_hop:
                    return edge
                if key in dict(modifier.set_hop) or sender is None:
                    continue
                if edge.call and key in _HOP_OF_A_CALL:
                    continue
                if not sender.is_hive:
                    if all(field.name != key for field in sender.config.contract.emits_hop):
                        return edge
                elif sender.address not in seen:
                    seen.add(sender.address)
                    waiting.append(sender.address)
        whole.update(seen)
        return None

    def has_context(self, address: Address, key: str) -> bool:
        known = self._context.setdefault(key, {})
        towards: dict[Address, Address | None] = {address: None}
        for current in (waiting := [address]):
            if known.get(current) is False:
                continue
            if known.get(current) or self._sets_context(current, key):
                step: Address | None = current
                while step is not None:
                    known[step], step = True, towards[step]
                return True
            for edge in self._topology.edges_to(current):
                if edge.source not in towards and not _deletes(edge, key):
                    towards[edge.source] = current
                    waiting.append(edge.source)
        known.update(dict.fromkeys(towards, False))
        return False

    def _sets_context(self, address: Address, key: str) -> bool:
        node = self._topology.nodes.get(address)
        if node and key in node.config.contract.ingress_context:
            return True
        if key in _CONTEXT_OF_A_CALL and self._calls(address):
            return True
        return any(_sets(edge, key) for edge in self._topology.edges_to(address))

    def _calls(self, address: Address) -> bool:
        return any(edge.call for edge in self._topology.edges_from(address))

    def cell_faults(self, cell: Node) -> Iterator[str]:
        address, contract = cell.address, cell.config.contract
        for key in (field.name for field in contract.consumes_hop if field.required):
            if not (self._topology.edges_to(address) or self._calls(address)):
                yield f"{address} requires hop.{key}, but no edge leads to it"
            elif gap := self.hop_gap(address, key):
                yield (
                    f"{address} requires hop.{key}, which {label(gap)} does not supply. "
                    "Set it with set_hop, or list it in the sender's emits.hop."
                )
        for key in (field.name for field in contract.consumes_context if field.required):
            if not self.has_context(address, key):
                yield f"{address} requires context.{key}, but no edge on a way to it sets that"

    def lane_faults(self, hive: Node, edge: Edge) -> Iterator[str]:
        """For an edge onto the hive's own path."""
        if not hive.config.boundary.accepts or hive.address.contains(edge.source):
            return
        lane, sender = accepted(hive, stated_lane(edge)), self._topology.nodes.get(edge.source)
        if not lane or (sender and sender.is_hive and not self._topology.edges_to(edge.source)):
            return
        for key in lane.context:
            if not _sets(edge, key) and (
                _deletes(edge, key) or not self.has_context(edge.source, key)
            ):
                yield (
                    f"lane '{lane.route}' of {hive.address} needs context.{key}, which neither "
                    f"{label(edge)} nor an edge before it sets — {lane.because}"
                )


def check(change: Change) -> Iterator[Violation]:
    draft, after = change.draft, change.after
    supply = Supply(after)
    asked = [drawn for drawn in draft.drawn if not drawn.from_template]
    named = {end for drawn in asked for end in (drawn.edge.source, drawn.edge.target)}
    ends = {end for edge in draft.graph.changed_edges() for end in (edge.source, edge.target)}
    starved = _starved(change, supply)
    nodes = [n for a in sorted({*ends, *starved, *draft.graph.nodes}) if (n := after.nodes.get(a))]
    for node in nodes:
        wired = after.edges_to(node.address) or after.edges_from(node.address)
        # What a diff switches off keeps its inner wiring, and is judged when it comes back.
        if wired and (node.active or node.address in named or change.is_born(node)):
            for fault in supply.cell_faults(node):
                yield Violation("edge_schema", draft.blame(node.address), fault)

    edges = {drawn.standing: drawn.pointer for drawn in asked}
    exposed = {*starved, *(new.address for _, new in change.redeclared_hives())}
    for node in nodes:
        if node.active and node.address in exposed and node.config.boundary.accepts:
            for edge in after.edges_to(node.address):
                edges.setdefault(edge, draft.blame(node.address))
    for edge, pointer in edges.items():
        if hive := change.standing_hive(edge.target):
            for fault in supply.lane_faults(hive, edge):
                yield Violation("hive_contract", pointer, fault)


def _starved(change: Change, supply: Supply) -> set[Address]:
    """Everything downstream of a place at which a required header used to arrive and does not."""
    graph, after, survey = change.draft.graph, change.after, survey_of(change.after)
    earlier = Supply(change.before)
    # Another cell at a standing address may emit other headers.
    renewed = [
        node.address
        for node in change.changed_nodes()
        if (old := change.before.nodes.get(node.address)) and old.id != node.id
    ]
    found = {edge.target for address in renewed for edge in after.edges_from(address)}
    entered = found | {edge.target for edge in graph.added.values()}
    hives = [a for a in entered if a in after.nodes and after.nodes[a].is_hive]
    for key in survey.hop_keys:
        lost = (a for a in hives if not earlier.hop_gap(a, key) and supply.hop_gap(a, key))
        found |= _downstream(after, lost, through_cells=False)
    left = {*renewed, *(edge.target for edge in graph.removed.values())}
    for key in survey.context_keys:
        lost = (a for a in left if not supply.has_context(a, key) and earlier.has_context(a, key))
        found |= _downstream(after, lost, through_cells=True)
    return found


def _downstream(
    topology: Topology, starts: Iterable[Address], *, through_cells: bool
) -> set[Address]:
    seen = set(starts)
    for current in (waiting := list(seen)):
        node = topology.nodes.get(current)
        for edge in (
            topology.edges_from(current) if through_cells or (node and node.is_hive) else ()
        ):
            if edge.target not in seen:
                seen.add(edge.target)
                waiting.append(edge.target)
    return seen


def _deletes(edge: Edge, key: str) -> bool:
    return edge.modifier is not None and key in edge.modifier.delete_context


def _sets(edge: Edge, key: str) -> bool:
    modifier = edge.modifier
    return modifier is not None and key in dict(modifier.set_context) and not _deletes(edge, key)
