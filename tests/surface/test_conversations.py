"""Searching, reading, cancelling and erasing conversations, through the routes."""

import subprocess
from contextlib import asynccontextmanager, closing

import apsw
import trio

from colony.cell import CellError
from colony.runtime.admin import cancelling
from colony.storage import scores
from tests.cells.agent_support import Shop, calls, texts, tree, uses
from tests.cells.test_agent import by_agent, with_helper
from tests.support.colony import PATIENCE
from tests.support.daemon import serve
from tests.support.trees import says
from tests.surface.served import get, post, refusal

ROUTE = "/colony/conversations"
SECRET = "zanzibarquux"  # The index keeps it as it is, so a search of the files sees that too.


@asynccontextmanager
async def served(shop, root, **options):
    async with shop.open(root, **options), serve(shop.colony, None, ()) as http:
        yield http


def echo(request):
    said = texts(request)[-1]
    return CellError("content_filter", "no") if said == "fail" else f"re {said}"


async def until(condition):
    with trio.fail_after(PATIENCE):
        while not condition():
            await trio.testing.wait_all_tasks_blocked(0.001)


def files_with(root, text):
    """Read by another process: closing a database's file here would drop SQLite's locks."""
    found = subprocess.run(["grep", "-rlF", text, root], capture_output=True, text=True)
    return found.stdout.split()


async def test_turns_are_found_by_any_mix_of_filters_as_soon_as_they_are_answered(tmp_path):
    shop, now = Shop(echo), [1000.0]
    async with served(shop, tree(tmp_path), clock=lambda: now[0]) as http:

        async def found(**query):
            return [turn["text"] for turn in (await get(http, ROUTE, **query))["turns"]]

        for said, channel, user in [("red", "a", "ann"), ("fail", "a", "ann"), ("red 2", "b", "b")]:
            now[0] += 100
            await shop.ask(said, channel=channel, user=user)
        assert await found() == await found(text="", error="") == ["red 2", "fail"]
        assert await found(text="RED") == ["red 2", "red"]
        assert await found(text="red", user_id="ann") == await found(until=1199) == ["red"]
        assert await found(text="red", since=1101) == await found(channel="b") == ["red 2"]
        assert await found(error="any") == await found(error="content_filter") == ["fail"]
        assert await found(error="timeout") == await found(agent="/other") == []
        assert await found(since=1301) == await found(until=1099) == []
        first = await get(http, ROUTE, agent="/agent", limit=2)
        assert (first["total"], first["total_capped"]) == (3, False)
        assert await found(agent="/agent", before=first["next"]) == ["red"]


async def test_turns_are_found_by_score_and_lose_their_scores_when_erased(tmp_path):
    shop = Shop(echo)
    async with served(shop, tree(tmp_path)) as http:

        async def found(**query):
            return [turn["text"] for turn in (await get(http, ROUTE, **query))["turns"]]

        async def score(*rows):
            given = [scores.Score(*row, 0, "") for row in rows]
            await shop.colony.runtime.journal.write(lambda c: scores.insert(c, given))

        for said in ("rude", "fair", "kind"):
            await shop.ask(said, channel=said)
        await score((1, "polite", 0.0), (2, "polite", 0.55))
        assert await found(max_score=0.55) == await found(check="polite") == ["fair", "rude"]
        assert await found(max_score=0.54) == await found(max_score=0) == ["rude"]
        await score((3, "polite", 1.0), (3, "brief", 0.0))  # after it was indexed
        assert await found(max_score=0) == ["kind", "rude"]
        assert await found(max_score=0, check="polite") == ["rude"]
        assert await found(min_score=0.6) == await found(text="kind", check="brief") == ["kind"]
        assert await found(min_score=0.9, max_score=0.1) == []
        [turn] = (await get(http, f"{ROUTE}/turns", channel="kind"))["turns"]
        assert turn["scores"] == {"polite": 1, "brief": 0}
        await post(http, f"{ROUTE}/erase", {"channel": "kind"})
        assert await shop.colony.rows("SELECT max(turn_id) AS id FROM scores") == [{"id": 2}]


async def test_a_conversation_reads_as_a_chat_with_its_calls(tmp_path):
    shop = Shop(uses(("order", {"id": 7})), order=lambda id: "late")
    async with served(shop, tree(tmp_path, tools=["order"])) as http:
        for said in ("one", "two", "three " * 200):
            await shop.ask(said)
        page = await get(http, f"{ROUTE}/turns", channel="c1", limit=2)
        earlier = await get(http, f"{ROUTE}/turns", user_id="ann", before=page["next"])
        assert refusal(await http.get(f"{ROUTE}/turns?channel=c2")) == (404, "not_found")
        assert refusal(await http.get(f"{ROUTE}/turns")) == (400, "invalid_request")
    assert [turn["text"] for turn in page["turns"]] == ["two", "three " * 200]
    [turn] = earlier["turns"]
    [call] = turn["calls"]
    assert (turn["text"], turn["answer"], turn["cost"]) == ("one", "late", 0.5)
    assert (call["name"], call["arguments"], call["result"]) == ("order", {"id": 7}, "late")


async def test_a_page_ends_early_where_its_turns_are_long_with_their_calls(tmp_path, monkeypatch):
    monkeypatch.setattr("colony.storage.reading.MAX_PAGE_BYTES", 100)
    shop = Shop(uses(("order", {"id": 7})), order=lambda id: "late")
    async with served(shop, tree(tmp_path, tools=["order"])) as http:
        for said in ("one", "two", "three"):
            await shop.ask(said)
        page = await get(http, f"{ROUTE}/turns", channel="c1")
        earlier = await get(http, f"{ROUTE}/turns", channel="c1", before=page["next"])
    assert [turn["text"] for turn in page["turns"] + earlier["turns"]] == ["three", "two"]


async def test_cancelling_answers_the_running_and_the_queued_turns_and_spares_others(tmp_path):
    go_on, cut_off = trio.Event(), []

    async def helper(request):
        try:
            await go_on.wait()
        except trio.Cancelled:
            cut_off.append(request.message.context["channel"])
            raise
        return "found"

    shop = Shop(by_agent(lead=uses(("helper", {"task": "dig"})), helper=helper))
    async with served(shop, with_helper(tmp_path)) as http:
        for channel in ("c1", "c1", "c2", "c2"):
            await shop.post("go", channel=channel)
        await until(lambda: len(shop.requests) == 4)
        outcome = await post(http, f"{ROUTE}/cancel", {"channel": "c1"})
        ended = [await shop.answer() for _ in range(2)]
        assert {(a.context["channel"], a.hop["error_code"]) for a in ended} == {("c1", "cancelled")}
        assert (cut_off, outcome["busy"], len(shop.requests)) == (["c1"], [], 4)
        go_on.set()
        assert [(await shop.answer()).text for _ in range(2)] == ["found", "found"]
        assert (await shop.ask("again")).text == "found"
        await post(http, f"{ROUTE}/cancel", {"channel": "c3"}, 404)


async def test_cancelling_ends_approvals_and_paused_mail_for_good(tmp_path):
    shop = Shop(uses("refund"), refund=lambda: "paid")
    async with served(shop, tree(tmp_path, tools=["refund"], approve=True)) as http:
        await shop.ask("refund me")
        await shop.ask("me too", channel="c2", user="bob")
        await post(http, "/colony/pause", {"path": "/agent"})
        await shop.post("hello?", channel="c3")
        assert (await post(http, f"{ROUTE}/cancel", {"user_id": "ann"}))["cancelled"] == 2
        assert (await shop.answer()).hop["error_code"] == "cancelled"
        await post(http, "/colony/resume", {"path": "/agent"})
    async with shop.open(tmp_path):
        await shop.approve()
        assert (await shop.answer()).context["channel"] == "c2"
    assert (len(shop.ran), len(shop.requests)) == (1, 5)


async def test_erasing_a_person_leaves_their_words_in_no_file_and_spares_others(tmp_path):
    def model(request):
        last = request.body["messages"][-1]
        if last["origin"] == "user" and "refund" in last["text"]:
            return calls(("refund", {"why": last["text"]}), "nope")
        return f"re {last['text']}"

    shop = Shop(model, refund=lambda why: "paid")
    root = tree(tmp_path, tools=["refund"], approve=True, settings={"blob_inline_max_bytes": 2000})
    async with served(shop, root) as http:
        await shop.ask(f"refund {SECRET}")
        await shop.ask("bobs words " * 300, channel="c3", user="bob")
        await shop.ask(f"{SECRET} " * 1000, channel="c2")
        await shop.colony.send(says(SECRET), "/nowhere", context={"user_id": "ann"})
        assert (await get(http, ROUTE, text=SECRET))["total"] == 2
        assert len(files_with(root, SECRET)) > 3

        outcome = await post(http, f"{ROUTE}/erase", {"user_id": "ann"})

        assert files_with(root, SECRET) == []
        assert (outcome["channels"], outcome["erased"]["/agent"]) == (["c1", "c2"], 2)
        assert any("backups" in place for place in outcome["remains"])
        assert not await shop.colony.runtime.held_calls.listed()
        [kept] = (await get(http, ROUTE))["turns"]
        assert (await get(http, ROUTE, text="bobs"))["turns"] == [kept]
        rows = await shop.colony.trace(kept["trace_id"])
        assert {row["body_kind"] for row in rows} == {"blob"}
        assert all(shop.colony.runtime.services.blobs.read(row["body_payload"]) for row in rows)
        await shop.ask("who am I?")
        assert texts(shop.requests[-1]) == ["who am I?"]
        await shop.ask("and I?", channel="c3", user="bob")
        assert len(texts(shop.requests[-1])) == 3
        await post(http, f"{ROUTE}/erase", {"channel": "c2"}, 404)


async def test_an_agent_that_sleeps_forgets_a_person_whom_the_log_has_forgotten(tmp_path):
    shop = Shop(echo)
    async with shop.open(tree(tmp_path)):
        await shop.ask(SECRET)
    with closing(apsw.Connection(str(tmp_path / "colony.db"))) as connection:
        connection.execute("DELETE FROM message_log; DELETE FROM turns; VACUUM")
    async with served(shop, tmp_path) as http:
        await post(http, f"{ROUTE}/erase", {"user_id": "ann"})
        assert files_with(tmp_path, SECRET) == []


async def test_erasing_waits_for_a_tool_that_may_have_an_effect(tmp_path, monkeypatch):
    monkeypatch.setattr(cancelling, "PATIENCE_SECONDS", 0)
    paid = trio.Event()

    async def refund():
        await paid.wait()
        return SECRET

    shop = Shop(uses("refund"), refund=refund)
    async with served(shop, tree(tmp_path, tools=["refund"])) as http:
        await shop.post("go")
        await until(lambda: shop.ran)
        assert "/tools" in (await post(http, f"{ROUTE}/erase", {"channel": "c1"}, 409))["detail"]
        paid.set()
        await shop.colony.settle(shop.ran[0].message.trace_id)
        assert files_with(tmp_path, SECRET)
        outcome = await post(http, f"{ROUTE}/erase", {"channel": "c1", "vacuum": False})
    assert "free space of colony.db" in outcome["remains"][0]


async def test_cancelling_amid_a_backlog_on_disk_answers_each_turn_once_and_keeps_order(tmp_path):
    go_on = trio.Event()

    async def model(request):
        if texts(request)[-1] == "3":
            await go_on.wait()
        return texts(request)[-1]

    shop, channels, count = Shop(model), [f"c{number}" for number in range(8)], 12
    async with served(shop, tree(tmp_path, settings={"mailbox_default_capacity": 10})) as http:
        for number in range(count):
            for channel in channels:
                await shop.post(str(number), channel=channel)
        await post(http, f"{ROUTE}/cancel", {"channel": "c1"})
        async with trio.open_nursery() as nursery:
            for channel in ("c2", "c3"):
                nursery.start_soon(post, http, f"{ROUTE}/cancel", {"channel": channel})
            go_on.set()
        heard = [await shop.answer() for _ in range(count * len(channels))]
        await until(lambda: shop.colony.runtime.quiet)
        assert await shop.colony.rows("SELECT * FROM deliveries") == []
    said = {c: [a for a in heard if a.context["channel"] == c] for c in channels}
    assert all(len(answers) == count for answers in said.values())
    assert sum(answer.hop.get("error_code") == "cancelled" for answer in said["c1"]) >= count - 3
    for channel in ("c0", *channels[4:]):
        assert [answer.text for answer in said[channel]] == [*map(str, range(count))]
