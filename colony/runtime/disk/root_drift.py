"""Where the files of a root say something that its colony no longer does. It blocks."""

from collections.abc import Iterator
from contextlib import closing, suppress

import apsw

from colony.cell.db import SEEDED_FROM, seeds_digest
from colony.model.config import graph_edges
from colony.model.edge import Edge, EdgeKey
from colony.model.topology import Topology
from colony.mutation.probes import label
from colony.storage.graph import DATABASE
from colony.storage.layout import Layout
from colony.storage.problems import Problem
from colony.storage.tree import CELL_DB, peek

_CODE = "source_drift"
_SHOWN = 3


def root_drift(layout: Layout, topology: Topology) -> Iterator[Problem]:
    yield from _edges(layout, topology)
    for cell in topology.cells():
        folder = layout.directory(cell.address)
        with suppress(apsw.Error, OSError):
            if (folder / "seed").is_dir() and (folder / CELL_DB).exists():
                with closing(peek(folder / CELL_DB)) as connection:
                    find = "SELECT value FROM meta WHERE key = ?"
                    loaded = connection.execute(find, (SEEDED_FROM,)).get
                if loaded and loaded != seeds_digest(folder):
                    note = f"has changed, but is loaded only into a new {CELL_DB}. Send the rows."
                    yield Problem(layout.shown(folder / "seed"), "", note, _CODE)


def _edges(layout: Layout, topology: Topology) -> Iterator[Problem]:
    """No condition is quoted, since it may hold a value from `.env`."""
    stored = {edge.key: edge for edge in topology.edges()}
    written = set[EdgeKey]()
    for hive in sorted(topology.hives(), key=lambda node: node.address):
        edges = [spec.at(hive.address, "") for spec in graph_edges(hive.config)]
        written.update(edge.key for edge in edges)
        if not hive.address.parked and (idle := [e for e in edges if e.key not in stored]):
            note = (
                f"is read only at the first boot, and the colony lacks {_listed(idle)}. "
                "Draw edges with `colony apply`, or run a project with `colony serve`."
            )
            yield Problem(layout.config_name(hive.address), "params.graph", note, _CODE)
    if unwritten := [e for key, e in stored.items() if key not in written and not e.source.parked]:
        note = (
            f"has {_listed(unwritten)}, which no config.json has, so a copy of the files would "
            "differ. `colony export DIR` writes the whole graph."
        )
        yield Problem(DATABASE, "", note, _CODE)


def _listed(edges: list[Edge]) -> str:
    names = ", ".join(map(label, edges[:_SHOWN])) + (", ..." if len(edges) > _SHOWN else "")
    return f"{len(edges)} edge{'s' if len(edges) > 1 else ''} ({names})"
