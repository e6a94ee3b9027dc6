import pytest

from colony.testing import boot, calls, fails
from tests.support.trees import cell, edge, hive, write_tree

TOOLS = '''
from colony.sdk import tool

@tool(approval=True)
def refund() -> str:
    """Pay money back."""
    raise SystemExit("the real tool ran")
'''
MODEL = {"provider": "openai", "model": "m", "api_key": ""}


@pytest.fixture(scope="module")
def colony(tmp_path_factory):
    cells = {
        "/model": cell("llm", MODEL),
        "/backup": cell("llm", MODEL),
        "/orders": cell("python", {"source": TOOLS}),
        "/tickets": cell("mcp", {"command": "never-started"}),
    }
    edges = [edge("./support", f".{name}", call=True) for name in cells]
    cells |= {
        "/": hive(edge("./chat", "./support", call=True), *edges),
        "/chat": cell("chat", {"mount": "chat"}),
        "/support": cell("agent", {"fallback": "./backup"}),
    }
    with boot(write_tree(tmp_path_factory.mktemp("tree"), cells), timeout=20) as rig:
        yield rig


def say(colony, text):
    return colony.emit("/chat", text, context={"channel": text})


def test_a_models_error_reaches_the_fallback_and_then_the_customer(colony):
    colony.script("/model", fails("rate_limit"), repeat=True)
    colony.script("/backup", "From the backup.", fails("auth"))
    say(colony, "one").one(to="/chat", route="answer", text="From the backup.")
    say(colony, "two").one(to="/chat", route="error", hop={"error_code": "auth"})


def test_a_scripted_mcp_offers_the_tools_that_the_test_names(colony):
    def offered(seen):
        return " ".join(sorted(tool["name"] for tool in seen.body["tools"]))

    colony.script("/model", offered, calls(("open", {"title": "x"})), offered)
    say(colony, "before").one(to="/chat", text="refund")
    colony.offer("/tickets", "open")
    colony.restart()
    colony.script("/tickets", fails("timeout", "too slow"))
    trace = say(colony, "after")
    assert trace.one(to="/tickets").json == {"title": "x"}
    trace.one(to="/model", contains="too slow")
    trace.one(to="/chat", text="open refund")
    with pytest.raises(ValueError, match="its config says what it offers"):
        colony.offer("/model", "open")


def test_a_scripted_tool_still_waits_for_a_person(colony):
    colony.script("/orders", "Paid.")
    colony.script("/model", calls(("refund", {}), ("refund", {})), lambda s: s.text, repeat=True)
    say(colony, "refund").none(contains="Paid.")
    assert [held["tool"] for held in colony.approvals] == ["refund", "refund"]
    colony.reject("/orders", "too much").one(to="/chat", contains="too much")
    colony.approve("refund").one(to="/chat", text="Paid.", context={"channel": "refund"})
    with pytest.raises(AssertionError, match="no call of refund waits for a person"):
        colony.approve("refund")
