"""The cell: a tool call in, a page or the reason that there is none out."""

from collections.abc import Sequence
from functools import partial

import httpx2
import trio
import webencodings
from attrs import frozen

from cells.web_fetch.fetch import fetch, parse_url, url_below
from cells.web_fetch.guard import screen
from colony.cell import (
    DEFAULT_MAX_BYTES,
    CellError,
    Invalid,
    JsonObject,
    Power,
    Replay,
    ToolCell,
    ToolResult,
    ToolSpec,
    at_least,
    param,
    structure,
    truncate,
)
from colony.toolkit import http


def _base_fault(url: str) -> str | None:
    return "must have no ? or #" if "?" in url or "#" in url else http.url_fault(url)


@frozen
class Params:
    base_url: str | None = param(
        doc="The one server to ask. A call's `url` is then a path below it.",
        default=None,
        secret=True,
        check=_base_fault,
    )
    max_concurrency: int = param(doc="Fetches at once.", default=32, check=at_least(1))
    external_timeout_ms: int = param(
        doc="How long one fetch may take, with all its redirects.",
        default=30_000,
        check=at_least(1),
    )
    max_bytes: int = param(
        doc="A body past this size is cut.", default=DEFAULT_MAX_BYTES, check=at_least(1)
    )
    max_redirects: int = param(doc="Redirects to follow.", default=5, check=at_least(0))
    allow_private_networks: bool = param(doc="Refuse only link-local addresses.", default=False)


@frozen
class Request:
    url: str = param(doc="An http or https URL.")


class WebFetchCell(ToolCell[Params]):
    params_class = Params
    operation = "web_fetch"
    replay = Replay.REPEAT
    harmless_params = ("max_concurrency", "external_timeout_ms", "max_bytes")

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        powers = [Power("network", "reaches the network")]
        if params.allow_private_networks:
            powers.append(Power("network", "reaches private networks"))
        return powers

    @classmethod
    def tool_specs(cls, params: Params) -> Sequence[ToolSpec]:
        if params.base_url:  # It may hold a login, so the description does not name it.
            description = "Send a GET request to this tool's own server, and get the body."
            refined = {"url": {"description": "A path that starts with /, with any query."}}
        else:
            description, refined = "Fetch a web page or another URL, and get its body as text.", {}
        return [ToolSpec("", description, (Request,), read_only=True, refined=refined)]

    @property
    def concurrency(self) -> int:
        return self.params.max_concurrency

    async def call(self, arguments: JsonObject) -> ToolResult:
        params, url = self.params, self._url(structure(Request, arguments).url)
        try:
            with trio.fail_after(params.external_timeout_ms / 1000):
                page = await fetch(
                    url,
                    partial(screen, allow_private=params.allow_private_networks),
                    max_redirects=None if params.base_url else params.max_redirects,
                    max_bytes=params.max_bytes,
                )
        except trio.TooSlowError:
            text = f"web_fetch timed out after {params.external_timeout_ms} ms"
            raise CellError("timeout", text) from None
        except http.FAILURES as error:
            raise CellError("io_error", http.describe(error)) from None
        decoder = webencodings.IncrementalDecoder(webencodings.lookup(page.charset) or "utf-8")
        text, size = truncate(page.head, page.size, params.max_bytes, decoder.decode)
        hop = {"http_status": page.status, "content_type": page.content_type, **size}
        if page.redirects:
            hop |= {"redirects": page.redirects, "final_url": str(page.url)}
        return ToolResult(text, hop, f"HTTP {page.status}" if page.status >= 300 else "")

    def _url(self, given: str) -> httpx2.URL:
        if base := self.params.base_url:
            url, wanted = url_below(base, given), "a path below base_url, such as /status"
        else:
            url, wanted = parse_url(given), "an http or https URL"
        if url is None:
            raise Invalid("url", f"must be {wanted}")
        return url
