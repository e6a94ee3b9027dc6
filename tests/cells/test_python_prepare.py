"""Importing a module to learn its tools, and the faults that refuse it."""

import subprocess
import sys

import pytest

from cells.python import PythonCell
from colony.cell import Address, Invalid
from colony.sdk import Context, tool
from tests.cells.python_support import IMPORTS, prepared, write_files
from tests.support.trees import cell, write_json

ONE = IMPORTS + "@tool\ndef one(): ...\n"

DESCRIBED = '''\
from __future__ import annotations
import os
from typing import Annotated, Literal
from pydantic import BaseModel, Field
from colony.sdk import Context, tool
from neighbour import one

class Address(BaseModel):
    city: str

@tool(read_only=True)
def find(
    tags: list[str],
    ctx: Context,
    sizes: dict[str, int],
    kind: Literal["a", "b"] = "a",
    limit: Annotated[int, Field(gt=0)] | None = None,
):
    """Find things.

    Slowly.

    Args:
        tags: What to look for.
    """

@tool(name="send-to")
async def send(to: Address, token: str = os.environ["TOKEN"]):
    """Send it.

    :param to: Where.
    """

def helper(): ...
'''


def test_decorated_function_stays_an_ordinary_one():
    @tool(approval=True)
    def refund(amount: float, ctx: Context) -> str:
        return f"{amount} for {ctx.context['user_id']}"

    assert refund(2, Context(context={"user_id": "u"})) == "2 for u"
    assert tool(refund) is refund
    with pytest.raises(TypeError, match="name="):
        tool("refund")


def test_sdk_loads_only_the_standard_library():
    script = "import sys; a = {*sys.modules}; import colony.sdk; print(*{*sys.modules} - a)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    foreign = {name for name in loaded if name.partition(".")[0] not in sys.stdlib_module_names}
    assert foreign == {"colony", "colony.sdk", "colony.sdk._check", "colony.sdk._tool"}


async def test_offers_come_from_signatures_and_docstrings(tmp_path):
    files = {"tools.py": DESCRIBED, "neighbour.py": ONE}
    one, find, send = (await prepared(tmp_path, files, env={"TOKEN": "tok-123456"})).tools
    assert (one.name, one.parameters["properties"], one.read_only) == ("one", {}, False)
    assert (find.description, find.read_only) == ("Find things.\n\nSlowly.", True)
    assert find.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["tags", "sizes"],
        "properties": {
            "tags": {
                "type": "array",
                "items": {"type": "string"},
                "description": "What to look for.",
            },
            "sizes": {"type": "object", "additionalProperties": {"type": "integer"}},
            "kind": {"type": "string", "enum": ["a", "b"], "default": "a"},
            "limit": {
                "anyOf": [{"type": "integer", "exclusiveMinimum": 0}, {"type": "null"}],
                "default": None,
            },
        },
    }
    assert send.name == "send-to"
    assert send.parameters["properties"] == {
        "to": {"$ref": "#/$defs/Address", "description": "Where."},
        "token": {"type": "string", "default": "[redacted]"},
    }


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ("x = 1\ndef f(:\n", "tools.py:3: SyntaxError"),
        ("import json\njson.loads('')", "tools.py:3: JSONDecodeError"),
        ("import broken", "broken.py:2: ZeroDivisionError"),
        ("import no_such_package", "tools.py:2: ModuleNotFoundError"),
        ("import os\nraise SystemExit(os.environ['KEY'])", "tools.py:3: SystemExit: [redacted]"),
        ("import os\nprint('bye')\nos._exit(4)", "tools.py: the worker exited with code 4"),
        ("def plain(): ...", "tools.py has no function with @tool"),
        ("@tool\ndef f(*ids): ...", "tools.py:2: UnfitTool: f: 'ids' is variadic"),
        ("class A: ...\n@tool\ndef f(a: A): ...", "tools.py:3: UnfitTool: f: Unable to generate"),
        ("@tool(name='a b')\ndef f(): ...", "tools.py:2: UnfitTool: a b: a name has"),
        ("@tool\ndef f(): yield", "tools.py:2: UnfitTool: f: a tool returns"),
        ("@tool\ndef f(): ...\n@tool(name='f')\ndef g(): ...", "tools.py:4: UnfitTool: f: two"),
        ("# /// script\n# a = 1\n# b = \n# ///", "tools.py:4: the script block is not TOML"),
        ("# /// script\n# dependencies = []\n", "tools.py:2: the script block does not end"),
        ("# /// script\n# dependencies = 'a'\n# ///", "tools.py:3: dependencies must be"),
        ("# /// script\n# dependencies = [\n# '-e .',\n# ]\n# ///", "tools.py:4: this is no req"),
        ("# /// script\n# requires-python = '<3'\n# ///", "tools.py:3: needs Python <3"),
        ("# /// script\n# ///\n\n# /// script\n# ///", "tools.py:5: a module may have only one"),
    ],
)
async def test_fault_names_file_and_line(tmp_path, source, fault):
    files = {"tools.py": IMPORTS + source, "broken.py": "x = 0\n1 / x"}
    with pytest.raises(Invalid) as caught:
        await prepared(tmp_path, files, env={"KEY": "a-secret"})
    assert str(caught.value).startswith(f"file: {fault}")


async def test_import_is_sandboxed(tmp_path):
    write_files(tmp_path, {".env": "KEY=secret"})
    with pytest.raises(Invalid, match=r"tools\.py:1: PermissionError"):
        await prepared(tmp_path, {"tools.py": f"open('{tmp_path}/.env')"})


async def test_module_may_have_a_name_from_the_standard_library(tmp_path):
    source = f"import calendar\nassert calendar.isleap(2028)\n{ONE}"
    assert (await prepared(tmp_path, {"calendar.py": source}, file="calendar.py")).tools


async def test_version_follows_the_code_and_its_neighbours_alone(tmp_path):
    async def version(name, **more):
        return (await prepared(tmp_path / name, {"tools.py": ONE} | more)).program.version

    first = await version("a", data="1")
    foreign = {"config.json": "{}", "child/config.json": "{}", "__pycache__/x.pyc": ""}
    assert await version("b", data="1", **foreign) == first
    assert await version("c", data="2") != first


async def test_link_is_not_followed(tmp_path):
    folder = write_files(tmp_path / "main/cell", {"tools.py": ONE, "../../.env": "KEY=secret"})
    (folder / "notes.txt").symlink_to(tmp_path / ".env")
    with pytest.raises(Invalid, match=r"'notes\.txt' is a link"):
        await prepared(tmp_path, {})


async def test_huge_folder_is_refused(tmp_path):
    with (write_files(tmp_path / "main/cell", {"tools.py": ONE}) / "big").open("w") as file:
        file.truncate(1 << 30)
    with pytest.raises(Invalid, match="256 MiB"):
        await prepared(tmp_path, {})


def test_parse_validate_and_offers_run_nothing(tmp_path):
    write_files(tmp_path, {"tools.py": f"open('{tmp_path}/ran', 'w')"})
    params = PythonCell.parse({"file": "tools.py"})
    PythonCell.validate(params, tmp_path)
    assert not PythonCell.offers(params, Address("/cell")).known
    assert [path.name for path in tmp_path.iterdir()] == ["tools.py"]


@pytest.mark.parametrize(
    ("params", "fault"),
    [
        ({}, "exactly one"),
        ({"file": "a.py", "source": ""}, "exactly one"),
        ({"file": "a.txt"}, ".py file"),
        ({"file": "missing.py"}, "no file 'missing.py'"),
        ({"file": "../a.py"}, "own folder"),
        ({"file": "/a.py"}, "own folder"),
        ({"file": "child/a.py"}, "own folder"),
        ({"source": "", "env": {"A=B": ""}}, "a name must not"),
    ],
)
def test_bad_params_are_refused(tmp_path, params, fault):
    write_files(tmp_path, {"a.py": "", "cell/child/a.py": ""})
    write_json(tmp_path / "cell/child/config.json", cell("sink"))
    with pytest.raises(Invalid, match=fault):
        PythonCell.validate(PythonCell.parse(params), tmp_path / "cell")
