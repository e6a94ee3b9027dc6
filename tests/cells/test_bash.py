import os

import trio

from colony.process import lineage
from tests.cell.processes import RESTRICTED, alive
from tests.support.colony import boot_cell
from tests.support.trees import cell, says, tool_call


async def run(colony, command):
    reply = await colony.call(tool_call({"command": command}))
    hop = dict(reply.hop)
    assert hop.pop("operation") == "bash"
    assert isinstance(hop.pop("duration_ms"), int)
    return reply.text, hop


def failure(code, **more):
    return {"finish_reason": "error", "error_code": code, "had_stderr": False, **more}


async def test_output_and_exit_code_are_the_answer(tmp_path):
    both = "o\n\n##meclaw-stderr-start##\ne\n##meclaw-stderr-end##"
    async with boot_cell(tmp_path, cell("bash", {"sandbox": RESTRICTED})) as colony:
        for command, text, exit_code, had_stderr, size in [
            ("echo é", "é\n", 0, False, 3),
            ("echo o; echo e >&2; exit 3", both, 3, True, len(both)),
            ("kill -9 $$", "", -1, False, 0),
            (r"printf 'a\377'", "a\ufffd", 0, False, 2),
            ("cat; yes | head -1", "y\n", 0, False, 2),
            ("timeout 0.01 sleep 600; echo $?", "124\n", 0, False, 4),
            (": " + "x" * 131_069, "", 0, False, 0),
        ]:
            hop = {"exit_code": exit_code, "had_stderr": had_stderr, "bytes": size}
            assert await run(colony, command) == (text, hop)


async def test_long_output_is_cut_on_a_character(tmp_path):
    async with boot_cell(tmp_path, cell("bash", {"max_bytes": 4})) as colony:
        text, hop = await run(colony, "yes é | head -c 30000000")
    assert text == "é\n… [truncated, 30000000 bytes total]"
    assert (hop["truncated"], hop["bytes"]) == (True, 30_000_000)


async def test_answers_when_the_shell_exits_and_leaves_no_job_behind(tmp_path):
    async with boot_cell(tmp_path, cell("bash")) as colony:
        text, _ = await run(colony, "sleep 600 & echo $!; timeout 600 sleep 600 & echo $!")
        assert [alive(pid) for pid in text.split()] == [False, False]


async def test_timeout_kills_everything_and_drops_the_output(tmp_path):
    async with boot_cell(tmp_path, cell("bash", {"external_timeout_ms": 50})) as colony:
        text, hop = await run(colony, "sleep 600 & yes")
        assert lineage.members(colony.runtime.services.children.run) == []
    assert (text, hop) == ("command timed out after 50 ms", failure("timeout", exit_code=-1))


async def test_bad_call_is_invalid_input(tmp_path):
    async with boot_cell(tmp_path, cell("bash")) as colony:
        for command in ("", None, ["ls"], "a\0b", "é" * 65_536):
            text, hop = await run(colony, command)
            assert (text.partition(":")[0], hop) == ("command", failure("invalid_input"))
        for body in (says("ls"), tool_call({"command": "ls"}, {"command": "ls"})):
            assert (await colony.call(body)).hop["error_code"] == "invalid_input"


async def test_sandbox_that_cannot_be_applied_is_an_io_error(tmp_path):
    sandbox = RESTRICTED | {"filesystem": {"read": [str(tmp_path / "gone")]}}
    async with boot_cell(tmp_path, cell("bash", {"sandbox": sandbox})) as colony:
        text, hop = await run(colony, "true")
    assert text == f"sandbox not applied: cannot grant {tmp_path}/gone: No such file or directory"
    assert hop == failure("io_error")


async def test_command_cut_off_by_a_stop_is_not_run_again(tmp_path):
    config, settings = cell("bash"), {"shutdown_drain_timeout_ms": 1}
    started = tmp_path / "started"
    async with boot_cell(tmp_path, config, settings) as colony:
        trace_id = await colony.post(tool_call({"command": f"echo x >> {started}; sleep 600"}))
        with trio.fail_after(60):
            while not (started.exists() and started.read_text()):
                await trio.sleep(0.01)
    async with boot_cell(tmp_path, config, settings) as colony:
        await colony.settle(trace_id)
        assert [row["error_code"] for row in await colony.dead_letters()] == ["interrupted"]
    assert started.read_text() == "x\n"


async def test_max_concurrency_is_how_many_commands_run_at_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    alone = f"mkdir {tmp_path}/turn && sync {tmp_path}/turn && rmdir {tmp_path}/turn"
    for limit, commands in ((1, [alone] * 8), (2, [f"cat {pipe}", f"echo > {pipe}"])):
        config = cell("bash", {"max_concurrency": limit})
        async with boot_cell(tmp_path / str(limit), config) as colony, trio.open_nursery() as calls:
            for command in commands:
                calls.start_soon(run, colony, command)
        assert [heard.hop["exit_code"] for heard in colony.heard] == [0] * len(commands)
