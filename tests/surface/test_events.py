from contextlib import closing

from colony.runtime.core.feed import Event
from colony.surface.event_log import KEPT_EVENTS, KEPT_SECONDS, EventLog
from tests.support.trees import says
from tests.surface.served import emitting, post, served, settle, watching


async def test_events_tell_what_happens_without_bodies(tmp_path):
    async with served(tmp_path) as (_, http), watching(http) as next_event:
        sent = await settle(http, body=says("private") | emitting(route="none"))
        await post(http, "/colony/mutations", {"diff": {}})
        _, _, message = await next_event("message")
        assert (message["id"], message["to_path"]) == (sent["message_id"], "/echo")
        assert (await next_event("cell"))[2]["state"] == "awake"
        _, _, dead = await next_event("dead_letter")
        assert (dead["error_code"], dead["hop"]) == ("no_route", {"route": "none"})
        assert (await next_event("mutation"))[2]["outcome"] == "committed"
        assert "private" not in str([message, dead])


async def test_watcher_resumes_after_its_last_event_under_its_filters(tmp_path):
    async with served(tmp_path) as (_, http):
        async with watching(http) as next_event:
            await settle(http, "/sink")
            last = {"Last-Event-ID": (await next_event("message"))[0]}
        missed = [(await settle(http, to))["message_id"] for to in ("/sink", "/team", "/echo")]
        for query, expected in (
            ({}, 0),
            ({"path_prefix": "/team/b"}, 1),
            ({"trace_id": missed[2]}, 2),
        ):
            async with watching(http, last, **query) as next_event:
                assert (await next_event("message"))[2]["trace_id"] == missed[expected]


async def test_watcher_is_told_of_a_gap_and_of_a_cut(tmp_path):
    async with served(tmp_path) as (colony, http):
        async with watching(http, {"Last-Event-ID": "from-another-run"}) as next_event:
            assert (await next_event())[1:] == ("gap", {"event": "gap", "missed": None})
            for number in range(KEPT_EVENTS + 5):
                colony.runtime.events.publish(Event("token", {"n": number}, "/echo"))
            assert (await next_event())[2] == {"event": "gap", "missed": 5}
            assert (await next_event())[2]["n"] == 5
        async with watching(http) as next_event:
            await settle(http, "/sink", hop={"large": "x" * 5000})
            _, _, cut = await next_event("message")
            assert (cut["truncated"], cut["to_path"], "hop" in cut) == (True, "/sink", False)


async def test_nothing_is_kept_once_nobody_has_watched_for_a_while(tmp_path, mock_clock):
    mock_clock.rate = 1
    async with served(tmp_path) as (colony, _):
        with closing(EventLog(colony.runtime.dispatcher.traffic, colony.runtime.events)) as log:
            counts = []
            for step in (
                lambda: None,
                lambda: log.position(None),
                lambda: mock_clock.jump(KEPT_SECONDS + 1),
            ):
                step()
                colony.runtime.events.publish(Event("token", {}))
                counts.append(log.last)
            assert counts == [0, 1, 1]
