"""This process's end of the frames that `colony.runtime.rehearsing.host` describes."""

from itertools import count

import orjson
import trio
from trio.lowlevel import FdStream

from colony.model.json import Json
from colony.model.message import Message
from colony.process.json_lines import JsonLines


class Stop(Exception):
    """The rehearsal cannot go on. The text is for the user, and holds no secret."""


class Link:
    def __init__(self, incoming: int, outgoing: int) -> None:
        self._frames = JsonLines(FdStream(incoming))
        self._outgoing = FdStream(outgoing)
        self._sending = trio.Lock()
        self._ids = count()
        self._waiting: dict[int, trio.MemorySendChannel[Json]] = {}

    async def first(self) -> Json:
        return await anext(self._frames)

    async def listen(self) -> None:
        """Returns when the daemon hangs up."""
        async for frame in self._frames:
            self._waiting.pop(frame["id"]).send_nowait(frame["reply"])

    async def say(self, **frame: Json) -> None:
        async with self._sending:
            with trio.CancelScope(shield=True):  # Half a frame would spoil the next.
                await self._outgoing.send_all(orjson.dumps(frame) + b"\n")

    async def ask(self, what: str, **more: Json) -> Json:
        number = next(self._ids)
        self._waiting[number], replies = trio.open_memory_channel[Json](1)
        await self.say(id=number, ask=what, **more)
        return await replies.receive()


class Spending:
    """The `Budget` of the cells that really run: the rehearsal's cap, then the live colony's.

    The people whose turns are replayed did not ask for it, so `budget.per` is left out.
    """

    def __init__(self, link: Link, cap: int) -> None:
        self.model_calls = 0
        self.cost = 0.0
        self._link = link
        self._cap = cap

    def count_call(self) -> bool:
        """False if the cap allows no more."""
        allowed = self.model_calls < self._cap
        self.model_calls += allowed
        return allowed

    async def reserve(self, message: Message | None = None) -> str | None:
        refusal: str | None = await self._link.ask("reserve")
        self.model_calls -= refusal is not None
        return refusal

    async def charge(self, cost: float, message: Message | None = None) -> None:
        self.cost += cost
        await self._link.ask("charge", cost=cost)
