"""Messages from outside. Once `accept` returns, they are committed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import orjson
import trio

from colony.cel import StepBudget
from colony.model.address import ROOT, Address
from colony.model.ids import new_id
from colony.model.json import MAX_DEPTH, JsonObject, is_storable
from colony.model.message import EXTERNAL, MAX_HEADER_BYTES, Body, Message, OpenCall, Role
from colony.routing import Routed
from colony.runtime.core.services import Services
from colony.runtime.delivery import agent_rules
from colony.runtime.delivery.dispatcher import Dispatcher
from colony.runtime.delivery.sizes import encoded_headers
from colony.runtime.delivery.transaction import Transaction
from colony.storage import mail

# A batch is routed at one instant, and the watchdog ends a colony whose loop stands for long.
MAX_BATCH_STEPS = 100_000
MAX_BATCH_COST = 2_000_000
MAX_BATCH_BYTES = 128 * 1024 * 1024
# A line with no more hops than this cannot grow a batch past its limit.
_NARROW = 12


class IngressRefused(Exception):
    """Nothing was stored.

    `code` is `nesting_too_deep`, `headers_too_large`, `too_many_lines`, `forbidden` or
    `shutdown_draining`.
    """

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class Ingress:
    def __init__(self, services: Services, dispatcher: Dispatcher) -> None:
        self._services = services
        self._dispatcher = dispatcher
        self._committing: dict[tuple[str, str], trio.Event] = {}

    def message(
        self,
        target: Address,
        body: JsonObject,
        context: JsonObject | None = None,
        hop: JsonObject | None = None,
        *,
        ttl: int | None = None,
        trace_id: str | None = None,
        role: Role = Role.OPERATOR,
        call: bool = False,
    ) -> Message:
        """An envelope for `accept`. The answer to a `call` is logged as an arrival at `/`."""
        if not is_storable([body, context, hop]):
            raise IngressRefused("nesting_too_deep", f"JSON may be nested {MAX_DEPTH} deep")
        if len(orjson.dumps([context, hop])) > MAX_HEADER_BYTES:
            detail = f"context and hop may have {MAX_HEADER_BYTES} bytes together; use the body"
            raise IngressRefused("headers_too_large", detail)
        id_, services = new_id(), self._services
        ttl = ttl or services.settings.message_default_ttl
        return Message(
            id_,
            trace_id or id_,
            None,
            EXTERNAL,
            target,
            None,
            ttl,
            context or {},
            hop or {},
            Body.of(body),
            int(services.clock.now()),
            role,
            (OpenCall(id_, EXTERNAL, ROOT, context or {}, ttl),) if call else (),
        )

    async def accept(
        self,
        messages: Sequence[Message],
        *,
        key: str | None = None,
        scope: str = EXTERNAL,
        on_text: Callable[[str], None] | None = None,
    ) -> list[str]:
        """Route and commit all of them or none, and return their ids.

        `on_text` hears the answer to the first, which must be a call, as it is written.

        A `key` already used in `scope` returns the ids from that time instead. Raises
        `IngressRefused` or `JournalUnavailable`.
        """

        def build(transaction: Transaction) -> list[str]:
            if self._services.tasks.draining:
                raise IngressRefused("shutdown_draining", "the colony is shutting down")
            router, steps, size = self._dispatcher.router, 0, 0
            routes: list[Routed] = []
            with StepBudget(MAX_BATCH_COST) as budget:
                for message in messages:
                    before = router.steps
                    routed = router.admit(_with_body(message, transaction.stored(message.body)))
                    if steps > MAX_BATCH_STEPS or size > MAX_BATCH_BYTES or budget.spent:
                        raise _too_wide(len(routes))
                    routes.append(routed)
                    steps += router.steps - before + len(routed.dead) + len(routed.delayed)
                    if len(messages) > 1 and len(routed.hops) + len(routed.dead) > _NARROW:
                        each = 0 if message.body.blob_id else message.body.size
                        size += sum(each + len(text) for text in encoded_headers(routed) or ())
            for message, routed in zip(messages, routes, strict=True):
                if message.role is Role.AGENT:
                    self._check_agent(message, routed)
            if on_text:
                self._dispatcher.calls.listen(transaction, messages[0].calls[0], on_text)
            for routed in routes:
                self._dispatcher.record(transaction, routed)
            return [message.id for message in messages]

        return await self.commit_once(scope, key, build)

    async def commit_once(
        self, scope: str, key: str | None, build: Callable[[Transaction], list[str]]
    ) -> list[str]:
        """Commit what `build` adds, unless `key` is used up. Either way, the first result."""
        await trio.lowlevel.checkpoint_if_cancelled()
        transaction = self._dispatcher.begin(refusable=True)
        if key is None:
            built = build(transaction)
            await transaction.commit()
            return built
        while (other := self._committing.get((scope, key))) is not None:
            await other.wait()
        self._committing[scope, key] = trio.Event()
        try:
            journal, now = self._services.journal, int(self._services.clock.now())
            if (
                ids := await journal.read(partial(mail.first_use, scope=scope, key=key))
            ) is not None:
                return ids
            ids = build(transaction)
            transaction.write(partial(mail.use_key, scope=scope, key=key, ids=ids, now=now))
            await transaction.commit()
            return ids
        finally:
            self._committing.pop((scope, key)).set()

    def _check_agent(self, message: Message, routed: Routed) -> None:
        topology, cell_types = self._dispatcher.topology, self._services.cell_types
        for trespass in agent_rules.trespasses(message, routed, topology, cell_types):
            raise IngressRefused("forbidden", f"an agent cannot {trespass}")


def _too_wide(fitting: int) -> IngressRefused:
    detail = f"routing this batch is too much work at once; send {fitting} lines at a time"
    return IngressRefused("too_many_lines", detail)


def _with_body(message: Message, body: Body) -> Message:
    return message if body is message.body else message._replace(body=body)
