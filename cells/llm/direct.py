"""One HTTP/1.1 connection straight to a provider, as a transport of httpx2.

httpx2's own transport takes locks, sets timeouts and yields at each of its layers, and sends the
head and the body apart. That was a quarter of the CPU of an agent's turn. This one has a single
user at a time and no timeout, so it needs none of that. It raises the same errors.
"""

from __future__ import annotations

from collections.abc import AsyncIterator

import h11
import httpx2
import trio

from colony.toolkit.http import ssl_context

_MAX_HEAD_BYTES = 100 * 1024


class DirectTransport(httpx2.AsyncBaseTransport):
    def __init__(self) -> None:
        self._link: _Link | None = None

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if self._link is None or not self._link.takes(request.url):
            await self.aclose()
            self._link = await _connect(request.url)
        try:
            head = await self._link.ask(request)
        except BaseException:
            await self.aclose()
            raise
        return httpx2.Response(head.status_code, headers=head.headers, stream=_Body(self._link))

    async def aclose(self) -> None:
        if self._link is not None:
            self._link.close()
        self._link = None


class _Link:
    def __init__(self, url: httpx2.URL, tcp: trio.SocketStream, stream: trio.abc.Stream) -> None:
        self._origin, self._socket, self._stream = _origin(url), tcp.socket, stream
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=_MAX_HEAD_BYTES)

    def takes(self, url: httpx2.URL) -> bool:
        """An idle connection with something to read has been closed by the server."""
        idle = self._http.our_state is h11.IDLE and self._socket.fileno() >= 0
        return idle and self._origin == _origin(url) and not self._socket.is_readable()

    async def ask(self, request: httpx2.Request) -> h11.Response:
        method, target, headers = request.method, request.url.raw_path, request.headers.raw
        try:
            head = h11.Request(method=method, target=target, headers=headers)
            events = (head, h11.Data(request.content), h11.EndOfMessage())
            await self._stream.send_all(b"".join(self._http.send(e) or b"" for e in events))
        except h11.LocalProtocolError as error:
            raise httpx2.LocalProtocolError(str(error)) from error
        except trio.BrokenResourceError:
            pass  # A server may refuse a request before it has read it, and still says why.
        while not isinstance(event := await self.next_event(), h11.Response):
            pass
        return event

    async def next_event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                data = await self._stream.receive_some()
                if not data and self._http.their_state is h11.SEND_RESPONSE:
                    raise httpx2.RemoteProtocolError("the server disconnected without a reply")
                self._http.receive_data(bytes(data))
        except h11.RemoteProtocolError as error:
            raise httpx2.RemoteProtocolError(str(error)) from error
        except trio.BrokenResourceError as error:
            raise httpx2.ReadError(str(error)) from error
        return event

    def finish(self) -> None:
        """Keep the connection only if the whole reply, and no more, has been read."""
        http = self._http
        if http.our_state is http.their_state is h11.DONE and not http.trailing_data[0]:
            http.start_next_cycle()
        else:
            self.close()

    def close(self) -> None:
        self._socket.close()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, link: _Link) -> None:
        self._link = link

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self._link.next_event(), h11.Data):
            yield bytes(event.data)

    async def aclose(self) -> None:
        self._link.finish()


def _origin(url: httpx2.URL) -> tuple[str, bytes, int]:
    return url.scheme, url.raw_host, url.port or (443 if url.scheme == "https" else 80)


async def _connect(url: httpx2.URL) -> _Link:
    scheme, host, port = _origin(url)
    if scheme not in ("http", "https"):
        raise httpx2.UnsupportedProtocol("the URL must begin with http:// or https://")
    trust = await ssl_context() if scheme == "https" else None
    try:
        tcp = await trio.open_tcp_stream(host.decode(), port)
        if trust is None:
            return _Link(url, tcp, tcp)
        try:
            tls = trio.SSLStream(tcp, trust, server_hostname=host, https_compatible=True)
            await tls.do_handshake()
        except BaseException:
            tcp.socket.close()
            raise
    except (OSError, trio.BrokenResourceError) as error:
        raise httpx2.ConnectError(str(error)) from error
    return _Link(url, tcp, tls)
