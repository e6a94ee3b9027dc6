"""What 100,000 waiting messages cost the real daemon, and the messages beside them.

    python -m benchmarks.waits

Delays and retries each wait for an hour, and each retry holds a key of its own. Memory and CPU are
read while they wait, and again after a reboot. The hot key's calls take 50 ms each, so its backlog
hardly shrinks while another key's calls are timed.
"""

import json
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import cpu_seconds, judge, resident_mb
from tests.support.daemon import Daemon
from tests.support.databases import opened
from tests.support.trees import cell, edge, hive, tool_call, write_tree

WAITING, WARM_UP, BATCH, IDLE_SECONDS, PROBES = 100_000, 2000, 2000, 10, 200
HOUR_MS = 3_600_000
STORE = {"schema": {"rows": {"n": "int"}}}
FAILING = tool_call({"operation": "select", "table": "missing", "columns": ["n"]})
RETRY = {"backoff_ms": HOUR_MS, "idempotent": True}
TREES = {
    "delays": {"/": hive(edge(".", "./cell", delay_ms=HOUR_MS)), "/cell": cell("store", STORE)},
    "retries": {
        "/": hive(edge(".", "./cell")),
        "/cell": cell("store", STORE, order_by="context.key", retry=RETRY),
    },
}
TOOL = '''
import time
from colony.sdk import tool

@tool(read_only=True)
def work(seconds: float) -> str:
    """Take some time."""
    time.sleep(seconds)
    return "done"
'''


def post_all(daemon, messages):
    lines = "\n".join(map(json.dumps, messages))
    headers = {"content-type": "application/x-ndjson"}
    daemon.http.post("/messages", content=lines, headers=headers).raise_for_status()


def count(daemon, table):
    with opened(daemon.root / "colony.db") as connection:
        return next(iter(connection.execute(f"SELECT count(*) FROM {table}")))[0]


def put_off(daemon, numbers):
    """Returns once each of these messages waits."""
    for start in numbers[::BATCH]:
        keys = range(start, start + BATCH)
        post_all(daemon, ({"target": "/", "body": FAILING, "headers": {"key": n}} for n in keys))
        while count(daemon, "deferred") < start + BATCH:
            if count(daemon, "dead_letters"):
                raise SystemExit(f"a message died: {daemon.get('/colony/dead_letters')}"[:500])
            time.sleep(0.1)


def at_rest(daemon, when, baseline_mb):
    pid = daemon.process.pid
    time.sleep(3)
    before = cpu_seconds(pid)
    time.sleep(IDLE_SECONDS)
    share = (cpu_seconds(pid) - before) / IDLE_SECONDS * 100
    return [
        judge(f"{when}: MB above {baseline_mb:.0f}", [resident_mb(pid) - baseline_mb], at_most=30),
        judge(f"{when}: % of a core", [share], at_most=1),
    ]


def waits(kind):
    with TemporaryDirectory() as folder, Daemon(write_tree(Path(folder), TREES[kind])) as daemon:
        put_off(daemon, range(WARM_UP))
        baseline = resident_mb(daemon.process.pid)
        put_off(daemon, range(WARM_UP, WAITING))
        results = at_rest(daemon, f"{WAITING:,} {kind}", baseline)
        daemon.stop()
        daemon.start()
        return results + at_rest(daemon, f"{WAITING:,} {kind}, after a reboot", baseline)


def work(key, seconds):
    body = tool_call({"name": "work", "arguments": {"seconds": seconds}})
    return {"target": "/cell", "body": body, "headers": {"key": key}, "call": True}


def probe(daemon, when):
    """The median milliseconds of a call under a key that has no backlog."""
    times = []
    for _ in range(PROBES):
        start = time.perf_counter()
        outcome = daemon.http.post("/messages?wait=60", json=work("other", 0)).json()
        times.append((time.perf_counter() - start) * 1000)
        if "done" not in outcome["trace"][-1]["body_payload"]:
            raise SystemExit(f"the other key got no answer: {outcome}")
    median, p99 = statistics.median(times), statistics.quantiles(times, n=100)[-1]
    memory = resident_mb(daemon.process.pid)
    print(f"another key, {when}: {median:.1f} ms, 99% within {p99:.1f} ms; {memory:.0f} MB")
    return median


def hot_key():
    tools = cell("python", {"source": TOOL}, order_by="context.key")
    nodes = {"/": hive(edge(".", "./cell", call=True)), "/cell": tools}
    with TemporaryDirectory() as folder:
        daemon = Daemon(write_tree(Path(folder), nodes)).start()
        try:
            probe(daemon, "to warm up")
            alone = probe(daemon, "alone")
            while count(daemon, "deliveries") < WAITING:
                post_all(daemon, [work("hot", 0.05)] * BATCH)
            beside = probe(daemon, f"beside a backlog of {count(daemon, 'deliveries'):,}")
        finally:
            daemon.kill()
    return [judge("another key's time, beside the backlog / alone", [beside / alone], at_most=2)]


def main():
    return int(not all([*waits("delays"), *waits("retries"), *hot_key()]))


if __name__ == "__main__":
    sys.exit(main())
