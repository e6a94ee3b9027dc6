"""Messages, and what becomes of them.

Bodies and headers are shared between messages, never copied, so nobody may change one in place.
The types made once per hop are named tuples, which cost a fraction of a frozen class.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NamedTuple

import orjson
from attrs import frozen

from colony.model.address import Address
from colony.model.json import JsonObject

EXTERNAL = "@external"
# `context` and `hop` together, as JSON. Each hop logs them again, so they must stay small.
MAX_HEADER_BYTES = 256 * 1024

_LARGE_BYTES = 1024 * 1024


class Role(StrEnum):
    """What a caller from outside may do."""

    OPERATOR = "operator"
    AGENT = "agent"
    READER = "reader"


class Body(NamedTuple):
    """A body and its JSON, encoded and searched once however far it fans out."""

    value: JsonObject | None  # None: in the blob store, not loaded
    encoded: str | bytes  # bytes if large: one emoji makes a str take four bytes a character
    size: int
    blob_id: str | None = None
    may_hold_pointers: bool = False

    @classmethod
    def of(cls, value: JsonObject) -> Body:
        """Raises `TypeError` for what JSON cannot hold."""
        return cls.loaded(value, orjson.dumps(value))

    @classmethod
    def loaded(cls, value: JsonObject, content: bytes, blob_id: str | None = None) -> Body:
        pointers = b'"text_id"' in content or b'"messages_id"' in content
        encoded = content if len(content) > _LARGE_BYTES else content.decode()
        return cls(value, encoded, len(content), blob_id, pointers)

    @classmethod
    def stored(cls, kind: str, payload: str) -> Body:
        """The inverse of `kind` and `payload`."""
        if kind == "blob":
            return cls(None, "", 0, payload)
        pointers = '"text_id"' in payload or '"messages_id"' in payload
        return cls(orjson.loads(payload), payload, len(payload), None, pointers)

    @property
    def text(self) -> str:
        return self.encoded if isinstance(self.encoded, str) else self.encoded.decode()

    @property
    def kind(self) -> str:
        return "blob" if self.blob_id else "inline"

    @property
    def payload(self) -> str:
        return self.blob_id or self.text


NO_BODY = Body.of({"messages": []})


class OpenCall(NamedTuple):
    """The way back from one call. Only the runtime makes one, and no header shows it."""

    id: str  # of the request; for an awaited call, `<id of the caller's message>/<step>`
    caller: str  # the id of a cell or hive, or EXTERNAL
    address: Address  # where the caller stood
    context: JsonObject  # the caller's
    ttl: int
    hive: Address | None = None  # the callee, if that is a hive
    hive_id: str = ""
    from_inside: bool = False  # that hive was called by one of its own
    by_hive: bool = False  # the caller is a hive
    outward: bool = False  # that hive called something outside itself
    late: bool = False  # it has had its final answer, so whatever else comes is a late one

    @property
    def awaited(self) -> bool:
        return "/" in self.id

    @classmethod
    def from_json(cls, stored: list[Any]) -> OpenCall:
        id_, caller, address, context, ttl, hive, *rest = stored
        return cls(id_, caller, Address(address), context, ttl, hive and Address(hive), *rest)


def kept_open(calls: tuple[OpenCall, ...]) -> Iterator[int]:
    """The depths of the calls that a message keeps open, innermost first.

    The calls around an awaited one are kept open by the delivery that awaits it.
    """
    for depth in reversed(range(len(calls))):
        if calls[depth].late:
            return
        yield depth
        if calls[depth].awaited:
            return


class Message(NamedTuple):
    id: str
    trace_id: str
    parent_id: str | None
    sender: str  # the cell or hive that it last left, or EXTERNAL
    target: Address
    reply_to: Address | None  # the cell that emitted it
    ttl: int
    context: JsonObject
    hop: JsonObject
    body: Body
    created_at: int
    role: Role | None = None  # set from ingress up to the first cell
    calls: tuple[OpenCall, ...] = ()  # the calls that it is part of, the innermost last
    answers: str | None = None  # the id of the call that it returns from

    def to_json(self) -> JsonObject:
        return {
            "id": self.id,
            "trace_id": self.trace_id,
            "parent_message_id": self.parent_id,
            "correlation_id": None,
            "sender": self.sender,
            "target": self.target,
            "reply_to": self.reply_to,
            "ttl": self.ttl,
            "headers": {"context": self.context, "hop": self.hop},
            "body_kind": self.body.kind,
            "body_payload": self.body.payload,
            "created_at": self.created_at,
            "role": self.role,
            **({"calls": [list(call) for call in self.calls]} if self.calls else {}),
            **({"answers": self.answers} if self.answers else {}),
        }

    @classmethod
    def from_json(cls, stored: JsonObject) -> Message:
        reply_to, role = stored.get("reply_to"), stored.get("role")
        return cls(
            stored["id"],
            stored["trace_id"],
            stored.get("parent_message_id"),
            stored.get("sender") or reply_to or EXTERNAL,
            Address(stored["target"]),
            Address(reply_to) if reply_to else None,
            stored["ttl"],
            stored["headers"].get("context", {}),
            stored["headers"].get("hop", {}),
            Body.stored(stored["body_kind"], stored["body_payload"]),
            stored["created_at"],
            Role(role) if role else None,
            tuple(map(OpenCall.from_json, stored.get("calls", ()))),
            stored.get("answers"),
        )


def as_late(message: Message) -> Message:
    return message._replace(calls=tuple(call._replace(late=True) for call in message.calls))


class Emission(NamedTuple):
    """What a cell says. Its out-edges decide who hears it.

    `target`, read relative to the cell, counts only when it is under `/colony`; otherwise it
    merely labels the dead letter if no edge fires. It defaults to the sender being answered.
    """

    hop: JsonObject
    body: JsonObject
    target: str | None = None


class Cause(StrEnum):
    """Why a message died: the `error_code` of a dead letter."""

    NO_ROUTE = "no_route"
    HIVE_NO_ROUTE = "hive_no_route"
    UNRESOLVED_PATH = "unresolved_path"
    TTL_EXPIRED = "ttl_expired"
    CELL_INACTIVE = "cell_inactive"
    CELL_CRASHED = "cell_crashed"
    HIVE_BOUNDARY = "hive_boundary"
    ENDPOINT_INVALID = "colony_endpoint_invalid"
    ENDPOINT_UNIMPLEMENTED = "colony_endpoint_unimplemented"
    BLOB_UNAVAILABLE = "blob_unavailable"
    BLOB_RECURSION_TOO_DEEP = "blob_recursion_too_deep"
    CONSUMES_VIOLATION = "consumes_violation"
    CONTRACT_VIOLATION = "contract_violation"
    INVALID_BODY = "invalid_ubf_body"
    MESSAGE_TIMEOUT = "message_timeout"
    SLOT_UNBOUND = "slot_unbound"
    SLOT_PARK_OVERFLOW = "slot_park_overflow"
    SHUTDOWN_DRAINING = "shutdown_draining"
    MAILBOX_FULL = "mailbox_full"
    FAN_OUT_EXCEEDED = "fan_out_exceeded"
    REPLAY_EXHAUSTED = "replay_exhausted"
    INTERRUPTED = "interrupted"
    ROUTING_TOO_COSTLY = "routing_too_costly"
    TOO_LARGE = "message_too_large"
    CALL_TOO_DEEP = "call_too_deep"
    NO_ANSWER = "no_answer"
    ALREADY_ANSWERED = "already_answered"
    CALL_TIMEOUT = "timeout"
    OUTCOME_UNKNOWN = "outcome_unknown"
    CANCELLED = "cancelled"
    REJECTED = "approval_rejected"
    SECRET_NOT_STORED = "secret_not_stored"


@frozen
class DeadLetter:
    cause: Cause
    sender: str
    message: Message
    detail: str | None = None
