"""Bounds on what one emission may write to the log. Each hop repeats its headers and its body."""

from itertools import chain

from colony.model.message import MAX_HEADER_BYTES, Cause
from colony.routing import Routed
from colony.routing.router import unroutable
from colony.storage import mail

MAX_EMISSION_BYTES = 64 * 1024 * 1024

TOO_LARGE = (
    f"context and hop may have {MAX_HEADER_BYTES} bytes together, and all the hops of one "
    f"emission {MAX_EMISSION_BYTES} bytes with their bodies"
)


def encoded_headers(routed: Routed) -> list[str] | None:
    """Those of each hop, then of all else that would be stored. `None` if they are too large."""
    messages = [message for message, _ in routed.hops]
    if routed.dead or routed.delayed or routed.for_slots:
        messages += [dead.message for dead in routed.dead] + routed.for_slots
        messages += [message for message, _ in routed.delayed]
    found, total, size, encoded, context, hop = [], 0, 0, "", None, None
    for message in messages:
        if message.hop is not hop or message.context is not context:
            context, hop, encoded = message.context, message.hop, mail.headers_json(message)
            size = len(encoded)
        found.append(encoded)
        body = message.body
        total += size if body.blob_id else size + body.size
        if size > MAX_HEADER_BYTES or total > MAX_EMISSION_BYTES:
            return None
    return found


def too_large(routed: Routed) -> Routed:
    """One dead letter in place of all of it. The calls that it opened die with it."""
    arrivals = (message for message, _ in routed.hops)
    origin = routed.emitted or next(
        chain(arrivals, (d.message for d in routed.dead), routed.for_slots)
    )
    instead = unroutable(origin, Cause.TOO_LARGE, TOO_LARGE)
    instead.calls = routed.calls
    return instead
