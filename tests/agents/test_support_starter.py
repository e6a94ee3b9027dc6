import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from colony.cli.init import STARTERS, write_starter
from colony.sdk import Call, Turn
from colony.storage.project import read_project
from colony.testing.scenario import Scenario
from tests.cells.chat_support import contents, post, said
from tests.support.anthropic_server import anthropic_server
from tests.support.daemon import COLONY, PATIENCE, Served, run_colony, serve
from tests.support.loopback import head
from tests.support.openai_server import (
    calls,
    chunk,
    events,
    openai_server,
    openai_server_thread,
)
from tests.support.projects import deployed

MANUAL = (Path(__file__).parents[2] / "docs/testing.md").read_text()


@pytest.fixture
def shop(tmp_path):
    write_starter("support", tmp_path / "shop")
    return tmp_path / "shop"


def test_its_own_tests_pass(shop):
    result = subprocess.run([sys.executable, "-m", "pytest"], cwd=shop, capture_output=True)
    assert b" 3 passed" in result.stdout, result.stdout
    assert len(list(Scenario.read(shop / "scenario.yaml").play())) == 6


def test_the_manuals_scenario_passes_on_it(shop):
    (shop / "manual.yaml").write_text(MANUAL.split("```yaml\n")[1].split("```")[0])
    assert len(list(Scenario.read(shop / "manual.yaml").play())) == 2


def test_an_answer_from_the_documents_must_name_one():
    check = runpy.run_path(STARTERS / "support/checks.py")["names_its_source"]
    found = [Call("docs_search", {}, '[{"source": "returns.md"}]')]
    assert check(Turn(calls=found, answer="Yes (returns.md).")) is True
    assert check(Turn(calls=found, answer="Yes.")) is False
    assert check(Turn(calls=[Call("docs_search", {}, "Error (timeout): slow")])) is None


@pytest.mark.parametrize(
    ("block", "server", "key"),
    [("Anthropic", anthropic_server, "sk-of-the-test"), ("llama-server", openai_server, None)],
)
async def test_a_block_of_the_env_file_is_all_that_a_provider_takes(
    shop, tmp_path, block, server, key
):
    [lines] = [b for b in (shop / ".env").read_text().split("\n\n") if b.startswith(f"# {block}")]
    env = dict(re.findall(r"(?m)^# (\w+)=(.*)", lines))
    async with server(calls(("order", {"id": "A7"})), "Shipped.", key=key) as model:
        env["BASE_URL"] = re.sub(r"^\w+://[^/]+", model.url.removesuffix("/v1"), env["BASE_URL"])
        env |= {"API_KEY": key or env["API_KEY"], "MODEL": env["MODEL"] or "chosen"}
        async with (
            deployed(tmp_path / "live", read_project(shop), env) as colony,
            serve(colony) as http,
        ):
            assert said(await post(http, "Where is A7?")) == "Shipped."
        assert "helmet" in json.dumps(model.requests[1].json["messages"])


def test_chat_streams_and_a_refund_outlives_kills_and_is_paid_once(tmp_path):
    shop, seen = tmp_path / "shop", []
    assert "colony chat" in run_colony("init", shop, "--starter", "support").stdout

    async def halting(request, stream):
        """The rest comes only once the terminal has shown the start."""
        opening = events(chunk({"role": "assistant", "content": "I have asked"}))
        await stream.send_all(head(200, {"content-type": "text/event-stream"}) + opening)
        seen.append(await trio.to_thread.run_sync(terminal.stdout.read, len("I have asked")))
        return events(chunk({"content": " for approval."}), chunk({}, "stop"), "[DONE]")

    script = [calls(("order", {"id": "B2"})), "It was delivered."]
    script += [calls(("refund", {"id": "B2", "amount": 12.5})), halting]
    with openai_server_thread(
        *script, default=lambda r: r.json["messages"][-1]["content"]
    ) as model:
        with (shop / ".env").open("a") as file:
            file.write(f"BASE_URL={model.url}\nAPI_KEY=\n")
        with Served(shop) as daemon:
            assert f"Chat: {daemon.url}/chat/" in daemon.stderr
            conversation = {"user": "terminal", "wait": 60}
            command = [*COLONY, "chat", "--conversation", "c"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            assert said(post(daemon.http, "Where is B2?", "c", user="terminal"))
            with subprocess.Popen(command, cwd=shop, **pipes) as terminal:
                terminal.stdin.write("Please refund it.\n")
                terminal.stdin.close()
                assert terminal.wait(PATIENCE) == 0
                assert [*seen, terminal.stdout.read()] == ["I have asked", " for approval.\n"]
            cursor = daemon.get("/chat/conversations/c", user="terminal")["cursor"]

            daemon.kill()
            daemon.start()
            [held] = daemon.get("/colony/approvals")["approvals"]
            assert (held["tool"], held["arguments"]) == ("refund", {"id": "B2", "amount": 12.5})
            decision = (f"/colony/approvals/{held['id']}", {"decision": "approve"})
            daemon.http.post(decision[0], json=decision[1]).raise_for_status()
            assert daemon.get("/chat/conversations/c", after=cursor, **conversation)["turns"]

            daemon.kill()
            daemon.start()
            daemon.http.post(decision[0], json=decision[1]).raise_for_status()
            assert said(post(daemon.http, "Thanks.", "c", user="terminal")) == "Thanks."
            turns = contents(daemon.http.get("/chat/conversations/c?user=terminal"))
            assert turns[4:] == ["Refunded 12.50 euros for order B2.", "Thanks.", "Thanks."]
        assert daemon.stderr.count("refund of 12.50 for B2") == 1, daemon.stderr
