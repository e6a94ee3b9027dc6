"""What each release stored still opens, whole, and in another place than it was written."""

import json
import tarfile
from pathlib import Path

import pytest

from colony.storage.migrations import FORMAT_VERSION
from tests.cells.chat_support import post, said
from tests.release.stored_colony import (
    LONG_TEXT,
    PASSPHRASE,
    SCHEDULE,
    note,
    open_kernel,
    use_model,
)
from tests.support.daemon import Daemon, Served
from tests.support.openai_server import calls, openai_server_thread
from tests.support.trees import says, tool_call

FORMATS = Path(__file__).with_name("formats")


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    with tarfile.open(FORMATS / f"{request.param}.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(tmp_path)
    return tmp_path


def test_stored_colony_goes_on_where_it_stopped(stored):
    with Daemon(stored / "colony") as daemon, openai_server_thread("Yes.") as model:

        def answer(target, body):
            rows = daemon.post(target, body, wait=60)["dead_letters"]
            letter = daemon.get(f"/colony/dead_letters/{rows[-1]['id']}")["dead_letter"]
            return json.loads(letter["message"]["body_payload"])["messages"][-1]["text"]

        def texts(target, **call):
            rows = json.loads(answer(target, tool_call({"table": "notes", **call})))
            return [row["text"] for row in rows]

        def fired():
            letters = daemon.get("/colony/dead_letters")["dead_letters"]
            said = (daemon.get(f"/colony/dead_letters/{letter['id']}") for letter in letters)
            return [letter for letter in said if SCHEDULE in str(letter)]

        def post(path, /, **body):
            return daemon.http.post(path, json=body).raise_for_status().json()

        assert "/nowhere" in str(daemon.get("/colony/dead_letters", error_code="unresolved_path"))
        logged = daemon.get("/colony/messages", body_kind="blob", resolve_blob=True)
        assert LONG_TEXT in json.dumps(logged)
        assert list(daemon.get("/colony/positions")["positions"].values()) == [{"x": 40, "y": 20}]

        daemon.post("/notes", note("bees are dancing"), key="first note", wait=60)
        found = texts("/notes", operation="search", match="bees", columns=["text"])
        assert found == ["bees are dancing"]
        post("/colony/resume", path="/later")
        assert texts("/later", operation="select", columns=["text"]) == ["still in the mail"]

        answer("/brain", says("Hi") | {"params": {"base_url": model.url}})
        assert model.requests[0].json["model"] == "second"
        assert "Be brief." in model.requests[0].json["messages"][0]["content"]
        daemon.post("/clock", tool_call({"op": "trigger", "schedule_id": SCHEDULE}), wait=60)
        # The firing starts a trace of its own, which the wait above does not cover.
        assert any("tick" in str(fired()) for _ in range(1000))
        assert "<p>Welcome</p>" in daemon.http.get("/wall/").text
        unlocked = answer("/vault", tool_call({"op": "unlock", "passphrase": PASSPHRASE}))
        assert json.loads(unlocked)["locked"] is False
        secrets = json.loads(answer("/vault", tool_call({"op": "status"})))["secrets"]
        assert secrets == [{"name": "key", "version": 1}]

        first = daemon.get("/colony/mutations")["mutations"][0]["id"]
        (held,) = daemon.get("/colony/approvals")["approvals"]
        post(f"/colony/approvals/{held['id']}", decision="approve")
        post(f"/colony/mutations/{first}/undo")
        targets = {edge["to"] for edge in daemon.get("/colony/graph")["graph"]["edges"]}
        assert "/wished" in targets and "/added" not in targets


@pytest.mark.parametrize("stored", range(2, FORMAT_VERSION + 1), indirect=True)
def test_stored_project_keeps_its_conversations_and_all_that_waited(stored):
    def think(request):
        last = request.json["messages"][-1]
        asked = last["role"] == "user"
        return calls(("memory_search", {"query": "rides"})) if asked else last["content"]

    with openai_server_thread(default=think) as model:
        use_model(stored / "shop", model)
        with Served(stored / "shop", "--no-auth") as daemon:

            def next_answer(after):
                page = daemon.get("/chat/conversations/c", user="u", after=after, wait=60)
                return page["turns"][0]["content"]

            assert "Pump the tyres." in next_answer(1)
            [held] = daemon.get("/colony/approvals")["approvals"]
            daemon.http.post(f"/colony/approvals/{held['id']}", json={"decision": "approve"})
            assert next_answer(2) == "Refunded 12.50 euros for order B2."
            assert daemon.get("/colony/conversations", text="my bell")["total"] == 1

            deploy = daemon.get("/colony/mutations")["mutations"][-1]["id"]
            daemon.http.post(f"/colony/mutations/{deploy}/undo").raise_for_status()
            assert "Rides a tandem." in said(post(daemon.http, "What do I ride?", "c", user="u"))
            prompt, first, *_ = model.requests[-1].json["messages"]
            assert "bicycle shop" in prompt["content"] and first["content"] == "Refund my bell."


def test_stored_kernel_keeps_its_trust_and_its_ledger(stored):
    kernel = open_kernel(stored)
    assert kernel.agent_profile("ant").trust_score > kernel.agent_profile("new").trust_score
    ledger = kernel.attestation_status((stored / "run_id").read_text())
    assert ledger["valid"] and ledger["event_count"] >= 2
    kernel.close()
