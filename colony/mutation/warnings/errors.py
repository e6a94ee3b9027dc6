"""A node that can report a failure, and no edge to take the report anywhere."""

from collections.abc import Iterator

from colony.model.edge import Edge
from colony.model.json import JsonObject
from colony.model.node import Node
from colony.model.topology import Topology
from colony.mutation.plan import Plan, PlanWarning
from colony.mutation.probes import equalities, may_take


def warn(plan: Plan, before: Topology) -> Iterator[PlanWarning]:
    after, edges = plan.topology, (*plan.edges_added, *plan.edges_removed)
    senders = {edge.source for edge in edges} | {edge.target for edge in plan.edges_added}
    origins = {new: old for old, new in plan.moved}
    for address in sorted(senders):
        node, old = after.nodes.get(address), before.nodes.get(origins.get(address, address))
        if node and _undrained(after, node) and not (old and _undrained(before, old)):
            message = f"{address} can report an error, but no edge takes that away from it"
            yield PlanWarning("error_not_drained", message)


def _undrained(topology: Topology, node: Node) -> bool:
    unit, failure = node.address, _failure(node)
    if failure is None or not node.active:
        return False
    out, into = topology.edges_from(unit), topology.edges_to(unit)
    leaving = [edge for edge in out if not (node.is_hive and unit.contains(edge.target))]
    entering = [edge for edge in into if not (node.is_hive and unit.contains(edge.source))]
    if any(edge.call for edge in (*entering, *leaving)) and all(edge.call for edge in entering):
        return False  # its errors return to whoever called
    return bool(out or into) and not any(not e.call and _takes(e, failure) for e in leaving)


def _failure(node: Node) -> JsonObject | None:
    """The hop of the node's error report, if it has one."""
    if node.is_hive:
        lanes = node.config.boundary.emits
        return {"route": "error"} if any(lane.route == "error" for lane in lanes) else None
    fields = {field.name: field for field in node.config.contract.emits_hop}
    if "route" in fields and "error" in (fields["route"].values or ()):
        return {"route": "error", "error_code": "failed"}
    if node.type == "llm":
        return {"finish_reason": "error", "error_code": "failed"}
    if node.type == "proxy" or ("error_code" in fields and "route" not in fields):
        return {"error_code": "failed"}
    return None


def _takes(edge: Edge, failure: JsonObject) -> bool:
    required = equalities(edge)
    if "hop.error_code" in required:
        return True
    for header, values in required.items():
        if header.startswith("hop.") and failure.get(header.removeprefix("hop.")) not in values:
            return False
    return may_take(edge, failure)
