"""Slack, by Socket Mode.

An envelope is acknowledged as soon as its turn is committed, which never waits for a mailbox. What
a crash leaves unacknowledged Slack sends again, and a repeat is dropped by its channel and `ts`.
"""

from contextlib import suppress
from math import inf
from xml.sax.saxutils import escape, unescape

import apsw
import orjson
import trio
from trio_websocket import (
    ConnectionClosed,
    DisconnectionTimeout,
    HandshakeError,
    WebSocketConnection,
    open_websocket_url,
)

from cells.proxy.params import SlackParams
from cells.proxy.platform import Platform, Refused, member
from colony.cell import Emission, Json, JsonObject, dumps, text_turn
from colony.toolkit.backoff import Backoff, Outage
from colony.toolkit.http import retry_after, ssl_context

SHORTEST_SOUND_CONNECTION_SECONDS = 5
# Errors of the Web API that only a person can cure.
PERMANENT = frozenset(
    {
        "access_denied",
        "account_inactive",
        "forbidden_team",
        "invalid_auth",
        "missing_scope",
        "no_permission",
        "not_allowed_token_type",
        "not_authed",
        "token_expired",
        "token_revoked",
    }
)
TRANSIENT = frozenset({"fatal_error", "internal_error", "request_timeout", "service_unavailable"})
# Every other subtype is Slack's own news, such as a join or a new topic, or comes from a bot.
WRITTEN_BY_PEOPLE = (None, "file_share", "me_message", "thread_broadcast")
# Slack turns Markdown into blocks, and refuses a text that makes too many of them.
UNFIT_FOR_BLOCKS = ("invalid_blocks", "msg_blocks_too_long")


class Slack(Platform[SlackParams]):
    name = "Slack"
    chat_id_type = str
    longest_part = 4000
    schema = """
    CREATE TABLE IF NOT EXISTS seen_envelopes (
        envelope_id TEXT PRIMARY KEY, seen_at INTEGER NOT NULL);
    CREATE INDEX IF NOT EXISTS seen_envelopes_by_age ON seen_envelopes (seen_at);
    CREATE TABLE IF NOT EXISTS thread_owner (
        channel TEXT NOT NULL, thread_ts TEXT NOT NULL, owned_at INTEGER NOT NULL,
        PRIMARY KEY (channel, thread_ts));
    """
    _app_id: Json = None

    @property
    def secrets(self) -> tuple[str, ...]:
        return self.params.bot_token, self.params.app_token

    async def receive(self, backoff: Backoff) -> None:
        await self._remember(None)
        while True:
            url = await self._socket_url()
            opened_at = trio.current_time()
            ending = await self._connection(url)
            if trio.current_time() - opened_at < SHORTEST_SOUND_CONNECTION_SECONDS:
                raise ending or Outage("Slack ended a new connection at once")
            if ending is None or isinstance(ending, _Dropped):
                backoff.succeeded()
            if ending is not None:
                raise ending

    async def _socket_url(self) -> str:
        try:
            answer = await self._api(
                "apps.connections.open", self.params.app_token, {}, self.params.connect_timeout_ms
            )
        except Refused as refusal:
            raise Outage(str(refusal)) from None
        url = answer.get("url")
        secure = self.params.base_url.lower().startswith("https")
        if not (
            isinstance(url, str) and url.startswith("wss://" if secure else ("ws://", "wss://"))
        ):
            raise Outage("Slack's answer to apps.connections.open holds no usable url")
        return url

    async def _connection(self, url: str) -> Outage | None:
        """Serve one socket and say why it ended; `None` if Slack merely wants a fresh one."""
        patience = self.params.connect_timeout_ms
        ending: Outage | None = Outage(f"Slack's socket did not open within {patience} ms")
        tls = await ssl_context() if url.startswith("wss://") else None
        try:
            # The library's own timeout does not end the wait for a server that stays silent.
            with trio.move_on_after(patience / 1000) as opening:
                async with open_websocket_url(
                    url, tls, message_queue_size=64, connect_timeout=inf, disconnect_timeout=0.5
                ) as socket:
                    opening.deadline = inf
                    ending = await self._listen(socket)
        except DisconnectionTimeout:
            pass  # Slack does not always close its side.
        except (HandshakeError, OSError, ValueError, trio.BrokenResourceError) as error:
            # The url holds a ticket, so the library's text is not passed on.
            return Outage(f"cannot open Slack's socket ({type(error).__name__})")
        return ending

    async def _listen(self, socket: WebSocketConnection) -> Outage | None:
        try:
            while True:
                frame = await self._next_frame(socket)
                kind = frame.get("type")
                if kind == "hello":
                    self._app_id = member(frame, "connection_info").get("app_id")
                elif kind == "disconnect":
                    return self._disconnected(frame.get("reason"))
                if isinstance(envelope_id := frame.get("envelope_id"), str):
                    await self._envelope(socket, envelope_id, frame)
                self.context.healthy()
        except ConnectionClosed as closed:
            code = int(closed.reason.code) if closed.reason else "none"
            return _Dropped(f"Slack's socket closed (code {code})")
        except trio.TooSlowError:
            return _Dropped(f"Slack's socket was silent for {self.params.idle_timeout_ms} ms")

    async def _next_frame(self, socket: WebSocketConnection) -> JsonObject:
        patience = self.params.idle_timeout_ms / 2000
        while True:
            with trio.move_on_after(patience) as silence:
                text = await socket.get_message()
            if silence.cancelled_caught:
                with trio.fail_after(patience):
                    await socket.ping()
                continue
            with suppress(orjson.JSONDecodeError):
                if isinstance(frame := orjson.loads(text), dict):
                    return frame
            self.context.log.debug("skipped a frame that is no JSON object", size=len(text))

    def _disconnected(self, reason: Json) -> Outage | None:
        if reason == "link_disabled":
            return Outage("Socket Mode is switched off for this Slack app", permanent=True)
        if reason == "too_many_websockets":
            return Outage("this Slack app has too many open sockets")
        return None

    async def _envelope(
        self, socket: WebSocketConnection, envelope_id: str, frame: JsonObject
    ) -> None:
        event = member(member(frame, "payload"), "event")
        wanted = frame.get("type") == "events_api" and self._from_a_person(event)
        taken = wanted and await self._take(envelope_id, event)
        with trio.fail_after(self.params.send_timeout_ms / 1000):
            await socket.send_message(dumps({"envelope_id": envelope_id}))
        if taken:
            await self._remember(envelope_id)

    def _from_a_person(self, event: JsonObject) -> bool:
        return (
            event.get("type") in ("app_mention", "message")
            and all(isinstance(event.get(key), str) for key in ("channel", "text", "ts"))
            and not event.get("bot_id")
            and event.get("subtype") in WRITTEN_BY_PEOPLE
            and not (self._app_id and event.get("app_id") == self._app_id)
            and not (self.params.bot_user_id and event.get("user") == self.params.bot_user_id)
        )

    async def _take(self, envelope_id: str, event: JsonObject) -> bool:
        """Commit the event as a turn, if it is meant for the bot."""
        channel, ts, now = event["channel"], event["ts"], int(self.context.now())
        thread = event["thread_ts"] if isinstance(event.get("thread_ts"), str) else None
        direct, mention = event.get("channel_type") == "im", event["type"] == "app_mention"
        if mention and not direct:
            thread = thread or ts
        elif not (direct or (thread and self.params.thread_follow)):
            return False

        def admit(connection: apsw.Connection) -> bool:
            seen = "SELECT 1 FROM seen_envelopes WHERE envelope_id = ?"
            if connection.execute(seen, (envelope_id,)).get:
                return False
            owned = "SELECT 1 FROM thread_owner WHERE channel = ? AND thread_ts = ?"
            if direct or connection.execute(owned, (channel, thread)).get:
                return True
            if mention:
                claim = "INSERT INTO thread_owner VALUES (?, ?, ?)"
                connection.execute(claim, (channel, thread, now))
            return bool(mention)

        if not await self.context.db.write(admit, timeout_ms=self.params.query_timeout_ms):
            return False
        hop = {
            "chat_id": f"{channel}:{thread}" if thread else channel,
            "platform": "slack",
            "slack_channel": channel,
            "user_id": event.get("user"),
            "slack_thread_ts": thread,
            "slack_event_ts": event.get("event_ts", ts),
        }
        emission = Emission(
            {key: value for key, value in hop.items() if isinstance(value, str)},
            {"messages": [text_turn("user", unescape(event["text"]))]},
            self.params.emit_to,
        )
        await self.emit(emission, f"{channel}:{ts}")
        return True

    async def _remember(self, envelope_id: str | None) -> None:
        def write(connection: apsw.Connection) -> None:
            oldest = max(0, now - self.params.envelope_dedup_secs)
            connection.execute("DELETE FROM seen_envelopes WHERE seen_at < ?", (oldest,))
            if envelope_id is not None:
                connection.execute("REPLACE INTO seen_envelopes VALUES (?, ?)", (envelope_id, now))

        now = int(self.context.now())
        await self.context.db.write(write, timeout_ms=self.params.query_timeout_ms)

    async def send(self, place: JsonObject, text: str) -> None:
        channel, _, thread = place["chat_id"].partition(":")
        message = {"channel": channel} | ({"thread_ts": thread} if thread else {})
        if self.params.markup == "mrkdwn":
            await self._post(message | {"text": text})
            return
        # Beside blocks, `text` is what notifications show. Escaped, it mentions nobody.
        message["text"] = escape(text)
        try:
            await self._post(message | {"blocks": [{"type": "markdown", "text": text}]})
        except Refused as refusal:
            if not str(refusal).endswith(UNFIT_FOR_BLOCKS):
                raise
            await self._post(message)

    async def _post(self, message: JsonObject) -> None:
        await self._api(
            "chat.postMessage", self.params.bot_token, message, self.params.send_timeout_ms
        )

    async def _api(self, method: str, token: str, body: JsonObject, timeout_ms: int) -> JsonObject:
        url = f"{self.params.base_url.rstrip('/')}/{method}"
        headers = {
            "authorization": f"Bearer {token}",
            "content-type": "application/json; charset=utf-8",
        }
        reply = await self.exchange("POST", url, timeout_ms, headers=headers, content=dumps(body))
        answer = reply.json()
        if not isinstance(answer, dict):
            answer = {}
        if reply.ok and answer.get("ok") is True:
            return answer
        error = self.quote(answer.get("error") or "")
        said = error or ("no readable result" if reply.ok else f"status {reply.status}")
        reason = f"Slack answered {method} with {said}"
        if reply.status == 429 or error in ("ratelimited", "rate_limited"):
            wait = retry_after(reply.headers, self.context.now()) or 0
            raise Outage(reason, retry_after=max(wait, 1))
        if error in PERMANENT or error in TRANSIENT or not (error and reply.ok):
            raise Outage(reason, permanent=error in PERMANENT)
        raise Refused(reason)


class _Dropped(Outage):
    """The end of a connection that did open."""
