"""The chat page. Its files hold no key and nothing of any conversation, so anyone may have them."""

import html
from importlib.resources import files

from cells.chat.params import Params
from colony.toolkit.asgi import HTML, Request

_SCRIPT = "text/javascript; charset=utf-8"
_FILES = {
    "/": ("index.html", HTML),
    "/chat.css": ("chat.css", "text/css; charset=utf-8"),
    "/chat.js": ("chat.js", _SCRIPT),
    "/markdown.js": ("markdown.js", _SCRIPT),
}
_TEXTS = {name: files(__name__).joinpath(name).read_text("utf-8") for name, _ in _FILES.values()}
_POLICY = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors"


class Page:
    def __init__(self, params: Params) -> None:
        index = _TEXTS["index.html"].replace("{title}", html.escape(params.title))
        self._texts = _TEXTS | {"index.html": index}
        self._headers = {
            "content-security-policy": " ".join((_POLICY, "'self'", *params.allow_origins)),
            "referrer-policy": "same-origin",
        }

    async def serve(self, request: Request) -> bool:
        """False if the request is not for the page."""
        if request.method not in ("GET", "HEAD"):
            return False
        if not request.path:
            await request.respond(308, headers={"location": f"{request.mount}/"})
        elif found := _FILES.get(request.path):
            await request.respond(200, self._texts[found[0]], found[1], self._headers)
        else:
            return False
        return True
