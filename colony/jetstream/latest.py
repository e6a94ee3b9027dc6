"""A subject that holds one value, which any number of readers can look at without taking it.

A failure here never ends the connection: an account may lack the right, and still serve requests.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from colony.jetstream.broker import Broker
from colony.jetstream.queues import Queue, Refused

if TYPE_CHECKING:
    from colony.jetstream.session import Session


def offers_of(name: str) -> Queue:
    """Where the workers of a name say what they offer. No sender has a `~` in its name."""
    return Queue.replies(f"offers~{name}")


async def offered_by(broker: Broker, name: str) -> bytes | None:
    """The `offers` frame of the colony with this name, if it has sent one. Raises `Refused`."""
    return await read(broker, offers_of(name))


async def read(broker: Broker, place: Queue) -> bytes | None:
    """`None` if there is no value. Raises `Refused`."""

    async def work(session: Session) -> bytes | None:
        try:
            return (await session._jetstream.get_last_msg(place.stream, place.subject)).data
        except Exception as error:
            if getattr(error, "code", None) == 404:
                return None
            raise _refused("read", place, error) from None

    return await broker._call(work)


async def replace(broker: Broker, place: Queue, data: bytes) -> None:
    """Raises `Refused`."""

    async def work(session: Session) -> None:
        try:
            await session.publish(place, data, {})
            await session._jetstream.purge_stream(place.stream, subject=place.subject, keep=1)
        except Refused:
            raise
        except Exception as error:
            raise _refused("written", place, error) from None

    await broker._call(work)


def _refused(verb: str, place: Queue, error: Exception) -> Refused:
    return Refused(f"{place.subject} could not be {verb} ({type(error).__name__})")
