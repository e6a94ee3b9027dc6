"""Who is calling.

With tokens, a request is its token's holder, or nobody. Without them, whoever reaches the port is
the operator, so requests that a foreign web page has a browser make must be turned away: by
`Origin` for a plain cross-site request, and by `Host` for a name rebound to this machine.

A mount with keys of its own is spared those checks, and is told whether a request is local.
"""

from __future__ import annotations

import hashlib
import re
import socket
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import structlog

from colony.model.message import Role
from colony.surface.errors import Refused

MIN_TOKEN_LENGTH = 16

_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]+")
_PROXY_MARKS = frozenset(
    ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")
)
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")

log = structlog.get_logger("http")


class Caller(NamedTuple):
    role: Role
    name: str | None = None  # an agent's id at the gate


OWNER = Caller(Role.OPERATOR)


class TokenFileError(Exception):
    """The text names the file, the line and the cause, and quotes nothing of the file."""


def read_tokens(path: Path) -> dict[str, Caller]:
    """Each line is `ROLE NAME TOKEN`. `#` starts a comment."""
    tokens, faults = _parse(path, _read(path))
    if faults:
        raise TokenFileError(faults[0])
    return tokens


def _read(path: Path) -> str | TokenFileError:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        return TokenFileError(f"cannot be read: {error.strerror}")
    except UnicodeDecodeError:
        return TokenFileError("is not UTF-8; save it in that encoding")


def _parse(path: Path, text: str | TokenFileError) -> tuple[dict[str, Caller], list[str]]:
    """The tokens of the sound lines, and what is wrong with the rest."""
    if isinstance(text, TokenFileError):
        return {}, [f"{path}: {text}"]
    tokens, faults = dict[str, Caller](), []
    for number, line in enumerate(text.split("\n"), 1):
        if words := line.partition("#")[0].split():
            if fault := _line_fault(words, tokens):
                faults.append(f"{path}: line {number}: {fault}")
            else:
                tokens[words[2]] = Caller(Role(words[0]), words[1])
    if not (tokens or faults):
        faults.append(f"{path}: holds no token; write one line of ROLE NAME TOKEN for each")
    return tokens, faults


def _line_fault(words: list[str], earlier: Collection[str]) -> str | None:
    if len(words) != 3:
        return f"expected the three words ROLE NAME TOKEN, but found {len(words)}"
    role, name, token = words
    if role not in list(Role):
        return f"the role must be one of {', '.join(Role)}"
    if not _NAME.fullmatch(name):
        return "a name is up to 64 letters, digits and ._@- and starts with a letter or digit"
    if len(token) < MIN_TOKEN_LENGTH or not _TOKEN.fullmatch(token):
        return f"a token is at least {MIN_TOKEN_LENGTH} letters, digits and ._~+/=- with no quotes"
    return "this token is on an earlier line too" if token in earlier else None


class Access:
    def __init__(
        self,
        tokens: Mapping[str, Caller] | None = None,
        hosts: Iterable[str] = (),
        *,
        loopback: bool = True,
        file: Path | None = None,
    ) -> None:
        """`hosts` are the names under which a proxy serves this colony.

        If `tokens` came from a `file`, that is read again for each request with a token.
        """
        self._file = file if file and file.is_file() else None  # A pipe can be read only once.
        self._last_read = ""
        # Found by digest, so the time of a look-up says nothing about any token.
        self._callers = None if tokens is None else {_digest(t): c for t, c in tokens.items()}
        self._proxied = frozenset(place[0] for host in hosts if (place := _place(f"//{host}")))
        self._loopback = loopback
        self._foreign = lru_cache(maxsize=64)(self._foreign_header)

    @property
    def has_tokens(self) -> bool:
        return self._callers is not None

    def identify(self, headers: Mapping[str, str]) -> Caller | None:
        """`None` is a caller with no valid token. Raises `Refused` for a foreign page."""
        if self._callers is not None:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            return self._holder(token.strip()) if scheme.lower() == "bearer" else None
        if name := self._foreign(headers.get("host"), headers.get("origin")):
            detail = f"this {name} is not the colony's own. Start it with --allow-host or tokens"
            raise Refused(403, f"foreign_{name.lower()}", detail)
        return OWNER

    def _holder(self, token: str) -> Caller | None:
        """A fault in the file must not keep a revoked token alive, so only sound lines count."""
        if self._file and repr(text := _read(self._file)) != self._last_read:
            tokens, faults = _parse(self._file, text)
            self._callers = {_digest(token): caller for token, caller in tokens.items()}
            self._last_read = repr(text)
            for fault in faults[:10]:
                log.error("token_file_faulty", detail=fault)
        return (self._callers or {}).get(_digest(token))

    def is_local(self, headers: Mapping[str, str], http_version: str) -> bool:
        """Whether it comes from this machine, and not through a proxy on it."""
        return (
            self._loopback
            and _names_loopback(headers.get("host", "localhost"))
            and _PROXY_MARKS.isdisjoint(headers)
            # An nginx with no `proxy_set_header` leaves no other mark.
            and http_version != "1.0"
        )

    def _foreign_header(self, host: str | None, origin: str | None) -> str | None:
        # Only a client that is no browser leaves Host out.
        here = _place("//localhost" if host is None else f"//{host}")
        if here is None or not (here[0] in self._proxied or self._is_own(here[0])):
            return "Host"
        if origin is None:
            return None
        if (there := _place(origin)) is None:
            return "Origin"
        same = there == here or (_is_local(there[0]) and _is_local(here[0]) and there[1] == here[1])
        return None if same or there[0] in self._proxied else "Origin"

    def _is_own(self, name: str) -> bool:
        if _is_local(name):
            return True
        if self._loopback:
            return False
        try:
            ip_address(name)
        except ValueError:
            return name == socket.gethostname().lower()
        return True  # Only a name can be rebound.


def require(caller: Caller | None, roles: Collection[Role]) -> Caller:
    if caller is None:
        raise Refused(401, "unauthorized", "send a valid token as 'Authorization: Bearer TOKEN'")
    if caller.role not in roles:
        needed = " or ".join(roles)
        raise Refused(403, "forbidden", f"this needs the role {needed}, not {caller.role}")
    return caller


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _place(url: str) -> tuple[str, int | None] | None:
    try:
        parts = urlsplit(url)
        return (parts.hostname, parts.port) if parts.hostname and "@" not in url else None
    except ValueError:
        return None


@lru_cache(maxsize=64)
def _names_loopback(host: str) -> bool:
    return (place := _place(f"//{host}")) is not None and _is_local(place[0])


def _is_local(name: str) -> bool:
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"
