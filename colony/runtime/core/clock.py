"""The wall clock, which unlike Trio's can be stepped."""

from collections.abc import Callable

import trio

DAY = 86_400

# How long a step of the system clock can go unnoticed.
_RECHECK_SECONDS = 10.0


class WallClock:
    def __init__(self, now: Callable[[], float]) -> None:
        self.now = now
        self._stepped = trio.Event()

    async def sleep_until(self, moment: float) -> None:
        await trio.lowlevel.checkpoint()
        while (remaining := moment - self.now()) > 0:
            with trio.move_on_after(min(remaining, _RECHECK_SECONDS)):
                await self._stepped.wait()

    def stepped(self) -> None:
        """Make every sleeper look at the clock again."""
        self._stepped.set()
        self._stepped = trio.Event()
