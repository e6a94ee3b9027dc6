"""The other colony behind a NATS server.

A request may be sent, run and answered more than once. The ledger lets one answer through.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial

import orjson
import trio

from cells.subcolony import frames, ledger
from cells.subcolony.ledger import Heard
from cells.subcolony.offers import Relay
from cells.subcolony.params import RemoteParams
from cells.subcolony.strays import Strays
from colony.cell import (
    CellContext,
    CellError,
    Delivery,
    Emission,
    Json,
    JsonObject,
    dumps_sorted,
    is_storable,
    loads,
)
from colony.jetstream import Letter, Queue, Refused, TooLarge, offered_by, open_broker, queues
from colony.toolkit.backoff import Outage

OFFERS_EVERY_SECONDS = 2
_OFFERS_RETRY_SECONDS = 30
_FIRST_TRIM_SECONDS = 60
_TRIM_EVERY_SECONDS = 3600


def partition(names: Sequence[str], value: Json) -> str:
    """Rendezvous hashing: the order of the names does not count, and a new one takes its share
    from the others and moves nothing else. Stored conversations depend on this: never change it.
    """
    key = value if isinstance(value, str) else dumps_sorted(value)
    return max(names, key=lambda name: hashlib.sha256(f"{name}\n{key}".encode()).digest())


class RemoteLink:
    def __init__(
        self,
        params: Callable[[], RemoteParams],
        context: CellContext,
        strays: Strays,
        offers: Relay,
    ) -> None:
        self._params = params
        self._context = context
        self._strays = strays
        self._offers = offers
        self._line = trio.StrictFIFOLock()
        self._awaited: dict[str, trio.Event] = {}

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        params, db = self._params(), self._context.db
        self._sender = await db.read(ledger.sender)
        ends = Queue.replies(self._sender), [Queue.requests(params.names[0])]
        async with (
            open_broker(params, *ends, self._context) as self._broker,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(self._follow_offers)
            nursery.start_soon(self._trim)
            task_status.started()
            while True:
                await self._take(await self._broker.receive())

    async def ask(self, delivery: Delivery) -> Emission:
        turn_id, params = delivery.message.id, self._params()
        line = frames.request(delivery, params.crossing)
        name = self._name_for(delivery.message.context)
        self._awaited[turn_id] = answered = trio.Event()
        try:
            await self._send(delivery, name, line)
            with trio.move_on_after(params.request_timeout_ms / 1000):
                await answered.wait()
            text = f"'{name}' did not answer within {params.request_timeout_ms} ms"
            outage = self._broker.outage
            hint = f": {outage.reason}" if outage else ". Is a colony serving that name?"
            otherwise = CellError("request_timeout", text + hint)
        except CellError as error:
            otherwise = error
        finally:
            del self._awaited[turn_id]
        close = partial(ledger.close, turn_id=turn_id, otherwise=frames.failure(otherwise))
        return Emission(*await self._context.db.once(delivery, 0, close))

    def _name_for(self, context: JsonObject) -> str:
        params = self._params()
        if params.partition_by is None:
            return params.names[0]
        if (value := context.get(params.partition_by)) is None:
            text = f"the context has no '{params.partition_by}', which picks the colony"
            raise CellError("invalid_input", text)
        return partition(params.names, value)

    async def _send(self, delivery: Delivery, name: str, line: bytes) -> None:
        turn_id, db = delivery.message.id, self._context.db
        deadline = trio.current_time() + self._params().external_timeout_ms / 1000
        async with self._line:
            find = partial(ledger.is_over, turn_id=turn_id)
            over = await db.read(find) if delivery.repeated else None
            if over is None:
                await self._publish(turn_id, name, line, deadline)
        if over is None:
            await db.write(partial(ledger.sent, turn_id=turn_id))
        elif over:
            self._awaited[turn_id].set()

    async def _publish(self, turn_id: str, name: str, line: bytes, deadline: float) -> None:
        params, broker = self._params(), self._broker
        headers = {queues.ID: f"{self._sender}.{turn_id}", queues.REPLY_TO: self._sender}
        try:
            with trio.move_on_at(deadline):
                await broker.connected()
                due = self._context.now() + params.request_timeout_ms / 1000
                headers[queues.DEADLINE] = f"{due:.3f}"
                await broker.publish(Queue.requests(name), line, headers, patient=False)
                return
        except TooLarge as error:
            raise CellError("message_too_large", f"the request is too large: {error}") from None
        except (Outage, Refused) as error:
            raise CellError("subcolony_unavailable", str(error)) from None
        slow = f"the NATS server did not take the request within {params.external_timeout_ms} ms"
        raise CellError("subcolony_unavailable", broker.outage.reason if broker.outage else slow)

    async def _take(self, letter: Letter) -> None:
        acknowledge = partial(self._broker.acknowledge, letter)
        if (frame := _frame_in(letter.data)) is None:
            self._context.log.warning("skipped a reply that is no frame", id=letter.id[:100])
            await acknowledge()
            return
        heard, refusal = Heard.MORE, letter.headers.get(queues.REFUSAL)
        if turn_id := frames.turn_of(frame):
            answer = frames.reply(frame)
            if refusal:
                answer = frames.failure(CellError(refusal, str(frame.get("detail"))))
            run = letter.headers.get(queues.RUN, "")
            hear = partial(
                ledger.hear, turn_id=turn_id, run=run, letter_id=letter.id, answer=answer
            )
            heard = await self._context.db.write(hear)
            if heard is Heard.ANSWER and turn_id in self._awaited:
                self._awaited[turn_id].set()
        if heard is Heard.MORE and not refusal:
            await self._strays.put(frame, letter.id, acknowledge)
        else:
            await acknowledge()

    async def _follow_offers(self) -> None:
        """Partitions are copies of one colony, so the first that has spoken speaks for all."""
        known: bytes | None = b""
        while True:
            try:
                for name in self._params().names:
                    if said := await offered_by(self._broker, name):
                        break
            except Refused as refusal:
                self._context.log.warning("the offers cannot be read", cause=str(refusal))
                await trio.sleep(_OFFERS_RETRY_SECONDS)
                continue
            if said != known:
                known, frame = said, _frame_in(said or b"") or {}
                self._offers.tell(frame.get("offers"))
            await trio.sleep(OFFERS_EVERY_SECONDS)

    async def _trim(self) -> None:
        await trio.sleep(_FIRST_TRIM_SECONDS)
        while True:
            await self._context.db.write(partial(ledger.trim, seconds=queues.KEEP_SECONDS))
            await trio.sleep(_TRIM_EVERY_SECONDS)


def _frame_in(data: bytes) -> JsonObject | None:
    try:
        frame = loads(data)
    except orjson.JSONDecodeError:
        return None
    return frame if isinstance(frame, dict) and is_storable(frame) else None
