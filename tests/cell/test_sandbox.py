"""Restricted children under a real daemon, on this host and on hosts that offer less."""

import json
import os
import site
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from colony.process.sandbox.confine import ABI_SCOPES, landlock_abi

REPOSITORY = Path(__file__).parents[2]
NOBODY = 65534
FENCED = ("cold", "warm", "bash")
NETWORK = {"tcp", "abstract socket"}
PROMISED = NETWORK | {"write", "list root", "read .env", "read config", "inherit environment"}
PROMISED |= {"proc environment", "proc root"}
# Older kernels cannot keep signals inside the sandbox without the `syscalls` block.
TOLERATED = set() if landlock_abi() >= ABI_SCOPES else {"signal"}


@pytest.fixture
def root():
    # Not `tmp_path`: that is closed to other users, and too long for a socket's name.
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def run_daemon(root, *flags, python=sys.executable, **user):
    env = os.environ | {"DAEMON_SECRET": "1", "PYTHONPATH": str(REPOSITORY)}
    argv = [python, "-m", "tests.cell.fenced_daemon", root, *flags]
    done = subprocess.run(argv, env=env, cwd=root, capture_output=True, text=True, **user)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout.splitlines()[-1])
    # Without a sandbox the same attempts succeed, so their failure is the sandbox's doing.
    assert set(results["trusted"]["succeeded"]) >= PROMISED
    assert not results["trusted"]["left"]
    return results


def assert_fenced(results):
    for name in FENCED:
        assert set(results[name]["succeeded"]) <= TOLERATED, name
        assert not results[name]["left"], name


def test_restricted_children_reach_nothing_of_the_daemon(root):
    results = run_daemon(root)
    assert_fenced(results)
    assert list(results["probe"]) == ["filesystem", "network", "limits", "syscalls"]
    assert {results["probe"][part][0] for part in ("filesystem", "network", "syscalls")} == {"yes"}


def interpreter_for(user):
    """One of our version that the user can run, with our libraries in reach."""
    check = f"import os, sys; assert sys.version_info[:2] == {sys.version_info[:2]}; "
    check += f"[os.listdir(path) for path in {[str(REPOSITORY), *site.getsitepackages()[:1]]}]"
    for python in (sys.executable, f"/usr/bin/python3.{sys.version_info.minor}"):
        try:
            subprocess.run([python, "-c", check], check=True, capture_output=True, **user)
        except (OSError, subprocess.CalledProcessError):
            continue
        return python
    pytest.skip("no unprivileged user can read this interpreter and checkout")


def test_same_for_an_unprivileged_user_whose_virtual_environment_is_in_the_root(root):
    user = {}
    if os.getuid() == 0:
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        os.chown(root, NOBODY, NOBODY)
    venv = root / ".venv"
    subprocess.run([interpreter_for(user), "-m", "venv", "--without-pip", venv], check=True, **user)
    libraries = next(venv.glob("lib/*/site-packages")) / "libraries.pth"
    libraries.write_text("\n".join(site.getsitepackages()))

    results = run_daemon(root, python=venv / "bin/python", **user)
    assert results["uid"] != 0
    assert_fenced(results)
    assert {results[name]["prefix"] for name in FENCED} == {str(venv)}


def test_host_without_landlock_refuses_and_names_the_cause(root):
    results = run_daemon(root, "landlock")
    for name in FENCED:
        assert results[name]["error"] == "io_error"
        assert results[name]["text"].startswith(
            "sandbox not applied: the kernel offers no Landlock"
        )
    assert [results["probe"][part][0] for part in ("filesystem", "syscalls")] == ["no", "skipped"]


def test_waiver_gives_up_only_what_the_host_lacks(root):
    results = run_daemon(root, "landlock", "waive")
    for name in FENCED:
        succeeded = set(results[name]["succeeded"])
        assert "read .env" in succeeded
        assert succeeded.isdisjoint(NETWORK | {"named socket", "inherit environment"})


def test_host_without_seccomp_denies_the_network_with_a_namespace(root):
    results = run_daemon(root, "seccomp")
    if results["probe"]["network"][0] == "no":
        pytest.skip(results["probe"]["network"][1])
    for name in FENCED:
        assert PROMISED.isdisjoint(results[name]["succeeded"])
    assert results["probe"]["syscalls"] == ["no", "the kernel offers no seccomp filters"]


def test_host_that_cannot_deny_the_network_refuses(root):
    results = run_daemon(root, "seccomp", "userns")
    for name in FENCED:
        assert results[name]["text"].startswith("sandbox not applied: cannot deny the network")
