"""Slack on loopback: `apps.connections.open`, the Socket Mode socket and `chat.postMessage`.

As at Slack, a socket's url works once, and an envelope that nobody acknowledged comes again.
"""

import json
from contextlib import asynccontextmanager, suppress
from itertools import count

import trio
from trio_websocket import ConnectionClosed, serve_websocket

from tests.support.loopback import _background, response, serve_raw
from tests.support.watched import Watched

APP_ID = "A0TEST"
APP_TOKEN = "xapp-test-app-t0ken-not-real"
BOT_TOKEN = "xoxb-test-bot-t0ken-not-real"


def failure(error):
    return response({"ok": False, "error": error})


def throttled(seconds):
    return response({"ok": False, "error": "ratelimited"}, 429, {"retry-after": seconds})


class Slack(Watched):
    """`open_faults` and `send_faults` hold answers for `serve_raw`; each is used once."""

    def __init__(self):
        super().__init__()
        self.url = self.socket_port = self.socket = None
        self.connections = 0
        self.unacknowledged = {}
        self.attempts = []  # (time, message) of each chat.postMessage, failed ones too
        self.sent = []
        self.open_faults = []
        self.send_faults = []
        self.deaf = False  # to acknowledgements
        self._numbers = count(1)
        self._tickets = set()

    def params(self, **more):
        tokens = {"bot_token": BOT_TOKEN, "app_token": APP_TOKEN}
        return {"platform": "slack", "emit_to": "..", "base_url": self.url, **tokens, **more}

    def push(self, text, kind="message", envelope_id=None, **event):
        number = next(self._numbers)
        ts = event.setdefault("ts", f"1700000000.{number:06}")
        event = {"type": kind, "channel": "C1", "user": "U1", "text": text, "event_ts": ts} | event
        envelope_id = envelope_id or f"envelope-{number}"
        self.unacknowledged[number] = {
            "type": "events_api",
            "envelope_id": envelope_id,
            "accepts_response_payload": False,
            "payload": {"api_app_id": APP_ID, "event_id": f"Ev{number}", "event": event},
        }
        self.changed()
        return ts

    def say(self, text, **event):
        """A direct message."""
        return self.push(text, channel="D1", channel_type="im", **event)

    async def confirmed(self):
        await self.until(lambda: not self.unacknowledged)

    async def connected(self, times=1):
        await self.until(lambda: self.connections >= times)

    async def answer(self, request, stream):
        if request.path == "/apps.connections.open":
            token, faults = APP_TOKEN, self.open_faults
        else:
            assert request.path == "/chat.postMessage"
            token, faults = BOT_TOKEN, self.send_faults
            self.attempts.append((trio.current_time(), request.json))
        self.changed()
        if request.method != "POST":
            return failure("insecure_request")
        if request.headers.get("authorization") != f"Bearer {token}":
            return failure("invalid_auth")
        if faults:
            fault = faults.pop(0)
            return await fault(request, stream) if callable(fault) else fault
        if token == BOT_TOKEN:
            markdown = "".join(block["text"] for block in request.json.get("blocks", ()))
            if len(markdown) > 12_000:
                return failure("msg_blocks_too_long")
            if markdown.count("\n# ") > 50:  # Each heading becomes a block.
                return failure("invalid_blocks")
            self.sent.append(request.json)
            return response({"ok": True, "channel": request.json["channel"], "ts": "1.2"})
        self._tickets.add(path := f"/link/?ticket={next(self._numbers)}")
        return response({"ok": True, "url": f"ws://127.0.0.1:{self.socket_port}{path}"})

    async def serve_socket(self, request):
        if request.path not in self._tickets:
            return await request.reject(401)
        self._tickets.remove(request.path)
        socket = await request.accept()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._deliver, socket)
            with suppress(ConnectionClosed):
                while True:
                    self._acknowledge(json.loads(await socket.get_message())["envelope_id"])
            nursery.cancel_scope.cancel()
        return None

    def _acknowledge(self, envelope_id):
        for number, envelope in self.unacknowledged.items():
            if envelope["envelope_id"] == envelope_id and not self.deaf:
                del self.unacknowledged[number]
                break
        self.changed()

    async def _deliver(self, socket):
        hello = {"type": "hello", "num_connections": 1, "connection_info": {"app_id": APP_ID}}
        last = 0
        with suppress(ConnectionClosed):
            await socket.send_message(json.dumps(hello))
            self.socket = socket
            self.connections += 1
            self.changed()
            while True:
                change = self._change
                for number, envelope in [e for e in self.unacknowledged.items() if e[0] > last]:
                    await socket.send_message(json.dumps(envelope))
                    last = number
                await change.wait()


@asynccontextmanager
async def slack_server(port=0):
    slack = Slack()
    async with _background() as nursery, serve_raw(slack.answer, port) as server:
        sockets = await nursery.start(serve_websocket, slack.serve_socket, "127.0.0.1", 0, None)
        slack.url, slack.socket_port = server.url, sockets.port
        yield slack
