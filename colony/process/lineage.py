"""Finding all that a child has started, whatever has since become of the child or the daemon.

A process group is not enough: `timeout` and job control make their own, and the number of a dead
one is given out again. So a child carries a mark that fork and exec pass on. The mark is its soft
`RLIMIT_LOCKS`, a limit that Linux stores but does not enforce, and it holds

    the daemon's run (39 random bits) | whether the child is restricted (1) | the child's pid (22)

A restricted child cannot change it. The descendant of any other child may leave on purpose, by
starting a session of its own.

Uses only the standard library (see `colony.process.standalone`).
"""

import os
import resource
import time

RLIMIT_LOCKS = 10
RUN_BITS = 39
_RESTRICTED = 1 << 22
_SIGKILL, _SIGTERM = 9, 15
_KILL_PATIENCE = 5.0


def mark(run: int, *, restricted: bool) -> None:
    """For a new child, which leads a session."""
    value = run << 23 | _RESTRICTED * restricted | os.getpid()
    try:
        resource.setrlimit(RLIMIT_LOCKS, (value, resource.getrlimit(RLIMIT_LOCKS)[1]))
    except (OSError, ValueError):
        return  # The host caps this limit. The process group is then all there is to go by.


def members(run: int, leader: int | None = None) -> list[int]:
    """The living processes of one child, or of every child of the run."""
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            value = resource.prlimit(pid, RLIMIT_LOCKS)[0]
            child = value % _RESTRICTED
            if value >> 23 != run or leader not in (None, child):
                continue
            if (value & _RESTRICTED or os.getsid(pid) == child) and start_time(pid):
                found.append(pid)
        except OSError:
            continue
    return found


def start_time(pid: int) -> str | None:
    """What tells a process from a later one with its pid. `None` if it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    # A process whose first thread has ended looks like a zombie while the others run on.
    ended = not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1)
    return None if ended else fields[19].decode()


def end(run: int, leader: int | None = None, grace: float = 0) -> None:
    """TERM, then after `grace` seconds KILL. Blocks until they are gone.

    Reap `leader` only afterwards: until then its pid cannot come to mean another group.
    """
    if grace > 0:
        _signal(members(run, leader), leader, _SIGTERM)
        deadline, pause = time.monotonic() + grace, 0.001
        while time.monotonic() < deadline and (
            (leader and start_time(leader)) or members(run, leader)
        ):
            time.sleep(pause)
            pause = min(pause * 2, 0.05)
    _signal([], leader, _SIGKILL)
    deadline = time.monotonic() + _KILL_PATIENCE
    while (left := members(run, leader)) and time.monotonic() < deadline:
        _signal(left, None, _SIGKILL)
        time.sleep(0.001)


def _signal(pids: list[int], group: int | None, number: int) -> None:
    for target in [*pids, -group] if group else pids:
        try:
            if target < 0 or os.getpgid(target) != group:
                os.kill(target, number)
        except OSError:
            continue
