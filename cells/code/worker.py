"""The daemon's end of one worker. See `cells.code.wire` for what passes between them.

Every hop through a `code` cell runs `Worker.run`, so it works on raw descriptors. They share an
epoll set, which lets one task wait for all of them with one checkpoint.
"""

from __future__ import annotations

import marshal
import os
import secrets
import select
import socket
from contextlib import ExitStack, suppress
from typing import NamedTuple

import trio

from cells.code import wire
from cells.code.forks import ForkServer
from colony.cell import DEFAULT_MAX_BYTES
from colony.process import Output, Plan

MAX_STDOUT_BYTES = 64 * 1024 * 1024
STOP_SECONDS = 10


class Run(NamedTuple):
    exit_code: int  # -1 for a signal
    stdout: Output
    stderr: Output
    overflowed: bool = False


class Gone(OSError):
    """The worker had died before it was given the message."""


class Worker:
    def __init__(self) -> None:
        self.marker = secrets.token_hex(wire.MARKER_BYTES // 2).encode()
        self.reusable = False
        self.killed = False
        self.limited: Plan | None = None
        self._held = ExitStack()
        self._forked = False

    async def start(self, server: ForkServer, setup: bytes) -> tuple[str, list[str], bytes | None]:
        with ExitStack() as theirs:
            self._events = self._held.enter_context(select.epoll())
            self._epoll = self._events.fileno()
            self._control, far_end = socket.socketpair()
            self._held.enter_context(self._control)
            fds = [theirs.enter_context(far_end).fileno()]
            ours = [self._control.fileno()]
            for _ in range(2):
                reading, writing = os.pipe()
                self._held.callback(os.close, reading)
                theirs.callback(os.close, writing)
                ours.append(reading)
                fds.append(writing)
            for fd in ours:
                os.set_blocking(fd, False)
                self._events.register(fd, select.EPOLLIN)
            _, self._stdout, self._stderr = ours
            self._forked = True
            await server.fork(fds)
        with suppress(Gone):
            await self._send(wire.frame(setup))
        reply, size = Output(MAX_STDOUT_BYTES), wire.HEADER_BYTES
        while reply.total < size:
            await trio.lowlevel.wait_readable(self._stdout)
            if not reply.read(self._stdout):
                (said := Output(65_536)).read(self._stderr)
                cause = said.head.decode(errors="replace") or "it was killed, or ran out of memory"
                raise OSError(f"the process ended before it was ready: {cause}")
            size = wire.HEADER_BYTES + int.from_bytes(reply.head[: wire.HEADER_BYTES])
        # No script has run yet, so this is still our own code speaking.
        ready: tuple[str, list[str], bytes | None] = marshal.loads(reply.head[wire.HEADER_BYTES :])
        return ready

    async def run(self, document: bytes) -> Run:
        """Afterwards, also after a cancellation, stop it unless it is `reusable`."""
        self.reusable = False
        # The server holds the control socket open a moment longer, so a send would not tell.
        for _, events in self._events.poll(0, 3):
            if events & select.EPOLLHUP:
                raise Gone("the process ended before it had read its input")
        await self._send(wire.frame(document))
        stdout, stderr = Output(MAX_STDOUT_BYTES + wire.TRAILER_BYTES), Output(DEFAULT_MAX_BYTES)
        head, searched, ended = stdout.head, 0, False
        while True:
            await trio.lowlevel.wait_readable(self._epoll)
            stdout.read(self._stdout)
            # Polled after the read: what a script wrote to stderr came before its trailer.
            for fd, events in self._events.poll(0, 3):
                if fd == self._stderr:
                    stderr.read_rest(fd)
                elif fd != self._stdout:
                    ended = True
                    stdout.read_rest(self._stdout)
                if events == select.EPOLLHUP:
                    self._events.unregister(fd)
            end = head.find(self.marker, searched)
            if 0 <= end <= len(head) - wire.TRAILER_BYTES:
                code, last = head[end + wire.MARKER_BYTES : end + wire.TRAILER_BYTES]
                del head[end:]
                stdout.total = end
                self.reusable = not (last or ended or self.killed)
                return Run(code, stdout, stderr)
            if stdout.total >= stdout.limit:
                return Run(-1, stdout, stderr, overflowed=True)
            if ended:
                stderr.read_rest(self._stderr)
                return Run(self._exit_code(), stdout, stderr)
            searched = max(0, len(head) - wire.TRAILER_BYTES)

    def kill(self) -> None:
        """Have the server kill it. A `run` under way then returns or raises `Gone`."""
        self.killed = True
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    async def stop(self) -> None:
        """Returns when it and all that it started are dead. Cannot be cancelled."""
        with self._held, trio.move_on_after(STOP_SECONDS, shield=True), suppress(OSError):
            if self._forked:
                self.kill()
                await Output(0).follow(self._control.fileno())

    async def _send(self, data: bytes | memoryview) -> None:
        while True:
            try:
                sent = self._control.send(data, socket.MSG_NOSIGNAL)
            except BlockingIOError:
                sent = 0
            except ConnectionError:
                raise Gone("the process ended before it had read its input") from None
            if sent == len(data):
                return
            data = memoryview(data)[sent:]
            await trio.lowlevel.wait_writable(self._control)

    def _exit_code(self) -> int:
        with suppress(OSError):
            if status := self._control.recv(wire.STATUS_BYTES):
                return max(int.from_bytes(status, signed=True), -1)
        return -1
