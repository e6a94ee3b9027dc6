import json

from colony.cell import Emission
from tests.console.stage import ADD_LOG, console, go, item, press, staged, wire
from tests.support.browser import expect
from tests.support.trees import cell, edge, hive

CHAT_ID = 2**53 + 1


def test_trace_is_a_waterfall_that_counts_each_cost_once(browser, tmp_path):
    edges = [edge("./echo", "./team"), edge("./echo", "./sink"), edge("./sink", "./team", "false")]
    nodes = {"/": hive(*edges), "/sink": cell("probe")}

    async def think(self, delivery):
        first = delivery.message.target == "/echo"
        return [Emission(delivery.body["emit"] if first else {}, delivery.body)]

    with staged(tmp_path, nodes=nodes, handle=think) as colony:
        usage = {"model": "m", "cost": 0.25, "tokens_prompt": 1200, "tokens_completion": 34}
        colony.post("/colony/pause", {"path": "/sink"})
        colony.send("What is 6 by 7?", headers={"chat_id": CHAT_ID}, wait=0, **usage)
        with console(browser, colony.url, "trace") as page:
            page.get_by_role("link", name="What is 6 by 7?").click()
            spans = page.locator("button.span:visible")
            expect(spans.locator("code")).to_have_text(["/echo", "/team/a", "/team/b", "/sink"])
            colony.post("/colony/resume", {"path": "/sink"})
            expect(spans.last).to_contain_text("no_route")
            expect(spans.filter(has_text="$")).to_have_count(1)
            expect(spans.first).to_contain_text("$0.25")
            expect(page.locator(".stat b")).to_contain_text(["5", "1,234", "$0.25"])
            waited, quick = (spans.nth(n).locator(".track i").bounding_box() for n in (3, 1))
            assert waited["width"] > quick["width"]

            page.get_by_label("Show hives").check()
            spans.filter(has=page.get_by_title("/team", exact=True)).click()
            for text in ("/echo → /team", "tokens_prompt", str(CHAT_ID), "What is 6 by 7?"):
                expect(page.locator(".detail")).to_contain_text(text)

            page.get_by_role("link", name="Show on the graph").click()
            expect(wire(page, "/sink", "/team")).to_contain_class("dim")
            expect(wire(page, "/echo", "/sink")).to_contain_class("selected")


def test_log_is_paged_and_a_blob_is_loaded_on_request(browser, tmp_path):
    with staged(tmp_path) as colony:
        colony.send("long " * 30_000 + "end", to="/sink")
        colony.send("short")
        with console(browser, colony.url, "messages?to_path_prefix=/sink&limit=1") as page:
            expect(page.locator("tbody tr")).to_contain_text(["short"])
            page.get_by_role("link", name="Older").click()
            page.get_by_role("link", name="kept as a blob").click()
            page.get_by_role("link", name="Load the body").click()
            expect(page.locator(".turn")).to_contain_text("long end")

            go(page, "Cells")
            page.get_by_label("Path starts with").fill("/team")
            press(page, "Show")
            expect(page.locator("tbody code")).to_have_text(["/team/a", "/team/b"])
            page.goto(f"{colony.url}/ui/templates?name=ear")
            expect(page.locator("h1")).to_have_text("ear@1.0.0")
            assert page.goto(f"{colony.url}/ui/trace?trace_id=nonsense").status == 400
            expect(page.get_by_role("alert")).to_have_text("trace_id: expected a UUID")


def test_dead_letter_says_why_and_is_redriven_once_an_edge_fires(browser, tmp_path):
    with staged(tmp_path) as colony, console(browser, colony.url, "dead_letters") as page:
        trace_id = colony.send("lost", route="log")
        detail = page.locator(".detail")
        expect(detail.locator(".edge")).to_contain_text(["hop.route == 'team'", "== 'sink'"])
        expect(detail.locator(".edge small")).to_have_text(["the condition is false"] * 2)
        expect(detail.locator(".turn")).to_contain_text("lost")

        colony.mutate(ADD_LOG)
        expect(detail).to_contain_text("An edge fires now")
        press(page, "Redrive")
        expect(page.get_by_text("No dead letters.")).to_be_visible()
        assert colony.get("/colony/trace", trace_id=trace_id)["trace"][-1]["to_path"] == "/log"

        colony.send(to="/late")
        colony.send(to="/late")
        colony.mutate({"add_nodes": [{"name": "late", "template": "ear"}]})
        page.once("dialog", lambda dialog: dialog.accept())
        press(page, "Redrive all 2")
        expect(page.get_by_text("No dead letters.")).to_be_visible()
        assert len(colony.get("/colony/messages", to_path_prefix="/late")["messages"]) == 2


def test_held_mutations_are_approved_and_rejected(browser, tmp_path):
    settings = {"gate": {"mode": "enforce"}, "budget": {"max_llm_calls": 40, "max_cost": 2.5}}
    other = {"add_nodes": [{"name": "other", "template": "ear"}]}
    with (
        staged(tmp_path, settings=settings) as colony,
        console(browser, colony.url, "gate") as page,
    ):
        for diff, why in ((ADD_LOG, "Keep a log."), (other, "Just because.")):
            held = colony.mutate(diff, proposal={"agent_id": "builder", "rationale": why})
            assert held["outcome"] == "held"
        first, second = (page.locator(".approval", has_text=t) for t in ("Keep a", "Just be"))
        expect(page.get_by_label("Trust in builder")).to_have_attribute("value", "0.1")
        expect(page.locator(".use")).to_contain_text(["0 of 40", "$0.00 of $2.50"])

        first.get_by_role("link", name="Show on the graph").click()
        expect(item(page, "/log")).to_have_attribute("data-mark", "new")
        page.go_back()
        second.get_by_label("Reason").fill("Not needed")
        press(first, "Approve")
        expect(page.get_by_role("row", name="running")).to_contain_text("builder")
        press(second, "Reject")
        expect(page.get_by_text("Nothing is waiting.")).to_be_visible()
        assert {"/log", "/other"} & set(colony.paths()) == {"/log"}
        assert "Not needed" in json.dumps(colony.get("/colony/mutations"))
