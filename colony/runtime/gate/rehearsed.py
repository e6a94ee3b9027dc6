"""What the rehearsal of an agent's change means for it.

A rehearsal takes minutes, so it runs while the rewirer's lock is free. The change is then planned
and judged anew. If the graph has moved meanwhile, the rehearsal was of another change, and is void.
"""

from functools import partial

from attrs import evolve, frozen

from colony.model.json import JsonObject
from colony.mutation.plan import Refusal
from colony.runtime.core.faults import Conflict
from colony.runtime.gate.findings import Finding
from colony.runtime.rehearsing.rehearsals import Rehearsal, Rehearsals
from colony.runtime.rewiring.verdicts import Attempt, NotYet

MAX_REHEARSALS = 3  # of one change


@frozen
class Rehearsed:
    verdict: str
    reason: str
    report: JsonObject | None = None  # without any words of a conversation
    examples: tuple[JsonObject, ...] = ()

    @property
    def findings(self) -> list[Finding]:
        unclear = Finding("rehearsal", None, f"had an unclear rehearsal: {self.reason}")
        return [unclear] if self.verdict == "unclear" else []


def rehearsed(rehearsals: Rehearsals, attempt: Attempt, turns: int, version: int) -> Rehearsed:
    """Raises `NotYet` until the change has been rehearsed on the graph of this version."""
    match attempt.origin.awaited:
        case (*_, str() as obstacle):
            return Rehearsed("unclear", obstacle)
        case (*_, Rehearsal() as last) if last.graph_version == version:
            return _read(last)
        case earlier if len(earlier) >= MAX_REHEARSALS:
            return Rehearsed("unclear", f"the graph changed during each of {len(earlier)} tries")
    raise NotYet(partial(_rehearse, rehearsals, attempt, turns))


async def _rehearse(rehearsals: Rehearsals, attempt: Attempt, turns: int) -> Rehearsal | str:
    """The rehearsal once it has ended, or why there is none."""
    try:
        started = await rehearsals.start(
            attempt.document, turns, evolve(attempt.origin, awaited=())
        )
    except Conflict:
        return "too many others were running"
    if isinstance(started, Refusal):
        return f"it could not start: {started.violations[0].message}"
    await started.wait()
    return started


def _read(rehearsal: Rehearsal) -> Rehearsed:
    if rehearsal.report is None:
        return Rehearsed("unclear", rehearsal.fault or "it was cancelled")
    report = rehearsal.report.copy()
    report.update(id=rehearsal.id, graph_version=rehearsal.graph_version)
    # The exception of a check may quote the turn.
    report["checks"] = {
        name: found | {"fault": found["fault"] and "raised an exception"}
        for name, found in report["checks"].items()
    }
    examples = tuple(example | {"scenario": None} for example in report.pop("examples"))
    return Rehearsed(rehearsal.verdict, report["reason"], report, examples)
