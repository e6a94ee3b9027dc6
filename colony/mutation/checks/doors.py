"""A hive keeps its contract: each accepted lane has a door, each emitted lane an exit.

A call edge from the hive's own path is both: the answer returns there.

A new hive must also be given the lanes that it marks as required.
"""

from collections.abc import Iterator

from colony.model.boundary import Lane
from colony.model.edge import Edge
from colony.model.node import Node
from colony.model.topology import Topology
from colony.model.violation import Violation
from colony.mutation.change import Change
from colony.mutation.probes import equalities, may_take, probe, route_expression, stated_lane


def check(change: Change) -> Iterator[Violation]:
    for hive in change.touched_hives():
        judge = faults if change.standing_hive(hive.address) else _undelivered
        for fault in judge(change.after, hive):
            yield Violation("hive_contract", change.draft.blame(hive.address), fault)


def faults(topology: Topology, hive: Node) -> Iterator[str]:
    unit, boundary = hive.address, hive.config.boundary
    outgoing, incoming = topology.edges_from(unit), topology.edges_to(unit)
    if not outgoing and not incoming:
        return
    calls = [e for e in outgoing if e.call and e.target != unit and unit.contains(e.target)]
    for lane in (lane for lane in boundary.accepts if not lane.at):
        hop = {"route": lane.route}
        if any(may_take(edge, hop) for edge in calls):
            continue
        targets = (fired.edge.target for fired in probe(outgoing, hop))
        if not any(target != unit and unit.contains(target) for target in targets):
            yield f"{unit} accepts '{lane.route}', but no edge takes it inside — {lane.because}"
    for lane in (lane for lane in boundary.emits if not lane.at):
        inner = (edge for edge in incoming if edge.source != unit and unit.contains(edge.source))
        if not calls and not any(not edge.call and _is_exit(edge, lane) for edge in inner):
            yield f"{unit} emits '{lane.route}', but no edge brings it out — {lane.because}"


def _is_exit(edge: Edge, lane: Lane) -> bool:
    if route_expression(edge) is not None and stated_lane(edge) in (lane.route, None):
        return True
    return bool(probe((edge,), {"route": lane.route}))


def _undelivered(topology: Topology, hive: Node) -> Iterator[str]:
    unit = hive.address
    for lane in (lane for lane in hive.config.boundary.accepts if lane.required):
        points = (unit, *map(unit.resolve, lane.at))
        edges = (edge for point in points for edge in topology.edges_to(point))
        if not any(_delivers(edge, lane) for edge in edges if not unit.contains(edge.source)):
            yield f"{unit} requires the lane '{lane.route}', but no edge brings it — {lane.because}"


def _delivers(edge: Edge, lane: Lane) -> bool:
    if edge.lane is not None:
        return edge.lane == lane.route
    if route_expression(edge) is not None:
        return stated_lane(edge) in (lane.route, None)
    named = equalities(edge).get("hop.route", ())
    return lane.route in named or may_take(edge, {"route": lane.route})
