"""From `{"deploy": {"source": ID}}` to a plan. The difference is taken anew at each planning."""

from collections.abc import Callable, Iterator, Mapping

import orjson
from attrs import evolve

from colony.model.address import ROOT, Address
from colony.model.bundle import CHECKS, SETTINGS, Bundle, file_fault, sha256
from colony.model.faults import Reader
from colony.model.json import JsonObject
from colony.model.topology import Topology
from colony.model.violation import Violation
from colony.mutation.assembly import assemble
from colony.mutation.change import settle
from colony.mutation.checks import check_graph
from colony.mutation.deploy import report
from colony.mutation.deploy.applying import Application, apply_moves
from colony.mutation.deploy.difference import (
    FILE,
    ID,
    RECORDS,
    SERVED,
    SOURCE,
    TEMPLATE,
    WRITTEN,
    Difference,
    State,
    difference,
    rebased,
    short,
)
from colony.mutation.deploy.live import Live
from colony.mutation.deploy.source import Source, place, read_source, texts_in
from colony.mutation.draft import Draft
from colony.mutation.facts import Facts, Key
from colony.mutation.findings import Stage, refusal
from colony.mutation.inverse import FileChange, Inverse, Recorded, file_digest
from colony.mutation.plan import Plan, PlanWarning, Refusal, SourceChange, Widening

_STAGE = "deploy"
_WAY_OUT = "Take the colony's side with `colony export`, or the project's with `deploy --prune`."


def plan_deploy(topology: Topology, document: JsonObject, facts: Facts) -> Plan | Refusal:
    faults: list[Violation] = []
    asked = Reader(document, "", faults).child("deploy")
    source_id, prune = asked.require("source", str), asked.get("prune", bool, False)
    served = asked.get("served", bool, False) and facts.by_operator
    for key in ("diff", "scope", "manifest"):
        if key in document:
            faults.append(Violation("schema", f"/{key}", "cannot stand beside deploy"))
    if faults:
        return Refusal(Stage.BODY.label, tuple(faults))
    if (bundle := stored_bundle(source_id, facts.past.content)) is None:
        problem = "the colony does not have these files. Send them to POST /colony/deploy."
        return refusal(_STAGE, "schema", "/deploy/source", problem)
    source = read_source(bundle.files, facts)
    if source.faults:
        return Refusal(_STAGE, tuple(source.faults))

    draft, stored = Draft.on(topology, facts), facts.past.deployed()
    records = dict(stored)
    for old, moved in apply_moves(draft, source, Live(topology, facts, stored)):
        records = {rebased(key, old, moved): value for key, value in records.items()}
    moving = {node.id for node in draft.graph.nodes.values() if node}
    folders = {n.id: n.address for n in topology.nodes.values() if n.id in moving}
    live = Live(draft.graph.result(topology.version), facts, records, folders)
    base = {key: value for key, value in records.items() if key[1] not in RECORDS}
    new = source.state()
    state = live.state(base.keys() | new.keys())
    _forgive_seeds(live, base, new, state)
    found = _without_used_templates(difference(base, new, state, prune=prune), source, live)
    if refused := draft.findings.refusal() or _refusal(found, source, facts):
        return refused

    application = Application(draft, source, live)
    application.run(found.changes)
    draft.templates_used.update(
        (reference, template)
        for reference, template in source.templates_used.items()
        if reference not in source.templates
    )
    change = settle(draft, topology.version + 1)
    check_graph(change)
    if refused := draft.findings.refusal():
        return refused

    kept = {key: value for key, value in records.items() if key[1] in RECORDS and key[1] != ID}
    standing = filter(None, map(change.after.nodes.get, source.nodes))
    ids: State = {(node.address, ID, ""): node.id for node in standing}
    after: dict[Key, str | None] = {**new, **kept, **ids, SOURCE: source_id}
    after.update(application.records)
    written = [found.written for found in source.edges.values()]
    after.update((("", WRITTEN, text), "") for text in texts_in(written) if "${" in text)
    pairs = stored.items() ^ {k: v for k, v in after.items() if v is not None}.items()
    recorded = {key: after.get(key) for key, _ in pairs}
    files = _root_files(found, source, live)
    shown = {
        "source": source_id,
        "commit": asked.raw.get("commit"),
        "difference": short([(key, state.get(key), new.get(key)) for key in found.changes]),
        "changes": report.changes(found.changes, source, live, new, state),
        "drift": report.drift(found.drift, new, state),
    }
    plan = assemble([change])
    inverse = Inverse.from_json(plan.inverse)
    assert inverse is not None
    inverse = evolve(
        inverse,
        files=tuple(FileChange(path, *map(file_digest, both)) for path, both in files.items()),
        recorded=tuple(Recorded(key, stored.get(key), now) for key, now in recorded.items()),
    )
    replaced = (was for was, _ in files.values() if was is not None)
    return evolve(
        plan,
        inverse=inverse.to_json(),
        contents={**plan.contents, **bundle.contents(), **{sha256(was): was for was in replaced}},
        warnings=(*plan.warnings, *restart_warning(files)),
        widenings=(*plan.widenings, *_widenings(found, live)),
        source=SourceChange(
            {path: content for path, (_, content) in files.items()},
            recorded | ({SERVED: source_id} if served else {}),
            shown,
        ),
    )


def stored_bundle(source_id: str, content: Callable[[str], bytes | None]) -> Bundle | None:
    """Any stored file can be named as a listing, so it is checked like one from outside."""
    try:
        listing = orjson.loads(content(source_id) or b"")
    except orjson.JSONDecodeError:
        return None
    files = {}
    for path, digest in listing.items() if isinstance(listing, dict) else ():
        found = content(digest) if isinstance(digest, str) else None
        if found is None or file_fault(path, len(found)):
            return None
        files[path] = found
    return Bundle(files)


def restart_warning(files: Mapping[str, object]) -> list[PlanWarning]:
    note = f"{SETTINGS} takes effect at the next start of the colony"
    return [PlanWarning("restart_needed", note)] if SETTINGS in files else []


def _forgive_seeds(live: Live, base: State, new: State, state: State) -> None:
    """An export writes the rows of `seed_rows` into seed files, and the colony has those rows."""
    for key, digest in new.items():
        subject, kind, name = key
        if kind == FILE and name.startswith("seed/") and state.get(key) != digest:
            node = live.node(Address(subject))
            if node and (whole := live.seeds(node).get(name)):
                state.pop(key, None)
                if known := digest if digest == sha256(whole) else base.get(key):
                    state[key] = known


def _without_used_templates(found: Difference, source: Source, live: Live) -> Difference:
    """A template stays, as drift, while a node outside the project is made from it."""
    leaving = {s for s, kind, _ in found.changes if kind == TEMPLATE and s not in source.templates}
    if not leaving:
        return found
    others = (n for n in live.nodes() if n.address not in source.nodes)
    staying = (n for n in others if (n.address, "node", "") not in found.changes)
    chains = (node.config.provenance.chain for node in staying if node.config.provenance)
    used = {f"{name}@{version}" if version else name for c in chains for name, version in c}
    held = {key for key in found.changes if key[1] == TEMPLATE and key[0] in leaving & used}
    changes = tuple(key for key in found.changes if key not in held)
    return Difference(changes, (*found.drift, *sorted(held)), found.conflicts)


def _refusal(found: Difference, source: Source, facts: Facts) -> Refusal | None:
    faults = [
        Violation(
            "deploy_conflict",
            place(report.file_of(key, source)),
            f"{report.key_of(key, source)}the project and the running colony have both changed "
            f"{report.named(key)} since the last deploy. {_WAY_OUT}",
        )
        for key in found.conflicts[:100]
    ]
    # An enforcing gate asks a person about the checks.
    for name in (SETTINGS,) if facts.settings.gate.mode == "enforce" else (SETTINGS, CHECKS):
        if not facts.by_operator and ("", FILE, name) in found.changes:
            problem = "only an operator's deploy may change it"
            faults.append(Violation("operator_only", place(name), problem))
    return Refusal(_STAGE, tuple(faults)) if faults else None


def _root_files(
    found: Difference, source: Source, live: Live
) -> dict[str, tuple[bytes | None, bytes | None]]:
    """The old and the new content of each file outside the tree that changes, by its path."""
    keys: list[Key] = [key for key in found.changes if not key[0]]
    files = {key[2]: (live.content(key), source.content(key)) for key in keys}
    for reference in {subject for subject, kind, _ in found.changes if kind == TEMPLATE}:
        # It is written whole, since the one in use may lie in a library that is only read.
        standing, folder = live.templates().get(reference), f"templates/local/{reference}"
        changed = {name for s, kind, name in found.changes if (s, kind) == (reference, TEMPLATE)}
        for name in {*changed, *(standing.files if standing else ()), ".kept"}:
            side = source if name in changed else live
            path = f"{folder}/{name}"
            both = (live.facts.past.file(None, path), side.content((reference, TEMPLATE, name)))
            if both[0] != both[1]:
                files[path] = both
    return files


def _widenings(found: Difference, live: Live) -> Iterator[Widening]:
    """Files that belong to no one cell may judge a change, or be the code of any cell."""
    for subject, kind, name in () if live.facts.by_operator else found.changes:
        if not subject.startswith("/"):
            what = f"the template {subject}" if subject else name
            yield Widening(ROOT, "files", f"changes {what}")
        elif kind == FILE and (node := live.node(Address(subject))) and node.is_hive:
            yield Widening(node.address, "files", f"changes its file {name}")
