"""A message in, the other colony's answer out.

Each request is parked while it is away. So requests leave in the order of the mailbox, and answers
come back in the order in which they are ready.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol, cast

import apsw
import trio

from cells.subcolony import frames, ledger
from cells.subcolony.child import ChildLink
from cells.subcolony.params import ChildParams, Params, RemoteParams
from cells.subcolony.remote import RemoteLink
from colony.cell import (
    Cell,
    CellContext,
    CellError,
    Delivery,
    Emission,
    Invalid,
    JsonObject,
    Lifetime,
    Replay,
    structure,
)
from colony.jetstream import missing_extra
from colony.toolkit.bridge import apply_update


class Link(Protocol):
    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        """Keep the other colony within reach, until cancelled."""

    async def ask(self, delivery: Delivery) -> Emission:
        """Takes its place in the line before it first waits. May raise `CellError`."""


class SubcolonyCell(Cell[Params]):
    params_class = Params
    params_variants: ClassVar[dict[str, type]] = {"stdio": ChildParams, "nats": RemoteParams}
    lifetime = Lifetime.LONG_RUNNING
    resumes_itself = True

    def __init__(self, params: Params, context: CellContext) -> None:
        super().__init__(params, context)
        link = RemoteLink if params.transport == "nats" else ChildLink
        self._link: Link = link(lambda: cast(Any, self.params), context)
        self._room = trio.Semaphore(params.max_in_flight)
        self._answers: dict[Delivery, Emission] = {}

    @classmethod
    def parse(cls, raw: JsonObject) -> Params:
        variant = cls.params_variants[structure(Params, raw, lenient=True).transport]
        params: Params = structure(variant, raw, lenient=True)
        return params

    @classmethod
    def validate(cls, params: Params, directory: Path) -> None:
        if isinstance(params, ChildParams):
            params.check_root()
        elif fault := missing_extra():
            raise Invalid("transport", fault)

    @classmethod
    def open_db(cls, connection: apsw.Connection, params: Params) -> None:
        if params.transport == "nats":
            ledger.create(connection)

    def replay_for(self, delivery: Delivery) -> Replay:
        return Replay.ONCE if self.params.transport == "nats" else Replay.ASK

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with trio.open_nursery() as self._asking:
            await self._asking.start(self._link.run)
            task_status.started()

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        if delivery.resumed:
            return [self._answers.pop(delivery)]
        if isinstance(update := delivery.body.get("params"), dict):
            try:
                await apply_update(self, update)
            except CellError as error:
                return [frames.failure(error)]
            return []
        await self._room.acquire()
        self.context.park(delivery)
        await self._asking.start(self._ask, delivery)
        return []

    async def _ask(self, delivery: Delivery, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        try:
            self._answers[delivery] = await self._link.ask(delivery)
        except CellError as error:
            self._answers[delivery] = frames.failure(error)
        self._room.release()
        self.context.resume(delivery)
