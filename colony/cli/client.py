"""Talking to a running daemon. It uses the standard library, which starts sooner than httpx2."""

import functools
import http.client
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import click

from colony.cli import access

Document = dict[str, Any]

DEFAULT_API = "127.0.0.1:7777"
# A command may follow `colony --api ... &` at once, in a script or in pasted lines.
STARTING_SECONDS = 3


class Unreachable(click.ClickException):
    pass


class Client:
    def __init__(
        self,
        api: str,
        *,
        token: str | None = None,
        as_json: bool = False,
        project: Path | None = None,
    ) -> None:
        try:
            self._url = urlsplit(api if "://" in api else f"http://{api}")
            if not self._url.hostname or self._url.port == 0:
                raise ValueError("no host, or port 0")
            # The resolver would read a bare number as an IP address.
            if self._url.hostname.isdigit():
                raise ValueError(f"did you mean 127.0.0.1:{self._url.hostname}?")
        except ValueError as error:
            raise click.BadParameter(f"expected HOST:PORT ({error})", param_hint="--api") from None
        if token and not (token.isascii() and token.isprintable()):
            raise click.ClickException("COLONY_TOKEN: a token is one line of printable ASCII")
        self.api = api
        self.as_json = as_json
        self.patience: float | None = 60
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._project = project
        self._reached = False

    def get(self, path: str, /, **query: object) -> Document:
        return self._call("GET", path, query)

    def post(
        self, path: str, body: object = None, /, *, key: str | None = None, **query: object
    ) -> Document:
        """A verdict is returned whatever it says; any other refusal ends the command."""
        return self._call("POST", path, query, {} if body is None else body, key)

    def events(self, **query: object) -> Iterator[Document]:
        with self._request("GET", "/colony/events", query, None, None, None) as response:
            if response.status != 200:
                self._document(response)
            yield {"event": "open"}
            for line in response:
                if line.startswith(b"data:"):
                    yield json.loads(line[5:])

    def show(self, document: Document, lines: Iterable[str]) -> None:
        """Print the daemon's answer under `--json`, else the lines."""
        for line in [json.dumps(document, indent=2)] if self.as_json else lines:
            click.echo(line)

    def _call(
        self, method: str, path: str, query: Document, body: object = None, key: str | None = None
    ) -> Document:
        patience = self.patience and self.patience + (query.get("wait") or 0)
        with self._request(method, path, query, body, key, patience) as response:
            return self._document(response)

    @contextmanager
    def _request(
        self,
        method: str,
        path: str,
        query: Document,
        body: object,
        key: str | None,
        patience: float | None,
    ) -> Iterator[http.client.HTTPResponse]:
        secure = self._url.scheme == "https"
        connect = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        given = {k: str(v).lower() if v is True else v for k, v in query.items() if v is not None}
        target = self._url.path.rstrip("/") + path + (f"?{urlencode(given)}" if given else "")
        headers = self._headers | ({"Idempotency-Key": key} if key else {})
        if body is not None:
            headers["Content-Type"] = "application/json"
        try:
            with closing(connect(self._url.netloc, timeout=patience)) as connection:
                self._connect(connection)
                headers = self._project_token() | headers
                connection.request(
                    method, target, None if body is None else json.dumps(body), headers
                )
                yield connection.getresponse()
        except ConnectionRefusedError:
            start = "colony serve DIR" + ("" if self.api == DEFAULT_API else f" --api {self.api}")
            raise Unreachable(f"no colony answers at {self.api}. Start one with: {start}") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Unreachable(f"the request to {self.api} failed: {error}") from None

    def _project_token(self) -> dict[str, str]:
        """It goes only to its own colony, which may have started while we waited."""
        here = self._url.netloc.replace("localhost:", "127.0.0.1:")
        token = next((s.token for s in access.running(self._project) if s.api == here), None)
        return {"Authorization": f"Bearer {token}"} if token else {}

    def _connect(self, connection: http.client.HTTPConnection) -> None:
        give_up_at, told = time.monotonic() + STARTING_SECONDS, False
        while True:
            try:
                connection.connect()
            except ConnectionRefusedError:
                if self._reached or time.monotonic() > give_up_at:
                    raise
                if not told:
                    click.echo(f"Waiting for a colony at {self.api}...", err=True)
                    told = True
                time.sleep(0.05)
            else:
                self._reached = True
                return

    def _document(self, response: http.client.HTTPResponse) -> Document:
        try:
            document = json.loads(response.read())
        except ValueError:
            document = None
        if not isinstance(document, dict):
            raise click.ClickException(f"{self.api} is no colony: HTTP {response.status}, no JSON")
        if response.status >= 400 and "error" in document:
            hint = (
                "\nPut a token in COLONY_TOKEN, or run this in the served project."
                if response.status == 401
                else ""
            )
            said = ": ".join(str(document[k]) for k in ("error", "detail") if k in document)
            raise click.ClickException(said + hint)
        return document


def with_client(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--api` and `--json`, and call it with a `Client` first."""

    @click.option(
        "--api",
        metavar="HOST:PORT",
        envvar="COLONY_API",
        help=f"The daemon.  [default: $COLONY_API, the project's, or {DEFAULT_API}]",
    )
    @click.option("--json", "as_json", is_flag=True, help="Print JSON.")
    @functools.wraps(function)
    def command(api: str | None, as_json: bool, **arguments: Any) -> None:
        token = os.environ.get("COLONY_TOKEN", "").strip()
        project = arguments.get("project")
        api = api or next((served.api for served in access.running(project)), DEFAULT_API)
        function(Client(api, token=token, as_json=as_json, project=project), **arguments)

    return command
