"""Talking HTTP to a server that may be slow, huge or wrong, without giving a secret away.

Clients made here have no timeout of their own: put one Trio deadline around a whole exchange.
"""

import logging
import math
import os
import re
import ssl
import zlib
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

import certifi
import httpx2
import orjson
import trio
from attrs import frozen

from colony.model.json import Json, loads
from colony.model.redaction import redact

__all__ = [
    "FAILURES",
    "HEADERS",
    "MAX_REPLY_BYTES",
    "Reply",
    "TooLarge",
    "describe",
    "drain",
    "member",
    "new_client",
    "read",
    "request",
    "retry_after",
    "ssl_context",
    "token_fault",
    "url_fault",
]

# Both log each URL, and some services put the token there.
for _name in ("httpx2", "httpcore2"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)

# Only the codings that `drain` can bound.
HEADERS = {"accept-encoding": "gzip", "user-agent": "colony"}
MAX_REPLY_BYTES = 16 * 1024 * 1024

_STEP = 65_536
_URL = re.compile(r"\b(?:https?|wss?)://\S+")


class TooLarge(httpx2.HTTPError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"the reply is larger than {limit} bytes")


# All that one exchange can raise through no fault of the caller. Hand it to `describe`.
FAILURES = (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError, trio.BrokenResourceError)


@frozen
class Reply:
    status: int
    headers: httpx2.Headers
    content: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")

    def json(self) -> Json:
        """The body, or `None` if it is not JSON."""
        with suppress(orjson.JSONDecodeError):
            return loads(self.text.removeprefix("\ufeff"))
        return None


def member(value: Json, *keys: str) -> Json:
    """What stands under `keys` in a reply of any shape, or `None`."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


@cache
def _trust_store() -> ssl.SSLContext:
    httpx2.AsyncHTTPTransport(verify=False)  # Its first use imports httpcore2, which is slow too.
    if os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
        return httpx2.create_ssl_context()
    # httpx2 would take the system's roots, and a small container image has none.
    return ssl.create_default_context(cafile=certifi.where())


_building = trio.lowlevel.RunVar[trio.CapacityLimiter]("building")


async def ssl_context() -> ssl.SSLContext:
    """One for the process: loading the certificates takes tens of milliseconds and a megabyte."""
    if not _trust_store.cache_info().currsize:
        try:
            limiter = _building.get()
        except LookupError:
            _building.set(limiter := trio.CapacityLimiter(1))
        await trio.to_thread.run_sync(_trust_store, limiter=limiter)
    return _trust_store()


async def new_client(**options: Any) -> httpx2.AsyncClient:
    """Use as `async with await new_client() as client`. It follows no redirect."""
    headers = HEADERS | options.pop("headers", {})
    return httpx2.AsyncClient(verify=await ssl_context(), timeout=None, headers=headers, **options)


async def request(
    client: httpx2.AsyncClient,
    method: str,
    url: str | httpx2.URL,
    *,
    limit: int = MAX_REPLY_BYTES,
    **options: Any,
) -> Reply:
    """One exchange, whatever its status. Raises one of `FAILURES`."""
    async with client.stream(method, url, **options) as response:
        return await read(response, limit)


async def read(response: httpx2.Response, limit: int = MAX_REPLY_BYTES) -> Reply:
    content = bytearray()
    await drain(response, content.extend, limit)
    return Reply(response.status_code, response.headers, bytes(content))


async def drain(response: httpx2.Response, take: Callable[[bytes], object], limit: int) -> None:
    """Hand the decoded body to `take` piece by piece. Past `limit` bytes, raise `TooLarge`.

    httpx2 would inflate each network read whole, and 64 KB of gzip can hold 64 MB.
    """
    coding = response.headers.get("content-encoding", "").strip().lower()
    packed = coding in ("gzip", "x-gzip", "deflate")
    if not packed and coding not in ("", "identity"):
        raise httpx2.DecodingError("the reply has a content encoding that was not asked for")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    received = decoded = 0
    async for chunk in response.aiter_raw():
        received += len(chunk)
        while chunk:
            if packed:
                if inflater.eof:  # A gzip body may have several members.
                    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
                try:
                    piece = inflater.decompress(chunk, _STEP)
                except zlib.error as error:
                    raise httpx2.DecodingError(f"the reply is not valid {coding}") from error
                chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                await trio.lowlevel.checkpoint()
            else:
                piece, chunk = chunk, b""
            take(piece[: limit - decoded])
            decoded += len(piece)
            if decoded > limit or received > 2 * limit + _STEP:
                raise TooLarge(limit)
    if packed and received and not inflater.eof:
        raise httpx2.DecodingError(f"the {coding} reply is cut off")


def url_fault(url: str) -> str | None:
    """What keeps `url` from being requested. Serves as a param's `check`; never quotes it."""
    try:
        parsed = httpx2.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and 0 <= (parsed.port or 0) < 65_536:
            return None
    except (httpx2.InvalidURL, UnicodeError):
        pass
    return "must be an http or https URL"


def token_fault(token: str) -> str | None:
    """What keeps `token` out of a header. Serves as a param's `check`; never quotes it."""
    if token.isascii() and token.isprintable() and token == token.strip():
        return None
    return "must be printable ASCII, with no white space at either end"


def describe(error: BaseException, *secrets: str | None) -> str:
    """The cause of a failure in one line that holds no URL, header or given secret."""
    if isinstance(error, httpx2.LocalProtocolError | httpx2.InvalidURL | UnicodeError):
        return "the URL or a header holds a character that HTTP does not allow"
    cause = error
    # "All connection attempts failed" stands on the error that says why.
    while (deeper := _beneath(cause)) and (
        not str(cause) or isinstance(error, httpx2.ConnectError)
    ):
        cause = deeper
    detail = _URL.sub("[url]", redact(str(cause) or type(cause).__name__, secrets))
    detail = " ".join(detail.split())[:300]
    match error:
        case httpx2.ConnectError():
            return f"cannot connect: {detail}"
        case httpx2.RemoteProtocolError():
            return f"the reply is cut off or malformed: {detail}"
        case httpx2.NetworkError():
            return f"the connection broke: {detail}"
    return detail


def _beneath(error: BaseException) -> BaseException | None:
    if isinstance(error, BaseExceptionGroup):
        return error.exceptions[0]
    # httpcore2's pool raises `from None`, which leaves the cause only as an argument.
    return error.__cause__ or next((a for a in error.args if isinstance(a, BaseException)), None)


def retry_after(headers: httpx2.Headers, now: float) -> float | None:
    """The seconds that a server asks us to wait, if it says so. It may ask for days."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(headers.get(name, "")) * unit):
                return max(seconds, 0.0)
    try:
        date = parsedate_to_datetime(headers.get("retry-after", ""))
    except (ValueError, OverflowError):
        return None
    return max(float(date.replace(tzinfo=date.tzinfo or UTC).timestamp()) - now, 0.0)
