"""One browser's socket. It has its own tasks and its own outbox, so it can hold up no other."""

from urllib.parse import parse_qsl, urlsplit

import trio

from cells.web import calls
from cells.web.frames import Frame, Refused
from cells.web.outbox import Outbox
from cells.web.shell import Surface, prefix, route_of
from cells.web.stage import Stage, Viewer
from colony.cell import CellContext, Emission, Json, dumps_sorted, text_turn
from colony.toolkit.asgi import HungUp, Request, Socket

LIVEVIEW_VERSION = "1.2.9"
EVENT_SECONDS = 15
# A browser sends its heartbeat from a tab in the background only once a minute.
SILENT_SECONDS = 300
MAX_FRAME = 1024 * 1024


class Connection:
    def __init__(
        self, request: Request, stage: Stage, context: CellContext, identity_header: str
    ) -> None:
        self._request, self._stage, self._context = request, stage, context
        self._surface = Surface(context.address)
        self._user = request.headers.get(identity_header.lower())
        self._outbox = Outbox()
        self._viewer: Viewer | None = None

    async def run(self) -> None:
        socket, ending = await self._request.accept(), (1001, "the cell has stopped")
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._outbox.drain, socket)
                switchboard = calls.Switchboard(self._context, self._outbox, nursery)
                try:
                    ending = await self._listen(socket, switchboard)
                finally:
                    self._leave()
                nursery.cancel_scope.cancel()
        except* HungUp:
            pass
        finally:
            await socket.close(*ending)

    async def _listen(self, socket: Socket, switchboard: calls.Switchboard) -> tuple[int, str]:
        """Returns why the socket must close."""
        while True:
            with trio.move_on_after(SILENT_SECONDS) as patience:
                await self._outbox.room()
                data = await socket.receive()
            if patience.cancelled_caught:
                return 1001, "no heartbeat"
            if len(data) > MAX_FRAME:
                return 1009, "a frame may have 1 MiB"
            frame = Frame.from_text(data) if isinstance(data, str) else Frame.from_bytes(data)
            if frame is None:
                if isinstance(data, str):
                    return 1007, "expected [join_ref, ref, topic, event, payload]"
                continue
            try:
                if frame.topic.startswith(calls.PREFIX):
                    await switchboard.take(frame)
                elif isinstance(data, str):
                    await self._take(frame)
            except Refused as refusal:
                self._outbox.add(frame.error(str(refusal)))

    async def _take(self, frame: Frame) -> None:
        if frame.event == "phx_join":
            self._join(frame)
            return
        if frame.event == "event":
            with trio.move_on_after(EVENT_SECONDS) as patience:
                await self._event(frame)
            if patience.cancelled_caught:
                raise Refused("timeout")
        elif frame.event == "phx_leave" and frame.topic == self._surface.topic:
            self._leave()
        self._outbox.add(frame.ok())

    def _join(self, frame: Frame) -> None:
        if frame.topic != self._surface.topic:
            raise Refused("unknown_topic")
        if (session_id := self._surface.session_in(frame.members.get("session"))) is None:
            raise Refused("invalid_session")
        route = self._route(frame.members.get("url") or frame.members.get("redirect"))
        if route is None or route not in self._stage.site.pages:
            raise Refused("unknown_route")
        self._leave()
        self._viewer = Viewer(frame, route, session_id, self._outbox)
        self._stage.enter(self._viewer)
        tree = self._stage.site.drawing(route).tree()
        self._outbox.add(frame.ok({"rendered": tree, "liveview_version": LIVEVIEW_VERSION}))

    def _route(self, url: Json) -> str | None:
        try:
            path = urlsplit(url).path if isinstance(url, str) else ""
        except ValueError:
            return None
        mount = f"/{self._request.mount}"
        for base in (prefix(self._request) + mount, mount):
            if f"{path}/".startswith(f"{base}/"):
                return route_of(path.removeprefix(base))
        return None

    def _leave(self) -> None:
        if self._viewer:
            self._stage.leave(self._viewer)
        self._viewer = None

    async def _event(self, frame: Frame) -> None:
        if self._viewer is None or frame.topic != self._surface.topic:
            raise Refused("not_joined")
        name, value = frame.members.get("event"), frame.members.get("value")
        if not isinstance(name, str) or not name:
            raise Refused("invalid_input")
        if name == "object:set":
            await self._stage.edit(*_edit(value))
            return
        hop = {
            "route": "event",
            "event_name": name,
            "session_id": self._viewer.session_id,
            "page_route": self._viewer.route,
        }
        if self._user is not None:
            hop["user_id"] = self._user
        turn = text_turn("user", dumps_sorted(value))
        body = {"event": {"name": name, "value": value}, "messages": [turn]}
        await self._context.emit(Emission(hop, body))


def _edit(value: Json) -> tuple[str, str, Json]:
    """A form sends its fields as a query string."""
    match dict(parse_qsl(value, keep_blank_values=True)) if isinstance(value, str) else value:
        case {"id": str(id_), "prop": str(prop), **rest}:
            return id_, prop, rest.get("value")
    raise Refused("invalid_input")
