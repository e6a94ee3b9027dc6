"""How often the statistics are wrong, by seeded simulation: python -m benchmarks.verdicts [RUNS]

The simulated model is noisy: it passes a check by chance, anew each time that it is asked. Each
conversation has a difficulty of its own, so its turns tend to fail together. A harmful change
lowers the first check alone.
"""

import operator
import random
import sys
from collections import Counter

from colony.evaluation import paired
from colony.evaluation.sequential import Sample, has_fallen

# Two turns of one conversation have a correlation of 1 / (1 + this).
LIKENESS = 9

_SUMS = operator.attrgetter("count", "total", "conversations", "nn", "ns", "ss")


def scores(rng, rate, turns, length):
    """(conversation, score) for each turn."""
    for start in range(0, turns, length):
        own = rng.betavariate(rate * LIKENESS, (1 - rate) * LIKENESS) if length > 1 else rate
        for _ in range(min(length, turns - start)):
            yield str(start), float(rng.random() < own)


def rehearsal(rng, before, after, *, turns=200, length=1, checks=3):
    """Each side draws its own difficulties, the case in which pairing helps least."""
    pairs = {}
    for check in range(checks):
        old = scores(rng, before, turns, length)
        new = scores(rng, before if check else after, turns, length)
        pairs[str(check)] = [paired.Pair(c, a, b) for (c, a), (_, b) in zip(old, new, strict=True)]
    return paired.verdict(paired.compare(pairs).values(), -(-turns // length))


def watch(rng, before, after, *, baseline=200, turns=200, length=1, checks=3):
    """Whether it fails, when it looks after each turn."""
    for check in range(checks):
        old = Sample.of(scores(rng, before, baseline, length))
        new, ended = list(scores(rng, before if check else after, turns, length)), Sample()
        for start in range(0, turns, length):
            for seen in range(start + 1, start + length + 1):
                so_far = _joined(ended, Sample.of(new[start:seen]))
                if has_fallen(old, so_far, tests=checks):
                    return True
            ended = so_far
    return False


def _joined(one, other):
    """Of different conversations. It spares each look a pass over all the turns."""
    return Sample(*map(operator.add, _SUMS(one), _SUMS(other)))


def error_watch(rng, before, after, *, baseline, messages):
    old = Sample.of_errors(sum(rng.random() < before for _ in range(baseline)), baseline)
    errors = 0
    for seen in range(1, messages + 1):
        if rng.random() < after:
            errors += 1
            if has_fallen(old, Sample.of_errors(errors, seen)):
                return True
    return False


def shares(runs, trial, *arguments, **keys):
    rng = random.Random(1)
    counts = Counter(trial(rng, *arguments, **keys) for _ in range(runs))
    return Counter({outcome: count / runs for outcome, count in counts.items()})


def main(runs):
    print(f"{runs} runs a row; 200 turns and 3 checks unless the row says otherwise\n")
    print(f"{'rehearsal':56}  worse  unclear  same  better")
    for rates, keys in [
        ((0.9, 0.9), {}),
        ((0.9, 0.9), {"length": 5}),
        ((0.9, 0.9), {"checks": 1}),
        ((0.9, 0.9), {"checks": 10}),
        ((0.9, 0.9), {"turns": 30}),
        ((0.5, 0.5), {"checks": 1, "turns": 1000}),
        ((0.9, 0.8), {}),
        ((0.9, 0.7), {}),
        ((0.9, 0.7), {"length": 5}),
        ((0.9, 0.7), {"checks": 10}),
        ((0.9, 0.7), {"turns": 30}),
        ((0.7, 0.9), {}),
    ]:
        found = shares(runs, rehearsal, *rates, **keys)
        row = "  ".join(f"{found[v]:6.1%}" for v in ("worse", "unclear", "same", "better"))
        print(f"{_title(rates, keys):56}{row}")
    print(f"\n{'watch, looking after each turn; baseline of 200':56}  fails")
    for trial, rates, keys in [
        (watch, (0.9, 0.9), {}),
        (watch, (0.9, 0.9), {"length": 5}),
        (watch, (0.9, 0.9), {"checks": 1, "turns": 1000}),
        (watch, (0.9, 0.7), {}),
        (watch, (0.9, 0.7), {"length": 5}),
        (watch, (0.9, 0.7), {"length": 5, "baseline": 1000}),
        (error_watch, (0.01, 0.01), {"baseline": 20, "messages": 20}),
        (error_watch, (0.01, 0.01), {"baseline": 200, "messages": 5000}),
        (error_watch, (0.01, 0.99), {"baseline": 20, "messages": 5}),
    ]:
        title = ("errors " if trial is error_watch else "") + _title(rates, keys)
        print(f"{title:56}{shares(runs, trial, *rates, **keys)[True]:6.1%}")


def _title(rates, keys):
    return ", ".join(["{:.0%} to {:.0%}".format(*rates), *(f"{k} {v}" for k, v in keys.items())])


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
