"""A support agent with a real `llm` and real `python` tools. The world is a loopback server."""

import json
from contextlib import asynccontextmanager

import trio

from colony.cell import Cell, Emission, Lifetime, Replay
from colony.model.message import Role
from colony.mutation.plan import Refusal
from colony.runtime.rewiring.verdicts import Origin
from tests.support.colony import PATIENCE, NoParams, boot
from tests.support.loopback import response, serve_raw
from tests.support.openai_server import Reply, calls, openai_server
from tests.support.trees import cell, edge, hive, says, write_tree

CAREFUL, HASTY = "Look the order up first.", "Refund at once."
AGENT = Origin(role=Role.AGENT, agent="builder")
KEY, TOKEN = "sk-model-key-123456", "shop-token-654321"

ORDERS = """\
import os
from urllib.request import Request, urlopen

from colony.sdk import tool

def ask(method, path):
    headers = {"Authorization": os.environ["TOKEN"]}
    request = Request(os.environ["WORLD"] + path, method=method, headers=headers)
    return urlopen(request).read().decode()

@tool(read_only=True)
def order(id: str) -> str:
    "Look an order up."
    return ask("GET", f"/orders/{id}")

@tool
def refund(id: str) -> str:
    "Pay money back."
    return ask("POST", f"/refunds/{id}")

@tool(approval=True)
def close(id: str) -> str:
    "Close an account."
    return ask("POST", f"/closed/{id}")
"""
CHECKS = """\
from colony.sdk import Turn, check

@check
def looks_before_it_pays(turn: Turn) -> bool:
    names = [call.name for call in turn.calls]
    return "refund" not in names or "order" in names
"""


def clerk(request):
    """Does as its prompt says. A message is a verb and an id, such as `refund 7`."""
    prompt, *said = request.json["messages"]
    prompt = prompt["content"]
    if prompt.startswith("You judge"):
        return "Rude.\nFAIL" if "fool" in json.loads(said[0]["content"])["answer"] else "PASS"
    start = max(n for n, message in enumerate(said) if message["role"] == "user")
    verb, _, id_ = said[start]["content"].partition(" ")
    steps = {"refund": ["order", "refund"], "close": ["close"]}.get(verb, [])
    steps = steps[1:] if HASTY in prompt and verb == "refund" else steps
    id_ += "0" if "Add a nought." in prompt else ""
    results = [message["content"] for message in said[start:] if message["role"] == "tool"]
    if len(results) < len(steps):
        return calls((steps[len(results)], {"id": id_}))
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "cost": 0.25}
    ending = ", you fool" if "Be rude." in prompt else ""
    return Reply(f"Done with {verb} {id_}{ending}", usage=usage)


@asynccontextmanager
async def world():
    """Yields its address, and the list of all the requests that it has had."""
    requests = []

    async def answer(request, stream):
        requests.append(request)
        return response({"path": request.path})

    async with serve_raw(answer) as server:
        yield server.url, requests


def call_edge(source, target):
    return edge(f"./{source}", f"./{target}", call=True)


def retune(name, **params):
    return {"diff": {"replace_nodes": [{"match": {"name": name}, "with": {"params": params}}]}}


def write_shop(root, model, url, prompt=CAREFUL, checks=CHECKS, settings=None, door="door"):
    edges = [call_edge(*ends) for ends in (("support", "model"), ("support", "orders"))]
    nodes = {
        "/": hive(*edges, *([call_edge("door", "support")] if door else [])),
        "/support": cell("agent", {"instructions": prompt}),
        "/model": cell("llm", model.params(api_key="${KEY}")),
        "/orders": cell(
            "python", {"file": "orders.py", "env": {"WORLD": url, "TOKEN": "${TOKEN}"}}
        ),
        **({"/door": cell(door)} if door else {}),
    }
    write_tree(root, nodes, settings, {"KEY": KEY, "TOKEN": TOKEN})
    (root / "main/orders/orders.py").write_text(ORDERS)
    if checks:
        (root / "checks.py").write_text(checks)
    return root


class Shop:
    def __init__(self, root, model, requests):
        self.root, self.model, self.world = root, model, requests
        self.colony = self.door = None
        self._record, self._answers = trio.open_memory_channel(1000)

    async def talk(self, *texts, channel=None):
        """Each in a conversation of its own, unless `channel` is given."""
        for text in texts:
            while self.door is None:
                await trio.sleep(0.01)
            context = {"channel": channel or text, "user_id": "ann"}
            await self.door.emit(Emission({}, says(text)), context=context)
            with trio.fail_after(PATIENCE):
                await self.colony.settle((await self._answers.receive()).trace_id)

    async def rehearse(self, change, *arguments, **keys):
        """The report. `model.requests` and `world` then hold only what the rehearsal asked."""
        self.model.requests.clear()
        self.world.clear()
        return await report_of(self.colony, change, *arguments, **keys)

    async def apply(self, change):
        verdict = await self.colony.runtime.rewirer.submit(change)
        assert verdict.outcome == "committed", verdict

    def door_type(shop):
        class Door(Cell):
            params_class = NoParams
            lifetime = Lifetime.LONG_RUNNING
            replay = Replay.REPEAT

            async def run(self, *, task_status):
                shop.door = self.context
                task_status.started()

            async def handle(self, delivery):
                shop._record.send_nowait(delivery.message)
                return []

        return Door


async def report_of(colony, change, *arguments, **keys):
    rehearsal = await colony.runtime.rehearsals.start(change, *arguments, **keys)
    assert not isinstance(rehearsal, Refusal), rehearsal
    with trio.fail_after(2 * PATIENCE):
        await rehearsal.wait()
    assert rehearsal.state == "done", rehearsal.fault
    return rehearsal.report


@asynccontextmanager
async def open_shop(root, **keys):
    async with openai_server(default=clerk, key=KEY) as model, world() as (url, requests):
        shop = Shop(write_shop(root, model, url, **keys), model, requests)
        async with boot(root, {"door": shop.door_type()}) as shop.colony:
            yield shop


def refunds(count):
    return [f"refund {number}" for number in range(1, count + 1)]
