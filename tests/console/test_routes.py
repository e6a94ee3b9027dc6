import re
from importlib.resources import files

from colony.surface.console.files import PAGES
from tests.console.stage import TOKEN, TOKENS
from tests.support.daemon import bearer
from tests.support.trees import cell, hive, says, write_tree
from tests.surface.served import emitting, get, post, refusal, served, settle, watching

PLACE = {"x": 12.5, "y": -40}
TOOL = (
    'from colony.sdk import tool\n@tool\ndef today() -> str:\n    "The day."\n    return "Monday"\n'
)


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


async def test_log_is_searched_past_the_scan_budget_by_text_path_and_short_id(tmp_path):
    async with served(tmp_path, nodes={"/sink_raw": cell("sink")}) as (_, http):
        texts = {"/sink": 'Größe "50%"', "/team": "x " * 60_000 + "at the END", "/sink_raw": "50a"}
        ids = {to: (await settle(http, to, says(text)))["message_id"] for to, text in texts.items()}

        async def found(**query):
            rows = (await get(http, "/colony/messages", scan_budget=1, **query))["messages"]
            traces = (await get(http, "/colony/traces", **query))["traces"]
            assert [row["trace_id"] for row in rows] == [t["first"]["trace_id"] for t in traces]
            return [trace["first"]["to_path"] for trace in traces]

        for text in ('GRÖßE "50', "50%", ids["/sink"][-8:]):
            assert await found(text=text) == ["/sink"]
        assert await found(path="/sink") == ["/sink"]
        assert await found(text="the end") == await found(path="/team/b") == ["/team"]
        assert await found(text="Grüße") == await found(text="5_") == await found(until=1) == []

        first = await get(http, "/colony/traces", limit=2)
        assert [trace["messages"] for trace in first["traces"]] == [1, 3]
        cursor = {f"before_{key}": value for key, value in first["next"].items()}
        [last] = (await get(http, "/colony/traces", **cursor))["traces"]
        assert last["first"]["id"] == ids["/sink"]
        rest = await get(http, "/colony/trace", trace_id=ids["/team"], offset=2, total=True)
        assert (len(rest["trace"]), rest["total"]["messages"]) == (1, 3)


async def test_cell_is_failing_until_a_message_succeeds(tmp_path):
    async with served(tmp_path) as (_, http):
        for hop, failing in (({"error_code": "no_funds"}, True), ({"route": "sink"}, False)):
            await settle(http, body=says("why") | {"emit": hop | {"cost": 0.5}})
            [echo] = (await get(http, "/colony/registry", path="/echo"))["registry"]
            assert echo["failing"] is failing
        done = await get(http, "/colony/cell/activity", path="/echo")
        assert (done["messages"], done["errors"], done["cost"]) == (2, 1, 1.0)
        assert [(e["error_code"], e["text"]) for e in done["recent_errors"]] == [
            ("no_funds", "why")
        ]
        assert refusal(await http.get("/colony/cell/activity?path=/team")) == (404, "not_found")


async def test_config_shows_no_secret_however_it_is_written(tmp_path):
    secrets = [f"s3cret-{number}-0123456789" for number in range(5)]
    params = {
        "provider": "openai",
        "model": "${MODEL}",
        "base_url": f"https://ann:{secrets[0]}@example.com/v1",
        "api_key": f"${{UNSET:-{secrets[1]}}}",
    }
    source = f"PASTED = '{secrets[2]}'"
    tool = {"file": "tool.py", "env": {"DSN": secrets[3], "SHOP": "${SHOP_TOKEN}"}}
    nodes = {"/": hive(), "/model": cell("llm", params), "/tool": cell("python", tool)}
    env = {"MODEL": "small", "OTHER_KEY": secrets[2], "SHOP_TOKEN": secrets[4]}
    write_tree(tmp_path, nodes, env=env)
    (tmp_path / "main/tool/tool.py").write_text(f"{source}\n{TOOL}")
    async with served(tmp_path, tokens=TOKENS) as (_, http):
        reader = await http.get("/colony/cell/config?path=/tool", headers=bearer(TOKEN["reader"]))
        assert refusal(reader) == (403, "forbidden")
        http.headers.update(bearer(TOKEN["operator"]))
        model = await get(http, "/colony/cell/config", path="/model")
        tool = await get(http, "/colony/cell/config", path="/tool")
    assert "s3cret" not in str([model, tool])
    assert (model["model"], tool["params"]["env"]["SHOP"]) == ("small", "${SHOP_TOKEN}")
    assert tool["code"]["tool.py"].endswith(TOOL)


async def test_only_a_call_can_be_streamed_and_its_listener_ends_with_it(tmp_path):
    async with served(tmp_path) as (colony, http):
        document = {"target": "/sink", "body": says("hi")}
        await post(http, "/messages?stream=true", document, 400)
        for target in ("/sink", "/nowhere"):
            await post(
                http, "/messages?stream=true&wait=60", document | {"target": target, "call": True}
            )
        assert colony.runtime.dispatcher.calls.listeners == {}
