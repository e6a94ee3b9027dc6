"""What each cell offers just now: by its config, by what it has said, or by its type."""

from collections.abc import Mapping
from typing import Any

import trio

from colony.cell import Cell
from colony.model.node import Node
from colony.model.offers import NOTHING, Offers
from colony.runtime.core.cell_types import configured_offers


class OfferRegistry:
    def __init__(self, cell_types: Mapping[str, type[Cell[Any]]]) -> None:
        self.changed = trio.lowlevel.ParkingLot()
        self._cell_types = cell_types
        self._learnt: dict[str, Offers] = {}
        self._of_type: dict[str, tuple[Node, Offers]] = {}

    def of(self, node: Node) -> Offers:
        if node.is_hive or node.config.offers:
            return node.config.offers or NOTHING
        if node.id in self._learnt:
            return self._learnt[node.id]
        known = self._of_type.get(node.id)
        if known is None or known[0] is not node:
            known = self._of_type[node.id] = node, configured_offers(self._cell_types, node)
        return known[1]

    def learn(self, cell_id: str, offers: Offers) -> bool:
        """Returns whether that is news."""
        if self._learnt.get(cell_id) == offers:
            return False
        self._learnt[cell_id] = offers
        self.changed.unpark_all()
        return True

    def learnt(self, cell_id: str) -> Offers | None:
        return self._learnt.get(cell_id)

    def forget(self, cell_id: str) -> None:
        self._learnt.pop(cell_id, None)
