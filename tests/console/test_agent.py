"""Seeing, talking to and finding an agent. All share one colony, and each has its own people."""

import json
import re
import threading
from datetime import date, timedelta

import pytest
import trio

from tests.console.stage import TOKENS, button, console, go, item, press, staged, wire
from tests.support.browser import expect
from tests.support.openai_server import (
    Reply,
    calls,
    chunk,
    error,
    events,
    openai_server_thread,
    streamed,
)
from tests.support.trees import cell, edge, hive, says

KEY = "sk-written-out-0123456789"
MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"viewport": {"width": 390, "height": 780}, "has_touch": True, "is_mobile": True}
ORDERS = """
from colony.sdk import tool

@tool(read_only=True)
def order(id: str) -> str:
    "Look an order up."
    return f"{id} has shipped"
"""
SCRIPT = "raise ValueError('no such account')"


@pytest.fixture(scope="module")
def model():
    with openai_server_thread(key=KEY) as model:
        yield model


@pytest.fixture(scope="module")
def colony(tmp_path_factory, model):
    edges = [edge("./support", f"./{name}", call=True) for name in ("model", "orders")]
    edges += [edge("./support", "./spare", "false", call=True)]
    edges += [edge("./echo", "./sink", "hop.route == 'sink'"), edge("./echo", "./team", "false")]
    edges += [edge("./loop", "./loop")]
    nodes = {
        "/": hive(*edges),
        "/support": cell("agent", {"instructions": "You sell bicycles."}),
        "/model": cell("llm", model.params()),
        "/orders": cell("python", {"source": ORDERS}),
        "/spare": cell("sink"),
        "/team": hive(edge(".", "./a", "false"), edge(".", "./b", "false")),
        "/loop": cell("probe"),
        "/flaky": cell("code", {"runner": "python3", "script_inline": SCRIPT}),
    }
    with staged(tmp_path_factory.mktemp("shop"), nodes=nodes, tokens=TOKENS) as colony:
        yield colony


@pytest.fixture
def desk(browser, colony):
    with console(browser, colony.url, role="operator") as page:
        yield page


def ask(colony, person, text):
    context = {"channel": f"chat:{person}", "user_id": f"chat:{person}"}
    document = {"target": "/support", "call": True, "headers": context, "body": says(text)}
    return colony.post("/messages?wait=60", document)["message_id"]


def enter(field, text):
    field.fill(text)
    field.press("Enter")


def test_chat_streams_the_answer_and_lights_its_way(desk, colony, model):
    seen = threading.Event()

    async def slowly(request, stream):
        await stream.send_all(streamed(chunk({"content": "It has "})))
        await trio.to_thread.run_sync(seen.wait, 60)
        await stream.send_all(events(chunk({"content": MARKUP}), chunk({}, "stop"), "[DONE]"))

    paid = {"prompt_tokens": 9, "completion_tokens": 2, "cost": 0.25}
    model.script[:] = [calls(("order", {"id": "A7"}), usage=paid), slowly]
    go(desk, "Graph")
    button(desk, "Chat").press("Enter")
    desk.keyboard.type("Where is A7?\n")
    turn = desk.locator(".exchange")
    expect(turn.locator(".answer")).to_have_text("It has")
    expect(item(desk, "/model")).to_contain_class("working")
    expect(wire(desk, "/support", "/orders")).to_contain_class("selected")
    expect(wire(desk, "/support", "/spare")).to_contain_class("dim")
    desk.keyboard.type("and ")
    seen.set()
    expect(turn.locator(".answer")).to_have_text(f"It has {MARKUP}")
    expect(turn.locator("footer")).to_contain_text("$0.25")
    expect(turn.locator(".call")).to_contain_text("A7 has shipped")
    expect(desk.locator(".working, main img")).to_have_count(0)

    model.script[:] = [error(400, "It is not available.")]
    desk.keyboard.type("B2?\n")
    expect(turn.last.locator(".answer.bad")).to_contain_text("It is not available.")
    said = [message["content"] for message in model.requests[-1].json["messages"]]
    assert (said[1], said[-1]) == ("Where is A7?", "and B2?")
    expect(item(desk, "/model")).to_have_attribute("data-state", "failing")


def test_panel_tells_what_a_cell_is_and_how_it_does(desk, colony, model):
    model.script[:] = [error(400, "Out of order.")]
    ask(colony, "dan", "Hello")
    go(desk, "Graph")
    panel = desk.get_by_label("Selection")
    expect(wire(desk, "/support", "/model").locator(".core")).to_have_css("display", "inline")
    expect(wire(desk, "/echo", "/sink").locator(".core")).to_have_css("display", "none")
    for path, texts in {
        "/support": ("You sell bicycles.", "Look an order up."),
        "/orders": ("def order(id: str)", "read-only"),
        "/model": ("loopback-model", "[redacted]", "failing", "Out of order."),
    }.items():
        item(desk, path).press("Enter")
        for text in texts:
            expect(panel).to_contain_text(text)
    assert KEY not in desk.content()


def test_turn_that_cannot_be_taken_or_fails_is_not_called_sent(desk, colony):
    go(desk, "Graph")
    panel, field = desk.get_by_label("Selection"), desk.get_by_label("Text to send")
    item(desk, "/flaky").press("Enter")
    enter(field, "pay")
    expect(panel.locator(".notice.bad")).to_contain_text("It failed")
    expect(panel.locator(".notice.bad")).to_contain_text("no such account")

    panel.locator(".notice").get_by_role("link", name="no_route").click()
    press(desk, "Run the input again")
    expect(desk.locator(".notice.bad")).to_contain_text("1 died again")
    assert len(colony.get("/colony/messages", path="/flaky", text="pay")["messages"]) == 2

    go(desk, "Graph")
    item(desk, "/team").press("Enter")
    enter(field, "anyone?")
    expect(panel.get_by_role("alert")).to_have_text(re.compile("Not delivered.*Try /support"))


def test_conversation_is_found_and_read_as_a_chat(desk, colony, model):
    model.script[:] = [calls(("order", {"id": "C3"})), Reply(MARKUP), "Welcome.", error(400)]
    ask(colony, "ann", "I want a refund for C3")
    ask(colony, "ann", "Thanks")
    ask(colony, "bob", "Refunds?")
    go(desk, "Conversations")
    hits = desk.locator(".hit b")
    enter(desk.get_by_label("Words"), "refund")
    expect(hits).to_have_text(["chat:bob", "chat:ann"])
    desk.locator(".hit").last.press("Enter")
    expect(desk.locator(".said")).to_contain_text(["refund for C3", MARKUP, "Thanks", "Welcome."])
    expect(desk.locator(".exchange[aria-current] .call")).to_contain_text("C3 has shipped")

    expect(desk.locator("main img")).to_have_count(0)

    desk.get_by_text("More filters").click()
    desk.get_by_label("Outcome").select_option("Failed")
    desk.get_by_label("To", exact=True).fill(str(date.today() + timedelta(1)))
    press(desk, "Show")
    expect(hits).to_have_text(["chat:bob"])
    enter(desk.get_by_label("To", exact=True), str(date.today() - timedelta(2)))
    expect(desk.get_by_text("No turn matches.")).to_be_visible()


def test_long_lists_have_true_totals_and_a_letter_that_is_gone_says_so(desk, colony):
    large = colony.send("long " * 22_000 + "the end", to="/nowhere")
    line = json.dumps({"target": "/void", "body": says("into the void")})
    headers = {"content-type": "application/x-ndjson"}
    colony.http.post("/messages", content=f"{line}\n" * 1200, headers=headers).raise_for_status()
    go(desk, "Dead letters")
    search, detail = desk.get_by_label("Text or id"), desk.locator(".detail")
    enter(search, "THE VOID")
    expect(desk.get_by_text("1 to 100 of 1,200 dead letters")).to_be_visible()
    desk.get_by_role("link", name="Older").click()
    expect(desk.get_by_text("101 to 200 of")).to_be_visible()
    desk.once("dialog", lambda dialog: dialog.accept())
    press(desk, "Redrive all 1,200")
    expect(desk.locator(".notice.bad")).to_contain_text("1,200 died again")

    enter(search, large[-8:])
    expect(detail.locator(".turn")).to_contain_text("long the end")
    colony.http.delete("/colony/dead_letters", params={"trace_id": large})
    colony.send(to="/nowhere")
    expect(detail).to_contain_text("is gone")
    enter(search, "no such words")
    expect(desk.get_by_text("No dead letter matches.")).to_be_visible()
    expect(button(desk, "Redrive")).to_have_count(0)


def test_long_trace_is_found_by_its_short_id_and_all_of_it_is_reached(desk, colony):
    document = {"target": "/loop", "body": says("round and round"), "ttl": 1100}
    trace_id = colony.post("/messages?wait=60", document)["message_id"]
    go(desk, "Traces")
    enter(desk.get_by_label("Text or id"), trace_id[-8:])
    expect(desk.locator("tbody tr")).to_contain_text(["1,100"])
    desk.get_by_role("link", name="round and round").click()
    expect(desk.locator(".stat b").nth(1)).to_have_text("1,100")
    desk.get_by_text("Show more").click()
    expect(desk.locator("button.span")).to_have_count(1101)


def test_tap_on_a_phone_only_selects(browser, colony):
    with console(browser, colony.url, "graph", "operator", color_scheme="dark", **PHONE) as page:
        page.evaluate("addEventListener('click', () => (window.clicked = true), true)")
        item(page, "/orders").tap()
        expect(page.get_by_label("Selection")).to_contain_text("read-only")
        assert page.evaluate("[window.clicked, document.body.scrollWidth]") == [None, 390]
