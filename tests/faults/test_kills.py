import json
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("run", "kills", "done"),
    [
        ("kills", 3, ["inserts", "commands", "mutations"]),
        ("calls", 3, ["done", "paid", "mutations"]),
        ("agents", 2, ["turns", "paid", "refunded", "late_answers"]),
    ],
)
def test_random_kills_lose_nothing_and_double_nothing(request, run, kills, done):
    command = [sys.executable, "-m", f"tests.faults.{run}", "--kills", str(kills), "--seed", "1"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=request.config.rootpath)
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    assert all(report[name] > 0 for name in done), report
