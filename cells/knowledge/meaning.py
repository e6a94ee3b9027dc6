"""Giving every entry a vector of the model in use, and a query too.

The model in use is whichever gave the last answer. When that changes, every entry is pending again,
and goes by its words until its turn has come. What is pending is read from `cell.db`, so a kill
costs no more than the batch in hand.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from operator import attrgetter

import apsw
import trio

from cells.knowledge import vectors
from cells.knowledge.embedders import Embedder, Step
from cells.knowledge.entries import Author
from cells.knowledge.status import Status
from cells.knowledge.vectors import Embedded, Pending
from colony.cell import CellDb, Delivery
from colony.toolkit.backoff import Outage

BATCH_SECONDS = 300
RETRY_SECONDS = (1, 2, 4, 8, 15, 30)


class Meaning:
    def __init__(self, embedder: Embedder, db: CellDb, status: Status, patience: float) -> None:
        self._embedder, self._db, self._status, self._patience = embedder, db, status, patience
        self._model = 0
        self._behind = 0  # how many entries are known to be pending
        self._failures = 0
        self._claimed: Counter[str] = Counter()
        self._due = trio.Event()
        self._pause = trio.CancelScope()
        self._stalled_until = -math.inf

    def changed(self) -> None:
        """There may be entries to embed."""
        self._behind = self._behind or 1
        self._due.set()

    async def of_query(self, query: str, delivery: Delivery) -> tuple[Embedded | None, str]:
        """The query's vector if there is one, and a note if the search will be the poorer."""
        if not (query.strip() and await self._embedder.present(delivery.message.context)):
            return None, ""
        try:
            embedded = await self._in_time([query], Step(delivery, "query"))
        except Outage as outage:
            return None, f"searched by words alone; the embedder is unavailable ({outage.reason})"
        note = "some entries are still to be embedded, and were searched by words alone"
        return embedded, note if self._behind else ""

    @contextmanager
    def claim(self, ids: Sequence[str]) -> Iterator[None]:
        """Keeps the background off entries that `embed_now` is about to get."""
        self._claimed += Counter(ids)
        try:
            yield
        finally:
            self._claimed -= Counter(ids)

    async def embed_now(self, ids: Sequence[str], delivery: Delivery) -> None:
        """So that the next search finds them. What does not get done in time is done later."""
        if not await self._embedder.present(delivery.message.context):
            self._behind = self._behind or 1
            return
        size, deadline = self._embedder.batch_size, trio.current_time() + self._patience
        try:
            while batch := await self._next(0, size, ids):
                if trio.current_time() > deadline:
                    break
                # After a crash a step gets its first answer again, so it must name its texts.
                step = Step(delivery, f"embed:{vectors.name(batch)}")
                await self._store(batch, await self._in_time([e.text for e in batch], step))
            else:
                if self._behind:
                    await self._count()
                return
        except (Outage, apsw.Error):
            pass  # The background meets the same, and reports it.
        self.changed()

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        self._model = await self._db.read(vectors.last_model)
        task_status.started()
        while True:
            self._due = trio.Event()
            try:
                await self._catch_up()
            except apsw.Error as error:
                self.changed()
                await self._back_off(f"cell.db cannot take the vectors: {error}")
            finally:
                self._status.fine("vectors")
            await self._due.wait()

    async def _catch_up(self) -> None:
        """One pass over the pending entries.

        A batch that fails is halved, and a single text that fails is left for the next pass. So a
        text that is always refused holds up no other.
        """
        after, done, size = 0, 0, self._embedder.batch_size
        await self._count()
        while following := await self._next(after, size):
            author, same = next(groupby(following, attrgetter("author")))
            batch = [*same]
            if not await self._embedder.present(author.context):
                return  # Should an edge be drawn later, a search starts another pass.
            if done:
                total = max(done, self._behind)
                self._status.progress("vectors", f"embedding: {done} of {total} entries")
            try:
                await self._embed_batch(batch, author)
                done, size = done + len(batch), min(2 * size, self._embedder.batch_size)
            except Outage as outage:
                await self._back_off(_unavailable(outage))
                if len(batch) > 1:
                    size = len(batch) // 2
                    continue
                self.changed()
            after = batch[-1].row
        if done:
            await self._db.write(partial(vectors.prune, model=self._model))
        await self._count()

    async def _embed_batch(self, batch: Sequence[Pending], author: Author) -> None:
        free = [entry for entry in batch if entry.id not in self._claimed]
        if new := await self._db.write(partial(vectors.reuse, batch=free, model=self._model)):
            await self._store(new, await self._embed([e.text for e in new], author, BATCH_SECONDS))
            self._failures = 0

    async def _back_off(self, trouble: str) -> None:
        self._status.trouble("embedder", trouble)
        pause = RETRY_SECONDS[min(self._failures, len(RETRY_SECONDS) - 1)]
        self._failures += 1
        with trio.move_on_after(pause) as self._pause:
            await trio.sleep_forever()

    async def _count(self) -> None:
        self._behind = await self._db.read(partial(vectors.count_pending, model=self._model))

    async def _next(self, after: int, most: int, ids: Sequence[str] = ()) -> list[Pending]:
        return await self._db.read(lambda c: vectors.pending(c, self._model, after, most, ids))

    async def _store(self, batch: Sequence[Pending], embedded: Embedded) -> None:
        await self._db.write(partial(vectors.store, batch=batch, embedded=embedded))

    async def _in_time(self, texts: Sequence[str], step: Step) -> Embedded:
        """For a caller who waits. After a timeout, the next ones are not made to wait as well."""
        if (start := trio.current_time()) < self._stalled_until:
            raise Outage(f"no answer within {self._patience:g} s")
        try:
            embedded = await self._embed(texts, step, self._patience)
        except Outage as outage:
            if trio.current_time() >= start + self._patience:
                self._stalled_until = trio.current_time() + self._patience
            self._status.trouble("embedder", _unavailable(outage))
            raise
        self._pause.cancel()
        if self._behind:
            self.changed()
        return embedded

    async def _embed(self, texts: Sequence[str], cause: Step | Author, seconds: float) -> Embedded:
        embedded = await self._embedder.embed(texts, cause, seconds)
        self._status.fine("embedder")
        if embedded.model != self._model:
            self._model = embedded.model
            await self._count()
            self._due.set()
        return embedded


def _unavailable(outage: Outage) -> str:
    return f"the embedder is unavailable, so search goes by words alone ({outage.reason})"
