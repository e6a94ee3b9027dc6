"""What `proxy` needs of a chat service."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

import httpx2
import trio

from colony.cell import CellContext, Emission, Json, JsonObject, conversation, redact
from colony.toolkit.backoff import Backoff, Outage
from colony.toolkit.http import FAILURES, Reply, describe, request

P = TypeVar("P")


class Refused(Exception):
    """The service works, and will not take this message."""


class Platform(ABC, Generic[P]):
    name: ClassVar[str]
    schema: ClassVar[str]
    chat_id_type: ClassVar[type]
    place_keys: ClassVar[tuple[str, ...]] = ("chat_id",)
    longest_part: ClassVar[int]  # in UTF-16 units

    def __init__(self, params: P, context: CellContext, client: httpx2.AsyncClient) -> None:
        self.params = params
        self.context = context
        self._client = client

    @property
    @abstractmethod
    def secrets(self) -> tuple[str, ...]: ...

    @abstractmethod
    async def receive(self, backoff: Backoff) -> None:
        """Emit what people write, until an `Outage`. Safe to cancel at any point."""

    @abstractmethod
    async def send(self, place: JsonObject, text: str) -> None:
        """Post one message, or raise `Refused` or `Outage`. `place` has a valid `chat_id`."""

    def place(self, header: JsonObject) -> JsonObject:
        """The keys of a hop or a context that say where a message stands."""
        return {key: header[key] for key in self.place_keys if header.get(key) is not None}

    async def emit(self, turn: Emission, key: str) -> None:
        """Over a call edge, the answer comes back with the place that is given here."""
        place = self.place(turn.hop)
        user = turn.hop.get("user_id", place["chat_id"])
        ids = conversation(self.context.address, ":".join(map(str, place.values())), str(user))
        await self.context.emit(turn, key=key, context=ids | place)

    async def exchange(self, method: str, url: str, timeout_ms: int, **options: Any) -> Reply:
        try:
            with trio.fail_after(timeout_ms / 1000):
                return await request(self._client, method, url, **options)
        except trio.TooSlowError:
            raise Outage(f"{self.name} did not answer within {timeout_ms} ms") from None
        except FAILURES as error:
            raise Outage(f"{self.name}: {describe(error, *self.secrets)}") from None

    def quote(self, said: Json) -> str:
        """The service's own words, fit to show."""
        return redact(str(said), self.secrets)[:300]


def member(value: Json, key: str) -> JsonObject:
    """The object under `key`, or an empty one if the service sent anything else."""
    found = value.get(key) if isinstance(value, dict) else None
    return found if isinstance(found, dict) else {}
