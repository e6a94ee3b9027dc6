"""Scripted cells. One is built in place of the real cell, which then never runs.

Its params and seeds are still checked by the real type, so a tree that would not boot fails here.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Sequence
from typing import Any, cast

import trio
from attrs import define, field, frozen

from colony.cell import Cell, Delivery, Emission, Offers, Replay, Tool
from colony.model.node import Node
from colony.runtime.core.cell_types import CellTypes, configured_offers, declaration
from colony.runtime.supervision.cell_context import Context
from colony.testing.replies import Answer, resolve
from colony.testing.trace import Seen

# These only deliver what they are sent, so they need no reply.
CHANNELS = frozenset({"proxy", "voice", "webhook", "chat"})
# These reach outside the temporary copy.
OUTSIDE = CHANNELS | {
    *("llm", "web_fetch", "web_search", "mcp", "harness", "subcolony"),
    *("bash", "file", "edit"),
}


@define
class Script:
    replies: deque[Answer]
    repeat: bool  # the last reply is never used up


@define
class Scripts:
    live: Collection[str]
    isolate: bool = False  # what a cell's type declares decides, and not `OUTSIDE`
    by_address: dict[str, Script] = field(factory=dict)
    contexts: dict[str, Context] = field(factory=dict)  # of the scripted cells that have run
    tools: dict[str, Sequence[str]] = field(factory=dict)  # of cells that would ask a server
    problems: list[str] = field(factory=list)

    def cell_types(self) -> dict[str, type[Cell[Any]]]:
        real = CellTypes()
        return {name: cast("type[Cell[Any]]", _Switch(name, real, self)) for name in real}

    def covers(self, node: Node) -> bool:
        address, outside = node.address, node.type in OUTSIDE
        if self.isolate:
            outside = declaration(CellTypes(), node).reaches_outside
        is_live = any(path in self.live for path in (address, *address.ancestors()))
        return address in self.by_address or (outside and not is_live)

    def offer_tools(self, context: Context) -> None:
        """Say what only the real cell could have found out, so that no caller waits for it."""
        if not (context.prepared or configured_offers(CellTypes(), context.node).known):
            context.offer(Offers(tools=tuple(map(Tool, self.tools.get(context.address, ())))))

    def answer(self, seen: Seen, cell_type: str) -> list[Emission]:
        if cell_type == "llm" and "messages" not in seen.body:
            return []  # An update calls no model, and no vectors are made up.
        script = self.by_address.get(seen.to)
        if script is None or not script.replies:
            if cell_type not in CHANNELS:
                self.problems.append(
                    f"the {cell_type} cell {seen.to} got a message and has no reply left. "
                    "Script one, or list the cell as live."
                )
            return []
        kept = script.repeat and len(script.replies) == 1
        try:
            reply = resolve(
                script.replies[0] if kept else script.replies.popleft(), seen, cell_type
            )
        except Exception as error:
            self.problems.append(f"the script of {seen.to} raised {error!r}")
            return []
        return [] if reply is None else [Emission(reply.hop, reply.body)]


@frozen
class _Switch:
    """Stands where a cell class does, and imports the real one only when it is asked for."""

    name: str
    real: CellTypes
    scripts: Scripts

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self.real[self.name], attribute)

    def __call__(self, params: Any, context: Context) -> Cell[Any]:
        if self.scripts.covers(context.node):
            self.scripts.contexts[context.address] = context
            return _Scripted(self, context)
        return self.real[self.name](params, context)


class _Scripted(Cell[_Switch]):
    replay = Replay.REPEAT
    context: Context

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        self.params.scripts.offer_tools(self.context)
        task_status.started()

    def needs_approval(self, delivery: Delivery) -> bool:
        name, prepared = delivery.message.hop.get("tool_name"), self.context.prepared
        return any(tool.approval and tool.name == name for tool in (prepared or Offers()).tools)

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        message = delivery.message
        seen = Seen(message.sender, message.target, message.hop, message.context, delivery.body)
        return self.params.scripts.answer(seen, self.params.name)
