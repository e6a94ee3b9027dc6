"""Cartesia's Sonic: one socket and one context for each speech."""

from attrs import frozen

from cells.voice.providers.base import Speaker, Speaking, rate_param
from cells.voice.providers.hosted import Hosted, base_url_param, words
from colony.cell import JsonObject, new_id, not_empty, param

_RATES = (8000, 16_000, 22_050, 24_000, 44_100, 48_000)


@frozen(kw_only=True)
class Cartesia(Hosted, Speaker):
    name = "cartesia"

    base_url: str = base_url_param("wss://api.cartesia.ai")
    model: str = param(default="sonic-3.6", doc="The model.", check=not_empty)
    voice: str = param(doc="The id of a voice.", check=not_empty)
    language: str = param(default="de", doc="An ISO 639-1 code.")
    sample_rate: int = rate_param(24_000, _RATES)
    emotion: str | None = param(default=None, doc="Such as `calm`.")
    speed: float | None = param(default=None, doc="1 is the voice's own pace.")

    @property
    def rates(self) -> tuple[int, ...]:
        return _RATES

    @property
    def default_rate(self) -> int:
        return self.sample_rate

    async def speak(self, text: str, job: Speaking) -> None:
        context = {"context_id": new_id()}
        order: JsonObject = context | {
            "model_id": self.model,
            "transcript": text,
            "voice": {"mode": "id", "id": self.voice},
            "output_format": {"container": "raw", "encoding": "pcm_s16le", "sample_rate": job.rate},
            "language": self.language,
            "continue": False,
        }
        style = {"speed": self.speed, "emotion": self.emotion}
        if chosen := {key: value for key, value in style.items() if value is not None}:
            order["generation_config"] = chosen
        headers = {"X-API-Key": self.api_key, "Cartesia-Version": "2026-08-14"}
        async with self.connect("/tts/websocket", headers, job, context | {"cancel": True}) as link:
            await link.send(order)
            while (frame := await link.receive()).get("type") != "done":
                if frame.get("type") == "error":
                    # Older versions of the API have only `error`.
                    said = (frame.get(key) for key in ("error_code", "message", "error"))
                    raise self.failure(words("error", *said))
                if frame.get("type") == "chunk":
                    await job.play(link.audio(frame.get("data")))
