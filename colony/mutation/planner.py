"""From a submitted document to a plan. Whatever is wrong with it is a `Refusal`, never raised."""

from contextlib import suppress

from attrs import evolve

from colony.model.faults import Faults, Reader
from colony.model.json import Json
from colony.model.topology import Topology
from colony.model.violation import Violation
from colony.mutation.assembly import assemble
from colony.mutation.body import read_body, substituted
from colony.mutation.change import Change, settle
from colony.mutation.checks import check_graph, containment
from colony.mutation.deploy.planner import plan_deploy
from colony.mutation.disk import Disk
from colony.mutation.draft import Abandoned, Draft
from colony.mutation.facts import Facts
from colony.mutation.findings import Stage, refusal
from colony.mutation.manifest import read_manifest
from colony.mutation.operations import OPERATIONS, Operation
from colony.mutation.operations.add_nodes import AddNode
from colony.mutation.plan import Plan, Refusal


def plan(topology: Topology, document: Json, facts: Facts) -> Plan | Refusal:
    """Plan one body, a deploy, or all the entries of a manifest as one commit."""
    if isinstance(document, dict) and "deploy" in document and "manifest" not in document:
        return check_version(topology, document) or plan_deploy(topology, document, facts)
    manifest = read_manifest(document)
    if isinstance(manifest, Refusal):
        return manifest
    if manifest is None:
        return plan_entry(topology, document, facts)
    if stale := check_version(topology, document):
        return stale
    disk, changes = Disk(facts.folder), list[Change]()
    for index, entry in enumerate(manifest.entries):
        seen = topology if manifest.atomic else evolve(topology, version=topology.version + index)
        draft = Draft.on(changes[-1].after if changes else topology, facts, disk)
        change = check_version(seen, entry) or _change(draft, entry, topology.version + 1)
        if isinstance(change, Refusal):
            found = [evolve(v, pointer=f"/manifest/{index}{v.pointer}") for v in change.violations]
            return Refusal(change.stage, tuple(found), index)
        changes.append(change)
        facts = evolve(facts, library=draft.facts.library)
    return assemble(changes)


def plan_entry(topology: Topology, document: Json, facts: Facts) -> Plan | Refusal:
    """Plan one body, which may not be a manifest."""
    draft = Draft.on(topology, facts)
    change = check_version(topology, document) or _change(draft, document, topology.version + 1)
    return change if isinstance(change, Refusal) else assemble([change])


def check_version(topology: Topology, document: Json) -> Refusal | None:
    expected = document.get("if_graph_version") if isinstance(document, dict) else None
    stage, pointer = Stage.BODY.label, "/if_graph_version"
    if expected is not None and type(expected) is not int:
        return refusal(stage, "schema", pointer, "expected an integer")
    if expected not in (None, topology.version):
        message = f"the graph is at version {topology.version}, not {expected}. Plan again."
        return refusal(stage, "stale_graph_version", pointer, message)
    return None


def _change(draft: Draft, document: Json, version: int) -> Change | Refusal:
    stage = Stage.BODY
    try:
        body = read_body(document)
        stage = Stage.SUBSTITUTION
        diff = substituted(body, draft.facts, draft.env_read)
    except Faults as error:
        return Refusal(stage.label, error.violations)
    draft.document, draft.scope, draft.ctx = document, body.scope, body.ctx
    draft.findings.add(Stage.CONTAINMENT, containment.check(diff))
    try:
        for name, entries in diff.items():
            _apply(draft, name, entries)
    except RecursionError:
        return refusal(Stage.BODY.label, "schema", draft.pointer, "is nested too deeply")
    change = settle(draft, version)
    check_graph(change)
    return draft.findings.refusal() or change


def _apply(draft: Draft, name: str, entries: list[Json]) -> None:
    kind, operations = OPERATIONS[name], list[tuple[str, Operation]]()
    for index, entry in enumerate(entries):
        faults: list[Violation] = []
        pointer = f"/diff/{name}/{index}"
        operation = kind.read(Reader(entry, pointer, faults))
        draft.findings.add(kind.grammar, faults if isinstance(entry, dict) else faults[:1])
        if not faults:
            operations.append((pointer, operation))

    def depth(item: tuple[str, Operation]) -> int:
        """A parent is made before its children, wherever it stands in the array."""
        return draft.scope.resolve(item[1].name).count("/") if isinstance(item[1], AddNode) else 0

    for draft.pointer, operation in sorted(operations, key=depth):
        with suppress(Abandoned):
            operation.apply(draft)
