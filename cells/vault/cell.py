"""The cell: who may ask for what, and the key while the vault is unlocked.

An operation and its audit row commit together, so nothing is signed or sealed unrecorded.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import apsw
import trio

from cells.vault import operations
from cells.vault.calls import Call, without_secrets
from cells.vault.commands import Commands
from cells.vault.key import Key, from_environment, from_key_source
from cells.vault.params import Params
from cells.vault.safe import BROKER, USER, Safe, create_tables
from colony.cell import (
    Address,
    Cell,
    CellContext,
    CellError,
    Delivery,
    Emission,
    JsonObject,
    Lifetime,
    Power,
    Stopwatch,
    dumps_sorted,
    result_turn,
    structure,
)

T = TypeVar("T")

CALLERS = {
    "status": (USER, BROKER),
    "unlock": (USER,),
    "lock": (USER,),
    "put": (USER,),
    "rotate": (USER,),
    "revoke": (USER, BROKER),
    "use": (BROKER,),
    "deliver": (BROKER,),
}


class VaultCell(Cell[Params]):
    params_class = Params
    lifetime = Lifetime.STATEFUL
    guarded = True
    command_line = Commands
    harmless_params = ("external_timeout_ms",)

    def __init__(self, params: Params, context: CellContext) -> None:
        super().__init__(params, context)
        self._key: Key | None = None
        self._locks_at = math.inf

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        return [Power("secret", "keeps secrets")]

    @classmethod
    def parse(cls, raw: JsonObject) -> Params:
        return structure(Params, raw, closed=True)

    @classmethod
    def open_db(cls, connection: apsw.Connection, params: Params) -> None:
        create_tables(connection)

    @classmethod
    def redact(cls, body: JsonObject) -> JsonObject | None:
        return without_secrets(body)

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        stopwatch, call, hop = Stopwatch(), None, {}
        if self.context.now() >= self._locks_at:
            self._key = None
        try:
            call = Call.read(delivery.message, delivery.body, self._address(self.params.broker))
            text = dumps_sorted(await self._answer(call))
        except CellError as error:
            text, hop = error.text, {"error_code": error.code}
            if call is None:
                hop["finish_reason"] = "error"
            else:
                await self._audit_refusal(call, error.code)
        turn = result_turn(text, call.id if call else "")
        return [Emission({**hop, "duration_ms": stopwatch.ms}, {"messages": [turn]})]

    async def _answer(self, call: Call) -> JsonObject:
        if call.op not in CALLERS:
            raise CellError("unknown_op", f"a vault has only these ops: {', '.join(CALLERS)}")
        if call.actor not in CALLERS[call.op]:
            raise CellError("access_denied", f"{call.actor} may not {call.op}")
        match call.op:
            case "status":
                return await self._audited(call, self._status)
            case "unlock":
                return {"locked": False, "key_id": (await self._unlock(call)).id}
            case "lock":
                self._key = None
                return await self._audited(call, lambda _: {"locked": True})
            case "revoke":
                return await self._audited(call, partial(operations.revoke, call))
        key = self._key or await self._unlock_unasked(call)
        return await self._audited(call, partial(operations.KEYED[call.op], call, key))

    def _status(self, safe: Safe) -> JsonObject:
        return {
            "locked": self._key is None,
            "key_id": self._key and self._key.id,
            "key_source": self.params.key_source,
            "secrets": [{"name": name, "version": v} for name, v in safe.active().items()],
        }

    async def _unlock_unasked(self, call: Call) -> Key:
        if self.params.unlock_env is None:
            raise CellError("vault_locked", "the vault is locked; the operator has to unlock it")
        return await self._unlock(Call(call.id, "unlock", call.actor, {}))

    async def _unlock(self, call: Call) -> Key:
        """A failure leaves the vault as it was."""
        self._attest()
        passphrase = await self._passphrase(call)
        self._key = key = await self._audited(call, lambda safe: safe.key_for(passphrase))
        ttl = self.params.unlock_ttl_ms
        self._locks_at = math.inf if ttl is None else self.context.now() + ttl / 1000
        return key

    def _attest(self) -> None:
        broker, senders = self._address(self.params.broker), self.context.inbound_edges()
        allowed = {broker, *map(self._address, self.params.sealed_neighbors)}
        if senders is None:
            problem = "the contract must declare consumes.topology.inbound_edges"
        elif strangers := sorted(set(senders) - allowed):
            problem = f"unexpected_neighbors: remove the edges from {', '.join(strangers)}"
        elif broker not in senders:
            problem = f"broker_unwired: add an edge from {broker} to {self.context.address}"
        else:
            return
        raise CellError("attestation_failed", problem)

    async def _passphrase(self, call: Call) -> bytes:
        params = self.params
        if call.arguments.get("passphrase") is not None:
            return call.text("passphrase").encode()
        if params.unlock_env is not None:
            if passphrase := from_environment(params.unlock_env):
                return passphrase
            problem = f"unlock_env: {params.unlock_env} is unset or empty in the daemon's process"
            raise CellError("invalid_input", problem)
        with trio.move_on_after(params.external_timeout_ms / 1000):
            read = partial(from_key_source, params)
            if passphrase := await trio.to_thread.run_sync(read, abandon_on_cancel=True):
                return passphrase
            raise CellError("vault_error", "the key source is prompt: send a passphrase")
        problem = f"the key file was not read within {params.external_timeout_ms} ms"
        raise CellError("vault_error", problem)

    async def _audited(
        self, call: Call, work: Callable[[Safe], T], refusal: str | None = None
    ) -> T:
        now = self.context.now()

        def run(connection: apsw.Connection) -> T:
            safe = Safe(connection, now)
            result = work(safe)
            safe.audit(call.op, call.actor, call.name, refusal)
            return result

        try:
            return await self.context.db.write(run)
        except apsw.Error as error:
            raise CellError("vault_error", f"cell.db: {error}") from None

    async def _audit_refusal(self, call: Call, code: str) -> None:
        try:
            await self._audited(call, lambda _: None, code)
        except CellError as error:
            self.context.log.error("vault_audit_failed", refused=code, cause=error.text)

    def _address(self, path: str) -> Address:
        return self.context.address.parent.resolve(path)
