"""One run of a colony, from boot to drain, on a Trio thread of its own."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

import trio
import trio.testing
from attrs import evolve

from colony.model.message import Cause, Message
from colony.routing import Routed
from colony.runtime.colony import Colony, open_colony
from colony.runtime.core.clock import WallClock
from colony.runtime.core.options import Options
from colony.testing.trace import Seen

T = TypeVar("T")

POLL_SECONDS = 0.002
# The journal's writer, which lives as long as the colony.
_STANDING_THREADS = 1


class WatchedClock(WallClock):
    """Knows the moments that cells are waiting for. It moves only in steps, so it never polls."""

    def __init__(self, now: Callable[[], float]) -> None:
        super().__init__(now)
        self.alarms: list[float] = []

    async def sleep_until(self, moment: float) -> None:
        self.alarms.append(moment)
        try:
            await trio.lowlevel.checkpoint()
            while self.now() < moment:
                await self._stepped.wait()
        finally:
            self.alarms.remove(moment)


class Session:
    colony: Colony

    def __init__(self, options: Options, events: list[Seen]) -> None:
        """Returns once the colony is up, or raises what stopped its boot."""
        self.clock = WatchedClock(options.clock)
        options = evolve(options, clock_type=lambda _: self.clock)
        self._events = events
        self._ready: Future[trio.lowlevel.TrioToken] = Future()
        self._crash: BaseException | None = None
        self._stop = trio.Event()
        self._life = trio.CancelScope()
        self._thread = threading.Thread(target=self._run, args=(options,), daemon=True)
        self._thread.start()
        self._token = self._ready.result()

    def call(self, work: Callable[[], Awaitable[T]]) -> T:
        return trio.from_thread.run(work, trio_token=self._token)

    def close(self, *, drain: bool) -> None:
        if self._thread.is_alive():
            self._token.run_sync_soon(self._stop.set if drain else self._life.cancel)
            self._thread.join()
        if crash := self._crash:
            self._crash = None
            raise crash

    async def quiet(self) -> None:
        """Return once nothing is left that would go on by itself."""
        while True:
            if self.colony.quiet:
                # A timer that is due has no mail; it shows only as a running task or thread.
                await trio.testing.wait_all_tasks_blocked()
                if self.colony.quiet and trio.testing.active_thread_count() <= _STANDING_THREADS:
                    return
            await trio.sleep(POLL_SECONDS)

    def _run(self, options: Options) -> None:
        try:
            trio.run(self._live, options)
        except BaseException as error:
            if self._ready.done():
                self._crash = error
            else:
                self._ready.set_exception(error)

    async def _live(self, options: Options) -> None:
        with self._life:
            async with open_colony(options) as self.colony:
                with self.colony.dispatcher.traffic.watched(self._record):
                    self._ready.set_result(trio.lowlevel.current_trio_token())
                    await self._stop.wait()

    def _record(self, routed: Routed) -> None:
        self._events.extend(_seen(message) for message, _ in routed.hops)
        self._events.extend(map(_seen, routed.requests))
        for dead in routed.dead:
            # What a cell sends out through `/` is the colony's output, which a bridge would take.
            leaves = dead.message.target == "/" and dead.message.reply_to
            if not (leaves and dead.cause is Cause.HIVE_NO_ROUTE):
                self._events.append(_seen(dead.message, dead.cause.value, dead.detail))


def _seen(message: Message, cause: str | None = None, detail: str | None = None) -> Seen:
    body = message.body.value or {}
    return Seen(message.sender, message.target, message.hop, message.context, body, cause, detail)
