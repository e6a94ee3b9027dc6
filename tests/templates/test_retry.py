import pytest

from colony.testing import boot, fails, tool_call
from tests.templates.test_catalogue import wiring

CALL = tool_call({"url": "https://example.com/é"})


@pytest.fixture(scope="module")
def colony():
    with boot() as rig:
        rig.apply(wiring("retry"))
        yield rig
        rig.trace.died()


def test_the_first_call_is_sent_again_until_it_succeeds(colony):
    colony.script("/tool", fails("timeout", "slow"), fails("timeout", "slow"), "the page")
    trace = colony.send("/", CALL)
    tried = trace.find(to="/tool")
    assert [seen.route for seen in tried] == ["call", "retry", "retry"]
    assert [seen.body for seen in tried] == [CALL] * 3
    done = trace.one(to="/", route="ok", text="the page")
    assert (done.hop["tool_call_id"], done.context) == (CALL["messages"][0]["id"], {})


def test_the_edges_give_up_at_their_bound(colony):
    colony.script("/tool", *[fails("timeout", "slow")] * 4)
    given_up = colony.send("/", CALL).one(to="/", route="error")
    assert given_up.matches(hop={"error_code": "timeout", "attempt": 3}, body=CALL)


def test_several_calls_at_once_each_get_a_refusal(colony):
    calls = tool_call({}, {})
    refused = colony.send("/", calls).one(to="/", hop={"error_code": "bundle_not_supported"})
    assert [turn["id"] for turn in refused.body["messages"]] == [t["id"] for t in calls["messages"]]


@pytest.mark.parametrize("context", [{}, {"call": "{"}, {"call": "[]"}])
def test_a_failure_without_its_call_is_an_error(colony, context):
    trace = colony.send("/retry", "it broke", hop={"error_code": "io_error"}, context=context)
    trace.one(to="/", route="error", text="it broke", hop={"error_code": "io_error"})


def test_anything_else_is_dropped(colony):
    assert colony.send("/retry", "hello").path == ["/retry"]
