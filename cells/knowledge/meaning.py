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
        self._claimed: Counter[str] = Counter()
        self._due = trio.Event()
        self._pause = trio.CancelScope()
        self._stalled_until = -math.inf

    def changed(self) -> None:
        """There may be entries to embed."""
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
                return
        except (Outage, apsw.Error):
            pass  # The background meets the same, and reports it.
        self._behind = self._behind or 1
        self.changed()

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        self._model = await self._db.read(vectors.last_model)
        task_status.started()
        failures = after = 0
        while True:
            self._due = trio.Event()
            try:
                await self._catch_up(after)
            except _Failed as failed:
                after = failed.after
                self._status.trouble("embedder", failed.text)
                pause = RETRY_SECONDS[min(failures, len(RETRY_SECONDS) - 1)]
                failures += 1
                with trio.move_on_after(pause) as self._pause:
                    await trio.sleep_forever()
                continue
            if not after:
                failures = 0
                await self._due.wait()
            after = 0

    async def _catch_up(self, after: int) -> None:
        """One pass over the entries behind the row `after`."""
        model, done = self._model, 0
        try:
            self._behind = await self._db.read(partial(vectors.count_pending, model=model))
            while batch := await self._next(after, self._embedder.batch_size):
                author, same = next(groupby(batch, attrgetter("author")))
                batch = [*same]
                after = batch[-1].row
                if not await self._embedder.present(author.context):
                    # A search starts another pass, should an edge be drawn later.
                    break
                if done:
                    total = max(done, self._behind)
                    self._status.progress("vectors", f"embedding: {done} of {total} entries")
                free = [entry for entry in batch if entry.id not in self._claimed]
                reuse = partial(vectors.reuse, batch=free, model=self._model)
                if new := await self._db.write(reuse):
                    texts = [entry.text for entry in new]
                    await self._store(new, await self._embed(texts, author, BATCH_SECONDS))
                done += len(batch)
            else:
                if done:
                    await self._db.write(partial(vectors.prune, model=self._model))
                self._behind = await self._db.read(
                    partial(vectors.count_pending, model=self._model)
                )
        except Outage as outage:
            # The next pass starts behind this batch, which may be one that is always refused.
            raise _Failed(after, _unavailable(outage)) from None
        except apsw.Error as error:
            raise _Failed(after, f"cell.db cannot take the vectors: {error}") from None
        finally:
            self._status.fine("vectors")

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
            count = partial(vectors.count_pending, model=self._model)
            self._behind = await self._db.read(count)
            self.changed()
        return embedded


class _Failed(Exception):
    def __init__(self, after: int, text: str) -> None:
        self.after, self.text = after, text


def _unavailable(outage: Outage) -> str:
    return f"the embedder is unavailable, so search goes by words alone ({outage.reason})"
