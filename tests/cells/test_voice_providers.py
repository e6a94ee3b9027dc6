"""Each hosted provider against a server that follows its documentation."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from wsproto import ConnectionType, WSConnection
from wsproto.events import AcceptConnection

from cells.voice import VoiceCell
from cells.voice.providers.base import Mark
from cells.voice.providers.openai import DEFAULT_SPEAKER
from cells.voice.providers.pauses import Pauses
from colony.cell import Invalid
from tests.support.bridges import leaks, trouble
from tests.support.loopback import closed_port, cut_off, garbage, hang, serve_raw
from tests.support.speech_servers import KEY, sound_of
from tests.support.voices import quiet, tone, voice


@pytest.mark.parametrize(
    ("params", "more"),
    [
        ({}, {"model": ["flux-general-multi"], "language_hint": ["de"]}),
        (
            {"model": "flux-general-en", "keyterms": ["a&b", "c d"]},
            {"model": ["flux-general-en"], "keyterm": ["a&b", "c d"]},
        ),
    ],
)
async def test_deepgram_is_opened_with_its_settings_and_closed_properly(tmp_path, params, more):
    async with voice(tmp_path, {"provider": "deepgram", **params}) as v:
        async with v.call(sample_rate=8000) as client:
            provider = await v.services.listener()
            for junk in ("not JSON", "[]", '{"type": "Connected"}', '{"type": "TurnInfo"}'):
                await provider.socket.send_message(junk)
            await provider.turn_info("EndOfTurn", "Hallo")
            await client.next("turn")
        await provider.until(lambda: provider.closed)
        assert provider.messages == [{"type": "CloseStream"}]
        assert provider.query == more | {
            "encoding": ["linear16"],
            "sample_rate": ["8000"],
            "eot_threshold": ["0.7"],
            "eager_eot_threshold": ["0.3"],
            "eot_timeout_ms": ["5000"],
        }


async def test_openai_with_its_own_detection_reports_turns_in_the_order_spoken(tmp_path):
    stt = {"provider": "openai", "model": "gpt-4o-transcribe", "turn_detection": "semantic_vad"}
    async with voice(tmp_path, stt) as v, v.call() as client:
        provider = await v.services.listener()
        await client.send(b"soft")
        await provider.until(lambda: provider.audio == b"soft")
        wanted = {
            "format": {"type": "audio/pcm", "rate": 24000},
            "transcription": {"model": "gpt-4o-transcribe", "language": "de"},
            "turn_detection": {"type": "semantic_vad"},
        }
        assert provider.messages[0]["session"] == {
            "type": "transcription",
            "audio": {"input": wanted},
        }
        await provider.send(type="input_audio_buffer.speech_started")
        for item in "ab":
            await provider.send(type="input_audio_buffer.committed", item_id=item)
        await provider.transcribed("delta", "a", delta="Fi")
        await provider.transcribed("delta", "b", delta="Sec")
        await provider.transcribed("delta", "a", delta="rst")
        await provider.transcribed("completed", "b", transcript="Second.")
        await provider.transcribed("completed", "a", transcript="First.")
        texts = [(await client.next())["text"] for _ in range(4)]
        assert texts == ["Fi", "First", "First.", "Second."]
        await provider.transcribed("failed", "c", error={"code": "bad_audio", "message": "No."})
        assert (await client.next("error"))["detail"] == "openai: error: bad_audio: No."


async def test_for_openai_s_default_model_the_cell_commits_at_pauses_and_at_release(tmp_path):
    async with voice(tmp_path, "openai", release_grace_ms=10_000) as v, v.call() as client:
        provider = await v.services.listener()
        await client.send(quiet(2000, 24000) + tone(300, 24000) + quiet(800, 24000))
        await provider.until(lambda: provider.commits == 1)
        assert tone(300, 24000) in provider.audio
        wanted = provider.messages[0]["session"]["audio"]["input"]
        assert (wanted["transcription"]["languages"], wanted["turn_detection"]) == (["de"], None)
        await provider.transcribed("completed", "item1", transcript="By pause.")
        assert (await client.next("turn"))["text"] == "By pause."

        await client.send("mode", mode="hold")
        await client.next("mode")
        await client.send("hold")
        await client.send(tone(200, 24000) + quiet(800, 24000) + tone(200, 24000))
        await client.send("release")
        await provider.until(lambda: provider.commits == 3)
        await provider.transcribed("completed", "item2", transcript="Both")
        await provider.transcribed("completed", "item3", transcript="halves.")
        frames = [await client.next() for _ in range(3)]
        assert frames[-1] == {"type": "turn", "text": "Both halves.", "turn_id": "s#2"}

        await client.send("hold")
        await client.send("release")
        assert (await client.next("turn"))["text"] == ""
        assert provider.commits == 3


async def test_cartesia_is_asked_as_documented(tmp_path):
    tts = {"provider": "cartesia", "speed": 1.2, "emotion": "calm"}
    async with voice(tmp_path, tts=tts) as v, v.call(sample_rate=8000) as client:
        await v.say("Grüß dich")
        assert (await client.speech())[0] == sound_of("Grüß dich")
        [peer] = v.services.speakers
        await peer.until(lambda: peer.closed)
        [order] = peer.messages
        assert peer.headers["cartesia-version"] == "2026-08-14"
        assert order.pop("context_id")
        assert order == {
            "model_id": "sonic-3.6",
            "transcript": "Grüß dich",
            "voice": {"mode": "id", "id": "v1"},
            "output_format": {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 8000},
            "language": "de",
            "continue": False,
            "generation_config": {"speed": 1.2, "emotion": "calm"},
        }


async def test_elevenlabs_is_asked_as_documented(tmp_path):
    tts = {"provider": "elevenlabs", "stability": 0, "sample_rate": 32000}
    async with voice(tmp_path, tts=tts) as v, v.call() as client:
        await v.say("Hello there")
        assert (await client.speech())[0] == sound_of("Hello there")
        [peer] = v.services.speakers
        assert peer.query == {"model_id": ["eleven_flash_v2_5"], "output_format": ["pcm_32000"]}
        opening = {"text": " ", "voice_settings": {"stability": 0}}
        assert peer.messages == [opening, {"text": "Hello there "}, {"text": ""}]


async def test_openai_speaks_a_long_text_in_parts_that_it_accepts(tmp_path):
    text = "One more sentence here. " * 200 + "The end."
    async with voice(tmp_path, tts="openai", audio_out_frame_ms=0) as v, v.call() as client:
        await v.say(text)
        assert (await client.speech())[0] == b"".join(map(sound_of, v.services.spoken))
        assert "".join(v.services.spoken) == text
        first, _ = (request.json for request in v.services.http.requests)
        assert first.pop("input").endswith("here. ")
        assert first == {"model": "gpt-4o-mini-tts", "voice": "alloy", "response_format": "pcm"}


def sends(**frame):
    return lambda peer: peer.send(**frame)


async def test_openai_speaks_over_the_realtime_api(tmp_path):
    cut = {"status": "incomplete", "status_details": {"reason": "content_filter"}}
    faults = {
        "incomplete: content_filter": sends(type="response.done", response=cut),
        "invalid_value: No.": sends(
            type="error", error={"code": "invalid_value", "message": "No."}
        ),
    }
    tts = {"provider": "openai", "model": DEFAULT_SPEAKER}
    async with voice(tmp_path, tts=tts, audio_out_frame_ms=0) as v, v.call() as client:
        await v.say("Hello there")
        assert (await client.speech())[0] == sound_of("Hello there")
        assert v.services.speakers[0].query == {"model": [DEFAULT_SPEAKER]}
        for cause, fault in faults.items():
            v.services.faults.append(fault)
            await v.say("Doomed")
            await client.next("speak_start")
            assert cause in (await client.next("error"))["detail"]
            await client.next("speak_end")


SPEECH_FAULTS = {
    "cartesia": [
        (sends(type="error", error_code="model_not_found", message="No."), "model_not_found: No."),
        (sends(type="error", error=f"Bad key {KEY}"), "Bad key [redacted]"),
        (sends(type="chunk", data="!"), "not base64"),
        (lambda peer: peer.socket.aclose(1011, KEY), "code 1011: [redacted]"),
    ],
    "elevenlabs": [
        (sends(error="quota_exceeded", message="Pay.", code=1008), "quota_exceeded: Pay."),
        (sends(audio=5), "not base64"),
        (lambda peer: peer.socket.aclose(), "code 1000"),
    ],
    "openai": [
        (b"HTTP/1.1 502 X\r\ncontent-length: 7\r\n\r\ngateway", "HTTP 502: gateway"),
        (cut_off, "cut off"),
    ],
}


@pytest.mark.parametrize("provider", SPEECH_FAULTS)
async def test_a_failed_speech_is_reported_and_the_next_is_spoken(tmp_path, provider):
    async with voice(tmp_path, tts=provider, emit_speak_end=True) as v, v.call() as client:
        for fault, cause in SPEECH_FAULTS[provider]:
            v.services.faults.append(fault)
            await v.say("Doomed")
            await client.next("speak_start")
            error, end = await client.next("error"), await client.next("speak_end")
            assert (error["code"], end["reason"]) == ("tts_failed", "failed")
            assert cause in error["detail"] == end["detail"]
            failure, ended = await v.colony.next(), await v.colony.next()
            assert (failure.hop["error_code"], ended.hop["reason"]) == ("speak_failed", "failed")
        await v.say("Fine")
        assert (await client.speech())[0] == sound_of("Fine")


@pytest.mark.parametrize(
    ("stt", "tts"), [("deepgram", "cartesia"), ("openai", "elevenlabs"), ("deepgram", "openai")]
)
async def test_a_refused_key_is_reported_and_never_repeated(tmp_path, stt, tts, capfd):
    stt, tts = ({"provider": name, "api_key": "${WRONG_KEY}"} for name in (stt, tts))
    async with voice(tmp_path, stt, tts) as v, v.call(mode="hold") as client:
        await v.say("Hello")
        await client.next("speak_start")
        frames = [await client.next("error"), await client.next("speak_end")]
        await client.send("hold")
        frames.append(await client.next("error"))
        assert [frame.get("code") for frame in frames] == ["tts_failed", None, "stt_failed"]
        assert all("HTTP 401" in f["detail"] and "[redacted]" in f["detail"] for f in frames)
        await v.colony.next(lambda heard: heard.hop["error_code"] == "stt_failed")
        said = [frames, trouble(v.colony), repr(v.colony.runtime.topology.nodes["/cell"])]
    assert leaks(tmp_path, ["sk-wrong-k3y"], *said, capfd.readouterr()) == []


async def test_a_provider_that_is_absent_or_silent_fails_in_time(tmp_path):
    async def detail(root, tts, **timeouts):
        async with voice(tmp_path / root, "echo", tts, **timeouts) as v, v.call():
            v.services.faults.append(hang if tts == "openai" else sends(type="flush_done"))
            await v.say("Hello")
            return (await v.lane("error")).body["meta"]["detail"]

    absent = {"provider": "cartesia", "base_url": f"ws://127.0.0.1:{closed_port()}"}
    assert "cannot connect" in await detail("a", absent)
    assert "sent nothing within 50 ms" in await detail("b", "cartesia", provider_idle_timeout_ms=50)
    assert "no answer within 700 ms" in await detail("c", "openai", external_timeout_ms=700)
    async with serve_raw(hang) as server:
        mute = {"provider": "elevenlabs", "base_url": server.url}
        assert "cannot connect" in await detail("d", mute, external_timeout_ms=700)
        server.answer = garbage
        assert "cannot connect" in await detail("e", mute, external_timeout_ms=700)
        no_tls = mute | {"base_url": server.url.replace("http", "wss")}
        assert "cannot connect" in await detail("f", no_tls, external_timeout_ms=700)


async def test_a_listener_that_answers_no_ping_has_failed(tmp_path):
    async def accept_and_freeze(request, stream):
        connection = WSConnection(ConnectionType.SERVER)
        headers = [(name.encode(), value.encode()) for name, value in request.headers.items()]
        connection.initiate_upgrade_connection(headers, request.target)
        await stream.send_all(connection.send(AcceptConnection()))
        await hang(request, stream)

    async with serve_raw(accept_and_freeze) as server:
        stt = {"provider": "deepgram", "base_url": server.url}
        async with voice(tmp_path, stt, provider_idle_timeout_ms=100) as v, v.call() as client:
            assert "answered no ping within 50 ms" in (await client.next("error"))["detail"]


SPOKEN = quiet(500, 8000) + tone(40, 8000) + quiet(500, 8000) + tone(400, 8000) + quiet(900, 8000)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(1, 3000))
def test_pauses_are_found_however_the_audio_is_framed_and_a_click_is_no_turn(samples):
    pauses, size = Pauses(8000, 700, 0.01), samples * 2
    pieces = [p for at in range(0, len(SPOKEN), size) for p in pauses.push(SPOKEN[at : at + size])]
    assert (pieces[0], pieces[-1]) == (Mark.STARTED, Mark.ENDED)
    assert b"".join(pieces[1:-1]) == quiet(200, 8000) + tone(400, 8000) + quiet(700, 8000)


def test_endless_noise_is_cut_into_turns_that_whisper_can_hold():
    pieces = Pauses(8000, 700, 0.01).push(tone(1000, 8000) * 31)
    first = pieces[1 : pieces.index(Mark.ENDED)]
    assert len(b"".join(first)) == 30 * 8000 * 2


def test_deepgrams_turn_settings_must_lie_in_its_ranges():
    def parse(**settings):
        stt = {"provider": "deepgram", "api_key": "k", **settings}
        VoiceCell.parse({"mount": "v", "stt": stt, "tts": {"provider": "openai", "api_key": "k"}})

    parse(eot_threshold=1.0, eager_eot_threshold=0.9, eot_timeout_ms=60_000)
    parse(eot_threshold=0.5, eager_eot_threshold=0.3, eot_timeout_ms=500)
    for name, values in {
        "eot_threshold": [0.49],
        "eager_eot_threshold": [0.29, 0.8, 0.91],
        "eot_timeout_ms": [499],
    }.items():
        for value in values:
            with pytest.raises(Invalid, match=name):
                parse(**{name: value})
