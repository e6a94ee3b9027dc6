"""What bridges cost: the CPU of 100 idle ones, and memory over a long run of events.

    python -m benchmarks.bridges [--idle-seconds 60] [--events 10000]

The counterparts are the test suite's loopback servers. They run in a second process, so the
figures are the colony's alone.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import trio

from benchmarks.measuring import judge, quiet_logs, resident_mb
from colony.cell import Cell, Delivery, Emission, Replay
from colony.process.json_lines import JsonLines
from tests.support import bridge_rogue, mcp_rogue
from tests.support.colony import NoParams, boot
from tests.support.harnesses import harness, start
from tests.support.mcp_server import mcp_server
from tests.support.slack_server import slack_server
from tests.support.telegram_server import telegram_server
from tests.support.trees import cell, edge, hive, says, tool_call, write_tree
from tests.support.watched import Watched

STEPS = 5
# SQLite fills up to 2 MB of page cache for each connection, however flat the rest stays.
MOST_GROWTH_MB = 4


async def counterparts() -> None:
    """Say where they listen, then obey lines of `[platform, number of turns]`."""
    async with telegram_server() as telegram, slack_server() as slack, mcp_server() as endpoint:
        params = {"telegram": telegram.params(), "slack": slack.params(), "mcp": endpoint}
        print(json.dumps(params), flush=True)
        async for platform, count in JsonLines(trio.lowlevel.FdStream(sys.stdin.fileno())):
            for _ in range(count):
                {"telegram": telegram, "slack": slack}[platform].say("a line of ordinary length")


class Counter(Watched):
    count = 0

    async def reach(self, count: int) -> None:
        await self.until(lambda: self.count >= count, patience=600)


@asynccontextmanager
async def colony_of(root: Path, configs: list[Any]) -> AsyncIterator[tuple[Any, Counter]]:
    counter = Counter()

    class Count(Cell[NoParams]):
        params_class = NoParams
        replay = Replay.REPEAT

        async def handle(self, delivery: Delivery) -> list[Emission]:
            assert "error_code" not in delivery.message.hop, delivery.body
            counter.count += 1
            counter.changed()
            return []

    cells = {f"/c{number}": config for number, config in enumerate(configs)}
    top = hive(*(edge(f".{address}", "./count") for address in cells))
    write_tree(root, {"/": top, "/count": cell("count"), **cells})
    async with boot(root, {"count": Count}) as colony:
        yield colony, counter


def subcolony(root: Path) -> Any:
    (bridge_rogue.install(root) / "boot").write_text("clean")
    return cell("subcolony", {"root": str(root), "command": f"{root}/rogue"})


async def idle(folder: Path, params: dict[str, Any], seconds: float) -> bool:
    configs = [cell("proxy", params["telegram"]), cell("proxy", params["slack"])] * 40
    configs += [cell("mcp", {"endpoint": params["mcp"]}), harness(folder)] * 8
    configs += [subcolony(folder / f"idle-child-{number}") for number in range(4)]
    async with colony_of(folder / "idle", configs) as (colony, _):
        await trio.sleep(15)
        began = time.process_time()
        await trio.sleep(seconds)
        share = (time.process_time() - began) / seconds
        assert not [
            host.health.trouble
            for host in colony.runtime.supervisors.by_id.values()
            if host.health.trouble
        ]
    print("100 idle bridges: 40 Telegram, 40 Slack, 8 mcp, 8 harness, 4 subcolony")
    return judge("100 idle bridges: % of a core", [share * 100], at_most=2)


async def busy(folder: Path, name: str, config: Any, events: int, orders: Any) -> bool:
    step, sizes, began = events // STEPS, [], time.monotonic()
    async with colony_of(folder / name, [config]) as (colony, counter):
        for number in range(STEPS):
            due = counter.count + step
            if name in ("mcp", "subcolony"):
                body = tool_call({"name": "echo"}) if name == "mcp" else says("hello")
                for _ in range(step):
                    await colony.settle(await colony.post(body, "/c0"))
            elif name == "harness":
                await colony.post(start(str(number), "flood"), "/c0")
                due += 3  # accepted, started and the result
            else:
                await orders.send_all(json.dumps([name, step]).encode() + b"\n")
            await counter.reach(due)
            sizes.append(resident_mb(os.getpid()))
    rate = events / (time.monotonic() - began)
    listed = ", ".join(f"{size:.1f}" for size in sizes)
    print(f"{name}: MB after each {step} events: {listed} ({rate:.0f} events/s)")
    return judge(f"{name}: MB of growth", [sizes[-1] - sizes[0]], at_most=MOST_GROWTH_MB)


async def main(idle_seconds: float, events: int, folder: Path) -> bool:
    argv = [sys.executable, "-m", "benchmarks.bridges", "--counterparts"]
    process = await trio.lowlevel.open_process(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        assert process.stdout
        params, met = await anext(JsonLines(process.stdout)), []
        for name, config in {
            "telegram": cell("proxy", params["telegram"]),
            "slack": cell("proxy", params["slack"]),
            "mcp": cell("mcp", {"command": sys.executable, "args": [mcp_rogue.__file__]}),
            "harness": harness(folder, env={"FLOOD": str(events // STEPS)}),
            "subcolony": subcolony(folder / "child"),
        }.items():
            met.append(await busy(folder, name, config, events, process.stdin))
        # Last, as the memory that it frees would hide a leak in the runs above.
        return await idle(folder, params, idle_seconds) and all(met)
    finally:
        process.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--idle-seconds", type=float, default=60)
    parser.add_argument("--events", type=int, default=10_000)
    parser.add_argument("--counterparts", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    quiet_logs()
    if options.counterparts:
        trio.run(counterparts)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            sys.exit(not trio.run(main, options.idle_seconds, options.events, Path(scratch)))
