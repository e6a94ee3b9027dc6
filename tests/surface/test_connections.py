"""Mounts, and clients that misbehave on a connection of their own."""

from contextlib import suppress

import pytest
import trio
import trio.testing
from trio_websocket import ConnectionClosed, ConnectionRejected, open_websocket_url

from colony.cell import Cell, Lifetime, Mount
from colony.runtime.core import mounts
from colony.runtime.core.feed import Event
from colony.surface.exchange import BODY_SECONDS
from colony.surface.server import GRACE_SECONDS, HEAD_SECONDS
from tests.support.colony import PATIENCE, NoParams, boot_cell
from tests.support.daemon import serve
from tests.support.trees import cell
from tests.surface.served import get, paths, served, settle

HEAD = b"%s HTTP/1.1\r\nHost: localhost\r\n%s\r\n"
UPGRADE = (
    b"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    b"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
)
GARBAGE = [
    b"\x00\xff\x16\x03\x01" * 50,
    HEAD % (b"GET /health", b"") + b"\x00stray",
    HEAD % (b"GET /page", UPGRADE) + b"\xff\xff\xffstray",
    HEAD % (b"GET /health", UPGRADE) + b"stray",
    HEAD % (b"GET /\xff", b""),
    HEAD % (b"GET /health?\xff", b""),
    HEAD % (b"OPTIONS *", b""),
    HEAD % (b"GET /health", b"X: " + b"x" * 200_000 + b"\r\n"),
    HEAD % (b"GET /health", b"Connection: Upgrade\r\nUpgrade: h2c\r\nHTTP2-Settings: \xff\r\n"),
    HEAD % (b"POST /messages", b"Transfer-Encoding: chunked\r\n") + b"zz\r\n",
    HEAD % (b"POST /messages", b"Content-Length: 100\r\n") + b"{",
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\xff" * 40,
]


async def page(scope, receive, send):
    if scope["path"] == "/page/broken":
        raise RuntimeError("broken")
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200})
        if scope["path"] == "/page/silent":
            await receive()
            await receive()  # until the client leaves
        await send({"type": "http.response.body", "body": (await receive())["body"] or b"page"})
        return
    await receive()
    await send({"type": "websocket.accept"})
    while (event := await receive())["type"] == "websocket.receive":
        await send({"type": "websocket.send", "text": event["text"]})


def with_page(root, **keys):
    async def run(self, *, task_status):
        with self.context.mount(Mount("page", page)):
            task_status.started()
            await trio.sleep_forever()

    return served(root, run=run, lifetime=Lifetime.LONG_RUNNING, **keys)


async def connect(http, sent):
    stream = await trio.open_tcp_stream(http.base_url.host, http.base_url.port)
    await stream.send_all(sent)
    return stream


async def read_to_end(stream):
    received = b""
    async with stream:
        try:
            async for chunk in stream:
                received += chunk
        except trio.BrokenResourceError:
            pass
    return received


async def test_mount_is_served_and_listed(tmp_path):
    async with with_page(tmp_path) as (colony, http):
        await settle(http)
        assert (await http.post("/page/x", content="sent")).text == "sent"
        assert (await http.get("/pages")).status_code == 404
        assert (await http.get("/page/broken")).status_code == 500
        assert (await get(http, "/colony/surfaces"))["surfaces"] == [
            {"mount": "page", "kind": "probe"}
        ]
        traefik = (await get(http, "/colony/surfaces", format="traefik"))["http"]
        assert traefik["routers"] == {
            "meclaw-page": {"rule": "PathPrefix(`/page`)", "service": "meclaw"}
        }
        assert traefik["services"]["meclaw"]["loadBalancer"]["servers"] == [
            {"url": str(http.base_url)}
        ]
        assert (await get(http, "/health"))["io_liveness"] == [
            {"path": "/echo", "last_success_secs": None}
        ]
        url = f"ws://127.0.0.1:{http.base_url.port}/page"
        with pytest.raises(ConnectionRejected) as rejected:
            async with open_websocket_url(
                url, extra_headers=[(b"origin", b"http://other.example")]
            ):
                pass
        assert rejected.value.status_code == 403
        async with open_websocket_url(url) as socket:
            await socket.send_message("hi")
            assert await socket.get_message() == "hi"
            colony.runtime.mounts.by_name["page"].hang_up()
            with pytest.raises(ConnectionClosed), trio.fail_after(PATIENCE):
                await socket.get_message()


async def test_mount_needs_no_token(tmp_path):
    async with with_page(tmp_path, tokens={"t": ("reader", "r")}) as (colony, http):
        await colony.send({"messages": []}, "/echo")
        assert (await http.get("/page")).text == "page"


async def test_head_of_an_answer_does_not_wait_for_its_body(tmp_path):
    async with with_page(tmp_path) as (colony, http):
        await colony.send({"messages": []}, "/echo")
        with trio.fail_after(PATIENCE):
            async with http.stream("GET", "/page/silent") as response:
                assert response.status_code == 200


async def test_garbage_ends_only_its_own_connection(tmp_path):
    async with with_page(tmp_path) as (_, http):
        await settle(http)
        for garbage in GARBAGE:
            stream = await connect(http, garbage)
            with suppress(trio.BrokenResourceError):  # The server may have hung up already.
                await stream.send_eof()
            with trio.fail_after(PATIENCE):
                await read_to_end(stream)
        assert paths((await settle(http))["trace"]) == ["/echo", "/sink"]


async def test_stalling_clients_are_dropped_while_others_are_served(tmp_path, mock_clock):
    mock_clock.rate = 1
    async with served(tmp_path) as (_, http):
        silent = await connect(http, b"GET /hea")
        idle = await connect(http, HEAD % (b"GET /health", b"") * 2)
        slow = await connect(http, HEAD % (b"POST /messages", b"Content-Length: 9\r\n") + b"{")
        await settle(http)
        await trio.testing.wait_all_tasks_blocked(0.05)
        mock_clock.jump(HEAD_SECONDS)
        assert await read_to_end(silent) == b""
        assert (await read_to_end(idle)).count(b"HTTP/1.1 200") == 2
        mock_clock.jump(BODY_SECONDS)
        assert (await slow.receive_some()).startswith(b"HTTP/1.1 408")
        await slow.aclose()


async def test_huge_declared_body_is_refused_before_it_is_sent(tmp_path):
    async with served(tmp_path) as (_, http):
        head = HEAD % (b"POST /messages", b"Content-Length: 99999999999\r\n")
        async with await connect(http, head) as stream:
            assert (await stream.receive_some()).startswith(b"HTTP/1.1 400")


async def test_watcher_that_never_reads_does_not_hold_up_the_shutdown(tmp_path, mock_clock):
    mock_clock.rate = 1
    async with served(tmp_path) as (colony, http):
        stream = await connect(http, HEAD % (b"GET /colony/events", b""))
        await stream.receive_some()
        for _ in range(5000):
            colony.runtime.events.publish(Event("token", {"text": "x" * 3000}))
        await trio.testing.wait_all_tasks_blocked(0.05)
        assert paths((await settle(http))["trace"]) == ["/echo", "/sink"]
        mock_clock.rate = GRACE_SECONDS * 10
    assert len(await read_to_end(stream)) < 5000 * 3000


async def test_request_for_a_mount_that_is_slow_to_start_is_told_to_try_again(
    tmp_path, monkeypatch
):
    class Slow(Cell):
        params_class = NoParams
        lifetime = Lifetime.LONG_RUNNING

        async def run(self, *, task_status):
            await trio.sleep_forever()

        async def handle(self, delivery):
            return []

    monkeypatch.setattr(mounts, "START_SECONDS", 0)
    config, settings = cell("slow", {"mount": "page"}), {"shutdown_drain_timeout_ms": 1}
    async with (
        boot_cell(tmp_path, config, settings, cell_types={"slow": Slow}) as colony,
        serve(colony) as http,
    ):
        assert (await http.get("/page/")).status_code == 503
        assert (await http.get("/other/")).status_code == 404
