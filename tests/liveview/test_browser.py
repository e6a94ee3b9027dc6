"""Real Chromium on real pages: Colony's own client, and the official one from npm."""

import re

from tests.cells.web_support import create, define, page, update
from tests.liveview.pages import CONNECTED, do, event, headers, use_official_client
from tests.support.browser import expect, visit

MARKUP = '"><img src=x onerror="window.broken=1"><script>window.broken=1</script>'

FORM = (
    '<form phx-submit="order"><input name="id" aria-label="Dish"><button>Order</button></form>'
    '<button phx-click="ring" phx-value-bell="{{label}}">Ring</button>'
    '<input aria-label="Note" value="{{note}}" title="{{label}}" phx-blur="object:set"'
    ' phx-value-id="form" phx-value-prop="note">'
    "<details><summary>More</summary>{{label}}</details>"
)
START = (
    define("list", "<ul>{{children}}</ul>"),
    define("item", '<li id="{{key}}">{{text}}</li>', "key", "text"),
    define("form", f"<div>{FORM}</div>", "label", "note", editable=["note"]),
    define("root", "<main>{{children}}</main>"),
)


def new_page(daemon, name):
    """Its objects are `<name>`, `<name>-list`, `<name>-a` and `<name>-b`."""
    items = [create(f"{name}-{k}", "item", f"{name}-list", key=k, text=k.upper()) for k in "ab"]
    objects = create(name, "root"), create(f"{name}-list", "list", name), *items
    do(daemon, *START, *objects, page(f"/{name}", name, title=name))
    return f"{daemon.url}/web/{name}"


def test_two_browsers_share_a_page_and_a_diff_disturbs_nobody(browser, daemon):
    url = new_page(daemon, "shared")
    do(daemon, create("form", "form", "shared", 1, label="front"))
    with visit(browser, url) as ann, visit(browser, url) as bob:
        for tab in (ann, bob):
            tab.wait_for_selector(CONNECTED)
        ann.get_by_label("Note").fill(MARKUP)
        ann.get_by_text("More").click()
        expect(bob.get_by_label("Note")).to_have_value(MARKUP)

        ann.get_by_label("Dish").fill("half a sou")
        ann.evaluate("window.kept = document.getElementById('a')")
        do(daemon, update("shared-b", text=MARKUP), update("form", label=MARKUP))
        do(daemon, {"op": "object.move", "id": "shared-a", "ord": 1})
        for tab in (ann, bob):
            expect(tab.get_by_role("listitem")).to_have_text([MARKUP, "A"])
            expect(tab.get_by_label("Note")).to_have_attribute("title", MARKUP)
        assert ann.evaluate("kept.isConnected && document.querySelector('details').open")

        ann.keyboard.type("p & bread\n")
        expect(ann.get_by_label("Dish")).to_have_value("")
        assert "id=half+a+soup+%26+bread" in event(daemon, "order")["body_payload"]
        bob.reload()
        bob.wait_for_selector(CONNECTED)
        bob.get_by_text("Ring").click()
        rung, ordered = (headers(event(daemon, name))["hop"] for name in ("ring", "order"))
        assert rung["page_route"] == "/shared" and rung["session_id"] != ordered["session_id"]
        for tab in (ann, bob):
            assert tab.evaluate("[window.broken ?? 0, document.images.length]") == [0, 0]


def test_keys_changes_and_a_pages_own_script_send_events(browser, daemon):
    keys = (
        '<p phx-window-keyup="escape" phx-key="Escape"></p>'
        '<form phx-change="filter"><input name="q" phx-debounce="20"><input name="n" value="1">'
        '</form><input type="checkbox" phx-click="tick">'
    )
    do(daemon, define("keys", keys), create("keys", "keys"), page("/keys/deep", "keys"))
    with visit(browser, f"{daemon.url}/web/keys/deep") as tab:
        tab.wait_for_selector(CONNECTED)
        tab.locator("[name=q]").fill("tea")
        tab.keyboard.press("Escape")
        tab.get_by_role("checkbox").check()
        tab.evaluate("live.push('own', {n: 1})")
        for name, value in [
            ("escape", '{"key":"Escape"}'),
            ("filter", '"q=tea&n=1"'),
            ("tick", '{"value":"on"}'),
            ("own", '{"n":1}'),
        ]:
            assert f'"value":{value}' in event(daemon, name)["body_payload"]


def test_a_page_reconnects_after_a_kill_and_follows_its_cell_when_it_moves(browser, daemon):
    with visit(browser, new_page(daemon, "again")) as tab:
        tab.wait_for_selector(CONNECTED)
        tab.evaluate("window.same = true")
        daemon.kill()
        lost = tab.wait_for_selector(".phx-error")
        assert "Connection lost" in lost.evaluate("e => getComputedStyle(e, '::after').content")
        daemon.start()
        do(daemon, update("again-a", text="while away"))
        expect(tab.locator(f"{CONNECTED} #a")).to_have_text("while away")
        do(daemon, page("/again", "again", title="Back"))
        expect(tab).to_have_title("Back")
        assert tab.evaluate("window.same")

        daemon.mutate({"move_nodes": [{"match": {"name": "web"}, "to": "wall"}]})
        tab.wait_for_selector(f"#surface-wall{CONNECTED}")
        daemon.mutate({"move_nodes": [{"match": {"name": "wall"}, "to": "web"}]})


def test_the_web_template_is_styled_and_its_button_works(browser, daemon):
    do(daemon, create("go", "button", "root", 1, label="Go", event="go", item="7"))
    with visit(browser, f"{daemon.url}/web") as tab:
        expect(tab.locator(f"{CONNECTED} .stack")).to_have_css("display", "flex")
        tab.get_by_text("Go").click()
        assert '"item":"7"' in event(daemon, "go")["body_payload"]


def test_a_display_hands_an_event_to_the_owner_of_its_view(browser, daemon):
    def send(route, **slots):
        daemon.post("/display", {"messages": [], **slots}, hop={"route": route}, wait=60)

    send("in_withdraw", view_id="none")  # It has settled once the page is being served.
    field = {"label": "Name", "event": "sign", "submit": "Sign"}
    content = {"component": "display-field", "props": field}
    with visit(browser, f"{daemon.url}/display/") as tab:
        tab.wait_for_selector(CONNECTED)
        send("in_view", view_id=MARKUP, kind="component", content=content)
        tab.get_by_label("Name").fill("Ada ")
        send("in_view", view_id=MARKUP, kind="component", content=content)
        send("in_notice", text=MARKUP, **{"class": "error"})
        expect(tab.get_by_role("log")).to_contain_text(MARKUP)
        tab.evaluate("live.push('not-a-view/forged', {})")
        tab.keyboard.type("& co\n")
        row = event(daemon, "sign")
        hop = headers(row)["hop"]
        assert (hop["route"], hop["owner"], hop["view_id"]) == ("event", "@external", MARKUP)
        assert re.fullmatch("[0-9a-f]{32}", hop["session_id"]) and headers(row)["context"] == {}
        assert '"event":{"name":"sign","value":{"text":"Ada & co"}}' in row["body_payload"]
        assert "forged" not in str(daemon.get("/colony/messages", to_path_prefix="/terminal"))

        tab.get_by_label("Dismiss").click()
        expect(tab.locator(".notice")).to_have_count(0)
        expect(tab.get_by_text("Hold to talk")).to_be_hidden()


def test_the_official_client_joins_a_page_and_applies_its_diffs(browser, daemon):
    url, complaints = new_page(daemon, "official"), []
    do(
        daemon,
        create("bell", "form", "official", 1, label="back"),
        define("form", FORM.replace("ring", "knock"), "label"),
    )
    with visit(browser, "about:blank") as tab:
        tab.on("console", lambda m: m.type in ("warning", "error") and complaints.append(m.text))
        use_official_client(tab)
        tab.goto(url)
        tab.wait_for_selector(CONNECTED)
        assert tab.evaluate("window.live") is None
        do(daemon, update("official-a", text=MARKUP))
        expect(tab.get_by_role("listitem")).to_have_text([MARKUP, "B"])
        do(
            daemon,
            {"op": "object.delete", "id": "official-a"},
            page("/official", "official", title="Two"),
        )
        expect(tab.get_by_role("listitem")).to_have_text(["B"])
        expect(tab).to_have_title("Two")
        tab.get_by_text("Ring").click()
        assert '"value":{"bell":"back","value":""}' in event(daemon, "knock")["body_payload"]
    assert [text for text in complaints if "404" not in text] == []  # There is no favicon.
