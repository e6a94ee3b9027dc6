"""add_nodes: instantiate a template or a type, resume what stands there, or adopt a folder."""

from typing import ClassVar, Self

from attrs import evolve, frozen

from colony.model.address import Address
from colony.model.faults import Reader
from colony.model.json import JsonObject
from colony.model.node import HIVE, Config
from colony.mutation.blueprint import cell_type
from colony.mutation.draft import Draft
from colony.mutation.findings import Stage
from colony.mutation.instance import Instance, build_bare, resolve_template
from colony.mutation.names import name_fault
from colony.mutation.operations.adopt import Adoption
from colony.mutation.operations.grammar import text


@frozen
class Bare:
    type: str


@frozen
class AddNode:
    grammar: ClassVar[Stage] = Stage.POST_STATE_ADDRESSES

    name: str
    source: str | Adoption | Bare
    overrides: JsonObject
    dormant: bool

    @classmethod
    def read(cls, entry: Reader) -> Self:
        return cls(
            text(entry, "name"),
            _source(entry),
            entry.get("override_params", dict, {}),
            entry.choice("birth", ("active", "inactive"), "active") == "inactive",
        )

    def apply(self, draft: Draft) -> None:
        address = draft.scope.resolve(self.name)
        if isinstance(self.source, Adoption):
            self.source.apply(draft, draft.claim(address, "name"), self.overrides)
            members = [address]
        elif isinstance(self.source, Bare):
            build_bare(draft, draft.claim(address, "name"), self.source.type, self.overrides)
            members = [address]
        else:
            members = self._grow(draft, self.source, address)
        for node in filter(None, map(draft.graph.node, members if self.dormant else ())):
            if not node.is_hive:
                draft.graph.put(evolve(node, dormant=True))
                draft.asleep.add(node.address)

    def _grow(self, draft: Draft, template: str, top: Address) -> list[Address]:
        _require_stopped(draft, top, Stage.RESUME)
        parts = resolve_template(draft, template, "template")
        instance = Instance.of(draft, parts, top, self.overrides, "override_params")
        addresses = {path: instance.address(path) for path in parts}
        missing = {p for p, at in addresses.items() if name_fault(at) or not draft.disk.at(at)}
        instance.check_requires(path for path in parts if path in missing)
        if missing:
            instance.refuse_bare_hive("template")
        configs = {}
        for path, address in addresses.items():
            draft.claim(address, "name")
            configs[path] = (
                instance.build(path).config if path in missing else _resume(instance, path)
            )
        for path, config in configs.items():
            instance.wire(path, config)
        if len(parts) > 1 or not missing:
            draft.addressed.update(addresses.values())
        return list(addresses.values())


def _source(entry: Reader) -> str | Adoption | Bare:
    if entry.raw.get("adopt") is not None:
        return Adoption.read(entry)
    if "template" in entry.raw or "type" not in entry.raw:
        return str(entry.require("template", str))
    if (kind := text(entry, "type")) == HIVE:
        entry.fault("type", "a hive comes from a template")
    return Bare(kind)


def _resume(instance: Instance, path: str) -> Config:
    """Nothing is copied or rewritten, and an unregistered folder stays unregistered."""
    draft, address, wanted = instance.draft, instance.address(path), instance.parts[path].type
    stage = Stage.CONTAINMENT if path else Stage.RESUME
    _require_stopped(draft, address, stage)
    node, folder = draft.graph.node(address), draft.disk.at(address)
    found = node.type if node else cell_type((folder and folder.document) or {})
    if found != wanted:
        what = f"is of type '{found}'" if found else "exists and holds no node"
        message = f"{address} {what}, but the template has type '{wanted}' there"
        draft.refuse(stage, "resume_type_mismatch", "template", message)
    instance.check_operator_params(path)
    return instance.resumed_config(path, node.config if node else Config(found))


def _require_stopped(draft: Draft, address: Address, stage: Stage) -> None:
    node = draft.before.nodes.get(address)
    if node and node.active and not node.is_hive and draft.facts.running(node.id):
        message = f"{address} exists and is running. To change it, use replace_nodes."
        draft.refuse(stage, "resume_requires_stopped_cell", "name", message)
