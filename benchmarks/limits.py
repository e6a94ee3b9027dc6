"""What the real daemon does with input at each limit in docs/limits.md, and just past it.

    python -m benchmarks.limits [NAME ...]

Each row of `limit_inputs.py` gets a daemon of its own, with the watchdog on. It is sent a tenth of
the limit, the limit, and one more. A run lasts until the daemon is idle again. Its stall is the
most CPU time that the daemon spent while a probe of its loop went unanswered. All targets are in
CPU time, so they hold on a busy machine too. What the daemon's children use is not counted.
The name `routing` compares passing 500 edges with passing 5. Exits 1 on a miss.
"""

import http.client
import re
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx2

from benchmarks.limit_inputs import ROWS, Prepared, model_text
from benchmarks.measuring import exact_cpu_seconds, judge, peak_mb, reset_peak
from colony.model.address import ROOT
from colony.model.edge import Edge
from colony.routing.edges import OutEdges
from tests.support.daemon import Daemon
from tests.support.loopback import response
from tests.support.openai_server import completion, openai_server_thread
from tests.support.trees import write_tree

MAX_REFUSAL_SECONDS = 1
MAX_REFUSAL_MB = 512
MAX_STALL_SECONDS = 2.5  # half of what trips the watchdog
MAX_RATIO = 20  # for ten times the input; quadratic work gives 100
NOISE_SECONDS = 0.05
ROUTING = "routing"


class Run(NamedTuple):
    answer: str
    seconds: float
    cpu: float
    mb: float
    stall: float

    def __str__(self):
        return f"{self.seconds:6.2f} {self.cpu:6.2f} {self.mb:4.0f} {self.stall:5.2f}"


@contextmanager
def probing(daemon):
    """Yields a list that gains the CPU time of each probe."""
    stalls, done, pid = [0.0], threading.Event(), daemon.process.pid

    def probe():
        with closing(http.client.HTTPConnection(daemon.api)) as connection:
            while not done.wait(0.05):
                with suppress(OSError, http.client.HTTPException):
                    start = exact_cpu_seconds(pid)
                    connection.request("OPTIONS", "*")  # the cheapest request that gets an answer
                    connection.getresponse().read()
                    stalls.append(exact_cpu_seconds(pid) - start)
                    continue
                connection.close()

    thread = threading.Thread(target=probe)
    thread.start()
    try:
        yield stalls
    finally:
        done.set()
        thread.join()


def await_idle(pid):
    while True:
        before = exact_cpu_seconds(pid)
        time.sleep(0.15)
        if exact_cpu_seconds(pid) - before < 0.008:
            return


def run(daemon, row, size):
    pid, send = daemon.process.pid, row.input(size)
    if isinstance(send, Prepared):
        for step in send.first:
            step(daemon)
        await_idle(pid)
        send = send.send
    reset_peak(pid)
    with probing(daemon) as stalls:
        cpu, start = exact_cpu_seconds(pid), time.perf_counter()
        answer = send(daemon)
        seconds = time.perf_counter() - start
        await_idle(pid)
    return Run(answer, seconds, exact_cpu_seconds(pid) - cpu, peak_mb(pid), max(stalls))


def misses(row, within, past, ratio):
    if not re.search(row.accepted, within.answer, re.S) or re.search(row.refused, within.answer):
        yield f"at the limit it answered {within.answer[:150]} ... {within.answer[-350:]}"
    if not re.search(row.refused, past.answer, re.S):
        yield f"past the limit it answered {past.answer[:150]} ... {past.answer[-350:]}"
    if past.cpu > MAX_REFUSAL_SECONDS:
        yield f"the refusal took more than {MAX_REFUSAL_SECONDS} s"
    if within.mb > row.mb or past.mb > MAX_REFUSAL_MB:
        yield f"more than {row.mb} MB at the limit, or {MAX_REFUSAL_MB} MB past it"
    if max(within.stall, past.stall) > MAX_STALL_SECONDS:
        yield f"the loop stood for more than {MAX_STALL_SECONDS} s"
    if ratio > MAX_RATIO:
        yield "the cost is not linear"


def measure(row, model):
    """Prints the row, and returns its misses."""
    with TemporaryDirectory() as folder:
        root = write_tree(Path(folder), row.nodes, env={"MODEL_URL": model.url})
        for name, text in row.files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        with Daemon(root) as daemon:
            daemon.http.timeout = None
            try:
                run(daemon, row, max(row.limit // 1000, 1))  # for what is imported at first use
                tenth = run(daemon, row, row.limit // 10)
                past = run(daemon, row, row.past or row.limit + 1)
                within = run(daemon, row, row.limit)
            except (httpx2.TransportError, OSError) as error:
                daemon.kill()
                print(row.name)
                return [f"{error!r}; the daemon said: {daemon.stderr[-1500:]}"]
    ratio = within.cpu / max(tenth.cpu, NOISE_SECONDS)
    print(f"{row.name:20} {row.limit:11,} | {within} {ratio:5.1f} | {past}", flush=True)
    return [*misses(row, within, past, ratio)]


def routing_is_flat():
    """In this process, because beside the log's cost in the daemon any difference would vanish."""

    def seconds(edges):
        start = time.process_time()
        for _ in range(10_000):
            [_] = edges.fire({}, {"topic": "t3/"}, [])
        return time.process_time() - start

    def ratios(test):
        few, many = (
            OutEdges(tuple(Edge(str(n), ROOT, ROOT, test.format(n)) for n in range(count)))
            for count in (5, 500)
        )
        return [seconds(many) / seconds(few) for _ in range(5)]

    tests = ("hop.topic == 't{}/'", "hop.topic.startsWith('t{}/')")
    met = [judge(f"500 edges / 5, {test.format('N')}", ratios(test), at_most=1.5) for test in tests]
    return all(met)


async def answer(request, stream):
    return response(completion({"content": model_text(request.json)}))


def main(names):
    if unknown := set(names) - {ROUTING, *(row.name for row in ROWS)}:
        sys.exit(f"no row {', '.join(unknown)}; there are {', '.join(row.name for row in ROWS)}")
    columns, missed = "     s    CPU   MB stall", False
    print(f"{'':32} | {'at the limit':30} | past it")
    print(f"{'':20} {'limit':>11} | {columns}   x10 | {columns}")
    with openai_server_thread(default=answer) as model:
        for row in ROWS:
            for miss in measure(row, model) if row.name in names or not names else ():
                missed = True
                print(f"    MISSED: {miss}", flush=True)
            model.requests.clear()
    if ROUTING in names or not names:
        missed |= not routing_is_flat()
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
