"""What is served under the mount: the socket, its description, and a page to try it with."""

from functools import cache
from importlib.resources import files
from typing import Any

import orjson
import trio
from attrs import frozen

from cells.voice.switchboard import Switchboard
from colony.cell import Json, JsonObject, dumps, new_id
from colony.toolkit.asgi import HTML, Request, Socket
from colony.toolkit.voice_calls import CallRefused

_LONGEST_COMMAND = 65_536
# The page asks for the microphone, so no other site may frame it.
_PAGE_HEADERS = {"content-security-policy": "frame-ancestors 'self'", "cache-control": "no-cache"}


@cache
def _page() -> bytes:
    return files("cells.voice").joinpath("page.html").read_bytes()


@frozen
class SocketLine:
    _socket: Socket

    async def receive(self) -> Json | bytes:
        """Text that is no JSON, or too long for a command, arrives as `None`."""
        frame = await self._socket.receive()
        if isinstance(frame, bytes):
            return frame
        try:
            return orjson.loads(frame) if len(frame) <= _LONGEST_COMMAND else None
        except orjson.JSONDecodeError:
            return None

    async def send(self, frame: JsonObject | bytes) -> None:
        await self._socket.send(frame if isinstance(frame, bytes) else dumps(frame))

    async def close(self, code: int = 1000, reason: str = "") -> None:
        await self._socket.close(code, reason)


@frozen
class App:
    _board: Switchboard

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        request = Request(scope, receive, send)
        if request.is_socket and request.path == "/ws":
            await self._call(request)
        elif request.is_socket or request.path not in ("", "/", "/info", "/ws"):
            await request.refuse(404, "not_found", "a voice serves /, /info and the socket /ws")
        elif request.method not in ("GET", "HEAD"):
            await request.refuse(405, "method_not_allowed", "use GET", {"allow": "GET, HEAD"})
        elif request.path == "/ws":
            await self._call(request)
        elif request.path == "/info":
            await request.respond_json(200, self._board.info())
        else:
            await request.respond(200, await trio.to_thread.run_sync(_page), HTML, _PAGE_HEADERS)

    async def _call(self, request: Request) -> None:
        query = request.query
        session = query.get("session", query.get("session_token", new_id()))
        try:
            answer = self._board.dial(session, query)
        except CallRefused as refusal:
            await request.refuse(400, "bad_request", str(refusal))
            return
        if request.is_socket:
            await answer(SocketLine(await request.accept()))
        else:
            await request.refuse(400, "bad_request", "this is a WebSocket: ask for an upgrade")
