"""`remind`: a call whose final answer comes at the time asked for.

The runtime keeps the waiting call, so a reminder has no row here, and ends with its conversation.
"""

from attrs import evolve, frozen

from cells.timer.moments import Once
from colony.cell import (
    Address,
    CellContext,
    CellError,
    Delivery,
    Emission,
    Invalid,
    JsonObject,
    ToolSpec,
    arguments,
    at_least,
    not_empty,
    param,
    pending,
    result_turn,
    structure,
    turns,
)
from colony.toolkit.bridge import timestamp

NAME = "remind"
_DAY = 86_400


@frozen
class Remind:
    text: str = param(doc="What to be reminded of. It comes back as it is.", check=not_empty)
    in_seconds: float | None = param(
        doc="How long from now. Give this or `at`.", default=None, check=at_least(0)
    )
    at: str | None = param(
        doc="An RFC 3339 time with an offset, such as 2030-01-31T09:00:00+01:00.", default=None
    )

    def __attrs_post_init__(self) -> None:
        if (self.in_seconds is None) == (self.at is None):
            raise Invalid("", "give exactly one of in_seconds and at")

    def due(self, now: float) -> float:
        return (
            Once.parse(self.at).at.timestamp()
            if self.at is not None
            else now + (self.in_seconds or 0)
        )


TOOL = evolve(
    ToolSpec(
        NAME,
        "Set a reminder in this conversation. You are told at once that it is set. When it is due "
        "you get its text as this call's result, and can then act or write to the user.",
        (Remind,),
    ).tool(Address("/timer")),
    name=NAME,
)


@frozen
class Reminders:
    _context: CellContext
    _max_days: int
    _max_chain: int

    def answer(self, delivery: Delivery) -> Emission:
        hop: JsonObject = {"operation": NAME}
        calls = turns(delivery.body, "tool_call")
        call_id = calls[0].get("id") if calls else None
        try:
            if len(calls) != 1:
                raise Invalid("", f"expected one tool_call turn, got {len(calls)}")
            remind = structure(Remind, arguments(calls[0]))
            if not delivery.deferred:
                return self._set(remind, delivery)
            text = (
                f"This reminder is due. It is now {timestamp(self._context.now())}.\n{remind.text}"
            )
        except (Invalid, CellError) as error:
            code = error.code if isinstance(error, CellError) else "invalid_input"
            text = str(error)
            hop |= {"finish_reason": "error", "error_code": code, "retryable": False}
        return Emission(hop, {"messages": [result_turn(text, call_id)]})

    def _set(self, remind: Remind, delivery: Delivery) -> Emission:
        now, links = self._context.now(), delivery.message.context.get("late_rounds")
        if isinstance(links, int) and links >= self._max_chain:
            raise CellError(
                "reminder_limit",
                f"at most {self._max_chain} reminders may follow each other; "
                "another can be set once the user has written again",
            )
        due = remind.due(now)
        if due < now:
            raise CellError("at_in_past", f"at: that time has passed; it is now {timestamp(now)}")
        if due - now > self._max_days * _DAY:
            raise CellError(
                "reminder_limit",
                f"a reminder may lie at most {self._max_days} days ahead; "
                f"it is now {timestamp(now)}",
            )
        self._context.defer(delivery, due)
        return pending("reminder", f"The reminder is set for {timestamp(due)}.")
