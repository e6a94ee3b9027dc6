"""What the cells of a topology say of the outside services that they depend on."""

from collections import defaultdict

import trio

from colony.cell import Finding
from colony.model.address import Address
from colony.model.json import dumps_sorted
from colony.model.node import Node
from colony.model.topology import Topology
from colony.runtime.core import faults
from colony.runtime.core.cell_types import CellTypes

_AT_ONCE = 16


async def diagnose(topology: Topology, cell_types: CellTypes) -> list[tuple[Address, Finding]]:
    """By address. Cells of one type with the same params ask once."""
    alike: defaultdict[tuple[str, str], list[Node]] = defaultdict(list)
    for node in topology.nodes.values():
        if node.active and not node.is_hive:
            alike[node.type, dumps_sorted(node.config.params)].append(node)
    found: list[tuple[Address, Finding]] = []
    limiter = trio.CapacityLimiter(_AT_ONCE)

    async def ask(nodes: list[Node]) -> None:
        kind, config = cell_types[nodes[0].type], nodes[0].config
        try:
            async with limiter:
                findings = await kind.diagnose(kind.parse(config.params))
        except Exception as error:
            cause = faults.describe(error, config.params, config.document.get("params"))
            findings = [Finding("error", cause)]
        found.extend((node.address, finding) for node in nodes for finding in findings)

    async with trio.open_nursery() as nursery:
        for nodes in alike.values():
            nursery.start_soon(ask, nodes)
    return sorted(found, key=lambda pair: pair[0])
