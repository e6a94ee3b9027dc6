"""The two sources of vectors: a local model in a child process, and a cell behind a call edge."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Protocol

import trio

from cells.knowledge.entries import Author
from cells.knowledge.status import Status
from cells.knowledge.vectors import Embedded
from colony.cell import (
    CellContext,
    Delivery,
    Emission,
    Invalid,
    JsonObject,
    dumps,
    last_assistant_text,
    new_id,
    redact,
    secrets_in,
)
from colony.process import Child, Frames, LastWords, standalone
from colony.toolkit.backoff import Outage

# Every model reads this much, and a provider refuses a text that is too long for its own.
MAX_CHARS = 2000
LONGEST_SECONDS = 60  # between two tries to load a local model


class Step(NamedTuple):
    """The message for which vectors are needed, and a name for this request among its others."""

    delivery: Delivery
    name: str


class Embedder(Protocol):
    batch_size: int

    async def run(self) -> None: ...

    async def present(self, context: JsonObject) -> bool: ...

    async def embed(self, texts: Sequence[str], cause: Step | Author, seconds: float) -> Embedded:
        """Raises `Outage`."""


class _Answers:
    """Requests that wait for their answers, by id. An answer that nobody waits for is dropped."""

    def __init__(self) -> None:
        self._waiting: dict[str, trio.MemorySendChannel[JsonObject]] = {}

    def expect(self) -> tuple[str, trio.MemoryReceiveChannel[JsonObject]]:
        id_ = new_id()
        self._waiting[id_], answer = trio.open_memory_channel[JsonObject](1)
        return id_, answer

    def give(self, id_: str, answer: JsonObject) -> None:
        if waiting := self._waiting.pop(id_, None):
            waiting.send_nowait(answer)

    def give_all(self, answer: JsonObject) -> None:
        for id_ in [*self._waiting]:
            self.give(id_, answer)

    def drop(self, id_: str) -> None:
        self._waiting.pop(id_, None)


def _embedded(answer: JsonObject, count: int) -> Embedded:
    if "error" in answer:
        raise Outage(answer["error"])
    try:
        return Embedded.of(str(answer.get("model")), answer.get("vectors"), count)
    except ValueError as error:
        raise Outage(str(error)) from None


def _late(seconds: float) -> JsonObject:
    return {"error": f"no answer within {seconds:g} s"}


class CalledEmbedder:
    batch_size = 64

    def __init__(self, context: CellContext) -> None:
        self._context, self._answers = context, _Answers()

    async def run(self) -> None:
        return

    async def present(self, context: JsonObject) -> bool:
        return bool((await self._context.available(context)).embedders)

    async def embed(self, texts: Sequence[str], cause: Step | Author, seconds: float) -> Embedded:
        request = Emission({"route": "embeddings"}, {"texts": [text[:MAX_CHARS] for text in texts]})
        if isinstance(cause, Step):
            reply = await self._context.call(*cause, request, timeout_ms=int(seconds * 1000))
            return _embedded(_read(reply), len(texts))
        id_, answers = self._answers.expect()
        answer = _late(seconds)
        try:
            with trio.move_on_after(seconds):
                # In the author's name, so that erasing them also finds this request in the log.
                await self._context.emit(request, context=cause.context | {"embedding": id_})
                answer = await answers.receive()
        finally:
            self._answers.drop(id_)
        return _embedded(answer, len(texts))

    def answered(self, reply: Delivery) -> None:
        self._answers.give(str(reply.message.context.get("embedding")), _read(reply))


def _read(reply: Delivery) -> JsonObject:
    hop = reply.message.hop
    if hop.get("route") == "pending":
        return {"error": "the request is held up"}
    if code := hop.get("error_code"):
        match reply.body:
            case {"meta": {"error": {"detail": str() as detail}}}:
                pass
            case _:
                detail = last_assistant_text(reply.body) or ""
        return {"error": f"{code}: {detail[:200]}" if detail else str(code)}
    return {"model": hop.get("model") or reply.message.sender, "vectors": reply.body.get("vectors")}


def check_local(model: str, directory: Path) -> None:
    if not all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
        raise Invalid("embedding_model", "needs the extra `embed`: pip install 'colony[embed]'")
    if model.startswith((".", "/")) and not (directory / model).is_dir():
        raise Invalid("embedding_model", f"there is no folder {model}")


class LocalEmbedder:
    batch_size = 8  # A query waits for the batch in hand.

    def __init__(self, model: str, context: CellContext, status: Status) -> None:
        self._model, self._context, self._status = model, context, status
        self._answers, self._turn = _Answers(), trio.Lock()
        self._child: Child | None = None
        self._digest = ""
        self._absent = "the model is loading"
        self._downloading = f"downloading {model}"
        self._settled = trio.Event()  # the first try to load it has ended

    async def present(self, context: JsonObject) -> bool:
        return True

    async def run(self) -> None:
        pause = 1.0
        while True:
            try:
                reason = await self._serve()
            except OSError as error:
                reason = f"it did not start: {error.strerror}"
            pause = 1.0 if self._child else min(pause * 2, LONGEST_SECONDS)
            self._child, self._absent = None, "the local model is not running"
            self._settled.set()
            self._status.fine("download")
            self._status.trouble("model", f"cannot run {self._model}: {reason}")
            self._answers.give_all({"error": self._absent})
            await trio.sleep(pause)

    async def _serve(self) -> str:
        """Returns why the child ended."""
        children, reason = self._context.children, ""
        env, folder = children.environment(None), self._context.directory / self._model
        model = str(folder.absolute()) if await trio.Path(folder).is_dir() else self._model
        secrets = secrets_in(env)
        last_words = LastWords(secrets)
        command = standalone.command("cells.knowledge.onnx_model", "-P", "-Xutf8")
        async with (
            children.spawn(command, env=env, kill_grace=0) as child,
            trio.open_nursery() as tasks,
        ):
            tasks.start_soon(last_words.drain, child.stderr)
            await _send(child, {"model": model})
            async for frame in Frames(child.stdout, self._context.log):
                if "progress" in frame:
                    self._absent = self._downloading
                    self._status.progress("download", f"{self._absent}: {frame['progress']}")
                elif "ready" in frame:
                    self._child, self._digest = child, frame["ready"]
                    self._status.fine("download")
                    self._status.fine("model")
                    self._settled.set()
                elif "error" in frame:
                    reason = redact(frame["error"], secrets)[:300]
                else:
                    self._answers.give(frame["id"], frame | {"model": self._digest})
            await child.stop()
        return reason or await last_words.explain("its process", child.returncode)

    async def embed(self, texts: Sequence[str], cause: Step | Author, seconds: float) -> Embedded:
        id_, answers = self._answers.expect()
        answer, sending = _late(seconds), None
        try:
            if isinstance(cause, Author):
                await self._settled.wait()  # The background outwaits a download.
            with trio.move_on_after(seconds):
                if self._absent == self._downloading and not self._settled.is_set():
                    raise Outage(self._absent)
                await self._settled.wait()
                async with self._turn:
                    if (sending := self._child) is None:
                        raise Outage(self._absent)
                    await _send(sending, {"id": id_, "texts": [t[:MAX_CHARS] for t in texts]})
                    sending = None
                answer = await answers.receive()
        finally:
            self._answers.drop(id_)
            if sending:
                await sending.stop()  # Half a line would garble the next.
        return _embedded(answer, len(texts))


async def _send(child: Child, frame: JsonObject) -> None:
    with suppress(trio.BrokenResourceError, trio.ClosedResourceError):  # Its reader tells why.
        await child.stdin.send_all(dumps(frame).encode() + b"\n")
