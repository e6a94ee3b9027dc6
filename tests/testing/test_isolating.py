import pytest

from colony.testing import boot
from tests.support.trees import cell, edge, hive, write_tree

SANDBOX = {"trust": "restricted", "filesystem": {"runtime": True}}
PASSES = "import json, sys; print(json.dumps(json.load(sys.stdin)['body']))"


def test_isolate_scripts_each_cell_that_could_act_and_runs_the_others(tmp_path):
    touched = tmp_path / "touched"
    acts = f"open({str(touched)!r}, 'w'); {PASSES}"
    nodes = {
        "/": hive(edge("./safe", "./acts"), edge("./acts", ".")),
        "/safe": cell("code", {"runner": "python3", "script_inline": PASSES, "sandbox": SANDBOX}),
        "/acts": cell("code", {"runner": "python3", "script_inline": acts}),
    }
    root = write_tree(tmp_path / "root", nodes)

    with boot(root, isolate=True) as colony, pytest.raises(AssertionError, match="cell /acts got"):
        colony.send("/safe", "hi")
    assert not touched.exists()

    with boot(root) as colony:
        colony.send("/safe", "hi")
    assert touched.exists()
