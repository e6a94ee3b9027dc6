"""A message that would now take two ways: the usual result of a half-finished rewiring."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from colony.model.edge import Edge
from colony.model.json import JsonObject
from colony.model.topology import Topology
from colony.mutation.draft import Drawn
from colony.mutation.plan import PlanWarning
from colony.mutation.probes import equalities, label, may_take

_SELECTORS = {"hop.tool_name": "tool", "hop.route": "lane"}


class Rivals(NamedTuple):
    new: Edge
    standing: Edge
    over: str


def rivals(topology: Topology, new_edges: Sequence[Edge]) -> Iterator[Rivals]:
    new_ids = {edge.id for edge in new_edges}
    for new in new_edges:
        ours = equalities(new)
        if (header := next((header for header in _SELECTORS if header in ours), None)) is None:
            continue
        for value in sorted(ours[header]):
            # Searching the text first spares a busy sender's edges from being compiled.
            out = topology.edges_from(new.source)
            for other in [e for e in out if e.condition and value in e.condition]:
                if other.id in new_ids or other.default != new.default:
                    continue
                if new.call != other.call or (new.call and _is_offered(header, value)):
                    continue  # a copy beside a call is meant, and an offer picks one edge
                if value in equalities(other).get(header, ()) and _overlap(
                    new, other, header, value
                ):
                    yield Rivals(new, other, f"{_SELECTORS[header]} '{value}'")


def _is_offered(header: str, value: str) -> bool:
    return header == "hop.tool_name" or value in ("tool", "model", "embeddings")


def _overlap(one: Edge, other: Edge, header: str, value: str) -> bool:
    """Whether both take the simplest message that meets the equalities of both."""
    ours, theirs = equalities(one), equalities(other)
    headers: dict[str, JsonObject] = {"hop": {}, "context": {}}
    for name, allowed in {**ours, **theirs}.items():
        if not (values := allowed & ours.get(name, allowed)):
            return False
        part, _, key = name.partition(".")
        headers[part][key] = value if name == header else min(values)
    return all(may_take(edge, headers["hop"], headers["context"]) for edge in (one, other))


def warn(found: Iterable[Rivals]) -> Iterator[PlanWarning]:
    for new, standing, over in found:
        message = f"{label(new)} fires together with the standing {label(standing)} on the {over}"
        yield PlanWarning("fan_out", message)


def duplicates(asked: Iterable[Drawn]) -> Iterator[PlanWarning]:
    for drawn in asked:
        if drawn.standing is not drawn.edge:
            message = (
                f"{label(drawn.edge)} is there already with the same terms, and stays one edge"
            )
            yield PlanWarning("duplicate_edge", message)
