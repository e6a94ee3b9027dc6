"""SIGKILL at each step of each operation leaves the old colony or the new one, whole."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from tests.runtime.rewiring_support import files_under, insert, shape, store, stored_ids, write_shop
from tests.support.colony import boot
from tests.support.trees import edge

MADE = {"template.json": '{"name": "made", "version": "1.0.0"}', "config.json": json.dumps(store())}
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def diff(operation, entry, **more):
    return {"diff": {operation: [entry], **more}}


def on(name, **keys):
    return {"match": {"name": name}, **keys}


REQUESTS = {
    "add_nodes": diff("add_nodes", {"name": "x/new", "template": "unit"}),
    "remove_nodes": diff("remove_nodes", on("db")),
    "swap_nodes": diff("swap_nodes", on("db", **{"with": {"name": "new", "template": "box"}})),
    "replace_cell": diff("replace_nodes", on("db", **{"with": {"template": "box"}})),
    "replace_hive": diff("replace_nodes", on("unit", **{"with": {"template": "unit@2.0.0"}})),
    "retune": diff("replace_nodes", on("db", **{"with": {"params": {"query_timeout_ms": 9000}}})),
    "move_nodes": diff("move_nodes", on("db", to="moved")),
    "edges": diff(
        "add_edges", edge("./db", "./spare"), remove_edges=[{"match": edge("./db", "./sink")}]
    ),
    "add_templates": diff("add_templates", {"name": "made", "files": MADE}),
    "seed_rows": diff("seed_rows", {"target": "db", "table": "rows", "rows": [{"id": "row"}]}),
    "chain_of_renames": {
        "atomic": True,
        "manifest": [
            diff("move_nodes", on(old, to=new))
            for old, new in (("db", "t"), ("spare", "db"), ("t", "spare"))
        ],
    },
    "undo": {"undo": "last"},
    "prune": {"prune": "/spare"},
    "from_a_message": {
        "as_message": {
            "manifest": [diff("add_nodes", {"name": n, "template": "box"}) for n in "ab"]
        }
    },
}


async def prepare(root):
    """A colony with data, a history, and a message that waits for the paused `/db`."""
    async with boot(write_shop(root)) as colony:
        await colony.call(insert("old"), "/")
        for name, template in (("unit", "unit@1.0.0"), ("spare", "box")):
            entry = {"name": name, "template": template, "birth": "inactive"}
            assert (await colony.mutate({"add_nodes": [entry]}))["mutation"]["graph_version"]
        await colony.runtime.supervisors.set_paused(colony.runtime.topology.nodes["/"], True)
        await colony.post(insert("queued"), "/")


async def recovered(root):
    """Boot, let the waiting mail run, and describe the colony without its ids and times."""
    async with boot(root) as colony:
        runtime = colony.runtime
        with trio.fail_after(60):
            while not runtime.dispatcher.requests.empty:
                await runtime.journal.write(lambda _: None)
        await runtime.supervisors.set_paused(runtime.topology.nodes["/"], False)
        await runtime.drain()
        state = shape(runtime.topology) | {
            "dead": [row["error_code"] for row in await colony.dead_letters()],
            "log": await colony.rows("SELECT kind, status FROM mutation_log"),
            "pending": await colony.rows("SELECT * FROM pending_finishes"),
            "templates": await colony.rows("SELECT name, version FROM templates ORDER BY 1, 2"),
        }
    return state | {
        "files": {UUID.sub("id", name) for name in files_under(root)},
        "rows": {
            UUID.sub("id", str(path.relative_to(root))): stored_ids(path.parent)
            for path in root.rglob("cell.db")
        },
    }


@pytest.fixture(scope="module")
def crasher():
    command = [sys.executable, "-m", "tests.faults.mutation_crasher"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as process:
        yield process
        process.kill()


@pytest.mark.parametrize("name", REQUESTS)
async def test_a_kill_at_any_step_leaves_the_old_colony_or_the_new(tmp_path, crasher, name):
    root = tmp_path / "colony"
    await prepare(root)
    print(json.dumps([str(root), REQUESTS[name]]), file=crasher.stdin, flush=True)
    steps = crasher.stdout.readline().split()
    assert steps[:4] == ["staged", "quiesced", "committing", "committed"]
    assert {"stopped", "finished", "switched"} < set(steps) and steps[-1] == "done"

    old = await recovered(Path(shutil.copytree(root, tmp_path / "untouched")))
    new = await recovered(Path(f"{root}-{len(steps) - 1}"))
    assert old != new
    rows = [row for ids in new["rows"].values() for row in ids]
    assert rows.count("old") == 1 and rows.count("queued") + new["dead"].count("cell_inactive") == 1
    for number, step in enumerate(steps[:-1]):
        # A request that came as a message is still queued, so the boot carries it out.
        whole = new if number >= steps.index("committed") or name == "from_a_message" else old
        assert await recovered(Path(f"{root}-{number}")) == whole, f"killed at {number}: {step}"
