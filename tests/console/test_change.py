"""Changing an agent and judging changes. Each test has a colony of its own."""

import json
import re

import pytest

from tests.console.stage import button, console, go, item, press, staged, wire
from tests.rehearsal.shop import CAREFUL, HASTY, KEY, TOKEN, clerk, retune, write_shop
from tests.support.browser import expect
from tests.support.openai_server import openai_server_thread
from tests.support.trees import cell, edge, says, write_template

PROMPT = f"You answer for a bicycle shop.\n{CAREFUL}\nBe brief."
PHONE = {"viewport": {"width": 390, "height": 760}, "has_touch": True, "color_scheme": "dark"}
REHEARSAL_MS = 120_000  # It runs at a low priority.
MODULE = """\
from colony.sdk import tool

@tool(read_only=True)
def order(id: str) -> str:
    "Look an order up."
    return "paid, not shipped"

@tool
def refund(id: str) -> str:
    "Pay money back."
    return "refunded"

@tool(approval=True)
def close(id: str) -> str:
    "Close an account."
    return "closed"
"""


@pytest.fixture
def shop(tmp_path):
    root = tmp_path
    with openai_server_thread(default=clerk, key=KEY) as model:
        write_shop(root, model, "unused", PROMPT, settings={"gate": {"mode": "enforce"}}, door=None)
        (root / "main/orders/orders.py").write_text(MODULE)
        write_template(root, "ear", {"": cell("sink")})
        with staged(root) as colony:
            colony.root = root
            yield colony


@pytest.fixture
def page(browser, shop):
    with console(browser, shop.url, "graph") as page:
        yield page


def talk(colony, text):
    headers = {"channel": text, "user_id": "ann"}
    document = {"target": "/support", "body": says(text), "headers": headers, "call": True}
    return colony.post("/messages?wait=60", document)["message_id"]


def record_turns(colony):
    """Enough for a rehearsal to reach a verdict."""
    for number in range(7):
        talk(colony, f"refund {number}")


def add_sinks(colony, *names, edges):
    nodes = [{"name": name, "template": "ear"} for name in names]
    colony.mutate({"add_nodes": nodes, "add_edges": edges})


def params(colony, name):
    return json.loads((colony.root / "main" / name / "config.json").read_text())["params"]


def history(colony):
    return colony.get("/colony/mutations")["mutations"]


def edges(colony, source, target):
    found = colony.get("/colony/graph")["graph"]["edges"]
    return [one for one in found if (one["from"], one["to"]) == (source, target)]


def field(page, label):
    return page.locator(".editor").get_by_label(label, exact=True)


def select(page, path):
    item(page, path).press("Enter")
    expect(page.locator(".editor h2")).to_have_text(path)


def paste(page, text):
    page.locator("details", has_text="As JSON").evaluate("fold => fold.open = true")
    page.get_by_label("Mutation").fill(text if isinstance(text, str) else json.dumps(text))


def lose(route):
    """The colony acts on a POST, and its answer never arrives."""
    if route.request.method == "POST":
        route.fetch()
    route.abort()


def apply(page, name="Apply"):
    press(page, name)
    expect(page.get_by_text("Committed. The graph is at version")).to_be_visible()


def test_edits_gather_in_a_draft_that_is_rehearsed_and_applied_as_one(page, shop):
    record_turns(shop)
    item(page, "/support").click()
    page.get_by_role("link", name="Edit", exact=True).click()
    field(page, "instructions").fill(PROMPT.replace(CAREFUL, HASTY))
    select(page, "/model")
    expect(field(page, "api_key")).to_have_value("${KEY}")
    field(page, "api_key").fill("sk-typed-in-the-clear")
    expect(page.get_by_text("Put the secret in .env")).to_be_visible()
    press(page, "Done")
    expect(field(page, "api_key")).to_be_focused()
    assert "sk-typed" not in page.evaluate("JSON.stringify(sessionStorage)")
    field(page, "api_key").fill("${KEY}")
    page.get_by_text("More params").click()
    field(page, "temperature").fill("0.2")
    page.reload()

    expect(item(page, "/support")).to_have_attribute("data-mark", "retuned")
    expect(page.locator(".diff del")).to_have_text(f"-{CAREFUL}")
    expect(page.locator(".diff ins")).to_have_text(f"+{HASTY}")
    press(page, "Rehearse")
    fall = "looks_before_it_pays went from 100% to 0%"
    expect(page.locator(".report")).to_contain_text(fall, timeout=REHEARSAL_MS)
    assert history(shop) == [] and KEY not in page.content()
    apply(page, "Apply anyway")
    assert len(history(shop)) == 1 and HASTY in params(shop, "support")["instructions"]
    assert params(shop, "model").items() >= {"api_key": "${KEY}", "temperature": 0.2}.items()


def test_history_says_what_changed_and_previews_an_undo(page, shop):
    shop.mutate(retune("support", instructions=PROMPT.replace(CAREFUL, HASTY))["diff"])
    go(page, "History")
    page.get_by_text("instructions of /support").click()
    expect(page.locator(".past .diff ins")).to_have_text(f"+{HASTY}")
    press(page, "Undo…")
    expect(page.locator(".undoing .diff ins")).to_have_text(f"+{CAREFUL}")
    assert len(history(shop)) == 1
    page.route("**/undo?if_graph_version=*", lose)
    press(page, "Undo")
    expect(page.locator(".undoing")).to_contain_text("The outcome is not known")
    page.unroute_all()
    press(page, "Undo")
    expect(page.locator(".undoing")).to_have_text("Undone. The graph is at version 2.")
    assert len(history(shop)) == 2
    expect(page.locator(".past .what").first).to_contain_text("Undo of v1: change ")
    assert params(shop, "support")["instructions"] == PROMPT


def test_scores_and_cost_are_plotted_with_each_change_marked(page, shop):
    talk(shop, "refund 1")
    for number, rule in ((2, HASTY), (3, CAREFUL)):
        shop.mutate(retune("support", instructions=rule)["diff"])
        talk(shop, f"refund {number}")
    go(page, "Scores")
    page.get_by_role("link", name="Hour").click()
    expect(page.get_by_role("row", name="v2").first).to_contain_text("100%")
    checks = page.get_by_role("img", name="Checks")
    expect(checks.locator(".mark title")).to_contain_text(["v2", "v1"])
    notes = checks.locator("[data-name=looks_before_it_pays] title")
    expect(notes).to_contain_text([": 100%", ": 0%", ": 100%"])
    expect(page.locator("[data-name=cost] title").first).to_contain_text("$0.25")


def test_cells_are_added_and_wired_with_cel_checked_as_it_is_typed(page, shop):
    go(page, "Templates")
    page.get_by_label("Find a template").fill("TALKI")
    page.get_by_role("link", name="talky").click()
    for text in ("in_turn", "ctx.model", "add_nodes", "brain llm"):
        expect(page.locator("main")).to_contain_text(text)
    page.goto(f"{shop.url}/ui/templates?name=fetcher")
    page.get_by_role("link", name="Add to the draft").click()
    field(page, "max_redirects").fill("2")
    press(page, "Done")

    button(page, "Add a cell").press("Enter")
    expect(page.get_by_label("Find a type or template")).to_be_focused()
    page.keyboard.type("agent\n")
    field(page, "instructions").fill("You fix <b>bikes</b>.")
    expect(item(page, "/agent")).to_have_attribute("data-mark", "new")
    page.locator('[data-port="/agent"]').drag_to(item(page, "/model"))
    expect(field(page, "Call")).to_be_checked()
    field(page, "Condition").fill("context.tier ==")
    expect(page.locator(".checked .bad")).to_be_visible()
    field(page, "Condition").fill("context.tier == gold")
    expect(page.locator(".doubts")).to_contain_text("gold")
    field(page, "Condition").fill("context.tier == 'gold'")
    expect(page.get_by_text("The syntax is valid.")).to_be_visible()
    page.get_by_text("Headers, lane and delay").click()
    field(page, "Set in hop").fill("seen = true")
    item(page, "/agent").press("Enter")
    field(page, "Name").fill("mechanic")
    page.keyboard.press("Control+Enter")

    expect(wire(page, "/mechanic", "/model")).to_have_attribute("data-mark", "new")
    expect(page.locator(".change .condition")).to_contain_text("set hop.seen = true")
    expect(page.locator(".change ins")).to_contain_text(["2", "You fix <b>bikes</b>."])
    apply(page)
    [drawn] = edges(shop, "/mechanic", "/model")
    assert (drawn["call"], drawn["condition"]) == (True, "context.tier == 'gold'")
    assert params(shop, "fetcher")["max_redirects"] == 2


def test_code_is_edited_and_removing_an_edge_spares_its_neighbour(page, shop):
    pair = [edge("./fetcher", "./mechanic"), edge("./fetcher", "./mechanic", "hop.a == '$${b}'")]
    add_sinks(shop, "fetcher", "mechanic", edges=pair)
    go(page, "Rewire")
    expect(wire(page, "/fetcher", "/mechanic")).to_be_attached()
    select(page, "/fetcher")
    page.get_by_text("Edges (2)").click()
    page.get_by_role("button", name="always").click()
    press(page, "Remove this edge")
    select(page, "/orders")
    field(page, "source").fill(MODULE.replace('"refunded"', '"paid back"'))
    press(page, "Done")
    expect(page.locator(".diff del")).to_have_text('-    return "refunded"')
    apply(page)
    assert [one["condition"] for one in edges(shop, "/fetcher", "/mechanic")] == ["hop.a == '${b}'"]
    assert params(shop, "orders")["env"]["TOKEN"] == "${TOKEN}" and TOKEN not in page.content()
    assert "paid back" in json.dumps(shop.get("/colony/trace", trace_id=talk(shop, "refund 10")))


def test_only_the_plan_that_was_seen_is_applied_and_a_lost_answer_is_found(page, shop):
    go(page, "Rewire")
    paste(page, '{"diff":\n  nope}')
    expect(page.locator(".problems")).to_contain_text("line 2 column 3")
    expect(button(page, "Apply")).to_be_disabled()
    adding = {"diff": {"add_nodes": [{"name": "log", "template": "ear"}]}}
    paste(page, f"// For colony apply.\n{json.dumps({'manifest': [adding]})}")
    expect(button(page, "Apply")).to_be_enabled()
    shop.mutate(retune("support", max_rounds=9)["diff"])
    press(page, "Apply")
    expect(page.locator(".problems")).to_contain_text("The graph has changed since the plan")
    assert "/log" not in shop.paths()

    page.route("**/colony/mutations*", lose)
    expect(button(page, "Apply")).to_be_enabled()
    press(page, "Apply")
    expect(page.locator(".problems")).to_contain_text("The outcome is not known")
    page.unroute_all()
    logged = len(history(shop))
    assert "/log" in shop.paths()
    apply(page)
    assert len(history(shop)) == logged


def test_inbox_has_calls_and_changes_and_a_failure_shows_where_it_was_clicked(browser, shop):
    record_turns(shop)
    add_sinks(shop, "fetcher", "mechanic", "log", edges=[edge("./fetcher", "./mechanic")])
    trace_id = talk(shop, "close 7")
    reworded = retune("support", instructions=f"{PROMPT}\nThank them.")["diff"]
    doomed = {"remove_edges": [{"match": {"from": "./fetcher", "to": "./mechanic"}}]}
    for diff, why in ((reworded, "Be kinder."), (doomed, "Tidy up.")):
        held = shop.mutate(diff, proposal={"agent_id": "builder", "rationale": why})
        assert held["outcome"] == "held"
    shop.mutate(doomed)
    with console(browser, shop.url, "gate", **PHONE) as page:
        call, change, stale = (page.locator(".approval").nth(n) for n in range(3))
        expect(call).to_contain_text(re.compile("close at /orders.*id7.*ann"))
        expect(change.locator(".diff ins")).to_have_text("+Thank them.")
        press(change, "Rehearse")
        expect(change.locator(".report")).to_contain_text("Same: ", timeout=REHEARSAL_MS)
        press(stale, "Approve")
        expect(stale.get_by_role("alert").last).to_contain_text("no edge /fetcher -> /mechanic")
        expect(stale.get_by_role("alert").last).to_be_in_viewport()
        change.get_by_label("Reason").fill("Not now")
        press(change, "Reject")
        page.route("**/colony/approvals/*", lose)
        press(call, "Approve")
        expect(call).to_contain_text("The outcome is not known")
        page.unroute_all()
        press(call, "Approve")
        expect(page.get_by_text("Nothing is waiting.")).to_be_visible()
        assert "Not now" in json.dumps(history(shop))
        expect(call).to_contain_text(f"will be in the trace {trace_id[-8:]}")

        go(page, "Rewire")
        page.locator('[data-port="/support"]').tap()
        item(page, "/log").tap()
        expect(field(page, "To")).to_have_value("/log")
        field(page, "Condition").fill("hop.route ==")
        button(page, "Done").tap()
        button(page, "Plan").tap()
        expect(page.get_by_role("alert")).to_contain_text("not valid CEL")
        expect(page.get_by_role("alert")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
