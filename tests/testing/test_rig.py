import json
import threading
from datetime import UTC, datetime
from pathlib import Path

import pytest

from colony.runtime.disk.boot import BootError
from colony.testing import Reply, boot, calls, fails, tool_call
from tests.support.trees import cell, edge, hive, write_tree

MODEL = cell("llm", {"provider": "openai", "model": "m", "api_key": "${KEY}"})
SHELF = cell("store", {"schema": {"rows": {"text": "text"}}})
INSERT = tool_call({"operation": "insert", "table": "rows", "row": {"text": "kept"}})
SELECT = tool_call({"operation": "select", "table": "rows", "columns": ["text"]})


def tree(root, **cells):
    cells = {"brain": MODEL, "shelf": SHELF} | cells
    edges = [edge(f"./{name}", ".") for name in cells]
    return write_tree(root, {"/": hive(*edges)} | {f"/{n}": c for n, c in cells.items()})


@pytest.fixture(scope="module")
def colony(tmp_path_factory):
    root = tree(tmp_path_factory.mktemp("tree"), shell=cell("bash"), other=SHELF)
    with boot(root, env={"KEY": "k"}) as rig:
        yield rig


def test_replies_are_given_in_order_and_then_run_out(colony):
    colony.script("/brain", "one", lambda seen: seen.text.upper(), None)
    assert colony.send("/brain", "a").one(to="/").text == "one"
    assert colony.send("/brain", "b").one(to="/").text == "B"
    assert colony.send("/brain", "c").path == ["/brain"]
    with pytest.raises(AssertionError, match=r"(?s)/brain .* no reply left.*@external -> /brain"):
        colony.send("/brain", "d")


def test_repeat_keeps_the_last_reply_and_a_system_update_uses_none(colony):
    colony.script("/brain", "first", "again", repeat=True)
    said = [colony.send("/brain", "x").one(to="/").text for _ in range(3)]
    assert said == ["first", "again", "again"]
    colony.script("/brain")
    assert colony.send("/brain", {"system": {"identity": {"text": "x"}}}).path == ["/brain"]


def test_replies_take_the_shape_of_the_cell(colony):
    colony.script("/shell", "Linux", fails("timeout", "too slow"))
    call = tool_call({"command": "uname"})
    result = {"type": "tool_result", "id": "c1", "text": "Linux"}
    colony.send("/shell", call).one(to="/", body={"messages": [result]})
    colony.send("/shell", call).one(to="/", text="too slow", hop={"error_code": "timeout"})
    colony.script("/brain", calls(("add", {"a": 1})))
    made = colony.send("/brain", "x").one(to="/", hop={"finish_reason": "tool_calls"})
    assert made.json == {"name": "add", "arguments": '{"a":1}'}


def test_a_real_cell_can_be_scripted_while_it_is_awake(colony):
    colony.send("/other", SELECT).one(to="/", text="[]")
    colony.script("/other", Reply({"route": "fake"}))
    colony.send("/other", SELECT).one(to="/", route="fake")


def test_a_script_that_raises_fails_the_action(colony):
    colony.script("/brain", lambda seen: 1 / 0)
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        colony.send("/brain", "x")


def test_each_assertion_can_fail_and_shows_the_trace(colony):
    colony.script("/brain", "reply")
    trace = colony.send("/brain", "question", hop={"flag": True})
    trace.passed("/brain", "/")
    trace.one(to="/brain", hop={"flag": True, "absent": None}, contains="quest")
    for wrong in (
        lambda: trace.one(text="quest"),
        lambda: trace.one(hop={"flag": 1}),
        lambda: trace.one(),
        lambda: trace.none(sender="/brain"),
        lambda: trace.passed("/", "/brain"),
        lambda: trace.died("no_route"),
    ):
        with pytest.raises(AssertionError, match=r'/brain -> / .*"reply"'):
            wrong()
    with pytest.raises(TypeError, match="cannot match on lane"):
        trace.none(lane="x")


def test_only_a_cells_message_leaves_through_the_root(colony):
    colony.send("/shelf", SELECT).died()
    colony.send("/", "x").died("hive_no_route")
    assert colony.send("/nowhere", "x").died("unresolved_path")[0].to == "/nowhere"


def test_mistakes_in_a_test_are_named(colony):
    with pytest.raises(ValueError, match="Did you mean '/brain'"):
        colony.script("/brian", "x")
    with pytest.raises(ValueError, match="not an active, scripted source"):
        colony.emit("/shelf", "x")
    missing = {"diff": {"add_nodes": [{"name": "x", "template": "absent"}]}}
    with pytest.raises(AssertionError, match="template_missing"):
        colony.apply(missing)
    assert colony.apply(missing, outcome="rejected")["error_code"] == "template_missing"


def test_advance_fires_each_slot_on_the_way_also_after_a_restart():
    with boot(now=datetime(2031, 1, 1, 7, 58, tzinfo=UTC)) as colony:
        colony.add("clock", "clock")
        colony.advance(119).none(to="/")
        ticks = colony.advance(601).find(to="/")
        assert [tick.hop["fired_at"][11:16] for tick in ticks] == ["08:00", "08:05", "08:10"]
        colony.restart()
        colony.advance(300).one(to="/", hop={"fired_at": "2031-01-01T08:15:00Z"})
        assert colony.now == datetime(2031, 1, 1, 8, 15, tzinfo=UTC)


def test_the_clock_can_stop_just_short_of_a_timer():
    with boot(now=datetime(2031, 1, 1, 7, 59, 59, tzinfo=UTC)) as colony:
        colony.add("clock", "clock")
        colony.advance(0.999999).none(to="/")
        colony.advance(1).one(to="/")


def test_a_used_colony_is_copied_with_its_wiring_and_left_untouched(tmp_path):
    def files(root):
        return {p: p.read_bytes() for p in root.rglob("*") if p.is_file() and "-shm" not in p.name}

    with boot(tree(tmp_path), env={"KEY": "it's a \\ key"}) as running:
        running.add("late", "shelf")
        running.send("/late", INSERT)
        before = files(running.root)
        for data, rows in ((False, []), (True, [{"text": "kept"}])):
            with boot(running.root, data=data) as copy:
                assert copy.send("/late", SELECT).one(to="/").json == rows
                copy.send("/late", INSERT)
            assert not copy.root.exists()
        assert files(running.root) == before
        assert running.rows("/late", "SELECT text FROM rows") == [{"text": "kept"}]
    assert [path.name for path in tmp_path.iterdir()] == ["main"]


def test_a_live_cell_runs_for_real(tmp_path):
    with boot(tree(tmp_path, shell=cell("bash")), env={"KEY": "k"}, live=["/shell"]) as colony:
        colony.send("/shell", tool_call({"command": "echo $((6 * 7))"})).one(to="/", text="42\n")


def test_a_tree_that_would_not_boot_fails_although_its_cell_is_scripted(tmp_path):
    broken = tree(tmp_path, brain=cell("llm", {"provider": "openai", "api_key": "k"}))
    with pytest.raises(BootError, match=r"brain/config.json: params.model"), boot(broken):
        pass


def test_a_plain_assertion_gets_the_trace_and_the_colony_is_stopped(tmp_path):
    def colonies():
        return [thread for thread in threading.enumerate() if thread.name.endswith("(_run)")]

    before = colonies()
    with pytest.raises(AssertionError) as failure, boot(tree(tmp_path), env={"KEY": "k"}) as colony:
        assert colony.send("/shelf", SELECT).one(to="/").json == ["something"]
    assert "/shelf -> /" in failure.value.__notes__[0]
    assert colonies() == before


def test_waiting_for_what_never_comes_ends():
    with boot() as colony:
        colony.timeout = 0.05
        with pytest.raises(AssertionError, match="nothing matched"):
            colony.wait_for(route="never")


def test_a_scripted_proxy_starts_traces_and_takes_replies():
    with boot(env={"TELEGRAM_BOT_TOKEN": "1:unused"}) as colony:
        colony.add("bot", "telegram-connector")
        colony.emit("/bot", "hello", hop={"chat_id": 4}).one(to="/", hop={"chat_id": 4})
        assert colony.send("/bot", "reply").path == ["/bot"]
        config = json.loads((colony.root / "main/bot/config.json").read_text())
        assert config["params"]["bot_token"] == "${TELEGRAM_BOT_TOKEN}"


def test_the_manuals_example_passes():
    page = (Path(__file__).parents[2] / "docs/testing.md").read_text()
    names = {}
    exec(page.split("```python\n")[1].split("```")[0], names)
    names["test_the_model_sees_what_the_shell_printed"]()
