"""A colony under test. Each action returns once the colony is quiet, with what it caused."""

from __future__ import annotations

import json
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

import structlog
import trio

from colony.cell import Emission, Lifetime
from colony.model.address import ROOT
from colony.model.json import JsonObject
from colony.model.node import Node
from colony.model.structure import suggestion
from colony.runtime.core.cell_types import CellTypes, configured_offers
from colony.runtime.core.options import Options
from colony.storage.tree import CELL_DB, peek
from colony.testing.copying import configure, copy_colony
from colony.testing.replies import Answer, says
from colony.testing.scripting import Script, Scripts
from colony.testing.session import POLL_SECONDS, Session
from colony.testing.trace import Pattern, Seen, Trace, TraceFailure


class Rig:
    """Get one from `boot`. Its methods block, and belong to one thread at a time."""

    def __init__(
        self,
        root: Path,
        live: Collection[str],
        now: float,
        timeout: float,
        unsandboxed: bool,
        isolate: bool = False,
    ) -> None:
        self.root = root
        self._now = now
        self.timeout = timeout
        self._scripts = Scripts({ROOT.resolve(path) for path in live}, isolate)
        self._events: list[Seen] = []
        self._reported = 0
        self._shown_any = False
        self._options = Options(
            root,
            rescan_templates=True,
            allow_unsandboxed=unsandboxed,
            clock=lambda: self._now,
            cell_types=self._scripts.cell_types(),
        )
        self._session = Session(self._options, self._events)

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._now, UTC)

    @property
    def trace(self) -> Trace:
        """Everything since the first boot."""
        return Trace(tuple(self._events))

    def script(self, path: str, *replies: Answer, repeat: bool = False) -> None:
        """Have a cell answer its next messages with these. `repeat` keeps giving the last one."""
        node, supervisors = self._cell(path), self._session.colony.supervisors
        was_real = not self._scripts.covers(node)
        self._scripts.by_address[node.address] = Script(deque(replies), repeat)

        async def replace() -> None:
            with supervisors.held([node.id]):
                await supervisors.stop([node.id])

        if was_real:
            self._session.call(replace)

    def offer(self, path: str, *tools: str) -> None:
        """Name the tools of a scripted `mcp` or `subcolony`, which has no server to ask."""
        node = self._cell(path)
        if not self._scripts.covers(node) or configured_offers(CellTypes(), node).known:
            raise ValueError(f"{node.address} is not scripted, or its config says what it offers")
        self._scripts.tools[node.address] = tools

        async def offer() -> None:
            await self._session.quiet()
            if context := self._scripts.contexts.get(node.address):
                self._scripts.offer_tools(context)

        self._session.call(offer)

    def send(
        self,
        to: str,
        body: str | JsonObject | None = None,
        *,
        route: str | None = None,
        hop: JsonObject | None = None,
        context: JsonObject | None = None,
        as_call: bool = False,
    ) -> Trace:
        """Post a message from outside. Text stands for one user turn; `route` names the lane.

        The answer to a call arrives at `/`.
        """
        __tracebackhide__ = True
        hop = (hop or {}) | ({"route": route} if route else {})
        ingress = self._session.colony.ingress
        message = ingress.message(ROOT.resolve(to), _body(body), context, hop, call=as_call)
        return self._act(lambda: ingress.accept([message]))

    def emit(
        self,
        path: str,
        body: str | JsonObject | None = None,
        *,
        hop: JsonObject | None = None,
        context: JsonObject | None = None,
    ) -> Trace:
        """Have a scripted source, such as a `chat`, start a trace. `context` is for its call."""
        __tracebackhide__ = True
        node = self._cell(path)
        source = self._options.cell_types[node.type].lifetime is Lifetime.LONG_RUNNING
        if not (source and node.active and self._scripts.covers(node)):
            raise ValueError(f"{node.address} cannot emit: it is not an active, scripted source")

        async def emit() -> None:
            await self._session.quiet()
            emission = Emission(hop or {}, _body(body))
            await self._scripts.contexts[node.address].emit(emission, context=context)

        return self._act(emit)

    @property
    def approvals(self) -> list[JsonObject]:
        """The calls that wait for a person, oldest first, as `colony approvals` lists them."""
        return self._session.call(self._session.colony.held_calls.listed)

    def approve(self, what: str) -> Trace:
        """Start the oldest call that waits for a person. `what` is its tool, cell or id."""
        __tracebackhide__ = True
        return self._decide(what, "approve", "")

    def reject(self, what: str, reason: str = "") -> Trace:
        """Turn down the call that `approve` would start."""
        __tracebackhide__ = True
        return self._decide(what, "reject", reason)

    def apply(self, mutation: JsonObject, *, outcome: str = "committed") -> JsonObject:
        """Submit a mutation or a manifest, assert its outcome, and return its verdict."""
        __tracebackhide__ = True
        verdict: JsonObject = {}

        async def submit() -> None:
            document = (await self._session.colony.rewirer.submit(mutation)).document
            verdict.update(document.get("mutation") or document.get("manifest") or document)

        self._act(submit)
        if verdict.get("outcome") != outcome:
            shown = json.dumps(verdict, indent=2, ensure_ascii=False)
            raise TraceFailure(f"expected the mutation to be {outcome}:\n{shown}")
        return verdict

    def add(
        self,
        name: str,
        template: str,
        params: JsonObject | None = None,
        *,
        ctx: Mapping[str, str] | None = None,
    ) -> None:
        """Instantiate a template at `/<name>`, and wire all that it emits to `/`."""
        __tracebackhide__ = True
        node: JsonObject = {"name": name, "template": template}
        if params:
            node["override_params"] = params
        self.apply({"ctx": dict(ctx or {}), "diff": {"add_nodes": [node]}})
        added = self._session.colony.topology.nodes[ROOT.resolve(name)]
        edge = {"from": f"./{name}", "to": "."}
        if added.is_hive:
            lanes = added.config.params.get("contract", {}).get("emits", [])
            edge["condition"] = f"hop.route in {json.dumps([lane['route'] for lane in lanes])}"
        self.apply({"diff": {"add_edges": [edge]}})

    def advance(self, seconds: float) -> Trace:
        """Move the clock, stopping at each moment that a timer waits for."""
        __tracebackhide__ = True
        if seconds < 0:
            raise ValueError("the clock moves only forward")
        end, clock = self._now + seconds, self._session.clock

        async def run() -> None:
            await self._session.quiet()
            while self._now < end:
                self._now = min([end, *(alarm for alarm in clock.alarms if alarm > self._now)])
                clock.stepped()
                await self._session.quiet()

        return self._act(run)

    def restart(self) -> Trace:
        """Stop the colony and boot it again from its files. Scripts and the clock carry on."""
        __tracebackhide__ = True
        self._session.close(drain=True)
        self._session = Session(self._options, self._events)
        return self._act(trio.lowlevel.checkpoint)

    def wait_for(self, **pattern: Unpack[Pattern]) -> Trace:
        """Wait for a message that no trace has shown yet, such as one from a live source."""
        __tracebackhide__ = True
        if not self._shown_any:
            self._reported = 0  # A source may have spoken during the boot, which returns no trace.

        async def arrival() -> None:
            while not Trace(self._events[self._reported :]).find(**pattern):
                await trio.sleep(POLL_SECONDS)

        return self._act(arrival, late=f"nothing matched {pattern}")

    def rows(self, path: str, sql: str, *bindings: Any) -> list[JsonObject]:
        """Read a cell's `cell.db`."""
        folder = self._session.colony.services.layout.directory(self._cell(path).address)
        with closing(peek(folder / CELL_DB)) as connection:
            cursor = connection.execute(sql, bindings)
            return [
                dict(zip((column[0] for column in cursor.get_description()), row, strict=True))
                for row in cursor
            ]

    def _decide(self, what: str, decision: str, reason: str) -> Trace:
        __tracebackhide__ = True
        waiting, calls = self.approvals, self._session.colony.held_calls
        ids = [held["id"] for held in waiting if what in (held["tool"], held["path"], held["id"])]
        if not ids:
            names = ", ".join(held["tool"] or held["path"] for held in waiting) or "none"
            raise self.trace.failure(f"no call of {what} waits for a person. Waiting: {names}")
        return self._act(lambda: calls.decide(ids[0], decision, "the test", reason))

    def _cell(self, path: str) -> Node:
        cells = {a: n for a, n in self._session.colony.topology.nodes.items() if not n.is_hive}
        if (node := cells.get(ROOT.resolve(path))) is None:
            raise ValueError(f"there is no cell at {path}.{suggestion(path, list(cells))}")
        return node

    def _act(
        self, action: Callable[[], Awaitable[object]], late: str = "the colony was still busy"
    ) -> Trace:
        __tracebackhide__ = True

        async def run() -> tuple[Trace, list[str]]:
            with trio.move_on_after(self.timeout) as patience:
                await action()
                await self._session.quiet()
            problems, self._scripts.problems = self._scripts.problems, []
            if patience.cancelled_caught:
                problems.append(f"{late} after {self.timeout:g} s")
            trace, self._reported = Trace(self._events[self._reported :]), len(self._events)
            return trace, problems

        trace, problems = self._session.call(run)
        self._shown_any = True
        if problems:
            raise trace.failure("\n".join(problems))
        return trace


@contextmanager
def boot(
    root: str | PathLike[str] | None = None,
    *,
    env: Mapping[str, str] | None = None,
    settings: JsonObject | None = None,
    live: Collection[str] = (),
    data: bool = False,
    now: datetime | None = None,
    timeout: float = 60,
    allow_unsandboxed: bool = False,
    isolate: bool = False,
) -> Iterator[Rig]:
    """Run a temporary copy of the colony at `root`, or an empty one.

    A cell that reaches outside the copy is scripted, unless it or a hive above it is in `live`.
    With `isolate`, that is each cell whose type does not declare that it stays inside.
    The clock stands still at `now`. `timeout` is the real seconds that one action may take.
    """
    __tracebackhide__ = True
    if isinstance(live, str):
        raise TypeError(f"live is a list of paths: live=[{live!r}]")
    start = time.time() if now is None else now.replace(tzinfo=now.tzinfo or UTC).timestamp()
    with _warnings_only(), TemporaryDirectory(prefix="colony-test-") as folder:
        copy = Path(folder).resolve()
        copy_colony(None if root is None else Path(root), copy, data=data)
        configure(copy, env or {}, settings)
        rig = Rig(copy, live, start, timeout, allow_unsandboxed, isolate)
        try:
            rig._act(trio.lowlevel.checkpoint)
            rig._shown_any = False
            yield rig
        except AssertionError as error:
            if not isinstance(error, TraceFailure):
                error.add_note(repr(rig.trace))
            raise
        finally:
            rig._session.close(drain=False)


@contextmanager
def _warnings_only() -> Iterator[None]:
    """Unless the caller has set up logging, debug lines would bury a failing test's trace."""
    if structlog.is_configured():
        yield
        return
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    try:
        yield
    finally:
        structlog.reset_defaults()


def _body(given: str | JsonObject | None) -> JsonObject:
    return says(given) if isinstance(given, str) else given or {"messages": []}
