"""Pydantic AI, with each conversation in a list. Usage: on_pydantic_ai.py PROVIDER FOLDER"""

import asyncio
import sys
from contextlib import nullcontext

import workload
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

provider = OpenAIProvider(base_url=sys.argv[1], api_key=workload.API_KEY)
agent = Agent(
    OpenAIChatModel(workload.MODEL, provider=provider),
    instructions=workload.INSTRUCTIONS,
    tools=[workload.order],
)
histories = {}


class Chat:
    def __init__(self, conversation):
        self.history = histories.setdefault(conversation, [])

    async def ask(self, text):
        result = await agent.run(text, message_history=self.history)
        self.history += result.new_messages()
        return result.output

    async def stream(self, text):
        async with agent.run_stream(text, message_history=self.history) as result:
            async for piece in result.stream_text(delta=True, debounce_by=None):
                yield piece
        self.history += result.new_messages()


asyncio.run(workload.serve(lambda conversation: nullcontext(Chat(conversation))))
