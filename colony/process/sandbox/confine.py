"""What a child does to itself before it runs anything that it was given.

This runs in a process with one thread, between fork and the user's code, and uses only the
standard library (see `colony.process.standalone`). No step can be undone by the code that follows.
"""

from __future__ import annotations

import ctypes
import errno
import os
import stat

TYPE_CHECKING = False  # `typing` would double the start of every child
if TYPE_CHECKING:
    from collections.abc import Callable

    from colony.process.sandbox.steps import Plan

# Stands in a seccomp program for the pid of the process that loads it.
OWN_PID = b"\xfe\xca\xde\xc0"

PR_SET_PDEATHSIG, PR_SET_SECCOMP, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 22, 36, 38
CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
_TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 14, 1 << 15, 1 << 16
_ON_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
_SCOPE_ABSTRACT_SOCKETS, _SCOPE_SIGNALS = 1, 2
# The Landlock versions from which it governs truncation, signals and named sockets.
ABI_TRUNCATE, ABI_SCOPES, ABI_SOCKETS = 3, 6, 9

_libc = ctypes.CDLL(None, use_errno=True)
_prctl, _syscall, _capset, _unshare = _libc.prctl, _libc.syscall, _libc.capset, _libc.unshare
_long = ctypes.c_long


class SandboxError(Exception):
    """A profile cannot be enforced, so nothing has run. The text is the cause."""


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _pack(*fields: tuple[int, int]) -> bytes:
    return b"".join(value.to_bytes(size, "little") for value, size in fields)


def prctl(option: int, value: int, pointer: object = None) -> int:
    return _checked(_prctl(option, _long(value), pointer, _long(0), _long(0)))


def die_with(parent: int) -> None:
    """Be killed when the thread that forked this process ends, or now if it already has."""
    prctl(PR_SET_PDEATHSIG, 9)
    if os.getppid() != parent:
        os._exit(1)


def adopt_orphans() -> None:
    """Become the parent of each descendant whose own parent ends."""
    prctl(PR_SET_CHILD_SUBREAPER, 1)


def landlock_abi() -> int:
    """0 if the kernel has no Landlock, or it is turned off."""
    version: int = _syscall(_long(_CREATE_RULESET), None, _long(0), _long(1))
    return max(version, 0)


def has_seccomp() -> bool:
    # A kernel that takes filters gets as far as reading this one, which is a null pointer.
    _prctl(PR_SET_SECCOMP, _long(2), None, _long(0), _long(0))
    return ctypes.get_errno() == errno.EFAULT


def enter(plan: Plan) -> list[str]:
    """Raises `SandboxError`. If the plan may be waived, returns what could not be enforced."""
    waived = []
    for name in plan["steps"]:
        what, step = _STEPS[name]
        try:
            step(plan)
        except OSError as error:
            cause = f"cannot {what}: {error.strerror}"
            if not plan["waivable"]:
                raise SandboxError(cause) from None
            waived.append(cause)
    return waived


def _write(path: str, text: str) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, text.encode())
    finally:
        os.close(fd)


def _join_cgroups(plan: Plan) -> None:
    for folder in plan["cgroups"]:
        _write(f"{folder}/cgroup.procs", "0")


def _leave_network(plan: Plan) -> None:
    uid, gid = os.geteuid(), os.getegid()
    _checked(_unshare(CLONE_NEWUSER | CLONE_NEWNET))
    _write("/proc/self/setgroups", "deny")
    _write("/proc/self/uid_map", f"{uid} {uid} 1")
    _write("/proc/self/gid_map", f"{gid} {gid} 1")


def _drop_privileges(plan: Plan) -> None:
    """Capabilities would let root read the daemon's memory in spite of Landlock."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    _checked(_capset(ctypes.create_string_buffer(_pack((0x20080522, 4), (0, 4))), bytes(24)))


def _restrict_files(plan: Plan) -> None:
    abi = landlock_abi()
    handled = (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(abi, 16)) - 1
    scopes = _SCOPE_SIGNALS if plan["own_signals"] else 0
    if plan["offline"]:
        scopes |= _SCOPE_ABSTRACT_SOCKETS
        handled |= _RESOLVE_UNIX if abi >= ABI_SOCKETS else 0
    attributes = _pack((handled, 8), (0, 8), (scopes if abi >= ABI_SCOPES else 0, 8))
    ruleset = _checked(_syscall(_long(_CREATE_RULESET), attributes, _long(24), _long(0)))
    try:
        for path, writable, required in plan["paths"]:
            try:
                fd = os.open(path, os.O_PATH)
            except OSError as error:
                if required:
                    raise SandboxError(f"cannot grant {path}: {error.strerror}") from None
                continue
            access = handled & ~_MAKE_DEVICES if writable else _EXECUTE | _READ_FILE | _READ_DIR
            if not stat.S_ISDIR(os.fstat(fd).st_mode):
                access &= _ON_FILES
            rule = _pack((access, 8), (fd, 4))
            result = _syscall(_long(_ADD_RULE), _long(ruleset), _long(1), rule, _long(0))
            os.close(fd)
            _checked(result)
        _checked(_syscall(_long(_RESTRICT_SELF), _long(ruleset), _long(0)))
    finally:
        os.close(ruleset)


def load_filter(instructions: bytes) -> None:
    instructions = instructions.replace(OWN_PID, _pack((os.getpid(), 4)))
    prctl(PR_SET_SECCOMP, 2, ctypes.byref(_Program(len(instructions) // 8, instructions)))


_STEPS: dict[str, tuple[str, Callable[[Plan], None]]] = {
    "cgroups": ("join the cgroup", _join_cgroups),
    "netns": ("deny the network without seccomp or a user namespace", _leave_network),
    "privileges": ("drop privileges", _drop_privileges),
    "landlock": ("apply the Landlock rules", _restrict_files),
    "seccomp": ("load the seccomp filter", lambda plan: load_filter(plan["filter"])),
}
