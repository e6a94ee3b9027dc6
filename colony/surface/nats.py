"""The bridge over NATS JetStream: this colony serves the requests of one name.

A request is committed to the journal when it is taken, and acknowledged only when it is over: its
answer is on the server, or its trace has settled without one. Until then it is kept from other
workers by a heartbeat, so the requests of a worker that dies go to the next.
"""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import structlog
import trio
from attrs import frozen

from colony.jetstream import (
    Broker,
    Letter,
    Queue,
    Refused,
    Server,
    TooLarge,
    latest,
    name_fault,
    open_broker,
    queues,
)
from colony.jetstream.broker import check
from colony.model.ids import new_id
from colony.model.json import JsonObject
from colony.model.message import Message
from colony.model.offers import NOTHING, Offers
from colony.runtime.colony import Colony
from colony.runtime.core.faults import ungrouped
from colony.runtime.core.services import Services
from colony.runtime.delivery.ingress import IngressRefused
from colony.runtime.delivery.outlet import Outlet
from colony.surface import frames
from colony.surface.bridge import Bridge, Undeliverable, follow_offers, open_bridge
from colony.toolkit.backoff import Outage

# The context key that says where an output goes. It is journalled, so it outlasts a restart.
RETURN_KEY = "nats"

_RETRY_SECONDS = 1
_RENEW_OFFERS_SECONDS = 3600  # the stream forgets whatever is old
_RETRY_OFFERS_SECONDS = 30
_HEARTBEATS_PER_ACK_WAIT = 4

log = structlog.get_logger("nats")


@frozen
class NatsEndpoint:
    """The place that a colony takes on a server."""

    server: Server
    name: str
    concurrency: int

    @property
    def queues(self) -> tuple[Queue, list[Queue]]:
        return Queue.requests(self.name), [Queue.replies("*")]

    async def fault(self) -> str | None:
        """Why it cannot be served just now."""
        try:
            await check(self.server, *self.queues)
        except Outage as outage:
            return outage.reason
        return None


@frozen
class _Health:
    outlet: Outlet
    log = log

    def healthy(self) -> None:
        self.outlet.trouble = None

    def unhealthy(self, reason: str) -> None:
        self.outlet.trouble = reason


class _Replies:
    def __init__(self, broker: Broker, health: _Health) -> None:
        self._broker = broker
        self._health = health

    async def output(self, message: Message, body: JsonObject) -> None:
        trace_id, context = message.trace_id, message.context
        if _return_address(context) is None:
            raise Undeliverable(f"it has no context.{RETURN_KEY}, so it answers no request")
        own = {key: value for key, value in context.items() if key != RETURN_KEY}
        try:
            await self._send(context, message.id, frames.output(message, own, body))
        except TooLarge as error:
            detail = f"the answer is too large: {error}"
            log.warning("output_dropped", trace_id=trace_id, cause=detail)
            await self.refuse("message_too_large", detail, trace_id, context)

    async def failure(
        self, code: str, detail: str, trace_id: str | None, context: JsonObject, **headers: str
    ) -> None:
        frame = frames.error(code, detail[:500], trace_id, context.get("turn_id"))
        with suppress(TooLarge):
            if await self._send(context, new_id(), frame, **headers):
                return
        log.warning("no_answer", error_code=code, detail=detail, trace_id=trace_id)

    async def refuse(self, code: str, detail: str, trace_id: str | None, to: JsonObject) -> None:
        await self.failure(code, detail, trace_id, to, **{queues.REFUSAL: code})

    async def _send(self, context: JsonObject, id_: str, frame: bytes, **headers: str) -> bool:
        """False if nobody is waiting for it. Raises `TooLarge`."""
        if (address := _return_address(context)) is None:
            return False
        (sender, run), refused = address, False
        headers |= {queues.ID: id_, queues.RUN: run}
        while True:
            try:
                await self._broker.publish(Queue.replies(sender), frame, headers)
                if refused:
                    self._health.healthy()
                return True
            except TooLarge:
                raise
            except Refused as refusal:
                self._health.unhealthy(str(refusal))
                if not refused:
                    log.warning("answer_waiting", cause=str(refusal))
                refused = True
                await trio.sleep(_RETRY_SECONDS)


class _Worker:
    def __init__(
        self, services: Services, broker: Broker, bridge: Bridge, replies: _Replies
    ) -> None:
        self._services = services
        self._broker = broker
        self._bridge = bridge
        self._replies = replies
        self._in_hand: dict[str, Letter] = {}
        self._freed = trio.lowlevel.ParkingLot()

    async def take(self, concurrency: int, nursery: trio.Nursery) -> None:
        """One pull at a time, so the server deals requests out evenly among those with room."""
        while not self._services.tasks.draining:
            letter = await self._broker.receive()
            known, self._in_hand[letter.id] = letter.id in self._in_hand, letter
            if known:
                continue
            try:
                nursery.start_soon(self._acknowledge, letter.id, await self._begin(letter))
            except IngressRefused:
                await self._broker.give_back(self._in_hand.pop(letter.id))
                await trio.sleep(_RETRY_SECONDS)
            await self.fewer_than(concurrency)

    async def beat(self) -> None:
        while True:
            await self._broker.keep(list(self._in_hand.values()))
            await trio.sleep(self._broker.ack_wait / _HEARTBEATS_PER_ACK_WAIT)

    async def fewer_than(self, count: int) -> None:
        while len(self._in_hand) >= count:
            await self._freed.park()

    async def _begin(self, letter: Letter) -> trio.Event | None:
        """An event for the request's end, or `None` if it has been turned down for good."""
        back = {RETURN_KEY: {"reply_to": letter.headers.get(queues.REPLY_TO), "run": new_id()}}
        try:
            request = frames.parse(letter.data)
        except frames.InvalidFrame as error:
            context = back | {"turn_id": error.turn_id}
            await self._replies.failure("invalid_frame", str(error), error.trace_id, context)
            return None
        # What a request leaves open must come out the same in each delivery of it.
        own_id = str(uuid.uuid5(uuid.NAMESPACE_OID, letter.id))
        trace_id, context = request.trace_id or own_id, request.context | back
        if context.get("turn_id") is None:
            context["turn_id"] = own_id
        if not letter.repeated and self._is_overdue(letter):
            detail = "no worker was free to take the request in time, and it was not run"
            await self._replies.refuse("request_timeout", detail, trace_id, context)
            return None
        request = request._replace(trace_id=trace_id, context=context)
        return await self._bridge.submit(request, key=letter.id)

    def _is_overdue(self, letter: Letter) -> bool:
        with suppress(ValueError):
            return float(letter.headers.get(queues.DEADLINE, "inf")) < self._services.clock.now()
        return False

    async def _acknowledge(self, letter_id: str, over: trio.Event | None) -> None:
        if over is not None:
            await over.wait()
        await self._broker.acknowledge(self._in_hand[letter_id])
        del self._in_hand[letter_id]
        self._freed.unpark_all()


class _Advert:
    """Keeps what the root offers on the server, where senders look it up."""

    def __init__(self, broker: Broker, name: str) -> None:
        self._broker = broker
        self._place = latest.offers_of(name)
        self._offers = NOTHING
        self._changed = trio.Event()

    async def tell(self, offers: Offers) -> None:
        self._offers = offers
        self._changed.set()

    async def run(self) -> None:
        await self._changed.wait()
        while True:
            self._changed, pause = trio.Event(), _RENEW_OFFERS_SECONDS
            try:
                if self._offers != NOTHING or await latest.read(self._broker, self._place):
                    await latest.replace(self._broker, self._place, frames.offers(self._offers))
            except Refused as refusal:
                log.warning("offers_not_told", cause=str(refusal))
                pause = _RETRY_OFFERS_SECONDS
            with trio.move_on_after(pause):
                await self._changed.wait()


def _return_address(context: JsonObject) -> tuple[str, str] | None:
    back = context.get(RETURN_KEY)
    if not isinstance(back, dict) or any(name_fault(back.get(k)) for k in ("reply_to", "run")):
        return None
    return back["reply_to"], back["run"]


@asynccontextmanager
async def serve_nats(colony: Colony, post: NatsEndpoint) -> AsyncIterator[None]:
    """For a colony with `Options.bridged`. Drain it inside the block."""
    health = _Health(colony.outlet)
    with ungrouped():
        async with open_broker(post.server, *post.queues, health) as broker:
            replies = _Replies(broker, health)
            async with open_bridge(colony, replies) as bridge, trio.open_nursery() as nursery:
                worker = _Worker(colony.services, broker, bridge, replies)
                nursery.start_soon(worker.take, post.concurrency, nursery)
                nursery.start_soon(worker.beat)
                advert = _Advert(broker, post.name)
                nursery.start_soon(advert.run)
                nursery.start_soon(follow_offers, colony, advert.tell)
                yield
                with trio.move_on_after(_RETRY_SECONDS):
                    await worker.fewer_than(1)
                nursery.cancel_scope.cancel()
