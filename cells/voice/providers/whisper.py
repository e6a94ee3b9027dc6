"""Whisper on this machine, through faster-whisper. It transcribes whole utterances."""

from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import trio
from attrs import frozen

from cells.voice.providers.base import Heard, Hearing, Listener, Mark, ProviderError
from cells.voice.providers.local import compute, on_disk, require, shared
from cells.voice.providers.pauses import Pauses, Piece, level_param, pause_param
from colony.cell import Invalid, not_empty, param
from colony.toolkit.http import describe

_WAITING_UTTERANCES = 16


@shared
def _model(source: str) -> Any:
    try:
        whisper = import_module("faster_whisper")
        return whisper.WhisperModel(source, device="cpu", compute_type="int8")
    except Exception as error:
        raise ProviderError(f"whisper: cannot load the model: {describe(error)}") from None


@frozen(kw_only=True)
class Whisper(Listener):
    name = "whisper"
    reports_late = True

    model: str = param(
        default="Systran/faster-whisper-base",
        doc="A model in CTranslate2's format: its name on the Hugging Face hub, or a folder.",
        check=not_empty,
    )
    language: str = param(default="", doc="An ISO 639-1 code, or empty to detect it each time.")
    pause_ms: int = pause_param()
    speech_level: float = level_param()

    @property
    def flushes(self) -> bool:
        return True

    def validate(self, directory: Path) -> None:
        require("faster_whisper")
        if (folder := on_disk(self.model, directory)) and not (folder / "model.bin").is_file():
            raise Invalid("model", "is no folder with a model.bin in CTranslate2's format")

    async def listen(self, job: Hearing) -> None:
        source = str(on_disk(self.model, job.directory) or self.model)
        finished, waiting = trio.open_memory_channel[Piece](_WAITING_UTTERANCES)
        utterance = bytearray()

        async def collect(piece: Piece) -> None:
            if isinstance(piece, bytes):
                utterance.extend(piece)
            elif piece is Mark.STARTED:
                utterance.clear()
                await job.report(Heard(piece))
            else:
                await finished.send(bytes(utterance) if piece is Mark.ENDED else piece)

        async with trio.open_nursery() as nursery:
            pauses = Pauses(job.rate, self.pause_ms, self.speech_level)
            nursery.start_soon(pauses.follow, job, collect)
            model = await compute(self.name, partial(_model, source))
            async for piece in waiting:
                if isinstance(piece, bytes):
                    text = await compute(self.name, partial(self._transcribe, model, piece))
                    await job.report(Heard(Mark.ENDED, text))
                else:
                    await job.report(Heard(piece))

    def _transcribe(self, model: Any, audio: bytes) -> str:
        samples = import_module("numpy").frombuffer(audio, "<i2").astype("float32") / 32_768
        # Without the filter, Whisper makes words out of a cough or a door.
        segments, _ = model.transcribe(
            samples, language=self.language or None, beam_size=1, vad_filter=True
        )
        return "".join(segment.text for segment in segments)
