"""An edge is not a tool: a model calls only what it has a schema for, and a call needs an edge.

This is about plain edges and `system.tools`. A call edge brings its schemas along.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

import orjson

from colony.model.address import Address
from colony.model.edge import Edge
from colony.model.node import Node
from colony.model.topology import Topology
from colony.mutation.facts import Facts
from colony.mutation.plan import Build, Plan, PlanWarning
from colony.mutation.probes import equalities, label, may_take
from colony.mutation.warnings.nearby import TooFar, walk

_PREFIX = "tools."


def warn(
    plan: Plan, before: Topology, new_edges: Sequence[Edge], facts: Facts
) -> Iterator[PlanWarning]:
    after = plan.topology
    builds = {s.node.id: s for s in plan.steps if isinstance(s, Build) and s.node.type == "llm"}
    origins = {new: old for old, new in plan.moved}

    def schemas(model: Node) -> Collection[str] | None:
        if model.id in builds:
            return _seeded(builds[model.id])
        standing = before.nodes.get(origins.get(model.address, model.address))
        return facts.tools(standing) if standing else None

    for edge in (edge for edge in new_edges if _tools(edge)):
        known = [(model, schemas(model)) for model in _callers(after, edge.source)]
        for tool in _tools(edge) if known else ():
            if all(names is not None and tool not in names for _, names in known):
                message = (
                    f"{label(edge)} routes the tool '{tool}', but {known[0][0].address} has no "
                    f"system.tools.{tool}, so the model will not call it"
                )
                yield PlanWarning("tool_without_schema", message)

    doubted = [
        (model, [tool for tool in _tools(edge) if tool in (schemas(model) or ())])
        for edge in plan.edges_removed
        if _tools(edge)
        for model in _callers(after, edge.source)
    ]
    doubted += [(n, sorted(schemas(n) or ())) for n in plan.nodes_put if n.id in builds]
    for model, tools in doubted:
        for tool in _unrouted(after, model, tools):
            message = f"{model.address} offers the tool '{tool}', but no edge routes a call to it"
            yield PlanWarning("schema_without_edge", message)


def _tools(edge: Edge) -> list[str]:
    return [] if edge.call else sorted(equalities(edge).get("hop.tool_name", ()))


def _is_model(topology: Topology, address: Address) -> bool:
    return address in topology.nodes and topology.nodes[address].type == "llm"


def _callers(topology: Topology, address: Address) -> list[Node]:
    """The nearest llm cells upstream. If the address is a hive that holds some, only those."""
    found = {address} if _is_model(topology, address) else set()
    met = walk(topology, address, lambda e: not _is_model(topology, e.source), backwards=True)
    try:
        found = found or {edge.source for edge in met if _is_model(topology, edge.source)}
    except TooFar:
        return []
    own = list(filter(address.contains, found))
    return [topology.nodes[model] for model in sorted(own or found)]


def _unrouted(topology: Topology, model: Node, tools: Iterable[str]) -> list[str]:
    if not model.active or not topology.edges_from(model.address):
        return []
    try:
        met = list(walk(topology, model.address, lambda e: not _is_model(topology, e.target)))
    except TooFar:
        return []
    return [tool for tool in tools if not any(_routes(edge, tool) for edge in met)]


def _routes(edge: Edge, tool: str) -> bool:
    required = equalities(edge)
    if "hop.tool_name" in required:
        return tool in required["hop.tool_name"]
    hop = {"route": "tool", "tool_name": tool}
    general = "tool" in required.get("hop.route", ()) or "tool_name" in (edge.condition or "")
    return (general or edge.call) and may_take(edge, hop)


def _seeded(build: Build) -> set[str]:
    names = set()
    for line in build.files.get("seed/system.jsonl", b"").splitlines():
        with suppress(orjson.JSONDecodeError):  # staging reports a bad seed, with its line
            match orjson.loads(line):
                case {"slot_path": str(slot)} if slot.startswith(_PREFIX):
                    names.add(slot.removeprefix(_PREFIX).removesuffix(".text"))
    return names
