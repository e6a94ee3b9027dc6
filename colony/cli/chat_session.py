"""One conversation in the terminal, with a chat cell over HTTP."""

import json
import os
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from urllib.parse import quote

import click
import httpx2

from colony.cli.client import Document, Unreachable
from colony.cli.render import dim, printable

KEY_VARIABLE = "COLONY_CHAT_KEY"
PROMPT = "> "
POLL_SECONDS = 25
RETRIES = 20
RETRY_SECONDS = 0.5


def converse(url: str, conversation: str | None, user: str) -> bool:
    """Whether the last turn was answered."""
    if not (key := os.environ.get(KEY_VARIABLE, "").strip()).isascii() or not key.isprintable():
        raise click.ClickException(f"{KEY_VARIABLE}: a key is one line of printable ASCII")
    with httpx2.Client(
        base_url=url,
        headers={"Authorization": f"Bearer {key}"} if key else {},
        timeout=2 * POLL_SECONDS,
        trust_env=False,  # A proxy named in the environment must not see the key.
    ) as http:
        return _Session(http, conversation or uuid.uuid4().hex[:12], user).run()


class _Session:
    def __init__(self, http: httpx2.Client, conversation: str, user: str) -> None:
        self._http = http
        self._conversation = conversation
        self._user = user
        self._cursor = 0
        self._shown: set[str] = set()  # of the late answers
        self._screen = threading.RLock()  # a late answer waits for the end of a streamed one
        self._interactive = sys.stdin.isatty()
        self._editor = None
        self._ended = threading.Event()
        if self._interactive:
            with suppress(ImportError):
                self._editor = import_module("readline")

    def run(self) -> bool:
        """Whether the last turn was answered."""
        try:
            self._show_history()
        except httpx2.TransportError as error:
            raise Unreachable(f"no chat answers at {self._http.base_url}: {error}") from None
        if self._interactive:
            name = printable(self._conversation)
            click.echo(dim(f"Ctrl-D ends this. To come back: colony chat --conversation {name}"))
        threading.Thread(target=self._follow, daemon=True).start()
        answered = True
        try:
            for line in self._lines():
                with self._screen:
                    answered = self._say(line)
            with suppress(httpx2.TransportError, click.ClickException):
                self._show_late(self._read(wait=0), prompting=False)
        except KeyboardInterrupt:
            click.echo()
        finally:
            with self._screen:
                self._ended.set()
        return answered

    def _lines(self) -> Iterator[str]:
        with suppress(EOFError):
            while True:
                if line := input(PROMPT if self._interactive else "").strip():
                    yield line.encode(errors="replace").decode()
        if self._interactive:
            click.echo()

    def _say(self, text: str) -> bool:
        """Repeating it under one key is safe, so a restart of the colony costs only time."""
        key, fault = uuid.uuid4().hex, "the stream was cut"
        for _ in range(RETRIES):
            try:
                if self._stream(text, key):
                    return True
            except httpx2.TransportError as error:
                fault = f"the colony does not answer: {error}"
            except Unreachable as error:
                fault = error.message
            except click.ClickException as error:
                fault = error.message
                break
            time.sleep(RETRY_SECONDS)
        click.secho(f"error: {fault}", fg="red", err=True)
        return False

    def _stream(self, text: str, key: str) -> bool:
        """Print the answer as it comes. False if it broke off."""
        body = {"messages": [{"role": "user", "content": text}], "user": self._user, "stream": True}
        headers = {
            b"X-Conversation-Id": self._conversation.encode(),
            b"Idempotency-Key": key.encode(),
        }
        said = False
        try:
            with self._http.stream(
                "POST", "v1/chat/completions", json=body, headers=headers
            ) as reply:
                _check(reply)
                for event in httpx2.EventSource(reply):
                    if event.data == "[DONE]":
                        return True
                    if "error" in (chunk := json.loads(event.data)):
                        raise _refusal(chunk["error"])
                    click.echo(printable(chunk["choices"][0]["delta"].get("content", "")), nl=False)
                    said = True
            return False
        finally:
            if said:
                click.echo("\n" if self._interactive else "")

    def _read(self, *, wait: int) -> Document:
        query = {"user": self._user, "after": str(self._cursor), "wait": str(wait)}
        reply = self._http.get(f"conversations/{quote(self._conversation, safe='')}", params=query)
        _check(reply)
        page: Document = reply.json()
        return page

    def _show_history(self) -> None:
        while (page := self._read(wait=0))["turns"]:
            self._cursor = page["cursor"]
            for turn in page["turns"] if self._interactive else ():
                line = f"{PROMPT}{turn['content']}" if turn["role"] == "user" else turn["content"]
                click.echo(dim(printable(line)))

    def _follow(self) -> None:
        while not self._ended.wait(RETRY_SECONDS):
            # RuntimeError: the command has ended, and closed the client.
            with suppress(httpx2.TransportError, click.ClickException, RuntimeError):
                self._show_late(self._read(wait=POLL_SECONDS), prompting=self._interactive)

    def _show_late(self, page: Document, *, prompting: bool) -> None:
        with self._screen:
            if self._ended.is_set():
                return
            self._cursor = max(self._cursor, page["cursor"])
            for turn in page["turns"]:
                if turn.get("late") and turn["id"] not in self._shown:
                    self._shown.add(turn["id"])
                    said = f"{dim('[later]')} {printable(turn['content'])}"
                    if prompting:
                        typed = self._editor.get_line_buffer() if self._editor else ""
                        typed = "" if typed.endswith("\n") else typed
                        click.echo(f"\r\x1b[K{said}\n\n{PROMPT}{typed}", nl=False)
                    else:
                        click.echo(said)


def _check(reply: httpx2.Response) -> None:
    if reply.is_success:
        return
    error = None
    with suppress(ValueError, AttributeError):
        error = json.loads(reply.read()).get("error")
    if not isinstance(error, dict):
        raise Unreachable(f"no chat answers at {reply.url}: HTTP {reply.status_code}")
    raise _refusal(error)


def _refusal(error: Document) -> click.ClickException:
    hint = f"\nPut a key in {KEY_VARIABLE}." if error["code"] == "invalid_api_key" else ""
    kind = Unreachable if error["code"] == "restarting" else click.ClickException
    return kind(printable(f"{error['message']} ({error['code']}){hint}"))
