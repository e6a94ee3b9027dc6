"""The class that every cell type extends."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar

import apsw
import attrs
import trio

from colony.cell.calls import Erasure
from colony.cell.context import CellContext
from colony.cell.delivery import Delivery
from colony.model.address import Address
from colony.model.json import Json, JsonObject, dumps
from colony.model.message import Emission, Message
from colony.model.offers import NOTHING, Offers
from colony.model.powers import Power
from colony.model.retry import Retry
from colony.model.structure import Invalid, structure

if TYPE_CHECKING:
    from colony.process.children import Children

P = TypeVar("P")


class Lifetime(Enum):
    STATELESS = "stateless"  # no cell.db; wakes on a message, sleeps when idle
    STATEFUL = "stateful"  # has a cell.db; wakes on a message, sleeps when idle
    LONG_RUNNING = "long-running"  # has a cell.db; runs while active; no message timeout


class Replay(Enum):
    """What becomes of a delivery that a crash left unfinished."""

    ONCE = "once"  # runs again; the cell makes its writes through `CellDb.once`
    REPEAT = "repeat"  # runs again
    ASK = "ask"  # if it had started, it becomes the dead letter `interrupted`


@attrs.frozen
class Finding:
    """A line in the report of `colony doctor`."""

    status: Literal["ok", "warn", "error"]
    text: str


class Cell(ABC, Generic[P]):
    """A cell type is its params and its behaviour.

    An instance lives from a wake to the next sleep, stop or crash. An exception from `run` or
    `handle` is a crash, so answer a failure that you expect with an emission.
    """

    params_class: ClassVar[type[Any]]
    lifetime: ClassVar[Lifetime] = Lifetime.STATELESS
    replay: ClassVar[Replay] = Replay.ASK
    # It holds its own output against `contract.emits`, so `strict_validation` leaves it alone.
    checks_emits: ClassVar[bool] = False
    # A caller with an agent token cannot reach it.
    guarded: ClassVar[bool] = False
    # What it has parked comes back with no further message, so a shutdown waits for that too.
    resumes_itself: ClassVar[bool] = False
    # False if all that it waits for has a limit of its own, so the default timeout is not needed.
    times_out: ClassVar[bool] = True
    # A trusted agent may change these without a person. The gate holds a change of any other.
    harmless_params: ClassVar[tuple[str, ...]] = ()
    # These hold code. They are harmless only in a cell that has no power and leads to none.
    code_params: ClassVar[tuple[str, ...]] = ()
    # Starting it acts on nothing, so a rehearsal may, for a call to a read-only tool. `None` says
    # yes unless it is long-running.
    harmless_start: ClassVar[bool | None] = None
    # It hands params that its class does not name on to the user's code, so none is a mistake.
    open_params: ClassVar[bool] = False
    # The traces that it starts come from nobody outside, so they earn an agent no trust.
    self_driven: ClassVar[bool] = False

    def __init__(self, params: P, context: CellContext) -> None:
        self.params = params
        self.context = context

    @abstractmethod
    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        """What it returns is committed in one transaction with the end of the delivery."""

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Hold resources and background tasks until cancelled. Mail flows after `started`."""
        task_status.started()

    @property
    def concurrency(self) -> int:
        """How many messages it handles at once.

        Above 1, a crash in `handle` costs that message and leaves the instance running. And after
        a mutation, the next instance starts while this one finishes the messages in its hands.
        """
        return 1

    def order_key(self, message: Message) -> str | None:
        """Messages with one key are handled one at a time, in order. `cell.order_by` wins."""
        return None

    def is_barrier(self, message: Message) -> bool:
        """Whether it must start after all that came before it, and before all that comes after.

        Asked only of a cell with keys. `message.body.value` is `None` if a large body is on disk.
        """
        return False

    def retry_for(self, delivery: Delivery) -> Retry | None:
        """The policy where `cell.retry` sets none."""
        return None

    def question(self, delivery: Delivery) -> str | None:
        """What the person said, if this message is a turn of the conversation `context.channel`.

        The colony then indexes the turn, with the last emission as its answer. This must not raise.
        """
        return None

    def needs_approval(self, delivery: Delivery) -> bool:
        """Whether it must wait for a person, whatever `cell.approve` says."""
        return False

    async def screen(self, delivery: Delivery) -> Sequence[Emission] | None:
        """A refusal of a message that is about to be held, so that no person is asked in vain.

        It must have no effect.
        """
        return None

    @property
    def version(self) -> str:
        """Names what it runs beyond its params, such as a digest of its code.

        An approval that was given for another version does not count.
        """
        return ""

    @property
    def may_sleep(self) -> bool:
        """Whether being idle is reason enough to drop this instance."""
        return True

    def replay_for(self, delivery: Delivery) -> Replay:
        return self.replay

    async def imported(self) -> None:
        """A `transfer` import has changed `cell.db` behind the cell's back."""
        return

    @classmethod
    def parse(cls, raw: JsonObject) -> P:
        """The params from `config.json`, or `Invalid`. Touches nothing outside."""
        params: P = structure(cls.params_class, raw)
        return params

    @classmethod
    def validate(cls, params: P, directory: Path) -> None:
        """Raise `Invalid` if the cell could not start from this folder. May read, never writes."""
        return

    @classmethod
    def powers(cls, params: P) -> Sequence[Power] | None:
        """What it can do beyond its own `cell.db` and its edges. Touches nothing outside.

        An empty list promises that it has no other effect. `None` counts as every power.
        """
        return None

    @classmethod
    def offers(cls, params: P, address: Address) -> Offers:
        """What callers can ask of it. Touches nothing outside.

        Give `known=False` if only `prepare` or a running instance can tell.
        """
        return NOTHING

    @classmethod
    async def prepare(cls, params: P, directory: Path, children: Children) -> Offers | None:
        """Do slow work that a start depends on, such as installing. `Invalid` refuses the change.

        It runs at each boot, and before a mutation that builds or changes the cell is committed,
        but only once the gate has let that pass. `directory` may then be a staged copy. What it
        returns takes the place of `offers`.
        """
        return None

    @classmethod
    async def diagnose(cls, params: P) -> Sequence[Finding]:
        """Ask the outside services that it depends on whether it can work, and change nothing.

        Only `colony doctor` calls it. Limit each wait, and keep secrets out of the text.
        """
        return ()

    @classmethod
    def open_db(cls, connection: apsw.Connection, params: P) -> None:
        """Bring `cell.db` into shape. Runs at each opening, in a transaction, off the loop."""
        return

    @classmethod
    def seed(cls, connection: apsw.Connection, params: P, directory: Path) -> None:
        """Fill a new `cell.db`, in the transaction that creates it."""
        return

    @classmethod
    def erase(cls, connection: apsw.Connection, erasure: Erasure) -> int:
        """Delete all that `cell.db` holds of these conversations or this person, and count it.

        Runs in a transaction, off the loop, also while the cell sleeps. The file is then
        vacuumed, which may renumber the rows of a table without an INTEGER PRIMARY KEY.
        """
        return 0

    def erased(self, erasure: Erasure) -> None:
        """`erase` has run behind the back of this instance: drop what it holds in memory."""
        return

    @classmethod
    def redact(cls, body: JsonObject) -> JsonObject | None:
        """A copy of a body bound for this type without its secrets, or `None` if it holds none.

        The journal keeps only the copy, so such a message does not survive a restart.
        """
        return None

    @classmethod
    def with_overlay(cls, raw: JsonObject, overlay: JsonObject) -> P:
        """The params after runtime updates. Override to refuse a dangerous combination."""
        return cls.parse(raw | overlay)

    async def update_params(self, update: Json) -> None:
        """Apply and store a message's `params` slot, or raise `Invalid` and change nothing."""
        if not isinstance(update, dict):
            raise Invalid("params", "expected an object")
        fields = attrs.fields_dict(type(self.params))  # type: ignore[arg-type]
        for key in update:
            if key not in fields:
                raise Invalid(f"params.{key}", "unknown key")
            if not fields[key].metadata.get("mutable"):
                raise Invalid(f"params.{key}", "cannot be changed by a message")
        db, now = self.context.db, int(self.context.now())
        params = self.with_overlay(self.context.raw_params, await db.overlay() | update)
        rows = [(key, dumps(value), now) for key, value in update.items()]
        await db.write(lambda c: c.executemany("REPLACE INTO params VALUES (?, ?, ?)", rows).get)
        self.params = params
