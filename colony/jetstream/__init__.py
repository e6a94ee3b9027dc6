"""What both ends of a link between machines share: durable queues on NATS JetStream.

Only `session` imports nats-py, which is an extra.
"""

from colony.jetstream.broker import Broker, open_broker
from colony.jetstream.latest import offered_by
from colony.jetstream.queues import Letter, Queue, Refused, TooLarge, name_fault
from colony.jetstream.server import Server, missing_extra

__all__ = [
    "Broker",
    "Letter",
    "Queue",
    "Refused",
    "Server",
    "TooLarge",
    "missing_extra",
    "name_fault",
    "offered_by",
    "open_broker",
]
