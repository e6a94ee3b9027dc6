"""Sending dead letters on from where they died, and removing them.

A letter leaves its table in the transaction that logs its child, so it is redriven once.

A letter that holds a cell's error can instead have that cell's input run again. The log shows
whether that has happened, so an input runs again once, however many letters came of it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import orjson
import trio

from colony.model.address import Address
from colony.model.ids import new_id
from colony.model.json import JsonObject
from colony.model.message import EXTERNAL, Cause, DeadLetter, Message
from colony.routing import Routed
from colony.runtime.core.services import Services
from colony.runtime.delivery.dispatcher import Dispatcher
from colony.runtime.delivery.ingress import IngressRefused
from colony.storage import inputs, reading

# These died on leaving a cell, before any edge had taken them.
_EMISSIONS = (Cause.NO_ROUTE, Cause.CONTRACT_VIOLATION, Cause.FAN_OUT_EXCEEDED)
_UNROUTED = (Cause.NO_ROUTE, Cause.HIVE_NO_ROUTE)


class StoredLetter(NamedTuple):
    cause: str
    message: Message
    redacted: bool

    @property
    def is_emission(self) -> bool:
        return self.cause in _EMISSIONS and self.message.sender != EXTERNAL

    @property
    def failure(self) -> JsonObject | None:
        """The cell and the code, if this is the error that a cell reported for some input."""
        message, code = self.message, self.message.hop.get("error_code")
        if self.cause in _UNROUTED and code and message.reply_to and message.parent_id:
            return {"path": message.reply_to, "error_code": str(code)}
        return None

    @property
    def stuck_at(self) -> Address:
        """The node whose out-edges it has to pass next."""
        return Address(self.message.sender) if self.is_emission else self.message.target


class DeadLetters:
    def __init__(self, services: Services, dispatcher: Dispatcher) -> None:
        self._services = services
        self._dispatcher = dispatcher
        self._lock = trio.Lock()

    async def find(self, ids: Sequence[int]) -> dict[int, StoredLetter]:
        rows = await self._services.journal.read(partial(reading.dead_messages, ids=ids))
        return {
            id_: StoredLetter(cause, Message.from_json(orjson.loads(stored)), redacted)
            for id_, (cause, stored, redacted) in rows.items()
        }

    async def with_failures(self, listed: list[JsonObject]) -> list[JsonObject]:
        """Give `failure` to each listed letter whose input can be run again."""
        letters = await self.find([row["id"] for row in listed if row["error_code"] in _UNROUTED])
        failures = {id_: letter.failure for id_, letter in letters.items()}
        return [row | {"failure": f} if (f := failures.get(row["id"])) else row for row in listed]

    async def redrive(self, ids: Sequence[int], *, from_input: bool = False) -> JsonObject:
        """Oldest first, all in one commit. Raises `IngressRefused` or `JournalUnavailable`."""
        ids = sorted(set(ids))
        async with self._lock:
            letters = await self.find(ids)
            failed = {id_: letter.message for id_, letter in letters.items() if letter.failure}
            read = partial(inputs.of_emissions, emissions=failed)
            found = await self._services.journal.read(read) if from_input else {}
            if self._services.tasks.draining:
                raise IngressRefused("shutdown_draining", "the colony is shutting down")
            obstacles = {
                id_: self._input_obstacle(letters.get(id_), found.get(id_))
                if from_input
                else _obstacle(letters.get(id_))
                for id_ in ids
            }
            going = [id_ for id_ in ids if obstacles[id_] is None]
            if from_input:
                again = {found[id_].message.id: found[id_].message for id_ in going}
                routes = [self._dispatcher.router.send(self._child(m)) for m in again.values()]
            else:
                routes = [self._resumed(letters[id_]) for id_ in going]
            transaction = self._dispatcher.begin(refusable=True)
            for routed in routes:
                self._dispatcher.record(transaction, routed)
            transaction.write(partial(reading.forget_dead_letters, ids=going))
            await transaction.commit()
        return {
            "redriven": len(going),
            "trace_ids": list(dict.fromkeys(letters[id_].message.trace_id for id_ in going)),
            "skipped": [{"id": id_, "reason": why} for id_, why in obstacles.items() if why],
        }

    async def remove(self, query: JsonObject) -> list[JsonObject]:
        remove = partial(reading.remove_dead_letters, query=query)
        async with self._lock:
            return await self._services.journal.write(remove)

    def _input_obstacle(
        self, letter: StoredLetter | None, found: inputs.Input | None
    ) -> str | None:
        if letter is None:
            return "not_found"
        if letter.failure is None:
            return "no_failure"
        if found is None:
            return "input_not_kept"
        if found.ran_again:
            return "already_run"
        node = self._dispatcher.topology.nodes.get(found.message.target)
        if node is None or node.is_hive or not node.active:
            return "cell_gone"
        # The log holds no secret of such a cell's mail.
        return "redacted" if self._dispatcher.mailboxes[node.id].redact else None

    def _child(self, message: Message) -> Message:
        return message._replace(
            id=new_id(),
            parent_id=message.id,
            ttl=self._services.settings.message_default_ttl,
            created_at=int(self._services.clock.now()),
        )

    def _resumed(self, letter: StoredLetter) -> Routed:
        dead, router = letter.message, self._dispatcher.router
        child = self._child(dead)
        if dead.sender == EXTERNAL:
            return router.admit(child)
        if letter.is_emission:
            return router.emit(child)
        topology, target = router.topology, child.target
        if target in topology.nodes or target.reserved or topology.slot(target):
            return router.send(child)
        # The router would only tell the sender, and the letter would be gone.
        routed = Routed()
        routed.dead.append(DeadLetter(Cause.UNRESOLVED_PATH, child.sender, child))
        return routed


def _obstacle(letter: StoredLetter | None) -> str | None:
    if letter is None:
        return "not_found"
    if letter.redacted:
        return "redacted"
    return "body_not_kept" if letter.cause == Cause.INVALID_BODY else None
