"""The lanes of `display`. What a browser does with its page is in `tests/liveview`."""

import re
from datetime import UTC, datetime

import pytest

from cells.web.site import Site
from colony.testing import boot
from tests.support.databases import opened

POLL = {"name": "poll", "template": "<b>{{question}}</b>", "prop_schema": {"question": "text"}}


@pytest.fixture(scope="module")
def rig():
    with boot() as rig:
        rig.add("display", "display", {"compose": {"voice_mount": "phone"}})
        relay = (
            "import json, sys; d = json.load(sys.stdin)\n"
            "print(json.dumps([s | {'messages': []} for s in d['body']['send']]))"
        )
        for name in ("ann", "bob"):
            node = {
                "name": name,
                "template": "scriptlet",
                "override_params": {"script_inline": relay},
            }
            wire = {
                "from": f"./{name}",
                "to": "./display",
                "condition": "hop.route.startsWith('in_')",
            }
            rig.apply({"diff": {"add_nodes": [node], "add_edges": [wire]}})
        yield rig


@pytest.fixture
def colony(rig):
    yield rig
    for row in rig.rows("/display/views", "SELECT owner, view_id FROM views"):
        send(rig, withdraw(row["view_id"]), by=row["owner"])
    assert rig.rows("/display/web", "SELECT count(*) AS n FROM objects") == [{"n": 4}]


def send(colony, *requests, by="/ann"):
    trace = colony.send(by, {"messages": [], "send": list(requests)})
    trace.died()
    return trace


def view(view_id, content, kind="prose", **slots):
    request = {"view_id": view_id, "kind": kind, "content": content}
    return {"header": {"route": "in_view"}} | request | slots


def withdraw(view_id):
    return {"header": {"route": "in_withdraw"}, "view_id": view_id}


def notice(text, kind=None, **slots):
    return {"header": {"route": "in_notice"}, "text": text, "class": kind} | slots


def shown(colony, region="main"):
    """The text of each element in a region."""
    with opened(colony.root / "main/display/web/cell.db") as db:
        tree = Site.load(pytest.fail, db).drawing("/").tree()
    html = tree[str(["notices", "main", "aside"].index(region))]
    return [text.strip() for text in re.split("<[^>]*>", html) if text.strip(" ×")]


def test_views_stand_by_region_ord_and_arrival_and_a_new_version_keeps_its_place(colony):
    trace = send(
        colony,
        view("one", {"title": "Tea", "body": "<b>green</b>"}),
        view("two", "second"),
        view("top", "first", ord=-1),
        view("side", "beside", region="aside"),
    )
    trace.none(to="/")
    assert shown(colony) == ["first", "Tea", "&lt;b&gt;green&lt;/b&gt;", "second"]
    send(colony, view("one", "black"), view("side", "moved", ord=5))
    assert (shown(colony), shown(colony, "aside")) == (["first", "black", "second", "moved"], [])
    [screen] = colony.rows("/display/web", "SELECT props FROM objects WHERE id = 'screen'")
    assert screen["props"] == '{"voice_mount":"phone"}'


def test_requests_sent_at_once_take_effect_in_their_order(colony):
    versions = [view("a", f"v{n}") for n in range(4)]
    send(colony, *versions, view("b", "gone"), withdraw("b"), withdraw("never")).none(to="/")
    assert shown(colony) == ["v3"]
    send(colony, view("a", "x"), view("a", "y"), withdraw("a"), view("a", "z")).none(to="/")
    assert shown(colony) == ["z"]
    assert colony.rows("/display/views", "SELECT owner, view_id FROM views") == [
        {"owner": "/ann", "view_id": "a"}
    ]


def test_an_owner_reaches_only_its_own_views_and_components(colony):
    poll = {"component": "poll", "props": {"question": "Tea?"}}
    send(colony, view("v", poll, "component", components=[POLL]))
    theirs = POLL | {"template": "<i>Bob asks: {{question}}</i>"}
    send(colony, view("v", poll, "component", components=[theirs]), by="/bob")
    assert shown(colony) == ["Tea?", "Bob asks: Tea?"]
    send(colony, withdraw("v"), by="/bob")
    send(colony, view("w", {"component": "display-row", "children": [poll, poll]}, "component"))
    assert shown(colony) == ["Tea?"] * 3


def test_a_refused_request_gets_a_receipt_and_the_old_view_stays(colony):
    send(colony, view("v", "kept"))
    row = {"component": "display-row"}
    for request, words in [
        (view("v", "x", "video"), "kind"),
        (view("v", None), "content"),
        (view("v", "x", region="top"), "region"),
        (view("v", "x", ord="1"), "ord"),
        (view("v", "x", ttl_ms=-1), "ttl_ms"),
        (view("v", "x", "component"), "content"),
        (view("v", row | {"children": [row] * 2000}, "component"), "more than 2000"),
        (view("v", row | {"children": [{"component": "nope"}]}, "component"), "component 'nope'"),
        (view("v", row | {"props": {"colour": 1}}, "component"), "no prop 'colour'"),
        (view("v", "x", components=[{"name": "bad", "template": "{{"}]), "not closed"),
        (view("v", "x", components=[{"name": "display-view", "template": ""}]), "built-in"),
    ]:
        hop = {"error_code": "invalid_view", "owner": "/ann", "view_id": "v"}
        receipt = send(colony, request).one(to="/", route="receipt", hop=hop, contains=words)
        assert receipt.body["receipt"] == hop | {"detail": receipt.hop["detail"]}
        assert "display_step" not in receipt.context
    send(colony, withdraw(7)).one(to="/", hop={"error_code": "invalid_view", "view_id": ""})
    for request in (notice(""), notice("x", "shout"), notice("x", ["error"])):
        send(colony, request).one(to="/", route="receipt", hop={"error_code": "invalid_notice"})
    assert shown(colony) == ["kept"]


def test_a_failing_store_is_reported(colony):
    with opened(colony.root / "main/display/views/cell.db") as db:
        send(colony, view("v", "kept"))
        db.execute(
            "CREATE TRIGGER full BEFORE INSERT ON views BEGIN SELECT RAISE(FAIL, 'full'); END"
        )
        trace = send(colony, view("w", "lost"))
        db.execute("DROP TRIGGER full")
    trace.one(to="/", route="receipt", hop={"error_code": "display_failed", "view_id": "w"})
    assert shown(colony) == ["kept"]


def test_notices_stand_by_urgency_and_a_repeat_shows_once(colony):
    send(colony, notice("Saved"), notice("No disk", "system_error"), notice("Saved"))
    assert shown(colony, "notices") == ["System error", "No disk", "Note", "Saved"]


def test_views_expire_in_turn_unless_they_are_renewed():
    def put(view_id, ttl_ms=None):
        colony.send("/display", view(view_id, view_id, ttl_ms=ttl_ms), route="in_view").died()

    with boot() as colony:
        colony.add("display", "display")
        for view_id, ttl_ms in [("renewed", 600_000), ("short", 600_000), ("saved", 600_000)]:
            put(view_id, ttl_ms)
        put("renewed", 1_800_000)
        put("saved")
        colony.advance(590)
        assert shown(colony) == ["renewed", "short", "saved"]
        colony.restart()
        colony.advance(310).died()
        assert shown(colony) == ["renewed", "saved"]
        [last] = colony.rows("/display/views", "SELECT max(expires) AS at FROM views")
        colony.advance((datetime.fromtimestamp(last["at"], UTC) - colony.now).seconds + 1)
        assert shown(colony) == ["saved"]
        put("late", 1000)  # The clock is ahead of the script's, so this alarm is in the past.
        assert shown(colony) == ["saved"]


def test_a_new_component_stays_even_if_its_view_is_refused(colony):
    fresh = POLL | {"name": "fresh"}
    send(colony, view("v", {"component": "nope"}, "component", components=[fresh]))
    send(colony, view("v", {"component": "fresh", "props": {"question": "Tea?"}}, "component"))
    assert shown(colony) == ["Tea?"]
