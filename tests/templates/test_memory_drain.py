import pytest

from colony.testing import Reply, boot, says, tool_call
from tests.templates.test_catalogue import wiring

CONTEXT = {"channel": "c", "audience_set": '["owner"]'}


@pytest.fixture(scope="module")
def colony():
    with boot(env={"OPENROUTER_API_KEY": "unused"}) as rig:
        rig.apply(wiring("memory-drain"))
        rig.add("alone", "memory-drain")
        yield rig
        rig.trace.died()


def drain(colony, session, count, **context):
    body = {"messages": [says(f"turn {n}")["messages"][0] for n in range(count)]}
    keys = {"hop": {"session_id": session}, "context": CONTEXT | context}
    return colony.send("/alone", body, route="in_batch", **keys).find(to="/")


def test_a_transcript_lands_in_the_memory_with_its_times(colony):
    turns = [says("I live in Oslo")["messages"][0] | {"happened_at": "2020-05-01T10:00:00Z"}]
    turns += tool_call({})["messages"] + says("Noted", "assistant")["messages"]
    trace = colony.send("/", {"messages": turns}, route="in_batch", hop={"session_id": "s"})
    trace.none(route="reject")
    rows = colony.rows("/memory/store", "SELECT text, happened_at < '2021' AS old FROM episodes")
    assert rows == [{"text": "I live in Oslo", "old": 1}, {"text": "Noted", "old": 0}]


def test_each_turn_leaves_once_however_often_its_session_is_sent(colony):
    sent = [seen for count in (2, 2, 1, 3) for seen in drain(colony, "a", count)]
    assert [(seen.hop["turn_id"], seen.text) for seen in sent] == [
        (f"a#{n}", f"turn {n}") for n in range(3)
    ]
    assert sent[0].matches(route="episode", hop={"happened_at": ""})
    assert sent[0].context == CONTEXT
    assert len(drain(colony, "b", 300)) == 300


@pytest.mark.parametrize(
    ("session", "context", "reason"),
    [
        ("c", {"audience_set": "[]"}, "missing_audience"),
        ("d", {"audience_set": "owner"}, "missing_audience"),
        ("e", {"channel": ""}, "missing_channel"),
        ("", {}, "missing_session"),
    ],
)
def test_a_rejected_batch_can_be_sent_again(colony, session, context, reason):
    assert [seen.hop["reject_reason"] for seen in drain(colony, session, 2, **context)] == [reason]
    assert len(drain(colony, session or "f", 2)) == 2


def test_a_failed_ledger_sends_no_turn(colony):
    colony.script("/alone/ledger", Reply({"error_code": "sql_error"}), repeat=True)
    (refused,) = drain(colony, "g", 2)
    assert refused.matches(hop={"reject_reason": "store_refused", "store_error": "sql_error"})
