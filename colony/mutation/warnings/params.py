"""A change of cell that is also a silent change of params."""

from collections.abc import Iterator, Sequence

from colony.model.node import Node
from colony.model.template import Library
from colony.model.topology import Topology
from colony.mutation.drift import Origins, differing_params, tunables
from colony.mutation.plan import Plan, PlanWarning
from colony.mutation.warnings.fan_out import Rivals


def warn(
    plan: Plan,
    before: Topology,
    successors: Sequence[tuple[Node, Node]],
    rivals: Sequence[Rivals],
    library: Library,
) -> Iterator[PlanWarning]:
    origins, after = Origins(library), plan.topology
    for old, new in (*successors, *_stand_ins(plan, before, rivals)):
        differing = differing_params(old.config.document, new.config.document)
        # What merely differs between two templates is the point of the change.
        tuned = origins.drift(old)
        had = tunables(old.config.document)
        lost = [key for key in differing if key in had and (tuned is None or key in tuned)]
        if lost and old.type == new.type:
            former = "it has now" if old.address == new.address else f"{old.address} has"
            message = f"{new.address} will not have the {', '.join(lost)} that {former}"
            yield PlanWarning("param_drift", message)
    for address, changed in plan.retuned.items():
        node = after.nodes[address]
        if drifting := [key for key in origins.drift(node) or () if key in changed]:
            message = f"{address} will differ from its template in {', '.join(drifting)}"
            yield PlanWarning("param_drift", message)


def _stand_ins(
    plan: Plan, before: Topology, rivals: Sequence[Rivals]
) -> Iterator[tuple[Node, Node]]:
    """New cells that look like copies of one that the plan switches off or doubles."""
    after = plan.topology
    fresh = {address.name: after.nodes[address] for address in plan.nodes_added}
    for address in plan.deactivated:
        old, new = before.nodes.get(address), fresh.get(address.name)
        if old and new and not new.is_hive and old.id not in plan.forward:
            yield old, new
    for edge, standing, _ in rivals:
        old, new = before.nodes.get(standing.target), after.nodes.get(edge.target)
        if old and new and not new.is_hive and new.address not in before.nodes:
            yield old, new
