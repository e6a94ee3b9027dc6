"""The `support` starter, on every page at each size and in each theme, and by keyboard alone."""

import json
import re
import shutil
from pathlib import Path

import pytest

import colony.cli
from colony.surface.console.files import PAGES
from tests.console.stage import button, console, enter, item, staged
from tests.rehearsal.shop import retune
from tests.support.browser import expect
from tests.support.openai_server import Reply, calls, openai_server_thread
from tests.support.trees import says

STARTER = Path(colony.cli.__file__).with_name("starters") / "support"
SIZES = {"desktop": {"width": 1400, "height": 900}, "phone": {"width": 390, "height": 780}}
FLAWS = Path(__file__).with_name("flaws.js").read_text()
MOST_TABS = 120


def clerk(request):
    """Looks the order in the last word up, refunds it if asked to, and answers."""
    said = request.json["messages"]
    start = max(n for n, message in enumerate(said) if message["role"] == "user")
    text = said[start]["content"]
    order = {"id": text.split()[-1]}
    steps = [("order", order), ("refund", order | {"amount": 12.5})][: 1 + ("Refund" in text)]
    steps = steps["Never look" in said[0]["content"] :]
    done = sum(message["role"] == "tool" for message in said[start:])
    if done < len(steps):
        return calls(steps[done])
    usage = {"prompt_tokens": 900, "completion_tokens": 20, "cost": 0.004}
    return Reply(f"I have seen to order {order['id']}. Is there anything else?", usage=usage)


def ask(shop, person, text):
    context = {"channel": f"chat:{person}", "user_id": f"chat:{person}"}
    document = {"target": "/support", "call": True, "headers": context, "body": says(text)}
    return shop.post("/messages?wait=60", document)["message_id"]


@pytest.fixture
def shop(tmp_path):
    shutil.copytree(STARTER, tmp_path, dirs_exist_ok=True)
    (tmp_path / "colony.json").write_text(json.dumps({"gate": {"mode": "enforce", "rehearse": 2}}))
    with openai_server_thread(default=clerk) as model:
        (tmp_path / ".env").write_text(
            f"BASE_URL={model.params()['base_url']}\nMODEL=m\nAPI_KEY=\n"
        )
        with staged(tmp_path) as shop:
            yield shop


def fill_pages(shop):
    """Gives each page something to show, and returns its address with a text that says it has."""
    trace_id = ask(shop, "ann", "Where is my order A7")
    shop.mutate(retune("support", max_rounds=9)["diff"])
    ask(shop, "bob", "Refund my bell, order B2")
    shop.send("Anyone there?", to="/nowhere")
    proposal = {"agent_id": "builder", "rationale": "Be brief."}
    held = shop.mutate(retune("support", instructions="Be brief.")["diff"], proposal=proposal)
    assert held["outcome"] == "held"
    return {
        "": "1 tool call and 1 change held",
        "graph?select=/support": "Look an order up",
        "graph?chat=/support": "Chat with",
        "conversations": "chat:bob",
        "conversations?channel=chat:ann": "Erase",
        "registry": "/mechanic",
        "trace": "2 traces in all",
        f"trace?trace_id={trace_id}": "Answered",
        "messages": "messages in all",
        f"message?id={trace_id}": "TTL",
        "dead_letters": "Anyone there?",
        "rewire?select=/support": "instructions",
        f"mutations?id={held['id']}": "Change instructions of /support",
        "gate": "Same: ",
        "scores": "v1",
        "templates": "talky",
        "templates?name=talky": "Add to the draft",
    }


def test_no_page_overflows_or_is_unreadable_at_any_size_or_theme(browser, shop):
    pages, found = fill_pages(shop), {}
    assert {address.partition("?")[0] for address in pages} == set(PAGES)
    with console(browser, shop.url) as page:
        for size, viewport in SIZES.items():
            page.set_viewport_size(viewport)
            for address, text in pages.items():
                enter(page, address)
                expect(page.locator("main")).to_contain_text(text)
                for theme in ("light", "dark"):
                    page.emulate_media(color_scheme=theme)
                    found[address, size, theme] = page.evaluate(FLAWS)
        assert {where: flaws for where, flaws in found.items() if flaws} == {}

        enter(page, "graph?select=/mechanic")
        expect(page.get_by_label("Selection")).to_contain_text("Prompt")
        expect(item(page, "/mechanic")).to_be_in_viewport(ratio=0.99)
        enter(page, "messages")
        expect(page.locator(".gist").first).to_be_in_viewport(ratio=0.99)
        page.locator("h1").evaluate("h1 => h1.style.cssText = 'width: 999px; color: #333'")
        assert re.search("overflows.*h1 has a contrast", str(page.evaluate(FLAWS)))


def tab_to(target):
    """Presses Tab until `target` has the focus, and gives the keyboard."""
    expect(target).to_be_enabled()
    page, element = target.page, target.element_handle()
    for _ in range(MOST_TABS):
        if element.evaluate("element => element === document.activeElement"):
            return page.keyboard
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach {target}")


def test_five_tasks_are_done_by_keyboard_alone(browser, shop):
    with console(browser, shop.url, "graph") as page:
        main = page.locator("main")

        def choose(target):
            tab_to(target).press("Enter")

        def go(name):
            choose(page.get_by_role("navigation").get_by_role("link", name=name))

        choose(item(page, "/support"))
        expect(page.get_by_label("Selection")).to_contain_text("customers of a bicycle shop")
        page.keyboard.press("Escape")

        choose(button(page, "Chat"))
        page.keyboard.type("Refund B2\n")
        expect(page.locator(".exchange .answer")).to_contain_text("seen to order B2")

        go("Inbox")
        choose(button(page, "Approve"))
        expect(page.locator(".approval")).to_contain_text("Approved.")

        go("Conversations")
        tab_to(page.get_by_label("Words")).type("refund\n")
        expect(page.locator(".hit mark")).to_have_text("Refund")
        choose(page.locator(".hit"))
        expect(page.locator(".reader")).to_contain_text("bell")

        go("Rewire")
        choose(item(page, "/support"))
        keys = tab_to(page.locator(".editor").get_by_label("instructions", exact=True))
        keys.press("Control+a")
        keys.type("Be kind.")
        keys.press("Control+Enter")
        expect(page.locator(".diff ins")).to_have_text("+Be kind.")
        choose(button(page, "Apply"))
        expect(main).to_contain_text("Committed.")
    [applied] = shop.get("/colony/mutations")["mutations"]
    assert applied["status"] == "committed" and "Be kind." in applied["payload_json"]


def test_five_tasks_are_done_by_touch_on_a_dark_phone(browser, shop):
    phone = {"viewport": SIZES["phone"], "has_touch": True, "is_mobile": True}
    with console(browser, shop.url, "graph", color_scheme="dark", **phone) as page:

        def sees(target, text):
            expect(target).to_contain_text(text)
            expect(target).to_be_in_viewport()

        def go(name):
            page.get_by_role("navigation").get_by_role("link", name=name).tap()

        item(page, "/support").tap()
        sees(page.get_by_label("Selection"), "customers of a bicycle shop")

        go("Graph")
        button(page, "Chat").tap()
        page.keyboard.type("Refund B2")
        button(page, "Send").tap()
        sees(page.locator(".exchange .answer"), "seen to order B2")

        go("Inbox")
        button(page, "Approve").tap()
        sees(page.locator(".approval"), "Approved.")

        go("Conversations")
        page.get_by_label("Words").fill("refund")
        page.keyboard.press("Enter")
        sees(page.locator(".hit mark"), "Refund")
        page.locator(".hit").tap()
        sees(page.locator(".reader"), "bell")

        go("Rewire")
        item(page, "/support").tap()
        page.locator(".editor").get_by_label("instructions", exact=True).fill("Be kind.")
        button(page, "Done").tap()
        button(page, "Plan").tap()  # Apply now stands where Done was, and ignores a double tap.
        expect(page.locator(".diff ins")).to_have_text("+Be kind.")
        button(page, "Apply").tap()
        sees(page.get_by_text("Committed."), "Committed.")
    [applied] = shop.get("/colony/mutations")["mutations"]
    assert applied["status"] == "committed" and "Be kind." in applied["payload_json"]


def test_conversations_are_filtered_by_person_agent_and_score(browser, shop):
    ask(shop, "ann", "Refund A7")
    shop.mutate(retune("support", instructions="Never look.")["diff"])
    ask(shop, "bob", "Refund B2")
    with console(browser, shop.url, "conversations") as page:
        for label, value, people in (
            ("Person", "chat:ann", ["chat:ann"]),
            ("Max score", "0.5", ["chat:bob"]),
            ("Min score", "1", ["chat:ann"]),
            ("Agent", "/mechanic", []),
            ("Agent", "/support", ["chat:bob", "chat:ann"]),
        ):
            enter(page, "conversations")
            expect(page.locator(".hits h3")).to_have_text("2 conversations")
            page.get_by_text("More filters").click()
            page.get_by_label(label, exact=True).fill(value)
            page.keyboard.press("Enter")
            expect(page.locator(".hits")).to_contain_text("turn")
            expect(page.locator(".hit b")).to_have_text(people)
