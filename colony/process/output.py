"""What a child prints, kept in bounded memory."""

import fcntl
import os

import trio

from colony.model.json import JsonObject
from colony.model.truncation import truncate

CHUNK = 65_536
_STDERR_START, _STDERR_END = b"\n##meclaw-stderr-start##\n", b"##meclaw-stderr-end##"


class Output:
    """The first `limit` bytes of a non-blocking pipe, and a count of all of them."""

    __slots__ = ("head", "limit", "total")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.head = bytearray()
        self.total = 0

    def read(self, fd: int, size: int = CHUNK) -> bool:
        """Take what is there without waiting. False at the end of the pipe."""
        try:
            chunk = os.read(fd, size)
        except BlockingIOError:
            return True
        self.head += chunk[: self.limit - len(self.head)]
        self.total += len(chunk)
        return bool(chunk)

    def read_rest(self, fd: int) -> None:
        """Empty the pipe once. A process that got away may hold it open and write on for ever."""
        self.read(fd, fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ))

    async def follow(self, fd: int) -> None:
        while self.read(fd):
            await trio.lowlevel.wait_readable(fd)


def transcript(stdout: Output, stderr: Output, max_bytes: int) -> tuple[str, JsonObject]:
    """Both streams as one text, and the hop keys about its size."""
    head, total = bytes(stdout.head[:max_bytes]), stdout.total
    if stderr.total:
        head += _STDERR_START + stderr.head + _STDERR_END
        total += len(_STDERR_START) + stderr.total + len(_STDERR_END)
    return truncate(head, total, max_bytes)
