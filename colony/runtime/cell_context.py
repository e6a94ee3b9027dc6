"""The runtime's side of `colony.cell.CellContext`."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

import structlog
import trio
from structlog.typing import FilteringBoundLogger

from colony.cell import Blob, Budget, CellDb, Delivery, Mount
from colony.model.address import Address
from colony.model.contract import Contract
from colony.model.ids import new_id
from colony.model.json import MAX_DEPTH, JsonObject, is_storable
from colony.model.message import Body, Cause, DeadLetter, Emission, Message
from colony.process.children import Children
from colony.routing import error_reply
from colony.runtime.change import Change
from colony.runtime.feed import Event
from colony.runtime.mailbox import Item
from colony.storage.journal import JournalUnavailable

if TYPE_CHECKING:
    from colony.runtime.colony import Colony
    from colony.runtime.host import Host


class Context:
    """Lives as long as one instance of a cell, during which its node does not change."""

    def __init__(self, colony: Colony, host: Host, db: CellDb | None) -> None:
        self.node = host.node
        self.id: str = host.node.id
        self.address: Address = host.node.address
        self.contract: Contract = host.node.config.contract
        self.raw_params: JsonObject = host.node.config.params
        self.log: FilteringBoundLogger = structlog.get_logger("cell", cell=str(self.address))
        self.now = colony.clock.now
        self.sleep_until = colony.clock.sleep_until
        self.open_db = db
        self.parking: set[Delivery] = set()  # `park` was called; `handle` has not returned
        self.parked: dict[Delivery, Item] = {}
        self.resumed_early: set[Delivery] = set()
        self._colony = colony
        self._host = host
        self._strict = colony.settings.strict_validation and not host.kind.checks_emits

    @property
    def directory(self) -> Path:
        return self._colony.layout.directory(self.address)

    @property
    def db(self) -> CellDb:
        if self.open_db is None:
            raise TypeError("a stateless cell has no cell.db")
        return self.open_db

    @property
    def children(self) -> Children:
        return self._colony.children

    @property
    def budget(self) -> Budget:
        return self._colony.budget

    def route(
        self, change: Change, emission: Emission, cause: Message | None, *, direct: bool = False
    ) -> None:
        """Add an emission to `change`: the answer to `cause`, or the start of a new trace."""
        colony, address, fault = self._colony, self.address, None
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
            cause.ttl if cause else colony.settings.message_default_ttl,
            cause.context if cause else {},
            hop,
            change.stored(body),
            int(self.now()),
        )
        if fault is None:
            (change.reply if direct else change.emit)(self.id, message)
        elif fault[0] is Cause.CONTRACT_VIOLATION and cause and cause.reply_to:
            change.reply(self.id, error_reply(cause, *fault, id_))
        else:
            change.bury(DeadLetter(fault[0], address, message, fault[1]))

    async def emit(self, emission: Emission, *, key: str | None = None) -> None:
        def build(change: Change) -> list[str]:
            self.route(change, emission, None)
            return []

        while not self._colony.draining:
            try:
                await self._colony.ingress.commit_once(self.id, key, build)
                return
            except JournalUnavailable:
                await trio.sleep(1)
        await trio.sleep_forever()

    def park(self, delivery: Delivery) -> None:
        self.parking.add(delivery)

    def resume(self, delivery: Delivery) -> None:
        delivery.resumed = True
        if item := self.parked.pop(delivery, None):
            self._host.mailbox.resume(item)
        elif delivery in self.parking:
            self.resumed_early.add(delivery)

    async def read_blob(self, blob_id: str) -> Blob | None:
        if not self.contract.reads_attachments:
            return None
        read = self._colony.blobs.read
        found = await trio.to_thread.run_sync(read, blob_id, abandon_on_cancel=True)
        return found and Blob(found[0].get("mime_type", ""), found[1])

    def inbound_edges(self) -> tuple[Address, ...] | None:
        if not self.contract.reads_inbound_edges:
            return None
        return tuple(edge.source for edge in self._colony.topology.edges_to(self.address))

    def healthy(self) -> None:
        self._host.last_success, self._host.trouble = self.now(), None

    def unhealthy(self, reason: str) -> None:
        self._host.trouble = reason

    def publish(self, kind: str, data: JsonObject, *, trace_id: str | None = None) -> None:
        self._colony.events.publish(Event(kind, data, self.address, trace_id))

    def mount(self, mount: Mount) -> AbstractContextManager[bool]:
        return self._colony.mounts.claim(mount, self.node.type)

    def mounted(self, name: str) -> Mount | None:
        mounted = self._colony.mounts.by_name.get(name)
        return mounted.mount if mounted else None
