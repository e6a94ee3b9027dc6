"""The Prometheus text. Gauges are read from the colony at the moment of the scrape."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from attrs import frozen
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from colony.runtime.supervision.supervisor import Supervisor
from colony.surface.routes import Service

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_STATES = ("awake", "asleep", "paused", "inactive", "failed")


def render(service: Service) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Collector(service))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


@frozen(eq=False)
class _Collector:
    service: Service

    def collect(self) -> Iterator[Metric]:
        colony, counters = self.service.colony, self.service.counters
        cells = [colony.supervisors.of(node) for node in colony.topology.cells()]
        # A series for each of 10,000 idle cells would say nothing, so zeros are left out.
        queued = {
            supervisor.node.address: supervisor.mailbox.depth
            for supervisor in cells
            if supervisor.mailbox.depth
        }
        restarts = {
            supervisor.node.address: supervisor.restarts
            for supervisor in cells
            if supervisor.restarts
        }
        tokens = {
            (key.removeprefix("tokens_"), cell): amount
            for (key, cell), amount in counters.usage.items()
            if key != "cost"
        }
        cost = {cell: amount for (key, cell), amount in counters.usage.items() if key == "cost"}
        states = dict.fromkeys(_STATES, 0) | Counter(map(_state, cells))
        logged = colony.dispatcher.last_seq - colony.dispatcher.boot_seq
        yield _counter("messages", "Arrivals at cells and hives.", {(): logged})
        yield _counter("dead_letters", "Messages that died.", counters.dead_letters, "error_code")
        yield _counter("mutations", "Verdicts on mutations.", counters.mutations, "outcome")
        yield _counter("cell_restarts", "Restarts after a crash.", restarts, "path")
        yield _counter("llm_tokens", "Tokens that providers reported.", tokens, "kind", "path")
        yield _counter("llm_cost", "Cost that providers reported.", cost, "path")
        for index, name, text in (
            (0, "check_turns", "Turns that a check scored."),
            (1, "check_score", "The sum of their scores."),
        ):
            scored = {key: total[index] for key, total in colony.scorer.totals.items()}
            yield _counter(name, text, scored, "check", "graph_version")
        yield _counter("http_requests", "Answered requests.", counters.requests, "route", "status")
        yield _gauge("cells", "Cells by state.", states, "state")
        yield _gauge("mailbox_depth", "Unfinished deliveries of a cell.", queued, "path")
        for name, text, value in (
            ("queued_messages", "Unfinished deliveries of all cells.", sum(queued.values())),
            ("graph_version", "Committed mutations.", colony.topology.version),
            ("journal_backlog", "Changes waiting for their commit.", colony.journal.backlog),
            ("journal_fault", "1 while colony.db cannot be written.", bool(colony.journal.fault)),
            ("event_watchers", "Open event streams.", self.service.events.watchers),
        ):
            yield _gauge(name, text, {(): value})


def _state(supervisor: Supervisor) -> str:
    if supervisor.failed:
        return "failed"
    if not supervisor.node.active:
        return "inactive"
    if supervisor.paused:
        return "paused"
    return "awake" if supervisor.running else "asleep"


def _counter(name: str, text: str, values: Mapping[Any, float], *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"colony_{name}", text, labels=labels), values)


def _gauge(name: str, text: str, values: Mapping[Any, float], *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"colony_{name}", text, labels=labels), values)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[Any, float]) -> Metric:
    for key, value in values.items():
        labels: Sequence[object] = key if isinstance(key, tuple) else (key,)
        family.add_metric(list(map(str, labels)), value)
    return family
