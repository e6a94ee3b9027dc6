"""No caller is offered two tools of one name, as far as that is known before any cell runs."""

from collections.abc import Iterator

from attrs import evolve

from colony.model.address import Address
from colony.model.node import Node
from colony.model.offers import Offers
from colony.model.violation import Violation
from colony.mutation.change import Change
from colony.routing.offers import clashes


def check(change: Change) -> Iterator[Violation]:
    draft = change.draft

    def offers_of(node: Node) -> Offers:
        # What a cell has said of itself does not hold for other params or another address.
        return draft.facts.offers(evolve(node, id="") if node.id in draft.disturbed else node)

    callers = sorted(_callers(change))
    if found := clashes(change.after, offers_of, callers):
        standing = clashes(change.before, draft.facts.offers, callers)
        for clash in (clash for clash in found if clash not in standing):
            pointer = draft.blame(clash.second, clash.first, clash.sender)
            yield Violation("tool_name_clash", pointer, str(clash))


def _callers(change: Change) -> set[Address]:
    """Those with a call edge that leads to something changed, through any hives and guards."""
    after, added = change.after, change.draft.graph.added.values()

    def passes(address: Address) -> bool:
        node = after.nodes.get(address)
        return node is not None and (node.is_hive or change.draft.facts.offers(node).passes)

    callers = {edge.source for edge in added if edge.call}
    seen = {node.address for node in change.changed_nodes()}
    seen.update(filter(passes, {edge.source for edge in added}))
    for current in (waiting := list(seen)):
        for edge in after.edges_to(current):
            if edge.call:
                callers.add(edge.source)
            sender = after.nodes.get(edge.source)
            onward = sender is not None and (sender.is_hive or (edge.call and passes(edge.source)))
            if onward and edge.source not in seen:
                seen.add(edge.source)
                waiting.append(edge.source)
    return callers
