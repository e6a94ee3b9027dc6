"""What has happened since the start, counted for `/metrics`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from colony.model.message import Cause
from colony.routing import Routed
from colony.runtime.core.feed import Event, Feed

USAGE = ("tokens_prompt", "tokens_completion", "tokens_cached", "cost")


class Counters:
    def __init__(self) -> None:
        self.requests: Counter[tuple[str, int]] = Counter()  # by route and status
        # Prometheus sees no increase in a series that is born at 1, so these start at 0.
        self.dead_letters = Counter({cause.value: 0 for cause in Cause})
        self.mutations = Counter(committed=0, rejected=0)
        self.usage: defaultdict[tuple[str, str], float] = defaultdict(float)  # by key and cell

    @contextmanager
    def counting(self, traffic: Feed[Routed], events: Feed[Event]) -> Iterator[None]:
        with traffic.watched(self._routed), events.watched(self._happened):
            yield

    def _routed(self, routed: Routed) -> None:
        for dead in routed.dead:
            self.dead_letters[dead.cause.value] += 1
        emitted = routed.emitted
        if emitted is not None and "model" in emitted.hop and emitted.reply_to:
            for key in USAGE:
                if type(amount := emitted.hop.get(key)) in (int, float):
                    self.usage[key, emitted.reply_to] += amount  # type: ignore[operator]

    def _happened(self, event: Event) -> None:
        if event.kind == "mutation":
            self.mutations[str(event.data.get("outcome"))] += 1
