"""Hypercorn on the colony's listener, with each connection in a compartment of its own.

Hypercorn's own `serve` lets an error of one connection end the server, and shields its writes, so
that a client who never reads would hold up a shutdown for ever. Hence this accept loop.
"""

import logging
import math
import resource
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from typing import Any

import structlog
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.events import Event, RawData
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState

from colony.runtime.colony import Colony
from colony.runtime.core.faults import first_cause, ungrouped
from colony.surface.access import Access
from colony.surface.app import App, all_routes
from colony.surface.counters import Counters
from colony.surface.event_log import EventLog
from colony.surface.exchange import LINGER_SECONDS
from colony.surface.listener import Endpoint
from colony.surface.routes import Service

MAX_CONNECTIONS = 4096
HEAD_SECONDS = 5  # for the head of a request, and between requests
UNREAD_SECONDS = 60  # for a client to take what is sent to it
GRACE_SECONDS = 5

log = structlog.get_logger("http")


@asynccontextmanager
async def serve_http(colony: Colony, listener: socket.socket, access: Access) -> AsyncIterator[str]:
    """Yields the URL. Leaving the block closes `listener`, and gives open requests their grace."""
    counters, endpoint = Counters(), Endpoint.of(listener)
    feeds = (colony.dispatcher.traffic, colony.events)
    with ungrouped(), closing(EventLog(*feeds)) as events, counters.counting(*feeds):
        service = Service(colony, endpoint, access, all_routes(), events, counters)
        async with serve_app(App(service), listener):
            yield f"http://{endpoint}"
            service.close()


@asynccontextmanager
async def serve_app(app: Any, listener: socket.socket) -> AsyncIterator[None]:
    server = _Server(app)
    async with trio.open_nursery() as connections:
        try:
            async with trio.open_nursery() as accepting:
                accepting.start_soon(server.accept, listener, connections)
                yield
                accepting.cancel_scope.cancel()
            await server.finish()
        finally:
            for connection in list(server.connections):
                connection.hang_up()


class _IdleTimer:
    """One task with a deadline that moves. Hypercorn starts a task after each request."""

    def __init__(self, terminated: Any, close: Callable[[], Awaitable[None]]) -> None:
        self._terminated, self._close = terminated, close
        self._scope: trio.CancelScope | None = None
        self._idle = self._ended = False

    async def restart(self, task_group: Any, _: object) -> None:
        if self._ended:
            return
        if self._scope is None:
            self._scope = trio.CancelScope()
            task_group.spawn(self._watch, self._scope)
        self._idle, self._scope.deadline = True, trio.current_time() + HEAD_SECONDS

    async def stop(self) -> None:
        self._idle = False
        if self._scope is not None:
            self._scope.deadline = math.inf

    def end(self) -> None:
        self._idle, self._ended = False, True
        if self._scope is not None:
            self._scope.cancel()

    async def _watch(self, scope: trio.CancelScope) -> None:
        with scope:
            await self._terminated.wait()
        self._scope = None
        if self._idle:
            with trio.CancelScope(shield=True):
                await self._close()


class _Connection(TCPServer):
    def __init__(self, app: Any, config: Config, context: WorkerContext, stream: Any) -> None:
        state = ConnectionState({"close_within": self.close_within})
        super().__init__(app, config, context, state, stream)
        self.life = trio.CancelScope()
        self._socket = stream.socket
        self._head = b""
        self._idle_timer = _IdleTimer(context.terminated, self._initiate_server_close)
        self.idle_task = self._idle_timer  # type: ignore[assignment]

    async def protocol_send(self, event: Event) -> None:
        """An answer's head waits one pass of the loop, to leave in one write with its body."""
        if not isinstance(event, RawData):
            await super().protocol_send(event)
        elif not self._head and event.data.startswith(b"HTTP/1.1 2"):
            self._head = event.data
            self._task_group.spawn(self._write, b"")
        else:
            await self._write(event.data)

    async def _write(self, data: bytes) -> None:
        data, self._head = self._head + data, b""
        if data:
            await super().protocol_send(RawData(data))

    def close_within(self, seconds: float) -> None:
        """Hypercorn waits for ever to hand an app what that app will not read any more."""
        self.life.deadline = trio.current_time() + seconds

    def hang_up(self) -> None:
        self.life.cancel()
        self._socket.close()

    async def _read_data(self) -> None:
        await super()._read_data()
        # Else the descriptor of a client who has left stays open until the idle timer ends.
        self._idle_timer.end()
        self.close_within(LINGER_SECONDS)


class _Server:
    def __init__(self, app: Any) -> None:
        self.connections: set[_Connection] = set()
        self._app = ASGIWrapper(app)
        self._context = WorkerContext(None)
        self._config = config = Config()
        config.keep_alive_timeout = HEAD_SECONDS
        config.keep_alive_max_requests = 2**31
        config.include_server_header = False
        config.errorlog = logging.getLogger("http")
        self._ended = trio.lowlevel.ParkingLot()
        # The other descriptors belong to the cells.
        self._most = min(MAX_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)

    async def accept(self, bound: socket.socket, nursery: trio.Nursery) -> None:
        failing = False
        async with trio.SocketListener(trio.socket.from_stdlib_socket(bound)) as listener:
            while True:
                while len(self.connections) >= self._most:
                    await self._ended.park()
                try:
                    stream = await listener.accept()
                except OSError as error:
                    if not failing:
                        log.error("cannot_accept", cause=error.strerror)
                    failing = True
                    await trio.sleep(0.1)
                    continue
                failing = False
                connection = _Connection(self._app, self._config, self._context, stream)
                self.connections.add(connection)
                nursery.start_soon(self._serve, connection, stream)

    async def finish(self) -> None:
        await self._context.terminated.set()
        with trio.move_on_after(GRACE_SECONDS):
            while self.connections:
                await self._ended.park()

    async def _serve(self, connection: _Connection, stream: trio.SocketStream) -> None:
        try:
            with connection.life:
                if hasattr(socket, "TCP_USER_TIMEOUT"):
                    patience = UNREAD_SECONDS * 1000
                    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, patience)
                await connection.run()
        except Exception as error:
            # Only the type: the text may quote what the client sent, a token included.
            log.debug("connection_failed", cause=type(first_cause(error)).__name__)
        finally:
            connection.hang_up()
            self.connections.remove(connection)
            self._ended.unpark_all()
