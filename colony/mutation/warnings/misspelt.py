"""What is legal only because nothing reads it: a stray key, name, lane or param."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from itertools import islice

from colony.cel import compile_expression
from colony.model.edge import Edge
from colony.model.faults import dotted, pointer_to
from colony.model.json import Json, JsonObject
from colony.model.node import Node
from colony.model.structure import suggestion
from colony.model.topology import Topology
from colony.mutation.blueprint import block
from colony.mutation.change import Change
from colony.mutation.lanes import lanes
from colony.mutation.plan import Plan, PlanWarning
from colony.mutation.probes import equalities, label

_BODY_KEYS = ("scope", "ctx", "diff", "if_graph_version", "proposal")
_NODE_MATCH = ("name",)
_EDGE_MATCH = ("from", "to", "condition", "modifier", "default", "call", "delay_ms")
# The keys of an entry, and those of its `match`.
_ENTRY_KEYS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "add_templates": (("name", "files"), ()),
    "add_nodes": (("name", "template", "adopt", "override_params", "birth"), ()),
    "swap_nodes": (("match", "with"), _NODE_MATCH),
    "move_nodes": (("match", "to", "subtree"), _NODE_MATCH),
    "replace_nodes": (("match", "with"), _NODE_MATCH),
    "remove_nodes": (("match", "subtree"), _NODE_MATCH),
    "remove_edges": (("match",), _EDGE_MATCH),
    "add_edges": ((*_EDGE_MATCH, "lane"), ()),
    "seed_rows": (("target", "table", "rows"), ()),
}
_MOST_KEYS = 20  # each costs a search for the near name


def keys(changes: Sequence[Change]) -> Iterator[PlanWarning]:
    stray = (found for change in changes for found in _stray_keys(change.draft.document))
    for pointer, key, known in islice(stray, _MOST_KEYS):
        misplaced = not pointer and key in _ENTRY_KEYS
        hint = " An operation belongs in 'diff'." if misplaced else suggestion(key, list(known))
        place = dotted(pointer_to(pointer, key).removeprefix("/diff" if pointer else ""))
        yield PlanWarning("ignored_key", f"{place} is ignored.{hint}")


def _stray_keys(body: JsonObject) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    objects: list[tuple[str, Json, tuple[str, ...]]] = [("", body, _BODY_KEYS)]
    for operation, entries in block(body, "diff").items():
        own, matched = _ENTRY_KEYS[operation]
        for index, entry in enumerate(entries or ()):
            pointer = f"/diff/{operation}/{index}"
            objects.append((pointer, entry, own))
            if matched:
                objects.append((f"{pointer}/match", entry["match"], matched))
    for pointer, given, known in objects:
        # A leading `_` is how people write a comment in JSON.
        yield from ((pointer, k, known) for k in given if k not in known and k[:1] != "_")


def edges(topology: Topology, new_edges: Sequence[Edge]) -> Iterator[PlanWarning]:
    for edge in new_edges:
        for flaw in _flaws(edge):
            yield PlanWarning("expression_fails", f"{label(edge)}: {flaw}")
        sender = topology.nodes.get(edge.source)
        known = _routes(sender) if sender and not sender.address.contains(edge.target) else []
        for route in sorted(equalities(edge).get("hop.route", ())) if known else ():
            if route not in known:
                message = f"{label(edge)} waits for the lane '{route}', which its sender lacks."
                yield PlanWarning("unknown_lane", message + suggestion(route, known))


def _flaws(edge: Edge) -> Iterator[str]:
    if edge.condition is not None:
        yield from compile_expression(edge.condition).flaws
    for key, text in (*edge.modifier.set_context, *edge.modifier.set_hop) if edge.modifier else ():
        flaws = compile_expression(text).flaws
        if flaws and text.isidentifier():
            yield f"{key} is set to an unknown name. Text needs quotes of its own: '{text}'"
        else:
            yield from flaws


def _routes(sender: Node) -> list[str]:
    """Every `hop.route` that the node declares, or none if it leaves them open."""
    if sender.is_hive:
        return [lane.route for lane in lanes(sender)] if sender.config.boundary.emits else []
    fields = (field for field in sender.config.contract.emits_hop if field.name == "route")
    return [value for field in fields for value in field.values or () if isinstance(value, str)]


def params(plan: Plan, before: Topology) -> Iterator[PlanWarning]:
    """A retune may add a param. One that looks like a standing one was meant to change that."""
    for address, changed in plan.retuned.items():
        node, old = plan.topology.nodes[address], before.nodes.get(address)
        if old is None or old.id != node.id or node.is_hive:
            continue
        standing = list(old.config.params)
        for key in [key for key in changed if key not in standing][:_MOST_KEYS]:
            if near := get_close_matches(key, standing, n=1, cutoff=0.85):
                message = f"{address} had no param '{key}'. Did you mean '{near[0]}'?"
                yield PlanWarning("unknown_param", message)
