"""Whether scores have fallen since a change, by a test that may be asked after every turn.

An ordinary test that is asked again and again will sooner or later say yes by chance. This is a
mixture sequential probability ratio test: its evidence against "nothing changed" is a martingale,
so by Ville's inequality it ever reaches 1/level with a chance of at most that level. The bound is
exact for normal data. Scores are not normal, so two corrections come first. The distance between
the samples is the root of the binomial likelihood ratio, which holds up where failures are rare.
And it is scaled down by Rao and Scott's design effect, where turns of a conversation go together.

That caution costs power. So it gets half of the level, and an ordinary one-sided test at the last
look gets the other half.

Errors are scores too: a message that did not fail has the score 1.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from statistics import NormalDist

from attrs import frozen

LEVEL = 0.05
# The size of the falls that it finds soonest: the square of half a standard deviation.
_PRIOR_VARIANCE = 0.25
# With fewer conversations, a sample's own mean hides how much they differ.
_OWN_MEAN_FROM = 10


@frozen
class Sample:
    """Scores from 0 to 1, as sums over conversations that have `n` scores adding up to `s`."""

    count: int = 0  # of n
    total: float = 0  # of s
    conversations: int = 0
    nn: float = 0
    ns: float = 0
    ss: float = 0

    @classmethod
    def of(cls, scores: Iterable[tuple[Hashable, float]]) -> Sample:
        """Each score comes with its conversation."""
        grouped = defaultdict[Hashable, list[float]](list)
        for conversation, score in scores:
            grouped[conversation].append(score)
        sums = [(len(each), math.fsum(each)) for each in grouped.values()]
        return cls(
            sum(n for n, _ in sums),
            sum(s for _, s in sums),
            len(sums),
            sum(n * n for n, _ in sums),
            sum(n * s for n, s in sums),
            sum(s * s for _, s in sums),
        )

    @classmethod
    def of_errors(cls, errors: int, messages: int) -> Sample:
        """Of messages that are taken to be independent."""
        count = max(errors, messages)
        return cls(count, count - errors, count, count, count - errors, count - errors)

    @property
    def mean(self) -> float:
        return self.total / self.count

    def design_effect(self, pooled: float) -> float:
        """How many of its scores tell as much as one independent score would."""
        own = self.conversations >= _OWN_MEAN_FROM and 0 < self.mean < 1
        mean = self.mean if own else pooled
        scatter = self.ss - 2 * mean * self.ns + mean * mean * self.nn
        size = self.nn / self.count
        return min(max(scatter / (self.count * mean * (1 - mean)), 1.0), size)


def has_fallen(before: Sample, after: Sample, *, tests: int = 1, last: bool = False) -> bool:
    """Ask as often as `after` grows, and once with `last`, at an end that was set beforehand.

    `tests` counts the checks, and errors, under one watch.
    """
    if not (before.count and after.count) or after.mean >= before.mean:
        return False
    pooled = (before.total + after.total) / (before.count + after.count)
    old, new = (side.count / side.design_effect(pooled) for side in (before, after))
    pooled = (old * before.mean + new * after.mean) / (old + new)
    distance = old * _divergence(before.mean, pooled) + new * _divergence(after.mean, pooled)
    z, level = math.sqrt(max(2 * distance, 0)), LEVEL / 2 / tests
    if last and NormalDist().cdf(-z) <= level:
        return True
    weight = _PRIOR_VARIANCE * old * new / (old + new)
    z *= math.sqrt(weight / (1 + weight))
    evidence = z * z / 2 + math.log(2 * NormalDist().cdf(z)) - math.log1p(weight) / 2
    return evidence >= -math.log(level)


def _divergence(p: float, q: float) -> float:
    return sum(a * math.log(a / b) for a, b in ((p, q), (1 - p, 1 - q)) if a > 0 and b > 0)
