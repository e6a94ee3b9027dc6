"""`params.sandbox`, parsed. Every level refuses unknown keys: a typo must not open a hole."""

from pathlib import Path
from typing import ClassVar, Literal

from attrs import asdict, astuple, frozen

from colony.model.json import Json
from colony.model.params import at_least, param
from colony.model.powers import Power
from colony.model.structure import Invalid, structure

Verdict = Literal["deny", "allow"]


def _absolute(paths: tuple[Path, ...]) -> str | None:
    if all(path.is_absolute() and "\0" not in str(path) for path in paths):
        return None
    return "every path must be absolute"


@frozen
class Filesystem:
    closed: ClassVar[bool] = True

    read: tuple[Path, ...] = param(doc="Readable and executable.", default=(), check=_absolute)
    write: tuple[Path, ...] = param(doc="Also writable.", default=(), check=_absolute)
    runtime: bool = param(doc="Adds the system's programs and the interpreter.", default=True)

    def __attrs_post_init__(self) -> None:
        if not (self.read or self.write or self.runtime):
            raise Invalid("", "grants nothing, so no program could start")


@frozen
class Limits:
    closed: ClassVar[bool] = True

    memory_max_bytes: int | None = param(doc="Without swap.", default=None, check=at_least(1))
    pids_max: int | None = param(doc="Processes and threads.", default=None, check=at_least(1))
    cpu_max_percent: int | None = param(doc="100 is one core.", default=None, check=at_least(1))

    def __attrs_post_init__(self) -> None:
        if not any(astuple(self)):
            raise Invalid("", "needs memory_max_bytes, pids_max or cpu_max_percent")


@frozen
class Syscalls:
    closed: ClassVar[bool] = True

    ptrace: Verdict = "deny"
    raw_sockets: Verdict = "deny"
    foreign_signals: Verdict = "deny"

    def __attrs_post_init__(self) -> None:
        if "deny" not in astuple(self):
            raise Invalid("", "denies nothing; leave the block out")


@frozen
class Sandbox:
    trust: Literal["restricted", "trusted"]
    network: Verdict = "deny"
    filesystem: Filesystem | None = None
    limits: Limits | None = None
    syscalls: Syscalls | None = None

    @classmethod
    def from_json(cls, raw: Json) -> "Sandbox":
        sandbox = structure(cls, raw, closed=True)
        if not sandbox.restricted:
            for key in sorted(raw.keys() - {"trust"}):
                raise Invalid(key, "has no effect when trust is 'trusted'; remove one of them")
        elif not sandbox.filesystem and (sandbox.syscalls or not sandbox.limits):
            raise Invalid("filesystem", "is required when trust is 'restricted'")
        return sandbox

    @property
    def restricted(self) -> bool:
        return self.trust == "restricted"


def process_powers(sandbox: Sandbox | None) -> list[Power]:
    """For `Cell.powers`: what a child process can do under this sandbox."""
    if sandbox is None or not sandbox.restricted:
        return [Power("sandbox", "runs without a sandbox")]
    powers, files = [], sandbox.filesystem
    if sandbox.network == "allow":
        powers.append(Power("network", "has the network in its sandbox"))
    if files is None:
        powers.append(Power("sandbox", "has no file rules in its sandbox"))
    if files and files.read:
        powers.append(Power("sandbox", "may read more files in its sandbox", acts=False))
    if files and files.write:
        powers.append(Power("sandbox", "may write more files in its sandbox"))
    rules = asdict(sandbox.syscalls) if sandbox.syscalls else {}
    allowed = (group for group, rule in rules.items() if rule == "allow")
    return powers + [Power("sandbox", f"is allowed {group} in its sandbox") for group in allowed]
