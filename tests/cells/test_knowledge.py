"""`knowledge` as a memory, by words alone."""

from contextlib import closing

import pytest

from cells.knowledge import KnowledgeCell, entries, words
from cells.knowledge.entries import Author
from colony.cell import Erasure, Invalid
from colony.cell.db import connect
from tests.cells.knowledge_support import Knowledge, knowledge, write
from tests.support.colony import boot
from tests.support.tool_user import tool_user
from tests.support.trees import cell

FOUND_BY = {
    "我对花生过敏": ("花生", "我能吃花生吗？"),
    "我有一只猫": ("猫", "猫叫什么"),
    "東京タワーが好きです": ("タワー", "ﾀﾜｰ"),
    "ฉันแพ้ถั่วลิสง": ("ถั่ว",),
    "저는 땅콩을 못 먹어요": ("땅콩",),
    "मुझे मूंगफली से एलर्जी है": ("मूंगफली",),
    "שָׁלוֹם עולם": ("שלום",),
    "用iPhone拍照": ("iphone",),
    "Das Café in der Hauptstraße": ("cafe", "HAUPTSTRASSE"),
    "Returns are accepted for 30 days": (
        "What is your return policy?",
        'return" OR (NEAR* -x:^ {',
        "returning\0'; --",
    ),
    "To be or not to be": ("to be",),
}


async def test_a_buried_text_is_found_in_any_script_and_with_any_punctuation(tmp_path):
    async with knowledge(tmp_path) as memory:
        await memory.remember(*FOUND_BY)
        await memory.remember(*(f"我的第{n}个学生 is number {n}" for n in range(100, 125)))
        for text, queries in FOUND_BY.items():
            for query in queries:
                assert (await memory.texts(query))[:1] == [text], query
        for query in ("", "?", '"', "*", "zebra"):
            assert await memory.search(query) == []


async def test_an_agent_gets_tools_that_carry_the_cells_name(tmp_path):
    cells = {"docs": cell("knowledge", {"folder": "d"}), "notes": cell("knowledge")}
    async with tool_user(tmp_path, cells) as user:
        assert {name: tool.read_only for name, tool in (await user.tools()).items()} == {
            "docs_search": True,
            "notes_search": True,
            "notes_remember": False,
            "notes_forget": False,
        }
        [id_] = (await user.call("notes_remember", texts=["likes tea"])).json["ids"]
        found = await user.call_as_written("notes_search", query="tea", operation="forget")
        assert found.json == [{"id": id_, "text": "likes tea", "source": "memory", "score": 1}]
        gone = await user.call("notes_forget", ids=[id_, "other"])
        assert gone.json == {"forgotten": [id_], "not_found": ["other"]}
        assert (await user.call("notes_search", query="tea")).json == []


async def test_one_scope_cannot_find_forget_or_sway_the_entries_of_another(tmp_path):
    async with knowledge(tmp_path, per="context.user_id") as memory:
        ids = await memory.remember("my pin is 1234", user="ann")
        await memory.remember("the door code is long", "a pin and a door", user="ann")
        before = await memory.search("pin door", user="ann")
        others = await memory.remember("my pin is 1234", "pin", "pin of oak", user="bob")
        await memory.remember("pin of a number", user=7)
        assert await memory.search("pin door", user="ann") == before
        assert not set(ids) & set(others)
        assert await memory.texts("code long", user="bob") == []
        assert await memory.texts("pin", user="7") == []
        assert (await memory.ask("forget", "bob", ids=ids)).json["not_found"] == ids
        assert await memory.search("pin door", user="ann") == before
        named = await memory.ask("search", "bob", query="code", per="ann", user_id="ann")
        assert "door code" not in named.text
        for nobody in (None, ""):
            refused = await memory.ask("search", nobody, query="pin")
            assert refused.hop["error_code"] == "invalid_input"
            assert "context.user_id" in refused.text


async def test_an_entry_is_lifted_by_its_neighbour_but_not_past_the_best(tmp_path):
    async with knowledge(tmp_path) as memory:
        asked, gap = "Bo: which city did Al move to?", ("x", "y", "z")
        await memory.remember("a big city", "u", "v", "a long move", *gap, asked, "Al: Lisbon")
        await memory.remember("1", "2", "3", "Al: hello")
        found = await memory.texts("Which city did Al move to?")
        assert (found[0], found[3:]) == (asked, ["Al: Lisbon", "Al: hello"])


async def test_frequent_words_still_find_the_entry_that_has_them_all(tmp_path, monkeypatch):
    monkeypatch.setattr(words, "MAX_OCCURRENCES", 150)
    async with knowledge(tmp_path) as memory:
        await memory.remember("red blue green")
        for colour, count in (("red", 100), ("blue", 200), ("green", 200)):
            await memory.remember(*(f"{colour} {n}" for n in range(count)))
        for query in ("red blue green", "blue green"):
            assert (await memory.texts(query))[0] == "red blue green"


async def test_a_bad_call_is_explained_and_stores_nothing(tmp_path):
    async with knowledge(tmp_path) as memory:
        for operation, arguments, said in (
            ("find", {}, "search, remember, forget"),
            ("search", {}, "query"),
            ("search", {"query": "a", "limit": 0}, "limit"),
            ("search", {"query": "a" * 10_001}, "10000"),
            ("remember", {"texts": "kept"}, "texts"),
            ("remember", {"texts": ["kept", " "]}, "item 1"),
            ("forget", {"ids": []}, "ids"),
        ):
            reply = await memory.ask(operation, **arguments)
            assert reply.hop["error_code"] == "invalid_input" and said in reply.text
        assert await memory.search("kept") == []
    for params in ({"per": "context."}, {"per": "context.a", "folder": "d"}):
        with pytest.raises(Invalid, match="per"):
            KnowledgeCell.parse(params)


async def test_erasing_a_person_leaves_no_word_of_theirs_in_the_file(tmp_path):
    async with knowledge(tmp_path) as memory:
        await memory.remember("xylophone lessons", user="ann", channel="c1")
        await memory.remember("guitar lessons", user="bob", channel="c2")
    folder = tmp_path / "main/cell"
    with closing(connect(KnowledgeCell, KnowledgeCell.parse({}), folder)) as db:
        assert KnowledgeCell.erase(db, Erasure(frozenset({"c2"}))) == 0
        assert KnowledgeCell.erase(db, Erasure(frozenset({"c1"}), "ann")) == 1
        db.execute("INSERT INTO words (words) VALUES ('integrity-check'); VACUUM")
    assert b"ylophon" not in (folder / "cell.db").read_bytes()
    async with knowledge(tmp_path) as memory:
        assert await memory.texts("lessons") == ["guitar lessons"]


async def test_a_write_that_runs_again_after_a_crash_happens_once(tmp_path):
    answers = []

    class Repeating(KnowledgeCell):
        """Its commit is lost, another write comes between, and the message runs again."""

        async def handle(self, delivery):
            [first] = await super().handle(delivery)
            if first.hop["operation"] == "remember":
                await self.context.db.write(lambda c: c.execute("DELETE FROM entries").get)
                await self.context.db.write(lambda c: entries.remember(c, "", ["b"], Author()))
            delivery.repeated = True
            [second] = await super().handle(delivery)
            answers.append(first.body == second.body)
            return [second]

    async with boot(write(tmp_path), {"knowledge": Repeating}) as colony:
        memory = Knowledge(colony)
        await memory.remember("x")
        [hit] = await memory.search("x b")
        assert (await memory.ask("forget", ids=[hit["id"]])).json["forgotten"] == [hit["id"]]
    assert answers == [True] * 3


async def test_entries_travel_by_transfer_and_stay_in_their_scopes(tmp_path):
    async with knowledge(tmp_path / "a", per="context.user_id") as memory:
        await memory.remember("likes tea", user="ann")
        await memory.remember("hates tea", user="bob")
        part = await memory.colony.call({"transfer": {"operation": "export", "table": "entries"}})
    async with knowledge(tmp_path / "b", per="context.user_id") as memory:
        await memory.remember("brews tea", user="bob")
        await memory.colony.call({"transfer": part.json | {"operation": "import"}})
        assert await memory.texts("tea", user="ann") == ["likes tea"]
        assert sorted(await memory.texts("tea", user="bob")) == ["brews tea", "hates tea"]
