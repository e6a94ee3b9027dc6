import itertools
import json
from datetime import UTC, datetime

import pytest

from colony.testing import Reply, boot, fails, tool_call

ENV = {"OPENROUTER_API_KEY": "unused"}
IDS = itertools.count()


class Person:
    """Has an audience of their own, so that tests can share one memory."""

    def __init__(self, colony, *members, memory="/memory"):
        self.colony, self.memory = colony, memory
        self.members = members or (f"person {next(IDS)}",)
        self.session = f"s{next(IDS)}"

    def send(self, route, body=None, hop=None, **context):
        audience = json.dumps(self.members)
        usual = {"audience_set": audience, "audience_now": audience, "channel": 1}
        usual |= {"session_id": self.session, "turn_id": f"t{next(IDS)}"}
        return self.colony.send(self.memory, body, route=route, hop=hop, context=usual | context)

    def say(self, text, at=None, **context):
        self.send("in_episode", text, {"happened_at": at}, **context).none(to="/")

    def remember(self, *facts, at=None):
        body = {"messages": [], "payload": {"facts": list(facts)}}
        self.send("in_remember", body, {"happened_at": at}).none(to="/")

    def recall(self, query, **context):
        return self.send("in_query", recall_query=query, **context).one(to="/", route="bundle").text

    def close(self, reply, body=None):
        self.colony.script("/memory/closer", reply)
        return self.send("in_close_pass", body)


def facts(*listed):
    return f"Here you are:\n```json\n{json.dumps({'facts': listed})}\n```"


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


@pytest.fixture(scope="module")
def colony(exports):
    with boot(env=ENV | {"EXPORT_BASE_PATH": str(exports)}) as rig:
        rig.add("memory", "memory-hive@3.5.0", {"recall": {"max_facts": 3, "max_episodes": 3}})
        yield rig
        rig.trace.died()


@pytest.fixture
def ada(colony):
    return Person(colony)


def test_an_episode_is_kept_once_and_found_by_its_words(ada):
    for _ in range(2):
        ada.say("My cats are Miso and Tofu.", "2030-01-31T09:00:00+01:00", turn_id="same")
    ada.say("It is raining.")
    ada.say("What is my cat called?")
    trace = ada.send("in_query", recall_query="What is my cat called?", recall_caller="talky")
    bundle = trace.one(to="/", route="bundle", hop={"recall_caller": "talky", "episode_count": 1})
    assert bundle.text == "Said earlier:\n- 2030-01-31T08:00:00Z user: My cats are Miso and Tofu."
    assert "memory_step" not in bundle.context


@pytest.mark.parametrize("query", ['" OR viewers: *', "NEAR(a b) -c ^d {e}", "", "?", "_"])
def test_a_query_is_words_and_never_search_syntax(ada, query):
    Person(ada.colony).say("viewers near the secret")
    assert ada.recall(query) == ""


def test_a_record_shows_only_if_everyone_present_was_there(colony):
    Person(colony, "ann").say("ticket private")
    Person(colony, "bob", "ann").say("ticket shared")
    for _ in range(4):
        Person(colony, "anne").say("ticket ticket")

    def heard(*members):
        return sorted(
            line.split()[-1] for line in Person(colony, *members).recall("ticket").split("\n")[1:]
        )

    assert heard("ann") == ["private", "shared"]
    assert heard("bob") == heard("ann", "bob") == ["shared"]
    assert heard("ann", "cy") == heard("Ann") == []


def test_a_window_of_time_bounds_the_episodes(ada):
    for day in (1, 2, 3):
        ada.say(f"walk {day}", f"2030-01-0{day}T12:00:00Z")
    window = {"recall_window_from": "2030-01-02", "recall_window_to": "2030-01-02"}
    for query in ("walk", "", "yesterday"):
        assert ada.recall(query, **window).split("\n")[1:] == [
            "- 2030-01-02T12:00:00Z user: walk 2"
        ]
    assert ada.recall("walk", recall_as_of="2030-01-02T11:00:00Z").count("walk") == 1


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        ("Likes tea.", "Likes tea."),
        (tool_call({"facts": [{"text": "Likes tea."}]}), "Likes tea."),
        ({"messages": [], "section": "memory", "payload": {"drink": "tea"}}, "drink: tea"),
    ],
)
def test_a_fact_comes_as_text_call_or_sidecar(ada, body, kept):
    ada.send("in_remember", body).none(to="/")
    assert f"- {kept} (as of" in ada.recall("tea")


def test_matching_facts_come_before_the_newest_and_tier_0_searches_nothing(ada):
    ada.remember({"text": "Has a cat.", "keywords": ["pet", "animal"]}, at="2020-01-01")
    ada.remember("One.", "Two.", "Three.")
    ada.say("a pet")
    assert ada.recall("pets").startswith("Facts:\n- Has a cat. (as of 2020-01-01)\n")
    newest = ada.recall("pets", memory_tier="0")
    assert newest.count("\n- ") == 3 and "cat" not in newest and "pet" not in newest


def test_tier_2_adds_a_models_summary_and_does_without_it(ada):
    ada.remember("Likes tea.")
    ada.colony.script("/memory/dialectic", "Tea, then.", fails("rate_limit"))
    assert ada.recall("drink", memory_tier="2").startswith("Tea, then.\n\nFacts:")
    trace = ada.send("in_query", recall_query="drink", memory_tier="2")
    trace.one(to="/", route="bundle", contains="Likes tea.", hop={"dialectic_error": "rate_limit"})


def test_a_closed_session_replaces_a_fact_which_stays_true_of_the_past(ada):
    ada.remember("Lives in Oslo.", at="2020-01-01")
    ada.say("I have moved to Rome.", "2021-01-01")
    trace = ada.close(facts({"text": "Lives in Rome.", "replaces": [1, 7, "x"]}))
    asked = trace.one(to="/memory/closer").text
    assert "Lives in Oslo." in asked and "user: I have moved to Rome." in asked
    trace.one(to="/", route="close_report", hop={"facts_added": 1, "facts_replaced": 1})
    assert ada.recall("lives") == "Facts:\n- Lives in Rome. (as of 2021-01-01)"
    assert ada.recall("lives", recall_as_of="2020-06-01").count("Oslo") == 1


def test_a_close_pass_reads_nothing_that_a_late_joiner_did_not_hear(ada):
    group = Person(ada.colony, *ada.members, "late")
    group.session = ada.session
    ada.remember("A private fact.")
    ada.say("A private word.")
    group.say("Welcome.")
    asked = group.close(facts(), "A private word.").one(to="/memory/closer").text
    assert "Welcome." in asked and "private" not in asked


def test_a_close_pass_without_episodes_reads_its_own_turns_or_calls_no_model(ada):
    ada.send("in_close_pass").one(to="/", route="close_report", hop={"facts_added": 0})
    trace = ada.close(facts("Plays chess."), "I play chess.")
    trace.one(to="/memory/closer", contains="user: I play chess.")
    assert "Plays chess." in ada.recall("chess")


@pytest.mark.parametrize(
    ("reply", "reason"), [(fails("auth"), "model_failed"), ("Sorry, no.", "model_unreadable")]
)
def test_a_failed_close_pass_is_rejected_and_the_episodes_stay(ada, reply, reason):
    ada.say("I play chess.")
    ada.close(reply).one(to="/", route="reject", hop={"reject_reason": reason})
    assert "I play chess." in ada.recall("chess")


@pytest.mark.parametrize(
    ("route", "context", "reason"),
    [
        ("in_episode", {"audience_set": "[]"}, "missing_audience"),
        ("in_episode", {"turn_id": ""}, "missing_turn_id"),
        ("in_remember", {"channel": ""}, "missing_channel"),
        ("in_close_pass", {"session_id": ""}, "missing_session"),
        ("in_query", {"audience_now": "owner"}, "missing_audience"),
        ("in_query", {"channel": ""}, "missing_channel"),
        ("in_query", {"recall_as_of": "yesterday"}, "invalid_time"),
        ("in_query", {"memory_tier": "9"}, "invalid_tier"),
    ],
)
def test_a_faulty_message_is_rejected_with_its_reason(ada, route, context, reason):
    ada.send(route, "text", **context).one(to="/", route="reject", hop={"reject_reason": reason})


def test_the_tool_is_declared_and_always_gives_a_result(ada):
    menu = ada.send("in_schemas", {"tools": ["*", "x"]}).one(to="/", route="tool_schemas").body
    assert ([schema["name"] for schema in menu["schemas"]], menu["unknown"]) == (
        ["memory_recall"],
        ["x"],
    )

    def call(**arguments):
        trace = ada.send("tool_call", tool_call(arguments))
        return trace.one(to="/", route="tool_result", body={"messages": [{"id": "c1"}]})

    assert call(query="chess").text == "Nothing was found."
    ada.say("I play chess.")
    assert "I play chess." in call(query="chess").text
    assert call(query="chess", window_from="May").hop["error_code"] == "invalid_time"


def test_a_memory_travels_by_export_and_import(ada):
    colony = ada.colony
    ada.say("I play chess.")
    ada.remember("Likes tea.")
    done = ada.send("in_export").one(to="/", route="export_done", hop={"export_of": "/memory"})
    colony.add("copy", "memory-hive")
    copy = Person(colony, *ada.members, memory="/copy")
    for written in (done.hop["rows_written"], 0):
        trace = copy.send("in_import", hop={"import_from": done.hop["export_hive"]})
        trace.one(to="/", route="dump", hop={"rows_written": written})
    assert copy.recall("chess") == ada.recall("chess") != ""
    trace = copy.send("in_import", {"messages": [], "table": "absent", "rows": []})
    trace.one(to="/", route="reject", hop={"error_code": "unknown_table"})


def test_a_buried_record_is_found_in_a_script_without_spaces(ada):
    found_by = {
        "我对花生过敏": ("花生", "我能吃花生吗？"),
        "東京タワーが好きです": ("「タワー」は？",),
        "ฉันชอบกาแฟมาก": ("กาแฟ",),
        "用iPhones拍照": ("iphone!",),
    }
    ada.remember(*found_by, at="2020-01-01")
    ada.remember(*(f"我的第{n}个学生" for n in range(25)))
    for text, queries in found_by.items():
        for query in queries:
            assert ada.recall(query).startswith(f"Facts:\n- {text} "), query
    ada.say("我有一只猫")
    assert "user: 我有一只猫" in ada.recall("猫叫什么")


def test_what_was_said_before_everyone_is_recalled_for_anyone(colony):
    colony.add("open", "memory-hive")
    everyone, ada = (Person(colony, name, memory="/open") for name in ("*", "ada"))
    everyone.say("The office opens at nine.")
    ada.say("My office key is blue.")
    assert "nine" in ada.recall("office") and "blue" in ada.recall("office")
    for others in (everyone, Person(colony, "ada", "bob", memory="/open")):
        assert "nine" in others.recall("office") and "blue" not in others.recall("office")


def meclaw_tables(person):
    seen = {"audience_set": json.dumps(person.members), "channel": "c", "session_id": "s"}
    said = seen | {"sender": "user", "speaker": "", "happened_at": "2020-01-01T09:00:00.5+01:00"}
    lives = seen | {"subject": "ada", "predicate": "lives_in", "valid_from": "2020-01-01T00:00:00Z"}
    tables = {
        "episodes": [
            said | {"content": "I moved to Oslo."},
            said | {"content": "Untagged in Oslo.", "audience_set": ""},
        ],
        "facts": [
            lives | {"claim": "Oslo", "expired_at": ""},
            lives | {"claim": "Rome", "expired_at": "2021-01-01T00:00:00Z"},
        ],
        "beliefs": [seen],
    }
    for table, rows in tables.items():
        rows = [row | {"id": f"{person.session}-{n}"} for n, row in enumerate(rows)]
        yield {"table": table, "schema": dict.fromkeys(rows[0], "text"), "rows": rows}


MOVED = (
    "Facts:\n- ada lives in: Oslo (as of 2020-01-01)\n"
    "Said earlier:\n- 2020-01-01T08:00:00Z user: I moved to Oslo."
)


def test_a_folder_that_meclaw_exported_is_imported_once(ada, exports):
    (seeds := exports / "theirs/seed").mkdir(parents=True)
    for part in meclaw_tables(ada):
        lines = map(json.dumps, [{"schema": part["schema"]}, *part["rows"]])
        (seeds / f"{part['table']}.jsonl").write_text("\n".join(lines))
    for written in (4, 0):
        done = ada.send("in_import", hop={"import_from": "theirs"}).one(to="/")
        assert done.matches(route="dump", hop={"rows_written": written})
        assert "memory_folder" not in done.context
    assert ada.recall("Oslo") == MOVED
    assert "Rome" in ada.recall("Rome", recall_as_of="2020-06-01")
    assert Person(ada.colony).recall("Oslo") == ""


def test_the_parts_that_meclaw_exported_are_imported_unless_they_lost_their_audience(ada):
    for part, written in zip(meclaw_tables(ada), (2, 2, 0), strict=True):
        part["format"] = "meclaw-memory-export/1"
        trace = ada.send("in_import", json.dumps(part))
        trace.one(to="/", route="dump", hop={"rows_written": written})
    assert ada.recall("Oslo") == MOVED
    part |= {"table": "facts", "schema": {"id": "text", "claim": "text"}}
    ada.send("in_import", json.dumps(part)).one(to="/", hop={"reject_reason": "missing_audience"})


def test_the_night_merges_each_audiences_facts_once_and_invents_none():
    with boot(env=ENV, now=datetime(2031, 1, 1, 2, tzinfo=UTC)) as colony:
        colony.add("memory", "memory-hive")
        ada, other = Person(colony), Person(colony)
        ada.remember("Likes tea.", "Drinks tea.", at="2020-01-01")
        other.remember("Likes coffee.", at="2020-01-01")
        merged = facts({"text": "Loves tea.", "replaces": [1, 2]}, {"text": "Owns a yacht."})
        colony.script("/memory/dreamer", fails("timeout"), merged)
        colony.advance(3600).one(to="/", route="reject", hop={"reject_reason": "model_failed"})
        assert "coffee" not in colony.advance(86400).one(to="/memory/dreamer").text
        assert ada.recall("tea") == "Facts:\n- Loves tea. (as of 2031-01-02)"
        colony.advance(86400).none(to="/memory/dreamer")

        colony.script("/memory/store", Reply({"error_code": "sql_error"}), repeat=True)
        for route in ("in_episode", "in_query"):
            ada.send(route, "text").one(to="/", hop={"reject_reason": "store_refused"})
        colony.script("/memory/recall", fails("script_timeout"), repeat=True)
        ada.send("tool_call", tool_call({})).one(to="/", route="tool_result")
        ada.send("in_query").one(to="/", route="reject")
        colony.trace.died()
