"""The daemon's end of one worker process. `serve` is the other end, and describes the frames."""

import os
import shutil
import site
from collections import deque
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import orjson
import trio
from attrs import evolve

from colony.model.json import Json, JsonObject
from colony.process import standalone
from colony.process.children import Child, Children, temporary_folder, to_the_end
from colony.process.dialogue import Frames, start_failure
from colony.process.json_lines import MAX_LINE_BYTES, JsonLines, LineTooLong
from colony.process.python.program import Program
from colony.process.sandbox.confine import SandboxError
from colony.process.sandbox.profile import Filesystem, Sandbox

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

START_SECONDS = 60
MAX_PRINT_BYTES = 16_384
DEFAULT_SANDBOX = Sandbox("restricted", "allow", Filesystem())

_ENDED = "the worker ended"
_COLONY = Path(__file__).resolve().parents[2]

Reason = Literal["not_started", "timeout", "died", "failed"]


class WorkerError(Exception):
    """A request got no reply. Unless `reason` is `not_started`, it may have had its effect."""

    def __init__(self, reason: Reason, text: str) -> None:
        super().__init__(text)
        self.reason = reason


class _Waiter:
    __slots__ = ("done", "frame", "sent")

    def __init__(self) -> None:
        self.done = trio.Event()
        self.frame: JsonObject | None = None
        self.sent = False  # the whole request is in the pipe


class Worker:
    def __init__(self, program: Program, log: "FilteringBoundLogger") -> None:
        self.description: Json = None
        self.hung = False  # it may still be running a request that nobody waits for
        self.ending: str | None = None  # why it takes no more requests
        self.settled = trio.Event()  # it is ready, or never will be
        self._program = program
        self._log = log
        self._waiters: dict[int, _Waiter] = {}
        self._count = 0
        self._unsent: deque[tuple[memoryview, _Waiter]] = deque()
        self._backlog = trio.Event()
        self._life = trio.CancelScope()
        self._last_print = ""

    async def run(self, children: Children, options: JsonObject) -> None:
        """Returns when the process is gone. Every request has then been answered."""
        scratch = None
        try:
            scratch = await to_the_end(partial(temporary_folder, children))
            self._child = await _start(children, self._program, scratch)
            try:
                await self._attend(options)
            finally:
                await self._child.aclose()
        except (OSError, SandboxError) as error:
            self.ending = start_failure("the worker", error)
        finally:
            self.ending = self.ending or "the worker was stopped"
            self.settled.set()
            for waiter in self._waiters.values():
                waiter.done.set()
            if scratch:
                await to_the_end(partial(shutil.rmtree, scratch, ignore_errors=True))

    def stop(self, why: str = "the worker was stopped") -> None:
        self.ending = self.ending or why
        self._life.cancel()

    async def ask(self, request: Json, timeout: float) -> Json:
        """Only once it is `settled`. If cancelled, the worker counts as `hung`."""
        if self.ending:
            raise WorkerError("not_started", self.ending)
        self._count = number = self._count + 1
        line = orjson.dumps([number, request], option=orjson.OPT_APPEND_NEWLINE)
        waiter = self._waiters[number] = _Waiter()
        try:
            self._send(line, waiter)
            with trio.move_on_after(timeout):
                await waiter.done.wait()
        finally:
            del self._waiters[number]
            self.hung |= waiter.frame is None
            # A thread cannot be killed. Its process is, once that costs no other request.
            if self.hung and not self._waiters:
                self.stop()
        if waiter.frame is None:
            if not waiter.done.is_set():
                raise WorkerError("timeout", f"no result within {timeout * 1000:.0f} ms")
            raise WorkerError("died" if waiter.sent else "not_started", str(self.ending))
        if "fault" in waiter.frame:
            raise WorkerError("failed", self._clean(str(waiter.frame["fault"])))
        return waiter.frame.get("reply")

    async def _attend(self, options: JsonObject) -> None:
        child = self._child
        async with trio.open_nursery() as readers:
            readers.start_soon(self._read_frames)
            readers.start_soon(self._read_prints)
            try:
                with self._life:
                    self._life.deadline = trio.current_time() + START_SECONDS
                    self._send(_setup(self._program, options), _Waiter())
                    async with trio.open_nursery() as writer:
                        writer.start_soon(self._write_backlog)
                        await child.wait()
                        writer.cancel_scope.cancel()
            finally:
                # From here on no request is taken, so none is written to a closed pipe.
                cause, code = self.ending, child.returncode
                self.ending = cause or _ENDED
                await child.stop()
            # What it wrote last is still in the pipes, which a process that got away may hold.
            readers.cancel_scope.deadline = trio.current_time() + 1
        if self.ending == _ENDED:
            self.ending = self._explain(code)

    def _explain(self, code: int | None) -> str:
        if code is None:
            return f"{self._program.entry}: the import took more than {START_SECONDS} seconds"
        how = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
        self._log.warning("python_worker_ended", how=how)
        if self.settled.is_set():
            return f"the worker {how}"
        # Later prints may belong to another conversation, so only those of the import are told.
        return f"{self._program.entry}: the worker {how} in the import. {self._last_print}".strip()

    def _send(self, line: bytes, waiter: _Waiter) -> None:
        """Never waits, so that a cancelled request cannot leave half a frame behind."""
        self._unsent.append((memoryview(line), waiter))
        if len(self._unsent) == 1:
            self._flush()
            if self._unsent:
                self._backlog.set()

    def _flush(self) -> None:
        with suppress(BlockingIOError, BrokenPipeError):
            while self._unsent:
                rest, waiter = self._unsent[0]
                if rest := rest[os.write(self._child.stdin.fileno(), rest) :]:
                    self._unsent[0] = (rest, waiter)
                else:
                    waiter.sent = True
                    self._unsent.popleft()

    async def _write_backlog(self) -> None:
        while True:
            await self._backlog.wait()
            self._backlog = trio.Event()
            while self._unsent:
                await trio.lowlevel.wait_writable(self._child.stdin.fileno())
                self._flush()

    async def _read_frames(self) -> None:
        async for frame in Frames(self._child.stdout, self._log):
            if self.settled.is_set():
                number = frame.get("id")
                if isinstance(number, int) and (waiter := self._waiters.get(number)):
                    waiter.frame = frame
                    waiter.done.set()
            elif "ready" in frame:
                self.description = frame["ready"]
                self._life.deadline = float("inf")
                self.settled.set()
            else:
                self.ending = self._clean(str(frame.get("fault")))[:2000]

    async def _read_prints(self) -> None:
        lines = JsonLines(self._child.stderr, max_bytes=MAX_PRINT_BYTES)
        while True:
            try:
                if (line := await lines.line()) is None:
                    return
                self._last_print = self._clean(line.decode(errors="replace"))
            except LineTooLong as error:
                # Not even its start is logged, since half a secret would not be recognised.
                self._last_print = f"[{error}]"
            self._log.info("python_output", text=self._last_print)

    def _clean(self, text: str) -> str:
        return self._program.secrets.out_of_error(text)


@cache
def _own_packages() -> tuple[Path, ...]:
    """Where the daemon has pydantic, which a worker needs too."""
    folders = [Path(folder) for folder in site.getsitepackages()]
    if (spec := find_spec("pydantic")) and spec.origin:
        folders.insert(0, Path(spec.origin).parents[1])
    return tuple(f for f in dict.fromkeys(folders) if f.is_dir() and f.name.endswith("-packages"))


def _setup(program: Program, options: JsonObject) -> bytes:
    setup = {
        "colony": str(_COLONY),
        "own_packages": [*map(str, _own_packages())],
        "packages": program.packages and str(program.packages),
        "folder": str(program.snapshot.path),
        "entry": program.entry,
        "service": program.service,
        "options": options,
        "max_bytes": MAX_LINE_BYTES,
    }
    return orjson.dumps(setup, option=orjson.OPT_APPEND_NEWLINE)


async def _start(children: Children, program: Program, scratch: Path) -> Child:
    sandbox, folder = program.sandbox or DEFAULT_SANDBOX, program.snapshot.path
    if files := sandbox.filesystem:
        needed = (folder, _COLONY, *_own_packages(), *filter(None, [program.packages]))
        files = evolve(files, read=(*files.read, *needed), write=(*files.write, scratch))
        sandbox = evolve(sandbox, filesystem=files)
    env = {
        "HOME": str(scratch),
        **children.environment(sandbox),
        **standalone.environment(),
        "TMPDIR": str(scratch),
        **program.env,
    }
    argv = standalone.command("colony.process.python.serve", "-I", "-S", "-B", "-Xutf8")
    return await children.start(argv, env=env, cwd=folder, sandbox=sandbox, kill_grace=0)
