import pytest
import trio

from colony.sdk import Call, Turn, check, judge
from colony.storage import scores
from tests.rehearsal.shop import CHECKS, HASTY, open_shop, refunds, retune
from tests.support.colony import PATIENCE
from tests.support.daemon import serve
from tests.support.openai_server import error

MANY = """\
import os, socket
from colony.sdk import check, judge

@check
def sees_the_turn(turn):
    [order, refund] = turn.calls
    return (
        (turn.text, turn.answer, turn.cost) == ("refund 1", "Done with refund 1", 0.25)
        and (order.arguments, refund.name) == ({"id": "1"}, "refund")
        and "/refunds/1" in refund.result
        and [message["text"] for message in turn.history] == ["hello", "Done with hello "]
        and turn.context["user_id"] == "ann"
        and turn.seconds > 0
    )

@check
async def half(turn): return 0.5

@check
def never_applies(turn): return None

@check
def out_of_range(turn): return 7

@check
def has_the_network(turn): return bool(socket.create_connection(("127.0.0.1", PORT)))

@check
def reads_secrets(turn): return bool(open("ROOT/.env").read())

polite = judge("Polite.", model="/model", sample=1)
unsampled = judge("Polite.", model="/model", sample=0)
"""


def test_a_check_is_an_ordinary_function_in_a_test():
    @check
    def pays(turn):
        return any(call.name == "refund" for call in turn.calls)

    assert pays(Turn(calls=[Call("refund")])) and not pays(Turn())
    with pytest.raises(ValueError, match="such as '/model'"):
        judge("Polite.", model="gpt-4o")


def every_score(connection):
    rows = connection.execute(
        "SELECT id, name, score, graph_version, channel FROM turns"
        " CROSS JOIN scores ON turn_id = id ORDER BY id"
    )
    return list(map(scores.Score._make, rows))


async def stored(shop, count):
    runtime = shop.colony.runtime
    await runtime.scorer.catch_up()
    with trio.fail_after(PATIENCE):
        while len(found := await runtime.journal.read(every_score)) < count:
            await trio.sleep(0.01)
    return found


async def test_checks_see_the_whole_turn_from_inside_a_sandbox(tmp_path):
    async with open_shop(tmp_path, checks=None) as shop:
        port = shop.model.url.split(":")[2].split("/")[0]
        source = MANY.replace("ROOT", str(tmp_path)).replace("PORT", port)
        (tmp_path / "checks.py").write_bytes(
            b"\xef\xbb\xbf" + source.replace("\n", "\r\n").encode()
        )
        await shop.talk("hello", "refund 1", channel="c")
        found = {s.name: s.score for s in await stored(shop, 12) if s.turn_id == 2}

        assert found == {
            "sees_the_turn": 1,
            "half": 0.5,
            "out_of_range": 0,
            "has_the_network": 0,
            "reads_secrets": 0,
            "polite": 1,
        }
        async with serve(shop.colony) as http:
            assert (
                await http.post("/colony/conversations/erase", json={"channel": "c"})
            ).is_success
        assert await shop.colony.rows("SELECT * FROM scores") == []
        assert await shop.colony.rows("SELECT * FROM message_log") == [], "nor the judge's copy"


async def test_scores_are_shown_by_graph_version(tmp_path):
    async with open_shop(tmp_path) as shop, serve(shop.colony) as http:
        await shop.talk(*refunds(2))
        await shop.apply(retune("support", instructions=HASTY))
        await shop.talk("refund 3", "hello")
        shop.model.default = error(400)
        await shop.talk("hi", "hey")

        shown = (await http.get("/colony/scores", params={"step": 86_400_000})).json()
        name = "looks_before_it_pays"
        assert [
            (v["graph_version"], v["turns"], v["errors"], v["cost"], v["checks"][name]["mean"])
            for v in shown["versions"]
        ] == [(0, 2, 0, 0.5, 1), (1, 4, 2, 0.5, 0.25)]
        assert [point["checks"] for point in shown["points"]] == [
            v["checks"] for v in shown["versions"]
        ]
        ledger = (await http.get("/colony/ledger")).json()["ledger"]
        assert ledger["turns"]["by_graph_version"] == shown["versions"]
        metrics = (await http.get("/metrics")).text
        assert f'colony_check_turns_total{{check="{name}",graph_version="1"}} 4.0' in metrics
        assert f'colony_check_score_total{{check="{name}",graph_version="1"}} 1.0' in metrics
        assert (await http.get("/colony/scores", params={"step": 1})).status_code == 400

        (tmp_path / "checks.py").write_text(CHECKS + "oops(")
        shown = (await http.get("/colony/scores")).json()
        assert (shown["checks"], shown["fault"].partition(": ")[0]) == ([name], "checks.py:7")
