"""A subscription's tokens, in a file that other cells and the vendor's own tools may share.

A refresh token works once. So refreshes take turns, each first looks whether another has done its
work, and one that has begun is not cancelled.
"""

from __future__ import annotations

import os
from datetime import UTC, datetime
from pathlib import Path

import orjson
import trio
from attrs import field, frozen

from cells.llm.answer import string
from cells.llm.failures import Failure, error_in, words
from cells.llm.params import Params
from colony.cell import CellError, JsonObject
from colony.toolkit import http
from colony.toolkit.workspace import entry

TOKEN_ENDPOINT = "https://auth.openai.com/oauth/token"
CLIENT_ID = "app_EMoamEEZ73f0CkXaXp7hrann"
LONGEST_REFRESH_MS = 20_000

_MAX_BYTES = 1024 * 1024
_TOKENS = ("access_token", "refresh_token", "id_token")
_SPENT = ("invalid_grant", "invalid_client", "token_expired", "refresh_token_")

_refreshing = trio.lowlevel.RunVar[trio.Lock]("refreshing")


@frozen
class Login:
    access_token: str = field(repr=False)
    refresh_token: str = field(repr=False)
    account_id: str


class Subscription:
    """Adds each token that it sees to `secrets`."""

    def __init__(self, params: Params, secrets: list[str]) -> None:
        self._params = params
        self._secrets = secrets
        self._path = os.path.expanduser(params.auth_ref or "")

    async def login(self) -> Login:
        tokens = (await trio.to_thread.run_sync(self._read))["tokens"]
        self._remember(tokens)
        keys = ("access_token", "refresh_token", "account_id")
        return Login(*(string(tokens, key) for key in keys))

    async def refresh(self, refused: Login, now: float) -> Login:
        try:
            lock = _refreshing.get()
        except LookupError:
            _refreshing.set(lock := trio.Lock())
        async with lock:
            login = await self.login()
            if login.access_token != refused.access_token:
                return login
            if not login.refresh_token:
                raise _permanent(f"{self._path} has no tokens.refresh_token")
            # Learn that the file can be written while the old token is still good.
            await trio.to_thread.run_sync(self._patch, {}, {})
            with trio.CancelScope(shield=True):
                tokens = await self._exchange(login)
                stamp = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
                await trio.to_thread.run_sync(self._patch, tokens, {"last_refresh": stamp})
            return await self.login()

    async def _exchange(self, login: Login) -> JsonObject:
        url = self._params.oauth_token_endpoint or TOKEN_ENDPOINT
        form = {
            "client_id": self._params.oauth_client_id or CLIENT_ID,
            "grant_type": "refresh_token",
            "refresh_token": login.refresh_token,
        }
        limit_ms = min(self._params.external_timeout_ms, LONGEST_REFRESH_MS)
        try:
            with trio.fail_after(limit_ms / 1000):
                # The cell's own client closes when the cell is stopped.
                async with await http.new_client() as client:
                    reply = await http.request(client, "POST", url, json=form, limit=_MAX_BYTES)
        except trio.TooSlowError:
            raise _transient(f"no answer within {limit_ms} ms") from None
        except http.FAILURES as error:
            raise _transient(http.describe(error, *self._secrets)) from None
        document = reply.json()
        if not reply.ok:
            refusal = error_in(document)
            said = f"the token endpoint answered {reply.status} {words(refusal)}".strip()
            names = (string(refusal, "code"), string(refusal, "error"))
            spent = reply.status == 401 or any(name.startswith(_SPENT) for name in names)
            raise _permanent(said) if spent else _transient(said)
        tokens = {key: token for key in _TOKENS if (token := string(document, key))}
        self._remember(tokens)
        if "access_token" not in tokens:
            raise _transient("the token endpoint sent no access_token")
        return tokens

    def _remember(self, tokens: JsonObject) -> None:
        known = (string(tokens, key) for key in _TOKENS)
        self._secrets += [token for token in known if token and token not in self._secrets]

    def _read(self) -> JsonObject:
        try:
            with open(self._path, encoding="utf-8-sig") as file:
                store: JsonObject = orjson.loads(file.read(_MAX_BYTES))
        except OSError as error:
            raise self._unavailable(f"cannot be read: {error.strerror}") from None
        except orjson.JSONDecodeError as error:
            raise self._unavailable(f"is not JSON (line {error.lineno})") from None
        except ValueError:
            raise self._unavailable("is not UTF-8") from None
        if not string(store, "tokens", "access_token"):
            raise self._unavailable("has no tokens.access_token")
        return store

    def _patch(self, tokens: JsonObject, members: JsonObject) -> None:
        store, path = self._read(), Path(self._path).resolve()
        store |= {"tokens": store["tokens"] | tokens, **members}
        try:
            with entry(path.parent, path.name) as file:
                file.replace(orjson.dumps(store, option=orjson.OPT_INDENT_2))
        except CellError as error:
            raise self._unavailable(f"cannot be updated: {error.text}") from None

    def _unavailable(self, problem: str) -> Failure:
        detail = f"the token file {self._path} {problem}"
        return Failure("auth", "wire", detail, kind="auth_store_unavailable")


def _transient(cause: str) -> Failure:
    detail = f"the token was not refreshed: {cause}"
    return Failure("auth", "wire", detail, kind="auth_refresh_transient")


def _permanent(cause: str) -> Failure:
    detail = f"the login has ended, so sign in again: {cause}"
    return Failure("auth", "wire", detail, kind="auth_permanent", re_login_required=True)
