"""What is legal only because nothing reads it: a stray key, name, lane or param."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice

from colony.cel import CelError, compile_expression
from colony.model.edge import Edge
from colony.model.faults import dotted, pointer_to
from colony.model.json import Json, JsonObject
from colony.model.node import Node
from colony.model.powers import Declaration
from colony.model.structure import suggestion
from colony.model.topology import Topology
from colony.mutation.blueprint import block
from colony.mutation.change import Change
from colony.mutation.facts import Facts
from colony.mutation.lanes import lanes
from colony.mutation.names import MAX_SEGMENT_BYTES, lineage
from colony.mutation.plan import Plan, PlanWarning
from colony.mutation.probes import equalities, label

_BODY_KEYS = ("scope", "ctx", "diff", "if_graph_version", "proposal")
_NODE_MATCH = ("name",)
_EDGE_MATCH = ("from", "to", "condition", "modifier", "default", "call", "delay_ms")
# The keys of an entry, and those of its `match`.
_ENTRY_KEYS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "add_templates": (("name", "files"), ()),
    "add_nodes": (("name", "template", "type", "adopt", "override_params", "birth"), ()),
    "swap_nodes": (("match", "with"), _NODE_MATCH),
    "move_nodes": (("match", "to", "subtree"), _NODE_MATCH),
    "replace_nodes": (("match", "with"), _NODE_MATCH),
    "remove_nodes": (("match", "subtree"), _NODE_MATCH),
    "remove_edges": (("match",), _EDGE_MATCH),
    "add_edges": ((*_EDGE_MATCH, "lane"), ()),
    "seed_rows": (("target", "table", "rows"), ()),
}
_USUAL_HEADERS = (
    *("hop.route", "hop.tool_name", "hop.tool_call_id", "hop.finish_reason", "hop.error_code"),
    *("context.channel", "context.user_id", "context.turn_id", "context.session_id"),
)
_MOST_KEYS = 20  # each costs a search for the near name
_MOST_NODES = 2000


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
        yield from expressions(topology, edge)
        sender = topology.nodes.get(edge.source)
        known = _routes(sender) if sender and not sender.address.contains(edge.target) else []
        for route in sorted(equalities(edge).get("hop.route", ())) if known else ():
            if route not in known:
                message = f"{label(edge)} waits for the lane '{route}', which its sender lacks."
                yield PlanWarning("unknown_lane", message + suggestion(route, known))


def expressions(topology: Topology, edge: Edge) -> Iterator[PlanWarning]:
    for flaw in _flaws(edge):
        yield PlanWarning("expression_fails", f"{label(edge)}: {flaw}")
    sender = topology.nodes.get(edge.source)
    declared = tuple(f"hop.{f.name}" for f in sender.config.contract.emits_hop) if sender else ()
    for header in sorted(compile_expression(edge.condition).reads) if edge.condition else ():
        if near := _near_header(header, declared):
            message = f"{label(edge)} reads {header}. Did you mean {near}?"
            yield PlanWarning("unknown_header", message)


@lru_cache(maxsize=1024)
def _near_header(header: str, declared: tuple[str, ...]) -> str | None:
    """Any key is legal, so only one that is a letter away from a known one is doubted."""
    known = (*declared, *_USUAL_HEADERS)
    return None if header in known else next((k for k in known if _is_typo(header, k)), None)


def _is_typo(given: str, known: str) -> bool:
    def shortened(text: str) -> set[str]:
        return {text, *(text[:at] + text[at + 1 :] for at in range(len(text)))}

    if abs(len(given) - len(known)) > 1 or len(known.partition(".")[2]) < 5:
        return False
    if len(given) == len(known):  # two letters changed places
        return sorted(given) == sorted(known) and bool(shortened(given) & shortened(known))
    return given in shortened(known) or known in shortened(given)


def _flaws(edge: Edge) -> Iterator[str]:
    if edge.condition is not None:
        condition = compile_expression(edge.condition)
        yield from condition.flaws
        with suppress(CelError):
            if not condition.reads and isinstance(value := condition.value({}, {}), str):
                yield f"the condition is a text. Did you mean hop.route == {value[:60]!r}?"
            elif not condition.reads and not isinstance(value, bool):
                yield "the condition is neither true nor false"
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


def params(plan: Plan, before: Topology, facts: Facts) -> Iterator[PlanWarning]:
    for address in (*plan.nodes_added, *plan.retuned):
        node, old = plan.topology.nodes[address], before.nodes.get(address)
        if node.is_hive:
            continue
        standing = list(old.config.params) if old and old.id == node.id else []
        declared = facts.declaration(node)
        for key, problem in unread_params(node, declared):
            if key not in standing or key in plan.retuned[address]:
                yield PlanWarning("unknown_param", f"{address}: params.{key} {problem}")
        # Code may read any param. A new one that looks like a standing one was meant for that.
        fresh = [key for key in node.config.params if key not in standing]
        for key in fresh[:_MOST_KEYS] if declared.params is None else ():
            if near := get_close_matches(key, standing, n=1, cutoff=0.85):
                message = f"{address} had no param '{key}'. Did you mean '{near[0]}'?"
                yield PlanWarning("unknown_param", message)


def unread_params(node: Node, declared: Declaration) -> Iterator[tuple[str, str]]:
    if (known := declared.params) is not None:
        unread = (key for key in node.config.params if key not in known and key[:1] != "_")
        for key in islice(unread, _MOST_KEYS):
            near = get_close_matches(key, known, n=1, cutoff=0.75)
            hint = f" Did you mean '{near[0]}'?" if near else ""
            yield key, f"is ignored: a cell of type {node.type} does not read it.{hint}"


def hives(plan: Plan, changes: Sequence[Change]) -> Iterator[PlanWarning]:
    """A new node may stand in a folder that is no hive, but mostly the hive's name is wrong."""
    before, after = changes[0].before, plan.topology
    places = {*(change.draft.scope for change in changes), *(a.parent for a in plan.nodes_added)}
    places.update(new.parent for _, new in plan.moved if not new.parked)
    empty = {
        up
        for place in places
        for up in lineage(place)
        if up != "/" and up not in after.nodes and not next(before.subtree(up), None)
    }
    for missing in sorted(place for place in empty if place.parent not in empty)[:_MOST_KEYS]:
        standing = islice(before.subtree(missing.parent), _MOST_NODES)
        names = {n.address.name: n.address for n in standing if n.is_hive and not n.address.parked}
        near = get_close_matches(missing.name[:MAX_SEGMENT_BYTES], names, n=1)
        hint = f" Did you mean {names[near[0]]}?" if near else ""
        yield PlanWarning("unknown_hive", f"there is no hive {missing}.{hint}")
