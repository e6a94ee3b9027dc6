"""The frames of Phoenix channels 2.0.0: a JSON array as text, or a packed header before bytes."""

from __future__ import annotations

from typing import NamedTuple

import orjson

from colony.cell import Json, JsonObject, dumps, is_storable

_PUSH = 0
_LONGEST_FIELD = 255  # the binary header gives each length one byte


class Frame(NamedTuple):
    join_ref: str | int | None
    ref: str | int | None
    topic: str
    event: str
    payload: Json  # bytes in a binary frame

    @classmethod
    def from_text(cls, text: str) -> Frame | None:
        """`None` if it is malformed."""
        try:
            parsed = orjson.loads(text)
        except orjson.JSONDecodeError:
            return None
        match parsed:
            case [str() | int() | None, str() | int() | None, str(), str(), _]:
                fits = len(str(parsed[0]).encode()) <= _LONGEST_FIELD and is_storable(parsed)
                return cls(*parsed) if fits else None
        return None

    @classmethod
    def from_bytes(cls, data: bytes) -> Frame | None:
        if len(data) < 5 or data[0] != _PUSH or len(data) < 5 + sum(data[1:5]):
            return None
        fields, at = [], 5
        for size in data[1:5]:
            fields.append(data[at : at + size].decode(errors="replace"))
            at += size
        join_ref, ref, topic, event = fields
        return cls(join_ref, ref, topic, event, data[at:])

    @property
    def members(self) -> JsonObject:
        return self.payload if isinstance(self.payload, dict) else {}

    def ok(self, response: JsonObject | None = None) -> str:
        return self._reply("ok", response or {})

    def error(self, reason: str) -> str:
        return self._reply("error", {"reason": reason})

    def push(self, event: str, payload: Json) -> str:
        """For the channel that this frame joined."""
        return dumps([self.join_ref, None, self.topic, event, payload])

    def push_bytes(self, event: str, data: bytes) -> bytes:
        join_ref = "" if self.join_ref is None else str(self.join_ref)
        fields = [field.encode() for field in (join_ref, self.topic, event)]
        return bytes([_PUSH, *map(len, fields)]) + b"".join(fields) + data

    def closed(self) -> str:
        return dumps([self.join_ref, self.join_ref, self.topic, "phx_close", {}])

    def _reply(self, status: str, response: JsonObject) -> str:
        payload = {"status": status, "response": response}
        return dumps([self.join_ref, self.ref, self.topic, "phx_reply", payload])


class Refused(Exception):
    """The text is the `reason` of an error reply."""
