"""One task receives from the chat service; the mailbox carries replies back to it."""

from collections.abc import Sequence
from typing import Any, ClassVar

import apsw
import httpx2
import trio

from cells.proxy.params import Params, SlackParams, TelegramParams
from cells.proxy.platform import Platform, Refused
from cells.proxy.slack import Slack
from cells.proxy.split import split
from cells.proxy.telegram import Telegram
from colony.cell import (
    Cell,
    CellContext,
    CellError,
    Delivery,
    Emission,
    Json,
    JsonObject,
    Lifetime,
    Power,
    QueryTimeout,
    Replay,
    Role,
    last_assistant_text,
    structure,
)
from colony.toolkit.backoff import Backoff, Outage
from colony.toolkit.bridge import apply_update, words_for_user
from colony.toolkit.http import new_client, url_fault

PLATFORMS: dict[str, type[Platform[Any]]] = {"telegram": Telegram, "slack": Slack}
# Other chats wait behind a throttled one, so one part is held no longer than this.
LONGEST_HOLD_SECONDS = 60
MOST_ATTEMPTS = 4


class ProxyCell(Cell[Params]):
    params_class = Params
    params_variants: ClassVar[dict[str, type]] = {"telegram": TelegramParams, "slack": SlackParams}
    lifetime = Lifetime.LONG_RUNNING
    replay = Replay.ASK
    harmless_params = (
        "query_timeout_ms",
        "long_poll_request_secs",
        "long_poll_timeout_ms",
        "send_timeout_ms",
        "connect_timeout_ms",
        "idle_timeout_ms",
    )

    _platform: Platform[Any]

    def __init__(self, params: Params, context: CellContext) -> None:
        super().__init__(params, context)
        self._receiving = trio.CancelScope()
        self._quiet_until: dict[Json, float] = {}

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        return [Power("network", "reaches the network")]

    @classmethod
    def parse(cls, raw: JsonObject) -> Params:
        variant = cls.params_variants[structure(Params, raw, lenient=True).platform]
        params: Params = structure(variant, raw, lenient=True)
        return params

    @classmethod
    def open_db(cls, connection: apsw.Connection, params: Params) -> None:
        connection.execute(PLATFORMS[params.platform].schema)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with await new_client() as client:
            self._platform = PLATFORMS[self.params.platform](self.params, self.context, client)
            task_status.started()
            while True:
                with trio.CancelScope() as self._receiving:
                    await self._receive()

    async def _receive(self) -> None:
        backoff = Backoff(self.context)
        while True:
            try:
                await self._platform.receive(backoff)
            except Outage as outage:
                await backoff.failed(outage)
            except QueryTimeout as timeout:
                await backoff.failed(Outage(str(timeout)))

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        if delivery.is_answer and delivery.message.hop.get("route") == "pending":
            return []
        try:
            if not delivery.is_answer and self._is_update(delivery.body):
                await self._update(delivery)
            else:
                await self._reply(delivery)
        except CellError as error:
            hop = {"msg_type": "proxy_inbound_error", "error_code": error.code}
            return [Emission(hop, {"messages": [], "meta": {"detail": error.text}})]
        return []

    def _is_update(self, body: JsonObject) -> bool:
        """Slack has no param to change, so a `params` slot must not cost a reply."""
        if self.params.platform == "slack" and last_assistant_text(body) is not None:
            return False
        return isinstance(body.get("params"), dict)

    async def _update(self, delivery: Delivery) -> None:
        update = delivery.body["params"]
        if delivery.message.role is not Role.OPERATOR and self._moves_token(update):
            raise CellError(
                "invalid_input", "params.base_url: only an operator can point bot_token elsewhere"
            )
        await apply_update(self, update)
        self._platform.params = self.params
        self._receiving.cancel()

    def _moves_token(self, update: JsonObject) -> bool:
        url = update.get("base_url", self._platform.params.base_url)
        if not isinstance(url, str) or url_fault(url):
            return True
        new, old = httpx2.URL(url), httpx2.URL(self._platform.params.base_url)
        return (new.scheme, new.netloc) != (old.scheme, old.netloc)

    async def _reply(self, delivery: Delivery) -> None:
        platform, chat_id = self._platform, delivery.message.context.get("chat_id")
        if type(chat_id) is not platform.chat_id_type or chat_id == "":
            kind = "an integer" if platform.chat_id_type is int else "a string"
            raise CellError(
                "missing_chat_id",
                f"context.chat_id must be {kind} for {platform.name}. "
                "Set it from hop.chat_id on the edge that leaves this cell.",
            )
        text = words_for_user(delivery)
        if text is None:
            raise CellError("missing_assistant_turn", "the body has no assistant turn of type text")
        # Both services refuse a blank message, which must not stop the parts behind it.
        parts = [part for part in split(text, platform.longest_part) if part.strip()] or [text]
        for number, part in enumerate(parts, 1):
            try:
                await self._send(platform.place(delivery.message.context), part)
            except (Outage, Refused) as failure:
                if isinstance(failure, Outage):
                    self.context.unhealthy(failure.reason)
                place = f"part {number} of {len(parts)}: " if len(parts) > 1 else ""
                raise CellError("send_failed", f"{place}{failure}") from None

    async def _send(self, place: JsonObject, text: str) -> None:
        """Only a throttled message is repeated: after any other failure it may have arrived."""
        chat_id, give_up_at = place["chat_id"], trio.current_time() + LONGEST_HOLD_SECONDS
        for _ in range(MOST_ATTEMPTS):
            now = trio.current_time()
            self._quiet_until = {chat: at for chat, at in self._quiet_until.items() if at > now}
            if (due := self._quiet_until.get(chat_id, now)) > give_up_at:
                break
            await trio.sleep_until(due)
            try:
                await self._platform.send(place, text)
            except Outage as outage:
                if not outage.retry_after:
                    raise
                self.context.unhealthy(outage.reason)
                self._quiet_until[chat_id] = trio.current_time() + outage.retry_after
            else:
                self.context.healthy()
                return
        wait = self._quiet_until[chat_id] - trio.current_time()
        raise Outage(f"{self._platform.name} throttles this chat for another {wait:.0f} s")
