"""What answers under `/<mount>`: the socket, the client's scripts, pages and assets."""

from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

import trio
from attrs import frozen

from cells.web.calls import calls_at
from cells.web.connection import Connection
from cells.web.shell import Surface, route_of
from cells.web.stage import Stage
from colony.cell import CellContext
from colony.toolkit.asgi import HTML, Request

START_SECONDS = 2

_SCRIPTS = {
    f"/@client/{path.name}": path.read_bytes()
    for path in Path(__file__).with_name("client").glob("*.js")
} | {"/@client/morphdom.js": files("colony.toolkit").joinpath("vendor/morphdom.js").read_bytes()}


@frozen
class App:
    stage: Stage
    context: CellContext
    identity_header: str

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        request = Request(scope, receive, send)
        with trio.move_on_after(START_SECONDS):
            await self.stage.ready.wait()
        if not self.stage.ready.is_set():
            await request.refuse(503, "starting", "try again shortly", {"retry-after": "1"})
        elif request.path == "/live/websocket":
            if request.is_socket:
                await Connection(request, self.stage, self.context, self.identity_header).run()
            else:
                await request.refuse(400, "upgrade_required", "this is a WebSocket")
        elif request.is_socket:
            await request.refuse(404, "not_found", "the socket is at live/websocket")
        elif request.method not in ("GET", "HEAD"):
            detail = "pages change through messages to their cell"
            await request.refuse(405, "method_not_allowed", detail, {"allow": "GET, HEAD"})
        else:
            await self._get(request, request.path or "/")

    async def _get(self, request: Request, path: str) -> None:
        site = self.stage.site
        if path in _SCRIPTS:
            await _send_file(request, _SCRIPTS[path], "text/javascript; charset=utf-8")
        elif path == "/@client/voice":
            calls = calls_at(self.context, request.query.get("mount"))
            await request.respond_json(200, {"mounted": calls is not None})
        elif page := site.pages.get(route_of(path)):
            html = site.drawing(page.route).html()
            document = Surface(self.context.address).document(request, page.title, html)
            await request.respond(200, document, HTML, {"cache-control": "no-store"})
        elif asset := site.assets.get(path):
            await _send_file(request, asset.body, asset.content_type)
        else:
            await request.refuse(404, "not_found", "no page or asset has this path")


async def _send_file(request: Request, body: str | bytes, content_type: str) -> None:
    content = body.encode() if isinstance(body, str) else body
    headers = {"etag": f'"{sha256(content).hexdigest()[:32]}"', "cache-control": "no-cache"}
    known = headers["etag"] in request.headers.get("if-none-match", "")
    await request.respond(304 if known else 200, b"" if known else content, content_type, headers)
