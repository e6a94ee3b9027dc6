"""One plan from the changes of one commit. Only what differs between first and last counts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from attrs import evolve

from colony.model.address import ROOT, Address
from colony.model.edge import Edge
from colony.model.node import Node
from colony.mutation import edits
from colony.mutation.capabilities import widenings
from colony.mutation.change import Change
from colony.mutation.comparing import edits_of
from colony.mutation.drift import differing_params
from colony.mutation.inverse import Inverse, Standing
from colony.mutation.plan import Plan, PlanWarning, Widening
from colony.mutation.survey import survey_of
from colony.mutation.warnings import warnings


def assemble(changes: Sequence[Change]) -> Plan:
    drafts = [change.draft for change in changes]
    before, after = changes[0].before, changes[-1].after
    addresses = sorted({address for draft in drafts for address in draft.graph.nodes})
    old = {n.id: n for a in addresses if (n := before.nodes.get(a))}
    new = {n.id: n for a in addresses if (n := after.nodes.get(a))}
    staying = [(old[node.id], node) for node in new.values() if node.id in old]
    added, removed = _edges(changes)

    disturbed = {node_id for draft in drafts for node_id in draft.disturbed}
    addressed = (c.after.nodes.get(a) for c in changes for a in c.draft.addressed)
    mended = [new.get(node.id, node) for node in addressed if node]
    mended += [node for was, node in staying if was.config is not node.config]
    revive = _running(node for node in mended if drafts[0].facts.failed(node.id))
    ran, runs = _running(old.values()), _running(new.values())
    stop = ran - runs | ran & disturbed
    successors = _successors(changes, old, new)

    plan = Plan(
        topology=after,
        scope=drafts[0].scope if len({draft.scope for draft in drafts}) == 1 else ROOT,
        nodes_dropped=tuple(
            node
            for node in old.values()
            if node.id not in new or new[node.id].address != node.address
        ),
        nodes_put=tuple(node for node in new.values() if node != old.get(node.id)),
        edges_removed=removed,
        edges_added=added,
        steps=tuple(step for draft in drafts for step in draft.steps),
        templates=tuple(template for draft in drafts for template in draft.templates),
        seed_rows=tuple(
            evolve(rows, address=new[rows.cell_id].address) if rows.cell_id in new else rows
            for draft in drafts
            for rows in draft.seed_rows
        ),
        templates_used=tuple({k: t for d in drafts for k, t in d.templates_used.items()}.values()),
        contents={digest: c for draft in drafts for digest, c in draft.contents.items()},
        stop=stop,
        start=runs - ran | runs & stop | revive,
        revive=revive,
        forward={a.id: b.id for a, b in successors if b.active and a.id not in runs},
        nodes_added=tuple(node.address for node in new.values() if node.id not in old),
        moved=tuple((a.address, b.address) for a, b in staying if a.address != b.address),
        retuned={
            b.address: differing_params(a.config.document, b.config.document)
            for a, b in staying
            if a.config is not b.config
        },
        edits=tuple(edits.bounded(edits_of(changes, old, new))),
        activated=tuple(b.address for a, b in staying if b.active and not a.active),
        deactivated=tuple(b.address for a, b in staying if a.active and not b.active),
        changes=tuple(c for d in drafts for c in sorted(d.changes, key=lambda c: c["path"])),
        irreversible=tuple(dict.fromkeys(part for draft in drafts for part in draft.irreversible)),
    )
    wider = tuple(dict.fromkeys(widenings(plan, changes, successors)))
    noted = (*warnings(plan, changes, successors), *_widened(wider))
    inverse = Inverse(
        version=after.version,
        touched=tuple(sorted(plan.touched)),
        reversals=tuple(step for d in reversed(drafts) for step in reversed(d.reversals)),
        own_cells=tuple(node_id for draft in drafts for node_id in draft.born),
        edges_added=added,
        edges_removed=removed,
        standings=_standings(changes, staying),
        successors={a.id: b.id for a, b in successors},
        irreversible=plan.irreversible,
    )
    return evolve(
        plan, warnings=tuple(dict.fromkeys(noted)), widenings=wider, inverse=inverse.to_json()
    )


def _widened(wider: Iterable[Widening]) -> list[PlanWarning]:
    """One warning for each node, or a hive would bury the others."""
    details: dict[Address, list[str]] = defaultdict(list)
    for widening in wider:
        if widening.kind not in ("param", "undeclared"):  # Only the gate assumes the worst.
            details[widening.address].append(widening.detail)
    return [PlanWarning("capability_widened", f"{a} {'; '.join(d)}") for a, d in details.items()]


def _running(nodes: Iterable[Node]) -> frozenset[str]:
    return frozenset(node.id for node in nodes if node.active and not node.is_hive)


def _edges(changes: Sequence[Change]) -> tuple[tuple[Edge, ...], tuple[Edge, ...]]:
    added: dict[str, Edge] = {}
    removed = []
    for change in changes:
        graph = change.draft.graph
        removed += [edge for edge in graph.removed.values() if not added.pop(edge.id, None)]
        added.update((edge.id, edge) for edge in graph.added.values())
    return tuple(added.values()), tuple(removed)


def _successors(
    changes: Sequence[Change], old: Mapping[str, Node], new: Mapping[str, Node]
) -> list[tuple[Node, Node]]:
    """Each standing cell that is succeeded, as it was, and its last heir, as that will be."""
    heirs: dict[str, tuple[Node, Node]] = {}
    for change in changes:
        for node, heir in change.draft.successors:
            for first, (origin, last) in heirs.items() if len(changes) > 1 else ():
                if last.id == node.id:
                    heirs[first] = (origin, heir)
            if not node.is_hive and (node.id in old or node.id not in new):
                heirs.setdefault(node.id, (old.get(node.id, node), heir))
    return [(node, new.get(heir.id, heir)) for node, heir in heirs.values() if node.id != heir.id]


def _standings(
    changes: Sequence[Change], staying: Collection[tuple[Node, Node]]
) -> tuple[Standing, ...]:
    before = changes[0].before
    was, now = survey_of(before).unsettled, survey_of(changes[-1].after).unsettled
    addresses: set[Address] = set() if was is now else set(was - now)
    addresses.update(
        a.address for a, b in staying if (a.active, a.dormant) != (b.active, b.dormant)
    )
    nodes = (before.nodes[address] for address in sorted(addresses))
    return tuple(Standing(n.address, n.active, n.dormant, n.address not in was) for n in nodes)
