"""Whoever wires a lane or port with a required drain must also take away what comes back.

A call edge does that by itself.
"""

from collections.abc import Iterator

from colony.model.address import Address
from colony.model.boundary import LaneDrain, PortDrain
from colony.model.edge import Edge
from colony.model.json import JsonObject, dumps, dumps_sorted
from colony.model.node import Node
from colony.model.topology import Topology
from colony.model.violation import Violation
from colony.mutation.change import Change
from colony.mutation.probes import may_take, probe, stated_lane

_MAX_TRANSITS = 1000


def check(change: Change) -> Iterator[Violation]:
    for hive in change.touched_hives():
        for fault in faults(change.after, hive):
            yield Violation("required_drain_missing", change.draft.blame(hive.address), fault)


def faults(topology: Topology, hive: Node) -> Iterator[str]:
    unit = hive.address
    for drain in hive.config.boundary.drains:
        if isinstance(drain, LaneDrain) and _lane_is_open(topology, unit, drain):
            yield (
                f"'{drain.accepts}' is wired into {unit}, but no edge takes '{drain.emits}' "
                f"out of it — {drain.because}"
            )
        elif isinstance(drain, PortDrain) and _port_is_open(topology, unit, drain):
            yield (
                f"the port '{drain.port}' of {unit} is wired, but the hop {dumps(drain.hop)} "
                f"has no way out of the hive — {drain.because}"
            )


def _plain_entries(topology: Topology, unit: Address, end: Address) -> list[Edge]:
    return [e for e in topology.edges_to(end) if not (e.call or unit.contains(e.source))]


def _lane_is_open(topology: Topology, unit: Address, drain: LaneDrain) -> bool:
    entering = _plain_entries(topology, unit, unit)
    leaving = (edge for edge in topology.edges_from(unit) if not unit.contains(edge.target))
    return drain.accepts in map(stated_lane, entering) and not any(
        not edge.call and may_take(edge, {"route": drain.emits}) for edge in leaving
    )


def _port_is_open(topology: Topology, unit: Address, drain: PortDrain) -> bool:
    port = unit.resolve(drain.port)
    wired = bool(_plain_entries(topology, unit, port))
    return wired and not _leaves(topology, unit, port, drain.hop)


def _leaves(topology: Topology, unit: Address, sender: Address, hop: JsonObject) -> bool:
    seen: set[tuple[Address, str]] = set()
    for current, carried in (waiting := [(sender, hop)]):
        for fired in probe(topology.edges_from(current), carried):
            target = fired.edge.target
            if not unit.contains(target):
                return True
            state, node = (target, dumps_sorted(fired.hop)), topology.nodes.get(target)
            if node and node.is_hive and state not in seen and len(seen) < _MAX_TRANSITS:
                seen.add(state)
                waiting.append((target, fired.hop))
    return False
