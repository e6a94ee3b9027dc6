"""Following one emission, through any number of hives, to everywhere it ends.

A step costs one ttl and ends at a cell, at a `/colony` endpoint, at the bridge, in an empty slot
or as a dead letter; a step into a hive goes on along that hive's out-edges. Nothing is delivered
here: the result is a value for the runtime to commit.
"""

from __future__ import annotations

from collections.abc import Callable

from colony.cel import CelError
from colony.model import ids
from colony.model.address import Address
from colony.model.edge import Edge
from colony.model.json import JsonObject
from colony.model.message import Body, Cause, DeadLetter, Message
from colony.model.node import HIVE, Node
from colony.model.settings import Settings
from colony.model.topology import Topology
from colony.routing.boundary import refusing_hive
from colony.routing.edges import Explanation, Fired, OutEdges

# Hives that fan out in a cycle multiply a message faster than its ttl runs down.
MAX_STEPS = 50_000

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

    __slots__ = ("dead", "emitted", "faults", "for_slots", "hops", "outputs", "requests")

    def __init__(self, emitted: Message | None = None) -> None:
        self.emitted = emitted  # with its own headers, before any edge changed them
        self.hops: list[tuple[Message, Node]] = []  # arrivals at cells and hives, in order
        self.requests: list[Message] = []  # for `/colony` endpoints
        self.outputs: list[Message] = []  # those among `hops` that leave over the bridge
        self.for_slots: list[Message] = []  # for empty slots that queue
        self.dead: list[DeadLetter] = []
        self.faults: list[tuple[Edge, CelError]] = []


class Router:
    def __init__(
        self,
        topology: Topology,
        settings: Settings,
        *,
        bridged: bool = False,
        new_id: Callable[[], str] = ids.new_id,
    ) -> None:
        self.topology = topology
        self._settings = settings
        self._bridged = bridged
        self._new_id = new_id
        self._compiled: dict[Address, OutEdges] = {}

    def after(self, topology: Topology) -> Router:
        """A router for the next topology, which reuses what this one has compiled."""
        router = Router(topology, self._settings, bridged=self._bridged, new_id=self._new_id)
        router._compiled = self._compiled
        return router

    def fire(self, sender: Address, context: JsonObject, hop: JsonObject) -> list[Fired]:
        return self._out_edges(sender).fire(context, hop, [])

    def explain(self, sender: Address, context: JsonObject, hop: JsonObject) -> list[Explanation]:
        return self._out_edges(sender).explain(context, hop)

    def emit(self, emission: Message) -> Routed:
        """Route over the sender's out-edges. The `target` counts only under `/colony`."""
        routed = Routed(emission)
        if emission.target.reserved:
            return self._follow([emission], routed)
        branches = self._branch(Address(emission.sender), emission, emission.parent_id, routed)
        if not branches:
            routed.dead.append(DeadLetter(Cause.NO_ROUTE, emission.sender, emission))
        return self._follow(branches, routed)

    def send(self, message: Message) -> Routed:
        """Route straight to `message.target`, past all edges."""
        return self._follow([message], Routed())

    def admit(self, message: Message) -> Routed:
        """Route a message from outside the colony, which may not pass a sealed hive's boundary."""
        routed, target = Routed(message), message.target
        if hive := refusing_hive(self.topology, target, message.hop):
            routed.dead.append(DeadLetter(Cause.HIVE_BOUNDARY, message.sender, message, hive))
        elif target not in self.topology.nodes and self.topology.slot(target):
            routed.dead.append(DeadLetter(Cause.UNRESOLVED_PATH, message.sender, message))
        else:
            return self._follow([message], routed)
        return routed

    def _out_edges(self, sender: Address) -> OutEdges:
        edges, compiled = self.topology.edges_from(sender), self._compiled.get(sender)
        if compiled is None or compiled.edges is not edges:
            compiled = OutEdges(edges)
            if edges:
                self._compiled[sender] = compiled
        return compiled

    def _branch(
        self, sender: Address, message: Message, parent_id: str | None, routed: Routed
    ) -> list[Message]:
        _, trace_id, _, _, _, reply_to, ttl, context, hop, body, created_at, role = message
        fresh_ttl = max(ttl, self._settings.message_default_ttl)
        return [
            Message(
                self._new_id(),
                trace_id,
                parent_id,
                sender,
                edge.target,
                reply_to,
                fresh_ttl if edge.modifier is not None and edge.modifier.restore_ttl else ttl,
                new_context,
                new_hop,
                body,
                created_at,
                role,
            )
            for edge, new_context, new_hop in self._out_edges(sender).fire(
                context, hop, routed.faults
            )
        ]

    def _follow(self, steps: list[Message], routed: Routed) -> Routed:
        nodes = self.topology.nodes
        for message in steps:  # grows as hives pass the message on
            if len(steps) > MAX_STEPS:
                return self._overgrown(routed.emitted or steps[0])
            node = nodes.get(message.target)
            if node is None or not node.active or message.ttl <= 0:
                steps += self._stray(message, node, routed)
                continue
            message = Message(*message[:6], message.ttl - 1, *message[7:])
            routed.hops.append((message, node))
            if node.config.type != HIVE:
                continue
            if branches := self._branch(node.address, message, message.id, routed):
                steps += branches
            elif self._bridged and node.address == "/":
                routed.outputs.append(message)
            else:
                sender = message.reply_to or node.address
                routed.dead.append(DeadLetter(Cause.HIVE_NO_ROUTE, sender, message))
        return routed

    def _stray(self, message: Message, node: Node | None, routed: Routed) -> list[Message]:
        """A step that arrives at no node. Returns the reply to its sender, if one is due."""
        target, replies = message.target, []
        if message.ttl <= 0:
            cause = Cause.TTL_EXPIRED
            if self._settings.ttl_notice and message.reply_to:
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
        elif message.reply_to:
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

    @staticmethod
    def _overgrown(origin: Message) -> Routed:
        routed = Routed()
        detail = f"one emission may take {MAX_STEPS} routing steps; look for a cycle of hives"
        routed.dead.append(DeadLetter(Cause.FAN_OUT_EXCEEDED, origin.sender, origin, detail))
        return routed


def error_reply(failed: Message, cause: Cause, reason: str, reply_id: str) -> Message:
    """The runtime's answer, in the name of its target, to a message that has a `reply_to`."""
    assert failed.reply_to is not None
    return Message(
        reply_id,
        failed.trace_id,
        failed.id,
        failed.target,
        failed.reply_to,
        failed.target,
        failed.ttl,
        {},
        {"finish_reason": "error", "error_code": cause.value},
        Body.of({"messages": [{"origin": "assistant", "type": "text", "text": reason}]}),
        failed.created_at,
    )
