"""What speaks against an agent's plan. Each of these findings holds it, whatever the score."""

from collections import Counter
from collections.abc import Callable, Container, Iterator

from attrs import frozen

from colony.model.address import Address
from colony.model.json import Json, JsonObject
from colony.model.node import Node
from colony.model.topology import Topology
from colony.mutation.capabilities import RUNS_COMMANDS
from colony.mutation.plan import Plan
from colony.runtime.rewiring import secrecy


@frozen
class Finding:
    code: str
    path: str | None
    what: str  # said of `path`, or of the whole mutation

    @property
    def message(self) -> str:
        return f"{self.path or 'It'} {self.what}."

    def to_json(self) -> JsonObject:
        return {"code": self.code, "severity": "high", "path": self.path, "message": self.message}


def places(plan: Plan) -> frozenset[Address]:
    """Both ends of each changed edge, and every node that changes in another way."""
    return plan.touched.union(plan.activated, plan.deactivated)


def of_power(
    plan: Plan, before: Topology, document: Json, guarded: Callable[[Node], bool]
) -> Iterator[Finding]:
    """What the colony could do afterwards, and what an undo would leave behind."""
    for wider in plan.widenings:
        yield Finding(wider.kind, wider.address, wider.detail)
    for name in sorted(secrecy.named(document)):
        yield Finding("secret", None, f"exposes ${{{name}}} from .env")
    if secrecy.spells_tokens(document):
        yield Finding("secret", None, "has a ctx that can spell an env token")
    for edge in plan.edges_added:
        if (target := plan.topology.nodes.get(edge.target)) and guarded(target):
            yield Finding("secret", edge.source, f"can reach a {target.type} cell")
    yield from _new_ways(plan, before, guarded)
    undrained = [note.message for note in plan.warnings if note.code == "error_not_drained"]
    for source in sorted({edge.source for edge in plan.edges_removed} & before.nodes.keys()):
        if any(message.startswith(f"{source} ") for message in undrained):
            yield Finding("drain", source, "loses the edge that takes its errors away")
    for part in plan.irreversible:
        yield Finding("irreversible", None, f"has a part that undo cannot reverse: {part}")


def _new_ways(plan: Plan, before: Topology, guarded: Callable[[Node], bool]) -> Iterator[Finding]:
    """Ways to a standing shell or vault that no drawn edge shows: through hives, or by a swap."""
    after, origins = plan.topology, {new: old for old, new in plan.moved}
    added = ((edge, after.nodes.get(edge.target)) for edge in plan.edges_added)
    edges = [e for e, end in added if end and (end.is_hive or end.type in RUNS_COMMANDS)]
    told = {wider.address for wider in plan.widenings if wider.kind == "shell"}
    for cell in after.cells() if edges else ():
        was = origins.get(cell.address, cell.address)
        shell = cell.type in RUNS_COMMANDS
        if was not in before.nodes or not (shell or guarded(cell)):
            continue
        had, has = _senders(before, was), _senders(after, cell.address)
        doors = {cell.address} | {a for a in has if a in after.nodes and after.nodes[a].is_hive}
        for source in sorted({edge.source for edge in edges if edge.target in doors}):
            if origins.get(source, source) not in had and not (shell and source in told):
                code = "shell" if shell else "secret"
                yield Finding(code, source, f"can reach a {cell.type} cell")


def _senders(topology: Topology, address: Address) -> set[Address]:
    """Whose mail can get there past hives alone. A condition is no bar: a sender sets the hop."""
    found: set[Address] = set()
    waiting = [address]
    while waiting:
        sources = {edge.source for edge in topology.edges_to(waiting.pop())} - found
        found |= sources
        waiting += (s for s in sources if (node := topology.nodes.get(s)) and node.is_hive)
    return found


def of_reach(plan: Plan, before: Topology, agent: str, agents: Container[str]) -> Iterator[Finding]:
    """An agent that is a cell belongs to its hive, and its trust goes with its address."""
    if agent.startswith("/"):
        hives = (before.nodes.get(up) for up in Address(agent).ancestors())
        home = next((node.address for node in hives if node and node.is_hive), Address("/"))
        for place in sorted(place for place in places(plan) if not home.contains(place)):
            yield Finding("reach", place, f"lies outside the proposer's hive {home}")
    for address in sorted({*plan.nodes_added, *plan.retuned, *(new for _, new in plan.moved)}):
        if address != agent and address in agents:
            yield Finding("impersonation", address, "is another agent, with trust of its own")


def footprint(plan: Plan, power: list[Finding]) -> Counter[str]:
    """What a person agrees to. It has no addresses, since those may hold a fresh id."""
    counts = Counter(
        "has a part that undo cannot reverse" if found.code == "irreversible" else found.what
        for found in power
    )
    counts["removes an edge"] = len(plan.edges_removed)
    counts["switches a node off"] = len(plan.deactivated)
    counts["moves a node"] = len(plan.moved)
    return +counts
