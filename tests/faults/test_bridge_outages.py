"""A counterpart that is down, hangs, floods, sends garbage, throttles or dies in mid-call."""

import json
import sys

import pytest
import trio
from wsproto import ConnectionType, WSConnection
from wsproto.events import AcceptConnection

from tests.support import loopback, mcp_rogue, slack_server, telegram_server
from tests.support.bridges import alive, eventually, recovered, trouble, troubled
from tests.support.colony import boot, boot_cell
from tests.support.harnesses import event, harness, run_task
from tests.support.loopback import closed_port, response, serve_raw
from tests.support.mcp_server import mcp_server
from tests.support.trees import cell, says, tool_call


def call(name, **arguments):
    return tool_call({"name": name, "arguments": arguments})


@pytest.mark.parametrize("platform", ["telegram", "slack"])
async def test_a_chat_service_that_is_down_at_boot_is_found_later(tmp_path, platform):
    serve = {"telegram": telegram_server.telegram_server, "slack": slack_server.slack_server}
    async with serve[platform](port := closed_port()) as chat:
        params = chat.params()
    async with boot_cell(tmp_path, cell("proxy", params)) as colony:
        await troubled(colony, "cannot connect")
        async with serve[platform](port) as chat:
            await recovered(colony)
            for number in range(250):
                chat.say(str(number))
            assert [(await colony.next()).text for _ in range(250)] == [*map(str, range(250))]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (loopback.trickle, "did not answer within 2500 ms"),
        (loopback.flood, "larger than"),
        (loopback.garbage, "malformed"),
        (loopback.cut_off, "cut off"),
        (response({"ok": True, "result": [{"update_id": "x"}]}), "not a list of updates"),
        (telegram_server.failure(409, "Conflict"), "another program polls"),
        (telegram_server.throttled(2), "429"),
    ],
    ids=["hangs", "floods", "garbage", "dies", "nonsense", "rival", "throttles"],
)
async def test_a_failed_poll_is_shown_and_tried_again(tmp_path, fault, words):
    patience = 2500 if "2500" in words else 60_000
    async with telegram_server.telegram_server() as telegram:
        telegram.poll_faults = [fault]
        params = telegram.params(long_poll_request_secs=1, long_poll_timeout_ms=patience)
        began = trio.current_time()
        async with boot_cell(tmp_path, cell("proxy", params)) as colony:
            await troubled(colony, words)
            telegram.say("back")
            assert (await colony.next()).text == "back"
            assert trio.current_time() - began >= (2 if words == "429" else 1)
            await recovered(colony)


async def test_a_send_that_may_have_arrived_is_not_repeated(tmp_path):
    async with telegram_server.telegram_server() as telegram:
        telegram.send_faults = [loopback.hang, loopback.cut_off, loopback.hang_up]
        config = cell("proxy", telegram.params(send_timeout_ms=2000))
        async with boot_cell(tmp_path, config) as colony:
            for _ in range(3):
                error = await colony.call(says("x", "assistant"), context={"chat_id": 1})
                assert error.hop["error_code"] == "send_failed"
            assert await colony.send(says("y", "assistant"), context={"chat_id": 1}) == []
    assert [message["text"] for _, message in telegram.attempts] == ["x", "x", "x", "y"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (loopback.hang, "did not answer"),
        (response("<html>"), "no readable result"),
        (response({"ok": True, "url": 5}), "no usable url"),
        (slack_server.throttled(1), "ratelimited"),
    ],
    ids=["hangs", "garbage", "nonsense", "throttles"],
)
async def test_a_failure_to_open_slacks_socket_is_shown_and_tried_again(tmp_path, fault, words):
    async with slack_server.slack_server() as slack:
        slack.open_faults = [fault]
        config = cell("proxy", slack.params(connect_timeout_ms=2000))
        async with boot_cell(tmp_path, config) as colony:
            await troubled(colony, words)
            slack.say("back")
            assert (await colony.next()).text == "back"
            await recovered(colony)


async def test_slacks_socket_survives_garbage_and_is_replaced_when_it_breaks(tmp_path):
    async with slack_server.slack_server() as slack:
        async with boot_cell(tmp_path, cell("proxy", slack.params())) as colony:
            await slack.connected()
            for junk in ("not json", b"\xff", "[1]", '{"type": "events_api", "payload": 5}'):
                await slack.socket.send_message(junk)
            slack.deaf = True
            slack.say("once")
            await colony.next()
            assert slack.connections == 1
            await slack.socket.aclose(1011)
            await troubled(colony, "code 1011")
            slack.deaf = False
            slack.say("next")
            await colony.next()
            await slack.confirmed()
            await slack.socket.send_message('{"type": "disconnect", "reason": "link_disabled"}')
            await troubled(colony, "switched off")
        assert [heard.text for heard in colony.heard] == ["once", "next"]


async def test_a_socket_that_answers_no_ping_is_given_up(tmp_path):
    async def frozen(request, stream):
        socket = WSConnection(ConnectionType.SERVER)
        headers = [(name.encode(), value.encode()) for name, value in request.headers.items()]
        socket.initiate_upgrade_connection(headers, "/")
        await stream.send_all(socket.send(AcceptConnection()))
        await trio.sleep_forever()

    async with slack_server.slack_server() as slack, serve_raw(frozen) as dead:
        slack.open_faults = [response({"ok": True, "url": dead.url.replace("http", "ws")})]
        async with boot_cell(tmp_path, cell("proxy", slack.params(idle_timeout_ms=1000))) as colony:
            await troubled(colony, "silent for 1000 ms")
            slack.say("back")
            assert (await colony.next()).text == "back"


async def test_a_socket_that_never_answers_the_upgrade_is_given_up(tmp_path):
    async with slack_server.slack_server() as slack, serve_raw(loopback.hang) as mute:
        slack.open_faults = [response({"ok": True, "url": mute.url.replace("http", "ws")})]
        config = cell("proxy", slack.params(connect_timeout_ms=1000))
        async with boot_cell(tmp_path, config) as colony:
            await troubled(colony, "did not open within 1000 ms")
            slack.say("back")
            assert (await colony.next()).text == "back"


async def test_an_mcp_child_is_replaced_when_it_fails_to_start_dies_or_freezes(tmp_path):
    async def pid():
        return json.loads((await colony.call(call("echo"))).json["content"][0]["text"])["pid"]

    (down := tmp_path / "down").touch()
    params = {"command": sys.executable, "args": ["-IS", mcp_rogue.__file__, str(down)]}
    async with boot_cell(tmp_path / "root", cell("mcp", params)) as colony:
        for name in ("echo", "__list_tools__"):
            refused = await colony.call(call(name))
            assert refused.hop["error_code"] == "mcp_error"
            assert "exited with code 1: cannot log in" in refused.text
        await troubled(colony, "cannot log in")
        down.unlink()
        first = await pid()
        assert trouble(colony) is None

        assert "error_code" not in (await colony.call(call("noisy"))).hop
        assert "not MCP: " in (await colony.call(call("malformed"))).text
        assert "code -32602" in (await colony.call(call("refuse"))).text
        assert await pid() == first

        died = await colony.call(call("die"))
        assert (died.hop["error_code"], died.text) == ("mcp_error", "the server exited with code 3")
        second = await pid()

        await colony.send({"params": {"external_timeout_ms": 500}})
        assert (await colony.call(call("freeze"))).hop["error_code"] == "provider_timeout"
        await eventually(lambda: not alive(second))
        await colony.send({"params": {"external_timeout_ms": 30_000}})
        assert await pid() not in (first, second)
    down.touch()
    async with boot(tmp_path / "root") as colony:
        assert "echo" in (await colony.call(call("__list_tools__"))).body["system"]["tools"]["cell"]


@pytest.mark.parametrize("names", [["huge"], ["huge", "echo", "huge", "echo"]])
async def test_an_mcp_childs_answer_past_the_limit_fails_its_call_and_no_other(tmp_path, names):
    params = {"command": sys.executable, "args": ["-IS", mcp_rogue.__file__], "max_concurrency": 4}
    async with boot_cell(
        tmp_path, cell("mcp", params | {"external_timeout_ms": 600_000})
    ) as colony:

        async def ask(name):
            answer = await colony.call(call(name))
            assert ("error_code" in answer.hop) == (name == "huge")
            assert ("larger than 16777216 bytes" in answer.text) == (name == "huge")

        async with trio.open_nursery() as nursery:
            for name in names:
                nursery.start_soon(ask, name)
        await ask("echo")


async def test_an_mcp_endpoint_that_is_down_at_boot_is_found_later(tmp_path):
    port = closed_port()
    config = cell("mcp", {"endpoint": f"http://127.0.0.1:{port}/mcp"})
    async with boot_cell(tmp_path, config) as colony:
        assert (await colony.call(call("add", a=1, b=1))).hop["error_code"] == "mcp_error"
        await troubled(colony, "refused")
        async with mcp_server(port):
            assert (await colony.call(call("add", a=1, b=1))).json["isError"] is False
            assert trouble(colony) is None


async def test_a_broken_mcp_answer_fails_only_its_call(tmp_path):
    rogue, faults, sessions = mcp_rogue.Rogue(), [], []

    async def answer(request, stream):
        if request.method != "POST":
            return response(b"", 405)
        if request.json["method"] == "initialize":
            sessions.append(str(len(sessions)))
        elif request.headers["mcp-session-id"] != sessions[-1]:
            return response(b"", 404)
        if request.json["method"] == "tools/call" and faults:
            fault = faults.pop()
            return await fault(request, stream) if callable(fault) else fault
        result = rogue.answer(request.json)
        return response(result or b"", 200 if result else 202, {"mcp-session-id": sessions[-1]})

    async def flood(request, stream):
        await stream.send_all(loopback.head(200, {"content-type": "application/json"}))
        while True:
            await stream.send_all(b" " * 262_144)

    async with (
        serve_raw(answer) as server,
        boot_cell(tmp_path, cell("mcp", {"endpoint": server.url})) as colony,
    ):
        for fault, words in [
            (flood, "larger than"),
            (loopback.hang_up, "connection to the server failed"),
            (response("{", 200, {"content-type": "application/json"}), "not JSON-RPC"),
            (response("<h1>Bad Gateway</h1>", 502), "answered 502"),
        ]:
            faults.append(fault)
            failed = await colony.call(call("echo"))
            assert (failed.hop["error_code"], words in failed.text) == ("mcp_error", True), words
            assert "error_code" not in (await colony.call(call("echo"))).hop
        assert len(sessions) == 1

        sessions.append("the server has restarted")
        assert "error_code" not in (await colony.call(call("after"))).hop
        assert rogue.calls == ["echo"] * 4 + ["after"]

        faults.append(response("slow down", 429, {"retry-after": 600}))
        for _ in range(2):
            assert "a pause of 600 s" in (await colony.call(call("held"))).text
        assert "held" not in rogue.calls
        assert "429" in trouble(colony)


async def test_no_end_of_a_harness_child_disturbs_the_next_task(tmp_path):
    config = harness(tmp_path, external_timeout_ms=300)
    async with boot_cell(tmp_path / "root", config) as colony:
        for prompt, status, code, words in [
            ("refuse", "error", "harness_crashed", "exited with code 1: Invalid API key"),
            ("die", "crashed", "harness_crashed", "was ended by signal 9"),
            ("throttled", "error", "harness_crashed", "429"),
            ("max_turns", "error", "harness_crashed", "maximum number of turns"),
            ("garbage", "ok", None, "y" * (2 << 20)),
            ("flood", "ok", None, "flooded"),
            ("linger", "ok", None, "left one behind"),
            ("overstay", "ok", None, "still here"),
        ]:
            result = await run_task(colony, prompt, prompt)
            assert (result.hop["status"], result.hop.get("error_code")) == (status, code), prompt
            assert words in result.text, prompt
            assert bool(trouble(colony)) == (status != "ok")

        def said(task):
            return [
                h.text for h in colony.heard if event("progress", task_id=task, phase="text")(h)
            ]

        assert said("flood") == [*map(str, range(300))]
        assert not any(map(alive, json.loads(said("linger")[0])))

        await colony.send({"params": {"startup_timeout_ms": 300}})
        assert (await run_task(colony, "mute", "mute")).hop["error_code"] == "startup_timeout"
        (tmp_path / "work/agent").unlink()
        assert (await run_task(colony, "gone", "work")).hop["error_code"] == "spawn_failed"
        assert "No such file" in trouble(colony)
