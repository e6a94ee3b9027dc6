"""talky, and through it the collector and the session-keeper."""

import itertools
import json

import pytest

from colony.testing import Reply, boot, calls, fails, says, tool_call

ENV = {"OPENROUTER_API_KEY": "unused"}
CHANNELS = itertools.count(1)


class Chat:
    def __init__(self, colony, talky="/talky"):
        self.colony, self.talky, self.id = colony, talky, next(CHANNELS)

    def say(self, text, *replies, **keys):
        self.colony.script(f"{self.talky}/brain", *replies, **keys)
        context = {"channel": self.id, "chat_id": self.id, "audience_set": '["a"]'}
        return self.colony.send(self.talky, text, route="in_turn", context=context)

    def back(self, asked, body, route="in_tool", **hop):
        return self.colony.send(self.talky, body, route=route, hop=hop, context=asked.context)

    def window(self, trace):
        return trace.one(to=f"{self.talky}/brain").texts


def result(call, text):
    call_id = call.hop["tool_call_id"]
    return {"messages": [{"origin": "tool", "type": "tool_result", "id": call_id, "text": text}]}


@pytest.fixture(scope="module")
def colony(tmp_path_factory):
    env = ENV | {"EXPORT_BASE_PATH": str(tmp_path_factory.mktemp("exports"))}
    small = {"window_turns": 4, "window_chars": 200, "max_iter": 3, "tool_chars": 300}
    with boot(env=env) as rig:
        later = {"async_tools": "slow", "handoff_tools": "transfer"}
        params = {"collector/assemble": small, "dispatcher": later}
        rig.add("talky", "talky@5.2.0", params, ctx={"model": "m"})
        rig.add("minded", "talky", {"collector/assemble": {"memory_tier": "1"}}, ctx={"model": "m"})
        yield rig


@pytest.fixture
def chat(colony):
    before = len(colony.trace.dead_letters)
    yield Chat(colony)
    assert colony.trace.dead_letters[before:] == []


def test_a_turn_is_answered_and_written_down(chat):
    trace = chat.say("Hello", "Hi.")
    answer = trace.one(to="/", route="answer", hop={"round_capped": None, "degraded": None})
    assert (answer.texts, answer.context["chat_id"]) == (["Hi."], chat.id)
    written = trace.find(to="/", route="turn_write")
    assert [(w.text, w.hop["turn_index"]) for w in written] == [("Hello", "0"), ("Hi.", "1")]
    assert written[1].context["turn_id"] == f"{answer.hop['session_id']}#1"
    assert chat.window(chat.say("And?", "Well.")) == ["Hello", "Hi.", "And?"]


def test_the_window_is_bounded_and_thread_recall_reaches_behind_it(chat):
    Chat(chat.colony).say("My locker code is 9999", "ok")
    for text in ("My locker code is 4711", "b", "c"):
        chat.say(text, "ok")
    trace = chat.say("Code?", calls(("thread_recall", {"query": 'locker" OR'})), "4711")
    first, second = trace.find(to="/talky/brain")
    assert first.texts == ["b", "ok", "c", "ok", "Code?"]
    assert "My locker code is 4711" in second.text and "9999" not in second.text
    trace.none(to="/", route="tool")
    assert trace.find(to="/", route="turn_write")[-1].hop["turn_index"] == "7"
    chat.say("x" * 300, "ok")
    assert chat.window(chat.say("next", "ok")) == ["next"]


def test_a_late_turn_takes_no_more_steps_or_bytes_than_an_early_one(chat):
    def cost():
        messages = chat.say("Hello", "Hi.").messages
        return len(messages), sum(len(json.dumps(seen.body)) for seen in messages)

    costs = [cost() for _ in range(30)]
    (early_steps, early_bytes), (late_steps, late_bytes) = costs[4], costs[-1]
    assert late_steps == early_steps and late_bytes < early_bytes * 1.05


def test_thread_recall_can_come_from_outside(chat):
    call = chat.say("Owls", calls(("lookup", {})), "ok").one(to="/", route="tool")
    asked = tool_call({"query": "owls"})
    asked["messages"][0]["id"] = call.hop["tool_call_id"]
    assert chat.window(chat.back(call, asked, "in_thread_call"))[-1].endswith("user: Owls")


def test_parallel_results_are_gathered_in_any_order_and_only_once(chat):
    trace = chat.say("Go", calls(("a", {}), ("b", {}), text="Looking."), "Both.")
    trace.one(to="/", route="answer", text="Looking.", hop={"interim": "1"})
    a, b = trace.find(to="/", route="tool")
    chat.back(b, result(b, "B" * 400)).none(to="/talky/brain")
    chat.back(b, result(b, "B again")).none(to="/talky/brain")
    trace = chat.back(a, result(a, "A"))
    assert chat.window(trace)[-2:] == ["A", "B" * 300 + "\n[cut: 400 characters in all]"]
    trace.one(to="/", route="answer", text="Both.")
    chat.back(a, result(a, "A again")).none(to="/")


def test_open_rounds_do_not_mix_although_their_call_ids_are_equal(chat):
    call = calls(("a", {}))
    other = Chat(chat.colony)
    asked = [
        who.say(text, call).one(to="/", route="tool")
        for who, text in ((chat, "one"), (other, "two"), (chat, "three"))
    ]
    chat.colony.script("/talky/brain", lambda seen: f"{seen.texts[-3]}={seen.text}", repeat=True)
    for n, text, who in ((1, "two", other), (2, "three", chat), (0, "one", chat)):
        trace = chat.back(asked[n], result(asked[n], str(n)))
        trace.one(to="/", route="answer", text=f"{text}={n}", context={"chat_id": who.id})
    assert chat.window(other.say("more", "ok")) == ["two", "two=1", "more"]


def test_a_failed_script_without_a_call_id_still_closes_its_call(chat):
    call = chat.say("Go", calls(("a", {})), "It broke.").one(to="/", route="tool")
    failed = {"messages": [{"origin": "tool", "type": "tool_result", "id": "", "text": "boom"}]}
    trace = chat.back(call, failed, error_code="script_failed")
    assert chat.window(trace)[-1] == "[error: script_failed] boom"


def test_a_silent_tool_times_out_across_a_restart_and_the_alarm_stops(chat):
    call = chat.say("Go", calls(("a", {})), "It is silent.").one(to="/", route="tool")
    chat.colony.restart()
    chat.colony.advance(110).none(to="/talky/brain")
    trace = chat.colony.advance(40)
    assert "timeout" in chat.window(trace)[-1]
    context = {"chat_id": chat.id, "channel": chat.id, "audience_set": '["a"]'}
    trace.one(to="/", route="answer", text="It is silent.", context=context)
    chat.back(call, result(call, "late")).none(to="/")
    chat.colony.advance(60).none(sender="/talky/collector/alarm")


def test_a_silent_model_is_an_error(chat):
    place = {"chat_id": chat.id, "message_thread_id": 7, "account": "chat"}
    chat.colony.script("/talky/brain", None)
    context = place | {"channel": chat.id, "audience_set": '["a"]'}
    chat.colony.send("/talky", "Hello?", route="in_turn", context=context)
    trace = chat.colony.send("/talky", route="in_round_sweep", hop={"older_than_ms": 0})
    trace.one(to="/", route="error", hop={"error_code": "round_timeout"}, context=place)


def test_the_iteration_cap_gives_a_partial_answer(chat):
    trace = chat.say("Go", calls(("thread_recall", {}), text="Still on it."), repeat=True)
    trace.expect(3, to="/talky/brain")
    trace.one(
        to="/", route="answer", contains="Still on it.", hop={"round_capped": "1", "partial": "1"}
    )


def test_twelve_iterations_outlive_the_ttl(colony):
    chat = Chat(colony, "/minded")
    recall = chat.say("Go", calls(("thread_recall", {"query": "go"})), repeat=True)
    trace = chat.back(recall.one(to="/", route="recall"), None, "in_bundle")
    trace.expect(12, to="/minded/brain")
    trace.one(to="/", hop={"round_capped": "1"})
    trace.died()


@pytest.mark.parametrize(
    ("reply", "code"), [(fails("rate_limit", "Slow down."), "rate_limit"), (" ", "empty_answer")]
)
def test_a_failing_model_is_an_error_in_the_chat(chat, reply, code):
    trace = chat.say("Hello", reply)
    error = trace.one(to="/", route="error", hop={"error_code": code}, context={"chat_id": chat.id})
    assert [turn["origin"] for turn in error.body["messages"]] == ["assistant"]
    trace.none(to="/", route="answer")
    assert chat.window(chat.say("Again", "Hi.")) == ["Hello", "Again"]


def test_a_turn_without_channel_or_text_is_an_error(chat):
    trace = chat.colony.send("/talky", "Hello", route="in_turn")
    trace.one(to="/", route="error", hop={"error_code": "missing_channel"})
    chat.say(" ").one(to="/", route="error", hop={"error_code": "empty_turn"})


def test_an_async_tool_reports_later_as_advice(chat):
    trace = chat.say("Go", calls(("slow", {})), "Started.", "It is 42.")
    trace.one(to="/", route="answer", text="Started.")
    trace = chat.back(trace.one(to="/", route="tool"), says("42", "assistant"), "in_advice")
    assert chat.window(trace)[:2] == ["Go", "Started."] and chat.window(trace)[2].endswith("42")
    trace.one(to="/", route="answer", text="It is 42.", context={"chat_id": chat.id})


def test_a_handoff_ends_the_round_with_the_text_beside_it(chat):
    trace = chat.say("Go", calls(("transfer", {}), text="Putting you through."))
    trace.one(to="/", route="answer", text="Putting you through.", hop={"interim": None})
    trace.one(to="/", route="tool")


def test_a_sidecar_is_taken_out_of_the_answer(chat):
    trace = chat.say("Hi", 'Noted.\n```sidecar\n{"memory": {"cat": "Miso"}}\n```')
    trace.one(to="/", route="answer", text="Noted.")
    trace.one(to="/", route="sidecar", hop={"section": "memory"}, body={"payload": {"cat": "Miso"}})
    broken = "```sidecar\n{oops\n```"
    chat.say("Hi", broken).one(to="/", route="answer", text=broken)


def test_what_memory_recalls_reaches_only_its_own_turn(colony):
    chat = Chat(colony, "/minded")
    recall = chat.say("Cat?", "Miso.").one(to="/", route="recall", context={"recall_query": "Cat?"})
    window = chat.window(chat.back(recall, "The cat is Miso.", "in_bundle"))
    assert window[0].endswith("The cat is Miso.") and window[1:] == ["Cat?"]
    recall = chat.say("Dog?", "No idea.").one(to="/", route="recall")
    refused = chat.back(recall, "no", "in_bundle", reject_reason="missing_audience")
    assert chat.window(refused) == ["Cat?", "Miso.", "Dog?"]
    chat.say("Fish?", "Hm.")
    assert chat.window(colony.advance(140))[-3:] == ["Dog?", "No idea.", "Fish?"]


def test_a_closed_session_is_written_then_pruned_and_the_next_starts_empty(chat):
    colony = chat.colony
    session = chat.say("Bye", "Bye.").one(to="/", route="answer").hop["session_id"]
    colony.send("/talky", route="in_sweep").none(to="/")
    context = {"session_id": session, "channel": chat.id, "audience_set": '["a"]'}
    trace = colony.send("/talky", route="in_sweep", hop={"idle_ms": 0})
    assert trace.one(to="/", route="write", context=context).texts == ["Bye", "Bye."]
    assert chat.window(chat.say("New", "Yes.")) == ["New"]
    colony.send("/talky", route="in_prune").one(to="/", route="prune", hop={"pruned_turns": "0"})
    colony.send("/talky", route="in_prune", hop={"older_than_ms": 0}).one(to="/", route="prune")
    left = colony.rows("/talky/collector/window", "SELECT text FROM turns")
    assert left == [{"text": "New"}, {"text": "Yes."}]


def test_the_night_closes_idle_sessions():
    with boot(env=ENV) as colony:
        colony.add("talky", "talky", ctx={"model": "m"})
        Chat(colony).say("Good night", "Night.")
        assert colony.advance(27 * 3600).one(to="/", route="write").texts == [
            "Good night",
            "Night.",
        ]


def test_sessions_travel_by_export_and_import(chat):
    colony = chat.colony
    session = chat.say("Hi", "Hi.").one(to="/", route="answer").hop["session_id"]
    done = colony.send("/talky", route="in_export", hop={"export_to": "a"}).one(to="/")
    assert done.matches(route="export_done", hop={"export_hive": "session-keeper"})
    for written in (done.hop["rows_written"], 0):
        trace = colony.send("/minded", route="in_import", hop={"import_from": "a"})
        trace.one(to="/", route="dump", hop={"rows_written": written})
    part = {"schema": dict.fromkeys(("session_id", "channel", "last_seen", "context"), "text")}
    part["rows"] = [{"session_id": session, "channel": "c", "last_seen": 1, "context": "{}"}]
    colony.send("/minded", part, route="in_import").one(to="/", hop={"rows_written": 0})
    trace = colony.send("/talky", route="in_export", hop={"export_to": "../up"})
    trace.one(to="/", route="error", hop={"error_code": "transfer_path_out_of_bounds"})


@pytest.mark.parametrize(
    ("body", "code", "system"),
    [
        ({"slot": "persona", "content": "Dry."}, "", {"persona": {"text": "Dry."}}),
        ({"system": {"identity": {"text": "Sam"}}}, "", {"identity": {"text": "Sam"}}),
        ({"system": {"identity": {"text": "Sam"}, "tools": {}}}, "slot_unknown", None),
        ({"system": {}}, "pack_empty", None),
    ],
)
def test_a_pack_is_taken_whole_or_not_at_all(colony, body, code, system):
    trace = colony.send("/talky", body, route="in_pack")
    trace.one(to="/", route="pack_ack", hop={"error_code": code})
    assert [seen.body["system"] for seen in trace.find(to="/talky/brain")] == [system] * (not code)


def test_a_mutation_refreshes_the_menu(colony):
    trace = colony.send("/talky", route="mutation_committed")
    trace.one(to="/", route="schemas", body={"tools": ["*"]})
    schema = {"name": "add", "description": "Adds.", "parameters": {"type": "object"}}
    update = colony.send("/talky", {"schemas": [schema]}, route="in_menu").one(to="/talky/brain")
    declared = json.loads(update.body["system"]["tools"]["add"]["text"])
    assert declared == {"type": "function", "function": schema}
    nested = colony.send("/talky", {"schemas": [declared]}, route="in_menu").one(to="/talky/brain")
    assert nested.body["system"] == update.body["system"]


def test_a_failing_store_gives_a_degraded_answer():
    with boot(env=ENV) as colony:
        colony.add("collector", "collector@4.2.0")
        refusal = Reply({"operation": "insert", "error_code": "sql_error"})
        colony.script("/collector/window", refusal, repeat=True)
        keys = {"degraded": "1", "store_error": "sql_error", "store_operation": "insert"}
        colony.send("/collector", "Hi", route="in_turn").one(to="/", route="answer", hop=keys)


def test_a_round_takes_one_answer():
    with boot() as colony:
        colony.add("collector", "collector")
        asked = colony.send("/collector", "Hi", route="in_turn").one(to="/", route="brain")
        for text, count in (("first", 1), ("second", 0)):
            answer = says(text, "assistant")
            trace = colony.send("/collector", answer, route="in_answer", context=asked.context)
            trace.expect(count, to="/", route="answer")
        trace = colony.send("/collector", "More", route="in_turn")
        assert trace.one(to="/", route="brain").texts == ["Hi", "first", "More"]
