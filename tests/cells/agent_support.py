"""A colony of one agent, between a door, scripted models and tools, all behind call edges."""

import inspect
import json
import math
from contextlib import asynccontextmanager

import trio
from attrs import frozen

from colony.cell import (
    Cell,
    CellError,
    Emission,
    Lifetime,
    Offers,
    Replay,
    Tool,
    arguments,
    result_turn,
    text_turn,
)
from tests.support.colony import PATIENCE, Heard, NoParams, boot
from tests.support.trees import cell, edge, hive, says, write_tree


def calls(*named):
    """A model's reply that calls tools. Each is a name, or a name and its arguments."""
    pairs = [(call, {}) if isinstance(call, str) else call for call in named]
    return [
        {
            "origin": "assistant",
            "type": "tool_call",
            "id": f"c{number}",
            "text": json.dumps(
                {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)}
            ),
        }
        for number, (name, given) in enumerate(pairs, 1)
    ]


def texts(request):
    return [turn["text"] for turn in request.body["messages"]]


def is_summary(request):
    return request.body["instructions"].startswith("You are given the transcript")


def uses(*named):
    """A model that calls these tools for each message, and then repeats their results."""

    def model(request):
        if request.body["messages"][-1]["origin"] == "user":
            return calls(*named)
        return " | ".join(texts(request)[-len(named) :])

    return model


def call_edge(source, target, condition=None):
    return edge(f"./{source}", f"./{target}", condition, call=True)


def tree(root, params=None, tools=(), nodes=None, edges=(), settings=None, **tool_keys):
    return write_tree(
        root,
        {
            "/": hive(
                call_edge("door", "agent"),
                call_edge("agent", "model"),
                call_edge("agent", "tools"),
                *edges,
            ),
            "/door": cell("door"),
            "/agent": cell("agent", params),
            "/model": cell("model"),
            "/tools": cell("tools", {"names": list(tools)}, **tool_keys),
            **(nodes or {}),
        },
        settings,
    )


@frozen
class ToolNames:
    names: tuple[str, ...] = ()


async def _result(function, *given):
    result = function(*given)
    return await result if inspect.isawaitable(result) else result


class Shop:
    """`model` turns a request into a text, turns or a `CellError`; `tools` are functions by name.

    It outlives a restart, so `requests` and `ran` count what was done in all runs.
    """

    def __init__(self, model=lambda request: "ok", **tools):
        self.model, self.tools = model, tools
        self.requests, self.ran = [], []
        self.colony = self.door = self.model_context = self.tool_context = None
        self._record, self._answers = trio.open_memory_channel(math.inf)

    @asynccontextmanager
    async def open(self, root, **options):
        async with boot(root, self._types(), **options) as self.colony:
            yield self

    async def post(self, said, channel="c1", user="ann", hop=None, on_text=None):
        context = {"channel": channel, "user_id": user} if channel else {}
        body = says(said) if isinstance(said, str) else {"messages": said}
        while self.door is None:
            await trio.testing.wait_all_tasks_blocked()
        await self.door.emit(Emission(hop or {}, body), context=context, on_text=on_text)

    async def answer(self):
        with trio.fail_after(PATIENCE):
            return await self._answers.receive()

    async def ask(self, said, **keys):
        await self.post(said, **keys)
        return await self.answer()

    async def approve(self):
        held_calls = self.colony.runtime.held_calls
        [held] = await held_calls.listed()
        await held_calls.decide(held["id"], "approve", "an operator")

    def _types(shop):
        class Door(Cell):
            params_class = NoParams
            lifetime = Lifetime.LONG_RUNNING
            replay = Replay.REPEAT

            async def run(self, *, task_status):
                shop.door = self.context
                task_status.started()
                try:
                    await trio.sleep_forever()
                finally:
                    shop.door = None

            async def handle(self, delivery):
                shop._record.send_nowait(Heard(delivery.message, delivery.body))
                return []

        class Model(Cell):
            params_class = NoParams
            replay = Replay.REPEAT
            concurrency = 100

            @classmethod
            def offers(cls, params, address):
                return Offers(model=True)

            async def handle(self, delivery):
                shop.requests.append(delivery)
                shop.model_context = self.context
                reply = await _result(shop.model, delivery)
                if isinstance(reply, CellError):
                    hop = {"finish_reason": "error", "error_code": reply.code}
                    return [
                        Emission(hop, {"messages": [], "meta": {"error": {"detail": reply.text}}})
                    ]
                said = [text_turn("assistant", reply)] if isinstance(reply, str) else reply
                reason = "tool_calls" if said[0]["type"] == "tool_call" else "stop"
                usage = {"tokens_prompt": 10, "tokens_completion": 2, "cost": 0.25}
                return [Emission({"finish_reason": reason, **usage}, {"messages": said})]

        class Tools(Cell):
            params_class = ToolNames
            concurrency = 100

            @classmethod
            def offers(cls, params, address):
                return Offers(tools=tuple(map(Tool, params.names)))

            async def handle(self, delivery):
                [call], name = delivery.body["messages"], delivery.message.hop["tool_name"]
                shop.ran.append(delivery)
                shop.tool_context = self.context
                text = await _result(lambda: shop.tools[name](**arguments(call)))
                return [Emission({}, {"messages": [result_turn(text, call["id"])]})]

        return {"door": Door, "model": Model, "tools": Tools}
