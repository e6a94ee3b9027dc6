"""The runtime's side of `colony.cell.CellContext`."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path

import structlog
import trio
from attrs import define, frozen
from structlog.typing import FilteringBoundLogger

from colony.cell import Blob, Budget, CellDb, Delivery, Mount
from colony.model.address import Address
from colony.model.contract import Contract
from colony.model.ids import new_id
from colony.model.json import MAX_DEPTH, JsonObject, is_storable
from colony.model.message import Body, Cause, DeadLetter, Emission, Message
from colony.model.node import Node
from colony.process.children import Children
from colony.routing import error_reply
from colony.runtime.core.feed import Event
from colony.runtime.core.mounts import Mounts
from colony.runtime.core.services import Services
from colony.runtime.delivery.dispatcher import Dispatcher
from colony.runtime.delivery.ingress import Ingress
from colony.runtime.delivery.states import QueuedDelivery
from colony.runtime.delivery.transaction import Transaction
from colony.storage.journal import JournalUnavailable


@define
class Health:
    """What `/health` shows of one cell."""

    trouble: str | None = None
    last_success: float | None = None


@frozen
class Environment:
    """What the instances of all cells are given."""

    services: Services
    dispatcher: Dispatcher
    ingress: Ingress
    mounts: Mounts
    budget: Budget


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
        return self._services.layout.directory(self.address)

    @property
    def db(self) -> CellDb:
        if self.open_db is None:
            raise TypeError("a stateless cell has no cell.db")
        return self.open_db

    @property
    def children(self) -> Children:
        return self._services.children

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
    ) -> None:
        """Add an emission to `transaction`: the answer to `cause`, or the start of a new trace."""
        dispatcher, address, fault = self._dispatcher, self.address, None
        hop, value, target = emission
        try:
            body = Body.of(value) if is_storable(hop) else None
        except TypeError:
            body = None
        if body is None:
            fault = Cause.INVALID_BODY, f"it is not JSON, or nested more than {MAX_DEPTH} deep"
            hop, body = {}, Body.of({"messages": []})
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
        )
        if fault is None:
            (dispatcher.reply if direct else dispatcher.emit)(transaction, self.id, message)
        elif fault[0] is Cause.CONTRACT_VIOLATION and cause and cause.reply_to:
            dispatcher.reply(transaction, self.id, error_reply(cause, *fault, id_))
        else:
            transaction.dead_letter(DeadLetter(fault[0], address, message, fault[1]))

    async def emit(self, emission: Emission, *, key: str | None = None) -> None:
        def build(transaction: Transaction) -> list[str]:
            self.route(transaction, emission, None)
            return []

        while not self._services.tasks.draining:
            try:
                await self._environment.ingress.commit_once(self.id, key, build)
                return
            except JournalUnavailable:
                await trio.sleep(1)
        await trio.sleep_forever()

    def park(self, delivery: Delivery) -> None:
        self.parking.add(delivery)

    def resume(self, delivery: Delivery) -> None:
        delivery.resumed = True
        if item := self.parked.pop(delivery, None):
            self._dispatcher.mailboxes[self.id].resume(item)
        elif delivery in self.parking:
            self.resumed_early.add(delivery)

    async def read_blob(self, blob_id: str) -> Blob | None:
        if not self.contract.reads_attachments:
            return None
        read = self._services.blobs.read
        found = await trio.to_thread.run_sync(read, blob_id, abandon_on_cancel=True)
        return found and Blob(found[0].get("mime_type", ""), found[1])

    def inbound_edges(self) -> tuple[Address, ...] | None:
        if not self.contract.reads_inbound_edges:
            return None
        return tuple(edge.source for edge in self._dispatcher.topology.edges_to(self.address))

    def healthy(self) -> None:
        self._health.last_success, self._health.trouble = self.now(), None

    def unhealthy(self, reason: str) -> None:
        self._health.trouble = reason

    def publish(self, kind: str, data: JsonObject, *, trace_id: str | None = None) -> None:
        self._services.events.publish(Event(kind, data, self.address, trace_id))

    def mount(self, mount: Mount) -> AbstractContextManager[bool]:
        return self._environment.mounts.claim(mount, self.node.type)

    def mounted(self, name: str) -> Mount | None:
        mounted = self._environment.mounts.by_name.get(name)
        return mounted.mount if mounted else None
