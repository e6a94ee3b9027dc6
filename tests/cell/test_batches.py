from contextlib import closing

import apsw
import pytest
import trio
import trio.testing

from colony.cell import CellDb
from colony.cell.batches import Batcher


@pytest.fixture
def connection():
    with closing(apsw.Connection(":memory:")) as connection:
        connection.execute("CREATE TABLE numbers (n CHECK (n >= 0))")
        yield connection


def insert(number):
    return lambda c: c.execute("INSERT INTO numbers VALUES (?) RETURNING n", (number,)).get


def stored(connection):
    return sorted(n for (n,) in connection.execute("SELECT n FROM numbers"))


async def test_waiting_writes_share_a_commit_and_a_bad_one_fails_alone(connection):
    commits, results = [], {}
    connection.set_commit_hook(lambda: commits.append(1) or False)
    batcher = Batcher(CellDb(lambda: connection, trio.CapacityLimiter(1)).write)

    async def write(number):
        try:
            results[number] = await batcher.submit(insert(number))
        except apsw.ConstraintError:
            results[number] = "refused"

    async def write_all(numbers):
        async with trio.open_nursery() as nursery:
            for number in numbers:
                nursery.start_soon(write, number)

    await write_all(range(20))
    assert len(commits) == 1
    await write_all([*range(20, 40), -1, *range(40, 60)])
    assert results == {n: n for n in range(60)} | {-1: "refused"}
    assert stored(connection) == [*range(60)]


@pytest.mark.parametrize("cancelled", [1, 2])
async def test_a_caller_that_gives_up_writes_nothing_and_costs_the_others_nothing(
    connection, cancelled
):
    turn, scopes = trio.CapacityLimiter(1), [trio.CancelScope() for _ in range(4)]
    batcher = Batcher(CellDb(lambda: connection, turn).write)

    async def write(number):
        with scopes[number]:
            assert await batcher.submit(insert(number)) == number

    async with trio.open_nursery() as nursery, turn:
        for number in range(4):  # 0 has a batch of its own, and 1 leads the next
            nursery.start_soon(write, number)
            await trio.testing.wait_all_tasks_blocked()
        scopes[cancelled].cancel()
        await trio.testing.wait_all_tasks_blocked()
    assert stored(connection) == [n for n in range(4) if n != cancelled]
