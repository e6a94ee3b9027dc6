"""The life of one delivery: a message that a cell has yet to finish.

A delivery is a row in the journal from the commit that creates it to the commit that ends it. The
object here shadows that row, and runs ahead of it at both ends. It exists before its row does, so
that limits count it at once. It must not be handed out yet, because a crash would take back a
message that a cell has acted on. At the other end, the handler has returned while the row still
stands. Until that end is committed, a read of the journal would find the row again, and a crash
would run it again. So the mailbox remembers it, and the cell keeps its receipts.

    pending --commit--> queued --take--> running --end--> ending --commit--> done
       |                 ^  ^             |   |
     refuse              |  +--requeue----+  park
       v                 |                    v
      done               +--resume, requeue-- parked

A message that has to wait for a retry, a time or a person is not a state here. Its delivery ends,
in the transaction that puts it into the table `deferred`, and it comes back as a new delivery.

Only two facts survive a return to `queued`. `repeated` says that a cell may have begun on the
message before. `may_have_crashed` says that this may have ended the process, so from now on each
start is counted on disk, and a message that kills the daemon cannot do so for ever.
"""

from typing import Literal, TypeAlias

import trio
from attrs import define

from colony.cell import Delivery
from colony.model.message import Message
from colony.storage.mail import FRESH, Progress

State: TypeAlias = Literal["pending", "queued", "running", "parked", "ending", "done"]
Step: TypeAlias = Literal["commit", "refuse", "take", "end", "park", "resume", "requeue"]

TRANSITIONS: dict[State, dict[Step, State]] = {
    "pending": {"commit": "queued", "refuse": "done"},
    "queued": {"take": "running"},
    "running": {"end": "ending", "park": "parked", "requeue": "queued"},
    "parked": {"resume": "queued", "requeue": "queued"},
    "ending": {"commit": "done"},
    "done": {},
}


@define(eq=False)
class QueuedDelivery:
    seq: int
    message: Message
    size: int
    redacted: bool = False  # the journal holds it without its secret
    starts: int = 0  # as committed
    progress: Progress = FRESH
    state: State = "pending"
    repeated: bool = False
    may_have_crashed: bool = False
    owner: str = ""  # the cell whose mailbox counts it, which a swap can change
    key: int | None = None  # while it runs under one
    started: float = 0.0  # when the cell was last given it
    graph_version: int = 0  # at that moment
    interruptible: trio.CancelScope | None = None  # while it runs, if that is safe to cut off
    cancelled: bool = False  # an operator has cut it off
    opened: Delivery | None = None  # as the cell has it, from its start to its end

    def advance(self, step: Step) -> None:
        """A step that the table lacks is a bug in the runtime, and raises `KeyError`."""
        self.state = TRANSITIONS[self.state][step]
