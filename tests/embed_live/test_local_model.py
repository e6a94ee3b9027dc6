"""`knowledge` with a real local model. `make test-embed` runs this."""

import os
import signal
from pathlib import Path

import pytest

from tests.cells.knowledge_support import knowledge, until

pytestmark = pytest.mark.skipif(
    not os.environ.get("COLONY_TEST_EMBED"), reason="downloads a model; run `make test-embed`"
)

MODEL = "Xenova/all-MiniLM-L6-v2"
PEANUTS, NUTS = "I am allergic to peanuts", "which nuts make me ill"
OTHERS = [
    f"{who} {what}"
    for who in ("I", "We", "My neighbours", "Both my kids", "They")
    for what in ("like jazz", "make furniture", "drive to work", "live in Oslo", "cook on Sundays")
]


def model_process():
    tasks = Path("/proc/self/task").iterdir()
    children = [pid for task in tasks for pid in (task / "children").read_text().split()]
    [pid] = [p for p in children if b"onnx_model" in Path(f"/proc/{p}/cmdline").read_bytes()]
    return int(pid)


async def test_a_model_is_downloaded_used_restarted_and_read_from_a_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    async with knowledge(tmp_path, embedding_model=MODEL) as memory:
        await until(lambda: f"downloading {MODEL}" in memory.progress())
        await memory.remember(PEANUTS, *OTHERS)
        await memory.embedded()
        assert PEANUTS in (await memory.texts(NUTS))[:3]
        assert (await memory.texts("what food could harm me?"))[0] == PEANUTS
        assert not memory.trouble() and not memory.progress()

        os.kill(model_process(), signal.SIGKILL)
        await until(memory.trouble)
        await memory.embedded()
        assert not memory.trouble()

    [snapshot] = tmp_path.glob("hub/models--*/snapshots/*")
    async with knowledge(tmp_path, embedding_model=str(snapshot)) as memory:
        # The weights are the same, so no entry is embedded again.
        reply = await memory.ask("search", query="what food could harm me?")
        assert reply.json[0]["text"] == PEANUTS and "degraded" not in reply.hop


async def test_a_folder_without_a_model_is_explained_and_search_goes_by_words(tmp_path):
    (tmp_path / "main/cell/model").mkdir(parents=True)
    async with knowledge(tmp_path, embedding_model="./model") as memory:
        await memory.remember(PEANUTS)
        assert "words alone" in (await memory.search("peanuts"))[0]["note"]
        assert "needs tokenizer.json" in memory.trouble()
