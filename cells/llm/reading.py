"""A 2xx reply, piece by piece, into one document.

The first byte tells JSON from server-sent events: providers stream when not asked to, answer whole
when asked to stream, and leave out the content type.
"""

from __future__ import annotations

import codecs
from collections.abc import Callable
from typing import Protocol

import orjson

from cells.llm.failures import Failure, bad_reply
from colony.cell import Json, JsonObject, loads
from colony.toolkit.http import MAX_REPLY_BYTES, TooLarge

# Each token comes wrapped in some hundred bytes.
MAX_STREAM_BYTES = 4 * MAX_REPLY_BYTES
_OPENING_BYTES = 262_144


class Stream(Protocol):
    ended: bool

    def take(self, event: JsonObject, /) -> str: ...

    def done(self) -> None: ...

    def document(self) -> JsonObject | None: ...


class Reader:
    def __init__(self, stream: Stream, on_text: Callable[[str], None]) -> None:
        self._stream = stream
        self._on_text = on_text
        self._streamed: bool | None = None
        self._opening = b""  # shown if the reply turns out to be neither
        self._unread = bytearray()
        self._data = bytearray()  # of the event being read
        self._any_event = False

    @property
    def ended(self) -> bool:
        return self._stream.ended

    def feed(self, piece: bytes) -> None:
        if self._streamed is None:
            # Wait for a whole byte-order mark, and for something after it.
            start = bytes(self._unread + piece)
            piece = start.removeprefix(codecs.BOM_UTF8).lstrip()
            if not piece or codecs.BOM_UTF8.startswith(start):
                self._unread = bytearray(start[: len(codecs.BOM_UTF8)])
                return
            self._unread = bytearray()
            self._streamed = not piece.startswith((b"{", b"["))
        if not self._any_event:
            self._opening += piece[: _OPENING_BYTES - len(self._opening)]
        if self._streamed and b"\n" in piece:
            *lines, self._unread = (self._unread + piece).split(b"\n")
            self._on_text("".join(map(self._line, lines)))
        else:
            self._unread += piece
        if len(self._unread) + len(self._data) > MAX_REPLY_BYTES:
            raise TooLarge(MAX_REPLY_BYTES)

    def document(self) -> JsonObject:
        """Call once the body has ended."""
        if self._streamed is None:
            raise bad_reply("the reply is empty")
        if not self._streamed:
            return _object(self._unread, "the reply")
        self._on_text(self._line(self._unread) + self._line(b""))
        if not self._any_event:
            opening = self._opening.decode(errors="replace")
            raise bad_reply(f"the reply is neither JSON nor a stream of events: {opening}")
        if (document := self._stream.document()) is None:
            detail = "the stream is cut off before its end"
            raise Failure("provider_error", "wire", detail, retryable=True)
        return document

    def _line(self, line: bytes | bytearray) -> str:
        if self.ended:
            return ""
        if line.startswith(b"data:"):
            self._data += line[5:] + b"\n"
        if line.strip():
            return ""
        data, self._data = self._data.strip(), bytearray()
        if not data:
            return ""
        self._any_event = True
        if data == b"[DONE]":
            self._stream.done()
            return ""
        return self._stream.take(_object(data, "an event of the stream"))


def _object(content: bytearray, what: str) -> JsonObject:
    try:
        value: Json = loads(content.decode(errors="replace"))
    except orjson.JSONDecodeError as error:
        raise bad_reply(f"{what} is cut off or not JSON: {error}") from None
    match value:
        case dict():
            return value
        case [{"error": _} as first, *_]:
            return dict(first)
    raise bad_reply(f"{what} is not a JSON object")
