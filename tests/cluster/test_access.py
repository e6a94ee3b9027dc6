"""Credentials and TLS, against a server that demands them."""

import base64
import json
import shutil
import subprocess
import sys
from pathlib import Path

import nkeys
import pytest
from nacl.utils import random

from colony.jetstream import Server
from colony.surface.nats import NatsEndpoint
from tests.cluster.colonies import code, link, needs_server, sender, worker, worker_tree
from tests.support.bridges import leaks, trouble
from tests.support.daemon import Daemon, run_colony
from tests.support.nats_server import NatsServer
from tests.support.trees import cell, edge, hive, says, write_tree

pytestmark = needs_server

RIGHT, WRONG = "the-right-password", "a-wrong-password"
LOGIN = f'authorization {{user: colony, password: "{RIGHT}"}}'


async def fault(url, **access):
    return await NatsEndpoint(Server(url=url, **access), "pool", 1).fault()


def certificate(folder, name):
    """Self-signed, so it is its own authority."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = "-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"
    files = "-out", cert, "-keyout", key
    subprocess.run([*making.split(), *names, *files], check=True, capture_output=True)
    return cert, key


async def test_a_wrong_password_is_refused_at_once_and_no_password_is_kept(tmp_path, capsys):
    access = {"user": "colony", "password": "${PASSWORD}", "external_timeout_ms": 600_000}
    with NatsServer(tmp_path / "nats", LOGIN) as server:
        async with sender(tmp_path / "s", server.url, env={"PASSWORD": WRONG}, **access) as colony:
            refusal = await colony.call(says("hi"))
            assert code(refusal) == "subcolony_unavailable"
            assert refusal.text == f"the NATS server at {server.url} refused the credentials"
            assert trouble(colony) == refusal.text
        async with (
            worker(tmp_path / "w", server.url, user="colony", password=RIGHT),
            sender(tmp_path / "s", server.url, env={"PASSWORD": RIGHT}, **access) as colony,
        ):
            assert (await colony.call(says("hi"))).text == "hi"
    for root in ("s", "w"):
        assert leaks(tmp_path / root, [RIGHT, WRONG], capsys.readouterr()) == []


async def test_a_token_and_a_list_of_servers(tmp_path):
    with NatsServer(tmp_path / "gone") as gone:
        pass
    with NatsServer(tmp_path / "nats", f'authorization {{token: "{RIGHT}"}}') as server:
        assert await fault(f"{gone.url}, {server.url}", token=RIGHT) is None
        both = await fault(f"{gone.url},{server.url}")
    assert "asks for credentials" in both and "Connection refused" in both


async def test_the_documented_permissions_suffice_and_a_lacking_one_is_named(tmp_path):
    page = (Path(__file__).parents[2] / "docs/cluster.md").read_text()
    config = page.partition("```text nats.conf\n")[2].partition("```")[0]
    config = config.replace("$FRONT_PASSWORD", RIGHT).replace("$WORKER_PASSWORD", RIGHT)
    front = {"user": "front", "password": RIGHT}
    with NatsServer(tmp_path / "nats", config) as server:
        async with (
            worker(tmp_path / "w", server.url, "greeters", user="worker", password=RIGHT),
            sender(tmp_path / "s", server.url, "greeters", **front) as colony,
            sender(tmp_path / "s2", server.url, "other", **front) as astray,
        ):
            assert (await colony.call(says("hi"))).text == "hi"
            refusal = await astray.call(says("hi"))
    assert code(refusal) == "subcolony_unavailable"
    assert "denies access" in refusal.text and "colony.request.other" in refusal.text


async def test_a_server_without_jetstream_says_so(tmp_path):
    with NatsServer(tmp_path, jetstream=False) as server:
        assert "does not offer JetStream" in await fault(server.url)


async def test_tls_is_verified_both_ways_and_never_dropped(tmp_path):
    (ca, server_key), (cert, key) = certificate(tmp_path, "server"), certificate(tmp_path, "client")
    config = f'tls {{cert_file: "{ca}", key_file: "{server_key}", ca_file: "{cert}", verify: true}}'
    with NatsServer(tmp_path / "tls", config) as server, NatsServer(tmp_path / "plain") as plain:
        url = server.url.replace("nats:", "tls:")
        files = {"ca": ca, "cert": cert, "key": key}
        async with (
            worker(tmp_path / "w", url, **files),
            sender(tmp_path / "s", url, **{n: str(path) for n, path in files.items()}) as colony,
        ):
            assert (await colony.call(says("hi"))).text == "hi"
        async with sender(tmp_path / "s2", url, ca=str(cert)) as colony:
            refusal = await colony.call(says("hi"))
        assert code(refusal) == "subcolony_unavailable"
        assert "has a TLS certificate that is not trusted: self" in refusal.text
        assert "TLS handshake" in await fault(url, ca=ca)
        assert "does not offer TLS" in await fault(plain.url.replace("nats:", "tls:"))
        assert "does not offer TLS" in await fault(plain.url, ca=ca)
        assert "none.pem for TLS: No such file" in await fault(url, ca=tmp_path / "none.pem")
        assert "expected unencrypted PEM" in await fault(url, cert=cert, key=server_key)


def identity(prefix):
    return nkeys.from_seed(nkeys.encode_seed(random(32), prefix))


def jwt(issuer, subject, **claims):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=").decode()

    names = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode()}
    parts = {"typ": "JWT", "alg": "ed25519-nkey"}, names | {"nats": claims | {"version": 2}}
    signed = ".".join(encoded(json.dumps(part).encode()) for part in parts)
    return f"{signed}.{encoded(issuer.sign(signed.encode()))}"


async def test_a_creds_file_works_as_users_save_it(tmp_path):
    operator = identity(nkeys.PREFIX_BYTE_OPERATOR)
    system, account = identity(nkeys.PREFIX_BYTE_ACCOUNT), identity(nkeys.PREFIX_BYTE_ACCOUNT)
    user, unlimited = identity(nkeys.PREFIX_BYTE_USER), {"subs": -1, "data": -1, "payload": -1}
    limits = unlimited | dict.fromkeys(("conn", "disk_storage", "streams", "consumer"), -1)
    accounts = {
        system.public_key.decode(): jwt(operator, system, type="account"),
        account.public_key.decode(): jwt(operator, account, type="account", limits=limits),
    }
    config = (
        f'operator: "{jwt(operator, operator, type="operator")}"\nresolver: MEMORY\n'
        f"system_account: {system.public_key.decode()}\nresolver_preload: {json.dumps(accounts)}"
    )
    creds, seed = tmp_path / "user.creds", user.seed.decode()
    text = (
        f"-----BEGIN NATS USER JWT-----\n{jwt(account, user, type='user', **unlimited)}\n"
        f"------END NATS USER JWT------\n\n-----BEGIN USER NKEY SEED-----\n{seed}\n"
        "------END USER NKEY SEED------\n"
    )
    with NatsServer(tmp_path / "nats", config) as server:
        creds.write_text(text, encoding="utf-8-sig", newline="\r\n")
        assert await fault(server.url, creds=creds) is None
        creds.write_text(text.replace(seed, "garbled!"))
        assert "seed in the .creds file is damaged" in await fault(server.url, creds=creds)
        creds.write_text(seed)
        assert "is no .creds file" in await fault(server.url, creds=creds)


def test_the_executable_takes_credentials_from_env_and_shows_them_nowhere(tmp_path):
    root = worker_tree(tmp_path / "w", hive(), {"NATS_USER": "colony", "NATS_PASSWORD": WRONG})
    with NatsServer(tmp_path / "nats", LOGIN) as server:
        flags = "--nats", server.url, "--nats-name", "pool"
        refused = run_colony("--root", root, *flags)
        assert (
            refused.returncode == 1 and "refused the credentials. Set NATS_USER" in refused.stderr
        )
        given = {"NATS_PASSWORD": RIGHT}
        with Daemon(root, *flags, "--pass-env", "NATS_PASSWORD", env=given, fresh=True) as daemon:
            listed = Path(f"/proc/{daemon.process.pid}/cmdline").read_text()
            shown = daemon.get("/health")
    assert shown["healthy"]
    assert leaks(root, [RIGHT, WRONG], refused.stderr, daemon.stderr, listed, shown) == []
    absent = run_colony("--root", root, *flags)
    assert absent.returncode == 1 and "cannot be reached: Connection refused" in absent.stderr
    inline = run_colony("--root", root, "--nats", f"nats://me:{RIGHT}@127.0.0.1", *flags[2:])
    assert inline.returncode == 2 and "must not hold credentials" in inline.stderr
    assert RIGHT not in inline.stderr


@pytest.mark.parametrize("flags", [("--nats", "nats://127.0.0.1:1", "--nats-name", "a"), ()])
def test_without_the_extra_there_is_one_clear_message(tmp_path, flags):
    inner = cell("store") if flags else link("nats://127.0.0.1:1")
    write_tree(tmp_path, {"/": hive(edge(".", "./cell")), "/cell": inner})
    hidden = "import sys; sys.modules['nats'] = None; from colony.cli import main; main()"
    command = [sys.executable, "-c", hidden, "--root", tmp_path, *flags]
    done = subprocess.run(command, capture_output=True, text=True, input="", timeout=90)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.count("needs Colony installed with the extra 'nats'") == 1
