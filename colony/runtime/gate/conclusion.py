"""What a watch makes of its evidence.

`harm` is asked again and again while the watch runs. Its tests are sequential and share one level,
so that all the looks together blame a harmless change in at most 5% of watches.
"""

from colony.evaluation.paired import MARGIN
from colony.evaluation.sequential import Sample, has_fallen
from colony.runtime.gate.cases import Status, Tally
from colony.runtime.gate.evidence import Reading


def harm(reading: Reading, least: int, *, last: bool = False) -> str | None:
    """What has got worse by more than chance explains. `least` is `watch_min_messages`."""
    if reading.evidence.during.messages < least:
        return None
    errors = _errors(reading)
    tests = len(errors) + len(reading.scores)
    for was, now in errors:
        if has_fallen(_sample(was), _sample(now), tests=tests, last=last):
            return _rates(was, now)
    for name, (before, during) in reading.scores.items():
        if has_fallen(before, during, tests=tests, last=last):
            return _moved(name, before, during)
    return None


def conclude(reading: Reading, least: int, *, rehearsed_better: bool = False) -> tuple[Status, str]:
    """At the end of the watch."""
    seen, errors, least = reading.evidence, _errors(reading), max(least, 1)
    if max(seen.during.messages, seen.crashes) < least:
        return "inconclusive", f"{seen.during.messages} messages passed, and it takes {least}"
    if found := harm(reading, least, last=True):
        return "failure", found
    # A quiet or a new place has too little of a past for any test, and may be plainly broken.
    for was, now in errors:
        if not was.failed and now.messages >= least and 2 * now.failed > now.messages:
            return "failure", _rates(was, now)
    if seen.crashes > seen.during.failed:  # The others have been counted, as failed messages.
        return "failure", f"cells that had been sound crashed {seen.crashes} times"
    for was, now in errors:
        if now.failed * max(was.messages, 1) > was.failed * now.messages:
            return "inconclusive", f"{_rates(was, now)}, which may be chance"
    scored = {name: pair for name, pair in reading.scores.items() if pair[1].count}
    for name, (before, during) in scored.items():
        if during.mean <= before.mean - MARGIN:
            return "inconclusive", f"{_moved(name, before, during)}, which may be chance"
    if not reading.complete:
        return "inconclusive", "dead letters were deleted or redriven meanwhile"
    used = f"{seen.crossed} clean messages of others took a new way"
    if seen.crossed >= least:
        return "success", used
    # A change that does no harm and no good earns nothing, or trust could be had for idling.
    enough = {name: pair for name, pair in scored.items() if pair[1].count >= least}
    for name, (before, during) in enough.items():
        if during.mean >= before.mean + MARGIN:
            return "success", _moved(name, before, during)
    if enough and rehearsed_better:
        return "success", "its rehearsal was better, and live scores did not fall"
    return "inconclusive", f"{used}, and it takes {least}" + ("; no score rose" if enough else "")


def _errors(reading: Reading) -> list[tuple[Tally, Tally]]:
    """Also of others alone, since the agent's own clean traffic must not drown their failures."""
    seen = reading.evidence
    return [(seen.before, seen.during), (reading.others_before, reading.others_during)]


def _sample(tally: Tally) -> Sample:
    return Sample.of_errors(tally.failed, tally.messages)


def _rates(was: Tally, now: Tally) -> str:
    before = f"{was.failed} of {was.messages} before"
    return f"{now.failed} of {now.messages} messages failed, against {before}"


def _moved(name: str, before: Sample, during: Sample) -> str:
    return f"{name} went from {before.mean:.0%} to {during.mean:.0%} in {during.count} live turns"
