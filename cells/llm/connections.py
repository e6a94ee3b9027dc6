"""Connections to the provider, as many as there are calls under way.

An httpx2 pool looks at each of its connections, twice for each request, and polls the idle ones.
With a thousand that is most of the work. So each connection has a client of its own, and the one
that was used last is taken first.
"""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
import trio

from colony.toolkit.http import new_client

_KEPT_SECONDS = 5.0


class Connections:
    def __init__(self) -> None:
        self._idle: deque[tuple[float, httpx2.AsyncClient]] = deque()

    @asynccontextmanager
    async def send(self, request: httpx2.Request) -> AsyncIterator[httpx2.Response]:
        client = self._idle.pop()[1] if self._idle else await new_client()
        try:
            response = await client.send(request, stream=True)
            try:
                yield response
            finally:
                await response.aclose()
        finally:
            self._idle.append((trio.current_time(), client))

    async def tend(self) -> None:
        """Close the connections that nobody needs any more, and all of them when cancelled."""
        try:
            while True:
                await trio.sleep(_KEPT_SECONDS)
                await self._close(trio.current_time() - _KEPT_SECONDS)
        finally:
            await self._close(float("inf"))

    async def _close(self, unused_since: float) -> None:
        with trio.CancelScope(shield=True):
            while self._idle and self._idle[0][0] <= unused_since:
                await self._idle.popleft()[1].aclose()
