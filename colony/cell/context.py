"""All that a running cell can reach beyond its params. The runtime implements these protocols."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from attrs import frozen

from colony.cell.db import CellDb
from colony.cell.delivery import Delivery
from colony.model.address import Address
from colony.model.contract import Contract
from colony.model.json import JsonObject
from colony.model.message import Emission, Message
from colony.model.offers import Available, Offers
from colony.model.redaction import Secrets

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

    from colony.process.children import Children

AsgiApp = Callable[[Any, Any, Any], Awaitable[None]]


@frozen
class Blob:
    mime_type: str
    content: bytes


@frozen
class Mount:
    """`app` gets each HTTP and WebSocket scope under `/<name>`, with that prefix still in `path`.

    `service` is what other mounted cells may use of this one; its type is a protocol declared in
    `colony.toolkit`, such as `voice_calls.Calls`.
    """

    name: str
    app: AsgiApp
    service: object = None


class Budget(Protocol):
    """The colony's caps on model calls and their cost.

    `message` is the one that the call is made for. Without it, `budget.per` does not apply.
    """

    async def reserve(self, message: Message | None = None) -> str | None:
        """Count one call that is about to be made, or return why it may not be."""

    async def charge(self, cost: float, message: Message | None = None) -> None:
        """Add the cost that a provider reported."""


class CellContext(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def address(self) -> Address: ...

    @property
    def directory(self) -> Path: ...

    @property
    def contract(self) -> Contract: ...

    @property
    def raw_params(self) -> JsonObject:
        """`params` of `config.json` with env tokens resolved. It may hold secrets."""

    @property
    def secrets(self) -> Secrets:
        """Give these to `redact` before a child's output goes anywhere."""

    @property
    def log(self) -> FilteringBoundLogger: ...

    @property
    def db(self) -> CellDb:
        """Open while the cell is awake. A stateless cell has none."""

    @property
    def children(self) -> Children: ...

    @property
    def budget(self) -> Budget: ...

    def now(self) -> float:
        """The wall clock in Unix seconds. Tests move it, so use no other."""

    async def sleep_until(self, moment: float) -> None:
        """Return once `now()` has reached `moment`, whatever steps the clock takes meanwhile."""

    async def emit(
        self,
        emission: Emission,
        *,
        key: str | None = None,
        context: JsonObject | None = None,
        on_text: Callable[[str], None] | None = None,
        way_back: str | None = None,
        plain_only: bool = False,
    ) -> bool:
        """Start a new trace, and return once the emission is committed.

        Move a cursor only after that. An emission with a `key` that this cell has used in the last
        seven days is dropped, so repeating one after a crash is safe. While the colony drains, this
        waits until the cell is cancelled. If cancelled, the emission may still be committed.

        On a call edge the emission has `context`, and the answer comes to `handle` with it. Until
        then `on_text` is given what the callee streams. With a `way_back`, the emission is a late
        answer to that call, in that call's trace. With `plain_only`, it is news that asks for no
        answer, and takes no call edge.

        With `context`, the result says whether a call edge took it, so that an answer will come.
        """

    def way_back(self, delivery: Delivery) -> str:
        """Text to store, with which `emit` can add to a call after its final answer."""

    async def call(
        self,
        delivery: Delivery,
        step: str,
        request: Emission,
        *,
        context: JsonObject | None = None,
        timeout_ms: int | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> Delivery:
        """Send `request` over a call edge, and return the first thing that comes back.

        That is the answer, an error (`hop.error_code`), or a notice (`hop.route` is `pending`).
        After a notice, the final answer comes to `handle` as a message of its own.

        `step` names the call among those of this delivery. If the delivery runs again after a
        crash, a step that was sent is not sent again: it gets the answer of the first time.
        `context` replaces the delivery's. A timeout gives `timeout` if the callee had not started,
        and it then never will; otherwise `outcome_unknown`. The end of the delivery cancels, in
        the same way, the calls that it has left open.
        """

    async def available(self, context: JsonObject) -> Available:
        """What this cell's call edges lead to, for messages with this context."""

    def offer(self, offers: Offers) -> None:
        """Say what this cell offers from now on. Callers wait briefly for the first word."""

    def is_streamed(self, delivery: Delivery) -> bool:
        """Whether the caller listens to `stream`."""

    def stream(self, delivery: Delivery, text: str) -> None:
        """Pass a piece of the answer to the caller, and to nobody else. Nothing is stored."""

    def defer(self, delivery: Delivery, until: float) -> None:
        """Call in `handle`: its emissions go out, and the message comes again at `until`.

        The wait is durable, holds no key, and keeps the message's call open.
        """

    def park(self, delivery: Delivery) -> None:
        """Call in `handle`: its emissions go out, but the delivery stays unfinished."""

    def resume(self, delivery: Delivery) -> None:
        """Have a parked delivery handled again, ahead of the mailbox, in the order of the calls."""

    async def read_blob(self, blob_id: str) -> Blob | None:
        """`None` if there is none, or the contract does not consume `attachments`."""

    async def attach(self, blob: Blob) -> JsonObject:
        """Store it, and return its entry for a body's `attachments`. Raises `OSError`."""

    def inbound_edges(self) -> tuple[Address, ...] | None:
        """The sender of each edge into this cell; `None` unless the contract asks for them."""

    def healthy(self) -> None:
        """A round trip to the outside has just succeeded. Shown in `/health`."""

    def unhealthy(self, reason: str) -> None:
        """The outside is failing, until the next `healthy`. Shown in `/health`: no secrets."""

    def progress(self, text: str | None) -> None:
        """How far long work has come, or `None` at its end. Shown in `/health`, as no trouble."""

    def publish(self, kind: str, data: JsonObject, *, trace_id: str | None = None) -> None:
        """Tell whoever watches `/colony/events`. Nothing is stored or routed."""

    def mount(self, mount: Mount) -> AbstractContextManager[bool]:
        """Serve on the colony's listener inside the block. Yields False if the name is taken.

        Leaving the block cancels the mount's open requests and sockets.
        """

    def mounted(self, name: str) -> Mount | None: ...

    async def use_workshop(
        self, delivery: Delivery, tool: str, arguments: JsonObject, *, autonomous: bool = False
    ) -> JsonObject:
        """Run a tool of `colony.toolkit.workshop` for the cell that called. Raises `Invalid`."""
