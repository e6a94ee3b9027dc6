"""An `mcp` cell behind a call edge, and behind a dispatcher."""

import sys

import pytest
import trio
import trio.testing

from tests.support import mcp_rogue, mcp_server
from tests.support.bridges import eventually
from tests.support.colony import PATIENCE, boot_cell
from tests.support.loopback import response, serve_raw
from tests.support.tool_user import tool_user
from tests.support.trees import cell, tool_call


def stdio(program, *args):
    return cell("mcp", {"command": sys.executable, "args": [program.__file__, *args]})


async def offered(user, name):
    with trio.fail_after(PATIENCE):
        while name not in (tools := await user.tools()):
            await trio.sleep(0.02)
    return tools


async def test_the_servers_tools_are_offered_and_answer_in_text(tmp_path):
    async with tool_user(tmp_path, {"tools": stdio(mcp_server)}) as user:
        tools = await offered(user, "add")
        assert [name for name, tool in tools.items() if tool.read_only] == ["add"]
        assert tools["add"].description == "Add two numbers."
        assert (await user.call("add", a=2, b=3)).text == "5"
        [shout] = (name for name in tools if name.startswith("text_shout"))
        assert (await user.call(shout, text="hi")).text == "HI"
        failed = await user.call("fail")
        assert (failed.hop["error_code"], "fail" in failed.text) == ("tool_error", True)


async def test_the_offer_follows_the_servers_list(tmp_path):
    async with tool_user(tmp_path, {"tools": stdio(mcp_rogue)}) as user:
        await offered(user, "change")
        assert (await user.call("echo", name="die", arguments={})).json["name"] == "die"
        await user.call("change")
        assert list(await offered(user, "fresh")) == ["echo", "fresh"]


async def test_a_server_that_is_down_offers_nothing_until_it_is_up(tmp_path):
    (down := tmp_path / "down").touch()
    async with tool_user(tmp_path / "root", {"tools": stdio(mcp_rogue, str(down))}) as user:
        runtime = user.colony.runtime
        node = runtime.topology.nodes["/tools"]
        assert not (await eventually(lambda: (o := runtime.offers.of(node)).known and o)).tools
        down.unlink()
        await offered(user, "echo")


class Meeting:
    """A server whose calls wait until `size` of them have come, and may then be refused."""

    def __init__(self, size):
        self.rogue, self.size, self.full = mcp_rogue.Rogue(), size, trio.Event()
        self.present = self.most = 0

    async def __call__(self, request, stream):
        if request.method != "POST":
            return response(b"", 405)
        if request.json["method"] == "tools/call":
            self.present += 1
            self.most = max(self.most, self.present)
            if self.present == self.size:
                self.full.set()
            await self.full.wait()
            await trio.testing.wait_all_tasks_blocked(0.02)
            self.present -= 1
            if status := request.json["params"]["arguments"].get("status"):
                return response(b"", status)
        answer = self.rogue.answer(request.json)
        return response(answer) if answer else response(b"", 202)


async def test_calls_run_together_and_each_gets_its_own_outcome(tmp_path):
    async with (
        serve_raw(Meeting(3)) as server,
        tool_user(tmp_path, {"tools": cell("mcp", {"endpoint": server.url})}) as user,
    ):
        await offered(user, "echo")
        ids = [await user.ask("echo", {"status": status}) for status in (502, 503, 0)]
        answers = [(await user.answer()).body["messages"][0] for _ in ids]
    texts = {turn["id"]: turn["text"] for turn in answers}
    assert [texts[id_] for id_ in ids[:2]] == [f"the server answered {n}" for n in (502, 503)]
    assert '"pid"' in texts[ids[2]]


@pytest.mark.parametrize(("params", "together"), [({}, 1), ({"max_concurrency": 3}, 3)])
async def test_over_plain_edges_it_is_serial_unless_told(tmp_path, params, together):
    meeting = Meeting(together)
    async with (
        serve_raw(meeting) as server,
        boot_cell(tmp_path, cell("mcp", {"endpoint": server.url, **params})) as colony,
    ):
        for _ in range(6):
            await colony.post(tool_call({"name": "echo"}))
        for _ in range(6):
            assert "error_code" not in (await colony.next()).hop
    assert meeting.most == together
