"""The messages that `/colony` sends: replies, and receipts for `mutation_receipts.to`."""

from __future__ import annotations

from colony.model.address import COLONY, Address
from colony.model.ids import new_id
from colony.model.json import JsonObject
from colony.model.message import Body, Message
from colony.runtime.core.services import Services
from colony.runtime.delivery.dispatcher import Dispatcher
from colony.runtime.rewiring.verdicts import Origin

REPLY_TTL = 64


def colony_reply(cell: Address, document: JsonObject, now: float) -> Message:
    """An answer from `/colony`. It starts a trace of its own."""
    id_, body = new_id(), Body.of(document)
    return Message(id_, id_, None, COLONY, cell, None, REPLY_TTL, {}, {}, body, int(now))


def send_receipt(
    services: Services, dispatcher: Dispatcher, origin: Origin, facts: JsonObject
) -> None:
    receipts = services.settings.mutation_receipts
    if receipts is None or services.tasks.draining:
        return
    receipt_id = new_id()
    message = Message(
        id=receipt_id,
        trace_id=origin.trace_id or receipt_id,
        parent_id=origin.message_id,
        sender=COLONY,
        target=receipts.to,
        reply_to=None,
        ttl=services.settings.message_default_ttl,
        context={},
        hop={"route": "mutation_committed", "outcome": "committed", **facts},
        body=Body.of({"messages": []}),
        created_at=int(services.clock.now()),
    )
    transaction = dispatcher.begin()
    dispatcher.send(transaction, message)
    transaction.submit()
