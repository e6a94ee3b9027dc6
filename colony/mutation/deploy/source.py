"""A bundle, read as a first boot would read it: its refs grown, and its scripts inlined."""

import posixpath
from collections.abc import Iterator, Mapping
from itertools import count
from uuid import NAMESPACE_URL, uuid5

from attrs import Factory, define, evolve

from colony.model.address import ROOT, Address
from colony.model.bundle import MAIN, SETTINGS, TEMPLATES, TOP_FILES, sha256
from colony.model.config import is_ref
from colony.model.edge import Edge
from colony.model.faults import Faults, Reader, described, parse_object, pointer_to
from colony.model.hive_params import read_graph
from colony.model.json import Json, JsonObject
from colony.model.node import HIVE
from colony.model.script_file import inline_script
from colony.model.substitution import env_tokens, substitute
from colony.model.template import CONFIG, MANIFEST, Template
from colony.model.violation import Violation
from colony.mutation.blueprint import block, cell_type
from colony.mutation.deploy.difference import (
    FILE,
    TEMPLATE,
    State,
    edge_key,
    node_state,
    short,
)
from colony.mutation.facts import Facts, Key
from colony.mutation.instance import MAX_NEW_NODES
from colony.mutation.markers import grow_marker
from colony.mutation.names import lineage, name_fault
from colony.mutation.plan import Refusal
from colony.mutation.probes import checked_settings


@define
class SourceNode:
    file: str  # its config.json in the project, or that of the ref which it grew from
    document: JsonObject
    files: dict[str, bytes] = Factory(dict)  # beside the config, but for those inlined
    dormant: bool = False
    moved_from: Address | None = None
    ref: Address | None = None  # where that ref stands


@define
class SourceEdge:
    edge: Edge  # its id is empty
    hive: Address  # that declares it
    index: int
    written: Json  # with its tokens


@define
class Source:
    nodes: dict[Address, SourceNode] = Factory(dict)
    edges: dict[Key, SourceEdge] = Factory(dict)
    templates: dict[str, Template] = Factory(dict)  # by reference
    template_folders: dict[str, str] = Factory(dict)  # by reference: where it lies in the project
    top_files: dict[str, bytes] = Factory(dict)
    templates_used: dict[str, Template] = Factory(dict)
    faults: list[Violation] = Factory(list)

    def state(self) -> State:
        state: State = {key: short(found.edge.lane) for key, found in self.edges.items()}
        for address, node in self.nodes.items():
            state.update(node_state(address, node.document, node.files, dormant=node.dormant))
        for reference, template in self.templates.items():
            state.update(((reference, TEMPLATE, n), sha256(c)) for n, c in template.files.items())
        state.update((("", FILE, name), sha256(c)) for name, c in self.top_files.items())
        return state

    def content(self, key: Key) -> bytes | None:
        subject, kind, name = key
        if kind == TEMPLATE:
            return self.templates[subject].files.get(name) if subject in self.templates else None
        if not subject:
            return self.top_files.get(name)
        node = self.nodes.get(Address(subject))
        return node.files.get(name) if node else None

    def fault(self, file: str, message: str, code: str = "schema") -> None:
        self.faults.append(Violation(code, place(file), message))

    def faults_in(self, file: str, violations: tuple[Violation, ...] | list[Violation]) -> None:
        for found in violations:
            self.fault(file, described(found), found.code)


def place(file: str) -> str:
    """The pointer to a file of a bundle."""
    return pointer_to("/files", file)


def texts_in(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from texts_in(member)
    elif isinstance(value, str):
        yield value


def config_path(address: Address) -> str:
    return f"{MAIN}{address.rstrip('/')}/{CONFIG}"


def read_source(files: Mapping[str, bytes], facts: Facts) -> Source:
    """Whole only if it has no `faults`. Configs are checked later, and only those that change."""
    source = Source(top_files={name: files[name] for name in TOP_FILES if name in files})
    if SETTINGS in files:
        try:
            checked_settings(parse_object(files[SETTINGS]))
        except Faults as error:
            source.faults_in(SETTINGS, error.violations)
    _read_templates(source, files)
    tree = {path[len(MAIN) :]: c for path, c in files.items() if path.startswith(f"{MAIN}/")}
    if f"/{CONFIG}" not in tree:
        source.fault(config_path(ROOT), 'is missing. Write {"cell": {"type": "hive"}} into it.')
        return source
    facts = evolve(facts, library=facts.library.with_own(source.templates.values()))
    inlined: set[str] = set()
    configs = [path for path in tree if path.endswith(f"/{CONFIG}")]
    for address in sorted(Address(path).parent for path in configs):
        _read_node(source, address, tree, inlined, facts)
    if source.faults:
        return source
    for path in sorted(tree.keys() - inlined - set(configs)):
        owner = next(up for up in lineage(Address(path).parent) if up in source.nodes)
        node, name = source.nodes[owner], path[len(owner) :].lstrip("/")
        if name in node.files:
            source.fault(MAIN + path, f"the template of {node.file} has this file too. Remove it.")
        node.files[name] = tree[path]
    for address, node in sorted(source.nodes.items()):
        for found in declared_edges(source, address, node, facts):
            source.edges.setdefault(edge_key(found.edge), found)
    return source


def _read_templates(source: Source, files: Mapping[str, bytes]) -> None:
    below = {path: c for path, c in files.items() if path.startswith(f"{TEMPLATES}/")}
    folders: list[str] = []
    for path in sorted((p for p in below if posixpath.basename(p) == MANIFEST), key=len):
        folder = path.removesuffix(MANIFEST)
        if folder.startswith(tuple(folders)):
            continue
        folders.append(folder)
        own = {p[len(folder) :]: content for p, content in below.items() if p.startswith(folder)}
        try:
            template = Template.parse(folder, own)
        except Faults as error:
            source.faults_in(path, error.violations)
            continue
        first = source.template_folders.setdefault(template.reference, folder)
        if first != folder:
            source.fault(path, f"name: {template.reference} is also in {first}. Remove one.")
        elif (
            "/" in template.name
            or name_fault(ROOT.resolve(f"./x/{template.name}"))
            or (template.name.startswith("."))
        ):
            source.fault(path, "name: must be usable as the name of a folder")
        source.templates[template.reference] = template


def _read_node(
    source: Source, address: Address, tree: Mapping[str, bytes], inlined: set[str], facts: Facts
) -> None:
    file = config_path(address)

    def read(name: str) -> bytes | None:
        if name.startswith(("/", "../")):
            return None
        inlined.add(path := address.resolve(name))
        return tree.get(path)

    try:
        document = inline_script(parse_object(tree[file[len(MAIN) :]]), read)
    except Faults as error:
        source.faults_in(file, error.violations)
        return
    faults: list[Violation] = []
    top = Reader(document, "", faults)
    dormant = top.choice("birth", ("active", "inactive"), "active") == "inactive"
    if document.get("cell") is None:
        top.fault("cell", 'is required, like {"type": "hive"}')
    origin = top.child("cell").get("moved_from", str)
    top.child("params")
    source.faults_in(file, faults)
    if fault := name_fault(address):
        source.fault(file, f"{fault.rstrip('.')}. Rename its folder.")
    elif address in source.nodes:
        source.fault(file, f"the template of {source.nodes[address].file} has this node too")
    elif is_ref(document):
        _grow(source, address, document, facts)
    else:
        dormant = dormant and cell_type(document) != HIVE
        source.nodes[address] = SourceNode(file, document, dormant=dormant)
    if origin and address in source.nodes:
        source.nodes[address].moved_from = address.parent.resolve(origin)


def _grow(source: Source, address: Address, marker: JsonObject, facts: Facts) -> None:
    file, numbers = config_path(address), count()
    if not facts.by_operator and any(env_tokens(block(marker, "cell"))):
        problem = "cell.template: only an operator may use a variable of .env here"
        source.fault(file, problem, "operator_only")
        return
    if len(source.nodes) > MAX_NEW_NODES:
        source.fault(file, f"a project may have at most {MAX_NEW_NODES} nodes")
        return

    def steady_id() -> str:
        """The same at each deploy, or a `${uuid7:...}` would be a change each time."""
        return str(uuid5(NAMESPACE_URL, f"{address}#{next(numbers)}"))

    quiet = evolve(facts, new_id=steady_id, check_params=lambda _: None)
    grown = grow_marker(address, marker, quiet)
    if isinstance(grown, Refusal):
        source.faults_in(file, grown.violations)
        return
    source.templates_used.update((used.reference, used) for used in grown.templates_used)
    for build in grown.builds:
        files = {name: content for name, content in build.files.items() if name != CONFIG}
        dormant = grown.dormant and not build.node.is_hive
        document = build.node.config.document
        source.nodes[build.address] = SourceNode(file, document, files, dormant, ref=address)


def declared_edges(
    source: Source, address: Address, node: SourceNode, facts: Facts
) -> list[SourceEdge]:
    if cell_type(node.document) != HIVE:
        return []
    written = {"graph": block(node.document, "params").get("graph")}
    faults: list[Violation] = []
    try:
        resolved = substitute(written, env=facts.env, pointer="/params")
        specs = read_graph(Reader(resolved, "/params", faults))
    except Faults as error:
        faults.extend(error.violations)
    if faults:
        source.faults_in(node.file, faults)
        return []
    entries = block(written, "graph").get("edges") or []
    return [
        SourceEdge(spec.at(address, ""), address, index, entries[index])
        for index, spec in enumerate(specs)
    ]
