import gzip
import logging
import random
import tracemalloc

import httpx2
import pytest
from quart_trio import QuartTrio

from colony.toolkit import http
from tests.support import loopback
from tests.support.loopback import response, serve, serve_raw

GZIP = {"content-encoding": "gzip"}


async def get(answer, **options):
    async with serve_raw(answer) as server, await http.new_client() as client:
        return await http.request(client, "GET", f"{server.url}/bot-s3cret/x", **options)


async def test_json_comes_from_an_asgi_app():
    app = QuartTrio(__name__)

    @app.get("/")
    async def index():
        return {"a": "é"}

    async with serve(app) as url, await http.new_client() as client:
        assert (await http.request(client, "GET", url)).json() == {"a": "é"}


@pytest.mark.parametrize("size", [0, 1, 65_536, 65_537, 131_072, 400_000])
async def test_gzip_is_inflated_whole(size):
    for content in (b"a" * size, random.Random(size).randbytes(size)):
        packed = gzip.compress(content) + gzip.compress(b"end")
        reply = await get(response(packed, headers=GZIP), limit=size + 3)
        assert reply.content == content + b"end"


async def test_gzip_bomb_costs_no_more_than_the_limit():
    bomb = response(gzip.compress(bytes(40_000_000)), headers=GZIP)
    await get(response())
    tracemalloc.start()
    try:
        with pytest.raises(http.TooLarge):
            await get(bomb, limit=100_000)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (loopback.cut_off, "cut off"),
        (loopback.garbage, "malformed"),
        (loopback.hang_up, "disconnected"),
        (loopback.flood, "larger than 1000 bytes"),
        (response(b"plain", headers=GZIP), "not valid gzip"),
        (response(gzip.compress(b"a" * 100, mtime=0)[:-6], headers=GZIP), "cut off"),
        (response(b"x", headers={"content-encoding": "br"}), "content encoding"),
    ],
)
async def test_a_failure_is_named_and_the_url_is_not_logged(answer, cause, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(http.FAILURES) as caught:
        await get(answer, limit=1000)
    assert cause in http.describe(caught.value)
    assert "s3cret" not in caplog.text + http.describe(caught.value)


async def test_a_refused_connection_says_so():
    async with await http.new_client() as client:
        with pytest.raises(http.FAILURES) as caught:
            await http.request(client, "GET", f"http://127.0.0.1:{loopback.closed_port()}")
    assert "refused" in http.describe(caught.value)


async def test_a_bad_header_is_not_quoted():
    with pytest.raises(http.FAILURES) as caught:
        await get(response(), headers={"authorization": "Bearer s3cret\n"})
    assert "s3cret" not in http.describe(caught.value)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, None),
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "Thu, 01 Jan 1970 00:02:00 GMT"}, 20),
        ({"retry-after": "-3"}, 0),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
    ],
)
def test_retry_after(headers, seconds):
    assert http.retry_after(httpx2.Headers(headers), now=100) == seconds
