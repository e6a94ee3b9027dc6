"""An operator's hand on conversations. Their ids hold slashes, so none stands in a path."""

from colony.model.json import Json, JsonObject
from colony.runtime.admin.erasing import UNKNOWN
from colony.runtime.admin.query_params import SINCE, Param
from colony.storage.turn_search import ANY_ERROR, MAX_TOTAL, Search
from colony.surface.errors import Refused
from colony.surface.routes import OPERATOR, Answer, Call, Routes
from colony.surface.shapes import (
    ANY,
    BOOLEAN,
    INTEGER,
    NUMBER,
    OBJECT,
    STRING,
    UUID,
    array,
    having,
    maybe,
    shape,
)

_WHOSE = (
    Param("channel", "string", "Only the conversation with this `context.channel`."),
    Param("user_id", "string", "Only turns of the person with this `context.user_id`."),
)
_FILTERS = (
    Param("text", "string", "Words that the turn or its answer has, all of them.", max_length=500),
    *_WHOSE,
    Param("agent", "string", "Only turns of the agent at this path."),
    Param("error", "string", f"Only turns that failed with this code, or with `{ANY_ERROR}`."),
    Param("check", "string", "Only turns that this check has scored."),
    Param("min_score", "number", "Only turns with a score of at least this.", within=(0, 1)),
    Param("max_score", "number", "Only turns with a score of at most this.", within=(0, 1)),
    SINCE,
    Param("until", "integer", "Up to and including this Unix second."),
)
_PAGE = (
    Param("limit", "integer", "At most so many turns, clamped to 1..200.", 50, (1, 200)),
    Param("before", "integer", "The `next` of the page before this one.", None, (1, 2**63 - 1)),
)
_TURN = {
    "id": INTEGER,
    "trace_id": UUID,
    "message_id": UUID,
    "agent": STRING,
    "channel": STRING,
    "user_id": maybe(STRING),
    "created_at": INTEGER,
    "seconds": NUMBER,
    "late": BOOLEAN,
    "error_code": maybe(STRING),
    "cost": NUMBER,
    "graph_version": INTEGER,
    "text": STRING,
    "answer": STRING,
    "scores": OBJECT | {"additionalProperties": NUMBER},
}
_CALL = having(
    name=STRING, arguments=ANY, result=maybe(STRING), error_code=maybe(STRING), pending=BOOLEAN
)
_CAPPED = BOOLEAN | {"description": f"Counting stopped at {MAX_TOTAL}, and there are more."}
_NOT_FOUND = {404: "Nothing is stored of this conversation or person."}

routes = Routes()


@routes.get(
    "/colony/conversations",
    OPERATOR,
    query=(*_FILTERS, *_PAGE),
    reply=having(
        turns=array(having(**_TURN)), total=INTEGER, total_capped=_CAPPED, next=maybe(INTEGER)
    ),
)
async def search_conversations(call: Call) -> Answer:
    """Find turns, newest first. Without a filter, list the last turn of each conversation."""
    wanted = Search(**{param.name: _given(call.query[param.name]) for param in _FILTERS})
    return await call.colony.conversations.search(wanted, call.query["limit"], call.query["before"])


@routes.get(
    "/colony/conversations/turns",
    OPERATOR,
    query=(*_WHOSE, *_PAGE),
    reply=having(turns=array(having(**_TURN, calls=array(_CALL))), next=maybe(INTEGER)),
    other_replies=_NOT_FOUND,
)
async def read_conversation(call: Call) -> Answer:
    """Read the last turns of a conversation or of a person, oldest first, with their calls."""
    (channel, user_id), before = _whose(call.query), call.query["before"]
    wanted = Search(channel=channel, user_id=user_id)
    page = await call.colony.conversations.read(wanted, call.query["limit"], before)
    if not page["turns"] and before is None:
        raise Refused(404, "not_found", UNKNOWN)
    return page


@routes.post(
    "/colony/conversations/cancel",
    OPERATOR,
    body=shape(channel=STRING, user_id=STRING),
    reply=having(channels=array(STRING), cancelled=INTEGER, busy=array(STRING)),
    other_replies=_NOT_FOUND,
)
async def cancel_conversations(call: Call) -> Answer:
    """End the turns, calls, approvals and reminders of a conversation, or of one person's."""
    outcome = await call.colony.eraser.cancel(*_whose(call.checked()))
    call.record("conversations_cancelled", count=len(outcome["channels"]))
    return outcome


@routes.post(
    "/colony/conversations/erase",
    OPERATOR,
    body=shape(channel=STRING, user_id=STRING, vacuum=BOOLEAN),
    reply=having(channels=array(STRING), erased=OBJECT, remains=array(STRING)),
    other_replies=_NOT_FOUND
    | {409: "A cell is still at work on it, or its file cannot be written. Try again."},
)
async def erase_conversations(call: Call) -> Answer:
    """Cancel and remove a conversation, or all of one person's, and name what remains."""
    body = call.checked()
    outcome = await call.colony.eraser.erase(*_whose(body), vacuum=body.get("vacuum", True))
    # The daemon's log outlives the erasure, so it is not told whose it was.
    call.record("conversations_erased", count=len(outcome["channels"]))
    return outcome


def _given(value: Json) -> Json:
    """A form sends the fields that were left empty."""
    return None if value == "" else value


def _whose(given: JsonObject) -> tuple[str | None, str | None]:
    channel, user_id = _given(given.get("channel")), _given(given.get("user_id"))
    if (channel is None) == (user_id is None):
        raise Refused(400, "invalid_request", "give either channel or user_id")
    return channel, user_id
