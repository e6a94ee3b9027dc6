"""Planning the reverse of a commit against today's graph. No data is deleted."""

from collections.abc import Iterable

from attrs import evolve

from colony.model.address import ROOT, Address
from colony.model.json import JsonObject
from colony.model.node import FILES_DIGEST, Node
from colony.model.topology import Topology
from colony.mutation import edits
from colony.mutation.assembly import assemble
from colony.mutation.change import Change, settle
from colony.mutation.checks import check_graph
from colony.mutation.configs import read_config
from colony.mutation.deploy.undoing import CannotRestore, restored_files, with_source_undone
from colony.mutation.draft import Draft
from colony.mutation.facts import Facts
from colony.mutation.findings import refusal
from colony.mutation.graph import endpoints, is_endpoint
from colony.mutation.inverse import (
    FileChange,
    Inverse,
    Move,
    Park,
    Restore,
    digest,
    document_of,
    members_of,
    value_at,
)
from colony.mutation.plan import Contents, Plan, Refusal
from colony.mutation.probes import label

_STAGE, _CODE = "undo", "undo_conflict"


class _Conflict(Exception):
    def __init__(self, cause: str, *places: Address) -> None:
        super().__init__(cause)
        self.places = places


def plan_undo(
    topology: Topology,
    inverse: JsonObject,
    facts: Facts,
    later: Iterable[tuple[str, JsonObject]] = (),
) -> Plan | Refusal:
    """`later` has the id and inverse of each commit since, newest first, to name in a conflict."""
    stored = Inverse.from_json(inverse)
    if stored is None:
        return refusal(_STAGE, _CODE, "", "this mutation was committed without a way back")
    if stored.pruned:
        message = "a prune cannot be undone. Move the folder out of .trash/ and adopt it."
        return refusal(_STAGE, _CODE, "", message)
    draft = Draft.on(topology, facts)
    try:
        files = _files(draft, stored.files, None)
        replaced = {"": files}
        change = _reverse(draft, stored, replaced)
    except _Conflict as conflict:
        culprit = _culprit(later, conflict.places)
        advice = f" Mutation {culprit} is in the way: undo it first." if culprit else ""
        return refusal(_STAGE, _CODE, "", f"{str(conflict).rstrip('.')}.{advice}")
    if refused := draft.findings.refusal():  # an old config that no longer loads
        return refused
    plan = assemble([change])
    differ = edits.Differ()
    in_files = (e for path, pairs in replaced.items() for e in edits.of_files(path, pairs, differ))
    shown = tuple(edits.bounded((*plan.edits, *in_files)))
    plan = evolve(plan, edits=shown, not_undone=stored.irreversible)
    return with_source_undone(plan, stored, files, facts)


def _reverse(draft: Draft, inverse: Inverse, replaced: dict[str, Contents]) -> Change:
    """Notes in `replaced` the files that each node gets back."""
    graph = draft.graph
    for edge in inverse.edges_added:
        if (standing := graph.twin(edge)) is None:
            raise _Conflict(f"the edge {label(edge)} is gone", edge.source, edge.target)
        graph.drop_edges([standing])
    for step in inverse.reversals:
        node = graph.node(step.address)
        if node is None or step.cell_id != (None if node.is_hive else node.id):
            raise _Conflict(f"the node that stood at {step.address} has left it", step.address)
        match step:
            case Park():
                _park(draft, node, frozenset(inverse.own_cells))
            case Move():
                _move(draft, node, step.to)
            case Restore():
                replaced[node.address] = _restore(draft, node, step)
    for edge in inverse.edges_removed:
        if (twin := graph.add_edge(edge)) is not edge and twin.id == edge.id:
            raise _Conflict(f"the edge {label(edge)} is back already", edge.source, edge.target)

    change = settle(draft, draft.before.version + 1, inverse.standings)
    _require_ends(change)
    # With no commit in between, the result is a graph that has stood before.
    if draft.before.version != inverse.version and not draft.findings.refusal():
        check_graph(change)
        if refused := draft.findings.refusal():
            raise _Conflict(f"afterwards, {refused.violations[0].message}", *inverse.touched)
    nodes = {node.id: node for node in change.changed_nodes()}
    draft.successors += [
        (nodes[new], nodes[old])
        for old, new in inverse.successors.items()
        if old in nodes and new in nodes
    ]
    return change


def _park(draft: Draft, top: Node, own_cells: frozenset[str]) -> None:
    for node in draft.graph.subtree(top.address):
        if not (node.is_hive or node.address.parked or node.id in own_cells):
            raise _Conflict(f"{top.address} holds {node.address}, which it did not", node.address)
    draft.relocate(top, draft.parking_place(top.address, "undone"))


def _move(draft: Draft, node: Node, target: Address) -> None:
    if not draft.is_free(target):
        raise _Conflict(f"{target} is taken", target)
    if not draft.disk.at(target.parent):
        raise _Conflict(f"the folder {target.parent} is gone", target.parent)
    draft.relocate(node, target)


def _restore(draft: Draft, node: Node, step: Restore) -> Contents:
    members = members_of(node.config.document)
    for member in step.members:
        if digest(value_at(members, member.path)) != member.became:
            what = "a file" if member.path == (FILES_DIGEST,) else ".".join(member.path)
            cause = f"{what} of {node.address} has changed since"
            raise _Conflict(cause, node.address)
        if member.was:
            members[member.path] = member.was[0]
        else:
            del members[member.path]
    config = read_config(draft, node.address, node.id, document_of(members))
    files = _files(draft, step.files, node.address)
    draft.reconfigure(node, config, files)
    return files


def _files(draft: Draft, changes: Iterable[FileChange], folder: Address | None) -> Contents:
    def read(name: str) -> bytes | None:
        if folder is None:
            return draft.facts.past.file(None, name)
        today = draft.disk.origin(folder.resolve(name))
        return draft.facts.past.file(ROOT, today[1:]) if today else None

    try:
        return restored_files(changes, read, draft.facts)
    except CannotRestore as error:
        places = [folder] if folder else []
        raise _Conflict(": ".join([*places, str(error)]), *places) from None


def _require_ends(change: Change) -> None:
    graph, after = change.draft.graph, change.after
    ends = endpoints(filter(None, map(change.before.nodes.get, graph.nodes)))
    ends += [end for edge in graph.added.values() for end in (edge.source, edge.target)]
    for end in ends:
        if not is_endpoint(after, end) and end.parent not in change.draft.broken:
            for edge in (*after.edges_to(end), *after.edges_from(end)):
                cause = f"the edge {label(edge)} would be left without {end}"
                raise _Conflict(cause, *((end,) if edge.key in graph.added else edge.key[:2]))


def _culprit(later: Iterable[tuple[str, JsonObject]], places: tuple[Address, ...]) -> str | None:
    """The newest of the commits that touched the most of these places."""
    best, most = None, 0
    for mutation_id, stored in later:
        inverse = Inverse.from_json(stored)
        count = len(set(inverse.touched).intersection(places)) if inverse else 0
        if best is None or count > most:
            best, most = mutation_id, count
        if most == len(set(places)):
            break
    return best
