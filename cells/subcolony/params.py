"""The params of a `subcolony`."""

import os
import sys
from pathlib import Path
from typing import Literal

from attrs import frozen

from colony.cell import Invalid, at_least, not_empty, param
from colony.jetstream import Server, name_fault
from colony.toolkit.bridge import duration


def _context_fault(mapping: dict[str, str]) -> str | None:
    if "turn_id" in mapping.values():
        return "cannot set turn_id, by which answers are matched; choose another name for it"
    return None


@frozen(kw_only=True, slots=False)  # `RemoteParams` has a second base
class Params:
    transport: Literal["stdio", "nats"] = param(
        default="stdio", doc="`stdio`: a child process. `nats`: a colony behind a NATS server."
    )
    context_in: dict[str, str] = param(
        factory=dict,
        doc="The context keys that cross, each with its name on the other side.",
        check=_context_fault,
    )
    emit_to: str | None = param(
        default=None, doc="The target that labels unsolicited output. Without it, that is dropped."
    )
    max_in_flight: int = param(
        default=256, doc="Requests open at once. The rest wait in the mailbox.", check=at_least(1)
    )
    request_timeout_ms: int = duration(120_000, "Limit for an answer, from the handing over.")
    external_timeout_ms: int = duration(30_000, "Limit for handing a request over.")
    keep_calls_days: int = param(
        default=30, doc="How long a late answer still finds its caller.", check=at_least(1)
    )
    query_timeout_ms: int = duration(5000, "Limit for storing a `params` message.")


@frozen(kw_only=True)
class ChildParams(Params):
    root: Path = param(doc="The child's directory, which must exist.")
    command: str | None = param(
        default=None, doc="The program. Without it, this executable.", check=not_empty
    )
    extra_args: tuple[str, ...] = param(default=(), doc="More arguments, put last.")
    env: dict[str, str] = param(factory=dict, doc="The child's environment.", secret=True)
    env_passthrough: tuple[str, ...] = param(
        default=("PATH", "HOME", "USER", "LANG", "TERM"),
        doc="The variables that it also gets from the daemon.",
    )
    boot_timeout_ms: int = duration(30_000, "Limit for the `ready` frame.")
    kill_grace_ms: int = duration(5000, "The time from TERM to KILL.", mutable=False)

    def argv(self) -> list[str]:
        # -P: a folder in the child's root must not be taken for one of our packages.
        program = [self.command] if self.command else [sys.executable, "-P", "-m", "colony"]
        root = str(self.root.absolute())
        return [*program, "--root", root, "--stdio-format", "json", *self.extra_args]

    def environment(self) -> dict[str, str]:
        # This executable may be importable only through PYTHONPATH.
        names = self.env_passthrough if self.command else (*self.env_passthrough, "PYTHONPATH")
        return {name: os.environ[name] for name in names if name in os.environ} | self.env

    def check_root(self) -> None:
        if not os.path.isdir(self.root):
            raise Invalid("root", "is not an existing directory")


@frozen(kw_only=True)
class RemoteParams(Server, Params):
    name: tuple[str, ...] | str = param(
        doc="The other colony's `--nats-name`, or one for each partition.", check=not_empty
    )
    partition_by: str | None = param(
        default=None, doc="The context key whose hash picks a name. It crosses by itself."
    )

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,) if isinstance(self.name, str) else self.name

    @property
    def crossing(self) -> dict[str, str]:
        key = self.partition_by
        taken = key in (None, "turn_id", *self.context_in.values())
        return self.context_in if taken else {str(key): str(key)} | self.context_in

    def __attrs_post_init__(self) -> None:
        Server.__attrs_post_init__(self)
        for fault in filter(None, map(name_fault, self.names)):
            raise Invalid("name", fault)
        if len(set(self.names)) < len(self.names):
            raise Invalid("name", "holds a name twice")
        if len(self.names) > 1 and self.partition_by is None:
            raise Invalid("partition_by", "is required with several names")
