"""The test page of a voice, in Chromium with a fake microphone."""

import trio
import wsproto
from wsproto.events import BytesMessage, CloseConnection, Request, TextMessage

from tests.support.browser import chromium, expect, visit
from tests.support.voices import voice

FAKE_MICROPHONE = ("--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream")
MARKUP = "<img src=x onerror=alert(1)>"


async def test_the_page_sends_the_microphone_shows_turns_and_plays_speech(tmp_path):
    def use(url):
        run = trio.from_thread.run
        with chromium(*FAKE_MICROPHONE) as browser, visit(browser, url) as page:
            page.get_by_role("button", name="Connect").click()
            expect(page.get_by_role("status")).to_contain_text("Connected as s.")
            provider = run(v.services.listener)
            run(provider.until, lambda: any(provider.audio))
            run(provider.turn_info, "EndOfTurn", MARKUP)
            expect(page.get_by_role("log")).to_have_text(MARKUP)

            run(v.say, "x" * 240)
            expect(page.get_by_text("1.0 s of audio received")).to_be_visible()
            expect(page.get_by_role("log")).to_contain_text("Speech done.")

            page.get_by_label("Mode").select_option("hold")
            page.get_by_role("button", name="Hold to talk").hover()
            heard = len(provider.audio)
            page.mouse.down()
            run(provider.until, lambda: len(provider.audio) > heard + 16_000)
            run(provider.turn_info, "EndOfTurn", "while held")
            expect(page.locator("#partial")).to_have_text("while held")
            page.mouse.up()
            expect(page.get_by_role("listitem").first).to_have_text("while held")

            page.get_by_role("button", name="Hang up").click()
            expect(page.get_by_role("status")).to_have_text("Not connected.")
            run(provider.until, lambda: provider.closed)

    async with voice(tmp_path, release_grace_ms=0) as v:
        await trio.to_thread.run_sync(use, str(v.http.base_url.join("/voice?session=s")))
        assert [(await v.lane("turn")).text for _ in range(2)] == [MARKUP, "while held"]


async def test_the_page_gives_the_reason_for_an_end_and_says_what_to_do(tmp_path):
    def connect(page):
        page.get_by_role("button", name="Connect").click()
        return page.get_by_role("status")

    async def take_session():
        async with v.call():
            pass

    def use(url):
        with (
            chromium(*FAKE_MICROPHONE) as browser,
            visit(browser, f"{url}?session=s&mode=hold") as page,
        ):
            expect(connect(page)).to_contain_text("Connected as s.")
            expect(page.locator("#advice")).to_contain_text("Hold the button")
            trio.from_thread.run(take_session)
            expect(page.get_by_role("status")).to_have_text(
                "Disconnected (4409): a newer connection took the session."
            )
            expect(page.locator("#advice")).to_contain_text("Another tab")
            page.goto(f"{url}?session=a b")
            expect(connect(page)).to_contain_text("refused: session must be")

    async with voice(tmp_path) as v:
        await trio.to_thread.run_sync(use, str(v.http.base_url.join("/voice")))


async def test_audio_that_crosses_the_close_frame_does_not_reset_the_connection(tmp_path):
    """A browser whose write fails reports 1006. It does so only now and then, hence no browser."""
    client = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)

    async def until(kind):
        while not any(isinstance(event, kind) for event in client.events()):
            client.receive_data(await stream.receive_some())

    async with voice(tmp_path) as v:
        url = v.http.base_url
        async with await trio.open_tcp_stream(url.host, url.port) as stream:
            request = Request(url.netloc.decode(), "/voice/ws?session=s&mode=hold")
            await stream.send_all(client.send(request))
            await until(TextMessage)
            audio = client.send(BytesMessage(bytes(640)))
            async with v.call():
                await until(CloseConnection)
                for _ in range(50):
                    await stream.send_all(audio)
                await stream.send_all(client.send(CloseConnection(4409)))
                assert await stream.receive_some() == b""
