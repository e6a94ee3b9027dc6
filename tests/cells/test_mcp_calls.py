"""An `mcp` cell behind a call edge, and behind a dispatcher."""

import sys
from base64 import b64encode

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


class Sessions:
    """A server that answers an id from before its restart with `refusal`."""

    def __init__(self, refusal):
        self.rogue, self.refusal, self.known, self.greetings = mcp_rogue.Rogue(), refusal, None, 0

    async def __call__(self, request, stream):
        if request.method != "POST":
            return response(b"", 405)
        if request.json["method"] == "initialize":
            self.greetings += 1
            self.known = f"s{self.greetings}"
        elif request.headers.get("mcp-session-id") != self.known:
            return response(self.refusal, 400)
        if not (answer := self.rogue.answer(request.json)):
            return response(b"", 202)
        return response(answer, 400 if "error" in answer else 200, {"mcp-session-id": self.known})


@pytest.mark.parametrize(
    "refusal",
    [
        b"Bad Request: No valid session ID provided",
        {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No valid session"}},
    ],
)
async def test_a_server_that_restarts_and_answers_400_is_greeted_again(tmp_path, refusal):
    sessions = Sessions(refusal)
    async with (
        serve_raw(sessions) as server,
        boot_cell(tmp_path, cell("mcp", {"endpoint": server.url})) as colony,
    ):
        assert "bad key" in (await colony.call(tool_call({"name": "refuse"}))).text
        sessions.known = None
        assert "error_code" not in (await colony.call(tool_call({"name": "echo"}))).hop
    assert (sessions.greetings, sessions.rogue.calls) == (2, ["refuse", "echo"])


async def test_an_image_is_an_attachment_and_structured_content_is_said_once(tmp_path):
    image, rogue = b"\x89PNG" * 75_000, mcp_rogue.Rogue()
    picture = {"type": "image", "mimeType": "image/png", "data": b64encode(image).decode()}
    result = {
        "content": [{"type": "text", "text": '{"n": 1}'}, picture],
        "structuredContent": {"n": 1},
    }

    async def answer(request, stream):
        if request.method != "POST" or not (reply := rogue.answer(request.json)):
            return response(b"", 202 if request.method == "POST" else 405)
        return response(reply | ({"result": result} if rogue.calls else {}))

    async with (
        serve_raw(answer) as server,
        boot_cell(tmp_path, cell("mcp", {"endpoint": server.url})) as colony,
    ):
        dispatched = await colony.call(tool_call({}), hop={"tool_name": "echo"})
        whole = await colony.call(tool_call({"name": "echo"}))
        for reply in (dispatched, whole):
            [attachment] = reply.body["attachments"]
            assert (attachment["mime_type"], attachment["size_bytes"]) == ("image/png", 300_000)
            assert colony.runtime.services.blobs.read(attachment["blob_id"])[1] == image
        picture["data"] = "x"
        failed = await colony.call(tool_call({}), hop={"tool_name": "echo"})
    assert dispatched.text == '{"n": 1}\n[image: image/png]'
    assert whole.json["content"][1] == {
        "type": "image",
        "mimeType": "image/png",
        "blob_id": attachment["blob_id"],
    }
    assert failed.hop["error_code"] == "mcp_error"
    assert failed.body["messages"][0]["id"] == tool_call({})["messages"][0]["id"]
