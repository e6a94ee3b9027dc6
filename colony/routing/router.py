"""Following one emission, through any number of hives, to everywhere it ends.

A step costs one ttl and ends at a cell, at a `/colony` endpoint, at the bridge, in an empty slot
or as a dead letter; a step into a hive goes on along that hive's out-edges. Nothing is delivered
here: the result is a value for the runtime to commit.

A message carries the calls that it is part of. A call edge adds one. A plain edge keeps them only
inside the hive that was called; any other plain edge carries a copy with no way back. What a callee
says is listed in `answers` and goes no further, because only the runtime knows whether the call is
still open. If it is, `give_back` takes the answer to the caller.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from colony.cel import MAX_COST, BudgetSpent, CelError, StepBudget
from colony.model import ids
from colony.model.address import ROOT, Address
from colony.model.edge import Edge
from colony.model.json import JsonObject
from colony.model.message import EXTERNAL, Body, Cause, DeadLetter, Message, OpenCall
from colony.model.node import HIVE, Node
from colony.model.offers import Available
from colony.model.settings import Settings
from colony.model.topology import Topology
from colony.routing.answers import is_answer, is_notice
from colony.routing.boundary import refusing_hive
from colony.routing.edges import Exits, Explanation, Fired, OutEdges
from colony.routing.offers import OfferGraph, OffersOf, declared, is_request

# Hives that fan out in a cycle multiply a message faster than its ttl runs down.
MAX_STEPS = 50_000
MAX_CALL_DEPTH = 16
# What all the conditions and modifiers on the way of one emission may cost together.
MAX_EMISSION_COST = 2 * MAX_COST

_new = tuple.__new__  # A named tuple's own constructor takes three times as long.

ENDPOINTS = frozenset(
    f"/colony/{name}"
    for name in (
        "mutations",
        "graph",
        "registry",
        "templates",
        "templates/rescan",
        "trace",
        "ledger",
    )
)


class Routed:
    """All that came of one emission, or of one message sent straight to its target."""

    __slots__ = (
        "answers", "calls", "dead", "delayed", "emitted", "faults", "for_slots", "hops", "outputs",
        "requests",
    )  # fmt: skip

    def __init__(self, emitted: Message | None = None) -> None:
        self.emitted = emitted  # with its own headers, before any edge changed them
        self.hops: list[tuple[Message, Node]] = []  # arrivals at cells and hives, in order
        self.requests: list[Message] = []  # for `/colony` endpoints
        self.outputs: list[Message] = []  # those among `hops` that leave over the bridge
        self.for_slots: list[Message] = []  # for empty slots that queue
        self.delayed: list[tuple[Message, int]] = []  # behind `delay_ms`, each with its delay
        self.calls: list[Message] = []  # the request of each call that this opens
        self.answers: list[Message] = []  # to go back over their innermost call
        self.dead: list[DeadLetter] = []
        self.faults: list[tuple[Edge, CelError]] = []


class Calling(NamedTuple):
    """How an emission is to take a call edge."""

    context: JsonObject | None = None  # in place of its own
    id: str | None = None  # of an awaited call, which takes exactly one call edge or no edge
    plain_only: bool = False


_USUAL = Calling()
_TTL = Message._fields.index("ttl")


class Router:
    def __init__(
        self,
        topology: Topology,
        settings: Settings,
        *,
        bridged: bool = False,
        new_id: Callable[[], str] = ids.new_id,
        offers_of: OffersOf = declared,
        successors: Mapping[str, str] | None = None,
    ) -> None:
        """`successors` maps the id of each cell that was swapped out to the id of its successor."""
        self.topology = topology
        self.offers_of = offers_of
        self.offers = OfferGraph(topology, offers_of)
        self.steps = 0  # taken so far, for whoever bounds the work of many emissions
        self._settings = settings
        self._bridged = bridged
        self._new_id = new_id
        self._successors = successors or {}
        self._compiled: dict[Address, Exits] = {}

    def after(self, topology: Topology, forward: Mapping[str, str] | None = None) -> Router:
        """A router for the next topology, or the next offers. It reuses what is compiled."""
        router = Router(
            topology,
            self._settings,
            bridged=self._bridged,
            new_id=self._new_id,
            offers_of=self.offers_of,
            successors={**self._successors, **forward} if forward else self._successors,
        )
        router._compiled = self._compiled
        return router

    def locate(self, node_id: str, address: Address) -> Node | None:
        """The node that stood at `address`, or its successor. It may be inactive by now."""
        standing = self.topology.nodes.get(address)
        if standing and standing.id == node_id and standing.active:
            return standing
        node, passed = self.by_id.get(node_id), set[str]()
        while not (node and node.active) and node_id in self._successors.keys() - passed:
            passed.add(node_id)
            node = self.by_id.get(node_id := self._successors[node_id])
        replaced = standing and standing.is_hive and node and node.is_hive and not node.active
        return standing if replaced else node

    def available(self, sender: Address, context: JsonObject) -> Available:
        return self.offers.available(sender, context)

    def fire(self, sender: Address, context: JsonObject, hop: JsonObject) -> list[Fired]:
        return OutEdges(self.topology.edges_from(sender)).fire(context, hop, [])

    def explain(self, sender: Address, context: JsonObject, hop: JsonObject) -> list[Explanation]:
        return OutEdges(self.topology.edges_from(sender)).explain(context, hop)

    def exits(self, sender: Address) -> Exits:
        edges, compiled = self.topology.edges_from(sender), self._compiled.get(sender)
        if compiled is None or compiled.edges is not edges:
            compiled = Exits(sender, edges)
            if edges:
                self._compiled[sender] = compiled
        return compiled

    def emit(
        self, emission: Message, calling: Calling = _USUAL, exits: Exits | None = None
    ) -> Routed:
        """Route over the sender's out-edges, or `exits`. `target` counts only under `/colony`."""
        return self._bounded(emission, self._emit, calling, exits)

    def _bounded(self, origin: Message, route: Callable[..., Routed], *more: object) -> Routed:
        try:
            with StepBudget(MAX_EMISSION_COST):
                return route(origin, *more)
        except BudgetSpent:
            detail = f"the CEL on its way may cost {MAX_EMISSION_COST} steps in all"
            return unroutable(origin, Cause.ROUTING_TOO_COSTLY, detail)

    def _emit(self, emission: Message, calling: Calling, exits: Exits | None) -> Routed:
        routed = Routed(emission)
        if emission.target.reserved:
            return self._follow([emission], routed)
        sender, calls = Address(emission.sender), emission.calls
        exits = exits or self.exits(sender)
        steps: list[Message] = []
        if exits.has_calls and (calling.id or not (calling.plain_only or is_answer(emission))):
            steps = self._call(sender, exits.calls, emission, calling, routed)
        if calling.id and not routed.calls:
            return routed
        if calls and calls[-1].hive is None and not routed.calls:
            routed.answers.append(emission)
        taken = bool(routed.calls or routed.answers)
        fired = exits.plain.fire(emission.context, emission.hop, routed.faults, defaults=not taken)
        if not (fired or taken):
            routed.dead.append(DeadLetter(Cause.NO_ROUTE, emission.sender, emission))
        steps += self._cross(sender, fired, emission, emission.parent_id, routed, copies=taken)
        return self._follow(steps, routed)

    def send(self, message: Message) -> Routed:
        """Route straight to `message.target`, past all edges."""
        return self._bounded(message, lambda first: self._follow([first], Routed()))

    def returned(self, answer: Message, target: Address, *, late: bool) -> Message:
        """An answer as its caller gets it. `late`: the caller has stopped waiting for it."""
        *outer, call = answer.calls
        return answer._replace(
            id=self._new_id(),
            target=target,
            ttl=self._settings.message_default_ttl if late else call.ttl,
            context=call.context,
            hop=answer.hop | {"late": True} if call.late else answer.hop,
            role=None,
            calls=tuple(c._replace(late=True) for c in outer) if late else tuple(outer),
            answers=call.id,
        )

    def give_back(self, answer: Message, *, late: bool) -> Routed:
        """Take an answer to its caller, and on from there if that is a hive."""
        return self._bounded(answer, self._give_back, late)

    def _give_back(self, answer: Message, late: bool) -> Routed:
        call, routed = answer.calls[-1], Routed()
        node = self.locate(call.caller, call.address)
        message = self.returned(answer, node.address if node else call.address, late=late)
        if node is None or not node.active:
            routed.dead.append(DeadLetter(Cause.CELL_INACTIVE, message.sender, message))
            return routed
        routed.hops.append((message, node))
        if not node.is_hive:
            return routed
        own = self._call_of(node, message)
        if answering := own is not None and own.from_inside == call.outward:
            routed.answers.append(message._replace(sender=node.address, parent_id=message.id))
        edges = self.exits(node.address).group(call=False, outward=not call.outward)
        fired = edges.fire(message.context, message.hop, routed.faults, defaults=not answering)
        if node.address == "/":
            routed.outputs += [message] if self._bridged and not answering else []
        elif not (fired or answering or is_notice(message)):
            routed.dead.append(DeadLetter(Cause.HIVE_NO_ROUTE, message.sender, message))
        steps = self._cross(node.address, fired, message, message.id, routed, copies=answering)
        return self._follow(steps, routed)

    def admit(self, message: Message) -> Routed:
        """Route a message from outside the colony, which may not pass a sealed hive's boundary."""
        return self._bounded(message, self._admit)

    def _admit(self, message: Message) -> Routed:
        routed, target = Routed(message), message.target
        if message.calls and not message.calls[-1].late:
            message = message._replace(calls=(self._aimed(message.calls[-1], target),))
            routed.calls.append(message)
        if hive := refusing_hive(self.topology, target, message.hop):
            routed.dead.append(DeadLetter(Cause.HIVE_BOUNDARY, message.sender, message, hive))
        elif target not in self.topology.nodes and self.topology.slot(target):
            routed.dead.append(DeadLetter(Cause.UNRESOLVED_PATH, message.sender, message))
        else:
            return self._follow([message], routed)
        return routed

    @cached_property
    def by_id(self) -> dict[str, Node]:
        return {node.id: node for node in self.topology.nodes.values()}

    def _aimed(self, call: OpenCall, target: Address) -> OpenCall:
        callee = self.topology.nodes.get(target)
        if callee is None or not callee.is_hive:
            return call
        inside = call.caller != EXTERNAL and target.contains(call.address)
        return call._replace(hive=target, hive_id=callee.id, from_inside=inside)

    def _called_hive(self, message: Message) -> Node | None:
        call = message.calls[-1] if message.calls else None
        return self.locate(call.hive_id, call.hive) if call and call.hive else None

    def _call_of(self, hive: Node, message: Message) -> OpenCall | None:
        """The innermost call of the message, if this hive is its callee."""
        return message.calls[-1] if self._called_hive(message) is hive else None

    def _call(
        self, sender: Address, edges: OutEdges, message: Message, calling: Calling, routed: Routed
    ) -> list[Message]:
        """Open a call over each of `edges` that the message takes, and return their first steps."""
        context = message.context if calling.context is None else calling.context
        fired = edges.fire(context, message.hop, routed.faults)
        if is_request(message.hop):
            fired = self._offering(fired)
        caller, steps = self.topology.nodes.get(sender), []
        by_hive = caller is not None and caller.is_hive
        parent_id = message.id if by_hive else message.parent_id
        for one in fired[:1] if calling.id else fired:
            request = self._step(sender, one, message, parent_id, ())
            call = OpenCall(
                calling.id or request.id,
                caller.id if caller else "",
                sender,
                context,
                request.ttl - 1,
                by_hive=by_hive,
                outward=not sender.contains(request.target),
            )
            request = request._replace(calls=(*message.calls, self._aimed(call, request.target)))
            routed.calls.append(request)
            if len(request.calls) > MAX_CALL_DEPTH:
                detail = f"calls nest {MAX_CALL_DEPTH} deep at most; look for a cycle of call edges"
                routed.dead.append(DeadLetter(Cause.CALL_TOO_DEEP, sender, request, detail))
            elif one.edge.delay_ms:
                routed.delayed.append((request, one.edge.delay_ms))
            else:
                steps.append(request)
        return steps

    def _offering(self, fired: list[Fired]) -> list[Fired]:
        """The first edge that offers what a request asks for, or else those that offer nothing."""
        for one in fired:
            if self.offers.serves(*one):
                return [one]
        return [one for one in fired if not self.offers.behind(one.edge)]

    def _cross(
        self,
        sender: Address,
        fired: list[Fired],
        message: Message,
        parent_id: str | None,
        routed: Routed,
        *,
        copies: bool = False,
    ) -> list[Message]:
        """The steps over plain edges."""
        within, steps = None, []
        if message.calls and not copies and not message.calls[-1].from_inside:
            within = self._called_hive(message)
        for one in fired:
            edge = one.edge
            calls = message.calls if within and within.address.contains(edge.target) else ()
            step = self._step(sender, one, message, parent_id, calls)
            if edge.delay_ms:
                routed.delayed.append((step, edge.delay_ms))
            else:
                steps.append(step)
        return steps

    def _step(
        self,
        sender: Address,
        fired: Fired,
        message: Message,
        parent_id: str | None,
        calls: tuple[OpenCall, ...],
    ) -> Message:
        edge, context, hop = fired
        _, trace_id, _, _, _, reply_to, ttl, _, _, body, created_at, role, _, _ = message
        if edge.modifier is not None and edge.modifier.restore_ttl:
            ttl = max(ttl, self._settings.message_default_ttl)
        return _new(Message, (
            self._new_id(), trace_id, parent_id, sender, edge.target, reply_to, ttl, context, hop,
            body, created_at, role, calls, None,
        ))  # fmt: skip

    def _through(self, hive: Node, message: Message, routed: Routed) -> list[Message] | None:
        """The steps on from a hive, or `None` if nothing there takes the message."""
        address, context, hop = hive.address, message.context, message.hop
        exits = self.exits(address)
        edges = exits.plain
        if not (message.calls or exits.has_calls):
            fired = edges.fire(context, hop, routed.faults)
            if len(fired) == 1 and not fired[0].edge.delay_ms:  # as in most transits
                return [self._step(address, fired[0], message, message.id, ())]
            return self._cross(address, fired, message, message.id, routed) if fired else None
        steps: list[Message] = []
        sender, own = Address(message.sender), self._call_of(hive, message)
        inside = sender != EXTERNAL and not sender.reserved and address.contains(sender)
        answering = own is not None and inside and not own.from_inside
        entering, opened = own is not None and not answering, len(routed.calls)
        # A hive's call edge is for what crosses its boundary in that direction.
        if exits.has_calls and (entering or not is_answer(message)):
            crossing = exits.group(call=True, outward=inside)
            steps = self._call(address, crossing, message, _USUAL, routed)
        taken = len(routed.calls) > opened
        if answering:
            edges = exits.group(call=False, outward=True)
            if not taken:
                routed.answers.append(message._replace(sender=address, parent_id=message.id))
                taken = True
        fired = edges.fire(context, hop, routed.faults, defaults=not taken)
        if entering and is_request(hop):
            serving = [] if taken else self._offering(fired)
            fired = [f for f in fired if f in serving or not self.offers.behind(f.edge)]
        if not (fired or taken):
            return None
        return steps + self._cross(address, fired, message, message.id, routed, copies=taken)

    def _follow(self, steps: list[Message], routed: Routed) -> Routed:
        nodes, arrive = self.topology.nodes, routed.hops.append
        for message in steps:  # grows as hives pass the message on
            if len(steps) > MAX_STEPS:
                self.steps += len(steps)
                detail = (
                    f"one emission may take {MAX_STEPS} routing steps; look for a cycle of hives"
                )
                return unroutable(routed.emitted or steps[0], Cause.FAN_OUT_EXCEEDED, detail)
            node = nodes.get(message.target)
            if node is None or not node.active or message.ttl <= 0:
                steps += self._stray(message, node, routed)
                continue
            fields: list[Any] = [*message]
            fields[_TTL] -= 1
            message = _new(Message, fields)
            arrive((message, node))
            if node.config.type != HIVE:
                continue
            if (branches := self._through(node, message, routed)) is not None:
                steps += branches
            elif self._bridged and node.address == "/":
                routed.outputs.append(message)
            else:
                sender = message.reply_to or node.address
                routed.dead.append(DeadLetter(Cause.HIVE_NO_ROUTE, sender, message))
        self.steps += len(steps)
        return routed

    def _stray(self, message: Message, node: Node | None, routed: Routed) -> list[Message]:
        """A step that arrives at no node. Returns the reply to its sender, if one is due."""
        target, replies = message.target, []
        if message.ttl <= 0:
            cause = Cause.TTL_EXPIRED
            if self._settings.ttl_notice and message.reply_to and not message.calls:
                replies.append(self._ttl_notice(message))
        elif node is not None:
            cause = Cause.CELL_INACTIVE
        elif target in ENDPOINTS:
            routed.requests.append(message._replace(ttl=message.ttl - 1))
            return []
        elif target.reserved:
            cause = Cause.ENDPOINT_INVALID if target == "/colony" else Cause.ENDPOINT_UNIMPLEMENTED
        elif unbound := self.topology.slot(target):
            if unbound == "park":
                routed.for_slots.append(message)
            if unbound != "error":
                return []
            cause = Cause.SLOT_UNBOUND
        elif message.reply_to and not message.calls:
            reason = f"there is no cell or hive at {target}"
            reply = error_reply(message, Cause.UNRESOLVED_PATH, reason, self._new_id())
            return [reply._replace(reply_to=None, ttl=message.ttl - 1)]
        else:
            cause = Cause.UNRESOLVED_PATH
        routed.dead.append(DeadLetter(cause, message.sender, message))
        return replies

    def _ttl_notice(self, dead: Message) -> Message:
        reason = f"the ttl ran out on the way to {dead.target}"
        reply = error_reply(dead, Cause.TTL_EXPIRED, reason, self._new_id())
        return reply._replace(
            reply_to=None,
            ttl=self._settings.message_default_ttl,
            context=dead.context,
            hop=reply.hop | {"dead_target": dead.target, "dead_message_id": dead.id},
        )


def unroutable(origin: Message, cause: Cause, detail: str) -> Routed:
    """In place of all that would have come of a message."""
    routed = Routed()
    routed.dead.append(DeadLetter(cause, origin.sender, origin, detail))
    if origin.sender == EXTERNAL and origin.calls and not origin.calls[-1].late:
        routed.calls.append(origin)
    return routed


def error_reply(failed: Message, cause: Cause, reason: str, reply_id: str) -> Message:
    """The runtime's answer to a message, in the name of its target."""
    return Message(
        reply_id,
        failed.trace_id,
        failed.id,
        failed.target,
        failed.reply_to or ROOT,
        failed.target,
        failed.ttl,
        {},
        {"finish_reason": "error", "error_code": cause.value},
        Body.of({"messages": [{"origin": "assistant", "type": "text", "text": reason}]}),
        failed.created_at,
    )
