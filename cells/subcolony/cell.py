"""A message in, the other colony's answer out.

Each request is parked while it is away. So requests leave in the order of the mailbox, and answers
come back in the order in which they are ready. A call that gets a notice is parked again, for
its final answer, and meanwhile takes up no room.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Protocol, cast

import apsw
import trio

from cells.subcolony import frames, ledger, ways_back
from cells.subcolony.child import ChildLink
from cells.subcolony.offers import Relay
from cells.subcolony.params import ChildParams, Params, RemoteParams
from cells.subcolony.remote import RemoteLink
from cells.subcolony.strays import Strays
from colony.cell import (
    Address,
    Cell,
    CellContext,
    CellError,
    Delivery,
    Emission,
    Invalid,
    JsonObject,
    Lifetime,
    Offers,
    Power,
    Replay,
    structure,
)
from colony.jetstream import missing_extra
from colony.process import process_powers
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
    harmless_params = (
        "max_in_flight",
        "request_timeout_ms",
        "external_timeout_ms",
        "query_timeout_ms",
        "boot_timeout_ms",
        "kill_grace_ms",
    )

    def __init__(self, params: Params, context: CellContext) -> None:
        super().__init__(params, context)
        link = RemoteLink if params.transport == "nats" else ChildLink
        self._strays, self._offers = Strays(context, params.emit_to), Relay(context)
        self._link: Link = link(lambda: cast(Any, self.params), context, self._strays, self._offers)
        self._noticed: set[str] = set()  # the calls that had a notice before this instance began
        self._room = trio.Semaphore(params.max_in_flight)
        self._answers: dict[Delivery, Emission] = {}

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        other = Power("tool", "can use all that another colony can")
        if isinstance(params, ChildParams):
            return [other, *process_powers(None)]
        return [other, Power("network", "reaches the network")]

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
    def offers(cls, params: Params, address: Address) -> Offers:
        return Offers(known=False)

    @classmethod
    def open_db(cls, connection: apsw.Connection, params: Params) -> None:
        ways_back.create(connection)
        if params.transport == "nats":
            ledger.create(connection)

    def replay_for(self, delivery: Delivery) -> Replay:
        once = self.params.transport == "nats" or delivery.message.id in self._noticed
        return Replay.ONCE if once else Replay.ASK

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        self._noticed = await self.context.db.read(ways_back.noticed)
        async with trio.open_nursery() as self._asking:
            self._asking.start_soon(self._strays.run)
            self._asking.start_soon(self._offers.give_up_waiting)
            await self._asking.start(self._link.run)
            task_status.started()

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        if delivery.resumed:
            if _is_notice(delivery, answer := self._answers.pop(delivery)):
                self._await_final(delivery)
            return [answer]
        if delivery.message.id in self._noticed:
            self._await_final(delivery)
            return []
        if isinstance(update := delivery.body.get("params"), dict):
            try:
                await apply_update(self, update)
            except CellError as error:
                return [frames.failure(error)]
            return []
        if delivery.is_call:
            await self._open(delivery)
        await self._room.acquire()
        self.context.park(delivery)
        await self._asking.start(self._ask, delivery)
        return []

    async def _ask(self, delivery: Delivery, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        try:
            answer = await self._link.ask(delivery)
        except CellError as error:
            answer = frames.failure(error)
        self._room.release()
        turn_id, db = delivery.message.id, self.context.db
        if _is_notice(delivery, answer):
            await db.write(partial(ways_back.notice, turn_id=turn_id))
        elif delivery.is_call and delivery.message.hop.get("route") in ("model", "embeddings"):
            await db.write(partial(ways_back.forget, turn_id=turn_id))  # nothing can follow
        elif delivery.is_call and answer.hop.get("error_code"):
            answer = await self._close(delivery, answer)  # the real answer may still come
        self._answers[delivery] = answer
        self.context.resume(delivery)

    async def _open(self, delivery: Delivery) -> None:
        way_back, seconds = self.context.way_back(delivery), self.params.keep_calls_days * 86_400
        await self.context.db.write(
            lambda connection: ways_back.open_call(
                connection, delivery.message.id, way_back, seconds
            )
        )

    def _await_final(self, delivery: Delivery) -> None:
        async def wait() -> None:
            await self._strays.final_answer(delivery.message.id)
            lost = CellError("outcome_unknown", "the other colony's final answer was not kept")
            self._answers[delivery] = await self._close(delivery, frames.failure(lost))
            self.context.resume(delivery)

        self.context.park(delivery)
        self._asking.start_soon(wait)

    async def _close(self, delivery: Delivery, otherwise: Emission) -> Emission:
        close = partial(ways_back.close, turn_id=delivery.message.id, otherwise=otherwise)
        return Emission(*await self.context.db.once(delivery, 1, close))


def _is_notice(delivery: Delivery, answer: Emission) -> bool:
    return delivery.is_call and answer.hop.get("route") == "pending"
