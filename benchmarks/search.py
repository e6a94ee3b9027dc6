"""The first page of a search, among a million messages against a thousand.

    python -m benchmarks.search [MESSAGES]

A turn is two messages, of words drawn by Zipf's law. The tables are filled directly, and then the
two colonies take turns at `GET /colony/conversations`. The time is CPU time, the client's included.
"""

import random
import statistics
import sys
import time
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

import trio

from benchmarks.measuring import judge, quiet_logs
from colony.model.ids import NIL
from colony.storage import turn_search, turns
from colony.storage.database import open_database
from tests.support.colony import boot
from tests.support.daemon import serve
from tests.support.trees import hive, write_tree

FEW, MANY, ROUNDS, REQUESTS, PAGE = 1000, 1_000_000, 5, 10, 20
WORDS = [f"w{rank}" for rank in range(50_000)]
WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
SEARCHES = {
    "no filter": {},
    "the commonest word": {"text": "w0"},
    "a word of 1 turn in 50": {"text": "w100"},
    "a word of one turn": {"text": "A-7"},
    "a word of no turn": {"text": "nothing"},
    "two common words": {"text": "w10 w11"},
    "two words that seldom meet": {"text": "w300 w301"},
    "Chinese": {"text": "退款"},
    "common characters that form no word": {"text": "退我"},
    "a person": {"user_id": "u3"},
    "a person and a word": {"user_id": "u3", "text": "w1"},
    "a date": {"since": 100, "until": 400},
    "a date and a word": {"until": 400, "text": "w5"},
    "an error": {"error": "any"},
    "an error and a word": {"error": "timeout", "text": "w2"},
    "a low score": {"max_score": 0.25},
    "a check, a score and a word": {"check": "polite", "max_score": 0.5, "text": "w3"},
}
_BLANK = turns.Turn(0, NIL, NIL, "/agent", "c0", "u0", 0, 1.0, False, None, 0.001, 1, "", "")


def add_turns(connection, rows):
    """Each row is the fields in which it differs from a blank turn. All get a made-up score."""
    marks = ", ".join("?" * len(turns.WRITTEN))
    with connection:
        connection.executemany(
            f"INSERT INTO turns ({', '.join(turns.WRITTEN)}) VALUES ({marks})",
            (_BLANK._replace(**row)[1:] for row in rows),
        )
        connection.execute("REPLACE INTO scores SELECT id, 'polite', id % 21 / 20.0 FROM turns")
    more = True
    while more:
        with connection:
            more = turn_search.index_more(connection, 200)


def made_up(count):
    chance = random.Random(1)

    def words(length):
        return " ".join(chance.choices(WORDS, cum_weights=WEIGHTS, k=length))

    for number in range(count):
        conversation = chance.randrange(count // 10)
        yield {
            "channel": f"c{conversation}",
            "user_id": f"u{conversation // 3}",
            "created_at": number,
            "error_code": "timeout" if number % 20 == 0 else None,
            "text": f"{words(8)} A-{number}" + " 我想申请退款" * (number % 10 == 0),
            "answer": words(16),
        }


def filled(root, messages):
    write_tree(root, {"/": hive()})
    with closing(open_database(root / "colony.db")) as connection:
        add_turns(connection, made_up(messages // 2))
    return root


async def milliseconds(http, query):
    began = time.process_time()
    for _ in range(REQUESTS):
        response = await http.get("/colony/conversations", params=query | {"limit": PAGE})
        response.raise_for_status()
    return (time.process_time() - began) * 1000 / REQUESTS


async def compare(small_root, large_root):
    async with (
        boot(small_root) as small,
        boot(large_root) as large,
        serve(small) as few,
        serve(large) as many,
    ):
        met = []
        for name, query in SEARCHES.items():
            pairs = [
                (await milliseconds(few, query), await milliseconds(many, query))
                for _ in range(ROUNDS)
            ]
            took = statistics.median(slow for _, slow in pairs)
            ratios = [slow / quick for quick, slow in pairs]
            met.append(judge(f"{name} ({took:.1f} ms), ratio", ratios, at_most=3))
        return all(met)


def main(messages=MANY):
    quiet_logs()
    with TemporaryDirectory() as few, TemporaryDirectory() as many:
        return trio.run(compare, filled(Path(few), FEW), filled(Path(many), int(messages)))


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
