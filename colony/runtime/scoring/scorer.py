"""Scoring live turns. It follows the index of turns from behind, so no turn ever waits for it."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import apsw
import structlog
import trio

from colony.evaluation.judging import Judge, NoScore
from colony.evaluation.recording import Recording, Turn
from colony.model.address import ROOT, Address
from colony.model.structure import Invalid
from colony.runtime.core.feed import Feed
from colony.runtime.core.services import Services
from colony.runtime.delivery.ingress import Ingress, IngressRefused
from colony.runtime.delivery.traces import Traces
from colony.runtime.scoring.checks import Checks, read_source
from colony.storage import recordings, scores, turns
from colony.storage.journal import JournalUnavailable
from colony.storage.recordings import Place, Unreadable
from colony.storage.scores import Score

TICK_SECONDS = 0.5
# How many turns from before its start, or before `checks.py` existed, it goes back to.
BACKLOG = 1000
# A turn that is due a judge beyond these goes without.
MAX_JUDGING = 16
JUDGE_SECONDS = 300

_BATCH = 100

log = structlog.get_logger("checks")


class Scorer:
    def __init__(self, services: Services, ingress: Ingress, traces: Traces) -> None:
        self.checks = Checks()
        self.fault: str | None = None  # why the file on disk is not the one in use
        self.scored: Feed[Score] = Feed()  # each score, once it is stored
        # By check and graph version, since the boot: the count and the sum.
        self.totals = defaultdict[tuple[str, int], list[float]](lambda: [0, 0])
        self._services = services
        self._ingress = ingress
        self._traces = traces
        self._source: bytes | None = None
        self._loaded: bytes | None = None  # the source of `checks`
        self._life = trio.CancelScope()
        self._lock = trio.Lock()
        self._cursor: int | None = None
        self._unfinished: list[turns.Turn] = []  # the agent has answered, but the trace goes on
        self._judging = 0
        self._warned: set[str] = set()

    async def run(self) -> None:
        journal, seen = self._services.journal, -1
        while True:
            await trio.sleep(TICK_SECONDS)
            if seen != journal.submitted or self._unfinished:
                seen = journal.submitted
                await self.catch_up()

    async def catch_up(self) -> None:
        """Take up a changed `checks.py`, and score the turns so far. Judges follow later."""
        done = trio.Event()

        async def task() -> None:
            with self._contained():
                await self._catch_up()
            done.set()

        self._services.tasks.spawn(task)  # so that a caller who leaves cuts nothing short
        await done.wait()

    async def judges_models(self) -> set[Address]:
        """Those in use, and those of a file that is yet to be taken up. It waits for no scoring."""
        judges = [*self.checks.judges.values()]
        with suppress(Invalid):
            source = await trio.to_thread.run_sync(read_source, self._services.layout.root)
            loaded = source == self._loaded or (self.fault and source == self._source)
            checks = self.checks if loaded else await Checks.load(self._services.children, source)
            judges += checks.judges.values()
        return {ROOT.resolve(judge.model) for judge in judges}

    @contextmanager
    def _contained(self) -> Iterator[None]:
        """Whatever goes wrong in scoring, the colony goes on."""
        try:
            yield
        except NoScore as error:
            self._warn(str(error))
        except (IngressRefused, JournalUnavailable, Unreadable):
            pass  # The colony is ending, the disk is full, or the conversation has been erased.
        except Exception as error:
            self._warn(f"scoring met {type(error).__name__}")

    async def _catch_up(self) -> None:
        async with self._lock:
            await self._refresh()
            journal, more = self._services.journal, bool(self.checks.names)
            while more:
                if self._cursor is None:
                    self._cursor = await journal.read(partial(scores.resume_after, backlog=BACKLOG))
                new = await journal.read(partial(turns.after, turn_id=self._cursor, limit=_BATCH))
                ready, unfinished = list[turns.Turn](), list[turns.Turn]()
                for turn in (*self._unfinished, *(turn for turn in new if not turn.late)):
                    (unfinished if self._traces.is_open(turn.trace_id) else ready).append(turn)
                self._unfinished, more = unfinished[-BACKLOG:], turns.is_full(new, _BATCH)
                self._cursor = new[-1].id if new else self._cursor
                if ready:
                    await self._score(await journal.read(partial(self._read, ready)))

    async def _refresh(self) -> None:
        services = self._services
        try:
            source = await trio.to_thread.run_sync(read_source, services.layout.root)
            if source == self._source:
                return
            self._source = source
            checks = await Checks.load(services.children, source)
        except Invalid as error:
            self.fault = str(error)
            self._warn(f"{error}; the checks that were last loaded stay in use")
            return
        self._life.cancel()
        self._life, started = trio.CancelScope(), trio.Event()
        services.tasks.spawn(_keep, checks, self._life, started)
        await started.wait()
        self._cursor = self._cursor if self.checks.names else None
        self.checks, self._loaded, self.fault, self._warned = checks, source, None, set()

    def _read(
        self, ready: list[turns.Turn], connection: apsw.Connection
    ) -> list[tuple[turns.Turn, Turn]]:
        found: dict[str, tuple[turns.Turn, Turn]] = {}
        for row in ready:
            with suppress(Unreadable):
                recording = self._recording(Place(row.trace_id, row.message_id), connection)
                # Where one message passes several agents, the person had one turn.
                found.setdefault(recording.root.id, (row, recording.turn))
        return list(found.values())

    def _recording(self, place: Place, connection: apsw.Connection) -> Recording:
        return recordings.read(connection, self._services.blobs, place)

    async def _score(self, batch: list[tuple[turns.Turn, Turn]]) -> None:
        found: list[Score] = []
        for row, turn in batch:
            try:
                values, faults = await self.checks.score(turn)
            except NoScore as error:
                self._warn(str(error))
                continue
            for name, fault in faults.items():
                self._warn(f"{name} {fault}")
            for name, judge in self.checks.judges.items():
                if zlib.crc32(row.message_id.encode()) >= judge.sample * 2**32:
                    continue
                if turn.error:
                    values[name] = 0.0
                elif self._judging < MAX_JUDGING:
                    self._judging += 1
                    self._services.tasks.spawn(self._judge, name, judge, row, turn)
            found += _scores(row, values)
        await self._store(found)

    async def _judge(self, name: str, judge: Judge, row: turns.Turn, turn: Turn) -> None:
        """The request joins the turn's trace, so that it is erased with the conversation."""
        with self._contained():
            request = self._ingress.message(
                ROOT.resolve(judge.model),
                judge.request(turn),
                {"thread": f"judge:{row.id}:{name}"},
                {"route": "model"},
                trace_id=row.trace_id,
                call=True,
            )
            await self._ingress.accept([request])
            with trio.move_on_after(JUDGE_SECONDS):
                await self._traces.settled(row.trace_id)
            read = partial(self._recording, Place(row.trace_id, request.id))
            asked = await self._services.journal.read(read)
            if asked.root.id != request.id or not (reply := asked.reply):
                raise NoScore(f"the judge's model {judge.model} did not answer")
            await self._store(_scores(row, {name: judge.score(reply.hop, reply.body)}))
        self._judging -= 1

    async def _store(self, found: list[Score]) -> None:
        if found:
            await self._services.journal.write(partial(scores.insert, scores=found))
        for score in found:
            total = self.totals[score.name, score.graph_version]
            total[:] = total[0] + 1, total[1] + score.score
            self.scored.publish(score)

    def _warn(self, cause: str) -> None:
        if cause not in self._warned:
            self._warned.add(cause)
            log.warning("check_failed", cause=cause)


async def _keep(checks: Checks, life: trio.CancelScope, started: trio.Event) -> None:
    with life:
        async with trio.open_nursery() as nursery:
            await nursery.start(checks.run)
            started.set()


def _scores(row: turns.Turn, values: dict[str, float | None]) -> list[Score]:
    return [
        Score(row.id, name, value, row.graph_version, row.channel)
        for name, value in values.items()
        if value is not None
    ]
