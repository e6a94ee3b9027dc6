import re
from importlib.resources import files

from colony.surface.console.files import PAGES
from tests.console.stage import TOKEN, TOKENS
from tests.support.daemon import bearer
from tests.surface.served import emitting, get, post, refusal, served, settle, watching

PLACE = {"x": 12.5, "y": -40}


async def test_pages_come_with_a_strict_policy_and_only_listed_files_are_served(tmp_path):
    async with served(tmp_path, tokens=TOKENS) as (_, http):
        for page in PAGES:
            response = await http.get(f"/ui/{page}")
            assert response.headers["content-type"] == "text/html; charset=utf-8"
            policy = response.headers["content-security-policy"]
            assert "default-src 'none'" in policy and not re.search(r"unsafe|\*|:", policy)
        assert (await http.get("/ui")).headers["location"] == "ui/"
        for path in ("nothing", "static/..%2ffiles.py", "static/vendor/README.md", "static/graph"):
            assert refusal(await http.get(f"/ui/{path}")) == (404, "not_found")
        script = await http.get("/ui/static/main.js")
        again = await http.get(script.url, headers={"if-none-match": script.headers["etag"]})
        assert (again.status_code, again.content) == (304, b"")


def test_server_and_client_know_the_same_pages():
    script = (files("colony.surface.console") / "static" / "main.js").read_text()
    assert sorted(re.findall(r'^  "?(\w*)"?: \{ title', script, re.MULTILINE)) == sorted(PAGES)


async def test_whoami_lists_the_routes_of_a_role(tmp_path):
    async with served(tmp_path, tokens=TOKENS) as (_, http):
        caller = (await http.get("/colony/whoami", headers=bearer(TOKEN["agent"]))).json()
        assert (caller["role"], caller["name"], caller["tokens"]) == ("agent", "agent", True)
        assert {"POST /messages", "POST /colony/pause"} & {*caller["routes"]} == {"POST /messages"}
        reader = (await http.get("/colony/whoami", headers=bearer(TOKEN["reader"]))).json()
        assert reader["needs"]["POST /messages"] == "agent"
        assert reader["needs"]["POST /colony/pause"] == "operator"


async def test_positions_are_checked_announced_and_forgotten_with_their_node(tmp_path):
    async with served(tmp_path) as (colony, http), watching(http) as next_event:
        sink, team = (colony.runtime.topology.nodes[path].id for path in ("/sink", "/team"))
        await post(http, "/colony/positions", {"positions": {sink: PLACE, team: PLACE}})
        await next_event("positions")
        for bad, status in (({"gone": PLACE}, 404), ({sink: {"x": 1e9, "y": 0}}, 400)):
            await post(http, "/colony/positions", {"positions": {team: None} | bad}, status)
        assert (await get(http, "/colony/positions"))["positions"] == {sink: PLACE, team: PLACE}

        await colony.mutate({"remove_nodes": [{"match": {"name": "sink"}}]})
        await post(http, "/colony/prune", {"path": "/sink"})
        left = await post(http, "/colony/positions", {"positions": {}})
        assert left["positions"] == {team: PLACE}


async def test_dead_letter_gives_its_message(tmp_path):
    async with served(tmp_path) as (_, http):
        [letter] = (await settle(http, body=emitting(route="lost")))["dead_letters"]
        found = (await get(http, f"/colony/dead_letters/{letter['id']}"))["dead_letter"]
        assert found["stuck_at"] == "/echo"
        assert found["message"]["headers"]["hop"] == {"route": "lost"}
        for unknown in ("7", "x", "9" * 30):
            assert refusal(await http.get(f"/colony/dead_letters/{unknown}")) == (404, "not_found")
