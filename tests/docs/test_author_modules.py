import re
import subprocess
import sys
from pathlib import Path

from tools.check_cell_imports import FOR_AUTHORS

MANUAL = Path(__file__).parents[2] / "docs/writing-a-cell-type.md"


def test_manual_names_every_module_that_built_in_types_may_import():
    assert set(FOR_AUTHORS) <= set(re.findall(r"`(colony[\w.]*)`", MANUAL.read_text()))


def test_a_helper_does_not_load_the_libraries_of_the_others():
    light = set(FOR_AUTHORS) - {"colony.toolkit.http", "colony.toolkit.sealed"}
    script = f"import sys, {', '.join(light)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"httpx2", "nacl", "nats"} & set(loaded)
