"""Cutting an output to the size that a cell may put in a message."""

import codecs
from collections.abc import Callable

from colony.model.json import JsonObject

DEFAULT_MAX_BYTES = 262_144


def _utf8(content: bytes, final: bool) -> str:
    return codecs.getincrementaldecoder("utf-8")("replace").decode(content, final)


def truncate(
    head: bytes, total: int, max_bytes: int, decode: Callable[[bytes, bool], str] = _utf8
) -> tuple[str, JsonObject]:
    """Text for an output of `total` bytes that starts with `head`, and the hop keys about it."""
    if total <= max_bytes:
        return decode(head, True), {"bytes": total}
    text = decode(head[:max_bytes], False)
    return f"{text}… [truncated, {total} bytes total]", {"bytes": total, "truncated": True}
