"""The messages that wait for a person under `cell.approve`, and a person's decision on one."""

from contextlib import suppress
from functools import partial

import apsw
import orjson
from attrs import frozen

from colony.cell import turns
from colony.model.json import Json, JsonObject
from colony.model.message import Cause
from colony.runtime.core.faults import Conflict, NotFound
from colony.runtime.core.feed import Event
from colony.runtime.core.services import Services
from colony.runtime.delivery.bodies import BlobFault, load_body
from colony.runtime.delivery.deferrals import Deferrals
from colony.runtime.delivery.dispatcher import Dispatcher, Failure
from colony.runtime.delivery.ingress import IngressRefused
from colony.storage import deferred
from colony.storage.deferred import Deferred

MAX_LISTED = 1000

_OUTCOMES = {"approve": "approved", "reject": "rejected"}


@frozen
class HeldCalls:
    _services: Services
    _dispatcher: Dispatcher
    _deferrals: Deferrals

    async def listed(self) -> list[JsonObject]:
        """The oldest ones, oldest first."""
        read = partial(deferred.awaiting_approval, limit=MAX_LISTED)
        return [await self._shown(row) for row in await self._services.journal.read(read)]

    async def decide(self, id_: str, decision: str, person: str, reason: str = "") -> JsonObject:
        """A repeat of a decision changes nothing. Raises `NotFound` or `Conflict`."""

        def look(connection: apsw.Connection) -> tuple[Deferred | None, tuple[str, str] | None]:
            return deferred.find(connection, id_), deferred.decision_on(connection, id_)

        async with self._deferrals.lock:
            row, earlier = await self._deferrals.read(look)
            if earlier and earlier[0] != decision:
                raise Conflict("already_decided", f"{earlier[1]} has decided to {earlier[0]} it")
            if not earlier:
                if row is None or row.kind != "approval":
                    raise NotFound("nothing that waits for a person has this id")
                await self._carry_out(row, decision, person, reason)
        return {"id": id_, "outcome": _OUTCOMES[decision]}

    async def _carry_out(self, row: Deferred, decision: str, person: str, reason: str) -> None:
        if self._services.tasks.draining:
            raise IngressRefused("shutdown_draining", "the colony is shutting down")
        transaction, now = self._dispatcher.begin(), int(self._services.clock.now())
        if decision == "approve":
            self._deferrals.resume(transaction, row)
        else:
            detail = "a person turned this call down" + (f": {reason}" if reason else "")
            self._deferrals.fail(transaction, row, Failure(Cause.REJECTED, detail))
        transaction.write(
            partial(deferred.decide, id_=row.id, decision=decision, person=person, now=now)
        )
        await transaction.commit()
        data = {"step": _OUTCOMES[decision], "id": row.id, "by": person}
        self._services.events.publish(
            Event("approval", data, row.message.target, row.message.trace_id)
        )

    async def _shown(self, row: Deferred) -> JsonObject:
        message, body = row.message, JsonObject()
        with suppress(BlobFault, OSError):
            body = (await load_body(self._services.blobs, message.body)).value or {}
        node = self._dispatcher.router.locate(row.node_id, message.target)
        return {
            "id": row.id,
            "kind": "call",
            "path": node.address if node else message.target,
            "tool": message.hop.get("tool_name"),
            "arguments": _arguments(body),
            "channel": message.context.get("channel"),
            "user_id": message.context.get("user_id"),
            "trace_id": message.trace_id,
            "created_at": message.created_at,
        }


def _arguments(body: JsonObject) -> Json:
    """Those of the tool call, if the body holds just that. Otherwise a person must see it all."""
    if body.keys() == {"messages"} and len(found := turns(body)) == 1:
        with suppress(orjson.JSONDecodeError):
            if found[0].get("type") == "tool_call":
                return orjson.loads(found[0].get("text") or "")
    return body
