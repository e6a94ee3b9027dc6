"""The cell. Whichever provider answers, the result is `{"results": [{title, url, snippet}]}`."""

import re
from collections.abc import Sequence
from typing import Literal

import httpx2
import trio
from attrs import frozen

from cells.web_search.providers import PROVIDERS, Provider, plain_request
from colony.cell import (
    DEFAULT_MAX_BYTES,
    CellError,
    Invalid,
    Json,
    JsonObject,
    Power,
    Replay,
    ToolCell,
    ToolResult,
    ToolSpec,
    at_least,
    dumps_sorted,
    is_storable,
    not_empty,
    param,
    redact,
    structure,
    truncate,
)
from colony.toolkit import http

MAX_REDIRECTS = 10

_KEY_NAME = re.compile("(key|token|secret|password)$", re.IGNORECASE)


@frozen
class Params:
    provider: Literal["brave", "tavily", "serpapi"] | None = param(
        doc="Whose API to speak. Without it, the plain wire.", default=None
    )
    endpoint: str | None = param(
        doc="The URL to ask. Required without `provider`; with it, the provider's own by default.",
        default=None,
        secret=True,
        check=lambda url: http.url_fault(url) if url else None,
    )
    api_key: str | None = param(
        doc="Required with `provider`. On the plain wire, a bearer token unless empty.",
        default=None,
        secret=True,
        check=http.token_fault,
    )
    max_results: int = param(doc="Further results are dropped.", default=10, check=at_least(1))
    max_bytes: int = param(
        doc="A text past this size is cut.", default=DEFAULT_MAX_BYTES, check=at_least(1)
    )
    max_concurrency: int = param(doc="Searches at once.", default=8, check=at_least(1))
    external_timeout_ms: int = param(
        doc="How long one search may take.", default=15_000, check=at_least(1)
    )

    def __attrs_post_init__(self) -> None:
        if self.provider is None and not self.endpoint:
            raise Invalid("endpoint", "is required without a provider")
        if self.provider is not None and not self.api_key:
            raise Invalid("api_key", f"is required for {self.provider}")

    @property
    def secrets(self) -> list[str]:
        """The key, and any that is written into the endpoint."""
        url = httpx2.URL(self.endpoint or "")
        written = (value for name, value in url.params.multi_items() if _KEY_NAME.search(name))
        return [self.api_key or "", url.password, *written]


@frozen
class Request:
    query: str = param(doc="What to look for.", check=lambda query: not_empty(query.strip()))


class WebSearchCell(ToolCell[Params]):
    params_class = Params
    operation = "web_search"
    replay = Replay.REPEAT
    harmless_params = ("max_results", "max_bytes", "max_concurrency", "external_timeout_ms")

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        return [Power("network", "reaches the network", acts=False)]

    @classmethod
    def tool_specs(cls, params: Params) -> Sequence[ToolSpec]:
        description = "Search the web. Gives the title, the URL and a snippet of each result."
        return [ToolSpec("", description, (Request,), read_only=True)]

    @property
    def concurrency(self) -> int:
        return self.params.max_concurrency

    async def call(self, arguments: JsonObject) -> ToolResult:
        params = self.params
        request = self._request(structure(Request, arguments).query)
        try:
            with trio.fail_after(params.external_timeout_ms / 1000):
                reply = await self._exchange(request)
        except trio.TooSlowError:
            text = f"web_search timed out after {params.external_timeout_ms} ms"
            raise CellError("timeout", text) from None
        except http.FAILURES as error:
            raise CellError("io_error", http.describe(error, *params.secrets)) from None
        if params.provider is None:
            return self._result(reply.text, reply.json())
        document = {"results": self._results(PROVIDERS[params.provider], reply)}
        return self._result(dumps_sorted(document), document)

    def _request(self, query: str) -> httpx2.Request:
        params, key = self.params, self.params.api_key or ""
        try:
            if params.provider is None:
                return plain_request(params.endpoint or "", key, query)
            provider = PROVIDERS[params.provider]
            endpoint = params.endpoint or provider.endpoint
            return provider.request(endpoint, key, query, params.max_results)
        except httpx2.InvalidURL:
            raise Invalid("query", "is too long for a URL") from None

    async def _exchange(self, request: httpx2.Request) -> http.Reply:
        """Only the plain wire follows redirects: httpx2 keeps a bearer from another host."""
        limit = max(self.params.max_bytes, http.MAX_REPLY_BYTES)
        request.headers.update({"accept": "application/json", **http.HEADERS})
        async with await http.new_client() as client:
            for _ in range(MAX_REDIRECTS + 1):
                response = await client.send(request, stream=True)
                try:
                    if response.has_redirect_location and response.next_request is None:
                        raise httpx2.RemoteProtocolError("its location header holds no valid URL")
                    if self.params.provider or response.next_request is None:
                        return await http.read(response, limit)
                finally:
                    await response.aclose()
                request = response.next_request
        raise CellError("io_error", f"more than {MAX_REDIRECTS} redirects")

    def _results(self, provider: Provider, reply: http.Reply) -> list[dict[str, str]]:
        parsed = reply.json()
        answer = parsed if isinstance(parsed, dict) else {}
        if reply.ok and isinstance(hits := provider.hits(answer), list):
            return [provider.result(hit) for hit in hits if isinstance(hit, dict)]
        if not isinstance(said := provider.complaint(answer), str):
            said = f"not a search result: {reply.text}" if reply.ok else reply.text
        said = " ".join(redact(said, self.params.secrets)[:300].split())
        hop = {"http_status": reply.status}
        if (wait := http.retry_after(reply.headers, self.context.now())) is not None:
            hop["retry_after_ms"] = int(min(wait, 1e9) * 1000)
        text = f"{self.params.provider} answered HTTP {reply.status}: {said or 'no body'}"
        raise CellError("io_error", text, **hop)

    def _result(self, text: str, document: Json) -> ToolResult:
        params = self.params
        results = document.get("results") if isinstance(document, dict) else None
        count = len(results) if isinstance(results, list) and is_storable(document) else 0
        hop: JsonObject = {"result_count": count, "bytes": len(text.encode())}
        if count > params.max_results:
            kept = document["results"][: params.max_results]
            text = dumps_sorted(
                document | {"results": kept, "truncated": True, "total_results": count}
            )
            hop["truncated"] = True
        content = redact(text, params.secrets, keep_words=True).encode()
        text, size = truncate(content, len(content), params.max_bytes)
        return ToolResult(text, size | hop)
