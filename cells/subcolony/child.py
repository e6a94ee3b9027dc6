"""The other colony as a child process.

A request is written at most once. One that waits for a child shares the fate of the next boot, and
one that has been written shares the fate of that child.
"""

from collections.abc import Callable
from contextlib import suppress

import orjson
import trio
from attrs import define, field

from cells.subcolony import frames
from cells.subcolony.offers import Relay
from cells.subcolony.params import ChildParams
from cells.subcolony.strays import Strays
from colony.cell import (
    CellContext,
    CellError,
    Delivery,
    Emission,
    JsonObject,
    dumps,
    is_storable,
    redact,
    secrets_in,
)
from colony.process import MAX_LINE_BYTES, Child, Frames, LastWords, start_failure
from colony.toolkit.backoff import FIRST_SECONDS, Backoff, Outage

SHORTEST_SOUND_LIFE_SECONDS = 5

# The bridge has no ping, but it answers any line that is no request with `invalid_frame`.
_PROBE = b'{"v": 1, "type": "probe"}'
_PROBE_ID = "probe"
# A child that knows of no offers says the same to this.
_OFFERS = b'{"v": 1, "type": "offers"}'
_OFFERS_ID = "offers"


@define(eq=False)
class _Request:
    line: bytes
    left: trio.Event = field(factory=trio.Event)  # it waits for a child no longer
    ended: trio.Event = field(factory=trio.Event)
    answer: Emission | None = None

    def end(self, answer: Emission) -> None:
        self.answer = self.answer or answer
        self.left.set()
        self.ended.set()


class ChildLink:
    def __init__(
        self, params: Callable[[], ChildParams], context: CellContext, strays: Strays, offers: Relay
    ) -> None:
        self._params = params
        self._context = context
        self._secrets = secrets_in(params().environment()) + context.secrets.in_results
        self._backoff = Backoff(context)
        self._unsent: dict[str, _Request] = {}
        self._sent: dict[str, _Request] = {}
        self._writable = trio.lowlevel.ParkingLot()
        self._doubted = trio.lowlevel.ParkingLot()
        self._heard = trio.Event()
        self._strays = strays
        self._offers = offers

    async def ask(self, delivery: Delivery) -> Emission:
        line = frames.request(delivery, self._params().context_in)
        if len(line) > MAX_LINE_BYTES:
            text = f"the request has {len(line)} bytes, and a child reads {MAX_LINE_BYTES}"
            raise CellError("message_too_large", text)
        request = self._enqueue(delivery.message.id, line)
        self._backoff.hurry()
        await request.left.wait()
        timeout_ms = self._params().request_timeout_ms
        with trio.move_on_after(timeout_ms / 1000):
            await request.ended.wait()
        if request.answer:
            return request.answer
        del self._sent[delivery.message.id]
        self._doubted.unpark()
        raise CellError("request_timeout", f"the child did not answer within {timeout_ms} ms")

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        while True:
            error = await self._life()
            _fail(self._sent, error)
            if error.code != "subcolony_gone":
                _fail(self._unsent, error)
            with trio.move_on_after(FIRST_SECONDS if self._unsent else float("inf")):
                await self._backoff.failed(Outage(error.text))

    def _enqueue(self, turn_id: str, line: bytes) -> _Request:
        self._unsent[turn_id] = request = _Request(line)
        self._writable.unpark()
        return request

    async def _life(self) -> CellError:
        """One child, from its start to the reason for its end."""
        params = self._params()
        last_words = LastWords(self._secrets + self._context.secrets.in_errors)
        argv, grace = params.argv(), params.kill_grace_ms / 1000
        try:
            child = await self._context.children.start(
                argv, env=params.environment(), cwd=params.root, kill_grace=grace
            )
        except OSError as error:
            return CellError("subcolony_unavailable", start_failure(argv[0], error))
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(last_words.drain, child.stderr)
                nursery.start_soon(_sweep, child)
                output, code = Frames(child.stdout, self._context.log), "subcolony_unavailable"
                try:
                    if await self._greeting(output):
                        code = "subcolony_gone"
                        await self._serve(child, output)
                    await child.stop()
                    ending = CellError(
                        code, await last_words.explain("the child", child.returncode)
                    )
                except* CellError as faults:
                    ending = _first(faults)
                nursery.cancel_scope.cancel()
        finally:
            await child.aclose()
        return ending

    async def _greeting(self, output: Frames) -> bool:
        """False if the output ends first."""
        timeout_ms = self._params().boot_timeout_ms
        with trio.move_on_after(timeout_ms / 1000):
            if (frame := await anext(output, None)) is None:
                return False
            if frame.get("type") != "ready":
                raise CellError("protocol_mismatch", "the child's first frame is not `ready`")
            if frame.get("v") != frames.VERSION:
                text = f"the child does not speak version {frames.VERSION} of the bridge"
                raise CellError("protocol_mismatch", text)
            version = redact(str(frame.get("version")), self._secrets)[:100]
            self._context.log.info("child is ready", version=version)
            self._context.healthy()
            return True
        raise CellError("boot_timeout", f"the child was not ready within {timeout_ms} ms")

    async def _serve(self, child: Child, output: Frames) -> None:
        """Returns at the end of the child's output."""
        born = trio.current_time()
        self._unsent = {_OFFERS_ID: _Request(_OFFERS), **self._unsent}
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write, child)
                nursery.start_soon(self._probe)
                async for frame in output:
                    if is_storable(frame):
                        await self._take(frame)
                    else:
                        output.skip("it is nested too deep")
                nursery.cancel_scope.cancel()
        finally:
            self._unsent.pop(_PROBE_ID, None)
            self._unsent.pop(_OFFERS_ID, None)
            if trio.current_time() - born > SHORTEST_SOUND_LIFE_SECONDS:
                self._backoff.succeeded()

    async def _write(self, child: Child) -> None:
        # If the child is gone, the reader says why.
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            while True:
                while not self._unsent:
                    await self._writable.park()
                turn_id = next(iter(self._unsent))
                self._sent[turn_id] = request = self._unsent.pop(turn_id)
                timeout_ms = self._params().external_timeout_ms
                with trio.move_on_after(timeout_ms / 1000) as writing:
                    await child.stdin.send_all(request.line + b"\n")
                if writing.cancelled_caught:
                    raise _hung(f"read nothing for {timeout_ms} ms")
                request.left.set()
        await child.stop()

    async def _probe(self) -> None:
        """After a timeout, tell a child that hangs from one that merely has no answer."""
        while True:
            await self._doubted.park()
            self._heard, timeout_ms = trio.Event(), self._params().external_timeout_ms
            self._enqueue(_PROBE_ID, _PROBE)
            with trio.move_on_after(timeout_ms / 1000):
                await self._heard.wait()
            if not self._heard.is_set():
                raise _hung(f"gave no sign of life for {timeout_ms} ms")

    async def _take(self, frame: JsonObject) -> None:
        self._heard.set()
        if self._secrets:
            frame = _without(self._secrets, frame)
        turn_id = frames.turn_of(frame)
        invalid = turn_id is None and frame.get("error_code") == "invalid_frame"
        if frame.get("type") == "offers" or (invalid and _OFFERS_ID in self._sent):
            self._sent.pop(_OFFERS_ID, None)
            self._offers.tell(frame.get("offers"))
            return
        if invalid:
            turn_id = _PROBE_ID
        if request := self._sent.pop(turn_id or "", None):
            request.end(frames.reply(frame))
            self._backoff.succeeded()
        else:
            await self._strays.put(frame)


async def _sweep(child: Child) -> None:
    await child.wait()
    await child.stop()  # What it started may be holding its stdout open.


def _fail(requests: dict[str, _Request], error: CellError) -> None:
    for request in requests.values():
        request.end(frames.failure(error))
    requests.clear()


def _hung(symptom: str) -> CellError:
    return CellError("subcolony_gone", f"the child {symptom}, and was stopped")


def _first(error: CellError | BaseExceptionGroup[CellError]) -> CellError:
    return error if isinstance(error, CellError) else _first(error.exceptions[0])


def _without(secrets: list[str], frame: JsonObject) -> JsonObject:
    try:
        cleaned: JsonObject = orjson.loads(redact(dumps(frame), secrets))
    except orjson.JSONDecodeError:
        detail = "the frame holds a secret outside any string"
        turn = {"turn_id": frames.turn_of(frame)}
        return {"type": "error", "error_code": "withheld", "detail": detail, "context": turn}
    return cleaned
