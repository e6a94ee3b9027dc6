"""Telegram's Bot API, by long polling.

A poll with an offset makes Telegram forget every update below it. So the offset moves only after
the turns are committed, and an update that a crash makes Telegram repeat is dropped by its key.
"""

from hashlib import sha256
from typing import Any
from urllib.parse import quote

import apsw
import trio

from cells.proxy.params import TelegramParams
from cells.proxy.platform import Platform, Refused, member
from colony.cell import Emission, Json, JsonObject, text_turn
from colony.toolkit.backoff import Backoff, Outage
from colony.toolkit.http import Reply, retry_after

# Telegram keeps an update for a day, and picks a random next id after a silent week. An offset of
# this age confirms nothing any more, and might swallow a lower id.
CURSOR_LIFE_SECONDS = 3 * 86_400
# Keeps a server that does not hold polls open from being asked in a tight loop.
SHORTEST_IDLE_POLL_SECONDS = 0.5
PERMANENT = frozenset({401, 403})
HINTS = {
    401: "check bot_token",
    404: "check bot_token and base_url",
    409: "another program polls with this token, or a webhook is set",
}


class Telegram(Platform[TelegramParams]):
    name = "Telegram"
    chat_id_type = int
    place_keys = ("chat_id", "message_thread_id")
    longest_part = 4096
    schema = """
    CREATE TABLE IF NOT EXISTS update_cursor (
        id INTEGER PRIMARY KEY CHECK (id = 1), offset INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS update_cursor_origin (
        id INTEGER PRIMARY KEY CHECK (id = 1), bot TEXT NOT NULL, moved_at INTEGER NOT NULL);
    INSERT OR IGNORE INTO update_cursor VALUES (1, 0);
    """
    _interrupted = False

    @property
    def secrets(self) -> tuple[str, ...]:
        token = self.params.bot_token
        return token, token.partition(":")[2]

    @property
    def _bot_id(self) -> str:
        return self.params.bot_token.partition(":")[0]

    @property
    def _bot(self) -> str:
        """Names the bot across a change of its token, and gives none of the token away."""
        return sha256(self._bot_id.encode()).hexdigest()[:12]

    async def receive(self, backoff: Backoff) -> None:
        offset, moved_at = await self._load_cursor()
        # After an outage, ask without a hold: `/health` should not wait for the next turn.
        probing, self._interrupted = self._interrupted, True
        while True:
            asked_at = trio.current_time()
            if self.context.now() - moved_at > CURSOR_LIFE_SECONDS:
                offset = 0
            updates = await self._poll(offset, 0 if probing else self.params.long_poll_request_secs)
            for update in updates:
                if emission := self._turn(member(update, "message")):
                    await self.emit(emission, f"{self._bot}:{update['update_id']}")
            moved = bool(updates) and updates[-1]["update_id"] + 1 != offset
            if moved:
                offset, moved_at = updates[-1]["update_id"] + 1, self.context.now()
                await self._store_cursor(offset, moved_at)
            if moved or not probing:
                backoff.succeeded()
            else:
                # A rival poller lets short polls through, so this does not reset the pause.
                self.context.healthy()
            if not (moved or probing):
                await trio.sleep_until(asked_at + SHORTEST_IDLE_POLL_SECONDS)
            probing = False

    async def _poll(self, offset: int, hold: int) -> list[JsonObject]:
        # Left out, `allowed_updates` would keep whatever another program last set for this bot.
        query = {"offset": offset, "timeout": hold, "allowed_updates": '["message"]'}
        reply = await self.exchange(
            "GET", self._url("getUpdates"), self.params.long_poll_timeout_ms, params=query
        )
        if not reply.ok:
            raise self._outage(reply)
        answer = reply.json()
        result = answer.get("result") if isinstance(answer, dict) and answer.get("ok") else None
        if isinstance(result, list):
            updates = [u for u in result if isinstance(u, dict) and _is_id(u.get("update_id"))]
            if updates or not result:
                return updates
        raise Outage("Telegram's answer to getUpdates is not a list of updates")

    def _turn(self, message: JsonObject) -> Emission | None:
        text, chat_id = message.get("text"), member(message, "chat").get("id")
        user_id = member(message, "from").get("id")
        if not isinstance(text, str) or not _is_id(chat_id) or str(user_id) == self._bot_id:
            return None
        ids = {"chat_id": chat_id, "user_id": user_id, "message_id": message.get("message_id")}
        # A reply in an ordinary group has a thread id too, which `sendMessage` would refuse.
        if message.get("is_topic_message") is True:
            ids["message_thread_id"] = message.get("message_thread_id")
        hop = {key: value for key, value in ids.items() if _is_id(value)} | {"platform": "telegram"}
        return Emission(hop, {"messages": [text_turn("user", text)]}, self.params.emit_to)

    async def send(self, place: JsonObject, text: str) -> None:
        reply = await self._post(place, text)
        successor = member(reply.json(), "parameters").get("migrate_to_chat_id")
        if not reply.ok and _is_id(successor):
            reply = await self._post(place | {"chat_id": successor}, text)
        if reply.status in (400, 403):
            raise Refused(self._outage(reply).reason)
        if not reply.ok:
            raise self._outage(reply)

    async def _post(self, place: JsonObject, text: str) -> Reply:
        message = place | {"text": text}
        return await self.exchange(
            "POST", self._url("sendMessage"), self.params.send_timeout_ms, json=message
        )

    def _url(self, method: str) -> str:
        token = quote(self.params.bot_token, safe=":")
        return f"{self.params.base_url.rstrip('/')}/bot{token}/{method}"

    def _outage(self, reply: Reply) -> Outage:
        answer = reply.json()
        reason = f"Telegram answered {reply.status}"
        if isinstance(answer, dict) and answer.get("description"):
            reason += f": {self.quote(answer['description'])}"
        if hint := HINTS.get(reply.status):
            reason += f" ({hint})"
        wait = 0.0
        if reply.status == 429:
            asked = member(answer, "parameters").get("retry_after")
            if not isinstance(asked, int | float):
                asked = retry_after(reply.headers, self.context.now())
            wait = max(asked or 0, 1)
        return Outage(reason, permanent=reply.status in PERMANENT, retry_after=wait)

    async def _load_cursor(self) -> tuple[int, float]:
        def load(connection: apsw.Connection) -> Any:
            adopt = "INSERT OR IGNORE INTO update_cursor_origin VALUES (1, ?, ?)"
            connection.execute(adopt, origin)
            find = "SELECT offset, moved_at, bot FROM update_cursor, update_cursor_origin"
            return connection.execute(find).get

        origin = (self._bot, int(self.context.now()))
        offset, moved_at, bot = await self.context.db.write(
            load, timeout_ms=self.params.query_timeout_ms
        )
        # Each bot counts its own updates.
        return offset if bot == self._bot else 0, moved_at

    async def _store_cursor(self, offset: int, moved_at: float) -> None:
        def store(connection: apsw.Connection) -> None:
            connection.execute("REPLACE INTO update_cursor VALUES (1, ?)", (offset,))
            connection.execute("REPLACE INTO update_cursor_origin VALUES (1, ?, ?)", origin)

        origin = (self._bot, int(moved_at))
        await self.context.db.write(store, timeout_ms=self.params.query_timeout_ms)


def _is_id(value: Json) -> bool:
    return type(value) is int and abs(value) < 2**62
