import json
import shutil
from contextlib import closing

import pytest

from colony.runtime.core.cell_types import CellTypes
from colony.runtime.core.options import Options
from colony.runtime.disk.boot import BootError, check, load, prepare
from colony.runtime.disk.env_report import env_report
from colony.storage.database import open_database
from tests.runtime.rewiring_support import (
    files_under,
    insert,
    store,
    stored_ids,
    write_seed,
    write_shop,
)
from tests.support.colony import Running, boot
from tests.support.databases import opened
from tests.support.trees import cell, edge, hive, write_json, write_template, write_tree

TYPES = {"sink": Running().sink_type()}


def booted(root):
    options = Options(root, cell_types=TYPES)
    layout, settings = prepare(options)
    with closing(open_database(layout.database)) as connection:
        return load(options, layout, settings, CellTypes(TYPES), connection)


def faults_of(root):
    with pytest.raises(BootError) as caught:
        booted(root)
    return caught.value


def places(problems):
    return {(problem.file, problem.key) for problem in problems}


def edit(root, sql, database="colony.db"):
    with opened(root / database) as connection:
        return connection.execute(sql).fetchall()


def ref(template, **keys):
    return {"cell": {"type": "ref", "template": template}, **keys}


def test_a_broken_tree_lists_every_fault_by_file_and_key(tmp_path):
    nodes = {
        "/": hive(edge("./good", "./goood"), edge("./good", "./typo", "hop.a ==")),
        "/good": store(),
        "/typo": cell("stoer"),
        "/params": store(query_timeout_ms="${KEY}"),
        "/token": cell("sink", {"a": ["${UNSET}"]}),
        "/bare": {"cell": {"type": "sink"}, "contract": "none"},
        "/seeded": store(),
        "/damaged": store(),
        "/syntax": {},
        "/export": store(transfer={"base_path": "relative"}),
        "/group": {"cell": {"type": "Hive"}},
        "/colony": hive(),
    }
    write_tree(tmp_path, nodes, {"ttl_notise": True}, {"KEY": "hunter2"})
    write_seed(tmp_path / "main/seeded", '{"schema": {"id": "text"}}\n{"id": }\n')
    (tmp_path / "main/damaged/cell.db").write_bytes(b"not a database" * 100)
    (tmp_path / "main/syntax/config.json").write_text('{\n"cell": {,}}')
    error = faults_of(tmp_path)
    assert places(error.faults) == {
        ("colony.json", "ttl_notise"),
        ("main/config.json", "params.graph.edges[0].to"),
        ("main/config.json", "params.graph.edges[1].condition"),
        ("main/typo/config.json", "cell.type"),
        ("main/params/config.json", "params.query_timeout_ms"),
        ("main/token/config.json", "params.a[0]"),
        ("main/bare/config.json", "contract"),
        ("main/seeded/seed/rows.jsonl", ""),
        ("main/damaged/cell.db", ""),
        ("main/syntax/config.json", ""),
        ("main/export/config.json", "params.transfer.base_path"),
        ("main/group/config.json", "cell.type"),
        ("main/colony/config.json", ""),
    }
    for hint in ("'ttl_notice'?", "'good'?", "'store'?", "line 2", "DanglingEndpoint"):
        assert hint in str(error)
    assert "hunter2" not in str(error)


def test_a_failed_first_boot_stores_nothing_so_the_next_reads_the_tree(tmp_path):
    write_tree(tmp_path, {"/": hive(edge(".", "./a"))})
    faults_of(tmp_path)
    write_tree(tmp_path, {"/": hive(edge(".", "./b")), "/b": store()})
    assert [found.target for found in booted(tmp_path).topology.edges()] == ["/b"]


def test_a_reboot_gives_the_same_topology_whatever_params_graph_says(tmp_path):
    edges = [edge(".", "./db", f"hop.n == {n}", modifier={"delete_hop": ["n"]}) for n in range(20)]
    nodes = {"/": hive(*edges), "/db": store(), "/idle": hive(edge(".", "./a")), "/idle/a": store()}
    first = booted(write_tree(tmp_path, nodes)).topology
    assert not first.nodes["/idle"].active and not first.nodes["/idle/a"].active
    assert booted(tmp_path).topology == first
    write_tree(tmp_path, {"/": hive(edge(".", "./new")), "/new": store()})
    again = booted(tmp_path)
    assert list(again.topology.edges()) == list(first.edges())
    assert "/new" not in again.topology.nodes
    assert [(w.file, w.code) for w in again.warnings] == [
        ("main/new/config.json", "unregistered"),
        ("main/config.json", "source_drift"),
        ("colony.db", "source_drift"),
    ]


def test_a_reboot_reads_params_anew_and_remembers_a_failed_cell(tmp_path):
    cell_id = booted(write_shop(tmp_path)).topology.nodes["/db"].id
    write_json(tmp_path / "main/db/config.json", store(query_timeout_ms=7))
    edit(tmp_path, "UPDATE registry SET status = 'failed' WHERE path = '/db'")
    for _ in range(2):
        again = booted(tmp_path)
        assert again.topology.nodes["/db"].config.params["query_timeout_ms"] == 7
        assert again.failed == {cell_id}


def test_a_missing_header_stops_a_first_boot_and_only_warns_later(tmp_path):
    needy = cell("sink", contract={"consumes": {"hop": {"route": {"type": "string"}}}})
    nodes = {"/": hive(edge("./a", "./b")), "/a": cell("sink"), "/b": needy}
    assert "main/b/config.json" in str(faults_of(write_tree(tmp_path, nodes)))
    booted(write_tree(tmp_path, nodes | {"/b": cell("sink")}))
    [warning] = booted(write_tree(tmp_path, nodes)).warnings
    assert "route" in warning.message


def test_a_cell_is_removed_for_real_by_deleting_its_row_and_folder(tmp_path):
    booted(write_shop(tmp_path))
    shutil.rmtree(tmp_path / "main/sink")
    assert "no cell, hive or slot at /sink" in str(faults_of(tmp_path))
    edit(tmp_path, "DELETE FROM edges WHERE to_path = '/sink'")
    assert [warning.code for warning in booted(tmp_path).warnings] == [
        "folder_missing",
        "source_drift",
    ]
    edit(tmp_path, "DELETE FROM registry WHERE path = '/sink'")
    again = booted(tmp_path)
    assert set(again.topology.nodes) == {"/", "/db"}
    assert [warning.code for warning in again.warnings] == ["source_drift"]


def test_a_hive_is_renamed_by_hand_in_four_places(tmp_path):
    nodes = {"/": hive(edge(".", "./old")), "/old": hive(edge(".", "./db")), "/old/db": store()}
    cell_id = booted(write_tree(tmp_path, nodes)).topology.nodes["/old/db"].id
    (tmp_path / "main/old").rename(tmp_path / "main/new")
    edit(
        tmp_path,
        "UPDATE registry SET path = '/new/db'; DELETE FROM edges;"
        "INSERT INTO edges (from_path, to_path) VALUES ('/', '/new'), ('/new', '/new/db')",
    )
    assert "no row in registry or hive_scopes" in str(faults_of(tmp_path))
    edit(
        tmp_path,
        "DELETE FROM hive_scopes WHERE path = '/old';"
        "INSERT INTO hive_scopes (path, created_at) VALUES ('/new', 0)",
    )
    topology = booted(tmp_path).topology
    assert topology.nodes["/new/db"].id == cell_id
    assert topology.nodes["/new"].active
    assert booted(tmp_path).topology == topology


def test_a_hive_follows_the_cells_that_were_woken_by_hand(tmp_path):
    booted(write_tree(tmp_path, {"/idle": hive(edge(".", "./a")), "/idle/a": store()}))
    edit(
        tmp_path,
        "UPDATE registry SET status = 'active';"
        "INSERT INTO edges (from_path, to_path) VALUES ('/', '/idle')",
    )
    assert booted(tmp_path).topology.nodes["/idle"].active


def test_a_row_spoilt_by_hand_is_named(tmp_path):
    booted(write_shop(tmp_path))
    edit(
        tmp_path,
        "UPDATE registry SET status = 'on' WHERE path = '/db';"
        "INSERT INTO edges (id, from_path, to_path, condition, modifier)"
        " VALUES ('e1', '/', '/db', '1 +', NULL), ('e2', '/', '/db', NULL, '{')",
    )
    assert places(faults_of(tmp_path).faults) == {
        ("colony.db", "registry row /db"),
        ("colony.db", "edges row e1.condition"),
        ("colony.db", "edges row e2"),
    }


def test_a_cell_db_from_a_later_release_stops_the_boot(tmp_path):
    write_shop(tmp_path)
    sql = "CREATE TABLE meta (key, value); INSERT INTO meta VALUES ('schema_version', '2')"
    edit(tmp_path, sql, "main/db/cell.db")
    assert "main/db/cell.db: has schema_version 2" in str(faults_of(tmp_path))


def test_refs_grow_at_the_first_boot_and_merge_with_what_is_there(tmp_path):
    write_shop(tmp_path)
    write_template(tmp_path, "outer", {"": hive(edge(".", "./db")), "db": ref("box@1.0.0")})
    nodes = {
        "/": hive(edge(".", "./shop"), edge(".", "./late")),
        "/shop": ref("outer", override_params={"db": {"query_timeout_ms": 9}}),
        "/shop/extra": ref("box"),
        "/late": ref("box", birth="inactive"),
    }
    first = booted(write_tree(tmp_path, nodes)).topology
    assert first.nodes["/shop/db"].config.params["query_timeout_ms"] == 9
    assert [found.target for found in first.edges_from("/shop")] == ["/shop/db"]
    assert (first.nodes["/late"].active, first.nodes["/late"].dormant) == (False, True)
    assert stored_ids(tmp_path / "main/shop/extra") == ["seeded"]
    assert json.loads((tmp_path / "main/shop/config.json").read_text())["cell"]["type"] == "hive"
    assert {p.name for p in (tmp_path / "templates/local").iterdir()} == {
        "box@1.0.0",
        "outer@1.0.0",
    }
    assert not (tmp_path / ".staging").exists()
    assert booted(tmp_path).topology == first


def test_no_ref_grows_while_any_is_refused(tmp_path):
    nodes = {"/fine": ref("box"), "/unknown": ref("bocks"), "/clash": ref("box")}
    write_tree(write_shop(tmp_path), nodes)
    write_seed(tmp_path / "main/clash")
    before = files_under(tmp_path)
    error = faults_of(tmp_path)
    assert {f.file for f in error.faults} == {"main/unknown/config.json", "main/clash/config.json"}
    assert "would overwrite main/clash/seed/rows.jsonl" in str(error)
    assert files_under(tmp_path) == before


async def test_check_writes_nothing_before_beside_or_after_a_run(tmp_path):
    write_json(write_shop(tmp_path) / "main/grown/config.json", ref("box"))
    options = Options(tmp_path, cell_types=TYPES)

    def checked():
        before = set(tmp_path.rglob("*"))
        report = check(options)
        assert set(tmp_path.rglob("*")) == before
        return report

    assert checked().topology.nodes["/grown"].type == "store"
    async with boot(tmp_path) as colony:
        await colony.call(insert("a"), "/")
        assert checked().topology == colony.runtime.topology
    write_json(tmp_path / "main/db/config.json", store(schema=3))
    assert places(checked().errors) == {("main/db/config.json", "params.schema")}


def test_the_env_report_has_names_only(tmp_path):
    reader = cell("sink", {"a": "${USED} ${GONE} ${OPTIONAL:-x} $${ESCAPED}"})
    write_tree(tmp_path, {"/a": reader, "/b": reader}, env={"USED": "1", "SPARE": "hunter2"})
    assert env_report(Options(tmp_path)).to_json() == {
        "unused": ["SPARE"],
        "missing": [{"name": "GONE", "cells": ["/a", "/b"]}],
    }
