"""What a child prints, kept in bounded memory."""

import fcntl
import os

import trio

from colony.model.json import JsonObject
from colony.model.redaction import redact
from colony.model.truncation import truncate
from colony.process.heap import trim_heap

CHUNK = 65_536
# By this size a buffer has outgrown the heap, and left as much free space behind in it.
_HUGE = 40 * 1024 * 1024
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
        if self.total < _HUGE <= self.total + len(chunk):
            trim_heap()
        self.total += len(chunk)
        return bool(chunk)

    def read_rest(self, fd: int) -> None:
        """Empty the pipe once. A process that got away may hold it open and write on for ever."""
        self.read(fd, fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ))

    def redact(self, secrets: list[str]) -> None:
        """Call once all is read. What could be the start of a secret is dropped at a cut."""
        unread = self.total - len(self.head)
        text = redact(self.head.decode(errors="surrogateescape"), secrets)
        head = text.encode(errors="surrogateescape")
        self.total = len(head) + unread
        if unread:
            encoded = [secret.encode(errors="replace") for secret in secrets]
            starts = (n for s in encoded for n in range(1, len(s)) if head.endswith(s[:n]))
            head = head[: len(head) - max(starts, default=0)]
        self.head = bytearray(head)

    async def follow(self, fd: int) -> None:
        while self.read(fd):
            await trio.lowlevel.wait_readable(fd)


def transcript(stdout: Output, stderr: Output, max_bytes: int) -> tuple[str, JsonObject]:
    """Both streams as one text, and the hop keys about its size."""
    head, total = bytes(stdout.head[:max_bytes]), stdout.total
    if stderr.total:
        head += _STDERR_START + stderr.head + _STDERR_END
        total += len(_STDERR_START) + stderr.total + len(_STDERR_END)
    # Redaction may have made an output that was cut fit again.
    whole = stdout.total == len(stdout.head) and stderr.total == len(stderr.head)
    return truncate(head, total, max_bytes if whole else min(max_bytes, total - 1))
