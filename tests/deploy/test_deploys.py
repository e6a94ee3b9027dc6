"""What one deploy does to a running colony, and what its undo takes back."""

import json
import shutil
from contextlib import suppress

import pytest
import trio

from colony.cell import Cell, Emission, Replay
from colony.cli.watching import watch_project
from colony.model.bundle import Bundle
from colony.runtime.core.options import Options
from colony.runtime.disk.boot import check
from colony.storage.problems import Problems
from colony.storage.project import read_project, write_files
from tests.support.colony import PATIENCE, NoParams, boot
from tests.support.daemon import serve
from tests.support.projects import bundle, check_laws, deploy, deployed, exported, undo
from tests.support.trees import cell, edge, hive, says, tool_call, write_json, write_tree

SINK = cell("sink")
NOTES = cell("store", {"schema": {"notes": {"text": "text"}}})
SELECT = tool_call({"operation": "select", "table": "notes", "columns": ["text"]})
INSERT = tool_call({"operation": "insert", "table": "notes", "row": {"text": "kept"}})
SEED = '{"schema": {"text": "text"}}\n{"text": "seeded"}\n'


class Reciter(Cell):
    """Answers with its param `word` and the text that `word.txt` had when it was built."""

    params_class = NoParams
    replay = Replay.REPEAT

    def __init__(self, params, context):
        super().__init__(params, context)
        self.text = (context.directory / "word.txt").read_text()

    async def handle(self, delivery):
        await trio.lowlevel.checkpoint()
        return [Emission({}, says(f"{self.context.raw_params['word']} {self.text}"))]


TYPES = {"cell_types": {"reciter": Reciter}}


def reciting(word="a", text="one", commit=None, files=None, **params):
    nodes = {"/": hive(edge("./cell", "./out")), "/out": SINK}
    nodes["/cell"] = cell("reciter", {"word": word, **params})
    return bundle(nodes, {"main/cell/word.txt": text, **(files or {})}, commit)


def storing(name="notes", files=None, **cell_keys):
    store = NOTES | {"cell": NOTES["cell"] | cell_keys}
    return bundle({"/": hive(edge(f"./{name}", "./out")), f"/{name}": store, "/out": SINK}, files)


async def recited(colony):
    return (await colony.call(says("hi"))).text


async def retune(colony, name="cell", **params):
    diff = {"replace_nodes": [{"match": {"name": name}, "with": {"params": params}}]}
    assert (await colony.mutate(diff))["mutation"]["outcome"] == "committed"


async def log(colony):
    return (await colony.runtime.rewirer.history())["mutations"]


async def test_deploy_is_one_entry_and_undo_restores_param_and_file_after_a_restart(tmp_path):
    async with deployed(tmp_path, reciting(), **TYPES) as colony:
        assert await recited(colony) == "a one"
        verdict = await deploy(
            colony, reciting("b", "two", "c0ffee", {"main/cell/x/y.bin": b"\xff"})
        )
        assert await recited(colony) == "b two"
        await deploy(
            colony, reciting("b", "two", files={"main/cell/x/y.bin": b"\xff"}), "unchanged"
        )
        _, entry = await log(colony)
        assert json.loads(entry["payload_json"])["deploy"]["commit"] == "c0ffee"
    async with boot(tmp_path, **TYPES) as colony:
        undone = await undo(colony, verdict)
        assert await recited(colony) == "a one"
        assert not (tmp_path / "main/cell/x").exists()
        await undo(colony, undone)
        assert await recited(colony) == "b two"


async def test_corrected_source_after_an_undo_is_no_conflict(tmp_path):
    async with deployed(tmp_path, reciting(), **TYPES) as colony:
        await undo(colony, await deploy(colony, reciting("wrong", "wrong")))
        await deploy(colony, reciting("right", "right"))
        assert await recited(colony) == "right right"


async def test_undo_is_refused_where_a_later_deploy_has_changed_the_file(tmp_path):
    async with deployed(tmp_path, reciting(), **TYPES) as colony:
        first = await deploy(colony, reciting(text="two"))
        second = await deploy(colony, reciting(text="three"))
        assert second["id"] in (await undo(colony, first, "rejected"))["details"]
        assert await recited(colony) == "a three"


async def test_each_turn_under_deploys_is_answered_once_by_one_whole_version(tmp_path):
    async with deployed(tmp_path, reciting("0", "0"), **TYPES) as colony:
        traces, done = [], trio.Event()

        async def talk():
            while not done.is_set():
                traces.append(await colony.post(says("hi")))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(talk)
            for version in "12345":
                await deploy(colony, reciting(version, version))
            done.set()
        for trace in traces:
            await colony.settle(trace)
        assert sorted(heard.message.trace_id for heard in colony.heard) == sorted(traces)
        answers = {heard.text for heard in colony.heard}
        assert len(answers) > 1
        assert answers <= {f"{n} {n}" for n in range(6)}


async def test_what_others_changed_stays_and_is_listed_until_a_prune(tmp_path):
    async with deployed(tmp_path, reciting(), **TYPES) as colony:
        await retune(colony, word="theirs")
        await colony.mutate({"add_edges": [edge(".", "./cell")]})
        verdict = await deploy(colony, reciting(text="two"))
        assert await recited(colony) == "theirs two"
        drift = [(entry["action"], entry["what"]) for entry in verdict["deploy"]["drift"]]
        assert drift == [("added", "the edge / -> /cell"), ("changed", "params.word of /cell")]

        refused = await deploy(colony, reciting("ours", "three"), "rejected")
        assert refused["error_code"] == "deploy_conflict"
        assert refused["details"].startswith("main/cell/config.json:6: ")
        assert "params.word of /cell" in refused["details"]
        assert await recited(colony) == "theirs two"

        await deploy(colony, reciting("ours", "three"), prune=True)
        assert await recited(colony) == "ours three"
        assert not colony.runtime.topology.edges_from("/")


async def test_deleting_a_node_that_others_have_wired_is_a_conflict(tmp_path):
    async with deployed(tmp_path, storing()) as colony:
        await colony.mutate({"add_edges": [edge(".", "./notes")]})
        refused = await deploy(colony, bundle({"/out": SINK}), "rejected")
        assert "the edge / -> /notes" in refused["details"]


async def test_deleted_folder_keeps_its_rows_and_a_rename_moves_them(tmp_path):
    async with deployed(tmp_path, storing(files={"main/notes/old.txt": "x"})) as colony:
        await colony.call(INSERT, "/notes")
        await deploy(colony, bundle({"/out": SINK}))
        assert not colony.runtime.topology.nodes["/notes"].active
        assert "main/notes/config.json" not in (await exported(colony)).files
    async with boot(tmp_path) as colony:
        await deploy(colony, storing())
        assert "kept" in (await colony.call(SELECT, "/notes")).text
        assert not (tmp_path / "main/notes/old.txt").exists()

        moving = storing("a/memory", {"main/a/memory/new.txt": "y"}, moved_from="/notes")
        verdict = await deploy(colony, moving)
        assert "kept" in (await colony.call(SELECT, "/a/memory")).text
        assert verdict["deploy"]["drift"] == []
        await deploy(colony, moving, "unchanged")
        await undo(colony, verdict)
        assert "kept" in (await colony.call(SELECT, "/notes")).text
        assert not (tmp_path / "main/notes/new.txt").exists()


async def test_renamed_hive_takes_its_cells_and_their_drift_along(tmp_path):
    def project(name, **keys):
        inner = hive(edge("./notes", "."))
        inner["cell"] |= keys
        nodes = {f"/{name}": inner, f"/{name}/notes": NOTES, "/out": SINK}
        return bundle({"/": hive(edge(f"./{name}", "./out")), **nodes})

    async with deployed(tmp_path, project("old")) as colony:
        await colony.call(INSERT, "/old/notes")
        await retune(colony, "old/notes", query_timeout_ms=7)
        verdict = await deploy(colony, project("new", moved_from="./old"))
        assert [entry["path"] for entry in verdict["deploy"]["drift"]] == ["/new/notes"]
        await retune(colony, "new/notes", query_timeout_ms=9000)
        assert "kept" in (await colony.call(SELECT, "/new/notes")).text


async def test_files_saved_before_their_config_become_the_new_cells(tmp_path):
    early = bundle({"/out": SINK}, {"main/cell/word.txt": "one"})
    async with deployed(tmp_path, early, **TYPES) as colony:
        verdict = await deploy(colony, reciting())
        assert await recited(colony) == "a one"
        await undo(colony, verdict)
        assert (tmp_path / "main/cell/word.txt").read_text() == "one"


async def test_file_and_folder_can_take_each_others_names(tmp_path):
    async with deployed(tmp_path, reciting(files={"main/cell/x": "1"}), **TYPES) as colony:
        await deploy(colony, reciting(files={"main/cell/x/y": "2"}))
        assert (tmp_path / "main/cell/x/y").read_text() == "2"
        await deploy(colony, reciting(files={"main/cell/x": "3"}))
        assert (tmp_path / "main/cell/x").read_text() == "3"


async def test_link_in_a_live_folder_is_neither_read_nor_written_through(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "y").write_text("private\n")
    async with deployed(tmp_path / "root", reciting(), **TYPES) as colony:
        (tmp_path / "root/main/cell/x").symlink_to(outside)
        refused = await deploy(colony, reciting(files={"main/cell/x/y": "2"}), "rejected")
        assert "a link is in its way" in refused["details"]
        assert (outside / "y").read_text() == "private\n"


async def test_changed_seed_is_said_to_have_no_effect_and_seeded_rows_are_exported(tmp_path):
    source = storing(files={"main/notes/seed/notes.jsonl": SEED})
    async with deployed(tmp_path / "live", source) as colony:
        more = storing(files={"main/notes/seed/notes.jsonl": SEED + '{"text": "late"}\n'})
        assert [w["code"] for w in (await deploy(colony, more))["warnings"]] == ["seed_not_loaded"]
        await colony.call(INSERT, "/notes")
        rows = [{"text": "row"}, {"text": "${HOME_TOWN:-nowhere}"}]
        await colony.mutate({"seed_rows": [{"target": "notes", "table": "notes", "rows": rows}]})
        await colony.mutate({"move_nodes": [{"match": {"name": "notes"}, "to": "moved"}]})
        await check_laws(colony, tmp_path / "clone")
    async with boot(tmp_path / "clone") as clone:
        found = (await clone.call(SELECT, "/moved")).json
        assert [row["text"] for row in found] == ["seeded", "late", "row"]


async def test_refs_follow_their_template_and_a_retune_is_exported_as_an_override(tmp_path):
    def project(text):
        nodes = {"/": hive(edge("./cell", "./out")), "/out": SINK}
        nodes["/cell"] = {"cell": {"type": "ref", "template": "say@1.0.0"}}
        files = {"template.json": {"name": "say", "version": "1.0.0"}, "word.txt": text}
        files["config.json"] = cell("reciter", {"word": "a", "id": "${uuid7:id}"})
        return bundle(nodes, {f"templates/say/{name}": file for name, file in files.items()})

    async with deployed(tmp_path / "live", project("one"), **TYPES) as colony:
        await deploy(colony, project("one"), "unchanged")
        verdict = await deploy(colony, project("two"))
        assert await recited(colony) == "a two"
        await undo(colony, verdict)
        await colony.mutate({"add_nodes": [{"name": "more", "template": "say"}]})
        assert (tmp_path / "live/main/more/word.txt").read_text() == "one"
        await retune(colony, word="b")
        files = (await check_laws(colony, tmp_path / "clone", **TYPES)).files
        assert json.loads(files["main/cell/config.json"]) == {
            "cell": {"type": "ref", "template": "say@1.0.0"},
            "override_params": {"": {"word": "b"}},
        }


async def test_export_keeps_comments_and_prompt_files_and_holds_no_secret(tmp_path):
    commented = (
        '// The clerk.\n{"cell": {"type": "agent"}, "params": {"instructions_file": "p.md"}}'
    )
    files = {"main/clerk/config.json": commented, "main/clerk/p.md": "Be brief.\n"}
    async with deployed(tmp_path, bundle({"/out": SINK}, files), {"WORD": "first-word"}) as colony:
        assert (await exported(colony)).files["main/clerk/config.json"] == commented.encode()
        await retune(colony, "clerk", instructions="Be kind.\n")
        await retune(colony, "out", api_key="written-out")
        await colony.mutate({"add_edges": [edge(".", "./out", "hop.word == '${WORD}'")]})
        (tmp_path / ".env").write_text("WORD=second-word\n")
        export = await colony.runtime.deploys.export()
    assert export.files["main/clerk/p.md"] == b"Be kind.\n"
    assert export.files["main/clerk/config.json"] == commented.encode()
    everything = b"".join(export.files.values()).decode()
    assert "hop.word == '${WORD}'" in everything and "${OUT_API_KEY}" in everything
    assert "-word" not in everything and "written-out" not in everything
    assert "OUT_API_KEY" in export.notes[0]


async def test_plan_shows_values_and_lines_and_writes_nothing(tmp_path):
    async with (
        deployed(tmp_path, reciting(text="one\nsame\n", token="old-secret"), **TYPES) as colony,
        serve(colony) as http,
    ):
        stored = sorted(tmp_path.glob("sources/*"))
        source = reciting(
            "b", "two\nsame\n", files={"main/cell/a.pdf": b"\xff"}, token="new-secret"
        )
        answer = await http.post("/colony/deploy", json=source.to_json() | {"plan": True})
        shown = {c.pop("name"): c for c in answer.json()["plan"]["deploy"]["changes"]}
        assert (shown["params.word"]["old"], shown["params.word"]["new"]) == ("a", "b")
        assert shown["word.txt"]["diff"] == ["@@ -1,2 +1,2 @@", "-one", "+two", " same"]
        assert (shown["a.pdf"]["action"], shown["a.pdf"]["new_bytes"]) == ("add", 1)
        assert "-secret" not in answer.text
        assert sorted(tmp_path.glob("sources/*")) == stored and len(await log(colony)) == 1

        for path in ("main/../x", ".env", "main/.env", "main/cell/cell.db", "/main/x", "main//x"):
            answer = await http.post("/colony/deploy", json={"files": {path: ""}})
            assert answer.status_code == 400, path


def wired(*edges):
    return (
        '{"cell": {"type": "hive"}, "params": {"graph": {"edges": [\n' + ",\n".join(edges) + "]}}}"
    )


GOOD = '{"from": "./cell", "to": "./out"}'
FAULTS = [
    ("main/config.json", wired(GOOD, '{"from": ".",\n"to": "./ot"}'), 4, "Did you mean './out'?"),
    ("main/config.json", wired(GOOD, '{"from": ".", "to": "./out", "condition": "=="}'), 3, "CEL"),
    ("main/out/config.json", '/* a\nb */ {"cell": {\n"type": "sink",}}', 3, "not valid JSON"),
    ("main/out/config.json", '{\n"cell": {\n"type": "snk"}}', 3, "Did you mean 'sink'?"),
    ("main/out/config.json", '{"cell": {"type": "sink"},\r\n"params": {"a": "${B}"}}', 2, ".env"),
    ("main/new/config.json", '{"cell": {"type": "store"},\n"params": {"schema": 1}}', 2, "object"),
    (
        "main/new/config.json",
        '{"cell": {"type": "ref",\n"template": "no@1"}}',
        2,
        "like 'no@1.0.0'",
    ),
    ("colony.json", '{\n"durabilty": "full"}', 2, "Did you mean 'durability'?"),
]


async def test_each_fault_names_file_line_and_way_out_and_changes_nothing(tmp_path):
    async with deployed(tmp_path, reciting(), **TYPES) as colony:
        for file, text, line, way_out in FAULTS:
            refused = await deploy(colony, reciting("b", files={file: text}), "rejected")
            assert refused["details"].startswith(f"{file}:{line}: "), refused["details"]
            assert way_out in refused["details"]
        agent = cell("agent", {"instructions_file": "p.md"})
        files = {"main/a/config.json": agent, "main/a/p.md": "Say:\n\nIt costs ${price}.\n"}
        refused = await deploy(colony, reciting(files=files), "rejected")
        assert refused["details"].startswith("main/a/p.md:3: ${price} is not set")
        assert await recited(colony) == "a one"


@pytest.mark.parametrize("dress", [lambda t: "\ufeff" + t, lambda t: t.replace("\n", " // x\r\n")])
async def test_config_as_editors_save_it_is_the_same_config(tmp_path, dress):
    async with deployed(tmp_path, source := reciting("http://a/*b*/"), **TYPES) as colony:
        configs = {p: dress(c.decode()).encode() for p, c in source.files.items() if ".json" in p}
        await deploy(colony, Bundle(source.files | configs), "unchanged")


async def test_edges_fire_in_the_order_of_the_new_file(tmp_path):
    def project(names):
        return bundle(
            {"/": hive(*(edge(".", f"./{n}") for n in names))} | {f"/{n}": SINK for n in "abc"}
        )

    async with deployed(tmp_path, project("ac")) as colony:
        for names in ("abc", "cba"):
            await deploy(colony, project(names))
            assert "".join(e.target[1] for e in colony.runtime.topology.edges_from("/")) == names


async def test_check_says_where_the_files_of_a_plain_root_are_not_what_runs(tmp_path):
    def drift():
        found = check(Options(tmp_path, cell_types=colony.runtime.services.cell_types)).warnings
        return {problem.file: problem.message for problem in found}

    write_tree(tmp_path, {"/": hive(edge("./notes", "./out")), "/notes": NOTES, "/out": SINK})
    (tmp_path / "main/notes/seed").mkdir()
    (tmp_path / "main/notes/seed/notes.jsonl").write_text(SEED)
    async with boot(tmp_path) as colony:
        await colony.call(SELECT, "/notes")
        assert drift() == {}
        await colony.mutate({"add_edges": [edge(".", "./out")]})
    write_json(tmp_path / "main/config.json", hive(edge("./notes", "./out"), edge(".", "./notes")))
    (tmp_path / "main/notes/seed/notes.jsonl").write_text(SEED + '{"text": "late"}\n')
    found = drift()
    assert "lacks 1 edge (/ -> /notes)" in found["main/config.json"]
    assert "has 1 edge (/ -> /out)" in found["colony.db"]
    assert "only into a new cell.db" in found["main/notes/seed"]


async def test_param_that_a_message_has_set_is_said_to_win(tmp_path):
    def project(model):
        params = {
            "provider": "openai",
            "model": model,
            "api_key": "",
            "base_url": "http://127.0.0.1:9",
        }
        return bundle(
            {"/": hive(edge("./cell", "./out")), "/cell": cell("llm", params), "/out": SINK}
        )

    async with deployed(tmp_path, project("first")) as colony:
        await colony.send({"params": {"model": "by-message"}})
        codes = [w["code"] for w in (await deploy(colony, project("second")))["warnings"]]
        assert "param_overlaid" in codes


async def test_export_is_whole_after_a_variable_of_the_last_deploy_has_gone(tmp_path):
    nodes = {"/": hive(edge(".", "./a", "hop.x == '${WORD}'")), "/a": SINK}
    source = bundle(nodes, {"main/a/own.txt": "a"})
    async with deployed(tmp_path, source, {"WORD": "s3cret"}) as colony:
        (tmp_path / ".env").unlink()
        files = (await exported(colony)).files
    assert files["main/a/own.txt"] == b"a"
    assert b"hop.x == '${WORD}'" in files["main/config.json"]


async def test_export_has_the_files_of_a_node_that_took_anothers_address(tmp_path):
    source = bundle({"/a": SINK, "/b": SINK}, {"main/b/own.txt": "b"})
    async with deployed(tmp_path / "live", source) as colony:
        for name, to in (("a", "c"), ("b", "a")):
            await colony.mutate({"move_nodes": [{"match": {"name": name}, "to": to}]})
        assert (await check_laws(colony, tmp_path / "clone")).files["main/a/own.txt"] == b"b"


async def test_watch_carries_documents_also_after_a_checkout_has_replaced_the_tree(tmp_path):
    def project(word):
        nodes = {"/docs": cell("knowledge", {"folder": "files"}), "/out": SINK}
        files = {"main/docs/files/a.md": f"Shoes are {word}.", "main/docs/files/b.png": b"\xff"}
        return bundle({"/": hive(edge("./docs", "./out")), **nodes}, files)

    write_files(folder := tmp_path / "project", project("red").files)
    seen, news = trio.open_memory_channel(100)

    async def converge():
        with suppress(Problems):
            source = read_project(folder)
            await colony.runtime.deploys.deploy(source)
            await seen.send(source.id)

    async def shoes(word):
        with trio.fail_after(PATIENCE):
            while await news.receive() != project(word).id:
                pass
        return (
            await colony.call(tool_call({"operation": "search", "query": "shoes"}), "/docs")
        ).text

    async with deployed(tmp_path / "root", bundle({})) as colony, trio.open_nursery() as nursery:
        nursery.start_soon(watch_project, folder, converge)
        assert "red" in await shoes("red")
        (folder / "main/docs/files/a.md").write_text("Shoes are blue.")
        assert "blue" in await shoes("blue")
        for word in ("green", "black"):
            shutil.rmtree(folder / "main")
            write_files(folder, project(word).files)
            assert word in await shoes(word)
        nursery.cancel_scope.cancel()
