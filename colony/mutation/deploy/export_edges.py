"""The live edges, as entries of the hives' configs. No value from `.env` is among them.

An edge is stored with its tokens resolved. So each of its texts is looked for among the texts with
tokens that configs and mutations have ever given for an edge, and the one that fits is written.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

from colony.model.address import ROOT, Address
from colony.model.edge import Edge
from colony.model.faults import Faults
from colony.model.json import Json, JsonObject
from colony.model.substitution import env_tokens, substitute
from colony.mutation.blueprint import block
from colony.mutation.deploy.difference import WRITTEN, edge_key
from colony.mutation.deploy.live import Live
from colony.mutation.deploy.source import Source, SourceEdge, SourceNode, declared_edges, texts_in
from colony.mutation.names import lineage

_TOKEN = re.compile(r"(?<!\$)\$\{[^}]*\}")


def edges_by_hive(live: Live, source: Source) -> dict[Address, list[Json]]:
    """An edge stays in the hive that declares it. Any other goes to the nearest that holds it."""
    hives = {node.address: node for node in live.nodes() if node.is_hive}
    declared = {key: found for key, found in source.edges.items() if found.hive in hives}
    configs = [node.config.document for node in hives.values()]
    for address, node in hives.items():
        own = SourceNode("", node.config.document)
        for found in declared_edges(Source(), address, own, live.facts):
            declared.setdefault(edge_key(found.edge), found)
    configs += [node.document for node in source.nodes.values()]
    graphs = [block(config, "params").get("graph") for config in configs]
    recorded = [text for _, kind, text in live.records if kind == WRITTEN]
    tokens = _Tokens(texts_in([graphs, recorded, live.facts.past.edges()]), live.facts.env)

    placed: dict[Address, list[tuple[float, Address, Json]]] = defaultdict(list)
    for edge in live.topology.edges():
        if edge.source.parked or edge.target.parked:
            continue
        known: SourceEdge | None = declared.get(edge_key(edge))
        if known and known.edge.lane == edge.lane:
            placed[known.hive].append((known.index, edge.source, known.written))
        else:
            ends = [end for end in (edge.source, edge.target) if not end.reserved]
            above = (up for up in lineage(edge.source) if up in hives)
            hive = next((up for up in above if all(map(up.contains, ends))), ROOT)
            placed[hive].append((float("inf"), edge.source, _entry(edge, hive, tokens)))
    return {hive: _in_order(entries) for hive, entries in placed.items()}


def _in_order(entries: list[tuple[float, Address, Json]]) -> list[Json]:
    """As the file has them, except that those of one sender come in the order of firing."""
    waiting: dict[Address, list[Json]] = defaultdict(list)
    for _, sender, entry in reversed(entries):
        waiting[sender].append(entry)
    return [waiting[sender].pop() for _, sender, _ in sorted(entries, key=lambda e: e[:2])]


class _Tokens:
    def __init__(self, texts: Iterable[str], env: Mapping[str, str]) -> None:
        known = sorted(set(texts), key=lambda text: (-len(_TOKEN.sub("", text)), text))
        self._texts = [text for text in known if any(env_tokens(text))]
        self._today: dict[str, str] = {}
        for text in (*self._texts, *known):
            with suppress(Faults):
                self._today.setdefault(substitute(text, env=env), text)

    def written(self, value: Json, *, exact: bool = False) -> Json:
        if isinstance(value, dict):
            return {key: self.written(member) for key, member in value.items()}
        if not isinstance(value, str):
            return value
        # Under another `.env` than today's, only the text around the tokens is known.
        earlier = (text for text in self._texts if not exact and _fits(text, value))
        return self._today.get(value) or next(earlier, value.replace("${", "$${"))


def _fits(text: str, value: str) -> bool:
    first, *middle, last = _TOKEN.split(text)
    position = len(first)
    for literal in middle:
        if (position := value.find(literal, position)) < 0:
            return False
        position += len(literal)
    around = bool(first or last or any(middle))
    return around and value.startswith(first) and value[position:].endswith(last)


def _entry(edge: Edge, hive: Address, tokens: _Tokens) -> JsonObject:
    entry = {key: value for key, value in edge.to_json().items() if value and key != "id"}
    entry = {key: tokens.written(value) for key, value in entry.items()}
    for key, end in (("from", edge.source), ("to", edge.target)):
        name = str(end) if end.reserved else end.relative_to(hive)
        entry[key] = tokens.written(name, exact=True)
    return entry
