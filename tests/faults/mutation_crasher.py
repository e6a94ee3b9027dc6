"""Run one request again and again, each time on a fresh copy and killed one step later.

Each line of input is `[ROOT, request]`, and run N works in `ROOT-N`. The line that answers it has
a word for each run: the step at which it got SIGKILL, and last `done`. A step is a `mutation_step`
log event, or the instant before a rename or a removal.
"""

import gc
import json
import os
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import structlog
import trio

import cells.store  # noqa: F401  (Loaded once, before the forks.)
from colony.cel import compile_expression
from colony.storage.project import read_project
from tests.support.colony import boot


async def carry_out(colony, request):
    rewirer = colony.runtime.rewirer
    match request:
        case {"undo": "last"}:
            last = (await rewirer.history())["mutations"][-1]
            verdict = await rewirer.undo(last["id"])
        case {"project": folder}:
            verdict = await colony.runtime.deploys.deploy(read_project(Path(folder)))
        case {"prune": path}:
            verdict = await rewirer.prune(path)
        case {"as_message": body}:
            await colony.send(body, "/colony/mutations")
            return
        case _:
            verdict = await rewirer.submit(request)
    assert verdict.outcome == "committed", verdict


async def run(root, request, steps_to_live):
    steps = count()

    def step(name):
        if next(steps) == steps_to_live:
            os.write(1, f"{name} ".encode())
            os.kill(os.getpid(), signal.SIGKILL)

    def on_log(logger, method, event):
        if event["event"] == "mutation_step":
            step(event["step"])
        raise structlog.DropEvent

    def on_audit(event, arguments):
        if event in ("os.rename", "shutil.rmtree") or (event == "os.remove" and arguments[1] == -1):
            step(event)

    structlog.configure(processors=[on_log])
    async with boot(root) as colony:
        sys.addaudithook(on_audit)
        await carry_out(colony, request)
        os.write(1, b"done")
        steps_to_live = -1


def main():
    compile_expression("true")
    gc.freeze()
    for line in sys.stdin:
        root, request = json.loads(line)
        number, code = 0, -signal.SIGKILL
        while code == -signal.SIGKILL:
            copy = shutil.copytree(root, f"{root}-{number}")
            if (pid := os.fork()) == 0:
                trio.run(run, Path(copy), request, number)
                os._exit(0)
            number, code = number + 1, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        os.write(1, b"\n")


if __name__ == "__main__":
    main()
