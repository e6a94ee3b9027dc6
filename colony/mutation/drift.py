"""How an instance's params differ from its template's. Only names are told, never values."""

from colony.model.faults import Faults
from colony.model.json import JsonObject
from colony.model.node import Node
from colony.model.substitution import renders_as
from colony.model.template import Library
from colony.model.topology import Topology
from colony.mutation.blueprint import TUNABLE, Part, Parts, block, expand
from colony.mutation.instance import with_default_sandbox


class Origins:
    """Finds the part of a template from which a node was made."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._expanded: dict[str, Parts] = {}

    def drift(self, node: Node) -> tuple[str, ...] | None:
        """The params that differ, or None if the template cannot be found."""
        parts = self._candidates(node)
        sources = (with_default_sandbox(part.document) for part in parts)
        return min(
            (differing_params(s, node.config.document) for s in sources), key=len, default=None
        )

    def _candidates(self, node: Node) -> list[Part]:
        """A stamp names templates but no path, and the node may have moved since."""
        if (origin := node.config.provenance) is None:
            return []
        name, version = origin.chain[0]
        parts = {
            path: part
            for path, part in self._expand(f"{name}@{version}" if version else name).items()
            if part.type == node.type
            and tuple((link.name, link.version) for link in part.chain) == origin.chain
        }
        in_place = [path for path in parts if path and node.address.endswith(f"/{path}")]
        return [parts[max(in_place, key=len)]] if in_place else list(parts.values())

    def _expand(self, reference: str) -> Parts:
        if reference not in self._expanded:
            try:
                self._expanded[reference] = expand(reference, self._library)
            except Faults:
                self._expanded[reference] = {}
        return self._expanded[reference]


def drift(topology: Topology, library: Library) -> list[JsonObject]:
    """One entry for each instance that differs from its template, or whose template is gone."""
    origins, entries = Origins(library), []
    for address, node in sorted(topology.nodes.items()):
        origin = node.config.provenance
        if origin and not address.parked and (params := origins.drift(node)) != ():
            entries.append(
                {
                    "path": address,
                    "template": origin.template,
                    "template_version": origin.version,
                    "template_missing": params is None,
                    "params": list(params or ()),
                }
            )
    return entries


def differing_params(source: JsonObject, stored: JsonObject) -> tuple[str, ...]:
    """Between two documents. A ctx or uuid7 token in `source` stands for any text.

    The keys of `cell` that a retune can set count too, and are named like `cell.approve`.
    """
    ours, theirs = tunables(source), tunables(stored)
    both = ours.keys() & theirs.keys()
    same = {key for key in both if renders_as(ours[key], theirs[key])}
    return tuple(sorted({*ours, *theirs} - same))


def tunables(document: JsonObject) -> JsonObject:
    cell = block(document, "cell")
    return block(document, "params") | {f"cell.{key}": cell[key] for key in TUNABLE if key in cell}
