"""One rehearsal: play each recording, score both sides, and report."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import trio
from attrs import define, evolve, field

from colony.evaluation.judging import Judge, NoScore
from colony.evaluation.recording import Recording, Turn
from colony.evaluation.report import ANSWERED, Played, Results, report
from colony.evaluation.scenario import scenario
from colony.model.json import JsonObject
from colony.model.structure import Invalid
from colony.process.children import open_children
from colony.rehearsal.copy import Copy, open_copy
from colony.rehearsal.link import Link, Spending, Stop
from colony.rehearsal.sample import candidates, sample
from colony.rehearsal.stand_in import Trial
from colony.runtime.rehearsing.job import CALLS_PER_TURN, Job, Runs
from colony.runtime.scoring.checks import Checks
from colony.storage.database import open_reader
from colony.storage.recordings import Unreadable

TURNS_AT_ONCE = 32
PROGRESS_SECONDS = 0.25


class _Skipped(Exception):
    pass


async def rehearse(job: Job, folder: Path, link: Link) -> JsonObject:
    """The report. Raises `Stop`."""
    spending = Spending(link, job.max_model_calls)
    unsandboxed = job.allow_unsandboxed
    async with (
        open_children(folder, allow_unsandboxed=unsandboxed, hidden=job.hidden) as children,
        open_copy(job, "before", link, spending) as before,
        open_copy(job, "after", link, spending) as after,
        trio.open_nursery() as nursery,
    ):
        try:
            checks = await Checks.load(children, job.checks)
        except Invalid as error:
            raise Stop(str(error)) from None
        await nursery.start(checks.run)
        run = _Run(job, link, spending, checks, before, after)
        for judge in checks.judges.values():
            run.copy_for(judge)
        with closing(open_reader(job.database)) as connection:
            places = candidates(connection, job)
            total = min(len(places), job.last)
            nursery.start_soon(run.tell_progress, total)
            recordings = sample(connection, job, places, run.skipped)
            async with trio.open_nursery() as workers:
                # Under a low cap, many turns at once would each use some of it and none finish.
                for _ in range(min(TURNS_AT_ONCE, job.max_model_calls // CALLS_PER_TURN or 1)):
                    workers.start_soon(run.play_all, recordings)
        nursery.cancel_scope.cancel()
    await link.say(progress=run.progress(run.done))
    return report(run.results())


@define
class _Run:
    job: Job
    link: Link
    spending: Spending
    checks: Checks
    before: Copy
    after: Copy
    played: list[Played] = field(factory=list)
    skipped: Counter[str] = field(factory=Counter)

    @property
    def done(self) -> int:
        return len(self.played) + self.skipped.total()

    def progress(self, total: int) -> JsonObject:
        return {"done": self.done, "total": total, "model_calls": self.spending.model_calls}

    async def tell_progress(self, total: int) -> None:
        told = None
        while True:
            if told != (progress := self.progress(total)):
                await self.link.say(progress=(told := progress))
            await trio.sleep(PROGRESS_SECONDS)

    def copy_for(self, judge: Judge) -> Copy:
        """The live model judges both sides, so that no change can soften its own judge."""
        for copy in (self.before,) if self.job.agent else (self.before, self.after):
            if copy.model_at(judge.model):
                return copy
        raise Stop(f"checks.py: a judge asks {judge.model}, but no model cell stands there")

    def results(self) -> Results:
        changed = [
            r for r in self.after.responders.values() if r.cell_plan.changed and r.node.active
        ]
        return Results(
            sorted(self.played, key=lambda played: played.trace_id, reverse=True),
            self.skipped,
            self.checks.names,
            # The model was not even shown what such a cell offers.
            [
                r.node.address
                for r in changed
                if r.cell_plan.runs is Runs.NOTHING and not r.cell_plan.offers.known
            ],
            [responder.node.address for responder in changed if not responder.reached],
            self.spending.model_calls,
            self.spending.cost,
        )

    async def play_all(self, recordings: Iterator[tuple[str, Recording]]) -> None:
        for trace_id, recording in recordings:
            try:
                self.played.append(await self._play(trace_id, recording))
            except (_Skipped, NoScore, Unreadable) as why:
                self.skipped[str(why)] += 1
            await trio.lowlevel.checkpoint()

    async def _play(self, trace_id: str, recorded: Recording) -> Played:
        old, trial = recorded, Trial(recorded, recorded.root.seq)
        if recorded.root.seq > self.job.current_after:
            new = await _through(self.after, trial)
        elif self.job.differs:
            old = await _through(self.before, trial)
            new = await _through(self.after, trial := Trial(old, math.inf))
        else:
            new = old  # Both copies are the same, so whatever differed would be the model's noise.
        before, after = _timed(old, recorded), _timed(new, recorded)
        alike = before.deeds == after.deeds and old.outputs({}) == new.outputs(self.after.renamed)
        scores_before, faults = await self._score(before)
        scores_after = dict(scores_before)
        if after != before:
            scores_after, faults = await self._score(after)
        for name, judge in self.checks.judges.items() if before.deeds != after.deeds else ():
            for turn, scores in ((before, scores_before), (after, scores_after)):
                scores[name] = 0.0 if turn.error else await self.copy_for(judge).judge(judge, turn)
        same = alike and scores_before == scores_after
        on_time = {row.id for row in new.rows}
        return Played(
            trace_id,
            recorded.conversation,
            "same" if same else "failed" if after.error and not before.error else "changed",
            evolve(before, history=()),
            evolve(after, history=()),
            scores_before,
            scores_after,
            [withheld for id_, withheld in trial.withheld.items() if id_ in on_time],
            faults,
            None if same else scenario(new, self._outside()),
        )

    def _outside(self) -> set[str]:
        """The cells that a test must script."""
        return {
            r.node.address for r in self.after.responders.values() if r.cell_plan.reaches_outside
        }

    async def _score(self, turn: Turn) -> tuple[dict[str, float | None], dict[str, str]]:
        scores, faults = await self.checks.score(turn)
        return {ANSWERED: float(turn.error is None), **scores}, faults


async def _through(copy: Copy, trial: Trial) -> Recording:
    if (played := await copy.play(trial)) is None:
        raise _Skipped(trial.skip_reason)
    return played


def _timed(played: Recording, recorded: Recording) -> Turn:
    """A copy's own clock says nothing: it replays in no time, and runs at a low priority."""
    seconds = recorded.turn.seconds + (played.busy_seconds - recorded.busy_seconds)
    return evolve(played.turn, seconds=max(seconds, 0.0), context=recorded.context)
