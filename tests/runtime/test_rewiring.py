"""Mutations against a running colony: what reaches the disk, the database and the cells."""

import json
import shutil

import pytest
import trio

from colony.model.ids import NIL
from colony.runtime.core.faults import NotFound
from colony.runtime.disk.boot import BootError
from colony.runtime.rewiring import executor
from colony.runtime.rewiring.verdicts import Gate, Origin, Verdict
from tests.runtime.rewiring_support import (
    files_under,
    insert,
    shape,
    store,
    stored_ids,
    write_seed,
    write_shop,
)
from tests.support.colony import boot
from tests.support.trees import cell, edge, hive, write_template, write_tree


def add(name, template="box", **keys):
    return {"add_nodes": [{"name": name, "template": template, **keys}]}


def move(name, to):
    return {"move_nodes": [{"match": {"name": name}, "to": to}]}


async def commit(colony, diff, **keys):
    verdict = (await colony.mutate(diff, **keys))["mutation"]
    assert verdict["outcome"] == "committed", verdict
    return verdict


async def everything(colony):
    tables = ("registry", "edges", "hive_scopes", "templates", "pending_finishes")
    rows = [await colony.rows(f"SELECT * FROM {table}") for table in tables]
    return rows, files_under(colony.runtime.services.layout.root), colony.runtime.topology


@pytest.mark.parametrize("durability", ["normal", "full"])
async def test_a_new_cell_is_seeded_takes_mail_and_is_there_after_a_restart(tmp_path, durability):
    async with boot(write_shop(tmp_path, {"durability": durability})) as colony:
        diff = add("deep/new") | {"add_edges": [edge("./deep/new", "./sink")]}
        assert (await commit(colony, diff))["graph_version"] == 1
        await colony.call(insert("a"), "/deep/new")
        topology = colony.runtime.topology
    assert stored_ids(tmp_path / "main/deep/new") == ["seeded", "a"]
    assert not (tmp_path / ".staging").exists()
    async with boot(tmp_path) as colony:
        assert colony.runtime.topology == topology


async def test_no_value_from_env_is_stored_or_shown(tmp_path):
    write_template(
        write_shop(tmp_path), "keyed", {"": cell("sink", {"key": "", "tag": "${ctx.t}"})}
    )
    async with boot(tmp_path) as colony:
        (tmp_path / ".env").write_text("KEY=hunter2")
        await commit(colony, add("a", "keyed", override_params={"key": "${KEY}"}), ctx={"t": "x"})
        assert colony.runtime.topology.nodes["/a"].config.params == {"key": "hunter2", "tag": "x"}
        for diff in (
            {"add_edges": [edge("./a", "./${KEY}")]},
            add("b", override_params={"query_timeout_ms": "${KEY}"}),
        ):
            verdict = await colony.mutate(diff)
            assert verdict["mutation"]["outcome"] == "rejected"
            assert "hunter2" not in json.dumps(verdict)
    for path in tmp_path.rglob("*"):
        assert path.name == ".env" or path.is_dir() or b"hunter2" not in path.read_bytes(), path


async def test_a_late_refusal_changes_nothing_and_the_preview_foresees_it(tmp_path):
    write_shop(tmp_path)
    write_seed(write_template(tmp_path, "bad-seed", {"": store()}), '{"schema": {"id": "text"}}\n[')
    write_seed(write_template(tmp_path, "clock", {"": cell("timer", {"schedules": []})}))
    also = move("db", "moved") | {
        "seed_rows": [{"target": "ok", "table": "rows", "rows": [{"id": "r"}]}]
    }
    cases = [
        ({"name": "a", "template": "bad-seed"}, "seed/rows.jsonl: line 2"),
        ({"name": "a", "template": "clock"}, "takes no seed"),
        ({"name": "x" * 300, "template": "box"}, "name"),
        ({"name": "sink/cell.db", "template": "box"}, "name"),
    ]
    async with boot(tmp_path) as colony:
        await colony.call(insert("a"), "/")
        before = await everything(colony)
        for entry, hint in cases:
            diff = also | {"add_nodes": [{"name": "ok", "template": "box"}, entry]}
            preview = await colony.runtime.rewirer.preview({"diff": diff})
            verdict = (await colony.mutate(diff))["mutation"]
            assert verdict["error_code"] == "schema" and hint in verdict["details"]
            assert str(tmp_path) not in verdict["details"]
            assert (preview.outcome, preview.document) == (
                "rejected",
                {"mutation": verdict | {"id": None}},
            )
            assert await everything(colony) == before
        log = (await colony.runtime.rewirer.history())["mutations"]
        assert [row["status"] for row in log] == ["rejected"] * len(cases)


async def test_a_preview_replays_real_traffic_and_writes_nothing(tmp_path):
    async with boot(write_shop(tmp_path)) as colony:
        for row_id in "abc":
            await colony.call(insert(row_id), "/")
        before = await everything(colony)
        diff = add("new") | {"remove_edges": [{"match": edge("./db", "./sink")}]}
        plan = (await colony.runtime.rewirer.preview({"diff": diff}, replay=100)).document["plan"]
        assert (plan["nodes_added"], plan["graph_version"]) == (["/new"], 0)
        assert (plan["replay"]["emissions"], plan["replay"]["newly_dead"]) == (6, 3)
        assert await everything(colony) == before
        assert await colony.rows("SELECT * FROM mutation_log") == []


async def test_rows_are_seeded_once_into_a_store_that_is_awake(tmp_path):
    async with boot(write_shop(tmp_path)) as colony:
        await colony.call(insert("a"), "/")
        rows = [{"id": "a"}, {"id": "b"}, {"id": "b"}]
        for _ in range(2):
            await commit(colony, {"seed_rows": [{"target": "db", "table": "rows", "rows": rows}]})
        await colony.call(insert("c"), "/")
    assert stored_ids(tmp_path / "main/db") == ["a", "b", "c"]


async def test_a_manifest_stops_at_its_first_refusal_unless_it_is_atomic(tmp_path):
    entries = [{"diff": add("a")}, {"diff": add("b", "absent")}, {"diff": add("c")}]
    async with boot(write_shop(tmp_path)) as colony:
        submit = colony.runtime.rewirer.submit
        for atomic, applied in ((True, 0), (False, 1)):
            verdict = await submit({"manifest": entries, "atomic": atomic})
            stopped = verdict.document["manifest"]
            assert (verdict.outcome, stopped["error_code"]) == ("rejected", "template_missing")
            assert (stopped["applied"], stopped["failed_at"], stopped["remaining"]) == (
                applied,
                2,
                1,
            )
            assert (tmp_path / "main/a").exists() == bool(applied)
        malformed = (await submit({"manifest": []})).document["manifest"]
        assert (malformed["applied"], malformed["error_code"]) == (0, "schema")
        stale = await submit({"manifest": entries[2:], "if_graph_version": 0})
        assert stale.document["manifest"]["error_code"] == "stale_graph_version"


async def test_two_cells_trade_places_in_one_atomic_manifest(tmp_path):
    async with boot(write_shop(tmp_path)) as colony:
        await colony.call(insert("first"), "/")
        await commit(colony, add("other"))
        chain = [{"diff": move(*pair)} for pair in (("db", "t"), ("other", "db"), ("t", "other"))]
        verdict = await colony.runtime.rewirer.submit({"manifest": chain, "atomic": True})
        assert verdict.document["manifest"]["applied"] == 3
        await colony.call(insert("second"), "/")
    assert stored_ids(tmp_path / "main/other") == ["first", "second"]
    assert stored_ids(tmp_path / "main/db") == ["seeded"]


async def test_a_repeated_request_gets_its_first_verdict_and_builds_nothing(tmp_path):
    manifest = {"manifest": [{"diff": add("${uuid7:a}")}, {"diff": add("${uuid7:b}")}]}
    requests = [
        (manifest, Origin(message_id="m1")),
        (manifest["manifest"][0], Origin(message_id="m2")),
    ]
    write_shop(tmp_path)
    verdicts = []
    for _ in range(2):
        async with boot(tmp_path) as colony:
            verdicts.append([await colony.runtime.rewirer.submit(*request) for request in requests])
            assert len(colony.runtime.topology.nodes) == 6
    assert verdicts[0] == verdicts[1]


async def test_undo_restores_the_graph_across_a_restart_and_keeps_the_data(tmp_path):
    swap = {"swap_nodes": [{"match": {"name": "db"}, "with": {"name": "new", "template": "box"}}]}
    async with boot(write_shop(tmp_path)) as colony:
        before = shape(colony.runtime.topology)
        swapped = await commit(colony, swap)
        await colony.call(insert("a"), "/")
    async with boot(tmp_path) as colony:
        rewirer = colony.runtime.rewirer
        undone = (await rewirer.undo(swapped["id"])).document["mutation"]
        assert shape(colony.runtime.topology)["edges"] == before["edges"]
        await colony.call(insert("b"), "/")
        log = (await rewirer.history())["mutations"]
        assert [(r["kind"], r["undone_by"]) for r in log] == [
            ("mutation", undone["id"]),
            ("undo", None),
        ]
        assert (await rewirer.history(limit=1, newest=True))["mutations"] == log[1:]
        with pytest.raises(NotFound):
            await rewirer.undo(NIL)
    assert stored_ids(tmp_path / "main/new~undone") == ["seeded", "a"]
    assert stored_ids(tmp_path / "main/db") == ["b"]


async def test_an_undo_names_the_later_mutation_in_its_way(tmp_path):
    async with boot(write_shop(tmp_path)) as colony:
        first = await commit(colony, add("a"))
        later = await commit(colony, {"add_edges": [edge("./a", "./sink")]})
        verdict = (await colony.runtime.rewirer.undo(first["id"])).document["mutation"]
        assert verdict["error_code"] == "undo_conflict" and later["id"] in verdict["details"]


async def test_prune_moves_an_unwired_cell_to_the_trash(tmp_path):
    async with boot(write_shop(tmp_path)) as colony:
        await colony.call(insert("a"), "/")
        assert (await colony.runtime.rewirer.prune("/db")).outcome == "rejected"
        await commit(colony, {"remove_nodes": [{"match": {"name": "db"}}]})
        trash = (await colony.runtime.rewirer.prune("/db")).document["mutation"]["trash"]
    assert stored_ids(tmp_path / trash / "db") == ["a"]
    async with boot(tmp_path) as colony:
        assert set(colony.runtime.topology.nodes) == {"/", "/sink"}


async def test_the_library_follows_mutations_and_rescans(tmp_path):
    files = {
        "template.json": '{"name": "made", "version": "1.0.0"}',
        "config.json": json.dumps(store()),
    }
    async with boot(write_shop(tmp_path)) as colony:
        rewirer = colony.runtime.rewirer
        await commit(
            colony, {"add_templates": [{"name": "made", "files": files}]} | add("m", "made")
        )
        await commit(colony, add("b", override_params={"query_timeout_ms": 5}))
        [box] = (await rewirer.templates(name="box", cell_type="store"))["templates"]
        assert box["used_by"] == ["/b"] and box["filesystem_path"].endswith("local/box@1.0.0")
        assert "query_timeout_ms" in json.dumps(await rewirer.drift())

        late = write_template(tmp_path, "late", {"": store()})
        assert (await colony.mutate(add("l", "late")))["mutation"][
            "error_code"
        ] == "template_missing"
        assert (await rewirer.rescan()).document == {"rescan": {"status": "ok"}}
        (late / "template.json").write_text("{")
        assert (await rewirer.rescan()).outcome == "rejected"
        shutil.rmtree(late)
        assert (await colony.mutate(add("l", "late")))["mutation"][
            "error_code"
        ] == "template_missing"
        assert await colony.rows("SELECT * FROM templates WHERE name = 'late'") == []
    async with boot(tmp_path) as colony:
        await commit(colony, add("again", "made@1.0.0"))


async def test_each_boot_and_each_committed_request_sends_one_receipt(tmp_path):
    async with boot(write_shop(tmp_path, {"mutation_receipts": {"to": "/sink"}})) as colony:
        assert (await colony.next()).hop["mutation_id"] == NIL
        await colony.mutate(add("a", "absent"))
        single = await commit(colony, {})
        several = await colony.runtime.rewirer.submit({"manifest": [{}, {}]})
        first, second = (await colony.next()).hop, (await colony.next()).hop
        assert (first["form"], first["mutation_id"]) == ("single", single["id"])
        assert second["mutation_ids"] == several.document["manifest"]["ids"]


async def test_a_draining_colony_refuses_and_logs_nothing(tmp_path):
    async with boot(write_shop(tmp_path)) as colony:
        await colony.runtime.drain()
        assert (await colony.mutate(add("a")))["mutation"]["error_code"] == "shutdown_draining"
        assert await colony.rows("SELECT * FROM mutation_log") == []


async def test_a_failed_cell_stays_failed_until_a_mutation_names_it(tmp_path):
    write_tree(
        tmp_path, {"/": hive(edge(".", "./a"), edge(".", "./b")), "/a": store(), "/b": store()}
    )
    async with boot(tmp_path) as colony:
        await colony.rows("UPDATE registry SET status = 'failed'")
    async with boot(tmp_path) as colony:
        await commit(colony, move("a", "c"))
        statuses = await colony.rows("SELECT path, status FROM registry ORDER BY path")
        assert statuses == [{"path": "/b", "status": "failed"}, {"path": "/c", "status": "active"}]


async def test_a_gate_may_hold_a_plan_or_write_with_its_commit(tmp_path):
    told = []

    class OperatorsOnly(Gate):
        async def judge(self, attempt, plan):
            held = {"outcome": "held", "id": attempt.id, "gate": list(plan.nodes_added)}
            return Verdict.of("mutation", held) if attempt.origin.agent else None

        def record(self, connection, attempt, plan):
            connection.execute("INSERT INTO meta VALUES ('judged', ?)", (attempt.id,))

        def switched(self, attempt, plan):
            told.append(colony.runtime.topology is plan.topology)

    async with boot(write_shop(tmp_path)) as colony:
        colony.runtime.rewirer.gate = OperatorsOnly()
        held = await colony.runtime.rewirer.submit({"diff": add("a")}, Origin(agent="eve"))
        assert (held.outcome, held.document["mutation"]["gate"]) == ("held", ["/a"])
        assert not (tmp_path / "main/a").exists()
        passed = await commit(colony, add("a"))
        assert await colony.rows("SELECT value FROM meta WHERE key = 'judged'") == [
            {"value": passed["id"]}
        ]
        assert told == [True]


async def test_a_finish_that_the_disk_refuses_stops_the_colony_and_the_boot_completes_it(tmp_path):
    class InTheWay(Gate):
        async def judge(self, attempt, plan):
            return None

        def record(self, connection, attempt, plan):
            (tmp_path / "main/moved/litter").mkdir(parents=True)

    with pytest.raises(
        executor.RollForwardFailed, match=r"main/moved: mutation .* cannot be finished"
    ):
        async with boot(write_shop(tmp_path)) as colony:
            await colony.call(insert("a"), "/")
            colony.runtime.rewirer.gate = InTheWay()
            await colony.mutate(move("db", "moved"))
            await trio.sleep_forever()
    shutil.rmtree(tmp_path / "main/moved")
    async with boot(tmp_path) as colony:
        await colony.call(insert("b"), "/")
    assert stored_ids(tmp_path / "main/moved") == ["a", "b"]


async def test_a_script_file_is_read_at_each_boot_and_survives_a_retune(tmp_path):
    write_tree(tmp_path, {"/a": cell("sink", {"n": 1}) | {"script_file": "step.py"}})
    with pytest.raises(BootError, match=r"main/a/config\.json: script_file: .* 'step\.py'"):
        async with boot(tmp_path):
            pass
    for n, script in ((1, "first"), (2, "edited")):
        (tmp_path / "main/a/step.py").write_text(script)
        async with boot(tmp_path) as colony:
            params = colony.runtime.topology.nodes["/a"].config.params
            assert params == {"n": n, "script_inline": script}
            retune = {"match": {"name": "a"}, "with": {"params": {"n": n + 1}}}
            await commit(colony, {"replace_nodes": [retune]})
