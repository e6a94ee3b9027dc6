"""A cell type whose behaviour each test supplies, written as a third party would write one."""

import trio

from colony.cell import Cell, Emission, Lifetime, Replay
from tests.support.colony import NoParams, boot_cell
from tests.support.trees import cell


async def echo(self, delivery):
    return [Emission({}, delivery.body)]


def probe_type(handle=echo, **members):
    defaults = {"params_class": NoParams, "replay": Replay.REPEAT, "lifetime": Lifetime.STATEFUL}
    defaults["powers"] = classmethod(lambda cls, params: [])
    return type("Probe", (Cell,), {**defaults, "handle": handle, **members})


def boot_probe(root, handle=echo, *, settings=None, config=None, **members):
    types = {"probe": probe_type(handle, **members)}
    return boot_cell(root, config or cell("probe"), settings, cell_types=types)


def supervisor_of(colony, address="/cell"):
    return colony.runtime.supervisors.of(colony.runtime.topology.nodes[address])


async def state_reached(colony, state, address="/cell"):
    reached = trio.Event()

    def watch(event):
        if event.path == address and event.data.get("state") == state:
            reached.set()

    with colony.runtime.events.watched(watch), trio.fail_after(60):
        await reached.wait()


def numbered(number):
    return {"messages": [], "n": number}


async def causes(colony):
    return [row["error_code"] for row in await colony.dead_letters()]
