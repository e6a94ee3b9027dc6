"""How a page's socket carries a call to a `voice` cell. No audio enters a mailbox on the way."""

from collections.abc import Awaitable, Callable
from typing import Protocol, runtime_checkable

from colony.model.json import Json, JsonObject

__all__ = ["CallRefused", "Calls", "Line"]


class CallRefused(Exception):
    """The text is shown to the caller."""


class Line(Protocol):
    """The caller's end of one call. Bytes are audio; any other value is a parsed text frame."""

    async def receive(self) -> Json | bytes:
        """The caller's next frame, or `HungUp`."""

    async def send(self, frame: JsonObject | bytes) -> None:
        """Waits while the caller does not read. Raises `HungUp` once the call is over."""

    async def close(self, code: int = 1000, reason: str = "") -> None:
        """End the call with a WebSocket close code. Quick, and safe to repeat."""


@runtime_checkable
class Calls(Protocol):
    """The `Mount.service` of a cell that takes calls."""

    def dial(self, session: str, options: JsonObject) -> Callable[[Line], Awaitable[None]]:
        """Check the caller's `mode`, `sample_rate` and `encoding`, or raise `CallRefused`.

        Nothing starts until the result is awaited. That runs the call in the caller's task, which
        may be cancelled at any time, and returns when the call is over or its cell stops.
        """
