"""The params of an `mcp` cell."""

from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl, urlsplit

from attrs import field, frozen

from cells.mcp.tools import ToolFormat
from colony.cell import Invalid, at_least, param, secrets_in
from colony.process import Sandbox
from colony.toolkit.bridge import duration
from colony.toolkit.http import token_fault, url_fault


@frozen
class Auth:
    bearer: str = field(default="", repr=False, metadata={"check": token_fault})


@frozen(kw_only=True)
class Params:
    transport: Literal["http", "stdio"] | None = param(
        default=None, doc="Without it: `stdio` if there is a `command`, else `http`."
    )
    endpoint: str = param(
        default="",
        doc="http: the server's URL. While it is empty, the cell idles.",
        secret=True,
        check=lambda url: url_fault(url) if url else None,
    )
    auth: Auth | None = param(default=None, doc='http: `{"bearer": "..."}`.', secret=True)
    command: str | None = param(default=None, doc="stdio: the program.")
    args: tuple[str, ...] = param(default=(), doc="stdio: its arguments.", secret=True)
    env: dict[str, str] = param(factory=dict, doc="stdio: added to its environment.", secret=True)
    cwd: Path | None = param(default=None, doc="stdio: its working directory.")
    sandbox: Sandbox | None = param(default=None, doc="stdio: what it may reach.")
    kill_grace_ms: int = duration(2000, "stdio: the time from TERM to KILL.", mutable=False)
    tool_format: ToolFormat = param(
        default="mcp", doc="The form in which `__list_tools__` answers.", mutable=True
    )
    max_concurrency: int | None = param(
        default=None,
        doc="Calls at once. Without it: 16 over call edges, and one over plain edges.",
        check=at_least(1),
    )
    external_timeout_ms: int = duration(30_000, "Limit for one call, and for connecting.")
    query_timeout_ms: int = duration(5000, "Limit for one `cell.db` call.")

    @property
    def uses_stdio(self) -> bool:
        return self.transport == "stdio" or (self.transport is None and self.command is not None)

    @property
    def has_server(self) -> bool:
        return self.uses_stdio or bool(self.endpoint)

    @property
    def secrets(self) -> list[str]:
        """What a server may know and must not pass on."""
        url = urlsplit(self.endpoint)
        named = secrets_in(self.env) + secrets_in(dict(parse_qsl(url.query)))
        bearer = self.auth.bearer if self.auth else ""
        return named + secrets_in({"bearer": bearer, "password": url.password or ""})

    def __attrs_post_init__(self) -> None:
        if self.endpoint and self.command is not None:
            raise Invalid("endpoint", "cannot stand beside command; keep one of them")
        if self.uses_stdio and not self.command:
            raise Invalid("command", "is required for the stdio transport")
