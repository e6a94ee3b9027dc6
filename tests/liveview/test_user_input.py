"""What a user types, clicks and reads stays theirs while the page changes. In real Chromium."""

import pytest

from tests.cells.web_support import create, define, page, update
from tests.liveview.pages import (
    CONNECTED,
    PHONE,
    do,
    events,
    joined,
    show,
    use_official_client,
    values,
)
from tests.support.browser import expect, visit

BOX = define("box", "<main>{{children}}</main>")
ROW = (
    '<div><b>{{n}}</b><form phx-submit="{{event}}"><input type="hidden" name="id" value="{{n}}">'
    '<input name="text" class="text"><button>Send</button></form></div>'
)
# Only its object tells this row from the next.
BARE_ROW = (
    '<div><b>{{n}}</b><form phx-submit="{{event}}"><input name="text" class="text"></form></div>'
)


def serve(daemon, name, *ops):
    do(daemon, BOX, create(name, "box"), *ops, page(f"/{name}", name))
    return f"{daemon.url}/web/{name}"


def rows(daemon, name, template=ROW):
    made = [create(f"{name}-{n}", name, name, n, n=n, event=name) for n in (1, 2, 3)]
    return serve(daemon, name, define(name, template, "n", "event"), *made)


def delete(id_):
    return {"op": "object.delete", "id": id_}


def type_in_second(tab):
    tab.locator(".text").nth(1).fill("for wo")
    for _ in "wo":
        tab.keyboard.press("ArrowLeft")


def finish_typing(tab, order):
    """The caret must still be where it was, in the row 2."""
    expect(tab.locator("b")).to_have_text(list(order))
    tab.keyboard.type("t")
    typed = tab.locator(".text").evaluate_all("fields => fields.map(field => field.value)")
    assert typed == ["for two" if n == "2" else "" for n in order]
    tab.keyboard.press("Enter")


@pytest.mark.parametrize("client", ["own", "official"])
def test_typed_text_and_focus_stay_with_their_row_when_another_is_deleted(browser, daemon, client):
    with visit(browser, "about:blank") as tab:
        if client == "official":
            use_official_client(tab)
        tab.goto(rows(daemon, client))
        tab.wait_for_selector(CONNECTED)
        type_in_second(tab)
        do(daemon, delete(f"{client}-1"))
        finish_typing(tab, "23")
        [sent] = values(daemon, client)
        assert "id=2" in sent and "text=for+two" in sent


def test_typed_text_follows_its_object_when_rows_that_send_the_same_are_moved(browser, daemon):
    with joined(browser, rows(daemon, "moved", BARE_ROW)) as tab:
        type_in_second(tab)
        first = {"op": "object.move", "id": "moved-2", "ord": -1}
        changes = update("moved-1", n=7), update("moved-2", n="2"), delete("moved-3")
        do(daemon, first, *changes, create("moved-4", "moved", "moved", 4, n=4, event="moved"))
        finish_typing(tab, "274")


def test_typed_text_follows_its_record_when_props_shift_and_goes_with_it(browser, daemon):
    with joined(browser, rows(daemon, "shift")) as tab:
        type_in_second(tab)
        do(daemon, *(update(f"shift-{n}", n=n + 1) for n in (1, 2, 3)))
        finish_typing(tab, "234")
        assert values(daemon, "shift") == ["id=2&text=for+two"]
        tab.locator(".text").last.fill("for four")
        do(daemon, update("shift-3", n=5))
        expect(tab.locator("b").last).to_have_text("5")
        expect(tab.locator(".text").last).to_have_value("")


@pytest.mark.parametrize("template", [ROW, BARE_ROW], ids=["addressed", "bare"])
def test_typed_text_stays_with_its_row_when_a_view_is_replaced(browser, daemon, template):
    def put(*numbers):
        children = [{"component": "row", "props": {"n": n, "event": "row"}} for n in numbers]
        row = {"name": "row", "template": template, "prop_schema": {"n": "text", "event": "text"}}
        show(daemon, "v", {"component": "display-stack", "children": children}, components=[row])

    put(1, 2, 3)
    with joined(browser, f"{daemon.url}/display/") as tab:
        type_in_second(tab)
        put(2, 3, 4)
        finish_typing(tab, "234")


def test_choices_outlive_a_diff_and_follow_the_cell_when_it_changes_them(browser, daemon):
    template = (
        '<form title="{{n}}"><select title="{{n}}"><option>a</option><option>b</option>'
        "<option {{#if c}}selected{{/if}}>c</option><option>{{n}}</option></select>"
        '<input type="checkbox" title="{{n}}"><textarea title="{{n}}">{{c}}</textarea></form>'
    )
    url = serve(daemon, "pick", define("pick", template, "n", "c"), create("p", "pick", "pick"))
    state = "f => [f[0].value, f[1].checked, f[2].value]"
    with joined(browser, url) as tab:
        tab.locator("select").select_option("b")
        tab.locator("textarea").fill("mine")
        tab.get_by_role("checkbox").check()
        do(daemon, update("p", n=1))
        assert tab.locator("form[title='1']").evaluate(state) == ["b", True, "mine"]
        do(daemon, update("p", n=2, c="theirs"))
        assert tab.locator("form[title='2']").evaluate(state) == ["c", True, "theirs"]


def test_an_edit_is_sent_again_after_a_loss_and_a_refused_one_is_shown_unsaved(browser, daemon):
    field = (
        '<input class="{0}" value="{{{{{0}}}}}" phx-blur="object:set" phx-value-id="e"'
        ' phx-value-prop="{0}">'
    )
    template = field.format("note") + field.format("fixed") + "<b phx-click=x>{{note}}</b>"
    both = define("edit", template, "note", "fixed", editable=["note"])
    with joined(
        browser, serve(daemon, "edit", both, create("e", "edit", "edit", note="old"))
    ) as tab:
        note, fixed = tab.locator(".note"), tab.locator(".fixed")
        daemon.kill()
        tab.wait_for_selector(".phx-error")
        note.fill("offline")
        tab.locator("b").click()
        expect(note).to_have_attribute("data-unsaved", "waiting")
        expect(note).to_have_css("outline-style", "dashed")
        expect(tab.get_by_role("alert")).to_contain_text("may not have been sent")
        daemon.start()
        expect(tab.locator("b")).to_have_text("offline")
        expect(tab.locator("[data-unsaved]")).to_have_count(0)

        fixed.fill("mine")
        fixed.blur()
        expect(tab.get_by_role("alert")).to_have_text("Not saved: this field cannot be edited.")
        do(daemon, update("e", note="later", fixed="theirs"))
        expect(note).to_have_value("later")
        expect(fixed).to_have_attribute("data-unsaved", "refused")
        expect(fixed).to_have_value("mine")


def test_a_double_click_or_a_second_enter_submits_once(browser, daemon):
    with joined(browser, rows(daemon, "twice")) as tab:
        field, send = tab.locator(".text").first, tab.get_by_text("Send").first
        field.fill("one")
        send.click()
        expect(field).to_have_value("")
        tab.mouse.down(click_count=2)
        tab.mouse.up(click_count=2)
        field.fill("two")
        # The second Enter comes as soon as the first has emptied the form.
        tab.evaluate(
            "addEventListener('reset', ({target}) => setTimeout(() => {"
            " target.requestSubmit(); live.push('twice-over') }))"
        )
        field.press("Enter")
        events(daemon, "twice-over")
        assert sorted(values(daemon, "twice")) == ["id=1&text=one", "id=1&text=two"]


def test_a_double_click_does_not_hit_the_row_that_moves_under_it(browser, daemon):
    template = '<p><button phx-click="{{event}}" phx-value-n="{{n}}">Delete</button></p>'
    with joined(browser, rows(daemon, "slide", template)) as tab:
        tab.get_by_text("Delete").first.click()
        do(daemon, delete("slide-1"))
        expect(tab.get_by_text("Delete")).to_have_count(2)
        tab.mouse.down(click_count=2)
        tab.mouse.up(click_count=2)
        tab.evaluate("live.push('slide-over')")
        events(daemon, "slide-over")
        assert [value["n"] for value in values(daemon, "slide")] == ["1"]


def test_links_a_trailing_slash_a_long_url_and_a_missing_page_on_a_phone(browser, daemon):
    template = '<a href="#end">Down</a><p style="height:300vh">{{url}}</p><p id="end">End</p>'
    long = create("long", "long", "about", url="https://example.org/" + "x" * 300)
    url = serve(daemon, "about", define("long", template, "url"), long)
    with joined(browser, f"{url}/?q=1", viewport=PHONE) as tab:
        assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        tab.get_by_text("Down").click()
        expect(tab.locator("#end")).to_be_in_viewport()
        assert tab.url == f"{url}/?q=1#end"
        for missing in (f"{url}/nowhere", f"{daemon.url}/no-mount/"):
            assert tab.goto(missing).status == 404
            expect(tab.get_by_role("heading")).to_have_text("404 Not Found")


def test_a_view_with_broken_markup_harms_only_itself(browser, daemon):
    broken = [
        "<textarea>", "<!-- ", '<a href="', "<style>", "<script><!--<script>", "<plaintext>",
        "</section></div></div>", "<table><tr><td>", "<select>", "<b><form>", "<template>",
        "<svg><title>", "<div hidden/>", "<textarea></textarea ", "<",
    ]  # fmt: skip
    raw = {"name": "raw", "template": "{{&html}}", "prop_schema": {"html": "html"}}
    text = {"component": "display-text", "props": {"text": "still here"}}
    show(daemon, "after", text, ord=2, region="aside")
    with joined(browser, f"{daemon.url}/display/") as tab:
        for n, html in enumerate(broken):
            node = {"component": "raw", "props": {"html": f"<i>case {n}</i>{html}"}}
            show(daemon, "broken", node, components=[raw], ord=1, region="aside")
            expect(tab.get_by_text(f"case {n}")).to_be_visible()
            assert tab.locator("#aside > .view > p").all_inner_texts() == ["still here"], html


def test_a_refused_view_leaves_the_components_of_the_old_one_alone(browser, daemon):
    def score(prop):
        return [
            {"name": "score", "template": f"<u>{{{{{prop}}}}}</u>", "prop_schema": {prop: "text"}}
        ]

    node = {"component": "score", "props": {"points": 42}}
    show(daemon, "score", node, components=score("points"))
    show(daemon, "score", node, components=score("goals"))
    with joined(browser, f"{daemon.url}/display/") as tab:
        assert tab.locator("u").inner_text() == "42"
        show(daemon, "score", node | {"props": {"goals": 3}}, components=score("goals"))
        expect(tab.locator("u")).to_have_text("3")


def test_a_window_shows_its_content_and_its_input_reaches_the_owner(browser, daemon):
    def node(name, *children, **props):
        return {"component": f"display-{name}", "props": props, "children": children}

    table = node("table", head="<tr><th>Day</th></tr>", rows="<tr><td>Monday</td></tr>")
    field = node("input", event="ask", placeholder="Ask")
    hints = {"context": "ambient", "relevance": "0.7", "pinned": True, "topic": "weather"}
    show(daemon, "pane", node("pane", table, field, title="<Oslo>", **hints))
    show(daemon, "unseen", node("panel", title="Unseen", state="hidden"))
    with joined(browser, f"{daemon.url}/display/") as tab:
        expect(tab.get_by_role("heading")).to_have_text(["<Oslo>"])
        expect(tab.get_by_role("cell", name="Monday")).to_be_visible()
        tab.get_by_label("Ask").fill("Rain?")
        tab.keyboard.press("Enter")
        assert values(daemon, "ask") == [{"text": "Rain?"}]
