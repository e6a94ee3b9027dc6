import os
import signal
import subprocess
import sys

import pytest
import trio

from colony.process.children import open_children
from colony.process.json_lines import JsonLines, LineTooLong
from colony.process.sandbox import Sandbox
from tests.cell.processes import RESTRICTED, alive, death_of

ENV = {"PATH": os.defpath}

DAEMON = """
import pathlib, sys, trio
from colony.process.children import open_children

async def main():
    async with open_children(pathlib.Path(sys.argv[1]), allow_unsandboxed=False) as children:
        argv = ["/bin/sh", "-c", "sleep 600 & echo $$ $!; wait"]
        async with children.spawn(argv, env={}, kill_grace=0) as child:
            print((await child.stdout.receive_some()).decode(), flush=True)
            await trio.sleep_forever()

trio.run(main)
"""


@pytest.fixture
async def children(tmp_path):
    async with open_children(tmp_path, allow_unsandboxed=False) as opened:
        yield opened


def shell(children, command, kill_grace=30, **keys):
    return children.spawn(["sh", "-c", command], env=ENV, kill_grace=kill_grace, **keys)


async def rest_of(stream):
    return b"".join([chunk async for chunk in stream])


async def test_child_gets_its_streams_folder_and_only_the_given_environment(children, tmp_path):
    async with shell(children, "cat; env >&2; ls /proc/self/fd; exit 3", cwd=tmp_path) as child:
        await child.stdin.send_all(b"hello\n")
        await child.stdin.aclose()
        assert await child.wait() == 3
        assert (await rest_of(child.stdout)).split() == [b"hello", b"0", b"1", b"2", b"3"]
        names = {line.partition(b"=")[0] for line in (await rest_of(child.stderr)).splitlines()}
    assert names - {b"SHLVL", b"_"} == {b"PATH", b"PWD"}


async def test_failure_to_start_is_an_os_error_and_leaks_no_descriptor(children, tmp_path):
    before = len(os.listdir("/proc/self/fd"))
    for argv, cwd in ((["no-such-program"], None), (["sh"], tmp_path / "gone")):
        with pytest.raises(FileNotFoundError):
            async with children.spawn(argv, env=ENV, cwd=cwd, kill_grace=0):
                pass
    assert len(os.listdir("/proc/self/fd")) == before


async def test_stopping_asks_first(children):
    async with shell(
        children, "trap 'echo bye; exit 0' TERM; (echo up; exec sleep 600) & wait"
    ) as c:
        await c.stdout.receive_some()
        await c.stop()
        assert (await rest_of(c.stdout), await c.wait()) == (b"bye\n", 0)


async def test_cancellation_kills_a_group_that_ignores_term(children):
    with trio.CancelScope() as scope:
        async with shell(children, "trap '' TERM; sleep 600 & echo $!; wait", 0.05) as child:
            grandchild = await child.stdout.receive_some()
            scope.cancel()
            await child.wait()
    assert child.returncode == -signal.SIGKILL
    assert not alive(grandchild)


@pytest.mark.parametrize(
    ("sandbox", "move", "survives"),
    [(None, "setpgrp", False), (None, "setsid", True), (RESTRICTED, "setsid", False)],
)
async def test_only_an_unrestricted_descendant_may_detach(children, sandbox, move, survives):
    detach = f"os.{move}(); print(os.getpid(), flush=True); signal.pause()"
    argv = [sys.executable, "-Sc", f"import os, signal\nif not os.fork(): {detach}"]
    profile = sandbox and Sandbox.from_json(sandbox)
    async with children.spawn(argv, env=os.environ, sandbox=profile, kill_grace=0) as child:
        pid = int(await child.stdout.receive_some())
    assert alive(pid) == survives
    if survives:
        os.kill(pid, signal.SIGKILL)


async def test_killed_daemon_takes_its_child_along_and_the_next_boot_the_rest(tmp_path):
    root, copy = tmp_path / "root", tmp_path / "copy"
    root.mkdir()
    copy.mkdir()
    with subprocess.Popen([sys.executable, "-c", DAEMON, root], stdout=subprocess.PIPE) as daemon:
        try:
            child, grandchild = daemon.stdout.readline().split()
            (copy / ".children").write_bytes((root / ".children").read_bytes())
            async with open_children(copy, allow_unsandboxed=False):
                assert alive(child)
        finally:
            daemon.kill()
    await death_of(child)
    assert alive(grandchild)
    async with open_children(root, allow_unsandboxed=False):
        assert not alive(grandchild)
    assert list(root.iterdir()) == []


@pytest.mark.parametrize("note", [b"", b"1 2", b"x y z", b"\xff\xfe", b"0 1 never"])
async def test_damaged_note_does_not_stop_a_boot(tmp_path, note):
    (tmp_path / ".children").write_bytes(note)
    async with (
        open_children(tmp_path, allow_unsandboxed=False) as children,
        shell(children, "exit 4") as child,
    ):
        assert await child.wait() == 4


class Chunks(trio.abc.ReceiveStream):
    def __init__(self, data, size):
        self._chunks = (data[at : at + size] for at in range(0, len(data), size))

    async def receive_some(self, max_bytes=None):
        return next(self._chunks, b"")

    async def aclose(self):
        self._chunks.close()


@pytest.mark.parametrize("size", [1, 7, 1000])
async def test_lines_are_read_whatever_the_chunks_and_a_long_one_costs_only_itself(size):
    data = b'\xef\xbb\xbf{"a":1}\r\n\r\nnoise\n"' + b"x" * 50 + b'"\n"123456789012345678"\n[2]'
    junk = []
    lines = JsonLines(Chunks(data, size), on_junk=junk.append, max_bytes=20)
    assert await anext(lines) == {"a": 1}
    with pytest.raises(LineTooLong, match="20 bytes"):
        await anext(lines)
    assert [value async for value in lines] == ["123456789012345678", [2]]
    assert junk == [b"noise"]
