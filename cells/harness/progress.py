"""When a run of Claude Code is over, and what it cost, read from its frames. No I/O.

A `result` ends a turn, not the run: an agent in the background may wake the program for another.
The run is over at a `result` or an `idle` state once no such agent is left, as in the Agent SDK.
"""

from attrs import Factory, define

from cells.harness.claude_code import text_of
from colony.cell import JsonObject

# A background shell may run for ever, so nobody waits for one.
_AWAITED = ("local_agent", "local_workflow")
_ENDED = ("completed", "failed", "stopped", "killed")


@define
class Progress:
    over: bool = False
    _in_turn: bool = True
    _state: str | None = None  # older programs report none
    _agents: set[str | None] = Factory(set)

    @property
    def working(self) -> bool:
        return self._in_turn or bool(self._agents) or self._state == "requires_action"

    def take(self, frame: JsonObject) -> None:
        kind = text_of(frame, "subtype" if frame.get("type") == "system" else "type")
        if kind == "init" or (kind == "assistant" and frame.get("parent_tool_use_id") is None):
            self._in_turn = True
        elif kind == "result":
            self._in_turn = False
        elif kind == "session_state_changed":
            self._state = text_of(frame, "state")
        elif kind == "task_started" and frame.get("task_type") in _AWAITED:
            self._agents.add(text_of(frame, "task_id"))
        elif kind == "task_notification" or (
            kind == "task_updated" and text_of(frame.get("patch"), "status") in _ENDED
        ):
            self._agents.discard(text_of(frame, "task_id"))
        if self.working or self._state not in (None, "idle"):
            self.over = False
        elif kind in ("result", "session_state_changed"):
            self.over = True


def added_cost(before: float, total: float) -> float:
    """`total_cost_usd` counts the whole session. If it has fallen, the count began again."""
    return round(total - before, 10) if total >= before else total
