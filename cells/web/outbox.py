"""What waits to be sent on one socket. Only `drain` ever waits for the client."""

from collections import deque
from collections.abc import Callable

import trio

from colony.toolkit.asgi import Socket

MAX_FRAMES = 256
MAX_SIZE = 1024 * 1024


class Outbox:
    def __init__(self) -> None:
        self._waiting: deque[str | bytes | Callable[[], str | None]] = deque()
        self._size = 0
        self._filled = trio.lowlevel.ParkingLot()
        self._emptied = trio.lowlevel.ParkingLot()

    @property
    def full(self) -> bool:
        return len(self._waiting) >= MAX_FRAMES or self._size >= MAX_SIZE

    def add(self, frame: str | bytes | Callable[[], str | None]) -> None:
        """Even when full. A function makes its frame, if any, when its turn has come."""
        self._waiting.append(frame)
        self._size += 0 if callable(frame) else len(frame)
        self._filled.unpark()

    async def room(self) -> None:
        await trio.lowlevel.checkpoint()
        while self.full:
            await self._emptied.park()

    async def drain(self, socket: Socket) -> None:
        """Until cancelled, or `HungUp`."""
        while True:
            while not self._waiting:
                await self._filled.park()
            entry = self._waiting.popleft()
            self._size -= 0 if callable(entry) else len(entry)
            self._emptied.unpark_all()
            if (frame := entry() if callable(entry) else entry) is not None:
                await socket.send(frame)
