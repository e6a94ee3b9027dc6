"""Reaching a provider over a WebSocket, with every failure as a `ProviderError` without the key."""

import base64
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any

import httpx2
import orjson
import trio
from attrs import frozen
from trio_websocket import (
    ConnectionClosed,
    ConnectionRejected,
    WebSocketConnection,
    wrap_client_stream,
)

from cells.voice.providers.base import Job, Provider, ProviderError
from colony.cell import Json, JsonObject, dumps, not_empty, param, redact
from colony.toolkit.http import describe, ssl_context, token_fault, url_fault

_PARTING_SECONDS = 0.5
_LARGEST_MESSAGE = 16 * 1024 * 1024


def _as_http(url: str) -> str:
    return "http" + url[2:] if url.startswith("ws") else url


def base_url_param(default: str) -> Any:
    def check(url: str) -> str | None:
        return url_fault(_as_http(url)) and "must be a ws, wss, http or https URL"

    return param(default=default, doc="Where the service is.", check=check)


def words(*values: Json) -> str:
    """Those of a provider's fields that are text, as one."""
    return ": ".join(value for value in values if isinstance(value, str) and value)


@frozen(kw_only=True)
class Hosted(Provider):
    api_key: str = param(
        doc="The account's key.", secret=True, check=lambda key: not_empty(key) or token_fault(key)
    )
    base_url: str

    def url(self, path: str) -> str:
        """`base_url` is often written with the version that `path` begins with."""
        version = "/" + path.split("/")[1]
        return _as_http(self.base_url).rstrip("/").removesuffix(version) + path

    def failure(self, text: str) -> ProviderError:
        return ProviderError(f"{self.name}: {redact(text, [self.api_key])[:400]}")

    @contextmanager
    def within(self, seconds: float, missing: str) -> Iterator[None]:
        with trio.move_on_after(seconds) as limit:
            yield
        if limit.cancelled_caught:
            raise self.failure(f"{missing} within {seconds * 1000:.0f} ms")

    @asynccontextmanager
    async def connect(
        self, path: str, headers: Mapping[str, str], job: Job, parting: JsonObject | None = None
    ) -> AsyncIterator["Link"]:
        """`parting` is sent if the block is cancelled."""
        url, failure = httpx2.URL(self.url(path)), None
        try:
            # Not `open_websocket_url`: it waits for ever on a server that never answers.
            async with trio.open_nursery() as nursery, AsyncExitStack() as stack:
                reading = trio.CancelScope(shield=True)
                stack.callback(reading.cancel)
                readers = await nursery.start(_hold_nursery, reading)
                with self.within(job.step_seconds, "cannot connect"):
                    stream = await _open_stream(url)
                    stack.push_async_callback(trio.aclose_forcefully, stream)
                    socket = await wrap_client_stream(
                        readers,
                        stream,
                        url.netloc.decode(),
                        url.raw_path.decode(),
                        extra_headers=[(k.encode(), v.encode()) for k, v in headers.items()],
                        max_message_size=_LARGEST_MESSAGE,
                    )
                try:
                    yield Link(self, socket, job)
                finally:
                    cancelled = trio.current_effective_deadline() < 0
                    limit = trio.move_on_after(_PARTING_SECONDS, shield=True)
                    with limit, suppress(ConnectionClosed):
                        if parting and cancelled:
                            await socket.send_message(dumps(parting))
                        await socket.aclose()
        except* Exception as group:  # On a malformed answer, three libraries raise their own.
            failure = self._explain(group)
        if failure:
            raise failure

    def _explain(self, error: BaseException) -> ProviderError:
        match error:
            case BaseExceptionGroup():
                return self._explain(error.exceptions[0])
            case ProviderError():
                return error
            case ConnectionRejected():
                said = (error.body or b"").decode(errors="replace")
                return self.failure(words(f"HTTP {error.status_code}", said))
        return self.failure(f"cannot connect: {describe(error, self.api_key)}")


async def _hold_nursery(
    scope: trio.CancelScope, task_status: trio.TaskStatus[trio.Nursery]
) -> None:
    """A socket's reader must outlive a cancelled caller, to see the closing handshake through."""
    with scope:
        async with trio.open_nursery() as nursery:
            task_status.started(nursery)
            await trio.sleep_forever()


async def _open_stream(url: httpx2.URL) -> trio.SocketStream | trio.SSLStream[trio.SocketStream]:
    host = url.raw_host.decode()
    if url.scheme == "http":
        return await trio.open_tcp_stream(host, url.port or 80)
    trust = await ssl_context()
    return await trio.open_ssl_over_tcp_stream(
        host, url.port or 443, https_compatible=True, ssl_context=trust
    )


@frozen
class Link:
    _provider: Hosted
    _socket: WebSocketConnection
    _job: Job

    async def send(self, frame: JsonObject | bytes) -> None:
        """A closed socket is left for `receive` to report, after any error that came before."""
        limit = self._provider.within(self._job.step_seconds, "took no data")
        with limit, suppress(ConnectionClosed):
            await self._socket.send_message(frame if isinstance(frame, bytes) else dumps(frame))

    async def receive(self) -> JsonObject:
        """The next frame that is a JSON object."""
        with self._provider.within(self._job.idle_seconds, "sent nothing"):
            return await self._next()

    async def converse(
        self,
        write: Callable[[], Awaitable[None]],
        read: Callable[[JsonObject], Awaitable[None]],
    ) -> None:
        """Run `write`, and give each frame to `read`. A quiet room is no failure, so it pings."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(write)
            nursery.start_soon(self._keep_alive)
            while True:
                await read(await self._next())

    def audio(self, encoded: Json) -> bytes:
        try:
            return base64.b64decode(encoded or "", validate=True)
        except (TypeError, ValueError):
            raise self._provider.failure("its audio is not base64") from None

    async def _keep_alive(self) -> None:
        half = self._job.idle_seconds / 2
        with suppress(ConnectionClosed):
            while True:
                await trio.sleep(half)
                with self._provider.within(half, "answered no ping"):
                    await self._socket.ping()

    async def _next(self) -> JsonObject:
        while True:
            try:
                frame = orjson.loads(await self._socket.get_message())
            except orjson.JSONDecodeError:
                continue
            except ConnectionClosed as closed:
                why = closed.reason and words(f"code {closed.reason.code:d}", closed.reason.reason)
                raise self._provider.failure(words("the socket closed", why)) from None
            if isinstance(frame, dict):
                return frame
