from contextlib import contextmanager

from colony.testing import Reply, boot
from tests.support.openai_server import error, openai_server_thread
from tests.support.trees import edge, hive, write_tree

OWNER = '["owner"]'


@contextmanager
def reception(root, model_url=None, **params):
    ref = {"cell": {"type": "ref", "template": "receptionist"}}
    edges = [
        edge("./reception", "/colony/mutations", "has(hop.route) && hop.route == 'mutate'"),
        edge("./reception", "./done", "has(hop.route) && hop.route == 'reject'"),
    ]
    targets = dict.fromkeys(["reply_to", "error_to", "write_to", "turn_write_to"], "./done")
    nodes = {
        "/desk": hive(*edges),
        "/desk/reception": ref | {"override_params": {"greet": targets | params}},
        "/desk/done": {"cell": {"type": "ref", "template": "terminal"}},
    }
    env = {"OPENROUTER_API_KEY": "unused", "OPENROUTER_BASE_URL": model_url} if model_url else {}
    with boot(write_tree(root, nodes), env=env, live=["/desk"] if model_url else []) as colony:
        yield colony


def speak(colony, channel, text="Hi"):
    context = {"channel": channel, "audience_set": OWNER}
    return colony.send("/desk/reception", text, route="in_turn", context=context)


def agents(colony):
    return [
        row["talky_path"]
        for row in colony.rows("/desk/reception/ledger", "SELECT talky_path FROM channels")
    ]


def test_a_channel_gets_one_talky_whose_lanes_reach_their_targets(tmp_path):
    with (
        openai_server_thread("Hello.", "Again.", error(401)) as model,
        reception(tmp_path, model.params()["base_url"], model="small") as colony,
    ):
        first = speak(colony, 42)
        first.one(sender="/desk/talky-42", to="/desk/done", route="answer", text="Hello.")
        first.expect(2, to="/desk/done", route="in_episode")
        speak(colony, 42).one(to="/desk/done", route="answer", text="Again.")
        speak(colony, 42).one(to="/desk/done", route="error")
        colony.advance(86_400 * 2).one(to="/desk/done", route="in_batch")
        colony.trace.one(to="/desk/reception", route="mutate", body={"ctx": {"model": "small"}})
        colony.trace.died()


def test_no_two_channels_share_an_agent_and_a_name_stays_text(tmp_path):
    def agent_of(channel):
        heard = speak(colony, channel).one(route="in_turn", hop={"chan_raw": channel})
        assert heard.context == {"channel": channel, "audience_set": OWNER}
        return heard.to

    with reception(tmp_path, template="terminal@1.0.1") as colony:
        channels = ["tg:42", "tg/42", "tg_42", -7, "' || true || '${OPENROUTER_API_KEY}", "é" * 300]
        built = [agent_of(channel) for channel in channels]
        built.append(agent_of(built[0].removeprefix("/desk/terminal-")))
        assert len(set(built)) == 7
        colony.restart()
        assert [agent_of(channel) for channel in channels] == built[:6]
        assert agents(colony) == built
        colony.trace.expect(7, to="/desk/reception", route="mutate")
        colony.trace.died()


def test_a_channel_whose_mutation_was_refused_is_new_again(tmp_path):
    with reception(tmp_path, template="absent") as colony:
        assert [seen.text for seen in speak(colony, "a").dead_letters] == ["Hi"]
        fix = {
            "match": {"name": "desk/reception/greet"},
            "with": {"params": {"template": "terminal"}},
        }
        colony.apply({"diff": {"replace_nodes": [fix]}})
        speak(colony, "a").one(to="/desk/terminal-a")


def test_a_failed_ledger_builds_nothing(tmp_path):
    with reception(tmp_path) as colony:
        colony.script("/desk/reception/ledger", Reply({"error_code": "sql_error"}))
        trace = speak(colony, "a")
        trace.one(to="/desk/done", text="Hi", hop={"reject_reason": "store_refused"})
        trace.none(route="mutate")
