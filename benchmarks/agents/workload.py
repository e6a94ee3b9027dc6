"""The work that every contender does, and how it talks to the driver.

A turn is model, tool, model, in a stored conversation. The provider's last reply quotes the tool's
result and the question before this one, and counts the questions that it was shown. So an answer is
right only if the tool ran, and the model saw this conversation and no other.

A contender reads one job on each line, as JSON, and answers with the times that it took.
"""

import asyncio
import json
import os
import sys
import time

MODEL = "scripted"
API_KEY = "not-a-secret"
INSTRUCTIONS = "You answer for a small shop. Look an order up before you speak of it. Be brief."


def order(id: str) -> dict:
    """Look an order up."""
    return {"id": id, "status": "shipped", "carrier": "DHL", "days": 2}


def question(conversation, number):
    return (
        f"Hello, I bought a kettle last week and it has not come. Where is {conversation}.{number}"
    )


def answer(found, before, shown):
    return (
        f"Order {found['id']} is {found['status']} with {found['carrier']}, and is due in "
        f"{found['days']} days. Before that you asked about {before}. Questions so far: {shown}"
    )


def checked(text, conversation, number, *, may_compact=False):
    """How many questions the model was shown. Ends the run if the answer is wrong."""
    count = text.rpartition(" ")[2]
    shown = min(int(count), number) if may_compact and count.isdigit() else number
    before = f"{conversation}.{number - 1}" if number > 1 else "nothing"
    if text != (expected := answer(order(f"{conversation}.{number}"), before, shown)):
        raise SystemExit(f"wrong answer: {text!r}\n    expected: {expected!r}")
    return shown


async def _converse(contender, conversation, job):
    """For each turn: the seconds to its first text, those to its end, and the questions shown."""
    turns = []
    async with contender(conversation) as chat:
        for number in range(job["first"], job["first"] + job["turns"]):
            asked, start = question(conversation, number), time.perf_counter()
            first, text = None, ""
            if job["stream"]:
                async for piece in chat.stream(asked):
                    if piece and first is None:
                        first = time.perf_counter() - start
                    text += piece
            else:
                text = await chat.ask(asked)
            whole = time.perf_counter() - start
            shown = checked(text, conversation, number, may_compact=job["may_compact"])
            turns.append([first, whole, shown])
    return turns


async def serve(contender, pid=None):
    """`contender(conversation)` is an async context manager whose value has `ask` and `stream`.

    The driver counts the CPU and memory of `pid` and its descendants.
    """
    print(pid or os.getpid(), flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        job, start = json.loads(line), time.perf_counter()
        chats = await asyncio.gather(*(_converse(contender, c, job) for c in job["conversations"]))
        turns = [turn for chat in chats for turn in chat]
        print(json.dumps({"seconds": time.perf_counter() - start, "turns": turns}), flush=True)
