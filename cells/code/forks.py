"""The daemon's hold on the fork server. A colony has one, while any `code` cell is awake."""

from __future__ import annotations

import resource
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import trio

from colony.process import Child, Children, Sandbox, standalone

MAX_WORKERS = 512
DESCRIPTORS_PER_WORKER = 4

_MINIMAL = Sandbox("restricted")


class ForkServer:
    def __init__(self, children: Children) -> None:
        self.children = children
        self.users = 0
        # Cold and warm workers together hold at most half of the daemon's descriptors.
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
        self._capacity = max(1, min(MAX_WORKERS, descriptors // DESCRIPTORS_PER_WORKER))
        self.places = trio.Semaphore(self._capacity)
        self._turn = trio.Lock()
        self._running: tuple[Child, socket.socket] | None = None

    @property
    def crowded(self) -> bool:
        """No more idle workers may be kept, or they could take every place."""
        return self.places.value <= self._capacity // 4

    async def fork(self, fds: Sequence[int]) -> None:
        """Ask for a worker on these descriptors. Starts the server, or replaces a dead one."""
        async with self._turn:
            if self._running and self._running[0].returncode is not None:
                await self._stop()
            if self._running is None:
                self._running = await self._start()
            requests = self._running[1]
            while True:
                try:
                    socket.send_fds(requests, [b"f"], fds)
                    return
                except BlockingIOError:
                    await trio.lowlevel.wait_writable(requests)

    async def _start(self) -> tuple[Child, socket.socket]:
        if not self.users:
            raise OSError("the cell is stopping")
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            try:
                ours.setblocking(False)
                command = standalone.command("cells.code.server", "-P", "-Xutf8")
                process = await self.children.start(
                    [*command, str(theirs.fileno()), str(self.children.run)],
                    env=self.children.environment(_MINIMAL) | standalone.environment(),
                    kill_grace=0,
                    pass_fds=[theirs.fileno()],
                )
            except BaseException:
                ours.close()
                raise
        return process, ours

    async def _stop(self) -> None:
        if self._running:
            (process, requests), self._running = self._running, None
            requests.close()
            await process.aclose()

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            async with self._turn:
                await self._stop()


_servers: dict[Children, ForkServer] = {}


@asynccontextmanager
async def fork_server(children: Children) -> AsyncIterator[ForkServer]:
    server = _servers.setdefault(children, ForkServer(children))
    server.users += 1
    try:
        yield server
    finally:
        server.users -= 1
        if not server.users:
            del _servers[children]
            await server.aclose()
