"""Who is asking: the holder of a key, someone on this machine, or a visitor."""

import hashlib
import hmac
import re
import secrets
from ipaddress import IPv6Address, ip_address, ip_network
from typing import NamedTuple

from cells.chat.errors import Failure, invalid
from cells.chat.params import PUBLIC, Params
from colony.cell import Json
from colony.toolkit.asgi import Request

VISITOR_HEADER = "x-visitor-id"
MAX_ID_LENGTH = 256

_COOKIE = re.compile(r"(?:^|;)\s*colony-visitor=([^;]*)")
_EXPOSED = f"x-conversation-id, {VISITOR_HEADER}, x-should-retry, retry-after"
_YEAR = 365 * 86_400


class Caller(NamedTuple):
    realm: str  # the name of a key, PUBLIC, or empty on this machine
    user: str = ""
    address: str = ""  # of a visitor

    @property
    def is_visitor(self) -> bool:
        return self.realm == PUBLIC

    def speaking_for(self, user: Json) -> "Caller":
        """A visitor is not believed."""
        if self.is_visitor or user is None or user == "":
            return self
        return Caller(self.realm, checked_id(user, "user"))


def checked_id(value: Json, name: str) -> str:
    if isinstance(value, str) and 0 < len(value) <= MAX_ID_LENGTH and value.isprintable():
        return value
    raise invalid(name, f"'{name}' must be text of 1 to {MAX_ID_LENGTH} printable characters.")


class Callers:
    def __init__(self, params: Params, signing_key: bytes) -> None:
        self._params = params
        self._signing_key = signing_key
        # Found by digest, so the time of a look-up says nothing about any key.
        self._names = {_digest(secret): name for name, secret in params.keys.items()}
        self._proxies = [ip_network(network) for network in params.trusted_proxies]

    def check_origin(self, request: Request) -> None:
        """Turn away another site's page, unless it is allowed: then let it read the answer."""
        headers, allowed = request.headers, self._params.allow_origins
        if (origin := headers.get("origin")) is None:
            return
        if (
            origin.partition("://")[2] == headers.get("host")
            # Only a browser can set this, and it holds behind a proxy that rewrites Host.
            or headers.get("sec-fetch-site") == "same-origin"
        ):
            return
        if origin not in allowed and "*" not in allowed:
            raise Failure(403, "foreign_origin", "This site is not in the chat's allow_origins.")
        request.reply_headers |= {
            "access-control-allow-origin": origin if origin in allowed else "*",
            "access-control-expose-headers": _EXPOSED,
            "vary": "origin",
        }

    def identify(self, request: Request) -> Caller:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        key = key.strip() if scheme.lower() == "bearer" else ""
        # Where there are no keys, any is ignored: OpenAI's clients insist on sending one.
        if self._names and (key or not self._params.public):
            if (name := self._names.get(_digest(key))) is None:
                fault = "This key is not valid." if key else "This chat needs a key."
                advice = f"{fault} Send one of its keys as 'Authorization: Bearer KEY'."
                challenge = {"www-authenticate": "Bearer"}
                raise Failure(401, "invalid_api_key", advice, headers=challenge)
            return Caller(name)
        if self._params.public:
            return Caller(PUBLIC, self._visitor(request), self._address(request))
        if not request.is_local:
            advice = "This chat serves only its own machine. Give it 'keys', or make it 'public'."
            raise Failure(403, "local_only", advice)
        return Caller("")

    def _visitor(self, request: Request) -> str:
        headers = request.headers
        for token in (headers.get(VISITOR_HEADER, ""), *_COOKIE.findall(headers.get("cookie", ""))):
            visitor = token.partition(".")[0]
            if hmac.compare_digest(token.encode(), self._signed(visitor).encode()):
                break
        else:
            visitor = secrets.token_hex(12)
            secure = "; Secure" if headers.get("x-forwarded-proto") == "https" else ""
            request.reply_headers["set-cookie"] = (
                f"colony-visitor={self._signed(visitor)}; Path=/{request.mount}; "
                f"Max-Age={_YEAR}; HttpOnly; SameSite=Lax{secure}"
            )
        request.reply_headers[VISITOR_HEADER] = self._signed(visitor)
        return visitor

    def _signed(self, visitor: str) -> str:
        return f"{visitor}.{hmac.digest(self._signing_key, visitor.encode(), 'sha256')[:16].hex()}"

    def _address(self, request: Request) -> str:
        """The nearest address that is no trusted proxy. All before it is the client's own word."""
        forwarded = request.headers.get("x-forwarded-for", "").split(",")
        address = ip_address(request.peer)
        while True:
            if isinstance(address, IPv6Address):
                address = address.ipv4_mapped or address
            if not (forwarded and any(address in network for network in self._proxies)):
                break
            try:
                address = ip_address(forwarded.pop().strip())
            except ValueError:
                break
        # One subscriber has a whole /64.
        return str(ip_network((int(address) >> 64 << 64, 64)) if int(address) >> 64 else address)


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
