"""A search among 100,000 passages beside a NumPy scan, and how another cell fares meanwhile.

Run from the repository's root: python -m benchmarks.knowledge

A search is timed from the posting of its message to the answer. That includes the call for the
query's vector, but no model: a cell looks the vector up. Words are drawn by Zipf's law.
"""

import os

# Both sides get one core.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import trio

from benchmarks.measuring import judge, quiet_logs
from cells.knowledge import KnowledgeCell, entries, vectors
from colony.cell import Cell, Emission, Offers, Replay
from colony.cell.db import connect
from tests.support.colony import NoParams, boot
from tests.support.trees import cell, edge, hive, tool_call, write_tree

PASSAGES, WORDS, VOCABULARY, DIMENSIONS = 100_000, 60, 30_000, 384
QUERIES, BATCH = 60, 5000


def corpus():
    """The passages, their vectors, and queries that are each near one passage."""
    chance = np.random.default_rng(1)
    odds = 1 / np.arange(1, VOCABULARY + 1)
    drawn = chance.choice(VOCABULARY, (PASSAGES + QUERIES, WORDS), p=odds / odds.sum())
    texts = [" ".join(f"w{word}" for word in row) for row in drawn.tolist()]
    matrix = chance.standard_normal((PASSAGES, DIMENSIONS), np.float32)
    noise = chance.standard_normal((QUERIES, DIMENSIONS), np.float32)
    asked = (" ".join(text.split()[:6]) for text in texts[PASSAGES:])
    queries = {text: matrix[n] + noise[n] for n, text in enumerate(asked)}
    return texts[:PASSAGES], matrix / np.linalg.norm(matrix, axis=1, keepdims=True), queries


def build(root, texts, matrix):
    answers = edge("./big", "./sink", "has(hop.operation)"), edge("./other", "./sink")
    nodes = {"/big": cell("knowledge"), "/other": cell("knowledge"), "/sink": cell("sink")}
    edges = hive(*answers, edge("./big", "./lookup", call=True))
    write_tree(root, {"/": edges, "/lookup": cell("lookup"), **nodes})
    with closing(connect(KnowledgeCell, KnowledgeCell.parse({}), root / "main/big")) as db:
        for start in range(0, PASSAGES, BATCH):
            with db:
                entries.remember(db, "", texts[start : start + BATCH], entries.Author())
                embedded = vectors.Embedded.of("m", matrix[start : start + BATCH], BATCH)
                vectors.store(db, vectors.pending(db, embedded.model, start, BATCH), embedded)


def lookup_cell(queries):
    class Lookup(Cell):
        params_class, replay = NoParams, Replay.REPEAT

        @classmethod
        def offers(cls, params, address):
            return Offers(embeddings=True)

        async def handle(self, delivery):
            found = [queries[text].tolist() for text in delivery.body["texts"]]
            hop = {"finish_reason": "stop", "model": "m"}
            return [Emission(hop, {"messages": [], "vectors": found})]

    return Lookup


async def measure(root, texts, matrix, queries):
    async def search(to, query):
        start = time.perf_counter()
        reply = await colony.call(
            tool_call({"operation": "search", "query": query, "limit": 10}), to
        )
        assert "degraded" not in reply.hop, reply.hop
        return time.perf_counter() - start, reply.json

    async def keep_busy():
        while True:
            for query in queries:
                await search("/big", query)

    async with boot(root, {"lookup": lookup_cell(queries)}) as colony:
        await trio.sleep(1)  # It counts its entries after a start.
        first, _ = await search("/big", next(iter(queries)))
        searches, scans, found = [], [], 0
        for text, (query, vector) in zip(texts, queries.items(), strict=False):
            seconds, hits = await search("/big", query)
            searches.append(seconds)
            found += text in [hit["text"] for hit in hits]
            start = time.perf_counter()
            np.argpartition(matrix @ vector, -10)[-10:]
            scans.append(time.perf_counter() - start)
        async with trio.open_nursery() as tasks:
            tasks.start_soon(keep_busy)
            others = [(await search("/other", "a"))[0] * 1000 for _ in range(200)]
            tasks.cancel_scope.cancel()
    ours, theirs = statistics.median(searches), statistics.median(scans)
    print(
        f"search: {ours * 1000:.1f} ms, the first {first * 1000:.0f}; scan: {theirs * 1000:.1f} ms"
    )
    return (
        judge("a search, in NumPy scans", [ours / theirs], at_most=3)
        & judge("share of searches that find the nearest", [found / QUERIES], at_least=0.95)
        & judge("another cell's answer meanwhile, ms", others, at_most=20)
    )


def main():
    quiet_logs()
    texts, matrix, queries = corpus()
    with tempfile.TemporaryDirectory() as root:
        build(Path(root), texts, matrix)
        return 0 if trio.run(measure, Path(root), texts, matrix, queries) else 1


if __name__ == "__main__":
    sys.exit(main())
