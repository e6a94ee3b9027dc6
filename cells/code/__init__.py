"""`code`: a Python script that reads one JSON document and prints what the cell emits."""

from collections.abc import Sequence
from typing import Literal

import orjson
import trio
from attrs import frozen

from cells.code.documents import read_output, visible, write_input
from cells.code.forks import fork_server
from cells.code.pool import Job, Pool
from colony.cell import (
    Cell,
    CellContext,
    CellError,
    Delivery,
    Emission,
    Invalid,
    Power,
    Replay,
    Stopwatch,
    at_least,
    not_empty,
    param,
    result_turn,
)
from colony.process import Sandbox, SandboxError, process_powers

LOGGED_STDERR_BYTES = 8192


@frozen
class Params:
    runner: Literal["python3"] = param(doc="The interpreter, which is the daemon's own.")
    script_inline: str | None = param(doc="The script's source.", default=None, secret=True)
    script_path: str | None = param(
        doc="The script's file, in place of `script_inline`.", default=None, check=not_empty
    )
    runner_mode: Literal["cold", "warm", "resident"] = param(
        doc="A new process for each message, kept processes, or one that keeps its globals.",
        default="cold",
    )
    max_concurrency: int | None = param(
        doc="Messages at once: 4 unless set, and always 1 if `resident`.",
        default=None,
        check=at_least(1),
    )
    external_timeout_ms: int = param(
        doc="How long one run may take.", default=60_000, check=at_least(1)
    )
    sandbox: Sandbox | None = param(doc="What the script may reach.", default=None)

    def __attrs_post_init__(self) -> None:
        if (self.script_inline is None) == (self.script_path is None):
            raise Invalid("script_inline", "give exactly one of script_inline and script_path")
        if self.runner_mode == "resident" and self.max_concurrency not in (None, 1):
            raise Invalid("max_concurrency", "must be 1 when runner_mode is 'resident'")


class CodeCell(Cell[Params]):
    params_class = Params
    replay = Replay.REPEAT
    checks_emits = True
    harmless_params = ("runner", "runner_mode", "max_concurrency", "external_timeout_ms")
    code_params = ("script_inline",)
    open_params = True

    def __init__(self, params: Params, context: CellContext) -> None:
        super().__init__(params, context)
        self._visible_params = orjson.Fragment(orjson.dumps(visible(context.raw_params)))

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        powers = process_powers(params.sandbox)
        if params.script_path:
            powers.append(Power("files", "runs the file at its script_path", acts=False))
        return powers

    @property
    def concurrency(self) -> int:
        return 1 if self.params.runner_mode == "resident" else self.params.max_concurrency or 4

    @property
    def may_sleep(self) -> bool:
        return not (self.params.runner_mode == "resident" and self._pool.idle)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        params = self.params
        job = Job(
            mode=params.runner_mode,
            path=params.script_path,
            source=(params.script_inline or "").removeprefix("\ufeff"),
            sandbox=params.sandbox,
            timeout=params.external_timeout_ms / 1000,
        )
        async with fork_server(self.context.children) as server:
            self._pool = Pool(server, job)
            await self._pool.supervise(task_status)

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        stopwatch = Stopwatch()
        try:
            run = await self._pool.run(write_input(delivery, self._visible_params))
            if run is None:
                raise CellError("script_timeout", "script timed out", duration_ms=stopwatch.ms)
            if run.stderr.total:
                run.stderr.redact(self.context.secrets.in_errors)
            if run.exit_code and not run.overflowed:
                run.stdout.redact(self.context.secrets.in_errors)
            if run.stderr.total and not run.exit_code:
                text = run.stderr.head[:LOGGED_STDERR_BYTES].decode(errors="replace")
                self.context.log.warning("script_stderr", stderr=text)
            return read_output(run, self.context.contract, stopwatch.ms)
        except SandboxError as error:
            return [_failure(CellError("io_error", f"sandbox not applied: {error}"))]
        except OSError as error:
            return [_failure(CellError("io_error", f"the script could not be started: {error}"))]
        except CellError as error:
            return [_failure(error)]


def _failure(error: CellError) -> Emission:
    hop = {"finish_reason": "error", "error_code": error.code, **error.hop}
    return Emission(hop, {"messages": [result_turn(error.text, "")]})
