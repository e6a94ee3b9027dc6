import json
import re
import socket
import subprocess
import sys

import click
import pytest

from colony.cli.client import Client
from colony.cli.documents import parse_document
from colony.cli.main import COMMANDS
from tests.support.daemon import COLONY, run_colony
from tests.support.loopback import response
from tests.support.trees import cell, edge, hive, write_template, write_tree


def test_mutation_is_previewed_applied_listed_and_undone(hello):
    file = hello.daemon.root / "add-shout.json"
    assert hello("ask", "Ada") == "Hello, Ada.\n"
    plan = hello("plan", file)
    assert "+ node /shout" in plan
    assert "- edge /greet -> /" in plan
    assert "1 would take another path and 0 would die" in plan
    assert "stale_graph_version" in hello("apply", file, "--if-graph-version", 7, code=1)
    assert "version 1" in hello("apply", file)
    assert hello("ask", "Ada") == "HELLO, ADA.\n"
    assert "/greet -> /shout" in hello("trace", "last")
    assert re.search(r"/shout +scriptlet@1.0.1 +script_inline", hello("drift"))
    hello("undo", "last")
    assert hello("ask", "Ada") == "Hello, Ada.\n"
    statuses = [line.split()[3] for line in hello("history").splitlines()]
    assert statuses == ["rejected", "undone", "committed"]
    assert re.search(r"/shout~undone +code +inactive", hello("graph"))
    assert ".trash/" in hello("prune", "/shout~undone")
    assert "no mutation to undo" in hello("undo", "last", code=1)


def test_refusal_names_the_place_and_the_near_name(hello):
    diff = '{"diff": {"add_edges": [{"from": ".", "to": "./gret"}]}} // a slip'
    said = hello("apply", "-", input=diff, code=1)
    assert "add_edges[0].to" in said
    assert "Did you mean './greet'?" in said


def test_dead_letter_is_explained_and_redriven(hello):
    said = hello("send", "/", "hi", "--hop", "route=x", "--context", "turn_id:=7", code=1)
    assert "hive_no_route, no edge from / fired" in said
    assert "hive_no_route" in hello("dead-letters")
    explained = hello("explain", "--dead-letter", 1)
    assert '{"turn_id": 7}' in explained
    assert explained.count("the condition is false") == 2
    assert [e["fired"] for e in hello.json("explain", "/")["edges"]] == [True, False]
    hello.daemon.mutate({"add_edges": [edge(".", "./done", "hop.route == 'x'")]})
    assert "Redrove 1 dead letter." in hello("redrive", "--code", "hive_no_route")
    assert "skipped 1: not_found" in hello("redrive", 1, code=1)
    assert "unresolved_path" in hello("ask", "--target", "/nowhere", "hi", code=1)


def test_answer_that_no_edge_takes_is_still_shown(hello):
    hello.daemon.mutate({"remove_edges": [{"match": {"from": "./greet", "to": "."}}]})
    for said in (hello("send", "/", "Ada", code=1), hello("trace", "last")):
        assert '/greet -> (no edge)  "Hello, Ada."' in said


def test_paused_mail_waits_and_tail_shows_it_flow(hello):
    hello("pause", "/greet")
    said = hello("send", "/", "Ada", "--wait", 0.3, code=2)
    assert "still under way" in said
    assert "colony resume /greet" in said
    said = hello("ask", "Ada", "--timeout", 3.5, code=2)
    assert "No answer in time" in said
    assert said.count("colony resume /greet") == 1
    assert re.search(r"/greet +code +paused, 2 queued", hello("graph"))
    command = [*COLONY, "tail", "--api", hello.daemon.api, "--path", "/done"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as tail:
        try:
            assert "Watching" in tail.stdout.readline()
            hello("resume", "/greet")
            assert any("/ -> /done  route=answer" in line for line in tail.stdout)
        finally:
            tail.kill()


def test_users_text_stays_text(hello):
    assert hello("ask", "\x1b]0;x\x07") == "Hello, \\x1b]0;x\\x07.\n"
    assert hello("ask", "é" * 70_000) == f"Hello, {'é' * 70_000}.\n"
    hello.daemon.mutate({"add_edges": [edge(".", "./done", 'hop.x == "<b>]"')]})
    assert "#34;#60;b#62;]#34;" in hello("graph", "--format", "mermaid")
    assert r'label="if hop.x == \"<b>]\""' in hello("graph", "--format", "dot")
    assert len(json.loads(hello("graph", "--format", "json"))["graph"]["edges"]) == 4


def test_absent_daemon_is_named_with_the_way_out(offline):
    said = offline("graph", code=1)
    assert f"Start one with: colony serve DIR --api {offline.api}" in said


def test_init_overwrites_nothing(offline, tmp_path):
    (tmp_path / ".env").write_text("KEY=mine")
    assert "already holds .env" in offline("init", tmp_path, "--starter", "agent", code=1)
    assert [path.name for path in tmp_path.iterdir()] == [".env"]


def test_check_lists_every_fault_and_writes_nothing(offline, tmp_path):
    write_tree(tmp_path, {"/": hive(edge(".", "./a", "hop.")), "/a": cell("stor")})
    before = sorted(tmp_path.rglob("*"))
    files = {problem["file"] for problem in offline.json("check", tmp_path, code=1)["errors"]}
    assert files == {"main/config.json", "main/a/config.json"}
    assert sorted(tmp_path.rglob("*")) == before


def test_check_works_beside_a_running_daemon(hello):
    assert hello("check", hello.daemon.root, "--strict") == "0 errors, 0 warnings\n"


def test_doctor_finds_this_installation_sound(offline):
    checks = {check["name"]: check for check in offline.json("doctor")["checks"]}
    assert "store" in checks["cell types"]["message"]
    assert checks["colony_kernel_propose"]["status"] == "ok"


def test_demo_tells_its_story():
    result = run_colony("demo")
    assert result.returncode == 0, result.stderr
    story = (
        r"model is scripted.*passes in 50%.*kill -9.*still waiting: refund.*Refunded 12.50"
        r".*worse: names_its_source went from 50% to 0%.*better: .* from 50% to 100%"
        r".*(\d\d) questions, \1 answers, 0 errors.*version 2: names_its_source passes in 100%"
    )
    assert re.search(story, result.stdout, re.DOTALL), result.stdout


def test_no_command_imports_the_daemon_before_it_runs():
    modules = ", ".join(f"colony.cli.{name.replace('-', '_')}" for name in COMMANDS)
    script = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not {"trio", "apsw", "attrs", "httpx2", "quart"} & set(loaded.stdout.split())


@pytest.mark.parametrize(
    "text",
    [
        '{"url": "http://x/*y*/"} // note',
        '/* a "quote\r\n */ {"url": // "\r\n "http://x/*y*/"}',
    ],
)
def test_comments_are_dropped_and_strings_kept(text):
    assert parse_document(text, "file") == {"url": "http://x/*y*/"}


def test_json_error_after_a_comment_has_the_true_place(offline):
    said = offline("plan", "-", input='\ufeff/* one\ntwo */ {"diff": ,}', code=1)
    assert "-: line 2, column 17: not valid JSON" in said


def test_repeated_key_is_refused_and_not_dropped(offline):
    said = offline("plan", "-", input='{"diff": {"add_edges": [], "add_edges": []}}', code=1)
    assert "'add_edges' stands twice" in said
    assert "NaN is not valid JSON" in offline("plan", "-", input='{"a": NaN}', code=1)


def test_graph_of_a_misspelt_scope_is_an_error(hello):
    assert "nothing stands at /gret" in hello("graph", "--scope", "/gret", code=1)


def test_command_waits_for_a_daemon_that_is_still_starting():
    with socket.socket() as late:
        late.bind(("127.0.0.1", 0))
        late.settimeout(30)
        command = [*COLONY, "drift", "--api", f"127.0.0.1:{late.getsockname()[1]}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as client:
            assert b"Waiting for a colony" in client.stderr.readline()
            late.listen()
            with late.accept()[0] as connection:
                connection.recv(65536)
                connection.sendall(response({"drift": []}))
            assert client.stdout.read() == b"Every instance matches its template.\n"


def test_bare_port_is_not_taken_for_a_host():
    with pytest.raises(click.BadParameter, match=r"127\.0\.0\.1:7777"):
        Client("7777")


def test_slips_in_the_command_line_get_the_way_out(offline, tmp_path):
    assert "colony serve DIR" in offline("run", code=2)
    assert f"colony serve {tmp_path}" in offline(tmp_path, code=2)
    assert "See: colony check --help" in offline("--root", tmp_path, "check", code=2)


def test_new_template_is_usable_after_a_rescan(hello):
    root, diff = hello.daemon.root, '{"diff": {"add_nodes": [{"name": "a", "template": "mine"}]}}'
    folder = write_template(root, "mine", {"": cell("timer")})
    write_template(root, "odd", {"": cell("timer")}, version="one")
    assert "colony rescan" in hello("plan", "-", input=diff, code=1)
    assert "skipped templates/odd-one" in hello("rescan")
    assert "+ node /a" in hello("plan", "-", input=diff)
    (folder / "template.json").write_text("{")
    assert "templates/mine-1.0.0/template.json" in hello("rescan", code=1)


def test_check_names_an_installed_type_that_is_incomplete(tmp_path):
    info = tmp_path / "site" / "half-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: half\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[colony.cells]\nhalf = colony.cell:ToolCell\n")
    root = write_tree(tmp_path / "root", {"/half": cell("half")})
    done = run_colony("check", root, env={"PYTHONPATH": str(info.parent)})
    assert done.returncode == 1
    assert "colony.cell:ToolCell needs params_class and handle" in done.stdout + done.stderr
