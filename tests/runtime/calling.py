"""Cell types for tests of calls, keys and waits. Each test says what its cells do."""

from contextlib import asynccontextmanager

import trio

from colony.cell import Cell, Emission, Lifetime, Replay, text_turn
from tests.support.colony import PATIENCE, NoParams, boot
from tests.support.trees import write_tree


class Clock:
    def __init__(self):
        self.time = 1_800_000_000.0

    def __call__(self):
        return self.time

    def advance(self, colony, seconds):
        self.time += seconds
        colony.runtime.services.clock.stepped()


def kind(handle, *, concurrency=1, replay=Replay.REPEAT, stateful=False):
    """A cell type whose `handle` is this function of the cell and the delivery."""
    lifetime = Lifetime.STATEFUL if stateful else Lifetime.STATELESS
    members = {"concurrency": concurrency, "replay": replay, "lifetime": lifetime}
    return type("Made", (Cell,), {"params_class": NoParams, "handle": handle, **members})


def node(type_, params=None, **keys):
    return {"cell": {"type": type_, **keys}, "params": params or {}}


def call(source, target, **keys):
    return {"from": source, "to": target, "call": True, **keys}


def ask(text, **hop):
    return Emission(hop, {"messages": [text_turn("user", text)]})


def answer(text, **hop):
    return Emission({"route": "answer", **hop}, {"messages": [text_turn("assistant", text)]})


def text_of(delivery):
    return delivery.body["messages"][-1]["text"]


async def echo(cell, delivery):
    return [answer(f"{cell.context.address} heard {text_of(delivery)}")]


async def until(condition):
    with trio.fail_after(PATIENCE):
        while not condition():
            await trio.testing.wait_all_tasks_blocked(0.001)


def start(root, nodes, types, settings=None, **options):
    return boot(write_tree(root, nodes, settings), types, **options)


@asynccontextmanager
async def crashing(booting):
    """Leaving the block ends the colony with no drain. Only what is committed survives."""
    with trio.CancelScope() as life:
        async with booting as colony:
            yield colony
            await colony.rows("SELECT 1")
            life.cancel()
            await trio.lowlevel.checkpoint()
