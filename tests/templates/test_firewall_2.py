"""firewall@2.3.1, which keeps the verdicts that it was released with."""

import itertools
import json

import pytest

from colony.testing import Reply, boot, says

CHANNELS = itertools.count(1000)
RULES = [
    ("word", "substring", "text", "Secret Plan", "reject"),
    ("start", "prefix", "text", "/admin", "reject"),
    ("end", "suffix", "text", ".exe", "reject"),
    ("shape", "glob", "text", "pay * to *", "hold"),
    ("pest", "sender", "user_id", "13", "reject"),
    ("pair", "sender", "match", json.dumps({"channel": 5, "user_id": 6}), "hold"),
]


def add_rules(colony, hive, *rules, enabled=1):
    columns = ("rule_id", "kind", "field", "value", "action")
    rows = [dict(zip(columns, rule, strict=True), enabled=enabled) for rule in rules]
    seed = {"target": f".{hive}/rules", "table": "rules", "rows": rows}
    colony.apply({"diff": {"seed_rows": [seed]}})


def retune(colony, path, **params):
    change = {"match": {"name": f".{path}"}, "with": {"params": params}}
    colony.apply({"diff": {"replace_nodes": [change]}})


def screen(colony, text, hive="/wall", **context):
    context = {"channel": next(CHANNELS)} | context
    return colony.send(hive, text, route="in_turn", hop={"chat_id": 9}, context=context).one(to="/")


def decide(colony, held, decision, hive="/wall"):
    hop = {"hold_id": held.hop["hold_id"], "decision": decision, "decided_by": "owner"}
    return colony.send(hive, route="in_release", hop=hop, context={"user_id": "owner"}).one(to="/")


@pytest.fixture(scope="module")
def colony(tmp_path_factory):
    with boot(env={"EXPORT_BASE_PATH": str(tmp_path_factory.mktemp("exports"))}) as rig:
        rig.add("wall", "firewall@2.3.1", {"screen": {"firewall_rate_max": 2}})
        add_rules(rig, "/wall", *RULES)
        add_rules(rig, "/wall", ("off", "substring", "text", "hello", "reject"), enabled=0)
        yield rig
        rig.trace.died()


@pytest.fixture
def fresh():
    with boot() as rig:
        rig.add("wall", "firewall@2.3.1", {"warden": {"firewall_hold_max": 1}})
        yield rig


def test_a_clean_turn_passes_unchanged(colony):
    body = says("hello é") | {"meta": {"a": [1]}}
    passed = screen(colony, body, user_id=7)
    assert (passed.route, passed.body, passed.hop["chat_id"]) == ("pass", body, 9)
    assert passed.context.keys() == {"channel", "user_id"}


@pytest.mark.parametrize(
    ("text", "context", "reason", "rule"),
    [
        ("the ＳＥＣ\u200bRET \n plan!", {}, "pattern_blocked", "word"),
        (" /Admin now", {}, "pattern_blocked", "start"),
        ("pay 5 to a.exe", {}, "pattern_blocked", "end"),
        ("hi", {"user_id": 13}, "sender_denied", "pest"),
        ("x" * 16001, {}, "too_long", ""),
        ("hi", {"channel": ""}, "missing_channel", ""),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_turn_is_rejected_with_reason_and_rule(colony, text, context, reason, rule):
    rejected = screen(colony, text, **context)
    assert rejected.matches(route="reject", hop={"reject_reason": reason, "rule_id": rule})


def test_the_rate_counts_only_what_one_channel_got_through(colony):
    verdicts = [screen(colony, "hi", channel=1, user_id=user) for user in (13, 13, 7, 7, 7)]
    assert [seen.hop.get("reject_reason") for seen in verdicts[2:]] == [None, None, "rate_limited"]
    assert screen(colony, "hi", channel=2).route == "pass"
    retune(colony, "/wall/screen", firewall_rate_window_ms=0)
    assert screen(colony, "hi", channel=1).route == "pass"
    retune(colony, "/wall/screen", firewall_rate_window_ms=60000)


def test_a_held_turn_is_released_once_to_its_own_chat_after_a_restart(colony):
    held = screen(colony, "Pay 5 to Bo", channel=3, chat_id=3, team="red")
    assert held.matches(route="hold", text="Pay 5 to Bo", hop={"rule_id": "shape"})
    assert held.hop["held_at"] < held.hop["expires_at"]
    colony.restart()
    assert decide(colony, held, "maybe").hop["reject_reason"] == "invalid_decision"
    context = {"channel": 3, "chat_id": 3, "user_id": "", "held": {"team": "red"}}
    assert decide(colony, held, "release").matches(
        route="pass", text="Pay 5 to Bo", hop={"decided_by": "owner"}, context=context
    )
    assert decide(colony, held, "release").hop["reject_reason"] == "unknown_hold"


def test_a_held_sender_can_be_refused(colony):
    assert screen(colony, "hi", channel=5, user_id=7).route == "pass"
    refused = decide(colony, screen(colony, "hi", channel=5, user_id=6), "refuse")
    assert refused.matches(route="reject", hop={"reject_reason": "hold_refused", "rule_id": "pair"})


def test_holds_are_bounded_in_number_and_time(fresh):
    add_rules(fresh, "/wall", RULES[3])
    screen(fresh, "pay 1 to a", channel=1)
    assert screen(fresh, "pay 2 to b").hop["reject_reason"] == "hold_full"
    fresh.send("/wall", route="in_sweep").none(to="/")
    trace = fresh.send("/wall", route="in_sweep", hop={"fired_at": "2999-01-01T00:00:00Z"})
    assert trace.one(to="/").matches(hop={"reject_reason": "hold_expired"}, context={"channel": 1})
    retune(fresh, "/wall/warden", firewall_hold_ttl_ms=0)
    late = decide(fresh, screen(fresh, "pay 3 to c"), "release")
    assert late.matches(route="reject", hop={"reject_reason": "hold_expired"})


def test_an_allow_rule_shuts_out_all_others_and_any_doubt_rejects(fresh):
    def reason(**context):
        return screen(fresh, "hi", **context).hop.get("reject_reason")

    add_rules(fresh, "/wall", *[(user, "sender", "user_id", user, "allow") for user in "78"])
    assert [reason(user_id=7), reason(user_id="8")] == [None, None]
    assert reason(user_id=78) == reason() == "sender_not_allowed"
    add_rules(fresh, "/wall", ("typo", "regex", "text", "x", "reject"))
    assert reason(user_id=7) == "rule_unreadable"
    retune(fresh, "/wall/screen", disabled_rules=["typo"])
    assert reason(user_id=7) is None
    fresh.script("/wall/rules", Reply({"error_code": "sql_error"}))
    assert reason(user_id=7) == "store_refused"


def test_rules_travel_by_export_and_import(colony):
    done = colony.send("/wall", route="in_export").one(to="/", route="export_done")
    colony.add("copy", "firewall@2.3.1")
    for written in (done.hop["rows_written"], 0):
        trace = colony.send("/copy", route="in_import", hop={"import_from": "firewall"})
        trace.one(to="/", route="dump", hop={"rows_written": written})
    assert screen(colony, "/admin", "/copy").hop["rule_id"] == "start"
    trace = colony.send("/copy", route="in_import", hop={"import_from": "absent"})
    trace.one(to="/", route="reject", hop={"reject_reason": "transfer_failed"})
