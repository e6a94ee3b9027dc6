import json

import attrs
import pytest

from cells.llm.params import Params
from colony.testing import Reply, boot, says
from tests.support.openai_server import error, openai_server_thread
from tests.templates.test_catalogue import wiring

ENV = {"OPENROUTER_API_KEY": "unused"}


@pytest.fixture(scope="module")
def colony():
    with boot(env=ENV) as rig:
        prep = {"recent_turns": "1", "phaseout_chars": 3, "tool_chars": 4, "round_lines": 1}
        rig.add("sum", "summarizer", {"prep": prep}, ctx={"model": "m"})
        yield rig
        rig.trace.died()


def batch(colony, body="hello"):
    return colony.send("/sum", body, route="in_batch", hop={"session_id": "s1"})


def test_a_session_becomes_one_handover_from_a_prompt_that_favours_its_end(colony):
    colony.script("/sum/writer", " They chose Oslo. ")
    turns = says("Where to?")["messages"] + says("To Oslo.", "assistant")["messages"]
    rounds = [{"role": role, "turn": f"{role} row"} for role in ("assistant", "tool", "leg-window")]
    trace = batch(colony, {"messages": turns, "rounds": rounds})
    assert trace.one(to="/sum/writer").text == (
        "Earlier turns (1), shortened:\nuser: Whe…\n\nLatest turns:\nassistant: To Oslo.\n\n"
        "Use of tools, shortened:\ntool: tool…"
    )
    summary = trace.one(to="/")
    assert summary.body == {"system": {"handover": {"text": "They chose Oslo."}}}
    assert summary.matches(route="summary", hop={"session_id": "s1", "summary_chars": 16})


@pytest.mark.parametrize(
    ("hop", "text", "code"),
    [
        ({"finish_reason": "length"}, "They ch", None),
        ({"finish_reason": "stop"}, " ", "empty_summary"),
        ({"finish_reason": "content_filter"}, "They", "content_filter"),
        ({"finish_reason": "error", "error_code": "auth", "retryable": False}, "No.", "auth"),
    ],
)
def test_only_a_real_answer_is_a_summary(colony, hop, text, code):
    colony.script("/sum/writer", Reply(hop, says(text, "assistant")))
    route = "summary_error" if code else "summary"
    assert batch(colony).one(to="/").matches(route=route, hop={"error_code": code})


def test_a_request_that_is_throttled_is_tried_again():
    with (
        openai_server_thread(error(429), "They met.") as model,
        boot(env=ENV, live=["/sum"]) as colony,
    ):
        colony.add("sum", "summarizer", {"writer": model.params()}, ctx={"model": "m"})
        batch(colony).none(to="/")
        colony.advance(5).one(to="/", route="summary", hop={"summary_chars": 9})


def test_the_writer_takes_every_param_of_an_llm(colony):
    given = json.loads(
        json.dumps(attrs.asdict(Params(provider="anthropic", model="m", api_key="k")))
    )
    colony.add("other", "summarizer", {"writer": given}, ctx={"model": "m"})


def test_the_wiring_on_its_page_gives_a_talky_its_handover():
    with boot(env=ENV) as colony:
        colony.apply(wiring("summarizer"))
        colony.script("/talky/brain", "Hello.")
        colony.script("/summarizer/writer", "They met.")
        colony.send("/", "Hi")
        trace = colony.advance(3 * 86_400)
        trace.one(to="/talky/brain", body={"system": {"handover": {"text": "They met."}}})
        colony.trace.died()
