"""The mailbox's side of a `chat`: it holds the mount, and takes the answers."""

from collections.abc import Sequence

import apsw
import trio

from cells.chat.app import App
from cells.chat.callers import Callers
from cells.chat.limits import Limits
from cells.chat.params import Params
from cells.chat.transcripts import Transcripts, create, erase
from cells.chat.turns import Turns
from colony.cell import (
    Cell,
    Delivery,
    Emission,
    Erasure,
    JsonObject,
    Lifetime,
    Mount,
    Power,
    Replay,
    structure,
)


class ChatCell(Cell[Params]):
    params_class = Params
    lifetime = Lifetime.LONG_RUNNING
    replay = Replay.REPEAT

    harmless_params = ("title", "timeout_ms")

    _turns: Turns

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        return [Power("network", "answers people on the network")]

    @classmethod
    def parse(cls, raw: JsonObject) -> Params:
        # A misspelt `keys` must not leave the chat open. `transfer` is the runtime's.
        return structure(Params, {k: v for k, v in raw.items() if k != "transfer"}, closed=True)

    @classmethod
    def open_db(cls, connection: apsw.Connection, params: Params) -> None:
        create(connection)

    @classmethod
    def erase(cls, connection: apsw.Connection, erasure: Erasure) -> int:
        return erase(connection, erasure)

    @property
    def concurrency(self) -> int:
        """Each answer stays in hand until the transaction that it shares is committed."""
        return 256

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        params, context = self.params, self.context
        transcripts = Transcripts(context)
        limits = Limits(params, await transcripts.visitor_turns())
        callers = Callers(params, await transcripts.signing_key())
        self._turns = Turns(params, context, transcripts, limits)
        app = App(params, context, callers, self._turns, transcripts)
        with context.mount(Mount(params.mount, app)) as mounted:
            if not mounted:
                context.log.error("mount_taken", mount=params.mount)
                context.unhealthy(f"another cell has the mount '{params.mount}'")
            task_status.started()
            await transcripts.write_forever()

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        if delivery.is_answer and delivery.message.hop.get("route") != "pending":
            await self._turns.receive(delivery)
        return []
