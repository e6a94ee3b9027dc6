"""Writes the fixture of today's format: a colony that has used every kind of storage.

python -m tests.release.stored_colony tests/release/formats/2.tar.gz
"""

import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from colony.kernel import ActionProposal, ColonyKernel, ColonyKernelConfig
from tests.cells.chat_support import post, said
from tests.support.daemon import Daemon, Served, run_colony
from tests.support.openai_server import calls, openai_server_thread
from tests.support.trees import cell, edge, hive, says, tool_call, write_template, write_tree

PASSPHRASE = "only for this fixture"
SCHEDULE = "0190a000-0000-7000-8000-000000000001"
LONG_TEXT = "honey " * 50_000
NOTES = cell("store", {"schema": {"notes": {"text": "text"}}, "fts": {"notes": ["text"]}})
BRAIN = {"provider": "openai", "model": "first", "api_key": "", "base_url": "http://127.0.0.1:1"}
SEES_EDGES = {"consumes": {"topology": {"inbound_edges": {"type": "array"}}}}
CELLS = {
    "/notes": NOTES,
    "/later": NOTES,
    "/brain": cell("llm", BRAIN),
    "/clock": cell("timer"),
    "/wall": cell("web", {"mount": "wall"}),
    "/vault": cell("vault", {"broker": "./notes"}, SEES_EDGES, timeout=-1),
}


def note(text):
    return tool_call({"operation": "insert", "table": "notes", "row": {"text": text}})


def shelf(name):
    wire = edge("./notes", f"./{name}", "has(hop.never)")
    return {"add_nodes": [{"name": name, "template": "box"}], "add_edges": [wire]}


def open_kernel(folder):
    paths = {"db_path": str(folder / "kernel.db"), "attestation_db_path": str(folder / "ledger.db")}
    keys = {"attestation_mode": "optional", "attestation_secret_key": b"k" * 32}
    return ColonyKernel(ColonyKernelConfig(**paths, **keys))


def use_cells(daemon):
    def tell(target, body, **keys):
        assert daemon.post(target, body, wait=60, **keys)["status"] == "settled"

    tell("/notes", note("bees are dancing"), key="first note")
    tell("/notes", note(LONG_TEXT))
    tell("/nowhere", says("lost"))
    tell("/brain", {"system": {"identity": {"text": "Be brief."}}, "params": {"model": "second"}})
    daily = {"schedule_name": "daily", "cron": "0 0 9 1 1 * 2099", "emit_to": "/notes"}
    tell("/clock", {"messages": [], "schedule_id": SCHEDULE, "emit_body": note("tick"), **daily})
    sign = {"name": "sign", "prop_schema": {"label": "text"}, "template": "<p>{{label}}</p>"}
    page = tool_call(
        {"op": "component.define", **sign},
        {"op": "object.create", "id": "door", "component": "sign", "props": {"label": "Welcome"}},
        {"op": "page.set", "route": "/", "root": "door"},
    )
    tell("/wall", page)
    tell("/vault", tool_call({"op": "unlock", "passphrase": PASSPHRASE}))
    tell("/vault", tool_call({"op": "put", "name": "key", "secret": "not a real one"}))


def operate(daemon):
    assert daemon.mutate(shelf("added"))["mutation"]["outcome"] == "committed"
    proposal = {"agent_id": "newcomer", "rationale": "more room", "expected_outcome": "a shelf"}
    assert daemon.mutate(shelf("wished"), proposal=proposal)["mutation"]["outcome"] == "held"
    placed = {daemon.get("/colony/registry")["registry"][0]["cell_id"]: {"x": 40, "y": 20}}
    daemon.http.post("/colony/positions", json={"positions": placed}).raise_for_status()
    daemon.http.post("/colony/pause", json={"path": "/later"}).raise_for_status()
    daemon.post("/later", note("still in the mail"))


def use_model(shop, model):
    (shop / ".env").write_text(f"BASE_URL={model.url}\nMODEL=any\nAPI_KEY=\n")


def serve_project(shop):
    """Leaves a thread, a memory, a held refund, a reminder that is due, and a deploy to undo."""
    assert run_colony("init", shop, "--starter", "support").returncode == 0
    shutil.rmtree(shop / ".schemas")
    acts = calls(
        ("memory_remember", {"texts": ["Rides a tandem."]}),
        ("refund", {"id": "B2", "amount": 12.5}),
        ("remind", {"text": "Pump the tyres.", "in_seconds": 30}),
    )
    with openai_server_thread(acts, "Noted.") as model:
        use_model(shop, model)
        with Served(shop, "--log-file", "off", "--no-auth") as daemon:
            assert said(post(daemon.http, "Refund my bell.", "c", user="u")) == "Noted."
            (shop / "main/support/prompt.md").write_text("The second prompt.")
            assert run_colony("deploy", shop, "--api", daemon.api).returncode == 0
    shutil.rmtree(shop / ".colony/.cache", ignore_errors=True)


def write(folder):
    serve_project(folder / "shop")
    wires = [edge("./notes", f".{path}", "has(hop.never)") for path in CELLS if path != "/notes"]
    nodes = CELLS | {"/": hive(*wires)}
    root = write_tree(folder / "colony", nodes, {"gate": {"mode": "enforce"}})
    write_template(root, "box", {"": NOTES})
    with Daemon(root, "--log-file", "off") as daemon:
        use_cells(daemon)
        operate(daemon)
    kernel = open_kernel(folder)
    proposal = ActionProposal("ant", "worker", "patch_file", "a.py", "it is broken", "it works")
    kernel.propose_action(proposal)
    kernel.record_outcome(proposal, {"summary": "mended"}, True)
    (folder / "run_id").write_text(kernel.attestation_status()["run_id"])
    kernel.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "x:gz") as archive:
        write(Path(scratch))
        archive.add(scratch, ".")
