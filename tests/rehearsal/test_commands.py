"""From the command line and over HTTP, against the real daemon."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
import trio

from tests.rehearsal.shop import (
    CAREFUL,
    CHECKS,
    HASTY,
    KEY,
    TOKEN,
    clerk,
    refunds,
    retune,
    write_shop,
)
from tests.support.daemon import PATIENCE, Daemon, run_colony
from tests.support.openai_server import openai_server_thread
from tests.support.trees import cell, says, write_json


class Served(Daemon):
    verb = "serve"


@pytest.fixture
def shop(tmp_path):
    """A served project that has had five refunds. Its tools answer by themselves."""
    with openai_server_thread(default=clerk) as model:
        project = write_shop(tmp_path / "shop", model, "", door=None)
        orders = project / "main/orders/orders.py"
        orders.write_text(
            orders.read_text().replace("    headers =", "    return path\n    headers =")
        )
        with Served(project, "--no-auth") as daemon:
            for text in refunds(5):
                body = {"target": "/support", "body": says(text), "call": True}
                daemon.http.post(
                    "/messages?wait=60", json=body | {"headers": {"channel": text}}
                ).raise_for_status()
            daemon.model = model
            daemon.run = lambda *arguments: run_colony(*arguments, "--api", daemon.api)
            yield daemon


def version(shop):
    return shop.http.get("/colony/graph").json()["graph"]["graph_version"]


def test_a_harmful_project_is_shown_saved_as_a_test_and_not_deployed(shop):
    project, before = shop.root, version(shop)
    write_json(project / "main/support/config.json", cell("agent", {"instructions": HASTY}))

    shown = shop.run("rehearse", project, "--show", 1, "--save", project / "tests")
    assert shown.returncode == 1, shown.stderr
    assert shown.stdout.endswith("worse: looks_before_it_pays went from 100% to 0%\n")
    assert any(
        line.split() == ["order", '{"id":', '"5"}', "|", "refund", '{"id":', '"5"}']
        for line in shown.stdout.splitlines()
    )

    stopped = shop.run("deploy", project, "--rehearse", "--json")
    assert (stopped.returncode, version(shop)) == (1, before)
    assert json.loads(stopped.stdout).keys() >= {
        "turns", "same", "changed", "failed", "model_calls", "verdict", "checks", "examples"
    }  # fmt: skip

    [saved] = (project / "tests").iterdir()
    shop.model.requests.clear()
    played = run_colony("test", saved)
    assert (played.returncode, shop.model.requests) == (0, []), played.stdout + played.stderr
    write_json(project / "main/support/config.json", cell("agent", {"max_rounds": 1}))
    assert run_colony("test", saved).returncode == 1

    write_json(project / "main/support/config.json", cell("agent", {"instructions": CAREFUL}))
    (project / "checks.py").write_text(CHECKS + "import missing")
    refused = shop.run("deploy", project)
    assert (refused.returncode, version(shop)) == (1, before)
    assert "checks.py:7: ModuleNotFoundError" in refused.stdout


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def rehearsing(daemon):
    """The daemon's children that are rehearsals."""
    listed = Path(f"/proc/{daemon.process.pid}/task").glob("*/children")
    pids = [int(pid) for file in listed for pid in file.read_text().split()]
    return [pid for pid in pids if b"colony.rehearsal" in Path(f"/proc/{pid}/cmdline").read_bytes()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError:
        return False


def test_a_rehearsal_shows_progress_and_leaves_nothing_when_cancelled_or_killed(shop):
    async def hang(request, stream):
        await trio.sleep_forever()

    def begin():
        started = shop.http.post("/colony/rehearsals", json=retune("support", instructions="New."))
        assert started.status_code == 202
        path = f"/colony/rehearsals/{started.json()['rehearsal']['id']}"
        waiting = {"done": 0, "total": 5, "model_calls": 5}
        eventually(lambda: shop.http.get(path).json()["rehearsal"]["progress"] == waiting)
        [pid] = rehearsing(shop)
        return path, pid

    def copies():
        return list(shop.root.glob(".colony/.cache/*/*/after"))

    shop.model.default = hang
    path, pid = begin()
    [copy] = copies()
    assert os.getpriority(os.PRIO_PROCESS, pid) > os.getpriority(os.PRIO_PROCESS, shop.process.pid)
    files = [file for file in copy.parent.rglob("*") if file.is_file()]
    assert not any(word.encode() in f.read_bytes() for f in files for word in (KEY, TOKEN))
    assert shop.http.post(f"{path}/cancel").json()["rehearsal"]["state"] == "cancelled"
    assert (copies(), is_running(pid)) == ([], False)

    path, pid = begin()
    os.kill(pid, signal.SIGKILL)
    assert shop.http.get(path, params={"wait": 60}).json()["rehearsal"]["state"] == "failed"
    listed = shop.http.get("/colony/rehearsals").json()["rehearsals"]
    assert ([one["state"] for one in listed], copies()) == (["failed", "cancelled"], [])

    _, pid = begin()
    shop.kill()
    eventually(lambda: not is_running(pid))
    shop.start()
    assert copies() == []
    refused = shop.http.post("/colony/rehearsals", json=retune("nobody", instructions=""))
    assert (refused.status_code, rehearsing(shop)) == (422, [])
