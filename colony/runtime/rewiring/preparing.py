"""Running `Cell.prepare` for the cells that need it, at a boot or before a commit."""

from collections.abc import Callable, Iterable
from pathlib import Path

from colony.cell import Cell, Invalid
from colony.model.address import Address
from colony.model.faults import Faults
from colony.model.node import Node
from colony.model.offers import Offers
from colony.model.topology import Topology
from colony.model.violation import Violation
from colony.routing.offers import OffersOf, clashes
from colony.runtime.core import faults
from colony.runtime.core.services import Services


async def prepare_cells(
    services: Services,
    nodes: Iterable[Node],
    directory: Callable[[Address], Path],
    topology: Topology,
    offers_of: OffersOf,
) -> dict[str, Offers]:
    """What each has said that it offers, by id. Raises `Faults`, also if those offers clash."""
    learnt: dict[str, Offers] = {}
    for node in nodes:
        if node.is_hive or not node.active:
            continue
        kind, config = services.cell_types[node.type], node.config
        if kind.prepare.__func__ is Cell.prepare.__func__:  # type: ignore[attr-defined]
            continue
        try:
            params = kind.parse(config.params)
            offers = await kind.prepare(params, directory(node.address), services.children)
        except (Invalid, OSError) as error:
            problem = faults.describe(error, config.params, config.document.get("params"))
            problem = f"{node.address}: {problem.removeprefix('Invalid: ')}"
            raise Faults([Violation("invalid_params", "", problem)]) from None
        if offers is not None:
            learnt[node.id] = offers
    callers = {edge.source for edge in topology.edges() if edge.call} if learnt else set()

    def prepared(node: Node) -> Offers:
        return node.config.offers or learnt.get(node.id) or offers_of(node)

    if found := clashes(topology, prepared, sorted(callers)):
        raise Faults([Violation("tool_name_clash", "", str(clash)) for clash in found])
    return learnt
