"""One message is one turn: read the thread, run the loop, store the turn, answer."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile

import apsw

from cells.agent import threads
from cells.agent.loop import Loop, results_limit
from cells.agent.models import TOO_LONG
from cells.agent.params import Params
from cells.agent.threads import Key, Thread, Threads
from cells.agent.tools import is_late_result, late_turns
from cells.agent.window import BYTES_PER_TOKEN, Window
from colony.cell import (
    Address,
    Cell,
    CellContext,
    CellError,
    Delivery,
    Emission,
    Erasure,
    JsonObject,
    Lifetime,
    Message,
    Offers,
    Power,
    Replay,
    Tool,
    arguments,
    result_turn,
    text_turn,
    turns,
)

_TASK = {
    "type": "object",
    "properties": {
        "task": {
            "type": "string",
            "description": "What to do, with all the facts needed. It sees nothing else.",
        }
    },
    "required": ["task"],
}


class AgentCell(Cell[Params]):
    params_class = Params
    lifetime = Lifetime.STATEFUL
    replay = Replay.ONCE
    times_out = False
    harmless_params = (
        "instructions",
        "description",
        "max_rounds",
        "tool_timeout_ms",
        "context_tokens",
        "fallback",
        "output_schema",
        "max_concurrency",
    )

    def __init__(self, params: Params, context: CellContext) -> None:
        super().__init__(params, context)
        self._threads = Threads(context.db)

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        return []

    @classmethod
    def open_db(cls, connection: apsw.Connection, params: Params) -> None:
        connection.execute(threads.SCHEMA)

    @classmethod
    def erase(cls, connection: apsw.Connection, erasure: Erasure) -> int:
        return threads.erase(connection, erasure)

    def erased(self, erasure: Erasure) -> None:
        self._threads.forget()

    @classmethod
    def offers(cls, params: Params, address: Address) -> Offers:
        if params.description is None:
            return Offers()
        name = re.sub(r"[^A-Za-z0-9_-]", "_", address.name)[:64]
        return Offers(tools=(Tool(name, params.description, _TASK),))

    @property
    def concurrency(self) -> int:
        return self.params.max_concurrency

    def order_key(self, message: Message) -> str:
        # A call that has come round in a circle must not queue behind the turn that waits for it.
        if any(call.caller == self.context.id and not call.late for call in message.calls):
            return message.id
        key = _key(message)
        return key.thread or key.channel

    def question(self, delivery: Delivery) -> str | None:
        message = delivery.message
        if delivery.is_answer:
            return "" if is_late_result(delivery) and not _key(message).thread else None
        if _is_task(message):
            return None  # It is a call in its caller's turn.
        return "\n".join(turn["text"] for turn in _last_words(_words(delivery.body)))

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        if delivery.is_answer and not is_late_result(delivery):
            return []
        if delivery.repeated and (stored := await self._threads.stored_answer(delivery)):
            return [stored]
        try:
            return [await self._turn(delivery)]
        except CellError as error:
            return [_failure(delivery, error)]

    async def _turn(self, delivery: Delivery) -> Emission:
        message, key = delivery.message, _key(delivery.message)
        if not key.channel:
            raise CellError("invalid_input", "a turn needs context.channel, its conversation")
        if delivery.is_awaited_by(self.context.id):
            raise CellError("call_cycle", f"{self.context.address} is already waiting on this call")
        opening, is_whole = self._opening(delivery), _is_whole_thread(message)
        if is_whole or _is_task(message):
            thread = Thread()
        elif delivery.thread is not None:
            thread = Thread(Window().plus(delivery.thread))
        else:
            thread = await self._threads.read(key)
        loop = Loop(self.params, self.context, delivery, _call_context(delivery), thread.window)
        loop.add(opening)
        try:
            text, finish_reason = await loop.run()
            answer = _reply(delivery, {"route": "answer", "finish_reason": finish_reason}, text)
            matters = True
        except CellError as error:
            answer = _failure(delivery, error)
            # The model must know what ran. A message that only failed would be sent again by its
            # user, and if the provider refuses it, would fail every later turn too.
            matters = any(turn["origin"] == "tool" for turn in loop.added)
        answer.body["meta"] = {"usage": dict(loop.models.usage)}
        if matters and delivery.thread is None:
            after = thread._replace(window=loop.window)
            await self._threads.append(
                key, after, loop.added, delivery, answer, starts_anew=is_whole or loop.compacted
            )
        return answer

    def _opening(self, delivery: Delivery) -> list[JsonObject]:
        """What this message adds to the thread. Of a client's turns, only the words count."""
        if delivery.is_answer:
            return late_turns(delivery, results_limit(self.params))
        if _is_task(delivery.message):
            calls = turns(delivery.body, "tool_call")
            if not (calls and isinstance(task := arguments(calls[-1]).get("task"), str) and task):
                raise CellError("invalid_input", "task: expected a string that is not empty")
            said = [text_turn("user", task)]
        else:
            said = _words(delivery.body)
            if not _is_whole_thread(delivery.message):
                said = _last_words(said)
        if not any(turn["origin"] == "user" for turn in said):
            raise CellError("invalid_input", "the body has no text turn from the user to answer")
        limit = self.params.context_tokens
        if (tokens := Window().plus(said).size // BYTES_PER_TOKEN) > limit:
            detail = f"the message has about {tokens} tokens, and context_tokens is {limit}"
            raise CellError(TOO_LONG, detail)
        return said


def _words(body: JsonObject) -> list[JsonObject]:
    return [
        text_turn(turn["origin"], turn["text"])
        for turn in turns(body, "text")
        if turn.get("origin") in ("user", "assistant") and isinstance(turn.get("text"), str)
    ]


def _last_words(said: list[JsonObject]) -> list[JsonObject]:
    """The user's turns at the end."""
    return [*takewhile(lambda turn: turn["origin"] == "user", said[::-1])][::-1]


def _is_task(message: Message) -> bool:
    """Whether another agent calls this one as a tool."""
    return message.answers is None and message.hop.get("route") == "tool"


def _is_whole_thread(message: Message) -> bool:
    return message.answers is None and message.hop.get("whole_thread") is True


def _key(message: Message) -> Key:
    channel, thread = message.context.get("channel"), message.context.get("thread")
    if _is_task(message):
        thread = message.calls[-1].id if message.calls else message.id
    return Key("" if channel is None else str(channel), str(thread or ""))


def _call_context(delivery: Delivery) -> JsonObject:
    """The context of this turn's own calls, which a late answer to one of them brings back."""
    context = delivery.message.context
    if _is_task(delivery.message):
        return context | {"thread": _key(delivery.message).thread}
    if delivery.is_answer:
        before = context.get("late_rounds")
        return context | {"late_rounds": (before if isinstance(before, int) else 0) + 1}
    return context


def _reply(delivery: Delivery, hop: JsonObject, text: str) -> Emission:
    if _is_task(delivery.message):
        turn = result_turn(text, delivery.message.hop.get("tool_call_id"))
    else:
        turn = text_turn("assistant", text)
    return Emission(hop, {"messages": [turn]})


def _failure(delivery: Delivery, error: CellError) -> Emission:
    hop = {"route": "error", "finish_reason": "error", "error_code": error.code, **error.hop}
    return _reply(delivery, hop, error.text)
