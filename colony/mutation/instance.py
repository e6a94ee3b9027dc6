"""A template at an address, with the overrides of one entry: what makes new nodes."""

import re
from collections import defaultdict
from collections.abc import Iterable

import orjson
from attrs import evolve, frozen

from colony.model.address import Address
from colony.model.config import graph_edges
from colony.model.faults import Faults
from colony.model.json import JsonObject, dumps
from colony.model.node import HIVE, Config, Node
from colony.model.substitution import renders_as, substitute
from colony.model.template import CONFIG, Template
from colony.mutation.blueprint import (
    Parts,
    block,
    expand,
    override_faults,
    param_faults,
    with_params,
)
from colony.mutation.configs import read_config, report_faults, require_known_type
from colony.mutation.draft import Abandoned, Draft
from colony.mutation.findings import Stage
from colony.mutation.names import QUERIES
from colony.mutation.probes import syntax_faults

MAX_NEW_NODES = 20_000

DEFAULT_SANDBOX = {"trust": "restricted", "network": "deny", "filesystem": {"runtime": True}}
_SANDBOXED = ("bash", "code", "harness")


def resolve_template(draft: Draft, reference: str, key: str) -> Parts:
    try:
        parts = expand(reference, draft.facts.library)
    except Faults as error:
        for found in error.violations:
            draft.report(Stage.TEMPLATE_RESOLUTION, found.code, key, found.message)
        raise Abandoned from None
    for template in _templates(parts, parts):
        if template.id not in draft.disk.templates and not draft.facts.template_stands(template):
            message = f"the folder of template '{template.reference}' is gone"
            draft.refuse(Stage.RESUME, "template_missing", key, message)
    return parts


def with_default_sandbox(document: JsonObject) -> JsonObject:
    kind, params = block(document, "cell").get("type"), block(document, "params")
    if kind in _SANDBOXED and params.get("sandbox") is None:
        return with_params(document, {"sandbox": DEFAULT_SANDBOX})
    return document


def build_bare(draft: Draft, address: Address, kind: str, params: JsonObject) -> None:
    """A cell of this type that comes from no template."""
    require_known_type(draft, address, kind)
    _require_room(draft, address)
    node_id = draft.facts.new_id()
    document = with_default_sandbox({"cell": {"type": kind, "id": node_id}, "params": params})
    config = read_config(draft, address, node_id, document)
    node = Node(address, node_id, config, created_at=draft.facts.now)
    draft.build(node, {CONFIG: _written(node)})


def _require_room(draft: Draft, address: Address) -> None:
    if len(draft.born) >= MAX_NEW_NODES:
        draft.refuse(Stage.BODY, "schema", "", f"a diff may make at most {MAX_NEW_NODES} nodes")
    if not draft.is_free(address):
        known = "is registered" if draft.graph.node(address) else "exists on disk"
        message = f"{address} {known} already"
        draft.refuse(Stage.POST_STATE_ADDRESSES, "naming_collision", "", message)


def _written(node: Node) -> bytes:
    return orjson.dumps(node.config.document, option=orjson.OPT_INDENT_2) + b"\n"


@frozen
class Instance:
    draft: Draft
    parts: Parts
    top: Address
    overrides: dict[str, JsonObject]  # by path
    overrides_key: str

    @classmethod
    def of(
        cls,
        draft: Draft,
        parts: Parts,
        top: Address,
        overrides: JsonObject,
        key: str,
        *,
        keyed: bool = False,
    ) -> "Instance":
        """Overrides are flat for a single cell and keyed by path for a subtree."""
        if keyed or len(parts) > 1:
            faults = list(override_faults(parts, overrides, draft.place(key)))
        else:
            faults = list(param_faults(parts[""], overrides, draft.place(key)))
            overrides = {"": overrides}
        draft.findings.add(Stage.POST_STATE_ADDRESSES, faults)
        usable = {path: params for path, params in overrides.items() if isinstance(params, dict)}
        return cls(draft, parts, top, usable, key)

    def address(self, path: str) -> Address:
        return self.top.resolve(path)

    def refuse_bare_hive(self, key: str) -> None:
        root = self.parts[""]
        if len(self.parts) == 1 and root.type == HIVE:
            message = f"{root.template.reference} is one hive with no children"
            self.draft.report(Stage.POST_STATE_ADDRESSES, "hive_template_single_cell", key, message)

    def check_requires(self, paths: Iterable[str]) -> None:
        draft = self.draft
        for template in _templates(self.parts, paths):
            try:
                requirements = template.requires()
            except Faults as error:
                draft.report(Stage.REQUIRES, "schema", "", str(error))
                continue
            for need in requirements:
                supplied = draft.ctx if need.kind == "ctx" else draft.facts.env
                if need.required and not isinstance(supplied.get(need.name), str):
                    if need.kind == "env" and self._overridden(need.name):
                        continue
                    where = "the body's ctx" if need.kind == "ctx" else ".env"
                    because = f" — {need.because}" if need.because else ""
                    message = f"{template.reference} needs '{need.name}' in {where}{because}"
                    draft.report(Stage.REQUIRES, "requirement_missing", "", message)

    def _overridden(self, variable: str) -> bool:
        """Whether the template uses the variable, and the overrides have replaced each use."""
        token = re.compile(rf"\$\{{{re.escape(variable)}[:}}]")
        users = {
            path: p.document for path, p in self.parts.items() if token.search(dumps(p.document))
        }
        left = (with_params(users[path], self.overrides.get(path, {})) for path in users)
        return bool(users) and not any(token.search(dumps(document)) for document in left)

    def check_operator_params(self, path: str) -> None:
        part = self.parts[path]
        given = part.given.union(self.overrides.get(path, ()))
        settings = block(block(part.document, "contract"), "settings")
        for name in settings:
            if block(settings, name).get("operator_set") is True and name not in given:
                message = f"{self.address(path)} leaves '{name}' to the operator. Give it a value."
                stage = Stage.POST_STATE_ADDRESSES
                self.draft.report(stage, "operator_param_unset", self.overrides_key, message)

    def renders_as(self, path: str, node: Node) -> bool:
        """Whether the node is what this part would give, but for its id, stamp and prose."""
        source = with_params(self.parts[path].document, self.overrides.get(path, {}))
        return renders_as(_essence(with_default_sandbox(source)), _essence(node.config.document))

    def render(self, path: str, node_id: str) -> Config:
        """What cannot be rendered is reported, and gives a config that has only its type."""
        draft, part, address = self.draft, self.parts[path], self.address(path)
        require_known_type(draft, address, part.type)
        try:
            document = self._substituted(path)
        except Faults as error:
            report_faults(draft, address, error.violations)
            return Config(part.type)
        if not any(link.id in draft.disk.templates for link in part.chain):
            draft.inherited[node_id] = with_default_sandbox(document)
        document = with_default_sandbox(with_params(document, self.overrides.get(path, {})))
        stamp: JsonObject = {
            "template": part.template.name,
            "template_version": part.template.version,
            "instantiated_at": draft.facts.now,
            "template_chain": [[link.name, link.version] for link in part.chain],
        }
        if part.template.version is None:
            del stamp["template_version"]
        cell = block(document, "cell") | {"id": node_id, "provenance": stamp}
        draft.templates_used.update((link.reference, link) for link in part.chain)
        return read_config(draft, address, node_id, document | {"cell": cell})

    def build(self, path: str) -> Node:
        draft, address = self.draft, self.address(path)
        _require_room(draft, address)
        self.check_operator_params(path)
        node_id = draft.facts.new_id()
        node = Node(address, node_id, self.render(path, node_id), created_at=draft.facts.now)
        draft.build(node, {**self.parts[path].files, CONFIG: _written(node)})
        return node

    def resumed_config(self, path: str, standing: Config) -> Config:
        """The template's view of a hive that stays as it is. A resume needs no `ctx`."""
        try:
            params = substitute(block(self._substituted(path), "params"), env=self.draft.facts.env)
        except Faults:
            return standing
        return evolve(standing, params=params)

    def wire(self, path: str, config: Config) -> None:
        """Draw the edges that the hive at `path` declares."""
        draft, hive = self.draft, self.address(path)
        for spec in graph_edges(config):
            edge = spec.at(hive, draft.facts.new_id())
            label = f"the edge '{spec.source}' -> '{spec.target}' of {hive}"
            inside = self.top.contains(edge.target) or edge.target in QUERIES
            if not (inside and self.top.contains(edge.source)):
                draft.report(Stage.CONTAINMENT, "schema", "", f"{label} leaves the template")
            elif faults := syntax_faults(spec):
                for found in faults:
                    draft.report(Stage.EDGE_ENDPOINTS, found.code, "", f"{label}: {found.message}")
            else:
                draft.draw(edge, from_template=True)

    def _substituted(self, path: str) -> JsonObject:
        labels: dict[str, str] = defaultdict(self.draft.facts.new_id)
        source = self.parts[path].document
        document: JsonObject = substitute(source, ctx=self.draft.ctx, uuid=labels.__getitem__)
        return document


def _templates(parts: Parts, paths: Iterable[str]) -> Iterable[Template]:
    return {link.reference: link for path in paths for link in parts[path].chain}.values()


def _essence(document: JsonObject) -> JsonObject:
    cell = {k: v for k, v in block(document, "cell").items() if k not in ("id", "provenance")}
    return {"cell": cell, **{key: block(document, key) for key in ("params", "contract")}}
