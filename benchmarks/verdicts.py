"""How often the statistics are wrong, by seeded simulation: python -m benchmarks.verdicts [RUNS]

The simulated model is noisy: it passes a check by chance, anew each time that it is asked. Each
conversation has a difficulty of its own, so its turns tend to fail together. A harmful change
lowers the first check alone.
"""

import random
import sys
from collections import Counter
from itertools import accumulate

from colony.evaluation import paired
from colony.evaluation.sequential import Sample
from colony.model.settings import GateSettings
from colony.runtime.gate.cases import Evidence, Tally
from colony.runtime.gate.conclusion import conclude, harm
from colony.runtime.gate.evidence import Reading
from colony.runtime.gate.watches import LOOKS

# Two turns of one conversation have a correlation of 1 / (1 + this).
LIKENESS = 9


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


def watch(rng, before, after, *, baseline=200, turns=200, length=1, checks=3, looks=LOOKS):
    """Whether the gate's own rule fails it. No turn ends in an error."""
    old = [Sample.of(scores(rng, before, baseline, length)) for _ in range(checks)]
    new = [list(scores(rng, before if n else after, turns, length)) for n in range(checks)]

    def reading(seen):
        samples = {n: (old[n], Sample.of(new[n][:seen])) for n in range(checks)}
        return _reading(Tally(baseline), Tally(seen), samples)

    return _fails(reading, turns, looks)


def error_watch(rng, before, after, *, baseline, messages, looks=LOOKS):
    old = Tally(baseline, sum(rng.random() < before for _ in range(baseline)))
    errors = [0, *accumulate(rng.random() < after for _ in range(messages))]
    return _fails(lambda seen: _reading(old, Tally(seen, errors[seen]), {}), messages, looks)


def _reading(before, during, samples):
    return Reading(Evidence(before, during, 0, 0), before, during, True, samples)


def _fails(reading, count, looks):
    least = GateSettings().watch_min_messages
    early = (harm(reading(count * look // looks), least) for look in range(1, looks))
    return any(early) or conclude(reading(count), least)[0] == "failure"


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
    print(f"\n{'watch, with ten looks; baseline of 200':56}  fails")
    for trial, rates, keys in [
        (watch, (0.9, 0.9), {}),
        (watch, (0.9, 0.9), {"length": 5}),
        (watch, (0.9, 0.9), {"checks": 1, "looks": 100}),
        (watch, (0.9, 0.7), {}),
        (watch, (0.9, 0.7), {"length": 5}),
        (watch, (0.9, 0.7), {"length": 5, "baseline": 1000}),
        (error_watch, (0.01, 0.01), {"baseline": 20, "messages": 20}),
        (error_watch, (0.01, 0.01), {"baseline": 200, "messages": 5000, "looks": 500}),
        (error_watch, (0.3, 0.3), {"baseline": 5, "messages": 5}),
        (error_watch, (0.1, 0.3), {"baseline": 200, "messages": 200}),
        (error_watch, (0.01, 0.99), {"baseline": 20, "messages": 5}),
    ]:
        title = ("errors " if trial is error_watch else "") + _title(rates, keys)
        print(f"{title:56}{shares(runs, trial, *rates, **keys)[True]:6.1%}")


def _title(rates, keys):
    return ", ".join(["{:.0%} to {:.0%}".format(*rates), *(f"{k} {v}" for k, v in keys.items())])


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
