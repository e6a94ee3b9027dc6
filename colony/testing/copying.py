"""The temporary copy of a colony. The original is only read, so its daemon may be running."""

import json
import shutil
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from colony.model.json import JsonObject
from colony.runtime.core.options import Options
from colony.runtime.disk.boot import find_layout
from colony.storage.database import copy_database, forget_unfinished
from colony.storage.tree import CELL_DB, peek


def copy_colony(source: Path | None, root: Path, *, data: bool) -> None:
    """The tree, library, settings, `.env` and wiring; with `data`, each `cell.db` and blob too."""
    if source is None:
        (root / "main").mkdir()
        (root / "main/config.json").write_text(json.dumps({"cell": {"type": "hive"}}))
        return
    layout = find_layout(Options(source))
    databases = shutil.ignore_patterns(CELL_DB, f"{CELL_DB}-*")
    for folder in (layout.main, layout.templates, *([layout.blobs] if data else [])):
        if folder.is_dir():
            shutil.copytree(folder, root / folder.name, ignore=databases)
    for file in (layout.settings, layout.env):
        if file.is_file():
            shutil.copyfile(file, root / file.name)
    for database in layout.main.rglob(CELL_DB) if data else ():
        _copy_database(database, root / database.relative_to(layout.root))
    if layout.database.is_file() and layout.database.stat().st_size:
        _copy_database(layout.database, root / layout.database.name)
        forget_unfinished(root / layout.database.name)


def configure(root: Path, env: Mapping[str, str], settings: JsonObject | None) -> None:
    """Add `env` to the copy's `.env`, where the last line wins, and replace its settings."""
    with (root / ".env").open("a", encoding="utf-8") as file:
        for name, value in env.items():
            quoted = value.replace("\\", "\\\\").replace("'", "\\'")
            file.write(f"\n{name}='{quoted}'\n")
    if settings is not None:
        (root / "colony.json").write_text(json.dumps(settings))


def _copy_database(source: Path, target: Path) -> None:
    with closing(peek(source)) as original:
        copy_database(original, target)
