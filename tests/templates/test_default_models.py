"""No default names a model that the installed `openai` package lists as ending."""

import inspect
import re
from typing import get_args

import pytest
from openai.types.shared import chat_model

from colony.cli.default_models import DEFAULT_MODEL, STRONG_MODEL
from colony.cli.init import STARTERS, write_starter


def ending(module):
    notes = re.findall(r'Deprecated values:(.*?)"""', inspect.getsource(module), re.DOTALL)
    assert notes
    return set(re.findall(r'"([^"]+)"', "".join(notes)))


def test_the_default_models_exist_and_have_no_end_date():
    lasting = set(get_args(chat_model.ChatModel)) - ending(chat_model)
    assert {DEFAULT_MODEL, STRONG_MODEL} <= lasting
    assert "gpt-4o-mini" not in lasting


@pytest.mark.parametrize("starter", sorted(p.parent.name for p in STARTERS.glob("*/README.md")))
def test_a_starter_takes_its_models_from_the_one_place(starter, tmp_path):
    def text(folder):
        files = (p for p in folder.rglob("*") if p.is_file() and p.suffix != ".pyc")
        return "".join(p.read_text() for p in files)

    write_starter(starter, tmp_path)
    assert "gpt-" not in text(STARTERS / starter)
    assert "_MODEL@" not in text(tmp_path)
    assert text(tmp_path).count(DEFAULT_MODEL) == text(STARTERS / starter).count("@DEFAULT_MODEL@")
