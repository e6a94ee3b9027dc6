"""Cutting an output to the size that a cell may put in a message."""

import codecs

from colony.model.json import JsonObject

DEFAULT_MAX_BYTES = 262_144


def truncate(head: bytes, total: int, max_bytes: int) -> tuple[str, JsonObject]:
    """Text for an output of `total` bytes that starts with `head`, and the hop keys about it."""
    if total <= max_bytes:
        return head.decode(errors="replace"), {"bytes": total}
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(head[:max_bytes])
    return f"{text}… [truncated, {total} bytes total]", {"bytes": total, "truncated": True}
