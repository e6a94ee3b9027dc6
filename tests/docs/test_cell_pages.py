"""Each cell type's page holds what the code says, and its example works."""

import json
import re
import shlex

import pytest

from colony.model.script_file import inline_script
from colony.model.substitution import env_tokens, substitute
from colony.process.sandbox import Sandbox
from colony.runtime.core.cell_types import CellTypes
from tests.support.colony import boot_cell
from tests.support.trees import says, tool_call
from tools.params_tables import PAGES, rendered

TYPES = CellTypes()
FENCE = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
ECHOED = re.compile(r"echo '([^']*)' > \S*config\.json")
SENT = re.compile(r"colony send \S+ (.*)\n# The cell answers: (.*)")


def blocks(path):
    """Each fenced block as (language, title, text)."""
    return FENCE.findall(path.read_text())


def configs(name):
    """The page's examples, with the script that they name inlined."""
    found = blocks(PAGES / f"{name}.md")
    files = {title: text.encode() for _, title, text in found}
    written = [text for _, title, text in found if title.endswith("config.json")]
    written += [text for *_, script in found for text in ECHOED.findall(script)]
    own = (config for config in map(json.loads, written) if config["cell"]["type"] == name)
    return [inline_script(config, files.get) for config in own]


def test_pages_and_types_match():
    assert sorted(page.stem for page in PAGES.glob("*.md")) == list(TYPES)


@pytest.mark.parametrize("name", TYPES)
def test_params_table_is_current(name):
    assert (PAGES / f"{name}.md").read_text() == rendered(name, TYPES[name]), "run `make docs`"


@pytest.mark.parametrize("name", TYPES)
def test_example_config_parses(name, tmp_path):
    examples = configs(name)
    assert examples, "the page needs a block that starts with ```json config.json"
    for config in examples:
        env = {variable: str(tmp_path) for variable, optional in env_tokens(config) if not optional}
        TYPES[name].parse(substitute(config["params"], env=env))


@pytest.mark.parametrize("name", ["bash", "code", "edit", "file"])
async def test_example_answers_as_shown(name, tmp_path):
    for language, title, text in blocks(PAGES / f"{name}.md"):
        if language == "text" and title:
            (tmp_path / title).write_text(text)
    steps = SENT.findall((PAGES / f"{name}.md").read_text())
    assert steps
    root, env = tmp_path / "root", {"WORKSPACE": tmp_path}
    async with boot_cell(root, configs(name)[0], env=env) as colony:
        for command, answer in steps:
            *flag, given = shlex.split(command)
            body = tool_call(json.loads(given)) if flag == ["--call"] else says(given)
            assert (await colony.call(body)).text.removesuffix("\n") == answer


def test_sandbox_examples_parse():
    found = blocks(PAGES.parent / "sandbox.md")
    profiles = [json.loads(text) for _, title, text in found if title == "sandbox"]
    assert [Sandbox.from_json(profile).restricted for profile in profiles] == [True, True]
