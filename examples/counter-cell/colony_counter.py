"""`counter`: counts messages by a context key, and passes each on with its count."""

from collections.abc import Sequence

import apsw
from attrs import frozen

from colony.cell import Cell, Delivery, Emission, Lifetime, Replay, at_least, not_empty, param

_COUNT = "INSERT INTO counts VALUES (?, 1) ON CONFLICT DO UPDATE SET n = n + 1 RETURNING n"


@frozen
class Params:
    by: str = param(doc="The context key to count by.", check=not_empty)
    limit: int = param(doc="Past it, `hop.over` is true.", default=100, check=at_least(0))


class CounterCell(Cell[Params]):
    params_class = Params
    lifetime = Lifetime.STATEFUL
    replay = Replay.ONCE
    harmless_params = ("limit",)

    @classmethod
    def powers(cls, params: Params) -> tuple[()]:
        return ()  # It touches nothing but its own cell.db.

    @classmethod
    def open_db(cls, connection: apsw.Connection, params: Params) -> None:
        connection.execute("CREATE TABLE IF NOT EXISTS counts (key TEXT PRIMARY KEY, n INTEGER)")

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        key = delivery.message.context.get(self.params.by)
        if key is None:
            hop = {"finish_reason": "error", "error_code": "invalid_input"}
            return [Emission(hop, delivery.body)]
        # `once` stores the count with the write, so a repeat after a crash does not count again.
        count = await self.context.db.once(delivery, 0, lambda c: c.execute(_COUNT, [str(key)]).get)
        return [Emission({"count": count, "over": count > self.params.limit}, delivery.body)]
