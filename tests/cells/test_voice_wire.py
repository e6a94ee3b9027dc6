"""The mount and the socket of a voice: who is let in, and what becomes of a bad client."""

import math
import socket

import pytest
import trio
from trio_websocket import ConnectionRejected, wrap_client_stream

from cells.voice import VoiceCell
from colony.cell import Invalid
from colony.model.ids import is_uuid
from colony.toolkit.asgi import HungUp
from colony.toolkit.voice_calls import CallRefused, Calls
from tests.support.bridges import trouble
from tests.support.colony import boot
from tests.support.daemon import serve
from tests.support.speech_servers import sound_of, stall
from tests.support.trees import cell, edge, hive, says, write_tree
from tests.support.voices import connect, voice

ECHO = {"mount": "voice", "stt": {"provider": "echo"}}
DEEPGRAM = {"provider": "deepgram", "api_key": "k"}


def pcm(rate):
    return {"encoding": "pcm_s16le", "sample_rate": rate, "channels": 1}


async def test_hello_and_info_declare_the_call(tmp_path):
    declared = {
        "protocol": "meclaw-voice/1",
        "mode": "auto",
        "audio_in": pcm(16000),
        "audio_out": pcm(24000),
        "stt": "deepgram",
        "tts": "cartesia",
        "audio_out_frame_ms": 20,
        "speak_plain": True,
        "release_grace_ms": 2500,
    }
    async with voice(tmp_path) as v:
        async with v.call("a.b:c-1") as client:
            ids = {"session_id": "a.b:c-1", "call_id": "a.b:c-1"}
            assert client.hello == {"type": "hello", **ids, **declared}
        async with v.call(mode="hold", sample_rate=8000, encoding="pcm_s16le") as client:
            chosen = [client.hello[key] for key in ("mode", "audio_in", "audio_out")]
            assert chosen == ["hold", pcm(8000), pcm(8000)]
        async with connect(v.http.base_url.join("/voice/ws?session_token=t")) as client:
            assert client.hello["session_id"] == "t"
        async with connect(v.http.base_url.join("/voice/ws")) as client:
            assert is_uuid(client.hello["session_id"])
        assert (await v.http.get("/voice/info")).json() == declared | {
            "audio_in_rates": [8000, 16000, 24000, 44100, 48000],
            "audio_out_rates": [8000, 16000, 22050, 24000, 44100, 48000],
        }


async def test_a_speaker_that_lacks_the_rate_keeps_its_own(tmp_path):
    async with voice(tmp_path, tts="openai") as v, v.call(sample_rate=8000) as client:
        assert (client.hello["audio_in"], client.hello["audio_out"]) == (pcm(8000), pcm(24000))


async def test_bad_requests_are_refused_before_the_upgrade(tmp_path):
    bad = [("session", value) for value in ("", "a b", "x" * 129, "a\n")]
    bad += [("mode", "push"), ("encoding", "opus"), ("sample_rate", "22050"), ("sample_rate", "x")]
    async with voice(tmp_path) as v:
        for key, value in bad:
            with pytest.raises(ConnectionRejected) as refusal:
                async with v.call(**{key: value}):
                    pass
            assert refusal.value.status_code == 400
            assert f"{key} must be" in refusal.value.body.decode()
        paths = ("/voice/ws", "/voice/other", "/voice/", "/voice")
        assert [(await v.http.get(path)).status_code for path in paths] == [400, 404, 200, 200]
        assert (await v.http.post("/voice/info")).status_code == 405
        assert v.services.listeners == []


async def test_echo_returns_audio_and_takes_no_turns(tmp_path):
    async with voice(tmp_path, "echo", None) as v, v.call() as client:
        assert (client.hello["tts"], client.hello["audio_out"]) == (None, None)
        frames = [bytes([n]) * 3200 for n in range(100)]
        for frame in frames:
            await client.send(frame)
            assert await client.receive() == frame
        for kind in ("hold", "release", "cancel"):
            await client.send(kind)
            assert (await client.next("error"))["code"] == "wrong_mode"
        [error] = await v.say("Hello")
        assert error.hop["error_code"] == "speak_failed"


async def test_each_wrong_frame_is_named_and_the_call_goes_on(tmp_path):
    async def code(kind, **keys):
        await client.send(kind, **keys)
        return (await client.next("error"))["code"]

    async with voice(tmp_path) as v, v.call() as client:
        for text in ("{", "[]", "{}", '{"type": []}', '{"type": "mode", "mode": {}}', "x" * 70_000):
            await client.socket.send_message(text)
            assert (await client.next("error"))["code"] == "bad_frame"
        assert [await code("hold"), await code("release")] == ["wrong_mode"] * 2
        await client.send("mode", mode="hold")
        assert await client.next() == {"type": "mode", "mode": "hold"}
        assert await code("release") == "not_holding"
        await client.send("hold")
        assert [await code("hold"), await code("mode", mode="auto")] == ["already_holding"] * 2
        assert v.colony.heard == []


async def test_half_samples_are_dropped_and_counted_without_flooding_the_log(tmp_path):
    async with voice(tmp_path) as v, v.call() as client:
        for count in range(1, 33):
            await client.send(b"odd")
            error = await client.next("error")
            assert (error["code"], error["bad_frames"]) == ("bad_audio_frame", count)
        await client.send(b"even")
        provider = await v.services.listener()
        await provider.until(lambda: provider.audio == b"even")
        last = await v.colony.next(lambda heard: heard.hop["bad_frames"] == 32)
        assert last.hop == {
            "route": "error",
            "msg_type": "voice_error",
            "error_code": "bad_audio_frame",
            "session_id": "s",
            "call_id": "s",
            "bad_frames": 32,
        }
        assert [heard.hop["bad_frames"] for heard in v.colony.heard] == [*range(1, 9), 16, 32]


async def test_a_newer_connection_takes_the_session_and_counts_on(tmp_path):
    async with voice(tmp_path) as v, v.call() as older:
        await (await v.services.listener(1)).turn_info("EndOfTurn", "one")
        assert (await older.next("turn"))["turn_id"] == "s#1"
        async with v.call() as newer:
            assert await older.close_code() == 4409
            await (await v.services.listener(2)).turn_info("EndOfTurn", "two")
            assert (await newer.next("turn"))["turn_id"] == "s#2"
            await v.say("Hello")
            assert (await newer.speech())[0] == sound_of("Hello")


async def test_sockets_end_with_the_cell(tmp_path):
    async with voice(tmp_path) as v, v.call() as client:
        verdict = await v.colony.mutate({"remove_nodes": [{"match": {"name": "cell"}}]})
        assert verdict["mutation"]["outcome"] == "committed"
        assert await client.close_code() == 1001
        provider = await v.services.listener()
        await provider.until(lambda: provider.closed)
        assert (await v.http.get("/voice/info")).status_code == 404


async def test_a_client_that_stops_reading_harms_only_itself(tmp_path):
    async with voice(tmp_path, "echo", None, external_timeout_ms=1000) as v, v.call("b") as other:
        raw = trio.socket.socket()
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        await raw.connect(("127.0.0.1", v.http.base_url.port))
        async with trio.SocketStream(raw) as stream, trio.open_nursery() as nursery:
            deaf = await wrap_client_stream(nursery, stream, "127.0.0.1", "/voice/ws?session=a")
            # With `hello` and one frame unread, the library reads no further.
            for frame in (b"12", b"34", bytes(12_000_000)):
                await deaf.send_message(frame)
            error = await v.lane("error")
            assert (error.hop["error_code"], error.hop["call_id"]) == ("client_too_slow", "a")
            assert (await v.say("Hello", "a"))[0].hop["error_code"] == "unknown_session"
            await other.send(b"fine")
            assert await other.receive() == b"fine"
            nursery.cancel_scope.cancel()


class PageLine:
    """A call as a page's socket carries it. It holds `room` frames that nobody has read."""

    def __init__(self, room=math.inf):
        self.into, self._incoming = trio.open_memory_channel(math.inf)
        self._outgoing, self.out = trio.open_memory_channel(room)
        self.code = None

    async def receive(self):
        try:
            return await self._incoming.receive()
        except trio.EndOfChannel:
            raise HungUp from None

    async def send(self, frame):
        await self._outgoing.send(frame)

    async def close(self, code=1000, reason=""):
        self.code = code


def calls_of(v):
    service = v.colony.runtime.mounts.by_name["voice"].mount.service
    assert isinstance(service, Calls)
    return service


async def test_a_page_dials_through_the_mount_s_service(tmp_path):
    async with voice(tmp_path, emit_speak_end=True) as v, trio.open_nursery() as page:
        for options in ({"mode": 1}, {"mode": []}, {"sample_rate": True}, {"encoding": {}}):
            with pytest.raises(CallRefused):
                calls_of(v).dial("s", options)
        line = PageLine()
        page.start_soon(calls_of(v).dial("s", {"sample_rate": 8000, "mode": None}), line)
        assert (await line.out.receive())["audio_in"] == pcm(8000)
        v.services.faults.append(stall)
        await v.say("Hello")
        assert (await line.out.receive())["type"] == "speak_start"
        assert await line.out.receive() == b"\1\1"
        with trio.CancelScope(shield=True):
            page.cancel_scope.cancel()
            assert (await v.lane("speak_end")).hop["reason"] == "cancelled"


async def test_a_client_with_64_frames_waiting_is_dropped(tmp_path):
    async with voice(tmp_path) as v:
        line = PageLine(room=0)
        for _ in range(80):
            line.into.send_nowait({"type": "mode", "mode": "auto"})
        await calls_of(v).dial("s", {})(line)
        error = await v.lane("error")
        assert (line.code, error.hop["error_code"]) == (1008, "client_too_slow")
        assert "64 frames" in error.body["meta"]["detail"]


async def test_a_burst_does_not_drop_a_client_that_reads(tmp_path):
    async with voice(tmp_path) as v, v.call() as client:
        provider = await v.services.listener()
        for number in range(200):
            await provider.turn_info("Update", str(number))
        assert [(await client.next())["text"] for _ in range(200)] == [*map(str, range(200))]


async def test_a_second_claimant_runs_unmounted_and_says_so(tmp_path):
    nodes = {"/": hive(edge("./a", "./sink"), edge("./b", "./sink")), "/sink": cell("sink")}
    write_tree(tmp_path, nodes | {"/a": cell("voice", ECHO), "/b": cell("voice", ECHO)})
    async with boot(tmp_path) as colony:
        for path in ("/a", "/b"):
            reply = await colony.call(says("Hi", "assistant"), path, context={"call_id": "s"})
            assert reply.hop["error_code"] == "unknown_session"
        troubles = {trouble(colony, "/a"), trouble(colony, "/b")}
        assert troubles == {None, "another cell has the mount 'voice'"}


async def test_an_update_lasts_and_the_mount_and_frame_size_wait_for_a_start(tmp_path):
    update = {"mount": "mic", "audio_out_frame_ms": 40, "default_mode": "hold"}
    async with voice(tmp_path, "echo", None) as v:
        assert await v.colony.send({"messages": [], "params": update}) == []
        for bad in ({"stt": DEEPGRAM}, {"release_grace_ms": 10_001}, {"colour": 1}):
            error = await v.colony.call({"messages": [], "params": bad})
            assert error.hop["error_code"] == "invalid_input"
        info = (await v.http.get("/voice/info")).json()
        assert (info["mode"], info["audio_out_frame_ms"]) == ("hold", 20)
    async with boot(tmp_path) as colony, serve(colony) as http:
        await colony.send({"messages": [], "params": {}})
        info = (await http.get("/mic/info")).json()
        assert (info["mode"], info["audio_out_frame_ms"]) == ("hold", 40)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"mount": "ui"}, "mount: is reserved"),
        ({"port": 80}, "port: a voice has no listener"),
        ({"barge": True}, "Did you mean 'barge_in'"),
        ({"barge_in": 1}, "barge_in: expected true or false"),
        ({"audio_out_frame_ms": 1001}, "must be 0 to 1000"),
        ({"stt": {"provider": "deepgramm"}}, "stt.provider: .*'deepgram'"),
        ({"stt": {"provider": "echo", "model": "m"}}, "stt.model: unknown key"),
        ({"stt": {"provider": "deepgram"}}, "stt.api_key: is required"),
        ({"stt": DEEPGRAM | {"api_key": "k\n"}}, "stt.api_key: must be printable"),
        ({"stt": DEEPGRAM | {"sample_rate": 22050}}, "stt.sample_rate: must be one of"),
        ({"stt": DEEPGRAM | {"base_url": "ftp://x"}}, "stt.base_url: must be a ws"),
        ({"stt": DEEPGRAM}, "tts: is required"),
        ({"tts": {"provider": "cartesia", "api_key": "k"}}, "tts.voice: is required"),
        ({"tts": {"provider": "elevenlabs", "api_key": "k", "voice": "a/b"}}, "tts.voice: must"),
        ({"tts": {"provider": "piper", "voice": "anna"}}, "tts.voice: must be a name like"),
    ],
)
def test_bad_params_are_named(change, complaint):
    with pytest.raises(Invalid, match=complaint):
        VoiceCell.parse(ECHO | change)


def test_a_local_provider_without_its_packages_names_the_extra(tmp_path, monkeypatch):
    params = VoiceCell.parse(ECHO | {"tts": {"provider": "piper"}})
    monkeypatch.setattr("sys.path", [])
    with pytest.raises(Invalid, match=r"tts.provider: needs an extra: .*\[voice\]"):
        VoiceCell.validate(params, tmp_path)
