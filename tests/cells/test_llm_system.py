"""The system tree: writes, their gate, seeds, and the prompt and tools that it makes."""

import json

import pytest

from colony.runtime.disk.boot import BootError
from tests.cells.llm_support import failure, llm, stored
from tests.support.colony import boot
from tests.support.openai_server import openai_server
from tests.support.trees import cell, edge, hive, says, write_template, write_tree

HEADER = {"schema": {"slot_path": "text", "value": "json", "updated_at": "int"}}


def leaf(text, **more):
    return {"text": text, **more}


def slots(root):
    return [path for (path,) in stored(root, "SELECT slot_path FROM system ORDER BY 1")]


def prompts(model):
    firsts = (request.json["messages"][0] for request in model.requests)
    return [first["content"].split("\n\n") if first["role"] == "system" else [] for first in firsts]


def write_seed(folder, *rows, newline="\n", encoding="utf-8"):
    (folder / "seed").mkdir(parents=True)
    text = "".join(json.dumps(row) + "\n" for row in rows)
    (folder / "seed/system.jsonl").write_text(text, encoding=encoding, newline=newline)


async def test_the_prompt_follows_the_order_and_then_the_alphabet(tmp_path):
    tree = {
        "b": {"z": leaf("b.z"), "a": {"deep": leaf("b.a.deep")}, "a-": leaf("b.a-"), "n": 5},
        "a": leaf("a"),
        "empty": leaf(""),
        "y": leaf("y"),
        "z": leaf("z", source="kept"),
        "tools": {name: leaf(json.dumps({"name": name})) for name in ("two", "one")},
    }
    async with llm(tmp_path, system_order=["z", "tools", "absent", "y"]) as (colony, model):
        assert await colony.send({"system": tree}) == []
        await colony.call(says("hi") | {"system": {"a": leaf("new a")}})
    assert prompts(model) == [["z", "y", "new a", "b.a.deep", "b.a-", "b.z"]]
    assert model.requests[0].json["tools"] == [{"name": "one"}, {"name": "two"}]
    ((value,),) = stored(tmp_path, "SELECT value FROM system WHERE slot_path = 'z'")
    assert json.loads(value) == tree["z"]


async def test_replace_clears_a_path_and_what_is_below_it(tmp_path):
    tree = {"a_": {"x": leaf("1"), "y": {"z": leaf("2")}}, "a_b": leaf("3"), "ab": {"x": leaf("4")}}
    async with llm(tmp_path) as (colony, _):
        for system, expected in [
            (tree, ["a_.x", "a_.y.z", "a_b", "ab.x"]),
            ({"$replace": False}, ["a_.x", "a_.y.z", "a_b", "ab.x"]),
            ({"a_": {"$replace": True, "n": leaf("5")}}, ["a_.n", "a_b", "ab.x"]),
            ({"ab": leaf("6") | {"$replace": True}, "a_b": {"$replace": True}}, ["a_.n", "ab"]),
            ({"$replace": True, "only": leaf("7")}, ["only"]),
        ]:
            assert await colony.send({"system": system}) == []
            assert slots(tmp_path) == expected


async def test_a_refused_write_changes_nothing_and_calls_nobody(tmp_path):
    limits = {"system_writable": ["notes"], "system_max_slots": 2, "system_max_leaf_bytes": 21}
    async with llm(tmp_path, **limits) as (colony, model):
        await colony.send({"system": {"notes": {"a": leaf("é" * 5), "b": leaf("b")}}})
        before = stored(tmp_path, "SELECT * FROM system")
        assert len(before) == 2
        for system, cause in [
            ({"notes": {"a": leaf("x")}, "notes2": leaf("x")}, "system.notes2 is outside"),
            ({"$replace": True}, "system is outside system_writable"),
            ({"notes": {"a": leaf("é" * 6)}}, "system.notes.a has 23 bytes"),
            ({"notes": {"a": leaf("x"), "c": leaf("x")}}, "would have 3 slots"),
            ({"notes": {"$replace": 1}}, "$replace must be true or false"),
            ({"notes": {"a": leaf("x", **{"$merge": True})}}, "unknown key $merge"),
            ({"notes": {"a": leaf(["x"])}}, "text must be a string"),
        ]:
            reply = await colony.call(says("hi") | {"system": system})
            code, error = failure(reply)
            assert (code, error["source"], reply.text) == ("invalid_input", "parse", "hi")
            assert cause in error["detail"]
            assert stored(tmp_path, "SELECT * FROM system") == before
        assert model.requests == stored(tmp_path, "SELECT * FROM last_input") == []
        await colony.call(says("hi") | {"system": {"notes": {"$replace": True, "c": leaf("c")}}})
    assert prompts(model) == [["c"]]


async def test_a_broken_tool_is_named(tmp_path):
    async with llm(tmp_path) as (colony, model):
        for tool in (leaf("{"), leaf("[]"), {"nested": leaf("{}")}):
            system = {"tools": {"$replace": True, "calc": tool}}
            code, error = failure(await colony.call(says("hi") | {"system": system}))
            assert (code, error["source"]) == ("provider_error", "translate")
            assert error["detail"].startswith("system.tools.calc: ")
    assert model.requests == []


async def test_an_imported_leaf_that_cannot_be_used_is_named(tmp_path):
    schema = {"slot_path": "text", "value": "text", "updated_at": "int"}
    async with llm(tmp_path) as (colony, _):
        for value in ("plain words", json.dumps(leaf("x", text_id="y"))):
            await colony.send({"system": {"$replace": True}})
            rows = [{"slot_path": "odd", "value": value, "updated_at": 0}]
            part = {"operation": "import", "table": "system", "schema": schema, "rows": rows}
            await colony.call({"transfer": part})
            code, error = failure(await colony.call(says("hi")))
            assert (code, error["detail"].split()[0]) == ("provider_error", "system.odd")


async def test_a_seed_is_loaded_once_and_passes_no_gate(tmp_path):
    rows = [
        {"slot_path": "identity", "value": leaf("Sei höflich.")},
        {"slot_path": "exported", "value": json.dumps(leaf("As an export has it."))},
    ]
    write_seed(tmp_path / "main/cell", HEADER, *rows, newline="\r\n", encoding="utf-8-sig")
    async with openai_server(default="ok") as model:
        params = {"base_url": model.url, "system_max_slots": 1, "system_writable": ["exported"]}
        async with llm(tmp_path, **params) as (colony, _):
            await colony.call(says("hi"))
            await colony.send({"system": {"exported": {"$replace": True}}})
        async with boot(tmp_path) as colony:
            await colony.call(says("hi"))
    assert prompts(model) == [["As an export has it.", "Sei höflich."], ["Sei höflich."]]


async def test_a_template_brings_its_seed(tmp_path):
    async with openai_server("ok") as model:
        folder = write_template(tmp_path, "brain", {"": cell("llm", model.params())})
        write_seed(folder, HEADER, {"slot_path": "a", "value": leaf("Seeded."), "updated_at": 0})
        async with boot(write_tree(tmp_path, {"/": hive(), "/sink": cell("sink")})) as colony:
            nodes = [{"name": "cell", "template": "brain"}]
            verdict = await colony.mutate({"add_nodes": nodes, "add_edges": [edge("cell", "sink")]})
            assert verdict["mutation"]["outcome"] == "committed", verdict
            await colony.call(says("hi"))
    assert prompts(model) == [["Seeded."]]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"schema": {"slot": "text"}}], "must name the column slot_path"),
        ([HEADER, {"slot_path": "", "value": leaf("x")}], "row 1: slot_path"),
        ([HEADER, {"slot_path": "a", "value": "Be brief."}], "row 1 (a): value must be like"),
        ([HEADER, {"slot_path": "a", "value": leaf("x", text_id="y")}], "text_id"),
    ],
)
async def test_a_bad_seed_stops_the_boot(tmp_path, rows, cause):
    write_seed(tmp_path / "main/cell", *rows)
    with pytest.raises(BootError) as refusal:
        async with llm(tmp_path):
            pass
    assert "seed/system.jsonl" in str(refusal.value)
    assert cause in str(refusal.value)
    assert not (tmp_path / "main/cell/cell.db").exists()
