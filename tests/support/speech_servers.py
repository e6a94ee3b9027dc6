"""The hosted speech services on loopback, as their documentation describes them.

One server answers on the path of each service. It refuses a wrong key or request as the service
does. What is heard is up to the test, and the speech for a text is `sound_of` it.
"""

import base64
import json
import math
from contextlib import asynccontextmanager, suppress
from functools import partial
from urllib.parse import parse_qs, urlsplit

from trio_websocket import ConnectionClosed, serve_websocket

from tests.support.loopback import _background, head, response, serve_raw
from tests.support.watched import Watched

KEY = "sk-test-speech-k3y-not-real"


def sound_of(text):
    return text.encode("utf-16-le") * 100


def chunks(audio):
    """Of an odd length, so that they cut through samples."""
    return [audio[start : start + 1501] for start in range(0, len(audio), 1501)]


class Peer(Watched):
    """One accepted socket. `messages` are its text frames, and `audio` is all that it was fed."""

    def __init__(self, request, socket):
        super().__init__()
        self.path, self.query = urlsplit(request.path).path, parse_qs(urlsplit(request.path).query)
        self.headers = {name.decode(): value.decode() for name, value in request.headers}
        self.socket, self.messages, self.audio, self.closed = socket, [], b"", False
        self.commits = 0

    async def send(self, **frame):
        await self.socket.send_message(json.dumps(frame))

    async def turn_info(self, event, transcript=""):
        await self.send(type="TurnInfo", event=event, transcript=transcript, turn_index=0, words=[])

    async def transcribed(self, kind, item, **keys):
        kind = f"conversation.item.input_audio_transcription.{kind}"
        await self.send(type=kind, item_id=item, content_index=0, **keys)


class Services(Watched):
    """`faults` holds what the next speeches get instead of audio: each an `async def(peer)`, or for
    OpenAI an answer for `serve_raw`. `refusals` holds HTTP statuses for the next sockets.
    """

    def __init__(self):
        super().__init__()
        self.url = self.http = None
        self.listeners, self.speakers, self.faults, self.refusals, self.spoken = [], [], [], [], []

    def provider(self, name, **more):
        voice = {"voice": "v1"} if name in ("cartesia", "elevenlabs") else {}
        return {"provider": name, "api_key": KEY, "base_url": self.url, **voice, **more}

    async def listener(self, number=1):
        await self.until(lambda: len(self.listeners) >= number)
        return self.listeners[number - 1]

    async def _connection(self, request):
        headers = {name.decode(): value.decode() for name, value in request.headers}
        path = urlsplit(request.path).path
        header, wanted, answer, peers = {
            "/v2/listen": ("authorization", f"Token {KEY}", self._deepgram, self.listeners),
            "/v1/realtime": ("authorization", f"Bearer {KEY}", self._realtime, self.listeners),
            "/tts/websocket": ("x-api-key", KEY, self._cartesia, self.speakers),
            "/v1/text-to-speech/v1/stream-input": ("xi-api-key", KEY, self._eleven, self.speakers),
        }[path]
        if path == "/v1/realtime" and "model=" in request.path:
            answer, peers = self._realtime_speech, self.speakers
        if self.refusals or headers.get(header) != wanted:
            body = json.dumps({"err_msg": f"Invalid credentials: {headers.get(header)}"}).encode()
            await request.reject(self.refusals.pop(0) if self.refusals else 401, body=body)
            return
        peer = Peer(request, await request.accept())
        peers.append(peer)
        self.changed()
        with suppress(ConnectionClosed):
            while True:
                frame = await peer.socket.get_message()
                if isinstance(frame, bytes):
                    peer.audio += frame
                else:
                    peer.messages.append(json.loads(frame))
                    with suppress(ConnectionClosed):
                        await answer(peer, peer.messages[-1])
                peer.changed()
        peer.closed = True
        peer.changed()

    async def _deepgram(self, peer, message):
        assert message == {"type": "CloseStream"}

    async def _realtime(self, peer, message):
        async def refuse(code, text):
            error = {"type": "invalid_request_error", "code": code, "message": text}
            await peer.send(type="error", error=error)

        if message["type"] == "session.update":
            wanted = message["session"]["audio"]["input"]
            if peer.query != {"intent": ["transcription"]}:
                await refuse("invalid_parameter", "This is no transcription session.")
            elif (
                wanted["transcription"]["model"] == "gpt-live-transcribe"
                and wanted["turn_detection"]
            ):
                await refuse("invalid_value", "This model has no turn detection.")
            else:
                peer.committed = 0
                await peer.send(type="session.updated", session=message["session"])
        elif message["type"] == "input_audio_buffer.append":
            peer.audio += base64.b64decode(message["audio"])
        elif len(peer.audio) - peer.committed < 4800:
            await refuse("input_audio_buffer_commit_empty", "Expected at least 100ms of audio.")
        else:
            peer.commits, peer.committed = peer.commits + 1, len(peer.audio)
            await peer.send(type="input_audio_buffer.committed", item_id=f"item{peer.commits}")

    async def _realtime_speech(self, peer, message):
        from openai.types.realtime import ResponseCreateEvent  # slow to import

        event = ResponseCreateEvent.model_validate(message, strict=True)
        assert event.model_dump(exclude_unset=True) == message
        self.spoken.append(text := event.response.input[0].content[0].text)
        if self.faults:
            await self.faults.pop(0)(peer)
            return
        for chunk in chunks(sound_of(text)):
            delta = base64.b64encode(chunk).decode()
            await peer.send(type="response.output_audio.delta", delta=delta)
        await peer.send(type="response.output_audio_transcript.delta", delta=text)
        await peer.send(type="response.done", response={"status": "completed"})

    async def _cartesia(self, peer, message):
        if message.get("cancel"):
            return
        self.spoken.append(message["transcript"])
        send = partial(peer.send, context_id=message["context_id"], status_code=206)
        if self.faults:
            await self.faults.pop(0)(peer)
            return
        for chunk in chunks(sound_of(message["transcript"])):
            await send(type="chunk", data=base64.b64encode(chunk).decode(), done=False)
        await send(type="timestamps", done=False, word_timestamps={})
        await send(type="done", done=True)

    async def _eleven(self, peer, message):
        if message["text"]:
            return
        text = "".join(sent["text"] for sent in peer.messages).strip()
        self.spoken.append(text)
        if self.faults:
            await self.faults.pop(0)(peer)
            return
        for chunk in chunks(sound_of(text)):
            await peer.send(audio=base64.b64encode(chunk).decode(), isFinal=None)
        await peer.send(audio=None, isFinal=True)

    async def _speech(self, request, stream):
        assert (request.method, request.path) == ("POST", "/v1/audio/speech")
        if (given := request.headers.get("authorization")) != f"Bearer {KEY}":
            return response({"error": {"message": f"Incorrect API key provided: {given}"}}, 401)
        if len(text := request.json["input"]) > 4096:
            return response({"error": {"message": "The input is too long."}}, 400)
        self.spoken.append(text)
        if self.faults:
            fault = self.faults.pop(0)
            return await fault(request, stream) if callable(fault) else fault
        await stream.send_all(head(200, {"content-type": "audio/pcm"}))
        for chunk in chunks(sound_of(text)):
            await stream.send_all(chunk)
        return None


async def stall(peer):
    """A fault for Cartesia: the speech begins, and never ends."""
    await peer.send(type="chunk", data=base64.b64encode(b"\1\1").decode(), done=False)


@asynccontextmanager
async def speech_services():
    services = Services()
    async with serve_raw(services._speech) as services.http, _background() as nursery:
        serve = partial(serve_websocket, services._connection, "127.0.0.1", 0, None)
        server = await nursery.start(partial(serve, message_queue_size=math.inf))
        services.url = f"ws://127.0.0.1:{server.port}"
        yield services
