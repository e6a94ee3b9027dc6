"""Through the real process: no passphrase or secret is kept or shown anywhere."""

import json

from colony.toolkit.sealed import Recipient
from tests.support.bridges import leaks
from tests.support.daemon import Daemon, run_colony
from tests.support.trees import cell, edge, hive, says, tool_call, write_tree

CONTRACT = {"consumes": {"topology": {"inbound_edges": {"type": "array"}}}, "transfer": "none"}
RELAY = "import json, sys; print(json.dumps(json.load(sys.stdin)['body']))"

# Each secret holds this, so one search finds any of them.
MARK = "hush-hush"
PASSPHRASE = f"{MARK} passphrase"


def put(name, **more):
    return tool_call({"op": "put", "name": name, "secret": f"{MARK} {name}", **more})


def cut_off(body):
    (turn,) = body["messages"]
    return {"messages": [turn | {"text": turn["text"][:-1]}]}


def test_secrets_stay_out_of_all_that_is_kept_or_shown(tmp_path):
    relay = cell("code", {"runner": "python3", "script_inline": RELAY})
    nodes = {
        "/": hive(
            edge("./broker", "./vault"),
            edge("./vault", "./out"),
            edge("./door", "./vault"),
            edge("./door", "./listener"),
        ),
        "/vault": cell("vault", {"broker": "./broker", "sealed_neighbors": ["./door"]}, CONTRACT),
        "/broker": relay,
        "/listener": relay,
        "/door": hive(),
        "/out": hive(),
    }
    root = write_tree(tmp_path / "root", nodes, {"blob_inline_max_bytes": 1000})
    (key := tmp_path / "key").touch(0o600)
    key.write_text(PASSPHRASE + "\n")
    flags = ("--vault", "/vault", "--vault-add", "cli", "--vault-key-file", key)
    added = run_colony("--root", root, *flags, input=f"{MARK} cli\n")
    assert added.returncode == 0, added.stderr
    shown = [added.stdout, added.stderr]

    def ask(body, target="/vault"):
        """The vault's error code, or else its result."""
        shown.append(settled := daemon.post(target, body, wait=60))
        (row,) = (row for row in settled["trace"] if row["from_path"] == "/vault")
        code = json.loads(row["headers_json"])["hop"].get("error_code")
        return code or json.loads(json.loads(row["body_payload"])["messages"][0]["text"])

    def delivered(name):
        recipient = Recipient()
        call = {"op": "deliver", "grant_id": "g", "name": name, "recipient_key": recipient.key}
        return recipient.open(ask(tool_call(call), "/broker")["sealed"]).decode()

    with Daemon(root, "--log-level", "trace") as daemon:
        assert ask(put("early")) == "vault_locked"
        assert ask(tool_call({"op": "unlock", "passphrase": f"{MARK} wrong"})) == "vault_error"
        assert ask(tool_call({"op": "unlock", "passphrase": PASSPHRASE}))["locked"] is False
        assert ask(put("plain"))["stored"]
        assert ask(put("blob", secret=MARK * 10_000))["stored"]
        assert ask(put("fanned"), "/door")["stored"]
        assert ask(put("typo", op="putt")) == "unknown_op"
        for mistake in (
            tool_call({"op": "put", "name": "misspelt", "value": MARK}),
            tool_call({"name": "put", "arguments": {"secret": MARK}}),
            tool_call({"op": "put", "name": {"secret": MARK}}),
            cut_off(put("cut")),
            says(f"my passphrase is {MARK}"),
            {"messages": [], "op": "unlock", "passphrase": MARK},
        ):
            assert ask(mistake) == "invalid_input"
        for malformed in ({"messages": MARK}, {"messages": [MARK]}, {"messages": [{"type": MARK}]}):
            refused = daemon.http.post("/messages", json={"target": "/vault", "body": malformed})
            assert refused.is_client_error
            shown.append(refused.text)
        for name in ("cli", "plain", "fanned"):
            assert delivered(name) == f"{MARK} {name}"

        daemon.http.post("/colony/pause", json={"path": "/vault"}).raise_for_status()
        daemon.post("/vault", put("waiting"))
        daemon.kill()
        assert (root / "colony.db-wal").stat().st_size
        assert (root / "main/vault/cell.db-wal").stat().st_size
        assert leaks(root, [MARK]) == []

        daemon.start()
        daemon.http.post("/colony/resume", json={"path": "/vault"}).raise_for_status()
        names = [secret["name"] for secret in ask(tool_call({"op": "status"}))["secrets"]]
        assert names == ["blob", "cli", "fanned", "plain"]
        letters = daemon.get("/colony/dead_letters", limit=1000)["dead_letters"]
        (lost,) = (letter for letter in letters if letter["error_code"] == "interrupted")
        again = daemon.http.post("/colony/dead_letters/redrive", json={"ids": [lost["id"]]})
        assert again.json()["redriven"] == 0
        for path in (
            "/colony/trace",
            "/colony/dead_letters",
            "/colony/graph",
            "/health",
            "/metrics",
        ):
            shown.append(daemon.http.get(path).raise_for_status().text)
    assert "[redacted]" in str(shown)
    assert leaks(root, [MARK, MARK.encode().hex()], shown, daemon.stderr) == []
