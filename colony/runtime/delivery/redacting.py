"""Keeping a secret that is bound for a cell, such as a vault, out of the journal."""

import attrs

from colony.model.message import Body, Message
from colony.model.node import HIVE
from colony.model.topology import Topology
from colony.routing import Routed
from colony.runtime.delivery.mailbox import Mailboxes
from colony.runtime.delivery.transaction import Transaction


def take_secret(
    transaction: Transaction, routed: Routed, topology: Topology, mailboxes: Mailboxes
) -> Body | None:
    """If a receiver's type finds a secret, take it out of all of `routed` and return it."""
    arrivals = routed.hops
    if routed.dead or routed.delayed:
        nodes = topology.nodes
        lost = [dead.message for dead in routed.dead] + [message for message, _ in routed.delayed]
        arrivals = arrivals + [(m, nodes[m.target]) for m in lost if m.target in nodes]
    for message, node in arrivals:
        if node.config.type == HIVE or (redact := mailboxes[node.id].redact) is None:
            continue
        secret = message.body
        if secret.value is not None and (cleaned := redact(secret.value)) is not None:
            _replace_body(routed, secret, transaction.stored(Body.of(cleaned)))
            return transaction.unstore(secret)
    return None


def _replace_body(routed: Routed, old: Body, new: Body) -> None:
    def cleaned(message: Message) -> Message:
        return message._replace(body=new) if message.body is old else message

    leaving = {message.id for message in routed.outputs}
    routed.emitted = routed.emitted and cleaned(routed.emitted)
    routed.hops = [(cleaned(message), node) for message, node in routed.hops]
    routed.outputs = [message for message, _ in routed.hops if message.id in leaving]
    routed.delayed = [(cleaned(message), delay) for message, delay in routed.delayed]
    routed.answers = list(map(cleaned, routed.answers))
    routed.requests = list(map(cleaned, routed.requests))
    routed.for_slots = list(map(cleaned, routed.for_slots))
    routed.dead = [attrs.evolve(dead, message=cleaned(dead.message)) for dead in routed.dead]
