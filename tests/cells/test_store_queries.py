"""search, similar, traverse and canonical bindings."""

import random
from base64 import b64encode
from contextlib import closing

import apsw

from cells.store.canonical import norm
from cells.store.search import stem
from tests.cells.store_support import ask, boot_store, column, fill, folder, raw_db, store_db
from tests.support.colony import boot_cell
from tests.support.trees import cell, tool_call

FTS = {"notes": ["body"]}


def test_the_stemmer_drops_a_plural_and_one_ending():
    words = "gardens notes kindern stern ems cats bus glass tee rose eier häuser peers"
    stems = "gard not kind stern ems cat bus glass tee ros eier häus peer"
    assert " ".join(map(stem, words.split())) == stems


async def test_search_stems_ranks_and_follows_every_write(tmp_path):
    async with boot_store(tmp_path, fts=FTS) as colony:
        bodies = ["a garden with a long story about Tea", "Gardens", "teapot", None]
        await fill(colony, [{"id": i, "body": b} for i, b in zip("abcd", bodies, strict=True)])

        async def found(match, **arguments):
            return "".join(await column(colony, operation="search", match=match, **arguments))

        first, second = (await ask(colony, "search", match="garden", columns=["id"])).json
        assert (first["id"], second["id"]) == ("b", "a")
        assert first["rank"] < second["rank"] < 0
        assert await found('"tea"* OR "cup"*', order_by=[{"col": "id"}]) == "ac"
        assert await found("gardens", limit=1) == "b"
        assert await found("gardens", where={"id": "a"}) == "a"
        await ask(colony, "update", set={"body": "garden"}, where={"id": {"in": ["c", "d"]}})
        await ask(colony, "delete", where={"id": "b"})
        assert (await found("garden"), await found("teapot")) == ("cda", "")
        broken = await ask(colony, "search", match='"open', columns=["id"])
        assert broken.hop["error_code"] == "sql_error"
        plain = await ask(colony, "search", "system", match="x", columns=["value"])
        assert plain.hop["error_code"] == "unknown_table"


def test_an_index_is_rebuilt_only_where_it_loses_nothing(tmp_path):
    with store_db(tmp_path) as db:
        db.execute(
            "INSERT INTO notes (id, body) VALUES ('apples', 'gardens');"
            "CREATE VIRTUAL TABLE notes_fts USING fts5(body, content=notes)"
        )

    def hits(columns, **params):
        with store_db(tmp_path, fts={"notes": columns}, **params) as db:
            db.execute("INSERT INTO notes_fts (notes_fts, rank) VALUES ('integrity-check', 1)")
            find = "SELECT count(*) FROM notes_fts(?)"
            return [word for word in ("garden", "apple") if db.execute(find, (word,)).get]

    assert hits(["body"]) == ["garden"]
    bound = {"notes": {"source": "body", "target": "id", "aliases": "aliases"}}
    assert hits(["id"], canonical=bound) == ["apple"]
    assert hits(["id", "body"]) == ["garden", "apple"]
    assert hits(["body"]) == ["garden", "apple"]


async def test_similar_agrees_with_counting_bits_across_batches(tmp_path):
    vectors = [random.Random(n).randbytes(4) for n in range(4500)]
    with store_db(tmp_path) as db, db:
        rows = [(n, v if n % 7 == 0 else b64encode(v).decode()) for n, v in enumerate(vectors)]
        db.executemany("INSERT INTO notes (n, body) VALUES (?, ?)", [*rows, (-1, None)])
    wanted = {
        "vector_column": "body",
        "vector": b64encode(vectors[4400]).decode(),
        "columns": ["n"],
    }
    expected = [
        {"distance": f"{int.from_bytes(v) ^ int.from_bytes(vectors[4400]):b}".count("1"), "n": n}
        for n, v in enumerate(vectors)
    ]
    nearest = sorted(expected, key=lambda row: row["distance"])
    async with boot_store(tmp_path) as colony:
        assert (await ask(colony, "similar", **wanted)).json == nearest
        assert (await ask(colony, "similar", **wanted, limit=20)).json == nearest[:20]
        order = {"order_by": [{"col": "n", "dir": "desc"}], "where": {"n": {"lt": 10}}, "limit": 2}
        assert (await ask(colony, "similar", **wanted, **order)).json == expected[9:7:-1]
        for change, code in [
            ({"vector": ""}, "invalid_input"),
            ({"vector": "AAA"}, "invalid_input"),
            ({"vector": "AA-_"}, "invalid_input"),
            ({"vector": "ééé="}, "invalid_input"),
            ({"columns": ["distance"]}, "invalid_input"),
            ({"vector": "AAAA"}, "sql_error"),
            ({"vector_column": "n"}, "sql_error"),
            ({"vector_column": "v"}, "unknown_column"),
        ]:
            assert (await ask(colony, "similar", **wanted | change)).hop["error_code"] == code


async def test_traverse_walks_breadth_first_and_never_in_a_circle(tmp_path):
    schema = {"links": {"a": "text", "b": "text", "k": "text", "w": "int", "since": "text"}}
    links = [("c", "d", None), ("b", "d", 3), ("1", "b", 2), ("1", "c", 1), ("d", "1", 1)]
    async with boot_store(tmp_path, schema) as colony:
        rows = [{"a": a, "b": b, "w": w, "k": "knows", "since": "2030"} for a, b, w in links]
        await fill(colony, [*rows, {"a": "1"}], "links")

        async def walk(**arguments):
            return await ask(colony, "traverse", "links", src="a", dst="b", **arguments)

        def paths(reply):
            return ["".join(entry["path"]) for entry in reply.json["paths"]]

        reply = await walk(start=1, max_depth=5, max_nodes=4)
        assert (paths(reply), reply.json["truncated"]) == (["1b", "1c", "1bd", "1cd"], False)
        assert reply.json["paths"][0] == {"node": "b", "depth": 1, "path": ["1", "b"]}
        reply = await walk(start="1", max_nodes=2)
        assert (reply.hop["rows_affected"], reply.json["truncated"]) == (2, True)
        assert paths(await walk(start=["b", "c", "b"], max_depth=1)) == ["bd", "cd"]
        assert paths(await walk(start="1", where={"w": {"gt": 1}})) == ["1b", "1bd"]
        reply = await walk(start="1", kind="k", weight="w", columns=["since"])
        assert [entry["weight_sum"] for entry in reply.json["paths"]] == [2, 1, 5, 1]
        assert reply.json["paths"][2]["edge"] == {"kind": "knows", "weight": 3, "since": "2030"}
        assert (reply.json["max_depth"], reply.json["max_nodes"]) == (2, 200)
        for bad in ({"start": []}, {"start": [None]}, {"max_depth": 6}, {"max_nodes": 1}):
            assert (await walk(**{"start": [1, 2]} | bad)).hop["error_code"] == "invalid_input"


PEOPLE = {"people": {"name": "text", "who": "text", "city": "text", "place": "text"}}
NAME = {"source": "name", "target": "who", "aliases": "aka", "normalize": True, "rejected": "apart"}
CITY = {"source": "city", "target": "place", "aliases": "cities"}


def test_norm_composes_only_into_latin_1():
    assert norm("  RENE\u0301E \t\n Ko\u0304 ") == "renée ko\u0304"


async def test_targets_follow_their_sources_one_step_through_the_aliases(tmp_path):
    async with boot_store(tmp_path, PEOPLE, canonical={"people": [NAME, CITY]}) as colony:

        async def alias(old, new, **arguments):
            return await ask(colony, "set_alias", "people", alias=old, canonical=new, **arguments)

        await fill(colony, [{"name": " BOB ", "who": "x", "city": "NYC"}], "people")
        await alias("bob", "Nobody", column="name")
        await alias("Bob", "Robert", column="name", recorded_at=None)
        await alias("Robert", "Rob", column="name")
        await alias("NYC", "New York", column="city")
        await fill(colony, [{"name": "bob"}, {"name": ""}, {"who": "x"}], "people")
        assert await column(colony, "who", "people") == ["bob", "robert", None, None]
        changed = [await ask(colony, "canonicalize", "people") for _ in range(2)]
        assert [reply.hop["rows_affected"] for reply in changed] == [2, 0]
        await ask(colony, "update", "people", set={"name": "Robert"}, where={"name": ""})
        assert (await ask(colony, "update", "people", set={"who": "x"})).hop["rows_affected"] == 4
        assert await column(colony, "who", "people") == ["robert", "robert", "rob", None]
        assert await column(colony, "place", "people", limit=1) == ["New York"]
        assert await column(colony, "canonical", "cities") == ["New York"]
        for refused in (
            await alias("a", "b"),
            await alias("a", "b", column="who"),
            await alias(" ", "b", column="name"),
            await ask(colony, "reject_pair", "people", column="name", left="A", right="a"),
            await ask(colony, "reject_pair", "people", column="city", left="a", right="b"),
        ):
            assert refused.hop["error_code"] == "invalid_input"


async def test_alias_candidates_skip_what_has_been_decided(tmp_path):
    async with boot_store(tmp_path, PEOPLE, canonical={"people": NAME}) as colony:
        await fill(colony, [{"name": n} for n in ("Anne", "Anna", "ann", "ANN", "Zoe")], "people")

        async def candidates(**arguments):
            reply = await ask(colony, "alias_candidates", "people", **arguments)
            return [(pair["left"], pair["right"], pair["score"]) for pair in reply.json]

        close = [("ann", "anna", 0.6667), ("ann", "anne", 0.6667), ("anna", "anne", 0.6)]
        assert await candidates() == close
        assert await candidates(min_score=0, limit=4) == [*close, ("ann", "zoe", 0)]
        assert await candidates(max_values=2) == close[:1]
        await ask(colony, "reject_pair", "people", left="Anne", right="Ann")
        await ask(colony, "set_alias", "people", alias="anna", canonical="ann")
        assert await candidates() == close[2:]


async def test_seeded_aliases_get_their_key_and_the_latest_wins(tmp_path):
    (seeds := folder(tmp_path) / "seed").mkdir()
    (seeds / "aka.jsonl").write_text(
        '{"schema":{"alias":"text","canonical":"text","recorded_at":"text"}}\n'
        '{"alias":"bob","canonical":"robert","recorded_at":"2031"}\n'
        '{"alias":"bob","canonical":"bobby","recorded_at":"2030"}\n'
    )
    (seeds / "people.jsonl").write_text(
        '{"schema":{"name":"text","who":"text","city":"text","place":"text"}}\n{"name":"Bob"}\n'
    )
    params = {"canonical": {"people": NAME}, "fts": {"people": ["who"]}}
    async with boot_store(tmp_path, PEOPLE, **params) as colony:
        assert await column(colony, "name", "people", "search", match="robert") == ["Bob"]
        again = await ask(colony, "insert", "aka", row={"alias": "bob", "canonical": "x"})
        assert again.hop["error_code"] == "constraint_violation"
    with raw_db(tmp_path) as db:
        assert db.execute("SELECT canonical FROM aka").get == "robert"


async def test_plain_text_is_searched_whatever_its_punctuation(tmp_path):
    rows = {"a": "Our return policy: 30 days", "b": "The privacy policy", "c": "Café NOT open"}
    async with boot_store(tmp_path, fts={"notes": ["body"]}) as colony:
        await fill(colony, [{"id": id_, "body": body} for id_, body in rows.items()])
        for text, found in [
            ("What is your return policy?", ["a", "b"]),
            ('body:"returns* (AND ^-', ["a"]),
            ("NOT", ["c"]),
            ("cafe's\0", ["c"]),
            ("?!\"'", []),
            ("", []),
        ]:
            assert await column(colony, operation="search", text=text) == found
        for bad in ({}, {"text": "a", "match": "a"}, {"text": "a" * 10_001}):
            reply = await ask(colony, "search", columns=["id"], **bad)
            assert reply.hop["error_code"] == "invalid_input"


async def test_an_index_from_before_finds_words_in_a_script_without_spaces(tmp_path):
    config = cell("store", {"schema": {"notes": {"body": "text"}}, "fts": {"notes": ["body"]}})
    (tmp_path / "main/cell").mkdir(parents=True)
    with closing(apsw.Connection(str(tmp_path / "main/cell/cell.db"))) as old:
        old.register_fts5_tokenizer("meclaw_stem_v1", lambda c, _: c.fts5_tokenizer("unicode61"))
        old.execute("""
            CREATE TABLE notes (body TEXT); INSERT INTO notes VALUES ('我对花生过敏'), ('学生');
            CREATE VIRTUAL TABLE notes_fts
            USING fts5(body, content=notes, tokenize='meclaw_stem_v1');
            INSERT INTO notes_fts (notes_fts) VALUES ('rebuild')""")
    search = {"operation": "search", "table": "notes", "columns": ["body"]}
    async with boot_cell(tmp_path, config) as colony:
        for query in ({"match": "花生"}, {"match": "我对花生过敏"}, {"text": "能吃花生吗？"}):
            assert (await colony.call(tool_call(search | query))).json[0]["body"] == "我对花生过敏"
