"""`bash`: run one command with `/bin/sh`. A command that fails is still an answer."""

from collections.abc import Sequence
from typing import ClassVar

import trio
from attrs import frozen

from colony.cell import (
    DEFAULT_MAX_BYTES,
    CellError,
    JsonObject,
    Power,
    ToolCell,
    ToolResult,
    ToolSpec,
    at_least,
    param,
    structure,
)
from colony.process import Child, Output, Sandbox, SandboxError, process_powers, transcript

# The kernel takes no longer argument.
MAX_COMMAND_BYTES = 131_071
KILL_GRACE = 1.0


@frozen
class Params:
    max_concurrency: int = param(doc="Commands at once.", default=4, check=at_least(1))
    external_timeout_ms: int = param(
        doc="How long one command may take.", default=60_000, check=at_least(1)
    )
    max_bytes: int = param(
        doc="Output past this size is cut.", default=DEFAULT_MAX_BYTES, check=at_least(1)
    )
    sandbox: Sandbox | None = param(doc="What a command may reach.", default=None)


def _command_fault(command: str) -> str | None:
    if not 0 < len(command.encode()) <= MAX_COMMAND_BYTES:
        return f"must have 1 to {MAX_COMMAND_BYTES} bytes"
    return "must not contain NUL" if "\0" in command else None


@frozen
class Request:
    command: str = param(doc="A shell command.", check=_command_fault)


class BashCell(ToolCell[Params]):
    params_class = Params
    operation = "bash"
    error_hop: ClassVar[JsonObject] = {"had_stderr": False}
    harmless_params = ("max_concurrency", "external_timeout_ms", "max_bytes")

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        return [Power("shell", "runs commands"), *process_powers(params.sandbox)]

    @classmethod
    def tool_specs(cls, params: Params) -> Sequence[ToolSpec]:
        description = (
            "Run a command with /bin/sh and get its output. Each call has a new shell and no "
            "input, so a `cd` or a variable does not carry over. Background jobs end with the "
            f"command, which may take {params.external_timeout_ms / 1000:g} seconds."
        )
        return [ToolSpec("", description, (Request,))]

    @property
    def concurrency(self) -> int:
        return self.params.max_concurrency

    async def call(self, arguments: JsonObject) -> ToolResult:
        command = structure(Request, arguments).command
        children, sandbox = self.context.children, self.params.sandbox
        try:
            async with children.spawn(
                ["/bin/sh", "-c", command],
                env=children.environment(sandbox),
                sandbox=sandbox,
                kill_grace=KILL_GRACE,
            ) as shell:
                return await self._collect(shell)
        except SandboxError as error:
            raise CellError("io_error", f"sandbox not applied: {error}") from None
        except OSError as error:
            raise CellError("io_error", f"the shell could not be started: {error}") from None

    async def _collect(self, shell: Child) -> ToolResult:
        """Ends with the shell, not with its pipes, which a background job may hold open."""
        limit, timeout_ms = self.params.max_bytes, self.params.external_timeout_ms
        stdout, stderr = Output(limit), Output(limit)
        pipes = ((stdout, shell.stdout.fileno()), (stderr, shell.stderr.fileno()))
        await shell.stdin.aclose()
        async with trio.open_nursery() as readers:
            for output, fd in pipes:
                readers.start_soon(output.follow, fd)
            with trio.move_on_after(timeout_ms / 1000):
                await shell.wait()
            readers.cancel_scope.cancel()
        if (exit_code := shell.returncode) is None:
            raise CellError("timeout", f"command timed out after {timeout_ms} ms", exit_code=-1)
        await shell.stop()
        for output, fd in pipes:
            output.read_rest(fd)
            output.redact(self.context.secrets.in_results)
        text, size = transcript(stdout, stderr, limit)
        hop = {"exit_code": max(exit_code, -1), "had_stderr": stderr.total > 0}
        return ToolResult(text, hop | size, f"exit code {hop['exit_code']}" if exit_code else "")
