"""The running colony as a project.

It starts from the files that were deployed last, so comments, prompt files and refs stay as they
were written wherever the colony still agrees with them.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from attrs import Factory, define, evolve

from colony.model.address import Address
from colony.model.bundle import MAIN, TEMPLATES, TOP_FILES, Bundle, file_fault
from colony.model.faults import Faults, parse_object
from colony.model.json import Json, JsonObject
from colony.model.node import FILES_DIGEST, Node
from colony.model.script_file import inline_script, naming_files
from colony.model.template import CONFIG
from colony.model.topology import Topology
from colony.mutation.blueprint import block
from colony.mutation.deploy.difference import FILE, ID, SOURCE, members
from colony.mutation.deploy.export_edges import edges_by_hive
from colony.mutation.deploy.live import Live
from colony.mutation.deploy.planner import stored_bundle
from colony.mutation.deploy.source import Source, SourceNode, config_path, read_source
from colony.mutation.facts import Facts
from colony.mutation.inverse import is_secret

# The params that name a folder in which a cell keeps data.
_WORKSPACES = ("base_path", "workspace_root")
_WIDTH = 100


@define
class Export:
    files: dict[str, bytes] = Factory(dict)
    deployed: Mapping[str, str] = Factory(dict)  # the digest of each file of the last deploy
    notes: list[str] = Factory(list)

    def to_json(self) -> JsonObject:
        files = Bundle(self.files).to_json()["files"]
        return {"files": files, "deployed": dict(self.deployed), "notes": self.notes}


def export(topology: Topology, facts: Facts) -> Export:
    records = facts.past.deployed()
    last = stored_bundle(records.get(SOURCE, ""), facts.past.content) or Bundle({})
    source = read_source(last.files, facts) if last.files else Source()
    if source.faults:  # It names a variable or a template that has gone since.
        source = Source()
    writer = _Writer(Live(topology, facts, records), source, last.files, Export({}, last.digests))
    writer.run()
    for path, content in list(writer.out.files.items()):
        if fault := file_fault(path, len(content)):
            writer.out.notes.append(f"{path} is left out: {fault}")
            del writer.out.files[path]
    return writer.out


@define
class _Writer:
    live: Live
    source: Source  # the last deployed
    written: Mapping[str, bytes]  # its files
    out: Export

    def run(self) -> None:
        live, source, files = self.live, self.source, self.out.files
        edges = edges_by_hive(live, source)
        nodes = {n.address: self._node(n, edges.get(n.address, [])) for n in live.nodes()}
        grown: dict[Address, dict[Address, SourceNode]] = defaultdict(dict)
        for address, node in source.nodes.items():
            if node.ref:
                grown[node.ref][address] = node
        for ref, parts in grown.items():
            if self._keep_ref(ref, parts, nodes):
                nodes = {address: node for address, node in nodes.items() if address not in parts}
        for address, node in sorted(nodes.items()):
            self._write(address, node)
        owned = tuple(source.template_folders.values())
        for path, content in self.written.items() if source.nodes else ():
            if path.startswith(f"{TEMPLATES}/") and not path.startswith(owned):
                files[path] = content
        for reference, template in live.templates().items():
            folder = source.template_folders.get(reference, f"{TEMPLATES}/{reference}/")
            files.update((folder + name, content) for name, content in template.files.items())
        for name in TOP_FILES:
            if (top := live.content(("", FILE, name))) is not None:
                files[name] = top

    def _node(self, node: Node, edges: list[Json]) -> SourceNode:
        address, was = node.address, self.source.nodes.get(node.address)
        document = {k: v for k, v in node.config.document.items() if k != FILES_DIGEST}
        said = members(document)
        document["cell"] = {k: said["cell", k] for k in document["cell"] if ("cell", k) in said}
        params = {name: value for (kind, name), value in said.items() if kind == "params"}
        known = block(was.document, "params") if was else {}
        for name, value in params.items():
            if value != known.get(name):
                params[name] = self._without_secrets(node, name, value, name)
        if edges:
            params["graph"] = {"edges": edges}
        if params or "params" in document:
            document["params"] = params
        document.pop("birth", None)
        names = list(was.files) if was else []
        another = was is None or self.live.records.get((address, ID, "")) != node.id
        if another or (was and said.get(("cell", "provenance")) != _stamp(was)):
            names = self._listed(node)
        found = ((name, self.live.content((address, FILE, name))) for name in names)
        files = {name: content for name, content in found if content is not None}
        dormant = node.dormant and not node.is_hive
        return SourceNode(config_path(address), document, files | self.live.seeds(node), dormant)

    def _listed(self, node: Node) -> list[str]:
        """All the files of a node that no deploy has made, but for its data and its script."""
        params, past = node.config.params, self.live.facts.past
        places = [block(params, "transfer").get("base_path"), *map(params.get, _WORKSPACES)]
        inlined = set(self._as_written(node.address)[2])
        spared = [place for place in places if isinstance(place, str)]
        return [name for name in past.files(node.address, spared) if name not in inlined]

    def _without_secrets(self, node: Node, name: str, value: Json, label: str) -> Json:
        if not is_secret(node.config.document, name, value):
            return value
        if isinstance(value, dict):
            return {k: self._without_secrets(node, k, v, f"{label}.{k}") for k, v in value.items()}
        variable = re.sub(r"[^A-Z0-9]+", "_", f"{node.address}/{label}".upper()).strip("_")
        note = f"params.{label} of {node.address} is a secret. Put it in .env as {variable}."
        self.out.notes.append(note)
        return f"${{{variable}}}"

    def _keep_ref(
        self, ref: Address, parts: Mapping[Address, SourceNode], nodes: Mapping[Address, SourceNode]
    ) -> bool:
        """Write the ref, if it can still say what its nodes are. Retunes become overrides."""
        overrides: dict[str, JsonObject] = defaultdict(dict)
        beside = {}
        for address, part in parts.items():
            node = nodes.get(address)
            if node is None or node.dormant != part.dormant or _edges(node) != _edges(part):
                return False
            was, now = members(part.document), members(node.document)
            changed = [key for key in was if was[key] != now.get(key)]
            if was.keys() != now.keys() or any(kind != "params" for kind, _ in changed):
                return False
            for key in changed:
                if key[1] == "sandbox":  # It may be the default, which no template has to override.
                    return False
                overrides[address[len(ref) :].lstrip("/")][key[1]] = now[key]
            for name in {*part.files, *node.files}:
                path = MAIN + address.resolve(name)
                if name in node.files and (path in self.written or name not in part.files):
                    beside[path] = node.files[name]
                elif part.files[name] != node.files.get(name):
                    return False
        text = self.written[config_path(ref)]
        if overrides:
            marker = parse_object(text)
            given = block(marker, "override_params")
            merged = given | {path: block(given, path) | new for path, new in overrides.items()}
            text = _dumped(marker | {"override_params": merged})
        self.out.files.update(beside | {config_path(ref): text})
        return True

    def _as_written(self, address: Address) -> tuple[bytes, JsonObject, dict[str, bytes]]:
        """A config's text, what that reads as, and the files that it names."""
        was = self.source.nodes.get(address)
        named: dict[str, bytes] = {}

        def read(name: str) -> bytes | None:
            if was and not was.ref:
                return self.written.get(MAIN + address.resolve(name))
            return self.live.content((address, FILE, name))

        def read_named(name: str) -> bytes | None:
            if (content := read(name)) is not None:
                named[name] = content
            return content

        with suppress(Faults):
            text = read(CONFIG) or b""
            return text, inline_script(parse_object(text), read_named), named
        return b"", {}, {}

    def _write(self, address: Address, node: SourceNode) -> None:
        text, meant, named = self._as_written(address)
        document = node.document | ({"birth": "inactive"} if node.dormant else {})
        had = set(named)
        rewritten, named = _naming(document, parse_object(text) if text else {}, named)
        with suppress(Faults):  # With the new text in its files, the config itself may still do.
            meant = inline_script(parse_object(text), named.get)
        old = evolve(node, document=meant)
        same = members(meant) == members(document) and _edges(old) == _edges(node)
        local = "id" in block(meant, "cell") or FILES_DIGEST in meant
        lost = named.keys() != had
        if local or lost or not same or (meant.get("birth") == "inactive") != node.dormant:
            text = _dumped({key: meant[key] for key in ("$schema",) if key in meant} | rewritten)
        for name, content in (node.files | named | {CONFIG: text}).items():
            self.out.files[MAIN + address.resolve(name)] = content


def _naming(
    document: JsonObject, written: JsonObject, named: Mapping[str, bytes]
) -> tuple[JsonObject, dict[str, bytes]]:
    """The config with its prompt or script back in the file that held it, and those files."""
    if not named:
        return document, {}
    texts = inline_script(written, named.get)["params"]
    names = inline_script(written, lambda name: name.encode())["params"]
    params, files = block(document, "params"), {}
    for key in texts.keys() - block(written, "params").keys():
        if not isinstance(params.get(key), str) or "\r\n" in params[key]:
            return document, {}
        files[names[key]] = named[names[key]] if params[key] == texts[key] else params[key].encode()
    return naming_files(document, written, document), files


def _stamp(node: SourceNode) -> Json:
    return members(node.document).get(("cell", "provenance"))


def _edges(node: SourceNode) -> Json:
    return block(block(node.document, "params"), "graph").get("edges") or []


def _dumped(document: JsonObject) -> bytes:
    return f"{_laid_out(document, '', _WIDTH)}\n".encode()


def _laid_out(value: Json, indent: str, taken: int) -> str:
    """As people write configs: on one line where that fits, so an edge is a line of a diff."""
    flat = json.dumps(value, ensure_ascii=False)
    if taken + len(flat) < _WIDTH or not (value and isinstance(value, dict | list)):
        return flat
    inner, lines = f"{indent}  ", []
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        start = f"{inner}{json.dumps(key, ensure_ascii=False)}: " if isinstance(key, str) else inner
        lines.append(start + _laid_out(member, inner, len(start)))
    return flat[0] + "\n" + ",\n".join(lines) + f"\n{indent}{flat[-1]}"
