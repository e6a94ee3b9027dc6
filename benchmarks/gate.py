"""What the gate adds to an agent's mutation.

    python -m benchmarks.gate

Three daemons differ only in the gate's mode, and take turns at the same mutations, which a trusted
agent posts in bursts. The target is for the median wait from request to verdict. The daemon's CPU
time is shown too: it includes what the gate puts off until after the verdict, which is ending the
watch and signing five events. Removing an edge makes the gate check recent traffic for what would
die. Exits 1 on a missed target.
"""

import json
import statistics
import sys
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import cpu_seconds, judge
from benchmarks.mutation import STORE, write_colony
from colony.kernel.durable import DurableKernel
from colony.kernel.values import ActionProposal
from colony.runtime.gate.ledger_sync import DELAY_SECONDS
from tests.support.daemon import Daemon
from tests.support.trees import edge, says, write_json, write_template

MODES = ("off", "observe", "enforce")
CELLS = 500
LOGGED = 100
HIVES = 9
ROUNDS = 27
MUTATIONS = 20
MAX_PERCENT = 25
AFTERMATH_SECONDS = 3 * DELAY_SECONDS

AGENT = "builder"
PROPOSAL = {"agent_id": AGENT, "rationale": "r", "expected_outcome": "e", "evidence": {"n": 1}}


def shortcut(number):
    return edge("./c1", "./c3", f"hop.route == 'skip{number}'")


def new_cell(number):
    name = f"./n{number}"
    edges = [edge("./c5", name, f"hop.route == 'n{number}'"), edge(name, "./c7")]
    return {"add_nodes": [{"name": name[2:], "template": "box"}], "add_edges": edges}


WORKLOADS = {
    "add a cell and two edges": new_cell,
    "add an edge": lambda number: {"add_edges": [shortcut(number)]},
    "remove an edge": lambda number: {"remove_edges": [{"match": shortcut(number)}]},
}


def write_gated(root, mode):
    write_colony(root, CELLS)
    write_template(root, "box", {"": STORE})
    write_json(root / "colony.json", {"gate": {"mode": mode}})
    past = ActionProposal(AGENT, "caller", "mutation", "/", "earlier", "it works")
    with closing(DurableKernel(root / "gate.db", head_path=root / "gate.head.db")) as kernel:
        for _ in range(15):
            with kernel.db.transaction():
                kernel.state.learn(past, {}, True, 0.0)
    return root


def warm_up(daemon):
    """Load the gate, and log traffic in every hive for it to replay."""
    for hive in range(HIVES):
        daemon.mutate({"add_edges": [edge("./c1", "./c9", "!has(hop.route)")]}, f"/h{hive}")
    for _ in range(LOGGED):
        for hive in range(HIVES):
            daemon.post(f"/h{hive}/c1", says("hi"))
    trace = daemon.post("/h0/c1", says("hi"), wait=60)["trace"]
    assert [row["to_path"] for row in trace] == ["/h0/c1", "/h0/c9"], trace
    daemon.mutate(new_cell(ROUNDS * MUTATIONS), "/h0", proposal=PROPOSAL)
    time.sleep(AFTERMATH_SECONDS)


def turn(daemon, round_, workload):
    """Seconds for one mutation: the median wait, and the mean CPU time."""
    scope, first = f"/h{round_ % HIVES}", round_ * MUTATIONS
    waits, cpu = [], cpu_seconds(daemon.process.pid)
    # The barest client, so that its own time does not pad what the gate is compared with.
    with closing(HTTPConnection(daemon.api)) as client:
        for number in range(first, first + MUTATIONS):
            body = json.dumps({"scope": scope, "diff": workload(number), "proposal": PROPOSAL})
            start = time.perf_counter()
            client.request(
                "POST", "/colony/mutations", body.encode(), {"content-type": "application/json"}
            )
            response = client.getresponse()
            verdict = response.read()
            waits.append(time.perf_counter() - start)
            if response.status != 200:
                raise SystemExit(f"not committed: {verdict.decode()}")
    time.sleep(AFTERMATH_SECONDS)
    return statistics.median(waits), (cpu_seconds(daemon.process.pid) - cpu) / MUTATIONS


def compare(daemons, name, workload):
    waits, cpu = ({mode: [] for mode in MODES} for _ in range(2))
    for number in range(ROUNDS):
        for mode in MODES[number % 3 :] + MODES[: number % 3]:
            wait, used = turn(daemons[mode], number, workload)
            waits[mode].append(wait)
            cpu[mode].append(used)
    print(name)
    for label, times, middle in (("wait", waits, statistics.median), ("CPU", cpu, statistics.mean)):
        print(f"  {label}:", ", ".join(f"{m} {middle(times[m]) * 1000:.2f} ms" for m in MODES))
    for mode in MODES[1:]:
        added = [100 * (a / b - 1) for a, b in zip(waits[mode], waits["off"], strict=True)]
        yield judge(f"  % added to the wait by {mode}", added, at_most=MAX_PERCENT)


def main():
    with TemporaryDirectory() as folder, ExitStack() as stack:
        daemons = {m: stack.enter_context(Daemon(write_gated(Path(folder, m), m))) for m in MODES}
        for daemon in daemons.values():
            warm_up(daemon)
        met = [met for item in WORKLOADS.items() for met in compare(daemons, *item)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
