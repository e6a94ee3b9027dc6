"""What a message that is sent with an agent token may not do.

Its arrivals are judged, with the headers that it has there, so no hive can be used as a way round.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from colony.cell import Cell
from colony.model.json import JsonObject
from colony.model.message import Message
from colony.model.topology import Topology
from colony.routing import Routed

OPERATOR_SLOTS = ("params", "system", "transfer")
# The lanes on which a hive releases a hold, or takes a prompt, tools, a key or another's data.
OPERATOR_LANES = ("in_export", "in_import", "in_menu", "in_pack", "in_release", "in_sealed")


def trespasses(
    message: Message, routed: Routed, topology: Topology, cell_types: Mapping[str, type[Cell[Any]]]
) -> Iterator[str]:
    """Each completes "An agent cannot ..."."""
    yield from (
        f"send a '{slot}' slot" for slot in OPERATOR_SLOTS if slot in (message.body.value or {})
    )
    if routed.requests or message.target.reserved:
        yield "send a message to /colony"
    later = (*(delayed for delayed, _ in routed.delayed), *routed.for_slots)
    for arrival in (message, *(hop for hop, _ in routed.hops), *later):
        if (lane := arrival.hop.get("route")) in OPERATOR_LANES:
            yield f"send on the lane '{lane}'"
        node = topology.nodes.get(arrival.target)
        if node and not node.is_hive and cell_types[node.type].guarded:
            yield f"reach a {node.type} cell"


def impersonation(name: str, context: JsonObject, *, strict: bool) -> str | None:
    """Why the agent of this name may not use this context, if it may not.

    A source puts its own name and a colon before its ids, and approvals and threads rely on that.
    Under `strict`, an id without a colon is taken to be somebody's too.
    """
    own = f"agent:{name}"
    for key in ("user_id", "channel", "chat_id"):
        if (value := context.get(key)) is None or f"{value}:".startswith(f"{own}:"):
            continue
        if strict or ":" in str(value):
            return f"an agent speaks only as itself: {key} must be '{own}' or start with '{own}:'"
    return None
