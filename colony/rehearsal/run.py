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
from colony.evaluation.report import ANSWERED, Findings, Played, report
from colony.evaluation.scenario import scenario
from colony.model.json import JsonObject
from colony.model.structure import Invalid
from colony.process.children import open_children
from colony.rehearsal.copy import Copy, open_copy
from colony.rehearsal.link import Link, Spending, Stop
from colony.rehearsal.sample import candidates, sample
from colony.rehearsal.stand_in import Take
from colony.runtime.rehearsing.order import CALLS_PER_TURN, Order, Runs
from colony.runtime.scoring.checks import Checks
from colony.storage.database import open_reader
from colony.storage.recordings import Unreadable

TURNS_AT_ONCE = 32
PROGRESS_SECONDS = 0.25


class _Skipped(Exception):
    pass


async def rehearse(order: Order, folder: Path, link: Link) -> JsonObject:
    """The report. Raises `Stop`."""
    spending = Spending(link, order.max_model_calls)
    unsandboxed = order.allow_unsandboxed
    async with (
        open_children(folder, allow_unsandboxed=unsandboxed, hidden=order.hidden) as children,
        open_copy(order, "before", link, spending) as before,
        open_copy(order, "after", link, spending) as after,
        trio.open_nursery() as nursery,
    ):
        try:
            checks = await Checks.load(children, order.checks)
        except Invalid as error:
            raise Stop(str(error)) from None
        await nursery.start(checks.run)
        run = _Run(order, link, spending, checks, before, after)
        for judge in checks.judges.values():
            run.copy_for(judge)
        with closing(open_reader(order.database)) as connection:
            places = candidates(connection, order)
            total = min(len(places), order.last)
            nursery.start_soon(run.tell_progress, total)
            recordings = sample(connection, order, places, run.skipped)
            async with trio.open_nursery() as players:
                # Under a low cap, many turns at once would each use some of it and none finish.
                for _ in range(min(TURNS_AT_ONCE, order.max_model_calls // CALLS_PER_TURN or 1)):
                    players.start_soon(run.play_all, recordings)
        nursery.cancel_scope.cancel()
    await link.say(progress=run.progress(run.done))
    return report(run.findings())


@define
class _Run:
    order: Order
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
        for copy in (self.before,) if self.order.agent else (self.before, self.after):
            if copy.model_at(judge.model):
                return copy
        raise Stop(f"checks.py: a judge asks {judge.model}, but no model cell stands there")

    def findings(self) -> Findings:
        changed = [p for p in self.after.players.values() if p.part.changed and p.node.active]
        return Findings(
            sorted(self.played, key=lambda played: played.trace_id, reverse=True),
            self.skipped,
            self.checks.names,
            # The model was not even shown what such a cell offers.
            [
                p.node.address
                for p in changed
                if p.part.runs is Runs.NOTHING and not p.part.offers.known
            ],
            [player.node.address for player in changed if not player.reached],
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
        old, take = recorded, Take(recorded, recorded.root.seq)
        if recorded.root.seq > self.order.current_after:
            new = await _through(self.after, take)
        elif self.order.differs:
            old = await _through(self.before, take)
            new = await _through(self.after, take := Take(old, math.inf))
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
            [withheld for id_, withheld in take.withheld.items() if id_ in on_time],
            faults,
            None if same else scenario(new, self._outside()),
        )

    def _outside(self) -> set[str]:
        """The cells that a test must script."""
        return {p.node.address for p in self.after.players.values() if p.part.reaches_outside}

    async def _score(self, turn: Turn) -> tuple[dict[str, float | None], dict[str, str]]:
        scores, faults = await self.checks.score(turn)
        return {ANSWERED: float(turn.error is None), **scores}, faults


async def _through(copy: Copy, take: Take) -> Recording:
    if (played := await copy.play(take)) is None:
        raise _Skipped(take.spoilt)
    return played


def _timed(played: Recording, recorded: Recording) -> Turn:
    """A copy's own clock says nothing: it replays in no time, and runs at a low priority."""
    seconds = recorded.turn.seconds + (played.busy_seconds - recorded.busy_seconds)
    return evolve(played.turn, seconds=max(seconds, 0.0), context=recorded.context)
