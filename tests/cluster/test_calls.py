"""Calls and offers through a `subcolony`, to a real daemon: a child, or a worker behind NATS."""

import json
import socket
from contextlib import ExitStack

import httpx2
import pytest

from colony.cell import Emission, tool_request
from tests.cluster.colonies import link, needs_server
from tests.runtime.probe import probe_type
from tests.support.bridges import eventually
from tests.support.colony import boot
from tests.support.daemon import Daemon
from tests.support.nats_server import NatsServer
from tests.support.trees import cell, edge, hive, says, write_tree

# With `meet`, it answers only once that many calls have begun.
ECHO = """
import json, os, sys, time
seen = json.load(sys.stdin)
header = seen["envelope"]["header"]
if count := header["context"].get("meet"):
    open(os.path.join(header["context"]["place"], header["hop"]["tool_call_id"]), "w")
    while len(os.listdir(header["context"]["place"])) < count:
        time.sleep(0.01)
turn = {"origin": "tool", "type": "tool_result", "id": "c1", "text": json.dumps(header)}
print(json.dumps({"header": {"finish_reason": "stop"}, "messages": [turn]}))
"""
WHO = {"channel": "chat:1", "user_id": "chat:al", "plan": "gold"}


def tool(name, model=False, **keys):
    params = {"runner": "python3", "script_inline": ECHO, "sandbox": {"trust": "trusted"}}
    offers = {"tools": [{"name": name, "description": f"It does {name}."}], "model": model}
    return cell("code", params, offers=offers, **keys)


def child_tree(root):
    edges = [edge(".", f"./{name}", call=True) for name in ("echo", "pay", "team")]
    nodes = {
        "/": hive(*edges, edge(".", "./vip", "context.plan == 'vip'", call=True)),
        "/echo": tool("echo", model=True),
        "/pay": tool("pay", approve=True),
        "/vip": tool("vip"),
        "/team": hive(edge(".", "./lose", "has(hop.tool_name)")),
        "/team/lose": tool("lose"),
        "/spare": tool("spare"),
    }
    return write_tree(root, nodes)


async def caller(self, delivery):
    """Makes the calls that it is told to, and reports all that comes back."""
    if delivery.is_answer:
        return [Emission({"route": "answer", "got": delivery.message.hop}, delivery.body)]
    available = await self.context.available(delivery.message.context)
    name, call_id = delivery.body.get("tool"), delivery.body.get("id", "c1")
    if name is None:
        tools = {name: tool.description for name, tool in available.tools.items()}
        return [Emission({"route": "answer", "tools": tools}, {"messages": []})]
    request = tool_request(name, {}, call_id)
    if name == "model":
        request = Emission({"route": "model", "model_cell": available.models[0]}, says("hi"))
    got = await self.context.call(delivery, "one", request)
    return [Emission({"route": "answer", "got": got.message.hop}, got.body)]


class Pair:
    def __init__(self, root, config, api):
        reports = edge("./caller", "./sink", "hop.route == 'answer'")
        edges = edge("./caller", "./cell", call=True), reports
        nodes = {"/": hive(*edges), "/caller": cell("caller"), "/cell": config}
        settings = {"shutdown_drain_timeout_ms": 200}
        self.root = write_tree(root, nodes | {"/sink": cell("sink")}, settings)
        self.api = api

    def parent(self):
        return boot(self.root, {"caller": probe_type(caller, concurrency=8)})

    async def http(self, path, body=None):
        async with httpx2.AsyncClient(base_url=f"http://{self.api}", trust_env=False) as client:
            sent = client.get(path) if body is None else client.post(path, json=body)
            return (await sent).raise_for_status().json()


@pytest.fixture(params=["stdio", pytest.param("nats", marks=needs_server)])
def pair(request, tmp_path):
    root = child_tree(tmp_path / "child")
    with ExitStack() as stack:
        if request.param == "nats":
            url = stack.enter_context(NatsServer(tmp_path / "nats")).url
            api = stack.enter_context(Daemon(root, "--nats", url, "--nats-name", "pool")).api
            config = link(url)
        else:
            with socket.create_server(("127.0.0.1", 0)) as free:
                api = f"127.0.0.1:{free.getsockname()[1]}"
            config = cell("subcolony", {"root": str(root), "extra_args": ["--stdio", "--api", api]})
        yield Pair(tmp_path / "parent", config, api)


async def offering(colony, name):
    node = colony.runtime.topology.nodes["/cell"]
    await eventually(lambda: name in [tool.name for tool in colony.runtime.offers.of(node).tools])


async def use(colony, name, context=WHO, **keys):
    """The first thing that comes back."""
    trace = await colony.post({"messages": [], "tool": name, **keys}, "/caller", context=context)
    return await colony.next(lambda heard: heard.message.trace_id == trace)


async def test_offers_cross_and_follow_a_mutation_and_calls_cross_with_their_headers(pair):
    async with pair.parent() as colony:
        await offering(colony, "echo")
        names = ("echo", "pay", "lose", "vip")
        assert (await use(colony, None)).hop["tools"] == {n: f"It does {n}." for n in names}
        answer = await use(colony, "echo")
        assert answer.json["hop"] == {"route": "tool", "tool_name": "echo", "tool_call_id": "c1"}
        assert answer.json["context"].items() >= WHO.items()
        assert (answer.hop["got"]["finish_reason"], answer.context) == ("stop", WHO)
        assert (await use(colony, "model")).json["hop"] == {"route": "model"}

        gone = {"match": {"from": ".", "to": "./echo"}}
        diff = {"add_edges": [edge(".", "./spare", call=True)], "remove_edges": [gone]}
        await pair.http("/colony/mutations", {"diff": diff})
        await offering(colony, "spare")
        assert "echo" not in (await use(colony, None)).hop["tools"]
        assert (await use(colony, "spare")).json["hop"]["tool_name"] == "spare"
        assert await colony.dead_letters() == []


async def test_calls_run_side_by_side(pair, tmp_path):
    (place := tmp_path / "place").mkdir()
    async with pair.parent() as colony:
        await offering(colony, "echo")
        for number in range(3):
            body = {"messages": [], "tool": "echo", "id": f"c{number}"}
            await colony.post(
                body, "/caller", context={"meet": 3, "place": str(place), "n": number}
            )
        answers = [await colony.next() for _ in range(3)]
    assert all(
        answer.json["hop"]["tool_call_id"] == f"c{answer.context['n']}" for answer in answers
    )


async def test_a_call_that_dies_gives_an_error_and_its_redrive_a_late_answer(pair):
    async with pair.parent() as colony:
        await offering(colony, "lose")
        assert (await use(colony, "vip")).hop["got"]["error_code"] == "hive_no_route"
        failed = await use(colony, "lose")
        assert failed.hop["got"]["error_code"] == "no_route"
    async with pair.parent() as colony:
        await offering(colony, "lose")
        await pair.http("/colony/mutations", {"diff": {"add_edges": [edge("team/lose", "team")]}})
        (letter,) = (await pair.http("/colony/dead_letters?error_code=no_route"))["dead_letters"]
        await pair.http("/colony/dead_letters/redrive", {"ids": [letter["id"]]})
        late = await colony.next()
    assert (late.hop["got"]["late"], late.json["hop"]["tool_name"]) == (True, "lose")
    assert (late.context, late.message.trace_id) == (WHO, failed.message.trace_id)


async def test_a_notice_comes_at_once_and_the_final_answer_also_after_restarts(pair):
    async def decide(decision):
        held = (await pair.http("/colony/approvals"))["approvals"][0]
        assert (held["tool"], held["user_id"]) == ("pay", "chat:al")
        await pair.http(f"/colony/approvals/{held['id']}", {"decision": decision, "reason": "no"})
        return await colony.next()

    async with pair.parent() as colony:
        await offering(colony, "pay")
        notices = [await use(colony, "pay") for _ in range(2)]
        assert [notice.hop["got"]["route"] for notice in notices] == ["pending"] * 2
        assert (await decide("reject")).hop["got"]["error_code"] == "approval_rejected"
    async with pair.parent() as colony:
        await offering(colony, "pay")
        final = await decide("approve")
        await colony.settle(notices[1].message.trace_id)
        assert json.loads(final.text)["hop"]["tool_name"] == "pay"
        assert (colony.heard, final.context, await colony.dead_letters()) == ([final], WHO, [])


async def test_the_answer_after_a_timeout_comes_late(pair, tmp_path):
    (place := tmp_path / "place").mkdir()
    async with pair.parent() as colony:
        await offering(colony, "echo")
        await colony.send({"params": {"request_timeout_ms": 2000}})
        slow = await use(colony, "echo", {"meet": 2, "place": str(place)})
        assert slow.hop["got"]["error_code"] == "request_timeout"
        (place / "other").touch()
        assert (await colony.next()).hop["got"]["late"]
