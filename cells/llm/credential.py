"""A key that a vault delivers in a sealed box, and that only this process's memory ever holds.

While there is none, inference messages are parked. The first of them opens a round, which ends
with the box, a refusal or the deadline; each way, all of them are handled again in order.
"""

from __future__ import annotations

from typing import Generic, TypeVar

import trio
from attrs import Factory, define

from cells.llm.answer import new_call_id
from cells.llm.failures import Failure, bad_input
from cells.llm.params import Params
from colony.cell import CellContext, Delivery, Emission, Json, JsonObject, dumps_sorted, turns
from colony.toolkit.http import token_fault
from colony.toolkit.sealed import BadBox, Recipient

Job = TypeVar("Job")


@define
class _Round(Generic[Job]):
    recipient: Recipient = Factory(Recipient)
    call_id: str = Factory(new_call_id)
    timer: trio.CancelScope = Factory(trio.CancelScope)
    parked: dict[Delivery, Job] = Factory(dict)


class Credential(Generic[Job]):
    def __init__(self, context: CellContext, nursery: trio.Nursery) -> None:
        self.key = ""
        self._context = context
        self._nursery = nursery
        self._round: _Round[Job] | None = None
        self._released: dict[Delivery, Job | Failure] = {}

    @property
    def busy(self) -> bool:
        return bool(self._round or self._released)

    async def park(self, delivery: Delivery, job: Job, params: Params) -> list[Emission]:
        """Returns the request to the vault, if this message opens the round."""
        limit = params.credential_wait_max
        if (len(self._round.parked) if self._round else 0) >= limit:
            raise _pending(f"{limit} messages already wait for it (credential_wait_max)")
        self._context.park(delivery)
        if self._round:
            self._round.parked[delivery] = job
            return []
        self._round = _Round(parked={delivery: job})
        deadline = self._context.now() + params.credential_wait_ms / 1000
        self._nursery.start_soon(self._expire, self._round, deadline, params.credential_wait_ms)
        grant = {"grant_id": params.credential_grant_id}
        payload = {"recipient_key": self._round.recipient.key}
        text = dumps_sorted(grant | {"operation": "vault.deliver", "payload": payload})
        turn = {"origin": "assistant", "type": "tool_call", "id": self._round.call_id, "text": text}
        request = Emission({"route": "credential_request", **grant}, {"messages": [turn]})
        if not delivery.is_call:
            return [request]
        # Returned from `handle`, it would count as the call's answer.
        await self._context.emit(request)
        return []

    def reclaim(self, delivery: Delivery) -> Job | None:
        """The job of a delivery that is back from parking. Raises if its round has failed."""
        if isinstance(job := self._released.pop(delivery, None), Failure):
            raise job
        return job

    def unseal(self, box: Json) -> None:
        if self._round is None:
            raise bad_input("sealed: the cell is not waiting for a credential")
        try:
            key = self._round.recipient.open(box).decode(errors="replace").strip()
            if not key or token_fault(key):
                raise BadBox("the secret in the box is no API key: it must be printable ASCII")
        except BadBox as error:
            self._close(self._round, str(error))
            raise bad_input(str(error)) from None
        self.key = key
        self._close(self._round, None)

    def refused_by(self, body: JsonObject) -> bool:
        """Whether `body` answers the request without a box, which ends the round."""
        for turn in turns(body, "tool_result"):
            if self._round and turn.get("id") == self._round.call_id:
                self._close(self._round, f"the request was answered with: {turn.get('text')}")
                return True
        return False

    async def _expire(self, round_: _Round[Job], deadline: float, wait_ms: int) -> None:
        with round_.timer:
            await self._context.sleep_until(deadline)
        if self._round is round_:
            self._close(round_, f"no sealed box came within {wait_ms} ms (credential_wait_ms)")

    def _close(self, round_: _Round[Job], fault: str | None) -> None:
        self._round = None
        round_.timer.cancel()
        for delivery, job in round_.parked.items():
            self._released[delivery] = _pending(fault) if fault else job
            self._context.resume(delivery)


def _pending(cause: str) -> Failure:
    return Failure("credential_pending", "wire", f"the cell has no key yet: {cause}")
