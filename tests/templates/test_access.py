import json
from pathlib import Path

import pytest

from colony.testing import Reply, boot, tool_call
from colony.testing.copying import copy_colony
from colony.toolkit.sealed import Recipient
from tests.support.daemon import run_colony
from tests.support.openai_server import openai_server_thread

CHAT = {"channel": "telegram", "address": "42"}
RULES = [
    {"rule_id": "chat", "requester": "agent:*", "capability": "chat", "verdict": "allow"}
    | {"resource": {"channel": "telegram"}, "operations": ["send"], "max_ttl_ms": 600_000},
    {"rule_id": "boss", "capability": "chat", "resource": {"address": "1"}, "verdict": "deny"},
    {"rule_id": "once", "capability": "once", "verdict": "allow", "max_uses": 1},
    {"rule_id": "pay", "capability": "pay", "verdict": "require_approval"},
    {"rule_id": "stale", "capability": "stale", "verdict": "allow", "max_ttl_ms": 0},
    {"rule_id": "off", "capability": "off", "verdict": "allow", "enabled": 0},
    {"rule_id": "key", "capability": "key", "verdict": "allow"}
    | {"operations": ["vault.*"], "cred_ref": "provider"},
]


def seed(colony, table, *rows):
    entry = {"target": "./access/store", "table": table, "rows": list(rows)}
    colony.apply({"diff": {"seed_rows": [entry]}})


def request(colony, capability, by="agent:sam", **more):
    call = tool_call({"capability": capability, "resource": CHAT, "purpose": "a test", **more})
    trace = colony.send("/access", call, route="in_request", context={"requester": by})
    return trace.one(to="/")


def invoke(colony, grant, operation="send", by="agent:sam", **payload):
    call = tool_call({"grant_id": grant, "operation": operation, "payload": payload})
    return colony.send("/access", call, route="in_invoke", context={"requester": by})


def granted(colony, capability):
    return request(colony, capability).hop["grant_id"]


def denial(trace):
    only = trace.one(to="/")
    assert only.matches(route="ack", hop={"outcome": "denied"})
    return only.hop["reason_code"]


@pytest.fixture(scope="module")
def colony():
    with boot() as rig:
        rig.add("access", "access@2.5.0")
        seed(rig, "policy", *RULES)
        yield rig
        rig.trace.died()


def test_a_grant_is_spent_at_the_address_that_it_names_and_audited(colony):
    grant = request(colony, "chat", ttl_ms=10**12)
    assert grant.matches(route="grant", hop={"verdict": "granted"})
    grant_id = grant.json["grant_id"]
    trace = invoke(colony, grant_id, text="Hello", address="666")
    trace.one(to="/", route="connect", text="Hello", hop=CHAT | {"operation": "send"})
    trace.one(to="/", route="ack", hop={"outcome": "ok"}, body={"messages": [{"id": "c1"}]})
    audit = colony.rows("/access/store", "SELECT * FROM audit WHERE grant_id = ?", grant_id)
    assert [(row["action"], row["outcome"]) for row in audit] == [
        ("request", "granted"),
        ("send", "ok"),
    ]
    assert grant.hop["expires_at"] == audit[0]["at"] + 600_000


@pytest.mark.parametrize(
    ("capability", "more", "reason"),
    [
        ("shell", {}, "no_rule"),
        ("off", {}, "no_rule"),
        ("chat", {"by": "guest", "requester": "agent:sam"}, "no_rule"),
        ("chat", {"resource": {"channel": "slack"}}, "no_rule"),
        ("chat", {"resource": CHAT | {"address": 1}}, "rule_denies"),
        ("chat", {"resource": CHAT | {"address": [1]}}, "invalid_request"),
        ("chat", {"ttl_ms": "long"}, "invalid_request"),
        ("chat", {"by": ""}, "missing_requester"),
    ],
)
def test_what_no_rule_allows_is_denied(colony, capability, more, reason):
    denied = {"verdict": "denied", "reason_code": reason, "grant_id": ""}
    assert request(colony, capability, **more).matches(route="grant", hop=denied)


def test_a_check_issues_no_grant(colony):
    checked = request(colony, "chat", check_only=True)
    assert checked.matches(route="grant", hop={"verdict": "allowed", "grant_id": ""})


def test_a_grant_serves_only_its_requester_operations_time_and_count(colony):
    chat, once = granted(colony, "chat"), granted(colony, "once")
    assert denial(invoke(colony, "absent")) == "unknown_grant"
    assert denial(invoke(colony, once, by="agent:eve")) == "unknown_grant"
    assert denial(invoke(colony, chat, "delete")) == "operation_not_granted"
    assert denial(invoke(colony, once, "vault.deliver")) == "operation_not_granted"
    assert denial(invoke(colony, granted(colony, "key"), "vault.revoke")) == "operation_not_granted"
    assert denial(invoke(colony, granted(colony, "stale"))) == "grant_expired"
    invoke(colony, once).one(to="/", route="connect")
    assert denial(invoke(colony, once)) == "grant_exhausted"
    assert denial(colony.send("/access", "text", route="in_invoke")) == "invalid_request"


def test_a_pending_grant_works_from_its_approval_to_its_revocation(colony):
    pending = request(colony, "pay")
    grant_id = pending.hop["grant_id"]
    assert (pending.hop["verdict"], denial(invoke(colony, grant_id))) == (
        "pending",
        "grant_pending",
    )
    seed(colony, "grant_events", {"grant_id": grant_id, "event": "approved"})
    invoke(colony, grant_id).one(to="/", route="connect")
    seed(colony, "grant_events", {"grant_id": grant_id, "event": "revoked"})
    assert denial(invoke(colony, grant_id)) == "grant_revoked"


def test_the_vault_stays_locked_as_shipped(colony):
    trace = invoke(colony, granted(colony, "key"), "vault.deliver", recipient_key=Recipient().key)
    assert denial(trace) == "vault_locked"


def test_the_sweep_keeps_standing_grants_and_a_failing_store_grants_nothing():
    with boot() as colony:
        colony.add("access", "access", {"policy": {"keep_ms": 0}})
        seed(colony, "policy", *RULES)
        seed(colony, "grants", {"grant_id": "standing", "requester": "agent:sam"})
        granted(colony, "chat")
        colony.advance(2 * 86400)
        left = colony.rows(
            "/access/store", "SELECT grant_id FROM grants UNION SELECT at FROM audit"
        )
        assert left == [{"grant_id": "standing"}]
        colony.script("/access/store", Reply({"error_code": "sql_error"}), repeat=True)
        for reply in (request(colony, "chat"), invoke(colony, "standing").one(to="/")):
            assert reply.matches(route="error", hop={"error_code": "store_error"})


@pytest.mark.parametrize("agent", ["talky", "cogny"])
def test_as_its_page_wires_it_an_agent_gets_its_key_from_the_vault(agent, monkeypatch, tmp_path):
    def ask(colony):
        return colony.send("/talky", "Hi", route="in_turn", context={"channel": 1})

    page = (Path(__file__).parents[2] / "docs/templates/access.md").read_text()
    page = page.replace('"template": "talky"', f'"template": "{agent}"')
    key = "sk-kept-in-the-vault"
    monkeypatch.setenv("VAULT_PASSPHRASE", "a long passphrase")
    with openai_server_thread("Hello.", key=key) as model:
        env = {"OPENROUTER_API_KEY": "unused", "OPENROUTER_BASE_URL": model.url}
        with boot(env=env, live=["/talky"]) as colony:
            colony.apply(json.loads(page.split("```json\n")[1].split("```")[0]))
            ask(colony).one(to="/", route="error", contains="unknown_secret")
            copy_colony(colony.root, tmp_path, data=True)
        add = ("--vault", "/access/vault", "--vault-add", "provider")
        stored = run_colony("--root", tmp_path, *add, input=key)
        assert stored.returncode == 0, stored.stderr
        with boot(tmp_path, data=True, live=["/talky"]) as colony:
            trace = ask(colony)
            trace.one(sender="/talky/brain", to="/access", hop={"grant_id": "talky-key"})
            trace.one(to="/talky/brain", route="in_sealed", hop={"outcome": "ok"})
            trace.one(to="/", route="answer", text="Hello.")
            assert key not in repr(trace.events)
