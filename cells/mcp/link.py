"""Keeping a server within reach.

After a request goes wrong the session is withdrawn until the server has listed its tools again. If
it cannot, the connection is dropped, a child is stopped, and a new one follows after a pause.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import trio

from cells.mcp import results, tools
from cells.mcp.failures import CallRefused, SessionLost, Silent
from cells.mcp.params import Params
from colony.cell import CellContext, JsonObject, Offers, QueryTimeout
from colony.toolkit.backoff import Backoff, Outage
from colony.toolkit.bridge import timestamp

if TYPE_CHECKING:
    from cells.mcp.session import Session

SHORTEST_SOUND_CONNECTION_SECONDS = 5
# Bounds the work that a server can cause by announcing changes.
SHORTEST_RELISTING_SECONDS = 0.5
# A call waits out a pause this short, and is refused during a longer one.
LONGEST_WAIT_SECONDS = 2


class Link:
    def __init__(self, params: Callable[[], Params], context: CellContext) -> None:
        self._params = params
        self._context = context
        self._backoff = Backoff(context)
        self._catalogue = tools.Catalogue({}, ())
        self._session: Session | None = None
        self._outage: Outage | None = None
        self._failed_attempts = 0
        self._tried = False
        self._under_way = 0  # calls
        self._progress = trio.Event()  # for callers: look at the session again
        self._attention = trio.Event()  # for `run`: look at the server again

    @property
    def secrets(self) -> list[str]:
        return self._params().secrets + self._context.secrets.in_results

    async def run(self) -> None:
        # Abandoned if cancelled, so that a shutdown need not wait for the import.
        await trio.to_thread.run_sync(
            importlib.import_module, "cells.mcp.session", abandon_on_cancel=True
        )
        self._catalogue = await self._context.db.read(tools.load)
        while True:
            await self._pause(await self._connection())

    async def catalogue(self) -> tools.Catalogue:
        """What the server last offered, even if it is down now."""
        while not self._tried:
            await self._progress.wait()
        if not self._catalogue.tools:
            await self._ready()
        return self._catalogue

    async def call(self, name: str, arguments: JsonObject) -> JsonObject:
        with suppress(SessionLost):
            return await self._call(name, arguments)
        return await self._call(name, arguments)

    async def _call(self, name: str, arguments: JsonObject) -> JsonObject:
        session = await self._ready()
        self._under_way += 1
        try:
            with self._deadline():
                result = await session.call(self._catalogue.resolve(name), arguments)
        except Outage as outage:
            if self._session is session:
                self._session, self._outage = None, outage
                self._context.unhealthy(outage.reason)
                self._alert()
            raise
        finally:
            self._under_way -= 1
            self._announce()
        self._backoff.succeeded()
        return result

    async def _ready(self) -> Session:
        failed_before = self._failed_attempts
        while self._session is None or self._session.ending:
            hopeless = self._backoff.hurry() > LONGEST_WAIT_SECONDS
            if self._outage and (hopeless or self._failed_attempts > failed_before):
                raise self._outage.with_traceback(None)
            await self._progress.wait()
        return self._session

    async def _connection(self) -> Outage:
        """One connection, from its start to the reason for its end."""
        from cells.mcp.session import connect

        ready_at = None
        try:
            async with connect(self._params(), self._context, self._alert) as session:
                # Caught in here, as the SDK's task groups would wrap it.
                try:
                    with self._deadline():
                        await session.greet()
                    await self._refresh(session)
                    ready_at = trio.current_time()
                    await self._watch(session)
                except Outage as error:
                    outage = error
                except (CallRefused, QueryTimeout) as error:
                    outage = Outage(f"cannot read the server's tools: {error}")
                finally:
                    self._session = None
        except Outage as error:
            outage = error
        if ready_at is None:
            self._failed_attempts += 1
        elif trio.current_time() - ready_at > SHORTEST_SOUND_CONNECTION_SECONDS:
            self._backoff.succeeded()
        return outage

    async def _watch(self, session: Session) -> None:
        while True:
            await self._attention.wait()
            if session.ending:
                raise session.ending
            if self._session is None and self._outage:
                if isinstance(self._outage, SessionLost):
                    # Only a call that has had its own refusal knows that it may be sent again.
                    while self._under_way:
                        await self._progress.wait()
                    raise self._outage
                await self._pause(self._outage)
            await self._refresh(session)
            await trio.sleep(SHORTEST_RELISTING_SECONDS)

    async def _refresh(self, session: Session) -> None:
        self._attention, doubted = trio.Event(), self._session is None
        if session.ending:
            raise session.ending
        with self._deadline():
            listed = results.redacted(await session.tools(), self.secrets)
        now = timestamp(self._context.now())
        self._catalogue = await self._context.db.write(
            lambda connection: tools.replace(connection, listed, now),
            timeout_ms=self._params().query_timeout_ms,
        )
        self._context.offer(self._catalogue.offers())
        if doubted:
            self._session, self._outage = session, None
            self._context.healthy()
            self._announce()

    async def _pause(self, outage: Outage) -> None:
        self._outage = outage
        if not self._tried:
            self._context.offer(Offers())  # Callers wait for the first word.
        self._announce()
        await self._backoff.failed(outage)

    def _announce(self) -> None:
        self._tried = True
        self._progress.set()
        self._progress = trio.Event()

    def _alert(self) -> None:
        self._attention.set()

    @contextmanager
    def _deadline(self) -> Iterator[None]:
        timeout_ms = self._params().external_timeout_ms
        with trio.move_on_after(timeout_ms / 1000) as scope:
            yield
        if scope.cancelled_caught:
            raise Silent(timeout_ms)
