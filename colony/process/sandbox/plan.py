"""From a profile and this host to the steps that a child takes. Reads the disk, so it blocks."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from colony.process.sandbox import seccomp
from colony.process.sandbox.confine import landlock_abi
from colony.process.sandbox.profile import Filesystem, Sandbox
from colony.process.sandbox.steps import Plan

SYSTEM = ("/bin", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr")
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")


def make_plan(
    sandbox: Sandbox, hidden: Sequence[Path], *, waivable: bool, python: bool = False
) -> tuple[Plan, list[str]]:
    """The plan, and why the host cannot enforce each part that the plan had to leave out.

    `hidden` stays out of reach unless the profile itself grants it. `python` admits the
    interpreter even without `runtime`.
    """
    abi, no_seccomp = landlock_abi(), seccomp.unavailable()
    offline, files, syscalls = sandbox.network == "deny", sandbox.filesystem, sandbox.syscalls
    steps, gaps, program = ["cgroups"], [], b""
    if offline and no_seccomp:
        steps.append("netns")
    if offline or files:
        steps.append("privileges")
    if files and abi:
        steps.append("landlock")
    elif files:
        gaps.append("the kernel offers no Landlock (Linux 5.13 or later, with landlock in lsm=)")
    if (offline or files) and not no_seccomp:
        steps.append("seccomp")
        program = seccomp.assemble(seccomp.refusals(sandbox, abi))
    elif syscalls and no_seccomp:
        gaps.append(no_seccomp)
    plan = Plan(
        steps=steps,
        waivable=waivable,
        offline=offline,
        own_signals=not syscalls or syscalls.foreign_signals == "deny",
        paths=_paths(files, hidden, offline=offline, python=python) if files else [],
        filter=program,
        cgroups=[],
    )
    return plan, gaps


def _paths(
    files: Filesystem, hidden: Sequence[Path], *, offline: bool, python: bool
) -> list[tuple[str, bool, bool]]:
    implied = [Path(path) for path in SYSTEM] if files.runtime else []
    if files.runtime or python:
        implied += _interpreter()
    if not offline:
        implied.append(Path("/etc/resolv.conf").resolve().parent)
    secret = [path.resolve() for path in hidden]
    real = {Path(os.path.realpath(path)) for path in implied if os.path.exists(path)}
    readable = {part for path in real for part in _around(path, secret)}
    return [
        *((str(p), False, False) for p in sorted(readable) if readable.isdisjoint(p.parents)),
        *((device, True, False) for device in DEVICES if files.runtime),
        *((str(path), False, True) for path in files.read),
        *((str(path), True, True) for path in files.write),
    ]


def _interpreter() -> list[Path]:
    """Never a whole prefix: a virtual environment may be the colony's root itself."""
    prefixes = {sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix}
    parts = {"bin", "lib", sys.platlibdir, "pyvenv.cfg"}
    return [Path(sys.executable), *(Path(prefix, part) for prefix in prefixes for part in parts)]


def _around(path: Path, hidden: Sequence[Path]) -> Iterator[Path]:
    """`path` without what is hidden in it. Rules only add, so a hole means granting the rest."""
    if path in hidden:
        return
    if not any(secret.is_relative_to(path) for secret in hidden):
        yield path
        return
    with suppress(OSError):
        for entry in list(path.iterdir()):
            if not entry.is_symlink():
                yield from _around(entry, hidden)
