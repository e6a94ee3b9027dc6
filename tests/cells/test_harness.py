import json
import sys
from pathlib import Path

import pytest

from cells.harness import HarnessCell
from colony.cell import Invalid
from colony.model.message import Role
from tests.support.bridges import alive
from tests.support.colony import boot_cell
from tests.support.harnesses import call, event, harness, run_task, runs, start
from tests.support.trees import says


async def test_a_task_reports_its_progress_and_its_result(tmp_path, monkeypatch):
    monkeypatch.setenv("NOT_PASSED", "1")
    config = harness(
        tmp_path,
        model="big",
        max_turns=9,
        max_budget_usd=1.5,
        permission_mode="acceptEdits",
        allowed_tools=["Read", "Bash(ls *)"],
        extra_args=["--append-system-prompt", "Be brief."],
        env={"COLOUR": "teal"},
    )
    async with boot_cell(tmp_path / "root", config) as colony:
        result = await run_task(colony, "t1", "work")
        steps = [(h.hop["phase"], h.text) for h in colony.heard if event("progress")(h)]
        status = (await colony.call(call("status", "t1"))).json
        assert await colony.send({"params": {"max_turns": 4}}) == []
        resumed = await run_task(colony, "t2", "more", resume_session_id="s9", model="small")
    assert steps == [("started", ""), ("text", "Looking."), ("tool", "ls")]
    assert result.text == "All done."
    assert result.hop == {
        "harness_event": "result",
        "task_id": "t1",
        "status": "ok",
        "workspace": str(tmp_path / "work/ws"),
        "duration_ms": result.hop["duration_ms"],
        "session_id": "session-1",
        "model": "big",
        "num_turns": 2,
        "cost_usd": 0.25,
    }
    assert (status["status"], status["session_id"]) == ("ok", "session-1")
    first, second = runs(tmp_path)
    assert first["argv"] == [
        *("-p", "work", "--output-format", "stream-json", "--verbose", "--model", "big"),
        *("--permission-mode", "acceptEdits", "--max-turns", "9", "--max-budget-usd", "1.5"),
        *("--allowedTools", "Read,Bash(ls *)", "--append-system-prompt", "Be brief."),
    ]
    assert first["env"]["COLOUR"] == "teal"
    assert "PATH" in first["env"]
    assert "NOT_PASSED" not in first["env"]
    assert (resumed.hop["session_id"], resumed.hop["model"]) == ("s9", "small")
    assert second["argv"][second["argv"].index("--max-turns") + 1] == "4"


async def test_any_prompt_arrives_as_text_and_never_as_a_flag(tmp_path):
    prompts = ["--dangerously-skip-permissions", "é" * 200_000, "a\0b", "$(id) `id` 'x'"]
    async with boot_cell(tmp_path / "root", harness(tmp_path)) as colony:
        for number, prompt in enumerate(prompts):
            assert (await run_task(colony, f"t{number}", prompt)).hop["status"] == "ok"
    assert [run["prompt"] for run in runs(tmp_path)] == prompts
    assert prompts[0] not in runs(tmp_path)[0]["argv"]


async def test_a_question_waits_for_its_answer(tmp_path):
    async with boot_cell(tmp_path / "root", harness(tmp_path, approval="channel")) as colony:
        for task, answer, verdict in [
            ("t1", {"behavior": "allow"}, {"updatedInput": {"command": "make"}}),
            ("t2", {"behavior": "deny", "message": "No."}, {}),
        ]:
            await colony.call(start(task, "ask"))
            question = await colony.next(event("question", task_id=task, tool_name="Bash"))
            assert question.json == {"command": "make"}
            stray = await colony.call(call("answer", task, request_id="other", **answer))
            assert stray.hop["error_code"] == "invalid_input"
            right = call("answer", task, request_id=question.hop["request_id"], **answer)
            assert "an agent cannot" in (await colony.call(right, role=Role.AGENT)).text
            await colony.call(right)
            unknown, given = (await colony.next(event("result"))).json
            assert unknown["subtype"] == "error"
            assert given == {"subtype": "success", "request_id": "r1", "response": answer | verdict}


async def test_without_approval_a_question_is_shown_and_holds_nothing_up(tmp_path):
    async with boot_cell(tmp_path / "root", harness(tmp_path)) as colony:
        assert (await run_task(colony, "t", "ask")).json == [None, None]
    assert sum(map(event("question"), colony.heard)) == 1


async def test_cancel_ends_the_child_and_all_that_it_started(tmp_path):
    async with boot_cell(tmp_path / "root", harness(tmp_path)) as colony:
        await colony.call(start("t", "hang"))
        pids = (await colony.next(event("progress", phase="text"))).json
        assert all(map(alive, pids))
        assert (await colony.call(start("u", "work"))).hop["error_code"] == "harness_busy"
        assert (await colony.call(call("cancel", "u"))).hop["error_code"] == "invalid_input"
        await colony.call(call("cancel", "t", reason="enough"))
        result = await colony.next(event("result"))
        assert (result.hop["status"], result.hop["error_code"]) == ("cancelled", "cancelled")
        assert result.text == "enough"
        assert not any(map(alive, pids))
        assert (await run_task(colony, "u", "work")).hop["status"] == "ok"


async def test_a_refused_call_starts_nothing(tmp_path):
    config = harness(tmp_path)
    (tmp_path / "work/link").symlink_to(tmp_path)
    async with boot_cell(tmp_path / "root", config) as colony:
        await run_task(colony, "used", "work")
        places = ["..", str(tmp_path), "link", "absent", "agent", "a\0b"]
        for body, code in [
            *[(start("t", "work", place), "workspace_invalid") for place in places],
            (start("used", "work"), "invalid_input"),
            (start("t", ""), "invalid_input"),
            (start("t", "work", model="--help"), "invalid_input"),
            (start("t", "work", resume_session_id="--help"), "invalid_input"),
            (call("status", "t"), "invalid_input"),
            (call("start", "t"), "invalid_input"),
            (says("hello"), "invalid_input"),
            ({"params": {"command": "sh"}}, "invalid_input"),
        ]:
            assert (await colony.call(body)).hop == {"harness_event": "error", "error_code": code}
    assert len(runs(tmp_path)) == 1


@pytest.mark.parametrize("budget", [{"max_llm_calls": 2}, {"max_cost": 0.4}])
async def test_tasks_are_charged_to_the_budget(tmp_path, budget):
    async with boot_cell(tmp_path / "root", harness(tmp_path), {"budget": budget}) as colony:
        await run_task(colony, "t1", "work")
        await run_task(colony, "t2", "work")
        assert (await colony.call(start("t3", "work"))).hop["error_code"] == "budget_exceeded"
    assert len(runs(tmp_path)) == 2


async def test_the_sandbox_decides_what_the_child_may_write(tmp_path):
    python, work = str(Path(sys.executable).resolve().parents[1]), str(tmp_path / "work")
    for name, grants, status in [
        ("closed", {"read": [python, work]}, "error"),
        ("open", {"read": [python], "write": [work]}, "ok"),
    ]:
        config = harness(tmp_path, sandbox={"trust": "restricted", "filesystem": grants})
        async with boot_cell(tmp_path / name, config) as colony:
            result = await run_task(colony, "t", "work")
        if result.text.startswith("sandbox not applied"):
            pytest.skip(result.text)
        assert result.hop["status"] == status, json.dumps(result.text)
        assert (tmp_path / "work/ws/runs.jsonl").exists() == (status == "ok")


def test_the_workspace_root_must_exist(tmp_path):
    params = HarnessCell.parse(harness(tmp_path, workspace_root=str(tmp_path / "no"))["params"])
    with pytest.raises(Invalid, match="workspace_root"):
        HarnessCell.validate(params, tmp_path)


async def test_a_task_ends_with_its_background_work_and_not_at_the_first_result(tmp_path):
    async with boot_cell(tmp_path / "root", harness(tmp_path, approval="channel")) as colony:
        for task in ("background", "woken"):
            await colony.call(start(task, task))
            await colony.next(event("question", task_id=task))
            await colony.call(call("answer", task, request_id="r1", behavior="allow"))
            result = await colony.next(event("result", task_id=task))
            assert (result.hop["status"], result.text, result.hop["cost_usd"]) == (
                "ok",
                "allow",
                0.75,
            )
        assert (await run_task(colony, "t", "abandon")).hop["status"] == "crashed"


async def test_a_resumed_session_is_charged_only_what_each_task_adds(tmp_path):
    costs = []
    for tasks in ("ab", "cd"):
        async with boot_cell(tmp_path / "root", harness(tmp_path)) as colony:
            for task in tasks:
                resume = {"resume_session_id": "session-1"} if costs else {}
                costs.append((await run_task(colony, task, "spend", **resume)).hop["cost_usd"])
    assert costs == [0.0315] * 4


async def test_a_sandboxed_child_has_its_temporary_files_in_its_home(tmp_path):
    python, work = str(Path(sys.executable).resolve().parents[1]), str(tmp_path / "work")
    sandbox = {"trust": "restricted", "filesystem": {"read": [python], "write": [work]}}
    config = harness(tmp_path, sandbox=sandbox, env={"HOME": work})
    async with boot_cell(tmp_path / "root", config) as colony:
        result = await run_task(colony, "t", "scratch")
    if result.text.startswith("sandbox not applied"):
        pytest.skip(result.text)
    assert (result.hop["status"], result.text) == ("ok", work)
