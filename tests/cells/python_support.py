"""A colony with one `python` cell at `/cell`, whose module is `tools.py`."""

from textwrap import dedent

from cells.python import PythonCell
from colony.process.children import open_children
from tests.support.colony import boot_cell
from tests.support.trees import cell, tool_call

IMPORTS = "from colony.sdk import Context, tool\n"


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
    return folder


def boot_module(root, source, params=None, *, files=None, env=None, **cell_keys):
    write_files(root / "main/cell", {"tools.py": IMPORTS + dedent(source), **(files or {})})
    config = cell("python", {"file": "tools.py", **(params or {})}, **cell_keys)
    return boot_cell(root, config, env=env)


async def call(colony, name, /, **arguments):
    return await colony.call(tool_call(arguments), hop={"tool_name": name})


async def post(colony, name, /, **arguments):
    return await colony.post(tool_call(arguments), hop={"tool_name": name})


async def prepared(root, files, **params):
    folder = write_files(root / "main/cell", files)
    async with open_children(root, allow_unsandboxed=False) as children:
        parsed = PythonCell.parse({"file": "tools.py"} | params)
        return await PythonCell.prepare(parsed, folder, children)
