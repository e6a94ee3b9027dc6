"""Listening to a child that runs for long: its frames, and why it did not start or has ended."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import trio

from colony.model.json import JsonObject
from colony.model.redaction import redact
from colony.process.json_lines import JsonLines, LineTooLong
from colony.process.sandbox import SandboxError

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


class Frames:
    """The JSON objects on a child's stdout. Any other line is skipped, and the first is logged.

    `on_too_long` is awaited for each line that opens an object and is skipped for its length.
    """

    def __init__(
        self,
        stdout: trio.abc.ReceiveStream,
        log: "FilteringBoundLogger",
        *,
        on_too_long: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._on_too_long = on_too_long
        self._lines = JsonLines(stdout, on_junk=lambda line: self.skip("it is not JSON"))
        self._log = log
        self.skipped = 0

    def skip(self, why: str) -> None:
        if not self.skipped:
            self._log.warning("skipped a line of the child's output", reason=why)
        self.skipped += 1

    def __aiter__(self) -> "Frames":
        return self

    async def __anext__(self) -> JsonObject:
        while True:
            try:
                if isinstance(frame := await anext(self._lines), dict):
                    return frame
                self.skip("it is no JSON object")
            except LineTooLong as error:
                self.skip(str(error))
                if error.opens_object and self._on_too_long:
                    await self._on_too_long()


class LastWords:
    """Drains a child's stderr, so that it never blocks, and keeps the end."""

    _KEPT = 16_384

    def __init__(self, secrets: list[str]) -> None:
        self._secrets = secrets
        self._tail = b""
        self._cut = False
        self._ended = trio.Event()

    async def drain(self, stderr: trio.abc.ReceiveStream) -> None:
        async for chunk in stderr:
            self._cut |= len(self._tail) + len(chunk) > self._KEPT
            self._tail = (self._tail + chunk)[-self._KEPT :]
        self._ended.set()

    async def explain(self, program: str, code: int | None) -> str:
        """How a child that has been stopped came to its end."""
        with trio.move_on_after(1):
            await self._ended.wait()
        ending = f"was ended by signal {-code}" if code and code < 0 else f"exited with code {code}"
        # Half a secret would not be recognised, so a line whose start is gone is left out.
        tail = self._tail.partition(b"\n")[2] if self._cut else self._tail
        said = redact(tail.decode(errors="replace"), self._secrets).strip()[-500:]
        return f"{program} {ending}: {said}" if said else f"{program} {ending}"


def start_failure(program: str, error: OSError | SandboxError) -> str:
    if isinstance(error, SandboxError):
        return f"sandbox not applied: {error}"
    return f"cannot start {program}: {error.strerror} ({error.filename})"
