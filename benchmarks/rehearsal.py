"""What a rehearsal costs: python -m benchmarks.rehearsal [TURNS] [ROWS]

A daemon answers TURNS turns, 16 at once, each with three model requests and two tool calls. They
are then rehearsed under a change that alters none, so each is played and none asks the model. CPU
time is that of the daemon and the children that it has reaped. That leaves out the live side's
tool worker and model server, which favours the live side. The same is then done with ROWS more
rows in the log, and after a restart, when each turn is played twice. Exits 1 on a missed target.
"""

import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import apsw

from benchmarks.measuring import judge
from tests.rehearsal.shop import clerk, retune, write_shop
from tests.support.daemon import Daemon
from tests.support.openai_server import openai_server_thread
from tests.support.trees import says

CHANGE = retune("support", max_rounds=19)
PAD = """
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?1)
INSERT INTO message_log (id, trace_id, ttl, from_path, to_path, headers, body_kind, body_payload,
  created_at, emitted_headers)
SELECT 'm' || i, 't' || (i / 10), 9, '@external', '/support', '{"context":{},"hop":{}}', 'inline',
  '{"messages":[]}', 1, '' FROM n;
INSERT INTO turns (trace_id, message_id, agent, channel, created_at, seconds, late, cost,
  graph_version, text, answer)
SELECT trace_id, id, '/support', trace_id, 1, 0, 0, 0, 0, '', '' FROM message_log GROUP BY 1;
UPDATE turns_indexed SET upto = (SELECT max(id) FROM turns);
INSERT INTO scores SELECT max(id), 'old', 1 FROM turns;
"""


def cpu(daemon):
    fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def turn(daemon, number):
    context = {"channel": f"c{number // 4}"}
    body = {"target": "/support", "body": says(f"refund {number}"), "headers": context}
    started = time.perf_counter()
    daemon.http.post("/messages?wait=60", json=body | {"call": True}).raise_for_status()
    return time.perf_counter() - started


def live_cpu(daemon, turns):
    before = cpu(daemon)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda number: turn(daemon, number), range(turns)))
    daemon.http.get("/colony/scores").raise_for_status()
    return cpu(daemon) - before


def start(daemon, turns):
    started = daemon.http.post(f"/colony/rehearsals?last={turns}", json=CHANGE)
    return f"/colony/rehearsals/{started.json()['rehearsal']['id']}"


def rehearsal_cpu(daemon, turns):
    before, path = cpu(daemon), start(daemon, turns)
    while (found := daemon.http.get(f"{path}?wait=60").json()["rehearsal"])["state"] == "running":
        pass
    assert (found["report"]["same"], found["report"]["model_calls"]) == (turns, 0), found
    return cpu(daemon) - before


def latencies(daemon, turns):
    """The median of live turns, alone and while a rehearsal runs."""
    numbers = iter(range(turns, 10**9))
    alone = [turn(daemon, next(numbers)) for _ in range(100)]
    path, meanwhile = start(daemon, turns), []
    while daemon.http.get(path).json()["rehearsal"]["state"] == "running":
        meanwhile += [turn(daemon, next(numbers)) for _ in range(5)]
    return statistics.median(alone), statistics.median(meanwhile)


def shop(folder, model):
    root = write_shop(folder, model, "", door=None)
    orders = root / "main/orders/orders.py"
    orders.write_text(orders.read_text().replace("    headers =", "    return path\n    headers ="))
    return root


def main(turns=1000, rows=1_000_000):
    with TemporaryDirectory() as folder, openai_server_thread(default=clerk) as model:
        with Daemon(shop(Path(folder, "small"), model)) as daemon:
            live, small = live_cpu(daemon, turns), rehearsal_cpu(daemon, turns)
            alone, meanwhile = latencies(daemon, turns)
        with Daemon(daemon.root) as daemon:
            restarted = rehearsal_cpu(daemon, turns)
        with Daemon(shop(Path(folder, "large"), model)) as daemon:
            pass
        with closing(apsw.Connection(str(daemon.root / "colony.db"))) as connection, connection:
            connection.execute(PAD, (rows,)).fetchall()
        with Daemon(daemon.root) as daemon:
            live_cpu(daemon, turns)
            large = rehearsal_cpu(daemon, turns)
    print(f"CPU seconds for {turns} turns: live {live:.2f}, rehearsed {small:.2f}")
    print(f"  with {rows:,} more rows {large:.2f}, after a restart {restarted:.2f}")
    print(f"median live turn: {alone * 1000:.1f} ms, during a rehearsal {meanwhile * 1000:.1f} ms")
    return all(
        [
            judge("rehearsed CPU / live CPU", [small / live], at_most=2),
            judge("the same after a restart", [restarted / live], at_most=2),
            judge("CPU with a large log / a small one", [large / small], at_most=1.25),
            judge("live latency during / without", [meanwhile / alone], at_most=2),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
