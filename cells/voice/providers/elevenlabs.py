"""ElevenLabs' input stream: one socket for each speech, which is cancelled by closing it."""

import re
from urllib.parse import quote, urlencode

from attrs import frozen

from cells.voice.providers.base import Speaker, Speaking, rate_param
from cells.voice.providers.hosted import Hosted, base_url_param, words
from colony.cell import JsonObject, between, not_empty, param

_RATES = (8000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)


def _voice_fault(voice: str) -> str | None:
    return None if re.fullmatch(r"[^/?#&%\s]+", voice) else "must be an id, without spaces or /?#&%"


@frozen(kw_only=True)
class ElevenLabs(Hosted, Speaker):
    name = "elevenlabs"

    base_url: str = base_url_param("wss://api.elevenlabs.io")
    model: str = param(default="eleven_flash_v2_5", doc="The model.", check=not_empty)
    voice: str = param(doc="The id of a voice.", check=_voice_fault)
    sample_rate: int = rate_param(24_000, _RATES)
    stability: float | None = param(default=None, doc="0 to 1.", check=between(0, 1))
    similarity_boost: float | None = param(default=None, doc="0 to 1.", check=between(0, 1))

    @property
    def rates(self) -> tuple[int, ...]:
        return _RATES

    @property
    def default_rate(self) -> int:
        return self.sample_rate

    async def speak(self, text: str, job: Speaking) -> None:
        opening: JsonObject = {"text": " "}
        style = {"stability": self.stability, "similarity_boost": self.similarity_boost}
        if chosen := {key: value for key, value in style.items() if value is not None}:
            opening["voice_settings"] = chosen
        query = urlencode({"model_id": self.model, "output_format": f"pcm_{job.rate}"})
        path = f"/v1/text-to-speech/{quote(self.voice)}/stream-input?{query}"
        async with self.connect(path, {"xi-api-key": self.api_key}, job) as link:
            # Each piece of text must end in a space, and the empty one ends the input.
            for message in (opening, {"text": f"{text} "}, {"text": ""}):
                await link.send(message)
            while True:
                frame = await link.receive()
                if frame.get("error"):
                    raise self.failure(words("error", frame["error"], frame.get("message")))
                await job.play(link.audio(frame.get("audio")))
                if frame.get("isFinal"):
                    return
