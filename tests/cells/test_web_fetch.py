"""Every URL here leads to a server of the test's own on loopback."""

import base64
import gzip
import socket
import tracemalloc

import pytest
import trio

from cells.web_fetch import WebFetchCell
from cells.web_fetch.fetch import MAX_COUNTED_BYTES, fetch, parse_url
from colony.cell import CellError, Invalid
from tests.support import loopback
from tests.support.bridges import leaks
from tests.support.colony import boot_cell
from tests.support.hosts import Names, trusted_certificate
from tests.support.loopback import head, response, serve_raw
from tests.support.trees import cell, says, tool_call


def fetcher(root, **params):
    return boot_cell(root, cell("web_fetch", {"allow_private_networks": True} | params))


async def get(colony, url):
    return await colony.call(tool_call({"url": url}))


def failure(reply):
    assert reply.hop.keys() == {"operation", "finish_reason", "error_code", "duration_ms"}
    assert (reply.hop["operation"], reply.hop["finish_reason"]) == ("web_fetch", "error")
    return reply.hop["error_code"]


def redirect(location, status=302):
    return response("moved", status, {"location": location})


@pytest.fixture
def tls(tmp_path, monkeypatch):
    with trusted_certificate(tmp_path, monkeypatch) as context:
        yield context


async def test_any_status_is_an_answer(tmp_path):
    async with fetcher(tmp_path) as colony, serve_raw(None) as server:
        server.answer = response("héllo", 200, {"content-type": "text/plain"})
        reply = await get(colony, server.url + "/a b?q=é#part")
        assert reply.body["messages"] == [
            {"origin": "tool", "type": "tool_result", "text": "héllo", "id": "c1"}
        ]
        assert reply.hop | {"duration_ms": 0} == {
            "operation": "web_fetch",
            "http_status": 200,
            "content_type": "text/plain",
            "bytes": 6,
            "duration_ms": 0,
        }
        assert (server.requests[0].method, server.requests[0].target) == ("GET", "/a%20b?q=%C3%A9")
        for status in (302, 404, 500):
            server.answer = response(b"a\xffb", status)
            reply = await get(colony, server.url)
            assert (reply.hop["http_status"], reply.hop["content_type"]) == (status, "")
            assert (reply.text, "error_code" in reply.hop) == ("a\ufffdb", False)


async def test_invalid_input(tmp_path):
    urls = (7, "", "pages.test", "file:///x", "http://", "http://[::1", "http://a.test:99999")
    async with fetcher(tmp_path) as colony:
        Names()
        for body in (says("hi"), tool_call({}), *(tool_call({"url": url}) for url in urls)):
            assert failure(await colony.call(body)) == "invalid_input", body


async def test_this_host_is_refused_by_default_in_any_spelling(tmp_path):
    async with boot_cell(tmp_path, cell("web_fetch")) as colony, serve_raw(response()) as server:
        Names(pages=["127.0.0.1"])
        for host in ("127.0.0.1", "0177.0.0.1", "2130706433", "pages.test", "[::ffff:127.0.0.1]"):
            reply = await get(colony, f"http://{host}:{server.port}/")
            assert failure(reply) == "target_blocked"
            assert reply.text.startswith("web_fetch refuses ")
            assert reply.text.endswith(": this host (127.0.0.0/8)")
        assert server.requests == []


async def test_redirect_is_screened_before_it_is_followed():
    screened = []

    def only_the_first(addresses):
        screened.append(addresses)
        if len(screened) > 1:
            raise CellError("target_blocked", "no")

    async with serve_raw(response()) as inner, serve_raw(redirect(inner.url)) as outer:
        with pytest.raises(CellError, match="no"):
            await fetch(parse_url(outer.url), only_the_first, max_redirects=5, max_bytes=9)
        assert (len(outer.requests), inner.requests) == (1, [])


async def test_name_is_resolved_once_and_no_proxy_is_used(tmp_path, monkeypatch):
    async with fetcher(tmp_path) as colony, serve_raw(response("hi")) as server:
        async with serve_raw(response("proxy")) as proxy:
            monkeypatch.setenv("http_proxy", proxy.url)
            monkeypatch.setenv("no_proxy", "")
            names = Names(pages=["127.0.0.1"])
            assert (await get(colony, f"http://pages.test:{server.port}/")).text == "hi"
        assert names.asked == ["pages.test"]
        assert server.requests[0].headers["host"] == f"pages.test:{server.port}"


async def test_next_address_is_tried_when_one_refuses(tmp_path):
    async with fetcher(tmp_path) as colony, serve_raw(response("hi")) as server:
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.2", server.port))
            Names(pages=["127.0.0.2", "127.0.0.1"])
            assert (await get(colony, f"http://pages.test:{server.port}/")).text == "hi"


async def test_certificate_is_checked_against_the_name(tmp_path, tls):
    async with fetcher(tmp_path / "root") as colony, serve_raw(response("hi"), tls=tls) as server:
        Names(pages=["127.0.0.1"], other=["127.0.0.1"])
        url = f"https://pages.test:{server.port}/"
        assert (await get(colony, url)).text == "hi"
        wrong = await get(colony, url.replace("pages", "other"))
        assert (failure(wrong), "certificate" in wrong.text) == ("io_error", True), wrong.text
        server.answer = redirect(url.replace("https", "http"))
        assert failure(await get(colony, url)) == "invalid_redirect"


async def test_redirects_are_counted_and_limited(tmp_path):
    async def countdown(request, stream):
        left = int(request.path.rpartition("/")[2])
        return redirect(str(left - 1), 301 + left) if left else response("there")

    async with fetcher(tmp_path, max_redirects=2) as colony, serve_raw(countdown) as server:
        reply = await get(colony, server.url + "/n/2")
        assert (reply.text, reply.hop["redirects"]) == ("there", 2)
        assert reply.hop["final_url"] == server.url + "/n/0"
        assert failure(await get(colony, server.url + "/n/3")) == "too_many_redirects"
        assert len(server.requests) == 6
        for location in ("file:///x", "http://[::1", "http://a.test:port/", "mailto:a@a.test"):
            server.answer = redirect(location)
            assert failure(await get(colony, server.url)) == "invalid_redirect", location


async def test_password_and_cookies_do_not_follow_to_another_server(tmp_path):
    async with fetcher(tmp_path) as colony, serve_raw(response()) as second:
        moved = response("", 302, {"location": second.url, "set-cookie": "a=b"})
        async with serve_raw(moved) as first:
            await get(colony, first.url.replace("//", "//me:p%40ss@"))
        basic = "Basic " + base64.b64encode(b"me:p@ss").decode()
        assert first.requests[0].headers["authorization"] == basic
        assert not {"authorization", "cookie"} & second.requests[0].headers.keys()


async def test_long_body_is_cut_on_a_character(tmp_path):
    content = ("é" * 5000).encode()

    async def only_the_start(request, stream):
        await stream.send_all(head(200, {"content-length": len(content)}) + content[:20])
        await trio.sleep_forever()

    packed = response(gzip.compress(content), 200, {"content-encoding": "gzip"})
    async with fetcher(tmp_path, max_bytes=5) as colony, serve_raw(None) as server:
        for server.answer in (response(content), head() + content, packed, only_the_start):
            reply = await get(colony, server.url)
            assert reply.text == "éé… [truncated, 10000 bytes total]"
            assert (reply.hop["bytes"], reply.hop["truncated"]) == (10_000, True)
        server.answer = response("12345")
        assert "truncated" not in (await get(colony, server.url)).hop


async def test_endless_and_inflating_bodies_cost_little_memory(tmp_path):
    member = gzip.compress(bytes(8 << 20))
    bomb = response(member * 64, 200, {"content-encoding": "gzip"})
    async with fetcher(tmp_path) as colony, serve_raw(response()) as server:
        await get(colony, server.url)
        tracemalloc.start()
        try:
            for server.answer in (loopback.flood, bomb):
                reply = await get(colony, server.url)
                assert failure(reply) == "io_error"
                assert f"larger than {MAX_COUNTED_BYTES} bytes" in reply.text
            assert tracemalloc.get_traced_memory()[1] < MAX_COUNTED_BYTES / 8
        finally:
            tracemalloc.stop()


async def test_broken_reply_costs_one_message_and_names_its_cause(tmp_path):
    zipped = {"content-encoding": "gzip"}
    causes = [
        (loopback.cut_off, "cut off"),
        (loopback.garbage, "malformed"),
        (loopback.hang_up, "disconnected"),
        (response("plain", 200, zipped), "not valid gzip"),
        (response(gzip.compress(b"x" * 99)[:-9], 200, zipped), "cut off"),
        (response("x", 200, {"content-encoding": "br"}), "content encoding"),
        (head(200, {"x": "y" * 400_000}), "malformed"),
    ]
    async with fetcher(tmp_path) as colony, serve_raw(None) as server:
        Names()
        for server.answer, words in causes:
            reply = await get(colony, server.url)
            assert (failure(reply), words in reply.text) == ("io_error", True), reply.text
        for url, words in (
            ("http://nowhere.test/", "cannot resolve nowhere.test"),
            (f"http://127.0.0.1:{loopback.closed_port()}/", "cannot connect"),
        ):
            reply = await get(colony, url)
            assert (failure(reply), words in reply.text) == ("io_error", True), reply.text
        server.answer = response("fine")
        assert (await get(colony, server.url)).text == "fine"
        assert await colony.dead_letters() == []


@pytest.mark.parametrize("answer", [loopback.hang, loopback.trickle, redirect("/")])
async def test_one_timeout_covers_the_whole_fetch(tmp_path, answer):
    limits = {"external_timeout_ms": 100, "max_redirects": 10**9}
    async with fetcher(tmp_path, **limits) as colony, serve_raw(answer) as server:
        reply = await get(colony, server.url)
        assert (failure(reply), reply.text) == ("timeout", "web_fetch timed out after 100 ms")


async def test_slow_page_does_not_hold_up_the_next(tmp_path):
    release = trio.Event()

    async def answer(request, stream):
        if request.path == "/slow":
            await release.wait()
        return response(request.path)

    async with fetcher(tmp_path) as colony, serve_raw(answer) as server:
        await colony.post(tool_call({"url": server.url + "/slow"}))
        assert (await get(colony, server.url + "/quick")).text == "/quick"
        release.set()
        await colony.next(lambda heard: heard.text == "/slow")


@pytest.mark.parametrize(
    "params", [{"max_bytes": 0}, {"max_redirects": -1}, {"allow_private_networks": "false"}]
)
def test_bad_params_are_refused(params):
    with pytest.raises(Invalid, match=next(iter(params))):
        WebFetchCell.parse(params)


async def test_a_base_url_is_the_only_place_asked_and_its_login_stays_out_of_the_trace(tmp_path):
    password = "passw0rd-not-real"
    async with serve_raw(response("up")) as server:
        base = server.url.replace("//", "//admin:${PASSWORD}@") + "/api/"
        config = cell("web_fetch", {"base_url": base, "allow_private_networks": True})
        async with boot_cell(tmp_path, config, env={"PASSWORD": password}) as colony:
            assert (await get(colony, "/status?of=../a")).text == "up"
            for url in (server.url, "status", "@localhost/", "/../x", "/%2E%2e%2fx", "/a/.. "):
                assert failure(await get(colony, url)) == "invalid_input", url
            server.answer = redirect("/login")
            assert (await get(colony, "/status")).hop["http_status"] == 302
    assert [request.target for request in server.requests] == ["/api/status?of=../a", "/api/status"]
    login = base64.b64encode(f"admin:{password}".encode()).decode()
    assert server.requests[0].headers["authorization"] == f"Basic {login}"
    assert leaks(tmp_path, [password]) == []


@pytest.mark.parametrize("base_url", ["", "switch:8080", "http://switch/?key=1"])
def test_a_base_url_that_takes_no_path_is_refused(base_url):
    with pytest.raises(Invalid, match=r"^base_url"):
        WebFetchCell.parse({"base_url": base_url})


async def test_a_page_is_read_in_its_charset(tmp_path):
    pages = [
        ("Shift_JIS", "こんにちは".encode("shift_jis"), "こんにちは"),
        ('"ISO-8859-1"', "5 € für".encode("cp1252"), "5 € für"),
        ("utf-16", "héllo".encode("utf-16"), "héllo"),
        ("hex", "é".encode(), "é"),
        (
            "shift_jis",
            ("a" + "あ" * 20).encode("shift_jis"),
            "a" + "あ" * 9 + "… [truncated, 41 bytes total]",
        ),
    ]

    async def answer(request, stream):
        charset, content, _ = pages[int(request.path[1:])]
        return response(content, 200, {"content-type": f"text/plain; charset={charset}"})

    async with serve_raw(answer) as server, fetcher(tmp_path, max_bytes=20) as colony:
        for number, (*_, text) in enumerate(pages):
            assert (await get(colony, f"{server.url}/{number}")).text == text
