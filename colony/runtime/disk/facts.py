"""What the planner asks about the world outside the topology, answered from the disk."""

import os
from collections.abc import Mapping
from contextlib import closing
from functools import cache, partial

import apsw

from colony.cell import Invalid
from colony.model.ids import new_id
from colony.model.node import Node
from colony.model.settings import Settings
from colony.model.template import MANIFEST, Library
from colony.mutation.facts import Facts
from colony.runtime.core.cell_types import CellTypes, configured_offers, declaration
from colony.runtime.disk.cell_folders import checked_params
from colony.storage.layout import Layout
from colony.storage.tree import CELL_DB, folder_at, peek
from colony.toolkit.seeds import read_seed


def disk_facts(
    layout: Layout,
    settings: Settings,
    cell_types: CellTypes,
    library: Library,
    env: Mapping[str, str],
    now: int,
) -> Facts:
    """Good for one plan. Its lookups block."""

    def check_params(node: Node) -> str | None:
        try:
            if not node.is_hive:
                checked_params(cell_types[node.type], node.config.params)
        except Invalid as error:
            return str(error)
        except ImportError as error:
            return f"the cell type '{node.type}' cannot be loaded: {error}"
        return None

    return Facts(
        library=library,
        env=env,
        now=now,
        new_id=new_id,
        cell_types=cell_types,
        folder=cache(partial(folder_at, layout)),
        check_params=check_params,
        template_stands=lambda template: MANIFEST in template.files,
        template_folder_taken=lambda name: os.path.lexists(layout.local_templates / name),
        tools=partial(_tools, layout),
        offers=partial(configured_offers, cell_types),
        declaration=partial(declaration, cell_types),
        settings=settings,
    )


def _tools(layout: Layout, node: Node) -> set[str] | None:
    directory = layout.directory(node.address)
    seed = directory / "seed" / "system.jsonl"
    try:
        if (directory / CELL_DB).exists():
            with closing(peek(directory / CELL_DB)) as connection:
                slots = [row[0] for row in connection.execute("SELECT slot_path FROM system")]
        elif seed.exists():
            slots = [row.get("slot_path") for row in read_seed(seed).rows]
        else:
            return set() if directory.is_dir() else None
    except (apsw.Error, Invalid, OSError):
        return None
    return {str(slot).split(".")[1] for slot in slots if str(slot).startswith("tools.")}
