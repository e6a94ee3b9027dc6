"""The answer as it is written, for the caller and for whoever watches `/colony/events`."""

import re

from cells.llm.answer import MARK_CLOSES, MARK_OPENS, clean
from colony.cell import CellContext, Delivery, redact

# An event past 4 KiB is cut, and a character can take six bytes in JSON.
_CHARACTERS_PER_EVENT = 512
# Such a key looks the same in a URL and in JSON, so one search rules it out.
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9_.~-]*")


def hide(text: str, secrets: list[str]) -> str:
    """An answer's text without the keys."""
    for secret in secrets:
        if secret in text or not _NEVER_ESCAPED.fullmatch(secret):
            return redact(text, secrets, keep_words=True)
    return text


class Tokens:
    """Its pieces add up to the emitted text: cleaned, and without the keys."""

    def __init__(
        self, context: CellContext, delivery: Delivery, secrets: list[str], *, publishes: bool
    ) -> None:
        self._context = context
        self._delivery = delivery
        self._secrets = secrets
        self._publishes = publishes
        self._caller_listens = context.is_streamed(delivery)
        self._in_mark = False
        self._held = ""
        self._count = 0
        self.wanted = publishes or self._caller_listens
        self.has_streamed = False  # to the caller

    def add(self, text: str) -> None:
        if not (text and self.wanted):
            return
        if self._in_mark:
            text = MARK_OPENS + text
        self._in_mark = text.rfind(MARK_OPENS) > text.rfind(MARK_CLOSES)
        text = hide(self._held + clean(text), self._secrets)
        # A key arrives split over tokens, so what may be the start of one has to wait.
        safe = min((_start_of(secret, text) for secret in self._secrets), default=len(text))
        self._held = text[safe:]
        self._pass_on(text[:safe])

    def end(self, whole: str) -> None:
        self._pass_on(self._held)
        if whole and self._caller_listens and not self.has_streamed:  # The provider did not stream.
            self._context.stream(self._delivery, hide(clean(whole), self._secrets))

    def _pass_on(self, text: str) -> None:
        if text and self._caller_listens:
            self.has_streamed = True
            self._context.stream(self._delivery, text)
        if not self._publishes:
            return
        message = self._delivery.message
        for start in range(0, len(text), _CHARACTERS_PER_EVENT):
            piece = text[start : start + _CHARACTERS_PER_EVENT]
            data = {"message_id": message.id, "index": self._count, "text": piece}
            self._context.publish("token", data, trace_id=message.trace_id)
            self._count += 1


def _start_of(secret: str, text: str) -> int:
    """Where the longest end of `text` begins that `secret` starts with."""
    starts = range(max(0, len(text) - len(secret) + 1), len(text))
    return next((start for start in starts if secret.startswith(text[start:])), len(text))
