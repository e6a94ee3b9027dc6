"""The template library as its route shows it. It reads files, so it blocks."""

from attrs import asdict

from colony.model.faults import Faults, parse_object
from colony.model.json import JsonObject
from colony.model.template import CONFIG, Library
from colony.model.topology import Topology
from colony.mutation.blueprint import Part, block, expand
from colony.mutation.edits import shown
from colony.storage.library import Catalog, CatalogEntry


def list_templates(
    catalog: Catalog, topology: Topology, name: str | None, cell_type: str | None, limit: int
) -> list[JsonObject]:
    """By name, then version. `used_by` reads every cell, so only a query by `name` has it."""
    rows: list[JsonObject] = []
    for template in catalog.library():
        entry = catalog.entries[template.name, template.version]
        if name not in (None, entry.name) or len(rows) >= limit:
            continue
        if cell_type in (None, root_type := _root_type(entry)):
            used = {} if name is None else {"used_by": _users(entry, topology)}
            rows.append(_row(entry, root_type) | used)
    return rows


def describe_template(library: Library, reference: str) -> JsonObject:
    """With its refs expanded. Raises `Faults`."""
    top, parts = library.resolve(reference), expand(reference, library)
    chain = {link.reference: link for part in parts.values() for link in part.chain}
    needs = {(need.kind, need.name): need for link in chain.values() for need in link.requires()}
    contract = block(parts[""].params, "contract")
    lanes = {side: _lanes(contract, side) for side in ("accepts", "emits")}

    entry: JsonObject = {"name": top.name, "template": top.reference}
    unset = {path: names for path, part in parts.items() if (names := _left_open(part))}
    overrides = {path: {name: f"<{name}>" for name in names} for path, names in unset.items()}
    if overrides:
        entry["override_params"] = overrides if len(parts) > 1 else overrides[""]
    ctx = {n.name: f"<{n.name}>" for n in needs.values() if n.kind == "ctx" and n.required}
    diff = {"add_nodes": [entry], "add_edges": _wiring(f"./{top.name}", **lanes)}
    return {
        "reference": top.reference,
        "description": top.description,
        "nodes": [_node(path, part) for path, part in parts.items()],
        "requires": [asdict(need) for need in needs.values()],
        **lanes,
        "example": {**({"ctx": ctx} if ctx else {}), "diff": diff},
    }


def _wiring(name: str, accepts: list[JsonObject], emits: list[JsonObject]) -> list[JsonObject]:
    """From the hive around it into its first lane, and all that it emits back out."""
    inward: JsonObject = {"from": ".", "to": name}
    for lane in accepts[:1]:
        inward["condition"] = f"hop.route == {lane['route']!r}"
        if isinstance(keys := lane.get("context"), list) and keys:
            inward["modifier"] = {"set_context": {str(key): f"context.{key}" for key in keys}}
    return [inward, *([{"from": name, "to": "."}] if emits else [])]


def _lanes(contract: JsonObject, side: str) -> list[JsonObject]:
    given = contract[side] if isinstance(contract.get(side), list) else ()
    return [lane for lane in given if isinstance(lane, dict) and "route" in lane]


def _left_open(part: Part) -> list[str]:
    settings = block(block(part.document, "contract"), "settings")
    asked = (name for name in settings if block(settings, name).get("operator_set") is True)
    return [name for name in asked if name not in part.given]


def _node(path: str, part: Part) -> JsonObject:
    settings = block(block(part.document, "contract"), "settings")
    document = {"cell": {"type": part.type}, "contract": {"settings": settings}}
    return {
        "path": path,
        "type": part.type,
        "params": shown(document, "", part.params),
        "settings": {
            name: {key: value for key, value in block(settings, name).items() if key != "default"}
            for name in settings
        },
        "required": _left_open(part),
    }


def _row(entry: CatalogEntry, root_type: str | None) -> JsonObject:
    return {
        "template_id": entry.id,
        "name": entry.name,
        "version": entry.version,
        "filesystem_path": str(entry.folder),
        "author": entry.author,
        "scanned_at": entry.scanned_at,
        "cell_type": root_type,
        "description": entry.description,
        "tags": list(entry.tags),
        "origin": entry.origin,
    }


def _root_type(entry: CatalogEntry) -> str | None:
    try:
        cell = parse_object((entry.folder / CONFIG).read_bytes()).get("cell")
    except (OSError, Faults):
        return None
    return cell.get("type") if isinstance(cell, dict) else None


def _users(entry: CatalogEntry, topology: Topology) -> list[str]:
    return sorted(
        cell.address
        for cell in topology.cells()
        if cell.config.provenance and entry.key in cell.config.provenance.chain
    )
