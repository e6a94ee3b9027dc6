"""Keeping the server within reach: each operation waits out an outage and is tried again.

Trying again is safe. The server drops a repeated id, and a lost acknowledgement only brings
another delivery, which both ends know as a repeat.
"""

from __future__ import annotations

import importlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeVar

import trio

from colony.jetstream.loop import Loop, open_loop
from colony.jetstream.queues import Letter, Queue
from colony.jetstream.server import Server
from colony.toolkit.backoff import Backoff, Outage, Status

if TYPE_CHECKING:
    from colony.jetstream.session import Session

T = TypeVar("T")

# All traffic waits on this one server, and an attempt costs it little.
LONGEST_PAUSE_SECONDS = 5


class Broker:
    """Reads one queue and writes to any. Get one from `open_broker`."""

    def __init__(self, loop: Loop, inbox: Queue, status: Status) -> None:
        self.outage: Outage | None = None
        self.ack_wait = inbox.ack_wait
        self._loop = loop
        self._status = status
        self._backoff = Backoff(status)
        self._session: Session | None = None
        self._serving = trio.CancelScope()
        self._calls: set[trio.CancelScope] = set()
        self._changed = trio.lowlevel.ParkingLot()

    async def connected(self) -> None:
        """Wait for a connection. Raises an `Outage` that only a person can cure."""
        await self._ready(patient=False)

    async def publish(
        self, queue: Queue, data: bytes, headers: dict[str, str], *, patient: bool = True
    ) -> None:
        """Returns once it is stored. Raises `Refused`, and unless `patient` as `connected` does."""
        await self._call(lambda session: session.publish(queue, data, headers), patient=patient)

    async def receive(self) -> Letter:
        while (letter := await self._call(lambda session: session.pull())) is None:
            self._backoff.succeeded()
        self._status.healthy()
        return letter

    async def acknowledge(self, letter: Letter) -> None:
        await self._call(lambda session: session.signal([letter.receipt], b"+ACK"))

    async def give_back(self, letter: Letter) -> None:
        await self._call(lambda session: session.signal([letter.receipt], b"-NAK"))

    async def keep(self, letters: Sequence[Letter]) -> None:
        """Start their `ack_wait` anew."""
        receipts = [letter.receipt for letter in letters]
        await self._call(lambda session: session.signal(receipts, b"+WPI"))

    async def _ready(self, *, patient: bool) -> Session:
        while self._session is None:
            if not patient and self.outage and self.outage.permanent:
                raise Outage(self.outage.reason, permanent=True)
            await self._changed.park()
        return self._session

    async def _call(self, work: Callable[[Session], Awaitable[T]], *, patient: bool = True) -> T:
        while True:
            session = await self._ready(patient=patient)
            with trio.CancelScope() as call:
                self._calls.add(call)
                try:
                    return await self._loop.call(work, session)
                except Outage as outage:
                    self._drop(session, outage)
                except CancelledError:  # by nats-py, as it closes
                    self._drop(session, session.lost())
                finally:
                    self._calls.remove(call)

    def _drop(self, session: Session, outage: Outage) -> None:
        if self._session is session:
            self._session, self.outage = None, outage
            for scope in (self._serving, *self._calls):
                scope.cancel()

    async def _run(self, server: Server, inbox: Queue, outboxes: Sequence[Queue]) -> None:
        while True:
            try:
                async with _connected(self._loop, server, inbox, outboxes) as session:
                    self._session, self.outage, self.ack_wait = session, None, session.ack_wait
                    self._backoff.succeeded()
                    self._changed.unpark_all()
                    with trio.CancelScope() as self._serving:
                        self._drop(session, await self._loop.call(session.ended))
            except Outage as outage:
                self.outage = outage
            self._changed.unpark_all()
            assert self.outage
            with trio.move_on_after(LONGEST_PAUSE_SECONDS):
                await self._backoff.failed(self.outage)


@asynccontextmanager
async def _connected(
    loop: Loop, server: Server, inbox: Queue, outboxes: Sequence[Queue]
) -> AsyncIterator[Session]:
    module = await trio.to_thread.run_sync(
        importlib.import_module, "colony.jetstream.session", abandon_on_cancel=True
    )
    session: Session = module.Session(server, inbox)
    try:
        await loop.call(session.open, outboxes)
        yield session
    finally:
        with trio.CancelScope(shield=True):
            await loop.call(session.close)


async def check(server: Server, inbox: Queue, outboxes: Sequence[Queue]) -> None:
    """Connect once, or raise `Outage`."""
    async with open_loop() as loop, _connected(loop, server, inbox, outboxes):
        return


@asynccontextmanager
async def open_broker(
    server: Server, inbox: Queue, outboxes: Sequence[Queue], status: Status
) -> AsyncIterator[Broker]:
    """Connects in the background. The streams of all the queues are created if they are absent."""
    async with open_loop() as loop, trio.open_nursery() as nursery:
        broker = Broker(loop, inbox, status)
        nursery.start_soon(broker._run, server, inbox, outboxes)
        yield broker
        nursery.cancel_scope.cancel()
