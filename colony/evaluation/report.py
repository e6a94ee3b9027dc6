"""From rehearsed turns to a verdict, and the report that shows why."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from attrs import asdict, field, frozen

from colony.evaluation import paired
from colony.evaluation.paired import Comparison, Pair, Verdict
from colony.evaluation.recording import Turn
from colony.model.json import Json, JsonObject, dumps

# The check that every colony has: the turn did not end in an error.
ANSWERED = "answered"
MAX_EXAMPLES = 20
MAX_TEXT = 4000
# Turns that were not played may be the very ones that the change harms.
MAX_SKIPPED_SHARE = 0.1

Scores = Mapping[str, float | None]


@frozen
class Withheld:
    """What would have acted on the world, and did not run."""

    cell: str
    tool: str | None
    request: Json  # a tool's arguments, or the text of another message
    untried: bool  # the change is in this very cell, so its outcome is unknown


@frozen
class Played:
    trace_id: str
    conversation: str
    outcome: Literal["same", "changed", "failed"]
    before: Turn
    after: Turn
    scores_before: Scores
    scores_after: Scores
    withheld: Sequence[Withheld] = ()
    faults: Mapping[str, str] = field(factory=dict)  # of checks that raised
    scenario: JsonObject | None = None

    @property
    def fall(self) -> float:
        pairs = ((self.scores_before.get(name), new) for name, new in self.scores_after.items())
        return sum((1 if old is None else old) - (1 if new is None else new) for old, new in pairs)


@frozen
class Results:
    played: Sequence[Played]
    skipped: Counter[str]  # by the reason
    checks: Sequence[str]  # those of checks.py
    untried: Collection[str]  # changed cells whose part in these turns is unknown
    unreached: Collection[str]  # changed cells that no turn came to
    model_calls: int
    spent: float


def report(results: Results) -> JsonObject:
    played = results.played
    comparisons = paired.compare(
        {
            name: [
                Pair(p.conversation, p.scores_before.get(name), p.scores_after.get(name))
                for p in played
            ]
            for name in (ANSWERED, *results.checks)
        }
    )
    untried = sorted({*results.untried, *(w.cell for p in played for w in p.withheld if w.untried)})
    verdict, reason = _verdict(results, comparisons, untried)
    outcomes = Counter(turn.outcome for turn in played)
    shown = [turn for turn in played if turn.outcome != "same" or turn.withheld]
    shown.sort(key=lambda turn: (turn.outcome == "same", turn.fall == 0, -turn.fall))
    withheld = Counter((w.cell, w.tool) for turn in played for w in turn.withheld)
    faults = {name: fault for turn in played for name, fault in turn.faults.items()}
    return {
        "verdict": verdict,
        "reason": reason,
        "test": paired.TEST,
        "turns": len(played),
        **{outcome: outcomes[outcome] for outcome in ("same", "changed", "failed")},
        "conversations": len({turn.conversation for turn in played}),
        "skipped": [{"reason": why, "turns": n} for why, n in results.skipped.most_common()],
        "model_calls": results.model_calls,
        "spent": round(results.spent, 12),
        "checks": {
            name: {"verdict": found.verdict, **asdict(found), "fault": faults.get(name)}
            for name, found in comparisons.items()
        },
        **{amount: _means(played, amount) for amount in ("cost", "seconds")},
        "withheld": [{"cell": c, "tool": t, "count": n} for (c, t), n in withheld.most_common()],
        "untried": untried,
        "unreached": sorted(results.unreached),
        "examples": [_example(turn) for turn in shown[:MAX_EXAMPLES]],
    }


def _verdict(
    results: Results, comparisons: Mapping[str, Comparison], untried: Sequence[str]
) -> tuple[Verdict, str]:
    played, skipped = results.played, results.skipped.total()
    conversations = len({turn.conversation for turn in played})
    verdict = paired.verdict(comparisons.values(), conversations)
    moved = "; ".join(
        f"{name} went from {found.before:.0%} to {found.after:.0%}"
        for name, found in comparisons.items()
        if found.verdict == verdict and found.turns
    )
    differing = sum(turn.outcome != "same" for turn in played)
    if verdict == "worse":
        return verdict, moved
    if untried:
        return "unclear", f"{', '.join(untried)} changed, and may not run in this rehearsal"
    if skipped > MAX_SKIPPED_SHARE * (skipped + len(played)):
        [(why, _)] = results.skipped.most_common(1)
        return "unclear", f"{skipped} of {skipped + len(played)} turns were skipped: {why}"
    if not played:
        return "unclear", "the log has no turn to rehearse"
    if not differing:
        return "same", "every turn came out as it did before"
    if verdict == "better":
        return verdict, moved
    if not any(comparisons[name].turns for name in results.checks):
        lack = "no check applies to them" if results.checks else "there is no checks.py to say how"
        return "unclear", f"{differing} of {len(played)} turns changed, and {lack}"
    if verdict == "same":
        return verdict, f"turns changed, but no check fell by {paired.MARGIN * 100:.0f} points"
    if any(found.verdict == "unclear" for found in comparisons.values()):
        return verdict, f"{moved}, which may be chance or may be harm"
    needed = paired.MIN_CONVERSATIONS
    return verdict, f"turns changed, and ruling out harm takes {needed} conversations or more"


def _means(played: Sequence[Played], amount: str) -> JsonObject:
    return {
        side: round(sum(getattr(getattr(p, side), amount) for p in played) / (len(played) or 1), 12)
        for side in ("before", "after")
    }


def _example(played: Played) -> JsonObject:
    return {
        "trace_id": played.trace_id,
        "conversation": played.conversation,
        "outcome": played.outcome,
        "text": _cut(played.before.text),
        "before": _side(played.before, played.scores_before),
        "after": _side(played.after, played.scores_after),
        "withheld": [asdict(w) | {"request": _cut(w.request)} for w in played.withheld],
        "scenario": played.scenario,
    }


def _side(turn: Turn, scores: Scores) -> JsonObject:
    return {
        "answer": _cut(turn.answer),
        "error": turn.error,
        "calls": [
            {"name": call.name, "arguments": _cut(call.arguments), "result": _cut(call.result)}
            for call in turn.calls
        ],
        "cost": turn.cost,
        "seconds": round(turn.seconds, 3),
        "scores": dict(scores),
    }


def _cut(value: Json) -> Json:
    text = value if isinstance(value, str) else dumps(value)
    return value if len(text) <= MAX_TEXT else f"{text[:MAX_TEXT]}…"
