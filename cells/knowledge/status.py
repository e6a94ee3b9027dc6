"""The cell's lines in `/health`, put together from what each of its parts has to say."""

import math

import trio

from colony.cell import CellContext

LOG_SECONDS = 5


class Status:
    def __init__(self, context: CellContext) -> None:
        self._context = context
        self._troubles: dict[str, str] = {}
        self._work: dict[str, str] = {}
        self._logged = -math.inf

    def trouble(self, part: str, text: str) -> None:
        if self._troubles.get(part) != text:
            self._context.log.warning(text)
        self._work.pop(part, None)
        self._troubles[part] = text
        self._show()

    def progress(self, part: str, text: str) -> None:
        if part not in self._work or trio.current_time() > self._logged + LOG_SECONDS:
            self._logged = trio.current_time()
            self._context.log.info(text)
        self._work[part] = text
        self._show()

    def fine(self, part: str) -> None:
        self._troubles.pop(part, None)
        self._work.pop(part, None)
        self._show()

    def _show(self) -> None:
        self._context.progress("; ".join(self._work.values()) or None)
        if self._troubles:
            self._context.unhealthy("; ".join(self._troubles.values()))
        else:
            self._context.healthy()
