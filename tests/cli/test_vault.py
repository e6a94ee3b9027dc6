import os
import pty
import select
import subprocess

import pytest

from cells.vault.safe import Safe
from colony.storage.lease import lease
from tests.support.daemon import COLONY, PATIENCE, run_colony
from tests.support.databases import opened
from tests.support.trees import cell, hive, write_tree


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)
    params = {"broker": "./invoke", "unlock_env": "${NAME}"}
    nodes = {"/access": hive(), "/access/vault": cell("vault", params)}
    return write_tree(tmp_path / "root", nodes, env={"NAME": "TEST_VAULT_KEY"})


@pytest.fixture
def key(tmp_path):
    (path := tmp_path / "vault_key").touch(0o600)
    path.write_bytes(b"open sesame\r\n")
    return path


@pytest.fixture
def vault(root, offline):
    def run(*flags, at="/access/vault", **keys):
        return offline("--root", root, "--vault", at, *flags, **keys)

    return run


def stored(root, name):
    with opened(root / "main/access/vault/cell.db") as connection:
        safe = Safe(connection, 0)
        return safe.open(safe.key_for(b"open sesame"), name)


def test_add_status_and_revoke(root, vault, key):
    assert "no active secret" in vault("--vault-status")
    add = ("--vault-key-file", key, "--vault-add")
    assert vault(*add, "api", input="one\n") == "stored api as version 1\n"
    vault(*add, "api", input=b"\xef\xbb\xbftwo\r\n")
    vault(*add, "pem", input=b" a\n\xffb\n\n")
    assert [stored(root, "api"), stored(root, "pem")] == [(2, b"two"), (1, b" a\n\xffb\n")]
    assert vault("--vault-status", at="main/access/vault") == "api\tversion 2\npem\tversion 1\n"
    assert "Did you mean 'api'?" in vault("--vault-revoke", "apii", code=1)
    assert vault("--vault-revoke", "api") == "revoked 2 version(s) of api\n"
    assert vault("--vault-status") == "pem\tversion 1\n"
    assert not (root / "colony.db").exists()


def test_a_served_project_is_not_taken_for_its_root(root, vault, offline):
    (root / ".colony").mkdir()
    (root / ".colony/colony.db").touch()
    assert f"--root {root}/.colony" in vault("--vault-add", "api", input="one", code=1)
    assert "colony serve" in offline("--root", root, "--daemon", code=1)
    assert not list(root.glob("main/**/cell.db")) and not (root / "colony.db").exists()


def test_passphrase_comes_from_where_the_cell_would_take_it(root, vault, key, monkeypatch):
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(key.parent))
    vault("--vault-add", "api", input="one")
    monkeypatch.setenv("TEST_VAULT_KEY", "another")
    assert "wrong passphrase" in vault("--vault-add", "api", input="two", code=1)
    vault("--vault-add", "api", "--vault-key-source", "systemd-cred", input="three")
    assert stored(root, "api") == (2, b"three")


def test_only_add_is_refused_beside_a_running_colony(root, vault, key):
    add = ("--vault-key-file", key, "--vault-add", "api")
    vault(*add, input="one")
    with lease(root):
        assert "already running" in vault(*add, input="two", code=1)
        assert vault("--vault-status") == "api\tversion 1\n"
        vault("--vault-revoke", "api")


def test_mistakes_are_named_and_store_nothing(root, vault, key):
    add = ("--vault-key-file", key, "--vault-add", "api")
    assert "main/nowhere/config.json is missing" in vault("--vault-status", at="/nowhere", code=1)
    assert "cell.type is not 'vault'" in vault("--vault-status", at="/access", code=1)
    assert "needs a name" in vault("--vault-add", "", code=2)
    assert "the secret is empty" in vault(*add, input="\n", code=1)
    assert "a secret may have" in vault(*add, input="x" * 2**21, code=1)
    no_file = vault("--vault-add", "api", "--vault-key-source", "plainfile", input="x", code=1)
    assert "--vault-key-file" in no_file
    key.chmod(0o604)
    assert "chmod 600" in vault(*add, input="x", code=1)
    assert "no active secret" in vault("--vault-status")
    (root / "main/access/vault/cell.db").write_bytes(b"no database" * 99)
    assert "main/access/vault/cell.db: " in vault("--vault-status", code=1)
    (root / ".env").unlink()
    assert "config.json: params.unlock_env: ${NAME} is not set" in vault("--vault-status", code=1)


def test_without_a_terminal_the_secret_is_not_taken_for_the_passphrase(root):
    flags = ("--root", root, "--vault", "/access/vault", "--vault-add", "api")
    done = run_colony(*flags, input="one\ntwo\n", start_new_session=True)
    assert (done.returncode, "no terminal" in done.stderr) == (1, True)


def test_terminal_asks_without_echo(root):
    ours, theirs = pty.openpty()
    flags = ("--root", root, "--vault", "/access/vault", "--vault-add", "api")
    command, seen = ["setsid", "--ctty", "--wait", *COLONY, *flags], b""
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        try:
            for question, answer in (
                (b"Secret for api: ", b"typed\n"),
                (b"New vault passphrase: ", b"open sesame\n"),
                (b"Repeat it: ", b"open sesame\n"),
                (b"version 1", b""),
            ):
                while question not in seen:
                    assert select.select([ours], [], [], PATIENCE)[0], seen
                    seen += os.read(ours, 4096)
                os.write(ours, answer)
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    assert stored(root, "api") == (1, b"typed")
    assert b"typed" not in seen and b"sesame" not in seen
