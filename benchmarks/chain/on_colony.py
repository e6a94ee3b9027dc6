"""Usage: on_colony.py hives|warm FOLDER

The whole runtime, embedded as the peers are. Each message is accepted on its own, and a burst ends
when all of it is committed. The cell that counts the arrivals is an eleventh hop, not credited.
"""

import json
import sys
from pathlib import Path

import attrs
import structlog
import trio
import workload

from colony.cell import Address, Cell, Replay
from colony.runtime.colony import open_colony
from colony.runtime.core.options import Options

CONDITION = "has(hop.route) && hop.route == 'next' && hop.n < 1000"
SCRIPT = """
import json, sys
given = json.load(sys.stdin)
hop = given["envelope"]["header"]["hop"]
print(json.dumps({"header": {**hop, "n": hop["n"] + 1}, **given["body"]}))
"""
CONTRACT = {
    "version": "1.0.0",
    "settings": {},
    "consumes": {"body": {"messages": {"type": "array"}}},
    "emits": {"body": {"messages": {"type": "array"}}, "hop": {"n": {"type": "number"}}},
}
SANDBOX = {"trust": "restricted", "network": "deny", "filesystem": {"runtime": True}}
counters = []


class Counter(Cell):
    params_class = attrs.make_class("Params", [])
    replay = Replay.REPEAT

    async def handle(self, delivery):
        counters.append(delivery.message.hop["n"])
        return []


def write_chain(root, kind):
    names = [f"n{index}" for index in range(workload.NODES)]
    if kind == "hives":
        node = {"cell": {"type": "hive"}}
        extra = {"modifier": {"set_hop": {"n": "hop.n + 1"}}}
    else:
        params = {"runner": "python3", "runner_mode": kind, "script_inline": SCRIPT}
        node = {
            "cell": {"type": "code"},
            "params": params | {"sandbox": SANDBOX},
            "contract": CONTRACT,
        }
        extra = {}
    edges = [
        {"from": source, "to": target, "condition": CONDITION, **extra}
        for source, target in zip(names, [*names[1:], "end"], strict=True)
    ]
    configs = dict.fromkeys(names, node)
    configs["end"] = {"cell": {"type": "counter"}, "contract": CONTRACT}
    configs["."] = {"cell": {"type": "hive"}, "params": {"graph": {"edges": edges}}}
    for name, config in configs.items():
        (root / "main" / name).mkdir(parents=True, exist_ok=True)
        (root / "main" / name / "config.json").write_text(json.dumps(config))


def options(root):
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    return Options(root, cell_types={"counter": Counter})


async def burst(colony, count):
    async def one():
        message = colony.ingress.message(
            Address("/n0"), workload.BODY, workload.CONTEXT, workload.HOP
        )
        await colony.ingress.accept([message])
        await colony.traces.settled(message.trace_id)

    counters.clear()
    async with trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(one)
    return sum(counters)


async def main(kind, root):
    write_chain(root, kind)
    async with open_colony(options(root)) as colony:
        await workload.serve_async(lambda count: burst(colony, count))


if __name__ == "__main__":
    trio.run(main, sys.argv[1], Path(sys.argv[2]))
