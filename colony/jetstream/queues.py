"""What Colony keeps on the server: a queue of requests for each name, and one of replies for each
sender. A queue is a subject of a work-queue stream, with one durable consumer of the same name.
"""

import re
from typing import NamedTuple

__all__ = ["DEADLINE", "ID", "KEEP_SECONDS", "REFUSAL", "REPLY_TO", "RUN"]

# As long as a colony remembers the keys by which it knows a repeat.
KEEP_SECONDS = 7 * 86_400

# The headers around a frame.
ID = "Nats-Msg-Id"  # the server drops a repeat of it within the stream's duplicate window
REPLY_TO = "Colony-Reply-To"  # request: the name of the sender's queue
DEADLINE = "Colony-Deadline"  # request: Unix seconds after which it is not to be started
RUN = "Colony-Run"  # reply: tells one execution of a request from another
REFUSAL = "Colony-Refusal"  # reply: the error in it is the transport's, not the colony's

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def name_fault(name: object) -> str | None:
    if isinstance(name, str) and _NAME.fullmatch(name):
        return None
    return "must be 1 to 64 letters, digits, '-' or '_'"


class Queue(NamedTuple):
    stream: str
    prefix: str
    name: str
    # After this long without a word from its reader, a message is delivered again.
    ack_wait: float
    # After this long without a reader, the server forgets the consumer.
    idle_seconds: float | None = None

    @classmethod
    def requests(cls, name: str) -> "Queue":
        return cls("COLONY_REQUESTS", "colony.request", name, 10)

    @classmethod
    def replies(cls, sender: str) -> "Queue":
        return cls("COLONY_REPLIES", "colony.reply", sender, 2, KEEP_SECONDS)

    @property
    def subject(self) -> str:
        return f"{self.prefix}.{self.name}"


class Letter(NamedTuple):
    """One delivery of a message. Unless it is acknowledged, there will be another."""

    id: str  # the same in each delivery
    headers: dict[str, str]
    data: bytes
    repeated: bool
    receipt: str  # the subject that takes its acknowledgement, over any connection


class Refused(Exception):
    """The server works, and will not store this message."""


class TooLarge(Refused):
    pass
