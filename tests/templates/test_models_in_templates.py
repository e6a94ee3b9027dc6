"""The `llm` cells inside the shipped templates, against loopback providers."""

import json
from pathlib import Path

import attrs
import pytest
import trio

from cells.llm.params import Params
from colony.testing import boot
from tests.support.anthropic_server import anthropic_server
from tests.support.openai_server import error, openai_server, openai_server_thread

TEMPLATES = Path(__file__).parents[2] / "templates"
TURN = {"route": "in_turn", "context": {"channel": "c", "audience_set": '["a"]'}}


def test_each_llm_of_a_newest_template_retries_and_takes_every_param():
    paths = (path for path in TEMPLATES.rglob("config.json") if "@" not in path.parts[-3])
    configs = (json.loads(path.read_text()) for path in paths)
    llms = [config for config in configs if config["cell"]["type"] == "llm"]
    assert len(llms) >= 5
    for config in llms:
        assert config["params"].keys() == attrs.fields_dict(Params).keys()
        assert config["cell"]["retry"]["attempts"] > 1


@pytest.mark.parametrize(
    ("server", "more", "path"),
    [
        (anthropic_server, {}, "/messages"),
        (openai_server, {"wire_dialect": "responses"}, "/responses"),
    ],
)
async def test_talky_speaks_another_protocol_without_a_key_for_openrouter(server, more, path):
    def play(model):
        with boot(live=["/talky"]) as rig:
            rig.add("talky", "talky", {"brain": model.params(**more)}, ctx={"model": "m"})
            rig.send("/talky", "Hello", **TURN).one(to="/", route="answer", text="Hi.")

    async with server("Hi.") as model:
        await trio.to_thread.run_sync(play, model)
    assert model.requests[0].path.endswith(path)


def test_memory_works_with_a_model_that_refuses_a_temperature():
    def reasoning(request):
        if "temperature" in request.json:
            said = "Unsupported parameter: 'temperature' is not supported with this model."
            return error(400, said, param="temperature", code="unsupported_parameter")
        return json.dumps({"facts": [{"text": "Plays chess."}]})

    context = {"session_id": "s", "turn_id": "s#0", "channel": "c", "audience_set": '["a"]'}
    with openai_server_thread(default=reasoning) as model:
        env = {"OPENROUTER_API_KEY": "sk-loopback", "MEMORY_LLM_BASE_URL": model.url}
        with boot(env=env, live=["/memory"]) as rig:
            rig.add("memory", "memory-hive")
            rig.send("/memory", "I play chess.", route="in_episode", context=context)
            trace = rig.send("/memory", route="in_close_pass", context=context)
            trace.one(to="/", route="close_report", hop={"facts_added": 1})


def test_a_menu_replaces_its_senders_last_one_and_offers_become_instructions():
    def menu(sender, *names, sidecar=()):
        body = {"schemas": [{"name": name, "parameters": {"type": "object"}} for name in names]}
        context = {"tool_answerer": sender} if sender else {}
        rig.send("/talky", body | {"sidecar": [*sidecar]}, route="in_menu", context=context)
        rig.send("/talky", "Hello", **TURN).one(to="/", route="answer")
        sent = model.requests[-1].json
        return [tool["function"]["name"] for tool in sent["tools"]], sent["messages"][0]["content"]

    mood = {"section": "mood", "required": True, "schema": {"enum": ["calm", "upset"]}}
    facts = {"type": "array", "items": {"type": "string", "description": "<fact>"}}
    notes = {"section": "facts", "instruction": "Note facts.", "schema": facts}
    with openai_server_thread(default="Hi.") as model, boot(live=["/talky"]) as rig:
        rig.add("talky", "talky", {"brain": model.params()}, ctx={"model": "m"})
        assert menu(None, "a", "b")[0] == ["a", "b", "thread_recall"]
        assert menu(None, "a")[0] == ["a", "thread_recall"]
        tools, prompt = menu("screen", "a", "c", sidecar=[notes, mood, {"instruction": "x"}, 7])
        assert tools == ["a", "c", "thread_recall"]
        assert prompt.endswith(
            '## mood (required)\n{"mood": "calm|upset"}\n\n'
            '## facts (optional)\nNote facts.\n{"facts": ["<fact>"]}'
        )
        rig.restart()
        assert menu("screen") == (tools, prompt)
        tools, prompt = menu("screen", "d")
        assert tools == ["a", "d", "thread_recall"] and "sidecar" not in prompt
        rig.trace.died()
