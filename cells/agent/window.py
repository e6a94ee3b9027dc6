"""The part of a thread that the model is shown. It only grows at its end, until it is compacted.

So each request begins with the one before it, which is what a provider's prompt cache needs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import orjson

from colony.cell import JsonObject, text_turn

BYTES_PER_TOKEN = 4
# The summary answers this, as the assistant: it quotes tools, so it may not speak as the user.
_RECAP = text_turn("user", "Sum up our conversation so far.")


class Window(NamedTuple):
    turns: tuple[JsonObject, ...] = ()
    size: int = 0  # in bytes of JSON

    def plus(self, turns: Sequence[JsonObject]) -> Window:
        return Window((*self.turns, *turns), self.size + len(orjson.dumps(turns)))

    def cut(self, keep: int) -> int:
        """Where to split it so that at most `keep` bytes follow. 0 if a summary would gain nothing.

        That is before a message of the user if possible, and never inside a round of tool calls.
        """
        turns, size = self.turns, 0
        at_message, at_round = 0, len(turns)
        for index in range(len(turns) - 1, 0, -1):
            if (size := size + len(orjson.dumps(turns[index]))) > keep:
                break
            if turns[index]["origin"] == "user":
                at_message = index
            elif turns[index - 1]["origin"] == "tool" and turns[index]["origin"] != "tool":
                at_round = index
        cut = at_message or at_round
        stays = len(self._question(cut)) + (2 if turns[0] == _RECAP else 0)
        return cut if cut > stays else 0

    def compacted(self, cut: int, summary: str) -> Window:
        recap = (_RECAP, text_turn("assistant", summary))
        return Window().plus((*recap, *self._question(cut), *self.turns[cut:]))

    def transcript(self, cut: int) -> str:
        """What stands before `cut`, as text for the summary."""
        return "\n".join(
            f"[{turn['origin']} {turn['type']}] {turn.get('text', '')}" for turn in self.turns[:cut]
        )

    def _question(self, cut: int) -> Sequence[JsonObject]:
        """The user's last message, if it is before `cut`. The model needs it word for word."""
        for index in reversed(range(len(self.turns))):
            if (turn := self.turns[index])["origin"] == "user":
                return [turn] if index < cut and turn != _RECAP else []
        return []
