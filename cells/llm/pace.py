"""When the next request may start. All messages of a cell wait in one line.

A 429 holds the line for as long as the provider asks. If all that waited then started at once,
they would earn the next 429. So it also opens a gap between requests, which each answer narrows.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable

import trio

_USUAL_PAUSE = 1.0
_LONGEST_PAUSE = 60.0  # Past this, a message does better to ask, and fail.
_FIRST_GAP, _WIDEST_GAP, _NO_GAP = 0.1, 4.0, 0.01
_NARROWING = 0.8


class Pace:
    def __init__(
        self, now: Callable[[], float], sleep_until: Callable[[float], Awaitable[None]]
    ) -> None:
        self._clock, self._sleep_until = now, sleep_until
        self._lag = 0.0  # The real time that has been waited while the clock stood still.
        self._line = trio.Lock()
        self._next = self._paused_until = self._gap = 0.0

    @property
    def holds_back(self) -> bool:
        return max(self._next, self._paused_until) > self._now()

    async def wait(self, per_minute: float | None) -> None:
        if not (per_minute or self._gap or self._line.locked() or self.holds_back):
            return
        async with self._line:
            while self.holds_back:
                await self._pause_until(max(self._next, self._paused_until))
            self._next = self._now() + max(self._gap, 60 / per_minute if per_minute else 0)

    def answered(self) -> None:
        self._gap = self._gap * _NARROWING if self._gap > _NO_GAP else 0.0

    def throttled(self, asked_ms: int | None) -> None:
        now = self._now()
        if now >= self._paused_until:  # Requests that were refused together count once.
            self._gap = min(max(2 * self._gap, _FIRST_GAP), _WIDEST_GAP)
        pause = _USUAL_PAUSE if asked_ms is None else min(asked_ms / 1000, _LONGEST_PAUSE)
        self._paused_until = max(self._paused_until, now + pause)

    def _now(self) -> float:
        return self._clock() + self._lag

    async def _pause_until(self, moment: float) -> None:
        """A test's clock stands still and the provider's does not, so either one ends the pause."""
        with trio.move_on_after(max(0, moment - self._now())):
            await self._sleep_until(moment - self._lag)
        self._lag += max(0, moment - self._now())
