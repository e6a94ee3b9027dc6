import json
import re
from contextlib import closing
from urllib.parse import quote

import apsw
import pytest
from playwright.sync_api import Error

from colony.surface.console.files import PAGES
from tests.console.stage import (
    ADD_LOG,
    TOKEN,
    TOKENS,
    button,
    console,
    drag,
    enter,
    go,
    item,
    press,
    sign_in,
    staged,
)
from tests.support.browser import expect, visit
from tests.support.daemon import Daemon
from tests.support.openai_server import openai_server_thread
from tests.support.trees import cell, edge, hive, says, write_template, write_tree

MARKUP = "<img src=x onerror=alert(1)>"
ENFORCING = {"gate": {"mode": "enforce"}}
WRITING = re.compile(r"^(Pause|Send|Redrive.*|Undo…|Approve|Reject|Reset layout|Unpin)$")


def busy_colony(colony):
    """Gives each page, and a text that shows once it has loaded."""
    trace_id = colony.send("first", route="nowhere")
    added = colony.mutate(ADD_LOG)
    colony.mutate({"remove_nodes": [{"match": {"name": "log"}}]}, proposal={"agent_id": "bot"})
    [echo] = colony.get("/colony/registry", path="/echo")["registry"]
    colony.post("/colony/positions", {"positions": {echo["cell_id"]: {"x": 0, "y": 0}}})
    return {
        "": "no_route",
        f"trace?trace_id={trace_id}": "first",
        "dead_letters": "the condition is false",
        f"mutations?id={added['id']}": "What changed",
        "gate": "Proposed by bot",
        "graph?select=/echo": "Edges out",
    }


def tour(page, pages):
    """The controls that would write, on all of `pages`."""
    found = set()
    for address, text in pages.items():
        enter(page, address)
        expect(page.locator("main")).to_contain_text(text)
        found |= set(page.get_by_role("button", name=WRITING).all_inner_texts())
    return found


def test_address_that_serve_prints_signs_in_and_leaves_no_token_in_the_bar(browser, tmp_path):
    with (
        staged(tmp_path, tokens=TOKENS) as colony,
        console(browser, colony.url, f"#token={TOKEN['operator']}") as page,
    ):
        expect(page.locator(".account")).to_contain_text("operator")
        assert "token" not in page.url


def test_each_role_sees_only_the_controls_that_it_may_use(browser, tmp_path):
    everything = {"Pause", "Send", "Redrive", "Undo…", "Approve", "Reject", "Reset layout", "Unpin"}
    with staged(tmp_path, tokens=TOKENS, settings=ENFORCING) as colony:
        pages = busy_colony(colony)
        with visit(browser, f"{colony.url}/ui/") as page:
            for wrong in ("not-the-token-0123456789", "schlüssel…"):
                sign_in(page, wrong)
                expect(page.get_by_role("alert")).to_contain_text("does not know this token")
            for role, controls in (
                ("operator", everything),
                ("agent", {"Send"}),
                ("reader", set()),
            ):
                sign_in(page, TOKEN[role])
                expect(page.locator(".account")).to_contain_text(role)
                assert tour(page, pages) == controls
                assert TOKEN[role] not in page.url + page.content()
                if role != "reader":
                    press(page, "Sign out")

            posts = []
            page.on("request", lambda request: request.method == "GET" or posts.append(request))
            drag(page, "/sink", 40, 40)
            expect(page.locator(".needs")).to_contain_text(["role operator", "role agent"])
            enter(page, "rewire")
            expect(page.locator(".needs")).to_have_text("This page takes the role agent.")
            assert posts == []


def test_looking_writes_nothing_and_asks_no_other_host(browser, tmp_path):
    with staged(tmp_path, settings=ENFORCING) as colony:
        pages = busy_colony(colony)
        colony.get("/colony/gate")  # Else the ledger catches up with the proposal by a timer.
        with (
            closing(apsw.Connection(str(tmp_path / "colony.db"), apsw.SQLITE_OPEN_READONLY)) as db,
            console(browser, colony.url) as page,
        ):
            asked, version = [], db.pragma("data_version")
            page.on("request", lambda request: asked.append(request.url))
            page.reload()
            expect(page.get_by_role("status")).to_have_text("Live")
            tour(page, pages)
            for name in ("Fold all", "Unfold all", "Zoom in"):
                press(page, name)
            go(page, "Rewire")
            page.get_by_text("As JSON").click()
            page.get_by_label("Mutation").fill('{"diff": {}}')
            press(page, "Plan")
            expect(button(page, "Apply")).to_be_visible()
            assert db.pragma("data_version") == version
            assert all(url.startswith(f"{colony.url}/") for url in asked)
            colony.send()
            assert db.pragma("data_version") != version


def talking(model):
    edges = [edge("./echo", "./sink", "hop.route == 'sink'"), edge("./agent", "./llm", call=True)]
    return {"/": hive(*edges), "/agent": cell("agent"), "/llm": cell("llm", model.params())}


def test_markup_stays_text_on_every_page(browser, tmp_path):
    path, name = f"/{MARKUP}", {"name": MARKUP}
    with (
        openai_server_thread(MARKUP) as model,
        staged(tmp_path, nodes=talking(model), settings=ENFORCING) as colony,
    ):
        context = {"channel": MARKUP, "user_id": MARKUP}
        turn = {"target": "/agent", "call": True, "headers": context, "body": says(MARKUP)}
        colony.post("/messages?wait=60", turn)
        write_template(tmp_path, "ad", {"": hive()}, description={"purpose": MARKUP})
        colony.post("/colony/templates/rescan")
        wiring = edge("./echo", f".{path}", f"hop.route == '{MARKUP}'")
        colony.mutate({"add_nodes": [name | {"template": "ear"}], "add_edges": [wiring]})
        hop = {MARKUP: {"onclick": MARKUP}, "model": MARKUP, "error_code": {"style": MARKUP}}
        trace_id = colony.send(MARKUP, headers={MARKUP: MARKUP}, route=MARKUP, **hop)
        colony.send(MARKUP, route="nowhere", **hop)
        removal = {"remove_nodes": [{"match": name}]}
        held = colony.mutate(removal, proposal={"agent_id": "bot", "rationale": MARKUP})
        colony.http.post("/colony/mutations", json={"scope": path, "diff": {MARKUP: []}})
        addresses = [
            *(name for name in PAGES if name not in ("message", "rewire", "scores")),
            f"conversations?channel={quote(MARKUP)}&text=img",
            f"trace?trace_id={trace_id}",
            f"message?id={trace_id}",
            f"graph?approval={held['id']}",
            f"graph?select={quote(path)}",
            f"graph?scope={quote(path)}",
        ]
        with console(browser, colony.url) as page:
            for address in addresses:
                enter(page, address)
                expect(page.locator("main")).to_contain_text(MARKUP)
                expect(page.locator("main :is(img, [onclick], [onerror])")).to_have_count(0)
            enter(page, "rewire")
            page.get_by_text("As JSON").click()
            page.get_by_label("Mutation").fill(json.dumps({"diff": removal}))
            press(page, "Plan")
            expect(page.locator(".change .condition")).to_contain_text(MARKUP)
            expect(page.locator("main img")).to_have_count(0)
        with visit(browser, f"{colony.url}/ui/") as page, pytest.raises(Error, match="TrustedHTML"):
            page.evaluate("text => document.body.innerHTML = text", MARKUP)


def test_console_works_below_a_prefix(browser, tmp_path):
    with staged(tmp_path) as colony, visit(browser, "about:blank") as page:
        strays = []

        def strip(route):
            url = route.request.url
            if not url.startswith(f"{colony.url}/ops/one/"):
                strays.append(url)
            route.continue_(url=url.replace("/ops/one/", "/", 1))

        page.route("**/*", strip)
        page.goto(f"{colony.url}/ops/one/ui/")
        expect(page.get_by_role("status")).to_have_text("Live")
        go(page, "Graph")
        expect(item(page, "/echo")).to_be_visible()
        assert (page.url, strays) == (f"{colony.url}/ops/one/ui/graph", [])
        page.unroute_all(behavior="ignoreErrors")


def test_page_reconnects_after_the_daemon_is_killed(browser, tmp_path):
    nodes = {"/": hive(edge(".", "./first")), "/first": hive()}
    write_template(write_tree(tmp_path, nodes), "room", {"": hive()})
    with Daemon(tmp_path) as daemon, console(browser, daemon.url, "graph?select=/first") as page:
        expect(item(page, "/first")).to_be_visible()
        daemon.kill()
        expect(page.get_by_role("status")).to_have_text("Reconnecting")
        daemon.flags = ["--api", daemon.api]
        daemon.start()
        daemon.mutate(
            {"move_nodes": [{"match": {"name": "first"}, "to": "second", "subtree": True}]}
        )
        expect(page.get_by_role("status")).to_have_text("Live")
        expect(item(page, "/second")).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)


def test_redrawing_keeps_the_text_and_the_focus_with_their_entry(browser, tmp_path):
    draw = """async (keys) => {
        const { h, morph } = await import("./static/dom.js");
        const onclick = (key) => () => (document.title = `${key} of ${keys}`);
        const entry = (key) => h("p", { "data-key": key },
            h("input", { "aria-label": key }), h("button", { onclick: onclick(key) }, key));
        morph(document.querySelector("nav footer"), [...keys].map(entry));
    }"""
    with staged(tmp_path) as colony, console(browser, colony.url) as page:
        page.evaluate(draw, "abc")
        page.get_by_label("c", exact=True).press_sequentially("half")
        page.evaluate(draw, "cdb")
        page.keyboard.type(" and half")
        expect(page.get_by_label("c", exact=True)).to_have_value("half and half")
        press(page, "c")
        expect(page).to_have_title("c of cdb")
