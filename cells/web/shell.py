"""The document around a page, and the names by which its socket finds the way back."""

import re
import secrets
from html import escape

from attrs import frozen

from colony.toolkit.asgi import Request

_SHELL = """<!doctype html>
<html>
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="csrf-token" content="{csrf}">
<base href="{base}/">
<title>{title}</title>
<style>
:where(body) {{ overflow-wrap: anywhere }}
:where(pre) {{ overflow-x: auto }}
body > .phx-error::after, .phx-alert {{
  position: fixed; z-index: 2147483647; inset: 0 0 auto; margin: 0; padding: .5em;
  background: #9f1d1d; color: #fff; text-align: center; font: 14px/1.4 system-ui, sans-serif;
}}
body > .phx-error::after {{ content: "Connection lost. Reconnecting…"; pointer-events: none }}
.phx-alert {{ inset: auto 0 0; cursor: pointer }}
[data-unsaved] {{ outline: 2px dashed #d99114; outline-offset: 1px }}
[data-unsaved=refused] {{ outline: 2px solid #d43d3d }}
[data-unsaved=sending] {{ animation: phx-patience 1s step-end }}
@keyframes phx-patience {{ from {{ outline-color: transparent }} }}
</style>
<script type="module" src="{base}/@client/live.js"></script>
</head>
<body>
<div id="{container}" data-phx-main data-phx-session="{token}" data-phx-static="">{html}</div>
</body>
</html>
"""


@frozen
class Surface:
    """The names that follow from the cell's address."""

    address: str

    @property
    def container(self) -> str:
        return "surface" + re.sub("[^A-Za-z0-9]", "-", self.address)

    @property
    def topic(self) -> str:
        return f"lv:{self.container}"

    def session_in(self, token: object) -> str | None:
        """The token is no secret. It tells apart page loads, and one cell's from another's."""
        pattern = rf"([0-9a-f]{{32}})\.{self.address.encode().hex()}"
        match = re.fullmatch(pattern, token) if isinstance(token, str) else None
        return match[1] if match else None

    def document(self, request: Request, title: str, html: str) -> str:
        return _SHELL.format(
            csrf=secrets.token_hex(16),
            base=f"{prefix(request)}/{request.mount}",
            title=escape(title),
            container=self.container,
            token=f"{secrets.token_hex(16)}.{self.address.encode().hex()}",
            html=html,
        )


def prefix(request: Request) -> str:
    """The path under which a proxy serves the colony, if it names a harmless one."""
    given = request.headers.get("x-forwarded-prefix", "")
    plain = re.fullmatch("/[A-Za-z0-9._~/-]{0,200}", given)
    odd = given.endswith("/") or given.startswith("//") or ".." in given.split("/")
    return given if plain and not odd else ""


def route_of(path: str) -> str:
    """A page answers with and without a slash at the end."""
    return path.removesuffix("/") or "/"
