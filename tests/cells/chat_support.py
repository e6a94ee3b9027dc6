"""A `chat` in front of a small callee whose behaviour the last message chooses."""

import json
from collections import defaultdict
from contextlib import asynccontextmanager
from types import SimpleNamespace

import openai
import trio

from colony.cell import Cell, Emission, Lifetime, Replay, pending, text_turn
from tests.support.colony import PATIENCE, NoParams, boot
from tests.support.daemon import serve
from tests.support.trees import cell, edge, hive, write_tree

COMPLETIONS = "/chat/v1/chat/completions"
USAGE = {"tokens_prompt": 11, "tokens_completion": 4, "cost": 0.0}


def answer(text):
    body = {"messages": [text_turn("assistant", text)], "meta": {"usage": USAGE}}
    return Emission({"route": "answer", "finish_reason": "stop"}, body)


class Callee:
    """Answers `You said: TEXT`, streamed in three pieces. `script[TEXT]` replaces that."""

    def __init__(self):
        self.asked = []
        self.script = {}
        self.started = defaultdict(trio.Event)
        self._gates = {}
        self._ways = {}

    def hold(self, text):
        """Stop that turn after its first piece, until the event is set."""
        self._gates[text] = trio.Event()
        return self._gates[text]

    async def later(self, asked, text):
        await self._context.emit(answer(text), way_back=self._ways[asked])

    def cell_type(callee):
        class Answering(Cell):
            params_class = NoParams
            lifetime = Lifetime.LONG_RUNNING
            replay = Replay.REPEAT
            concurrency = 200

            async def handle(self, delivery):
                text, context = delivery.body["messages"][-1]["text"], self.context
                callee.asked.append(delivery)
                callee._context, callee._ways[text] = context, context.way_back(delivery)
                usual = (["You ", "said: ", text], [answer(f"You said: {text}")])
                pieces, emissions = callee.script.get(text, usual)
                for piece in pieces[:1]:
                    context.stream(delivery, piece)
                callee.started[text].set()
                if text in callee._gates:
                    await callee._gates[text].wait()
                for piece in pieces[1:]:
                    context.stream(delivery, piece)
                return emissions

        return Answering


def error(code, text):
    hop = {"route": "error", "finish_reason": "error", "error_code": code}
    return Emission(hop, {"messages": [text_turn("assistant", text)]})


def notice():
    return pending("approval", "A person must agree.")


@asynccontextmanager
async def chat(root, *, call=True, tokens=None, hosts=(), now=None, **params):
    nodes = {
        "/": hive(edge("./chat", "./support", call=call)),
        "/chat": cell("chat", {"mount": "chat", **params}),
        "/support": cell("callee"),
    }
    if not (root / "main").exists():
        write_tree(root, nodes)
    callee, clock = Callee(), {"clock": now} if now else {}
    async with (
        boot(root, {"callee": callee.cell_type()}, **clock) as colony,
        serve(colony, tokens, hosts) as http,
    ):
        with trio.fail_after(PATIENCE):
            url = str(http.base_url).rstrip("/")
            yield SimpleNamespace(colony=colony, http=http, callee=callee, url=f"{url}/chat")


def user(text):
    return [{"role": "user", "content": text}]


def post(http, text, conversation=None, headers=None, **members):
    named = {"x-conversation-id": conversation} if conversation else {}
    body = {"model": "chat", "messages": user(text), **members}
    return http.post(COMPLETIONS, json=body, headers=named | (headers or {}))


def said(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]["content"]


def refusal(response):
    """The status and code, once the body is seen to have OpenAI's form."""
    found = response.json()["error"]
    assert sorted(found) == ["code", "message", "param", "type"] and found["message"]
    return response.status_code, found["code"]


def events(response):
    *data, last = (line[6:] for line in response.text.split("\n") if line.startswith("data: "))
    assert last == "[DONE]"
    return [json.loads(item) for item in data]


def streamed(response):
    return "".join(e["choices"][0]["delta"].get("content", "") for e in events(response))


def contents(response):
    assert response.status_code == 200, response.text
    return [turn["content"] for turn in response.json()["turns"]]


async def with_openai(running, use, key="unused", **options):
    def run():
        with openai.OpenAI(base_url=f"{running.url}/v1", api_key=key, **options) as client:
            return use(client)

    return await trio.to_thread.run_sync(run)
