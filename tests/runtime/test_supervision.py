import errno
import resource

import pytest
import trio
import trio.testing
from attrs import frozen

from colony.cell import Emission, Lifetime, Replay, param
from colony.runtime.delivery.ingress import IngressRefused
from colony.storage.lease import LeaseError
from tests.runtime.probe import (
    boot_probe,
    causes,
    echo,
    numbered,
    probe_type,
    state_reached,
    supervisor_of,
)
from tests.support.colony import boot, boot_cell
from tests.support.trees import cell, edge, hive, says, write_tree

NO_DRAIN = {"shutdown_drain_timeout_ms": 0}


async def crash_on_odd(self, delivery):
    if delivery.body["n"] % 2:
        raise RuntimeError("odd")
    return await echo(self, delivery)


@pytest.mark.parametrize("lifetime", list(Lifetime))
async def test_crash_costs_the_message_in_hand_and_no_other(tmp_path, lifetime):
    async with boot_probe(tmp_path, crash_on_odd, lifetime=lifetime) as colony:
        for trace_id in [await colony.post(numbered(n)) for n in range(5)]:
            await colony.settle(trace_id)
        assert [heard.body["n"] for heard in colony.heard] == [0, 2, 4]
        dead = await colony.dead_letters()
        assert [(d["error_code"], d["detail"]) for d in dead] == [
            ("cell_crashed", "RuntimeError: odd")
        ] * 2


async def test_cell_past_its_restart_limit_stays_failed_across_a_reboot(tmp_path):
    config = cell("probe", restart_limit=1)
    async with boot_probe(tmp_path, crash_on_odd, config=config) as colony:
        for trace_id in [await colony.post(numbered(n)) for n in (1, 1, 2)]:
            await colony.settle(trace_id)
    async with boot_probe(tmp_path, crash_on_odd, config=config) as colony:
        await colony.send(numbered(2))
        assert await causes(colony) == ["cell_crashed"] * 2 + ["cell_inactive"] * 2


async def test_crash_count_decays(tmp_path, mock_clock):
    mock_clock.rate = 1
    config = cell("probe", restart_limit=1, timeout=-1)
    async with boot_probe(tmp_path, crash_on_odd, config=config) as colony:
        for _ in range(3):
            await colony.send(numbered(1))
            await colony.call(numbered(2))
            mock_clock.jump(61)
        assert not supervisor_of(colony).failed


async def test_crash_report_holds_no_value_from_the_env_file(tmp_path, capsys):
    @frozen
    class Params:
        url: str = param(doc="")

    async def leak(self, delivery):
        raise RuntimeError(f"cannot reach {self.params.url}")

    types = {"probe": probe_type(leak, params_class=Params)}
    config, env = cell("probe", {"url": "${URL}"}), {"URL": "bot-hunter2"}
    async with boot_cell(tmp_path, config, env=env, cell_types=types) as colony:
        await colony.send(says("hi"))
        [dead] = await colony.dead_letters()
    assert dead["detail"] == "RuntimeError: cannot reach [redacted]"
    assert "hunter2" not in "".join(capsys.readouterr())


async def test_outage_keeps_the_message_and_never_fails_the_cell(tmp_path):
    faults = [OSError(errno.ENOSPC, "No space left on device")] * 2

    async def write(self, delivery):
        if faults:
            raise faults.pop()
        return await echo(self, delivery)

    async with boot_probe(tmp_path, write, config=cell("probe", restart_limit=0)) as colony:
        assert (await colony.call(says("kept"))).text == "kept"
        assert (await causes(colony), supervisor_of(colony).health.trouble) == ([], None)


async def test_message_timeout_replaces_a_stateful_cell(tmp_path):
    instances = []

    async def hang(self, delivery):
        instances.append(self)
        if delivery.body["n"]:
            await trio.sleep_forever()
        return await echo(self, delivery)

    async with boot_probe(tmp_path, hang, config=cell("probe", message_timeout=20)) as colony:
        await colony.post(numbered(1))
        await colony.call(numbered(0))
        assert await causes(colony) == ["message_timeout"]
    assert instances[0] is not instances[1]


@pytest.mark.parametrize("timing", [{"idle_timeout_ms": 30}, {"timeout": 1}])
async def test_idle_cell_closes_its_database_and_wakes_for_mail(tmp_path, timing):
    async with boot_probe(tmp_path, config=cell("probe", **timing)) as colony:
        assert supervisor_of(colony).status == "NotYetSpawned"
        for _ in range(2):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(state_reached, colony, "asleep")
                nursery.start_soon(colony.call, says("hi"))
            assert supervisor_of(colony).status == "Asleep"
            assert not (tmp_path / "main/cell/cell.db-wal").exists()


async def test_more_cells_than_descriptors_all_get_their_mail(tmp_path):
    names = [f"c{n}" for n in range(150)]
    edges = [e for n in names for e in (edge(".", n), edge(n, "sink"))]
    nodes = {"/": hive(*edges), "/sink": cell("sink")} | {f"/{n}": cell("probe") for n in names}
    with_a_task = []

    async def handle(self, delivery):
        with_a_task.append(sum(host.running for host in colony.runtime.supervisors.by_id.values()))
        return [Emission({}, delivery.body)]

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        async with boot(write_tree(tmp_path, nodes), {"probe": probe_type(handle)}) as colony:
            assert len(await colony.send(says("hi"), "/")) == len(names)
            assert len(with_a_task) == len(names)
            assert max(with_a_task) <= 2 * 256 // 8
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


async def interrupt(root, replay, *, post):
    """Boot, and stop the colony while the cell holds a message. Returns that message's id."""
    begun, ids = trio.Event(), []

    async def begin(self, delivery):
        def count(connection):
            connection.execute("CREATE TABLE IF NOT EXISTS runs (n); INSERT INTO runs VALUES (1)")

        await self.context.db.once(delivery, 0, count)
        ids.append(delivery.message.id)
        begun.set()
        await trio.sleep_forever()

    async with boot_probe(root, begin, replay=replay, settings=NO_DRAIN) as colony:
        if post:
            await colony.post(says("first"))
            await colony.post(says("second"))
        await begun.wait()
    return ids[0]


async def test_unfinished_delivery_resumes_with_its_id_and_its_write_is_not_repeated(tmp_path):
    first = await interrupt(tmp_path, Replay.ONCE, post=True)
    assert await interrupt(tmp_path, Replay.ONCE, post=False) == first

    async def report(self, delivery):
        runs = await self.context.db.read(lambda c: c.execute("SELECT count(*) FROM runs").get)
        return [Emission({"runs": runs}, delivery.body)]

    async with boot_probe(tmp_path, report) as colony:
        heard = [await colony.next(), await colony.next()]
        assert [(h.text, h.hop["runs"]) for h in heard] == [("first", 1), ("second", 1)]


async def test_started_command_is_not_run_again_unasked(tmp_path):
    await interrupt(tmp_path, Replay.ASK, post=True)
    async with boot_probe(tmp_path, replay=Replay.ASK) as colony:
        assert (await colony.next()).text == "second"
        assert await causes(colony) == ["interrupted"]


async def test_only_the_started_delivery_exhausts_its_replays(tmp_path):
    for run in range(4):
        await interrupt(tmp_path, Replay.REPEAT, post=run == 0)
    async with boot_probe(tmp_path) as colony:
        assert (await colony.next()).text == "second"
        assert await causes(colony) == ["replay_exhausted"]


async def test_drain_finishes_follow_ups_and_refuses_new_work(tmp_path):
    go = trio.Event()

    async def wait(self, delivery):
        await go.wait()
        return await echo(self, delivery)

    async with boot_probe(tmp_path, wait) as colony, trio.open_nursery() as nursery:
        await colony.post(says("under way"))
        nursery.start_soon(colony.runtime.drain)
        await trio.testing.wait_all_tasks_blocked()
        with pytest.raises(IngressRefused, match="shutting down"):
            await colony.post(says("late"))
        go.set()
    assert [heard.text for heard in colony.heard] == ["under way"]


async def test_second_daemon_on_a_root_is_refused(tmp_path):
    async with boot_probe(tmp_path):
        with pytest.raises(LeaseError, match="already running"):
            async with boot_probe(tmp_path):
                pass


async def test_an_outage_uses_up_no_replays_of_mail_from_before_the_boot(tmp_path):
    outages = [errno.EMFILE] * 3

    async def handle(self, delivery):
        if outages:
            raise OSError(outages.pop(), "Too many open files")
        return await echo(self, delivery)

    async with boot_probe(tmp_path, handle) as colony:
        await colony.runtime.supervisors.set_paused(supervisor_of(colony).node, True)
        trace_id = await colony.post(says("hi"))
    async with boot_probe(tmp_path, handle) as colony:
        await colony.runtime.supervisors.set_paused(supervisor_of(colony).node, False)
        await colony.runtime.traces.settled(trace_id)
        assert (await causes(colony), len(colony.heard)) == ([], 1)


async def test_a_crash_shows_no_env_value_that_is_only_part_of_a_param(tmp_path):
    @frozen
    class Params:
        url: str

    async def handle(self, delivery):
        raise RuntimeError(f"no answer for {self.params.url.split('/')[3:]}")

    config = cell("probe", {"url": "https://example.com/${FIRST}/v1?key=${SECOND}&$${kept}"})
    env = {"FIRST": "first-secret", "SECOND": "second-secret"}
    types = {"probe": probe_type(handle, params_class=Params)}
    async with boot_cell(tmp_path, config, env=env, cell_types=types) as colony:
        await colony.send(says("hi"))
        [letter] = await colony.dead_letters()
    assert letter["detail"].endswith("for ['[redacted]', 'v1?key=[redacted]&${kept}']")
