"""The latest events, as server-sent events that every watcher reads at its own pace.

There is one ring for all, so a slow watcher costs no memory: it is told of the gap. The ring is
fed only while someone watches, and for long enough afterwards that they can come back.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import orjson
import trio

from colony.model.ids import new_id
from colony.model.json import JsonObject
from colony.model.message import Message
from colony.routing import Routed
from colony.runtime.core.feed import Event, Feed

KEPT_EVENTS = 8192
KEPT_SECONDS = 300
MAX_EVENT_BYTES = 4096
_BATCH = 256

# What is left of an event that is too large.
_ESSENTIAL = ("event", "id", "trace_id", "path", "from_path", "to_path", "outcome", "error_code")


class _Entry(NamedTuple):
    paths: tuple[str, ...]
    trace_id: str | None
    text: bytes


class EventLog:
    def __init__(self, traffic: Feed[Routed], events: Feed[Event]) -> None:
        self.watchers = 0
        self._traffic = traffic
        self._events = events
        self._feeds: ExitStack | None = None
        self._ring: dict[int, _Entry] = {}
        self._epoch = ""  # names one unbroken run of numbers
        self.last = 0
        self._left_at = 0.0
        self._news = trio.lowlevel.ParkingLot()

    def position(self, last_event_id: str | None) -> int:
        """Where a new watcher starts: after that event, or else now. -1 if it is unknown."""
        self._left_at = trio.current_time()
        if self._feeds is None:
            self._epoch, self.last, self._feeds = new_id().replace("-", ""), 0, ExitStack()
            self._feeds.enter_context(self._traffic.watched(self._routed))
            self._feeds.enter_context(self._events.watched(self._happened))
        if not last_event_id:
            return self.last
        epoch, _, number = last_event_id.partition("-")
        known = epoch == self._epoch and number.isdecimal() and len(number) < 20
        return int(number) if known and int(number) <= self.last else -1

    @contextmanager
    def watching(self) -> Iterator[None]:
        self.watchers += 1
        try:
            yield
        finally:
            self.watchers -= 1
            self._left_at = trio.current_time()

    async def wait(self, position: int) -> None:
        await (self._news.park() if position == self.last else trio.lowlevel.checkpoint())

    def read(self, position: int, prefix: str | None, trace_id: str | None) -> tuple[int, bytes]:
        """The matching events among the next few, and the position after them."""
        oldest = self.last - len(self._ring)
        if position < oldest:
            gap = {"event": "gap", "missed": oldest - position if position >= 0 else None}
            return oldest, self._encode(oldest, "gap", orjson.dumps(gap))
        end = min(self.last, position + _BATCH)
        entries = (self._ring[number] for number in range(position + 1, end + 1))
        return end, b"".join(
            entry.text
            for entry in entries
            if trace_id in (None, entry.trace_id)
            and (not prefix or not entry.paths or any(p.startswith(prefix) for p in entry.paths))
        )

    def close(self) -> None:
        if self._feeds is not None:
            self._feeds.close()
        self._feeds = None
        self._ring.clear()

    def _routed(self, routed: Routed) -> None:
        if self._expired():
            return
        for message in (*(message for message, _ in routed.hops), *routed.requests):
            self._add("message", _envelope(message), (message.sender, message.target))
        for dead in routed.dead:
            cause = {"error_code": dead.cause.value, "detail": dead.detail}
            data = _envelope(dead.message) | {"message_id": dead.message.id} | cause
            self._add("dead_letter", data, (dead.sender, dead.message.target))

    def _happened(self, event: Event) -> None:
        if not self._expired():
            data = {"path": event.path, "trace_id": event.trace_id, **event.data}
            # A mutation's path is its scope, and it may change anything below that.
            local = event.path is not None and event.kind != "mutation"
            self._add(event.kind, data, (str(event.path),) if local else ())

    def _expired(self) -> bool:
        if not self.watchers and trio.current_time() - self._left_at > KEPT_SECONDS:
            self.close()
        return self._feeds is None

    def _add(self, kind: str, data: JsonObject, paths: tuple[str, ...]) -> None:
        data = data | {"event": kind}
        try:
            encoded = orjson.dumps(data)
        except TypeError:
            encoded = b""
        if not 0 < len(encoded) <= MAX_EVENT_BYTES:
            kept = {key: data[key] for key in _ESSENTIAL if key in data}
            encoded = orjson.dumps(kept | {"truncated": True})
        self.last += 1
        text = self._encode(self.last, kind, encoded)
        self._ring[self.last] = _Entry(paths, data.get("trace_id"), text)
        self._ring.pop(self.last - KEPT_EVENTS, None)
        if self._news:
            self._news.unpark_all()

    def _encode(self, number: int, kind: str, data: bytes) -> bytes:
        name = "_".join(kind.split())
        return f"id: {self._epoch}-{number}\nevent: {name}\ndata: ".encode() + data + b"\n\n"


def _envelope(message: Message) -> JsonObject:
    return {
        "id": message.id,
        "trace_id": message.trace_id,
        "parent_message_id": message.parent_id,
        "from_path": message.sender,
        "to_path": message.target,
        "ttl": message.ttl,
        "hop": message.hop,
        "size_bytes": message.body.size,
        "created_at": message.created_at,
    }
