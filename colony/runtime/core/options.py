"""What the command line decides about one run of a colony."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from attrs import field, frozen

from colony.cell import Cell
from colony.model.settings import Settings
from colony.model.topology import Topology
from colony.runtime.core.clock import WallClock


@frozen
class Options:
    """A path left as `None` takes its usual place under `root`."""

    root: Path
    env: Path | None = None
    templates: Path | None = None
    blobs: Path | None = None
    rescan_templates: bool = False
    pass_env: tuple[str, ...] = ()
    allow_unsandboxed: bool = False
    # Credentials outside the root, which restricted children must not read.
    private_files: tuple[Path, ...] = ()
    # A bridge takes what reaches `/` and fires no edge there.
    bridged: bool = False
    clock: Callable[[], float] = time.time
    clock_type: Callable[[Callable[[], float]], WallClock] = WallClock
    env_optional: bool = False  # `env` may be missing, as the one in the root may
    # Boot whatever the cells lack, and run none of them, so that a deploy can replace them.
    idle: bool = False
    # Cell types that win over the installed ones of the same name.
    cell_types: Mapping[str, type[Cell[Any]]] = field(factory=dict)
    # For a rehearsal: run these, and read neither the tree nor the stored graph.
    given: tuple[Topology, Settings] | None = None
