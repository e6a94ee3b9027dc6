"""Pages, assets and mounts, over the real listener."""

import re

import pytest
import trio
from trio_websocket import ConnectionClosed

from cells.web import WebCell, app
from colony.runtime.core import mounts
from tests.cells.web_support import PAGE, create, page, update, web, web_tree
from tests.support.colony import boot
from tests.support.daemon import serve
from tests.support.databases import opened
from tests.support.trees import cell, edge

HOME = "<div><p>A</p><p>B</p></div>"


def wall(name, mount):
    node = {"name": name, "template": "web", "override_params": {"mount": mount}}
    return {"add_nodes": [node], "add_edges": [edge(f"./{name}", "./sink")]}


async def test_a_page_is_drawn_on_the_server_inside_its_shell(tmp_path):
    async with web(tmp_path, *PAGE, page("/a/b-1", "a", title="</title><script>")) as site:
        response = await site.http.get("/web/")
        assert response.headers["content-type"] == "text/html; charset=utf-8"
        for part in ('<meta name="csrf-token" content="', "<title>Home</title>", ".phx-error"):
            assert part in response.text
        assert '<div id="surface-cell" data-phx-main ' in response.text
        first, second = await site.token(), await site.token()
        assert re.fullmatch(r"[0-9a-f]{32}\.2f63656c6c", first) and first != second
        assert await site.shown() == await site.shown("/web") == HOME
        assert await site.shown("/web/a/b-1") == "<p>A</p>"
        assert "<title>&lt;/title&gt;&lt;script&gt;<" in (await site.http.get("/web/a/b-1")).text
        script = await site.http.get(re.search('src="(.*?)"', response.text)[1])
        assert script.headers["content-type"].startswith("text/javascript")


async def test_what_is_not_served_is_refused_in_json(tmp_path):
    async with web(tmp_path, *PAGE, page("/a", "a")) as site:
        for method, path, status, code in [
            ("GET", "/web/none", 404, "not_found"),
            ("GET", "/web/a/b/", 404, "not_found"),
            ("GET", "/web/@client/%2e%2e/cell.py", 404, "not_found"),
            ("GET", "/web/live/websocket", 400, "upgrade_required"),
            ("POST", "/web/", 405, "method_not_allowed"),
        ]:
            response = await site.http.request(method, path)
            assert (response.status_code, response.json()["error"]) == (status, code)


async def test_a_request_waits_for_a_starting_cell_but_not_for_ever(tmp_path, monkeypatch):
    may_load = trio.Event()

    class Slow(WebCell):
        async def run(self, *, task_status):
            while not self.context._environment.mounts._claimed:
                await trio.lowlevel.checkpoint()
            load = self._stage.load

            async def slowly():
                await may_load.wait()
                await load()

            self._stage.load = slowly
            await super().run(task_status=task_status)

    monkeypatch.setattr(mounts, "START_SECONDS", 60)
    async with boot(web_tree(tmp_path), {"web": Slow}) as colony, serve(colony) as http:
        assert (await http.get("/other/")).status_code == 404
        monkeypatch.setattr(app, "START_SECONDS", 0)
        response = await http.get("/web/@client/live.js")
        assert (response.status_code, response.json()["error"]) == (503, "starting")
        monkeypatch.setattr(app, "START_SECONDS", 60)
        may_load.set()
        assert (await http.get("/web/@client/live.js")).status_code == 200


async def test_an_asset_keeps_its_type_and_bytes_and_yields_to_a_page(tmp_path):
    async with web(tmp_path, *PAGE, page("/both", "a")):
        pass
    with opened(tmp_path / "main/cell/cell.db") as db:
        rows = [("/i.png", "image/png", b"\x89\0\xff"), ("/both", "text/plain", "asset")]
        db.executemany("INSERT INTO assets VALUES (?, ?, ?)", rows)
    async with web(tmp_path) as site:
        image = await site.http.get("/web/i.png")
        assert (image.headers["content-type"], image.content) == ("image/png", b"\x89\0\xff")
        again = await site.http.get("/web/i.png", headers={"if-none-match": image.headers["etag"]})
        assert (again.status_code, again.content) == (304, b"")
        assert (await site.http.head("/web/i.png")).headers["content-length"] == "3"
        assert await site.shown("/web/both") == "<p>A</p>"


async def test_only_a_plain_forwarded_prefix_reaches_the_links(tmp_path):
    odd = ("/", "/a/", "//evil.example", "/a/../b", "/..", '/"><script>', "a", "/" + "a" * 201)
    async with web(tmp_path, *PAGE) as site:
        for given, used in [("/my.app/v~1", "/my.app/v~1"), *((prefix, "") for prefix in odd)]:
            text = (await site.http.get("/web/", headers={"x-forwarded-prefix": given})).text
            links = re.findall('(?:src|href)="(.*?)"', text)
            assert links == [f"{used}/web/", f"{used}/web/@client/live.js"]


async def test_a_mount_comes_and_goes_with_mutations_and_shares_nothing(tmp_path):
    async with web(tmp_path, *PAGE) as site:
        assert (await site.http.get("/wall/")).status_code == 404
        verdict = await site.colony.mutate(wall("second", "wall"))
        assert verdict["mutation"]["outcome"] == "committed"
        await site.do(update("welcome", text="On the wall"), to="/second")
        assert "On the wall" in await site.shown("/wall/")
        assert (
            (await site.http.get("/wall/vision.css")).headers["content-type"].startswith("text/css")
        )
        assert (await site.http.get("/web/vision.css")).status_code == 404
        listed = (await site.http.get("/colony/surfaces")).json()["surfaces"]
        assert [(s["mount"], s["kind"]) for s in listed] == [("wall", "web"), ("web", "web")]

        async with site.socket("wall") as channel:
            await site.colony.mutate({"remove_nodes": [{"match": {"name": "second"}}]})
            with pytest.raises(ConnectionClosed) as closed:
                await channel.frame()
            assert closed.value.reason.code == 1001
        assert (await site.http.get("/wall/")).status_code == 404
        assert await site.shown() == HOME


async def test_one_mutation_hands_a_mount_from_one_cell_to_another(tmp_path):
    async with web(tmp_path, *PAGE) as site:
        await site.colony.mutate(
            wall("heir", "web") | {"remove_nodes": [{"match": {"name": "cell"}}]}
        )
        await site.do(update("welcome", text="The heir"), to="/heir")
        assert "The heir" in await site.shown()


async def test_a_second_claimant_runs_unmounted_and_says_so(tmp_path):
    async with web(tmp_path, *PAGE) as site:
        await site.colony.mutate(wall("late", "web"))
        await site.do(create("x", "text", "root", text="unseen"), to="/late")
        assert await site.shown() == HOME
        assert "another cell holds the mount 'web'" in (await site.http.get("/health")).text


async def test_a_moved_cell_keeps_its_page_and_mount(tmp_path):
    async with web(tmp_path, *PAGE, nodes={"/other": cell("sink")}) as site:
        verdict = await site.colony.mutate(
            {"move_nodes": [{"match": {"name": "cell"}, "to": "moved"}]}
        )
        assert verdict["mutation"]["outcome"] == "committed", verdict
        await site.do(update("a", text="A"), to="/moved")
        assert await site.shown() == HOME
        assert (await site.token()).endswith(b"/moved".hex())
