"""What `Cell.handle` is given."""

from attrs import define

from colony.model.json import JsonObject
from colony.model.message import Message


@define(eq=False)
class Delivery:
    """One message in a cell's hands. Other cells share `body` and the headers: change none."""

    message: Message
    body: JsonObject  # loaded, with every pointer expanded
    repeated: bool = False  # an earlier run may have begun on it
    resumed: bool = False  # back from `CellContext.park`
    attempt: int = 0  # how many earlier tries have failed, under `cell.retry`
    deferred: bool = False  # back from `CellContext.defer`
    first_id: str = ""  # of the message, if a wait has given it a new one
    # In a rehearsal: the conversation as it stood before this turn. Use it, and store nothing.
    thread: list[JsonObject] | None = None

    @property
    def idempotency_key(self) -> str:
        """The same in each try, and after a crash."""
        return self.first_id or self.message.id

    @property
    def is_call(self) -> bool:
        """It is part of a call, so what the cell emits is the answer or a call of its own."""
        return bool(self.message.calls)

    @property
    def is_answer(self) -> bool:
        """It returns from a call that this cell made. No sender can fake that."""
        return self.message.answers is not None

    @property
    def step(self) -> str:
        """Of an answer: the `step` that `CellContext.call` was given, if any."""
        return (self.message.answers or "").partition("/")[2]

    def is_awaited_by(self, cell_id: str) -> bool:
        """Whether that cell is among the callers that wait for this message, at any depth."""
        return any(call.caller == cell_id and not call.late for call in self.message.calls)
