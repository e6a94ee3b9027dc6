import json

import pytest

from colony.cell import Invalid
from colony.runtime.transfer.slot import check_transfer_params
from tests.cells.store_support import NOTES, boot_guarded, boot_store, column, fill, raw_db
from tests.support.colony import boot_cell
from tests.support.trees import cell

FORMAT = "meclaw-cell-export/1"
SCHEMA = {"id": "text", "n": "int", "body": "text", "tags": "text"}
PART = {"table": "notes", "schema": SCHEMA, "key": ["id"], "rows": [{"id": "new"}]}


async def transfer(colony, operation, cell="/cell", **slot):
    return await colony.call({"messages": [], "transfer": {"operation": operation, **slot}}, cell)


async def code(colony, operation, **slot):
    reply = await transfer(colony, operation, **slot)
    assert "finish_reason" not in reply.hop
    return reply.hop.get("error_code")


async def test_an_export_imports_into_another_store_and_only_adds(tmp_path):
    async with boot_store(tmp_path / "a", fts={"notes": ["body"]}) as colony:
        await fill(colony, [{"id": "b", "n": 1.5, "body": "gardens", "tags": [1]}, {"id": "1"}])
        listed = await transfer(colony, "export")
        assert listed.json == {"format": FORMAT, "tables": ["notes", "system"]}
        export = await transfer(colony, "export", table="notes", key=["id"])
    assert (export.hop["operation"], export.hop["rows_affected"]) == ("export", 2)
    rows = [
        dict.fromkeys(SCHEMA) | {"id": "1"},
        {"id": "b", "n": 1.5, "body": "gardens", "tags": "[1]"},
    ]
    assert export.json == PART | {"format": FORMAT, "rows": rows}
    assert export.text == json.dumps(export.json, sort_keys=True, separators=(",", ":"))
    async with boot_store(tmp_path / "b", fts={"notes": ["body"]}) as colony:
        await fill(colony, [{"id": 1, "body": "mine"}])
        part = export.json | {"rows": [*rows, {"id": "b", "body": "later"}, {"id": 1}]}
        first = await transfer(colony, "import", **part)
        counts = {"rows_in_part": 4, "rows_written": 1, "rows_skipped": 3}
        assert first.json == {"format": FORMAT, "table": "notes", **counts}
        assert (await transfer(colony, "import", **part)).hop["rows_affected"] == 0
        assert await column(colony, "body") == ["mine", "gardens"]
        assert await column(colony, operation="search", match="garden") == ["b"]


async def test_a_refused_import_changes_nothing(tmp_path):
    async with boot_store(tmp_path) as colony:
        for change, expected in [
            ({"key": None}, "invalid_input"),
            ({"rows": [{"id": "a"}, {"n": 1}]}, "invalid_input"),
            ({"rows": [1]}, "invalid_input"),
            ({"table": "params"}, "unknown_table"),
            ({"table": "_colony_receipts"}, "unknown_table"),
            ({"key": ["x"]}, "unknown_column"),
            ({"schema": {"id": "text"}}, "import_schema_drift"),
            ({"schema": SCHEMA | {"x": "text"}}, "import_schema_drift"),
        ]:
            assert await code(colony, "import", **PART | change) == expected, change
        slot = {"slot_path": "a", "value": "1", "updated_at": 1}
        part = {"table": "system", "schema": slot, "rows": [slot, {"slot_path": "b"}]}
        assert await code(colony, "import", **part) == "sql_error"
        assert await column(colony) == await column(colony, "value", "system") == []
        assert await code(colony, "move") == "invalid_input"
        reply = await colony.call({"messages": [], "transfer": "export"})
        assert (reply.hop["operation"], reply.hop["error_code"]) == ("transfer", "invalid_input")


async def test_a_folder_carries_every_table_and_bytes_stay_bytes(tmp_path):
    params = {"transfer": {"base_path": str(tmp_path)}}
    for name in "ab":
        with raw_db(tmp_path / name) as db:
            db.execute("CREATE TABLE files (name TEXT PRIMARY KEY, content BLOB)")
            if name == "a":
                db.execute("INSERT INTO files VALUES ('f', x'00ff')")
    async with boot_store(tmp_path / "a", **params) as colony:
        await fill(colony, [{"id": "a"}, {"id": "b"}])
        export = await transfer(colony, "export", to="./out/1")
    assert export.json["rows"] == {"files": 1, "notes": 2, "system": 0}
    assert (export.json["cell"], export.json["seed_dir"]) == ("/cell", "out/1/seed")
    assert sorted(path.name for path in (tmp_path / "out/1/seed").iterdir()) == [
        "export_final.json",
        "files.jsonl",
        "notes.jsonl",
        "system.jsonl",
    ]
    async with boot_store(tmp_path / "b", **params) as colony:
        source = {"from": "out/1"}
        for slot in ({}, {"keys": {"notes": ["id"], "x": ["id"]}}, {"key": ["id"], "keys": {}}):
            assert await code(colony, "import", **source, **slot) == "invalid_input"
        assert await column(colony, "name", "files") == []
        reply = await transfer(colony, "import", **source, keys={"notes": ["id"]})
        assert [table["rows_written"] for table in reply.json["tables"]] == [1, 2, 0]
        assert reply.json["rows_written"] == reply.hop["rows_affected"] == 3
    with raw_db(tmp_path / "b") as db:
        assert db.execute("SELECT content FROM files").get == b"\0\xff"


async def test_paths_stay_below_the_base(tmp_path):
    base, elsewhere = tmp_path / "base", tmp_path / "elsewhere"
    async with boot_store(tmp_path / "a") as colony:
        assert await code(colony, "export", to="out") == "transfer_path_out_of_bounds"
    async with boot_store(tmp_path / "b", transfer={"base_path": str(base)}) as colony:
        assert await code(colony, "export", to="../x") == "transfer_path_out_of_bounds"
        assert await code(colony, "export", to="out") == "transfer_io_error"
        (base / "bad/seed").mkdir(parents=True)
        elsewhere.mkdir()
        (base / "link").symlink_to(elsewhere)
        (base / "bad/seed/notes.jsonl").write_text('{"schema":{"id":"text"}}\n[]')
        (base / "bad/seed/system.jsonl").symlink_to(elsewhere / "file")
        for path in ("a/../..", str(elsewhere), "link", "link/deeper"):
            assert await code(colony, "export", to=path) == "transfer_path_out_of_bounds"
        for slot, expected in [
            ({"from": "bad", "table": "system"}, "transfer_path_out_of_bounds"),
            ({"from": "bad", "table": "../../x"}, "transfer_path_out_of_bounds"),
            ({"from": "bad", "table": "absent"}, "transfer_io_error"),
            ({"from": "absent"}, "transfer_io_error"),
            ({"from": "bad"}, "transfer_seed_malformed"),
            ({"from": 1}, "invalid_input"),
        ]:
            assert await code(colony, "import", **slot) == expected, slot
    assert list(elsewhere.iterdir()) == []


async def test_the_contract_can_forbid_transfers_or_imports_from_outside(tmp_path):
    exempt = cell("store", {"schema": NOTES}, {"transfer": "none"})
    async with boot_cell(tmp_path / "a", exempt) as colony:
        assert await code(colony, "export") == await code(colony, "move") == "transfer_exempt"
    internal = cell("store", {"schema": NOTES}, {"write_surface": "internal"})
    async with boot_guarded(tmp_path / "b", internal) as colony:
        assert await code(colony, "import", cell="/owner") == "write_denied"
        assert await code(colony, "import", cell="/own/cell", **PART) == "write_denied"
        assert await code(colony, "export", cell="/owner") is None
        reply = await transfer(colony, "import", "/own/friend", **PART)
        assert (reply.hop["rows_affected"], reply.message.sender) == (1, "/own/friend")


@pytest.mark.parametrize("given", [{"base_path": "relative"}, {"base_path": 1}, "/srv"])
def test_the_base_must_be_an_absolute_path(given):
    with pytest.raises(Invalid, match=r"^transfer"):
        check_transfer_params({"transfer": given})
