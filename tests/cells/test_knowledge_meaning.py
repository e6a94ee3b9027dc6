"""`knowledge` with an `llm` behind a call edge, and a loopback provider of embeddings."""

import random
import threading
import zlib

import pytest
import trio

from cells.knowledge import folder, meaning, vectors
from cells.knowledge.embedders import CalledEmbedder
from tests.cells.knowledge_support import knowledge, until, write
from tests.support.daemon import Daemon
from tests.support.databases import opened
from tests.support.loopback import serve_raw
from tests.support.openai_server import Model, openai_server, openai_server_thread
from tests.support.trees import edge, hive, tool_call, write_json

PEANUTS, NUTS = "I am allergic to peanuts", "which nuts make me ill"


def embed(text):
    """Texts are far apart, except for the two that mean the same."""
    chance = random.Random(zlib.crc32(text.replace(NUTS, PEANUTS).encode()))
    return [chance.gauss(0, 1) for _ in range(100)]


def embedded(model, name="e1"):
    asked = (request.json for request in model.requests)
    texts = [text for body in asked if body["model"] == name for text in body["input"]]
    return sorted(text for text in texts if text not in ("probe", NUTS))


@pytest.fixture
async def model(monkeypatch):
    monkeypatch.setattr(folder, "POLL_SECONDS", 0.02)
    async with openai_server() as server:
        server.embed = embed
        yield server


async def test_a_paraphrase_is_found_at_once_and_only_in_its_own_scope(
    tmp_path, model, monkeypatch
):
    monkeypatch.setattr(vectors, "SHORTLIST", 10)
    async with knowledge(tmp_path, model, per="context.user_id") as memory:
        await memory.remember(*(f"fact {n}" for n in range(25)), user="ann")
        await memory.remember("I like tea", user="bob")
        assert PEANUTS not in await memory.texts(NUTS, user="ann")
        [id_] = await memory.remember(PEANUTS, user="ann")
        await memory.remember(*(f"newer {n}" for n in range(25)), user="ann")
        reply = await memory.ask("search", "ann", query=NUTS)
        assert reply.json[0]["text"] == PEANUTS and "degraded" not in reply.hop
        assert PEANUTS not in await memory.texts(NUTS, user="bob")
        await memory.ask("forget", "ann", ids=[id_])
        assert PEANUTS not in await memory.texts(NUTS, user="ann")
    assert len(embedded(model)) == 52


async def test_unchanged_text_is_never_embedded_again(tmp_path, model):
    async def indexed(source):
        async def check():
            return set(await cell.sources("probe one two three")) == {source}

        await until(check)
        await cell.embedded()

    (docs := tmp_path / "main/cell/docs").mkdir(parents=True)
    (docs / "a.md").write_text("# A\none\n# B\ntwo")
    async with knowledge(tmp_path, model, folder="docs") as cell:
        await indexed("a.md")
        (docs / "a.md").rename(docs / "b.md")
        await indexed("b.md")
    (docs / "b.md").unlink()
    (docs / "c.md").write_text("# C\nthree\n# A\none\n# B\ntwo")
    async with knowledge(tmp_path) as cell:
        await indexed("c.md")
    texts = [text for text in embedded(model) if not text.startswith("probe")]
    assert texts == ["A\n\none", "B\n\ntwo", "C\n\nthree"]


async def test_search_says_when_it_goes_by_words_and_the_vectors_catch_up(tmp_path, model):
    async with knowledge(tmp_path, model) as memory:
        model.key = "another"
        await memory.remember(PEANUTS, "I like tea")
        reply = await memory.ask("search", query="peanuts")
        assert [hit["text"] for hit in reply.json] == [PEANUTS]
        assert "words alone" in reply.json[0]["note"] and "auth" in reply.hop["degraded"]
        assert "embedder is unavailable" in memory.trouble()
        model.key = None
        await memory.embedded()
        assert (await memory.texts(NUTS))[0] == PEANUTS and not memory.trouble()


async def test_an_embedder_that_hangs_makes_only_the_first_search_wait(tmp_path):
    done = trio.Event()
    async with serve_raw(lambda request, stream: done.wait()) as silent:
        model = Model([], url=f"{silent.url}/v1")
        async with knowledge(tmp_path, model, embedding_timeout_ms=500) as memory:
            for _ in range(2):
                await memory.colony.post(tool_call({"operation": "search", "query": "peanuts"}))
                reply = await memory.colony.next()
                assert reply.json == [] and "words alone" in reply.hop["degraded"]
            asked = await memory.colony.rows("SELECT 1 FROM message_log WHERE to_path = '/llm'")
            done.set()
    assert len(asked) == 1


async def test_a_change_of_model_embeds_all_again_while_search_goes_on(
    tmp_path, model, monkeypatch
):
    texts = sorted([PEANUTS, *(f"fact {n}" for n in range(9))])
    async with knowledge(tmp_path, model) as memory:
        await memory.remember(*texts)
    monkeypatch.setattr(CalledEmbedder, "batch_size", 2)
    shown = set()
    model.embed = lambda text: shown.add(memory.progress()) or embed(text)[:70]
    async with knowledge(tmp_path, model, embedding="e2") as memory:
        reply = await memory.ask("search", query="probe peanuts")
        assert reply.json[0]["text"] == PEANUTS and "still to be embedded" in reply.hop["degraded"]
        await memory.embedded()
        assert (await memory.texts(NUTS))[0] == PEANUTS and not memory.progress()
    assert [text for text in embedded(model, "e2") if text != "probe peanuts"] == texts
    assert "embedding: 4 of 10 entries" in shown


async def test_a_text_that_is_always_refused_holds_up_no_other(tmp_path, model, monkeypatch):
    monkeypatch.setattr(meaning, "RETRY_SECONDS", (0.02,))
    model.embed = lambda text: [] if text == "poison" else embed(text)
    async with knowledge(tmp_path, model) as memory:
        await memory.remember("poison", PEANUTS)

        async def found():
            return (await memory.texts(NUTS))[:1] == [PEANUTS]

        await until(found)


def test_a_kill_while_embedding_loses_and_doubles_nothing(tmp_path):
    (docs := tmp_path / "main/cell/docs").mkdir(parents=True)
    for n in range(200):
        (docs / f"{n}.md").write_text(f"# One\nfirst {n}\n# Two\nsecond {n}")
    reached, killed = threading.Event(), threading.Event()

    def held(text):
        if "first 150" in text:
            reached.set()
            killed.wait(60)
        return embed(text)

    def whole():
        with opened(tmp_path / "main/cell/cell.db") as db:
            return db.execute("SELECT count(*) FROM _colony_index_signs").get == 400

    with openai_server_thread() as model:
        model.embed = held
        write(tmp_path, model, folder="docs")
        write_json(tmp_path / "main/config.json", hive(edge("./cell", "./llm", call=True)))
        (tmp_path / "main/sink/config.json").unlink()
        (tmp_path / "main/sink").rmdir()
        with Daemon(tmp_path) as daemon:
            assert reached.wait(60)
            daemon.kill()
            killed.set()
            daemon.start()
            trio.run(until, whole)
    with opened(tmp_path / "main/cell/cell.db") as db:
        assert db.execute("SELECT count(*), count(DISTINCT text) FROM entries").get == (400, 400)
        assert db.execute("SELECT doc FROM word_counts WHERE term = 'first'").get == 200
