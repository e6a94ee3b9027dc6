"""Child processes. None outlives its block, and none outlives the next boot.

One permanent thread starts them all, because the signal that kills a child when its parent dies
fires when the *thread* that forked it ends. That signal does not reach grandchildren, so a run
that has started a child leaves a note in the root, by which the next boot finds them.
"""

from __future__ import annotations

import errno
import itertools
import marshal
import math
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

import structlog
import trio
from trio.lowlevel import FdStream

from colony.process import lineage, standalone
from colony.process.sandbox import Sandbox, SandboxError, cgroups
from colony.process.sandbox.plan import make_plan
from colony.process.sandbox.steps import Plan

T = TypeVar("T")

NOTE = ".children"
CACHE = ".cache"
ENVIRONMENTS = "environments"

log = structlog.get_logger()


async def to_the_end(work: Callable[[], T]) -> T:
    """Run in a thread, in spite of cancellation and of how many threads are busy."""
    with trio.CancelScope(shield=True):
        result = await trio.to_thread.run_sync(work, limiter=trio.CapacityLimiter(math.inf))
    return result  # noqa: RET504 - mypy cannot tell that this scope is never cancelled.


class Child:
    def __init__(
        self, process: subprocess.Popen[bytes], pipes: Sequence[int], end: Callable[[], None]
    ) -> None:
        self.pid = process.pid
        self.stdin, self.stdout, self.stderr = map(FdStream, pipes)
        self._process = process
        self._end = end
        self._stopping = trio.Lock()

    @property
    def returncode(self) -> int | None:
        """`None` while it runs; minus the signal's number if one ended it."""
        if self._process.returncode is not None:
            return self._process.returncode
        try:
            # It stays a zombie until `stop`, which keeps its pid from being given out again.
            status = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return self._process.wait()
        if status is None:
            return None
        return status.si_status if status.si_code == os.CLD_EXITED else -status.si_status

    async def wait(self) -> int:
        """Wait for the child itself, not for its descendants or its pipes."""
        await trio.lowlevel.checkpoint()
        while (code := self.returncode) is None:
            try:
                handle = os.pidfd_open(self.pid)
            except (AttributeError, OSError):
                await trio.sleep(0.02)
                continue
            try:
                await trio.lowlevel.wait_readable(handle)
            finally:
                os.close(handle)
        return code

    async def stop(self) -> None:
        """Close stdin, then TERM and KILL it and all that it started. Cannot be cancelled.

        What it has written stays readable.
        """
        with trio.CancelScope(shield=True):
            async with self._stopping:
                await self.stdin.aclose()
                if self._process.returncode is None:
                    await to_the_end(self._end)

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            await self.stop()
            await self.stdout.aclose()
            await self.stderr.aclose()


class Children:
    def __init__(self, root: Path | None, hidden: Sequence[Path], allow_unsandboxed: bool) -> None:
        self.run = secrets.randbits(lineage.RUN_BITS) | 1
        self._root = root
        self._hidden = [root, root / ".env", *hidden] if root else hidden
        self._allow_unsandboxed = allow_unsandboxed
        self._starter: ThreadPoolExecutor | None = None
        self._serial = itertools.count()
        self._warned: set[str] = set()
        self._cache = (root or Path(tempfile.gettempdir(), f"colony-{self.run:x}")) / CACHE

    @staticmethod
    def environment(sandbox: Sandbox | None) -> dict[str, str]:
        """What a child starts from: the daemon's environment, or a minimal one if restricted."""
        if sandbox and sandbox.restricted:
            path = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"
            return {"PATH": path, "LANG": "C.UTF-8"}
        return dict(os.environ)

    @asynccontextmanager
    async def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: Path | str | None = None,
        sandbox: Sandbox | None = None,
        kill_grace: float,
    ) -> AsyncIterator[Child]:
        """Run a program, found on the `PATH` of `env`, which is its whole environment.

        Raises `SandboxError` or `OSError` if it did not start. Leaving the block, also by
        cancellation, is `Child.stop` with `kill_grace` seconds between TERM and KILL.
        """
        child = await self.start(argv, env=env, cwd=cwd, sandbox=sandbox, kill_grace=kill_grace)
        try:
            yield child
        finally:
            await child.aclose()

    async def start(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: Path | str | None = None,
        sandbox: Sandbox | None = None,
        kill_grace: float,
        pass_fds: Sequence[int] = (),
    ) -> Child:
        """`spawn` for a child that no one block owns. The caller must `aclose` it."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._starter is None:
            self._starter = ThreadPoolExecutor(1, "colony-children", self._leave_note)
        starter = self._starter

        def launch() -> tuple[Child, FdStream]:
            plan = self.limit(self.plan(sandbox), sandbox)
            order = (os.getpid(), self.run, plan, [*map(str, argv)], dict(env))
            try:
                process, (*pipes, reports) = starter.submit(_launch, order, cwd, pass_fds).result()
            except BaseException:
                self.release(plan)
                raise

            def end() -> None:
                lineage.end(self.run, process.pid, kill_grace)
                process.wait()
                self.release(plan)

            return Child(process, pipes, end), FdStream(reports)

        child, reports = await to_the_end(launch)
        try:
            async with reports:
                self._read_reports(b"".join([chunk async for chunk in reports]), argv[0])
        except BaseException:
            await child.aclose()
            raise
        return child

    def plan(self, sandbox: Sandbox | None, *, python: bool = False) -> Plan | None:
        """What a child must do to enter `sandbox`, or `SandboxError`. Blocks."""
        if not (sandbox and sandbox.restricted):
            return None
        plan, gaps = make_plan(
            sandbox, self._hidden, waivable=self._allow_unsandboxed, python=python
        )
        for cause in gaps:
            self.waive(cause)
        return plan

    def limit(self, plan: Plan | None, sandbox: Sandbox | None) -> Plan | None:
        """The plan for one child, with cgroups that `release` must remove. Blocks."""
        if not (plan and sandbox and sandbox.limits):
            return plan
        name = f"{_cgroup_prefix(self.run)}{next(self._serial)}"
        plan = plan.copy()
        try:
            plan["cgroups"] = cgroups.create(name, sandbox.limits, lineage.members(self.run))
        except SandboxError as error:
            self.waive(str(error))
        return plan

    def release(self, plan: Plan | None) -> None:
        cgroups.remove(plan["cgroups"] if plan else ())

    def waive(self, cause: str) -> None:
        """Go on without a part of a sandbox if the operator allows that, else `SandboxError`."""
        if not self._allow_unsandboxed:
            raise SandboxError(cause)
        if (kind := cause.partition(" /")[0]) not in self._warned:
            self._warned.add(kind)
            log.warning("sandbox_waived", cause=cause)

    def _read_reports(self, reports: bytes, program: str) -> None:
        ready = False
        for line in reports.decode().split("\n"):
            kind, _, text = line.partition(" ")
            if kind == "sandbox":
                raise SandboxError(text)
            if kind == "errno":
                raise OSError(int(text), os.strerror(int(text)), program)
            if kind == "waived":
                self.waive(text)
            ready |= kind == "ready"
        if not ready:
            raise OSError(errno.ECHILD, "the child died before the program started", program)

    def _leave_note(self) -> None:
        if self._root:
            try:
                daemon = f"{os.getpid()} {lineage.start_time(os.getpid())}"
                (self._root / NOTE).write_text(f"{self.run} {daemon}\n")
            except OSError as error:
                log.warning("children_not_recorded", cause=str(error))

    def _close(self) -> None:
        if self._starter:
            _clear(self.run)
            self._starter.shutdown()
        ours = self._cache / _run_folder(self.run) if self._root else self._cache.parent
        shutil.rmtree(ours, ignore_errors=True)
        if self._starter and self._root:
            with suppress(OSError):
                (self._root / NOTE).unlink()


@asynccontextmanager
async def open_children(
    root: Path | None, *, allow_unsandboxed: bool, hidden: Sequence[Path] = ()
) -> AsyncIterator[Children]:
    """Enter once for a colony. What a dead daemon left running in `root` is killed first.

    `hidden` names what restricted children must not read besides `root`, such as an env file
    kept elsewhere.
    """
    if root and (root / NOTE).exists():
        await to_the_end(lambda: _reap(root / NOTE))
    children = Children(root, hidden, allow_unsandboxed)
    try:
        yield children
    finally:
        if children._starter or children._cache.exists():
            await to_the_end(children._close)


def cache_folder(children: Children, name: str) -> Path:
    """A folder in the root that outlasts this run, but is in no backup. Blocks."""
    if not children._cache.exists():
        children._cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        (children._cache / ".gitignore").write_text("*\n")
    (folder := children._cache / name).mkdir(exist_ok=True)
    return folder.resolve()


def share_cache(children: Children, *roots: Path) -> None:
    """Let the colonies at these roots use what this one has installed or fetched. Blocks."""
    cache_folder(children, ENVIRONMENTS)
    kept = [path for path in children._cache.glob("*/") if not path.name.startswith("run-")]
    for root in roots:
        (root / CACHE).mkdir(mode=0o700, exist_ok=True)
        for path in filter(Path.is_dir, kept):
            (root / CACHE / path.name).symlink_to(path.resolve())


def temporary_folder(children: Children) -> Path:
    """A new folder, which is gone when this run ends, or else at the next boot. Blocks."""
    return Path(tempfile.mkdtemp(dir=cache_folder(children, _run_folder(children.run))))


def _reap(note: Path) -> None:
    with suppress(OSError, ValueError):
        run, daemon, started = note.read_text().split()
        # The note may have been copied here from a colony that is still running.
        if lineage.start_time(int(daemon)) != started:
            _clear(int(run))
            reap_below(folder := note.parent / CACHE / _run_folder(int(run)))
            shutil.rmtree(folder, ignore_errors=True)
        note.unlink()


def reap_below(folder: Path) -> None:
    """End what was left running by dead colonies in this temporary folder. Blocks."""
    for depth in range(3):
        for note in list(folder.glob("*/" * depth + NOTE)):
            _reap(note)


def _clear(run: int) -> None:
    if run > 0:
        lineage.end(run)
        cgroups.remove_all(_cgroup_prefix(run))


def _run_folder(run: int) -> str:
    return f"run-{run:x}"


def _cgroup_prefix(run: int) -> str:
    return f"colony-{run:x}-"


def _launch(
    order: tuple[object, ...], cwd: Path | str | None, pass_fds: Sequence[int]
) -> tuple[subprocess.Popen[bytes], list[int]]:
    """The launcher's process, and our ends of its stdin, stdout, stderr and reports."""
    with ExitStack() as always, ExitStack() as on_failure:
        ours, theirs = [], []
        for we_write in (True, False, False, False):
            ends = os.pipe()
            ours.append(ends[we_write])
            theirs.append(ends[not we_write])
            on_failure.callback(os.close, ours[-1])
            always.callback(os.close, theirs[-1])
        # In memory, not in argv or the launcher's environment, which others may read.
        file = always.enter_context(open(os.memfd_create("order"), "w+b"))
        file.write(marshal.dumps(order))  # type: ignore[arg-type]
        file.seek(0)
        passed = (file.fileno(), theirs[3])
        process = subprocess.Popen(
            [
                *standalone.command("colony.process.launcher", "-I", "-S", "-Xutf8"),
                *map(str, passed),
            ],
            stdin=theirs[0],
            stdout=theirs[1],
            stderr=theirs[2],
            pass_fds=(*passed, *pass_fds),
            env=standalone.environment(),
            cwd=cwd,
            start_new_session=True,
        )
        on_failure.pop_all()
        return process, ours
