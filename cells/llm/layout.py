"""Putting a reply back together as the model wrote it.

The cell emits a reply as its calls and then its text. A dialect whose reply is a list of blocks
wants its reasoning back in the place where it stood. So it notes a layout: the blocks that no turn
shows, whole, with a placeholder for each call and one for the text.
"""

from __future__ import annotations

from collections.abc import Iterator

from attrs import Factory, define

from cells.llm.answer import objects
from cells.llm.prompt import Called, Returned, Said, Turn
from colony.cell import JsonObject

CALL: JsonObject = {"type": "call"}
TEXT: JsonObject = {"type": "text"}


@define
class Reply:
    calls: list[Called] = Factory(list)
    text: str | None = None
    note: JsonObject | None = None

    def blocks(self, key: str, text: list[JsonObject], calls: list[JsonObject]) -> list[JsonObject]:
        """`text` and `calls` in the layout noted under `key`. Without one, text is first."""
        if self.note is None:
            return text + calls
        blocks: list[JsonObject] = []
        for block in objects(self.note, key):
            if block == TEXT:
                blocks, text = blocks + text, []
            elif block == CALL:
                blocks, calls = blocks + calls[:1], calls[1:]
            else:
                blocks.append(block)
        return blocks + text + calls


def with_replies(turns: list[Turn]) -> Iterator[Said | Returned | Reply]:
    """The turns, with those of each of the model's replies as one."""
    reply = None
    for turn in turns:
        if isinstance(turn, Called):
            reply = reply or Reply(note=turn.note)
            reply.calls.append(turn)
        elif isinstance(turn, Said) and turn.role == "assistant":
            reply = reply or Reply(note=turn.note)
            reply.text = turn.text
            yield reply
            reply = None
        else:
            if reply:
                yield reply
            reply = None
            yield turn
    if reply:
        yield reply
