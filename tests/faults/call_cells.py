"""The cell types of `tests.faults.calls`. A message's number decides what happens to it.

What a handler does is written to a diary outside the journal, so a kill takes none of it back.
"""

import os
import random
import time

import trio
from attrs import frozen

from colony.cell import Cell, Emission, Replay, pending
from tests.support.trees import says


@frozen
class Params:
    diary: str
    tune: int = 0


def note(diary, event, number, step):
    with open(diary, "a") as file:
        file.write(f"{event} {number} {step} {os.getpid()} {time.time()}\n")


def outcome(delivery):
    """An error code, `pending`, or the text of the answer."""
    hop = delivery.message.hop
    if hop.get("route") == "pending":
        return "pending"
    return hop.get("error_code") or delivery.body["messages"][-1]["text"]


def answer(text):
    return Emission({"route": "answer"}, says(text, "assistant"))


class Base(Cell):
    params_class = Params
    replay = Replay.REPEAT
    concurrency = 8

    def note(self, event, delivery):
        context = delivery.message.context
        note(self.params.diary, event, context["n"], context.get("step", "-"))


class Book(Base):
    """Ends a message. Its arrival stays in the log."""

    async def handle(self, delivery):
        return []


class Front(Base):
    """Makes a call without waiting for it, and books all that comes back."""

    concurrency = 1

    async def handle(self, delivery):
        if delivery.is_answer:
            return [Emission({"route": "answer", "booked": True}, says(outcome(delivery)))]
        return [Emission(delivery.message.hop, delivery.body)]


class Work(Base):
    """Takes a moment. Its first tries may fail or crash, and it may put its answer off."""

    async def handle(self, delivery):
        context = delivery.message.context
        if delivery.message.hop["lane"] == "deferred" and not delivery.deferred:
            self.context.defer(delivery, self.context.now() + 0.05)
            return [pending("later", "soon")]
        self.note("begin", delivery)
        await trio.sleep(random.random() / 100)
        self.note("end", delivery)
        if delivery.attempt < context["failures"]:
            if context["n"] % 4 == 0:
                raise RuntimeError("planned")
            return [Emission({"error_code": "busy"}, says("busy"))]
        return [answer(f"done-{context['n']}")]


class Pay(Base):
    """Has an effect that must not be repeated."""

    replay = Replay.ASK

    async def handle(self, delivery):
        context = delivery.message.context
        if delivery.attempt < context["failures"]:
            return [Emission({"error_code": "busy", "retryable": True}, says("busy"))]
        self.note("pay", delivery)
        await trio.sleep(random.random() / 50)
        return [answer(f"paid-{context['n']}")]


class Waiter(Base):
    """Awaits one call, then three at once, as an agent does. Answers with all four outcomes."""

    async def handle(self, delivery):
        if delivery.is_answer:
            return [answer(f"late {delivery.step}={outcome(delivery)}")]
        outcomes = {}

        async def call(step, timeout_ms=None):
            request = Emission({"lane": step}, delivery.body)
            context = delivery.message.context | {"step": step}
            if step == "hurried":
                context["large"] = False
            got = await self.context.call(
                delivery, step, request, context=context, timeout_ms=timeout_ms
            )
            outcomes[step] = outcome(got)
            self.note(f"heard:{step}:{outcomes[step]}", delivery)

        await call("plain")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(call, "hive")
            nursery.start_soon(call, "pay")
            nursery.start_soon(call, "hurried", random.randint(1, 60))
        return [answer(" ".join(f"{step}={said}" for step, said in outcomes.items()))]
