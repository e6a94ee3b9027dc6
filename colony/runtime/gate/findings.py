"""What speaks against an agent's plan. Each of these findings holds it, whatever the score."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator

from attrs import frozen

from colony.model.address import Address
from colony.model.bundle import CHECKS
from colony.model.json import Json, JsonObject
from colony.model.topology import Topology
from colony.mutation.plan import Plan, Rewrite
from colony.runtime.rewiring import secrecy
from colony.runtime.rewiring.verdicts import Origin


@frozen
class Finding:
    code: str
    path: str | None
    what: str  # said of `path`, or of the whole mutation
    other: str | None = None  # the node that `what` speaks of

    @property
    def message(self) -> str:
        return f"{self.path or 'It'} {self.what}{f' ({self.other})' if self.other else ''}."

    def to_json(self) -> JsonObject:
        return {"code": self.code, "severity": "high", "path": self.path, "message": self.message}


def places(plan: Plan) -> frozenset[Address]:
    """Both ends of each changed edge, and every node that changes in another way."""
    return plan.touched.union(plan.activated, plan.deactivated)


def of_power(plan: Plan, before: Topology, document: Json) -> Iterator[Finding]:
    """What the colony could do afterwards, and what an undo would leave behind."""
    for wider in plan.widenings:
        yield Finding(wider.kind, wider.address, wider.detail)
    for name in sorted(secrecy.named(document)):
        yield Finding("secret", None, f"exposes ${{{name}}} from .env")
    if secrecy.spells_tokens(document):
        yield Finding("secret", None, "has a ctx that can spell an env token")
    undrained = [note.message for note in plan.warnings if note.code == "error_not_drained"]
    for source in sorted({edge.source for edge in plan.edges_removed} & before.nodes.keys()):
        if any(message.startswith(f"{source} ") for message in undrained):
            yield Finding("drain", source, "loses the edge that takes its errors away")
    for part in plan.irreversible:
        yield Finding("irreversible", None, f"has a part that undo cannot reverse: {part}")


def of_measures(plan: Plan, before: Topology, models: Iterable[Address]) -> Iterator[Finding]:
    """Changes to the cells that answer the judges. The planner refuses one to `checks.py`."""
    used = set(models)
    for address in (waiting := list(used)):
        node = before.nodes.get(address)
        for edge in before.edges_from(address):
            inward = node and node.is_hive and address.contains(edge.target)
            inside = any(hive in used for hive in address.ancestors())
            if (edge.call or inward or inside) and edge.target not in used:
                used.add(edge.target)
                waiting.append(edge.target)
    changed = {
        *(node.address for node in (*plan.nodes_put, *plan.nodes_dropped)),
        *(edge.source for edge in (*plan.edges_added, *plan.edges_removed)),
        *(step.address for step in plan.steps if isinstance(step, Rewrite)),
        *(seed.address for seed in plan.seed_rows),
        *plan.deactivated,
    }
    for address in sorted(changed & used):
        yield Finding("judge", address, f"answers a judge of {CHECKS}, and would change")


def of_sender(
    plan: Plan, before: Topology, origin: Origin, agents: Container[str]
) -> Iterator[Finding]:
    """A cell belongs to its hive, unless it was given a workshop. Trust goes with an address."""
    agent = origin.author or ""
    if origin.workshop == "supervised":
        yield Finding("workshop", None, "comes from a workshop, where customers' text can steer")
    if agent.startswith("/") and not origin.workshop:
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
