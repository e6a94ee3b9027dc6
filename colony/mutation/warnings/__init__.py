"""What is legal in a plan but probably not meant. A warning never refuses anything."""

from collections.abc import Iterator, Sequence

from colony.model.node import Node
from colony.mutation.change import Change
from colony.mutation.plan import Plan, PlanWarning
from colony.mutation.warnings import cycles, errors, fan_out, misspelt, newborn, params, tools


def warnings(
    plan: Plan, changes: Sequence[Change], successors: Sequence[tuple[Node, Node]]
) -> Iterator[PlanWarning]:
    before, facts = changes[0].before, changes[-1].draft.facts
    asked = [drawn for c in changes for drawn in c.draft.drawn if not drawn.from_template]
    added = {edge.id for edge in plan.edges_added}
    new_edges = [drawn.edge for drawn in asked if drawn.edge.id in added]
    rivals = list(fan_out.rivals(plan.topology, new_edges))
    yield from (warning for change in changes for warning in change.draft.warnings)
    yield from misspelt.keys(changes)
    yield from misspelt.params(plan, before, facts)
    # These quote parts of an expression, and so would show parts of a value from `.env`.
    if not any(change.draft.env_read for change in changes):
        yield from misspelt.edges(plan.topology, new_edges)
        # A deploy draws its edges as a template does.
        for drawn in (d for c in changes for d in c.draft.drawn if d.from_template):
            if facts.by_operator and drawn.edge.id in added:
                yield from misspelt.expressions(plan.topology, drawn.edge)
        yield from misspelt.hives(plan, changes)
        yield from newborn.warn(plan, new_edges)
    yield from fan_out.warn(rivals)
    yield from fan_out.duplicates(asked)
    yield from tools.warn(plan, before, new_edges, facts)
    yield from errors.warn(plan, before)
    yield from params.warn(plan, before, successors, rivals, facts.library)
    yield from cycles.warn(plan.topology, new_edges)
