"""A thread that outgrows the model."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from cells.agent.window import Window
from colony.cell import CellError, result_turn, text_turn
from tests.cells.agent_support import Shop, calls, is_summary, texts, tree

TOO_LONG = CellError("context_length_exceeded", "too long")


def size(request):
    return len(json.dumps(request.body["messages"], separators=(",", ":")))


def assert_paired(turns):
    waiting = []
    for turn in turns:
        if turn["type"] == "tool_call":
            waiting.append(turn["id"])
        elif turn["type"] == "tool_result":
            assert waiting.pop(0) == turn["id"]
        elif turn["origin"] == "user":
            assert not waiting
    assert not waiting


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.lists(st.integers(1, 3), max_size=3), min_size=1), st.integers(0, 2000))
def test_no_cut_parts_a_call_from_its_result_or_loses_the_question(rounds_by_turn, keep):
    window = Window()
    for number, rounds in enumerate(rounds_by_turn):
        window = window.plus([text_turn("assistant", "done")] if number else [])
        window = window.plus([question := text_turn("user", f"question {number}")])
        for count in rounds:
            made = calls(*["tool"] * count)
            results = [result_turn("r", call["id"]) for call in made]
            window = window.plus([*made, text_turn("assistant", "looking"), *results])
    if cut := window.cut(keep):
        turns = window.compacted(cut, "summary").turns
        assert_paired(turns)
        assert turns.count(question) == 1
        assert len(turns) - 2 < len(window.turns)
    else:
        assert len(window.turns) == 1


async def test_a_long_thread_stays_inside_its_limit_also_after_a_restart(tmp_path):
    def model(request):
        if is_summary(request):
            return "It began with turn 0." if "turn 0" in texts(request)[0] else "lost"
        return calls("look") if texts(request)[-1].startswith("turn") else "ok"

    shop = Shop(model, look=lambda: "x" * 100)
    async with shop.open(tree(tmp_path, {"context_tokens": 600}, ["look"])):
        for number in range(20):
            assert (await shop.ask(f"turn {number}")).text == "ok"
    before = shop.requests[-1].body["messages"]
    async with shop.open(tmp_path):
        await shop.ask("last")
    asked = [request for request in shop.requests if not is_summary(request)]
    assert max(map(size, asked)) <= 600 * 4
    assert 2 <= len(shop.requests) - len(asked) <= 8
    assert before[1] == text_turn("assistant", "It began with turn 0.")
    assert asked[-1].body["messages"][: len(before)] == before
    for request in asked:
        assert_paired(request.body["messages"])


async def test_a_refusal_for_length_compacts_and_tries_again_even_for_the_summary(tmp_path):
    limit = 10**6

    def model(request):
        return TOO_LONG if size(request) > limit else "short" if is_summary(request) else "ok"

    shop = Shop(model)
    async with shop.open(tree(tmp_path)):
        for number in range(10):
            await shop.ask(f"{number} " + "x" * 500)
        limit = 2500
        assert (await shop.ask("and now?")).text == "ok"
    assert texts(shop.requests[-1])[1] == "short"
    assert texts(shop.requests[-1])[-1] == "and now?"
    assert any(size(request) > limit for request in shop.requests if is_summary(request))


async def test_a_refusal_that_no_summary_can_cure_is_the_turns_error(tmp_path):
    shop = Shop(lambda request: TOO_LONG)
    async with shop.open(tree(tmp_path)):
        assert (await shop.ask("hello")).hop["error_code"] == "context_length_exceeded"
    assert len(shop.requests) == 1


async def test_a_summary_that_fails_costs_neither_the_turn_nor_the_thread(tmp_path):
    shop = Shop(lambda request: CellError("content_filter", "no") if is_summary(request) else "ok")
    async with shop.open(tree(tmp_path, {"context_tokens": 100})):
        for number in range(6):
            assert (await shop.ask(str(number))).text == "ok"
    assert any(map(is_summary, shop.requests))
    assert texts(shop.requests[-1])[::2] == list("012345")


async def test_a_late_turn_of_a_long_conversation_stores_no_more_than_an_early_one(tmp_path):
    shop = Shop(lambda request: "ok " * 30)

    async def bytes_of(turns):
        total = "SELECT sum(length(body_payload) + length(headers)) AS bytes FROM message_log"
        [before] = await shop.colony.rows(total)
        for _ in range(turns):
            await shop.ask("word " * 20)
        return (await shop.colony.rows(total))[0]["bytes"] - (before["bytes"] or 0)

    async with shop.open(tree(tmp_path, {"context_tokens": 500})):
        _, early, _, late = [await bytes_of(turns) for turns in (7, 20, 60, 20)]
    assert late < 1.2 * early
