"""Which traces still have a message queued or running."""

import trio


class Traces:
    def __init__(self) -> None:
        self._open: dict[str, int] = {}
        self._awaited: dict[str, trio.Event] = {}

    def opened(self, trace_id: str, count: int = 1) -> None:
        self._open[trace_id] = self._open.get(trace_id, 0) + count

    def closed(self, trace_id: str) -> None:
        if (left := self._open.pop(trace_id) - 1) > 0:
            self._open[trace_id] = left
        elif (event := self._awaited.pop(trace_id, None)) is not None:
            event.set()

    def is_open(self, trace_id: str) -> bool:
        return trace_id in self._open

    def all_open(self) -> list[str]:
        return list(self._open)

    async def settled(self, trace_id: str) -> None:
        """Return once all of the trace is finished and committed."""
        if trace_id in self._open:
            await self._awaited.setdefault(trace_id, trio.Event()).wait()
