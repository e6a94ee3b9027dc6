"""The running colony, in the terms of a source."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import orjson
from attrs import frozen

from colony.model.address import Address
from colony.model.bundle import TOP_FILES, sha256
from colony.model.node import Node
from colony.model.template import Template
from colony.model.topology import Topology
from colony.mutation.blueprint import block
from colony.mutation.deploy.difference import (
    FILE,
    OFF,
    TEMPLATE,
    State,
    edge_key,
    node_state,
    short,
)
from colony.mutation.facts import Facts, Key


@frozen
class Live:
    topology: Topology
    facts: Facts
    records: Mapping[Key, str]  # of the last deploy
    folders: Mapping[str, Address] = {}  # by id: where a node that is about to move lies today

    def node(self, address: Address) -> Node | None:
        """Unless it is parked, or a deploy has switched it off."""
        node = self.topology.nodes.get(address)
        off = node and node.dormant and (address, OFF, "") in self.records
        return None if off or address.parked else node

    def nodes(self) -> list[Node]:
        return list(filter(None, map(self.node, self.topology.nodes)))

    def templates(self) -> dict[str, Template]:
        return {template.reference: template for template in self.facts.library.own}

    def folder(self, node: Node) -> Address:
        return self.folders.get(node.id, node.address)

    def content(self, key: Key) -> bytes | None:
        subject, kind, name = key
        if kind == TEMPLATE:
            template = self.templates().get(subject)
            return template.files.get(name) if template else None
        if not subject:
            return self.facts.past.file(None, name)
        node = self.topology.nodes.get(Address(subject))
        return self.facts.past.file(self.folder(node), name) if node else None

    def state(self, known: Iterable[Key]) -> State:
        """A cell may keep data in its folder, so only the `known` files count."""
        wanted: dict[str, list[str]] = defaultdict(list)
        for subject, kind, name in known:
            if kind == FILE:
                wanted[subject].append(name)
        state: State = {}
        for node in self.nodes():
            at = node.address
            found = ((name, self.content((at, FILE, name))) for name in wanted.get(at, ()))
            files = {name: content for name, content in found if content is not None}
            dormant = node.dormant and not node.is_hive
            state.update(node_state(at, node.config.document, files, dormant=dormant))
        for edge in self.topology.edges():
            if not (edge.source.parked or edge.target.parked):
                state[edge_key(edge)] = short(edge.lane)
        for reference, template in self.templates().items():
            state.update(((reference, TEMPLATE, n), sha256(c)) for n, c in template.files.items())
        for name in TOP_FILES:
            if (content := self.content(("", FILE, name))) is not None:
                state["", FILE, name] = sha256(content)
        return state

    def seeds(self, node: Node) -> dict[str, bytes]:
        """Each seed file to which `seed_rows` has added, as it would be with those rows."""
        seeds, schema = {}, block(node.config.document.get("params") or {}, "schema")
        for table, rows in self.facts.past.seeded(self.folder(node)).items():
            name = f"seed/{table}.jsonl"
            if columns := block(schema, table):
                header = orjson.dumps({"schema": columns})
                text = self.content((node.address, FILE, name)) or header
                lines = text.rstrip().splitlines()
                have = {short(_parsed(line)) for line in lines}
                lines += {short(r): orjson.dumps(r) for r in rows if short(r) not in have}.values()
                seeds[name] = b"\n".join(lines) + b"\n"
        return seeds


def _parsed(line: bytes) -> object:
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError:
        return None
