"""The routes under a chat's mount."""

from collections.abc import Awaitable, Callable, Iterator
from importlib import import_module
from typing import Any

import orjson
import trio

from cells.chat import completions
from cells.chat.callers import Caller, Callers, checked_id
from cells.chat.errors import Failure, invalid
from cells.chat.page import Page
from cells.chat.params import Params
from cells.chat.transcripts import PAGE, Answer, Transcripts
from cells.chat.turns import Question, Turn, Turns, outcome
from colony.cell import CellContext, Json, JsonObject
from colony.toolkit.asgi import GuardedApp, Request

CONVERSATION_HEADER = "x-conversation-id"
MAX_WAIT_SECONDS = 60
MAX_WATCHERS = 1000

# Proxies cut a connection that is silent for long.
_KEEP_ALIVE_SECONDS = 15
_EVENTS = "text/event-stream; charset=utf-8"
_UNBUFFERED = {"x-accel-buffering": "no"}
_CONVERSATIONS = "/conversations/"

_Handler = Callable[[Request, Caller], Awaitable[None]]


class App(GuardedApp):
    def __init__(
        self,
        params: Params,
        context: CellContext,
        callers: Callers,
        turns: Turns,
        transcripts: Transcripts,
    ) -> None:
        self._params = params
        self._context = context
        self._callers = callers
        self._turns = turns
        self._transcripts = transcripts
        self._page = Page(params)
        self._model: JsonObject = {
            "id": params.mount,
            "object": "model",
            "created": int(context.now()),
            "owned_by": "colony",
        }
        self._routes: dict[str, tuple[str, _Handler]] = {
            "/v1/chat/completions": ("POST", self._complete),
            "/v1/models": ("GET", self._list_models),
            f"/v1/models/{params.mount}": ("GET", self._show_model),
            "/mcp": ("POST", self._serve_mcp),
            _CONVERSATIONS: ("GET", self._show_conversation),
        }

    def refusal(self, status: int, error: str, detail: str) -> Json:
        return Failure(status, error, detail).to_json()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        request = Request(scope, receive, send)
        request.reply_headers["cache-control"] = "no-store"
        try:
            await self._route(request)
        except Failure as failure:
            await _fail(request, failure)
        except trio.Cancelled:
            if not request.responding:
                with trio.move_on_after(1, shield=True):
                    await _fail(request, _interrupted(request))
            raise

    async def _route(self, request: Request) -> None:
        self._callers.check_origin(request)
        path = _CONVERSATIONS if request.path.startswith(_CONVERSATIONS) else request.path
        if request.method == "OPTIONS":
            await _preflight(request)
        elif route := self._routes.get(path):
            caller = self._callers.identify(request)
            if request.method != route[0]:
                allow = {"allow": route[0]}
                raise Failure(405, "method_not_allowed", f"Use {route[0]} here.", headers=allow)
            await route[1](request, caller)
        elif not await self._page.serve(request):
            base = f"/{request.mount}/v1"
            advice = f"Nothing is served here. Chat completions have the base URL {base}."
            raise Failure(404, "unknown_url", advice)

    async def _list_models(self, request: Request, caller: Caller) -> None:
        await request.respond_json(200, {"object": "list", "data": [self._model]})

    async def _show_model(self, request: Request, caller: Caller) -> None:
        await request.respond_json(200, self._model)

    async def _serve_mcp(self, request: Request, caller: Caller) -> None:
        # The MCP library takes most of a second to load, and most chats never need it.
        mcp = await trio.to_thread.run_sync(import_module, "cells.chat.mcp")
        await mcp.serve(request, caller, self._turns, self._params.title)

    async def _complete(self, request: Request, caller: Caller) -> None:
        asked = completions.read_completion(await request.body())
        named, key = (
            request.headers.get(CONVERSATION_HEADER),
            request.headers.get("idempotency-key"),
        )
        question = Question(
            caller.speaking_for(asked.user),
            None if named is None else checked_id(named, "X-Conversation-Id"),
            asked.thread if named is None else asked.thread[-1:],
            checked_id(key, "Idempotency-Key") if key else None,
            asked.stream,
        )
        with self._turns.attend(question) as turn:
            await self._turns.send(question, turn)
            request.reply_headers[CONVERSATION_HEADER] = turn.conversation
            if asked.stream:
                last = await self._stream(request, turn, asked.include_usage)
            else:
                answer = outcome(await turn.answered())
        if asked.stream:
            await _write_events(request, last, last=True)
        else:
            await request.respond_json(200, completions.completion(answer, self._params.mount))

    async def _stream(self, request: Request, turn: Turn, include_usage: bool) -> bytes:
        """Send pieces until the answer is there, and return the events that end the stream.

        The head waits for the first piece, so that an early error has a status of its own.
        """
        now = int(self._context.now())
        chunks, sent = completions.Chunks(turn.id, self._params.mount, now, include_usage), 0
        while turn.answer is None or (sent < len(turn.pieces) and not turn.answer.error_code):
            if sent < len(turn.pieces):
                text, sent = "".join(turn.pieces[sent:]), len(turn.pieces)
                await _write_events(request, chunks.text(text))
                continue
            with trio.move_on_after(_KEEP_ALIVE_SECONDS) as silence:
                await turn.news()
            if silence.cancelled_caught:
                await _write_events(request, b": waiting\n\n")
        answer = outcome(turn.answer)
        return chunks.end(completions.unsaid("".join(turn.pieces), answer.text), answer)

    async def _show_conversation(self, request: Request, caller: Caller) -> None:
        name = checked_id(request.path.removeprefix(_CONVERSATIONS), "id")
        caller = caller.speaking_for(request.query.get("user"))
        channel = self._turns.context_of(caller, name)["channel"]
        after, wait = _whole_number(request, "after"), _whole_number(request, "wait")
        if wait and self._transcripts.watching < MAX_WATCHERS:
            with request.waiting(min(wait, MAX_WAIT_SECONDS)):
                await self._transcripts.await_more(channel, after or 0)
        # Before the read, so that a turn which is answered meanwhile is in one list or the other.
        waiting = self._turns.open_in(channel)
        rows = await self._transcripts.read(channel, after)
        if after is None and not (rows or waiting):
            raise Failure(404, "conversation_not_found", "You have no conversation with this id.")
        stored = {answer.id for _, answer in rows}
        document = {
            "id": name,
            "turns": [turn for _, answer in rows for turn in _turns_of(answer)],
            "pending": [
                _asked(turn.id, turn.question) for turn in waiting if turn.id not in stored
            ],
            "cursor": rows[-1][0] if rows else after or 0,
            "has_more": len(rows) == PAGE,
        }
        await request.respond_json(200, document)


def _turns_of(answer: Answer) -> Iterator[JsonObject]:
    if answer.question is not None:
        yield _asked(answer.id, answer.question)
    yield {
        "id": answer.id,
        "role": "assistant",
        "content": answer.text,
        "late": bool(answer.late),
        "error_code": answer.error_code,
        "created_at": answer.created_at,
    }


def _asked(id_: str, text: str) -> JsonObject:
    return {"id": id_, "role": "user", "content": text}


def _whole_number(request: Request, name: str) -> int | None:
    if (text := request.query.get(name)) is None:
        return None
    if not (text.isascii() and text.isdecimal() and len(text) <= 18):
        raise invalid(name, f"'{name}' must be a whole number.")
    return int(text)


async def _write_events(request: Request, events: bytes, *, last: bool = False) -> None:
    if not request.responding:
        await request.begin(200, _EVENTS, _UNBUFFERED)
    await request.write(events, last=last)


async def _fail(request: Request, failure: Failure) -> None:
    if request.responding:
        await request.write(completions.failed(failure), last=True)
    else:
        body = orjson.dumps(failure.to_json())
        await request.respond(failure.status, body, "application/json", failure.headers)


def _interrupted(request: Request) -> Failure:
    """The cell stops, for a mutation or a shutdown. Only a turn with a key is safe to repeat."""
    safe = request.method == "GET" or bool(request.headers.get("idempotency-key"))
    message = "The chat is restarting. A turn that it has accepted is answered in its conversation."
    return Failure(503, "restarting", message, headers={"x-should-retry": str(safe).lower()})


async def _preflight(request: Request) -> None:
    asked = request.headers.get("access-control-request-headers", "")
    headers = {
        "access-control-allow-methods": "GET, POST",
        "access-control-allow-headers": asked,
        "access-control-max-age": "600",
    }
    await request.respond(204, headers=headers)
