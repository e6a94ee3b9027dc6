"""The cells that serve a first path segment on the colony's listener."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import trio
from attrs import define, field

from colony.cell import Mount
from colony.toolkit.asgi import RESERVED_MOUNTS

START_SECONDS = 2


@define
class Mounted:
    mount: Mount
    kind: str
    _requests: set[trio.CancelScope] = field(factory=set, init=False)

    async def serve(self, scope: Any, receive: Any, send: Any) -> None:
        """An ASGI app that returns early if the cell stops."""
        with trio.CancelScope() as request:
            self._requests.add(request)
            try:
                await self.mount.app(scope, receive, send)
            finally:
                self._requests.remove(request)

    def hang_up(self) -> None:
        for request in self._requests:
            request.cancel()


class Mounts:
    def __init__(self) -> None:
        self.by_name: dict[str, Mounted] = {}
        self._claimed = trio.lowlevel.ParkingLot()

    async def find(self, name: str, is_starting: Callable[[str], bool]) -> Mounted | None:
        """A boot or a mutation is over before its cells have started, so give one of them time."""
        if name in self.by_name or name in RESERVED_MOUNTS:
            return self.by_name.get(name)
        if is_starting(name):
            with trio.move_on_after(START_SECONDS):
                while name not in self.by_name:
                    await self._claimed.park()
        return self.by_name.get(name)

    @contextmanager
    def claim(self, mount: Mount, kind: str) -> Iterator[bool]:
        if mount.name in self.by_name:
            yield False
            return
        self.by_name[mount.name] = Mounted(mount, kind)
        self._claimed.unpark_all()
        try:
            yield True
        finally:
            self.by_name.pop(mount.name).hang_up()
