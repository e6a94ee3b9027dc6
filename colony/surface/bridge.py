"""A colony seen as one cell, over any transport: requests go to `/`, and what returns there leaves.

A request that dies without any output is answered with its dead letter, so no caller has to wait
for a timeout. An output is finished only after it has been sent, so a crash may repeat one.

A request may be a call of `/`. The runtime then answers it, with an error if it dies.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Protocol

import trio
from attrs import define, field

from colony.model.address import ROOT
from colony.model.ids import new_id
from colony.model.json import JsonObject
from colony.model.message import Cause, DeadLetter, Message
from colony.model.offers import Offers
from colony.routing import Routed
from colony.runtime.colony import Colony
from colony.runtime.core.faults import ungrouped
from colony.runtime.core.feed import Event
from colony.runtime.core.services import Services
from colony.runtime.delivery.bodies import BlobFault, load_body
from colony.runtime.delivery.ingress import Ingress, IngressRefused
from colony.runtime.delivery.outlet import Outlet
from colony.runtime.delivery.traces import Traces
from colony.storage import reading
from colony.storage.journal import JournalUnavailable
from colony.surface.frames import Request

USER_ID = "73746469-6f5f-7573-6572-5f6964000001"
DEFAULT_TTL = 64
# Past this, `submit` waits, so a fast writer is slowed rather than its messages lost.
MAX_UNANSWERED = 1024

_FLUSH_SECONDS = 5
# The first word on offers waits this long for cells that have yet to ask their servers.
_OFFERS_SECONDS = 5


class Undeliverable(Exception):
    """An output has nowhere to go, so it becomes a dead letter."""


class Peer(Protocol):
    """The other side. `output` may raise `Undeliverable`; nothing else may be raised."""

    async def output(self, message: Message, body: JsonObject) -> None: ...

    async def failure(
        self, code: str, detail: str, trace_id: str | None, context: JsonObject
    ) -> None: ...


@define(eq=False)
class _OpenRequest:
    context: JsonObject
    repeat: bool = False  # its key was used up, so it may have died before this process began
    counted: bool = True  # towards MAX_UNANSWERED, until an output is committed
    death: tuple[str, str] | None = None  # the code and text of its first dead letter
    waiting: trio.CancelScope = field(factory=trio.CancelScope)  # until an output has left
    over: trio.Event = field(factory=trio.Event)

    def owns(self, context: JsonObject) -> bool:
        """A message that has lost its `turn_id` may stem from any request of its trace."""
        return context.get("turn_id") in (None, self.context["turn_id"])


class Bridge:
    """Get one from `open_bridge`."""

    def __init__(
        self,
        services: Services,
        ingress: Ingress,
        outlet: Outlet,
        traces: Traces,
        peer: Peer,
        nursery: trio.Nursery,
    ) -> None:
        self._services = services
        self._ingress = ingress
        self._outlet = outlet
        self._traces = traces
        self._peer = peer
        self._nursery = nursery
        self._chat_id = new_id()
        self._room = trio.Semaphore(MAX_UNANSWERED)
        self._turns: dict[str, list[_OpenRequest]] = {}  # by trace, which requests may share
        self._closed_one = trio.lowlevel.ParkingLot()

    async def submit(self, request: Request, *, key: str | None = None) -> trio.Event:
        """Commit the request, unless `key` is used up. Raises `IngressRefused`.

        The event is set once the peer has had its first output or its failure, or its trace has
        settled with neither.
        """
        usual = {"user_id": USER_ID, "chat_id": self._chat_id, "turn_id": new_id()}
        context = request.context | {
            k: v for k, v in usual.items() if request.context.get(k) is None
        }
        ingress, ttl = self._ingress, request.ttl or DEFAULT_TTL
        message = ingress.message(
            ROOT,
            request.body,
            context,
            request.hop,
            ttl=ttl,
            trace_id=request.trace_id,
            call=request.call,
        )
        trace_id, turn = message.trace_id, _OpenRequest(context)
        await self._room.acquire()
        self._turns.setdefault(trace_id, []).append(turn)
        try:
            turn.repeat = await ingress.accept([message], key=key, scope="@bridge") != [message.id]
        except JournalUnavailable as error:
            raise IngressRefused("colony_unavailable", str(error)) from None
        finally:
            self._nursery.start_soon(self._follow, trace_id, turn)
        return turn.over

    async def _follow(self, trace_id: str, turn: _OpenRequest) -> None:
        with turn.waiting:
            await self._traces.settled(trace_id)
        if not turn.waiting.cancel_called:
            if turn.repeat and not turn.death:
                turn.death = await self._earlier_death(trace_id, turn)
            if turn.death:
                await self._peer.failure(*turn.death, trace_id, turn.context)
        self._make_room(turn)
        self._turns[trace_id].remove(turn)
        if not self._turns[trace_id]:
            del self._turns[trace_id]
        turn.over.set()
        self._closed_one.unpark_all()

    def _make_room(self, turn: _OpenRequest) -> None:
        if turn.counted:
            turn.counted = False
            self._room.release()

    async def _earlier_death(self, trace_id: str, turn: _OpenRequest) -> tuple[str, str] | None:
        read = partial(reading.deaths, trace_id=trace_id)
        with suppress(JournalUnavailable):
            for context, *dead in await self._services.journal.read(read):
                if turn.owns(context):
                    return _death(*dead)
        return None

    def _routed(self, routed: Routed) -> None:
        for output in routed.outputs:
            for turn in self._turns_of(output):
                self._make_room(turn)
        for dead in routed.dead:
            for turn in self._turns_of(dead.message):
                target = dead.message.target
                turn.death = turn.death or _death(
                    dead.cause.value, dead.sender, target, dead.detail
                )

    def _turns_of(self, message: Message) -> list[_OpenRequest]:
        return [t for t in self._turns.get(message.trace_id, ()) if t.owns(message.context)]

    async def _send_outputs(self) -> None:
        while True:
            item = await self._outlet.receive()
            message, dead = item.message, None
            try:
                if message.calls:  # A plain message would come back as its own output.
                    raise Undeliverable("no edge from / takes this call")
                await self._send(message)
            except Undeliverable as error:
                dead = DeadLetter(
                    Cause.HIVE_NO_ROUTE, message.reply_to or ROOT, message, str(error)
                )
            else:
                for turn in self._turns_of(message):
                    turn.waiting.cancel()
            self._outlet.finish(item, dead)

    async def _send(self, message: Message) -> None:
        try:
            body = await load_body(self._services.blobs, message.body)
        except (BlobFault, OSError) as error:
            trace_id = message.trace_id
            await self._peer.failure("blob_unavailable", str(error), trace_id, message.context)
        else:
            await self._peer.output(message, body.value or {})

    async def _flush(self) -> None:
        """Wait for the failures of the traces that have settled."""
        with trio.move_on_after(_FLUSH_SECONDS):
            while not all(map(self._traces.is_open, self._turns)):
                await self._closed_one.park()


def _death(code: str, sender: str, target: str, detail: str | None) -> tuple[str, str]:
    text = f"the message died at {sender}, on its way to {target}"
    return code, f"{text}: {detail}".encode(errors="replace").decode() if detail else text


async def follow_offers(colony: Colony, tell: Callable[[Offers], Awaitable[None]]) -> None:
    """Tell what the root offers, and again whenever that changes, until cancelled."""
    changed, told = trio.Event(), None

    def notice(event: Event) -> None:
        if event.kind in ("mutation", "offers"):
            changed.set()

    def current() -> Offers:
        return colony.status.offers(colony.topology.nodes[ROOT])

    with colony.events.watched(notice):
        with trio.move_on_after(_OFFERS_SECONDS):
            while not current().known:
                await changed.wait()
                changed = trio.Event()
        while True:
            changed = trio.Event()
            if (offers := current()) != told:
                await tell(told := offers)
            await changed.wait()


@asynccontextmanager
async def open_bridge(colony: Colony, peer: Peer) -> AsyncIterator[Bridge]:
    """For a colony with `Options.bridged`. Drain it, and stop submitting, inside the block."""
    with ungrouped():
        async with trio.open_nursery() as nursery:
            bridge = Bridge(
                colony.services, colony.ingress, colony.outlet, colony.traces, peer, nursery
            )
            with colony.dispatcher.traffic.watched(bridge._routed):
                nursery.start_soon(bridge._send_outputs)
                yield bridge
                await bridge._flush()
            nursery.cancel_scope.cancel()
