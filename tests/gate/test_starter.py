"""`colony demo --gate`, and the starter `rewirer` as its README has a user drive it."""

import re
import shlex

import pytest
from click.testing import CliRunner

from colony.cli.client import Unreachable
from colony.cli.main import main
from colony.cli.stage import running, starter_folder
from tests.support.daemon import Daemon, run_colony


def test_the_demo_tells_the_whole_story():
    demo = run_colony("demo", "--gate")
    assert demo.returncode == 0, demo.stderr
    story = (
        r"held because: '/agent' has trust 0.10.*ANTS BUILD BRIDGES.*Trust: 0.17.*Trust: 0.31"
        r".*Committed at once.*Trust: 0.35"
        r".*held because: /lookup has the network in its sandbox.\n"
        r".*TypeError.*Watched: failure.*Undone. Trust: 0.22.*I cannot do that yet.*events, valid"
    )
    assert re.search(story, demo.stdout, re.DOTALL), demo.stdout


def test_the_commands_of_the_readme_work_across_kill_9(tmp_path):
    def colony(*arguments, code=0):
        result = CliRunner().invoke(main, arguments, env={"COLONY_API": daemon.api})
        assert result.exit_code == code, result.output
        return result.output

    def only_held():
        (held,) = daemon.get("/colony/approvals")["approvals"]
        return held["id"]

    CliRunner().invoke(main, ["init", str(tmp_path), "--starter", "rewirer"])
    lines = re.findall(r"^ +colony (?!--)(.*)", (tmp_path / "README.md").read_text(), re.MULTILINE)
    learn, approvals, approve, use, _ = (shlex.split(line, comments=True) for line in lines)
    with Daemon(tmp_path) as daemon:
        assert "I cannot do that yet" in colony(*use)
        assert "I have proposed" in colony(*learn)
        daemon.kill()
        daemon.start()
        held = only_held()
        assert held in colony(*approvals) and "text.upper()" in colony(*approvals, "--full")
        assert colony(approve[0], held) == f"Committed {held}. The graph is at version 1.\n"
        assert colony(*use) == "HELLO\n"
        assert "decided to approve" in colony("reject", held, code=1)

        colony("ask", "learn lookup")
        assert "Turned down" in colony("reject", only_held(), "--reason", "no network")
        assert colony(*approvals) == "No mutation is held. No call waits.\n"
        assert "nothing that waits" in colony("approve", "nothing", code=1)


def test_a_demo_that_loses_its_colony_shows_the_log():
    with (
        pytest.raises(Unreachable, match=r"(?s)log ends with:.*draining"),
        starter_folder("hello") as root,
        running(root) as (client, daemon),
    ):
        client.get("/health")
        daemon.terminate()
        daemon.wait()
        client.get("/health")
