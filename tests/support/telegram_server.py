"""Telegram's Bot API on loopback: `getUpdates` and `sendMessage`, with their errors.

async with telegram_server() as telegram:
    config = cell("proxy", telegram.params())
    telegram.say("hello")
    assert (await telegram.replies(1))[0]["text"] == ...
"""

import json
from contextlib import asynccontextmanager

import trio

from tests.support.loopback import response, serve_raw
from tests.support.watched import Watched

BOT_ID = 123456
TOKEN = f"{BOT_ID}:tEsT-telegram-t0ken_not_real"


def failure(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description}
    return response(body | ({"parameters": parameters} if parameters else {}), status)


def throttled(seconds):
    return failure(429, f"Too Many Requests: retry after {seconds}", retry_after=seconds)


class Telegram(Watched):
    """`poll_faults` and `send_faults` hold answers for `serve_raw`; each is used once."""

    def __init__(self, token):
        super().__init__()
        self.token = token
        self.url = None
        self.next_id = 1000
        self.unconfirmed = []
        self.polls = []  # the query of each poll
        self.attempts = []  # (time, message) of each sendMessage, failed ones too
        self.sent = []
        self.topics = set()
        self.poll_faults = []
        self.send_faults = []

    def params(self, **more):
        return {"emit_to": "..", "bot_token": self.token, "base_url": self.url, **more}

    def push(self, **update):
        self.unconfirmed.append({"update_id": self.next_id, **update})
        self.next_id += 1
        self.changed()
        return self.unconfirmed[-1]

    def say(self, text, chat_id=42, user_id=7, **more):
        message = {
            "message_id": self.next_id + 5000,
            "from": {"id": user_id, "is_bot": user_id == BOT_ID, "first_name": "Test"},
            "chat": {"id": chat_id, "type": "private" if chat_id > 0 else "supergroup"},
            "date": 1_700_000_000,
            "text": text,
        }
        if more.get("is_topic_message"):
            self.topics.add((chat_id, more["message_thread_id"]))
        return self.push(message=message | more)

    async def replies(self, count):
        await self.until(lambda: len(self.sent) >= count)
        return self.sent

    async def confirmed(self):
        await self.until(lambda: not self.unconfirmed)

    async def answer(self, request, stream):
        bot, _, method = request.path.lstrip("/").partition("/")
        if method == "getUpdates":
            self.polls.append(request.query)
            faults, serve = self.poll_faults, self._get_updates
        elif method == "sendMessage":
            self.attempts.append((trio.current_time(), request.json))
            faults, serve = self.send_faults, self._send_message
        else:
            return failure(404, "Not Found")
        self.changed()
        if bot != f"bot{self.token}":
            return failure(401, "Unauthorized")
        if faults:
            fault = faults.pop(0)
            return await fault(request, stream) if callable(fault) else fault
        return await serve(request)

    async def _get_updates(self, request):
        offset, hold = int(request.query.get("offset", 0)), int(request.query.get("timeout", 0))
        kinds = json.loads(request.query.get("allowed_updates", "[]"))
        assert isinstance(kinds, list)
        self.unconfirmed = [u for u in self.unconfirmed if u["update_id"] >= offset]
        self.changed()
        with trio.move_on_after(hold):
            await self.until(lambda: self.unconfirmed, patience=hold + 1)
        due = [u for u in self.unconfirmed if u["update_id"] >= offset]
        return response({"ok": True, "result": due[:100]})

    async def _send_message(self, request):
        message = request.json
        if not message["text"].strip():
            return failure(400, "Bad Request: message text is empty")
        if len(message["text"].encode("utf-16-le")) > 2 * 4096:
            return failure(400, "Bad Request: message is too long")
        topic = message["chat_id"], message.get("message_thread_id")
        if "message_thread_id" in message and topic not in self.topics:
            return failure(400, "Bad Request: message thread not found")
        self.sent.append(message)
        self.changed()
        result = {"message_id": len(self.sent), "chat": {"id": message["chat_id"]}}
        return response({"ok": True, "result": result | {"text": message["text"]}})


@asynccontextmanager
async def telegram_server(port=0, token=TOKEN):
    telegram = Telegram(token)
    async with serve_raw(telegram.answer, port) as server:
        telegram.url = server.url
        yield telegram
