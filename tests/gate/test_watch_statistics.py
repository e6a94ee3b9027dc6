"""How often a watch is wrong, by seeded simulation of its own functions and defaults."""

import random

import pytest

from colony.evaluation.sequential import Sample
from colony.model.settings import GateSettings
from colony.runtime.gate.cases import Evidence, Tally
from colony.runtime.gate.conclusion import conclude, harm
from colony.runtime.gate.evidence import Reading
from colony.runtime.gate.watches import LOOKS

LEAST = GateSettings().watch_min_messages
RUNS = 400


def traffic(rng, count, errors, passes):
    """Each turn: whether it failed, and its scores. An error fails every check."""
    failures = [rng.random() < errors for _ in range(count)]
    return [(bad, [not bad and rng.random() < rate for rate in passes]) for bad in failures]


def side(turns, checks):
    samples = [Sample.of_errors(sum(not s[n] for _, s in turns), len(turns)) for n in range(checks)]
    return Tally(len(turns), sum(bad for bad, _ in turns)), samples


def fails(before, during, looks):
    checks = len(before[0][1])
    was, old = side(before, checks)
    for look in range(1, looks + 1):
        now, new = side(during[: len(during) * look // looks], checks)
        scores = dict(enumerate(zip(old, new, strict=True)))
        reading = Reading(Evidence(was, now, 0, 0), was, now, True, scores)
        if harm(reading, LEAST):
            return True
    return conclude(reading, LEAST)[0] == "failure"


def share_failed(count, before, during, looks=LOOKS, runs=RUNS):
    rng = random.Random(count)
    watches = ((traffic(rng, count, *before), traffic(rng, count, *during)) for _ in range(runs))
    return sum(fails(*watch, looks) for watch in watches) / runs


@pytest.mark.parametrize("count", [5, 20, 200])
@pytest.mark.parametrize("rates", [(0.01, []), (0.3, []), (0.01, [0.9]), (0.05, [0.9, 0.5, 0.7])])
def test_a_harmless_change_fails_in_at_most_5_percent_of_watches(count, rates):
    assert share_failed(count, rates, rates) <= 0.05


@pytest.mark.parametrize(
    ("before", "during"),
    [((0.1, []), (0.3, [])), ((0, [0.9]), (0, [0.7])), ((0, [0.9, 0.8, 1]), (0, [0.7, 0.8, 1]))],
)
def test_a_fall_from_90_to_70_percent_is_caught_in_90_percent_of_watches(before, during):
    assert share_failed(200, before, during) >= 0.9


def test_a_broken_change_fails_after_the_fewest_messages():
    assert share_failed(LEAST, (0, []), (1, []), runs=1) == 1
