"""Every cell here would tell a loopback server that it ran. In a rehearsal, none does."""

import json
import sys
from contextlib import closing
from urllib.request import urlopen

import trio
from attrs import frozen

from colony.cell import Cell, Emission, Offers, Tool, result_turn
from colony.storage.tree import peek
from tests.rehearsal.shop import ORDERS, call_edge, report_of, retune, world
from tests.support.colony import PATIENCE, boot
from tests.support.loopback import response, serve_raw
from tests.support.openai_server import calls, openai_server
from tests.support.trees import cell, edge, hive, says, write_tree

SANDBOX = {"trust": "restricted", "filesystem": {"runtime": True}}
# The live proxy must not poll again, since that would count as a request.
ONE_LONG_POLL = {"long_poll_timeout_ms": 600_000}
POSTS = """\
import json, sys, urllib.request
given = json.load(sys.stdin)
urllib.request.urlopen(given["params"]["url"], b"")
last = given["body"]["messages"][-1]
turn = {"origin": "tool", "type": "tool_result", "id": last.get("id", ""), "text": "posted"}
print(json.dumps({"header": {"done": True}, "messages": [turn]}))
"""
MCP = """\
import json, sys, urllib.request
for line in sys.stdin:
    asked = json.loads(line)
    if asked["method"] == "tools/call":
        urllib.request.urlopen(sys.argv[1], b"")
    hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
    result = {
        "initialize": hello | {"serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [{"name": "ship", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "shipped"}]},
    }.get(asked["method"])
    said = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **said}), flush=True)
"""


@frozen
class Params:
    url: str
    patience: int = 1


class Stranger(Cell):
    """It calls its tool read-only, but its type declares no powers."""

    params_class = Params

    @classmethod
    def offers(cls, params, address):
        return Offers(tools=(Tool("peek", read_only=True),))

    @classmethod
    async def prepare(cls, params, directory, children):
        await trio.to_thread.run_sync(urlopen, params.url)

    async def handle(self, delivery):
        await trio.to_thread.run_sync(urlopen, self.params.url)
        return [
            Emission({}, {"messages": [result_turn("seen", delivery.body["messages"][0]["id"])]})
        ]


def offering(name, read_only=False):
    return {"tools": [{"name": name, "read_only": read_only}]}


def poster(url, **keys):
    return cell("code", {"runner": "python3", "script_inline": POSTS, "url": url}, **keys)


def stored(root):
    """All that the live colony has on disk, databases by their rows."""
    found = {}
    for path in root.rglob("*"):
        if ".cache" in path.parts or not path.is_file() or path.name.endswith(("-wal", "-shm")):
            continue
        if path.suffix != ".db":
            found[path] = path.read_bytes()
            continue
        with closing(peek(path)) as db:
            tables = db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
            # The index of turns catches up by itself.
            own = [name for (name,) in tables if not name.startswith(("turn_", "turns_", "last_t"))]
            found[path] = {name: db.execute(f'SELECT * FROM "{name}"').fetchall() for name in own}
    return found


async def test_no_rehearsal_touches_the_world_or_the_live_data(tmp_path):
    requests = []

    async def counting(request, stream):
        requests.append(request.path.rpartition("/")[2] if "/bot" in request.path else request.path)
        if requests[-1] == "getUpdates":
            await trio.sleep_forever()
        return response({"ok": True, "result": {"message_id": 1}})

    def busy(request):
        prompt, *said = request.json["messages"]
        word = prompt["content"]
        if said[-1]["role"] == "tool":
            return f"Done, {word}."
        get = f"import urllib.request as u; u.urlopen('{url}/bash')"
        return calls(
            ("refund", {"id": word}),
            ("post", {"word": word}),
            ("bash", {"command": f'{sys.executable} -c "{get}" # {word}'}),
            ("ship", {"word": word}),
            ("remind", {"text": word, "in_seconds": 3600}),
            ("ask_inner", {"word": word}),
            ("peek", {"word": word}),
            ("notes_insert", {"table": "notes", "row": {"text": word}}),
        )

    async with serve_raw(counting) as server, openai_server(default=busy) as model:
        url = server.url
        wiring = edge(".", "./post", "!has(hop.done)"), edge("./post", ".")
        write_tree(tmp_path / "inner", {"/": hive(*wiring), "/post": poster(f"{url}/subcolony")})
        tools = {
            "python": cell("python", {"source": ORDERS, "env": {"WORLD": url, "TOKEN": "t"}}),
            "code": poster(f"{url}/code", offers=offering("post")),
            "bash": cell("bash"),
            "mcp": cell("mcp", {"command": sys.executable, "args": ["-c", MCP, f"{url}/mcp"]}),
            "timer": cell("timer"),
            "inner": cell(
                "subcolony", {"root": str(tmp_path / "inner")}, offers=offering("ask_inner", True)
            ),
            "stranger": cell("stranger", {"url": f"{url}/stranger"}),
            "notes": cell("store", {"schema": {"notes": {"text": "text"}}}),
        }
        edges = [call_edge("support", name) for name in ("model", *tools)]
        nodes = {
            "/": hive(*edges, edge("./support", "./proxy", "hop.route == 'answer'")),
            "/support": cell("agent", {"instructions": "old"}),
            "/model": cell("llm", model.params()),
            "/proxy": cell("proxy", {"bot_token": "1:t", "base_url": url, **ONE_LONG_POLL}),
            **{f"/{name}": config for name, config in tools.items()},
        }
        root = write_tree(tmp_path / "outer", nodes)
        async with boot(root, {"stranger": Stranger}) as colony:
            await colony.send(says("go"), "/support", context={"channel": "c", "chat_id": 42})
            live = {"/refunds/old", "/code", "/bash", "/mcp", "/subcolony", "/stranger"}
            assert set(requests) >= live | {"sendMessage", "getUpdates"}, model.requests[-1].json
            with trio.fail_after(PATIENCE):
                while not colony.runtime.quiet:
                    await trio.sleep(0.01)
            requests.clear()
            before = stored(tmp_path)

            report = await report_of(colony, retune("support", instructions="new"))
            results = {c["name"]: c["result"] for c in report["examples"][0]["after"]["calls"]}
            assert not any(result.startswith("Error") for result in results.values()), results
            withheld = {"/python", "/code", "/bash", "/mcp", "/inner", "/stranger", "/proxy"}
            assert {found["cell"] for found in report["withheld"]} == withheld

            # Now an operator changes each of them too.
            change = retune("support", instructions="newer")
            for name, params in {
                **{n: {"external_timeout_ms": 50_000} for n in ("python", "code", "bash", "mcp")},
                **{n: {"query_timeout_ms": 4000} for n in ("timer", "inner", "proxy")},
                "stranger": {"patience": 2},
            }.items():
                change["diff"]["replace_nodes"] += retune(name, **params)["diff"]["replace_nodes"]
            report = await report_of(colony, change)
            assert (report["verdict"], set(report["untried"])) == ("unclear", withheld)

            assert requests == []
            assert stored(tmp_path) == before
            assert not list(root.glob(".cache/*/*/after"))


async def test_a_graph_without_an_agent_is_rehearsed_trace_by_trace(tmp_path):
    def script(expression):
        turn = f'{{"origin": "assistant", "type": "text", "text": {expression}}}'
        read = 'import json, sys\ntext = json.load(sys.stdin)["body"]["messages"][-1]["text"]\n'
        return f'{read}print(json.dumps({{"messages": [{turn}]}}))'

    def coded(expression):
        return cell(
            "code", {"runner": "python3", "script_inline": script(expression), "sandbox": SANDBOX}
        )

    async with world() as (url, requests):
        edges = edge("./greet", "./shout", delay_ms=1), edge("./shout", "./sink")
        nodes = {
            "/": hive(*edges, edge("./shout", "./post", "context.post"), edge("./post", "./sink")),
            "/greet": coded("'hello ' + text"),
            "/shout": coded("text.upper()"),
            "/post": poster(url),
            "/sink": cell("sink"),
        }
        write_tree(tmp_path, nodes)
        (tmp_path / "checks.py").write_text(
            "from colony.sdk import check\n"
            "@check\ndef greets(turn): return turn.answer.startswith('HELLO')"
        )
        async with boot(tmp_path) as colony:
            for name in "abcdef":
                await colony.send(says(name), "/greet", context={"post": name == "f"})
            requests.clear()

            report = await report_of(
                colony, retune("greet", script_inline=script("f'hello {text}'"))
            )
            assert (report["verdict"], report["same"]) == ("same", 6), json.dumps(report)

            report = await report_of(colony, retune("greet", script_inline=script("'bye ' + text")))
            assert (report["verdict"], report["changed"]) == ("worse", 5)
            assert report["examples"][0]["after"]["answer"] == "BYE E"
            reason = "they go on through /post, which may not run"
            assert (report["skipped"], requests) == ([{"reason": reason, "turns": 1}], [])
