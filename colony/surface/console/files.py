"""Serving the console's files. They hold no data, so they need no token.

Every address in them is relative, so they work below any prefix that a proxy adds.
"""

import hashlib
from functools import cache
from pathlib import Path

import trio
from quart import Response, current_app, request

from colony.model.ids import is_uuid
from colony.surface.errors import Refused
from colony.surface.routes import PUBLIC, Answer, Call, Routes

PAGES = (
    "", "graph", "registry", "templates", "trace", "messages", "message", "dead_letters",
    "rewire", "mutations", "gate", "conversations", "scores",
)  # fmt: skip

_STATIC = Path(__file__).with_name("static")
_SHARED = Path(__file__).parents[2] / "toolkit/vendor"
_IDS = {
    "trace": ("trace_id",),
    "message": ("id",),
    "messages": ("id", "trace_id", "parent_message_id", "correlation_id", "before_id"),
}
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
# With Trusted Types and no policy, the browser refuses to parse any string as markup or script.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}

routes = Routes()


@routes.get("/ui", PUBLIC, status=307, media_type="text/plain")
async def add_slash(call: Call) -> Answer:
    """Redirect to `/ui/`."""
    return current_app.response_class("", 307, {"location": "ui/"}, "text/plain")


@routes.get("/ui/", PUBLIC, media_type="text/html")
async def console(call: Call) -> Answer:
    """The console's overview."""
    return await _serve(call, "index.html")


@routes.get("/ui/<page>", PUBLIC, media_type="text/html")
async def console_page(call: Call) -> Answer:
    """A page of the console.

    If an id in its query is not a UUID, the page comes with the status 400.
    """
    if (page := call.path["page"]) not in PAGES:
        raise Refused(404, "not_found", f"the console's pages are: {', '.join(PAGES[1:])}")
    given = filter(None, map(request.args.get, _IDS.get(page, ())))
    return await _serve(call, "index.html", 200 if all(map(is_uuid, given)) else 400)


@routes.get("/ui/static/<path:name>", PUBLIC, media_type="*/*")
async def console_file(call: Call) -> Answer:
    """A script, style sheet or image of the console."""
    return await _serve(call, call.path["name"])


async def _serve(call: Call, name: str, status: int = 200) -> Response:
    if (found := await trio.to_thread.run_sync(_read, name)) is None:
        raise Refused(404, "not_found", "the console has no such file")
    content, media_type = found
    tag = f'"{hashlib.sha256(content).hexdigest()[:32]}"'
    if status == 200 and tag in call.headers.get("if-none-match", ""):
        content, status = b"", 304
    return current_app.response_class(content, status, _HEADERS | {"etag": tag}, media_type)


def _read(name: str) -> tuple[bytes, str] | None:
    path = _listing().get(name)
    return None if path is None else (path.read_bytes(), _TYPES[path.suffix])


@cache
def _listing() -> dict[str, Path]:
    """A request picks from this, and never forms a path."""
    paths = (path for path in _STATIC.rglob("*") if path.suffix in _TYPES)
    own = {path.relative_to(_STATIC).as_posix(): path for path in paths}
    return own | {f"vendor/{path.name}": path for path in _SHARED.glob("*.js")}
