"""What the scores of a watch earn a retune."""

import pytest

from colony.evaluation.sequential import Sample
from colony.runtime.gate.cases import Evidence, Tally
from colony.runtime.gate.conclusion import conclude
from colony.runtime.gate.evidence import Reading


@pytest.mark.parametrize(
    ("failures", "rehearsed_better", "status"),
    [
        ([(10, 0)], False, "success"),
        ([(0, 0)], True, "success"),
        ([(0, 0)], False, "inconclusive"),
        ([(10, 0), (0, 3)], True, "inconclusive"),
        ([(10, 0), (0, 15)], True, "failure"),
    ],
)
def test_a_retune_earns_trust_only_for_good_without_harm(failures, rehearsed_better, status):
    """Of each check, how many of 20 turns fail it before and during the watch."""
    scores = {
        str(check): tuple(Sample.of_errors(count, 20) for count in counts)
        for check, counts in enumerate(failures)
    }
    clean = Tally(20)
    reading = Reading(Evidence(clean, clean, 0, 0), clean, clean, True, scores)
    assert conclude(reading, 5, rehearsed_better=rehearsed_better)[0] == status
