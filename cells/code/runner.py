"""Inside a worker: enter the sandbox, then run the script once for each message.

All three modes go through `Runner.run`, on real descriptors, so a script cannot tell by its input
or output which mode it is in. Runs in a fork of `cells.code.server`.
"""

from __future__ import annotations

import atexit
import builtins
import gc
import io
import marshal
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CodeType, ModuleType

from cells.code import wire
from colony.process import forked

_FILES = frozenset({io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom})
_register_at_exit = atexit.register


def work(server: int, run: int, control: int, stdout: int, stderr: int) -> None:
    """Ends the process, unless the daemon or the setup fails."""
    os.setsid()
    stdin = os.memfd_create("stdin")
    for standard, fd in enumerate((stdin, stdout, stderr)):
        os.dup2(fd, standard)
        os.set_inheritable(fd, False)
    os.set_inheritable(control, False)
    plan, env, mode, marker, path, source, compiled = marshal.loads(_read_frame(control))
    forked.mark(run, restricted=plan is not None)
    if mode != "cold":
        # A batch process does not push the daemon off its core each time a message wakes it.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        waived = forked.enter(plan) if plan else []
    except forked.SandboxError as error:
        _write(stdout, wire.frame(marshal.dumps((str(error), [], None))))
        return
    forked.die_with(server)
    if mode == "warm":
        forked.adopt_orphans()
    _look_like_python(env, path)
    script = Script(path, source, compiled)
    _write(stdout, wire.frame(marshal.dumps((None, waived, script.newly_compiled))))
    runner = Runner(script, mode, marker, (stdin, stdout, stderr))
    while document := _read_frame(control):
        runner.run(document)


def _look_like_python(env: dict[str, str] | None, path: str | None) -> None:
    """As `python3 -c SCRIPT` or `python3 PATH` would have set things up."""
    if env is not None:
        os.environ.clear()
        os.environ.update(env)
        if "TZ" in env:
            time.tzset()
    first = os.path.dirname(os.path.realpath(path)) if path else ""
    sys.path[:0] = [first, *filter(None, os.environ.get("PYTHONPATH", "").split(":"))]
    sys.argv = [path or "-c"]


class Script:
    """The code, or else the exit code with which Python would have refused the script.

    The first worker compiles it. The daemon keeps the bytes and hands them to the later ones.
    """

    def __init__(self, path: str | None, source: str | bytes, compiled: bytes | None) -> None:
        self.path = path
        self.code: CodeType | None = None
        self.newly_compiled: bytes | None = None
        self.refusal = 1
        self.remarks = ""  # for stderr: the compiler's warnings or its error
        if path:
            try:
                with open(path, "rb") as file:
                    source = file.read()
            except OSError as error:
                cause = f"[Errno {error.errno}] {error.strerror}"
                self.refusal, self.remarks = 2, f"python3: can't open file {path!r}: {cause}\n"
                return
        if compiled:
            file_content, self.code, self.remarks = marshal.loads(compiled)
            if not path or file_content == source:
                return
        self._compile(source)
        self.newly_compiled = marshal.dumps((source if path else None, self.code, self.remarks))

    def _compile(self, source: str | bytes) -> None:
        stderr, sys.stderr = sys.stderr, (remarks := io.StringIO())
        try:
            self.code = compile(source, self.path or "<string>", "exec", dont_inherit=True)
        except Exception as error:
            self.code = None
            sys.excepthook(type(error), error.with_traceback(None), None)
        sys.stderr, self.remarks = stderr, remarks.getvalue()


class Runner:
    def __init__(self, script: Script, mode: str, marker: bytes, fds: tuple[int, ...]) -> None:
        self._script = script
        self._mode = mode
        self._marker = marker
        self._fds = fds  # our own copies: a script may close or replace 0, 1 and 2
        self._pid = os.getpid()
        self._own_main = sys.modules["__main__"]
        self._main: ModuleType | None = None
        self._at_exit: list[Callable[[], object]] = []
        self._stdout, self._stderr = _text_output(1, "strict"), _text_output(2, "backslashreplace")
        if mode == "warm":
            atexit.register = self._register  # type: ignore[assignment]

    def run(self, document: bytes) -> None:
        stdin, stdout, _ = self._fds
        os.pwrite(stdin, document, 0)
        os.ftruncate(stdin, len(document))
        os.lseek(stdin, 0, os.SEEK_SET)
        reader = io.TextIOWrapper(io.BufferedReader(io.FileIO(0, closefd=False)), "utf-8")
        sys.stdin = sys.__stdin__ = reader  # type: ignore[misc]
        sys.stdout = sys.__stdout__ = self._stdout  # type: ignore[misc]
        sys.stderr = sys.__stderr__ = self._stderr  # type: ignore[misc]

        names = self._globals()
        code = self._execute(names)
        last = self._is_last()
        self._finish(names, last=last)
        if os.getpid() != self._pid:  # The script has forked, and this is its child.
            _flush(self._stdout, self._stderr)
            os._exit(code)

        for standard, fd in enumerate(self._fds):
            os.dup2(fd, standard)
        if not _flush(self._stderr):
            self._stderr = _text_output(2, "backslashreplace")
        trailer = self._marker + bytes((code, last))
        try:
            self._stdout.buffer.write(trailer)
            self._stdout.flush()
        except (ValueError, AttributeError):  # The script has detached it.
            _write(stdout, trailer)
            self._stdout = _text_output(1, "strict")
        if last:
            os._exit(code)

    def _globals(self) -> dict[str, object]:
        if self._main is None or self._mode != "resident":
            self._main = sys.modules["__main__"] = ModuleType("__main__")
            vars(self._main).update(__builtins__=builtins, __annotations__={})
            if self._script.path:
                self._main.__file__ = os.path.abspath(self._script.path)
        return vars(self._main)

    def _execute(self, names: dict[str, object]) -> int:
        script = self._script
        if script.remarks:
            self._stderr.write(script.remarks)
        if script.code is None:
            return script.refusal
        try:
            exec(script.code, names)
        except SystemExit as exit:
            if exit.code is None or isinstance(exit.code, int):
                return (exit.code or 0) & 0xFF
            _attempt(partial(print, exit.code, file=sys.stderr))
            return 1
        except BaseException as error:
            _report(error)
            return 1
        return 0

    def _is_last(self) -> bool:
        """A warm worker ends, like a cold one, if a thread or process would outlast the message."""
        if self._mode == "cold" or self._script.code is None:
            return True
        if self._mode == "resident":
            return False
        threading = sys.modules.get("threading")
        if threading and sum(not thread.daemon for thread in threading.enumerate()) > 1:
            return True
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
        return True

    def _finish(self, names: dict[str, object], *, last: bool) -> None:
        """What Python does on its way out, as far as it can be done in a process that goes on."""
        if last and (threading := sys.modules.get("threading")):
            _attempt(threading._shutdown)
        while self._at_exit:
            _attempt(self._at_exit.pop())
        if last:
            atexit._run_exitfuncs()
        if not _FILES.isdisjoint(map(type, names.values())):
            files = [value for value in names.values() if type(value) in _FILES]
            _flush(*files)
        if sys.stdout is not self._stdout or sys.stderr is not self._stderr:
            _flush(sys.stdout, sys.stderr)
        if last:
            names.clear()
            gc.collect()

    def _register(
        self, function: Callable[..., object], /, *args: object, **keys: object
    ) -> object:
        """The script's own exit handlers run after each message, a module's with the worker."""
        if self._main and sys._getframe(1).f_globals is vars(self._main):
            self._at_exit.append(partial(function, *args, **keys))
            return function
        return _register_at_exit(function, *args, **keys)


class _StandardOutput(io.BufferedWriter):
    def close(self) -> None:
        """A script's wrapper closes it when collected, which may be during a later message."""
        self.flush()


def _text_output(fd: int, errors: str) -> io.TextIOWrapper:
    buffer = _StandardOutput(io.FileIO(fd, "w", closefd=False))
    return io.TextIOWrapper(buffer, "utf-8", errors, line_buffering=fd == 2, write_through=True)


def _flush(*streams: object) -> bool:
    flushed = True
    for stream in streams:
        try:
            stream.flush()  # type: ignore[attr-defined]
        except Exception:
            flushed = False
    return flushed


def _attempt(action: Callable[[], object]) -> None:
    try:
        action()
    except BaseException as error:
        _report(error)


def _report(error: BaseException) -> None:
    """Print the traceback without the frame that caught it, which is ours."""
    trace = error.__traceback__ and error.__traceback__.tb_next
    try:
        sys.excepthook(type(error), error.with_traceback(trace), trace)
    except BaseException:
        sys.__excepthook__(type(error), error, trace)


def _write(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]


def _read_frame(fd: int) -> bytes:
    """Empty at the end. The daemon sends one frame and then waits, so none is read in part."""
    data = os.read(fd, 65_536)
    missing = wire.HEADER_BYTES + int.from_bytes(data[: wire.HEADER_BYTES]) - len(data)
    parts = [data[wire.HEADER_BYTES :]]
    while missing > 0:
        parts.append(os.read(fd, min(missing, 1 << 20)))
        if not parts[-1]:
            return b""
        missing -= len(parts[-1])
    return b"".join(parts)
