"""One trace as the log has it, and the turn that it amounts to.

Live traces and rehearsed ones are read by this same code, so that no difference between them comes
from the reading. A recording stops short of all that came late, after an approval or a reminder.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from attrs import evolve, field, frozen

from colony.model.json import Json, JsonObject, dumps_sorted
from colony.model.message import Emission
from colony.model.turns import parsed, turns
from colony.routing.offers import is_request

# These differ from run to run, and say nothing about what is asked.
_VOLATILE = frozenset({"latency_ms", "duration_ms", "tool_call_id", "model_cell"})
_LEAVES_THE_COLONY = "hive_no_route"


class Row(NamedTuple):
    """An arrival at a cell or hive, or a dead letter."""

    seq: int
    id: str
    parent: str | None
    emitter: str | None  # None: it came from outside
    target: str
    ttl: int
    context: JsonObject
    hop: JsonObject
    body: JsonObject
    # On the first row that came of an emission: its hop before any edge changed it.
    own_hop: JsonObject | None = None
    answers: str | None = None
    role: str | None = None
    death: str | None = None
    arrived: bool = True  # False: it died on its way

    @property
    def awaited(self) -> bool:
        return "/" in (self.answers or "")


@frozen
class Call:
    name: str
    arguments: Json
    result: str | None = None


@frozen
class Turn:
    """What `colony.sdk.Turn` is built from."""

    text: str
    answer: str
    error: str | None
    calls: tuple[Call, ...]
    history: tuple[JsonObject, ...] = field(repr=False)
    context: JsonObject
    cost: float
    seconds: float

    @property
    def deeds(self) -> tuple[Json, ...]:
        return (self.text, self.answer, self.error is None, self.calls)


class Recording:
    def __init__(self, rows: Iterable[Row], through: str | None = None) -> None:
        """`rows` are those of one trace. If it has several beginnings, `through` picks by a row."""
        self.children = defaultdict[str | None, list[Row]](list)
        self.rows = _on_time(list(rows), through)
        for row in self.rows:
            self.children[row.parent].append(row)

    @property
    def root(self) -> Row:
        return self.rows[0]

    @cached_property
    def reply(self) -> Row | None:
        """The last word on the call that began the trace, if one did."""
        roots = {row.id for row in self.children[None]}
        return next((row for row in self.rows if row.answers in roots), None)

    @property
    def context(self) -> JsonObject:
        """As the sender gave it, where that can be told."""
        return (self.reply or self.root).context

    @cached_property
    def conversation(self) -> str:
        keys = ("channel", "session_id", "chat_id")
        found = (row.context.get(key) for key in keys for row in self.rows)
        return str(next((name for name in found if name is not None), self.root.id))

    @cached_property
    def arrivals(self) -> Mapping[str, list[Row]]:
        """What each address was given to handle."""
        found = defaultdict[str, list[Row]](list)
        for row in self.rows:
            if row.arrived and not row.awaited:
                found[row.target].append(row)
        return dict(found)

    def awaits(self, arrival: Row) -> bool:
        """Whether the cell made calls, and waited for them, while it handled this."""
        return arrival.id in self._awaiting

    def emissions(self, arrival: Row) -> list[Emission]:
        """What the cell said to it, without the calls that it awaited."""
        own_calls = f"{arrival.id}/"
        rows = [r for r in self.children[arrival.id] if not (r.answers or "").startswith(own_calls)]
        firsts = [row for row in rows if row.own_hop is not None]
        # An emission that was delayed or died, and an error of the runtime's, have no first row.
        for row in rows:
            if row.own_hop is None and all(row.body != first.body for first in firsts):
                firsts.append(row._replace(own_hop=row.hop))
        said = [Emission(row.own_hop or {}, row.body) for row in sorted(firsts, key=_id)]
        return [e for e in said if not is_request(e.hop)] if self.awaits(arrival) else said

    def thread(self, address: str | None = None) -> list[JsonObject]:
        """What the model was shown ahead of the person's words, by this cell or else the first."""
        threads = self._threads
        return threads.get(address or "", next(iter(threads.values()), []))

    def outputs(self, renamed: Mapping[str, str]) -> list[str]:
        """Where its messages ended and what they said, in a form that can be compared."""
        return sorted(
            dumps_sorted(
                [renamed.get(row.target, row.target), self._is_heard(row), _said(row.body)]
            )
            for row in self._ends
        )

    @cached_property
    def busy_seconds(self) -> float:
        """The time that its models and tools took, by their own word."""
        hops = [row.own_hop for row in self.rows if row.own_hop]
        return sum(_amount(hop, "latency_ms") or _amount(hop, "duration_ms") for hop in hops) / 1000

    @cached_property
    def turn(self) -> Turn:
        said, last = turns(self.root.body), self._last_word
        words = _last_words(said) or said[-1:]
        error = last and (last.hop.get("error_code") or (not self._is_heard(last) and last.death))
        return Turn(
            "\n".join(str(part.get("text") or "") for part in words),
            _last_text(last.body) if last and (last.hop.get("error_code") or not error) else "",
            str(error) if error else None,
            self._calls(),
            tuple(self.thread() if self._threads else said[: -len(words) or None]),
            self.context,
            sum(_amount(row.own_hop, "cost") for row in self.rows if row.own_hop),
            max(0, _milliseconds((last or self.rows[-1]).id) - _milliseconds(self.root.id)) / 1000,
        )

    @cached_property
    def _awaiting(self) -> set[str]:
        return {row.answers.partition("/")[0] for row in self.rows if row.answers and row.awaited}

    @cached_property
    def _ends(self) -> list[Row]:
        return [
            row
            for row in self.rows
            if not (self.children.get(row.id) or row.awaited or is_request(row.hop))
        ]

    @cached_property
    def _last_word(self) -> Row | None:
        """The answer that reached someone, or else the sign of why none did."""
        if self.reply:
            return self.reply
        heard = [row for row in self._ends if row.parent and self._is_heard(row)]
        answers = [row for row in heard if _is_speech(row.body) or row.hop.get("error_code")]
        failures = [row for row in self._ends if not self._is_heard(row)]
        return next(iter([*reversed(answers), *failures, *reversed(heard)]), None)

    def _is_heard(self, row: Row) -> bool:
        """A client reads its answer from the trace, so for a client an answer needs no edge."""
        unrouted = row.death == "no_route" and self.root.emitter is None and _is_speech(row.body)
        return row.death is None or unrouted or (row.death, row.target) == (_LEAVES_THE_COLONY, "/")

    @cached_property
    def _threads(self) -> dict[str, list[JsonObject]]:
        threads: dict[str, list[JsonObject]] = {}
        for arrival in self.rows:
            if self.awaits(arrival) and (words := _last_words(turns(arrival.body))):
                for request in self.children[arrival.id]:
                    shown = turns(request.body) if request.hop.get("route") == "model" else []
                    if shown and shown[-1].get("text") == words[-1].get("text"):
                        count = min(len(words), len(_last_words(shown)))
                        threads.setdefault(arrival.target, shown[: -count or None])
                        break
        return threads

    def _calls(self) -> tuple[Call, ...]:
        """What the models asked for, sub-agents' too, each with the first result of its id."""
        calls: list[Call] = []
        waiting: dict[tuple[str, str], int] = {}
        for row in self.rows:
            said, thread = turns(row.body), str(row.context.get("thread"))
            if row.own_hop and "finish_reason" in row.own_hop:
                for part in _last(said, "tool_call"):
                    match parsed(part.get("text")):
                        case {"name": str() as name, **rest}:
                            key = thread, str(part.get("id"))
                            call = Call(name, parsed(rest.get("arguments") or "{}"))
                            # A guard in front of the model passes the same call on.
                            if key not in waiting or calls[waiting[key]] != call:
                                waiting[key] = len(calls)
                                calls.append(call)
            for part in _last(said, "tool_result"):
                if (index := waiting.pop((thread, str(part.get("id"))), None)) is not None:
                    calls[index] = evolve(calls[index], result=str(part.get("text") or ""))
        return tuple(calls)


def gist(context: JsonObject, hop: JsonObject, body: JsonObject) -> tuple[Json, ...]:
    """Equal for two messages that ask the same of a cell."""
    said = _said(body)
    if (call := tool_call(body)) is not None:
        said = said | {"messages": [*turns(body)[:-1], parsed(call.get("text"))]}
    return (
        {key: value for key, value in context.items() if key != "thread"},
        {key: value for key, value in hop.items() if key not in _VOLATILE},
        said,
    )


def tool_call(body: JsonObject) -> JsonObject | None:
    """The call that a body ends in."""
    said = turns(body)
    return said[-1] if said and said[-1].get("type") == "tool_call" else None


def _on_time(rows: list[Row], through: str | None) -> list[Row]:
    """The rows that come of one beginning. A message that waited and came again counts once."""
    by_id, kept = {row.id: row for row in rows}, dict[str, Row]()
    first = by_id.get(through or "")
    while first and first.parent in by_id:
        first = by_id[first.parent or ""]
    same_as, answered = dict[str, str](), set[str]()
    for row in _beginning(rows, first):
        kept[row.id] = row
    for row in rows:
        parent = kept.get(same_as.get(row.parent or "", row.parent or ""))
        if parent is None or row.hop.get("late") is True or row.answers in answered:
            continue
        again = (row.target, row.emitter, row.own_hop) == (parent.target, parent.emitter, None)
        if again and row.body == parent.body:
            same_as[row.id] = parent.id
            kept[parent.id] = parent._replace(death=row.death)
            continue
        kept[row.id] = row if row.parent == parent.id else row._replace(parent=parent.id)
        # Whoever does not await a call goes on listening after a notice.
        if row.answers and (row.awaited or row.hop.get("route") != "pending"):
            answered.add(row.answers)
    return [row for row in kept.values() if not _is_notice(row)]


def _is_notice(row: Row) -> bool:
    return bool(row.answers) and not row.awaited and row.hop.get("route") == "pending"


def _beginning(rows: list[Row], member: Row | None) -> Iterator[Row]:
    """The rows without a parent that came of one emission: that of `member`, or the first."""
    groups: list[list[Row]] = []
    for row in rows:
        if row.parent is None:
            if row.own_hop is not None or not groups:
                groups.append([])
            groups[-1].append(row)
    return iter(next((group for group in groups if member is None or member in group), []))


def _said(body: JsonObject) -> JsonObject:
    return {key: value for key, value in body.items() if key != "meta"}


def _last(said: list[JsonObject], kind: str) -> list[JsonObject]:
    return [*takewhile(lambda part: part.get("type") == kind, reversed(said))][::-1]


def _last_words(said: list[JsonObject]) -> list[JsonObject]:
    texts = reversed(_last(said, "text"))
    return [*takewhile(lambda part: part.get("origin") == "user", texts)][::-1]


def _is_speech(body: JsonObject) -> bool:
    return any(part.get("origin") == "assistant" for part in _last(turns(body), "text")[-1:])


def _last_text(body: JsonObject) -> str:
    said = turns(body)
    return str(said[-1].get("text") or "") if said else ""


def _amount(hop: JsonObject, key: str) -> float:
    amount = hop.get(key)
    return amount if isinstance(amount, int | float) and 0 <= amount < 1e18 else 0


def _id(row: Row) -> str:
    return row.id


def _milliseconds(id_: str) -> int:
    """Ids are version 7 UUIDs, which begin with the time."""
    try:
        return int(id_[:8] + id_[9:13], 16)
    except ValueError:
        return 0
