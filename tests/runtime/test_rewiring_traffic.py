"""Mutations while messages flow, and mutations that cells send."""

from itertools import count

import pytest
import trio

from colony.cell import Emission
from colony.storage import pending_ops
from tests.runtime.probe import causes, probe_type, supervisor_of
from tests.runtime.rewiring_support import insert, store, stored_ids, write_shop
from tests.support.colony import boot
from tests.support.trees import cell, edge, hive, says, write_template, write_tree


async def test_200_swaps_and_moves_lose_repeat_and_reorder_no_message(tmp_path):
    async def relay(self, delivery):
        await trio.lowlevel.checkpoint()
        return [Emission({}, delivery.body)]

    wiring = hive(edge(".", "./r0"), edge("./r0", "./d0"), edge("./d0", "./sink"))
    nodes = {"/": wiring, "/r0": cell("probe"), "/d0": store(), "/sink": cell("sink")}
    write_template(write_tree(tmp_path, nodes), "relay", {"": cell("probe")})
    numbers, names, backlogs = count(), {"r": "r0", "d": "d0"}, []

    async with boot(tmp_path, {"probe": probe_type(relay)}) as colony:

        async def send_some():
            for _ in range(5):
                number = next(numbers)
                await colony.post(insert(str(number)), "/", context={"n": number})

        for step in range(1, 201):
            kind = "d" if step % 4 == 0 else "r"
            old, names[kind] = names[kind], f"{kind}{step}"
            entry = {"match": {"name": old}}
            if step % 2:
                diff = {
                    "swap_nodes": [entry | {"with": {"name": names[kind], "template": "relay"}}]
                }
            else:
                diff = {"move_nodes": [entry | {"to": names[kind]}]}
            async with trio.open_nursery() as nursery:
                nursery.start_soon(send_some)
                verdict = await colony.mutate(diff)
                backlogs.append(len(colony.heard) < step * 5)
            assert verdict["mutation"]["outcome"] == "committed", verdict
        await colony.next(lambda heard: heard.context["n"] == 999)
        assert await colony.dead_letters() == []

    assert any(backlogs), "no mutation met a message on its way"
    assert [heard.context["n"] for heard in colony.heard] == list(range(1000))
    assert stored_ids(tmp_path / "main" / names["d"]) == [str(n) for n in range(1000)]


def builder(diff, verdicts):
    async def handle(self, delivery):
        if "mutation" in delivery.body:
            verdicts.append(delivery.body["mutation"])
        if delivery.body != says("build"):
            return []
        return [Emission({}, {"diff": diff}, "/colony/mutations"), Emission({}, insert("needs it"))]

    return {"probe": probe_type(handle)}


async def test_a_message_behind_a_cells_mutation_takes_the_new_edge(tmp_path):
    diff = {
        "add_nodes": [{"name": "new", "template": "box"}],
        "add_edges": [edge("./builder", "./new"), edge("./new", "./sink")],
    }
    verdicts = []
    write_shop(tmp_path)
    write_tree(tmp_path, {"/builder": cell("probe")})
    async with boot(tmp_path, builder(diff, verdicts)) as colony:
        answer = await colony.call(says("build"), "/builder")
        [row] = (await colony.runtime.rewirer.history())["mutations"]
        assert (row["author"], row["trace_id"]) == ("/builder", answer.message.trace_id)
    assert stored_ids(tmp_path / "main/new") == ["seeded", "needs it"]
    assert [verdict["id"] for verdict in verdicts] == [row["id"]]


async def test_a_cell_can_move_itself_and_go_on_speaking(tmp_path):
    diff = {"move_nodes": [{"match": {"name": "builder"}, "to": "moved"}]}
    verdicts = []
    wiring = hive(edge("./builder", "./sink"))
    write_tree(tmp_path, {"/": wiring, "/builder": cell("probe"), "/sink": cell("sink")})
    async with boot(tmp_path, builder(diff, verdicts)) as colony:
        assert (await colony.call(says("build"), "/builder")).message.reply_to == "/moved"
    assert [verdict["outcome"] for verdict in verdicts] == ["committed"]


@pytest.mark.parametrize(("operation", "heir"), [("replace_nodes", "db"), ("swap_nodes", "next")])
async def test_a_pause_follows_the_mail_to_a_successor_and_back(tmp_path, operation, heir):
    successor = {"template": "box"} | ({"name": heir} if operation == "swap_nodes" else {})
    async with boot(write_shop(tmp_path)) as colony:
        await colony.runtime.supervisors.set_paused(supervisor_of(colony, "/db").node, True)
        trace_id = await colony.post(insert("waits"), "/")
        done = await colony.mutate({operation: [{"match": {"name": "db"}, "with": successor}]})
        assert colony.runtime.supervisors.paused == [f"/{heir}"]
    async with boot(tmp_path) as colony:
        assert supervisor_of(colony, f"/{heir}").paused
        assert (await colony.runtime.rewirer.undo(done["mutation"]["id"])).outcome == "committed"
        assert colony.runtime.supervisors.paused == ["/db"]
        assert (supervisor_of(colony, "/db").mailbox.depth, colony.heard) == (1, [])
        await colony.runtime.supervisors.set_paused(supervisor_of(colony, "/db").node, False)
        await colony.settle(trace_id)
    assert stored_ids(tmp_path / "main/db") == ["waits"]


@pytest.mark.parametrize("then", ["nothing", "restart", "crash"])
async def test_mail_for_an_empty_slot_follows_its_hive(tmp_path, then):
    ports = [{"name": "later", "slot": True, "unbound": "park"}]
    nodes = {
        "/": hive(edge("./front", "./team/later")),
        "/front": cell("probe"),
        "/team": hive(ports=ports),
    }
    write_template(write_tree(tmp_path, nodes), "ear", {"": cell("sink")})
    types = {"probe": probe_type()}

    async def fill():
        diff = {"add_nodes": [{"name": "later", "template": "ear"}]}
        assert (await colony.mutate(diff, "/crew"))["mutation"]["outcome"] == "committed"
        assert (await colony.next(patience=5)).text == "waits"

    async with boot(tmp_path, types) as colony:
        await colony.post(says("waits"), "/front")
        while not (before := await colony.rows("SELECT * FROM waiting")):
            pass
        move = {"match": {"name": "team"}, "to": "crew", "subtree": True}
        assert (await colony.mutate({"move_nodes": [move]}))["mutation"]["outcome"] == "committed"
        assert [row["queue"] for row in await colony.rows("SELECT * FROM waiting")] == [
            "/crew/later"
        ]
        if then == "nothing":
            await fill()
            return
        if then == "crash":  # what one leaves between the commit and the switch
            await colony.rows("REPLACE INTO waiting VALUES (?, ?, ?, ?)", *before[0].values())
            (tmp_path / ".staging/m").mkdir(parents=True)
            chores = [pending_ops.DiskOp("move", "/team", "/crew")]
            await colony.runtime.journal.write(lambda c: pending_ops.record(c, "m", chores, {}))
    async with boot(tmp_path, types) as colony:
        await fill()


async def test_a_redrive_to_a_cell_that_has_left_keeps_the_letter(tmp_path):
    async def handle(self, delivery):
        if self.context.address == "/b":
            raise RuntimeError("not now")
        return [Emission({}, delivery.body)] if delivery.body == says("keep me") else []

    nodes = {"/": hive(edge("./a", "./b")), "/a": cell("probe"), "/b": cell("probe")}
    async with boot(write_tree(tmp_path, nodes), {"probe": probe_type(handle)}) as colony:
        await colony.send(says("keep me"), "/a")
        await colony.mutate({"move_nodes": [{"match": {"name": "b"}, "to": "c"}]})
        await colony.runtime.dead_letters.redrive([1])
        assert await causes(colony) == ["unresolved_path"]
        assert "keep me" in (await colony.dead_letters())[0]["message_json"]


async def test_a_sources_mail_is_no_outsiders_after_a_restart(tmp_path):
    sources, broken = [], [True]

    async def handle(self, delivery):
        if self.context.address == "/team/source":
            sources.append(self.context)
        elif broken:
            raise RuntimeError(broken.pop())
        else:
            return [Emission({}, delivery.body)]
        return []

    inner = hive(edge(".", "./source"), edge("./source", "./a"), edge("./a", "./sink"), ports=[])
    nodes = {"/": hive(edge(".", "./team")), "/team": inner, "/team/sink": cell("sink")}
    write_tree(tmp_path, nodes | {"/team/source": cell("probe"), "/team/a": cell("probe")})
    async with boot(tmp_path, {"probe": probe_type(handle)}) as colony:
        await colony.runtime.supervisors.set_paused(supervisor_of(colony, "/team/a").node, True)
        await colony.send(says("wake"), "/")
        await sources[0].emit(Emission({}, says("tick")))
    async with boot(tmp_path, {"probe": probe_type(handle)}) as colony:
        [trace_id] = colony.runtime.traces.all_open()
        await colony.runtime.supervisors.set_paused(supervisor_of(colony, "/team/a").node, False)
        await colony.settle(trace_id)
        await colony.runtime.dead_letters.redrive([1])
        await colony.settle(trace_id)
        assert (await causes(colony), [heard.text for heard in colony.heard]) == ([], ["tick"])


@pytest.mark.parametrize("file", [".env", "main/db/config.json"])
async def test_seed_rows_are_refused_while_the_stores_config_cannot_be_read(tmp_path, file):
    write_tree(tmp_path, {"/db": store(schema={"rows": {"id": "${TYPE}"}})}, env={"TYPE": "text"})
    diff = {"seed_rows": [{"target": "db", "table": "rows", "rows": [{"id": "a"}]}]}
    async with boot(tmp_path) as colony:
        whole = (tmp_path / file).read_text()
        (tmp_path / file).write_text("")
        assert (await colony.mutate(diff))["mutation"]["outcome"] == "rejected"
        (tmp_path / file).write_text(whole)
        assert (await colony.mutate(diff))["mutation"]["outcome"] == "committed"
    assert stored_ids(tmp_path / "main/db") == ["a"]
