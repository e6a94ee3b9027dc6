"""The daemon's end of one rehearsal's process.

Each frame is a line of JSON. The process is sent the folder that holds its `Job`. It then says
`{progress}`, and last `{report}` or `{fault}`. In between it asks with `{id, ask, ...}` for the two
things that it is not given: a cell's params, and room in the budget. Each gets `{id, reply}`.
"""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import apsw
import orjson
import trio
from attrs import define, field

from colony.cell import Budget
from colony.model.json import Json, JsonObject
from colony.model.topology import Topology
from colony.process import Child, Children
from colony.process.children import reap_below, to_the_end
from colony.process.json_lines import JsonLines, LineTooLong
from colony.runtime.core.services import Services
from colony.runtime.rehearsing.copying import copy_cell_db
from colony.runtime.rehearsing.job import Job, Runs

# For it to end its own children.
_GRACE_SECONDS = 3


class Failed(Exception):
    """The rehearsal ended without a report."""


async def start_process(children: Children) -> Child:
    """It waits for its order. Its cells' children start from the daemon's environment, as live."""
    argv = [sys.executable, "-P", "-m", "colony.rehearsal"]
    return await children.start(argv, env=os.environ, kill_grace=_GRACE_SECONDS)


async def clean_up(child: Child, folder: Path | None) -> None:
    await child.aclose()
    if folder:
        await to_the_end(partial(reap_below, folder))
        await to_the_end(partial(shutil.rmtree, folder, ignore_errors=True))


@define
class RehearsalProcess:
    services: Services
    budget: Budget
    live: Callable[[], Topology]
    child: Child
    folder: Path
    job: Job
    graphs: Mapping[str, Topology] = field(repr=False)  # "before" and "after", with their params
    _sending: trio.Lock = field(factory=trio.Lock)
    _last_words: bytes = b""

    async def attend(self, on_progress: Callable[[JsonObject], None]) -> JsonObject:
        """The report, or `Failed`."""
        ending: JsonObject = {}
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._read_errors)
            await self._send(str(self.folder))
            with suppress(LineTooLong):
                async for frame in JsonLines(self.child.stdout):
                    if "ask" in frame:
                        nursery.start_soon(self._answer, frame)
                    elif "progress" in frame:
                        on_progress(frame["progress"])
                    else:
                        ending = frame
                        break
            nursery.cancel_scope.deadline = trio.current_time() + (0 if ending else 1)
        if "report" in ending:
            report: JsonObject = ending["report"]
            return report
        # Only the kind of the error, since its text could hold a param.
        kind = self._last_words.strip().rpartition(b"\n")[2].partition(b":")[0][:80]
        said = f" with {kind.decode(errors='replace')}" if kind else ""
        raise Failed(ending.get("fault") or f"its process ended early{said}")

    async def _read_errors(self) -> None:
        async for chunk in self.child.stderr:
            self._last_words = (self._last_words + chunk)[-4096:]

    async def _answer(self, frame: JsonObject) -> None:
        reply: Json = None
        match frame["ask"]:
            case "reserve":
                reply = await self.budget.reserve()
            case "charge":
                await self.budget.charge(frame["cost"])
            case "params":
                reply = await self._lend(frame["version"], frame["cell"])
        await self._send({"id": frame["id"], "reply": reply})

    async def _lend(self, name: str, cell_id: str) -> JsonObject:
        """The params of a cell that is about to run, whose data is then in its copy."""
        version = self.job.after if name == "after" else self.job.before
        cell_plan, layout = version.cell_plans[cell_id], self.services.layout
        if cell_plan.runs is Runs.NOTHING:
            return {"fault": "it may not run in a rehearsal"}
        node = next(node for node in self.graphs[name].cells() if node.id == cell_id)
        live = next((node for node in self.live().cells() if node.id == cell_id), None)
        if live and not (cell_plan.stateless or cell_plan.converses):
            folders = layout.directory(live.address), version.directory(node.address)
            try:
                await trio.to_thread.run_sync(copy_cell_db, *folders)
            except (OSError, apsw.Error) as error:
                return {"fault": f"its cell.db cannot be copied: {error}"}
        return {"params": node.config.params, "written": node.config.document.get("params")}

    async def _send(self, frame: Json) -> None:
        with suppress(trio.BrokenResourceError):  # It has ended, which the reader will find.
            async with self._sending:
                await self.child.stdin.send_all(orjson.dumps(frame) + b"\n")
