"""replace_nodes: re-base a node on another template, or retune it. Outer edges are untouched.

| the child is                          | verdict  | it is                                    |
|---------------------------------------|----------|------------------------------------------|
| what the new template renders         | kept     | not written, seeded or restarted         |
| different, or without provenance      | replaced | parked as `<name>~<version>`, made anew  |
| only in the new template              | added    | made                                     |
| only in the tree                      | left     | kept on disk, without its inner edges    |
"""

from typing import ClassVar, Self

from attrs import Factory, define, frozen

from colony.model.address import Address
from colony.model.faults import Reader
from colony.model.json import JsonObject
from colony.model.node import HIVE, Config, Node
from colony.model.template import VERSION
from colony.mutation.blueprint import TUNABLE, is_within
from colony.mutation.draft import Draft
from colony.mutation.findings import Stage
from colony.mutation.graph import crosses
from colony.mutation.instance import Instance, resolve_template
from colony.mutation.operations.grammar import matched_name, member
from colony.mutation.operations.retune import retune

_STAGE = Stage.POST_STATE_ADDRESSES


@frozen
class ReplaceNode:
    grammar: ClassVar[Stage] = _STAGE

    name: str
    template: str | None
    params: JsonObject
    cell: JsonObject

    @classmethod
    def read(cls, entry: Reader) -> Self:
        name, new = matched_name(entry), member(entry, "with")
        new.only(("template", "params", "cell"))
        template, cell = new.get("template", str), new.get("cell", dict, {})
        if cell:
            new.child("cell").only(TUNABLE)
        if new.raw.get("template") is None and not (new.raw.get("params") or new.raw.get("cell")):
            new.fault(None, "needs a template, or params or cell to retune the node in place")
        if template is not None and cell:
            new.fault("cell", "cannot go with a template. Retune in the next entry of a manifest.")
        return cls(name, template, new.get("params", dict, {}), cell)

    def apply(self, draft: Draft) -> None:
        if self.template is None:
            retune(draft, self._matched(draft), self.params, self.cell)
            return
        parts = resolve_template(draft, self.template, "with/template")
        node = self._matched(draft)
        if node.is_hive != (parts[""].type == HIVE):
            message = "a hive and a cell cannot replace each other. Use swap_nodes."
            draft.refuse(_STAGE, "schema", "with/template", message)
        if node.address == "/" and not node.is_hive:
            draft.refuse(_STAGE, "schema", "match/name", "a root cell can only be retuned")
        instance = Instance.of(draft, parts, node.address, self.params, "with/params")
        instance.refuse_bare_hive("with/template")
        _Rebase(draft, instance).run(node)

    def _matched(self, draft: Draft) -> Node:
        node = draft.require_node(self.name)
        if node.address.parked:
            draft.refuse(_STAGE, "schema", "match/name", f"{node.address} is parked")
        if draft.claims.setdefault(node.address, draft.pointer) != draft.pointer:
            message = f"{node.address} is also claimed by {draft.claims[node.address]}"
            draft.refuse(_STAGE, "naming_collision", "match/name", message)
        return node


@define
class _Rebase:
    draft: Draft
    instance: Instance
    configs: dict[str, Config] = Factory(dict)  # of the parts that have their verdict
    made: list[str] = Factory(list)

    def run(self, top: Node) -> None:
        draft, instance = self.draft, self.instance
        standing = draft.graph.subtree(top.address)
        rewired = top.is_hive or len(instance.parts) > 1
        old_edges = draft.graph.edges_under(top.address) if rewired else []
        if top.is_hive:
            self.configs[""] = instance.render("", top.id)
            draft.reconfigure(top, self.configs[""])
        for path in instance.parts:
            if path not in self.configs:
                self._judge(path)
        self._leave(standing)
        if self.made:
            instance.check_requires(self.made)

        first = len(draft.drawn)
        for path, config in self.configs.items():
            instance.wire(path, config)
        wanted = {drawn.edge.key: drawn.edge for drawn in draft.drawn[first:]}
        for edge in old_edges:
            twin = wanted.get(edge.key)
            outer = crosses(edge, top.address) or edge.target.reserved
            if not outer and (twin is None or twin.lane != edge.lane):
                draft.drop_edges([edge])
                if twin:
                    draft.graph.add_edge(twin)
        draft.addressed.update(node.address for node in draft.graph.subtree(top.address))

    def _judge(self, path: str) -> None:
        draft, instance = self.draft, self.instance
        old = draft.graph.node(instance.address(path))
        if old and old.config.provenance and instance.renders_as(path, old):
            self.configs[path] = old.config
            if not old.is_hive:
                self._record(old.address, "kept", old, old)
        elif old:
            self._replace(path, old)
        else:
            new = self._make(path)
            self._record(new.address, "added", None, new)

    def _replace(self, path: str, old: Node) -> None:
        draft = self.draft
        branch = draft.graph.subtree(old.address)
        place = draft.parking_place(old.address, _version(old))
        if draft.graph.node(place):
            message = f"{old.address} cannot be parked: {place} is registered"
            draft.refuse(_STAGE, "naming_collision", "match/name", message)
        stored = any(f and f.has_store for f in (draft.disk.at(node.address) for node in branch))
        draft.relocate(old, place)
        draft.addressed.add(place)
        new = self._make(path)
        self._record(old.address, "replaced", old, new, parked_path=place, parked_store=stored)
        for node in branch:
            heir = draft.graph.node(node.address)
            if heir and heir.is_hive == node.is_hive:
                draft.successors.append((node, heir))

    def _make(self, top: str) -> Node:
        branch = [path for path in self.instance.parts if is_within(path, top)]
        self.made += branch
        nodes = []
        for path in branch:
            self.draft.claim(self.instance.address(path), "match/name")
            nodes.append(self.instance.build(path))
            self.configs[path] = nodes[-1].config
        return nodes[0]

    def _leave(self, standing: list[Node]) -> None:
        declared = set(map(self.instance.address, self.instance.parts))
        left: set[Address] = set()
        for node in standing:
            if node.address in declared or self.draft.graph.node(node.address) is None:
                continue
            if left.isdisjoint(node.address.ancestors()):
                left.add(node.address)
                self._record(node.address, "left", node, None)

    def _record(
        self, path: Address, verdict: str, old: Node | None, new: Node | None, **parked: object
    ) -> None:
        change: JsonObject = {"path": path, "verdict": verdict}
        for side, node in (("from", old), ("to", new)):
            change[f"{side}_version"] = _version(node) if node else None
            origin = node.config.provenance if node else None
            if origin and (row := self.draft.facts.library.get(origin.template, origin.version)):
                change[f"{side}_template_id"] = row.id
        self.draft.changes.append(change | parked)


def _version(node: Node) -> str:
    """It goes into a folder's name, and a config.json may have been edited by hand."""
    origin = node.config.provenance
    version = (origin.version if origin else None) or ""
    return version if VERSION.fullmatch(version) else "unknown"
