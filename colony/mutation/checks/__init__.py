"""The checks on the graph that a diff would leave. Each starts from what the diff touches."""

from collections.abc import Callable, Iterable

from colony.model.violation import Violation
from colony.mutation.change import Change
from colony.mutation.checks import (
    doors,
    drains,
    endpoints,
    headers,
    lane_terms,
    offers,
    ports,
    stated,
)
from colony.mutation.findings import Stage

_CHECKS: tuple[tuple[Stage, Callable[[Change], Iterable[Violation]]], ...] = (
    (Stage.BOUNDARY, ports.check),
    (Stage.BOUNDARY, stated.check),
    (Stage.BOUNDARY, lane_terms.check),
    (Stage.HEADERS, headers.check),
    (Stage.REQUIRED_DRAINS, drains.check),
    (Stage.DOORS, doors.check),
    (Stage.OFFERS, offers.check),
)


def check_graph(change: Change) -> None:
    findings = change.draft.findings
    if not findings.failed_before(Stage.EDGE_ENDPOINTS):
        findings.add(Stage.EDGE_ENDPOINTS, endpoints.check(change))
    # Where a new node's declarations could not be read, any verdict on them would be a guess.
    for stage, check in () if change.draft.broken else _CHECKS:
        if not findings.failed_before(stage):
            findings.add(stage, check(change))
