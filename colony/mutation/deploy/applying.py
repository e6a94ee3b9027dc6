"""Writing a difference to a draft. No data is deleted: a node is moved, parked or switched off."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

import orjson
from attrs import Factory, define, evolve

from colony.model.address import ROOT, Address
from colony.model.edge import Edge
from colony.model.edge_spec import EdgeSpec
from colony.model.faults import described
from colony.model.json import Json, JsonObject
from colony.model.node import FILES_DIGEST, HIVE, Config, Node
from colony.model.substitution import env_tokens
from colony.model.template import CONFIG
from colony.mutation.blueprint import block, cell_type
from colony.mutation.configs import read_config, require_known_type
from colony.mutation.deploy.difference import (
    DORMANT,
    EDGE,
    FILE,
    MEMBERS,
    NODE,
    OFF,
    edge_key,
    members,
    short,
)
from colony.mutation.deploy.live import Live
from colony.mutation.deploy.source import Source, SourceEdge, config_path, place
from colony.mutation.draft import Abandoned, Draft
from colony.mutation.facts import Key
from colony.mutation.findings import Stage
from colony.mutation.inverse import file_digest
from colony.mutation.names import QUERIES, no_node
from colony.mutation.plan import PlanWarning
from colony.mutation.probes import syntax_faults

_STAGE = Stage.POST_STATE_ADDRESSES


def apply_moves(draft: Draft, source: Source, live: Live) -> list[tuple[Address, Address]]:
    """A `moved_from` counts while its node is still at the old address and none is at the new."""
    moves = []
    for target, wanted in sorted(source.nodes.items()):
        was = live.node(wanted.moved_from) if wanted.moved_from else None
        if was is None or live.node(target):
            continue
        node = next((n for n in draft.graph.nodes.values() if n and n.id == was.id), was)
        draft.pointer = place(wanted.file)
        with suppress(Abandoned):
            if node.address != target:
                _move(draft, node, target)
                moves.append((node.address, target))
    return moves


def _move(draft: Draft, node: Node, target: Address) -> None:
    origin = node.address
    if origin.contains(target) or origin in draft.claims:
        problem = "cannot move into itself" if origin.contains(target) else "is moved twice"
        draft.refuse(_STAGE, "schema", "", f"cell.moved_from: {node.address} {problem}")
    if not draft.is_free(target):
        problem = f"{target} still holds data. Remove that with `colony prune {target}`."
        draft.refuse(_STAGE, "naming_collision", "", f"cell.moved_from: {problem}")
    draft.claim(target, "")
    edges = draft.graph.edges_under(origin)
    draft.relocate(node, target)
    draft.redirect(edges, lambda a: a.rebase(origin, target) if origin.contains(a) else a)
    draft.addressed.add(target)


@define
class Application:
    draft: Draft
    source: Source
    live: Live
    records: dict[Key, str | None] = Factory(dict)  # of the nodes switched off, or on again

    def run(self, changes: Iterable[Key]) -> None:
        draft, edges = self.draft, list[Key]()
        by_node: dict[Address, list[Key]] = defaultdict(list)
        for key in changes:
            if key[1] == EDGE:
                edges.append(key)
            elif key[0].startswith("/"):
                by_node[Address(key[0])].append(key)
        for address, keys in sorted(by_node.items()):
            wanted = self.source.nodes.get(address)
            draft.pointer = place(wanted.file if wanted else config_path(address))
            draft.causes[address] = draft.pointer
            with suppress(Abandoned):
                self._node(address, keys)
        self._edges(edges)
        ends = filter(None, map(draft.graph.node, draft.addressed))
        draft.asleep.update(node.address for node in ends if node.dormant)

    def _node(self, address: Address, keys: list[Key]) -> None:
        draft, wanted = self.draft, self.source.nodes.get(address)
        node, whole = draft.graph.node(address), (address, NODE, "") in keys
        names = [name for _, kind, name in keys if kind == FILE]
        if wanted is None and whole and node:
            self._switch_off(node, names)
            return
        if whole and (left := self.live.records.get((address, OFF, ""))):
            self.records[address, OFF, ""] = None
            names += orjson.loads(left)
        files = {name: self.source.content((address, FILE, name)) for name in names}
        self._require_own(address, files)
        said = members(wanted.document) if wanted else {}
        if node and not whole:
            taken = {(kind, name) for _, kind, name in keys if kind in MEMBERS}
            ours = members(node.config.document)
            said = {k: (said if k in taken else ours).get(k, ...) for k in {**said, **ours}}
            said = {key: value for key, value in said.items() if value is not ...}
        if node is None or said.get(("cell", "type")) != cell_type(node.config.document):
            node = self._build(address, said, node)
        elif files or said != members(node.config.document):
            self._rewrite(node, said, files)
        if whole or (address, DORMANT, "") in keys:
            self._set_dormant(address, bool(wanted and wanted.dormant))

    def _require_own(self, address: Address, files: Iterable[str]) -> None:
        """Or a hive could change the code of a cell inside it without that cell being judged."""
        for name in files:
            for up in address.resolve(name).ancestors():
                if up == address:
                    break
                stays = self.live.node(up) and (up, NODE, "") not in self.live.records
                if (stays or up.parked) and up not in self.source.nodes:
                    problem = f"{name} lies in the folder of {up}, which the project does not have"
                    self.draft.refuse(_STAGE, "naming_collision", "", problem)

    def _config(self, address: Address, node_id: str, document: JsonObject) -> Config:
        draft = self.draft
        require_known_type(draft, address, cell_type(document))
        if not draft.facts.by_operator:
            # A refusal may quote any part of a config but the params of a cell.
            was = self.live.node(address)
            old = members(was.config.document) if was else {}
            for key, value in members(document).items():
                private = key[0] == "params" and cell_type(document) != HIVE
                if not private and value != old.get(key) and any(env_tokens(value)):
                    problem = f"{'.'.join(key)}: only an operator may use a variable of .env here"
                    draft.refuse(_STAGE, "operator_only", "", problem.removeprefix("config."))
        return read_config(draft, address, node_id, document)

    def _document(
        self, address: Address, said: Mapping[tuple[str, str], Json], old: JsonObject
    ) -> JsonObject:
        document: JsonObject = {"cell": {k: v for k, v in block(old, "cell").items() if k == "id"}}
        for (kind, name), value in said.items():
            (document if kind == "config" else document.setdefault(kind, {}))[name] = value
        if isinstance(stamp := document["cell"].get("provenance"), dict):
            made = block(block(old, "cell"), "provenance").get("instantiated_at")
            document["cell"]["provenance"] = stamp | {
                "instantiated_at": made or self.draft.facts.now
            }
            # The edges are in colony.db. These are what `replace_nodes` compares a template with.
            wanted = self.source.nodes.get(address)
            graph = block(block(wanted.document if wanted else old, "params"), "graph")
            if graph and cell_type(document) == HIVE:
                document.setdefault("params", {})["graph"] = graph
        return document

    def _rewrite(
        self, node: Node, said: Mapping[tuple[str, str], Json], files: Mapping[str, bytes | None]
    ) -> None:
        draft, address, old = self.draft, node.address, node.config.document
        were = {name: self.live.content((address, FILE, name)) for name in files}
        files = {name: content for name, content in files.items() if content != were[name]}
        document = self._document(address, said, old)
        if files:
            digests = {name: file_digest(content) for name, content in files.items()}
            document[FILES_DIGEST] = short([old.get(FILES_DIGEST), digests])
        elif FILES_DIGEST in old:
            document[FILES_DIGEST] = old[FILES_DIGEST]
        config = self._config(address, node.id, document)
        draft.reconfigure(node, config, {name: (were[name], files[name]) for name in files})
        if (folder := draft.facts.folder(self.live.folder(node))) and folder.has_store:
            self._warn_of_data(node, document, files)

    def _warn_of_data(self, node: Node, document: JsonObject, files: Iterable[str]) -> None:
        """What its `cell.db` holds, a deploy cannot change."""
        draft, address = self.draft, node.address
        was, now = (block(config, "params") for config in (node.config.document, document))
        for name in draft.facts.past.overlaid(self.live.folder(node)):
            if was.get(name) != now.get(name):
                note = (
                    f"a message has set params.{name} of {address}, and that wins over its config. "
                    "Send the new value in a message too."
                )
                draft.warnings.append(PlanWarning("param_overlaid", note))
        for name in files:
            if name.startswith("seed/"):
                note = (
                    f"{name} of {address} has changed, but a seed is loaded only into a new "
                    "cell.db. Send the cell its rows, or give it another name to start afresh."
                )
                draft.warnings.append(PlanWarning("seed_not_loaded", note))

    def _build(
        self, address: Address, said: Mapping[tuple[str, str], Json], old: Node | None
    ) -> Node:
        """The data of another type of cell would mean nothing to this one, so that is parked."""
        draft, wanted = self.draft, self.source.nodes[address]
        node_id = draft.facts.new_id()
        document = self._document(address, said, {"cell": {"id": node_id}})
        if wanted.files:
            document[FILES_DIGEST] = short({n: file_digest(c) for n, c in wanted.files.items()})
        node = Node(address, node_id, self._config(address, node_id, document))
        node = evolve(node, created_at=draft.facts.now)
        if old and address == ROOT:
            draft.refuse(_STAGE, "schema", "", f"cell.type: the root must stay a {old.type}")
        parked = draft.parking_place(address, "replaced")
        if old:
            draft.relocate(old, parked)
            draft.successors.append((old, node))
            verdict = {"path": address, "verdict": "replaced", "parked_path": parked}
            draft.changes.append(verdict)
        if (folder := draft.disk.at(address)) and folder.has_store:
            problem = f"{address} holds the data of a cell that is not registered. Adopt it first."
            draft.refuse(_STAGE, "naming_collision", "", problem)
        draft.claim(address, "")
        text = orjson.dumps(node.config.document, option=orjson.OPT_INDENT_2) + b"\n"
        inside = bool(folder and folder.is_directory)
        draft.build(node, {**wanted.files, CONFIG: text}, into_folder=inside)
        for below in draft.graph.subtree(parked)[1:] if old else ():
            if draft.graph.node(below.address):
                draft.relocate(below, below.address.rebase(parked, address))
        return node

    def _switch_off(self, node: Node, files: list[str]) -> None:
        self.records[node.address, OFF, ""] = orjson.dumps(files).decode()
        self.draft.retired.add(node.address)
        self._set_dormant(node.address, True)

    def _set_dormant(self, address: Address, dormant: bool) -> None:
        draft = self.draft
        if (node := draft.graph.node(address)) and node.dormant != dormant:
            draft.graph.put(evolve(node, dormant=dormant))
            (draft.asleep if dormant else draft.addressed).add(address)

    def _edges(self, keys: list[Key]) -> None:
        draft, wanted, changed = self.draft, self.source.edges, set(keys)
        standing = {edge_key(edge): edge for edge in self.live.topology.edges()}
        rank = {key: index for index, key in enumerate(standing)}
        # The edges of one sender fire in the order of their file, and a new one comes last.
        last: dict[tuple[Address, Address], float] = {}
        for key, found in wanted.items():
            if key in changed or key in standing:
                group = (found.hive, found.edge.source)
                if key in changed or rank[key] < last.get(group, -1):
                    changed.add(key)
                last[group] = float("inf") if key in changed else rank[key]
        for key in sorted(changed & standing.keys(), key=rank.__getitem__):
            edge = standing[key]
            draft.pointer = place(config_path(edge.source.parent))
            draft.drop_edges([edge])
            draft.addressed.update((edge.source, edge.target))
        nodes = draft.graph.result(0)
        for key, found in wanted.items():
            if key in changed:
                draft.pointer = place(self.source.nodes[found.hive].file)
                with suppress(Abandoned):
                    self._check(found, new=key not in standing)
                    for side, end in (("from", found.edge.source), ("to", found.edge.target)):
                        there = end in nodes.nodes and end not in draft.retired
                        known = there or end in self.source.nodes or nodes.slot(end)
                        if not (known or (side == "to" and end.startswith("/colony/"))):
                            gone = f"the folder of {end} is deleted. Remove this edge too."
                            missing = no_node(nodes, found.hive, end)
                            self._refuse(found, side, gone if end in draft.retired else missing)
                    self._draw(found, new=key not in standing)

    def _check(self, found: SourceEdge, *, new: bool) -> None:
        edge = found.edge
        if new and not self.draft.facts.by_operator:
            if any(env_tokens(found.written)):
                problem = "only an operator may put a variable of .env into an edge"
                self._refuse(found, "", problem, "operator_only")
            if edge.target.reserved and edge.target not in QUERIES:
                problem = f"only an operator's deploy may draw an edge to {edge.target}"
                self._refuse(found, "to", problem, "operator_only")
        for fault in syntax_faults(EdgeSpec("", "", edge.condition, edge.modifier)):
            key, _, problem = described(fault).partition(": ")
            self._refuse(found, key, problem)

    def _draw(self, found: SourceEdge, *, new: bool) -> None:
        draft = self.draft
        edge: Edge = evolve(found.edge, id=draft.facts.new_id())
        if edge.target.reserved:
            draft.graph.add_edge(edge)
        else:
            # As at a first boot, a seal does not bind the author of the tree.
            grown = self.source.nodes[found.hive].ref is not None
            draft.draw(edge, from_template=draft.facts.by_operator or grown or not new)
        draft.addressed.update((edge.source, edge.target))

    def _refuse(self, found: SourceEdge, key: str, problem: str, code: str = "edge_schema") -> None:
        where = f"params.graph.edges[{found.index}].{key}".rstrip(".")
        self.draft.refuse(Stage.EDGE_ENDPOINTS, code, "", f"{where}: {problem}")
