import json

from tests.support.colony import boot, boot_cell
from tests.support.slack_server import APP_ID, failure, slack_server, throttled
from tests.support.trees import cell, says


async def heard_until_end(colony, slack):
    slack.say("end")
    await colony.next(lambda heard: heard.text == "end")
    await slack.confirmed()
    return colony.heard[:-1]


async def test_direct_messages_mentions_and_claimed_threads_become_turns(tmp_path):
    async with slack_server() as slack:
        async with boot_cell(tmp_path, cell("proxy", slack.params())) as colony:
            direct = slack.say("direct")
            slack.push("chatter in the channel")
            slack.push("a foreign thread", thread_ts="2.2")
            root = slack.push("mention", "app_mention")
            slack.push("follow-up", thread_ts=root)
            slack.push("same thread id, other channel", thread_ts=root, channel="C2")
            turns = await heard_until_end(colony, slack)
        assert [(turn.text, turn.hop["chat_id"]) for turn in turns] == [
            ("direct", "D1"),
            ("mention", f"C1:{root}"),
            ("follow-up", f"C1:{root}"),
        ]
        common = {"platform": "slack", "user_id": "U1"}
        assert turns[0].hop == common | {
            "chat_id": "D1",
            "slack_channel": "D1",
            "slack_event_ts": direct,
        }
        assert turns[1].hop["slack_thread_ts"] == root
        async with boot(tmp_path) as colony:
            slack.push("after a restart", thread_ts=root)
            assert (await colony.next()).text == "after a restart"


async def test_bots_and_repeats_are_acknowledged_and_dropped(tmp_path):
    async with slack_server() as slack:
        params = slack.params(bot_user_id="UBOT", thread_follow=False)
        async with boot_cell(tmp_path, cell("proxy", params)) as colony:
            slack.say("a bot", bot_id="B1")
            slack.say("a bot", subtype="bot_message")
            slack.say("this app", app_id=APP_ID)
            slack.say("this bot", user="UBOT")
            slack.say(None, subtype="message_changed")
            slack.say("a reaction", kind="reaction_added")
            ts = slack.say("once", envelope_id="e")
            slack.say("same envelope", envelope_id="e")
            slack.say("same message", ts=ts)
            root = slack.push("mention", "app_mention")
            slack.push("not followed", thread_ts=root)
            turns = await heard_until_end(colony, slack)
    assert [turn.text for turn in turns] == ["once", "mention"]


async def test_replies_reach_their_thread_in_parts_and_wait_when_throttled(tmp_path):
    async with (
        slack_server() as slack,
        boot_cell(tmp_path, cell("proxy", slack.params(markup="mrkdwn"))) as colony,
    ):
        slack.send_faults = [throttled(1)]
        long = says("word " * 1000, "assistant")
        assert await colony.send(long, context={"chat_id": "C1:17.5"}) == []
        assert await colony.send(says("hi", "assistant"), context={"chat_id": "D1"}) == []
        assert slack.sent == [
            {"channel": "C1", "text": "word " * 800, "thread_ts": "17.5"},
            {"channel": "C1", "text": "word " * 200, "thread_ts": "17.5"},
            {"channel": "D1", "text": "hi"},
        ]
        assert slack.attempts[1][0] - slack.attempts[0][0] >= 1

        slack.send_faults = [failure("channel_not_found")]
        error = await colony.call(long, context={"chat_id": "C9"})
        assert error.hop["error_code"] == "send_failed"
        assert "channel_not_found" in error.body["meta"]["detail"]
        error = await colony.call(long, context={"chat_id": 5})
        assert error.hop["error_code"] == "missing_chat_id"
        error = await colony.call({"params": {"send_timeout_ms": 1}})
        assert error.hop["error_code"] == "invalid_input"
        with_params = says("still sent", "assistant") | {"params": {"model": "m"}}
        assert await colony.send(with_params, context={"chat_id": "D1"}) == []
        assert slack.sent[-1] == {"channel": "D1", "text": "still sent"}


async def test_a_request_to_reconnect_gets_a_fresh_socket(tmp_path):
    async with (
        slack_server() as slack,
        boot_cell(tmp_path, cell("proxy", slack.params())) as colony,
    ):
        await slack.connected()
        await slack.socket.send_message(json.dumps({"type": "disconnect", "reason": "warning"}))
        await slack.connected(2)
        slack.say("still there")
        assert (await colony.next()).text == "still there"


async def test_people_are_heard_as_they_wrote_and_slacks_notices_are_not(tmp_path):
    async with (
        slack_server() as slack,
        boot_cell(tmp_path, cell("proxy", slack.params())) as colony,
    ):
        slack.say("a &lt; b &amp;&amp; c &gt; &amp;lt; &copy;")
        for subtype in ("channel_join", "channel_topic", "pinned_item", "assistant_app_thread"):
            slack.say("a notice", subtype=subtype)
        slack.say("with a file", subtype="file_share")
        slack.say("in a thread", subtype="thread_broadcast", thread_ts="1.1")
        turns = await heard_until_end(colony, slack)
    assert [(turn.text, turn.hop["chat_id"]) for turn in turns] == [
        ("a < b && c > &lt; &copy;", "D1"),
        ("with a file", "D1"),
        ("in a thread", "D1:1.1"),
    ]


async def test_a_reply_is_markdown_and_arrives_even_if_slack_cannot_lay_it_out(tmp_path):
    reply, headings = "**a** < b <!channel>", "\n# x" * 60
    async with (
        slack_server() as slack,
        boot_cell(tmp_path, cell("proxy", slack.params())) as colony,
    ):
        for text in (reply, headings):
            assert await colony.send(says(text, "assistant"), context={"chat_id": "D1"}) == []
    blocks = [{"type": "markdown", "text": reply}]
    assert slack.sent == [
        {"channel": "D1", "text": "**a** &lt; b &lt;!channel&gt;", "blocks": blocks},
        {"channel": "D1", "text": headings},
    ]
