"""What a message from outside must look like. Checked by hand, since every message passes here."""

import re
from collections.abc import Callable
from typing import NamedTuple

from colony.model.address import ROOT, Address
from colony.model.ids import is_uuid
from colony.model.json import Json, JsonObject
from colony.surface.errors import Refused

MAX_TTL = 2**32 - 1
MAX_TARGET = 4096
ORIGINS = ("user", "assistant", "tool", "system")
TYPES = ("text", "tool_call", "tool_result", "image", "audio")

_TURN = frozenset(("origin", "type", "text", "id", "happened_at"))
_SHA256 = re.compile("[0-9a-f]{64}")
_ATTACHMENT: dict[str, tuple[Callable[[Json], object], str]] = {
    "blob_id": (is_uuid, "a UUID"),
    "mime_type": (lambda value: isinstance(value, str), "text"),
    "size_bytes": (lambda value: type(value) is int and value >= 0, "a whole number from 0"),
    "filename": (lambda value: isinstance(value, str | None), "text or null"),
    "sha256": (lambda value: isinstance(value, str) and _SHA256.fullmatch(value), "64 hex digits"),
}


class Post(NamedTuple):
    target: Address
    body: JsonObject
    context: JsonObject | None = None
    hop: JsonObject | None = None
    ttl: int | None = None
    call: bool = False


def is_ttl(value: Json) -> bool:
    return type(value) is int and 1 <= value <= MAX_TTL


def read_target(path: str) -> Address:
    if len(path) > MAX_TARGET:
        raise Refused(422, "invalid_target", f"target: may have {MAX_TARGET} characters")
    return ROOT.resolve(path)


def read_post(document: Json) -> Post:
    """Raises `Refused` for the first fault."""
    if not isinstance(document, dict):
        raise Refused(400, "invalid_json", "expected an object with target and body")
    target, body, ttl = document.get("target"), document.get("body"), document.get("ttl")
    if not isinstance(target, str):
        raise Refused(400, "invalid_json", "target: expected the path of a cell or hive")
    if body is None:
        raise Refused(400, "invalid_json", "body: is missing")
    if fault := _body_fault(body):
        raise Refused(422, "invalid_ubf_body", f"body{fault}")
    if ttl is not None and not is_ttl(ttl):
        raise Refused(422, "invalid_ttl", f"ttl: expected a whole number from 1 to {MAX_TTL}")
    for key in ("headers", "hop"):
        if not isinstance(document.get(key, {}), dict) and document[key] is not None:
            raise Refused(422, f"invalid_{key}", f"{key}: expected an object")
    call = document.get("call") is True
    return Post(read_target(target), body, document.get("headers"), document.get("hop"), ttl, call)


def _body_fault(body: Json) -> str | None:
    if not isinstance(body, dict):
        return ": expected an object"
    if not ("messages" in body or "system" in body or "attachments" in body):
        return ': needs messages, system or attachments. A control message has "messages": []'
    if "system" in body and not isinstance(body["system"], dict):
        return ".system: expected an object"
    for slot, fault_of in (("messages", _turn_fault), ("attachments", _attachment_fault)):
        if slot not in body:
            continue
        if not isinstance(body[slot], list):
            return f".{slot}: expected an array"
        for index, entry in enumerate(body[slot]):
            if fault := fault_of(entry) if isinstance(entry, dict) else ": expected an object":
                return f".{slot}[{index}]{fault}"
    return None


def _turn_fault(turn: JsonObject) -> str | None:
    if len(turn) == 1 and (key := next(iter(turn))) in ("text_id", "messages_id"):
        return None if is_uuid(turn[key]) else f".{key}: expected a UUID"
    for key, value in turn.items():
        if key not in _TURN:
            return f".{key}: unknown key. A turn has origin, type, text, id and happened_at"
        if not isinstance(value, str):
            return f".{key}: expected text"
    for key, choices in (("origin", ORIGINS), ("type", TYPES)):
        if turn.get(key) not in choices:
            return f".{key}: expected one of {', '.join(choices)}"
    if "id" not in turn and turn["type"] in ("tool_call", "tool_result"):
        return f".id: a {turn['type']} needs one"
    return None


def _attachment_fault(attachment: JsonObject) -> str | None:
    for key in ("blob_id", "mime_type", "size_bytes", *attachment):
        if key not in _ATTACHMENT:
            return f".{key}: unknown key"
        fits, expected = _ATTACHMENT[key]
        if not fits(attachment.get(key)):
            return f".{key}: expected {expected}"
    return None
