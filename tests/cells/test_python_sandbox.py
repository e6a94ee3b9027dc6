"""What the module of a `python` cell can reach."""

import socket

import pytest

from tests.cells.python_support import boot_module, call, write_files
from tests.support.trees import cell, write_json

PROBES = """
import os, socket, tempfile
from pathlib import Path

@tool
def read(path: str):
    return (Path(__file__).parent / path).read_text()

@tool
def write(path: str):
    return Path(path).write_text("x")

@tool
def temporary():
    with tempfile.NamedTemporaryFile("w+", delete=False) as file:
        file.write("kept")
    return [file.name, Path(file.name).read_text()]

@tool
def connect(port: int):
    socket.create_connection(("127.0.0.1", port)).close()
    return "connected"

@tool
def variables():
    return sorted(os.environ)
"""


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


async def test_default_has_the_network_its_folder_and_a_temporary_one(tmp_path, port, monkeypatch):
    monkeypatch.setenv("OF_THE_DAEMON", "1")
    params, files = {"env": {"GIVEN": "1"}}, {"data/notes.txt": "mine"}
    async with boot_module(tmp_path, PROBES, params, files=files) as colony:
        assert (await call(colony, "connect", port=port)).text == "connected"
        assert (await call(colony, "read", path="data/notes.txt")).text == "mine"
        temporary, content = (await call(colony, "temporary")).json
        assert content == "kept"
        for path in ("tools.py", "new.txt", tmp_path / "main/cell/tools.py", tmp_path / "new"):
            assert (await call(colony, "write", path=str(path))).text.startswith("PermissionError")
        names = (await call(colony, "variables")).json
        assert "GIVEN" in names
        assert "OF_THE_DAEMON" not in names
    assert not (tmp_path / temporary).exists()


async def test_default_hides_the_colony_and_other_nodes(tmp_path):
    nodes = ("main/other", "main/cell/child", "main/cell/step/grandchild")
    for node in nodes:
        write_json(tmp_path / node / "config.json", cell("sink"))
        write_files(tmp_path / node, {"data.txt": "theirs"})
    own = {".env": "A=1", "cell.db": ""}
    async with boot_module(tmp_path, PROBES, files=own, env={"KEY": "secret"}) as colony:
        for path in (".env", "colony.db", *(f"{node}/data.txt" for node in nodes)):
            reply = await call(colony, "read", path=str(tmp_path / path))
            assert reply.text.startswith("PermissionError"), path
        for path in ("child/data.txt", "step/grandchild/data.txt", "config.json", *own):
            assert (await call(colony, "read", path=path)).text.startswith("FileNotFound"), path


async def test_own_sandbox_replaces_the_default_and_keeps_the_module_running(tmp_path, port):
    granted = write_files(tmp_path / "granted", {"a.txt": "granted"})
    sandbox = {"trust": "restricted", "filesystem": {"write": [str(granted)]}}
    async with boot_module(tmp_path / "root", PROBES, {"sandbox": sandbox}) as colony:
        assert "unreachable" in (await call(colony, "connect", port=port)).text
        assert (await call(colony, "read", path=str(granted / "a.txt"))).text == "granted"
        assert (await call(colony, "write", path=str(granted / "b.txt"))).json == 1
        assert (await call(colony, "temporary")).json[1] == "kept"


async def test_trusted_module_has_no_sandbox(tmp_path):
    async with boot_module(tmp_path, PROBES, {"sandbox": {"trust": "trusted"}}) as colony:
        assert (await call(colony, "write", path=str(tmp_path / "new"))).json == 1
