"""Each key of `params.sandbox`: how it is parsed, and what it does to a child."""

import os
import socket
import sys
from pathlib import Path

import pytest

from colony.cell import Invalid
from colony.process.children import open_children
from colony.process.sandbox import Sandbox, SandboxError, cgroups
from colony.process.sandbox.plan import make_plan
from colony.process.sandbox.profile import Limits
from tests.cell.processes import RESTRICTED


@pytest.mark.parametrize(
    ("raw", "key"),
    [
        ({}, "trust"),
        ({"trust": "trusted", "network": "deny"}, "network"),
        ({"trust": "restricted"}, "filesystem"),
        ({"trust": "restricted", "limits": {"pids_max": 1}, "syscalls": {}}, "filesystem"),
        (RESTRICTED | {"netwrok": "deny"}, "netwrok"),
        (RESTRICTED | {"network": True}, "network"),
        (RESTRICTED | {"filesystem": {"runtime": False}}, "filesystem"),
        (RESTRICTED | {"filesystem": {"read": ["data"]}}, "filesystem.read"),
        (RESTRICTED | {"filesystem": {"exec": []}}, "filesystem.exec"),
        (RESTRICTED | {"limits": {}}, "limits"),
        (RESTRICTED | {"limits": {"pids_max": 0}}, "limits.pids_max"),
        (
            RESTRICTED
            | {"syscalls": dict.fromkeys(("ptrace", "raw_sockets", "foreign_signals"), "allow")},
            "syscalls",
        ),
    ],
)
def test_bad_profile_is_refused_by_key(raw, key):
    with pytest.raises(Invalid) as refusal:
        Sandbox.from_json(raw)
    assert refusal.value.key == key


async def outcomes(profile, *expressions, root=None):
    """For each expression, `ok` or the name of its errno, in a child under the profile."""
    script = f"""
import ctypes, errno, os, resource, socket
def call(name, *args):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*args) < 0:
        raise OSError(ctypes.get_errno(), name)
for expression in {expressions}:
    try:
        eval(expression)
        print("ok", flush=True)
    except OSError as error:
        print(errno.errorcode[error.errno], flush=True)
"""
    argv, sandbox = [sys.executable, "-Sc", script], Sandbox.from_json(RESTRICTED | profile)
    async with (
        open_children(root, allow_unsandboxed=False) as children,
        children.spawn(argv, env=os.environ, sandbox=sandbox, kill_grace=0) as child,
    ):
        return b"".join([chunk async for chunk in child.stdout]).decode().split()


async def test_read_and_write_grant_what_they_say(tmp_path):
    read, write, other = folders = [tmp_path / name for name in ("read", "write", "other")]
    for folder in folders:
        folder.mkdir()
        (folder / "a").write_text("a")
    (write / "link").symlink_to(other / "a")
    assert await outcomes(
        {"filesystem": {"read": [str(read)], "write": [str(write)]}},
        f"open('{read}/a').read()",
        f"os.mkdir('{write}/d'), os.rename('{write}/a', '{write}/d/a'), os.chmod('{write}/d', 448)",
        "open('/dev/null', 'w').write('x')",
        f"open('{read}/a', 'a')",
        f"open('{other}/a')",
        f"open('{write}/link')",
    ) == ["ok", "ok", "ok", "EACCES", "EACCES", "EACCES"]


async def test_missing_path_runs_nothing(tmp_path):
    with pytest.raises(SandboxError, match="gone: No such file"):
        await outcomes({"filesystem": {"read": [str(tmp_path / "gone")]}}, "1")


async def test_root_inside_a_system_folder_is_cut_out_of_it():
    hidden = Path(os.__file__).resolve().parent / "json"
    plan, _ = make_plan(Sandbox.from_json(RESTRICTED), [hidden], waivable=False)
    granted = [Path(path) for path, _, _ in plan["paths"]]
    assert not any(hidden.is_relative_to(path) for path in granted)
    assert hidden.with_name("os.py") in granted


async def test_network_is_reached_only_when_allowed():
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = (f"socket.socket().connect({server.getsockname()})", "socket.socketpair()")
        assert await outcomes({"network": "allow"}, *attempts) == ["ok", "ok"]
        assert await outcomes({"network": "deny"}, *attempts) == ["ENETUNREACH", "ok"]


async def test_syscalls_are_denied_one_by_one():
    attempts = (
        "os.kill(os.getpid(), 0)",
        "os.kill(0, 0)",
        "call('process_vm_readv', os.getpid(), None, 0, None, 0, 0)",
        "socket.socket(socket.AF_UNIX, socket.SOCK_RAW)",
    )
    for allowed, expected in (
        ({}, ["ok", "EPERM", "EPERM", "EPERM"]),
        ({"foreign_signals": "allow"}, ["ok", "ok", "EPERM", "EPERM"]),
        ({"ptrace": "allow", "raw_sockets": "allow"}, ["ok", "EPERM", "ok", "ok"]),
    ):
        assert await outcomes({"network": "allow", "syscalls": allowed}, *attempts) == expected


async def test_child_cannot_shed_the_mark_by_which_it_is_found():
    unmark = "call('setrlimit', 10, (ctypes.c_long * 2)(0, -1))"
    assert await outcomes({}, "resource.getrlimit(10)", unmark) == ["ok", "EPERM"]


async def test_limits_hold_and_their_cgroups_go_with_the_child():
    limits = {"memory_max_bytes": 48 << 20, "pids_max": 1, "cpu_max_percent": 90}
    attempts = ("b'x' * (4 << 20)", "os.fork() or os._exit(0)", "b'x' * (200 << 20)")
    try:
        assert await outcomes({"limits": limits}, *attempts) == ["ok", "EAGAIN"]
    except SandboxError as error:
        assert "no writable cgroup" in str(error)
        pytest.skip(str(error))
    async with open_children(None, allow_unsandboxed=False) as children:
        sandbox = Sandbox("restricted", limits=Limits(**limits))
        async with children.spawn(["/bin/cat"], env={}, sandbox=sandbox, kill_grace=0) as child:
            facts = [
                Path(f"/proc/{child.pid}/{name}").read_text() for name in ("cgroup", "mountinfo")
            ]
            folder, unified = cgroups.locate("cpu", *facts)
            quota = (folder / ("cpu.max" if unified else "cpu.cfs_quota_us")).read_text()
            assert quota.split()[0] == "90000"
        assert not folder.exists()


def test_controller_is_found_in_whichever_hierarchy_holds_it():
    mounts = (
        "30 23 0:26 / /cg/unified rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
        "31 23 0:27 /box /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    )
    memberships = "2:cpu,cpuacct:/box/a\n0::/app.service/colony-daemon\n"
    assert cgroups.locate("cpu", memberships, mounts) == (Path("/cg/cpu/a"), False)
    assert cgroups.locate("pids", memberships, mounts) == (Path("/cg/unified/app.service"), True)
    with pytest.raises(OSError, match="pids controller is not mounted"):
        cgroups.locate("pids", memberships, "")
