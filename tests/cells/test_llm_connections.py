"""The `llm`'s connections, against servers on loopback."""

from contextlib import asynccontextmanager

import httpx2
import pytest
import trio

from cells.llm.connections import Connections
from colony.toolkit import http
from tests.support.hosts import Names, trusted_certificate
from tests.support.loopback import response, serve_raw


@asynccontextmanager
async def connected():
    connections = Connections()

    async def post(url, *, read=True):
        async with connections.send(httpx2.Request("POST", url, content=b"{}")) as reply:
            return (await http.read(reply)).text if read else None

    async with trio.open_nursery() as nursery:
        nursery.start_soon(connections.tend)
        yield post
        nursery.cancel_scope.cancel()


async def test_a_connection_is_used_again_only_while_that_is_safe():
    streams = []

    async def answer_each(_, stream):
        """With the number of its connection."""
        streams.append(stream)
        reply = b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\n%d" % len(streams)
        await stream.send_all(b"HTTP/1.1 103 Early Hints\r\n\r\n" + reply)
        async for _ in stream:
            await stream.send_all(reply)

    async with serve_raw(answer_each) as one, serve_raw(answer_each) as other, connected() as post:
        assert [await post(one.url), await post(one.url)] == ["1", "1"]
        await post(one.url, read=False)
        assert await post(one.url) == "2"
        streams[-1].socket.shutdown(trio.socket.SHUT_WR)
        assert await post(one.url) == "3"
        assert await post(other.url) == "4"


async def test_a_certificate_is_checked_against_the_name(tmp_path, monkeypatch):
    Names(pages=["127.0.0.1"], other=["127.0.0.1"])
    with trusted_certificate(tmp_path, monkeypatch) as tls:
        async with serve_raw(response("hi"), tls=tls) as server, connected() as post:
            assert await post(f"https://pages.test:{server.port}/") == "hi"
            with pytest.raises(httpx2.ConnectError) as refused:
                await post(f"https://other.test:{server.port}/")
    assert "certificate" in http.describe(refused.value)
    assert len(server.requests) == 1


async def test_a_proxy_and_a_password_in_the_url_are_used(monkeypatch):
    async with serve_raw(response("direct")) as server, serve_raw(response("proxy")) as proxy:
        async with connected() as post:
            await post(server.url)
            await post(server.url.replace("//", "//a:b@"))
        assert server.requests[1].headers["authorization"] == "Basic YTpi"
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        async with connected() as post:
            assert await post(server.url) == "proxy"
