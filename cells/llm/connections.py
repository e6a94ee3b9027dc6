"""Connections to the provider, as many as there are calls under way.

An httpx2 pool looks at each of its connections, twice for each request, and polls the idle ones.
With a thousand that is most of the work. So each connection is a transport of its own, and the one
that was used last is taken first.
"""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.request import getproxies

import httpx2
import trio

from cells.llm.direct import DirectTransport
from colony.toolkit.http import new_client

_KEPT_SECONDS = 5.0


class _ClientTransport(httpx2.AsyncBaseTransport):
    """A whole client, for what only that knows: proxies, and a password in the URL."""

    def __init__(self, client: httpx2.AsyncClient) -> None:
        self._client = client

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return await self._client.send(request, stream=True)

    async def aclose(self) -> None:
        await self._client.aclose()


class Connections:
    def __init__(self) -> None:
        self._idle: deque[tuple[float, httpx2.AsyncBaseTransport]] = deque()
        self._proxied = not getproxies().keys().isdisjoint(("http", "https", "all"))

    @asynccontextmanager
    async def send(self, request: httpx2.Request) -> AsyncIterator[httpx2.Response]:
        transport = await self._take(direct=not (self._proxied or request.url.userinfo))
        try:
            response = await transport.handle_async_request(request)
            try:
                yield response
            finally:
                await response.aclose()
        finally:
            self._idle.append((trio.current_time(), transport))

    async def _take(self, *, direct: bool) -> httpx2.AsyncBaseTransport:
        if self._idle:
            since, transport = self._idle[-1]
            fresh = trio.current_time() - since < _KEPT_SECONDS
            if fresh and isinstance(transport, DirectTransport) == direct:
                return self._idle.pop()[1]
        return DirectTransport() if direct else _ClientTransport(await new_client())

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
