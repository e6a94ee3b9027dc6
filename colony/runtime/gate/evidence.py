"""What the log says of a change: failures and scores at its places, before and after.

It is all read from `colony.db` at each look, so a watch costs a message nothing.
"""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import apsw
import orjson
from attrs import frozen

from colony.evaluation.sequential import Sample
from colony.model.address import Address
from colony.model.edge import Edge
from colony.model.json import JsonObject, dumps_sorted
from colony.routing.edges import OutEdges
from colony.runtime.gate.cases import Evidence, Mean, Tally
from colony.storage import outcomes
from colony.storage.outcomes import Mark, Scored, Whose

_EARLIER_LETTERS = 100_000
_CROSSINGS_CHECKED = 2000
_EARLIER_TURNS = 1000
# Or a trifling change just before a harmful one would leave nothing to compare with.
_FEWEST_EARLIER_TURNS = 20
_WATCHED_TURNS = 10_000


class Baseline(NamedTuple):
    """The time before a change, with which its watch is compared."""

    since: float
    until: Mark
    steady_after: int  # the row of the log since which its cells had not changed


class Fork(NamedTuple):
    """The out-edges of a node that gained one."""

    is_hive: bool
    old: tuple[Edge, ...]
    new: tuple[Edge, ...]


@frozen
class Subject:
    """The change that is watched."""

    agent: str
    places: frozenset[Address]
    added: tuple[Edge, ...]
    forks: Mapping[Address, Fork]
    moved: Mapping[Address, Address]
    start: Mark
    baseline: Baseline


class Reading(NamedTuple):
    evidence: Evidence
    others_before: Tally
    others_during: Tally
    complete: bool  # no dead letter of the watch has been deleted or redriven
    scores: Mapping[str, tuple[Sample, Sample]]  # of others' turns, by check: before, and during


def read(
    connection: apsw.Connection,
    subject: Subject,
    end: Mark,
    crashes: int,
    timers: list[Address],
    unsettled: frozenset[str],
) -> Reading:
    start, agent, (since, until, _) = subject.start, subject.agent, subject.baseline
    whose: Whose = {
        "places": subject.places,
        "own": [agent, subject.moved.get(Address(agent), agent), *timers],
        "own_role": "" if agent.startswith("/") else "agent",
    }
    pairs = [(edge.source, edge.target) for edge in subject.added]
    traces = partial(outcomes.traces_between, connection, pairs=pairs, **whose)
    earliest = outcomes.seq_before(connection, since)
    opening = Mark(until.seq if earliest is None else earliest, until.letter - _EARLIER_LETTERS)
    before, during = traces(opening, until, int(since)), traces(start, end, 0)
    clean = [
        trace
        for trace, failed, crossed, others in during
        if crossed and others and not failed and trace not in unsettled
    ]
    ways = _Rerouter(subject)
    crossed = sum(ways.is_new_for(connection, trace) for trace in clean[:_CROSSINGS_CHECKED])
    letters = outcomes.letters_between(connection, start, end)
    scores = _scores(connection, subject, end, whose)
    means = {name: (_mean(was), _mean(now)) for name, (was, now) in scores.items()}
    return Reading(
        Evidence(_tally(before), _tally(during), crashes, crossed, means),
        _tally([row for row in before if row[3]]),
        _tally([row for row in during if row[3]]),
        complete=letters == end.letter - start.letter,
        scores=scores,
    )


def _scores(
    connection: apsw.Connection, subject: Subject, end: Mark, whose: Whose
) -> dict[str, tuple[Sample, Sample]]:
    """Turns are rarer than messages, so their baseline goes back as far as the cells were alike."""
    between, baseline = partial(outcomes.scores_between, connection, **whose), subject.baseline
    earlier = between(Mark(0, 0), baseline.until, _EARLIER_TURNS)
    kept = set([*dict.fromkeys(row.turn for row in earlier)][:_FEWEST_EARLIER_TURNS])
    before = [row for row in earlier if row.seq > baseline.steady_after or row.turn in kept]
    later = between(subject.start, end, _WATCHED_TURNS)
    during = [row for row in later if row.seq > subject.start.seq]

    def sample(rows: list[Scored], name: str) -> Sample:
        return Sample.of((row.channel, row.score) for row in rows if row.name == name)

    names = sorted({row.name for row in before})
    return {name: (sample(before, name), sample(during, name)) for name in names}


def _mean(sample: Sample) -> Mean:
    return Mean(sample.count, sample.mean if sample.count else None)


def _tally(traces: list[Any]) -> Tally:
    return Tally(len(traces), sum(failed for _, failed, _, _ in traces))


class _Rerouter:
    """The log names no edges, so each message is routed again, by the old ones and the new."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._added = {edge.id for edge in subject.added}
        self._compiled: dict[Address, tuple[OutEdges, OutEdges]] = {}

    def is_new_for(self, connection: apsw.Connection, trace: str) -> bool:
        """Whether an added edge did something to it that the old edges would not have done."""
        forks = self._subject.forks
        rows = outcomes.steps_after(connection, trace, self._subject.start.seq)
        for sender, target, arrived, emitted in rows:
            if target in forks and forks[target].is_hive and self._differs(target, arrived):
                return True
            if (
                sender in forks
                and emitted is not None
                and self._differs(sender, emitted or arrived)
            ):
                return True
        return False

    def _differs(self, source: Address, stored: str) -> bool:
        if source not in self._compiled:
            _, old_edges, new_edges = self._subject.forks[source]
            self._compiled[source] = OutEdges(old_edges), OutEdges(new_edges)
        headers: JsonObject = orjson.loads(stored)
        old, new = (e.fire(headers["context"], headers["hop"], []) for e in self._compiled[source])
        moved = self._subject.moved
        was = Counter(dumps_sorted([moved.get(e.target, e.target), *rest]) for e, *rest in old)
        now = Counter(dumps_sorted([edge.target, *rest]) for edge, *rest in new)
        return bool(now - was) and any(edge.id in self._added for edge, _, _ in new)
