"""One tool call in, one result out. Files and vectors are kept current in the background."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import apsw
import trio

from cells.knowledge import entries
from cells.knowledge.embedders import CalledEmbedder, Embedder, LocalEmbedder, check_local
from cells.knowledge.entries import Author
from cells.knowledge.folder import Folder
from cells.knowledge.meaning import Meaning
from cells.knowledge.params import Forget, Params, Remember, Search, tool_specs
from cells.knowledge.search import Caches, search
from cells.knowledge.status import Status
from colony.cell import (
    Address,
    CelError,
    Cell,
    CellContext,
    CellError,
    Delivery,
    Emission,
    Erasure,
    Invalid,
    Json,
    JsonObject,
    Lifetime,
    Message,
    Offers,
    Power,
    Replay,
    Stopwatch,
    ToolSpec,
    arguments,
    compile_expression,
    dumps,
    dumps_sorted,
    result_turn,
    structure,
    turns,
)

# How long a search waits for the first look at the folder.
FIRST_SCAN_SECONDS = 5
CACHE_KIB = 16 * 1024


class KnowledgeCell(Cell[Params]):
    params_class = Params
    lifetime = Lifetime.LONG_RUNNING
    replay = Replay.ONCE
    harmless_params = ("description", "embedding_timeout_ms")

    def __init__(self, params: Params, context: CellContext) -> None:
        super().__init__(params, context)
        status = Status(context)
        self._specs = tool_specs(params)
        self._per = compile_expression(params.per) if params.per else None
        self._called = CalledEmbedder(context)
        self._embedder: Embedder = self._called
        if params.embedding_model:
            self._embedder = LocalEmbedder(params.embedding_model, context, status)
        patience = params.embedding_timeout_ms / 1000
        self._meaning = Meaning(self._embedder, context.db, status, patience)
        self._caches = Caches()
        self._folder = None
        if params.folder:
            self._folder = Folder(params.folder, context, status, self._meaning.changed)

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        powers = []
        if params.folder:
            powers.append(Power("files", "reads the documents in its folder", acts=False))
        if params.embedding_model:
            powers.append(Power("network", "downloads and runs an embedding model", acts=False))
        return powers

    @classmethod
    def validate(cls, params: Params, directory: Path) -> None:
        if params.embedding_model:
            check_local(params.embedding_model, directory)

    @classmethod
    def offers(cls, params: Params, address: Address) -> Offers:
        return ToolSpec.offers(tool_specs(params), address)

    @classmethod
    def open_db(cls, connection: apsw.Connection, params: Params) -> None:
        connection.pragma("cache_size", -CACHE_KIB)
        connection.execute(entries.SCHEMA)
        if not params.folder:
            for source in entries.stamps(connection):
                entries.drop_file(connection, source)

    @classmethod
    def erase(cls, connection: apsw.Connection, erasure: Erasure) -> int:
        return entries.erase(connection, erasure)

    def erased(self, erasure: Erasure) -> None:
        self._caches = Caches()

    async def imported(self) -> None:
        self._meaning.changed()
        if self._folder:
            self._folder.reload()

    @property
    def concurrency(self) -> int:
        return 16

    def order_key(self, message: Message) -> str:
        """Calls that can see each other's writes keep their order."""
        if message.answers is not None or self._folder:
            return message.id
        try:
            return self._scope(message) or str(message.context.get("channel", ""))
        except CellError:
            return ""

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        try:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(self._embedder.run)
                await tasks.start(self._meaning.run)
                if self._folder:
                    tasks.start_soon(self._folder.run)
                task_status.started()
        finally:
            self.context.progress(None)

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        if delivery.is_answer:
            self._called.answered(delivery)
            return []
        stopwatch, calls = Stopwatch(), turns(delivery.body, "tool_call")
        hop: JsonObject = {"operation": "error"}
        try:
            if len(calls) != 1:
                raise Invalid("messages", f"expected one tool_call turn, got {len(calls)}")
            hop["operation"], given = self._request(calls[0], delivery)
            text = dumps(await self._do(hop, given, delivery))
        except (Invalid, CellError) as error:
            code = error.code if isinstance(error, CellError) else "invalid_input"
            hop |= {"finish_reason": "error", "error_code": code}
            text = str(error)
        turn = result_turn(text, calls[0].get("id") if calls else None)
        return [Emission(hop | {"duration_ms": stopwatch.ms}, {"messages": [turn]})]

    def _request(self, call: JsonObject, delivery: Delivery) -> tuple[str, JsonObject]:
        given = arguments(call)
        if spec := ToolSpec.called(self._specs, delivery):
            given = spec.arguments(given)
        verbs = [spec.verb for spec in self._specs]
        if (operation := given.pop("operation", None)) not in verbs:
            raise Invalid("operation", f"must be one of: {', '.join(verbs)}")
        return operation, given

    async def _do(self, hop: JsonObject, given: JsonObject, delivery: Delivery) -> Json:
        scope = self._scope(delivery.message)
        if hop["operation"] == "remember":
            return await self._remember(structure(Remember, given), scope, delivery)
        if hop["operation"] == "forget":
            return await self._forget(structure(Forget, given), scope, delivery)
        hits, note = await self._search(structure(Search, given), scope, delivery)
        if note:
            hop["degraded"] = note
            for hit in hits[:1]:  # A model sees no hop.
                hit["note"] = note
        return hits

    def _scope(self, message: Message) -> str:
        if self._per is None:
            return ""
        try:
            value = self._per.value(message.context, message.hop)
        except CelError:
            value = None
        if value in (None, "", [], {}):
            detail = f"entries are kept per `{self._per.text}`, and this message has no such value"
            raise CellError("invalid_input", detail)
        return dumps_sorted(value)

    async def _search(
        self, request: Search, scope: str, delivery: Delivery
    ) -> tuple[list[JsonObject], str]:
        with trio.move_on_after(FIRST_SCAN_SECONDS) as waiting:
            if self._folder and not self._folder.indexed.is_set():
                await self._folder.indexed.wait()
        meaning, note = await self._meaning.of_query(request.query, delivery)
        if waiting.cancelled_caught:
            note = "; ".join(filter(None, ("the folder is still being indexed", note)))
        hits = await self.context.db.read(
            lambda c: search(c, self._caches, scope, request.query, meaning, request.limit)
        )
        return hits, note

    async def _remember(self, request: Remember, scope: str, delivery: Delivery) -> Json:
        ids = [entries.entry_id(scope, entries.MEMORY, text) for text in request.texts]
        author = Author.of(delivery.message.context)
        with self._meaning.claim(ids):
            write = partial(entries.remember, scope=scope, texts=request.texts, by=author)
            await self.context.db.once(delivery, 0, write)
            await self._meaning.embed_now(ids, delivery)
        return {"ids": ids}

    async def _forget(self, request: Forget, scope: str, delivery: Delivery) -> Json:
        def write(connection: apsw.Connection) -> Json:
            gone = set(entries.forget(connection, scope, request.ids))
            return {
                "forgotten": [id_ for id_ in request.ids if id_ in gone],
                "not_found": [id_ for id_ in request.ids if id_ not in gone],
            }

        return await self.context.db.once(delivery, 0, write)
