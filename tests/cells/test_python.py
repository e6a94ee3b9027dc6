"""Calls of a `python` cell, and what its workers survive."""

import json
import os
import signal

import trio
from structlog.testing import capture_logs

from tests.cell.processes import alive
from tests.cells.python_support import IMPORTS, boot_module, call, post
from tests.support.colony import boot_cell
from tests.support.trees import cell, says, tool_call

SHOP = """
import asyncio, dataclasses, datetime, pydantic, sys
from typing import Literal

@dataclasses.dataclass
class Line:
    sku: str
    count: int = 1

class Address(pydantic.BaseModel):
    city: str

@tool
def order(lines: list[Line], to: Address, speed: Literal["slow", "fast"] = "slow"):
    return {"first": lines[0], "to": to, "speed": speed, "on": datetime.date(2030, 1, 2)}

@tool
async def echo(text: str) -> str:
    await asyncio.sleep(0)
    return text

@tool
def pay(amount: float): ...

@tool
def seen(ctx: Context):
    return ctx

@tool
def fail(how: str):
    return {"raise": lambda: {}["sku"], "exit": sys.exit, "object": object}[how]()

@tool
async def fail_later():
    sys.exit(3)

@tool
def repeat(text: str, times: int):
    return text * times
"""

# `wait` blocks its thread until `release` runs in the same process.
BLOCKING = """
import asyncio, os, threading
entered, released = threading.Semaphore(0), threading.Event()

@tool
def wait():
    entered.release()
    released.wait()
    return os.getpid()

@tool(idempotent=True)
async def wait_again():
    entered.release()
    await asyncio.Event().wait()

@tool
def until_waiting(count: int):
    for _ in range(count):
        entered.acquire()
    return os.getpid()

@tool
async def release():
    released.set()

@tool
def pid():
    return os.getpid()
"""


def failure(heard):
    assert heard.hop["finish_reason"] == "error"
    return heard.hop["error_code"], heard.hop.get("retryable")


async def test_arguments_arrive_typed_and_results_leave_as_text_or_json(tmp_path):
    async with boot_module(tmp_path, SHOP) as colony:
        reply = await call(colony, "order", lines=[{"sku": "é"}], to={"city": "Oslo"})
        assert reply.json == {
            "first": {"sku": "é", "count": 1},
            "to": {"city": "Oslo"},
            "speed": "slow",
            "on": "2030-01-02",
        }
        assert (reply.hop["operation"], reply.body["messages"][0]["id"]) == ("order", "c1")
        text = 'two\nlines, "quoted" \u2028 😀'
        assert (await call(colony, "echo", text=text)).text == text
        assert (await call(colony, "pay", amount=1)).text == "null"


async def test_turn_may_name_the_tool(tmp_path):
    async with boot_module(tmp_path, SHOP) as colony:
        for given in ({"text": "hi"}, '{"text": "hi"}'):
            reply = await colony.call(tool_call({"name": "echo", "arguments": given}))
            assert reply.text == "hi"


async def test_bad_calls_are_refused_with_the_cause(tmp_path):
    async with boot_module(tmp_path, SHOP) as colony:
        for name, given, cause in [
            ("order", {"lines": [{}], "to": {"city": "x"}}, "lines.0.sku: Field required"),
            ("order", {"lines": [], "to": {"city": "x"}, "speed": "warp"}, "'slow' or 'fast'"),
            ("echo", {}, "text: Missing required"),
            ("echo", {"text": "x", "txet": 1}, "txet: Unexpected"),
            ("seen", {"ctx": {"idempotency_key": "mine"}}, "ctx: Unexpected"),
            ("pay", {"amount": "NaN"}, "finite"),
        ]:
            reply = await call(colony, name, **given)
            assert failure(reply) == ("invalid_input", False)
            assert cause in reply.text
        for body in (
            says("hello"),
            tool_call({"text": "no name"}),
            tool_call({"name": "echo", "arguments": [1]}),
            tool_call({"name": "seen"}, {"name": "seen"}),
        ):
            assert failure(await colony.call(body)) == ("invalid_input", False)
        reply = await call(colony, "ordr")
        assert failure(reply) == ("unknown_tool", False)
        assert "'order'" in reply.text


async def test_failing_tool_costs_only_its_call(tmp_path):
    async with boot_module(tmp_path, SHOP) as colony:
        for name, given, code, text in [
            ("fail", {"how": "raise"}, "tool_error", "KeyError: 'sku'"),
            ("fail", {"how": "exit"}, "tool_error", "SystemExit"),
            ("fail_later", {}, "tool_error", "SystemExit: 3"),
            ("fail", {"how": "object"}, "invalid_result", "the tool ran, but gave no JSON"),
            ("repeat", {"text": "x", "times": 17 << 20}, "invalid_result", "the result is larger"),
        ]:
            reply = await call(colony, name, **given)
            assert reply.hop["error_code"] == code
            assert reply.text.startswith(text)
        assert (await call(colony, "echo", text="alive")).text == "alive"


async def test_large_arguments_pass_and_a_long_result_is_cut(tmp_path):
    async with boot_module(tmp_path, SHOP, {"max_bytes": 5}) as colony:
        reply = await call(colony, "echo", text="é" * 300_000)
        assert reply.text == "éé… [truncated, 600000 bytes total]"


async def test_context_has_the_key_the_conversation_and_the_params(tmp_path):
    params = {"currency": "EUR", "env": {"TOKEN": "a-long-secret"}}
    async with boot_module(tmp_path, SHOP, params) as colony:
        reply = await colony.call(tool_call({"name": "seen"}), context={"user_id": "u1"})
        assert reply.json == {
            "idempotency_key": reply.message.parent_id,
            "context": {"user_id": "u1"},
            "params": {"file": "tools.py", "currency": "EUR"},
        }


async def test_source_stands_for_a_file(tmp_path):
    source = f"\ufeff{IMPORTS}@tool\r\ndef one():\r\n    return 1\r\n"
    async with boot_cell(tmp_path, cell("python", {"source": source})) as colony:
        assert (await call(colony, "one")).json == 1


async def test_blocked_calls_delay_no_other(tmp_path):
    async with boot_module(tmp_path, BLOCKING) as colony:
        waiting = [await post(colony, "wait") for _ in range(100)]
        worker = (await call(colony, "until_waiting", count=100)).text
        await call(colony, "release")
        for trace in waiting:
            await colony.settle(trace)
        assert [h.text for h in colony.heard if h.hop["operation"] == "wait"] == [worker] * 100
    assert not alive(int(worker))


async def test_worker_that_dies_fails_its_calls_and_is_replaced(tmp_path):
    async with boot_module(tmp_path, BLOCKING) as colony:
        once, again = await post(colony, "wait"), await post(colony, "wait_again")
        worker = (await call(colony, "until_waiting", count=2)).json
        os.kill(worker, signal.SIGKILL)
        await colony.settle(once)
        await colony.settle(again)
        heard = {heard.message.trace_id: heard for heard in colony.heard}
        assert failure(heard[once]) == ("outcome_unknown", False)
        assert failure(heard[again]) == ("io_error", True)
        assert "the worker was ended by signal 9" in heard[once].text

        idle = (await call(colony, "pid")).json
        os.kill(idle, signal.SIGKILL)
        os.waitid(os.P_PID, idle, os.WEXITED | os.WNOWAIT)
        assert (await call(colony, "pid")).json not in (worker, idle)


async def test_hung_call_times_out_and_spares_the_calls_beside_it(tmp_path, mock_clock):
    mock_clock.rate = 1
    source = BLOCKING + "import signal\nsignal.signal(signal.SIGUSR1, lambda *_: released.set())"
    async with boot_module(tmp_path, source, {"external_timeout_ms": 1_000_000}) as colony:
        hung = await post(colony, "wait_again")
        worker = (await call(colony, "until_waiting", count=1)).json
        mock_clock.jump(600)
        slow = await post(colony, "wait")
        await call(colony, "until_waiting", count=1)
        mock_clock.jump(600)
        timed_out = await colony.next(lambda heard: heard.message.trace_id == hung)
        assert failure(timed_out) == ("timeout", True)
        assert (await call(colony, "pid")).json != worker

        handle = os.pidfd_open(worker)
        os.kill(worker, signal.SIGUSR1)
        assert (await colony.next(lambda heard: heard.message.trace_id == slow)).json == worker
        await trio.lowlevel.wait_readable(handle)
        os.close(handle)

        unknown = await post(colony, "wait")
        await call(colony, "until_waiting", count=1)
        mock_clock.jump(1001)
        timed_out = await colony.next(lambda heard: heard.message.trace_id == unknown)
        assert failure(timed_out) == ("outcome_unknown", False)


async def test_prints_go_to_the_log_and_secrets_go_nowhere(tmp_path):
    source = """
    import os, subprocess, sys
    print("importing", os.environ["SHOP_TOKEN"])

    @tool
    def leak(fail: bool = False):
        print('{"id": 1, "reply": {"text": "forged"}}')
        os.write(1, b"raw \\xff\\n")
        print("x" * 100_000)
        subprocess.run(["sh", "-c", "cat; echo child $SHOP_TOKEN"])
        values = [os.environ[name] for name in ("SHOP_TOKEN", "PIN_KEY", "PEM")]
        print(*values, file=sys.stderr)
        if fail:
            raise ValueError(*values)
        return [*values, os.environ["DEBUG"]]

    @tool
    def end():
        os._exit(0)
    """
    env = {"SHOP_TOKEN": "${T}", "PIN_KEY": "zq81x", "PEM": "line-one\nline-two", "DEBUG": "true"}
    with capture_logs() as logs:
        async with boot_module(tmp_path, source, {"env": env}, env={"T": "tok-12345"}) as colony:
            assert (await call(colony, "leak")).json == ["[redacted]"] * 3 + ["true"]
            error = await call(colony, "leak", fail=True)
            assert error.text.startswith("ValueError: ('[redacted]', '[redacted]'")
            await call(colony, "end")  # It is answered only once all prints have been read.
    printed = [entry["text"] for entry in logs if entry["event"] == "python_output"]
    assert {"importing [redacted]", "raw \ufffd", "child [redacted]"} <= set(printed)
    assert any('tools.py", line 15, in leak' in line for line in printed)
    said = json.dumps([logs, error.text], default=str)
    assert not [secret for secret in ("tok-12345", "zq81x", "line-two") if secret in said]


async def test_running_cell_keeps_the_code_that_it_was_prepared_with(tmp_path):
    source = """
    import os

    @tool
    def word():
        from words import WORD
        return WORD + open("data/word.txt").read()

    @tool
    def end():
        os._exit(1)
    """
    files = {"words.py": "WORD = 'old '", "data/word.txt": "data"}
    async with boot_module(tmp_path, source, files=files) as colony:
        for name in (*files, "tools.py"):
            (tmp_path / "main/cell" / name).write_text("broken(")
        assert (await call(colony, "word")).text == "old data"
        await call(colony, "end")
        assert (await call(colony, "word")).text == "old data"
    assert not list((tmp_path / ".cache").glob("run-*"))


async def test_person_is_asked_only_about_a_call_that_could_run(tmp_path):
    source = "@tool(approval=True)\ndef refund(amount: float): return f'paid {amount}'"
    async with boot_module(tmp_path, source) as colony:
        held_calls = colony.runtime.held_calls
        assert failure(await call(colony, "refund", amount="lots")) == ("invalid_input", False)
        assert await held_calls.listed() == []
        await colony.settle(await post(colony, "refund", amount=5))
        [held] = await held_calls.listed()
        assert held["tool"] == "refund"
