"""The shipped connector against a loopback Telegram. The rig blocks, so it runs in a thread."""

from pathlib import Path

import trio

from colony.testing import boot, calls, says
from tests.support.openai_server import openai_server
from tests.support.telegram_server import TOKEN, failure, telegram_server
from tests.support.trees import edge, hive, write_tree

STARTER = Path(__file__).parents[2] / "colony/cli/starters/telegram"
SCOPE = "/org/assistants/sam/channels"
PROMOTE = {"channel": "hop.chat_id", "chat_id": "hop.chat_id", "user_id": "hop.user_id"}


async def with_telegram(play, *answers):
    async with telegram_server() as telegram, openai_server(*answers) as model:
        env = {"TELEGRAM_BOT_TOKEN": TOKEN, "TELEGRAM_BASE_URL": telegram.url}
        env |= {"OPENROUTER_API_KEY": "sk-loopback", "OPENROUTER_BASE_URL": model.url}
        await trio.to_thread.run_sync(play, telegram, env)
    return [(message["chat_id"], message["text"]) for message in telegram.sent]


def say(telegram, *arguments):
    trio.from_thread.run_sync(telegram.say, *arguments)


def lane(route):
    return f"has(hop.route) && hop.route == '{route}'"


def old_level(colony):
    """A `channel` hive around the connector's hive form and a terminal."""
    nodes = [("telegram-connector", "telegram-connector@1.0.0"), ("terminal", "terminal")]
    connector = "./channel/telegram-connector"
    edges = [
        edge(".", "./channel", lane("in_reply")),
        edge("./channel", ".", "has(hop.route) && hop.route in ['turn', 'error']"),
        edge("./channel", connector, lane("in_reply")),
        edge(connector, "./channel", lane("turn"), modifier={"set_context": PROMOTE}),
        edge(connector, "./channel", lane("error")),
        edge("./channel", "./channel/terminal", lane("in_turn")),
        edge(".", "./channel", lane("in_turn")),
    ]
    added = [{"name": f"channel/{name}", "template": template} for name, template in nodes]
    colony.apply({"scope": SCOPE, "diff": {"add_nodes": added, "add_edges": edges}})


def dissolve(colony):
    def apply(**diff):
        colony.apply({"scope": SCOPE, "ctx": {"model": "m"}, "diff": diff})

    chat = " && has(context.channel) && context.channel == 42"
    real = " && !has(hop.round_capped) && !has(hop.degraded)"
    unreal = " && (has(hop.round_capped) || has(hop.degraded))"
    as_error = {"set_hop": {"route": "'error'"}}
    as_turn = {"set_hop": {"route": "'turn'"}, "set_context": PROMOTE}
    history = {"set_context": {"channel_open_history": "'0'"}}
    inward = "in_tool in_advice in_bundle in_thread_call in_sweep in_prune in_round_sweep"
    outward = "write turn_write sidecar recall prune tool error"
    token = {"bot_token": "${TELEGRAM_BOT_TOKEN}"}
    apply(
        add_nodes=[
            {"name": "telegram", "template": "telegram-connector@2.0.1", "override_params": token},
            {"name": "talky", "template": "talky@5.2.0"},
        ]
    )
    apply(
        add_edges=[
            edge("./telegram", ".", "!has(hop.error_code)", modifier=as_turn),
            edge("./telegram", ".", "has(hop.error_code)", modifier=as_error),
            edge("./talky", "./telegram", lane("answer") + real),
            edge(".", "./talky", lane("in_turn") + chat, modifier=history),
            edge(".", "./telegram", lane("in_reply") + chat),
            *(edge(".", "./talky", lane(route) + chat) for route in inward.split()),
            *(edge("./talky", ".", lane(route)) for route in outward.split()),
            edge("./talky", ".", lane("answer") + unreal, modifier=as_error),
        ]
    )
    connector = "./channel/telegram-connector"
    pairs = [(".", "./channel"), ("./channel", connector)]
    apply(
        remove_nodes=[{"match": {"name": n}} for n in ("./channel/terminal", f"{connector}/proxy")],
        remove_edges=[{"match": edge(*ends)} for pair in pairs for ends in (pair, pair[::-1])],
    )


async def test_dissolving_a_channel_level(tmp_path):
    level = f".{SCOPE}"
    screened = {"set_hop": {"route": "'in_turn'"}, "set_context": {"audience_set": "'[]'"}}
    root = hive(
        edge(level, level, lane("turn"), modifier=screened),
        edge(level, ".", "has(hop.route) && hop.route in ['error', 'turn_write']"),
    )
    write_tree(tmp_path, {"/": root, SCOPE: hive(), f"{SCOPE}/channel": hive()})

    def play(telegram, env):
        with boot(tmp_path, env=env, live=[SCOPE]) as colony:
            old_level(colony)
            say(telegram, "before")
            colony.wait_for(to=f"{SCOPE}/channel/terminal", text="before")
            trio.from_thread.run(telegram.confirmed)
            reply = {"route": "in_reply", "context": {"chat_id": 42, "channel": 42}}
            colony.send(SCOPE, says("old form", "assistant"), **reply)
            colony.send(SCOPE, route="in_reply").one(to="/", hop={"error_code": "missing_chat_id"})

            dissolve(colony)
            say(telegram, "after")
            trace = colony.wait_for(to=f"{SCOPE}/telegram")
            assert not any(f"{SCOPE}/channel" in address for address in trace.path)
            trio.from_thread.run(telegram.confirmed)

            colony.restart()
            say(telegram, "again")
            trace = colony.wait_for(to=f"{SCOPE}/telegram")
            assert trace.one(to=f"{SCOPE}/talky/brain").texts == ["after", "Hello.", "again"]
            telegram.send_faults.append(failure(403, "Forbidden: bot was blocked by the user"))
            say(telegram, "blocked")
            colony.wait_for(to="/", route="error", hop={"error_code": "send_failed"})
            colony.trace.died()

    sent = await with_telegram(play, "Hello.", "Still here.", "Lost.")
    assert sent == [(42, "old form"), (42, "Hello."), (42, "Still here.")]


async def test_the_starter_answers_each_listed_user_in_their_own_chat():
    def play(telegram, env):
        with boot(STARTER, env=env | {"TELEGRAM_ALLOWED_USERS": "7, 8"}, live=["/telegram"]) as bot:
            bot.script("/talky/brain", lambda seen: "+".join(seen.texts), repeat=True)
            for text, chat, user in (("a", 1, 7), ("b", 2, 8), ("c", 3, 78)):
                say(telegram, text, chat, user)
            trio.from_thread.run(telegram.replies, 3)
            bot.script("/talky/brain", calls(("absent", {})), "No tools.")
            say(telegram, "d", 1, 7)
            bot.wait_for(to="/telegram", text="No tools.")
            bot.trace.died()

    *answers, (chat, refusal) = sorted(await with_telegram(play))
    assert answers == [(1, "No tools."), (1, "a"), (2, "b")]
    assert chat == 3 and "78" in refusal
