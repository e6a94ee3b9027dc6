"""The assistant starter, with its real `llm` cells against a loopback provider."""

import itertools
import json
import threading
from pathlib import Path

import pytest

from colony.testing import boot
from colony.testing.scenario import Scenario
from tests.support.daemon import Daemon, run_colony
from tests.support.loopback import hang_up
from tests.support.openai_server import calls, error, openai_server_thread

STARTERS = Path(__file__).parents[2] / "colony/cli/starters"
KEY = "sk-loopback-0123456789"
CHANNELS = itertools.count()


def contents(request, *roles):
    return [m["content"] for m in request.json["messages"] if m["role"] in roles and m["content"]]


def offered(request):
    return [tool["function"]["name"] for tool in request.json["tools"]]


def results(request):
    return " + ".join(contents(request, "tool"))


@pytest.fixture(scope="module")
def provider():
    with openai_server_thread(key=KEY) as server:
        yield server


@pytest.fixture
def model(provider):
    provider.script.clear()
    provider.requests.clear()
    provider.default = None
    return provider


@pytest.fixture(scope="module")
def colony(provider, tmp_path_factory):
    files = tmp_path_factory.mktemp("files")
    (files / "note.txt").write_text("tea")
    env = {"OPENROUTER_API_KEY": KEY, "OPENROUTER_BASE_URL": provider.url}
    env |= {"MODEL": "quick", "MODEL_COGNY": "strong"}
    live = ["/talky", "/cogny", "/memory", "/tools/bash", "/tools/file"]
    with boot(STARTERS / "assistant", env=env | {"TOOLS_BASE_PATH": str(files)}, live=live) as rig:
        yield rig
        rig.trace.died()


def ask(colony, text):
    return colony.send("/", text, context={"channel": f"chat {next(CHANNELS)}"})


def test_several_tools_run_at_once_and_the_model_gets_all_results(colony, model):
    reading = ("file", {"op": "read", "path": "note.txt"})
    model.script += [calls(("web_fetch", {}), ("bash", {"command": "printf 42"}), reading), results]
    colony.script("/tools/web_fetch", None)
    trace = ask(colony, "Use your tools.")
    # The first call is still open, and the other two have been answered.
    trace.expect(2, to="/talky", route="in_tool")
    trace.none(to="/done")
    late = colony.send(
        "/talky", "page", route="in_tool", context=trace.one(to="/tools/web_fetch").context
    )
    late.one(to="/done", route="answer", text="page + 42 + tea")
    assert offered(model.requests[0]) == [
        *("bash", "consult_cogny", "edit", "file", "memory_recall", "thread_recall", "web_fetch")
    ]


def test_cogny_is_consulted_and_uses_tools_of_its_own(colony, model):
    consult = ("consult_cogny", {"question": "Is 221 prime?", "context": "Arithmetic."})
    model.script += [calls(consult), calls(("bash", {"command": "factor 221"})), results, results]
    trace = ask(colony, "A hard one.")
    trace.one(to="/done", route="answer", text="221: 13 17")
    trace.expect(4, hop={"tokens_prompt": 11})  # The ledger adds up each hop that has them.
    models = [request.json["model"].removeprefix("openai/") for request in model.requests]
    assert models == ["quick", "strong", "strong", "quick"]
    assert contents(model.requests[1], "user") == ["Arithmetic.\n\nIs 221 prime?"]
    assert "consult_cogny" not in offered(model.requests[1])


def test_a_fact_from_a_closed_session_is_recalled_after_a_restart(colony, model):
    def closer(request):
        learnt = "user: My cat is called Miso." in contents(request, "user")[0]
        return json.dumps({"facts": [{"text": "Has a cat named Miso."}] * learnt})

    model.script.append("Noted.")
    model.default = closer
    ask(colony, "My cat is called Miso.")
    trace = colony.send("/talky", route="in_sweep", hop={"idle_ms": 0})
    trace.one(to="/done", route="close_report", hop={"facts_added": 1})
    colony.restart()
    model.script += [calls(("memory_recall", {"query": "cat"})), results]
    answer = ask(colony, "Name my pet.").one(to="/done", route="answer")
    assert "Has a cat named Miso." in contents(model.requests[-2], "system")[-1]
    assert "user: My cat is called Miso." in answer.text


def test_the_iteration_cap_ends_in_a_partial_answer(colony, model):
    model.default = calls(("teleport", {}), text="Trying.")
    ask(colony, "Go on.").one(to="/done", route="answer", hop={"round_capped": "1"})
    assert len(model.requests) == 12


def test_a_failing_tool_and_a_failing_cogny_are_results_for_the_model(colony, model):
    missing, consult = {"op": "read", "path": "absent"}, {"question": "Why?"}
    model.script += [calls(("file", missing), ("consult_cogny", consult)), error(401), results]
    text = ask(colony, "Try.").one(to="/done", route="answer").text
    assert "[error: not_found]" in text and "[error: auth]" in text


def test_a_silent_tool_ends_in_an_answer_in_the_same_chat(colony, model):
    model.script += [calls(("web_fetch", {})), calls(("bash", {"command": "printf up"})), results]
    colony.script("/tools/web_fetch", None)
    channel = ask(colony, "Is the site up?").one(to="/tools/web_fetch").context["channel"]
    answer = colony.advance(320).one(to="/done", route="answer", context={"channel": channel})
    assert answer.text == "[error: timeout] The tool did not answer in time. + up"


@pytest.mark.parametrize(
    ("fault", "code", "tries"),
    [(error(401), "auth", 1), (error(503), "provider_error", 3), (hang_up, "provider_error", 3)],
    ids=["401", "503", "hang-up"],
)
def test_a_provider_error_in_the_middle_of_a_round_reaches_the_user(
    colony, model, fault, code, tries
):
    model.script += [calls(("bash", {"command": "true"})), *[fault] * tries]
    told = [*ask(colony, "Hello?").find(to="/done"), *colony.advance(9).find(to="/done")]
    assert [seen.matches(route="error", hop={"error_code": code}) for seen in told] == [True]
    assert code in told[0].text and len(model.requests) == 1 + tries


def test_one_429_gives_the_answer_a_second_later(colony, model):
    model.script += [error(429, headers={"Retry-After": "1"}), "Here."]
    ask(colony, "Hello?").none(to="/done")
    colony.advance(0.9).none(to="/done")
    assert colony.advance(0.3).one(to="/done").matches(route="answer", text="Here.")


def within(limit, *replies):
    """A model that refuses more than `limit` characters beside its instructions."""
    replies = list(replies)

    def reply(request):
        if len("".join(contents(request, "user", "assistant", "tool"))) > limit:
            return error(400, "Too long.", code="context_length_exceeded")
        return replies.pop(0) if replies else "Fine."

    return reply


def test_a_refusal_for_length_gives_a_shorter_window_and_the_answer(colony, model):
    def say(text):
        return colony.send("/", text, context={"channel": "long"}).one(to="/done")

    model.default = within(2500)
    assert [say(letter * 1000).text for letter in "abcd"] == ["Fine."] * 4
    assert contents(model.requests[-1], "user")[-1] == "d" * 1000
    assert say("e" * 3000).matches(route="error", contains="Too long.")
    assert say("Short again.").text == "Fine."


def test_a_result_that_is_too_long_for_the_model_is_cut(colony, model):
    model.default = within(2500, calls(("bash", {"command": "seq 3000"})))
    ask(colony, "Count.").one(to="/done", route="answer", text="Fine.")
    assert results(model.requests[-1]).startswith("1\n2\n")
    assert results(model.requests[-1]).endswith("[cut to fit the model]")


def test_from_init_to_an_answer_and_two_chats_at_once(model, tmp_path):
    root = tmp_path / "assistant"
    run_colony("init", root, "--starter", "assistant", check=True)
    refused = run_colony("--root", root, "--api", "127.0.0.1:0")
    assert refused.returncode == 1 and "'OPENROUTER_API_KEY' in .env" in refused.stderr
    with (root / ".env").open("a") as env:
        env.write(f"OPENROUTER_API_KEY={KEY}\nOPENROUTER_BASE_URL={model.url}\n")

    both_posted = threading.Event()

    def echo(request):
        both_posted.wait(60)
        if request.json["messages"][-1]["role"] == "user":
            return calls(("bash", {"command": f"printf {contents(request, 'user')[-1]}"}))
        return "/".join(contents(request, "user", "tool"))

    def post(channel, text, **keys):
        body = {"messages": [{"origin": "user", "type": "text", "text": text}]}
        return daemon.post("/", body, headers={"channel": channel}, key=text, **keys)

    def say(channel, text):
        return run_colony("ask", text, "--channel", channel, "--api", daemon.api, check=True).stdout

    model.script.append("Hello there.")
    model.default = echo
    with Daemon(root) as daemon:
        assert run_colony("ask", "Hello", "--api", daemon.api).stdout == "Hello there.\n"
        chats = [("a", "apple"), ("b", "birch")]
        for chat in chats:
            post(*chat)
        both_posted.set()
        for chat in chats:
            assert post(*chat, wait=60)["status"] == "settled"
        assert [say("a", "acorn"), say("b", "beech")] == [
            "apple/acorn/acorn\n",
            "birch/beech/beech\n",
        ]
        assert daemon.get("/colony/dead_letters")["dead_letters"] == []
    answers = [contents(request, "assistant") for request in model.requests[-3::2]]
    assert answers == [["apple/apple"], ["birch/birch"]]


@pytest.mark.parametrize("starter", ["assistant", "telegram"])
def test_a_starters_own_scenario_passes(starter):
    scenario = Scenario.read(STARTERS / starter / "scenario.yaml")
    assert [step for step, _ in scenario.play()] == list(scenario.steps)
