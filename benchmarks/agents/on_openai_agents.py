"""The OpenAI Agents SDK with SQLiteSession. Usage: on_openai_agents.py PROVIDER FOLDER"""

import asyncio
import sys
from contextlib import asynccontextmanager, closing

import workload
from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

set_tracing_disabled(True)  # or it would send each turn to OpenAI
client = AsyncOpenAI(base_url=sys.argv[1], api_key=workload.API_KEY)
agent = Agent(
    name="support",
    instructions=workload.INSTRUCTIONS,
    model=OpenAIChatCompletionsModel(workload.MODEL, client),
    tools=[function_tool(workload.order)],
)


class Chat:
    def __init__(self, session):
        self.session = session

    async def ask(self, text):
        return (await Runner.run(agent, text, session=self.session)).final_output

    async def stream(self, text):
        async for event in Runner.run_streamed(agent, text, session=self.session).stream_events():
            if event.type == "raw_response_event" and event.data.type.endswith("output_text.delta"):
                yield event.data.delta


@asynccontextmanager
async def chat(conversation):
    with closing(SQLiteSession(conversation, f"{sys.argv[2]}/sessions.db")) as session:
        yield Chat(session)


asyncio.run(workload.serve(chat))
