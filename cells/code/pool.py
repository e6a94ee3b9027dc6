"""The workers of one cell: made when a message needs one, and kept if its mode allows."""

import marshal

import trio
from attrs import frozen

from cells.code.forks import ForkServer
from cells.code.worker import Gone, Run, Worker
from colony.process import Plan, Sandbox, SandboxError, to_the_end

START_SECONDS = 60


@frozen
class Job:
    mode: str
    path: str | None
    source: str
    sandbox: Sandbox | None
    timeout: float


class Pool:
    def __init__(self, server: ForkServer, job: Job) -> None:
        self.idle: list[Worker] = []
        self._server = server
        self._job = job
        self._counted = job.mode != "resident"  # A resident would never give its place back.
        self._deadlines: dict[Worker, float] = {}  # of the busy ones
        self._busy = trio.Event()
        self._open = True
        self._plan: Plan | None = None
        self._compiled: bytes | None = None

    async def supervise(self, task_status: trio.TaskStatus[None]) -> None:
        """Kill what runs too long. When cancelled, end the idle workers.

        One timer serves all runs, because a cancel scope for each costs a tenth of a warm hop.
        """
        try:
            task_status.started()
            while True:
                if not self._deadlines:
                    self._busy = trio.Event()
                    await self._busy.wait()
                latest = trio.current_time() + self._job.timeout
                await trio.sleep_until(min(self._deadlines.values(), default=latest))
                for worker, deadline in list(self._deadlines.items()):
                    if deadline <= trio.current_time():
                        del self._deadlines[worker]
                        worker.kill()
        finally:
            self._open = False
            for worker in self.idle:
                worker.kill()
            while self.idle:
                await self._dismiss(self.idle.pop())

    async def run(self, document: bytes) -> Run | None:
        """`None` if it timed out. Raises `SandboxError` or `OSError` if nothing ran."""
        while True:
            kept = bool(self.idle)
            worker = self.idle.pop() if kept else await self._hire()
            self._deadlines[worker] = trio.current_time() + self._job.timeout
            self._busy.set()
            try:
                run = await worker.run(document)
                return None if worker.killed else run
            except Gone:
                if worker.killed:
                    return None
                if not kept:
                    raise
            finally:
                self._deadlines.pop(worker, None)
                if worker.reusable and self._open and not (self._counted and self._server.crowded):
                    self.idle.append(worker)
                else:
                    await self._dismiss(worker)

    async def _hire(self) -> Worker:
        """A worker that is inside its sandbox and has its script."""
        job, children = self._job, self._server.children
        if job.sandbox and job.sandbox.restricted and not self._plan:
            self._plan = await to_the_end(lambda: children.plan(job.sandbox, python=True))
        if self._counted:
            await self._server.places.acquire()
        worker, plan = Worker(), self._plan
        try:
            if job.sandbox and job.sandbox.limits:
                plan = worker.limited = await to_the_end(lambda: children.limit(plan, job.sandbox))
            # A restricted worker keeps the server's environment, which is the minimal one.
            env = None if plan else children.environment(None)
            source = "" if self._compiled else job.source
            setup = (plan, env, job.mode, worker.marker, job.path, source, self._compiled)
            with trio.move_on_after(START_SECONDS):
                encoded = marshal.dumps(setup)  # type: ignore[arg-type]
                refusal, waived, compiled = await worker.start(self._server, encoded)
                if refusal:
                    raise SandboxError(refusal)
                for cause in waived:
                    children.waive(cause)
                self._compiled = compiled or self._compiled
                return worker
            raise OSError(f"no process was ready after {START_SECONDS} seconds")
        except BaseException:
            await self._dismiss(worker)
            raise

    async def _dismiss(self, worker: Worker) -> None:
        await worker.stop()
        if self._counted:
            self._server.places.release()
        if worker.limited:
            await to_the_end(lambda: self._server.children.release(worker.limited))
