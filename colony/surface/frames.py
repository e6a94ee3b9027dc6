"""The frames of a JSON bridge, to and from bytes. No I/O, and no line ending."""

from typing import NamedTuple

import orjson

from colony import __version__
from colony.model.ids import is_uuid
from colony.model.json import MAX_DEPTH, Json, JsonObject, is_storable, loads
from colony.model.message import Message
from colony.model.offers import Offers
from colony.surface.envelopes import MAX_TTL, is_ttl

VERSION = 1
_ASKING = (VERSION, "offers")


class Request(NamedTuple):
    body: JsonObject
    context: JsonObject
    hop: JsonObject
    trace_id: str | None = None
    ttl: int | None = None
    call: bool = False


class OffersWanted(Exception):
    """The frame is no request. It asks what the colony offers, now and after each change."""


class InvalidFrame(Exception):
    """Carries as much of the request's identity as could be read."""

    def __init__(self, detail: str, frame: Json = None) -> None:
        super().__init__(detail)
        frame = frame if isinstance(frame, dict) else {}
        context = frame.get("context")
        turn_id = context.get("turn_id") if isinstance(context, dict) else None
        self.turn_id = turn_id if is_storable(turn_id) else None
        self.trace_id = frame["trace_id"].lower() if is_uuid(frame.get("trace_id")) else None


def parse(line: bytes, *, may_ask: bool = False) -> Request:
    """Raises `InvalidFrame`, and if the peer `may_ask`, `OffersWanted`."""
    try:
        frame = loads(line)
    except orjson.JSONDecodeError as fault:
        raise InvalidFrame(f"not JSON: {fault}") from None
    if may_ask and isinstance(frame, dict) and (frame.get("v"), frame.get("type")) == _ASKING:
        raise OffersWanted
    if problem := _fault(frame):
        raise InvalidFrame(problem, frame)
    trace_id = frame.get("trace_id")
    context, hop = frame.get("context") or {}, frame.get("hop") or {}
    trace_id, call = trace_id and trace_id.lower(), bool(frame.get("call"))
    return Request(frame["body"], context, hop, trace_id, frame.get("ttl"), call)


def _fault(frame: Json) -> str | None:
    if not isinstance(frame, dict):
        return "a frame is a JSON object"
    if type(frame.get("v")) is not int or frame["v"] != VERSION:
        return f"v: expected {VERSION}"
    if frame.get("type") != "message":
        return 'type: expected "message"'
    if not isinstance(frame.get("body"), dict):
        return "body: expected an object"
    if frame.get("trace_id") is not None and not is_uuid(frame["trace_id"]):
        return "trace_id: expected a UUID"
    if frame.get("ttl") is not None and not is_ttl(frame["ttl"]):
        return f"ttl: expected a whole number from 1 to {MAX_TTL}"
    if not isinstance(frame.get("call"), bool | None):
        return "call: expected true or false"
    for key in ("context", "hop"):
        if not isinstance(frame.get(key), dict | None):
            return f"{key}: expected an object"
    if not is_storable([frame["body"], frame.get("context"), frame.get("hop")]):
        return f"JSON may be nested {MAX_DEPTH} deep"
    return None


def ready() -> bytes:
    return _frame("ready", version=__version__)


def message(
    trace_id: str, context: JsonObject, body: JsonObject, hop: JsonObject | None = None
) -> bytes:
    given = {} if hop is None else {"hop": hop}
    return _frame("message", trace_id=trace_id, context=context, body=body, **given)


def output(leaving: Message, context: JsonObject, body: JsonObject) -> bytes:
    """Only what returns from a call has its `hop`, which tells a notice or error from an answer."""
    return message(leaving.trace_id, context, body, leaving.hop if leaving.answers else None)


def offers(offered: Offers) -> bytes:
    return _frame("offers", offers=offered.to_json())


def error(code: str, detail: str, trace_id: str | None = None, turn_id: Json = None) -> bytes:
    """A caller matches answers by `context.turn_id`, so an error carries it there too."""
    trace = {} if trace_id is None else {"trace_id": trace_id}
    turn = {} if turn_id is None else {"turn_id": turn_id, "context": {"turn_id": turn_id}}
    return _frame("error", error_code=code, detail=detail, **trace, **turn)


def _frame(kind: str, **members: Json) -> bytes:
    return orjson.dumps({"v": VERSION, "type": kind, **members})
