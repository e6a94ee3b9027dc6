"""The params of a `harness`, and the arguments of its calls."""

import os
from pathlib import Path
from typing import Literal

from attrs import field, frozen

from colony.cell import at_least, not_empty, param
from colony.process import Sandbox
from colony.toolkit.bridge import duration


def _option_value(value: str) -> str | None:
    """A caller's text must not become a flag of the child."""
    if value and value.isprintable() and not value.startswith("-") and len(value) <= 1024:
        return None
    return "must be a short line that does not start with '-'"


@frozen(kw_only=True)
class Params:
    adapter: Literal["claude-code"] = param(doc="The program's protocol.")
    emit_to: str = param(
        default=".", doc="The target that labels each event of a task.", check=not_empty
    )
    workspace_root: Path = param(doc="An existing directory that holds every workspace.")
    command: str = param(default="claude", doc="The program.", check=not_empty)
    model: str | None = param(default=None, doc="`--model`.", mutable=True, check=_option_value)
    max_turns: int | None = param(
        default=None, doc="`--max-turns`.", mutable=True, check=at_least(0)
    )
    max_budget_usd: float | None = param(
        default=None, doc="`--max-budget-usd`, for one task.", mutable=True, check=at_least(0)
    )
    permission_mode: str | None = param(default=None, doc="`--permission-mode`.")
    allowed_tools: tuple[str, ...] = param(default=(), doc="`--allowedTools`.")
    extra_args: tuple[str, ...] = param(default=(), doc="More arguments, put last.")
    env: dict[str, str] = param(factory=dict, doc="The child's environment.", secret=True)
    env_passthrough: tuple[str, ...] = param(
        default=("PATH", "HOME", "USER", "LANG", "TERM"),
        doc="The variables that it also gets from the daemon.",
    )
    approval: Literal["off", "channel"] = param(
        default="off", doc="`channel`: permission prompts become questions that a message answers."
    )
    sandbox: Sandbox | None = param(default=None, doc="What the child may reach.")
    startup_timeout_ms: int = duration(60_000, "Limit for the first line of output.")
    external_timeout_ms: int = duration(
        30_000, "Limit for one write to the child, and for its exit after the result."
    )
    kill_grace_ms: int = duration(5000, "The time from TERM to KILL.", mutable=False)
    query_timeout_ms: int = duration(5000, "Limit for one `cell.db` call.")

    def environment(self) -> dict[str, str]:
        given = {n: os.environ[n] for n in self.env_passthrough if n in os.environ} | self.env
        defaults = {"CLAUDE_CODE_SDK_READS_SESSION_STATE": "1"}  # It then says when it is idle.
        if self.sandbox and self.sandbox.restricted and "HOME" in given:
            folder = given.get("TMPDIR", given["HOME"])
            defaults |= {"TMPDIR": folder, "CLAUDE_CODE_TMPDIR": folder}
        return defaults | given


@frozen(kw_only=True)
class About:
    """A call about one task, such as `status`."""

    task_id: str = param(doc="The id that starting the task gave.", check=not_empty)


@frozen(kw_only=True)
class Start(About):
    prompt: str = param(doc="The whole task. The coding agent sees nothing else.", check=not_empty)
    workspace: str = param(doc="The folder to work in, relative to the root, which is `.`.")
    resume_session_id: str | None = param(
        default=None, doc="To go on from an earlier task: its session_id.", check=_option_value
    )
    model: str | None = field(default=None, metadata={"check": _option_value})
    max_turns: int | None = field(default=None, metadata={"check": at_least(0)})


@frozen(kw_only=True)
class Answer(About):
    request_id: str
    behavior: Literal["allow", "deny"]
    message: str | None = None


@frozen(kw_only=True)
class Cancel(About):
    reason: str | None = None
