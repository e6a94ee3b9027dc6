"""Many messages at once: keys, crashes beside other messages, and rewiring a busy cell."""

from collections import defaultdict

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from colony.model.address import Address
from colony.runtime.delivery.scheduler import Scheduler
from colony.runtime.supervision import supervisor
from tests.runtime.calling import answer, crashing, kind, node, start, text_of, until
from tests.support.colony import boot
from tests.support.trees import cell, edge, hive, says

STEPS = st.tuples(
    st.sampled_from(["add", "add", "barrier", "start", "start", "finish", "hold", "return"]),
    st.sampled_from([None, 0, 1, 2]),
    st.integers(0, 9),
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(STEPS, max_size=60))
def test_the_scheduler_keeps_each_key_serial_and_in_order_and_loses_nothing(steps):
    scheduler, keys, barriers = Scheduler(), [], set()
    running, held, started, done = [], [], set(), defaultdict(list)

    def start():
        seq, key = scheduler.start()
        assert key == keys[seq]
        assert key is None or key not in [keys[other] for other in running + held]
        assert all(barrier in started for barrier in barriers if barrier < seq)
        assert seq not in barriers or started >= set(range(seq))
        started.add(seq)
        running.append(seq)

    def finish(index, hold):
        seq = running.pop(index % len(running))
        hold = hold and keys[seq] is not None
        (held if hold else done[keys[seq]]).append(seq)
        if keys[seq] is not None:
            scheduler.finish(keys[seq], hold=hold)

    def come_back(index):
        seq = held.pop(index % len(held))
        scheduler.release(keys[seq], seq)

    for step, key, index in steps:
        if step in ("add", "barrier"):
            barriers |= {len(keys)} if step == "barrier" else set()
            scheduler.add(len(keys), key, barrier=step == "barrier")
            keys.append(key)
        elif step == "start" and scheduler.ready:
            start()
        elif step in ("finish", "hold") and running:
            finish(index, step == "hold")
        elif step == "return" and held:
            come_back(index)
    while scheduler.ready or running or held:
        start() if scheduler.ready else finish(0, False) if running else come_back(0)
    assert scheduler.empty
    assert sorted(seq for seqs in done.values() for seq in seqs) == list(range(len(keys)))
    assert all(seqs == sorted(seqs) for key, seqs in done.items() if key is not None)


def test_a_backlog_under_one_key_delays_another_key_by_one_message():
    scheduler = Scheduler()
    for seq in range(100_000):
        scheduler.add(seq, 1)
    scheduler.add(100_000, 2)
    assert scheduler.start() == (0, 1)
    scheduler.finish(1)
    assert scheduler.start() == (100_000, 2)


def tree(**keys):
    cells = {
        "/cell": node("worker", {"v": "old"}, **keys),
        "/spare": node("worker", {"v": "new"}, **keys),
    }
    return {"/": hive(edge("./cell", "./sink")), "/sink": cell("sink"), **cells}


def worker(gates, started, **keys):
    async def handle(cell, delivery):
        started.append(text := text_of(delivery))
        if text in gates:
            await gates[text].wait()
        if text == "crash":
            raise ValueError("broken")
        if keys.get("stateful"):
            await cell.context.db.write(
                lambda c: c.execute("REPLACE INTO meta VALUES (?, '')", (text,)).get
            )
        return [answer(f"{text} {cell.context.raw_params['v']}")]

    return {"worker": kind(handle, **keys)}


@pytest.mark.parametrize("restart", [False, True])
async def test_a_hot_key_whose_backlog_is_on_disk_delays_no_other_and_stays_in_order(
    tmp_path, restart
):
    gates, started, hot = {"0": trio.Event()}, [], [str(n) for n in range(300)]
    made, nodes = worker(gates, started, concurrency=2), tree(order_by="context.k", mailbox_size=8)

    async def post(colony):
        ingress, target = colony.runtime.ingress, Address("/cell")
        await ingress.accept([ingress.message(target, says(n), {"k": "hot"}) for n in hot])

    if restart:
        async with crashing(start(tmp_path, nodes, made)) as colony:
            await post(colony)
        started.clear()
    async with boot(tmp_path, made) if restart else start(tmp_path, nodes, made) as colony:
        if not restart:
            await post(colony)
        assert (await colony.call(says("cold"), context={"k": "cold"})).text == "cold old"
        assert sorted(started) == ["0", "cold"]
        mailbox = colony.runtime.supervisors.of(colony.runtime.topology.nodes["/cell"]).mailbox
        assert len(mailbox._scheduled) <= 8
        gates["0"].set()
        await colony.next(lambda heard: heard.text == "299 old")
        assert [text for text in started if text != "cold"] == hot


async def test_a_hot_key_that_fills_the_mailbox_shuts_out_only_itself(tmp_path):
    gates, started = {"hot": trio.Event()}, []
    made, nodes = worker(gates, started, concurrency=2), tree(order_by="context.k", mailbox_size=2)
    async with start(tmp_path, nodes, made, {"mailbox_overflow_cap_messages": 3}) as colony:
        for _ in range(5):
            await colony.post(says("hot"), context={"k": "hot"})
            await until(lambda: started)
        await colony.send(says("hot"), context={"k": "hot"})
        assert (await colony.call(says("cold"), context={"k": "cold"})).text == "cold old"
        assert [letter["error_code"] for letter in await colony.dead_letters()] == ["mailbox_full"]
        gates["hot"].set()


async def test_a_crash_costs_only_its_own_message(tmp_path):
    gates, started = {"slow": trio.Event()}, []
    made = worker(gates, started, concurrency=2, stateful=True)
    async with start(tmp_path, tree(), made) as colony:
        await colony.post(says("slow"))
        await colony.send(says("crash"))
        gates["slow"].set()
        assert (await colony.next()).text == "slow old"
        assert started == ["slow", "crash"]
        assert [row["error_code"] for row in await colony.dead_letters()] == ["cell_crashed"]


RETUNE = {"replace_nodes": [{"match": {"name": "cell"}, "with": {"params": {"v": "new"}}}]}
SWAP = {"swap_nodes": [{"match": {"name": "cell"}, "with": {"name": "spare"}}]}
MOVE = {"move_nodes": [{"match": {"name": "cell"}, "to": "moved"}]}


@pytest.mark.parametrize(
    ("diff", "path", "version"),
    [(RETUNE, "/cell", "new"), (SWAP, "/spare", "new"), (MOVE, "/moved", "old")],
)
async def test_a_busy_cell_is_rewired_at_once_and_finishes_on_its_old_params(
    tmp_path, diff, path, version
):
    gates, started = {"slow": trio.Event()}, []
    made = worker(gates, started, concurrency=4, stateful=True)
    async with start(tmp_path, tree(order_by="context.k"), made) as colony:
        await colony.post(says("slow"), context={"k": 1})
        last = await colony.post(says("behind"), context={"k": 1})
        await until(lambda: started)
        assert (await colony.mutate(diff))["mutation"]["outcome"] == "committed"
        assert (await colony.call(says("other"), path, context={"k": 2})).text == f"other {version}"
        gates["slow"].set()
        await colony.settle(last)
        assert [h.text for h in colony.heard[1:]] == ["slow old", f"behind {version}"]
        assert started == ["slow", "other", "behind"]
        assert await colony.dead_letters() == await colony.rows("SELECT * FROM deliveries") == []


async def test_a_hung_cell_can_be_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "REMOVED_SECONDS", 0)
    started = []
    async with start(
        tmp_path, tree(message_timeout=0), worker({"hang": trio.Event()}, started)
    ) as colony:
        trace_id = await colony.post(says("hang"))
        await until(lambda: started)
        removed = await colony.mutate({"remove_nodes": [{"match": {"name": "cell"}}]})
        assert removed["mutation"]["outcome"] == "committed"
        await colony.settle(trace_id)
        assert [row["error_code"] for row in await colony.dead_letters()] == ["cell_inactive"]
