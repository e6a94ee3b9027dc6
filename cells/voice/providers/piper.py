"""Piper on this machine. It speaks sentence by sentence, so a cancelled speech stops soon."""

import re
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from attrs import frozen

from cells.voice.providers.base import ProviderError, Speaker, Speaking
from cells.voice.providers.local import compute, on_disk, require, shared
from colony.cell import Invalid, between, param
from colony.toolkit.http import describe

_HUB = "rhasspy/piper-voices"
_NAME = re.compile(r"([a-z]+)_([A-Z]+)-(\w+)-(x_low|low|medium|high)")


@shared
def _voice(source: str) -> Any:
    try:
        if named := _NAME.fullmatch(source):
            language, region, speaker, quality = named.groups()
            path = f"{language}/{language}_{region}/{speaker}/{quality}/{source}.onnx"
            download = partial(import_module("huggingface_hub").hf_hub_download, _HUB)
            files = download(path), download(f"{path}.json")
        else:
            files = source, f"{source}.json"
        return import_module("piper").PiperVoice.load(*files)
    except Exception as error:
        raise ProviderError(f"piper: cannot load the voice: {describe(error)}") from None


def _voice_fault(voice: str) -> str | None:
    if _NAME.fullmatch(voice) or (voice[:1] in "./~" and voice.endswith(".onnx")):
        return None
    return "must be a name like en_US-ljspeech-medium, or a path like ./voices/mine.onnx"


@frozen(kw_only=True)
class Piper(Speaker):
    name = "piper"

    voice: str = param(
        default="en_US-ljspeech-medium",
        doc=f"A name in `{_HUB}` on the Hugging Face hub, or the path of an `.onnx` file that has "
        "its `.onnx.json` beside it.",
        check=_voice_fault,
    )
    sample_rate: int | None = param(
        default=None,
        doc="The voice's own rate, if it is not 16000 for a `low` voice and 22050 for any other.",
        check=between(8000, 48_000),
    )
    speed: float = param(default=1, doc="1 is the voice's own pace.", check=between(0.25, 4))

    @property
    def default_rate(self) -> int:
        """A client is told the rate before the voice has been downloaded."""
        low = self.voice.removesuffix(".onnx").endswith(("-low", "-x_low"))
        return self.sample_rate or (16_000 if low else 22_050)

    def validate(self, directory: Path) -> None:
        require("piper", "huggingface_hub")
        file = on_disk(self.voice, directory)
        if file and not (file.is_file() and Path(f"{file}.json").is_file()):
            raise Invalid("voice", "the .onnx file, or the .onnx.json beside it, does not exist")

    async def speak(self, text: str, job: Speaking) -> None:
        source = str(on_disk(self.voice, job.directory) or self.voice)
        sentences = await compute(self.name, partial(self._begin, source, text, job.rate))
        while audio := await compute(self.name, partial(next, sentences, None)):
            await job.play(audio)

    def _begin(self, source: str, text: str, rate: int) -> Any:
        voice = _voice(source)
        if (own := voice.config.sample_rate) != rate:
            raise ProviderError(f"piper: this voice needs tts.sample_rate {own}")
        pace = voice.config.length_scale / self.speed
        style = import_module("piper").SynthesisConfig(length_scale=pace)
        return (sentence.audio_int16_bytes for sentence in voice.synthesize(text, style))
