"""The mailbox's side of a `voice`: it finds the call, and queues what is to be said there."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import trio

from cells.voice.app import App
from cells.voice.call import Surroundings
from cells.voice.lanes import Lanes, failure
from cells.voice.params import Params
from cells.voice.plain import has_words, plain
from cells.voice.providers import LISTENERS, SPEAKERS
from cells.voice.providers.base import Echo
from cells.voice.speech import MOST_WAITING
from cells.voice.switchboard import Switchboard
from colony.cell import (
    Cell,
    CellError,
    Delivery,
    Emission,
    Invalid,
    Json,
    JsonObject,
    Lifetime,
    Mount,
    Power,
    Replay,
    structure,
)
from colony.toolkit.bridge import words_for_user

LONGEST_SPEECH = 50_000


class VoiceCell(Cell[Params]):
    params_class = Params
    harmless_params = (
        "default_mode",
        "barge_in",
        "emit_partials",
        "emit_speak_end",
        "speak_plain",
        "release_grace_ms",
        "audio_out_frame_ms",
        "external_timeout_ms",
        "provider_idle_timeout_ms",
    )
    params_variants: ClassVar[dict[str, type]] = {
        f"{side}: {name}": kind
        for side, kinds in (("stt", LISTENERS), ("tts", SPEAKERS))
        for name, kind in kinds.items()
        if kind is not Echo
    }
    lifetime = Lifetime.LONG_RUNNING
    replay = Replay.ASK

    _board: Switchboard

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        return [Power("network", "reaches the network")]

    @classmethod
    def parse(cls, raw: JsonObject) -> Params:
        for key in sorted(raw.keys() & {"port", "bind"}):
            raise Invalid(key, "a voice has no listener of its own: it is served under its mount")
        # `transfer` is the runtime's, for each cell that has a cell.db.
        return structure(Params, {k: v for k, v in raw.items() if k != "transfer"}, closed=True)

    @classmethod
    def validate(cls, params: Params, directory: Path) -> None:
        for key, provider in (("stt", params.listener), ("tts", params.speaker)):
            try:
                if provider:
                    provider.validate(directory)
            except Invalid as error:
                raise error.under(key) from None

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        lanes, name = Lanes(self.context), self.params.mount
        board = Switchboard(Surroundings(self.context, lanes, self.params, lambda: self.params))
        self._board = board
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lanes.run)
            try:
                with self.context.mount(Mount(name, App(board), board)) as mounted:
                    if not mounted:
                        self.context.log.error("mount_taken", mount=name)
                        self.context.unhealthy(f"another cell has the mount '{name}'")
                    task_status.started()
                    await trio.sleep_forever()
            finally:
                board.close()
                lanes.close()

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        named = (delivery.message.context.get(key) for key in ("call_id", "session_id"))
        session = next((value for value in named if isinstance(value, str) and value), None)
        if delivery.is_answer and delivery.message.hop.get("route") == "pending":
            return []
        try:
            if not delivery.is_answer and isinstance(update := delivery.body.get("params"), dict):
                await self._update(update)
            else:
                await self._speak(words_for_user(delivery), session)
        except CellError as error:
            return [failure(error.code, error.text, session)]
        return []

    async def _update(self, update: Json) -> None:
        try:
            await self.update_params(update)
        except Invalid as error:
            raise CellError("invalid_input", str(error)) from None

    async def _speak(self, text: str | None, session: str | None) -> None:
        if text is None:
            raise CellError("invalid_body", "the body has no assistant turn of type text")
        if session is None:
            raise CellError(
                "missing_session",
                "context has neither call_id nor session_id. "
                "Set call_id from hop.call_id on the edge that leaves this cell.",
            )
        if len(text) > LONGEST_SPEECH:
            raise CellError("invalid_body", f"a speech has at most {LONGEST_SPEECH} characters")
        if self.params.speak_plain:
            text = await trio.to_thread.run_sync(plain, text, abandon_on_cancel=True)
        if (call := self._board.find(session)) is None:
            raise CellError("unknown_session", "no client is connected with this session")
        if not has_words(text):
            return
        if call.speech is None:
            raise CellError("speak_failed", "this cell has no tts")
        if call.speech.full:
            raise CellError("speak_failed", f"{MOST_WAITING} speeches are already waiting")
        call.speech.add(text)
