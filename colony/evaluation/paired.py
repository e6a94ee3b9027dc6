"""Comparing the scores of the same turns before and after a change.

A model answers the same request differently each time, so some turns get worse under any change,
and as many get better. If a change does nothing, each difference was as likely to point the other
way. The test is therefore a sign-flip permutation test. It flips whole conversations, because the
turns of one tend to fail together, and Bonferroni's rule divides its level among the checks.

Finding no fall does not show that there is none. So `same` is a claim of its own, that a fall of
`MARGIN` is ruled out. Where neither is shown, the verdict is `unclear`.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple

from attrs import frozen

Verdict = Literal["same", "better", "worse", "unclear"]

TEST = "paired sign-flip test by conversation, with Bonferroni's correction"
# The promise is 5%. The rest is room for the normal approximation.
LEVEL = 0.04
MARGIN = 0.10
# With fewer, a harm to one conversation in seven would often show in none.
MIN_CONVERSATIONS = 20

_EXACT_UP_TO = 100  # conversations that differ
_EXACT_STEPS = 200  # into which the largest difference is divided
_NORMAL = NormalDist()
# A surer bound would leave more harmless changes `unclear`, and so waiting for a person.
_Z_90 = _NORMAL.inv_cdf(0.9)


class Pair(NamedTuple):
    """`None`: the check did not apply. Beside a score it counts as a pass, as nothing was wrong."""

    conversation: str
    before: float | None
    after: float | None


@frozen
class Comparison:
    """Of one check. The means are over the turns to which it applied on either side."""

    turns: int
    before: float | None
    after: float | None
    worse: int
    better: int
    p_worse: float  # both after the correction for several checks
    p_better: float
    at_worst: float  # the lower 90% bound on the change of the mean

    @property
    def verdict(self) -> Verdict:
        if self.p_worse <= LEVEL:
            return "worse"
        if self.p_better <= LEVEL:
            return "better"
        return "same" if self.at_worst > -MARGIN else "unclear"


def compare(checks: Mapping[str, Iterable[Pair]]) -> dict[str, Comparison]:
    applied = {
        name: [
            (conversation, 1 if before is None else before, 1 if after is None else after)
            for conversation, before, after in pairs
            if before is not None or after is not None
        ]
        for name, pairs in checks.items()
    }
    # A check on which nothing differs cannot raise a false alarm, so it takes no share.
    tests = sum(any(old != new for _, old, new in pairs) for pairs in applied.values())
    return {name: _compare(pairs, max(tests, 1)) for name, pairs in applied.items()}


def verdict(comparisons: Iterable[Comparison], conversations: int) -> Verdict:
    """Of a change that altered some turns. A fall in one check outweighs any rise in another."""
    verdicts = {comparison.verdict for comparison in comparisons}
    for found in ("worse", "unclear", "better"):
        if found in verdicts:
            return found
    return "same" if conversations >= MIN_CONVERSATIONS else "unclear"


def _compare(pairs: Sequence[tuple[str, float, float]], tests: int) -> Comparison:
    if not (turns := len(pairs)):
        return Comparison(0, None, None, 0, 0, 1.0, 1.0, 0.0)
    by_conversation = defaultdict[str, list[float]](list)
    for conversation, before, after in pairs:
        by_conversation[conversation].append(after - before)
    sums = [math.fsum(differences) for differences in by_conversation.values()]
    mean = math.fsum(sums) / turns
    spread = math.hypot(*(sum(each) - mean * len(each) for each in by_conversation.values()))
    return Comparison(
        turns,
        math.fsum(before for _, before, _ in pairs) / turns,
        math.fsum(after for _, _, after in pairs) / turns,
        sum(after < before for _, before, after in pairs),
        sum(after > before for _, before, after in pairs),
        min(1.0, tests * sign_flip(sums)),
        min(1.0, tests * sign_flip([-total for total in sums])),
        mean - _Z_90 * spread / turns,
    )


def sign_flip(differences: Iterable[float]) -> float:
    """The chance of a sum this low or lower, if each difference has a random sign."""
    moved = [difference for difference in differences if abs(difference) > 1e-9]
    if not moved:
        return 1.0
    if len(moved) > _EXACT_UP_TO:
        half_step = min(map(abs, moved))
        return _NORMAL.cdf((math.fsum(moved) + half_step) / math.hypot(*moved))
    whole = all(float(difference).is_integer() for difference in moved)
    scale = 1 if whole else _EXACT_STEPS / max(map(abs, moved))
    steps = [round(difference * scale) for difference in moved]
    risen = sum(step for step in steps if step > 0)
    # ways[n] counts the choices of signs in which the positive differences add up to n.
    ways = [1] + [0] * risen
    for size in map(abs, steps):
        ways[size:] = [kept + added for kept, added in zip(ways[size:], ways, strict=False)]
    return sum(ways) / (1 << len(steps))
