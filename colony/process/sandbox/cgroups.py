"""`limits`: a cgroup for each child, below the daemon's own. Every function here blocks.

A controller is used in whichever hierarchy holds it, version 2 or version 1. Resource limits of
the `ulimit` kind are no substitute, because a child escapes them by forking.
"""

import errno
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from colony.process.sandbox.confine import SandboxError
from colony.process.sandbox.profile import Limits

PERIOD_US = 100_000
# Version 2 lets a cgroup hold processes or hand out controllers, not both. The daemon moves here.
DAEMON_LEAF = "colony-daemon"
_ADVICE = "run the daemon in a cgroup delegated to it, such as a systemd unit with Delegate=yes"


def create(name: str, limits: Limits, ours: Iterable[int]) -> list[str]:
    """The folders that the child must join. `ours` are the daemon's other processes."""
    made: list[str] = []
    try:
        for controller, unified, legacy in _settings(limits):
            parent, is_unified = _home(controller)
            if is_unified:
                _hand_out(parent, controller, ours)
            folder = parent / name
            if str(folder) not in made:
                folder.mkdir()
                made.append(str(folder))
            for file, value in (unified if is_unified else legacy).items():
                # The files about swap exist only where swap is accounted.
                if (folder / file).exists() or not ("swap" in file or "memsw" in file):
                    (folder / file).write_text(str(value))
    except OSError as error:
        remove(made)
        place = f" {error.filename}" if error.filename else ""
        raise SandboxError(f"no writable cgroup{place}: {error.strerror}; {_ADVICE}") from None
    return made


def remove(folders: Iterable[str | Path]) -> None:
    """Call once the processes have been killed. The last of them may still be on its way out."""
    for folder in folders:
        for _ in range(200):
            try:
                os.rmdir(folder)
            except OSError as error:
                if error.errno == errno.EBUSY:
                    time.sleep(0.005)
                    continue
            break


def remove_all(prefix: str) -> None:
    for controller in ("memory", "pids", "cpu"):
        with suppress(OSError):
            remove(list(_home(controller)[0].glob(f"{prefix}*")))


def _settings(limits: Limits) -> Iterator[tuple[str, dict[str, object], dict[str, object]]]:
    """Each controller, with the files to write under version 2 and under version 1."""
    if size := limits.memory_max_bytes:
        legacy = {"limit_in_bytes": size, "memsw.limit_in_bytes": size, "swappiness": 0}
        unified: dict[str, object] = {"memory.max": size, "memory.swap.max": 0}
        yield "memory", unified, {f"memory.{file}": value for file, value in legacy.items()}
    if count := limits.pids_max:
        yield "pids", {"pids.max": count}, {"pids.max": count}
    if percent := limits.cpu_max_percent:
        quota = PERIOD_US * percent // 100
        yield (
            "cpu",
            {"cpu.max": f"{quota} {PERIOD_US}"},
            {"cpu.cfs_period_us": PERIOD_US, "cpu.cfs_quota_us": quota},
        )


def _home(controller: str) -> tuple[Path, bool]:
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace")
    return locate(controller, Path("/proc/self/cgroup").read_text(), mounts)


def locate(controller: str, memberships: str, mounts: str) -> tuple[Path, bool]:
    """The daemon's cgroup for a controller, and whether it is of version 2."""
    entries = [line.split(":", 2) for line in memberships.splitlines()]
    paths = {name: Path(path) for _, names, path in entries for name in names.split(",")}
    unified = controller not in paths
    own = paths.get("" if unified else controller)
    for line in mounts.splitlines():
        fields = line.split(" ")
        root, point, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        fits = kind == "cgroup2" if unified else kind == "cgroup" and controller in options
        if fits and own and own.is_relative_to(root):
            folder = point / own.relative_to(root)
            return (folder.parent if folder.name == DAEMON_LEAF else folder), unified
    raise OSError(errno.ENOENT, f"the {controller} controller is not mounted")


def _hand_out(parent: Path, controller: str, ours: Iterable[int]) -> None:
    control = parent / "cgroup.subtree_control"
    if controller in control.read_text().split():
        return
    if controller not in (parent / "cgroup.controllers").read_text().split():
        raise OSError(errno.ENOENT, f"it lacks the {controller} controller", str(parent))
    # Only the top cgroup, which has no type, is exempt from the rule against holding both.
    if (parent / "cgroup.type").exists():
        residents = {int(pid) for pid in (parent / "cgroup.procs").read_text().split()}
        if residents - {os.getpid(), *ours}:
            raise OSError(errno.EBUSY, "other programs share it", str(parent))
        (parent / DAEMON_LEAF).mkdir(exist_ok=True)
        for pid in residents:
            with suppress(ProcessLookupError):
                (parent / DAEMON_LEAF / "cgroup.procs").write_text(str(pid))
    control.write_text(f"+{controller}")
