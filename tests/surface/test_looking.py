import json

import apsw
import pytest

from colony.cell import Emission
from colony.runtime.admin.queries import MESSAGES, TRACE
from colony.runtime.admin.query_params import from_json
from colony.storage import reading
from colony.storage.database import open_database
from tests.support.trees import cell, hive, says
from tests.surface.served import (
    EMPTY,
    NO_SUCH_ID,
    emitting,
    get,
    paths,
    post,
    refusal,
    served,
    settle,
)

CALL = {"model": "m", "tokens_prompt": 10, "tokens_completion": 2, "cost": 0.25, "latency_ms": 7}


async def test_graph_and_registry_show_scope_and_state(tmp_path):
    nodes = {"/teams": hive(ports=[]), "/idle": cell("sink")}
    async with served(tmp_path, nodes=nodes) as (_, http):
        await post(http, "/colony/pause", {"path": "/team"})
        await post(http, "/messages", {"target": "/team/a", "body": EMPTY}, 202)
        graph = (await get(http, "/colony/graph", scope="/team", tag="t" * 70))["graph"]
        assert [(n["path"], n["paused"], n["queued"]) for n in graph["nodes"]] == [
            ("/team/a", True, 1),
            ("/team/b", True, 0),
        ]
        assert [(e["from"], e["to"]) for e in graph["edges"]] == [
            ("/team", "/team/a"),
            ("/team", "/team/b"),
        ]
        assert (graph["tag"], graph["graph_version"]) == ("t" * 64, 0)
        hives = (await get(http, "/colony/graph"))["graph"]["hives"]
        assert {h["path"]: (h["sealed"], h["paused"]) for h in hives} == {
            "/": (False, False),
            "/team": (False, True),
            "/teams": (True, False),
        }

        async def listed(**query):
            return sorted(
                r["path"] for r in (await get(http, "/colony/registry", **query))["registry"]
            )

        assert await listed(path_prefix="/te") == ["/team/a", "/team/b"]
        assert await listed(type="probe") == await listed(path="/echo") == ["/echo"]
        assert len(await listed(limit=-5)) == 1
        assert sorted(await listed(active="true") + await listed(active="false")) == await listed()
        [template] = (await get(http, "/colony/templates", name="ear"))["templates"]
        assert (template["version"], template["used_by"]) == ("1.0.0", [])


async def test_every_error_is_json(tmp_path):
    async with served(tmp_path) as (_, http):
        for query in (
            "trace?trace_id=x", "trace?limit=many", "trace?error=maybe", "trace?since=1.5",
            "messages?before_created_at=1", "ledger?group_by=moon", "ledger?since=5&until=5",
            f"ledger?cycle_id={'c' * 65}", "surfaces?format=nginx", "events?trace_id=1",
        ):  # fmt: skip
            assert refusal(await http.get(f"/colony/{query}")) == (400, "bad_query"), query
        assert refusal(await http.get("/nothing")) == (404, "not_found")
        wrong = await http.put("/colony/dead_letters")
        assert refusal(wrong) == (405, "method_not_allowed")
        assert wrong.headers["allow"] == "DELETE, GET, HEAD"
        assert refusal(await http.post("/colony/mutations", content="{}"))[0] == 415
        assert refusal(await http.post("/colony/pause", json={"path": 1})) == (
            400,
            "invalid_request",
        )
        assert await get(http, "/colony/trace", since="9" * 30, unknown="x") == {"trace": []}


async def test_trace_filters_and_limits(tmp_path):
    async with served(tmp_path) as (_, http):
        first = await settle(http, body=emitting(route="team"))
        await settle(http, body=emitting(route="sink", error_code="oops"))

        async def found(**query):
            return paths((await get(http, "/colony/trace", **query))["trace"])

        assert await found(trace_id=first["message_id"].upper()) == [
            "/echo",
            "/team",
            "/team/a",
            "/team/b",
        ]
        assert await found(path_prefix="/team/") == ["/team/a", "/team/b"]
        assert await found(path_prefix="%") == await found(correlation_id=NO_SUCH_ID) == []
        assert await found(error="true") == ["/sink"]
        assert await found(since=0, limit=2) == ["/echo", "/team"]
        assert await found(newest="true", limit=2) == ["/echo", "/sink"]


async def test_messages_come_in_pages_newest_first(tmp_path):
    async with served(tmp_path) as (_, http):
        rows = (await settle(http, body=emitting(route="team")))["trace"]
        seen, cursor = [], {}
        while (page := await get(http, "/colony/messages", limit=3, **cursor))["messages"]:
            seen += page["messages"]
            if page["next"] is None:
                break
            cursor = {f"before_{key}": value for key, value in page["next"].items()}
        assert seen == rows[::-1]
        children = await get(http, "/colony/messages", parent_message_id=rows[1]["id"])
        assert paths(children["messages"]) == ["/team/b", "/team/a"]
        one = await get(http, "/colony/messages", id=rows[0]["id"], to_path_prefix="/other")
        assert one["messages"] == rows[:1]
        cut = await get(http, "/colony/messages", scan_budget=2, from_path_prefix="/echo")
        assert (cut["messages"], cut["scan_truncated"]) == ([], True)


async def test_blob_bodies_are_resolved_up_to_a_limit(tmp_path):
    async with served(tmp_path, settings={"blob_inline_max_bytes": 0}) as (_, http):
        for number in range(26):
            last = await settle(http, "/sink", says(str(number)))
        (tmp_path / "blobs" / f"{last['trace'][0]['body_payload']}.json").unlink()
        page = await get(http, "/colony/messages", resolve_blob="true", body_kind="blob")
        newest, second, *_, oldest = page["messages"]
        assert (newest["blob_error"], second["blob_body"]) == ("blob_unreadable", says("24"))
        assert page["blob_resolution_truncated"] and "blob_body" not in oldest


async def test_ledger_counts_a_model_call_once_however_far_it_fans_out(tmp_path):
    async with served(tmp_path) as (_, http):
        fanned = await settle(http, body=emitting(route="team", cycle_id="c", **CALL))
        died = await settle(http, body=emitting(route="none", **CALL))
        await settle(http, body=emitting(route="sink", finish_reason="error", error_code="e"))
        assert fanned["usage"] == died["usage"]
        assert (fanned["usage"]["cost"], fanned["usage"]["tokens_prompt"]) == (0.25, 10)

        async def ledger(**query):
            return (await get(http, "/colony/ledger", **query))["ledger"]

        whole = await ledger(path_prefix="/team/", cycle_id="c", group_by="trace_id")
        counts = whole["messages"]
        assert (counts["total"], counts["errors"], whole["dead_letters"]["total"]) == (7, 1, 1)
        assert (counts["path_prefix_total"], counts["path_prefix_cycle_total"]) == (2, 2)
        assert (counts["by_model"]["m"]["calls"], counts["by_model"]["m"]["cost"]) == (2, 0.5)
        assert counts["by_trace_id"] == {a["message_id"]: a["usage"] for a in (fanned, died)}
        assert (await ledger(trace_id=died["message_id"]))["messages"]["total"] == 1
        assert (await ledger(group_by="path"))["messages"]["by_path"]["/echo"]["calls"] == 3
        assert list((await ledger(group_by="error_code"))["messages"]["by_error_code"]) == ["e"]
        assert (await ledger(scan_budget=2))["scan_truncated"]
        metrics = (await http.get("/metrics")).text
        assert 'colony_llm_cost_total{path="/echo"} 0.5' in metrics
        assert 'colony_dead_letters_total{error_code="no_route"} 1.0' in metrics
        assert 'colony_dead_letters_total{error_code="interrupted"} 0.0' in metrics
        assert 'colony_cells{state="failed"} 0.0' in metrics
        assert 'colony_http_requests_total{route="POST /messages",status="200"} 3.0' in metrics


async def test_cell_gets_the_answers_that_http_gives(tmp_path):
    heard = []

    async def ask(self, delivery):
        if "query" in delivery.body:
            return [Emission({}, delivery.body, "/colony/registry")]
        heard.append(delivery.body)
        return [Emission({"route": "sink"}, delivery.body)]

    async with served(tmp_path, handle=ask) as (colony, http):
        await settle(
            http, body=EMPTY | {"query": {"cell_type": "sink", "path": "/team/a", "tag": "t"}}
        )
        await colony.next()
        assert heard == [await get(http, "/colony/registry", type="sink", path="/team/a", tag="t")]
        for name in ("graph", "templates", "trace"):
            assert await colony.runtime.queries.for_cell(name, {}) == await get(
                http, f"/colony/{name}"
            )
        for name, body in (
            ("graph", {"scope": "/"}),
            ("trace", {"query": {"only_error": "yes"}}),
            ("ledger", {"query": {"since": True}}),
            ("templates", {"query": []}),
        ):
            assert (await colony.runtime.queries.for_cell(name, body))[name][
                "error_code"
            ] == "invalid_query"


async def test_eval_uses_the_routers_evaluator(tmp_path):
    async with served(tmp_path) as (_, http):
        asked = {"expr": "hop.n + context.n", "hop": {"n": 1}, "context": {"n": 2}}
        assert await post(http, "/colony/eval", asked) == {"value": 3}
        assert (await post(http, "/colony/eval", {"expr": "1 +"}, 422))["error"] == "cel_syntax"
        assert (await post(http, "/colony/eval", {"expr": "hop.n"}, 422))["error"] == "cel_error"


async def test_explain_says_why_a_dead_letter_fired_no_edge(tmp_path):
    async with served(tmp_path) as (_, http):
        told = await post(http, "/colony/explain", {"from": "/echo", "hop": {"route": "sink"}})
        assert [(e["to"], e["fired"]) for e in told["edges"]] == [("/team", False), ("/sink", True)]
        [letter] = (await settle(http, body=emitting(rout="sink")))["dead_letters"]
        why = await post(http, "/colony/explain", {"dead_letter": letter["id"]})
        assert (why["from"], why["hop"]) == ("/echo", {"rout": "sink"})
        assert ["route" in e["reason"] and not e["fired"] for e in why["edges"]] == [True, True]
        await post(http, "/colony/explain", {"from": "/nowhere"}, 404)


async def test_health_names_a_failed_cell(tmp_path):
    async with served(tmp_path, nodes={"/echo": cell("probe", restart_limit=0)}) as (_, http):
        assert (await get(http, "/health"))["healthy"] is True
        await settle(http, body=EMPTY | {"crash": True})
        await settle(http)
        health = await get(http, "/health")
        assert (health["status"], health["healthy"]) == ("ok", False)
        assert health["trouble"] == [
            {"path": "/echo", "failed": True, "cause": "RuntimeError: asked to"}
        ]


async def test_root_redirects_below_a_valid_prefix_only(tmp_path):
    async with served(tmp_path) as (_, http):
        for prefix, base in {
            "/app": "/app",
            "//other": "",
            "/a/../b": "",
            "/a/": "",
            "/": "",
        }.items():
            response = await http.get("/", headers={"x-forwarded-prefix": prefix})
            assert (response.status_code, response.headers["location"]) == (307, f"{base}/ui/")


def filled(path, rows):
    connection = open_database(path)
    connection.execute(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"
        " INSERT INTO message_log (id, trace_id, ttl, from_path, to_path, headers, body_kind,"
        " body_payload, created_at) SELECT printf(?2, i), printf(?2, i / 10), 1, '/a', '/b', ?3,"
        " 'inline', '{}', i / 10 FROM n",
        (rows, NO_SUCH_ID[:-12] + "%012d", json.dumps({"context": {}, "hop": {}})),
    )
    return connection


def steps(connection: apsw.Connection, read, query):
    taken = []
    connection.set_progress_handler(lambda: bool(taken.append(1)), 10)
    assert read(connection, query)
    return len(taken)


def test_work_of_an_indexed_read_does_not_grow_with_the_log(tmp_path):
    some_id = NO_SUCH_ID[:-2] + "20"
    small, large = filled(tmp_path / "small", 1000), filled(tmp_path / "large", 20_000)
    for read, params, query in (
        (reading.trace_rows, TRACE, {"trace_id": some_id, "since": 0}),
        (reading.trace_rows, TRACE, {"since": 50}),
        (reading.trace_rows, TRACE, {"newest": True}),
        (reading.message_page, MESSAGES, {"scan_budget": 100}),
        (reading.message_page, MESSAGES, {"parent_message_id": some_id}),
        (reading.message_page, MESSAGES, {"before_created_at": 20, "before_id": some_id}),
    ):
        query = from_json(params, query)
        assert steps(large, read, query) <= 1.2 * steps(small, read, query) + 2, query
    with pytest.raises(reading.TooCostly), reading.bounded(large, 0):
        reading.trace_rows(
            large,
            from_json(TRACE, {"path_prefix": "/none", "only_error": True}) | {"since": 0},
        )
