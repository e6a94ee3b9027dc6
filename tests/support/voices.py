"""A `voice` cell on a real listener, and a client for its socket."""

import json
import math
import struct
from contextlib import asynccontextmanager

import trio
from attrs import frozen
from trio_websocket import ConnectionClosed, open_websocket_url

from tests.support.colony import PATIENCE, boot_cell
from tests.support.daemon import serve
from tests.support.speech_servers import KEY, speech_services
from tests.support.trees import cell, says


def tone(milliseconds, rate):
    count = rate * milliseconds // 1000
    return struct.pack(f"<{count}h", *(int(8000 * math.sin(n / 9)) for n in range(count)))


def quiet(milliseconds, rate):
    return bytes(rate * milliseconds // 1000 * 2)


class Client:
    """`audio` lists the binary frames that `next` has passed."""

    def __init__(self, socket):
        self.socket, self.hello, self.audio = socket, None, []

    async def send(self, frame, **keys):
        """Audio, or the type of a text frame."""
        text = isinstance(frame, str)
        await self.socket.send_message(json.dumps({"type": frame, **keys}) if text else frame)

    async def receive(self):
        with trio.fail_after(PATIENCE):
            return await self.socket.get_message()

    async def next(self, kind=None):
        """The next text frame, which must be of the type `kind`."""
        while isinstance(frame := await self.receive(), bytes):
            self.audio.append(frame)
        frame = json.loads(frame)
        assert kind in (None, frame["type"]), frame
        return frame

    async def sync(self):
        """Returns once all that was sent has been handled. No text frame may come before."""
        await self.send("nonsense")
        assert (await self.next("error"))["code"] == "bad_frame"

    async def speech(self):
        """The audio and the `speak_end` of the next speech."""
        start = await self.next("speak_start")
        self.audio.clear()
        end = await self.next("speak_end")
        assert end["speak_id"] == start["speak_id"]
        return b"".join(self.audio), end

    async def close_code(self):
        try:
            while True:
                await self.receive()
        except ConnectionClosed as closed:
            return closed.reason.code


@asynccontextmanager
async def connect(url, **options):
    url = str(url).replace("http", "ws", 1)
    async with open_websocket_url(url, max_message_size=2**24, **options) as socket:
        client = Client(socket)
        client.hello = await client.next("hello")
        yield client


@frozen
class Voice:
    colony: object
    http: object
    services: object

    def call(self, session="s", **query):
        url = self.http.base_url.copy_with(path="/voice/ws", params={"session": session, **query})
        return connect(url)

    async def say(self, text, session="s"):
        """The errors that the cell answers with."""
        return await self.colony.send(says(text, "assistant"), context={"call_id": session})

    async def lane(self, route):
        return await self.colony.next(lambda heard: heard.hop["route"] == route)


@asynccontextmanager
async def voice(root, stt="deepgram", tts="cartesia", **params):
    """A provider is its name, or its params over those that reach the loopback services."""

    def block(given, **defaults):
        given = {"provider": given} if isinstance(given, str) else given
        if given is None or given["provider"] in ("echo", "whisper", "piper"):
            return given
        keyed = {"api_key": "${KEY}"}
        if given.get("model", "").startswith("gpt-realtime"):
            defaults = {}
        return (
            services.provider(given["provider"])
            | keyed
            | defaults.get(given["provider"], {})
            | given
        )

    async with speech_services() as services:
        providers = {"stt": block(stt), "tts": block(tts, openai={"base_url": services.http.url})}
        params = {"mount": "voice", "external_timeout_ms": 60_000, **providers, **params}
        env = {"KEY": KEY, "WRONG_KEY": "sk-wrong-k3y-not-real"}
        async with boot_cell(root, cell("voice", params), env=env) as colony, serve(colony) as http:
            await colony.send({"messages": [], "params": {}})  # Mail flows once it is mounted.
            yield Voice(colony, http, services)
