"""One request and its answer at the level of ASGI: a bounded read, and JSON in return."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import h11
import orjson
import trio

from colony.model.json import Json
from colony.model.settings import MIB
from colony.surface.errors import Refused

JSON = "application/json"

BODY_SECONDS = 60
# A client that is still sending would get a reset in place of its refusal.
LINGER_SECONDS = 2

_EXTRA_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[Scope]]
Send = Callable[[Scope], Awaitable[None]]


class BodyLimit(NamedTuple):
    max_bytes: int
    status: int = 413
    error: str = "payload_too_large"


USUAL_LIMIT = BodyLimit(2 * MIB)


class ClientGone(Exception):
    pass


async def read_body(
    headers: Mapping[str, str], receive: Receive, limit: BodyLimit = USUAL_LIMIT
) -> bytes:
    """Raises `Refused` or `ClientGone`. A declared length past the limit is refused unread."""
    declared = headers.get("content-length", "")
    too_large = declared.isdecimal() and float(declared) > limit.max_bytes
    content = bytearray()
    with trio.move_on_after(BODY_SECONDS):
        while not too_large:
            if (event := await receive())["type"] != "http.request":
                raise ClientGone
            content += event["body"]
            too_large = len(content) > limit.max_bytes
            if not (too_large or event["more_body"]):
                return bytes(content)
        raise Refused(limit.status, limit.error, f"a body may have {limit.max_bytes} bytes")
    raise Refused(408, "body_read", f"the body did not arrive within {BODY_SECONDS} seconds")


class Replayed:
    """The channels for an inner app, once the body has been read.

    Hypercorn reports the end of every answer as a disconnect. An app that cancels itself on that,
    as Quart does, would leave the connection half recycled and without its idle timer.
    """

    def __init__(self, content: bytes, receive: Receive, send: Send) -> None:
        self._body: Scope | None = {"type": "http.request", "body": content, "more_body": False}
        self._receive = receive
        self._send = send
        self._ended: trio.Event | None = None  # from the start of the last write

    @property
    def channels(self) -> tuple[Receive, Send]:
        return self._next, self._pass_on

    async def _next(self) -> Scope:
        body, self._body = self._body, None
        event = body or await self._receive()
        if self._ended is not None:
            await self._ended.wait()
        return event

    async def _pass_on(self, event: Scope) -> None:
        if event["type"] == "http.response.body" and not event.get("more_body"):
            self._ended = trio.Event()
        await self._send(event)
        if self._ended is not None:
            self._ended.set()


async def turn_away(
    status: int, document: Json, scope: Scope, receive: Receive, send: Send
) -> None:
    """Answer at once, and only then see off what is left of the request."""
    if scope["type"] == "websocket":
        # Hypercorn has answered already if stray bytes came after the handshake.
        with suppress(h11.LocalProtocolError):
            await send_json(send, status, document, kind="websocket.http.response")
        return
    await send_json(send, status, document, more=True)
    with trio.move_on_after(LINGER_SECONDS) as lingering:
        while (await receive()).get("more_body"):
            pass
    if lingering.cancelled_caught:
        scope["state"]["close_within"](0)
    await send({"type": "http.response.body", "body": b""})


async def send_json(
    send: Send, status: int, document: Json, *, kind: str = "http.response", more: bool = False
) -> None:
    content = orjson.dumps(document)
    headers = json_headers(status) | {"content-length": str(len(content))}
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": f"{kind}.start", "status": status, "headers": encoded})
    await send({"type": f"{kind}.body", "body": content, "more_body": more})


def json_headers(status: int) -> dict[str, str]:
    return {"content-type": JSON, **_EXTRA_HEADERS.get(status, {})}
