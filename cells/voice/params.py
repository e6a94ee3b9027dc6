"""The params of a `voice`. Each provider declares its own."""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from attrs import field, frozen

from cells.voice.providers import LISTENERS, SPEAKERS
from cells.voice.providers.base import Echo, Listener, Speaker
from colony.cell import Invalid, JsonObject, between, param, structure, suggestion
from colony.toolkit.asgi import mount_fault
from colony.toolkit.bridge import duration

T = TypeVar("T")
Mode = Literal["auto", "hold"]


def _provider(key: str, block: JsonObject, kinds: Mapping[str, type[T]]) -> T:
    settings = dict(block)
    name = str(settings.pop("provider", ""))
    if name not in kinds:
        raise Invalid(f"{key}.provider", f"must name a provider.{suggestion(name, list(kinds))}")
    try:
        return structure(kinds[name], settings, closed=True)
    except Invalid as error:
        raise error.under(key) from None


@frozen(kw_only=True)
class Params:
    mount: str = param(doc="The first segment of its URLs.", mutable=True, check=mount_fault)
    stt: dict[str, Any] = param(doc="Who listens: a `provider` and its params.", secret=True)
    tts: dict[str, Any] | None = param(
        default=None, doc="Who speaks, likewise. Required, except with `echo`.", secret=True
    )
    default_mode: Mode = param(default="auto", doc="For a client that names no mode.", mutable=True)
    barge_in: bool = param(
        default=True, doc="In `auto`, starting to speak cancels the speech.", mutable=True
    )
    emit_partials: bool = param(default=False, doc="Turns the lane `partial` on.", mutable=True)
    emit_speak_end: bool = param(default=False, doc="Turns the lane `speak_end` on.", mutable=True)
    speak_plain: bool = param(default=True, doc="Strip Markdown before speaking.", mutable=True)
    release_grace_ms: int = param(
        default=2500,
        doc="How long a released take waits for the provider's last words.",
        mutable=True,
        check=between(0, 10_000),
    )
    audio_out_frame_ms: int = param(
        default=20,
        doc="The longest frame of speech; 0 leaves the provider's chunks whole.",
        mutable=True,
        check=between(0, 1000),
    )
    external_timeout_ms: int = duration(
        5000, "Limit for reaching a provider, and for a provider or client to take one frame."
    )
    provider_idle_timeout_ms: int = duration(30_000, "Limit for a provider that sends nothing.")

    listener: Listener = field(init=False)
    speaker: Speaker | None = field(init=False)

    @listener.default
    def _listener(self) -> Listener:
        return _provider("stt", self.stt, LISTENERS)

    @speaker.default
    def _speaker(self) -> Speaker | None:
        if self.tts is not None:
            return _provider("tts", self.tts, SPEAKERS)
        if isinstance(self.listener, Echo):
            return None
        raise Invalid("tts", "is required, unless stt.provider is 'echo'")
