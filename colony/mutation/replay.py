"""Routing logged emissions through a planned graph, to see what would change. No cell runs."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, Self

import orjson

from colony.model.address import Address
from colony.model.ids import NIL
from colony.model.json import JsonObject
from colony.model.message import EXTERNAL, Body, Message
from colony.model.settings import Settings
from colony.model.topology import Topology
from colony.routing import Router

MAX_EXAMPLES = 10

_EMPTY = Body.of({"messages": []})


class Logged(NamedTuple):
    """An emission with its own headers, before any edge changed them."""

    sender: str  # a cell's path, or EXTERNAL
    context: JsonObject
    hop: JsonObject
    message_id: str
    target: str | None = None  # where it was sent, which counts from outside and under /colony

    @classmethod
    def stored(cls, message_id: str, emitter: str | None, target: str, headers: str) -> Self:
        own = orjson.loads(headers)
        return cls(emitter or EXTERNAL, own["context"], own["hop"], message_id, target)


class _Fate(NamedTuple):
    receivers: list[tuple[str, str]]  # (path, identity): a moved cell is the same receiver
    deaths: list[str]

    def to_json(self) -> JsonObject:
        return {"to": [path for path, _ in self.receivers], "dead": self.deaths}


def replay(
    before: Topology,
    after: Topology,
    emissions: Iterable[Logged],
    settings: Settings,
    *,
    bridged: bool = False,
) -> JsonObject:
    """An emission of a cell that the plan switches off would not happen, and is not judged."""
    old, new = (Router(t, settings, bridged=bridged, new_id=lambda: NIL) for t in (before, after))
    homes = {cell.id: cell.address for cell in after.cells() if cell.active}
    total, dying, rerouted = 0, list[JsonObject](), list[JsonObject]()
    for logged in emissions:
        total += 1
        if (sender := _heir(before, after, homes, logged)) is None:
            continue
        was, now = (
            _fate(old, logged, settings),
            _fate(new, logged._replace(sender=sender), settings),
        )
        dies = len(now.deaths) > len(was.deaths) or (bool(was.receivers) and not now.receivers)
        if dies or Counter(i for _, i in was.receivers) != Counter(i for _, i in now.receivers):
            example = {"message_id": logged.message_id, "from": logged.sender, "newly_dead": dies}
            example |= {"before": was.to_json(), "after": now.to_json()}
            (dying if dies else rerouted).append(example)
    return {
        "emissions": total,
        "rerouted": len(rerouted),
        "newly_dead": len(dying),
        "examples": (dying + rerouted)[:MAX_EXAMPLES],
    }


def _heir(
    before: Topology, after: Topology, homes: dict[str, Address], logged: Logged
) -> str | None:
    """Who would send it under the plan: the same cell, or the one that has taken its address."""
    if logged.sender == EXTERNAL:
        return EXTERNAL if logged.target else None
    address = Address(logged.sender)
    if (cell := before.nodes.get(address)) is None:
        return None
    heir = after.nodes.get(address)
    if cell.id in homes:
        return homes[cell.id]
    return address if heir and heir.active else None


def _fate(router: Router, logged: Logged, settings: Settings) -> _Fate:
    outside = logged.sender == EXTERNAL
    target = Address(logged.target or logged.sender)
    ttl = settings.message_default_ttl
    message = Message(
        NIL, NIL, None, logged.sender, target, None, ttl, logged.context, logged.hop, _EMPTY, 0
    )
    routed = router.admit(message) if outside else router.emit(message)
    receivers: list[tuple[str, str]] = [(n.address, n.id) for _, n in routed.hops if not n.is_hive]
    receivers += [
        (m.target, m.target) for m in (*routed.requests, *routed.outputs, *routed.for_slots)
    ]
    return _Fate(sorted(receivers), sorted(dead.cause.value for dead in routed.dead))
