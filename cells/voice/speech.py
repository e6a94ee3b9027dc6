"""One call's speech queue. Each speech that enters it ends exactly once."""

from collections import deque
from collections.abc import Callable
from functools import partial

import trio
from attrs import asdict, define, field

from cells.voice.outbox import Outbox
from cells.voice.providers.base import (
    SAMPLE_BYTES,
    Job,
    ProviderError,
    Speaker,
    Speaking,
    bytes_in,
)
from cells.voice.wire import error_frame
from colony.cell import new_id

MOST_WAITING = 256


@define(eq=False)
class Speech:
    text: str
    id: str = field(factory=new_id)
    started: bool = False
    half_sample: bytes = b""
    scope: trio.CancelScope = field(factory=trio.CancelScope)


class SpeechQueue:
    def __init__(
        self,
        speaker: Speaker,
        job: Job,
        frame_ms: int,
        outbox: Outbox,
        ended: Callable[[str, str, str | None], None],
    ) -> None:
        """`ended` is given a speech's id, the reason, and the detail of a failure."""
        self._speaker, self._job, self._outbox, self._ended = speaker, job, outbox, ended
        self._frame_bytes = bytes_in(frame_ms, job.rate)
        self._queue = deque[Speech]()
        self._arrived = trio.Event()

    @property
    def full(self) -> bool:
        return len(self._queue) >= MOST_WAITING

    def add(self, text: str) -> None:
        self._queue.append(Speech(text))
        self._arrived.set()

    def cancel(self) -> None:
        """Takes effect at once: no audio follows the `speak_end`, however slow the provider is."""
        while self._queue:
            self._queue[0].scope.cancel()
            self._finish("cancelled")

    async def run(self) -> None:
        while True:
            while not self._queue:
                self._arrived = trio.Event()
                await self._arrived.wait()
            speech, failure = self._queue[0], None
            speech.started = True
            self._outbox.post({"type": "speak_start", "speak_id": speech.id})
            job = Speaking(**asdict(self._job), play=partial(self._play, speech))
            try:
                with speech.scope:
                    await self._speaker.speak(speech.text, job)
            except ProviderError as error:
                failure = str(error)
            if not speech.scope.cancel_called:
                self._finish("failed" if failure else "done", failure)
            await self._outbox.drained()

    async def _play(self, speech: Speech, chunk: bytes) -> None:
        audio = speech.half_sample + chunk
        whole = len(audio) - len(audio) % SAMPLE_BYTES
        speech.half_sample, size = audio[whole:], self._frame_bytes or whole or 1
        for start in range(0, whole, size):
            await trio.lowlevel.checkpoint_if_cancelled()
            await self._outbox.deliver(audio[start : min(start + size, whole)])

    def _finish(self, reason: str, detail: str | None = None) -> None:
        speech = self._queue.popleft()
        self._ended(speech.id, reason, detail)
        if detail:
            self._outbox.post(error_frame("tts_failed", detail))
        if speech.started:
            frame = {"type": "speak_end", "speak_id": speech.id, "reason": reason}
            self._outbox.post(frame | ({"detail": detail} if detail else {}))
