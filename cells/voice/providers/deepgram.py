"""Deepgram Flux, which finds the ends of turns itself."""

from urllib.parse import urlencode

from attrs import frozen

from cells.voice.providers.base import Heard, Hearing, Listener, Mark, rate_param
from cells.voice.providers.hosted import Hosted, base_url_param, words
from colony.cell import Invalid, JsonObject, between, not_empty, param

_RATES = (8000, 16_000, 24_000, 44_100, 48_000)
_MARKS = {
    "StartOfTurn": Mark.STARTED,
    "Update": Mark.PARTIAL,
    "TurnResumed": Mark.PARTIAL,
    "EagerEndOfTurn": Mark.EAGER,
    "EndOfTurn": Mark.ENDED,
}


@frozen(kw_only=True)
class Deepgram(Hosted, Listener):
    name = "deepgram"

    base_url: str = base_url_param("wss://api.deepgram.com")
    model: str = param(default="flux-general-multi", doc="A Flux model.", check=not_empty)
    language: str = param(default="de", doc="A hint, for a model whose name ends in `-multi`.")
    eot_threshold: float = param(
        default=0.7, doc="The confidence that ends a turn, from 0.5 to 1.", check=between(0.5, 1)
    )
    eager_eot_threshold: float = param(
        default=0.3,
        doc="The confidence for an eager partial, from 0.3 to 0.9.",
        check=between(0.3, 0.9),
    )
    eot_timeout_ms: int = param(
        default=5000, doc="The silence that ends a turn in any case.", check=between(500, 60_000)
    )
    sample_rate: int = rate_param(16_000, _RATES)
    keyterms: tuple[str, ...] = param(default=(), doc="Words to favour.")

    def __attrs_post_init__(self) -> None:
        if self.eager_eot_threshold > self.eot_threshold:
            raise Invalid("eager_eot_threshold", "must not exceed eot_threshold")

    @property
    def rates(self) -> tuple[int, ...]:
        return _RATES

    @property
    def default_rate(self) -> int:
        return self.sample_rate

    async def listen(self, job: Hearing) -> None:
        query = {
            "model": self.model,
            "encoding": "linear16",
            "sample_rate": job.rate,
            "eot_threshold": self.eot_threshold,
            "eager_eot_threshold": self.eager_eot_threshold,
            "eot_timeout_ms": self.eot_timeout_ms,
            "language_hint": [self.language]
            if self.language and self.model.endswith("-multi")
            else [],
            "keyterm": self.keyterms,
        }

        async def write() -> None:
            async for audio in job.audio:
                if isinstance(audio, bytes):
                    await link.send(audio)

        async def read(frame: JsonObject) -> None:
            if frame.get("type") == "Error":
                raise self.failure(words("error", frame.get("code"), frame.get("description")))
            if frame.get("type") == "TurnInfo" and (mark := _MARKS.get(words(frame.get("event")))):
                await job.report(Heard(mark, words(frame.get("transcript"))))

        path = f"/v2/listen?{urlencode(query, doseq=True)}"
        headers = {"Authorization": f"Token {self.api_key}"}
        async with self.connect(path, headers, job, {"type": "CloseStream"}) as link:
            await link.converse(write, read)
