"""Messages that wait outside any mailbox: behind a request to `/colony`, or for an empty slot."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count

from attrs import define, field

from colony.model.address import Address
from colony.model.message import Message
from colony.model.topology import Topology
from colony.runtime.core.feed import Feed
from colony.runtime.delivery.calls import Calls
from colony.runtime.delivery.traces import Traces
from colony.runtime.delivery.transaction import Transaction
from colony.storage import mail

# A cell with this many emissions held back is given no more mail until they are routed.
MAX_HELD = 256


@define(eq=False)
class Waiting:
    id: int
    kind: str
    message: Message
    committed: bool = False


class WaitingRows:
    """Keeps the `waiting` table and the count of open traces in step with a queue in memory."""

    def __init__(self, traces: Traces, calls: Calls) -> None:
        self._calls = calls
        self._traces = traces
        self._ids = count(1)

    def restore(self, id_: int, kind: str, message: Message) -> Waiting:
        """Call in the order of the ids."""
        self._ids = count(id_ + 1)
        self._traces.opened(message.trace_id)
        return Waiting(id_, kind, message, committed=True)

    def add(
        self,
        transaction: Transaction,
        queue: deque[Waiting],
        name: str,
        kind: str,
        message: Message,
    ) -> None:
        waiting = Waiting(next(self._ids), kind, message)
        queue.append(waiting)
        self._calls.hold(message)
        self._traces.opened(message.trace_id)
        transaction.write(
            partial(mail.insert_waiting, id_=waiting.id, kind=kind, queue=name, message=message)
        )

        def settle(committed: bool) -> None:
            waiting.committed = committed
            if not committed and waiting in queue:
                queue.remove(waiting)
                self._traces.closed(message.trace_id)

        transaction.afterwards(settle)

    def pop(self, transaction: Transaction, queue: deque[Waiting]) -> Waiting:
        """Its calls stay held, until the caller has passed it on and releases them."""
        waiting = queue.popleft()
        transaction.write(partial(mail.delete_waiting, id_=waiting.id))
        transaction.afterwards(lambda _: self._traces.closed(waiting.message.trace_id))
        return waiting


@define
class _Line:
    """A held emission is routed only when no request is left, so requests always come first."""

    requests: deque[Waiting] = field(factory=deque)
    held: deque[Waiting] = field(factory=deque)


class RequestQueues:
    """Each cell's open requests to `/colony`, and what it has emitted behind them."""

    def __init__(self, rows: WaitingRows) -> None:
        self.ready: Feed[str] = Feed()  # the ids of cells whose queue may have a new front
        self._rows = rows
        self._lines: dict[str, _Line] = {}

    @property
    def empty(self) -> bool:
        return not self._lines

    def backed_up(self, cell_id: str) -> bool:
        line = self._lines.get(cell_id)
        return line is not None and len(line.held) >= MAX_HELD

    def restore(self, cell_id: str, waiting: Waiting) -> None:
        line = self._lines.setdefault(cell_id, _Line())
        (line.requests if waiting.kind == "request" else line.held).append(waiting)
        self.ready.publish(cell_id)

    def add(self, transaction: Transaction, cell_id: str, message: Message) -> None:
        line = self._lines.setdefault(cell_id, _Line())
        self._rows.add(transaction, line.requests, cell_id, "request", message)
        transaction.afterwards(lambda _: self.ready.publish(cell_id))

    def hold(self, transaction: Transaction, cell_id: str, kind: str, message: Message) -> bool:
        """Queue the message if the cell has a request open. Returns whether it did."""
        if (line := self._lines.get(cell_id)) is None:
            return False
        self._rows.add(transaction, line.held, cell_id, kind, message)
        transaction.afterwards(lambda _: self.ready.publish(cell_id))
        return True

    def front(self, cell_id: str) -> Waiting | None:
        """What is next, if it is committed. Asking about an empty queue closes it."""
        line = self._lines.get(cell_id, _Line())
        if not (queue := line.requests or line.held):
            self._lines.pop(cell_id, None)
        return queue[0] if queue and queue[0].committed else None

    def pop(self, transaction: Transaction, cell_id: str) -> None:
        line = self._lines[cell_id]
        self._rows.pop(transaction, line.requests or line.held)


class SlotQueues:
    """Mail for empty slots that are set to `park`."""

    def __init__(self, rows: WaitingRows, capacity: int) -> None:
        self._rows = rows
        self._capacity = capacity
        self._queues: dict[Address, deque[Waiting]] = {}

    def restore(self, waiting: Waiting) -> None:
        self._queues.setdefault(waiting.message.target, deque()).append(waiting)

    def add(self, transaction: Transaction, message: Message) -> bool:
        queue = self._queues.setdefault(message.target, deque())
        if len(queue) >= self._capacity:
            return False
        self._rows.add(transaction, queue, message.target, "parked", message)
        return True

    def move(self, transaction: Transaction, moves: Sequence[tuple[Address, Address]]) -> None:
        if not (moves and self._queues):
            return
        transaction.write(partial(mail.move_parked, moves=moves))
        queues, self._queues = self._queues, {}
        for old, queue in queues.items():
            new = mail.after_moves(old, moves)
            for waiting in queue if new != old else ():
                waiting.message = waiting.message._replace(target=new)
            if (standing := self._queues.setdefault(new, queue)) is not queue:
                standing.extend(queue)

    def release(self, transaction: Transaction, topology: Topology) -> Iterator[Message]:
        """The mail of each slot that has been filled or no longer queues, to be routed on."""
        for address in list(self._queues):
            if address in topology.nodes or topology.slot(address) != "park":
                queue = self._queues.pop(address)
                while queue:
                    yield self._rows.pop(transaction, queue).message
