"""The chat page in Chromium."""

import os
from pathlib import Path

import pytest
import trio
from trio.from_thread import run, run_sync

from tests.cells.chat_support import answer, chat, error
from tests.support.browser import chromium, expect, visit

DESKTOP = {"viewport": {"width": 1200, "height": 760}}
PHONE = {"viewport": {"width": 375, "height": 700}, "is_mobile": True, "has_touch": True}
HOSTILE = "<img src=x onerror=alert(1)> <b>b</b> [x](javascript:alert(1)) ![i](https://a.example/i)"
ORDER = (
    "Your order **A-1042** left our warehouse on Monday.\n\n- Carrier: DHL\n"
    "- Tracking: `JJD0099887766`\n- Expected: *Thursday*\n\n"
    f"```\n{'wide ' * 30}\n```\nSee [the details](https://shop.example/orders). {'x' * 60}"
)


async def browse(running, steps, **options):
    def drive():
        with chromium() as browser, visit(browser, running.url, **options) as page:
            steps(page)

    await trio.to_thread.run_sync(drive)


def send(page, text):
    page.get_by_role("textbox").fill(text)
    page.get_by_role("button", name="Send").click()


def picture(page, name):
    if folder := os.environ.get("COLONY_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"chat-{name}.png")


@pytest.mark.parametrize(
    ("size", "scheme"), [(DESKTOP, "light"), (PHONE, "dark")], ids=["desktop", "phone"]
)
async def test_page_streams_shows_late_answers_and_remembers(tmp_path, size, scheme):
    def steps(page):
        turns, fetched = page.get_by_role("article"), []
        page.on("request", lambda request: fetched.append(request.url))
        expect(page.get_by_role("heading", level=1)).to_have_text("Tea <&> Co")
        picture(page, f"empty-{scheme}")
        send(page, "Where is my order?")
        expect(turns).to_have_text(["Where is my order?", "Your order"])
        run_sync(gate.set)
        expect(page.locator("#stored li")).to_have_count(3)
        send(page, "Please refund it.")
        expect(page.locator("#stored article")).to_have_count(4)
        run(running.callee.later, "Please refund it.", "Your refund of 24.90 is on its way.")
        expect(turns.last).to_contain_text("Your refund of 24.90")
        for shown in ("light", "dark"):
            page.emulate_media(color_scheme=shown)
            picture(page, f"{size['viewport']['width']}-{shown}")
        page.reload()
        expect(turns).to_have_count(5)
        expect(turns.last).to_be_in_viewport()
        expect(page.get_by_role("textbox")).to_be_in_viewport(ratio=1)
        assert page.locator("main").evaluate("main => main.scrollWidth <= innerWidth")
        page.get_by_role("button", name="New chat").click()
        expect(turns).to_have_count(0)
        assert all(url.startswith(running.url) for url in fetched)

    async with chat(tmp_path, public=True, title="Tea <&> Co") as running:
        running.callee.script = {
            "Where is my order?": (["Your order", ORDER[10:]], [answer(ORDER)]),
            "Please refund it.": ([], [answer("I have asked a colleague to approve that.")]),
        }
        gate = running.callee.hold("Where is my order?")
        await browse(running, steps, color_scheme=scheme, **size)
    assert len({asked.message.context["channel"] for asked in running.callee.asked}) == 1


async def test_text_stays_text_and_a_refused_message_is_not_lost(tmp_path):
    def steps(page):
        send(page, HOSTILE)
        expect(page.locator("#stored .user")).to_have_text(HOSTILE)
        expect(page.locator("#stored .assistant")).to_contain_text("<b>b</b> [x](javascript:")
        expect(page.locator("#log img, #log b")).to_have_count(0)
        page.get_by_role("textbox").fill("fail")
        page.keyboard.press("Enter")
        expect(page.locator(".failed")).to_have_text("It broke.")
        send(page, "one too many")
        expect(page.get_by_role("alert")).to_contain_text("Too many messages")
        expect(page.get_by_role("textbox")).to_have_value("one too many")
        expect(page.get_by_role("article")).to_have_count(4)
        picture(page, "errors")

    async with chat(tmp_path, rate_limit=2, now=lambda: 1_800_000_000.0) as running:
        running.callee.script["fail"] = ([], [error("network", "It broke.")])
        await browse(running, steps, **PHONE)


async def test_reload_during_a_turn_shows_its_answer(tmp_path):
    def steps(page):
        send(page, "hi")
        expect(page.get_by_role("article")).to_have_text(["hi", "You"])
        page.reload()
        expect(page.get_by_role("article")).to_have_text(["hi", ""])
        run_sync(gate.set)
        expect(page.get_by_role("article")).to_have_text(["hi", "You said: hi"])

    async with chat(tmp_path) as running:
        gate = running.callee.hold("hi")
        await browse(running, steps)
