"""`serve`, `deploy` and `export` as a user runs them, and each recipe of docs/deploying.md."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from contextlib import chdir
from pathlib import Path

import httpx2
import jsonschema
import pytest
from click.testing import CliRunner

from colony.cli.init import STARTERS, write_starter
from colony.cli.main import main
from colony.cli.schemas import CELL_KEYS
from colony.model.bundle import MAX_FILE_BYTES
from colony.model.config import _CELL_KEYS
from colony.model.faults import parse_object
from colony.storage.library import shipped_folder
from colony.storage.problems import Problems
from colony.storage.project import read_project
from tests.support.daemon import Daemon, Served, run_colony
from tests.support.trees import says, tool_call

PAGE = (Path(__file__).parents[2] / "docs/deploying.md").read_text()


def colony(*arguments, code=0, **env):
    env = {"COLONY_API": None, "COLONY_TOKEN": None} | env
    result = CliRunner().invoke(main, list(map(str, arguments)), env=env, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def git(*arguments):
    names = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *names, *arguments], check=True, capture_output=True).stdout


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def saved(daemon, save):
    """The outcome of the deploy that a save brings about."""
    with daemon.http.stream("GET", "/colony/events") as events:
        save()
        lines = (line for line in events.iter_lines() if line.startswith("data:"))
        return next(json.loads(line[5:]) for line in lines if '"outcome"' in line)


def test_a_day_with_a_project(tmp_path, monkeypatch):
    colony("init", project := tmp_path / "shop")
    monkeypatch.chdir(project)
    (project / ".env").write_text("KEY=never-sent\n")
    git("init", "-q"), git("add", "-A"), git("commit", "-qm", "Start")
    assert b".env" not in git("ls-files")
    script, wiring = project / "main/greet/greet.py", project / "main/config.json"
    with Served(project, "--watch") as daemon:
        assert httpx2.get(f"{daemon.url}/colony/graph", trust_env=False).status_code == 401
        token = daemon.http.headers["authorization"].removeprefix("Bearer ")
        assert f"{daemon.url}/ui/#token={token}" in daemon.stderr
        assert colony("ask", "Bo") == "Hello, Bo.\n"
        assert git("status", "--porcelain") == b""
        assert f"deploy {git('rev-parse', 'HEAD').decode()[:12]}\n" in colony("history")

        saved(daemon, lambda: edit(script, "Hello", "Howdy"))
        assert colony("ask", "Bo") == "Howdy, Bo.\n"
        assert "rejected" in str(saved(daemon, lambda: edit(wiring, '"./done"', '"./dome"')))
        assert colony("ask", "Bo") == "Howdy, Bo.\n"
        assert re.search(r"main/config.json:\d+: .*'./done'", colony("deploy", code=1))
        edit(wiring, '"./dome"', '"./done"')
        assert "no change" in colony("deploy", "--plan")
        colony("undo", daemon.get("/colony/mutations")["mutations"][1]["id"])
    assert token not in (project / ".colony/log.jsonl").read_text()

    (project / "colony.json").write_text('{"gate": {"mode": "enforce"}}')
    edit(script, "Howdy", "Hi")
    with Served(project) as daemon:
        assert daemon.get("/colony/gate")["gate"]["mode"] == "enforce"
        edit(script, "Hi", "Hey")
        assert re.search(r"-.*Hi.*\n *\+.*Hey", colony("deploy", "--plan", code=4))
        colony("deploy")
        colony("apply", "add-shout.json")
        assert "the node /shout" in colony("deploy", "--plan", code=4)
        edit(script, "Hey", "Hi")
        assert "main/greet/greet.py" in colony("export", code=1)

        # The folder is as `serve` last saw it, so a restart leaves the later deploy alone.
        daemon.stop(), daemon.start()
        assert colony("ask", "Bo") == "HEY, BO.\n"
        untouched = (project / "main/done/config.json").stat()
        colony("export", "--force")
        assert (project / "main/done/config.json").stat().st_ino == untouched.st_ino
        assert "Nothing to deploy" in colony("deploy")

        retune = {"match": {"name": "greet"}, "with": {"params": {"max_concurrency": 2}}}
        daemon.mutate({"replace_nodes": [retune]})
        edit(project / "main/greet/config.json", '"runner":', '"max_concurrency": 3, "runner":')
        daemon.stop(), daemon.start()
        assert "params.max_concurrency of /greet" in daemon.stderr
        assert colony("ask", "Bo") == "HEY, BO.\n"
    assert not any(b"never-sent" in f.read_bytes() for f in project.glob(".colony/sources/*"))


def test_start_replaces_a_version_that_needs_a_variable_which_is_gone(tmp_path):
    write_starter("hello", tmp_path)
    config = tmp_path / "main/greet/config.json"
    shutil.copytree(tmp_path / "main/greet", tmp_path / "main/old")
    for path in (config, tmp_path / "main/old/config.json"):
        edit(path, '"runner":', '"key": "${KEY}", "runner":')
    refused = run_colony("serve", tmp_path, "--api", "127.0.0.1:0")
    assert refused.returncode == 1 and "main/greet/config.json:" in refused.stderr
    (tmp_path / ".env").write_text("KEY=value\n")
    with Served(tmp_path, "--no-auth") as daemon:
        colony("pause", "/greet", COLONY_API=daemon.api)
        waiting = daemon.post("/greet", says("Bo"))
    (tmp_path / ".env").unlink()
    edit(config, '"key": "${KEY}", ', "")
    shutil.rmtree(tmp_path / "main/old")
    with Served(tmp_path, "--no-auth") as daemon:
        colony("resume", "/greet", COLONY_API=daemon.api)
        assert colony("ask", "Al", COLONY_API=daemon.api) == "Hello, Al.\n"
        assert "Hello, Bo." in colony("trace", waiting["message_id"], COLONY_API=daemon.api)


def test_root_of_the_first_release_becomes_a_project_by_the_documented_steps(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "release/formats/1.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(tmp_path)
    (tmp_path / "colony").rename(tmp_path / "old")
    (tmp_path / "old/.env").write_text("KEY=value\n")
    block = PAGE.partition("## From a root to a project")[2].split("```")[1]
    run, export, *moves, serve = (shlex.split(s, comments=True) for s in block.splitlines()[1:])

    def state(daemon):
        edges = daemon.get("/colony/graph")["graph"]["edges"]
        return edges, daemon.get("/colony/mutations"), daemon.get("/colony/approvals")

    with chdir(tmp_path):
        assert "docs/deploying.md" in colony("serve", "old", code=1)
        with Daemon(run[2]) as daemon:
            before = state(daemon)
            colony(*export[1:], COLONY_API=daemon.api)
        for move in moves:
            subprocess.run(move, check=True)
        with Served(serve[2]) as daemon:
            assert state(daemon) == before
            colony("deploy", "shop", "--plan")
            colony("resume", "/later")
            select = tool_call({"operation": "select", "table": "notes", "columns": ["text"]})
            for store, text in (("/notes", "bees are dancing"), ("/later", "still in the mail")):
                letter = daemon.post(store, select, wait=60)["dead_letters"][-1]
                said = daemon.get(f"/colony/dead_letters/{letter['id']}")["dead_letter"]["message"]
                body = said["body_payload"]
                if said["body_kind"] == "blob":
                    body = Path(f"shop/.colony/blobs/{body}.json").read_text()
                assert text in body
    assert not list(tmp_path.glob("shop/main/**/*.db"))


def answers(command, tokens):
    """Run the command of a unit or an image, on a loopback port."""
    name, verb, project, *flags = command
    assert (Path(name).name, verb) == ("colony", "serve")
    flags[flags.index("--api") + 1] = "127.0.0.1:0"
    with Served(project, *flags, env={"JOURNAL_STREAM": "1:2"}) as daemon:
        token = tokens.read_text().split()[2]
        assert token not in daemon.stderr
        return colony("ask", "Bo", COLONY_API=daemon.api, COLONY_TOKEN=token)


def test_systemd_unit_verifies_and_its_command_serves(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    unit = re.search(r"```ini\n(.*?)```", PAGE, re.S)[1]
    unit = unit.replace("/opt/colony/bin", str(Path(sys.executable).parent))
    unit = re.sub(r" /(srv|var|etc)/", rf" {tmp_path}/\1/", unit)
    (tmp_path / "colony.service").write_text(unit)
    verify = ["systemd-analyze", "verify", "--man=no", str(tmp_path / "colony.service")]
    said = subprocess.run(verify, capture_output=True, text=True, check=True).stderr
    assert "colony.service" not in said
    write_starter("hello", tmp_path / "srv/shop")
    command = shlex.split(re.search("ExecStart=(.*)", unit.replace("\\\n", ""))[1])
    assert answers(command, tmp_path / "var/lib/colony/access/tokens") == "Hello, Bo.\n"


def test_dockerfile_copies_a_project_that_its_command_serves(tmp_path):
    text = re.search(r"```dockerfile\n(.*?)```", PAGE, re.S)[1].replace("\\\n", "")
    text = re.sub(r'([ "])/(project|data|run|wheels)', rf"\1{tmp_path}/\2", text)
    write_starter("hello", context := tmp_path / "context")
    (context / "wheels").mkdir()
    for source, target in re.findall(r"(?m)^COPY .*?(\S+) (\S+)$", text):
        shutil.copytree(context / source, target)
    (tmp_path / "run/secrets").mkdir(parents=True)
    (tokens := tmp_path / "run/secrets/tokens").write_text("operator me 0123456789abcdef\n")
    assert answers(json.loads(re.search("CMD (.*)", text)[1]), tokens) == "Hello, Bo.\n"


def test_project_is_read_without_litter_and_refuses_links_out_and_huge_files(tmp_path):
    write_starter("hello", project := tmp_path / "project")
    clean = read_project(project).files
    for name in (".env", "greet.py~", "cell.db", "__pycache__/a.pyc", "venv/pyvenv.cfg"):
        (project / "main/greet" / name).parent.mkdir(exist_ok=True)
        (project / "main/greet" / name).write_text("x")
    os.mkfifo(project / "main/pipe")
    assert read_project(project).files == clean

    (project / "main/readme").symlink_to("../README.md")
    assert read_project(project).files["main/readme"] == (project / "README.md").read_bytes()
    (project / ".env").touch()
    for name, target in (("out", tmp_path), ("keys", "../.env"), ("loop", ".")):
        (project / "main" / name).symlink_to(target)
    with (project / "main/huge").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(Problems) as refused:
        read_project(project)
    found = {problem.file: problem.message for problem in refused.value.problems}
    assert found.keys() == {"main/out", "main/keys", "main/loop", "main/huge"}
    assert "leaves the project" in found["main/out"] and "32 MiB" in found["main/huge"]


def test_schemas_pass_every_shipped_config_and_catch_slips(tmp_path):
    colony("init", tmp_path)
    editor = json.loads((tmp_path / ".vscode/settings.json").read_text())["json.schemas"]
    config, settings = (
        jsonschema.Draft7Validator(json.loads((tmp_path / entry["url"]).read_text()))
        for entry in editor
    )
    assert {"type", *CELL_KEYS} == set(_CELL_KEYS)
    for schema, name in ((config, "config.json"), (settings, "colony.json")):
        schema.check_schema(schema.schema)
        for path in (*STARTERS.rglob(name), *shipped_folder().rglob(name)):
            assert [e.message for e in schema.iter_errors(parse_object(path.read_bytes()))] == []
    for slip in (
        {"cell": {"type": "agnt"}},
        {"cell": {"type": "agent", "aprove": True}},
        {"cell": {"type": "agent"}, "params": {"max_rounds": "8"}},
        {"cell": {"type": "hive"}, "params": {"graph": {"edges": [{"from": "."}]}}},
    ):
        assert not config.is_valid(slip)
    assert not settings.is_valid({"gate": {"mod": "enforce"}})

    (tmp_path / "main/done/config.json").write_text('// Mine.\n{"cell": {\n"type": "stor"}}')
    assert "(line 3)" in colony("check", tmp_path, code=1)
