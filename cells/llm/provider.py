"""One exchange with the provider. Nothing is retried, except once after a token refresh."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Protocol
from uuid import uuid4

import httpx2
import trio
from attrs import field, frozen

from cells.llm import anthropic, chat, failures, responses
from cells.llm.answer import Answer
from cells.llm.connections import Connections
from cells.llm.failures import Failure
from cells.llm.oauth import Login, Subscription
from cells.llm.params import Params
from cells.llm.prompt import Prompt
from cells.llm.reading import MAX_STREAM_BYTES, Reader, Stream
from colony.cell import JsonObject
from colony.toolkit import http

ORIGINATOR = "codex_cli_rs"
CLIENT_VERSION = "0.177.3"

_MAX_ERROR_BYTES = 262_144
# Reading a stream to its close keeps the connection for the next call. Some servers never close.
_SECONDS_TO_CLOSE = 0.25
_NETWORK_FAULTS = (
    httpx2.NetworkError,
    httpx2.RemoteProtocolError,
    httpx2.ProxyError,
    OSError,
    trio.BrokenResourceError,
)


class Dialect(Protocol):
    PATH: str

    @property
    def Stream(self) -> Callable[[], Stream]: ...

    def request(self, params: Params, prompt: Prompt, *, stream: bool) -> JsonObject: ...

    def answer(self, document: JsonObject) -> Answer: ...


def dialect_of(params: Params) -> Dialect:
    if params.provider == "anthropic":
        return anthropic
    if params.uses_responses:
        return responses
    return chat


@frozen
class Exchange:
    connections: Connections
    params: Params
    path: str
    body: bytes
    on_text: Callable[[str], None]
    now: Callable[[], float]
    secrets: list[str] = field(repr=False)

    async def run(self, key: str) -> JsonObject:
        """The provider's reply as one document, or `Failure`."""
        limit_ms = self.params.external_timeout_ms
        with trio.move_on_after(limit_ms / 1000):
            return await (self._as_subscriber() if self.params.uses_oauth else self._post(key))
        detail = f"the provider did not finish within {limit_ms} ms (external_timeout_ms)"
        raise Failure("timeout", "wire", detail)

    async def _as_subscriber(self) -> JsonObject:
        subscription = Subscription(self.params, self.secrets)
        login = await subscription.login()
        try:
            return await self._post_as(login)
        except Failure as failure:
            if failure.code != "auth":
                raise
        login = await subscription.refresh(login, self.now())
        try:
            return await self._post_as(login)
        except Failure as failure:
            if failure.code == "auth":
                failure.facts["kind"] = "auth_expired"
            raise

    async def _post_as(self, login: Login) -> JsonObject:
        return await self._post(login.access_token, login.account_id)

    async def _post(self, key: str, account_id: str = "") -> JsonObject:
        reader = Reader(dialect_of(self.params).Stream(), self.on_text)
        headers = request_headers(self.params, key, account_id)
        try:
            url = request_url(self.params.endpoint, self.path)
            request = httpx2.Request("POST", url, content=self.body, headers=headers)
            async with self.connections.send(request) as reply:
                if not reply.is_success:
                    raise await self._refusal(reply)
                await _drain(reply, reader)
        except http.FAILURES as error:
            if not reader.ended:
                cause = http.describe(error, *self.secrets)
                retryable = isinstance(error, _NETWORK_FAULTS)
                raise Failure("provider_error", "wire", cause, retryable=retryable) from None
        return reader.document()

    async def _refusal(self, response: httpx2.Response) -> Failure:
        content = bytearray()
        # The status says enough, whatever becomes of the body.
        with suppress(*http.FAILURES):
            await http.drain(response, content.extend, _MAX_ERROR_BYTES)
        reply = http.Reply(response.status_code, response.headers, bytes(content))
        is_chat = dialect_of(self.params) is chat
        failure = failures.of_status(reply.status, reply.json(), reply.text, chat=is_chat)
        if (seconds := http.retry_after(reply.headers, self.now())) is not None:
            failure.facts["retry_after_ms"] = round(min(seconds * 1000, 2**53))
        return failure


def request_headers(params: Params, key: str, account_id: str = "") -> dict[bytes, bytes]:
    headers = {
        **http.HEADERS,
        "Accept": "*/*",
        "Content-Type": "application/json",
        "Authorization": key and f"Bearer {key}",
        "ChatGPT-Account-ID": account_id,
        "HTTP-Referer": params.http_referer,
        "X-Title": params.x_title and params.x_title.strip(),
    }
    if params.provider == "anthropic":
        headers["anthropic-version"] = anthropic.VERSION
    if params.uses_responses:
        headers |= {
            "Accept": "text/event-stream",
            "session-id": str(uuid4()),
            "originator": params.oauth_originator or ORIGINATOR,
            "version": params.oauth_client_version or CLIENT_VERSION,
        }
    return {name.encode(): value.encode() for name, value in headers.items() if value}


@lru_cache(maxsize=256)
def request_url(endpoint: str, path: str) -> httpx2.URL:
    base, mark, query = endpoint.partition("?")
    return httpx2.URL(f"{base.rstrip('/')}{path}{mark}{query}")


async def _drain(response: httpx2.Response, reader: Reader) -> None:
    def take(piece: bytes) -> None:
        reader.feed(piece)
        if reader.ended:
            rest.deadline = min(rest.deadline, trio.current_time() + _SECONDS_TO_CLOSE)

    with trio.CancelScope() as rest:
        await http.drain(response, take, MAX_STREAM_BYTES)
