"""What every part of a running colony may use. None of it knows of cells or of the graph."""

from collections.abc import Awaitable, Callable
from typing import Any

import trio
from attrs import frozen

from colony.model.settings import Settings
from colony.process import Children
from colony.runtime.core.cell_types import CellTypes
from colony.runtime.core.clock import WallClock
from colony.runtime.core.feed import Event, Feed
from colony.runtime.core.options import Options
from colony.storage.blobs import BlobStore
from colony.storage.journal import Journal
from colony.storage.layout import Layout


class Tasks:
    """The colony's background tasks, and whether it has begun to shut down."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.draining = False
        self._nursery = nursery

    def spawn(self, task: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        """Run a task until the colony closes. An exception from it ends the colony."""
        if not self._nursery.cancel_scope.cancel_called:
            self._nursery.start_soon(task, *arguments)

    def begin_drain(self) -> None:
        self.draining = True


@frozen
class Services:
    options: Options
    layout: Layout
    settings: Settings
    cell_types: CellTypes
    blobs: BlobStore
    journal: Journal
    children: Children
    clock: WallClock
    events: Feed[Event]
    tasks: Tasks

    @property
    def durable(self) -> bool:
        return self.settings.durability == "full"
