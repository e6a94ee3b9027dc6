import hashlib
import hmac
import json
import os
import time
from contextlib import asynccontextmanager

import pytest
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id
from nacl.bindings import crypto_aead_xchacha20poly1305_ietf_decrypt

from cells.vault import VaultCell
from colony.cell import Cell, Emission, Invalid
from colony.model.message import Role
from colony.runtime.delivery.ingress import IngressRefused
from colony.toolkit.sealed import Recipient
from tests.support.bridges import eventually, leaks
from tests.support.colony import NoParams, boot
from tests.support.databases import opened
from tests.support.trees import cell, edge, hive, says, tool_call, write_tree

CONTRACT = {"consumes": {"topology": {"inbound_edges": {"type": "array"}}}, "transfer": "none"}
PASSPHRASE, SECRET = "correct horse é", "sk-not-a-real-key"
SIGN = {"grant_id": "g1", "name": "api", "payload": "hello"}


class Relay(Cell):
    params_class = NoParams

    async def handle(self, delivery):
        return [Emission({}, delivery.body)]


class Vault:
    def __init__(self, colony, root):
        self.colony, self.root = colony, root

    async def ask(self, op, via="/vault", **arguments):
        return await self.colony.call(tool_call({"op": op, **arguments}), via)

    async def ok(self, op, via="/vault", **arguments):
        reply = await self.ask(op, via, **arguments)
        assert reply.hop.keys() == {"duration_ms"}, reply.text
        return reply.json

    async def refused(self, op, via="/vault", **arguments):
        reply = await self.ask(op, via, **arguments)
        assert reply.hop.keys() == {"duration_ms", "error_code"}, reply.text
        assert reply.body["messages"][0]["id"] == "c1"
        return reply.hop["error_code"]

    async def fill(self):
        await self.ok("unlock", passphrase=PASSPHRASE)
        await self.ok("put", name="api", secret=SECRET)

    async def pause(self, paused):
        runtime = self.colony.runtime
        await runtime.supervisors.set_paused(runtime.topology.nodes["/vault"], paused)

    def sql(self, statement):
        with opened(self.root / "main/vault/cell.db") as connection:
            return connection.execute(statement).fetchall()


@asynccontextmanager
async def vault_in(
    root, senders=("broker",), contract=CONTRACT, keys=None, clock=time.time, **params
):
    edges = [edge(f"./{name}", "./vault") for name in senders]
    nodes = {
        "/": hive(edge("./vault", "./sink"), *edges),
        "/vault": cell("vault", {"broker": "./broker", **params}, contract, **keys or {}),
        "/sink": cell("sink"),
        **{f"/{name}": cell("relay") for name in senders},
    }
    if not (root / "main").exists():
        write_tree(root, nodes)
    async with boot(root, {"relay": Relay}, clock=clock) as colony:
        yield Vault(colony, root)


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)


def key_file(path, content=None, mode=0o600):
    path.write_bytes(PASSPHRASE.encode() if content is None else content)
    path.chmod(mode)
    return str(path)


def signature(secret):
    return hmac.new(secret.encode(), b"hello", hashlib.sha256).hexdigest()


async def test_all_eight_operations(tmp_path):
    async with vault_in(tmp_path) as vault:
        locked = {"locked": True, "key_id": None, "key_source": "auto", "secrets": []}
        assert await vault.ok("status") == locked
        unlocked = await vault.ok("unlock", passphrase=PASSPHRASE)
        assert unlocked == {"locked": False, "key_id": unlocked["key_id"]}
        await vault.ok("put", name="zeta", secret="z")
        stored = await vault.ok("put", name="api", secret="old")
        assert stored == {"name": "api", "version": 1, "stored": True}
        assert (await vault.ok("rotate", name="api", secret=SECRET))["version"] == 2
        secrets = [{"name": "api", "version": 2}, {"name": "zeta", "version": 1}]
        assert await vault.ok("status", "/broker") == locked | unlocked | {"secrets": secrets}

        echoed = {"name": "api", "version": 2, "grant_id": "g1"}
        signed = await vault.ok("use", "/broker", **SIGN, use="sign")
        assert signed == echoed | {"signature": signature(SECRET)}
        recipient = Recipient()
        sent = await vault.ok("deliver", "/broker", **SIGN, recipient_key=recipient.key)
        assert recipient.open(sent.pop("sealed")) == SECRET.encode()
        assert sent == echoed

        assert await vault.ok("lock") == {"locked": True}
        revoked = await vault.ok("revoke", "/broker", name="api")
        assert revoked == {"name": "api", "revoked_versions": 2}
        assert (await vault.ok("revoke", name="api"))["revoked_versions"] == 0
        await vault.ok("unlock", passphrase=PASSPHRASE)
        assert await vault.refused("use", "/broker", **SIGN) == "unknown_secret"
        assert (await vault.ok("put", name="api", secret="new"))["version"] == 3


async def test_each_caller_has_only_its_own_operations(tmp_path):
    both = {"status", "revoke"}
    mine = {
        "/vault": both | {"unlock", "lock", "put", "rotate"},
        "/broker": both | {"use", "deliver"},
        "/other": set(),
    }
    async with vault_in(tmp_path, ("broker", "other"), sealed_neighbors=["/other"]) as vault:
        for via, allowed in mine.items():
            assert await vault.refused("get", via, name="api") == "unknown_op"
            for op in mine["/vault"] | mine["/broker"]:
                denied = (await vault.ask(op, via)).hop.get("error_code") == "access_denied"
                assert denied == (op not in allowed), (via, op)
        with pytest.raises(IngressRefused, match="cannot reach a vault"):
            await vault.colony.post(tool_call({"op": "status"}), "/vault", role=Role.AGENT)


async def test_errors_come_in_order(tmp_path):
    async with vault_in(tmp_path) as vault:
        assert await vault.refused("put") == "vault_locked"
        assert await vault.refused("deliver", "/broker") == "vault_locked"
        assert await vault.refused("revoke") == "invalid_input"
        assert await vault.refused("unlock", passphrase="") == "invalid_input"
        assert await vault.refused("unlock") == "vault_error"
        await vault.fill()
        for bad in ({"name": "api"}, {"name": "", "secret": "x"}, {"name": "api", "secret": 7}):
            assert await vault.refused("put", **bad) == "invalid_input"
        missing = SIGN | {"name": "nobody"}
        for key in SIGN:
            assert await vault.refused("use", "/broker", **missing | {key: ""}) == "invalid_input"
        for key, code in (("ab", "invalid_input"), (Recipient().key, "unknown_secret")):
            assert await vault.refused("deliver", "/broker", **missing, recipient_key=key) == code
        assert await vault.refused("use", "/broker", **SIGN, use="print") == "vault_error"


async def test_unreadable_call_is_an_error_without_id_or_audit(tmp_path):
    status = tool_call({"op": "status"})["messages"]
    broken = {"messages": [status[0] | {"text": "{"}]}
    second = {"messages": says("hi")["messages"] + status}
    async with vault_in(tmp_path) as vault:
        for body in (says("hi"), tool_call({}), tool_call([1]), broken, second, {"params": {}}):
            reply = await vault.colony.call(body, "/vault")
            assert (reply.hop["error_code"], reply.hop["finish_reason"]) == (
                "invalid_input",
                "error",
            )
            assert reply.body["messages"][0]["id"] == ""
        assert vault.sql("SELECT * FROM vault_audit") == []
        export = await vault.colony.call({"transfer": {"operation": "export"}}, "/vault")
        assert export.hop["error_code"] == "transfer_exempt"


async def test_audit_names_who_asked_for_what(tmp_path):
    async with vault_in(tmp_path, ("broker", "other"), sealed_neighbors=["./other"]) as vault:
        await vault.fill()
        await vault.ok("use", "/broker", **SIGN)
        await vault.refused("use", "/other", **SIGN)
        assert vault.sql("SELECT op, actor, name, outcome, reason FROM vault_audit") == [
            ("unlock", "user-channel", None, "ok", None),
            ("put", "user-channel", "api", "ok", None),
            ("use", "broker", "api", "ok", None),
            ("use", "/other", "api", "refused", "access_denied"),
        ]


async def test_nothing_is_signed_or_stored_that_cannot_be_audited(tmp_path):
    async with vault_in(tmp_path) as vault:
        await vault.fill()
        vault.sql("DROP TABLE vault_audit")
        assert await vault.refused("use", "/broker", **SIGN) == "vault_error"
        assert await vault.refused("put", name="more", secret="x") == "vault_error"
        assert vault.sql("SELECT name FROM vault_secrets") == [("api",)]


@pytest.mark.parametrize(
    ("setup", "detail"),
    [
        ({"senders": ("broker", "other")}, "unexpected_neighbors: remove the edges from /other"),
        ({"senders": ()}, "broker_unwired: add an edge from /broker"),
        ({"contract": {}}, "consumes.topology.inbound_edges"),
    ],
)
async def test_wrong_wiring_keeps_it_locked(tmp_path, setup, detail):
    async with vault_in(tmp_path, **setup) as vault:
        reply = await vault.ask("unlock", passphrase=PASSPHRASE)
        assert reply.hop["error_code"] == "attestation_failed"
        assert detail in reply.text
        assert (await vault.ok("status"))["locked"]


async def test_restart_locks_it_and_only_the_same_passphrase_opens_it(tmp_path):
    async with vault_in(tmp_path) as vault:
        await vault.fill()
        assert await vault.refused("unlock", passphrase="wrong") == "vault_error"
        await vault.ok("use", "/broker", **SIGN)
    async with vault_in(tmp_path) as vault:
        assert await vault.refused("unlock", passphrase="wrong") == "vault_error"
        assert await vault.refused("use", "/broker", **SIGN) == "vault_locked"
        await vault.ok("unlock", passphrase=PASSPHRASE)
        assert (await vault.ok("use", "/broker", **SIGN))["signature"] == signature(SECRET)


async def test_sleep_locks_it(tmp_path):
    async with vault_in(tmp_path, keys={"idle_timeout_ms": 1}) as vault:
        await vault.ok("unlock", passphrase=PASSPHRASE)
        runtime = vault.colony.runtime
        await eventually(
            lambda: not runtime.supervisors.of(runtime.topology.nodes["/vault"]).running
        )
        assert (await vault.ok("status"))["locked"]


async def test_ttl_locks_it(tmp_path):
    now = [1_800_000_000.0]
    async with vault_in(tmp_path, clock=lambda: now[0], unlock_ttl_ms=60_000) as vault:
        await vault.fill()
        now[0] += 59
        await vault.ok("use", "/broker", **SIGN)
        now[0] += 1
        assert await vault.refused("use", "/broker", **SIGN) == "vault_locked"


async def test_stored_form_opens_by_the_documented_recipe(tmp_path):
    async with vault_in(tmp_path) as vault:
        await vault.fill()
        ((salt,),) = vault.sql("SELECT v FROM vault_meta WHERE k = 'salt'")
        ((nonce, ciphertext),) = vault.sql("SELECT nonce, ciphertext FROM vault_secrets")
        kdf = Argon2id(salt=salt, length=32, iterations=2, lanes=1, memory_cost=19_456)
        key = kdf.derive(PASSPHRASE.encode())
        opened = crypto_aead_xchacha20poly1305_ietf_decrypt(ciphertext, None, nonce, key)
        assert opened == SECRET.encode()
        key_id = hmac.new(key, b"meclaw-vault-key-id", hashlib.sha256).hexdigest()[:16]
        assert (await vault.ok("status"))["key_id"] == key_id
        vault.sql("UPDATE vault_secrets SET ciphertext = x'00'")
        assert await vault.refused("use", "/broker", **SIGN) == "vault_error"


async def test_unlock_env_opens_it_on_first_use(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_VAULT_KEY", "")
    async with vault_in(tmp_path, unlock_env="TEST_VAULT_KEY") as vault:
        reply = await vault.ask("put", name="api", secret=SECRET)
        assert (reply.hop["error_code"], "TEST_VAULT_KEY" in reply.text) == ("invalid_input", True)
        await vault.ok("revoke", name="api")
        monkeypatch.setenv("TEST_VAULT_KEY", PASSPHRASE)
        assert (await vault.ok("status"))["locked"]
        await vault.ok("put", name="api", secret=SECRET)
        await vault.ok("lock")
        assert (await vault.ok("use", "/broker", **SIGN))["signature"] == signature(SECRET)
        await vault.ok("unlock", passphrase=PASSPHRASE)


async def test_key_file_gives_the_passphrase_or_names_its_fault(tmp_path):
    path = tmp_path / "key"
    async with vault_in(tmp_path / "root", key_source="plainfile", key_file=str(path)) as vault:

        async def fault():
            reply = await vault.ask("unlock")
            assert reply.hop["error_code"] == "vault_error"
            return reply.text.removeprefix(f"key file {path}: ")

        await vault.fill()
        assert await fault() == "No such file or directory"
        os.mkfifo(path, 0o600)
        assert await fault() == "is not a regular file"
        path.unlink()
        for content, mode, words in (
            (None, 0o640, "has mode 640"),
            (b"\n", 0o600, "is empty"),
            (b"x" * 70_000, 0o600, "is larger"),
        ):
            key_file(path, content, mode)
            assert (await fault()).startswith(words)
        key_file(path, f"{PASSPHRASE}\n\n".encode())
        assert "a blank line" in await fault()
        for saved in ("{}", "{}\n", "\ufeff{}\r\n"):
            key_file(path, saved.format(PASSPHRASE).encode())
            await vault.ok("unlock")


@pytest.mark.parametrize("source", ["auto", "systemd-cred"])
async def test_systemd_credential(tmp_path, monkeypatch, source):
    async with vault_in(tmp_path / "root", key_source=source, credential_name="k") as vault:
        await vault.fill()
        assert await vault.refused("unlock") == "vault_error"
        monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
        key_file(tmp_path / "k", mode=0o644)
        assert await vault.refused("unlock") == "vault_error"
        (tmp_path / "k").chmod(0o440)
        await vault.ok("unlock")


async def test_waiting_secret_does_not_survive_a_restart_but_a_plain_call_does(tmp_path):
    async with vault_in(tmp_path) as vault:
        await vault.pause(True)
        put = {"op": "put", "name": "api", "secret": SECRET}
        await vault.colony.post(tool_call(put), "/vault")
        await vault.colony.post(tool_call({"op": "status"}), "/vault")
    async with vault_in(tmp_path) as vault:
        await vault.pause(False)
        assert (await vault.colony.next()).json["secrets"] == []
        (letter,) = await vault.colony.dead_letters()
        assert (letter["error_code"], letter["redacted"]) == ("interrupted", 1)
        assert leaks(tmp_path, [SECRET]) == []


def test_journal_keeps_what_is_public_of_a_call():
    assert VaultCell.redact(tool_call({"op": "use", "use": None, **SIGN})) is None
    body = tool_call({"op": "put", "name": "api", "secret": SECRET})
    (turn,) = VaultCell.redact(body)["messages"]
    assert json.loads(turn["text"]) == {"op": "put", "name": "api", "secret": "[redacted]"}
    assert turn | {"text": ""} == body["messages"][0] | {"text": ""}
    assert SECRET in body["messages"][0]["text"]


@pytest.mark.parametrize(
    ("params", "key"),
    [
        ({"broker": "invoke"}, "broker"),
        ({"inject_map": {}}, "inject_map"),
        ({"key_source": "keyring"}, "key_source"),
        ({"key_source": "plainfile"}, "key_file"),
        ({"unlock_env": ""}, "unlock_env"),
        ({"unlock_ttl_ms": -1}, "unlock_ttl_ms"),
        ({"credential_name": "../x"}, "credential_name"),
        ({"sealed_neighbors": ["other"]}, "sealed_neighbors"),
    ],
)
def test_bad_params_are_refused_by_key(params, key):
    with pytest.raises(Invalid) as raised:
        VaultCell.parse({"broker": "./invoke"} | params)
    assert raised.value.key == key
