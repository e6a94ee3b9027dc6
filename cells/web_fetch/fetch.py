"""One GET and its redirects. Each connection goes to an address that has just been screened.

A name is resolved once per request and the request is sent to the address, so a second answer
from DNS cannot move it. Nothing is kept between requests: no connection, cookie or proxy.
"""

import re
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from ipaddress import ip_address
from itertools import count
from urllib.parse import unquote

import httpx2
import trio
from attrs import frozen

from cells.web_fetch.guard import IpAddress, with_dotted_host
from colony.cell import CellError
from colony.toolkit import http

# How far a body of unknown length is read, only to count it.
MAX_COUNTED_BYTES = 64 * 1024 * 1024
# How long a silent address may keep the host's next one waiting.
CONNECT_SECONDS = 3.0

Screen = Callable[[Sequence[IpAddress]], None]


@frozen
class Page:
    url: httpx2.URL
    redirects: int
    status: int
    content_type: str
    charset: str
    head: bytes
    size: int


def parse_url(text: str, base: httpx2.URL | None = None) -> httpx2.URL | None:
    """`None` unless it comes to an http or https URL."""
    text = with_dotted_host(text.strip())
    try:
        url = httpx2.URL(text) if base is None else base.join(text)
    except (httpx2.InvalidURL, ValueError):
        return None
    return None if http.url_fault(str(url)) else url


def url_below(base: str, path: str) -> httpx2.URL | None:
    """`None` unless `path` stays below `base`, also for a server that decodes it first."""
    segments = unquote(re.split("[?#]", path.strip())[0]).replace("\\", "/").split("/")
    if not path.startswith("/") or ".." in segments:
        return None
    return parse_url(base.rstrip("/") + path)


async def fetch(
    url: httpx2.URL, screen: Screen, *, max_redirects: int | None, max_bytes: int
) -> Page:
    """Raises `CellError` or one of `http.FAILURES`. Takes as long as the server does.

    Without `max_redirects`, a redirect is the page.
    """
    for redirects in count():
        addresses = await _resolve(url)
        screen(addresses)
        async with _get(url, addresses) as response:
            status, location = response.status_code, response.headers.get("location")
            if max_redirects is None or not (location and 300 <= status < 400):
                content_type = response.headers.get("content-type", "")
                charset, body = response.charset_encoding or "", await _body(response, max_bytes)
                return Page(url, redirects, status, content_type, charset, *body)
        if redirects == max_redirects:
            break
        url = _redirected(url, location)
    raise CellError("too_many_redirects", f"more than {max_redirects} redirects")


def _redirected(url: httpx2.URL, location: str) -> httpx2.URL:
    if (target := parse_url(location, url)) is None:
        problem = f"{location[:200]!r}, which is not an http or https URL"
    elif (url.scheme, target.scheme) == ("https", "http"):
        problem = "plain http from https"
    else:
        return target
    raise CellError("invalid_redirect", f"{url.host} redirects to {problem}")


async def _resolve(url: httpx2.URL) -> list[IpAddress]:
    try:
        found = await trio.socket.getaddrinfo(url.raw_host, None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        raise CellError("io_error", f"cannot resolve {url.host}: {error.strerror}") from None
    return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))


@asynccontextmanager
async def _get(url: httpx2.URL, addresses: Sequence[IpAddress]) -> AsyncIterator[httpx2.Response]:
    async with httpx2.AsyncHTTPTransport(verify=await http.ssl_context()) as transport:
        for address in addresses[:-1]:
            try:
                request = _pinned(url, address, CONNECT_SECONDS)
                response = await transport.handle_async_request(request)
                break
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                continue
        else:
            response = await transport.handle_async_request(_pinned(url, addresses[-1], None))
        async with aclosing(response):
            yield response


def _pinned(url: httpx2.URL, address: IpAddress, connect_seconds: float | None) -> httpx2.Request:
    """The request goes to `address`; its `Host` and the certificate check keep the name."""
    request = httpx2.Request(
        "GET",
        url.copy_with(host=str(address)),
        headers={"host": url.netloc.decode(), "accept": "*/*", **http.HEADERS},
        extensions={
            "sni_hostname": url.raw_host.decode().removesuffix("."),
            "timeout": {"connect": connect_seconds},
        },
    )
    if url.userinfo:
        return next(httpx2.BasicAuth(url.username, url.password).auth_flow(request))
    return request


async def _body(response: httpx2.Response, max_bytes: int) -> tuple[bytes, int]:
    """The first `max_bytes` of the decoded body, and its whole size."""
    head, size = bytearray(), 0

    def take(piece: bytes) -> None:
        nonlocal size
        head.extend(piece[: max_bytes - len(head)])
        size += len(piece)

    stated = _stated_size(response.headers)
    try:
        await http.drain(response, take, max_bytes if stated else max(max_bytes, MAX_COUNTED_BYTES))
    except http.TooLarge:
        if not stated:
            raise
        size = stated
    return bytes(head), size


def _stated_size(headers: httpx2.Headers) -> int | None:
    """With it, what lies past the cut need not be downloaded."""
    length = headers.get("content-length", "")
    if "content-encoding" in headers or "transfer-encoding" in headers or not length.isdigit():
        return None
    return int(length) if len(length) < 19 else None
