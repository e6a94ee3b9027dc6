"""What a client asks for when it connects, and what it is told."""

import re
from enum import IntEnum

from attrs import frozen

from cells.voice.params import Mode, Params
from cells.voice.providers.base import Provider
from colony.cell import Json, JsonObject
from colony.toolkit.voice_calls import CallRefused

PROTOCOL = "meclaw-voice/1"
ENCODING = "pcm_s16le"
MODES = ("auto", "hold")


class Close(IntEnum):
    NORMAL = 1000
    CELL_STOPS = 1001
    TOO_SLOW = 1008
    STT_FAILED = 1011
    REPLACED = 4409


@frozen
class Terms:
    """The choices that one call runs under."""

    mode: Mode
    rate_in: int
    rate_out: int | None

    @classmethod
    def agree(cls, params: Params, options: JsonObject) -> "Terms":
        """Raises `CallRefused`. The listener must take the client's rate; the speaker need not."""
        listener, speaker = params.listener, params.speaker
        mode, encoding, asked = (options.get(key) for key in ("mode", "encoding", "sample_rate"))
        if mode is not None and mode not in MODES:
            raise CallRefused("mode must be auto or hold")
        if encoding not in (None, ENCODING):
            raise CallRefused(f"encoding must be {ENCODING}")
        rate = next((rate for rate in listener.rates if asked in (rate, str(rate))), None)
        if asked is not None and rate is None:
            rates = ", ".join(map(str, listener.rates))
            raise CallRefused(f"sample_rate must be one that {listener.name} takes: {rates}")
        rate_out = _rate(speaker, rate) if speaker else None
        return cls(mode or params.default_mode, _rate(listener, rate), rate_out)

    def declare(self, params: Params, frame_ms: int) -> JsonObject:
        """All that `hello` and `/info` have in common."""
        return {
            "protocol": PROTOCOL,
            "mode": self.mode,
            "audio_in": _format(self.rate_in),
            "audio_out": _format(self.rate_out),
            "stt": params.listener.name,
            "tts": params.speaker and params.speaker.name,
            "audio_out_frame_ms": frame_ms,
            "speak_plain": params.speak_plain,
            "release_grace_ms": params.release_grace_ms,
        }


def check_session(session: str) -> None:
    if not re.fullmatch("[A-Za-z0-9._:-]{1,128}", session):
        raise CallRefused("session must be 1 to 128 of A-Z, a-z, 0-9 and ._:-")


def error_frame(code: str, detail: str, **more: Json) -> JsonObject:
    return {"type": "error", "code": code, "detail": detail, **more}


def _rate(provider: Provider, asked: int | None) -> int:
    return asked if asked is not None and asked in provider.rates else provider.default_rate


def _format(rate: int | None) -> Json:
    return rate and {"encoding": ENCODING, "sample_rate": rate, "channels": 1}
