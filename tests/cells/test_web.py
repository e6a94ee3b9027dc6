"""The operations of a `web` cell, its seeds and its params."""

import json
from contextlib import closing

import pytest
import trio

from cells.web import WebCell
from colony.cell import Invalid
from colony.cell.db import connect
from tests.cells.web_support import PAGE, create, define, page, update, web, web_tree
from tests.support.colony import boot
from tests.support.databases import opened
from tests.support.trees import says, tool_call

GLASS = define("pane", '<nav class="wide glass--thin">{{children}}</nav>', layer="navigation")
OBJECTS = (
    '{"schema": {"id": "text", "parent": "text", "component": "text", "ord": "int", '
    '"props": "json"}}\n'
)
COMPONENTS = (
    '{"schema": {"name": "text", "template": "text", "prop_schema": "json", "editable": "json", '
    '"layer": "text"}}\n'
)
PAGES = '{"schema": {"route": "text", "root": "text", "title": "text"}}\n'
ASSETS = '{"schema": {"path": "text", "content_type": "text", "body": "text"}}\n'

REFUSALS = [
    ({"op": "object.updat"}, "unknown_op", "Did you mean 'object.update'?"),
    (update("nobody", text="x"), "unknown_object", "nobody"),
    ({"op": "object.move", "id": "nobody", "ord": 1}, "unknown_object", "nobody"),
    ({"op": "object.delete", "id": "nobody"}, "unknown_object", "nobody"),
    ({"op": "query", "id": "nobody"}, "unknown_object", "nobody"),
    (page("/x", "nobody"), "unknown_object", "nobody"),
    (create("x", "lines"), "unknown_component", "Did you mean 'line'?"),
    (create("a", "line"), "invalid_input", "already"),
    (create("x", "line", txt="x"), "invalid_input", "Did you mean 'text'?"),
    (create("x", "line", ord="1"), "invalid_input", "ord: expected an integer"),
    (create("x", "line", ord=2**63), "invalid_input", "ord: must be"),
    (create("x", "line", "x"), "invalid_input", "inside itself"),
    (create("x", "pane", "glass"), "invalid_input", "glass"),
    (update("a", text="x", nope=1), "invalid_input", "nope"),
    (update("a", text=json.loads("[" * 300 + "]" * 300)), "invalid_input", "too deeply"),
    ({"op": "object.update", "id": "a"}, "invalid_input", "props: is required"),
    ({"op": "object.move", "id": "a"}, "invalid_input", "parent, ord or both"),
    ({"op": "object.move", "id": "root", "parent": "a"}, "invalid_input", "inside itself"),
    ({"op": "object.delete", "id": "root"}, "invalid_input", "first: a, b"),
    (define("line", "<p>{{#each x}}</p>"), "invalid_input", "line 1, column 4"),
    (define("line", "", editable=["text"]), "invalid_input", "editable"),
    (define("line", "", layer="top"), "invalid_input", "layer"),
    (define("line", "<p class='glass'>"), "invalid_input", "must be navigation"),
    *(
        (page(route, "root"), "invalid_input", "route")
        for route in ("", "a", "/a/", "/A", "//", "/a/live", "/@client", "/a\n")
    ),
    ({"op": "query"}, "invalid_input", "id or route"),
    ({"op": "query", "route": "/none"}, "invalid_input", "no such page"),
]


def seed(root, **files):
    folder = root / "main/cell/seed"
    folder.mkdir(parents=True)
    for table, text in files.items():
        (folder / f"{table}.jsonl").write_bytes(text.encode())
    return folder.parent


async def test_a_write_and_a_query_answer_with_their_hop(tmp_path):
    async with web(tmp_path, *PAGE) as site:
        reply = await site.ask(update("a", other=[1]))
        assert reply.hop.keys() == {"operation", "rows_affected", "duration_ms"}
        assert (reply.hop["operation"], reply.hop["rows_affected"]) == ("object.update", 1)
        turn = {"origin": "tool", "type": "tool_result", "id": "c1", "text": "null"}
        assert reply.body == {"messages": [turn]}

        props = {"text": "A", "other": [1]}
        a = {"id": "a", "parent": "root", "component": "line", "ord": 0, "props": props}
        assert (await site.do({"op": "query", "id": "a", "route": "/"})).json == {"object": a}
        await site.do(create("loose", "line", "no-such-parent"))
        whole = (await site.do({"op": "query", "route": "/"})).json
        assert (whole["route"], whole["root"], len(whole["objects"])) == ("/", "root", 4)
        assert a in whole["objects"]


async def test_each_refusal_names_its_cause_and_changes_nothing(tmp_path):
    async with web(tmp_path, *PAGE, GLASS, create("glass", "pane")) as site:
        before = (await site.do({"op": "query", "route": "/"})).json, await site.shown()
        for op, code, words in REFUSALS:
            reply = await site.ask(op)
            hop = {"operation": op["op"], "rows_affected": 0, "error_code": code}
            assert reply.hop == hop | {"duration_ms": reply.hop["duration_ms"]}, op
            assert words in reply.text, op
        assert ((await site.do({"op": "query", "route": "/"})).json, await site.shown()) == before


async def test_an_unreadable_body_ends_a_tool_loop(tmp_path):
    broken = {"messages": [{"origin": "assistant", "type": "tool_call", "id": "c", "text": "{"}]}
    async with web(tmp_path) as site:
        for body in (
            says("hello"),
            {"messages": []},
            broken,
            tool_call([]),
            tool_call({"id": "a"}),
        ):
            hop = (await site.colony.call(body)).hop
            facts = hop["operation"], hop["error_code"], hop["finish_reason"]
            assert facts == ("unknown", "invalid_input", "error")


async def test_every_leg_of_a_bundle_runs_and_sees_those_before_it(tmp_path):
    async with web(tmp_path, *PAGE) as site:
        body = tool_call(update("a", text="1"), update("no"), "junk", {"op": "query", "id": "a"})
        body["messages"].insert(1, says("skipped")["messages"][0])
        reply = await site.colony.call(body)
        hop = {"operation": "bundle", "rows_affected": 1, "bundle_errors": 2}
        assert reply.hop == hop | {"duration_ms": reply.hop["duration_ms"]}
        assert [turn["id"] for turn in reply.body["messages"]] == ["c1", "c2", "c3", "c4"]
        assert all(isinstance(leg.pop("duration_ms"), int) for leg in reply.body["results"])
        assert [tuple(leg.values()) for leg in reply.body["results"]] == [
            ("c1", "object.update", 1),
            ("c2", "object.update", 0, "unknown_object"),
            ("c3", "unknown", 0, "invalid_input"),
            ("c4", "query", 0),
        ]
        assert reply.json["object"]["props"] == {"text": "1"}
        assert (await site.do(update("a"), update("b"))).hop["bundle_errors"] == 0


async def test_a_default_id_follows_the_row_count_and_never_collides(tmp_path):
    unnamed = {"op": "object.create", "component": "line"}
    async with web(tmp_path, *PAGE, unnamed, {"op": "object.delete", "id": "a"}, unnamed) as site:
        found = (await site.do({"op": "query", "route": "/"})).json["objects"]
        assert {o["id"] for o in found} == {"root", "b", "obj-4", "obj-5"}


async def test_a_move_keeps_what_it_does_not_name_and_renumbers_nobody(tmp_path):
    async with web(tmp_path, *PAGE) as site:
        await site.do({"op": "object.move", "id": "a", "ord": 2})
        assert await site.shown() == "<div><p>B</p><p>A</p></div>"
        await site.do({"op": "object.move", "id": "a", "parent": None})
        assert await site.shown() == "<div><p>B</p></div>"
        found = (await site.do({"op": "query", "route": "/"})).json["objects"]
        assert {o["id"]: o["ord"] for o in found} == {"root": 0, "a": 2, "b": 1}


async def test_a_message_cut_off_after_its_commit_is_applied_once(tmp_path):
    committed = trio.Event()

    class Dying(WebCell):
        async def handle(self, delivery):
            replies = await super().handle(delivery)
            if not committed.is_set() and len(delivery.body["messages"]) == 3:
                committed.set()
                await trio.sleep_forever()
            return replies

    unnamed = {"op": "object.create", "component": "line", "parent": "root", "ord": 9}
    body = tool_call({"op": "query", "id": "a"}, {"op": "object.delete", "id": "a"}, unnamed)
    with trio.CancelScope() as power:
        async with web(tmp_path, *PAGE, cell_types={"web": Dying}) as site:
            trace_id = await site.colony.post(body)
            await committed.wait()
            power.cancel()
            await trio.sleep_forever()
    async with web(tmp_path) as site:
        [reply] = [heard for heard in site.colony.heard if heard.message.trace_id == trace_id]
        assert (reply.hop["bundle_errors"], reply.hop["rows_affected"]) == (0, 2)
        assert await site.shown() == "<div><p>B</p><p></p></div>"


async def test_a_locked_or_failing_database_is_reported_and_the_page_stays(tmp_path):
    async with web(tmp_path, *PAGE):
        pass
    web_tree(tmp_path, external_timeout_ms=100)
    async with web(tmp_path) as site:
        with opened(tmp_path / "main/cell/cell.db") as other:
            other.execute("BEGIN IMMEDIATE")
            assert (await site.ask(update("a", text="x"))).hop["error_code"] == "query_timeout"
            reply = await site.colony.call({"messages": [], "params": {"mount": "x"}})
            assert reply.hop["error_code"] == "query_timeout"
        assert await site.shown() == "<div><p>A</p><p>B</p></div>"
    web_tree(tmp_path)
    async with web(tmp_path) as site:
        with opened(tmp_path / "main/cell/cell.db") as other:
            other.execute("DROP TABLE pages")
        reply = await site.ask(update("a", text="x"), page("/x", "a"))
        assert [leg["error_code"] for leg in reply.body["results"]] == ["sql_error"] * 2
        assert (await site.do({"op": "query", "id": "a"})).json["object"]["props"] == {"text": "A"}
        assert await site.shown() == "<div><p>A</p><p>B</p></div>"


async def test_a_new_mount_is_stored_silently_and_applies_at_the_next_start(tmp_path):
    async with web(tmp_path, *PAGE) as site:
        for bad in ({"mount": "ui"}, {"identity_header": "x"}, {"port": 1}, []):
            reply = await site.colony.call({"messages": [], "params": bad})
            assert reply.hop["error_code"] == "invalid_input"
        body = tool_call(update("a", text="ignored")) | {"params": {"mount": "wall"}}
        assert await site.colony.send(body) == []
        assert await site.shown() == "<div><p>A</p><p>B</p></div>"
    async with web(tmp_path) as site:
        assert await site.shown("/wall/") == "<div><p>A</p><p>B</p></div>"
        assert (await site.http.get("/web/")).status_code == 404


@pytest.mark.parametrize(
    ("params", "key"),
    [
        ({}, "mount"),
        *(({"mount": name}, "mount") for name in ("", "Web", "a/b", "x" * 65, "colony", "live")),
        ({"mount": "web", "port": 80}, "port"),
        ({"mount": "web", "bind": "::"}, "bind"),
        ({"mount": "web", "identity_header": "X User"}, "identity_header"),
    ],
)
def test_bad_params_are_refused_by_name(params, key):
    with pytest.raises(Invalid) as refusal:
        WebCell.parse(params)
    assert refusal.value.key == key


async def test_seeds_fill_only_a_new_database_however_they_were_saved(tmp_path):
    seed(
        web_tree(tmp_path),
        components="\ufeff" + COMPONENTS + '\r\n{"name": "p", "template": "<p>{{t}}</p>", '
        '"prop_schema": "{\\"t\\": \\"text\\"}"}\r\n',
        objects=OBJECTS + '{"id": "o", "component": "p", "props": {"t": "Grüße"}}',
        pages=PAGES + '{"route": "/", "root": "o", "title": null}\n\n',
    )
    async with web(tmp_path) as site:
        assert await site.shown() == "<p>Grüße</p>"
        await site.do(update("o", t="later"))
    async with web(tmp_path) as site:
        assert await site.shown() == "<p>later</p>"


@pytest.mark.parametrize(
    ("table", "text", "words"),
    [
        ("object", OBJECTS, "Did you mean 'objects'?"),
        ("pages", '{"schema": {"route": "text"}}', "must name exactly route, root, title"),
        ("pages", PAGES + '{"route": "/a/", "root": "o"}', "row 1: route"),
        ("pages", PAGES + '{"route": "/", "root": "o", "titel": ""}', "Did you mean 'title'?"),
        ("pages", PAGES + '{"route": "/", "root": "o"}\n' * 2, "row 2: route"),
        ("objects", OBJECTS + '{"id": "o", "component": "p", "props": "{"}', "props: is not JSON"),
        ("components", COMPONENTS + '{"name": "p", "template": "{{"}', "not closed"),
        ("components", COMPONENTS + '{"name": "p", "template": "<a class=glass>"}', "navigation"),
        ("assets", ASSETS + '{"path": "/a", "content_type": "a\\r\\nb: c", "body": ""}', "media"),
    ],
)
def test_a_faulty_seed_fails_validation(tmp_path, table, text, words):
    with pytest.raises(Invalid) as refusal:
        WebCell.validate(WebCell.parse({"mount": "web"}), seed(tmp_path, **{table: text}))
    assert refusal.value.key == f"seed/{table}.jsonl"
    assert words in refusal.value.problem


async def test_an_import_reaches_viewers_and_its_faulty_rows_are_left_out(tmp_path):
    rows = [
        {"id": "c", "parent": "root", "component": "line", "ord": 2, "props": '{"text": "C"}'},
        {"id": "d", "parent": "root", "component": "line", "ord": 3, "props": "not JSON"},
    ]
    part = {"operation": "import", "table": "objects", "rows": rows} | json.loads(OBJECTS)
    async with web(tmp_path, *PAGE) as site, site.viewer() as viewer:
        reply = await site.colony.call({"messages": [], "transfer": part})
        assert reply.hop["rows_affected"] == 2, reply.text
        assert (await viewer.diff())["2"] == "<p>C</p>"
        assert await site.shown() == "<div><p>A</p><p>B</p><p>C</p></div>"
        assert (await site.ask(update("d"))).text == "objects 'd': props: is not JSON"
        await site.do({"op": "object.delete", "id": "d"})


async def test_an_export_can_seed_another_cell(tmp_path):
    (out := tmp_path / "out").mkdir()
    async with web(tmp_path / "one", *PAGE, transfer={"base_path": str(out)}) as site:
        export = {"messages": [], "transfer": {"operation": "export", "to": "copy"}}
        seed_dir = (await site.colony.call(export)).json["seed_dir"]
    (out / seed_dir).rename(web_tree(tmp_path / "two") / "main/cell/seed")
    async with web(tmp_path / "two") as site:
        assert await site.shown() == "<div><p>A</p><p>B</p></div>"


async def test_the_tables_have_their_documented_shape(tmp_path):
    async with boot(web_tree(tmp_path)):
        pass
    with closing(connect(WebCell, None, tmp_path / "main/cell")) as db:
        db.execute("INSERT INTO objects (id, component) VALUES ('o', 'c')")
        db.execute("INSERT INTO components (name, template) VALUES ('c', 't')")
        assert db.execute("SELECT * FROM objects").get == ("o", None, "c", 0, "{}")
        assert db.execute("SELECT * FROM components").get == ("c", "t", "{}", "[]", "content")


async def test_an_atomic_message_writes_all_or_nothing(tmp_path):
    async with web(tmp_path, *PAGE) as site:
        before = await site.shown()
        good = update("a", text="new"), define("line", "<i>{{text}}</i>", "text")
        refused = await site.colony.call(tool_call(*good, update("no")) | {"atomic": True}, "/cell")
        assert (refused.hop["bundle_errors"], refused.hop["rows_affected"]) == (1, 0)
        await site.do(define("line", "gone", replace=False))
        assert await site.shown() == before
        assert "new" not in str((await site.do({"op": "query", "id": "a"})).body)
        await site.colony.call(tool_call(*good) | {"atomic": True}, "/cell")
        assert "<i>new</i>" in await site.shown()
