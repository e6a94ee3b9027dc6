"""What happens in a colony, for whoever watches. Watchers run inline, so they must be quick."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

import structlog

from colony.model.json import JsonObject

T = TypeVar("T")

log = structlog.get_logger("feed")


class Event(NamedTuple):
    kind: str
    data: JsonObject
    path: str | None = None
    trace_id: str | None = None


class Feed(Generic[T]):
    def __init__(self) -> None:
        self._watchers: tuple[Callable[[T], None], ...] = ()

    def publish(self, item: T) -> None:
        for watcher in self._watchers:
            try:
                watcher(item)
            except Exception:
                log.exception("watcher_failed")

    def watch(self, watcher: Callable[[T], None]) -> None:
        self._watchers = (*self._watchers, watcher)

    @contextmanager
    def watched(self, watcher: Callable[[T], None]) -> Iterator[None]:
        self.watch(watcher)
        try:
            yield
        finally:
            self._watchers = tuple(other for other in self._watchers if other is not watcher)
