import os
import subprocess
import sys

import pytest

from cells.file import FileCell
from colony.cell import CellError, Delivery, Invalid, Message, Replay
from colony.model.address import ROOT
from colony.toolkit.workspace import MAX_READ_BYTES, entry
from tests.support.colony import boot_cell
from tests.support.trees import cell, tool_call


@pytest.fixture
def base(tmp_path):
    base = tmp_path / "base"
    (base / "dir").mkdir(parents=True)
    (base / "a.txt").write_bytes("hé\r\nllo".encode())
    (tmp_path / "secret").write_text("secret")
    (base / "in").symlink_to(base / "a.txt")
    (base / "out").symlink_to(tmp_path / "secret")
    (base / "up").symlink_to(tmp_path)
    (base / "dangling").symlink_to(tmp_path / "new")
    os.mkfifo(base / "pipe")
    return base


def files(base):
    return boot_cell(base.parent / "root", cell("file", {"base_path": str(base)}))


async def ask(colony, op, path, **more):
    return await colony.call(tool_call({"op": op, "path": path, **more}))


async def test_read_gives_the_bytes_asked_for(base):
    async with files(base) as colony:
        for path, more, text, size in [
            ("a.txt", {"offset": None, "mode": None}, "hé\r\nllo", 8),
            ("dir/../in", {"offset": 1, "limit": 2}, "é", 2),
            ("a.txt", {"offset": 2**63, "limit": 2**63}, "", 0),
            ("a.txt", {"mode": "base64", "limit": 2}, "aMM=", 2),
        ]:
            reply = await ask(colony, "read", path, **more)
            assert (reply.text, reply.hop["bytes"], reply.hop["operation"]) == (text, size, "read")
            assert reply.hop.get("encoding") == more.get("mode")
            assert reply.body["messages"][0]["id"] == "c1"


async def test_list_shows_links_and_stat_follows_them(base):
    os.utime(base / "a.txt", (0, 1234.5))
    (base / "dir" / os.fsdecode(b"\xff")).touch()
    async with files(base) as colony:
        listing = await ask(colony, "list", ".")
        assert listing.text.startswith('[{"kind":"file","name":"a.txt","size":8},{"kind":"symlink"')
        assert listing.json[2:4] == [
            {"kind": "dir", "name": "dir"},
            {"kind": "symlink", "name": "in"},
        ]
        assert {"kind": "other", "name": "pipe"} in listing.json
        assert listing.hop["bytes"] == len(listing.text)
        assert (await ask(colony, "list", "dir")).json[0]["name"] == "\ufffd"
        assert (await ask(colony, "stat", "in")).text == '{"kind":"file","modified":1234,"size":8}'
        assert (await ask(colony, "stat", "dir")).json["size"] is None


async def test_write_replaces_the_whole_file_at_once_and_keeps_its_mode(base):
    (base / "a.txt").chmod(0o751)
    async with files(base) as colony:
        with open(base / "a.txt", "rb") as earlier_reader:
            reply = await ask(colony, "write", "in", content="é\n")
            assert earlier_reader.read() == "hé\r\nllo".encode()
        await ask(colony, "write", "dir/new", content="")
    assert (reply.text, reply.hop["bytes"]) == ('{"written":3}', 3)
    assert (base / "a.txt").read_text() == "é\n"
    assert (base / "a.txt").stat().st_mode & 0o777 == 0o751
    assert (base / "in").is_symlink()
    assert os.listdir(base / "dir") == ["new"]


async def test_each_fault_has_its_code(base):
    with open(base / "huge", "wb") as huge:
        huge.truncate(MAX_READ_BYTES + 1)
    before, write = sorted(os.listdir(base)), {"content": "x"}
    async with files(base) as colony:
        for op, path, more, code, text in [
            ("read", "/etc/passwd", {}, "invalid_input", "relative"),
            ("read", "a\0", {}, "invalid_input", "NUL"),
            ("read", "../base/a.txt", {}, "path_outside_boundary", "outside"),
            ("read", "out", {}, "path_outside_boundary", "outside"),
            ("list", "up", {}, "path_outside_boundary", "outside"),
            ("write", "out", write, "path_outside_boundary", "outside"),
            ("write", "dangling", write, "path_outside_boundary", "outside"),
            ("write", "up/new", write, "path_outside_boundary", "outside"),
            ("write", "up/absent/new", write, "path_outside_boundary", "outside"),
            ("read", "up/absent", {}, "path_outside_boundary", "outside"),
            ("read", "up/secret/below", {}, "path_outside_boundary", "outside"),
            ("stat", "dangling", {}, "path_outside_boundary", "outside"),
            ("stat", "nope", {}, "not_found", "nope"),
            ("read", "dir", {}, "not_a_file", "dir"),
            ("read", "pipe", {}, "not_a_file", "pipe"),
            ("list", "a.txt", {}, "not_a_directory", "a.txt"),
            ("read", "a.txt", {"offset": 2}, "io_error", "not UTF-8 at byte 2"),
            ("read", "huge", {}, "io_error", f"at most {MAX_READ_BYTES}"),
            ("read", "n" * 300, {}, "io_error", "too long"),
            ("write", "no/b", write, "io_error", "parent directory does not exist: no (write does"),
            ("write", "a.txt/b", write, "io_error", "parent path is not a directory: a.txt"),
            ("write", "dir", write, "io_error", "write failed: Is a directory"),
            ("write", "pipe", write, "io_error", "write failed: not a regular file"),
        ]:
            reply = await ask(colony, op, path, **more)
            assert (reply.hop["error_code"], reply.hop["operation"]) == (code, op), (op, path)
            assert text in reply.text
        for op, path, more in [
            ("delete", "a.txt", {}),
            ("read", "", {}),
            ("read", "a.txt", {"limit": 0}),
            ("read", "a.txt", {"offset": -1}),
            ("write", "a.txt", {}),
            ("stat", "a.txt", {"mode": "text"}),
        ]:
            hop = (await ask(colony, op, path, **more)).hop
            assert (hop["error_code"], hop["operation"]) == ("invalid_input", "unknown")
    assert sorted(os.listdir(base)) == before
    assert sorted(os.listdir(base.parent)) == ["base", "root", "secret"]
    assert (base.parent / "secret").read_text() == "secret"


def test_link_swapped_in_after_the_check_is_not_followed(base):
    with pytest.raises(CellError) as refusal, entry(base, "a.txt") as file:
        os.replace(base / "out", base / "a.txt")
        file.read()
    assert refusal.value.code == "not_a_file"


def test_only_a_write_is_held_back_after_a_crash(base):
    file = FileCell(FileCell.parse({"base_path": str(base)}), None)
    message = Message("id", "id", None, ROOT, ROOT, None, 1, {}, {}, None, 0)
    rules = [file.replay_for(Delivery(message, tool_call({"op": op}))) for op in ("read", "write")]
    assert rules == [Replay.REPEAT, Replay.ASK]


@pytest.mark.parametrize("path", ["relative", "{base}/gone", "{base}/a.txt"])
def test_base_path_must_be_an_absolute_folder(base, path):
    with pytest.raises(Invalid, match="base_path"):
        FileCell.validate(FileCell.parse({"base_path": path.format(base=base)}), base)


# Root passes every permission check, so this runs in a process that gives root up.
REFUSED_BY_THE_SYSTEM = """
import os, tempfile
from pathlib import Path
from colony.cell.bodies import CellError
from colony.toolkit.workspace import entry

if os.getuid() == 0:
    os.setuid(65534)
with tempfile.TemporaryDirectory(dir="/tmp") as folder:
    base = Path(folder)
    (base / "closed").mkdir(0)
    (base / "readonly").touch(0o400)
    (base / "unreadable").touch(0)
    for path, write in ("closed/new", True), ("readonly", True), ("unreadable", False):
        try:
            with entry(base, path, create=write) as found:
                found.replace(b"x") if write else found.read()
        except CellError as error:
            print(error.code, error.text)
"""


def test_permissions_hold_for_an_unprivileged_user():
    argv = [sys.executable, "-c", REFUSED_BY_THE_SYSTEM]
    assert subprocess.run(argv, capture_output=True, text=True).stdout.splitlines() == [
        "io_error parent directory not accessible: closed (permission denied)",
        "io_error write failed: Permission denied",
        "io_error unreadable: Permission denied",
    ]
