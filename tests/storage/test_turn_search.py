"""What a search by text finds, and that its work follows the page."""

from contextlib import closing

import apsw
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.search import add_turns
from colony.storage import migrations, reading, turn_search, turns
from colony.storage.turn_search import MAX_TOTAL, Search

SAID = [
    "Where is order A-17?",
    "order A 17",
    "I use C++ and 100% of it",
    'she said "NEAR(x)" OR not*',
    "我想申请退款谢谢",
    "款式退了",
    "ขอคืนเงินครับ",
    "환불을 원해요",
    "Größe im Café, don\u2019t 👍",
    "ВОЗВРАТ refunded",
    "mail ann@example.com_x",
]


def indexed(rows):
    connection = apsw.Connection(":memory:")
    migrations.create(connection)
    add_turns(connection, rows)
    return connection


def found(connection, text):
    page = turn_search.search(connection, Search(text=text), 50, None)
    return [turn.text for turn in page.turns]


@pytest.mark.parametrize(
    ("text", "index"),
    [
        *[("a-17", 0), ("17? where", 0), ("c++", 2), ("%", 2), ('"NEAR(x)"', 3), ("not*", 3)],
        *[("OR", 3), ("退款", 4), ("谢", 4), ("คืนเงิน", 6), ("환불", 7), ("GRÖSSE cafe", 8)],
        *[("don't", 8), ("👍", 8), ("возврат refunds", 9), ("ann@example.com", 10)],
    ],
)
def test_a_text_finds_its_turn_and_no_other(text, index):
    with closing(indexed({"text": said} for said in SAID)) as connection:
        assert found(connection, text) == [SAID[index]]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(codec="utf-8"), max_size=30))
def test_any_text_finds_itself(text):
    with closing(indexed([{"text": text}])) as connection:
        assert found(connection, text) == [text]


def test_pages_cover_every_match_once_and_the_total_says_when_it_is_capped():
    count = MAX_TOTAL + 30
    with closing(indexed({"text": "hi"} for _ in range(count))) as connection:
        pages = [turn_search.search(connection, Search(text="hi"), 115, None)]
        pages.append(turn_search.search(connection, Search(text="hi"), 115, pages[0].next))
    assert [turn.id for page in pages for turn in page.turns] == [*range(count, 0, -1)]
    assert [page[1:] for page in pages] == [(MAX_TOTAL, True, 116), (115, False, None)]


@pytest.mark.parametrize(
    "wanted",
    [
        Search(),
        Search(text="hi"),
        Search(user_id="u0", text="hi"),
        Search(until=250),
        Search(min_score=0.1),
    ],
)
def test_the_first_page_takes_no_more_steps_in_a_larger_table(wanted):
    def steps(count):
        rows = ({"text": "hi", "channel": f"c{n}", "created_at": n} for n in range(count))
        taken = []
        with closing(indexed(rows)) as connection:
            connection.set_progress_handler(lambda: bool(taken.append(1)), 10)
            assert len(turn_search.search(connection, wanted, 20, None).turns) == 20
        return len(taken)

    assert steps(3000) < 1.5 * steps(300)


def test_long_turns_are_indexed_few_at_a_time_and_by_their_start():
    long = "first " + "x" * turns.BATCH_BYTES + " last"
    with closing(indexed([{"text": long}] * 3)) as connection:
        assert len(turns.after(connection, 0, 200)) == 1
        assert (len(found(connection, "first")), found(connection, "last")) == (3, [])


def test_a_page_of_long_turns_ends_early_and_says_where_to_go_on(monkeypatch):
    monkeypatch.setattr(reading, "MAX_PAGE_BYTES", 150)
    with closing(indexed([{"text": "b " * 50}] * 3)) as connection:
        page = turn_search.search(connection, Search(text="b"), 50, None)
        rest = turn_search.search(connection, Search(text="b"), 50, page.next)
    assert [[turn.id for turn in each.turns] for each in (page, rest)] == [[3, 2], [1]]
    assert rest.next is None
