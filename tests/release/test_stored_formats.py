"""What each release stored still opens, whole, and in another place than it was written."""

import json
import tarfile
from pathlib import Path

import pytest

from colony.storage.migrations import FORMAT_VERSION
from tests.release.stored_colony import LONG_TEXT, PASSPHRASE, SCHEDULE, note, open_kernel
from tests.support.daemon import Daemon
from tests.support.openai_server import openai_server_thread
from tests.support.trees import says, tool_call

FORMATS = Path(__file__).with_name("formats")


@pytest.fixture(params=range(1, FORMAT_VERSION))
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


def test_stored_kernel_keeps_its_trust_and_its_ledger(stored):
    kernel = open_kernel(stored)
    assert kernel.agent_profile("ant").trust_score > kernel.agent_profile("new").trust_score
    ledger = kernel.attestation_status((stored / "run_id").read_text())
    assert ledger["valid"] and ledger["event_count"] >= 2
    kernel.close()
