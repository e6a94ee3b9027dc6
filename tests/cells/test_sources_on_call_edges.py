"""`proxy` and `voice` with one call edge, and no condition."""

from contextlib import asynccontextmanager

from colony.cell import Cell, Emission, pending
from tests.support.colony import NoParams, boot
from tests.support.daemon import serve
from tests.support.slack_server import slack_server
from tests.support.speech_servers import KEY, sound_of, speech_services
from tests.support.telegram_server import telegram_server
from tests.support.trees import cell, edge, hive, says, write_tree
from tests.support.voices import Voice


@asynccontextmanager
async def behind(root, source):
    """Yields the colony, and the context of each turn that reached the callee."""
    contexts = []

    class Callee(Cell):
        params_class = NoParams

        async def handle(self, delivery):
            text = delivery.body["messages"][-1]["text"]
            contexts.append(delivery.message.context)
            if text == "broke":
                hop = {"route": "error", "error_code": "budget_exceeded"}
                return [Emission(hop, says("max_cost of /support is 3", "assistant"))]
            if text == "later" and not delivery.deferred:
                self.context.defer(delivery, self.context.now())
                return [pending("reminder", "a notice")]
            answer = says(text.upper(), "assistant") | {"params": {}}
            return [] if text == "mute" else [Emission({"route": "answer"}, answer)]

    source["params"].pop("emit_to", None)
    nodes = {"/": hive(edge("./door", "./callee", call=True)), "/door": source}
    write_tree(root, nodes | {"/callee": cell("callee")})
    async with boot(root, {"callee": Callee}) as colony:
        yield colony, contexts


async def test_telegram_gets_answers_apologies_and_late_answers_in_the_right_chat(tmp_path):
    async with (
        telegram_server() as telegram,
        behind(tmp_path, cell("proxy", telegram.params())) as (_, contexts),
    ):
        for chat_id, text in enumerate(["hello", "broke", "mute", "later"], 1):
            telegram.say(text, chat_id)
        sent = await telegram.replies(4)
    assert sorted((message["chat_id"], message["text"]) for message in sent) == [
        (1, "HELLO"),
        (2, "Sorry, the usage limit has been reached. Please try again later."),
        (3, "Sorry, something went wrong. Please try again."),
        (4, "LATER"),
    ]
    assert contexts[0] == {"channel": "door:1", "user_id": "door:7", "chat_id": 1}


async def test_slack_answers_in_the_thread(tmp_path):
    async with (
        slack_server() as slack,
        behind(tmp_path, cell("proxy", slack.params())) as (_, contexts),
    ):
        thread = slack.push("later", "app_mention")
        await slack.until(lambda: slack.sent)
    assert [(m["channel"], m["thread_ts"], m["text"]) for m in slack.sent] == [
        ("C1", thread, "LATER")
    ]
    assert (contexts[0]["channel"], contexts[0]["user_id"]) == (f"door:C1:{thread}", "door:U1")


async def test_a_voice_speaks_answers_and_apologies_and_sends_only_whole_turns(tmp_path):
    async with speech_services() as services:
        stt, tts = (services.provider(name) | {"api_key": KEY} for name in ("deepgram", "cartesia"))
        params = {"mount": "voice", "stt": stt, "tts": tts, "external_timeout_ms": 60_000}
        params |= {"emit_partials": True, "emit_speak_end": True}
        async with (
            behind(tmp_path, cell("voice", params)) as (colony, contexts),
            serve(colony) as http,
        ):
            await colony.send({"messages": [], "params": {}}, "/door")
            async with Voice(colony, http, services).call() as client:
                provider = await services.listener()
                await provider.turn_info("Update", "la")
                await client.next("partial")
                for said, spoken in [
                    ("later", "LATER"),
                    ("mute", "Sorry, something went wrong. Please try again."),
                ]:
                    await provider.turn_info("EndOfTurn", said)
                    await client.next("turn")
                    assert (await client.speech())[0] == sound_of(spoken)
    assert contexts == [{"channel": "door:s", "user_id": "door:s", "call_id": "s"}] * 3


async def test_each_telegram_topic_is_a_conversation_and_is_answered_there(tmp_path):
    async with (
        telegram_server() as telegram,
        behind(tmp_path, cell("proxy", telegram.params())) as (_, contexts),
    ):
        telegram.say("five", -1, message_thread_id=5, is_topic_message=True)
        telegram.say("later", -1, message_thread_id=6, is_topic_message=True)
        telegram.say("a reply, in no topic", -1, message_thread_id=9)
        sent = await telegram.replies(3)
    assert {message["text"]: message.get("message_thread_id") for message in sent} == {
        "FIVE": 5,
        "LATER": 6,
        "A REPLY, IN NO TOPIC": None,
    }
    assert {context["channel"] for context in contexts} == {"door:-1:5", "door:-1:6", "door:-1"}


async def test_the_documented_plain_edge_carries_a_topic(tmp_path):
    topic = "has(hop.message_thread_id) ? hop.message_thread_id : null"
    modifier = {"set_context": {"chat_id": "hop.chat_id", "message_thread_id": topic}}
    async with telegram_server() as telegram:
        nodes = {"/cell": cell("proxy", telegram.params()), "/sink": cell("sink")}
        write_tree(tmp_path, nodes | {"/": hive(edge("./cell", "./sink", modifier=modifier))})
        async with boot(tmp_path) as colony:
            for more in ({"message_thread_id": 5, "is_topic_message": True}, {}):
                telegram.say("hi", -1, **more)
                await colony.send(says("ho", "assistant"), context=(await colony.next()).context)
    assert [message.get("message_thread_id") for message in telegram.sent] == [5, None]
