"""The answer as it is written, for whoever watches `/colony/events`."""

from cells.llm.answer import MARK_CLOSES, MARK_OPENS, clean
from colony.cell import CellContext, Message, redact

# An event past 4 KiB is cut, and a character can take six bytes in JSON.
_CHARACTERS_PER_EVENT = 512


def hide(text: str, secrets: list[str]) -> str:
    """An answer's text without the keys."""
    return redact(text, secrets, keep_words=True)


class Tokens:
    """The `text` of its events adds up to the emitted text: cleaned, and without the keys."""

    def __init__(self, context: CellContext, message: Message, secrets: list[str]) -> None:
        self._context = context
        self._message = message
        self._secrets = secrets
        self._in_mark = False
        self._held = ""
        self._count = 0

    def add(self, text: str) -> None:
        if self._in_mark:
            text = MARK_OPENS + text
        self._in_mark = text.rfind(MARK_OPENS) > text.rfind(MARK_CLOSES)
        text = hide(self._held + clean(text), self._secrets)
        # A key arrives split over tokens, so what may be the start of one has to wait.
        safe = min((_start_of(secret, text) for secret in self._secrets), default=len(text))
        self._held = text[safe:]
        self._publish(text[:safe])

    def end(self) -> None:
        self._publish(self._held)

    def _publish(self, text: str) -> None:
        for start in range(0, len(text), _CHARACTERS_PER_EVENT):
            piece = text[start : start + _CHARACTERS_PER_EVENT]
            data = {"message_id": self._message.id, "index": self._count, "text": piece}
            self._context.publish("token", data, trace_id=self._message.trace_id)
            self._count += 1


def _start_of(secret: str, text: str) -> int:
    """Where the longest end of `text` begins that `secret` starts with."""
    starts = range(max(0, len(text) - len(secret) + 1), len(text))
    return next((start for start in starts if secret.startswith(text[start:])), len(text))
