"""LangChain's `create_agent` with AsyncSqliteSaver. Usage: on_langgraph.py PROVIDER FOLDER"""

import asyncio
import sys
from contextlib import nullcontext

import workload
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver


class Chat:
    def __init__(self, agent, conversation):
        self.agent = agent
        self.config = {"configurable": {"thread_id": conversation}}

    async def ask(self, text):
        state = await self.agent.ainvoke(said(text), self.config)
        return state["messages"][-1].text

    async def stream(self, text):
        async for piece, about in self.agent.astream(
            said(text), self.config, stream_mode="messages"
        ):
            if about["langgraph_node"] == "model":
                yield piece.text


def said(text):
    return {"messages": [{"role": "user", "content": text}]}


async def main(provider, folder):
    async with AsyncSqliteSaver.from_conn_string(f"{folder}/checkpoints.db") as saver:
        await saver.setup()
        # As in Colony's journal. The saver's default would wait for the disk at each commit.
        await saver.conn.execute("PRAGMA synchronous=NORMAL")
        agent = create_agent(
            ChatOpenAI(model=workload.MODEL, base_url=provider, api_key=workload.API_KEY),
            tools=[workload.order],
            system_prompt=workload.INSTRUCTIONS,
            checkpointer=saver,
        )
        await workload.serve(lambda conversation: nullcontext(Chat(agent, conversation)))


asyncio.run(main(*sys.argv[1:]))
