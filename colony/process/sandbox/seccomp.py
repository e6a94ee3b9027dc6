"""A profile as a seccomp program: a list of refusals, and everything else allowed.

The program is built here because libseccomp is a system library that a host may not have.
"""

import errno
import os
import platform
import socket
import struct
import sys
from collections.abc import Iterable, Iterator

from attrs import frozen

from colony.process.lineage import RLIMIT_LOCKS
from colony.process.sandbox.confine import ABI_SOCKETS, ABI_TRUNCATE, OWN_PID, has_seccomp
from colony.process.sandbox.profile import Sandbox

# Machine: its audit code, and its column in the table of calls.
_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1), "riscv64": (0xC00000F3, 1)}
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217),
    "chmod": (90, None),
    "chown": (92, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "fcntl": (72, 25),
    "file_setattr": (469, 469),
    "fremovexattr": (199, 16),
    "fsetxattr": (190, 7),
    "futimesat": (261, None),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "keyctl": (250, 219),
    "kill": (62, 129),
    "lchown": (94, None),
    "lremovexattr": (198, 15),
    "lsetxattr": (189, 6),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "pidfd_getfd": (438, 438),
    "pidfd_send_signal": (424, 424),
    "prlimit64": (302, 261),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "ptrace": (101, 117),
    "removexattr": (197, 14),
    "removexattrat": (466, 466),
    "request_key": (249, 218),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "setrlimit": (160, 164),
    "setxattr": (188, 5),
    "setxattrat": (463, 463),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "tgkill": (234, 131),
    "tkill": (200, 130),
    "truncate": (76, 45),
    "utime": (132, None),
    "utimensat": (280, 88),
    "utimes": (235, None),
}
_METADATA = [
    name for name in _NUMBERS if any(w in name for w in ("chmod", "chown", "attr", "utime"))
]

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _ERRNO, _X32_CALLS, _ALL = 0x7FFF0000, 0x00050000, 0x40000000, 0xFFFFFFFF
_SOCK_TYPE, _SOCK_PACKET, _F_SETOWN, _F_SETOWN_EX = 0xF, 10, 8, 15
_FIOSETOWN, _SIOCSPGRP = 0x8901, 0x8902


@frozen
class Argument:
    """A test on the low 32 bits of an argument, which is all the kernel reads of an `int`."""

    index: int
    value: int
    equal: bool = True
    mask: int = _ALL
    high: bool = False  # test the other half instead


@frozen
class DenyRule:
    call: str
    when: tuple[Argument, ...] = ()
    error: int = errno.EPERM


def unavailable() -> str | None:
    """Why no filter can be loaded on this host, if none can."""
    if platform.machine() not in _MACHINES or sys.maxsize < 2**32:
        return f"there is no seccomp filter for this processor ({platform.machine()})"
    return None if has_seccomp() else "the kernel offers no seccomp filters"


def refusals(sandbox: Sandbox, landlock_abi: int) -> Iterator[DenyRule]:
    own_pid = int.from_bytes(OWN_PID, "little")
    # A ring makes calls that no filter sees. The keyrings are the daemon's.
    for call in ("io_uring_setup", "add_key", "keyctl", "request_key"):
        yield DenyRule(call, error=errno.ENOSYS)
    # The mark by which its descendants are found, and the limits of other processes.
    yield DenyRule("setrlimit", (Argument(0, RLIMIT_LOCKS),))
    for high in (False, True):
        yield DenyRule("prlimit64", (Argument(1, RLIMIT_LOCKS), Argument(2, 0, False, high=high)))
    yield DenyRule("prlimit64", (Argument(0, 0, False), Argument(0, own_pid, False)))

    if (syscalls := sandbox.syscalls) and syscalls.ptrace == "deny":
        yield from map(DenyRule, ("ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd"))
    if syscalls and syscalls.raw_sockets == "deny":
        yield DenyRule("socket", (Argument(0, socket.AF_PACKET),))
        for kind in (socket.SOCK_RAW, _SOCK_PACKET):
            yield DenyRule("socket", (Argument(1, kind, mask=_SOCK_TYPE),))
    if syscalls and syscalls.foreign_signals == "deny":
        for call in ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"):
            yield DenyRule(call, (Argument(0, own_pid, False),))
        yield DenyRule("pidfd_send_signal")
        # The owner of a descriptor is sent a signal whenever it becomes ready.
        yield DenyRule("fcntl", (Argument(1, _F_SETOWN), Argument(2, own_pid, False)))
        yield DenyRule("fcntl", (Argument(1, _F_SETOWN_EX),))
        yield from (DenyRule("ioctl", (Argument(1, r),)) for r in (_FIOSETOWN, _SIOCSPGRP))

    if sandbox.network == "deny":
        foreign = (Argument(0, socket.AF_UNIX, False),)
        yield DenyRule("socketpair", foreign, errno.ENETUNREACH)
        if sandbox.filesystem and landlock_abi >= ABI_SOCKETS:
            yield DenyRule("socket", foreign, errno.ENETUNREACH)
        else:
            # Nothing else would keep it from the host's Unix sockets, and one end of a datagram
            # pair can be aimed at those too.
            yield DenyRule("socket", error=errno.ENETUNREACH)
            streams = (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
            datagram = tuple(Argument(1, kind, False, _SOCK_TYPE) for kind in streams)
            yield DenyRule("socketpair", datagram, errno.ENETUNREACH)

    if sandbox.filesystem and not sandbox.filesystem.write:
        # Landlock does not govern a file's mode, owner or times.
        yield from map(DenyRule, _METADATA)
    if sandbox.filesystem and landlock_abi < ABI_TRUNCATE:
        yield DenyRule("truncate")
        yield DenyRule("openat2", error=errno.ENOSYS)
        for call, flags in (("open", 1), ("openat", 2)):
            yield DenyRule(call, (Argument(flags, os.O_TRUNC, mask=os.O_TRUNC | os.O_WRONLY | 2),))
            yield DenyRule(call, (Argument(flags, os.O_TRUNC | 3, mask=os.O_TRUNC | 3),))


def assemble(refused: Iterable[DenyRule]) -> bytes:
    audit_code, column = _MACHINES[platform.machine()]
    # Calls in another convention have other numbers, so they are all refused.
    program = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 0, 2, audit_code),
        (_LOAD, 0, 0, 0),
        (_IF_AT_LEAST, 0, 1, _X32_CALLS),
        (_RETURN, 0, 0, _ERRNO | errno.ENOSYS),
    ]
    for refusal in refused:
        if (number := _NUMBERS[refusal.call][column]) is None:
            continue
        # Built backwards, so that a test that fails knows how far it must jump.
        block = [(_RETURN, 0, 0, _ERRNO | refusal.error)]
        for test in refusal.when:
            past = (0, len(block)) if test.equal else (len(block), 0)
            mask = [] if test.mask == _ALL else [(_AND, 0, 0, test.mask)]
            load = (_LOAD, 0, 0, 16 + 8 * test.index + 4 * test.high)
            block[:0] = [load, *mask, (_IF_EQUAL, *past, test.value)]
        if refusal.when:
            block.append((_LOAD, 0, 0, 0))
        program += [(_IF_EQUAL, 0, len(block), number), *block]
    program.append((_RETURN, 0, 0, _ALLOW))
    return b"".join(struct.pack("=HBBI", *instruction) for instruction in program)
