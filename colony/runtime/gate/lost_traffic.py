"""Which logged messages a plan would turn into dead letters.

A message can meet a new death only on an edge that goes, on a new one that may lead nowhere or
cost too much, or at a node that goes or passes it on to such a place. Only those messages are
routed again, so most plans cost no replay at all.
"""

from __future__ import annotations

import re
import time
from collections import defaultdict
from typing import NamedTuple

import trio

from colony.model.address import Address
from colony.model.edge import Edge
from colony.model.message import EXTERNAL
from colony.model.topology import Topology
from colony.mutation.plan import Plan
from colony.mutation.replay import Logged, replay
from colony.routing.edges import OutEdges
from colony.routing.offers import OffersOf
from colony.runtime.core.services import Services
from colony.runtime.gate.findings import Finding
from colony.runtime.gate.recent import Recent

REPLAYED = 64
MAX_COST = 500_000  # steps of CEL for the whole replay, for which other mutations wait
_INLINE_SECONDS = 0.001
_MACRO = re.compile(r"\b(all|exists|exists_one|map|filter|matches)\s*\(")


class _Dangers(NamedTuple):
    edges: dict[Address, list[Edge]]  # by source
    nodes: set[Address]  # where a message may die on arrival, or further on


async def find(
    services: Services, recent: Recent, plan: Plan, before: Topology, offers_of: OffersOf
) -> list[Finding]:
    dangers = _dangers(plan, before)
    if not any(dangers):
        return []
    emissions = await recent.of(dangers.edges, dangers.nodes, REPLAYED)
    risky: dict[str, OutEdges] = {s: OutEdges(tuple(edges)) for s, edges in dangers.edges.items()}

    def exposed(logged: Logged) -> bool:
        sender = logged.sender
        return sender == EXTERNAL or bool(risky[sender].fire(logged.context, logged.hop, []))

    def deaths() -> list[Finding]:
        replayed = replay(
            before,
            plan.topology,
            filter(exposed, emissions),
            services.settings,
            bridged=services.options.bridged,
            offers_of=offers_of,
            steps=MAX_COST,
        )
        if replayed.get("unfinished"):
            return [Finding("too_costly", None, "makes routing too costly to replay")]
        if not (dead := replayed["newly_dead"]):
            return []
        what = f"would lose traffic: {dead} of {len(emissions)} replayed messages die"
        return [Finding("traffic_dies", replayed["examples"][0]["from"], what)]

    # Conditions that stand already run on this thread anyway. Proposed ones may cost anything.
    deadline = 0 if plan.edges_added else time.monotonic() + _INLINE_SECONDS
    if all(time.monotonic() < deadline and not exposed(logged) for logged in emissions):
        return []
    return await trio.to_thread.run_sync(deaths)


def _dangers(plan: Plan, before: Topology) -> _Dangers:
    after = plan.topology.nodes
    doubtful = [
        edge
        for edge in plan.edges_added
        if not (target := after.get(edge.target))
        or target.is_hive
        or not target.active
        or _loops(edge)
    ]
    dangers = _Dangers(defaultdict(list), set())
    waiting = [*plan.edges_removed, *doubtful]

    def endanger(address: Address) -> None:
        if address not in dangers.nodes:
            dangers.nodes.add(address)
            waiting.extend(before.edges_to(address))

    for address in (*plan.deactivated, *(old for old, _ in plan.moved)):
        endanger(address)
    for address, keys in plan.retuned.items():
        if after[address].is_hive or "cell.offers" in keys:
            endanger(address)
    while waiting:
        edge = waiting.pop()
        source = before.nodes.get(edge.source)
        if source and source.is_hive:
            endanger(edge.source)
        elif source:
            dangers.edges[edge.source].append(edge)
    return dangers


def _loops(edge: Edge) -> bool:
    """Whether its CEL may cost enough to use up the budget of an emission."""
    pairs = (*edge.modifier.set_context, *edge.modifier.set_hop) if edge.modifier else ()
    return any(_MACRO.search(text) for text in (edge.condition or "", *(text for _, text in pairs)))
