"""One client, from `hello` to the close frame. It runs in the task of its own connection."""

from collections.abc import Callable, Iterator
from functools import partial

import trio
from attrs import frozen

from cells.voice.ear import Ear
from cells.voice.lanes import Lanes, failure, news
from cells.voice.outbox import Outbox
from cells.voice.params import Mode, Params
from cells.voice.providers.base import SAMPLE_BYTES, Echo, Heard, Job, Mark
from cells.voice.speech import SpeechQueue
from cells.voice.turns import Partial, Refused, Turn, Turns
from cells.voice.wire import MODES, Close, Terms, error_frame
from colony.cell import CellContext, Emission, Json
from colony.toolkit.asgi import HungUp
from colony.toolkit.voice_calls import Line

_BAD_FRAMES_REPORTED = 8


@frozen
class Surroundings:
    """What all calls of a cell share."""

    context: CellContext
    lanes: Lanes
    at_start: Params  # for the frame size and the timeouts
    params: Callable[[], Params]


class Call:
    def __init__(
        self, cell: Surroundings, line: Line, session: str, terms: Terms, numbers: Iterator[int]
    ) -> None:
        self._cell, self._line, self._session, self._terms = cell, line, session, terms
        self._numbers = numbers
        fixed = cell.at_start
        job = partial(
            Job,
            step_seconds=fixed.external_timeout_ms / 1000,
            idle_seconds=fixed.provider_idle_timeout_ms / 1000,
            directory=cell.context.directory,
        )
        self._listener = fixed.listener
        self._outbox = Outbox(line, fixed.external_timeout_ms / 1000, self._too_slow)
        self._turns = Turns(terms.mode, self._listener.flushes)
        self._ear = Ear(
            self._listener,
            job(rate=terms.rate_in),
            heard=self._heard,
            failed=self._stt_failed,
            lost=self._turns.session_lost,
            needed=lambda: self._turns.listening,
        )
        self.speech: SpeechQueue | None = None
        if fixed.speaker and terms.rate_out:
            speaking, frame_ms = job(rate=terms.rate_out), fixed.audio_out_frame_ms
            self.speech = SpeechQueue(fixed.speaker, speaking, frame_ms, self._outbox, self._spoke)
        self._life, self._grace = trio.CancelScope(), trio.CancelScope()
        self._ending = Close.CELL_STOPS, "the cell stops"
        self._bad_frames = 0
        self.over = False

    async def run(self) -> None:
        declared = self._terms.declare(self._cell.params(), self._cell.at_start.audio_out_frame_ms)
        ids = {"session_id": self._session, "call_id": self._session}
        self._outbox.post({"type": "hello", **ids, **declared})
        try:
            with self._life:
                async with trio.open_nursery() as nursery:
                    for task in (self._outbox.write, self._outbox.watch, self._listen):
                        nursery.start_soon(task)
                    if self.speech:
                        nursery.start_soon(self.speech.run)
                    await self._read(nursery)
        except* HungUp:
            self.end(Close.NORMAL, "")
        finally:
            self.end(*self._ending)
            await self._line.close(int(self._ending[0]), self._ending[1])

    def end(self, code: Close, reason: str) -> None:
        """Settles the speeches at once. Its tasks may need longer, if a write is stuck."""
        if not self.over:
            self.over, self._ending = True, (code, reason)
            self._life.cancel()
            self._silence_speech()

    # From the client

    async def _read(self, nursery: trio.Nursery) -> None:
        while True:
            try:
                frame = await self._line.receive()
            except HungUp:
                self.end(Close.NORMAL, "")
                return
            await trio.lowlevel.checkpoint_if_cancelled()
            try:
                if isinstance(frame, bytes):
                    await self._audio(frame)
                else:
                    await self._command(frame, nursery)
                    await self._outbox.catch_up()
            except Refused as refusal:
                await self._outbox.deliver(error_frame(refusal.code, refusal.detail))

    async def _audio(self, frame: bytes) -> None:
        if len(frame) % SAMPLE_BYTES:
            count = self._bad_frames = self._bad_frames + 1
            detail = f"dropped a frame of {len(frame)} bytes, which are not whole 16-bit samples"
            # A broken client sends fifty a second, and each emission is a row in the log.
            if count <= _BAD_FRAMES_REPORTED or count.bit_count() == 1:
                self._emit(failure("bad_audio_frame", detail, self._session, bad_frames=count))
            await self._outbox.deliver(error_frame("bad_audio_frame", detail, bad_frames=count))
        elif isinstance(self._listener, Echo):
            await self._outbox.deliver(frame)
        elif self._turns.mode == "auto" or self._turns.holding:
            await self._ear.feed(frame)

    async def _command(self, frame: Json, nursery: trio.Nursery) -> None:
        match frame:
            case {"type": "hold" | "release" | "cancel"} if isinstance(self._listener, Echo):
                raise Refused("wrong_mode", "the echo provider only returns audio")
            case {"type": "hold"}:
                self._cut()
                self._turns.hold()
                self._ear.wake()
                self._silence_speech()
            case {"type": "release"}:
                self._turns.release()
                self._grace = trio.CancelScope()
                if self._listener.flushes:
                    await self._ear.flush()
                nursery.start_soon(self._await_last_words, self._grace)
            case {"type": "cancel"}:
                self._silence_speech()
            case {"type": "mode", "mode": mode} if mode in MODES:
                self._switch(mode)
            case _:
                expected = "hold, release, cancel, or mode with a mode of auto or hold"
                raise Refused("bad_frame", f"expected a JSON object whose type is {expected}")

    def _switch(self, mode: Mode) -> None:
        self._turns.require_no_hold()
        self._cut()
        if mode != self._turns.mode:
            self._turns.mode = mode
            self._abandon_turn()
            if mode == "auto":
                self._ear.wake()
        self._outbox.post({"type": "mode", "mode": mode})

    def _silence_speech(self) -> None:
        if self.speech:
            self.speech.cancel()

    # Takes

    async def _await_last_words(self, grace: trio.CancelScope) -> None:
        params = self._cell.params()
        wait_ms = params.release_grace_ms
        if self._listener.reports_late:
            wait_ms = max(wait_ms, self._cell.at_start.provider_idle_timeout_ms)
        with grace, trio.move_on_after(wait_ms / 1000):
            await (trio.sleep_forever() if self._listener.flushes else self._ear.feed_silence())
        if not grace.cancel_called:
            self._cut()

    def _cut(self) -> None:
        if self._turns.released:
            self._say(self._turns.cut())
            self._abandon_turn()

    def _abandon_turn(self) -> None:
        """The provider's next end of turn would repeat words, mixed with those of the next take.

        One that reports late has delivered none of them, so there they may join the next turn.
        """
        if self._turns.mid_turn and not self._listener.reports_late:
            self._ear.forget()

    # From the providers

    async def _listen(self) -> None:
        await self._ear.run()
        self._cut()
        await self._outbox.drained()
        self.end(Close.STT_FAILED, "speech recognition failed twice")

    async def _heard(self, heard: Heard) -> None:
        self._cell.context.healthy()
        starts = heard.mark is Mark.STARTED and self._turns.mode == "auto"
        if starts and self._cell.params().barge_in:
            self._silence_speech()
        self._say(self._turns.hear(heard))
        await self._outbox.catch_up()

    def _say(self, said: Partial | Turn | None) -> None:
        session, mode = self._session, self._turns.mode
        match said:
            case Partial(text, eager):
                if self._cell.params().emit_partials:
                    self._emit(news("partial", session, text, eager=eager, mode=mode))
                self._outbox.post({"type": "partial", "text": text, "eager": eager})
            case Turn(text):
                self._grace.cancel()
                turn_id = f"{session}#{next(self._numbers)}"
                if text:
                    self._emit(news("turn", session, text, turn_id=turn_id, mode=mode))
                self._outbox.post({"type": "turn", "text": text, "turn_id": turn_id})

    def _stt_failed(self, detail: str) -> None:
        self._cell.context.unhealthy(detail)
        self._emit(failure("stt_failed", detail, self._session))
        self._outbox.post(error_frame("stt_failed", detail))

    def _spoke(self, speak_id: str, reason: str, detail: str | None) -> None:
        if detail:
            self._cell.context.unhealthy(detail)
            self._emit(failure("speak_failed", detail, self._session))
        elif reason == "done":
            self._cell.context.healthy()
        if self._cell.params().emit_speak_end:
            self._emit(news("speak_end", self._session, speak_id=speak_id, reason=reason))

    def _too_slow(self, detail: str) -> None:
        if not self.over:
            self._emit(failure("client_too_slow", detail, self._session))
            self.end(Close.TOO_SLOW, "too slow")

    def _emit(self, emission: Emission) -> None:
        self._cell.lanes.emit(emission)
