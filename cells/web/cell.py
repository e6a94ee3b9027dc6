"""The cell holds its mount for as long as it runs, and answers each message with one reply."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import apsw
import trio
from attrs import frozen

from cells.web import legs, rows
from cells.web.app import App
from cells.web.legs import Leg, Outcome
from cells.web.seeds import seed_rows
from cells.web.stage import Stage, error_code
from colony.cell import (
    Cell,
    CellContext,
    Delivery,
    Emission,
    Invalid,
    Json,
    JsonObject,
    Lifetime,
    Mount,
    Power,
    QueryTimeout,
    Replay,
    Stopwatch,
    at_least,
    param,
    structure,
    turns,
)
from colony.toolkit.asgi import mount_fault


def _header_fault(name: str) -> str | None:
    return None if re.fullmatch(r"[\w!#$%&'*+.^`|~-]*", name) else "must be the name of a header"


@frozen
class Params:
    mount: str = param(
        doc="The first segment of its URLs. A change takes effect at the next start.",
        mutable=True,
        check=mount_fault,
    )
    identity_header: str = param(
        doc="A header that your proxy sets. Its value becomes `hop.user_id` of each event.",
        default="",
        check=_header_fault,
    )
    external_timeout_ms: int = param(
        doc="The time that `cell.db` may take for one message.", default=5000, check=at_least(1)
    )


class WebCell(Cell[Params]):
    params_class = Params
    lifetime = Lifetime.LONG_RUNNING
    replay = Replay.ONCE
    harmless_params = ("external_timeout_ms",)

    def __init__(self, params: Params, context: CellContext) -> None:
        super().__init__(params, context)
        self._stage = Stage(context, params.external_timeout_ms)

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        return [Power("network", "reaches the network")]

    @classmethod
    def parse(cls, raw: JsonObject) -> Params:
        for key in sorted(raw.keys() & {"port", "bind"}):
            raise Invalid(key, "a web cell serves under its mount on the colony's --api listener")
        return structure(Params, raw)

    @classmethod
    def validate(cls, params: Params, directory: Path) -> None:
        seed_rows(directory)

    @classmethod
    def open_db(cls, connection: apsw.Connection, params: Params) -> None:
        connection.execute(rows.SCHEMA)

    @classmethod
    def seed(cls, connection: apsw.Connection, params: Params, directory: Path) -> None:
        for row in seed_rows(directory):
            rows.save(connection, row)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        mount = Mount(
            self.params.mount, App(self._stage, self.context, self.params.identity_header)
        )
        with self.context.mount(mount) as mounted:
            await self._stage.load()
            if mounted:
                self.context.healthy()
            else:
                self.context.log.error("another cell holds this mount", mount=mount.name)
                self.context.unhealthy(f"another cell holds the mount '{mount.name}'")
            task_status.started()
            await trio.sleep_forever()

    async def imported(self) -> None:
        await self._stage.load()

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        if "params" in delivery.body:
            return await self._update(delivery.body["params"])
        stopwatch, calls = Stopwatch(), list(map(Leg.of, turns(delivery.body, "tool_call")))
        if not calls:
            return [legs.refusal(legs.UNKNOWN, "invalid_input", "the body has no tool_call turn")]
        try:
            outcomes = await self._run(calls, delivery)
        except (QueryTimeout, apsw.Error) as error:
            code = error_code(error)
            outcomes = [Outcome(call.operation, str(error), error_code=code) for call in calls]
        return [legs.reply(calls, outcomes, stopwatch.ms)]

    async def _run(self, calls: list[Leg], delivery: Delivery) -> list[Outcome]:
        db, timeout_ms = self.context.db, self.params.external_timeout_ms
        if all(call.operation == "query" for call in calls):
            return await db.read(partial(legs.run, calls, []), timeout_ms=timeout_ms)
        run = legs.run_atomic if delivery.body.get("atomic") is True else legs.run
        async with self._stage.changing() as changes:

            def work(connection: apsw.Connection) -> Json:
                return list(map(list, run(calls, changes, connection)))

            stored = await db.once(delivery, 0, work, timeout_ms=timeout_ms)
        return [Outcome(*outcome) for outcome in stored]

    async def _update(self, update: Json) -> list[Emission]:
        timeout_ms = self.params.external_timeout_ms
        try:
            with trio.move_on_after(timeout_ms / 1000):
                await self.update_params(update)
                return []
            raise QueryTimeout(f"cell.db did not answer within {timeout_ms} ms")
        except (Invalid, QueryTimeout, apsw.Error) as error:
            return [legs.refusal("params_update", error_code(error), str(error))]
