"""SIGKILL at each step of a deploy, and of its undo, leaves the old version or the new one."""

import json
import sys
from pathlib import Path

import pytest
import trio

from colony.storage.project import write_files
from tests.deploy.test_deploys import INSERT, NOTES, SELECT, SINK
from tests.support.colony import boot
from tests.support.projects import bundle, deploy, deployed, exported, graph_of
from tests.support.trees import cell, edge, hive

TEMPLATE = {"templates/t/template.json": {"name": "t"}, "templates/t/config.json": SINK}
OLD = bundle(
    {
        "/": hive(edge("./a", "./out"), edge(".", "./gone")),
        "/a": NOTES,
        "/out": SINK,
        "/gone": SINK,
    },
    {"main/a/kept.txt": "one", "main/a/lib/gone.txt": "x"},
)
NEW = bundle(
    {
        "/": hive(edge("./b", "./out"), edge(".", "./new")),
        "/b": cell("store", NOTES["params"] | {"query_timeout_ms": 9000}, moved_from="./a"),
        "/out": SINK,
        "/new": SINK,
    },
    {"main/b/kept.txt": "two", "main/b/new.txt": "y", "checks.py": "", **TEMPLATE},
)


@pytest.mark.parametrize("undoing", [False, True])
async def test_kill_at_each_step_leaves_one_version_whole(tmp_path, undoing):
    root, versions = tmp_path / "root", []
    async with deployed(tmp_path / "reference", OLD) as colony:
        versions.append((graph_of(colony), OLD.files, "/a"))
        await deploy(colony, NEW)
        versions.append((graph_of(colony), NEW.files, "/b"))
    async with deployed(root, OLD) as colony:
        await colony.call(INSERT, "/a")
        if undoing:
            await deploy(colony, NEW)
    write_files(tmp_path / "project", NEW.files)
    request = {"undo": "last"} if undoing else {"project": str(tmp_path / "project")}
    crasher = await trio.run_process(
        [sys.executable, "-m", "tests.faults.mutation_crasher"],
        stdin=json.dumps([str(root), request]).encode(),
        capture_stdout=True,
        cwd=Path(__file__).parents[2],
    )
    steps, found = crasher.stdout.decode().split(), []
    assert {"committing", "move", "place", "delete", "root", "done"} <= set(steps)
    for number in range(len(steps)):
        async with boot(Path(f"{root}-{number}")) as colony:
            store = "/a" if "/a" in colony.runtime.topology.nodes else "/b"
            state = (graph_of(colony), (await exported(colony)).files, store)
            assert state in versions, steps[number]
            assert "kept" in (await colony.call(SELECT, store)).text
            found.append(versions.index(state) != undoing)
    assert found == sorted(found) and not found[0] and found[-1]
