"""One JSON value a line, as child processes speak it, read in bounded memory."""

from collections.abc import Callable

import orjson
import trio

from colony.model.json import Json, loads

MAX_LINE_BYTES = 16 * 1024 * 1024


class LineTooLong(Exception):
    """The reader passes over the rest of that line, so reading may go on."""

    def __init__(self, max_bytes: int, *, opens_object: bool) -> None:
        super().__init__(f"a line is longer than {max_bytes} bytes")
        self.opens_object = opens_object


class JsonLines:
    """`async for value in JsonLines(child.stdout)`. A cancelled read loses nothing.

    Blank lines are passed over. So is a line that is not JSON, after a call of `on_junk`.
    """

    def __init__(
        self,
        stream: trio.abc.ReceiveStream,
        *,
        on_junk: Callable[[bytes], object] = lambda line: None,
        max_bytes: int = MAX_LINE_BYTES,
    ) -> None:
        self._stream = stream
        self._on_junk = on_junk
        self._max_bytes = max_bytes
        self._buffer = bytearray()
        self._searched = 0
        self._skipping = False

    def __aiter__(self) -> "JsonLines":
        return self

    async def __anext__(self) -> Json:
        while (line := await self.line()) is not None:
            try:
                return loads(line)
            except orjson.JSONDecodeError:
                if line.strip():
                    self._on_junk(line)
        raise StopAsyncIteration

    async def line(self) -> bytes | None:
        """The next line without its ending, or `None` at the end of the stream."""
        while True:
            end = self._buffer.find(b"\n", self._searched)
            length = len(self._buffer) if end < 0 else end
            if self._skipping or length > self._max_bytes:
                reported, self._skipping = self._skipping, end < 0
                passed = self._take(length)
                if not reported:
                    raise LineTooLong(self._max_bytes, opens_object=passed.startswith(b"{"))
                if end >= 0:
                    continue
            elif end >= 0:
                return self._take(end)
            self._searched = len(self._buffer)
            if not (chunk := await self._stream.receive_some(65536)):
                return self._take(len(self._buffer)) if self._buffer else None
            self._buffer += chunk

    def _take(self, length: int) -> bytes:
        line = bytes(self._buffer[:length])
        del self._buffer[: length + 1]
        self._searched = 0
        return line.removesuffix(b"\r")
