"""No default names a model that the installed `openai` package lists as ending."""

import inspect
import re
from pathlib import Path
from typing import get_args

import pytest
from openai.types.realtime import audio_transcription, realtime_session_create_request
from openai.types.shared import chat_model

from cells.voice.providers.openai import OpenAiListener, OpenAiSpeaker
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


def test_the_default_speech_models_exist_and_have_no_end_date():
    for default, module in (
        (OpenAiListener(api_key="k").model, audio_transcription),
        (OpenAiSpeaker(api_key="k").chosen_model, realtime_session_create_request),
    ):
        assert f'"{default}"' in inspect.getsource(module) and default not in ending(module)


def test_the_newest_templates_name_no_other_model():
    configs = Path(__file__).parents[2].glob("templates/*/**/config.json")
    text = "".join(path.read_text() for path in configs if not re.search(r"@\d", str(path)))
    assert set(re.findall(r"gpt-[\w.-]+", text)) == {DEFAULT_MODEL}


@pytest.mark.parametrize("starter", sorted(p.parent.name for p in STARTERS.glob("*/README.md")))
def test_a_starter_takes_its_models_from_the_one_place(starter, tmp_path):
    def text(folder):
        files = (p for p in folder.rglob("*") if p.is_file() and p.suffix != ".pyc")
        return "".join(p.read_text() for p in files)

    write_starter(starter, tmp_path)
    assert "gpt-" not in text(STARTERS / starter)
    assert "_MODEL@" not in text(tmp_path)
    assert text(tmp_path).count(DEFAULT_MODEL) == text(STARTERS / starter).count("@DEFAULT_MODEL@")
