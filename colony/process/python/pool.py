"""The workers of one program. One takes all requests, until it dies or a request hangs in it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import structlog
import trio

from colony.model.json import Json, JsonObject
from colony.model.structure import Invalid
from colony.process.children import Children
from colony.process.python.program import Program, build
from colony.process.python.worker import Worker, WorkerError
from colony.process.sandbox import Sandbox

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

# With this many, a worker in which a request hangs goes on taking others.
MAX_WORKERS = 4


class Workers:
    """`options` go to the program's service. `run` must be under way for `ask` to work."""

    def __init__(
        self,
        children: Children,
        program: Program,
        options: JsonObject,
        log: "FilteringBoundLogger",
    ) -> None:
        self._children = children
        self._program = program
        self._options = options
        self._log = log
        self._workers: list[Worker] = []

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Cancelling it ends every worker."""
        async with trio.open_nursery() as self._nursery:
            task_status.started()
            await trio.sleep_forever()

    async def ask(self, request: Json, timeout: float) -> Json:
        """The service's reply, not yet redacted, or `WorkerError`.

        `timeout` is in seconds, and does not count the start of a worker.
        """
        worker = self._current()
        if not worker.settled.is_set():
            await worker.settled.wait()
            return await worker.ask(request, timeout)
        try:
            return await worker.ask(request, timeout)
        except WorkerError as error:
            if error.reason != "not_started":
                raise
        # It had died unnoticed, before it could read the request.
        return await self.ask(request, timeout)

    def _current(self) -> Worker:
        if self._workers:
            last = self._workers[-1]
            if not (last.ending or (last.hung and len(self._workers) < MAX_WORKERS)):
                return last
        self._workers.append(worker := Worker(self._program, self._log))
        self._nursery.start_soon(self._keep, worker)
        return worker

    async def _keep(self, worker: Worker) -> None:
        try:
            await worker.run(self._children, self._options)
        finally:
            self._workers.remove(worker)


async def prepare(
    children: Children,
    directory: Path,
    service: str,
    *,
    file: str | None = None,
    source: str | None = None,
    env: Mapping[str, str] | None = None,
    sandbox: Sandbox | None = None,
) -> tuple[Program, Json]:
    """The program in `file` or `source`, and what its service says of it, without secrets.

    Raises `Invalid`, with file and line. Without `sandbox`, a worker has the network, its copy of
    `directory` to read, and a temporary folder to write.
    """
    try:
        program = await build(children, directory, service, file, source, env or {}, sandbox)
    except OSError as error:
        raise Invalid("", f"cannot prepare the module: {error}") from None
    worker = Worker(program, structlog.get_logger().bind(module=program.entry))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(worker.run, children, {})
        await worker.settled.wait()
        fault = worker.ending
        worker.stop()
    if fault:
        raise Invalid("", fault)
    return program, _without_secrets(worker.description, program)


def _without_secrets(value: Json, program: Program) -> Json:
    """A default such as `token=os.environ["TOKEN"]` would otherwise go out in a schema."""
    if isinstance(value, dict):
        return {key: _without_secrets(item, program) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_secrets(item, program) for item in value]
    return program.secrets.out_of_result(value) if isinstance(value, str) else value
