"""What each provider is asked, and where its answer keeps the hits. No I/O."""

import html
from abc import ABC, abstractmethod
from urllib.parse import urlencode

import httpx2

from colony.cell import Invalid, Json, JsonObject
from colony.toolkit.http import member

# Brave and Tavily refuse a request for more.
MAX_COUNT = 20


def plain_request(endpoint: str, key: str | None, query: str) -> httpx2.Request:
    return httpx2.Request("GET", _adding(endpoint, q=query), headers=_bearer(key))


class Provider(ABC):
    endpoint: str
    # A hit's members for the URL and for the snippet.
    members: tuple[str, str]

    @abstractmethod
    def request(self, endpoint: str, key: str, query: str, count: int) -> httpx2.Request: ...

    @abstractmethod
    def hits(self, answer: JsonObject) -> Json:
        """A list, unless the answer is not that of a search that succeeded."""

    @abstractmethod
    def complaint(self, answer: JsonObject) -> Json:
        """The provider's own words for a failure."""

    def result(self, hit: JsonObject) -> dict[str, str]:
        url, snippet = self.members
        found = {"title": hit.get("title"), "url": hit.get(url), "snippet": hit.get(snippet)}
        return {name: text if isinstance(text, str) else "" for name, text in found.items()}


class Brave(Provider):
    endpoint = "https://api.search.brave.com/res/v1/web/search"
    members = ("url", "description")

    def request(self, endpoint: str, key: str, query: str, count: int) -> httpx2.Request:
        if len(query) > 400 or len(query.split()) > 50:
            raise Invalid("query", "Brave takes at most 400 characters and 50 words")
        url = _preset(endpoint, count=str(min(count, MAX_COUNT)), text_decorations="false")
        return httpx2.Request("GET", _adding(url, q=query), headers={"x-subscription-token": key})

    def hits(self, answer: JsonObject) -> Json:
        if answer.get("type") == "search" and answer.get("web") is None:
            return []
        return member(answer, "web", "results")

    def complaint(self, answer: JsonObject) -> Json:
        return member(answer, "error", "detail") or member(answer, "error", "code")

    def result(self, hit: JsonObject) -> dict[str, str]:
        found = super().result(hit)
        return found | {name: html.unescape(found[name]) for name in ("title", "snippet")}


class Tavily(Provider):
    endpoint = "https://api.tavily.com/search"
    members = ("url", "content")

    def request(self, endpoint: str, key: str, query: str, count: int) -> httpx2.Request:
        body = {"query": query, "max_results": min(count, MAX_COUNT)}
        return httpx2.Request("POST", endpoint, headers=_bearer(key), json=body)

    def hits(self, answer: JsonObject) -> Json:
        return answer.get("results")

    def complaint(self, answer: JsonObject) -> Json:
        return member(answer, "detail", "error") or answer.get("detail")


class SerpApi(Provider):
    endpoint = "https://serpapi.com/search.json"
    members = ("link", "snippet")

    def request(self, endpoint: str, key: str, query: str, count: int) -> httpx2.Request:
        url = _preset(endpoint, engine="google")
        return httpx2.Request("GET", _adding(url, q=query, api_key=key))

    def hits(self, answer: JsonObject) -> Json:
        # A search without hits has `error` set too, so only the status tells them apart.
        if member(answer, "search_metadata", "status") == "Success":
            return answer.get("organic_results", [])
        return answer.get("organic_results")

    def complaint(self, answer: JsonObject) -> Json:
        return answer.get("error")


PROVIDERS = {"brave": Brave(), "tavily": Tavily(), "serpapi": SerpApi()}


def _bearer(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def _adding(url: str | httpx2.URL, **pairs: str) -> httpx2.URL:
    """The query string that is there stays as it was written."""
    url = httpx2.URL(url)
    return url.copy_with(query=b"&".join(filter(None, (url.query, urlencode(pairs).encode()))))


def _preset(url: str, **pairs: str) -> httpx2.URL:
    """Adds only what the endpoint does not set itself."""
    given = httpx2.URL(url).params
    return _adding(url, **{name: value for name, value in pairs.items() if name not in given})
