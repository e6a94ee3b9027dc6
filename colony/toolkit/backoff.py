"""Waiting between attempts to reach the outside, for cells that run for months.

An outage is shown in `/health` while it lasts and logged once, however many attempts it takes.
"""

import math
import random
from typing import Protocol

import trio
from structlog.typing import FilteringBoundLogger

__all__ = ["FIRST_SECONDS", "Backoff", "Outage"]

FIRST_SECONDS = 1.0
LONGEST_SECONDS = 60.0
PERMANENT_SECONDS = 300.0
# A counterpart may ask for any pause. A wrong one must not silence a cell for good.
LONGEST_RETRY_AFTER = 3600.0


class Outage(Exception):
    """The counterpart cannot be used now. `reason` is shown to people, so it holds no secret.

    `permanent`: only a person can cure it, as with a revoked token. `retry_after`: the seconds of
    quiet that the counterpart asked for.
    """

    def __init__(self, reason: str, *, permanent: bool = False, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.reason = reason
        self.permanent = permanent
        self.retry_after = min(retry_after, LONGEST_RETRY_AFTER)


class Status(Protocol):
    """Where an outage is reported: a cell's context, or its like."""

    @property
    def log(self) -> FilteringBoundLogger: ...

    def healthy(self) -> None: ...

    def unhealthy(self, reason: str) -> None: ...


class Backoff:
    """Pauses of 1 s, doubling to 60 s; 300 s after a permanent outage."""

    def __init__(self, context: Status) -> None:
        self._context = context
        self._next = FIRST_SECONDS
        self._logged: str | None = None
        self._pause = trio.CancelScope()
        self._earliest = -math.inf

    def succeeded(self) -> None:
        """The counterpart works: the next pause is the shortest again."""
        if self._logged is not None:
            self._context.log.info("counterpart is back")
        self._next, self._logged = FIRST_SECONDS, None
        self._context.healthy()

    async def failed(self, outage: Outage) -> None:
        """Report the outage, and return when the next attempt is due."""
        pause = PERMANENT_SECONDS if outage.permanent else self._next
        self._next = min(self._next * 2, LONGEST_SECONDS)
        self._context.unhealthy(outage.reason)
        if outage.reason != self._logged:
            self._logged = outage.reason
            self._context.log.warning("counterpart is failing", reason=outage.reason)
        now = trio.current_time()
        self._earliest = now + max(FIRST_SECONDS, outage.retry_after)
        # The jitter keeps cells that lost one counterpart together from returning together.
        due = max(self._earliest, now + pause * random.uniform(1, 1.1))
        with trio.CancelScope(deadline=due) as self._pause:
            await trio.sleep_forever()

    def hurry(self) -> float:
        """Somebody is waiting: shorten the pause, but not below 1 s or what was asked for.

        Returns the seconds that remain of it.
        """
        self._pause.deadline = min(self._pause.deadline, self._earliest)
        return max(0.0, self._earliest - trio.current_time())
