"""The two requests of a turn and nothing else. Usage: on_provider.py PROVIDER FOLDER"""

import asyncio
import sys
from contextlib import asynccontextmanager

import orjson
import workload
from client import connect

TOOLS = [{"type": "function", "function": {"name": "order"}}]


class Chat:
    def __init__(self, client):
        self.client = client
        self.messages = [{"role": "system", "content": workload.INSTRUCTIONS}]

    async def ask(self, text):
        await self.call_tool(text)
        self.messages.append(await self.client.complete(messages=self.messages, tools=TOOLS))
        return self.messages[-1]["content"]

    async def stream(self, text):
        await self.call_tool(text)
        answer = ""
        async for delta in self.client.deltas(messages=self.messages, tools=TOOLS):
            answer += delta.get("content", "")
            yield delta.get("content", "")
        self.messages.append({"role": "assistant", "content": answer})

    async def call_tool(self, text):
        self.messages.append({"role": "user", "content": text})
        reply = await self.client.complete(messages=self.messages, tools=TOOLS)
        found = workload.order(**orjson.loads(reply["tool_calls"][0]["function"]["arguments"]))
        self.messages += [reply, {"role": "tool", "content": orjson.dumps(found).decode()}]


@asynccontextmanager
async def chat(_):
    async with connect(sys.argv[1]) as client:
        yield Chat(client)


asyncio.run(workload.serve(chat))
