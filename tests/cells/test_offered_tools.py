"""What the built-in types offer over a call edge, and how they answer it."""

import json

import pytest

from cells.store import StoreCell
from cells.vault import VaultCell
from colony.cell import Address
from colony.model.offers import TOOL_NAME
from tests.support.colony import boot_cell
from tests.support.harnesses import harness, runs
from tests.support.loopback import response, serve_raw
from tests.support.tool_user import tool_user
from tests.support.trees import cell, tool_call

NOTES = {"schema": {"notes": {"id": "int", "body": "text"}}, "fts": {"notes": ["body"]}}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work").mkdir()
    return {"base_path": str(tmp_path / "work")}


async def test_each_type_offers_described_tools_and_marks_those_that_only_read(tmp_path, folder):
    cells = {
        "shell": cell("bash"),
        "files": cell("file", folder),
        "edit": cell("edit", folder),
        "fetch": cell("web_fetch"),
        "search": cell("web_search", {"endpoint": "http://127.0.0.1:1"}),
        "shop": cell("store", NOTES),
        "crm": cell("store", {"schema": {"people": {"name": "text"}}}),
        "clock": cell("timer"),
        "coder": harness(tmp_path),
    }
    async with tool_user(tmp_path / "root", cells) as user:
        tools = await user.tools()
    assert " ".join(name for name, tool in tools.items() if tool.read_only) == (
        "files_read files_list files_stat fetch search shop_select shop_search crm_select "
        "coder_status"
    )
    assert " ".join(name for name, tool in tools.items() if not tool.read_only) == (
        "shell files_write edit_find_replace edit_insert_at_line shop_insert shop_update "
        "shop_delete crm_insert crm_update crm_delete remind coder_start_task coder_cancel"
    )
    assert all(tool.description for tool in tools.values())
    assert tools["files_write"].parameters["required"] == ["path", "content"]
    assert list(tools["files_list"].parameters["properties"]) == ["path"]
    assert "notes(id int, body text)" in tools["shop_select"].description
    assert tools["crm_select"].parameters["properties"]["table"]["enum"] == ["people"]


def test_a_vault_offers_nothing():
    assert VaultCell.offers(VaultCell.parse({"broker": "./b"}), Address("/vault")).tools == ()


def test_names_that_a_provider_would_refuse_become_distinct_ones_that_it_takes():
    cells = ["a.b", "a_b", "顧客", "在庫", "x" * 70 + "1", "x" * 70 + "2"]
    params = StoreCell.parse(NOTES)
    names = [t.name for name in cells for t in StoreCell.offers(params, Address(f"/{name}")).tools]
    assert len(set(names)) == 5 * len(cells)
    assert all(map(TOOL_NAME.fullmatch, names))


async def test_a_model_learns_that_a_command_failed(tmp_path):
    async with tool_user(tmp_path, {"shell": cell("bash")}) as user:
        assert (await user.call("shell", command="echo hi")).text == "hi\n"
        assert (await user.call("shell", command="echo no; exit 3")).text == "[exit code 3]\nno\n"
        assert (await user.call_as_written("shell")).hop["error_code"] == "invalid_input"


async def test_files_are_written_edited_and_read(tmp_path, folder):
    cells = {"files": cell("file", folder), "edit": cell("edit", folder)}
    async with tool_user(tmp_path / "root", cells) as user:
        await user.call("files_write", path="a", content="milk\n")
        await user.call("edit_find_replace", path="a", find="milk", replace="tea")
        await user.call("edit_insert_at_line", path="a", line=1, content="Buy")
        assert (await user.call("files_read", path="a")).text == "Buy\ntea\n"
        assert (await user.call("files_list", path=".")).json[0]["name"] == "a"
        assert (await user.call("files_stat", path="a")).json["size"] == 8


async def test_arguments_cannot_turn_a_read_only_tool_into_a_write(tmp_path, folder):
    (tmp_path / "work/a").write_text("kept")
    cells = {"files": cell("file", folder), "shop": cell("store", NOTES)}
    async with tool_user(tmp_path / "root", cells) as user:
        assert (await user.call("files_read", path="a", op="write", content="x")).text == "kept"
        await user.call("shop_insert", table="notes", row={"id": 1})
        await user.call_as_written("shop_select", table="notes", operation="delete")
        assert (await user.call("shop_select", table="notes", columns=["id"])).json == [{"id": 1}]


async def test_over_a_plain_edge_the_text_still_names_the_operation(tmp_path, folder):
    async with boot_cell(tmp_path / "root", cell("file", folder)) as colony:
        write = tool_call({"op": "write", "path": "a", "content": "x"})
        reply = await colony.call(write, hop={"route": "tool", "tool_name": "cell_read"})
    assert reply.json == {"written": 1}


async def test_a_store_says_what_a_write_did_and_keeps_the_id_of_a_bad_call(tmp_path):
    async with tool_user(tmp_path, {"shop": cell("store", NOTES)}) as user:
        for number in (1, 2):
            await user.call("shop_insert", table="notes", row={"id": number, "body": "gardens"})
        where = {"id": {"gt": 1}}
        changed = await user.call("shop_update", table="notes", set={"body": "x"}, where=where)
        assert changed.json == {"rows_affected": 1}
        found = await user.call("shop_search", table="notes", match="garden", columns=["id"])
        assert [row["id"] for row in found.json] == [1]
        order = [{"col": "id", "dir": "desc"}]
        listed = await user.call("shop_select", table="notes", columns=["id"], order_by=order)
        assert listed.json == [{"id": 2}, {"id": 1}]
        refused = await user.call_as_written("shop_delete", table="notes", where=None)
        assert refused.hop["error_code"] == "invalid_input"
        assert (await user.call("shop_delete", table="notes")).json == {"rows_affected": 2}


async def test_the_web_tools_answer_and_a_model_learns_of_a_bad_status(tmp_path):
    async def site(request, stream):
        return response({"results": []}, 404 if request.path == "/gone" else 200)

    async with serve_raw(site) as server:
        base = server.url.replace("//", "//admin:open-sesame@")
        cells = {
            "wiki": cell("web_fetch", {"base_url": base, "allow_private_networks": True}),
            "search": cell("web_search", {"endpoint": server.url}),
        }
        async with tool_user(tmp_path, cells) as user:
            assert (await user.call("search", query="tea")).json == {"results": []}
            assert (await user.call("wiki", url="/here")).json == {"results": []}
            assert (await user.call("wiki", url="/gone")).text.startswith("[HTTP 404]\n")
            assert "sesame" not in json.dumps((await user.tools())["wiki"].to_json())


async def test_a_tasks_result_returns_to_the_call_that_started_it(tmp_path):
    async with tool_user(tmp_path / "root", {"coder": harness(tmp_path, max_turns=3)}) as user:
        task = {"prompt": "work", "workspace": "ws", "max_turns": 99}
        call_id = await user.ask("coder_start_task", task, {"channel": "a"})
        accepted, result = await user.answer(), await user.answer()
        assert (result.hop["late"], result.context) == (True, {"channel": "a"})
        assert result.body["messages"][0]["id"] == call_id
        done = {"status": "ok", "session_id": "session-1", "result": "All done."}
        assert result.json == accepted.json | done
        assert (await user.call("coder_status", **accepted.json)).json["status"] == "ok"
        assert await user.colony.dead_letters() == []
    assert "99" not in runs(tmp_path)[0]["argv"]


async def test_a_task_that_a_stop_cuts_short_is_reported_to_its_caller(tmp_path):
    async with tool_user(tmp_path / "root", {"coder": harness(tmp_path)}) as user:
        started = await user.call("coder_start_task", prompt="mute", workspace="ws")
        busy = await user.call("coder_start_task", prompt="work", workspace="ws")
        assert busy.hop["error_code"] == "harness_busy"
        assert started.json["task_id"] not in busy.text
    async with tool_user(tmp_path / "root") as user:
        assert (await user.answer()).json.items() >= (started.json | {"status": "unknown"}).items()
