"""A whole agent of a chat, a model and Python tools, as its users and their clients meet it."""

import itertools
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import httpx2
import trio
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.cells.chat_support import contents, post, refusal, said, user, with_openai
from tests.support.colony import PATIENCE
from tests.support.daemon import serve
from tests.support.loopback import response
from tests.support.mcp_server import mcp_server
from tests.support.openai_server import calls, completion, openai_server
from tests.support.projects import bundle, deploy, deployed, undo
from tests.support.telegram_server import telegram_server
from tests.support.trees import hive

ORDERS = '''
import os
from colony.sdk import Context, tool

@tool(read_only=True)
def order(id: str) -> dict:
    """Look an order up."""
    return {"id": id, "state": "shipped", "signed_in": os.environ["SHOP_TOKEN"] == "t0ken-of-shop"}

@tool(approval=True)
def refund(id: str, amount: float, ctx: Context) -> str:
    """Pay money back."""
    return f"paid to {ctx.context['user_id']}"
'''
ENV = {"MODEL": "small", "API_KEY": "sk-of-the-test", "SHOP_TOKEN": "t0ken-of-shop"}
SHIPPED = '{"id":"A7","state":"shipped","signed_in":true}'


def config(kind, **params):
    return {"cell": {"type": kind}, "params": params}


def shop(server, *more_edges, prompt="Be brief.", orders=ORDERS, **cells):
    cells = {
        "chat": config("chat", mount="chat"),
        "support": config("agent", instructions_file="prompt.md"),
        "model": config(
            "llm", provider="openai", model="${MODEL}", api_key="${API_KEY}", base_url=server.url
        ),
        "orders": config("python", file="orders.py", env={"SHOP_TOKEN": "${SHOP_TOKEN}"}),
    } | cells
    pairs = [("chat", "support"), ("support", "model"), ("support", "orders"), *more_edges]
    edges = [{"from": f"./{a}", "to": f"./{b}", "call": True} for a, b in pairs]
    nodes = {"/": hive(*edges)} | {f"/{name}": given for name, given in cells.items()}
    return bundle(nodes, {"main/support/prompt.md": prompt, "main/orders/orders.py": orders})


def obedient(request):
    """A model that makes the call `NAME ARGUMENTS`, and then repeats what came of it."""
    last = request.json["messages"][-1]
    name, brace, arguments = last["content"].partition(" {")
    if last["role"] == "user" and brace:
        return calls((name, "{" + arguments))
    return f"It says: {last['content']}"


@asynccontextmanager
async def opened(root, **cells):
    async with (
        openai_server(default=obedient, key=ENV["API_KEY"]) as model,
        deployed(root, shop(model, **cells), ENV) as colony,
        serve(colony) as http,
    ):
        url = f"{str(http.base_url).rstrip('/')}/chat"
        with trio.fail_after(2 * PATIENCE):
            yield SimpleNamespace(model=model, colony=colony, http=http, url=url)
        assert await colony.dead_letters() == []


async def test_official_clients_reach_the_tools_through_three_edges(tmp_path):
    ask, answer = 'order {"id": "A7"}', f"It says: {SHIPPED}"

    def talk(client):
        named = {"model": "chat", "extra_headers": {"X-Conversation-Id": "c"}}
        plain = client.chat.completions.create(messages=user(ask), **named)
        chunks = client.chat.completions.create(messages=user(ask), stream=True, **named)
        return plain, [piece for chunk in chunks if (piece := chunk.choices[0].delta.content)]

    async with opened(tmp_path) as running:
        plain, pieces = await with_openai(running, talk)
        assert (plain.choices[0].message.content, plain.usage.total_tokens) == (answer, 36)
        assert "".join(pieces) == answer
        last = running.model.requests[-1].json
        roles = [message["role"] for message in last["messages"]]
        assert roles == ["system", *["user", "assistant", "tool", "assistant"] * 2][:-1]
        assert (last["model"], last["messages"][0]["content"]) == ("small", "Be brief.")
        async with (
            httpx2.AsyncClient(trust_env=False, timeout=PATIENCE) as http,
            Client(streamable_http_client(f"{running.url}/mcp", http_client=http)) as client,
        ):
            assert (await client.call_tool("ask", {"message": ask})).content[0].text == answer


async def test_mcp_server_and_sub_agent_are_a_folder_and_an_edge_that_undo_takes_back(tmp_path):
    async with mcp_server() as endpoint, opened(tmp_path) as running:
        model, colony = running.model, running.colony

        async def turn(text):
            reply = said(await post(running.http, text, "c"))
            return reply, {tool["function"]["name"] for tool in model.requests[-1].json["tools"]}

        own = {"order", "refund"}
        assert (await turn("Hello"))[1] == own
        edges, cells = [("support", "sums")], {"sums": config("mcp", endpoint=endpoint)}
        first = await deploy(colony, shop(model, *edges, **cells))
        reply, with_sums = await turn('add {"a": 2, "b": 3}')
        assert reply == "It says: 5" and with_sums > own | {"add"}

        edges += [("support", "expert"), ("expert", "model")]
        cells["expert"] = config("agent", description="Knows bicycles.")
        second = await deploy(colony, shop(model, *edges, **cells))
        expected = ("It says: It says: Why?", with_sums | {"expert"})
        assert await turn('expert {"task": "Why?"}') == expected

        await undo(colony, second)
        assert (await turn("Hello"))[1] == with_sums
        await undo(colony, first)
        assert (await turn("Hello"))[1] == own


async def test_telegram_takes_the_place_of_chat_and_hears_of_a_refund_later(tmp_path):
    async with (
        telegram_server() as telegram,
        opened(tmp_path, chat=config("proxy", **telegram.params())) as running,
    ):
        telegram.say('refund {"id": "A7", "amount": 5}', chat_id=42, user_id=7)
        await telegram.replies(1)
        telegram.say('order {"id": "A7"}', chat_id=43, user_id=8)
        await telegram.replies(2)
        [held] = await running.colony.runtime.held_calls.listed()
        await running.colony.runtime.held_calls.decide(held["id"], "approve", "a person")
        sent = [(reply["chat_id"], reply["text"]) for reply in await telegram.replies(3)]
        assert sent[1:] == [(43, f"It says: {SHIPPED}"), (42, "It says: paid to chat:7")]


async def test_deploys_to_every_cell_under_traffic_lose_no_turn(tmp_path):
    """Each deploy commits while one turn of each customer is waiting for the model."""
    customers, arrived, gate = 4, trio.Semaphore(0), trio.Event()
    finished, asked = trio.Event(), {}

    async def slow(request, stream):
        if request.json["messages"][-1]["role"] == "user" and not finished.is_set():
            arrived.release()
            await gate.wait()
        return rendered(obedient(request))

    def rendered(reply):
        if isinstance(reply, str):
            return response(completion({"content": reply}))
        [(name, arguments)] = reply.calls
        call = {"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}}
        return response(completion({"content": None, "tool_calls": [call]}, "tool_calls"))

    async def customer(http, name):
        for number in itertools.count():
            last, text = finished.is_set(), f'order {{"id": "{name}{number}"}}'
            key = {"idempotency-key": str(number)}
            reply = await post(http, text, name, key)
            if reply.status_code != 200 and "chat" in changes:
                # Only a change of the chat itself ends its requests. A repeat gets the answer.
                assert refusal(reply) == (503, "restarting")
                await finished.wait()
                reply = await post(http, text, name, key)
            assert json.loads(said(reply).removeprefix("It says: "))["id"] == f"{name}{number}"
            asked.setdefault(name, []).extend([text, said(reply)])
            if last:
                return

    async with opened(tmp_path) as running:
        running.model.default, changes = slow, {}
        steps = {
            "prompt": "Be kind.",
            "orders": ORDERS.replace("shipped", "delivered"),
            "model": config("llm", **running.model.params(model="large")),
            "chat": config("chat", mount="chat", title="Shop"),
        }
        async with trio.open_nursery() as nursery:
            for name in "abcd"[:customers]:
                nursery.start_soon(customer, running.http, name)
            for key, value in steps.items():
                for _ in range(customers):
                    await arrived.acquire()
                changes[key] = value
                await deploy(running.colony, shop(running.model, **changes))
                if len(changes) == len(steps):
                    finished.set()
                waiting, gate = gate, trio.Event()
                waiting.set()
        for name, turns in asked.items():
            assert contents(await running.http.get(f"/chat/conversations/{name}")) == turns
            assert "shipped" in turns[1] and "delivered" in turns[-1]
        last = running.model.requests[-1].json
        assert (last["model"], last["messages"][0]["content"]) == ("large", "Be kind.")
