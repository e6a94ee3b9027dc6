"""The planner's checks over a whole topology, for a boot. A pointer is the address at fault."""

from colony.model.topology import Topology
from colony.model.violation import Violation
from colony.mutation import activity
from colony.mutation.checks import doors, drains
from colony.mutation.checks.headers import Supply
from colony.mutation.checks.stated import lane_fault
from colony.routing.offers import OffersOf, clashes


def header_locality(topology: Topology) -> list[Violation]:
    """For the active cells that have an edge."""
    supply = Supply(topology)
    return [
        Violation("edge_schema", cell.address, fault)
        for cell in topology.cells()
        if cell.active and activity.is_connected(topology, cell)
        for fault in supply.cell_faults(cell)
    ]


def lanes_and_drains(topology: Topology) -> list[Violation]:
    supply, found = Supply(topology), list[Violation]()
    for hive in topology.hives():
        if hive.address == "/":
            continue
        broken = list(doors.faults(topology, hive))
        for edge in topology.edges_to(hive.address):
            broken += filter(None, (lane_fault(hive, edge), *supply.lane_faults(hive, edge)))
        found += (Violation("hive_contract", hive.address, fault) for fault in broken)
        undrained = drains.faults(topology, hive)
        found += (Violation("required_drain_missing", hive.address, f) for f in undrained)
    return found


def tool_names(topology: Topology, offers_of: OffersOf) -> list[Violation]:
    callers = sorted({edge.source for edge in topology.edges() if edge.call})
    found = clashes(topology, offers_of, callers)
    return [Violation("tool_name_clash", clash.sender, str(clash)) for clash in found]


def first_activity(topology: Topology) -> Topology:
    """Given every node active: derive what the ends of the edges reach. Dormant cells sleep."""
    ends = {end for edge in topology.edges() for end in (edge.source, edge.target)}
    suspects = activity.reached(topology, ends, topology.nodes)
    suspects.update(node.address for node in topology.cells() if node.dormant)
    return activity.with_activity(topology, activity.derive(topology, suspects))
