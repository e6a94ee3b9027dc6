"""The fork server: a process that has started Python once, so that no message has to.

It is given descriptors and nothing else. Scripts, params, messages and the daemon's environment
go straight to a worker, so no worker inherits another's. Runs through `colony.process.standalone`.
"""

import gc
import os
import select
import signal
import socket
import sys
from contextlib import suppress

from cells.code import runner, wire
from colony.process import forked

# Nearly every script imports these. More would make each fork slower.
PRELOADED = ("json", "re", "datetime", "math", "time")


class Server:
    def __init__(self, requests: socket.socket, run: int) -> None:
        self._requests = requests
        self._run = run
        self._controls: dict[int, socket.socket] = {}  # by pid
        self._watched: dict[int, int] = {}  # the pid for a control socket's descriptor
        self._wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._poll = select.poll()

    def serve(self) -> None:
        signal.set_wakeup_fd(self._wakeup[1], warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        self._poll.register(self._requests, select.POLLIN)
        self._poll.register(self._wakeup[0], select.POLLIN)
        while True:
            ready = {fd for fd, _ in self._poll.poll()}
            for fd in ready & self._watched.keys():
                os.kill(self._unwatch(fd), signal.SIGKILL)
            if self._wakeup[0] in ready:
                os.read(self._wakeup[0], 4096)
                self._reap()
            if self._requests.fileno() in ready:
                request, fds, _, _ = socket.recv_fds(self._requests, 1, 3)
                if not request:
                    return
                self._fork(fds)

    def _fork(self, fds: list[int]) -> None:
        """If this fails, the daemon sees the descriptors close."""
        server = os.getpid()
        try:
            control, stdout, stderr = fds
            pid = os.fork()
        except ValueError:  # There was no room for all three.
            pass
        except OSError as error:
            os.write(stderr, f"cannot fork: {error.strerror}".encode())
        else:
            if pid == 0:
                self._become_worker(server, control, stdout, stderr)
            self._controls[pid] = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fds.pop(0))
            self._watched[control] = pid
            # The daemon ends a worker by shutting its side of the socket.
            self._poll.register(control, select.POLLRDHUP)
        for fd in fds:
            os.close(fd)

    def _become_worker(self, server: int, control: int, stdout: int, stderr: int) -> None:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (self._requests, *self._controls.values()):
                inherited.close()
            for fd in self._wakeup:
                os.close(fd)
            runner.work(server, self._run, control, stdout, stderr)
        except Exception as error:
            os.write(stderr, repr(error).encode())
        finally:
            os._exit(1)

    def _unwatch(self, fd: int) -> int:
        self._poll.unregister(fd)
        return self._watched.pop(fd)

    def _reap(self) -> None:
        while self._controls and (
            ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        ):
            forked.end(self._run, ended.si_pid)
            status = os.waitstatus_to_exitcode(os.waitpid(ended.si_pid, 0)[1])
            with self._controls.pop(ended.si_pid) as control, suppress(OSError):
                if control.fileno() in self._watched:
                    self._unwatch(control.fileno())
                control.send(status.to_bytes(wire.STATUS_BYTES, signed=True), socket.MSG_DONTWAIT)


def main(requests: int, run: int) -> None:
    for name in PRELOADED:
        __import__(name)
    server = Server(socket.socket(fileno=requests), run)
    # Python 3.13 files this process's own `-c` text as "<string>", which is also a script's name.
    if linecache := sys.modules.get("linecache"):
        linecache.clearcache()
    # A worker's collector then leaves these pages alone, and they stay shared.
    gc.freeze()
    server.serve()
