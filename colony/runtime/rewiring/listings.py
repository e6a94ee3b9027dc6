"""The template library as its route shows it. It reads files, so it blocks."""

from colony.model.faults import Faults, parse_object
from colony.model.json import JsonObject
from colony.model.template import CONFIG
from colony.model.topology import Topology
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
