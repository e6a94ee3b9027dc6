"""Legal input cannot take the daemon down, and damage to its files is never silent."""

import json
import os

import apsw
import pytest
import structlog.testing
import trio

from colony.cel import compile_expression
from colony.cel.budget import meter
from colony.model.address import ROOT
from colony.model.edge import Edge
from colony.model.json import MAX_CONTAINERS, MAX_VALUES, TooManyContainers, loads
from colony.model.topology import Topology
from colony.mutation.graph import Graph
from colony.routing import router
from colony.runtime.admin import wal
from colony.runtime.admin.retention import trim
from colony.runtime.delivery import ingress
from colony.runtime.rewiring.verdicts import Origin
from colony.runtime.supervision import handling
from colony.storage import reading
from colony.storage.archive import ArchiveError
from colony.storage.database import DatabaseError
from colony.storage.journal import JournalEntry, JournalFailed, JournalUnavailable
from colony.storage.lease import LeaseError, lease
from tests.runtime.calling import Clock, ask, kind, node, start
from tests.support.colony import boot, boot_cell
from tests.support.daemon import serve
from tests.support.trees import cell, edge, hive, says, tool_call

ITEMS = str(list(range(60)))
COSTLY = f"{ITEMS}.exists(a, {ITEMS}.exists(b, {ITEMS}.exists(c, a + b + c < -%d)))"
SINK = {"/sink": cell("sink")}
STORE = cell("store", {"schema": {"rows": {"text": "text"}}})


def fanning(count, **keys):
    edges = ({"from": ".", "to": "./sink", "condition": f"{n} >= 0", **keys} for n in range(count))
    return {"/": hive(*edges), **SINK}


async def codes(colony):
    return [row["error_code"] for row in await colony.dead_letters()]


async def test_costly_edges_share_one_budget_for_an_emission_and_one_for_a_batch(tmp_path):
    nodes = {"/": hive(*(edge(".", "./sink", COSTLY % n) for n in range(1, 21))), **SINK}
    async with start(tmp_path, nodes, {}) as colony, serve(colony) as http:
        await colony.send(says("hi"), "/")
        assert await codes(colony) == ["routing_too_costly"]
        lines = (json.dumps({"target": "/", "body": says("hi")}) + "\n") * 1000
        headers = {"content-type": "application/x-ndjson"}
        refused = await http.post("/messages", content=lines, headers=headers)
        assert (refused.status_code, refused.json()["error"]) == (413, "too_many_lines")
        assert len(await codes(colony)) == 1


def test_adding_edges_beside_many_standing_ones_looks_at_those_once():
    edges = [Edge(str(n), ROOT, ROOT, f"hop.n == {n}") for n in range(200)]
    graph, before = Graph(Topology().changed(add_edges=edges[:100])), meter.spent
    assert [graph.add_edge(each) for each in edges[100:]] == edges[100:]
    assert 100 <= meter.spent - before < 200


def test_long_expressions_do_not_push_short_ones_out_of_the_cache():
    short, long = compile_expression("1 > 0"), compile_expression("1 > 0".ljust(300))
    for spaces in range(600):
        compile_expression("true".ljust(300 + spaces))
    assert compile_expression("1 > 0") is short
    assert compile_expression("1 > 0".ljust(300)) is not long


def test_brackets_count_only_outside_strings():
    text = '[{\\"' * MAX_CONTAINERS
    assert loads(json.dumps([text, [], text + "\\"]).encode())[0] == text
    with pytest.raises(TooManyContainers):
        loads(json.dumps(['"', *[[]] * MAX_CONTAINERS]).encode())


def test_commas_count_only_outside_strings():
    text = ',:"' * (MAX_VALUES // 3)
    assert loads(json.dumps([text, "\\", text])) == [text, "\\", text]
    with pytest.raises(TooManyContainers):
        loads(f'["a,", {"0," * MAX_VALUES}0]')


async def test_json_inside_a_tool_call_or_an_upload_is_bounded_too(tmp_path):
    many = {"messages": [], "x": [[]] * MAX_CONTAINERS}
    async with boot_cell(tmp_path, STORE) as colony, serve(colony) as http:
        assert str(MAX_CONTAINERS) in (await colony.call(tool_call(many))).text
        file = {"file": ("a.json", json.dumps(many), "application/json")}
        uploaded = await http.post("/messages", data={"target": "/cell"}, files=file)
        pointer = {"messages_id": uploaded.json()["attachments"][0]["blob_id"]}
        await colony.send({"messages": [pointer]}, "/cell")
        assert "blob_unavailable" in await codes(colony)


async def test_the_emissions_for_one_message_are_bounded_in_number_and_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(handling, "MAX_EMISSIONS", 5)
    monkeypatch.setattr(handling, "MAX_DELIVERY_STEPS", 2)

    async def handle(cell, delivery):
        return [ask("hi")] * delivery.message.hop["count"]

    nodes = {"/": hive(edge("./many", "./sink")), "/many": node("many"), **SINK}
    async with start(tmp_path, nodes, {"many": kind(handle)}) as colony:
        for count, dead in ((6, 1), (5, 3)):
            await colony.send(says("hi"), "/many", hop={"count": count})
            assert await codes(colony) == ["fan_out_exceeded"] * dead
        assert len(await colony.rows("SELECT 1 FROM message_log WHERE to_path = '/sink'")) == 3


async def test_the_steps_of_a_line_that_fans_out_too_far_count_for_its_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(router, "MAX_STEPS", 10)
    monkeypatch.setattr(ingress, "MAX_BATCH_STEPS", 50)
    async with start(tmp_path, fanning(20), {}) as colony, serve(colony) as http:
        lines = (json.dumps({"target": "/", "body": says("hi")}) + "\n") * 10
        headers = {"content-type": "application/x-ndjson"}
        refused = await http.post("/messages", content=lines, headers=headers)
        assert (refused.status_code, refused.json()["error"]) == (413, "too_many_lines")


async def test_an_agent_whose_offers_cost_too_much_to_find_says_so(tmp_path):
    costly = (edge("./agent", "./rows", COSTLY % n, call=True) for n in range(1, 21))
    nodes = {"/": hive(*costly, edge("./agent", "./sink")), "/agent": cell("agent"), "/rows": STORE}
    async with start(tmp_path, nodes | SINK, {}) as colony:
        await colony.send(says("hi"), "/agent", context={"channel": "c"})
        [turn] = await colony.rows("SELECT error_code, answer FROM turns")
        assert turn["error_code"] == "routing_too_costly"
        assert "call edges" in turn["answer"]


async def test_too_many_containers_and_huge_headers_are_refused(tmp_path):
    async with start(tmp_path, fanning(1), {}) as colony, serve(colony) as http:
        post = {"target": "/", "body": says("hi")}
        for more, error in (
            ({"body": {"messages": [], "x": [[]] * MAX_CONTAINERS}}, "payload_too_large"),
            ({"headers": {"x": "y" * 2**21}}, "headers_too_large"),
        ):
            refused = await http.post("/messages", json=post | more)
            assert (refused.status_code, refused.json()["error"]) == (413, error)
        assert await colony.rows("SELECT 1 FROM message_log") == []


async def test_a_script_that_prints_too_many_containers_gets_an_error(tmp_path):
    script = f"print('{{\"messages\": [], \"x\": [' + '[],' * {MAX_CONTAINERS} + '0]}}')"
    async with boot_cell(
        tmp_path, cell("code", {"runner": "python3", "script_inline": script})
    ) as colony:
        answer = await colony.call(says("hi"))
        assert answer.hop["error_code"] == "invalid_json"
        assert str(MAX_CONTAINERS) in answer.text


@pytest.mark.parametrize(
    "nodes", [fanning(400), fanning(1, modifier={"set_hop": {"copy": "context.big"}})]
)
async def test_headers_that_grow_or_fan_out_too_far_are_one_dead_letter(tmp_path, nodes):
    async with start(tmp_path, nodes, {}) as colony:
        await colony.send(says("hi"), "/", context={"big": "x" * 200_000})
        assert await codes(colony) == ["message_too_large"]
        assert await colony.rows("SELECT 1 FROM message_log") == []


async def test_a_page_of_the_log_is_bounded_in_bytes_and_says_where_to_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_PAGE_BYTES", 3000)
    async with start(tmp_path, fanning(9), {}) as colony, serve(colony) as http:
        await colony.send(says("x" * 1000), "/")
        sizes, query = [], {}
        while query is not None:
            page = (await http.get("/colony/messages", params=query)).json()
            sizes.append(len(page["messages"]))
            query = page["next"] and {f"before_{key}": at for key, at in page["next"].items()}
        assert sizes == [3, 3, 3, 1]
        assert (await http.get("/colony/trace")).json()["truncated"] is True


async def test_a_refused_mutation_costs_little_and_is_trimmed(tmp_path):
    clock = Clock()
    async with start(tmp_path, fanning(1), {}, {"retention_days": 1}, clock=clock) as colony:
        runtime = colony.runtime
        verdict = await runtime.rewirer.submit({"diff": {"x" * 2**20: []}}, Origin(agent="eve"))
        assert verdict.outcome == "rejected"
        [row] = await colony.rows("SELECT * FROM mutation_log")
        assert len(json.dumps(row)) < 20_000
        clock.time += 2 * 86_400
        await trim(runtime.services, runtime.traces, runtime.backups.lock)
        assert await colony.rows("SELECT 1 FROM mutation_log") == []


def test_deleting_the_lock_file_lets_no_second_daemon_in(tmp_path):
    with lease(tmp_path):
        (tmp_path / "colony.lock").unlink()
        with pytest.raises(LeaseError, match="already running"), lease(tmp_path):
            pass


async def test_an_unexpected_error_in_the_journal_is_logged_and_ends_the_colony(tmp_path):
    with structlog.testing.capture_logs() as logs, pytest.raises(JournalFailed, match="UNIQUE"):
        async with start(tmp_path, fanning(1), {}) as colony:
            await colony.send(says("hi"), "/")
            entry = JournalEntry(lambda _: None)
            entry.deliveries += (7, "cell", 0, 0, None) * 2
            colony.runtime.journal.submit(entry)
            with trio.CancelScope(shield=True), pytest.raises(JournalUnavailable):
                await colony.rows("SELECT 1")
            await trio.sleep_forever()
    assert "journal_failed" in [entry["event"] for entry in logs]


async def test_a_backup_of_a_damaged_database_fails_and_names_it(tmp_path):
    root, row = tmp_path / "root", {"text": "x" * 1000}
    async with boot_cell(root, STORE) as colony:
        for _ in range(40):
            await colony.call(tool_call({"operation": "insert", "table": "rows", "row": row}))
    async with boot(root) as colony:
        with (root / "main/cell/cell.db").open("r+b") as file:
            file.seek(-3 * 4096, os.SEEK_END)
            file.write(b"\xff" * 8192)
        with pytest.raises(ArchiveError, match=r"main/cell/cell\.db is damaged"):
            await colony.runtime.backups.write(tmp_path / "copy")


async def test_an_emptied_database_stops_the_boot(tmp_path):
    async with start(tmp_path, fanning(1), {}):
        pass
    (tmp_path / "colony.db").write_bytes(b"")
    with pytest.raises(DatabaseError, match=r"colony\.db: is empty"):
        async with boot(tmp_path):
            pass


async def test_a_large_body_is_refused_while_the_root_is_elsewhere(tmp_path):
    async with start(tmp_path / "root", fanning(1), {}) as colony:
        (tmp_path / "root").rename(tmp_path / "moved")
        with pytest.raises(JournalUnavailable):
            await colony.post(says("x" * 100_000), "/")
        (tmp_path / "moved").rename(tmp_path / "root")
        assert len((await colony.call(says("x" * 100_000), "/")).text) == 100_000


async def test_a_log_that_a_reader_kept_growing_is_warned_of_and_shrinks(tmp_path, monkeypatch):
    monkeypatch.setattr(wal, "LARGE_BYTES", 100_000)
    database = tmp_path / "colony.db"
    async with start(tmp_path, fanning(1), {}) as colony:
        reader = apsw.Connection(str(database))
        reader.execute("BEGIN; SELECT count(*) FROM message_log").fetchall()
        for _ in range(5):
            await colony.send(says("x" * 50_000), "/")
        with structlog.testing.capture_logs() as logs:
            warned_at = wal.check_wal(database, 0)
        assert [entry["event"] for entry in logs] == ["wal_growing"]
        reader.close()
        wal.check_wal(database, warned_at)
        assert (tmp_path / "colony.db-wal").stat().st_size == 0
