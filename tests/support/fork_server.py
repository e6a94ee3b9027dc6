"""Imports Colony once, and then runs `python -m colony` in a fork for each request.

A request is `[arguments, environment, cwd]` with four descriptors: stdin, stdout, stderr, and a
socket on which the fork's pid is told, and later its exit code.
"""

import atexit
import gc
import importlib
import importlib.metadata
import json
import os
import pkgutil
import runpy
import signal
import socket
import sys
import threading
from contextlib import suppress


def preload():
    import colony.cli

    names = [module.name for module in pkgutil.iter_modules(colony.cli.__path__, "colony.cli.")]
    names += [point.module for point in importlib.metadata.entry_points(group="colony.cells")]
    for name in ("colony.surface.server", "colony.surface.nats", "colony.surface.stdio", *names):
        with suppress(ImportError):  # A fork that needs it will say so.
            importlib.import_module(name)


def forks(requests):
    """Returns a request in each fork, and None in the server once the tests have ended."""
    while True:
        request, descriptors, *_ = socket.recv_fds(requests, 1 << 20, 4)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not request:
            return None
        if not os.fork():
            requests.close()
            *streams, status = descriptors
            if pid := os.fork():
                report(pid, streams, status)
            os.close(status)
            return streams, *json.loads(request)
        for descriptor in descriptors:
            os.close(descriptor)


def report(pid, streams, status):
    """Only a parent learns how a process ended, so each fork has one that does nothing else."""
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for stream in streams:
            os.close(stream)
        os.write(status, b"%d" % pid)
        os.write(status, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def become_colony(streams, arguments, environment, cwd):
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(streams[number], number)
        os.close(streams[number])
        old, mode, buffering = getattr(sys, name), "rww"[number], (-1, -1, 1)[number]
        new = open(number, mode, buffering, old.encoding, old.errors, "\n", closefd=False)  # noqa: SIM115
        setattr(sys, name, new)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    sys.path.insert(0, cwd)
    sys.argv[1:] = arguments
    try:
        runpy.run_module("colony", run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        if not isinstance(ending.code, int) or threading.active_count() > 1:
            raise
        # Freeing every module would copy every page, and cost more than most commands.
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(ending.code)


if __name__ == "__main__":
    gc.disable()
    preload()
    gc.freeze()
    gc.enable()
    if asked := forks(socket.socket(fileno=int(sys.argv[1]))):
        become_colony(*asked)
    os._exit(0)
