"""What happened in a colony, and assertions about it that show all of it when they fail."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from attrs import frozen

from colony.model.json import Json, JsonObject
from colony.model.turns import turns

_SHOWN_MESSAGES = 150
_SHOWN_CHARACTERS = 140
# The lane has a place of its own. The others are on most hops, and would crowd out the rest.
_UNSHOWN_KEYS = {"route", "duration_ms", "latency_ms", "had_stderr"}


class Pattern(TypedDict, total=False):
    to: str
    sender: str
    route: str
    text: str
    contains: str
    hop: Mapping[str, Any]
    context: Mapping[str, Any]
    body: Mapping[str, Any]


@frozen
class Seen:
    """One message. `sender` is the cell or hive that it last left; `cause` is why it died."""

    sender: str
    to: str
    hop: JsonObject
    context: JsonObject
    body: JsonObject
    cause: str | None = None
    detail: str | None = None

    @property
    def route(self) -> str | None:
        return self.hop.get("route")

    @property
    def texts(self) -> list[str]:
        """The text of each turn."""
        return [str(turn.get("text", "")) for turn in turns(self.body)]

    @property
    def text(self) -> str:
        """The text of the last turn."""
        return "".join(self.texts[-1:])

    @property
    def json(self) -> Any:
        return json.loads(self.text)

    def matches(self, **pattern: Unpack[Pattern]) -> bool:
        """Objects match if they hold the given keys; `None` also stands for an absent key."""
        if unknown := pattern.keys() - Pattern.__optional_keys__:
            known = ", ".join(sorted(Pattern.__optional_keys__))
            raise TypeError(f"cannot match on {', '.join(sorted(unknown))}; use {known}")
        return all(self._has(key, wanted) for key, wanted in pattern.items())

    def _has(self, key: str, wanted: Json) -> bool:
        if key == "contains":
            return any(str(wanted) in text for text in self.texts)
        return _holds(getattr(self, key), wanted)

    def __str__(self) -> str:
        death = f"  DEAD: {self.cause} {self.detail or ''}".rstrip() if self.cause else ""
        hop = {key: value for key, value in self.hop.items() if key not in _UNSHOWN_KEYS}
        lane = f" [{self.route}]" if self.route else ""
        parts = (_brief(part) for part in (hop, self.text or self.body) if part)
        return f"{self.sender} -> {self.to}{lane}{death}  {'  '.join(parts)}"


@frozen(repr=False)
class Trace:
    """Every arrival at a cell or hive and every dead letter, in the order of their commits."""

    events: Sequence[Seen]

    @property
    def messages(self) -> list[Seen]:
        return [seen for seen in self.events if seen.cause is None]

    @property
    def dead_letters(self) -> list[Seen]:
        return [seen for seen in self.events if seen.cause]

    @property
    def path(self) -> list[str]:
        """The address of each arrival."""
        return [seen.to for seen in self.messages]

    def find(self, **pattern: Unpack[Pattern]) -> list[Seen]:
        return [seen for seen in self.messages if seen.matches(**pattern)]

    def expect(self, count: int, /, **pattern: Unpack[Pattern]) -> list[Seen]:
        """Assert that exactly `count` messages match, and return them."""
        __tracebackhide__ = True
        found = self.find(**pattern)
        if len(found) != count:
            wanted = json.dumps(pattern, ensure_ascii=False, default=str)
            near = "" if found else self._nearest(pattern)
            raise self.failure(f"expected {count} matching {wanted}, found {len(found)}{near}")
        return found

    def _nearest(self, pattern: Pattern) -> str:
        """A line with the last of the messages that miss the fewest keys, if one has any."""
        best, missed = None, list(pattern)
        for seen in reversed(self.messages):
            wrong = [key for key, wanted in pattern.items() if not seen._has(key, wanted)]
            if (len(wrong), "to" in wrong) < (len(missed), "to" in missed):
                best, missed = seen, wrong
        return f"\nnearest, but for {', '.join(missed)}: {best}" if best else ""

    def one(self, **pattern: Unpack[Pattern]) -> Seen:
        """Assert that exactly one message matches, and return it."""
        __tracebackhide__ = True
        return self.expect(1, **pattern)[0]

    def none(self, **pattern: Unpack[Pattern]) -> None:
        __tracebackhide__ = True
        self.expect(0, **pattern)

    def passed(self, *addresses: str) -> None:
        """Assert that messages arrived at these addresses in this order, among any others."""
        __tracebackhide__ = True
        ahead = iter(self.path)
        for number, address in enumerate(addresses):
            if address not in ahead:
                after = f" after {addresses[number - 1]}" if number else ""
                raise self.failure(f"nothing arrived at {address}{after}")

    def died(self, *causes: str) -> list[Seen]:
        """Assert that the dead letters have exactly these error codes, in any order."""
        __tracebackhide__ = True
        found = [str(seen.cause) for seen in self.dead_letters]
        if sorted(found) != sorted(causes):
            raise self.failure(f"expected the dead letters {list(causes)}, found {found}")
        return self.dead_letters

    def failure(self, problem: str) -> TraceFailure:
        return TraceFailure(f"{problem}\n{self}")

    def __repr__(self) -> str:
        first = max(0, len(self.events) - _SHOWN_MESSAGES)
        lines = [f"{n:>4} {seen}" for n, seen in enumerate(self.events[first:], first + 1)]
        heading = f"trace (without its first {first} messages):" if first else "trace:"
        return "\n".join([heading, *lines]) if lines else "trace: no messages"


class TraceFailure(AssertionError):
    """Its text ends with the trace."""


def _holds(actual: Json, wanted: Json) -> bool:
    if isinstance(wanted, Mapping):
        return isinstance(actual, dict) and all(_holds(actual.get(k), v) for k, v in wanted.items())
    if isinstance(wanted, list):
        same_size = isinstance(actual, list) and len(actual) == len(wanted)
        return same_size and all(map(_holds, actual, wanted))
    return bool(actual == wanted) and isinstance(actual, bool) == isinstance(wanted, bool)


def _brief(value: Json) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"
