"""Answering the HTTP and WebSocket scopes that reach a mount."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from html import escape
from http import HTTPStatus
from re import fullmatch
from typing import Any
from urllib.parse import parse_qsl

import orjson
import trio

from colony.model.json import Json

__all__ = ["HTML", "GuardedApp", "HungUp", "Request", "Socket", "mount_fault"]

RESERVED_MOUNTS = ("colony", "messages", "health", "ui", "live", "@client")
HTML = "text/html; charset=utf-8"
TEXT = "text/plain; charset=utf-8"

# A client that does not read its close frame is left to the listener, which cuts it off.
_CLOSE_SECONDS = 1

_ERROR_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<body style="font: 17px/1.5 system-ui, sans-serif; margin: 20vh 1rem; text-align: center">
<h1>{title}</h1>
<p>{detail}.</p>
"""


def error_page(headers: Mapping[str, str], status: int, detail: str) -> str | None:
    """For a request that asks for a page, as a browser's does. Programs get JSON."""
    if not headers.get("accept", "").startswith("text/html"):
        return None
    sentence = escape(detail[:1].upper() + detail[1:])
    return _ERROR_PAGE.format(title=f"{status} {HTTPStatus(status).phrase}", detail=sentence)


def mount_fault(name: str) -> str | None:
    """The check of a `mount` param."""
    if name in RESERVED_MOUNTS:
        return f"is reserved, as are all of: {', '.join(RESERVED_MOUNTS)}"
    return None if fullmatch("[a-z0-9-]{1,64}", name) else "must be 1 to 64 of a-z, 0-9 and -"


class HungUp(Exception):
    """The other end of a socket or a call has gone."""


class GuardedApp(ABC):
    """A mount's app that decides for itself who may call it.

    The daemon leaves `Host` and `Origin` to it, and gives it no WebSockets. `Request.is_local`
    and `Request.waiting` work for such an app.
    """

    @abstractmethod
    async def __call__(self, scope: Any, receive: Any, send: Any) -> None: ...

    @abstractmethod
    def refusal(self, status: int, error: str, detail: str) -> Json:
        """The body for a request that the daemon turns away, such as one that is too large."""


class Request:
    """One scope of a mount's app: a plain request, or a WebSocket not yet accepted."""

    def __init__(
        self,
        scope: Mapping[str, Any],
        receive: Callable[[], Awaitable[Any]],
        send: Callable[[Any], Awaitable[None]],
    ) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self.is_socket: bool = scope["type"] == "websocket"
        self._kind = "websocket.http.response" if self.is_socket else "http.response"
        self.method: str = scope.get("method", "GET")
        self.mount, slash, rest = str(scope["path"])[1:].partition("/")
        self.path = slash + rest  # below the mount; empty for `/<mount>` itself
        self.reply_headers: dict[str, str] = {}  # added to whatever answer it gets
        self.responding = False  # the head of an answer has been sent

    @property
    def is_local(self) -> bool:
        """It came to a loopback listener, by a loopback name, and bears no mark of a proxy."""
        return bool(self._scope["colony.local"])

    @property
    def peer(self) -> str:
        """The IP address at the other end of the connection."""
        return str(self._scope["client"][0])

    def waiting(self, seconds: float) -> AbstractContextManager[object]:
        """For a long poll: cancels its block after that time, or when the daemon stops."""
        scope: AbstractContextManager[object] = self._scope["colony.waiting"](seconds)
        return scope

    async def body(self) -> bytes:
        """The daemon has read and bounded it. Call this once."""
        return bytes((await self._receive())["body"])

    @cached_property
    def headers(self) -> dict[str, str]:
        """By lower-case name. Of a repeated header, the last."""
        return {k.decode(): v.decode(errors="replace") for k, v in self._scope["headers"]}

    @cached_property
    def query_string(self) -> str:
        return bytes(self._scope["query_string"]).decode("latin-1")

    @cached_property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.query_string, keep_blank_values=True))

    async def respond(
        self,
        status: int,
        body: bytes | str = b"",
        content_type: str = TEXT,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """The whole answer. To a WebSocket, it refuses the upgrade."""
        content = body.encode() if isinstance(body, str) else body
        length = {} if status in (204, 304) else {"content-length": str(len(content))}
        await self.begin(status, content_type, {**length, **(headers or {})})
        await self.write(content, last=True)

    async def begin(
        self, status: int, content_type: str, headers: Mapping[str, str] | None = None
    ) -> None:
        """The head of an answer whose body follows by `write`."""
        fields = {"content-type": content_type, "x-content-type-options": "nosniff"}
        pairs = _encoded({**fields, **self.reply_headers, **(headers or {})})
        self.responding = True
        await self._send({"type": f"{self._kind}.start", "status": status, "headers": pairs})

    async def write(self, content: bytes, *, last: bool = False) -> None:
        """Waits while the client does not read."""
        await self._send({"type": f"{self._kind}.body", "body": content, "more_body": not last})

    async def hand_to(self, app: Callable[[Any, Any, Any], Awaitable[None]]) -> None:
        """Let another ASGI app read and answer it."""

        async def send(event: dict[str, Any]) -> None:
            if event["type"] == "http.response.start":
                self.responding = True
                event = event | {"headers": [*event["headers"], *_encoded(self.reply_headers)]}
            await self._send(event)

        await app(self._scope, self._receive, send)

    async def respond_json(self, status: int, value: Json) -> None:
        await self.respond(status, orjson.dumps(value), "application/json")

    async def refuse(
        self, status: int, error: str, detail: str, headers: Mapping[str, str] | None = None
    ) -> None:
        """An error in the shape of the colony's own, or a page if a browser asks."""
        if page := error_page(self.headers, status, detail):
            await self.respond(status, page, HTML, headers)
            return
        body = orjson.dumps({"error": error, "detail": detail})
        await self.respond(status, body, "application/json", headers)

    async def accept(self) -> Socket:
        await self._send({"type": "websocket.accept"})
        return Socket(self._receive, self._send)


def _encoded(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers.items()]


class Socket:
    """An open WebSocket. One task may receive, and any number may send."""

    def __init__(
        self, receive: Callable[[], Awaitable[Any]], send: Callable[[Any], Awaitable[None]]
    ) -> None:
        self._receive, self._send = receive, send
        self._turn = trio.StrictFIFOLock()
        self._open = True
        self._farewell = trio.CancelScope()  # the wait for the client's answer to a close

    async def receive(self) -> str | bytes:
        """The next frame, or `HungUp`."""
        while self._open:
            event = await self._next()
            if event["type"] == "websocket.receive":
                return bytes(event["bytes"]) if event.get("text") is None else str(event["text"])
        raise HungUp

    async def _next(self) -> Any:
        event = await self._receive()
        if event["type"] == "websocket.disconnect":
            self._open = False
            self._farewell.cancel()
        return event

    async def send(self, frame: str | bytes) -> None:
        """Waits while the client does not read. After a cancelled send, only `close` is safe."""
        async with self._turn:
            if not self._open:
                raise HungUp
            key = "text" if isinstance(frame, str) else "bytes"
            await self._send({"type": "websocket.send", key: frame})

    async def close(self, code: int = 1000, reason: str = "") -> None:
        """Quick, safe to repeat, and done even under cancellation."""
        if not self._open:
            return
        self._open = False
        fitting = reason.encode()[:123].decode(errors="ignore")
        with trio.move_on_after(_CLOSE_SECONDS, shield=True):
            async with self._turn:
                await self._send({"type": "websocket.close", "code": code, "reason": fitting})
            # Hanging up on a client that is still sending resets the connection, and a browser
            # then reports 1006 in place of the code.
            with self._farewell:
                while True:
                    await self._next()
