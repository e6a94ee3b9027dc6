"""`colony` as a process of its own, without the second that its imports take.

A fork has its own pid, streams, environment and folder, and takes signals like any process. It
shares the server's command line, hash seed and imported modules. A test of those, or of how the
executable starts, passes `fresh=True` to `Daemon` or `run_colony`. COLONY_TEST_FRESH=1 does so
for every test. Outside pytest nothing forks, since that would blur a benchmark's memory and time.
"""

import atexit
import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

_ENVIRONMENT = dict(os.environ)
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")


def can_fork(env, keys):
    """Whether a fork would be the same as `Popen(env=env, **keys)`."""
    changed = {name for name, _ in env.items() ^ _ENVIRONMENT.items()}
    return not (
        env.get("COLONY_TEST_FRESH")
        or "PYTEST_VERSION" not in os.environ
        or keys.keys() - {"cwd"}
        or any(name.startswith(_READ_AT_START) for name in changed)
    )


def _socket_pair():
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


@functools.cache
def _server():
    requests, theirs = _socket_pair()
    with theirs:
        script = Path(__file__).with_name("fork_server.py")
        server = subprocess.Popen(
            [sys.executable, "-P", script, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=_ENVIRONMENT,
        )
    atexit.register(server.wait)
    atexit.register(requests.close)
    return requests


class Fork:
    """Has the methods of a `Popen`. `streams` are the files for stdin, stdout and stderr."""

    def __init__(self, arguments, streams, env, cwd=None):
        self.args, self.returncode = arguments, None
        self._status, theirs = _socket_pair()
        with theirs:
            request = json.dumps([arguments, env, os.path.realpath(cwd or ".")], default=os.fspath)
            descriptors = [file.fileno() for file in (*streams, theirs)]
            socket.send_fds(_server(), [request.encode()], descriptors)
        self.pid = int(self._status.recv(32))

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._status], [], [], timeout)[0]:
            with self._status:
                self.returncode = int(self._status.recv(32))
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run_forked(arguments, input, env, timeout, merged, cwd=None):
    """As `subprocess.run` with `capture_output`. The output is text if `input` is."""
    text = isinstance(input, str)
    (stdin, feed), (out, stdout), (err, stderr) = (
        (open(read, "rb"), open(write, "wb"))  # noqa: SIM115
        for read, write in (os.pipe(), os.pipe(), os.pipe())
    )

    def write():
        with suppress(BrokenPipeError), feed:
            feed.write(input.encode() if text else input)

    with stdin, stdout, stderr:
        fork = Fork(arguments, (stdin, stdout, stdout if merged else stderr), env, cwd)
    with out, err, ThreadPoolExecutor(3) as threads:
        threads.submit(write)
        reads = [threads.submit(pipe.read) for pipe in (out, err)]
        try:
            code = fork.wait(timeout)
        finally:
            fork.kill()
    outputs = (read.result().decode() if text else read.result() for read in reads)
    return subprocess.CompletedProcess(arguments, code, *outputs)
