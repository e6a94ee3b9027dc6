"""The new ways that a plan opens to a power, or around a guard.

Whatever stands on a way may be what guards it: a cell, a condition or a modifier. So an edge that
leads to a power is a finding even if its sender could get there by other edges, and conditions
further on are no bar, since a sender writes its own hop. Every new path holds a new edge, so the
search starts at those edges and reads only what lies behind them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator

from colony.model.address import ROOT, Address
from colony.model.edge import Edge
from colony.model.node import Config, Node
from colony.model.powers import Declaration
from colony.model.topology import Topology
from colony.mutation.capabilities import changed_keys, powers_of
from colony.mutation.graph import between
from colony.mutation.plan import Plan
from colony.routing.offers import OfferGraph, OffersOf
from colony.runtime.gate.findings import Finding

_Stakes = dict[str, str]  # by the code of the finding: what a cell does


class Ways:
    def __init__(self, declare: Callable[[Node], Declaration], offers_of: OffersOf) -> None:
        self._declare = declare
        self._offers_of = offers_of
        self._known: dict[Address, tuple[Config, Declaration, _Stakes]] = {}

    def opened(self, plan: Plan, before: Topology) -> list[Finding]:
        after, origins = plan.topology, {new: old for old, new in plan.moved}
        for node in plan.nodes_dropped:
            self._known.pop(node.address, None)
        recoded = list(self._recoded(plan, before, origins))
        edges = {e.id: e for e in _rewired(plan) if not _stood(e, before, origins)}
        edges.update((edge.id, edge) for edge in _defaults_freed(plan, before, origins))
        found = list(self._around_guards(edges.values(), before, after, origins))
        for node, old in recoded:
            edges.update((edge.id, edge) for edge in after.edges_from(node.address))
            if old and _is_guard(old):
                found.append(Finding("guard", node.address, "is a guard, and gets new code"))
        for address in plan.activated:
            edges.update((e.id, e) for e in (*after.edges_to(address), *after.edges_from(address)))
        # All ways to a new cell are new, and the finding about its power says enough.
        fresh = set(plan.nodes_added) - before.nodes.keys()
        told = {(wider.address, wider.kind) for wider in plan.widenings if wider.address in fresh}
        found += self._to_powers(list(edges.values()), after, told)
        return list(dict.fromkeys(found))

    def _learn(self, node: Node) -> tuple[Declaration, _Stakes]:
        known = self._known.get(node.address)
        if known is None or known[0] is not node.config:
            declared = Declaration(powers=()) if node.is_hive else self._declare(node)
            powers = () if node.is_hive else reversed(powers_of(node, declared))
            stakes: _Stakes = {power.kind: power.what for power in powers}
            if declared.powers is None:
                stakes["undeclared"] = "does not say what it can do"
            if node.config.approve not in (None, "true"):
                stakes["approval"] = "lets the headers decide whether it waits for approval"
            known = self._known[node.address] = node.config, declared, stakes
        return known[1:]

    def _recoded(
        self, plan: Plan, before: Topology, origins: dict[Address, Address]
    ) -> Iterator[tuple[Node, Node | None]]:
        """The cells that run new code, each with what stood there. That code may send anything.

        So may a hive in the place of a cell, for it passes on whatever it gets.
        """
        for node in plan.nodes_put:
            old = before.nodes.get(origins.get(node.address, node.address))
            if old and (old.config is node.config or (old.is_hive and node.is_hive)):
                continue
            declared = self._learn(node)[0]
            if (
                old is None
                or old.id != node.id
                or (declared.code and set(changed_keys(old, node)) - declared.harmless)
            ):
                yield node, old

    def _to_powers(
        self, edges: list[Edge], after: Topology, told: Container[tuple[Address, str]]
    ) -> Iterator[Finding]:
        senders: dict[Address, list[Address]] = defaultdict(list)
        # For each kind of power, and each node that leads to one: the nearest cell that has it.
        nearest: dict[str, dict[Address, Node]] = defaultdict(dict)
        seen = dict.fromkeys(edge.target for edge in edges)
        for address in (waiting := list(seen)):
            if node := after.nodes.get(address):
                for code in self._learn(node)[1]:
                    if (address, code) not in told:
                        nearest[code][address] = node
            for edge in after.edges_from(address):
                senders[edge.target].append(address)
                if edge.target not in seen:
                    seen[edge.target] = None
                    waiting.append(edge.target)
        for code, leads in nearest.items():
            for address in (waiting := list(leads)):
                for sender in senders[address]:
                    if sender not in leads:
                        leads[sender] = leads[address]
                        waiting.append(sender)
            for edge in edges:
                if end := leads.get(edge.target):
                    what = f"gets a new way to a cell that {self._learn(end)[1][code]}"
                    yield Finding(code, edge.source, what, end.address)
        offers = OfferGraph(after, self._offers_of)
        for edge in (edge for edge in edges if edge.call):
            for node, offered, _ in offers.behind(edge):
                if not all(tool.read_only for tool in offered.tools):
                    yield Finding("tool", edge.source, "is offered a tool that acts", node.address)

    def _around_guards(
        self,
        edges: Iterable[Edge],
        before: Topology,
        after: Topology,
        origins: dict[Address, Address],
    ) -> Iterator[Finding]:
        """A guard counts even if what it guards has no power that Colony can see."""
        guards_of: dict[Address, set[Address]] = {}
        for edge in edges:
            target = origins.get(edge.target, edge.target)
            if target not in guards_of:
                guards_of[target] = self._guards(before, target)
            guards = guards_of[target]
            if guards and not _is_behind(after, edge.source, guards | {target}, origins):
                approves = any(before.nodes[guard].config.approve for guard in guards)
                code = "approval" if approves else "guard"
                yield Finding(code, edge.source, "gets a way around a guard", min(guards))

    def _guards(self, topology: Topology, address: Address) -> set[Address]:
        """The senders of a node, if they are all guards.

        A hive or a script that is its only sender may be a guard without saying so.
        """
        if address == ROOT or address not in topology.nodes:
            return set()
        sources = {e.source for e in topology.edges_to(address) if not address.contains(e.source)}
        # One that only answers this node is no way in.
        senders = [
            node
            for node in filter(None, map(topology.nodes.get, sources))
            if not (ways := topology.edges_to(node.address))
            or any(way.source != address for way in ways)
        ]
        only = senders[0] if len(senders) == 1 else None
        if (
            only
            and not only.address.contains(address)
            and (only.is_hive or self._learn(only)[0].code)
        ):
            return {only.address}
        return {node.address for node in senders} if all(map(_is_guard, senders)) else set()


def _is_guard(node: Node) -> bool:
    return node.config.approve is not None or bool(node.config.offers and node.config.offers.passes)


def _is_behind(
    topology: Topology, start: Address, guards: set[Address], origins: dict[Address, Address]
) -> bool:
    """Whether every way to `start` leads through one of `guards`, which are named as they were."""
    seen, met = {start}, False
    for address in (waiting := [start]):
        if origins.get(address, address) in guards:
            met = True
        elif address == ROOT or not (edges := topology.edges_to(address)):
            return False
        else:
            waiting += (fresh := {edge.source for edge in edges} - seen)
            seen |= fresh
    return met


def _rewired(plan: Plan) -> Iterator[Edge]:
    """Also the edges that a moved node finds at its new address."""
    after = plan.topology
    yield from plan.edges_added
    for _, address in plan.moved:
        yield from (*after.edges_to(address), *after.edges_from(address))


def _stood(edge: Edge, before: Topology, origins: dict[Address, Address]) -> bool:
    """Whether an edge between the same two nodes let all through that this one does."""
    source, target = (origins.get(end, end) for end in (edge.source, edge.target))
    return any(
        (old.modifier, old.call) == (edge.modifier, edge.call)
        and old.delay_ms <= edge.delay_ms
        and old.condition in (None, edge.condition)
        and old.default <= edge.default
        for old in between(before, source, target)
    )


def _defaults_freed(
    plan: Plan, before: Topology, origins: dict[Address, Address]
) -> Iterator[Edge]:
    """A default edge takes what a removed edge of its sender took."""
    after, moved = plan.topology, dict(plan.moved)
    senders = {
        moved.get(edge.source, edge.source) for edge in plan.edges_removed if not edge.default
    }
    for sender in sorted(senders):
        edges, had = after.edges_from(sender), before.edges_from(origins.get(sender, sender))
        kept = {(edge.condition, edge.call) for edge in edges if not edge.default}
        if any(not edge.default and (edge.condition, edge.call) not in kept for edge in had):
            yield from (edge for edge in edges if edge.default)
