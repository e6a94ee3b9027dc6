import json
import subprocess
import sys

import pytest

from cells.mcp import McpCell
from colony.cell import Invalid
from tests.support import mcp_rogue, mcp_server
from tests.support.bridges import alive
from tests.support.colony import boot, boot_cell
from tests.support.loopback import response, serve_raw
from tests.support.trees import cell, edge, hive, says, tool_call, write_tree


def call(name, /, **arguments):
    return tool_call({"name": name, "arguments": arguments})


async def tool_names(colony):
    return sorted((await colony.call(call("__list_tools__"))).body["system"]["tools"]["cell"])


async def check_calculator(colony):
    reply = await colony.call(call("add", a=2, b=3))
    assert reply.hop.keys() == {"mcp_tool", "duration_ms"}
    assert reply.hop["mcp_tool"] == "add"
    assert reply.body["messages"][0]["id"] == "c1"
    assert reply.json["structuredContent"] == {"result": 5}
    failed = await colony.call(call("fail"))
    assert failed.json["isError"] is True
    assert "error_code" not in failed.hop
    listing = await colony.call(call("__list_tools__"))
    assert listing.body["messages"] == []
    assert listing.body["system"]["tools"]["cell"]["add"]["inputSchema"]["required"] == ["a", "b"]


async def test_stdio_server_of_the_official_sdk(tmp_path):
    params = {"command": sys.executable, "args": [mcp_server.__file__], "env": {"COLOUR": "teal"}}
    async with boot_cell(tmp_path, cell("mcp", params)) as colony:
        await check_calculator(colony)
        reply = await colony.call(call("environment", name="COLOUR"))
        assert reply.json["content"][0]["text"] == "teal"


@pytest.mark.parametrize("options", [{}, {"json_response": True, "stateless_http": True}])
async def test_http_server_of_the_official_sdk(tmp_path, options):
    async with (
        mcp_server.mcp_server(**options) as endpoint,
        boot_cell(tmp_path, cell("mcp", {"endpoint": endpoint})) as colony,
    ):
        await check_calculator(colony)


async def test_an_llm_is_offered_the_tools_and_its_call_runs(tmp_path):
    async def provider(request, stream):
        name = request.json["tools"][-1]["function"]["name"]
        function = {"name": name, "arguments": '{"text": "quiet"}'}
        message = {"tool_calls": [{"id": "t1", "type": "function", "function": function}]}
        choice = {"message": message, "finish_reason": "tool_calls"}
        return response({"id": "r", "model": "m", "choices": [choice]})

    async with mcp_server.mcp_server() as endpoint, serve_raw(provider) as model:
        llm = {"provider": "openai", "model": "m", "api_key": "", "base_url": model.url}
        nodes = {
            "/": hive(
                edge("./tools", "./llm", "hop.mcp_tool == '__list_tools__'"),
                edge("./tools", "./sink", "hop.mcp_tool != '__list_tools__'"),
                edge("./llm", "./tools"),
            ),
            "/tools": cell("mcp", {"endpoint": endpoint, "tool_format": "chat_completions"}),
            "/llm": cell("llm", llm),
            "/sink": cell("sink"),
        }
        async with boot(write_tree(tmp_path, nodes)) as colony:
            assert await colony.send(call("__list_tools__"), "/tools") == []
            assert model.requests == []
            result = await colony.call(says("shout"), "/llm")
    assert result.json["content"][0]["text"] == "QUIET"
    offered = {t["function"]["name"]: t["function"] for t in model.requests[0].json["tools"]}
    assert offered["add"]["description"] == "Add two numbers."
    assert offered["add"]["parameters"]["required"] == ["a", "b"]
    assert len(offered) == 5
    assert not any("." in name for name in offered)


async def test_every_page_is_read_and_a_changed_list_replaces_the_cache(tmp_path):
    params = {"command": sys.executable, "args": [mcp_rogue.__file__]}
    async with boot_cell(tmp_path, cell("mcp", params)) as colony:
        assert await tool_names(colony) == ["change", "die", "echo", "freeze", "noisy"]
        reply = await colony.call(call("change"))
        assert reply.json["vendor"] == 1
        while (names := await tool_names(colony)) != ["echo", "fresh"]:
            assert "die" in names
        listing = await colony.call(call("__list_tools__", format="responses"))
    slots = listing.body["system"]["tools"]
    assert slots["cell__die"] == {"$replace": True}
    assert json.loads(slots["cell__fresh"]["text"]) == {
        "type": "function",
        "name": "fresh",
        "description": "",
        "parameters": {"type": "object", "properties": {}},
    }
    assert not alive(json.loads(reply.json["content"][0]["text"])["pid"])


async def test_a_server_without_the_handshake_gets_the_headers_of_its_revision(tmp_path):
    rogue = mcp_rogue.Rogue(modern=True)

    async def answer(request, stream):
        return response(rogue.answer(request.json))

    async with serve_raw(answer) as server:
        params = {"endpoint": server.url, "auth": {"bearer": "open-sesame"}}
        async with boot_cell(tmp_path, cell("mcp", params)) as colony:
            assert "error_code" not in (await colony.call(call("echo"))).hop
    headers = server.requests[-1].headers
    assert headers["authorization"] == "Bearer open-sesame"
    assert headers["mcp-protocol-version"] == "2026-07-28"
    assert (headers["mcp-method"], headers["mcp-name"]) == ("tools/call", "echo")


async def test_a_cell_without_a_server_idles_and_names_what_is_wrong(tmp_path):
    async with boot_cell(tmp_path, cell("mcp", {"endpoint": ""})) as colony:
        for body, tool, code, call_id in [
            (call("add"), "add", "endpoint_unset", "c1"),
            (says("hello"), "<unknown>", "mcp_error", ""),
            (tool_call({"arguments": {}}), "<unknown>", "mcp_error", "c1"),
            (tool_call({"name": "add", "arguments": [1]}), "<unknown>", "mcp_error", "c1"),
            ({"params": {"command": "sh"}}, "__params__", "invalid_input", ""),
        ]:
            reply = await colony.call(body)
            assert (reply.hop["mcp_tool"], reply.hop["error_code"]) == (tool, code)
            assert reply.body["messages"][0]["id"] == call_id
            assert "finish_reason" not in reply.hop


@pytest.mark.parametrize(
    ("raw", "key"),
    [
        ({"endpoint": "http://127.0.0.1", "command": "x"}, "endpoint"),
        ({"endpoint": "127.0.0.1"}, "endpoint"),
        ({"transport": "stdio"}, "command"),
        ({"transport": "sse"}, "transport"),
        ({"command": "x", "sandbox": {"trust": "trusted", "nope": 1}}, "sandbox.nope"),
    ],
)
def test_unusable_params_are_refused_by_name(raw, key):
    with pytest.raises(Invalid) as refusal:
        McpCell.parse(raw)
    assert refusal.value.key == key


def test_naming_the_type_does_not_load_the_sdk():
    script = "import sys, cells.mcp; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
