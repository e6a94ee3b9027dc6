"""The recipes of docs/recipes.md, against the real runtime and with real traffic."""

import json
import shutil
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.mutation.world import cut, lane, match, node, on, states
from tests.support import colony as support
from tests.support.databases import opened
from tests.support.projects import check_laws
from tests.support.trees import cell, edge, hive, says, tool_call, write_template, write_tree

SINK = cell("sink")
NOTES = cell("store", {"schema": {"notes": {"text": "text"}}, "query_timeout_ms": 5000})
FETCH = "has(hop.tool_name) && hop.tool_name == 'fetch'"
SELECT = tool_call({"operation": "select", "table": "notes", "columns": ["text"]})
INTO_SAM = edge(".", "./sam")


@asynccontextmanager
async def boot(root):
    """Whatever state a recipe ends in, it survives an export."""
    async with support.boot(root) as colony:
        yield colony
        with TemporaryDirectory() as empty:
            await check_laws(colony, Path(empty), {"BOT_TOKEN": "t0ken-value"})


def planted(root, nodes):
    write_template(root, "sink", {"": SINK})
    write_template(root, "notes", {"": NOTES})
    return write_tree(root, nodes, env={"BOT_TOKEN": "t0ken-value"})


def remembering(root):
    """`/old` is a hive with a store in it, whose answers reach `/out`."""
    inner = hive(edge(".", "./notes", "has(hop.ask)"), edge("./notes", "."))
    outer = hive(edge(".", "./old"), edge("./old", "./out", "!has(hop.ask)"))
    return planted(root, {"/": outer, "/old": inner, "/old/notes": NOTES, "/out": SINK})


async def commit(colony, scope="/", **diff):
    verdict = (await colony.mutate(diff, scope))["mutation"]
    assert verdict["outcome"] == "committed", verdict
    return verdict


async def refusal(colony, scope="/", **diff):
    return (await colony.mutate(diff, scope))["mutation"]["error_code"]


async def receivers(colony, to="/", context=None, **hop):
    heard = await colony.send(says("hi"), to, hop=hop, context=context)
    return sorted(one.message.target for one in heard)


async def remember(colony, target):
    await commit(colony, seed_rows=[{"target": target, "table": "notes", "rows": [{"text": "x1"}]}])


async def recalls(colony):
    return "x1" in (await colony.call(SELECT, "/", hop={"ask": True})).text


async def test_instantiate_and_wire_in_one_diff(tmp_path):
    async with boot(planted(tmp_path, {"/": hive(INTO_SAM), "/sam": hive()})) as colony:
        wiring = [edge(".", "./fetch", FETCH)]
        await commit(colony, "/sam", add_nodes=[node("fetch", "sink")], add_edges=wiring)
        assert await receivers(colony, tool_name="fetch") == ["/sam/fetch"]


async def test_cell_born_inactive_sleeps_through_a_restart_until_it_is_named(tmp_path):
    root, wiring = planted(tmp_path, {}), [edge(".", "./bot")]
    async with boot(root) as colony:
        await commit(colony, add_nodes=[node("bot", "sink", birth="inactive")], add_edges=wiring)
    async with boot(root) as colony:
        await commit(colony, add_nodes=[node("other", "sink")], add_edges=[edge(".", "./other")])
        assert await receivers(colony) == ["/other"]
        await commit(colony, add_edges=wiring)
        assert await receivers(colony) == ["/bot", "/other"]


async def test_deep_name_and_its_edge_in_one_diff(tmp_path):
    async with boot(planted(tmp_path, {"/sam": hive(), "/shut": hive(ports=[])})) as colony:
        await commit(colony, add_nodes=[node("sam/a", "sink")], add_edges=[edge(".", "./sam/a")])
        assert await receivers(colony) == ["/sam/a"]
        assert await refusal(colony, add_edges=[edge(".", "./sam/b")]) == "edge_schema"
        inside = {"add_nodes": [node("shut/a", "sink")], "add_edges": [edge(".", "./shut/a")]}
        assert await refusal(colony, **inside) == "hive_port_boundary"


async def test_move_a_capability_from_one_hive_to_another(tmp_path):
    tree = {"/": hive(INTO_SAM, edge("./sam", "./fetch", FETCH)), "/sam": hive(), "/fetch": SINK}
    grow = {"add_nodes": [node("fetch", "sink")], "add_edges": [edge(".", "./fetch", FETCH)]}
    async with boot(planted(tmp_path, tree)) as colony:
        half = await commit(colony, "/sam", **grow)
        assert [warning["code"] for warning in half["warnings"]] == ["fan_out"]
        assert await receivers(colony, tool_name="fetch") == ["/fetch", "/sam/fetch"]
        await colony.runtime.rewirer.undo(half["id"])
        bodies = [{"scope": "/sam", "diff": grow}, {"diff": {"remove_nodes": [match("fetch")]}}]
        whole = await colony.runtime.rewirer.submit({"manifest": bodies, "atomic": True})
        assert whole.document["manifest"]["warnings"] == []
        assert await receivers(colony, tool_name="fetch") == ["/sam/fetch"]


async def test_an_edge_is_not_a_tool(tmp_path):
    brain = cell("llm", {"provider": "openai", "model": "m", "api_key": ""})
    tree = {"/": hive(edge("./brain", "./out")), "/brain": brain, "/out": SINK, "/fetch": SINK}
    wiring = {"diff": {"add_edges": [edge("./brain", "./fetch", FETCH)]}}
    schema = json.dumps({"type": "function", "function": {"name": "fetch"}})
    async with boot(planted(tmp_path, tree)) as colony:
        warnings = (await colony.runtime.rewirer.preview(wiring)).document["plan"]["warnings"]
        assert [warning["code"] for warning in warnings] == ["tool_without_schema"]
        await colony.send({"system": {"tools": {"fetch": {"text": schema}}}}, "/brain")
        assert (await colony.runtime.rewirer.preview(wiring)).document["plan"]["warnings"] == []


async def test_new_template_needs_no_restart_and_a_shell_gets_its_fence(tmp_path):
    async with boot(planted(tmp_path, {})) as colony:
        write_template(tmp_path, "shell", {"": cell("bash", {"_note": "${NOTE:-none}"})})
        assert await refusal(colony, add_nodes=[node("sh", "shell")]) == "template_missing"
        await colony.runtime.rewirer.rescan()
        verdict = await commit(colony, add_nodes=[node("sh", "shell", birth="inactive")])
    assert [warning["code"] for warning in verdict["warnings"]] == ["capability_widened"]
    params = json.loads((tmp_path / "main/sh/config.json").read_text())["params"]
    assert (params["_note"], params["sandbox"]["network"]) == ("${NOTE:-none}", "deny")


async def test_disconnected_cell_comes_back_with_its_rows(tmp_path):
    async with boot(remembering(tmp_path)) as colony:
        await remember(colony, "old/notes")
        await commit(colony, "/old", remove_nodes=[match("notes")])
        assert not colony.runtime.topology.nodes["/old/notes"].active
        wiring = [edge(".", "./notes", "has(hop.ask)"), edge("./notes", ".")]
        await commit(colony, "/old", add_edges=wiring)
        assert await recalls(colony)


async def test_remove_a_cell_for_real_with_the_colony_stopped(tmp_path):
    async with boot(remembering(tmp_path)) as colony:
        await commit(colony, remove_nodes=[match("old/notes")])
    with opened(tmp_path / "colony.db") as connection:
        connection.execute("DELETE FROM registry WHERE path = '/old/notes'")
    shutil.rmtree(tmp_path / "main/old/notes")
    async with boot(tmp_path) as colony:
        assert set(colony.runtime.topology.nodes) == {"/", "/old", "/out"}


async def test_remove_a_hive_for_real_while_running(tmp_path):
    async with boot(remembering(tmp_path)) as colony:
        await commit(colony, remove_nodes=[match("old", subtree=True)])
        assert (await colony.runtime.rewirer.prune("/old")).outcome == "committed"
    assert list((tmp_path / ".trash").rglob("notes/config.json"))
    async with boot(tmp_path) as colony:
        assert set(colony.runtime.topology.nodes) == {"/", "/out"}


async def test_moved_cell_and_renamed_hive_keep_their_rows_after_restart(tmp_path):
    async with boot(remembering(tmp_path)) as colony:
        await remember(colony, "old/notes")
        cell_id = colony.runtime.topology.nodes["/old/notes"].id
        await commit(colony, "/old", move_nodes=[match("notes", to="memo")])
        assert await recalls(colony)
        assert await refusal(colony, move_nodes=[match("old", to="new")]) == "schema"
        await commit(colony, move_nodes=[match("old", to="new", subtree=True)])
    async with boot(tmp_path) as colony:
        assert colony.runtime.topology.nodes["/new/memo"].id == cell_id
        assert await recalls(colony)


async def test_retuned_cell_keeps_its_rows(tmp_path):
    async with boot(remembering(tmp_path)) as colony:
        await remember(colony, "old/notes")
        wider = {"notes": {"text": "text"}, "more": {"n": "int"}}
        await commit(colony, replace_nodes=[match("old/notes", {"params": {"schema": wider}})])
        await commit(
            colony, seed_rows=[{"target": "old/notes", "table": "more", "rows": [{"n": 1}]}]
        )
        assert await recalls(colony)


GROWN = {"/": hive(edge(".", "./desk/clerk")), "/desk": hive(), "/desk/clerk": SINK}
SEAL = {"ports": [], "contract": {"accepts": [lane("order")]}}


async def assert_sealed(colony):
    assert await receivers(colony) == ["/desk/clerk"]
    assert await receivers(colony, "/desk/clerk") == []
    assert (await colony.dead_letters())[-1]["error_code"] == "hive_boundary"


async def test_seal_a_grown_hive_while_running(tmp_path):
    seal = {"replace_nodes": [match("desk", {"params": SEAL})]}
    fold = {"remove_edges": [cut(".", "./desk/clerk")]}
    onto, door = (
        edge(".", "./desk", modifier=states("order")),
        edge("desk", "desk/clerk", on("order")),
    )
    async with boot(planted(tmp_path, GROWN)) as colony:
        assert await refusal(colony, **seal) == "hive_port_boundary"
        assert await refusal(colony, **seal, **fold, add_edges=[onto]) == "hive_contract"
        await commit(colony, **seal, **fold, add_edges=[onto, door])
        await assert_sealed(colony)
    async with boot(tmp_path) as colony:
        await assert_sealed(colony)


async def test_seal_a_grown_hive_with_the_colony_stopped(tmp_path):
    async with boot(planted(tmp_path, GROWN)):
        pass
    with opened(tmp_path / "colony.db") as connection:
        fold = "UPDATE edges SET to_path = '/desk', modifier = ?"
        connection.execute(fold, (json.dumps(states("order")),))
        connection.execute(
            "INSERT INTO edges (id, from_path, to_path, created_at, condition)"
            " VALUES ('door', '/desk', '/desk/clerk', 0, ?)",
            (on("order"),),
        )
    (tmp_path / "main/desk/config.json").write_text(json.dumps(hive(**SEAL)))
    async with boot(tmp_path) as colony:
        await assert_sealed(colony)


async def test_dissolve_a_level(tmp_path):
    write_template(tmp_path, "bot", {"": cell("sink", {"bot_token": ""})}, "2.0.1")
    write_template(tmp_path, "talker", {"": hive(edge(".", "./brain")), "brain": SINK})
    tree = {
        "/": hive(edge(".", "./channel", on("in_reply"))),
        "/channel": hive(edge(".", "./wrapper"), edge("./terminal", ".")),
        "/channel/terminal": SINK,
        "/channel/wrapper": hive(edge(".", "./proxy")),
        "/channel/wrapper/proxy": SINK,
    }
    bot = node("bot", "bot@2.0.1", override_params={"bot_token": "${BOT_TOKEN}"})
    inbound = [
        edge(".", "./talker", f"{on('in_turn')} && context.channel == 7"),
        edge(".", "./bot", f"{on('in_reply')} && context.channel == 7"),
    ]
    async with boot(planted(tmp_path, tree)) as colony:
        await commit(colony, add_nodes=[bot, node("talker", "talker")])
        await commit(colony, add_edges=inbound)
        assert await refusal(colony, remove_nodes=[match("./channel")]) == "match_no_hit"
        await commit(
            colony,
            remove_nodes=[match("./channel/terminal"), match("./channel/wrapper/proxy")],
            remove_edges=[cut(".", "./channel"), cut("./channel", "./channel/wrapper")],
        )
        assert await receivers(colony, context={"channel": 7}, route="in_reply") == ["/bot"]
        assert await receivers(colony, context={"channel": 7}, route="in_turn") == ["/talker/brain"]
        assert not any(n.active for n in colony.runtime.topology.subtree("/channel"))
    assert "t0ken" not in (tmp_path / "main/bot/config.json").read_text()


async def test_lift_a_hive_to_a_new_version_and_back(tmp_path):
    inner = hive(edge(".", "./notes", "has(hop.ask)"), edge("./notes", "./out"))
    for version in ("1.0.0", "1.1.0"):
        out = cell("sink", {"edition": version})
        write_template(tmp_path, "desk", {"": inner, "notes": NOTES, "out": out}, version)
    async with boot(planted(tmp_path, {})) as colony:
        await commit(colony, add_nodes=[node("d", "desk@1.0.0")], add_edges=[edge(".", "./d")])
        await remember(colony, "d/notes")
        for reference, parked in (("desk", "/d/out~1.0.0"), ("desk@1.0.0", "/d/out~1.1.0")):
            verdict = await commit(colony, replace_nodes=[match("d", {"template": reference})])
            kept, replaced, *_ = verdict["changes"]
            assert (kept["verdict"], replaced["parked_path"]) == ("kept", parked)
            assert await recalls(colony)


async def test_swap_a_generation_and_back(tmp_path):
    async with boot(planted(tmp_path, {"/": hive(edge(".", "./one")), "/one": SINK})) as colony:
        await commit(colony, swap_nodes=[match("one", node("two", "sink"))])
        assert await receivers(colony) == ["/two"]
        await commit(colony, swap_nodes=[match("two", {"name": "one"})])
        assert await receivers(colony) == ["/one"]
