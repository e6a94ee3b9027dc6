"""Routing logged emissions through a planned graph, to see what would change. No cell runs."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, Self

import orjson

from colony.cel.budget import BudgetSpent, StepBudget, charge
from colony.model.address import Address
from colony.model.ids import NIL
from colony.model.json import JsonObject
from colony.model.message import EXTERNAL, NO_BODY, Message, OpenCall
from colony.model.node import Node
from colony.model.offers import NOTHING, Offers
from colony.model.settings import Settings
from colony.model.topology import Topology
from colony.routing import Router
from colony.routing.offers import OffersOf, declared

MAX_EXAMPLES = 10
MAX_COST = 20_000_000
_HOP_STEPS = 10  # what routing costs apart from its conditions
CALLER = "its caller"  # where an answer goes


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
    is_call: bool  # it takes a call edge of its sender

    def to_json(self) -> JsonObject:
        return {"to": [path for path, _ in self.receivers], "dead": self.deaths}


def replay(
    before: Topology,
    after: Topology,
    emissions: Iterable[Logged],
    settings: Settings,
    *,
    bridged: bool = False,
    offers_of: OffersOf = declared,
    steps: int = MAX_COST,
) -> JsonObject:
    """An emission of a cell that the plan switches off would not happen, and is not judged.

    All of it may cost `steps` of CEL. Past that it ends, and its result says `"unfinished": true`.
    """

    def known(node: Node) -> Offers:
        """A cell that has yet to say what it offers gets the benefit of the doubt."""
        return offers if (offers := offers_of(node)).known else NOTHING

    old, new = (
        Router(topology, settings, bridged=bridged, new_id=lambda: NIL, offers_of=known)
        for topology in (before, after)
    )
    homes = {cell.id: cell.address for cell in after.cells() if cell.active}
    total, dying, rerouted = 0, list[JsonObject](), list[JsonObject]()
    with suppress(BudgetSpent), StepBudget(steps) as budget:
        for logged in emissions:
            if (sender := _heir(before, after, homes, logged)) is None:
                total += 1
                continue
            was, calls = _fate(old, logged, settings), tuple[OpenCall, ...]()
            if not was.is_call and (calls := _open_call(before, logged, was)):
                was = _fate(old, logged, settings, calls)
            now = _fate(new, logged._replace(sender=sender), settings, calls)
            total += 1
            dies = len(now.deaths) > len(was.deaths) or (bool(was.receivers) and not now.receivers)
            if dies or Counter(i for _, i in was.receivers) != Counter(i for _, i in now.receivers):
                example = {
                    "message_id": logged.message_id,
                    "from": logged.sender,
                    "newly_dead": dies,
                }
                example |= {"before": was.to_json(), "after": now.to_json()}
                (dying if dies else rerouted).append(example)
    return {
        "emissions": total,
        "rerouted": len(rerouted),
        "newly_dead": len(dying),
        "examples": (dying + rerouted)[:MAX_EXAMPLES],
        **({"unfinished": True} if budget.spent else {}),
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


def _open_call(topology: Topology, logged: Logged, alone: _Fate) -> tuple[OpenCall, ...]:
    """The call that the emission was part of. The log does not say, so the edges must.

    Where both plain and call edges lead in, it counts as an answer only if nothing else takes it.
    """
    if logged.sender == EXTERNAL:
        return ()
    sender = Address(logged.sender)
    for address in (sender, *sender.ancestors()):
        node = topology.nodes.get(address)
        ways = [e for e in topology.edges_to(address) if not address.contains(e.source)]
        if node and any(way.call for way in ways) and (alone.deaths or all(w.call for w in ways)):
            hive = node.address if node.is_hive else None
            return (OpenCall(NIL, "", sender, {}, 0, hive, node.id),)
    return ()


def _fate(
    router: Router, logged: Logged, settings: Settings, calls: tuple[OpenCall, ...] = ()
) -> _Fate:
    outside = logged.sender == EXTERNAL
    target = Address(logged.target or logged.sender)
    ttl = settings.message_default_ttl
    message = Message(
        NIL, NIL, None, logged.sender, target, None, ttl, logged.context, logged.hop, NO_BODY, 0
    )._replace(calls=calls)
    before = router.steps
    routed = router.admit(message) if outside else router.emit(message)
    charge(_HOP_STEPS * (router.steps - before + len(routed.dead)))
    receivers: list[tuple[str, str]] = [(n.address, n.id) for _, n in routed.hops if not n.is_hive]
    receivers += [
        (m.target, m.target) for m in (*routed.requests, *routed.outputs, *routed.for_slots)
    ]
    for delayed, _ in routed.delayed:
        node = router.topology.nodes.get(delayed.target)
        receivers.append((delayed.target, node.id if node else delayed.target))
    receivers += [(CALLER, CALLER) for _ in routed.answers]
    is_call = any(request.sender == logged.sender for request in routed.calls)
    return _Fate(sorted(receivers), sorted(dead.cause.value for dead in routed.dead), is_call)
