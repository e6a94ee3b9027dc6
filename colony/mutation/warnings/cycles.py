"""A cycle that nothing but the ttl ends, or that restores its ttl and counts nothing."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from colony.model.address import Address
from colony.model.edge import Edge
from colony.model.topology import Topology
from colony.mutation.plan import PlanWarning
from colony.mutation.probes import label
from colony.mutation.warnings.nearby import TooFar, walk

_COMPARISON = re.compile("[<>]")


def warn(topology: Topology, new_edges: Sequence[Edge]) -> Iterator[PlanWarning]:
    for edge in new_edges:
        if _closes(topology, edge, _always_fires):
            message = f"{label(edge)} closes a cycle without a condition, which only the ttl ends"
            yield PlanWarning("unbounded_cycle", message)
        elif edge.modifier and edge.modifier.restore_ttl and _closes(topology, edge, _uncounted):
            message = f"{label(edge)} restores the ttl in a cycle in which no condition has a limit"
            yield PlanWarning("unbounded_cycle", message)


def _always_fires(edge: Edge) -> bool:
    # No answer takes a call edge, and calls nest only so deep.
    return edge.condition in (None, "true") and not (edge.default or edge.call)


def _uncounted(edge: Edge) -> bool:
    return not _COMPARISON.search(edge.condition or "")


def _closes(topology: Topology, edge: Edge, open_: Callable[[Edge], bool]) -> bool:
    def returns(start: Address, goal: Address, backwards: bool) -> bool:
        met = walk(topology, start, open_, backwards=backwards)
        return any((e.source if backwards else e.target) == goal and open_(e) for e in met)

    if not open_(edge):
        return False
    for search in ((edge.target, edge.source, False), (edge.source, edge.target, True)):
        with suppress(TooFar):
            return returns(*search)
    return False
