"""From a question to its answer.

A turn is durable from the commit of its emission, and this cell writes nothing before that. What
it needs later, the turn's id and its question, travels in the context and comes back with the
answer. Only a question too long for a header goes to `cell.db` first.

An answer is in the journal before `handle` sees it, and is handled again after a crash. So the
client gets it at once, and `cell.db` afterwards.

With an idempotency key, the turn's id is a digest of that key. A repeat listens for that id first,
then looks for a stored answer, and then emits again, which the runtime drops. In that order it
cannot miss the answer, whenever that comes.
"""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import trio
from attrs import define, field

from cells.chat.callers import Caller
from cells.chat.errors import Failure
from cells.chat.limits import Limits, too_many
from cells.chat.params import Params
from cells.chat.transcripts import Answer, Transcripts
from colony.cell import (
    CellContext,
    Delivery,
    Emission,
    Json,
    JsonObject,
    conversation,
    dumps,
    last_assistant_text,
    turns,
)

MAX_OPEN_IN_CONVERSATION = 100

_SHORT_QUESTION = 256
_NO_AGENT = 'No agent stands behind this chat. Draw an edge from it with "call": true.'
# An error's own text may name providers, addresses and files.
_FOR_VISITORS = "The assistant could not answer. Please try again later."


class Question(NamedTuple):
    caller: Caller
    conversation: str | None  # None: `thread` is all that there is, in a fresh conversation
    thread: list[JsonObject]  # it ends with the user's turn
    key: str | None = None
    streamed: bool = False


@define(eq=False)
class Turn:
    id: str
    conversation: str
    context: JsonObject
    question: str
    deadline: float
    pieces: list[str] = field(factory=list)  # what has been streamed
    answer: Answer | None = None
    counted: bool = False  # against the limits
    sent: bool = False
    requests: int = 0
    _news: trio.lowlevel.ParkingLot = field(factory=trio.lowlevel.ParkingLot)

    @property
    def channel(self) -> str:
        return str(self.context["channel"])

    def hear(self, text: str) -> None:
        if text:
            self.pieces.append(text)
            self._news.unpark_all()

    def end(self, answer: Answer) -> None:
        self.answer = answer
        self._news.unpark_all()

    async def news(self) -> None:
        await self._news.park()

    async def answered(self) -> Answer:
        while self.answer is None:
            await self._news.park()
        return self.answer


def outcome(answer: Answer) -> Answer:
    """The answer, unless it is an error."""
    if answer.error_code:
        raise Failure.of_turn(answer.error_code, answer.text)
    return answer


class Turns:
    def __init__(
        self, params: Params, context: CellContext, transcripts: Transcripts, limits: Limits
    ) -> None:
        self._params = params
        self._context = context
        self._transcripts = transcripts
        self._limits = limits
        self._by_id: dict[str, Turn] = {}
        self._by_channel: dict[str, list[Turn]] = {}

    def context_of(self, caller: Caller, conversation_id: str) -> JsonObject:
        """An id is private to its key and user. Without a user, each conversation is a person."""
        name, user = _escaped(conversation_id), _escaped(caller.user)
        channel, person = (f"{user}:{name}", user) if user else (name, f"anonymous:{name}")
        context = conversation(self._context.address, channel, person, caller.realm)
        return context | {"account": context["user_id"].partition(":")[0]}

    def open_in(self, channel: str) -> list[Turn]:
        return [turn for turn in self._by_channel.get(channel, ()) if turn.sent]

    @contextmanager
    def attend(self, question: Question) -> Iterator[Turn]:
        """The question's turn, for as long as a request may wait. Leaving cancels no turn."""
        self._limits.check_size(question.caller, sum(len(t["text"]) for t in question.thread))
        turn, patience = self._turn_for(question), self._params.timeout_ms / 1000
        turn.requests += 1
        try:
            with trio.move_on_after(patience) as waiting:
                yield turn
        finally:
            turn.requests -= 1
            if not (turn.requests or turn.sent):
                self._forget(turn)
        if waiting.cancelled_caught:
            message = f"No answer within {patience:g} s. It will appear in the conversation."
            raise Failure.of_turn("timeout", message)

    async def send(self, question: Question, turn: Turn) -> None:
        """Returns once the turn is durable, unless an earlier request has seen to that."""
        if question.key and not turn.sent and (stored := await self._transcripts.find(turn.id)):
            if stored.question not in (None, turn.question):
                raise _key_reused()
            turn.end(stored)
        if turn.sent or turn.answer:
            return
        if not turn.counted:
            self._count(question.caller, turn)
        about: JsonObject = {"id": turn.id}
        if question.caller.is_visitor:
            about["visitor"] = True
        if len(turn.question) <= _SHORT_QUESTION:
            about["question"] = turn.question
        else:
            user_id = turn.context["user_id"]
            await self._transcripts.keep_question(turn.id, turn.channel, user_id, turn.question)
        hop: JsonObject = {"whole_thread": True} if question.conversation is None else {}
        context = turn.context | {"chat_turn": about}
        called = await self._context.emit(
            Emission(hop, {"messages": question.thread}),
            key=question.key and turn.id,
            context=context,
            on_text=turn.hear if question.streamed else None,
        )
        turn.sent = True
        if not called:
            await self._settle(self._answer(context, {"error_code": "no_agent"}, _NO_AGENT, {}))

    async def receive(self, delivery: Delivery) -> None:
        """Take the answer to a turn, or a late one, and return once it is stored."""
        context, hop, body = delivery.message.context, delivery.message.hop, delivery.body
        meta = _object(body.get("meta"))
        said = [turn["text"] for turn in turns(body) if isinstance(turn.get("text"), str)]
        text = last_assistant_text(body) or (said[-1] if said else "")
        if error := meta.get("error"):
            text = text or str(_object(error).get("detail") or error)
        answer = self._answer(context, hop, text, _object(meta.get("usage")) or hop)
        if hop.get("late") is True:
            answer = answer._replace(id=delivery.idempotency_key, question=None, late=True)
        await self._settle(answer)

    def _answer(self, context: JsonObject, hop: JsonObject, text: str, usage: JsonObject) -> Answer:
        failed = "error" in (hop.get("route"), hop.get("finish_reason"))
        code = hop.get("error_code") or ("error" if failed else None)
        if code and context["chat_turn"].get("visitor"):
            text = _FOR_VISITORS
        reason = hop.get("finish_reason")
        return Answer(
            context["chat_turn"]["id"],
            context["channel"],
            context["user_id"],
            context["chat_turn"].get("question"),
            text or (f"The agent failed: {code}." if code else ""),
            str(code) if code else None,
            reason if reason in ("length", "content_filter") else "stop",
            _tokens(usage.get("tokens_prompt")),
            _tokens(usage.get("tokens_completion")),
            created_at=int(self._context.now()),
        )

    async def _settle(self, answer: Answer) -> None:
        if turn := self._by_id.get(answer.id):
            turn.end(answer)
            self._forget(turn)
        await self._transcripts.add(answer)

    def _turn_for(self, question: Question) -> Turn:
        caller, text = question.caller, question.thread[-1]["text"]
        if question.key is None:
            id_ = secrets.token_hex(16)
        else:
            scope = dumps([caller.realm, caller.user, question.conversation, question.key])
            id_ = hashlib.sha256(scope.encode()).hexdigest()[:32]
        if (turn := self._by_id.get(id_)) is None:
            name = question.conversation or id_
            deadline = trio.current_time() + self._params.timeout_ms / 1000
            turn = self._by_id[id_] = Turn(id_, name, self.context_of(caller, name), text, deadline)
            self._by_channel.setdefault(turn.channel, []).append(turn)
        elif turn.question != text:
            raise _key_reused()
        return turn

    def _count(self, caller: Caller, turn: Turn) -> None:
        if self._is_full(turn.channel):
            now = trio.current_time()
            for old in [t for t in self._by_id.values() if not t.requests and t.deadline < now]:
                self._forget(old)
            if self._is_full(turn.channel):
                raise too_many("Too many messages are waiting for their answers.", 1)
        self._limits.take(caller, self._context.now())
        turn.counted = True
        if caller.is_visitor:
            self._transcripts.note_visitor_turns(self._limits.spent)

    def _is_full(self, channel: str) -> bool:
        return (
            len(self._by_id) > self._params.max_open_turns
            or len(self._by_channel[channel]) > MAX_OPEN_IN_CONVERSATION
        )

    def _forget(self, turn: Turn) -> None:
        if self._by_id.get(turn.id) is turn:
            del self._by_id[turn.id]
            self._by_channel[turn.channel].remove(turn)
            if not self._by_channel[turn.channel]:
                del self._by_channel[turn.channel]


def _key_reused() -> Failure:
    return Failure(422, "idempotency_key_reused", "This key was used for another message.")


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace(":", "%3A")


def _object(value: Json) -> JsonObject:
    return value if isinstance(value, dict) else {}


def _tokens(value: Json) -> int:
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**53 else 0
