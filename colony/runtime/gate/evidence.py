"""What the log says of a change: failures at its places before and after, and who used it.

It is all read from `colony.db` when the watch ends, so a watch costs a message nothing.
"""

import math
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import apsw
import orjson
from attrs import frozen

from colony.model.address import Address
from colony.model.edge import Edge
from colony.model.json import JsonObject, dumps_sorted
from colony.routing.edges import OutEdges
from colony.runtime.gate.cases import Evidence, Status, Tally
from colony.storage import outcomes
from colony.storage.outcomes import Mark

_EARLIER_LETTERS = 100_000
_CROSSINGS_CHECKED = 2000


class Baseline(NamedTuple):
    """The time before a change, with which its watch is compared."""

    since: float
    until: Mark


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


def read(
    connection: apsw.Connection,
    subject: Subject,
    end: Mark,
    crashes: int,
    timers: list[Address],
    unsettled: frozenset[str],
) -> Reading:
    start, agent, (since, until) = subject.start, subject.agent, subject.baseline
    own = [agent, subject.moved.get(Address(agent), agent), *timers]
    traces = partial(
        outcomes.traces_between,
        connection,
        places=subject.places,
        pairs=[(edge.source, edge.target) for edge in subject.added],
        own=own,
        own_role="" if agent.startswith("/") else "agent",
    )
    earliest = outcomes.seq_before(connection, since)
    opening = Mark(until.seq if earliest is None else earliest, until.letter - _EARLIER_LETTERS)
    before, during = traces(opening, until, int(since)), traces(start, end, 0)
    clean = [
        trace
        for trace, failed, crossed, others in during
        if crossed and others and not failed and trace not in unsettled
    ]
    ways = _Ways(subject)
    crossed = sum(ways.is_new_for(connection, trace) for trace in clean[:_CROSSINGS_CHECKED])
    letters = outcomes.letters_between(connection, start, end)
    return Reading(
        Evidence(_tally(before), _tally(during), crashes, crossed),
        _tally([row for row in before if row[3]]),
        _tally([row for row in during if row[3]]),
        complete=letters == end.letter - start.letter,
    )


def conclude(reading: Reading, least: int) -> tuple[Status, str]:
    seen = reading.evidence
    before, during = seen.before, seen.during
    if max(during.messages, seen.crashes) < max(least, 1):
        return "inconclusive", f"{during.messages} messages passed, and it takes {max(least, 1)}"
    rates = (
        f"{during.failed} of {during.messages} messages failed,"
        f" against {before.failed} of {before.messages} before"
    )
    # The agent's own clean traffic must not drown the failures of others.
    pairs = ((before, during), (reading.others_before, reading.others_during))
    if any(_worse(was, now, deviations=2) for was, now in pairs):
        return "failure", rates
    if seen.crashes:
        return "failure", f"cells that had been sound crashed {seen.crashes} times"
    if any(_worse(was, now, deviations=0) for was, now in pairs):
        return "inconclusive", f"{rates}, which may be chance"
    if not reading.complete:
        return "inconclusive", "dead letters were deleted or redriven meanwhile"
    used = f"{seen.crossed} clean messages of others took a new way"
    if seen.crossed < max(least, 1):
        return "inconclusive", f"{used}, and it takes {max(least, 1)}"
    return "success", used


def _worse(before: Tally, during: Tally, deviations: float) -> bool:
    """Whether more failed than the earlier rate explains. After a clean time, one is enough."""
    rate = before.failed / max(before.messages, 1)
    expected = during.messages * rate
    return during.failed > expected + deviations * math.sqrt(expected * (1 - rate)) + 1e-9


def _tally(traces: list[Any]) -> Tally:
    return Tally(len(traces), sum(failed for _, failed, _, _ in traces))


class _Ways:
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
