"""The runtime's side of `colony.cell.CellContext`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import orjson
import structlog
import trio
from attrs import define, frozen
from structlog.typing import FilteringBoundLogger

from colony import cel
from colony.cell import Blob, Budget, CellDb, CellError, Delivery, Invalid, Mount
from colony.model.address import Address
from colony.model.contract import Contract
from colony.model.ids import new_id
from colony.model.json import MAX_DEPTH, JsonObject, dumps, is_storable
from colony.model.message import (
    MAX_HEADER_BYTES,
    NO_BODY,
    Body,
    Cause,
    DeadLetter,
    Emission,
    Message,
    as_late,
)
from colony.model.node import Node
from colony.model.offers import Available, Offers
from colony.model.redaction import Secrets
from colony.process.children import Children
from colony.routing import Calling, error_reply
from colony.routing.edges import Exits
from colony.routing.router import MAX_EMISSION_COST
from colony.runtime.core.feed import Event
from colony.runtime.core.mounts import Mounts
from colony.runtime.core.secrets import secrets_of
from colony.runtime.core.services import Services
from colony.runtime.delivery.bodies import load_body
from colony.runtime.delivery.calls import Waiter
from colony.runtime.delivery.dispatcher import Dispatcher
from colony.runtime.delivery.ingress import Ingress
from colony.runtime.delivery.offers import OfferRegistry
from colony.runtime.delivery.sizes import TOO_LARGE
from colony.runtime.delivery.states import QueuedDelivery
from colony.runtime.delivery.transaction import Transaction
from colony.storage import mail
from colony.storage.journal import JournalUnavailable

# How long a caller waits for a cell that has yet to ask its server what it offers.
OFFER_SECONDS = 10.0

# Stored with an emission's key, so that a repeat gets the same result.
_CALLED = "called"


@define
class Health:
    """What `/health` shows of one cell."""

    trouble: str | None = None
    progress: str | None = None
    last_success: float | None = None
    last_failed: bool = False  # its latest delivery ended in an error


class WorkshopUser(NamedTuple):
    agent: Address
    request: Message
    autonomous: bool


@frozen
class Environment:
    """What the instances of all cells are given."""

    services: Services
    dispatcher: Dispatcher
    ingress: Ingress
    mounts: Mounts
    budget: Budget
    offers: OfferRegistry
    workshop: Callable[[str, JsonObject, WorkshopUser], Awaitable[JsonObject]]


class Context:
    """Lives as long as one instance of a cell, during which its node does not change."""

    def __init__(
        self, environment: Environment, node: Node, health: Health, db: CellDb | None
    ) -> None:
        self.node = node
        self.id: str = node.id
        self.address: Address = node.address
        self.contract: Contract = node.config.contract
        self.raw_params: JsonObject = node.config.params
        self.log: FilteringBoundLogger = structlog.get_logger("cell", cell=str(self.address))
        self.open_db = db
        self.parking: set[Delivery] = set()  # `park` was called; `handle` has not returned
        self.parked: dict[Delivery, QueuedDelivery] = {}
        self.resumed_early: set[Delivery] = set()
        self.deferring: dict[Delivery, float] = {}
        # Set when a mutation has replaced this instance, which only finishes what it has in hand.
        self.last_exits: Exits | None = None
        self._environment = environment
        self._services = services = environment.services
        self._dispatcher = environment.dispatcher
        self._health = health
        self.now = services.clock.now
        self.sleep_until = services.clock.sleep_until
        checks_itself = services.cell_types[node.type].checks_emits
        self._strict = services.settings.strict_validation and not checks_itself

    @property
    def directory(self) -> Path:
        node = self._dispatcher.router.by_id.get(self.id) if self.last_exits else None
        return self._services.layout.directory(node.address if node else self.address)

    @cached_property
    def secrets(self) -> Secrets:
        written = self.node.config.document.get("params")
        return secrets_of(self.raw_params, written, self._services.layout)

    @property
    def db(self) -> CellDb:
        if self.open_db is None:
            raise TypeError("a stateless cell has no cell.db")
        return self.open_db

    @property
    def children(self) -> Children:
        return self._services.children

    @property
    def prepared(self) -> Offers | None:
        """What `Cell.prepare` returned for this node."""
        return self._environment.offers.learnt(self.id)

    @property
    def budget(self) -> Budget:
        return self._environment.budget

    def route(
        self,
        transaction: Transaction,
        emission: Emission,
        cause: Message | None,
        *,
        direct: bool = False,
        calling: Calling | None = None,
        on_text: Callable[[str], None] | None = None,
        fault: tuple[Cause, str] | None = None,
    ) -> bool:
        """Add an emission to `transaction`: the answer to `cause`, or the start of a new trace.

        With `calling` it goes ahead of any request to `/colony`, and the result says whether it
        took a call edge. With `fault` it becomes that dead letter.
        """
        dispatcher = self._dispatcher
        address, exits = self._place() if self.last_exits else (self.address, None)
        hop, value, target = emission
        passed = None
        if cause and cause.calls and dispatcher.router.offers_of(self.node).passes:
            hop, passed = cause.hop | hop, cause if cause.answers else None
        try:
            body = Body.of(value) if is_storable(hop) else None
        except TypeError:
            body = None
        if body is None:
            fault = Cause.INVALID_BODY, f"it is not JSON, or nested more than {MAX_DEPTH} deep"
            hop, body = {}, NO_BODY
        elif len(orjson.dumps(hop)) > MAX_HEADER_BYTES:
            fault, hop = (Cause.TOO_LARGE, TOO_LARGE), {}
        elif self._strict and not direct and (reason := self.contract.check_emits(value, hop)):
            fault = Cause.CONTRACT_VIOLATION, reason
        id_ = new_id()
        message = Message(
            id_,
            cause.trace_id if cause else id_,
            cause.id if cause else None,
            address,
            address.resolve(target) if target else (cause and cause.reply_to) or address,
            address,
            cause.ttl if cause else self._services.settings.message_default_ttl,
            cause.context if cause else {},
            hop,
            transaction.stored(body),
            int(self.now()),
            None,
            cause.calls if cause else (),
        )
        if fault is not None:
            told = fault[0] is Cause.CONTRACT_VIOLATION and not message.calls
            if told and cause and cause.reply_to:
                dispatcher.reply(transaction, self.id, error_reply(cause, *fault, id_))
            else:
                transaction.dead_letter(DeadLetter(fault[0], address, message, fault[1]))
        elif direct:
            dispatcher.reply(transaction, self.id, message)
        elif calling or exits:
            routed = dispatcher.router.emit(message, calling or Calling(), exits)
            if calling and calling.id and routed.calls:
                dispatcher.calls.expect(routed.calls[0].calls[-1])
            if on_text and routed.calls:
                dispatcher.calls.listen(transaction, routed.calls[0].calls[-1], on_text)
            dispatcher.record(transaction, routed, self.id)
            return bool(routed.calls)
        else:
            dispatcher.emit(transaction, self.id, message, passed)
        return False

    async def emit(
        self,
        emission: Emission,
        *,
        key: str | None = None,
        context: JsonObject | None = None,
        on_text: Callable[[str], None] | None = None,
        way_back: str | None = None,
        plain_only: bool = False,
    ) -> bool:
        cause = Message.from_json(orjson.loads(way_back)) if way_back else None

        def build(transaction: Transaction) -> list[str]:
            calling = None
            special = context or on_text or plain_only
            if special and self._dispatcher.router.exits(self.address).has_calls:
                calling = Calling(context, plain_only=plain_only)
            called = self.route(transaction, emission, cause, calling=calling, on_text=on_text)
            return [_CALLED] if called else []

        while not (self._services.tasks.draining or self.last_exits):
            try:
                return bool(await self._environment.ingress.commit_once(self.id, key, build))
            except JournalUnavailable:
                await trio.sleep(1)
        await trio.sleep_forever()
        raise AssertionError

    def way_back(self, delivery: Delivery) -> str:
        ttl = self._services.settings.message_default_ttl
        bare = delivery.message._replace(body=NO_BODY, hop={}, ttl=ttl, answers=None)
        return dumps(as_late(bare).to_json())

    async def call(
        self,
        delivery: Delivery,
        step: str,
        request: Emission,
        *,
        context: JsonObject | None = None,
        timeout_ms: int | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> Delivery:
        cause, calls = delivery.message, self._dispatcher.calls
        call_id, answer = f"{cause.id}/{step}", None
        if (waiter := calls.waiter(call_id)) is None and delivery.repeated:
            find = partial(mail.first_answer, trace_id=cause.trace_id, call_id=call_id)
            answer = await self._services.journal.read(find)
        if waiter is None and answer is None:
            transaction = self._dispatcher.begin()
            self.route(transaction, request, cause, calling=Calling(context, call_id))
            waiter = calls.waiter(call_id)
            transaction.submit()
        if waiter:
            if on_text and waiter.answer is None:
                calls.listeners[call_id] = on_text
            answer = await self._await(waiter, cause, timeout_ms)
        if answer is None:
            await trio.lowlevel.checkpoint()
            detail = f"no call edge of {self.address} takes this request"
            answer = error_reply(cause, Cause.NO_ROUTE, detail, new_id())._replace(answers=call_id)
        return Delivery(answer, (await load_body(self._services.blobs, answer.body)).value or {})

    async def available(self, context: JsonObject) -> Available:
        def unknown() -> bool:
            with _looking_for_offers():
                providers = self._dispatcher.router.offers.providers(self._place()[0])
            return not all(provider.offers.known for provider in providers)

        if unknown():
            with trio.move_on_after(OFFER_SECONDS):
                while unknown():
                    await self._environment.offers.changed.park()
        with _looking_for_offers():
            return self._dispatcher.router.available(self._place()[0], context)

    def offer(self, offers: Offers) -> None:
        if not self.last_exits and self._environment.offers.learn(self.id, offers):
            self._dispatcher.route_by(self._dispatcher.topology)
            self.publish("offers", {"tools": [tool.name for tool in offers.tools]})

    def is_streamed(self, delivery: Delivery) -> bool:
        return self._dispatcher.calls.listener(delivery.message) is not None

    def stream(self, delivery: Delivery, text: str) -> None:
        if listener := self._dispatcher.calls.listener(delivery.message):
            listener(text)

    def defer(self, delivery: Delivery, until: float) -> None:
        self.deferring[delivery] = until

    def park(self, delivery: Delivery) -> None:
        self.parking.add(delivery)

    def resume(self, delivery: Delivery) -> None:
        delivery.resumed = True
        if item := self.parked.pop(delivery, None):
            self._dispatcher.mailboxes[item.owner].resume(item)
        elif delivery in self.parking:
            self.resumed_early.add(delivery)

    async def read_blob(self, blob_id: str) -> Blob | None:
        if not self.contract.reads_attachments:
            return None
        read = self._services.blobs.read
        found = await trio.to_thread.run_sync(read, blob_id, abandon_on_cancel=True)
        return found and Blob(found[0].get("mime_type", ""), found[1])

    async def attach(self, blob: Blob) -> JsonObject:
        blob_id, write = new_id(), self._services.blobs.write
        await trio.to_thread.run_sync(write, blob_id, blob.content, blob.mime_type)
        return {"blob_id": blob_id, "mime_type": blob.mime_type, "size_bytes": len(blob.content)}

    def inbound_edges(self) -> tuple[Address, ...] | None:
        if not self.contract.reads_inbound_edges:
            return None
        return tuple(edge.source for edge in self._dispatcher.topology.edges_to(self.address))

    def healthy(self) -> None:
        self._health.last_success, self._health.trouble = self.now(), None

    def unhealthy(self, reason: str) -> None:
        self._health.trouble = reason

    def ended(self, *, failed: bool) -> None:
        self._health.last_failed = failed

    def progress(self, text: str | None) -> None:
        self._health.progress = text

    def publish(self, kind: str, data: JsonObject, *, trace_id: str | None = None) -> None:
        self._services.events.publish(Event(kind, data, self.address, trace_id))

    def mount(self, mount: Mount) -> AbstractContextManager[bool]:
        return self._environment.mounts.claim(mount, self.node.type)

    def mounted(self, name: str) -> Mount | None:
        mounted = self._environment.mounts.by_name.get(name)
        return mounted.mount if mounted else None

    async def use_workshop(
        self, delivery: Delivery, tool: str, arguments: JsonObject, *, autonomous: bool = False
    ) -> JsonObject:
        router, request = self._dispatcher.router, delivery.message
        for call in reversed(request.calls):
            if (caller := router.by_id.get(call.caller)) is None and not call.by_hive:
                break
            # A hive or a guard on the way only passes the call on.
            if caller and not (caller.is_hive or router.offers_of(caller).passes):
                user = WorkshopUser(caller.address, request, autonomous)
                return await self._environment.workshop(tool, arguments, user)
        raise Invalid("", "only a cell can call a workshop. From outside, use `colony mcp`")

    def _place(self) -> tuple[Address, Exits | None]:
        """Where it speaks from: its successor's place, or if it has none, its own last edges."""
        node = self._dispatcher.router.locate(self.id, self.address)
        return (node.address, None) if node and node.active else (self.address, self.last_exits)

    async def _await(
        self, waiter: Waiter, cause: Message, timeout_ms: int | None
    ) -> Message | None:
        with trio.move_on_after(float("inf") if timeout_ms is None else timeout_ms / 1000):
            await waiter.committed.wait()
        if waiter.answer is None:
            if waiter.started:
                why = Cause.OUTCOME_UNKNOWN, f"no answer within {timeout_ms} ms; it may have run"
            else:
                why = Cause.CALL_TIMEOUT, f"it had not started after {timeout_ms} ms, and will not"
            error = error_reply(cause, *why, new_id())._replace(calls=(*cause.calls, waiter.call))
            transaction = self._dispatcher.begin()
            self._dispatcher.give_back(transaction, error)
            self._dispatcher.calls.close(transaction, waiter.call, cancelled=True)
            transaction.submit()
        await waiter.committed.wait()
        return waiter.answer


@contextmanager
def _looking_for_offers() -> Iterator[None]:
    try:
        with cel.StepBudget(MAX_EMISSION_COST):
            yield
    except cel.BudgetSpent:
        detail = "finding the tools and models behind this cell's call edges is too much work"
        raise CellError(Cause.ROUTING_TOO_COSTLY.value, detail) from None
