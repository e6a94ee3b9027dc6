"""Each durability rule, at the one instant where breaking it shows.

Random kills rarely hit these instants. Here the journal is held still or watched commit by commit,
and a crash is a copy of what is committed, booted as a colony of its own.
"""

import shutil
import threading
from contextlib import asynccontextmanager, closing

import apsw
import pytest
import trio
import trio.testing

from colony.cell import Emission, Lifetime, Replay
from colony.cell.db import Postponed
from colony.storage import journal
from colony.storage.database import copy_database, open_reader
from tests.runtime.calling import until
from tests.runtime.probe import boot_probe, causes, numbered, probe_type
from tests.support.colony import PATIENCE, boot
from tests.support.trees import cell, edge, hive, write_tree


@pytest.fixture
def one_entry_a_commit(monkeypatch):
    """Group commit would join the halves of a split transaction again."""
    monkeypatch.setattr(journal, "_ENTRIES_PER_COMMIT", 1)


async def on_the_writer(colony, work):
    """Run `work` on the connection that writes `colony.db`, after all that was submitted."""
    return await colony.runtime.journal.write(work)


async def reached(event):
    with trio.fail_after(PATIENCE):
        await event.wait()


@asynccontextmanager
async def nothing_commits(colony):
    stalled, go_on = threading.Event(), threading.Event()

    def stall(_):
        stalled.set()
        go_on.wait()

    await on_the_writer(colony, lambda _: None)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(on_the_writer, colony, stall)
        try:
            assert await trio.to_thread.run_sync(stalled.wait, PATIENCE)
            yield
        finally:
            go_on.set()


@asynccontextmanager
async def after_each_commit(colony, look):
    """Yields the list of what `look` returns. No other commit can begin while it runs."""
    seen = []

    def hook(*_):
        seen.append(look())
        return apsw.SQLITE_OK

    await on_the_writer(colony, lambda connection: connection.set_wal_hook(hook))
    yield seen
    await on_the_writer(colony, lambda connection: connection.set_wal_hook(None))


def committed(database, sql):
    with closing(open_reader(database)) as connection:
        return connection.execute(sql).fetchall()


def as_after_a_crash(root, copy):
    """Copy what a `kill -9` at this instant would leave."""
    shutil.copytree(root, copy, ignore=shutil.ignore_patterns("*.db", "*.db-*", "colony.lock"))
    for database in root.rglob("*.db"):
        with closing(open_reader(database)) as source:
            copy_database(source, copy / database.relative_to(root))
    return copy


def numbers(heard):
    return [one.body["n"] for one in heard]


async def test_cell_receives_a_message_only_after_its_commit(tmp_path):
    go = trio.Event()

    async def relay(self, delivery):
        if delivery.body["n"] == 1:
            await go.wait()
        return [Emission({}, delivery.body)]

    async with boot_probe(tmp_path, relay) as colony, trio.open_nursery() as nursery:
        await colony.call(numbered(0))  # Both cells are awake now, and need no thread to go on.
        await colony.post(numbered(1))
        async with nothing_commits(colony):
            go.set()
            nursery.start_soon(colony.post, numbered(2), "/sink")
            await trio.testing.wait_all_tasks_blocked()
            early = numbers(colony.heard)
        assert early == [0]
        assert sorted(numbers([await colony.next() for _ in range(3)])) == [0, 1, 2]


async def test_end_of_a_delivery_and_its_emissions_are_one_commit(tmp_path, one_entry_a_commit):
    async def twice(self, delivery):
        return [Emission({}, delivery.body)] * 2

    def unfinished_and_emitted():
        sql = """SELECT
            (SELECT count(*) FROM deliveries JOIN message_log USING (seq) WHERE to_path = '/cell'),
            (SELECT count(*) FROM message_log WHERE to_path = '/sink')"""
        return committed(tmp_path / "colony.db", sql)[0]

    async with boot_probe(tmp_path, twice) as colony:
        async with after_each_commit(colony, unfinished_and_emitted) as states:
            await colony.send(numbered(0))
        assert set(states) - {(0, 0)} == {(1, 0), (0, 2)}
        assert (0, 0) not in states[states.index((1, 0)) :]


async def test_once_write_is_not_repeated_if_its_end_was_never_committed(tmp_path):
    go, both_written = trio.Event(), trio.Event()

    async def insert(self, delivery):
        def work(connection):
            connection.execute("CREATE TABLE IF NOT EXISTS rows (n)")
            connection.execute("INSERT INTO rows VALUES (?)", (delivery.body["n"],))

        await go.wait()
        await self.context.db.once(delivery, 0, work)
        if delivery.body["n"] == 1:  # This write also cleared the receipts that were released.
            both_written.set()
        return [Emission({}, delivery.body)]

    async with boot_probe(tmp_path / "live", insert, replay=Replay.ONCE) as colony:
        traces = [await colony.post(numbered(n)) for n in range(2)]
        async with nothing_commits(colony):
            go.set()
            await reached(both_written)
            crashed = as_after_a_crash(tmp_path / "live", tmp_path / "crashed")

    async with boot(crashed, {"probe": probe_type(insert, replay=Replay.ONCE)}) as colony:
        await colony.settle(traces[-1])
        assert numbers(colony.heard) == [0, 1]
    assert committed(crashed / "main/cell/cell.db", "SELECT n FROM rows") == [(0,), (1,)]


async def test_work_finished_on_a_full_disk_is_committed_once_there_is_room(tmp_path):
    go, finished, full, handled = trio.Event(), trio.Event(), threading.Event(), []

    async def relay(self, delivery):
        await go.wait()
        handled.append(delivery.body["n"])
        finished.set()
        return [Emission({}, delivery.body)]

    def need_room():
        if full.is_set():
            raise apsw.FullError("database or disk is full")

    def watch_the_disk(connection):
        connection.create_scalar_function("need_room", need_room)
        connection.execute(
            "CREATE TEMP TRIGGER disk BEFORE INSERT ON message_log BEGIN SELECT need_room(); END"
        )

    async with boot_probe(tmp_path, relay) as colony:
        await on_the_writer(colony, watch_the_disk)
        trace_id = await colony.post(numbered(0))
        full.set()
        go.set()
        await reached(finished)
        await trio.testing.wait_all_tasks_blocked()
        # The journal keeps order, so by this refusal it has also tried the finished work.
        with pytest.raises(journal.JournalUnavailable, match="disk is full"):
            await colony.post(numbered(1))
        full.clear()
        assert [row["to_path"] for row in await colony.trace(trace_id)] == ["/cell", "/sink"]
        await colony.settle(trace_id)
        assert (handled, numbers(colony.heard)) == ([0], [0])


async def test_postponed_message_stays_ahead_of_later_ones(tmp_path):
    all_queued, outages = trio.Event(), [Postponed("the database is locked")]

    async def relay(self, delivery):
        await all_queued.wait()
        if outages:
            raise outages.pop()
        return [Emission({}, delivery.body)]

    async with boot_probe(tmp_path, relay) as colony:
        for n in range(3):
            await colony.post(numbered(n))
        all_queued.set()
        assert numbers([await colony.next() for _ in range(3)]) == [0, 1, 2]


def write_pair(root):
    """`/old` and `/new` are both wired, so a swap of the two changes no folder."""
    wiring = hive(edge(".", "./old"), edge("./old", "./sink"), edge(".", "./new", "false"))
    nodes = {"/old": cell("probe"), "/new": cell("probe"), "/sink": cell("sink")}
    return write_tree(root, {"/": wiring, **nodes})


async def swap_the_pair(colony):
    swap = {"match": {"name": "old"}, "with": {"name": "new"}}
    verdict = await colony.mutate({"swap_nodes": [swap]})
    assert verdict["mutation"]["outcome"] == "committed", verdict


async def test_message_in_hand_is_not_delivered_again_when_its_cell_inherits_mail(tmp_path):
    handled, began, go = [], [trio.Event() for _ in range(3)], [trio.Event() for _ in range(3)]

    async def hold(self, delivery):
        handled.append(number := delivery.body["n"])
        began[number].set()
        await go[number].wait()
        return []

    kind = probe_type(hold, lifetime=Lifetime.STATELESS, concurrency=2)
    async with boot(write_pair(tmp_path), {"probe": kind}) as colony:
        for number in range(3):
            await colony.post(numbered(number), "/new")
        await reached(began[1])
        await swap_the_pair(colony)  # The heir reads its mail from the journal again.
        go[1].set()
        await until(lambda: len(handled) > 2)
        for event in go:
            event.set()
        assert handled == [0, 1, 2]


async def test_mail_follows_a_swap_after_a_crash_at_any_commit(tmp_path, one_entry_a_commit):
    live, parked, copies = write_pair(tmp_path / "live"), trio.Event(), []

    async def only_the_heir_answers(self, delivery):
        if self.context.address == "/new":
            return [Emission({}, delivery.body)]
        self.context.park(delivery)
        parked.set()
        return []

    def crash_if_swapped():
        if committed(live / "colony.db", "SELECT 1 FROM edges WHERE from_path = '/new'"):
            copies.append(as_after_a_crash(live, tmp_path / f"crashed-{len(copies)}"))

    types = {"probe": probe_type(only_the_heir_answers)}
    async with boot(live, types) as colony:
        trace_id = await colony.post(numbered(0), "/")
        await reached(parked)
        async with after_each_commit(colony, crash_if_swapped):
            await swap_the_pair(colony)

    assert copies
    for crashed in copies:
        async with boot(crashed, types) as colony:
            await colony.settle(trace_id)
            assert await causes(colony) == [], crashed.name
            last = (await colony.trace(trace_id))[-1]
            assert (last["from_path"], last["to_path"]) == ("/new", "/sink"), crashed.name


@pytest.mark.parametrize(("durability", "level"), [("normal", 1), ("full", 2)])
async def test_durability_decides_how_sqlite_syncs(tmp_path, durability, level):
    async def report(self, delivery):
        return [Emission({}, numbered(await self.context.db.read(synchronous)))]

    def synchronous(connection):
        return connection.execute("PRAGMA synchronous").get

    async with boot_probe(tmp_path, report, settings={"durability": durability}) as colony:
        assert await on_the_writer(colony, synchronous) == level
        assert (await colony.call(numbered(0))).body["n"] == level


async def test_overflow_is_capped_in_bytes(tmp_path):
    go = trio.Event()

    async def relay(self, delivery):
        await go.wait()
        return [Emission({}, numbered(delivery.body["n"]))]

    def large(n):
        return numbered(n) | {"padding": "x" * 4000}

    settings = {"mailbox_default_capacity": 1, "mailbox_overflow_cap_bytes": 10_000}
    async with boot_probe(tmp_path, relay, settings=settings) as colony:
        traces = [await colony.post(large(n)) for n in range(5)]
        go.set()
        for trace_id in traces:
            await colony.settle(trace_id)
        assert await causes(colony) == ["mailbox_full"] * 2
        await colony.call(large(5))  # Finished mail no longer counts.
        assert numbers(colony.heard) == [0, 1, 2, 5]
