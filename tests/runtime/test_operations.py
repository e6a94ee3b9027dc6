import json
import os
import stat
import subprocess
import sys
import time

import pytest
import trio
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from colony.model.ids import new_id
from colony.runtime.admin.retention import DAY, trim
from colony.storage.archive import ArchiveError, restore
from colony.storage.database import DatabaseError
from colony.storage.lease import LeaseError
from colony.surface.spans import export_spans
from tests.runtime.probe import boot_probe, supervisor_of
from tests.support.colony import boot, boot_cell
from tests.support.daemon import Daemon, run_colony
from tests.support.databases import opened
from tests.support.loopback import response, serve_raw
from tests.support.trees import cell, edge, hive, says, tool_call, write_template, write_tree

STORE = cell("store", {"schema": {"rows": {"n": "int"}}})
SELECT = tool_call({"operation": "select", "table": "rows", "columns": ["n"]})


def insert(number):
    return tool_call({"operation": "insert", "table": "rows", "row": {"n": number}})


async def test_backup_under_traffic_holds_each_logged_insert_once(tmp_path):
    accepted = []

    async def traffic():
        while True:
            for _ in range(20):
                trace_id = await colony.post(insert(len(accepted)))
                accepted.append(trace_id)
            await colony.settle(accepted[-10])

    async with boot_cell(tmp_path / "live", STORE) as colony, trio.open_nursery() as nursery:
        nursery.start_soon(traffic)
        for copy in "abc":
            await colony.next(lambda heard: heard.message.trace_id in accepted[-15:])
            await colony.runtime.backups.write(tmp_path / copy)
        nursery.cancel_scope.cancel()
    for copy in "abc":
        restore(tmp_path / copy, tmp_path / f"restored-{copy}")
        async with boot(tmp_path / f"restored-{copy}") as colony:
            [logged] = await colony.rows(
                "SELECT count(*) AS n FROM message_log WHERE to_path = '/cell'"
            )
            assert [row["n"] for row in (await colony.call(SELECT)).json] == list(
                range(logged["n"])
            )


def test_backup_and_restore_commands_keep_templates_history_and_secrets_private(tmp_path):
    root = write_tree(tmp_path / "live", {}, env={"KEY": "hunter2"})
    write_template(root, "box", {"": STORE})
    with Daemon(root) as daemon:
        daemon.mutate({"add_nodes": [{"name": "one", "template": "box"}]})
        daemon.post("/one", insert(1), wait=60)
        assert run_colony("backup", tmp_path / "copy", "--api", daemon.api).returncode == 0
        assert "not empty" in run_colony("backup", tmp_path / "copy", "--api", daemon.api).stderr
    [line] = [line for line in (root / "log.jsonl").read_text().splitlines() if "backup_w" in line]
    assert json.loads(line)["path"] == str(tmp_path / "copy")
    for private in (tmp_path / "copy", root / "colony.db", root / "main/one/cell.db"):
        assert stat.S_IMODE(private.stat().st_mode) & 0o077 == 0
    assert run_colony("backup", tmp_path / "cold", "--root", root).returncode == 0
    root.rename(tmp_path / "gone")
    assert run_colony("restore", tmp_path / "copy", tmp_path / "back").returncode == 0
    with Daemon(tmp_path / "back") as daemon:
        verdict = daemon.mutate({"add_nodes": [{"name": "two", "template": "box"}]})
        assert verdict["mutation"].get("graph_version") == 2, verdict
    (tmp_path / "cold/main/one/cell.db").write_bytes(b"")
    with pytest.raises(ArchiveError, match=r"has changed since it was made: main/one/cell\.db"):
        restore(tmp_path / "cold", tmp_path / "never")


async def test_backup_takes_whatever_lies_in_a_tree(tmp_path):
    nodes = {"/": hive(), "/users.db": STORE}
    main = write_tree(tmp_path / "live", nodes) / "main"
    outside = write_tree(tmp_path / "outside", {"/": STORE})
    (main / "linked").symlink_to(outside / "main")
    (main / "elsewhere").symlink_to(outside)
    (main / "loop").symlink_to(".")
    (main / "Thumbs.db").write_text("no database " * 99)
    os.mkfifo(main / "pipe")
    async with boot(tmp_path / "live") as colony:
        for store in ("/users.db", "/linked"):
            await colony.send(insert(7), store)
        await colony.runtime.backups.write(tmp_path / "copy")
    restore(tmp_path / "copy", tmp_path / "back")
    back = tmp_path / "back/main"
    assert {path.name for path in back.iterdir() if path.is_symlink()} == {"elsewhere", "loop"}
    assert (back / "Thumbs.db").read_text() == "no database " * 99
    for store in ("users.db", "linked"):
        assert (back / store / "config.json").is_file()
        with opened(back / store / "cell.db") as connection:
            assert connection.execute("SELECT n FROM rows").get == 7


async def test_retention_trims_only_finished_traces_and_unnamed_blobs(tmp_path):
    ahead = [0]
    nodes = {"/": hive(), "/sink": cell("sink"), "/stuck": cell("sink")}
    write_tree(tmp_path, nodes, {"retention_days": 2, "blob_inline_max_bytes": 200})
    async with boot(tmp_path, clock=lambda: time.time() + ahead[0]) as colony:
        runtime, shared = colony.runtime, new_id()
        runtime.services.blobs.write(shared, json.dumps(says("shared")).encode())
        await runtime.supervisors.set_paused(supervisor_of(colony, "/stuck").node, True)
        await colony.send(says("old " * 99), "/sink")
        await colony.send(says("dead " * 99), "/nowhere")
        unfinished = await colony.post(says("waiting " * 99), "/stuck")
        ahead[0] = 3 * DAY
        [recent] = await colony.send({"messages": [{"messages_id": shared}]}, "/sink")
        await trim(runtime.services, runtime.traces, runtime.backups.lock)
        left = await colony.rows("SELECT trace_id FROM message_log ORDER BY seq")
        assert [row["trace_id"] for row in left] == [unfinished, recent.message.trace_id]
    blobs = [
        json.loads(p.read_text()) for p in (tmp_path / "blobs").iterdir() if "meta" not in p.name
    ]
    assert sorted(b["messages"][0]["text"].split()[0] for b in blobs) == [
        "dead",
        "shared",
        "waiting",
    ]


async def test_a_retention_longer_than_all_time_keeps_everything(tmp_path):
    async with boot_probe(tmp_path, settings={"retention_days": 1e15}) as colony:
        heard = await colony.call(says("hi"))
        await trim(colony.runtime.services, colony.runtime.traces, colony.runtime.backups.lock)
        assert len(await colony.trace(heard.message.trace_id)) == 2


STUCK = """
import sys, threading, trio
from colony.model.settings import Settings
from colony.runtime.admin.watchdog import watchdog
import structlog

tripped = threading.Event()
def note(_, __, event):
    print(event["event"], event["frames"], flush=True)
    if sys.argv[1] == "log-only":
        tripped.set()
    raise structlog.DropEvent
structlog.configure(processors=[note])

async def stuck_here():
    with watchdog(Settings(watchdog_period_ms=1, watchdog_on_trip=sys.argv[1])):
        tripped.wait(60)
trio.run(stuck_here)
"""


@pytest.mark.parametrize(("action", "code"), [("exit", 1), ("log-only", 0)])
def test_watchdog_names_where_the_loop_is_stuck(action, code):
    result = subprocess.run([sys.executable, "-c", STUCK, action], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (code, "")
    assert "watchdog_tripped" in result.stdout
    assert "stuck_here" in result.stdout


STARVED = """
import hashlib, os, threading, time, trio
from colony.model.settings import Settings
from colony.runtime.admin.watchdog import watchdog

def work(seconds):
    block, end = bytes(100_000), time.thread_time() + seconds
    while time.thread_time() < end:
        hashlib.sha256(block)

async def main():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    threading.Thread(target=work, args=[60], daemon=True).start()
    with watchdog(Settings(watchdog_threshold=1, watchdog_period_ms=50)):
        os.nice(10)  # On Linux, this thread alone now gets a tenth of the CPU.
        work(0.1)

trio.run(main)
"""


def test_watchdog_spares_a_loop_that_only_waits_for_a_cpu():
    result = subprocess.run([sys.executable, "-c", STARVED], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_watchdog_gets_its_line_into_the_log_before_it_exits():
    logged = STUCK.replace(
        "trio.run(stuck_here)",
        "from colony.surface.logs import Levels, logging_to, stderr_sink\n"
        "with logging_to([stderr_sink(Levels.parse('error'))]): trio.run(stuck_here)",
    )
    result = subprocess.run([sys.executable, "-c", logged, "exit"], capture_output=True, text=True)
    assert (result.returncode, "watchdog_tripped" in result.stderr) == (1, True)


async def test_spans_follow_a_trace_and_hold_no_text(tmp_path, monkeypatch):
    async with serve_raw(response(b"", 200)) as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        async with (
            boot_probe(tmp_path) as colony,
            export_spans(colony.runtime.dispatcher),
        ):
            heard = await colony.call(says("private"), context={"user": "private"})
            await colony.send(says("private"), "/nowhere")
    sent = b"".join(request.body for request in collector.requests)
    exported = ExportTraceServiceRequest.FromString(sent).resource_spans
    spans = {span.name: span for each in exported for span in each.scope_spans[0].spans}
    assert spans["/sink"].parent_span_id == spans["/cell"].span_id
    assert spans["/sink"].trace_id.hex() == heard.message.trace_id.replace("-", "")
    assert spans["dead letter /nowhere"].status.message == "unresolved_path"
    assert b"private" not in sent


FOREIGN = """
CREATE TABLE registry (path TEXT PRIMARY KEY, cell_id TEXT, cell_type TEXT, status TEXT,
    created_at INTEGER, updated_at INTEGER, template TEXT, template_version TEXT,
    instantiated_at INTEGER, template_chain TEXT, dormant INTEGER);
CREATE TABLE edges (id TEXT PRIMARY KEY, from_path TEXT, to_path TEXT, created_at INTEGER,
    condition TEXT, modifier TEXT, is_default INTEGER, lane TEXT);
CREATE TABLE hive_scopes (path TEXT PRIMARY KEY, created_at INTEGER);
CREATE TABLE message_log (id TEXT PRIMARY KEY, trace_id TEXT, parent_message_id TEXT,
    correlation_id TEXT, ttl INTEGER, from_path TEXT, to_path TEXT, reply_to TEXT, headers TEXT,
    body_kind TEXT, body_payload TEXT, created_at INTEGER);
CREATE INDEX message_log_trace ON message_log (trace_id);
CREATE TABLE dead_letters (id INTEGER PRIMARY KEY AUTOINCREMENT, sender_path TEXT,
    original_target TEXT, resolved_target TEXT, error_code TEXT, trace_id TEXT, created_at INTEGER,
    message_json TEXT, detail TEXT);
CREATE TABLE mutation_log (id TEXT PRIMARY KEY, scope TEXT, payload_json TEXT, status TEXT,
    failure_reason TEXT, created_at INTEGER, committed_at INTEGER, error_code TEXT, trace_id TEXT);
CREATE TABLE templates (template_id TEXT PRIMARY KEY, name TEXT);
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT);
INSERT INTO registry (path, cell_id, cell_type, status)
    VALUES ('/sink', 'old-id', 'sink', 'active');
INSERT INTO edges VALUES ('e', '/', '/sink', 1, 'has(hop.live)', '{"set_hop":{"x":"1"}}', 0, NULL);
INSERT INTO hive_scopes VALUES ('/', 1);
INSERT INTO message_log
    VALUES ('m', 't', NULL, NULL, 63, '@external', '/', NULL, '{}', 'inline', NULL, 1);
INSERT INTO dead_letters VALUES (7, '/', '/sink', '/sink', 'cell_inactive', 't', 1,
    '{"id": "d", "trace_id": "t", "target": "/sink", "ttl": 3, "headers": {}, "created_at": 1,
      "body_kind": "inline", "body_payload": {"messages": [], "old": 1}}', NULL);
INSERT INTO mutation_log (id, scope, payload_json, status, created_at)
    VALUES ('u', '/', '{}', 'in_flight', 1);
"""


async def test_root_that_meclaw_wrote_is_adopted_after_a_copy(tmp_path):
    write_tree(tmp_path, {"/": hive(edge(".", "./sink", "false")), "/sink": cell("sink")})
    with opened(tmp_path / "colony.db") as connection:
        connection.execute(FOREIGN)
    started = (await trio.Path("/proc/self/stat").read_text()).rpartition(")")[2].split()[19]
    holder = tmp_path / "colony.db-lease/holder.json"
    holder.parent.mkdir()
    holder.write_text(json.dumps({"pid": os.getpid(), "start_id": int(started)}))
    with pytest.raises(LeaseError, match="meclaw is running"):
        async with boot(tmp_path):
            pass
    holder.write_text(json.dumps({"pid": os.getpid(), "start_id": 1}))
    async with boot(tmp_path) as colony:
        assert (await colony.call(says("hi"), "/", hop={"live": 1})).hop == {"live": 1, "x": 1}
        assert colony.runtime.topology.nodes["/sink"].id == "old-id"
        assert [row["id"] for row in await colony.trace("t")] == ["m"]
        assert [(d["id"], d["message_id"]) for d in await colony.dead_letters()] == [(7, "d")]
        assert await colony.rows("SELECT status FROM mutation_log") == [{"status": "failed"}]
        assert (await colony.runtime.dead_letters.redrive([7]))["redriven"] == 1
        heard = await colony.next(lambda heard: heard.message.trace_id == "t")
        assert heard.body == {"messages": [], "old": 1}
    with opened(tmp_path / "colony.db.format-0") as copy:
        assert copy.execute("SELECT status FROM mutation_log").get == "in_flight"


async def test_database_of_a_later_release_is_refused(tmp_path):
    async with boot_probe(tmp_path) as colony:
        await colony.rows("PRAGMA user_version = 99")
    with pytest.raises(DatabaseError, match=r"has format 99; this release reads \d\. Upgrade"):
        async with boot_probe(tmp_path):
            pass
